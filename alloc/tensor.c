#include "alloc/tensor.h"

#include <string.h>

#include "alloc/cache.h"
#include "shm/base/options.h"

static const struct {
    uint8_t size;
    const char *name;
} dtypes[] = {
    [0] = {0, "unknown"},
    [SHOAL_BOOL] = {1, "bool"},
    [SHOAL_INT8] = {1, "int8"},
    [SHOAL_INT16] = {2, "int16"},
    [SHOAL_INT32] = {4, "int32"},
    [SHOAL_INT64] = {8, "int64"},
    [SHOAL_UINT8] = {1, "uint8"},
    [SHOAL_UINT16] = {2, "uint16"},
    [SHOAL_UINT32] = {4, "uint32"},
    [SHOAL_UINT64] = {8, "uint64"},
    [SHOAL_FLOAT16] = {2, "float16"},
    [SHOAL_BFLOAT16] = {2, "bfloat16"},
    [SHOAL_FLOAT32] = {4, "float32"},
    [SHOAL_FLOAT64] = {8, "float64"},
    [SHOAL_FLOAT8_E4M3FN] = {1, "float8_e4m3fn"},
    [SHOAL_FLOAT8_E5M2] = {1, "float8_e5m2"},
};

size_t shoal_dtype_size(shoal_dtype dtype)
{
    return dtypes[(unsigned)dtype < ARRAY_SIZE(dtypes) ? dtype : 0].size;
}

const char *shoal_dtype_name(shoal_dtype dtype)
{
    return dtypes[(unsigned)dtype < ARRAY_SIZE(dtypes) ? dtype : 0].name;
}

HOT_INLINE int measure(shoal_dtype dtype, int ndim, const int64_t *shape, uint64_t *bytes)
{
    uint64_t product = shoal_dtype_size(dtype);
    bool empty = false;

    if (unlikely(!product))
        return fail(SHOAL_ERR_DTYPE, "%d is not a shoal_dtype", (int)dtype);
    if (unlikely((unsigned)ndim > SHOAL_MAX_DIMS))
        return fail(SHOAL_ERR_SHAPE, "a tensor has 0 to %d dimensions, not %d", SHOAL_MAX_DIMS,
                    ndim);
    if (unlikely(ndim && !shape))
        return fail(SHOAL_ERR_SHAPE, "the shape is NULL, but there are %d dimensions", ndim);
    for (int i = 0; i < ndim; i++) {
        if (unlikely(shape[i] < 0))
            return fail(SHOAL_ERR_SHAPE, "dimension %d of the shape is negative: %" PRId64, i,
                        shape[i]);
        empty |= !shape[i];
        /* An empty tensor's strides must not overflow either. */
        if (unlikely(shape[i] && (__builtin_mul_overflow(product, (uint64_t)shape[i], &product) ||
                                  product > LARGEST_BLOCK)))
            return fail(SHOAL_ERR_SHAPE,
                        "at dimension %d (%" PRId64 ") the shape passes the limit of %s a tensor",
                        i, shape[i], size_text(LARGEST_BLOCK).text);
    }
    *bytes = empty ? 0 : product;
    return 0;
}

int tensor_measure(shoal_dtype dtype, int ndim, const int64_t *shape, uint64_t *bytes)
{
    return measure(dtype, ndim, shape, bytes);
}

HOT_INLINE void set_type(struct descriptor *descriptor, uint8_t dtype, int ndim,
                         const int64_t *shape)
{
    /* A block is mostly reused for the same shape, and then the line stays in everyone's cache. */
    if (unlikely(load_relaxed(&descriptor->dtype) != dtype))
        store_relaxed(&descriptor->dtype, dtype);
    if (unlikely(load_relaxed(&descriptor->ndim) != ndim))
        store_relaxed(&descriptor->ndim, (uint8_t)ndim);
    for (int i = 0; i < ndim; i++)
        if (unlikely(load_relaxed(&descriptor->shape[i]) != shape[i]))
            store_relaxed(&descriptor->shape[i], shape[i]);
}

static NOINLINE int alloc_any(shoal_domain *domain, shoal_dtype dtype, int ndim,
                              const int64_t *shape, const shoal_tensor_options *given,
                              shoal_tensor *tensor)
{
    shoal_tensor_options options = {0};
    int place = numa_sole_node, rc;
    struct heap *heap;
    uint64_t bytes;
    hold_ref ref;

    if (unlikely((rc = domain_enter(domain)) || (rc = measure(dtype, ndim, shape, &bytes)) ||
                 (given && (rc = options_read(&options, given)))))
        return rc;
    if (unlikely(!tensor))
        return fail_null("the output");
    if ((given || place < 0) && (place = numa_resolve(options.placement)) < 0)
        return place;
    heap = heap_of(domain);
    if (unlikely(rc = cache_alloc(heap, bytes, place, &ref)))
        return rc;
    set_type(descriptor_at(heap, ref_number(ref)), (uint8_t)dtype, ndim, shape);
    if (options.zeroed)
        memset(hold_data(heap, ref), 0, bytes);
    *tensor = tensor_handle(heap, ref);
    return 0;
}

/* 0 unless the arguments are right, and the tensor is small and not empty. */
HOT_INLINE uint64_t small_size(shoal_dtype dtype, int ndim, const int64_t *shape)
{
    uint64_t bytes;

    if (unlikely((unsigned)dtype >= ARRAY_SIZE(dtypes) || (unsigned)ndim > SHOAL_MAX_DIMS ||
                 !shape))
        return 0;
    bytes = dtypes[dtype].size;
    for (int i = 0; i < ndim; i++)
        if (unlikely((uint64_t)shape[i] > LARGEST_SMALL ||
                     (bytes *= (uint64_t)shape[i]) > LARGEST_SMALL))
            return 0;
    return bytes;
}

/* The usual call takes so little time that preparing for the others would show. */
int shoal_tensor_alloc(shoal_domain *domain, shoal_dtype dtype, int ndim, const int64_t *shape,
                       const shoal_tensor_options *given, shoal_tensor *tensor)
{
    uint64_t serial, bytes;
    struct heap *heap;
    hold_ref ref;

    if (unlikely(given || !domain || !tensor || numa_sole_node < 0))
        return alloc_any(domain, dtype, ndim, shape, given, tensor);
    heap = heap_of(domain);
    if (unlikely(!(serial = load_relaxed(&domain->serial)) || load_relaxed(&domain->closed) ||
                 !(bytes = small_size(dtype, ndim, shape)) ||
                 !(ref = cache_try(heap, cache_slot_of(domain), serial, bytes, numa_sole_node))))
        return alloc_any(domain, dtype, ndim, shape, NULL, tensor);
    set_type(descriptor_at(heap, ref_number(ref)), (uint8_t)dtype, ndim, shape);
    *tensor = (shoal_tensor){{serial, ref}};
    return 0;
}

int raw_alloc(struct heap *heap, uint64_t bytes, shoal_placement placement, hold_ref *ref)
{
    int64_t length = (int64_t)min_u64(bytes, INT64_MAX);
    int place = numa_resolve(placement), rc;

    if (place < 0)
        return place;
    if ((rc = measure(SHOAL_UINT8, 1, &length, &bytes)) ||
        (rc = cache_alloc(heap, bytes, place, ref)))
        return rc;
    set_type(descriptor_at(heap, ref_number(*ref)), 0, 1, &length);
    return 0;
}

uint64_t tensor_bytes(const struct heap *heap, hold_ref ref)
{
    const struct descriptor *descriptor = descriptor_of(heap, ref);
    uint64_t bytes = max_u64(shoal_dtype_size(load_relaxed(&descriptor->dtype)), 1);

    for (uint64_t i = min_u64(load_relaxed(&descriptor->ndim), SHOAL_MAX_DIMS); i--;)
        bytes *= (uint64_t)load_relaxed(&descriptor->shape[i]);
    return bytes;
}

static shoal_domain *domain_of(shoal_tensor tensor)
{
    return &domain_table[tensor.opaque[0] % SHOAL_MAX_DOMAINS];
}

/* NULL unless the handle is of a domain in which this process is a peer. */
HOT_INLINE struct heap *heap_of_tensor(shoal_tensor tensor)
{
    if (unlikely(!tensor.opaque[0] || load_relaxed(&domain_of(tensor)->serial) != tensor.opaque[0]))
        return NULL;
    return &heap_table[tensor.opaque[0] % SHOAL_MAX_DOMAINS];
}

int tensor_refuse(const shoal_domain *domain, shoal_tensor tensor)
{
    if (!tensor.opaque[0])
        return fail(SHOAL_ERR_INVALID, "the tensor handle is zeroed, and so is no tensor");
    if (domain_of(tensor)->forked)
        return domain_refuse(domain_of(tensor));
    if (!heap_of_tensor(tensor))
        return fail(SHOAL_ERR_STALE, "the tensor handle is stale: its domain has been closed");
    if (domain && domain != domain_of(tensor))
        return fail(SHOAL_ERR_INVALID, "the tensor is in domain '%s', and cannot be used in '%s'",
                    domain_of(tensor)->name, domain->name);
    return fail(SHOAL_ERR_STALE,
                "the tensor handle is stale: it has been released or sent; retain it first to keep "
                "using it");
}

/* NULL unless the caller still has the hold. */
HOT_INLINE struct heap *heap_if_held(shoal_tensor tensor)
{
    struct heap *heap = heap_of_tensor(tensor);

    return likely(heap && hold_is_mine(heap, tensor.opaque[1])) ? heap : NULL;
}

int shoal_tensor_describe(shoal_tensor tensor, shoal_tensor_info *info)
{
    const struct heap *heap = heap_if_held(tensor);
    const struct descriptor *descriptor;

    if (unlikely(!heap))
        return tensor_refuse(NULL, tensor);
    if (unlikely(!info))
        return fail_null("the output");
    descriptor = descriptor_of(heap, tensor.opaque[1]);
    info->data = hold_data(heap, tensor.opaque[1]);
    info->bytes = tensor_bytes(heap, tensor.opaque[1]);
    info->dtype = load_relaxed(&descriptor->dtype);
    info->ndim = load_relaxed(&descriptor->ndim);
    for (int i = 0; i < SHOAL_MAX_DIMS; i++)
        info->shape[i] = i < info->ndim ? load_relaxed(&descriptor->shape[i]) : 0;
    return 0;
}

void *shoal_tensor_data(shoal_tensor tensor)
{
    const struct heap *heap = heap_if_held(tensor);

    if (likely(heap))
        return hold_data(heap, tensor.opaque[1]);
    tensor_refuse(NULL, tensor);
    return NULL;
}

int shoal_tensor_retain(shoal_tensor tensor, shoal_tensor *another)
{
    struct heap *heap = heap_if_held(tensor);
    hold_ref ref;
    int rc;

    if (!another)
        return fail_null("the output");
    rc = heap ? hold_retain(heap, tensor.opaque[1], &ref) : SHOAL_ERR_STALE;
    if (rc)
        return rc == SHOAL_ERR_STALE ? tensor_refuse(NULL, tensor) : rc;
    if (load_relaxed(&heap->domain->lingering))
        domain_ref(heap->domain, 1);
    *another = tensor_handle(heap, ref);
    return 0;
}

static NOINLINE int release_any(shoal_tensor tensor)
{
    struct heap *heap = heap_of_tensor(tensor);

    if (unlikely(!heap || !hold_release(heap, tensor.opaque[1])))
        return !tensor.opaque[0] || domain_of(tensor)->forked ? 0 : tensor_refuse(NULL, tensor);
    if (unlikely(load_relaxed(&heap->domain->lingering)))
        domain_unref(heap->domain);
    return 0;
}

static NOINLINE int finish_release(struct heap *heap, uint32_t descriptor)
{
    hold_ended(heap, descriptor);
    if (load_relaxed(&heap->domain->lingering))
        domain_unref(heap->domain);
    return 0;
}

/* hold_release() for a first hold, with no stack frame. */
int shoal_tensor_release(shoal_tensor tensor)
{
    struct heap *heap = heap_of_tensor(tensor);
    uint32_t number = ref_number(tensor.opaque[1]);
    struct descriptor *descriptor;

    if (unlikely(!heap || number >= heap->first_extra))
        return release_any(tensor);
    descriptor = descriptor_at(heap, number);
    if (unlikely(!hold_end(&descriptor->hold,
                           hold_word(ref_version(tensor.opaque[1]), heap->self, HOLD_HELD))))
        return release_any(tensor);
    if (unlikely(atomic_load(&descriptor->sharing) & SHARED) ||
        block_is_watched(heap, descriptor) || unlikely(load_relaxed(&domain_of(tensor)->lingering)))
        return finish_release(heap, number);
    return 0;
}
