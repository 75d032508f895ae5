/* The MPMC ring, on cells.h. */
#pragma once

#include "ipc/ring/ring.h"

/* Bytes before the record in a buffer. */
#define BUFFER_HEADER 8

enum buffer_state {
    BUFFER_FREE,
    BUFFER_WRITING,
    BUFFER_QUEUED,
};

static inline uint64_t buffer_word(uint64_t peer_or_position, enum buffer_state state)
{
    return peer_or_position << 2 | state;
}

static inline _Atomic uint64_t *buffer_at(const struct ring_view *view, uint64_t number)
{
    return (_Atomic uint64_t *)(view->slots + number * view->stride);
}

/* False if the ring is empty. */
HOT_INLINE bool mpmc_find_item(shoal_ring *ring, struct sighting *seen)
{
    uint64_t cursor = load_acquire(&ring->consumer.position); /* pairs with cells_advance() */

    *seen = cells_find_head(&ring->view.cells, cursor);
    if (unlikely(seen->position != cursor))
        store_release(&ring->consumer.position, seen->position);
    return sighting_state(seen) == CELL_FULL;
}

/* The two steps of a push, for varying.c. Each is false if there is no room. */
bool mpmc_claim_buffer(const shoal_ring *ring, uint64_t position, uint64_t *number);
bool mpmc_publish(shoal_ring *ring, uint64_t payload, uint64_t *position);

/* A wait for room or for an item ends with the matching call below, whatever its result. */
static inline struct waiter mpmc_waiter(const shoal_ring *ring, uint64_t timeout)
{
    struct waiter waiter = waiter_for(ring->object.domain, ring->wait, timeout);

    waiter.topic = SOLE_TOPIC;
    return waiter;
}

int mpmc_await_room(shoal_ring *ring, struct waiter *waiter);
int mpmc_await_item(shoal_ring *ring, struct waiter *waiter);
void mpmc_end_wait_for_room(shoal_ring *ring, const struct waiter *waiter);
void mpmc_end_wait_for_item(shoal_ring *ring, const struct waiter *waiter);

/* `count` is at least 1. Each returns how many it moved, or a status. */
int64_t mpmc_push(shoal_ring *ring, const void *records, uint64_t count, uint64_t timeout);
int64_t mpmc_pop(shoal_ring *ring, void *records, uint64_t count, uint64_t timeout);
int64_t mpmc_send(shoal_ring *ring, const shoal_tensor *tensors, uint64_t count, uint64_t timeout);
int64_t mpmc_recv(shoal_ring *ring, shoal_tensor *tensors, uint64_t count, uint64_t timeout);

void mpmc_recover(const struct ring_view *view, shoal_peer dead);
void mpmc_check(const struct ring_view *view, const struct object *object, struct checker *checker);
