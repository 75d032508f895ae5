/* A predictor as its callers see it, and their requests. */
#include <shoal/registry.h>

#include "serving.h"

/* Its resource keeps the predictor's. */
struct request {
    shoal_predictor *predictor;
    shoal_request request;
    bool under_way;
};

static void close_request(void *raw)
{
    struct request *request = raw;

    if (request->under_way)
        shoal_predictor_cancel(request->predictor, request->request);
    PyMem_Free(request);
}

static const struct service request_service = {"request", close_request, NULL};

static PyObject *predictor_open(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {
        FIELD(shoal_predictor_options, entry),
        FIELD(shoal_predictor_options, max_attempts),
        FIELD(shoal_predictor_options, wait_for_server),
        {0},
    };
    shoal_predictor_options options = {.size = sizeof(options)};
    shoal_predictor *predictor = NULL;
    const char *constraint = NULL;
    OPENING(opening);

    if (!opening_begin_in(&opening, &registry_service, args, fields, &options) ||
        !read_text(opening.options, "constraint", &constraint) ||
        !read_text(opening.options, "modality", &options.modality))
        return NULL;
    BLOCKING(&opening.call)
        opening.call.status = shoal_predictor_open(opening.call.resource->raw, opening.name,
                                                   constraint, &options, &predictor);
    return (PyObject *)opening_finish(&opening, &predictor_service, predictor);
}

static PyObject *predictor_submit(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_predictor *predictor = call_begin(&call, self, &predictor_service);
    shoal_tensor tensors[SHOAL_MAX_PREDICT_TENSORS];
    PyObject *inputs, *seconds;
    struct request *request;
    OWNED *ticket = NULL;
    OWNED *kept = NULL;
    Py_ssize_t count;
    uint64_t timeout;

    if (!predictor || !PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &inputs, &seconds) ||
        !read_timeout(seconds, &timeout) || !(kept = PyList_New(0)))
        return NULL;
    if ((count = PyTuple_Size(inputs)) > SHOAL_MAX_PREDICT_TENSORS)
        return raise_as(SHOAL_ERR_LIMIT, "a request has at most %d inputs, not %zd",
                        SHOAL_MAX_PREDICT_TENSORS, count);
    for (Py_ssize_t i = 0; i < count; i++) {
        OWNED *shared =
            (PyObject *)message_share(call.resource->domain, PyTuple_GetItem(inputs, i));

        if (!shared || PyList_Append(kept, shared))
            return NULL;
        tensors[i] = ((struct tensor *)shared)->raw;
    }
    if (!(request = PyMem_Calloc(1, sizeof(*request))))
        return PyErr_NoMemory();
    request->predictor = predictor;
    if (!(ticket = (PyObject *)resource_new(&request_service, request, call.resource->domain)))
        return NULL;
    ((struct resource *)ticket)->keeps = Py_NewRef((PyObject *)call.resource);
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_predictor_submit(predictor, tensors, (size_t)count, call.slice,
                                             &request->request);
    request->under_way = !call.status;
    return call.status ? raise_status(call.status) : Py_NewRef(ticket);
}

/* Once the request has ended, `report` has its "error", or its "outputs", "version" and "entry". */
static PyObject *predictor_wait(PyObject *self, PyObject *args)
{
    CALL(call);
    CALL(held);
    PyObject *ticket, *report, *seconds;
    shoal_prediction reply = {0};
    struct request *request;
    uint64_t timeout;

    if (!call_begin(&call, self, &predictor_service) ||
        !PyArg_ParseTuple(args, "OO!O", &ticket, &PyDict_Type, &report, &seconds) ||
        !read_timeout(seconds, &timeout) ||
        !(request = ticket_begin(&held, &call, ticket, &request_service, true)))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status =
            shoal_predictor_wait(request->predictor, request->request, call.slice, &reply);
    if (wait_is_unfinished(call.status))
        return raise_status(call.status);
    request->under_way = false;
    if (call.status)
        raise_status(call.status);
    else if (report_add(report, "outputs",
                        values_new(call.resource->domain, reply.outputs, reply.output_count)) &&
             report_add(report, "version", text_new(reply.version)) &&
             report_add(report, "entry", PyLong_FromUnsignedLongLong(reply.entry)))
        Py_RETURN_NONE;
    return report_add(report, "error", exception_take()) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", predictor_open),
    {"_submit", predictor_submit, METH_VARARGS, NULL},
    {"_wait", predictor_wait, METH_VARARGS, NULL},
    {0},
};

static void close_predictor(void *raw)
{
    shoal_predictor_close(raw);
}

const struct service predictor_service = {
    "shoal._native.Predictor",
    close_predictor,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
