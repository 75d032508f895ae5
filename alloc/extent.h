/* Runs of 2 MiB units. Everything here but extent_back() and extent_abandon() needs the lock. */
#pragma once

#include "alloc/heap.h"

struct extent {
    uint32_t first;
    uint32_t count;
};

enum extent_use {
    EXTENT_FOR_ARENA,
    EXTENT_FOR_BLOCK,
    EXTENT_FOR_POOL, /* to be given pages and freed: it takes no unit that has them already */
};

static inline uint64_t units_for(uint64_t bytes)
{
    return bytes / UNIT_SIZE + (bytes % UNIT_SIZE != 0);
}

static inline struct account *account_of(const struct heap *heap, shoal_peer peer)
{
    return &heap->header->accounts[peer % PEER_SLOTS];
}

/* Pairs with the release in extent_carve(): records below the count have pages. */
static inline uint32_t unit_count(const struct heap *heap)
{
    return load_acquire(&heap->header->unit_count);
}

/* Of a unit in use: it has no block, and no arena that could put one there. */
static inline bool unit_is_spent(const struct unit *unit)
{
    /* Pairs with extent_abandon(), which takes no lock. */
    return !load_relaxed(&unit->blocks) &&
           (load_relaxed(&unit->large) || load_acquire(&unit->owner) == ORPHAN);
}

int extent_carve(struct heap *heap, uint64_t count, int place, enum extent_use use,
                 struct extent *extent);

/* Gives the caller's extent its pages. This is the slow part, so it runs outside the lock. */
int extent_back(struct heap *heap, struct extent extent);

/* Hands the caller's extent to the next sweep. */
void extent_abandon(struct heap *heap, struct extent extent);

/* The units keep their pages until extents_cool(). */
void extent_free(struct heap *heap, struct extent extent);

/* Gives back the pages of free units, but for as many as peers have reserved. */
void extents_cool(struct heap *heap);

/* With `blocks` counted afresh: frees the units that nothing needs, and rebuilds all totals. */
void extents_recount(struct heap *heap, bool after_death_in_lock);

/* Maps every unit that has pages into this process. */
void extents_populate(struct heap *heap);
