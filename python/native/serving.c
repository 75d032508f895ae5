#include "serving.h"

#include <stdio.h>

bool read_text(PyObject *dict, const char *key, const char **text)
{
    PyObject *given = PyDict_GetItemString(dict, key);

    return !is_given(given) || PyArg_Parse(given, "y", text);
}

void *ticket_begin(struct call *held, const struct call *owner, PyObject *ticket,
                   const struct service *service, bool alone)
{
    struct resource *resource = (struct resource *)ticket;

    if (!Py_IS_TYPE(ticket, resource_type) || resource->service != service)
        return raise_as(SHOAL_ERR_KIND, "%R is not a %s", ticket, service->type_name);
    if (resource->process != this_process)
        return raise_as(SHOAL_ERR_FORKED, "the %s is the parent process's", service->type_name);
    if (alone && resource->busy_ends)
        return raise_as(SHOAL_ERR_BUSY, "another thread waits for this %s of %R",
                        service->type_name, owner->handle);
    held->resource = (struct resource *)Py_NewRef(ticket);
    resource->busy_ends |= held->ends = alone;
    return resource->raw;
}

bool wait_is_unfinished(int status)
{
    return status == SHOAL_EMPTY || status == SHOAL_TIMED_OUT || status == STATUS_RAISED;
}

PyObject *values_new(struct resource *domain, const shoal_tensor *tensors, size_t count)
{
    PyObject *values = PyTuple_New((Py_ssize_t)count);

    for (size_t i = 0; i < count; i++) {
        PyObject *value;

        if (!values) {
            shoal_tensor_release(tensors[i]);
            continue;
        }
        value = tensors[i].opaque[0] ? message_unpack(domain, tensors[i]) : Py_NewRef(Py_None);
        if (!value || PyTuple_SetItem(values, (Py_ssize_t)i, value))
            Py_CLEAR(values);
    }
    return values;
}

struct failure failure_of(PyObject *exception)
{
    static struct import explain = {"shoal._serving", "explain", NULL};
    struct failure failure = {.status = SHOAL_ERR_ABORTED};
    const char *text = "an exception that cannot be shown";
    OWNED *pair = NULL;

    if (!import_get(&explain) ||
        !(pair = PyObject_CallFunctionObjArgs(explain.object, exception, NULL)) ||
        !PyArg_ParseTuple(pair, "iy", &failure.status, &text))
        PyErr_Clear();
    snprintf(failure.text, sizeof(failure.text), "%s", text);
    return failure;
}

bool exception_is_contained(PyObject *exception)
{
    if (!exception || PyErr_GivenExceptionMatches(exception, PyExc_Exception))
        return true;
    PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    return false;
}
