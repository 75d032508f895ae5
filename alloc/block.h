/* Blocks: the memory behind descriptors, and the lock under which it comes and goes. */
#pragma once

#include "alloc/extent.h"
#include "alloc/hold.h"

struct block {
    uint64_t offset;
    uint32_t extent; /* as in struct descriptor */
    int place;
};

static inline struct block block_of(const struct descriptor *descriptor)
{
    return (struct block){load_relaxed(&descriptor->offset), load_relaxed(&descriptor->extent),
                          load_relaxed(&descriptor->place)};
}

HOT_INLINE bool extent_is_large(uint32_t extent)
{
    return extent & EXTENT_LARGE;
}

HOT_INLINE uint64_t extent_bytes(uint32_t extent)
{
    return extent_is_large(extent) ? (extent & ~EXTENT_LARGE) * UNIT_SIZE : extent;
}

static inline struct extent block_units(struct block block)
{
    return (struct extent){(uint32_t)(block.offset / UNIT_SIZE),
                           (uint32_t)units_for(extent_bytes(block.extent))};
}

/* Repairs whatever a dead holder left. */
int heap_lock(struct heap *heap, uint64_t timeout);
void heap_unlock(struct heap *heap);

/* Under the lock: makes sure that the next block_install() has a descriptor. */
int block_prepare(struct heap *heap);

/* Under the lock: gives a block in the caller's units a descriptor, which the caller then holds. */
hold_ref block_install(struct heap *heap, struct block block);

/*
 * Under the lock: frees idle blocks of one kind, beyond the first `keep` bytes and until `enough`
 * bytes have gone. Large blocks may be anyone's, which an owner of 0 stands for. Small ones must be
 * the caller's, and need heap->mutex.
 */
void blocks_evict(struct heap *heap, shoal_peer owner, bool large, uint64_t keep, uint64_t enough);

/* Frees the caller's idle small blocks. A timeout of 0 waits for nothing, heap->mutex included. */
int blocks_trim_small(struct heap *heap, enum trim trim, uint64_t timeout);

/* Asks a peer to call that. */
void account_ask_to_trim(struct account *account, enum trim trim);

/* A large block that the caller holds will go back to the domain when it is idle, not stay warm. */
static inline void block_disown(struct heap *heap, hold_ref ref)
{
    struct descriptor *descriptor = descriptor_of(heap, ref);

    if (extent_is_large(load_relaxed(&descriptor->extent)))
        atomic_store(&descriptor->owner, ORPHAN);
}

void block_released_slowly(struct heap *heap, uint32_t number);

/* Whether a block that has just become idle needs more done. As a rule it does not. */
HOT_INLINE bool block_is_watched(const struct heap *heap, const struct descriptor *descriptor)
{
    /* A sweep stores ORPHAN and then looks at the hold, so it or the caller sees the other. */
    uint32_t owner = atomic_load(&descriptor->owner);
    bool large = extent_is_large(load_relaxed(&descriptor->extent));

    return unlikely(owner == ORPHAN || load_relaxed(&account_of(heap, owner)->watched[large]));
}

HOT_INLINE void block_released(struct heap *heap, uint32_t number)
{
    if (block_is_watched(heap, descriptor_at(heap, number)))
        block_released_slowly(heap, number);
}
