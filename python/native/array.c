#include "array.h"

/* Giving up the GIL can cost a whole switch interval, which a shorter copy does not repay. */
#define LONG_COPY (256 * 1024)

static bool check_ndim(int ndim)
{
    return (unsigned)ndim <= SHOAL_MAX_DIMS ||
           raise_as(SHOAL_ERR_SHAPE, "an array can have at most %d dimensions, not %d",
                    SHOAL_MAX_DIMS, ndim);
}

/* `strides` counts in `unit` bytes, and may be NULL. */
static void set_layout(struct array *array, int ndim, const int64_t *shape, const int64_t *strides,
                       int64_t unit)
{
    int64_t bytes = (int64_t)shoal_dtype_size(array->info.dtype);

    array->info.ndim = ndim;
    array->contiguous = true;
    for (int i = ndim; i--; bytes *= shape[i]) {
        array->info.shape[i] = shape[i];
        array->strides[i] = strides ? strides[i] * unit : bytes;
        array->contiguous &= shape[i] == 1 || array->strides[i] == bytes;
    }
    array->info.bytes = (size_t)bytes;
    array->contiguous |= !bytes;
}

static bool describe_buffer(struct array *array, enum access access)
{
    const Py_buffer *buffer = &array->buffer;
    const char *format = buffer->format ? buffer->format : "B";

    if (access == TO_WRITE && buffer->readonly)
        return raise_as(SHOAL_ERR_INVALID, "the array is read-only, and would be written to");
    if (!(array->info.dtype = dtype_of_format(format, (size_t)buffer->itemsize)))
        return raise_as(SHOAL_ERR_DTYPE,
                        "the array has elements of format '%s'; the dtypes are %R, little-endian",
                        format, dtype_names);
    if (!check_ndim(buffer->ndim))
        return false;
    array->info.data = buffer->buf;
    set_layout(array, buffer->ndim, buffer->shape, buffer->strides, 1);
    return true;
}

static const struct dl_tensor *open_capsule(PyObject *capsule, enum access access)
{
    const struct dl_versioned *versioned;

    if (PyCapsule_IsValid(capsule, DL_CAPSULE))
        return PyCapsule_GetPointer(capsule, DL_CAPSULE);
    if (!PyCapsule_IsValid(capsule, DL_VERSIONED_CAPSULE))
        return raise_as(SHOAL_ERR_INVALID, "%R is not an unused DLPack capsule", capsule);
    versioned = PyCapsule_GetPointer(capsule, DL_VERSIONED_CAPSULE);
    if (versioned->major != DL_MAJOR)
        return raise_as(SHOAL_ERR_VERSION, "DLPack %u is not known", versioned->major);
    if (access == TO_WRITE && versioned->flags & DL_READ_ONLY)
        return raise_as(SHOAL_ERR_INVALID, "the array is read-only, and would be written to");
    if (access == TO_WRITE && versioned->flags & DL_IS_COPIED)
        return raise_as(SHOAL_ERR_INVALID, "the array lends only a copy, and would be written to");
    return &versioned->tensor;
}

/* The capsule is not consumed, so its own destructor ends the loan. */
static bool describe_capsule(struct array *array, enum access access)
{
    const struct dl_tensor *tensor = open_capsule(array->capsule, access);

    if (!tensor || !check_ndim(tensor->ndim))
        return false;
    if (tensor->device_type != DL_CPU && tensor->device_type != DL_CUDA_HOST &&
        tensor->device_type != DL_ROCM_HOST)
        return raise_as(SHOAL_ERR_INVALID, "the array is on a device; move it to the CPU first");
    if (tensor->lanes != 1 || !(array->info.dtype = dtype_of_code(tensor->code, tensor->bits)))
        return raise_as(SHOAL_ERR_DTYPE,
                        "the array has %d-bit elements of DLPack type %d; the dtypes are %R",
                        tensor->bits * tensor->lanes, tensor->code, dtype_names);
    set_layout(array, tensor->ndim, tensor->shape, tensor->strides, tensor->bits / 8);
    if (!tensor->data && array->info.bytes)
        return raise_as(SHOAL_ERR_INVALID, "the array has no memory");
    array->info.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    return true;
}

/* Only a versioned capsule can say that it is read-only. Older producers take no such argument. */
static PyObject *call_dlpack(PyObject *object)
{
    OWNED *no_arguments = PyTuple_New(0);
    OWNED *keywords = Py_BuildValue("{s:(ii)}", "max_version", DL_MAJOR, DL_MINOR);
    OWNED *method = no_arguments && keywords ? PyObject_GetAttrString(object, "__dlpack__") : NULL;
    PyObject *capsule;

    if (!method)
        return NULL;
    capsule = PyObject_Call(method, no_arguments, keywords);
    if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError))
        return capsule;
    PyErr_Clear();
    return PyObject_CallNoArgs(method);
}

/* PyTorch exports a lazily negated view as if it had not been negated. */
static PyObject *ask_for_capsule(PyObject *object, enum access access)
{
    OWNED *resolved = PyObject_HasAttrString(object, "resolve_neg")
                          ? PyObject_CallMethod(object, "resolve_neg", NULL)
                          : Py_NewRef(object);

    if (resolved && resolved != object && access == TO_WRITE)
        return raise_as(SHOAL_ERR_INVALID, "the array is a negated view, and would be written to");
    return resolved ? call_dlpack(resolved) : NULL;
}

/* After a buffer was refused: DLPack has dtypes that the buffer protocol lacks. */
static bool may_try_dlpack(PyObject *object)
{
    OWNED *refusal = exception_take();

    if (PyErr_GivenExceptionMatches(refusal, PyExc_Exception) &&
        PyObject_HasAttrString(object, "__dlpack__"))
        return true;
    PyErr_SetObject((PyObject *)Py_TYPE(refusal), refusal);
    return false;
}

bool array_borrow(struct array *array, PyObject *object, enum access access)
{
    struct tensor *tensor = as_tensor(object);

    if (tensor) {
        if (!tensor_pin(tensor))
            return false;
        array->tensor = tensor;
        array->info = tensor->info;
        array->contiguous = true;
        return true;
    }
    if (PyCapsule_CheckExact(object)) {
        array->capsule = Py_NewRef(object);
        return describe_capsule(array, access);
    }
    if (!PyObject_CheckBuffer(object)) {
        if (!PyObject_HasAttrString(object, "__dlpack__"))
            return PyErr_Format(PyExc_TypeError, "%R gives neither a buffer nor DLPack",
                                Py_TYPE(object));
    } else if (!PyObject_GetBuffer(object, &array->buffer, PyBUF_RECORDS_RO)) {
        return describe_buffer(array, access);
    } else if (!may_try_dlpack(object)) {
        return false;
    }
    array->capsule = ask_for_capsule(object, access);
    return array->capsule && describe_capsule(array, access);
}

void array_return(struct array *array)
{
    if (array->tensor)
        tensor_unpin(array->tensor);
    else if (array->buffer.obj)
        PyBuffer_Release(&array->buffer);
    Py_XDECREF(array->capsule);
}

static inline void gather_run(char *target, const char *source, int64_t count, int64_t stride,
                              size_t size)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(target + (size_t)i * size, source + i * stride, size);
}

static void gather_row(char *target, const char *source, int64_t count, int64_t stride, size_t size)
{
    /* A constant size makes each memcpy() one move. */
    if (stride == (int64_t)size)
        memcpy(target, source, (size_t)count * size);
    else if (size == 1)
        gather_run(target, source, count, stride, 1);
    else if (size == 2)
        gather_run(target, source, count, stride, 2);
    else if (size == 4)
        gather_run(target, source, count, stride, 4);
    else
        gather_run(target, source, count, stride, 8);
}

static void gather(const struct array *array, char *target)
{
    const int64_t *shape = array->info.shape;
    size_t size = shoal_dtype_size(array->info.dtype);
    int64_t index[SHOAL_MAX_DIMS] = {0}, offset = 0;
    int last = array->info.ndim - 1, axis;

    do {
        gather_row(target, (char *)array->info.data + offset, shape[last], array->strides[last],
                   size);
        target += (size_t)shape[last] * size;
        for (axis = last - 1; axis >= 0 && ++index[axis] == shape[axis]; axis--) {
            offset -= (shape[axis] - 1) * array->strides[axis];
            index[axis] = 0;
        }
        if (axis >= 0)
            offset += array->strides[axis];
    } while (axis >= 0);
}

static bool overlaps(const struct array *array, uintptr_t target)
{
    uintptr_t low = (uintptr_t)array->info.data, high = low + shoal_dtype_size(array->info.dtype);

    for (int i = 0; i < array->info.ndim; i++)
        *(array->strides[i] < 0 ? &low : &high) +=
            (uintptr_t)((array->info.shape[i] - 1) * array->strides[i]);
    return low < target + array->info.bytes && target < high;
}

bool array_copy(const struct array *array, void *target)
{
    size_t bytes = array->info.bytes;
    PyThreadState *thread;
    void *detour = NULL;

    if (!bytes)
        return true;
    if (!array->contiguous && overlaps(array, (uintptr_t)target) && !(detour = PyMem_Malloc(bytes)))
        return PyErr_NoMemory();
    thread = bytes >= LONG_COPY ? PyEval_SaveThread() : NULL;
    if (!array->contiguous)
        gather(array, detour ? detour : target);
    if (array->contiguous || detour)
        memmove(target, detour ? detour : array->info.data, bytes);
    if (thread)
        PyEval_RestoreThread(thread);
    PyMem_Free(detour);
    return true;
}

PyObject *shape_new(const shoal_tensor_info *info)
{
    OWNED *tuple = PyTuple_New(info->ndim);

    for (int i = 0; tuple && i < info->ndim; i++) {
        PyObject *dimension = PyLong_FromLongLong(info->shape[i]);

        if (!dimension || PyTuple_SetItem(tuple, i, dimension))
            return NULL;
    }
    return Py_XNewRef(tuple);
}

bool array_copy_checked(const struct array *array, const shoal_tensor_info *target)
{
    const shoal_tensor_info *source = &array->info;

    if (source->dtype != target->dtype)
        return raise_as(SHOAL_ERR_DTYPE, "cannot copy %s into %s", shoal_dtype_name(source->dtype),
                        shoal_dtype_name(target->dtype));
    if (source->ndim != target->ndim ||
        memcmp(source->shape, target->shape, (size_t)target->ndim * sizeof(*target->shape))) {
        OWNED *from = shape_new(source);
        OWNED *to = shape_new(target);

        return from && to && raise_as(SHOAL_ERR_SHAPE, "cannot copy shape %R into %R", from, to);
    }
    return array_copy(array, target->data);
}
