/*
 * The start of every segment.
 *
 *     struct segment | name entries | the area of the layers above
 *
 * The segment is sparse and holds offsets, never pointers. Zero is a valid state for everything
 * but the identity, so creation writes little. Tables grow at one end, and their pages are reserved
 * before they are touched and never given back, so a stale reader finds a wrong generation and
 * nothing worse.
 */
#pragma once

#include <shoal/domain.h>

#include "shm/base/error.h"

#define SEGMENT_MAGIC UINT64_C(0x4d4f444c414f4853) /* "SHOALDOM" */

/* Raise this with any change to a shared structure or protocol; the fingerprint sees only sizes. */
#define LAYOUT_VERSION 1

/* The page size that layouts assume: the largest that a supported kernel has. */
#define LAYOUT_PAGE (64 * KiB)
#define HUGE_PAGE (2 * MiB)

/* The first three fields keep their place in every version, so that others can be refused. */
struct identity {
    uint64_t magic;
    uint32_t layout_version;
    uint32_t published; /* written last */
    uint64_t fingerprint;
    uint64_t run_id;
    uint64_t capacity;
    uint64_t size;
};

/* A futex that is woken only if someone sleeps on it; see shm/wait.c. */
struct event {
    _Atomic uint32_t word;
    _Atomic uint32_t watchers; /* the bells that its next wake is to ring, a bit for each */
    _Atomic uint64_t offset;   /* its own in the segment, once it has been watched */
    _Atomic uint64_t topic;    /* of the last to sleep on it with one */
};

/* What those sleep on who wait for several events at once. */
#define BELLS 32

struct bell_table {
    alignas(LINE_PAIR) struct event bells[BELLS];
    _Atomic uint32_t drawn;
};

/* See shm/sleepers.c and shm/doze.c. */
#define SLEEPERS 1024

struct sleeper {
    alignas(LINE_PAIR) _Atomic uint64_t state;
    _Atomic uint64_t words[15];
};

struct doze_table {
    alignas(LINE_PAIR) _Atomic uint64_t last_turn; /* a time */
    _Atomic uint64_t rousings;
    _Atomic uint64_t events[SLEEPERS]; /* by record: the offset of what it dozes on, or 0 */
};

/* See shm/lock.c. */
struct lock {
    alignas(LINE_PAIR) _Atomic uint64_t word;
    struct event released;
};

/* How much of a growing table has pages. */
struct table_extent {
    _Atomic uint64_t reserved;
};

/* See shm/peer.c. The slots beyond SHOAL_MAX_PEERS let a joiner in to recover the dead. */
#define PEER_SLOT_BITS 10
#define PEER_SLOTS (1U << PEER_SLOT_BITS)

struct peer_slot {
    alignas(CACHE_LINE) _Atomic uint64_t generation; /* 0: vacant */
    _Atomic int32_t pid;
    _Atomic int32_t fd;
    _Atomic uint64_t command[2];
};

struct peer_table {
    _Atomic uint64_t generations; /* drawn so far */
    _Atomic uint32_t slots_used;  /* no slot from here on was ever taken */
    _Atomic uint64_t recoveries;
    _Atomic uint64_t last_sweep;
    struct peer_slot slots[PEER_SLOTS];
};

/* See shm/names.c. */
#define NAME_BUCKETS 32768

struct name_entry {
    alignas(CACHE_LINE) _Atomic uint64_t state;
    _Atomic uint64_t body; /* the layers above say what this means */
    _Atomic uint32_t kind;
    uint32_t bucket;
    _Atomic uint32_t next;
    _Atomic uint64_t name[(SHOAL_MAX_NAME + 1) / sizeof(uint64_t)];
};

struct name_table {
    struct lock lock;
    struct event changed;
    _Atomic uint32_t count;
    _Atomic uint32_t freed; /* hint: some entry may be free */
    uint32_t rover;
    struct table_extent extent;
    _Atomic uint32_t buckets[NAME_BUCKETS]; /* entry index + 1 */
};

struct segment {
    struct identity identity;
    struct peer_table peers;
    struct name_table names;
    struct bell_table bells;
    struct sleeper sleepers[SLEEPERS];
    struct doze_table dozes;
};

static inline uint32_t layout_max_names(uint64_t capacity)
{
    return (uint32_t)clamp_u64(capacity / (4 * KiB), 4096, 1 << 20);
}

static inline uint64_t layout_names_offset(void)
{
    return align_up(sizeof(struct segment), LAYOUT_PAGE);
}

static inline uint64_t layout_area_offset(uint64_t capacity)
{
    return align_up(layout_names_offset() + layout_max_names(capacity) * sizeof(struct name_entry),
                    HUGE_PAGE);
}
