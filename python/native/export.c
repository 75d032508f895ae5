/* A tensor's memory, lent to other libraries. Each loan is a pin. */
#include "array.h"

#include <stdlib.h>

static void set_strides(const shoal_tensor_info *info, int64_t unit, int64_t *strides)
{
    for (int i = info->ndim; i--; unit *= info->shape[i] ? info->shape[i] : 1)
        strides[i] = unit;
}

static void *refuse_format(int status, const struct tensor *tensor)
{
    return raise_as(status,
                    "NumPy and the buffer protocol have no %s; use torch(), DLPack, or view() with "
                    "another dtype",
                    shoal_dtype_name(tensor->info.dtype));
}

int tensor_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    struct tensor *tensor = (struct tensor *)self;
    const char *format = dtypes[tensor->info.dtype].format;
    bool has_shape = flags & PyBUF_ND, is_scalar = !tensor->info.ndim;

    view->obj = NULL;
    if (unlikely(!format && flags & PyBUF_FORMAT)) {
        refuse_format(STATUS_VIEW, tensor);
        return -1;
    }
    if (!tensor_pin(tensor))
        return -1;
    /* This is how torch.frombuffer() and numpy.ndarray(buffer=) ask. They give it back at once. */
    tensor->pointer_escaped |= !(flags & PyBUF_FORMAT);
    *view = (Py_buffer){
        .obj = Py_NewRef(self),
        .buf = tensor->info.data,
        .len = (Py_ssize_t)tensor->info.bytes,
        .itemsize = (Py_ssize_t)shoal_dtype_size(tensor->info.dtype),
        .format = flags & PyBUF_FORMAT ? (char *)format : NULL,
        .ndim = has_shape ? tensor->info.ndim : 1,
        .shape = has_shape && !is_scalar ? tensor->info.shape : NULL,
        .strides = (flags & PyBUF_STRIDES) == PyBUF_STRIDES && !is_scalar ? tensor->strides : NULL,
    };
    set_strides(&tensor->info, view->itemsize, tensor->strides);
    if (unlikely((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS) &&
        !PyBuffer_IsContiguous(view, 'F')) {
        PyBuffer_Release(view);
        raise_as(STATUS_VIEW, "a tensor is in C order, not Fortran order");
        return -1;
    }
    return 0;
}

void tensor_release_buffer(PyObject *self, UNUSED Py_buffer *view)
{
    tensor_unpin((struct tensor *)self);
}

/* A consumer's pointer to either struct is a pointer to this. */
struct loan {
    union {
        struct dl_managed plain;
        struct dl_versioned versioned;
    };
    struct tensor *tensor; /* NULL if the loan has a copy of its own */
    int64_t shape[SHOAL_MAX_DIMS], strides[SHOAL_MAX_DIMS];
    _Alignas(64) char copy[];
};

/* Any thread may call this, with or without the GIL, and even after the interpreter has gone. */
static void loan_end(void *pointer)
{
    struct loan *loan = pointer;

    if (loan->tensor && Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();

        tensor_unpin(loan->tensor);
        PyGILState_Release(state);
    }
    free(loan);
}

static void end_plain(struct dl_managed *self)
{
    loan_end(self);
}

static void end_versioned(struct dl_versioned *self)
{
    loan_end(self);
}

/* A consumer renames the capsule that it takes over. */
static void end_if_unused(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, DL_CAPSULE) || PyCapsule_IsValid(capsule, DL_VERSIONED_CAPSULE))
        loan_end(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

/* A copy is the consumer's alone, so it takes no room in the domain, and a fork does not share it.
 */
static struct loan *loan_new(struct tensor *tensor, bool copy)
{
    size_t extra = copy ? (tensor->info.bytes + 63) / 64 * 64 : 0;
    struct loan *loan = aligned_alloc(_Alignof(struct loan), sizeof(*loan) + extra);
    ARRAY(array);

    if (!loan)
        return (struct loan *)PyErr_NoMemory();
    loan->tensor = copy ? NULL : tensor;
    if (copy ? array_borrow(&array, (PyObject *)tensor, TO_READ) && array_copy(&array, loan->copy)
             : tensor_pin(tensor))
        return loan;
    free(loan);
    return NULL;
}

static PyObject *capsule_new(struct tensor *tensor, bool versioned, bool copy)
{
    struct loan *loan = loan_new(tensor, copy);
    uint64_t flags = copy ? DL_IS_COPIED : 0;
    struct dl_tensor described;
    PyObject *capsule;

    if (!loan)
        return NULL;
    memcpy(loan->shape, tensor->info.shape, sizeof(loan->shape));
    set_strides(&tensor->info, 1, loan->strides);
    described = (struct dl_tensor){
        .data = !tensor->info.bytes ? NULL
                : copy              ? loan->copy
                                    : tensor->info.data,
        .device_type = DL_CPU,
        .ndim = tensor->info.ndim,
        .code = (uint8_t)dtypes[tensor->info.dtype].code,
        .bits = (uint8_t)(8 * shoal_dtype_size(tensor->info.dtype)),
        .lanes = 1,
        .shape = loan->shape,
        .strides = loan->strides,
    };
    if (versioned)
        loan->versioned =
            (struct dl_versioned){DL_MAJOR, DL_MINOR, loan, end_versioned, flags, described};
    else
        loan->plain = (struct dl_managed){described, loan, end_plain};
    capsule = PyCapsule_New(loan, versioned ? DL_VERSIONED_CAPSULE : DL_CAPSULE, end_if_unused);
    if (!capsule)
        loan_end(loan);
    return capsule;
}

PyObject *tensor_dlpack_device(UNUSED PyObject *self, UNUSED PyObject *nothing)
{
    return Py_BuildValue("ii", DL_CPU, 0);
}

static bool read_pair(PyObject *argument, int pair[2])
{
    return !is_given(argument) || PyArg_Parse(argument, "(ii)", &pair[0], &pair[1]);
}

PyObject *tensor_dlpack(PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames)
{
    static const struct signature signature = {
        "__dlpack__", 0, 0, {"stream", "max_version", "dl_device", "copy"}};
    struct tensor *tensor = (struct tensor *)self;
    int version[2] = {0, 0}, device[2] = {DL_CPU, 0};
    PyObject *given[4] = {0};
    bool copy = false;

    if (!sort_arguments(&signature, args, nargs, kwnames, given) || !read_pair(given[1], version) ||
        !read_pair(given[2], device) || !read_flag(given[3], &copy) || !tensor_check(tensor))
        return NULL;
    if (is_given(given[0]) || device[0] != DL_CPU || device[1])
        return raise_as(STATUS_VIEW, "a tensor is on the CPU, and has no stream");
    return capsule_new(tensor, version[0] >= DL_MAJOR, copy);
}

static struct import asarray = {"numpy", "asarray", NULL};

/* Given the tensor itself, NumPy would hide a refusal and make an array of one object. */
static PyObject *memoryview_new(PyObject *self)
{
    const struct tensor *tensor = (struct tensor *)self;

    if (!dtypes[tensor->info.dtype].format)
        return refuse_format(SHOAL_ERR_DTYPE, tensor);
    return import_get(&asarray) ? PyMemoryView_FromObject(self) : NULL;
}

PyObject *tensor_numpy(PyObject *self, UNUSED PyObject *nothing)
{
    OWNED *view = memoryview_new(self);

    return view ? PyObject_CallFunctionObjArgs(asarray.object, view, NULL) : NULL;
}

PyObject *tensor_array(PyObject *self, PyObject *args, PyObject *keywords)
{
    static const char *names[] = {"dtype", "copy", NULL};
    PyObject *dtype = Py_None, *copy = Py_None;
    OWNED *view = NULL;
    OWNED *positional = NULL;
    OWNED *options = NULL;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO", (char **)names, &dtype, &copy) ||
        !(view = memoryview_new(self)))
        return NULL;
    /* NumPy 1 never passes `copy`, and its asarray() does not take it. */
    if (copy == Py_None)
        return PyObject_CallFunctionObjArgs(asarray.object, view, dtype, NULL);
    if (!(positional = PyTuple_Pack(2, view, dtype)) ||
        !(options = Py_BuildValue("{s:O}", "copy", copy)))
        return NULL;
    return PyObject_Call(asarray.object, positional, options);
}

PyObject *tensor_torch(PyObject *self, UNUSED PyObject *nothing)
{
    static struct import from_dlpack = {"torch", "from_dlpack", NULL};
    OWNED *capsule =
        import_get(&from_dlpack) ? capsule_new((struct tensor *)self, false, false) : NULL;

    return capsule ? PyObject_CallFunctionObjArgs(from_dlpack.object, capsule, NULL) : NULL;
}
