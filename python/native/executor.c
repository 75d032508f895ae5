/* An executor, and graphs, which Python describes anew each time that one is needed. */
#include <shoal/executor.h>
#include <stdlib.h>

#include "serving.h"

static void free_memory(void *pointer)
{
    PyMem_Free(*(void **)pointer);
}

/* The list, for PyMem_Free(), lasts as long as the tuple of bytes at `key`. */
static const char **names_new(PyObject *node, const char *key)
{
    PyObject *tuple = PyDict_GetItemString(node, key);
    Py_ssize_t count = tuple ? PyTuple_Size(tuple) : 0;
    const char **names = count < 0 ? NULL : PyMem_Calloc((size_t)count + 1, sizeof(*names));

    if (count >= 0 && !names)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; names && i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "y", &names[i])) {
            PyMem_Free(names);
            return NULL;
        }
    }
    return names;
}

static bool add_node(shoal_graph *graph, const char *name, PyObject *node)
{
    static const struct field fields[] = {
        FIELD(shoal_node_options, argument),
        FIELD(shoal_node_options, replicas),
        FIELD(shoal_node_options, idempotent),
        {0},
    };
    shoal_node_options options = {.size = sizeof(options)};
    PyObject *ids = PyDict_GetItemString(node, "workers");
    Py_ssize_t count = is_given(ids) ? PyTuple_Size(ids) : 0;
    SCOPED(free_memory) const char **after = NULL;
    SCOPED(free_memory) const char **inputs = NULL;
    SCOPED(free_memory) const char **outputs = NULL;
    SCOPED(free_memory) uint64_t *workers = NULL;
    int status;

    if (count < 0 || !read_options(node, fields, &options) ||
        !read_text(node, "function", &options.function) || !(after = names_new(node, "after")) ||
        !(inputs = names_new(node, "inputs")) || !(outputs = names_new(node, "outputs")))
        return false;
    if (!(workers = PyMem_Calloc((size_t)count + 1, sizeof(*workers))))
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_number(PyTuple_GetItem(ids, i), "a worker's id", UINT64_MAX, &workers[i]))
            return false;
    options.after = after;
    options.inputs = inputs;
    options.outputs = outputs;
    options.workers = is_given(ids) ? workers : NULL;
    options.worker_count = (size_t)count;
    return !(status = shoal_graph_add_node(graph, name, &options)) || raise_status(status);
}

static bool add_tensor(shoal_graph *graph, const char *name, PyObject *tensor)
{
    static const struct field fields[] = {FIELD(shoal_port_options, output), {0}};
    shoal_port_options options = {.size = sizeof(options)};
    int status;

    if (!read_options(tensor, fields, &options) ||
        !read_layout(tensor, &options.dtype, &options.ndim, options.shape))
        return false;
    return !(status = shoal_graph_add_tensor(graph, name, &options)) || raise_status(status);
}

shoal_graph *graph_build(PyObject *description)
{
    shoal_graph_options options = {.size = sizeof(options)};
    shoal_graph *graph;
    PyObject *parts;
    int infer, status;

    if (!PyArg_Parse(description, "(pO!)", &infer, &PyTuple_Type, &parts))
        return NULL;
    options.infer_edges = infer;
    if ((status = shoal_graph_create(&options, &graph)))
        return raise_status(status);
    for (Py_ssize_t i = 0; i < PyTuple_Size(parts); i++) {
        const char *name;
        PyObject *part;
        int is_node;

        if (!PyArg_Parse(PyTuple_GetItem(parts, i), "(pyO!)", &is_node, &name, &PyDict_Type,
                         &part) ||
            !(is_node ? add_node : add_tensor)(graph, name, part)) {
            shoal_graph_close(graph);
            return NULL;
        }
    }
    return graph;
}

static PyObject *graph_validate(UNUSED PyObject *type, PyObject *description)
{
    shoal_graph *graph = graph_build(description);
    PyObject *result = graph ? none_or_raise(shoal_graph_validate(graph)) : NULL;

    shoal_graph_close(graph);
    return result;
}

static PyObject *graph_to_dot(UNUSED PyObject *type, PyObject *description)
{
    shoal_graph *graph = graph_build(description);
    PyObject *result;
    char *text = NULL;
    int status;

    if (!graph)
        return NULL;
    result = (status = shoal_graph_to_dot(graph, &text)) ? raise_status(status) : text_new(text);
    free(text);
    shoal_graph_close(graph);
    return result;
}

static PyObject *executor_open(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {
        CHOICE_FIELD(shoal_executor_options, mode, open_modes),
        CHOICE_FIELD(shoal_executor_options, wait, wait_modes),
        FIELD(shoal_executor_options, max_active),
        FIELD(shoal_executor_options, max_queued),
        FIELD(shoal_executor_options, max_workers),
        FIELD(shoal_executor_options, max_bindings),
        FIELD(shoal_executor_options, aging),
        {0},
    };
    shoal_executor_options options = {.size = sizeof(options)};
    shoal_executor *executor = NULL;
    OPENING(opening);

    if (!opening_begin(&opening, args, fields, &options))
        return NULL;
    BLOCKING(&opening.call)
        opening.call.status =
            shoal_executor_open(opening.domain, opening.name, &options, &executor);
    return (PyObject *)opening_finish(&opening, &executor_service, executor);
}

static PyObject *executor_shutdown(PyObject *self, PyObject *seconds)
{
    CALL(call);
    shoal_executor *executor = call_begin(&call, self, &executor_service);
    uint64_t timeout;

    if (!executor || !read_timeout(seconds, &timeout))
        return NULL;
    WAITING(&call, timeout, RELEASE_FIRST)
        call.status = shoal_executor_shutdown(executor, call.slice);
    return none_or_raise(call.status);
}

static PyObject *executor_delete_pool(PyObject *self, PyObject *encoded)
{
    CALL(call);
    shoal_executor *executor = call_begin(&call, self, &executor_service);
    const char *name;

    if (!executor || !PyArg_Parse(encoded, "y", &name))
        return NULL;
    BLOCKING(&call)
        call.status = shoal_pool_delete(executor, name);
    return none_or_raise(call.status);
}

static PyObject *executor_stats(PyObject *self, UNUSED PyObject *nothing)
{
    static const struct field fields[] = {
        FIELD(shoal_executor_stats, workers),      FIELD(shoal_executor_stats, active),
        FIELD(shoal_executor_stats, queued),       FIELD(shoal_executor_stats, uncollected),
        FIELD(shoal_executor_stats, done),         FIELD(shoal_executor_stats, failed),
        FIELD(shoal_executor_stats, refused),      FIELD(shoal_executor_stats, retries),
        FIELD(shoal_executor_stats, copied_bytes), {0},
    };
    shoal_executor_stats stats = {.size = sizeof(stats)};
    CALL(call);
    shoal_executor *executor = call_begin(&call, self, &executor_service);
    int status;

    if (!executor)
        return NULL;
    status = shoal_executor_stat(executor, &stats);
    return status ? raise_status(status) : report_new(fields, &stats);
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", executor_open),
    {"_validate", graph_validate, METH_O | METH_STATIC, NULL},
    {"_to_dot", graph_to_dot, METH_O | METH_STATIC, NULL},
    {"_shutdown", executor_shutdown, METH_O, NULL},
    {"_delete_pool", executor_delete_pool, METH_O, NULL},
    {"_stats", executor_stats, METH_NOARGS, NULL},
    {0},
};

static void close_executor(void *raw)
{
    shoal_executor_close(raw);
}

const struct service executor_service = {
    "shoal._native.Executor",
    close_executor,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
