/* Steps, which have no handle of their own: each function takes a domain's. */
#include "step.h"

#include <shoal/step.h>

#include "services.h"

shoal_domain *domain_call_begin(struct call *call, PyObject *handle)
{
    if (!PyObject_TypeCheck(handle, handle_type))
        return (shoal_domain *)PyErr_Format(PyExc_TypeError, "%R is not a domain", handle);
    return call_begin(call, handle, &domain_service);
}

PyObject *step_begin(UNUSED PyObject *type, PyObject *args)
{
    shoal_step_options options = {.size = sizeof(options)};
    PyObject *handle, *number, *torn, *fenced, *seconds;
    uint64_t step = 0, timeout;
    shoal_domain *domain;
    CALL(call);

    if (!PyArg_UnpackTuple(args, "step", 5, 5, &handle, &number, &torn, &fenced, &seconds))
        return NULL;
    if (number == Py_None)
        return PyErr_Format(PyExc_TypeError, "step must be an integer, not None");
    if (!read_number(number, "step", SHOAL_MAX_STEP, &step) ||
        !read_flag(torn, &options.accept_torn) || !read_flag(fenced, &options.fenced) ||
        !read_timeout(seconds, &timeout) || !(domain = domain_call_begin(&call, handle)))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_step_begin(domain, step, &options, call.slice);
    return none_or_raise(call.status);
}

static PyObject *run(PyObject *args, int (*function)(shoal_domain *))
{
    shoal_domain *domain;
    PyObject *handle;
    CALL(call);

    if (!PyArg_UnpackTuple(args, "step", 1, 1, &handle) ||
        !(domain = domain_call_begin(&call, handle)))
        return NULL;
    return none_or_raise(function(domain));
}

PyObject *step_end(UNUSED PyObject *type, PyObject *args)
{
    return run(args, shoal_step_end);
}

PyObject *step_withdraw(UNUSED PyObject *type, PyObject *args)
{
    return run(args, shoal_step_withdraw);
}

PyObject *step_accept_torn(UNUSED PyObject *type, PyObject *args)
{
    return run(args, shoal_step_accept_torn);
}

PyObject *step_stats(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {
        FIELD(shoal_step_stats, participants),        FIELD(shoal_step_stats, lowest_step),
        FIELD(shoal_step_stats, highest_step),        FIELD(shoal_step_stats, torn),
        FIELD(shoal_step_stats, restore_interrupted), {0},
    };
    shoal_step_stats stats = {.size = sizeof(stats)};
    shoal_domain *domain;
    PyObject *handle;
    CALL(call);

    if (!PyArg_ParseTuple(args, "O", &handle) || !(domain = domain_call_begin(&call, handle)))
        return NULL;
    call.status = shoal_step_stat(domain, &stats);
    return call.status ? raise_status(call.status) : report_new(fields, &stats);
}
