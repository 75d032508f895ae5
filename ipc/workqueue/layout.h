/*
 * A work queue's body:
 *
 *     header | lease cells | slots | buffers | the cells' texts | entries | works | prefix
 *              leases.h      appended.c                           works.c
 *
 * Positions count through the epochs up to `total`, and appended items go on from there.
 */
#pragma once

#include <shoal/workqueue.h>

#include "ipc/object.h"

extern const struct object_kind workqueue_kind;

#define POSITION_BITS 48
#define POSITION_MASK (SHOAL_MAX_POSITIONS - 1)

/* Buffers beyond the capacity, for appends that are under way. */
#define SPARE_BUFFERS 64

/* Never changes. */
struct workqueue_config {
    uint64_t count; /* after slicing */
    uint64_t total;
    uint64_t seed;
    uint32_t shuffle;
    uint32_t window;
    uint32_t max_leases;
    uint32_t cell_count;
    uint32_t max_attempts;
    uint32_t append_capacity; /* 0 unless it is appendable */
    uint64_t append_size;
    uint64_t num_epochs;
    uint64_t num_slices;
    uint64_t work_count; /* 0 for a bare count */
    uint64_t work_bytes;
    uint64_t longest_work;
    uint64_t prefix_size;
};

struct lease_cell {
    alignas(CACHE_LINE) _Atomic uint64_t control; /* {ticket:31, peer:30, state:3} */
    /* Attempts so far. While RIDING it is the hold, and the attempts stand in for the peer. */
    _Atomic uint64_t extra;
    _Atomic uint64_t position; /* written only while CLAIMED, by the claimer */
};

struct workqueue_header {
    struct workqueue_config config;
    struct event changed;
    _Atomic uint32_t cells_used; /* no cell from here on was ever claimed */
    /* Some cell may be RETURNED unless these are equal. */
    _Atomic uint64_t returns;
    _Atomic uint64_t returns_seen;
    /* Where the cursor goes on after the last epoch. Only a restore puts it past `total`. */
    _Atomic uint64_t first_appended;
    _Atomic shoal_peer restorer;
    _Atomic uint32_t revivals; /* rises after an item that was set aside has been released */

    /* Swapped as a pair. */
    alignas(LINE_PAIR) _Atomic uint64_t cursor;
    _Atomic uint64_t stamp; /* {restores:16, restoring:1, ticket:31, cell + 1:16} */

    alignas(LINE_PAIR) _Atomic uint64_t tail_hint; /* as a slot's place; never ahead of the truth */
    struct event room;
    struct lock restore_lock;
    /* When it was created or last restored, and what was acknowledged by then. For observers. */
    _Atomic uint64_t began, done_before;
    struct lease_cell cells[];
};

struct append_slot {
    alignas(16) _Atomic uint64_t place; /* {restores:16, position:48} */
    _Atomic uint64_t content;           /* 0, a buffer's number + 1, or SLOT_SEALED */
};

/* An appended item. It may be read while it is rewritten, so it moves as atomic words. */
struct text {
    _Atomic uint64_t size;
    _Atomic uint64_t words[];
};

/* A text follows. */
struct append_buffer {
    _Atomic uint64_t writer;
    _Atomic uint64_t position; /* where it was last offered */
};

struct work_entry {
    uint64_t offset;
    uint64_t size;
    uint64_t records;
    uint64_t first_item;
};

/* Sizes and counts, then where each region starts. */
struct workqueue_layout {
    uint64_t text_size, buffer_size, slot_count, buffer_count;
    uint64_t slots, buffers, texts, entries, works, prefix, end;
};

static inline struct workqueue_layout workqueue_layout(const struct workqueue_config *config)
{
    struct workqueue_layout at = {0};

    if (config->append_capacity) {
        at.text_size = sizeof(struct text) + align_up(config->append_size, sizeof(uint64_t));
        at.buffer_size = sizeof(struct append_buffer) + at.text_size;
        at.slot_count = (uint64_t)config->append_capacity + 1;
        at.buffer_count = (uint64_t)config->append_capacity + SPARE_BUFFERS;
    }
    at.slots = sizeof(struct workqueue_header) + config->cell_count * sizeof(struct lease_cell);
    at.buffers = at.slots + at.slot_count * sizeof(struct append_slot);
    at.texts = at.buffers + at.buffer_count * at.buffer_size;
    at.entries = at.texts + config->cell_count * at.text_size;
    at.works = at.entries + config->work_count * sizeof(struct work_entry);
    at.prefix = at.works + config->work_bytes;
    at.end = at.prefix + config->prefix_size + 1;
    return at;
}

HOT_INLINE const struct workqueue_config *config_of(const struct object *queue)
{
    return &((const struct workqueue_header *)queue->body)->config;
}

/* The positions that a queue's epochs take, or SHOAL_MAX_POSITIONS if they are too many. */
static inline uint64_t workqueue_total(uint64_t count, uint64_t num_epochs)
{
    uint64_t total;

    if (num_epochs == SHOAL_ENDLESS)
        return count < SHOAL_MAX_POSITIONS ? POSITION_MASK : SHOAL_MAX_POSITIONS;
    if (__builtin_mul_overflow(count, num_epochs, &total))
        return SHOAL_MAX_POSITIONS;
    return min_u64(total, SHOAL_MAX_POSITIONS);
}
