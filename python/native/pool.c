/* A pool, and its runs. */
#include <shoal/executor.h>
#include <stdlib.h>

#include "serving.h"

/* Its resource keeps the pool's, the bindings' names and their tensors. */
struct run {
    shoal_pool *pool;
    shoal_run run;
    bool under_way;
    size_t inputs, count;
    shoal_binding bindings[]; /* the inputs, then the outputs */
};

static void close_run(void *raw)
{
    struct run *run = raw;

    if (run->under_way)
        shoal_pool_abandon(run->pool, run->run);
    PyMem_Free(run);
}

static const struct service run_service = {"run", close_run, NULL};

static PyObject *pool_open(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {
        FIELD(shoal_pool_options, wait_for_workers),
        FIELD(shoal_pool_options, copy_between_workers),
        FIELD(shoal_pool_options, copy_within_workers),
        {0},
    };
    shoal_pool_options options = {.size = sizeof(options)};
    shoal_graph *graph = NULL;
    shoal_pool *pool = NULL;
    shoal_executor *executor;
    PyObject *description;
    uint64_t slots = 0;
    OPENING(opening);

    if (!opening_begin_in(&opening, &executor_service, args, fields, &options) ||
        !read_number(PyDict_GetItemString(opening.options, "slots"), "slots", UINT32_MAX, &slots))
        return NULL;
    description = PyDict_GetItemString(opening.options, "graph");
    if (is_given(description) && !(graph = graph_build(description)))
        return NULL;
    executor = opening.call.resource->raw;
    BLOCKING(&opening.call)
        opening.call.status = graph ? shoal_pool_create(executor, opening.name, graph,
                                                        (uint32_t)slots, &options, &pool)
                                    : shoal_pool_open(executor, opening.name, &pool);
    shoal_graph_close(graph);
    return (PyObject *)opening_finish(&opening, &pool_service, pool);
}

static PyObject *pool_ports(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_pool *pool = call_begin(&call, self, &pool_service);
    PyObject *list = pool ? PyList_New(0) : NULL;
    shoal_port_options port = {.size = sizeof(port)};
    const char *name;
    int status;

    for (size_t i = 0; list && (status = shoal_pool_port(pool, i, &name, &port)) != SHOAL_END; i++)
        listing_add(&list, status ? raise_status(status)
                                  : Py_BuildValue("yN", name, PyBool_FromLong(port.output)));
    return list;
}

static PyObject *pool_await_workers(PyObject *self, PyObject *seconds)
{
    CALL(call);
    shoal_pool *pool = call_begin(&call, self, &pool_service);
    uint64_t timeout;

    if (!pool || !read_timeout(seconds, &timeout))
        return NULL;
    WAITING(&call, timeout, RELEASE_FIRST)
        call.status = shoal_pool_await_workers(pool, call.slice);
    return none_or_raise(call.status);
}

/* The run has its own handles, so that releasing the caller's does not take them from under it. */
static bool bind_one(struct resource *ticket, size_t index, PyObject *name, PyObject *value)
{
    struct run *run = ticket->raw;
    struct tensor *tensor = as_tensor(value);
    OWNED *shared = NULL;

    if (!PyArg_Parse(name, "y", &run->bindings[index].name))
        return false;
    if (index >= run->inputs && value == Py_None)
        return true;
    if (tensor && !tensor_check(tensor))
        return false;
    if (index >= run->inputs && !(tensor && tensor_is_native(tensor, ticket->domain)))
        return raise_as(SHOAL_ERR_INVALID,
                        "output '%s' can be written in place only in a whole Tensor of this domain",
                        run->bindings[index].name);
    if (!(shared = (PyObject *)message_share(ticket->domain, value)))
        return false;
    run->bindings[index].tensor = ((struct tensor *)shared)->raw;
    return !PyList_Append(ticket->keeps, shared);
}

static bool read_run_options(PyObject *dict, shoal_run_options *options)
{
    static const struct field fields[] = {
        FIELD(shoal_run_options, tag),
        SECONDS_FIELD(shoal_run_options, deadline),
        FIELD(shoal_run_options, trace),
        {0},
    };
    PyObject *priority = PyDict_GetItemString(dict, "priority");

    if (!read_options(dict, fields, options) ||
        (is_given(priority) && !PyArg_Parse(priority, "i", &options->priority)))
        return false;
    /* To the library, 0 is no deadline. */
    if (!options->deadline && is_given(PyDict_GetItemString(dict, "deadline")))
        options->deadline = 1;
    return true;
}

static PyObject *pool_submit(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_pool *pool = call_begin(&call, self, &pool_service);
    shoal_run_options options = {.size = sizeof(options)};
    PyObject *names, *values, *given, *seconds;
    struct resource *ticket;
    Py_ssize_t inputs, count;
    OWNED *owned = NULL;
    uint64_t timeout;
    struct run *run;

    if (!pool ||
        !PyArg_ParseTuple(args, "O!O!nO!O", &PyTuple_Type, &names, &PyTuple_Type, &values, &inputs,
                          &PyDict_Type, &given, &seconds) ||
        !read_run_options(given, &options) || !read_timeout(seconds, &timeout))
        return NULL;
    if ((count = PyTuple_Size(names)) != PyTuple_Size(values) || inputs < 0 || inputs > count)
        return raise_as(SHOAL_ERR_INVALID, "each binding has a name and a value");
    if (!(run = PyMem_Calloc(1, sizeof(*run) + (size_t)count * sizeof(shoal_binding))))
        return PyErr_NoMemory();
    *run = (struct run){.pool = pool, .inputs = (size_t)inputs, .count = (size_t)count};
    if (!(ticket = resource_new(&run_service, run, call.resource->domain)))
        return NULL;
    owned = (PyObject *)ticket;
    if (!(ticket->keeps = Py_BuildValue("[OO]", call.resource, names)))
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!bind_one(ticket, (size_t)i, PyTuple_GetItem(names, i), PyTuple_GetItem(values, i)))
            return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status =
            shoal_pool_submit(pool, run->bindings, run->count, &options, call.slice, &run->run);
    if (call.status)
        return raise_status(call.status);
    run->under_way = true;
    return Py_BuildValue("OK", owned, (unsigned long long)run->run.id);
}

/* Takes over the new tensors, and gives None for those that were bound. */
static PyObject *outputs_new(struct resource *domain, const struct run *run, shoal_tensor *tensors)
{
    for (size_t i = run->inputs; i < run->count; i++)
        tensors[i] = tensors[i].opaque[0] ? (shoal_tensor){0} : run->bindings[i].tensor;
    return values_new(domain, tensors + run->inputs, run->count - run->inputs);
}

/* Once the run has ended, `report` has its "outputs" or "error", and any "node" and "trace". */
static bool collect(struct call *call, struct run *run, uint64_t timeout, PyObject *report,
                    shoal_tensor *bound)
{
    shoal_run_result result = {.size = sizeof(result)};
    OWNED *error = NULL;
    bool reported;

    for (size_t i = run->inputs; i < run->count; i++)
        bound[i] = run->bindings[i].tensor;
    WAITING(call, timeout, TRY_FIRST)
        call->status = shoal_pool_wait(run->pool, run->run, call->slice, &result);
    if (wait_is_unfinished(call->status))
        return raise_status(call->status);
    run->under_way = false;
    /* First, while the library's message is still this run's. */
    if (call->status)
        raise_status(call->status);
    else
        report_add(report, "outputs", outputs_new(call->resource->domain, run, bound));
    error = PyErr_Occurred() ? exception_take() : NULL;
    reported = (!error || report_add(report, "error", Py_NewRef(error))) &&
               (!result.node || report_add(report, "node", text_new(result.node))) &&
               (!result.trace || report_add(report, "trace", text_new(result.trace)));
    free(result.trace);
    return reported;
}

static PyObject *pool_wait(PyObject *self, PyObject *args)
{
    CALL(call);
    CALL(held);
    PyObject *ticket, *report, *seconds;
    shoal_tensor *bound;
    uint64_t timeout;
    struct run *run;
    bool collected;

    if (!call_begin(&call, self, &pool_service) ||
        !PyArg_ParseTuple(args, "OO!O", &ticket, &PyDict_Type, &report, &seconds) ||
        !read_timeout(seconds, &timeout) ||
        !(run = ticket_begin(&held, &call, ticket, &run_service, true)))
        return NULL;
    if (!(bound = PyMem_Calloc(run->count + 1, sizeof(*bound))))
        return PyErr_NoMemory();
    collected = collect(&call, run, timeout, report, bound);
    PyMem_Free(bound);
    return collected ? Py_NewRef(Py_None) : NULL;
}

static PyObject *pool_cancel(PyObject *self, PyObject *ticket)
{
    CALL(call);
    CALL(held);
    struct run *run;

    if (!call_begin(&call, self, &pool_service) ||
        !(run = ticket_begin(&held, &call, ticket, &run_service, false)))
        return NULL;
    return none_or_raise(shoal_pool_cancel(run->pool, run->run));
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", pool_open),
    {"_ports", pool_ports, METH_NOARGS, NULL},
    {"_await_workers", pool_await_workers, METH_O, NULL},
    {"_submit", pool_submit, METH_VARARGS, NULL},
    {"_wait", pool_wait, METH_VARARGS, NULL},
    {"_cancel", pool_cancel, METH_O, NULL},
    {0},
};

static void close_pool(void *raw)
{
    shoal_pool_close(raw);
}

const struct service pool_service = {
    "shoal._native.Pool",
    close_pool,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
