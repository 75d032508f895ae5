/*
 * shoal.Tensor.
 *
 * Python cannot take a pointer back, so a tensor counts its pins: exported buffers, DLPack tensors,
 * views, and calls that use its bytes without the GIL. Releasing it refuses new pins at once, and
 * lets the memory go with the last of the old ones.
 */
#pragma once

#include "dtype.h"
#include "handle.h"

struct tensor {
    PyObject ob_base;
    shoal_tensor raw;        /* zeroed in a view */
    struct tensor *base;     /* what a view pins */
    struct resource *domain; /* keeps the memory mapped */
    Py_ssize_t pins;
    bool released;
    bool pointer_escaped; /* someone may use it without a pin, so `domain` is kept to the end */
    shoal_tensor_info info;
    int64_t strides[SHOAL_MAX_DIMS]; /* in bytes, once a buffer has been exported */
};

extern PyTypeObject *tensor_type;
bool tensor_set_up(PyObject *module);

static inline struct tensor *as_tensor(PyObject *object)
{
    return Py_IS_TYPE(object, tensor_type) ? (struct tensor *)object : NULL;
}

/* Takes `raw` over, even if it fails. */
struct tensor *tensor_wrap(struct resource *domain, shoal_tensor raw);

/* Only the dtype, ndim and shape of `like` count. `options` may be NULL. */
struct tensor *tensor_alloc(struct resource *domain, const shoal_tensor_info *like,
                            const shoal_tensor_options *options);

/* A new tensor with the contents of any array. */
struct tensor *tensor_copy(struct resource *domain, PyObject *source,
                           const shoal_tensor_options *options);

struct tensor *tensor_retain(struct tensor *tensor);

/* Whether `raw` is this process's, and can be given to an object of `domain`. */
static inline bool tensor_is_native(const struct tensor *tensor, const struct resource *domain)
{
    return tensor->domain == domain && !tensor->base;
}

/* Raises if it has been released. */
bool tensor_check(const struct tensor *tensor);

/* A pin is also a reference. */
bool tensor_pin(struct tensor *tensor);
void tensor_unpin(struct tensor *tensor);

/* In export.c. */
int tensor_get_buffer(PyObject *self, Py_buffer *view, int flags);
void tensor_release_buffer(PyObject *self, Py_buffer *view);
PyObject *tensor_dlpack(PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames);
PyObject *tensor_dlpack_device(PyObject *self, PyObject *nothing);
PyObject *tensor_array(PyObject *self, PyObject *args, PyObject *keywords);
PyObject *tensor_numpy(PyObject *self, PyObject *nothing);
PyObject *tensor_torch(PyObject *self, PyObject *nothing);
