/* A predictor's server. A batch is taken and answered inside one call. */
#include <shoal/registry.h>

#include "serving.h"

static PyObject *server_open(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {
        FIELD(shoal_server_options, max_batch),
        SECONDS_FIELD(shoal_server_options, max_delay),
        {0},
    };
    shoal_server_options options = {.size = sizeof(options)};
    shoal_server *server = NULL;
    const char *version = NULL;
    OPENING(opening);

    if (!opening_begin_in(&opening, &registry_service, args, fields, &options) ||
        !read_text(opening.options, "version", &version) ||
        !read_text(opening.options, "modality", &options.modality))
        return NULL;
    BLOCKING(&opening.call)
        opening.call.status =
            shoal_server_open(opening.call.resource->raw, opening.name, version, &options, &server);
    return (PyObject *)opening_finish(&opening, &server_service, server);
}

/* A tuple of the call's inputs, or the exception that came in its place. */
static PyObject *request_new(struct resource *domain, const shoal_call *call)
{
    shoal_tensor tensors[SHOAL_MAX_PREDICT_TENSORS] = {0};
    PyObject *inputs;
    int status = 0;

    for (size_t i = 0; !status && i < call->input_count; i++)
        status = shoal_tensor_retain(call->inputs[i], &tensors[i]);
    if (status) {
        raise_status(status);
        for (size_t i = 0; i < call->input_count; i++)
            shoal_tensor_release(tensors[i]);
        return exception_take();
    }
    return (inputs = values_new(domain, tensors, call->input_count)) ? inputs : exception_take();
}

static bool set_outputs(struct resource *domain, shoal_call *call, PyObject *outputs)
{
    Py_ssize_t count = PyTuple_Size(outputs);

    if (count > SHOAL_MAX_PREDICT_TENSORS)
        return raise_as(SHOAL_ERR_LIMIT, "a reply has at most %d outputs, not %zd",
                        SHOAL_MAX_PREDICT_TENSORS, count);
    for (Py_ssize_t i = 0; i < count; i++) {
        struct tensor *shared = message_share(domain, PyTuple_GetItem(outputs, i));
        int status;

        if (!shared)
            return false;
        status = shoal_tensor_retain(shared->raw, &call->outputs[i]);
        Py_DECREF(shared);
        if (status)
            return raise_status(status);
        call->output_count++;
    }
    return count >= 0;
}

/* `answer` is a tuple of outputs, or an exception. Returns a new reference to any exception. */
static PyObject *fill_in(struct resource *domain, shoal_call *call, PyObject *answer)
{
    PyObject *exception;
    struct failure failure;

    if (answer && PyExceptionInstance_Check(answer))
        exception = Py_NewRef(answer);
    else if (answer && set_outputs(domain, call, answer))
        return NULL;
    else
        exception = exception_take();
    failure = failure_of(exception);
    shoal_call_fail(call, failure.status, failure.text);
    return exception;
}

/* `run` takes a list of requests and returns a list of answers. Every call gets a reply. */
static bool answer_batch(const struct resource *server, shoal_call **calls, size_t count,
                         PyObject *run)
{
    OWNED *requests = PyList_New(0);
    OWNED *answers = NULL;
    OWNED *for_all = NULL;
    OWNED *fatal = NULL;
    OWNED *refusal = NULL;

    for (size_t i = 0; requests && i < count; i++)
        listing_add(&requests, request_new(server->domain, calls[i]));
    if (!requests || !(answers = PyObject_CallFunctionObjArgs(run, requests, NULL)))
        for_all = exception_take();
    for (size_t i = 0; i < count; i++) {
        OWNED *exception = fill_in(server->domain, calls[i],
                                   answers ? PyList_GetItem(answers, (Py_ssize_t)i) : for_all);
        int status = shoal_server_reply(server->raw, calls[i]);

        if (status && !refusal) {
            raise_status(status);
            refusal = exception_take();
        }
        if (exception && !fatal && !PyErr_GivenExceptionMatches(exception, PyExc_Exception))
            fatal = Py_NewRef(exception);
    }
    if (!exception_is_contained(fatal))
        return false;
    if (refusal)
        PyErr_SetObject((PyObject *)Py_TYPE(refusal), refusal);
    return !refusal;
}

/* Answers one batch. False once it has been unregistered and has no requests left. */
static PyObject *server_serve(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_server *server = call_begin(&call, self, &server_service);
    shoal_call *calls[SHOAL_MAX_PREDICT_BATCH];
    PyObject *run, *seconds;
    uint64_t timeout;
    size_t count = 0;

    if (!server || !PyArg_ParseTuple(args, "OO", &run, &seconds) ||
        !read_timeout(seconds, &timeout))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_server_take(server, call.slice, SHOAL_MAX_PREDICT_BATCH, calls, &count);
    if (call.status)
        return call.status == SHOAL_END ? Py_NewRef(Py_False) : raise_status(call.status);
    return answer_batch(call.resource, calls, count, run) ? Py_NewRef(Py_True) : NULL;
}

static PyObject *server_unregister(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_server *server = call_begin(&call, self, &server_service);

    return server ? none_or_raise(shoal_server_unregister(server)) : NULL;
}

static PyObject *server_id(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_server *server = call_begin(&call, self, &server_service);

    return server ? PyLong_FromUnsignedLongLong(shoal_server_id(server)) : NULL;
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", server_open),
    {"unregister", server_unregister, METH_NOARGS,
     "unregister($self)\n--\n\n"
     "Takes no new requests. serve() answers those that have come, and then returns True."},
    {"_serve", server_serve, METH_VARARGS, NULL},
    {"_id", server_id, METH_NOARGS, NULL},
    {0},
};

static void close_server(void *raw)
{
    shoal_server_close(raw);
}

const struct service server_service = {
    "shoal._native.Server",
    close_server,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
