/*
 * The allocator's part of the segment, and a process's view of it.
 *
 *     struct heap_header | units | descriptors | extra holds | data, in units of 2 MiB
 *
 * alloc/hold.c has the protocol of holds, alloc/block.c that of descriptors and their blocks, and
 * alloc/extent.c that of units.
 */
#pragma once

#include <shoal/tensor.h>

#include "shm/domain.h"
#include "shm/numa.h"

#define UNIT_SIZE HUGE_PAGE

/* Owns what a peer that is gone left behind, until the last tensor in it goes. No peer has this. */
#define ORPHAN UINT32_MAX

/* Words that the holder may write, and that travel with the hold. The rendezvous gives them sense.
 */
struct note {
    uint64_t words[3];
};

struct hold {
    _Atomic uint64_t word; /* {version:32, peer:30, state:2} */
    struct note note;
};

struct descriptor {
    alignas(LINE_PAIR) struct hold hold;
    _Atomic uint32_t sharing;     /* {retains:31, shared:1} */
    _Atomic uint32_t extras;      /* the newest of its extra holds; 0: none */
    _Atomic uint32_t owner;       /* whose memory the block is; 0: vacant */
    _Atomic uint32_t incarnation; /* counts the blocks that it has had */
    /*
     * These change only under the first hold, while there is no other. Those in the second line
     * seldom do, so a receiver has them cached, and can fetch the data while it waits for the
     * first.
     */
    _Atomic int64_t shape[SHOAL_MAX_DIMS];
    _Atomic uint64_t offset; /* of the block, from the start of the data; or the next vacant one */
    _Atomic uint32_t extent; /* a small block's bytes, or EXTENT_LARGE and a count of units */
    _Atomic uint8_t place;
    _Atomic uint8_t dtype; /* 0: not a user's tensor */
    _Atomic uint8_t ndim;
};

#define EXTENT_LARGE (UINT32_C(1) << 31)

struct extra_hold {
    alignas(CACHE_LINE) struct hold hold;
    _Atomic uint64_t link;  /* {descriptor:32, next:32}, written once */
    _Atomic uint32_t rover; /* in a descriptor's newest: where the last retain found room */
};

_Static_assert(sizeof(struct descriptor) == 2 * CACHE_LINE, "a descriptor is two lines");
_Static_assert(sizeof(struct extra_hold) == CACHE_LINE, "holds are numbered by cache line");

enum unit_flags {
    UNIT_BACKED = 1,
    UNIT_HUGE = 2,
    UNIT_UNPLACED = 4,
};

struct unit {
    _Atomic uint32_t owner; /* 0: free */
    _Atomic uint32_t blocks;
    _Atomic uint8_t large; /* part of one large block, and not of an arena */
    _Atomic uint8_t place;
    _Atomic uint8_t flags;
    uint8_t spare[5];
};

enum trim {
    TRIM_NONE,
    TRIM_EXCESS,
    TRIM_ALL,
};

/* What one peer owns. Indexed by `large`; all but `released` and `trim_wanted` is under the lock.
 */
struct account {
    alignas(LINE_PAIR) _Atomic bool watched[2]; /* it owns more than it may keep warm */
    _Atomic uint8_t trim_wanted; /* enum trim: only the owner can free small blocks */
    _Atomic uint64_t warm_bytes;
    _Atomic uint32_t units[2];
    _Atomic uint32_t reserved_units;
    alignas(CACHE_LINE) _Atomic uint64_t released[2]; /* bytes since the last trim, if watched */
};

struct heap_header {
    struct lock lock;
    _Atomic bool sweep_wanted;
    _Atomic uint32_t unit_count; /* that have ever been used */
    _Atomic uint32_t descriptor_count;
    /* Derived, and rebuilt by a sweep. */
    _Atomic uint32_t used_units;
    _Atomic uint32_t warm_units; /* free, but with pages */
    _Atomic uint32_t reserved_units;
    _Atomic uint32_t first_free_unit;
    _Atomic uint32_t first_vacant;
    struct table_extent unit_extent, descriptor_extent, extra_extent;
    alignas(LINE_PAIR) _Atomic uint32_t extra_count;
    struct account accounts[PEER_SLOTS];
};

struct arena;
struct cache;
struct chunk;

struct heap {
    alignas(CACHE_LINE) uint8_t *holds; /* descriptors, then extra holds */
    uint8_t *data;
    shoal_domain *domain;
    struct heap_header *header;
    struct account *account; /* this peer's */
    shoal_peer self;
    uint32_t first_extra; /* the number of the first extra hold */

    struct unit *units;
    uint32_t max_units; /* of address space, which is more than the capacity */
    uint32_t capacity_units;
    uint32_t max_descriptors;
    uint32_t max_extras;

    /* Over what follows, and every call into jemalloc. Taken before the heap's lock. */
    pthread_mutex_t mutex;
    struct arena *arenas[PLACE_COUNT];
    struct chunk **chunks; /* by unit */
    struct cache *caches;  /* of all threads */
};

/* Beside domain_table. */
extern struct heap heap_table[SHOAL_MAX_DOMAINS];

HOT_INLINE struct heap *heap_of(const shoal_domain *domain)
{
    return &heap_table[domain->index];
}

static inline uint64_t heap_offset_of(const struct heap *heap, const void *address)
{
    return (uint64_t)((const uint8_t *)address - (const uint8_t *)heap->domain->segment);
}

/* The allocator's share of struct domain_services. */
uint64_t heap_fingerprint(void);
uint64_t heap_area_size(uint64_t capacity);
int heap_attach(shoal_domain *domain, bool creating);
void heap_detach(shoal_domain *domain);
void heap_linger(shoal_domain *domain);
int heap_sweep_peer(shoal_domain *domain, shoal_peer gone);
void heap_tend(shoal_domain *domain);
void heap_stat(shoal_domain *domain, shoal_domain_stats *stats);
