/* Dtypes, as Python, the buffer protocol and DLPack name them. */
#pragma once

#include "dlpack.h"
#include "errors.h"

#define DTYPE_LIMIT (SHOAL_FLOAT8_E5M2 + 1)

extern struct dtype {
    const char *format; /* NULL if the buffer protocol has none */
    enum dl_code code;
    PyObject *name;
} dtypes[DTYPE_LIMIT];

/* A tuple of all the names. */
extern PyObject *dtype_names;

bool dtype_set_up(void);

/* Leaves `dtype` alone for NULL or None. */
bool read_dtype(PyObject *argument, shoal_dtype *dtype);

/* These give 0 if there is none, and do not raise. */
shoal_dtype dtype_of_code(int code, size_t bits);
shoal_dtype dtype_of_format(const char *format, size_t size);
