/*
 * The ready queue of a trade. It holds only hints, since a node's word says whether it is ready: a
 * hint that is stale or comes twice does no harm, and recovery hints at every ready node again.
 *
 * Layout: a ring of cells {position + 1:28, slot:12, node:24}. A push commits with the swap on the
 * cell, and anyone moves the tail on. A worker claims the node first, and anyone moves the head
 * past a hint whose node is not ready. So nobody waits for a peer that is stopped or dead.
 *
 * A push that finds the ring full counts a miss, which a worker makes good by looking at the words.
 */
#pragma once

#include "ipc/executor/layout.h"

#define NODE_BITS 24
#define NODE_MASK ((UINT32_C(1) << NODE_BITS) - 1)
#define POSITION_SHIFT (64 - LIFE_BITS)
#define MOST_CELLS 65536

_Static_assert(SHOAL_MAX_GRAPH_NODES + 2 < NODE_MASK, "a node's number fits a hint");
_Static_assert(SHOAL_MAX_RUNS <= 1 << (POSITION_SHIFT - NODE_BITS), "a slot's number fits a hint");

struct ready {
    struct queue *queue;
    _Atomic uint64_t *cells;
    uint64_t mask;
};

HOT_INLINE struct ready ready_of(const struct pool *pool, uint32_t trade)
{
    return (struct ready){&pool->queues[trade], pool->cells + pool->plan.trades[trade].first_cell,
                          pool->plan.trades[trade].cell_mask};
}

HOT_INLINE bool hint_is_at(uint64_t hint, uint64_t position)
{
    return hint >> POSITION_SHIFT == ((position + 1) & LIFE_MASK);
}

HOT_INLINE uint32_t hint_slot(uint64_t hint)
{
    return (uint32_t)(hint >> NODE_BITS) & (SHOAL_MAX_RUNS - 1);
}

HOT_INLINE bool ready_has_room(struct ready ready, uint64_t tail)
{
    uint64_t head = load_relaxed(&ready.queue->head_seen);

    if (likely(tail <= head + ready.mask))
        return true;
    head = atomic_load(&ready.queue->head);
    store_relaxed(&ready.queue->head_seen, head);
    return tail <= head + ready.mask;
}

HOT_INLINE void ready_push(struct ready ready, uint32_t slot, uint32_t node)
{
    struct queue *queue = ready.queue;

    for (bool pushed = false; !pushed;) {
        uint64_t tail = atomic_load(&queue->tail);
        _Atomic uint64_t *cell = &ready.cells[tail & ready.mask];
        uint64_t old;

        prefetch_for_write(
            cell); /* a worker is spinning on it: one transfer of the line, not two */
        old = atomic_load(cell);
        if (likely(!hint_is_at(old, tail))) {
            if (unlikely(atomic_load(&queue->tail) != tail))
                continue;
            if (unlikely(!ready_has_room(ready, tail))) {
                atomic_fetch_add(&queue->missed, 1);
                break;
            }
            if (!(pushed =
                      cas64(cell, old,
                            (tail + 1) << POSITION_SHIFT | (uint64_t)slot << NODE_BITS | node)))
                continue;
        }
        cas64(&queue->tail, tail, tail + 1);
    }
    event_signal_in_order(&queue->filled);
}

/* The oldest hint, which stays until ready_pass(). False if there is none. */
HOT_INLINE bool ready_peek(struct ready ready, uint64_t *position, uint64_t *hint)
{
    do {
        *position = atomic_load(&ready.queue->head);
        *hint = atomic_load(&ready.cells[*position & ready.mask]);
        if (hint_is_at(*hint, *position))
            return true;
    } while (unlikely(atomic_load(&ready.queue->head) != *position));
    return false;
}

HOT_INLINE void ready_pass(struct ready ready, uint64_t position)
{
    cas64(&ready.queue->head, position, position + 1);
}
