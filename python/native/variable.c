/* A variable's resource keeps a tensor of its bytes, which is what views pin. */
#include <shoal/store.h>

#include "array.h"
#include "services.h"

static const struct field option_fields[] = {
    CHOICE_FIELD(shoal_variable_options, mode, open_modes),
    FIELD(shoal_variable_options, placement),
    FIELD(shoal_variable_options, not_saved),
    {0},
};

static bool fill(const shoal_tensor_info *view, PyObject *initializer)
{
    OWNED *value =
        PyObject_CallFunction(initializer, "NO", shape_new(view), dtypes[view->dtype].name);
    ARRAY(array);

    return value && array_borrow(&array, value, TO_READ) && array_copy_checked(&array, view);
}

struct filling {
    PyObject *initializer; /* takes the shape and the dtype, and returns an array of those */
    struct call *call;
    bool raised;
};

/* Called without the GIL. */
static int initialize(const shoal_shard *shard, void *context)
{
    struct filling *filling = context;

    PyEval_RestoreThread(filling->call->thread);
    filling->raised = !fill(&shard->view, filling->initializer);
    PyEval_SaveThread();
    return filling->raised ? SHOAL_CANCELLED : 0;
}

static bool read_layout(PyObject *dict, shoal_variable_options *options)
{
    PyObject *shape = PyDict_GetItemString(dict, "shape");

    if (is_given(shape)) {
        if (!read_shape(shape, &options->ndim, options->shape))
            return false;
        if (!options->ndim)
            options->ndim = SHOAL_SCALAR;
    }
    return read_dtype(PyDict_GetItemString(dict, "dtype"), &options->dtype);
}

static PyObject *variable_open(UNUSED PyObject *type, PyObject *args)
{
    shoal_variable_options options = {.size = sizeof(options), .timeout = LONGEST_SLICE};
    shoal_variable *variable = NULL;
    struct resource *resource;
    shoal_tensor raw;
    OPENING(opening);
    struct filling filling = {.call = &opening.call};
    int status;

    if (!opening_begin(&opening, args, option_fields, &options) ||
        !read_layout(opening.options, &options))
        return NULL;
    if (is_given(filling.initializer = PyDict_GetItemString(opening.options, "initializer"))) {
        options.fill = initialize;
        options.context = &filling;
    }
    WAITING(&opening.call, SHOAL_FOREVER, RELEASE_FIRST)
        opening.call.status =
            shoal_variable_open(opening.domain, opening.name, &options, &variable);
    if (filling.raised || !(resource = opening_finish(&opening, &variable_service, variable)))
        return NULL;
    status = shoal_variable_tensor(variable, &raw);
    resource->keeps = status ? raise_status(status) : tensor_wrap(resource->domain, raw);
    if (!resource->keeps)
        Py_CLEAR(resource);
    return (PyObject *)resource;
}

static PyObject *variable_view(PyObject *self, UNUSED PyObject *nothing)
{
    struct resource *resource = handle_resource(self, &variable_service);

    return resource ? Py_NewRef(resource->keeps) : NULL;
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

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", variable_open),
    {"_view", variable_view, METH_NOARGS, NULL},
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
