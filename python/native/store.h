/*
 * What scopes, variables and tables share. A struct that is nested in options or in a report is a
 * dict under its member's name. The Python classes convert arrays and check their shapes; here,
 * only what keeps memory safe is checked.
 */
#pragma once

#include <shoal/table.h>

#include "array.h"
#include "services.h"

extern const struct field initializer_fields[], optimizer_fields[], partitioner_fields[];

bool read_nested(PyObject *dict, const char *key, const struct field *fields, void *member);

/* The keys "dtype" and "shape". */
bool read_layout(PyObject *dict, shoal_dtype *dtype, int *ndim, int64_t shape[SHOAL_MAX_DIMS]);

/* Leaves `name` alone for NULL or None. The text lasts as long as the new reference `encoded`. */
bool read_name(PyObject *argument, PyObject **encoded, const char **name);

/* The key "scope". Without one, that is the root. */
bool read_scope(PyObject *dict, shoal_scope *scope);

/* Takes `value` over. Either it or `report` may be NULL, for a failure. */
bool report_add(PyObject *report, const char *key, PyObject *value);

bool report_layout(PyObject *report, shoal_dtype dtype, int ndim, const int64_t *shape);

/* Borrows a contiguous array of `dtype`, and counts its elements. None is an empty one at NULL. */
bool borrow_elements(struct array *array, PyObject *object, enum access access, shoal_dtype dtype,
                     size_t *count);

/* Appends `report`, which it takes over, to `*list`. On a failure it clears the list. */
void listing_add(PyObject **list, PyObject *report);
