/* The readers of a broadcast ring. readers.c has the protocol. */
#pragma once

#include "ipc/ring/ring.h"

/* One more than the capacity, so that a push under way harms nothing that can still be read. */
HOT_INLINE uint64_t broadcast_slot_count(const struct ring_view *view)
{
    return view->mask + 2;
}

/* If items can be holds, a slot's first word is the ref. */
HOT_INLINE _Atomic uint64_t *broadcast_slot(const struct ring_view *view, uint64_t position)
{
    return (_Atomic uint64_t *)(view->slots + position % broadcast_slot_count(view) * view->stride);
}

/* The oldest position that can still be read. */
HOT_INLINE uint64_t broadcast_oldest(const struct ring_view *view, uint64_t tail)
{
    return tail - min_u64(tail, view->mask + 1);
}

/* Visits the refs from the head up to `end`. */
void broadcast_each_ref(const struct ring_view *view, uint64_t end, const struct object *object,
                        hold_visitor *visit, void *context);

int reader_join(shoal_ring *ring);
void reader_leave(shoal_ring *ring);

/* Commits a pop. */
HOT_INLINE void reader_advance(shoal_ring *ring, uint64_t count)
{
    struct ring_end *end = &ring->consumer;
    uint64_t position = load_relaxed(&end->position) + count;

    store_release(&load_relaxed(&ring->seat)->position, position); /* pairs with readers_survey() */
    store_relaxed(&end->position, position);
    event_signal(&ring->view.header->writable);
}

struct survey {
    uint64_t tail;
    uint64_t slowest; /* the least position of any reader, or else the tail */
    shoal_peer laggard;
};

struct survey readers_survey(const struct ring_view *view);

/* Moves the head past what no reader will get any more, and frees that. */
struct survey readers_sweep(const struct ring_view *view, const struct object *object);

/* Evicts the dead among the readers at or before a position. True if there was one. */
bool readers_probe(const shoal_ring *ring, uint64_t position);

uint32_t readers_count(const struct ring_view *view);
void readers_evict(const struct ring_view *view, const struct object *object, shoal_peer dead);
void readers_check(const struct ring_view *view, const struct object *object,
                   struct checker *checker);
