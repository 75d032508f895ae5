/* Borrowing the memory of any array: a tensor, or what has the buffer protocol or DLPack. */
#pragma once

#include "tensor.h"

struct array {
    shoal_tensor_info info;
    bool contiguous;
    int64_t strides[SHOAL_MAX_DIMS]; /* in bytes, unless it is contiguous */

    /* One of these keeps the memory in place. */
    struct tensor *tensor;
    PyObject *capsule;
    Py_buffer buffer;
};

void array_return(struct array *array);

/* Zeroing the whole of it would cost as much as a small collective. */
#define ARRAY(name)                         \
    SCOPED(array_return) struct array name; \
    (name).info.data = (name).tensor = NULL, (name).capsule = (name).buffer.obj = NULL

enum access {
    TO_READ,
    TO_WRITE
};

bool array_borrow(struct array *array, PyObject *object, enum access access);

/* Packs the elements into `target`, which the caller keeps in place. It may release the GIL. */
bool array_copy(const struct array *array, void *target);

/* The same, but it first checks that the dtypes and shapes agree. */
bool array_copy_checked(const struct array *array, const shoal_tensor_info *target);

PyObject *shape_new(const shoal_tensor_info *info);
