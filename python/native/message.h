/* Between the values that Python sends and the tensors that the library carries. */
#pragma once

#include "tensor.h"

/*
 * Gives the tensor to send for `value`: itself, or a handle or copy made for the purpose. Other
 * threads find it released until message_settle(). `share` and `copy` are the caller's arguments,
 * and may be NULL.
 */
struct tensor *message_pack(struct resource *domain, PyObject *value, PyObject *share,
                            PyObject *copy);

/* A new handle for `value`, which stays the caller's. Only a Tensor of `domain` is not copied. */
struct tensor *message_share(struct resource *domain, PyObject *value);

/* Ends a send. If that failed, the caller's tensor is as it was. */
void message_settle(struct tensor *tensor, bool sent);

/* The value that was sent. Takes `raw` over, even if it fails. */
PyObject *message_unpack(struct resource *domain, shoal_tensor raw);
