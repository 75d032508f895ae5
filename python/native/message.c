/*
 * An array travels as itself. Any other value is packed by shoal/_message.py into a uint8 tensor of
 * shape (1, 1, 1, 1, 1, 1, 1, N) that starts with MAGIC, as a ring has no room for a flag beside
 * it.
 */
#include "message.h"

#define MAGIC "\x93shoal\x00\x01"

static PyObject *allocate_block(PyObject *domain, PyObject *shape)
{
    shoal_tensor_info like = {.dtype = SHOAL_UINT8};

    if (!read_shape(shape, &like.ndim, like.shape))
        return NULL;
    return (PyObject *)tensor_alloc((struct resource *)domain, &like, NULL);
}

static struct tensor *pack_object(struct resource *domain, PyObject *value)
{
    static struct import pack = {"shoal._message", "pack", NULL};
    static PyMethodDef allocate = {"allocate", allocate_block, METH_O, NULL};
    OWNED *allocator = import_get(&pack) ? PyCFunction_New(&allocate, (PyObject *)domain) : NULL;

    if (!allocator)
        return NULL;
    return (struct tensor *)PyObject_CallFunctionObjArgs(pack.object, value, allocator, NULL);
}

/* The buffer of a numpy.ma.MaskedArray leaves its mask out. */
static bool is_masked(PyObject *array)
{
    PyTypeObject *type = Py_TYPE(array);

    return PyType_GetFlags(type) & Py_TPFLAGS_HEAPTYPE &&
           PyObject_HasAttrString((PyObject *)type, "mask");
}

/* Having a buffer is not enough: bytes and NumPy's scalars should arrive as what they are. */
static bool is_array(PyObject *value)
{
    static PyObject *attribute;

    if (PyMemoryView_Check(value) || PyCapsule_CheckExact(value))
        return true;
    if (PyDict_CheckExact(value) || PyTuple_CheckExact(value) || PyList_CheckExact(value))
        return false;
    if (!attribute && !(attribute = PyUnicode_InternFromString("__dlpack__")))
        PyErr_Clear();
    return attribute && PyObject_HasAttr((PyObject *)Py_TYPE(value), attribute) &&
           !is_masked(value);
}

static struct tensor *choose(struct resource *domain, PyObject *value, bool share, bool copy)
{
    struct tensor *tensor = as_tensor(value);

    if (tensor && !tensor_check(tensor))
        return NULL;
    if (unlikely(share && copy))
        return raise_as(SHOAL_ERR_INVALID, "pass share=True or copy=True, not both");
    if (likely(tensor && tensor_is_native(tensor, domain) && !copy)) {
        if (share)
            return tensor_retain(tensor);
        if (unlikely(tensor->pins))
            return raise_as(STATUS_VIEW,
                            "the tensor cannot be moved while it has a view; delete the view, or "
                            "pass share=True (both sides see the same bytes) or copy=True");
        return (struct tensor *)Py_NewRef(value);
    }
    if (share)
        return raise_as(
            SHOAL_ERR_INVALID,
            "share=True needs a whole Tensor that this process allocated or received in "
            "this domain; anything else is copied");
    return is_array(value) ? tensor_copy(domain, value, NULL) : pack_object(domain, value);
}

struct tensor *message_pack(struct resource *domain, PyObject *value, PyObject *share,
                            PyObject *copy)
{
    bool shares = false, copies = false;
    struct tensor *tensor;

    if (!read_flag(share, &shares) || !read_flag(copy, &copies) ||
        !(tensor = choose(domain, value, shares, copies)))
        return NULL;
    /* The reference becomes a pin. */
    tensor->pins++;
    tensor->released = true;
    return tensor;
}

struct tensor *message_share(struct resource *domain, PyObject *value)
{
    struct tensor *tensor = as_tensor(value);

    return choose(domain, value, tensor && tensor_is_native(tensor, domain), false);
}

void message_settle(struct tensor *tensor, bool sent)
{
    if (sent)
        tensor->raw = (shoal_tensor){0};
    tensor->released = sent;
    tensor_unpin(tensor);
}

static bool is_packed(const shoal_tensor_info *info)
{
    return info->ndim == SHOAL_MAX_DIMS && info->dtype == SHOAL_UINT8 &&
           info->bytes > sizeof(MAGIC) && info->bytes == (size_t)info->shape[SHOAL_MAX_DIMS - 1] &&
           !memcmp(info->data, MAGIC, sizeof(MAGIC) - 1);
}

PyObject *message_unpack(struct resource *domain, shoal_tensor raw)
{
    static struct import unpack = {"shoal._message", "unpack", NULL};
    struct tensor *tensor = tensor_wrap(domain, raw);
    PyObject *value;

    if (likely(!tensor || !is_packed(&tensor->info)))
        return (PyObject *)tensor;
    value = import_get(&unpack) ? PyObject_CallFunctionObjArgs(unpack.object, tensor, NULL) : NULL;
    Py_DECREF(tensor);
    return value;
}
