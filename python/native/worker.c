/* A worker. A task begins and ends inside one call, so nothing in Python can outlive it. */
#include <shoal/executor.h>

#include "serving.h"

struct worker {
    shoal_worker *raw;
    const shoal_task *task; /* while its function runs */
};

static PyObject *worker_open(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {
        FIELD(shoal_worker_options, id),
        FIELD(shoal_worker_options, placement),
        {0},
    };
    shoal_worker_options options = {.size = sizeof(options)};
    struct resource *resource;
    struct worker *worker;
    OPENING(opening);

    if (!opening_begin_in(&opening, &executor_service, args, fields, &options))
        return NULL;
    if (!(worker = PyMem_Calloc(1, sizeof(*worker))))
        return PyErr_NoMemory();
    BLOCKING(&opening.call)
        opening.call.status = shoal_worker_open(opening.call.resource->raw, &options, &worker->raw);
    if (opening.call.status) {
        PyMem_Free(worker);
        return raise_status(opening.call.status);
    }
    if ((resource = opening_finish(&opening, &worker_service, worker)))
        resource->lone_ends = 1;
    return (PyObject *)resource;
}

static PyObject *worker_register(PyObject *self, PyObject *encoded)
{
    CALL(call);
    struct worker *worker = call_begin(&call, self, &worker_service);
    const char *name;

    if (!worker || !call_claim(&call, 1) || !PyArg_Parse(encoded, "y", &name))
        return NULL;
    return none_or_raise(shoal_worker_register(worker->raw, name, NULL, NULL));
}

static PyObject *inputs_new(struct resource *domain, const shoal_task *task)
{
    PyObject *inputs = PyList_New(0);

    for (size_t i = 0; inputs && i < task->input_count; i++) {
        shoal_tensor tensor;
        int status = shoal_task_retain_input(task, i, &tensor);

        listing_add(&inputs, status ? raise_status(status) : message_unpack(domain, tensor));
    }
    return inputs;
}

/* `run` takes the task's description and inputs, and returns a tuple of its outputs. */
static bool run_task(struct resource *domain, const shoal_task *task, PyObject *run)
{
    OWNED *inputs = inputs_new(domain, task);
    OWNED *outputs = NULL;

    if (!inputs ||
        !(outputs = PyObject_CallFunction(
              run, "Onyy(KKKII)", inputs, (Py_ssize_t)task->output_count, task->node,
              task->function, (unsigned long long)task->argument, (unsigned long long)task->run_id,
              (unsigned long long)task->tag, task->replica, task->attempt)))
        return false;
    for (size_t i = 0; i < task->output_count; i++) {
        PyObject *value = PyTuple_GetItem(outputs, (Py_ssize_t)i);
        OWNED *shared = value ? (PyObject *)message_share(domain, value) : NULL;
        int status;

        if (!shared)
            return false;
        if ((status = shoal_task_set_output(task, i, ((struct tensor *)shared)->raw)))
            return raise_status(status);
    }
    return true;
}

/* Runs one node. False once the executor has shut down. */
static PyObject *worker_serve(PyObject *self, PyObject *args)
{
    CALL(call);
    struct worker *worker = call_begin(&call, self, &worker_service);
    const shoal_task *task = NULL;
    PyObject *run, *seconds;
    OWNED *exception = NULL;
    uint64_t timeout;
    int status = 0;

    if (!worker || !call_claim(&call, 1) || !PyArg_ParseTuple(args, "OO", &run, &seconds) ||
        !read_timeout(seconds, &timeout))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_worker_take(worker->raw, call.slice, &task);
    if (call.status || !task)
        return call.status == SHOAL_END ? Py_NewRef(Py_False) : raise_status(call.status);
    worker->task = task;
    if (!run_task(call.resource->domain, task, run)) {
        struct failure failure = failure_of(exception = exception_take());

        status = shoal_task_fail(task, failure.status, failure.text);
    }
    worker->task = NULL;
    status = shoal_task_finish(task, status);
    if (!exception_is_contained(exception))
        return NULL;
    return status ? raise_status(status) : Py_NewRef(Py_True);
}

static PyObject *worker_cancelled(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    struct worker *worker = call_begin(&call, self, &worker_service);

    return worker ? PyBool_FromLong(!worker->task || shoal_task_cancelled(worker->task)) : NULL;
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", worker_open),
    {"_register", worker_register, METH_O, NULL},
    {"_serve", worker_serve, METH_VARARGS, NULL},
    {"_cancelled", worker_cancelled, METH_NOARGS, NULL},
    {0},
};

static void close_worker(void *raw)
{
    shoal_worker_close(((struct worker *)raw)->raw);
    PyMem_Free(raw);
}

const struct service worker_service = {
    "shoal._native.Worker",
    close_worker,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
