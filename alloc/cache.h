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
    struct descriptor *descriptor;
    uint32_t number; /* of that */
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
    /* The size and the place last asked for, which as a rule come again, and their circle. */
    uint64_t last_request;
    struct warm **last_circle;
    uint32_t likely_next; /* the descriptor that the thread will try first if it allocates again */
};

extern _Thread_local struct cache_slot thread_caches[SHOAL_MAX_DOMAINS];

/* All the blocks of a small class have one size. */
HOT_INLINE hold_ref warm_claim(const struct heap *heap, const struct warm *warm, uint64_t bytes)
{
    struct descriptor *descriptor = warm->descriptor;
    /* Acquires the last holder's release, and a retirer's change of incarnation. */
    uint64_t word = load_acquire(&descriptor->hold.word);

    if (unlikely(!block_is_idle(descriptor, word)) ||
        unlikely(load_relaxed(&descriptor->incarnation) != warm->incarnation) ||
        (unlikely(bytes > LARGEST_SMALL) &&
         extent_bytes(load_relaxed(&descriptor->extent)) < bytes))
        return 0;
    return hold_claim_at(heap, &descriptor->hold, warm->number, word);
}

int cache_alloc_slowly(struct heap *heap, uint64_t bytes, int place, hold_ref *ref);

HOT_INLINE struct cache_slot *cache_slot_of(const shoal_domain *domain)
{
    struct cache_slot *slot = &thread_caches[domain->index];

    __asm__("" : "+r"(slot)); /* or gcc asks the dynamic linker again at each use */
    return slot;
}

/* Tries the oldest block of the class, and returns 0 for anything that needs more. */
HOT_INLINE hold_ref cache_try(const struct heap *heap, struct cache_slot *slot, uint64_t serial,
                              uint64_t bytes, int place)
{
    uint64_t request = bytes << 8 | (uint64_t)(place + 1);
    struct warm **circle = slot->last_circle, *next;
    hold_ref ref;

    if (unlikely(slot->serial != serial || load_relaxed(&heap->account->trim_wanted)))
        return 0;
    if (unlikely(slot->last_request != request)) {
        if (!slot->cache->circles[place])
            return 0;
        slot->last_circle = circle = &slot->cache->circles[place][size_class(bytes)];
        slot->last_request = request;
    }
    if (unlikely(!*circle))
        return 0;
    next = (*circle)->next;
    prefetch_for_write(next->descriptor);
    if (unlikely(!(ref = warm_claim(heap, next, bytes))))
        return 0;
    *circle = next;
    slot->likely_next = next->next->number;
    return ref;
}

/* `bytes` is at most LARGEST_BLOCK. */
HOT_INLINE int cache_alloc(struct heap *heap, uint64_t bytes, int place, hold_ref *ref)
{
    *ref = cache_try(heap, cache_slot_of(heap->domain), load_relaxed(&heap->domain->serial), bytes,
                     place);
    return likely(*ref) ? 0 : cache_alloc_slowly(heap, bytes, place, ref);
}

/*
 * Whoever receives a tensor often answers with one, in a block that the other side has just
 * released. Fetching that beside the incoming one takes two trips between cores off the answer's
 * path.
 */
HOT_INLINE void cache_prefetch(const struct heap *heap)
{
    struct cache_slot *slot = cache_slot_of(heap->domain);

    if (slot->likely_next && slot->serial == load_relaxed(&heap->domain->serial)) {
        prefetch_for_write(descriptor_at(heap, slot->likely_next));
        prefetch_for_write(hold_data(heap, make_ref(slot->likely_next, 0)));
        slot->likely_next = 0;
    }
}

void caches_destroy(struct heap *heap);
