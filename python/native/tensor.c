#include "array.h"

/* From this size, an allocation may have pages to reserve, so other threads run meanwhile. */
#define LARGE_TENSOR (2U << 20)

PyTypeObject *tensor_type;

static struct tensor *tensor_new(struct resource *domain)
{
    struct tensor *tensor = PyObject_Malloc(sizeof(*tensor));

    if (unlikely(!tensor))
        return (struct tensor *)PyErr_NoMemory();
    memset(tensor, 0, offsetof(struct tensor, info));
    PyObject_Init((PyObject *)tensor, tensor_type);
    tensor->domain = (struct resource *)Py_NewRef((PyObject *)domain);
    return tensor;
}

struct tensor *tensor_wrap(struct resource *domain, shoal_tensor raw)
{
    struct tensor *tensor = tensor_new(domain);
    int status;

    if (unlikely(!tensor)) {
        shoal_tensor_release(raw);
        return NULL;
    }
    tensor->raw = raw;
    if (unlikely(status = shoal_tensor_describe(raw, &tensor->info))) {
        raise_status(status);
        Py_CLEAR(tensor);
    }
    return tensor;
}

/* NOLINTNEXTLINE(misc-no-recursion): a base is never a view, so it is one level deep. */
static void let_go(struct tensor *tensor)
{
    struct tensor *base = tensor->base;

    if (tensor->raw.opaque[0])
        shoal_tensor_release(tensor->raw);
    tensor->raw = (shoal_tensor){0};
    tensor->base = NULL;
    if (base)
        tensor_unpin(base);
    if (!tensor->pointer_escaped)
        Py_CLEAR(tensor->domain);
}

static void tensor_dealloc(PyObject *self)
{
    ((struct tensor *)self)->pointer_escaped = false;
    let_go((struct tensor *)self);
    PyObject_Free(self);
    Py_DECREF(tensor_type);
}

bool tensor_check(const struct tensor *tensor)
{
    return likely(!tensor->released) ||
           raise_as(SHOAL_ERR_STALE,
                    "the tensor has been released or sent; to go on using one that "
                    "is sent, pass share=True or copy=True");
}

bool tensor_pin(struct tensor *tensor)
{
    if (!tensor_check(tensor))
        return false;
    tensor->pins++;
    Py_INCREF((PyObject *)tensor);
    return true;
}

void tensor_unpin(struct tensor *tensor) /* NOLINT(misc-no-recursion): see let_go() */
{
    if (!--tensor->pins && tensor->released)
        let_go(tensor);
    Py_DECREF(tensor);
}

static bool is_large(const shoal_tensor_info *like)
{
    uint64_t bytes = shoal_dtype_size(like->dtype);

    for (int i = 0; i < like->ndim; i++)
        bytes *= (uint64_t)like->shape[i];
    return bytes >= LARGE_TENSOR;
}

struct tensor *tensor_alloc(struct resource *domain, const shoal_tensor_info *like,
                            const shoal_tensor_options *options)
{
    shoal_tensor raw = {0};
    int status = SHOAL_INTERRUPTED;

    if (likely(!is_large(like)))
        status =
            shoal_tensor_alloc(domain->raw, like->dtype, like->ndim, like->shape, options, &raw);
    if (unlikely(status == SHOAL_INTERRUPTED)) {
        struct call call = {0};

        BLOCKING(&call)
            call.status = shoal_tensor_alloc(domain->raw, like->dtype, like->ndim, like->shape,
                                             options, &raw);
        status = call.status;
    }
    return likely(!status) ? tensor_wrap(domain, raw) : raise_status(status);
}

struct tensor *tensor_copy(struct resource *domain, PyObject *source,
                           const shoal_tensor_options *options)
{
    struct tensor *tensor;
    ARRAY(array);

    if (!array_borrow(&array, source, TO_READ) ||
        !(tensor = tensor_alloc(domain, &array.info, options)))
        return NULL;
    if (!array_copy(&array, tensor->info.data))
        Py_CLEAR(tensor);
    return tensor;
}

/* A view of a view pins the tensor itself, so that chains do not grow. */
static struct tensor *view_new(struct tensor *tensor, const shoal_tensor_info *info)
{
    struct tensor *view;

    if (!tensor_check(tensor) || !(view = tensor_new(tensor->domain)))
        return NULL;
    view->info = *info;
    view->base = (struct tensor *)Py_NewRef((PyObject *)(tensor->base ? tensor->base : tensor));
    view->base->pins++;
    return view;
}

struct tensor *tensor_retain(struct tensor *tensor)
{
    shoal_tensor raw;
    int status;

    if (!tensor_check(tensor))
        return NULL;
    if (tensor->base)
        return view_new(tensor, &tensor->info);
    if ((status = shoal_tensor_retain(tensor->raw, &raw)))
        return raise_status(status);
    return tensor_wrap(tensor->domain, raw);
}

/* Works out a dimension of -1, and the size. False, without raising, if that is more than `room`.
 */
static bool fit_shape(shoal_tensor_info *info, size_t room)
{
    size_t bytes = shoal_dtype_size(info->dtype);
    bool empty = false;
    int open = -1;

    for (int i = 0; i < info->ndim; i++) {
        if (info->shape[i] == -1 && open < 0)
            open = i;
        else if (!info->shape[i])
            empty = true;
        else if (info->shape[i] < 0 || __builtin_mul_overflow(bytes, info->shape[i], &bytes) ||
                 bytes > INT64_MAX)
            return false;
    }
    if (open >= 0) {
        if (empty || room % bytes)
            return false;
        info->shape[open] = (int64_t)(room / bytes);
        bytes = room;
    }
    info->bytes = empty ? 0 : bytes;
    return info->bytes <= room;
}

static PyObject *method_view(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                             PyObject *kwnames)
{
    static const struct signature signature = {"view", 0, 3, {"dtype", "shape", "offset"}};
    struct tensor *tensor = (struct tensor *)self;
    shoal_tensor_info info = tensor->info;
    PyObject *given[3] = {0};
    uint64_t offset = 0;

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_dtype(given[0], &info.dtype) ||
        !read_number(given[2], "offset", tensor->info.bytes, &offset))
        return NULL;
    if (is_given(given[1])) {
        if (!read_shape(given[1], &info.ndim, info.shape))
            return NULL;
    } else if (offset || shoal_dtype_size(info.dtype) != shoal_dtype_size(tensor->info.dtype)) {
        info.ndim = 1;
        info.shape[0] = -1;
    }
    info.data = (char *)info.data + offset;
    if ((uintptr_t)info.data % shoal_dtype_size(info.dtype))
        return raise_as(SHOAL_ERR_INVALID, "offset %zu is not aligned for %s", (size_t)offset,
                        shoal_dtype_name(info.dtype));
    if (!fit_shape(&info, tensor->info.bytes - offset))
        return raise_as(SHOAL_ERR_SHAPE,
                        "%s of shape %R does not fit the %zu bytes from offset %zu",
                        shoal_dtype_name(info.dtype), given[1] ? given[1] : Py_None,
                        (size_t)(tensor->info.bytes - offset), (size_t)offset);
    return (PyObject *)view_new(tensor, &info);
}

static PyObject *method_copy_from(PyObject *self, PyObject *object)
{
    ARRAY(target);
    ARRAY(source);

    if (!array_borrow(&target, self, TO_WRITE) || !array_borrow(&source, object, TO_READ) ||
        !array_copy_checked(&source, &target.info))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *get_item(PyObject *self, PyObject *index)
{
    OWNED *view = tensor_numpy(self, NULL);

    return view ? PyObject_GetItem(view, index) : NULL;
}

static int set_item(PyObject *self, PyObject *index, PyObject *value)
{
    OWNED *view = tensor_numpy(self, NULL);

    if (!view)
        return -1;
    return value ? PyObject_SetItem(view, index, value) : PyObject_DelItem(view, index);
}

static PyObject *method_retain(PyObject *self, UNUSED PyObject *nothing)
{
    return (PyObject *)tensor_retain((struct tensor *)self);
}

static PyObject *method_release(PyObject *self, UNUSED PyObject *ignored)
{
    struct tensor *tensor = (struct tensor *)self;

    tensor->released = true;
    if (!tensor->pins)
        let_go(tensor);
    Py_RETURN_NONE;
}

static PyObject *method_enter(PyObject *self, UNUSED PyObject *nothing)
{
    return Py_NewRef(self);
}

static PyObject *method_reduce(PyObject *self, UNUSED PyObject *nothing)
{
    static struct import rebuild = {"shoal._message", "copy_into", NULL};
    struct tensor *tensor = (struct tensor *)self;
    ARRAY(array);

    if (!import_get(&rebuild) || !array_borrow(&array, self, TO_READ))
        return NULL;
    return Py_BuildValue("O(OONy#)", rebuild.object, tensor->domain->keeps,
                         dtypes[array.info.dtype].name, shape_new(&array.info), array.info.data,
                         (Py_ssize_t)array.info.bytes);
}

enum property {
    SHAPE,
    DTYPE,
    NDIM,
    SIZE,
    NBYTES,
    ADDRESS,
    RELEASED_FLAG
};

static PyObject *get_property(PyObject *self, void *which)
{
    const struct tensor *tensor = (struct tensor *)self;

    switch ((enum property)(uintptr_t)which) {
    case SHAPE:
        return shape_new(&tensor->info);
    case DTYPE:
        return Py_NewRef(dtypes[tensor->info.dtype].name);
    case NDIM:
        return PyLong_FromLong(tensor->info.ndim);
    case SIZE:
        return PyLong_FromSize_t(tensor->info.bytes / shoal_dtype_size(tensor->info.dtype));
    case NBYTES:
        return PyLong_FromSize_t(tensor->info.bytes);
    case ADDRESS:
        return tensor_check(tensor) ? PyLong_FromVoidPtr(tensor->info.data) : NULL;
    default:
        return PyBool_FromLong(tensor->released);
    }
}

static PyObject *tensor_repr(PyObject *self)
{
    const struct tensor *tensor = (struct tensor *)self;
    OWNED *shape = shape_new(&tensor->info);

    if (!shape)
        return NULL;
    return PyUnicode_FromFormat("<shoal.Tensor %s %R%s>", shoal_dtype_name(tensor->info.dtype),
                                shape, tensor->released ? ", released" : "");
}

static PyMethodDef methods[] = {
    {"numpy", tensor_numpy, METH_NOARGS, "numpy($self)\n--\n\nA writable NumPy view."},
    {"torch", tensor_torch, METH_NOARGS, "torch($self)\n--\n\nA writable PyTorch view."},
    FAST_METHOD("view", method_view,
                "view($self, dtype=None, shape=None, offset=0)\n--\n\n"
                "The bytes from `offset` as another dtype or shape. One dimension may be -1.\n\n"
                "A view is copied when it is sent."),
    {"copy_from", method_copy_from, METH_O,
     "copy_from($self, array, /)\n--\n\nOverwrites it with an array of the same dtype and shape."},
    {"retain", method_retain, METH_NOARGS,
     "retain($self)\n--\n\nAnother handle to the same bytes, to be sent or released by itself."},
    {"release", method_release, METH_NOARGS,
     "release($self)\n--\n\nGives the memory back now, or when the last view of it has gone."},
    {"__enter__", method_enter, METH_NOARGS, NULL},
    {"__exit__", method_release, METH_VARARGS, NULL},
    {"__reduce__", method_reduce, METH_NOARGS, NULL},
    {"__array__", (PyCFunction)(void (*)(void))tensor_array, METH_VARARGS | METH_KEYWORDS, NULL},
    FAST_METHOD("__dlpack__", tensor_dlpack, NULL),
    {"__dlpack_device__", tensor_dlpack_device, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"shape", get_property, NULL, "The size of each dimension.", (void *)SHAPE},
    {"dtype", get_property, NULL, "The name of the elements' type.", (void *)DTYPE},
    {"ndim", get_property, NULL, "The number of dimensions.", (void *)NDIM},
    {"size", get_property, NULL, "The number of elements.", (void *)SIZE},
    {"nbytes", get_property, NULL, "The number of bytes.", (void *)NBYTES},
    {"address", get_property, NULL, "Where the data is in this process.", (void *)ADDRESS},
    {"released", get_property, NULL, "Whether it has been released or sent.",
     (void *)RELEASED_FLAG},
    {0},
};

bool tensor_set_up(PyObject *module)
{
    static char doc[] = "A contiguous array in a domain, with the buffer protocol and DLPack.\n\n"
                        "Its memory lasts while any process has a handle to it or a view of it. It "
                        "indexes as a NumPy array does, and pickles by value.";
    static PyType_Slot slots[] = {
        {Py_tp_doc, doc},
        {Py_tp_dealloc, tensor_dealloc},
        {Py_tp_repr, tensor_repr},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {Py_mp_subscript, get_item},
        {Py_mp_ass_subscript, set_item},
        {Py_bf_getbuffer, tensor_get_buffer},
        {Py_bf_releasebuffer, tensor_release_buffer},
        {0},
    };
    static PyType_Spec spec = {"shoal.Tensor", sizeof(struct tensor), 0,
                               Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

    return (tensor_type = type_add(module, &spec, NULL)) &&
           !PyObject_SetAttrString((PyObject *)tensor_type, "_DTYPES", dtype_names);
}
