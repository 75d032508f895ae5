/*
 * The SPSC ring.
 *
 * Layout: slots of the record's size, or of a hold_ref, with a tail that only the producer writes
 * and a head that only the consumer does, each in a line of its own. Each end remembers how far the
 * other was, and looks again only on getting there. A word for each end names the peer that has it.
 *
 * Invariant: head <= tail <= head + capacity, and the slots between them are written.
 *
 * A push commits at the store to the tail, and a record's pop at the store to the head. Those two
 * words are all the state that there is, so a death leaves nothing to mend: the successor claims
 * the end and reads them. A tensor's pop commits on its hold, and a death before the head moves
 * leaves a ref that is no longer takeable, which the successor passes over.
 */
#pragma once

#include "ipc/ring/ring.h"

COLD int spsc_claim(shoal_ring *ring, struct ring_end *end, _Atomic shoal_peer *owner,
                    _Atomic uint64_t *position, const char *role);

/* These claim the end if need be, and return once position < limit. The caller wants `count`. */
int spsc_await_room(shoal_ring *ring, uint64_t count, uint64_t timeout);
int spsc_await_item(shoal_ring *ring, uint64_t count, uint64_t timeout);

/* How many slots an end may use without looking. */
HOT_INLINE uint64_t spsc_ready(const struct ring_end *end)
{
    return end->limit - load_relaxed(&end->position);
}

HOT_INLINE uint8_t *spsc_slot(const shoal_ring *ring, const struct ring_end *end, uint64_t ahead)
{
    return ring->view.slots +
           ((load_relaxed(&end->position) + ahead) & ring->view.mask) * ring->view.stride;
}

/* A slot to fetch ahead of time. Never one that the other end may still be using. */
HOT_INLINE const uint8_t *spsc_upcoming(const shoal_ring *ring, const struct ring_end *end)
{
    return spsc_slot(ring, end, min_u64(ring->lookahead, spsc_ready(end) - 1));
}

HOT_INLINE void spsc_move_to(struct ring_end *end, _Atomic uint64_t *shared, uint64_t position)
{
    store_release(shared, position); /* pairs with the other end's look in spsc.c */
    store_relaxed(&end->position, position);
}

HOT_INLINE void spsc_move(struct ring_end *end, _Atomic uint64_t *shared, struct event *event,
                          uint64_t count)
{
    spsc_move_to(end, shared, load_relaxed(&end->position) + count);
    event_signal(event);
}

HOT_INLINE void spsc_commit_push(shoal_ring *ring, uint64_t count)
{
    spsc_move(&ring->producer, &ring->view.header->tail, &ring->view.header->readable, count);
}

HOT_INLINE void spsc_commit_pop(shoal_ring *ring, uint64_t count)
{
    spsc_move(&ring->consumer, &ring->view.header->head, &ring->view.header->writable, count);
}

/* `count` is at least 1. Each returns how many it moved, or a status. */
int64_t spsc_push(shoal_ring *ring, const void *records, uint64_t count, uint64_t timeout);
int64_t spsc_pop(shoal_ring *ring, void *records, uint64_t count, uint64_t timeout);
int64_t spsc_send(shoal_ring *ring, const shoal_tensor *tensors, uint64_t count, uint64_t timeout);
int64_t spsc_recv(shoal_ring *ring, shoal_tensor *tensors, uint64_t count, uint64_t timeout);

void spsc_give_up_ends(shoal_ring *ring);

uint64_t spsc_length(const struct ring_view *view);
void spsc_each_hold(const struct ring_view *view, const struct object *object, hold_visitor *visit,
                    void *context);
void spsc_recover(const struct ring_view *view, shoal_peer dead);
void spsc_check(const struct ring_view *view, const struct object *object, struct checker *checker);
