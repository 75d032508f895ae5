/* The broadcast ring. broadcast.c has the protocol. */
#pragma once

#include "ipc/ring/readers.h"

/* `count` is at least 1. Each returns how many it moved, or a status. */
int64_t broadcast_push(shoal_ring *ring, const void *records, uint64_t count, uint64_t timeout);
int64_t broadcast_pop(shoal_ring *ring, void *records, uint64_t count, uint64_t timeout);
int64_t broadcast_send(shoal_ring *ring, const shoal_tensor *tensors, uint64_t count,
                       uint64_t timeout);
int64_t broadcast_recv(shoal_ring *ring, shoal_tensor *tensors, uint64_t count, uint64_t timeout);

/* A push in place is committed by spsc_commit_push(), and a pop by reader_advance(). */
int broadcast_begin_push(shoal_ring *ring, uint64_t timeout, void **slot);
int broadcast_begin_pop(shoal_ring *ring, uint64_t timeout, const void **slot);

/* Commits a push of the caller's hold into the slot that broadcast_begin_push() gave. */
void broadcast_publish(shoal_ring *ring, _Atomic uint64_t *slot, hold_ref offered);

/*
 * One pop, which in a lossy ring may have to start again:
 *
 *     do
 *         broadcast_await_item(), and copy from the slot
 *     while (!broadcast_intact());
 */
struct reading {
    uint64_t timeout;
    uint32_t tries;
    uint64_t deadline;
};

/* Joins if need be, and returns once position < limit. */
int broadcast_await_item(shoal_ring *ring, struct reading *reading);

/* Whether the writer has kept off what was read, from the reader's position on. */
HOT_INLINE bool broadcast_intact(const shoal_ring *ring)
{
    const struct ring_view *view = &ring->view;

    if (!view->geometry.lossy)
        return true;
    fence_acquire(); /* pairs with the fence in room_for() */
    return load_acquire(&view->header->tail) - load_relaxed(&ring->consumer.position) <=
           view->mask + 1;
}

#define BROADCAST_OVERTAKEN 1

/* Pops the hold that an intact slot had, as a new one. May also return BROADCAST_OVERTAKEN. */
int broadcast_take(shoal_ring *ring, hold_ref ref, hold_ref *mine);

/* For pollers: any thread may ask, beside any other call on the handle. */
bool broadcast_can_read(const shoal_ring *ring);
bool broadcast_can_write(shoal_ring *ring);

uint64_t broadcast_length(const struct ring_view *view);
void broadcast_each_hold(const struct ring_view *view, const struct object *object,
                         hold_visitor *visit, void *context);
void broadcast_recover(const struct ring_view *view, const struct object *object, shoal_peer dead);
void broadcast_check(const struct ring_view *view, const struct object *object,
                     struct checker *checker);
