/*
 * Tensors in a domain's arena: contiguous, aligned to 64 bytes, and passed between processes
 * without a copy. A tensor lives until its last handle is released, whoever allocated it, and a
 * dead process's handles are released for it.
 *
 * Retain, release, and allocation of a size that the thread has released before never wait, and in
 * steady state make no system call. Other allocations take a lock.
 */
#ifndef SHOAL_TENSOR_H
#define SHOAL_TENSOR_H

#include <shoal/domain.h>
#include <shoal/numa.h>

#define SHOAL_MAX_DIMS 8
#define SHOAL_MAX_HOLDS 65536 /* handles to one tensor, queued ones included */

typedef enum shoal_dtype {
    SHOAL_BOOL = 1,
    SHOAL_INT8,
    SHOAL_INT16,
    SHOAL_INT32,
    SHOAL_INT64,
    SHOAL_UINT8,
    SHOAL_UINT16,
    SHOAL_UINT32,
    SHOAL_UINT64,
    SHOAL_FLOAT16,
    SHOAL_BFLOAT16,
    SHOAL_FLOAT32,
    SHOAL_FLOAT64,
    SHOAL_FLOAT8_E4M3FN,
    SHOAL_FLOAT8_E5M2,
} shoal_dtype;

/* Bytes in one element, and a name such as "float32"; 0 and "unknown" for what is no dtype. */
SHOAL_API size_t shoal_dtype_size(shoal_dtype dtype);
SHOAL_API const char *shoal_dtype_name(shoal_dtype dtype);

/*
 * One hold on a tensor, passed by value. Copying the struct does not make another hold: once it is
 * released or sent, every copy gives SHOAL_ERR_STALE. Zeroed, it is no tensor.
 */
typedef struct shoal_tensor {
    uint64_t opaque[2];
} shoal_tensor;

typedef struct shoal_tensor_options {
    size_t size;
    shoal_placement placement;
    bool zeroed; /* otherwise the contents are whatever was there */
} shoal_tensor_options;

typedef struct shoal_tensor_info {
    void *data; /* valid until the handle is released or sent */
    size_t bytes;
    shoal_dtype dtype;
    int ndim;
    int64_t shape[SHOAL_MAX_DIMS];
} shoal_tensor_info;

/* A scalar has no dimensions, and a dimension may be 0. A full domain is SHOAL_ERR_NO_MEMORY. */
SHOAL_API int shoal_tensor_alloc(shoal_domain *domain, shoal_dtype dtype, int ndim,
                                 const int64_t *shape, const shoal_tensor_options *options,
                                 shoal_tensor *tensor);

SHOAL_API int shoal_tensor_describe(shoal_tensor tensor, shoal_tensor_info *info);

/* The data alone. NULL, with the reason in shoal_last_error(), if the handle is not valid. */
SHOAL_API void *shoal_tensor_data(shoal_tensor tensor);

/* Makes another handle to the same bytes. By convention, what several hold is only read. */
SHOAL_API int shoal_tensor_retain(shoal_tensor tensor, shoal_tensor *another);

/* Releasing a zeroed or an inherited handle succeeds and does nothing. */
SHOAL_API int shoal_tensor_release(shoal_tensor tensor);

/*
 * Pays for page faults now. Sets `bytes` of memory aside, placed as the options say, for later
 * allocations to draw on, and keeps that much ready while this peer is attached. It also maps
 * everything that the domain has allocated or set aside so far, so a receiver calls it with 0.
 */
SHOAL_API int shoal_arena_reserve(shoal_domain *domain, uint64_t bytes,
                                  const shoal_tensor_options *options);

/* Gives back this peer's reservation and all the memory that it keeps warm. */
SHOAL_API int shoal_arena_trim(shoal_domain *domain);

#endif
