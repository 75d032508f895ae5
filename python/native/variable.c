/*
 * A variable's resource keeps a tensor of its bytes, which is what views pin, unless it lies in
 * several shards. Its item_size is the handle's timeout: the library's own is one slice.
 */
#include "store.h"

static const struct field option_fields[] = {
    CHOICE_FIELD(shoal_variable_options, mode, open_modes),
    FIELD(shoal_variable_options, placement),
    FIELD(shoal_variable_options, not_saved),
    FIELD(shoal_variable_options, not_trainable),
    {0},
};

static const struct field info_fields[] = {
    FIELD(shoal_variable_info, shards),  FIELD(shoal_variable_info, updates),
    FIELD(shoal_variable_info, version), FIELD(shoal_variable_info, trainable),
    FIELD(shoal_variable_info, saved),   {0},
};

static PyObject *place_new(const shoal_shard *shard)
{
    return Py_BuildValue("iLL", shard->axis, (long long)shard->first, (long long)shard->stride);
}

static bool fill(const shoal_shard *shard, PyObject *function)
{
    OWNED *value = PyObject_CallFunction(function, "NON", shape_new(&shard->view),
                                         dtypes[shard->view.dtype].name, place_new(shard));
    ARRAY(array);

    return value && array_borrow(&array, value, TO_READ) &&
           array_copy_checked(&array, &shard->view);
}

struct filling {
    PyObject *function; /* takes a shard's shape, dtype and place, and returns its contents */
    struct call *call;
    bool raised;
};

/* Called without the GIL. */
static int initialize(const shoal_shard *shard, void *context)
{
    struct filling *filling = context;

    PyEval_RestoreThread(filling->call->thread);
    filling->raised = !fill(shard, filling->function);
    PyEval_SaveThread();
    return filling->raised ? SHOAL_CANCELLED : 0;
}

static int open_slot(shoal_variable **variable, const char *name)
{
    shoal_variable *whole = *variable;
    int status = shoal_variable_slot(whole, name, variable);

    shoal_variable_close(whole);
    return status;
}

static bool keep_tensor(struct resource *resource)
{
    shoal_tensor raw;
    int status = shoal_variable_tensor(resource->raw, &raw);

    if (status)
        return status == SHOAL_ERR_MISMATCH || raise_status(status);
    return (resource->keeps = (PyObject *)tensor_wrap(resource->domain, raw));
}

static PyObject *variable_open(UNUSED PyObject *type, PyObject *args)
{
    shoal_scope scope;
    shoal_variable_options options = {
        .size = sizeof(options), .scope = &scope, .timeout = LONGEST_SLICE};
    shoal_variable *variable = NULL;
    struct resource *resource;
    const char *slot = NULL;
    OWNED *encoded = NULL;
    uint64_t timeout;
    OPENING(opening);
    struct filling filling = {.call = &opening.call};

    if (!opening_begin(&opening, args, option_fields, &options) ||
        !read_layout(opening.options, &options.dtype, &options.ndim, options.shape) ||
        !read_scope(opening.options, &scope) ||
        !read_nested(opening.options, "initializer", initializer_fields, &options.initializer) ||
        !read_nested(opening.options, "optimizer", optimizer_fields, &options.optimizer) ||
        !read_nested(opening.options, "partitioner", partitioner_fields, &options.partitioner) ||
        !read_name(PyDict_GetItemString(opening.options, "slot"), &encoded, &slot) ||
        !read_timeout(PyDict_GetItemString(opening.options, "timeout"), &timeout))
        return NULL;
    if (is_given(filling.function = PyDict_GetItemString(opening.options, "fill"))) {
        options.fill = initialize;
        options.context = &filling;
    }
    WAITING(&opening.call, timeout, RELEASE_FIRST)
        opening.call.status =
            shoal_variable_open(opening.domain, opening.name, &options, &variable);
    if (slot && !opening.call.status)
        opening.call.status = open_slot(&variable, slot);
    if (filling.raised || !(resource = opening_finish(&opening, &variable_service, variable)))
        return NULL;
    resource->item_size = timeout;
    if (!keep_tensor(resource))
        Py_CLEAR(resource);
    return (PyObject *)resource;
}

static PyObject *variable_view(PyObject *self, UNUSED PyObject *nothing)
{
    struct resource *resource = handle_resource(self, &variable_service);
    shoal_tensor_info view;

    if (!resource || resource->keeps)
        return resource ? Py_NewRef(resource->keeps) : NULL;
    return raise_status(shoal_variable_view(resource->raw, &view));
}

static int variable_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    OWNED *tensor = variable_view(self, NULL);

    view->obj = NULL;
    if (!tensor || tensor_get_buffer(tensor, view, flags))
        return -1;
    /* Whoever keeps only the pointer and this handle must survive its closing. */
    if (((struct tensor *)tensor)->pointer_escaped &&
        PyObject_SetAttrString(self, "_lent", tensor)) {
        PyBuffer_Release(view);
        return -1;
    }
    return 0;
}

static PyObject *info_report(const shoal_variable_info *info)
{
    OWNED *report = report_new(info_fields, info);

    if (!report || !report_layout(report, info->dtype, info->ndim, info->shape) ||
        !report_add(report, "name", PyUnicode_DecodeFSDefault(info->name)) ||
        !report_add(report, "partitioner", report_new(partitioner_fields, &info->partitioner)) ||
        !report_add(report, "optimizer", report_new(optimizer_fields, &info->optimizer)) ||
        !report_add(report, "slots",
                    Py_BuildValue("zzz", info->slots[0], info->slots[1], info->slots[2])))
        return NULL;
    return Py_NewRef(report);
}

static shoal_variable *begin(struct call *call, PyObject *self, shoal_variable_info *info)
{
    shoal_variable *variable = call_begin(call, self, &variable_service);

    info->size = sizeof(*info);
    if (variable && (call->status = shoal_variable_describe(variable, info)))
        return raise_status(call->status);
    return variable;
}

static PyObject *variable_info(PyObject *self, UNUSED PyObject *nothing)
{
    shoal_variable_info info;
    CALL(call);

    return begin(&call, self, &info) ? info_report(&info) : NULL;
}

static void visit(const shoal_variable_info *info, void *list)
{
    if (*(PyObject **)list)
        listing_add(list, info_report(info));
}

static PyObject *variable_list(UNUSED PyObject *type, PyObject *args)
{
    OWNED *list = PyList_New(0);
    OPENING(opening);
    int status;

    if (!list || !opening_begin(&opening, args, (struct field[]){{0}}, NULL))
        return NULL;
    status = shoal_variable_list(opening.domain, opening.name, visit, &list);
    return status ? raise_status(status) : Py_XNewRef(list);
}

static PyObject *variable_place(PyObject *self, PyObject *args)
{
    shoal_shard shard = {.size = sizeof(shard)};
    CALL(call);
    shoal_variable *variable = call_begin(&call, self, &variable_service);
    int index;

    if (!variable || !PyArg_ParseTuple(args, "i", &index))
        return NULL;
    call.status = shoal_variable_shard(variable, index, &shard);
    return call.status ? raise_status(call.status) : place_new(&shard);
}

#define TAKING_TURNS(call) WAITING(call, (call)->resource->item_size, RELEASE_FIRST)

enum operation {
    READ,
    WRITE,
    APPLY,
    ADD,
};

static const char *const operations[] = {"read", "write", "apply", "add", NULL};

struct access_request {
    int operation;
    void *data;
    size_t length;
    const int64_t *ids;
    size_t count;
    uint64_t first, step;
};

static int access_range(shoal_variable *variable, const struct access_request *request)
{
    switch (request->operation) {
    case READ:
        return shoal_variable_read(variable, request->first, request->length, request->data);
    case WRITE:
        return shoal_variable_write(variable, request->first, request->length, request->data);
    default:
        return shoal_variable_apply(variable, request->data, request->length, request->step);
    }
}

static int access_rows(shoal_variable *variable, const struct access_request *request)
{
    switch (request->operation) {
    case READ:
        return shoal_variable_gather(variable, request->ids, request->count, request->data);
    case WRITE:
        return shoal_variable_scatter(variable, request->ids, request->count, request->data);
    case ADD:
        return shoal_variable_scatter_add(variable, request->ids, request->count, request->data);
    default:
        return shoal_variable_apply_rows(variable, request->ids, request->count, request->data,
                                         request->step);
    }
}

static bool check_rows(const shoal_variable_info *info, const struct access_request *request)
{
    size_t length = request->count;
    bool fits = true;

    for (int i = 1; i < info->ndim; i++)
        fits &= !__builtin_mul_overflow(length, info->shape[i], &length);
    return (fits && length == request->length) ||
           raise_as(SHOAL_ERR_SHAPE, "variable '%s': %zu elements are not %zu rows", info->name,
                    request->length, request->count);
}

/* Goes by rows if there are ids, and otherwise by elements. */
static PyObject *variable_access(PyObject *self, PyObject *args)
{
    PyObject *operation, *given, *given_ids, *first, *step;
    struct access_request request = {0};
    shoal_variable_info info;
    shoal_variable *variable;
    CALL(call);
    ARRAY(array);
    ARRAY(ids);

    if (!PyArg_ParseTuple(args, "OOOOO", &operation, &given, &given_ids, &first, &step) ||
        !read_choice(operation, "operation", operations, &request.operation) ||
        !read_number(first, "first", UINT64_MAX, &request.first) ||
        !read_number(step, "step", UINT64_MAX, &request.step) ||
        !(variable = begin(&call, self, &info)) ||
        !borrow_elements(&array, given, request.operation == READ ? TO_WRITE : TO_READ,
                         request.operation < APPLY ? info.dtype : SHOAL_FLOAT32, &request.length) ||
        !borrow_elements(&ids, given_ids, TO_READ, SHOAL_INT64, &request.count) ||
        (given_ids != Py_None && !check_rows(&info, &request)))
        return NULL;
    request.data = array.info.data;
    request.ids = ids.info.data;
    TAKING_TURNS(&call)
    call.status = (given_ids == Py_None ? access_range : access_rows)(variable, &request);
    return none_or_raise(call.status);
}

static PyObject *variable_set_learning_rate(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_variable *variable = call_begin(&call, self, &variable_service);
    double rate;

    if (!variable || !PyArg_ParseTuple(args, "d", &rate))
        return NULL;
    TAKING_TURNS(&call)
    call.status = shoal_variable_set_learning_rate(variable, rate);
    return none_or_raise(call.status);
}

static PyObject *variable_publish(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_variable *variable = call_begin(&call, self, &variable_service);
    uint64_t version = 0;

    if (!variable)
        return NULL;
    TAKING_TURNS(&call)
    call.status = shoal_variable_publish(variable, &version);
    return call.status ? raise_status(call.status) : PyLong_FromUnsignedLongLong(version);
}

static PyObject *variable_latest(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_variable *variable = call_begin(&call, self, &variable_service);
    uint64_t after = 0, version = 0, timeout;
    PyObject *given, *seconds;
    shoal_tensor raw = {0};

    if (!variable || !PyArg_ParseTuple(args, "OO", &given, &seconds) ||
        !read_number(given, "after", UINT64_MAX, &after) || !read_timeout(seconds, &timeout))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_variable_latest(variable, after, call.slice, &raw, &version);
    if (call.status)
        return raise_status(call.status);
    return Py_BuildValue("NK", tensor_wrap(call.resource->domain, raw),
                         (unsigned long long)version);
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", variable_open),
    STATIC_METHOD("_list", variable_list),
    {"_view", variable_view, METH_NOARGS, NULL},
    {"_info", variable_info, METH_NOARGS, NULL},
    {"_place", variable_place, METH_VARARGS, NULL},
    {"_access", variable_access, METH_VARARGS, NULL},
    {"_latest", variable_latest, METH_VARARGS, NULL},
    {"set_learning_rate", variable_set_learning_rate, METH_VARARGS,
     "set_learning_rate($self, lr, /)\n--\n\nSets it for every process, from its next update on."},
    {"publish", variable_publish, METH_NOARGS,
     "publish($self)\n--\n\nCopies the whole into a new version, and returns its number, from "
     "1.\n\n"
     "Writers must be between updates, unless the optimizer is atomic."},
    {0},
};

static void close_variable(void *raw)
{
    shoal_variable_close(raw);
}

const struct service variable_service = {
    "shoal._native.Variable",
    close_variable,
    (PyType_Slot[]){{Py_tp_methods, methods}, {Py_bf_getbuffer, variable_get_buffer}, {0}},
};
