/*
 * A ring's body and its handle.
 *
 *     SPSC: struct ring_header | slots
 *     MPMC: struct ring_header | cells | buffers, if records are wider than a cell's payload
 *     broadcast: struct ring_header | seats | slots
 *
 * The protocols are in spsc.h, cells.h, mpmc.c, broadcast.c, readers.c and varying.c.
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
    uint32_t readers;
    uint8_t lossy;
    uint8_t variable_length;
};

struct ring_header {
    /* Read by every operation, and written only by sleepers and by claims. */
    struct ring_geometry geometry;
    struct event readable;
    struct event writable;
    _Atomic shoal_peer producer; /* SPSC and broadcast */
    _Atomic shoal_peer consumer; /* SPSC */
    _Atomic uint32_t seats_used; /* broadcast: no seat from here on was ever taken */
    /* For MPMC hints, and for the others the truth. */
    alignas(LINE_PAIR) _Atomic uint64_t tail;
    alignas(LINE_PAIR) _Atomic uint64_t head;
};

/* One reader of a broadcast ring. */
struct ring_seat {
    alignas(LINE_PAIR) _Atomic uint64_t owner; /* a peer; 0: vacant */
    _Atomic uint64_t position;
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
    struct ring_seat *seats;
};

#define LOOKAHEAD_BYTES 2048

/* What a handle knows of one end of the ring. */
struct ring_end {
    alignas(LINE_PAIR) _Atomic uint64_t position;
    struct pace pace;
    /* The rest is not for MPMC. */
    uint64_t limit; /* how far it may go without a look at the other end */
    uint64_t begun; /* one past the position of a slot that is being used in place */
    bool claimed;
};

struct shoal_ring {
    struct object object;
    struct ring_view view;
    size_t record_size; /* 0 unless the records are of a fixed size */
    uint64_t lookahead; /* in slots */
    shoal_wait_mode wait;
    bool carries_tensors;
    shoal_placement placement; /* of the records that this handle spills */
    struct ring_end producer;
    struct ring_end consumer;
    /* Broadcast: the reader's, and then the writer's. */
    struct ring_seat *_Atomic seat;
    uint64_t lost;
    alignas(CACHE_LINE) _Atomic uint64_t last_probe;
    _Atomic uint64_t last_watch;
    _Atomic uint64_t slowest_was; /* the slowest reader's position at that time */
};

static inline bool ring_is_spsc(const struct ring_view *view)
{
    return view->geometry.kind == SHOAL_RING_SPSC;
}

static inline bool ring_is_broadcast(const struct ring_view *view)
{
    return view->geometry.kind == SHOAL_RING_BROADCAST;
}

/* Whether items can be holds: tensors, or records that spill. */
static inline bool ring_has_holds(const struct ring_view *view)
{
    return !view->geometry.record_size || view->geometry.variable_length;
}

uint64_t ring_length(const struct ring_view *view);

/* Visits the word of each item in such a ring. */
void ring_each_word(const struct ring_view *view, const struct object *object, hold_visitor *visit,
                    void *context);

static inline uint64_t next_position(const struct ring_end *end)
{
    return load_relaxed(&end->position) + 1;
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

/* Where a popper may read a record while it is rewritten, it moves as atomic words. */
static inline void write_record(_Atomic uint64_t *words, const uint8_t *record, size_t size)
{
    uint64_t word = 0;

    for (; size >= sizeof(word); size -= sizeof(word), record += sizeof(word)) {
        memcpy(&word, record, sizeof(word));
        store_relaxed(words++, word);
    }
    if (size) {
        memcpy(&word, record, size);
        store_relaxed(words, word);
    }
}

static inline void read_record(uint8_t *record, const _Atomic uint64_t *words, size_t size)
{
    uint64_t word;

    for (; size >= sizeof(word); size -= sizeof(word), record += sizeof(word)) {
        word = load_relaxed(words++);
        memcpy(record, &word, sizeof(word));
    }
    if (size) {
        word = load_relaxed(words);
        memcpy(record, &word, size);
    }
}
