/* Tensors as the layers above see them: by hold_ref, and with raw blocks for their own use. */
#pragma once

#include "alloc/cache.h"
#include "alloc/hold.h"

HOT_INLINE shoal_tensor tensor_handle(const struct heap *heap, hold_ref ref)
{
    return (shoal_tensor){{load_relaxed(&heap->domain->serial), ref}};
}

/* Says why a handle is no good for use in `domain`, which may be NULL for "its own". */
COLD int tensor_refuse(const shoal_domain *domain, shoal_tensor tensor);

/* The hold behind a handle of this domain, if the caller still has it. */
HOT_INLINE int tensor_ref(const struct heap *heap, shoal_tensor tensor, hold_ref *ref)
{
    *ref = tensor.opaque[1];
    if (unlikely(tensor.opaque[0] != load_relaxed(&heap->domain->serial) ||
                 !hold_is_mine(heap, *ref)))
        return error_negative(tensor_refuse(heap->domain, tensor));
    return 0;
}

/* The same, and offers it; see hold_offer(). */
HOT_INLINE int tensor_offer(const struct heap *heap, shoal_tensor tensor, hold_ref *ref)
{
    *ref = tensor.opaque[1];
    if (unlikely(tensor.opaque[0] != load_relaxed(&heap->domain->serial) ||
                 !hold_offer(heap, *ref)))
        return error_negative(tensor_refuse(heap->domain, tensor));
    return 0;
}

/* hold_take() for a receiver, which will want the data next. */
HOT_INLINE hold_ref tensor_take(const struct heap *heap, hold_ref ref)
{
    prefetch_for_write(hold_at(heap, ref_number(ref)));
    cache_prefetch(heap);
    __builtin_prefetch(hold_data(heap, ref));
    return hold_take(heap, ref);
}

/* Checks a dtype and a shape, and works out the size. */
int tensor_measure(shoal_dtype dtype, int ndim, const int64_t *shape, uint64_t *bytes);

/* The size of what `ref` holds, tensor or raw block. */
uint64_t tensor_bytes(const struct heap *heap, hold_ref ref);

/* A block that is nobody's tensor, not cleared. A multiple of 128 bytes is aligned to 128. */
int raw_alloc(struct heap *heap, uint64_t bytes, shoal_placement placement, hold_ref *ref);

static inline bool hold_is_raw(const struct heap *heap, hold_ref ref)
{
    return !load_relaxed(&descriptor_of(heap, ref)->dtype);
}
