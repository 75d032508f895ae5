/*
 * A ring's body and its handle.
 *
 *     SPSC: struct ring_header | slots
 *     MPMC: struct ring_header | cells | buffers, if records are wider than a cell's payload
 *
 * The protocols are in spsc.h, cells.h and mpmc.c.
 */
#pragma once

#include <shoal/ring.h>
#include <string.h>

#include "ipc/ring/cells.h"
#include "ipc/ring/pace.h"

extern const struct object_kind ring_kind;

struct ring_geometry {
    uint32_t kind;
    uint32_t capacity;
    uint32_t record_size; /* 0: tensors */
    uint32_t writers;
};

struct ring_header {
    /* Read by every operation, and written only by sleepers and by claims. */
    struct ring_geometry geometry;
    struct event readable;
    struct event writable;
    _Atomic shoal_peer producer; /* SPSC only, as is the next */
    _Atomic shoal_peer consumer;
    /* For SPSC the truth, and for MPMC hints. */
    alignas(LINE_PAIR) _Atomic uint64_t tail;
    alignas(LINE_PAIR) _Atomic uint64_t head;
};

/* Where the parts of a body lie in this process. */
struct ring_view {
    struct ring_header *header;
    struct ring_geometry geometry;
    uint64_t mask;
    uint8_t *slots; /* or buffers */
    uint64_t stride;
    uint64_t buffer_count;
    struct cells cells;
};

/* What a handle knows of one end of the ring. */
struct ring_end {
    alignas(LINE_PAIR) _Atomic uint64_t position;
    struct pace pace;
    /* The rest is for SPSC. */
    uint64_t limit; /* how far it may go without a look at the other end */
    uint64_t begun; /* one past the position of a slot that is being used in place */
    bool claimed;
};

struct shoal_ring {
    struct object object;
    struct ring_view view;
    size_t record_size;
    uint64_t lookahead; /* in slots */
    shoal_wait_mode wait;
    struct ring_end producer;
    struct ring_end consumer;
};

static inline bool ring_is_spsc(const struct ring_view *view)
{
    return view->geometry.kind == SHOAL_RING_SPSC;
}

/* Before an end that has caught up waits. A caller that only tries sets its own pace. */
static inline void ring_pace(const shoal_ring *ring, struct ring_end *end, uint64_t count,
                             uint64_t timeout)
{
    if (timeout)
        pace_pause(&end->pace, load_relaxed(&end->position), count, ring->view.mask + 1);
}

/* The common sizes become a few moves, where memcpy() would cost more than the rest of a push. */
HOT_INLINE void copy_record(void *to, const void *from, size_t size)
{
    if (size == 8)
        memcpy(to, from, 8);
    else if (size == 64)
        memcpy(to, from, 64);
    else if (size == 16)
        memcpy(to, from, 16);
    else if (size == 32)
        memcpy(to, from, 32);
    else
        memcpy(to, from, size);
}
