/*
 * Arguments, option structs and reports. Each read_...() leaves its output alone when the argument
 * is NULL or None, so the caller sets the default first.
 */
#pragma once

#include "errors.h"

#define MOST_ARGUMENTS 8

struct signature {
    const char *function;
    int required;
    int positional;
    const char *names[MOST_ARGUMENTS + 1];
};

bool sort_slowly(const struct signature *signature, PyObject *const *args, Py_ssize_t nargs,
                 PyObject *kwnames, PyObject **sorted);

/* Puts a fast call's arguments into `sorted`, which starts zeroed, in the signature's order. */
static inline bool sort_arguments(const struct signature *signature, PyObject *const *args,
                                  Py_ssize_t nargs, PyObject *kwnames, PyObject **sorted)
{
    if (unlikely(kwnames || nargs < signature->required || nargs > signature->positional))
        return sort_slowly(signature, args, nargs, kwnames, sorted);
    for (int i = 0; i < signature->positional; i++)
        sorted[i] = i < nargs ? args[i] : NULL;
    return true;
}

static inline bool is_given(PyObject *argument)
{
    return argument && argument != Py_None;
}

static inline bool read_flag(PyObject *argument, bool *flag)
{
    int truth = argument ? PyObject_IsTrue(argument) : *flag;

    *flag = truth > 0;
    return truth >= 0;
}

bool read_number(PyObject *argument, const char *name, uint64_t most, uint64_t *number);

/* The length of a burst, which must be given. */
bool read_count(PyObject *argument, size_t *count);

bool read_seconds(PyObject *argument, uint64_t *nanoseconds);
bool read_placement(PyObject *argument, shoal_placement *placement);

/* `choices` names an enum's values in order, with "" for one that is not offered, and then NULL. */
bool read_choice(PyObject *argument, const char *name, const char *const *choices, int *choice);

/* A number or a sequence of them. Negative ones are left to the caller. */
bool read_shape(PyObject *argument, int *ndim, int64_t shape[SHOAL_MAX_DIMS]);

/* The bytes of a str or bytes, which last as long as it does. */
bool read_key(PyObject *argument, const char **key, size_t *size);

static inline bool read_timeout(PyObject *argument, uint64_t *timeout)
{
    *timeout = SHOAL_FOREVER;
    return !is_given(argument) || read_seconds(argument, timeout);
}

/* A member of an option struct or a report. A table of them ends with a zeroed one. */
struct field {
    const char *name;
    size_t offset;
    enum {
        FIELD_BOOL,
        FIELD_U32,
        FIELD_U64,
        FIELD_INT, /* that is never negative */
        FIELD_FLOAT,
        FIELD_DOUBLE,
        FIELD_PLACEMENT,
        FIELD_SECONDS,
        FIELD_CHOICE
    } type;
    const char *const *choices;
};

/* clang-format off */
#define FIELD(of, member)                                                              \
    {#member, offsetof(of, member),                                                    \
     _Generic(((of *)0)->member, bool: FIELD_BOOL, uint32_t: FIELD_U32, uint64_t: FIELD_U64, \
              int: FIELD_INT, float: FIELD_FLOAT, double: FIELD_DOUBLE,                  \
              shoal_placement: FIELD_PLACEMENT), NULL}
#define SECONDS_FIELD(of, member) {#member, offsetof(of, member), FIELD_SECONDS, NULL}
#define CHOICE_FIELD(of, member, choices) {#member, offsetof(of, member), FIELD_CHOICE, choices}
/* clang-format on */

extern const char *const open_modes[], *const wait_modes[];

/* Sets the fields that `dict` has, and ignores its other keys. */
bool read_options(PyObject *dict, const struct field *fields, void *options);

/* A dict of the fields. */
PyObject *report_new(const struct field *fields, const void *report);
