/*
 * Each thread's warm cache: for every place and size class, a circle of the blocks that the thread
 * has allocated, busy or idle. Nobody tells it of a release. It looks at the blocks in turn, oldest
 * first, which in a pipeline is the one to come back first. The circles are private and only hints,
 * since others may retire an idle block at any time.
 */
#pragma once

#include "alloc/refill.h"

struct warm {
    struct warm *next;
    uint32_t descriptor;
    uint32_t incarnation;
};

struct cache {
    struct warm **circles[PLACE_COUNT]; /* by size class: the block last looked at */
    struct cache *next;
    _Atomic int state;
};

struct cache_slot {
    uint64_t serial;
    struct cache *cache;
    uint32_t likely_next; /* the descriptor that the thread will try first if it allocates again */
};

extern _Thread_local struct cache_slot thread_caches[SHOAL_MAX_DOMAINS];

HOT_INLINE hold_ref warm_claim(const struct heap *heap, const struct warm *warm, uint64_t bytes)
{
    struct descriptor *descriptor = descriptor_at(heap, warm->descriptor);
    /* Acquires the last holder's release, and a retirer's change of incarnation. */
    uint64_t word = load_acquire(&descriptor->hold.word);

    if (!block_is_idle(descriptor, word) ||
        load_relaxed(&descriptor->incarnation) != warm->incarnation ||
        extent_bytes(load_relaxed(&descriptor->extent)) < bytes)
        return 0;
    return hold_claim(heap, warm->descriptor, word);
}

int cache_alloc_slowly(struct heap *heap, uint64_t bytes, int place, hold_ref *ref);

/* `bytes` is at most LARGEST_BLOCK. */
HOT_INLINE int cache_alloc(struct heap *heap, uint64_t bytes, int place, hold_ref *ref)
{
    struct cache_slot *slot = &thread_caches[heap->domain->index];
    struct warm **circle, *next;

    if (unlikely(slot->serial != load_relaxed(&heap->domain->serial) ||
                 !slot->cache->circles[place] || load_relaxed(&heap->account->trim_wanted)))
        return cache_alloc_slowly(heap, bytes, place, ref);
    circle = &slot->cache->circles[place][size_class(bytes)];
    if (unlikely(!*circle))
        return cache_alloc_slowly(heap, bytes, place, ref);
    next = (*circle)->next;
    prefetch_for_write(descriptor_at(heap, next->descriptor));
    if (unlikely(!(*ref = warm_claim(heap, next, bytes))))
        return cache_alloc_slowly(heap, bytes, place, ref);
    *circle = next;
    slot->likely_next = next->next->descriptor;
    return 0;
}

/*
 * Whoever receives a tensor often answers with one, in a block that the other side has just
 * released. Fetching that beside the incoming one takes two trips between cores off the answer's
 * path.
 */
HOT_INLINE void cache_prefetch(const struct heap *heap)
{
    struct cache_slot *slot = &thread_caches[heap->domain->index];

    if (slot->likely_next && slot->serial == load_relaxed(&heap->domain->serial)) {
        prefetch_for_write(descriptor_at(heap, slot->likely_next));
        prefetch_for_write(hold_data(heap, make_ref(slot->likely_next, 0)));
        slot->likely_next = 0;
    }
}

void caches_destroy(struct heap *heap);
