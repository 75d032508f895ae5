/* Statuses as exceptions. The classes are in shoal/_errors.py. */
#pragma once

#include "base.h"

/* The extension's own statuses. */
enum {
    STATUS_RAISED = -1000, /* an exception is already set */
    STATUS_CLOSED = -1001,
    STATUS_VIEW = -1002,
};

/* Raises the exception of a status. The format is that of PyErr_Format(). Returns NULL. */
void *raise_as(int status, const char *format, ...);

/* The same, with the message that the library left for this thread. */
void *raise_status(int status);

static inline PyObject *none_or_raise(int status)
{
    return likely(!status) ? Py_NewRef(Py_None) : raise_status(status);
}

/* Text from the library, which may quote names that are not UTF-8. */
PyObject *text_new(const char *text);

/* Takes the exception that is set. */
PyObject *exception_take(void);
