/* What save.c lists as static methods, besides its own. */
#pragma once

#include "handle.h"

/* call_begin(), for an argument that should be a Domain. */
shoal_domain *domain_call_begin(struct call *call, PyObject *handle);

PyObject *step_begin(PyObject *type, PyObject *args);
PyObject *step_end(PyObject *type, PyObject *args);
PyObject *step_withdraw(PyObject *type, PyObject *args);
PyObject *step_accept_torn(PyObject *type, PyObject *args);
PyObject *step_stats(PyObject *type, PyObject *args);
