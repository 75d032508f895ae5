/* Who is writing to rows without a lock, so that none of those rows is given to another key. */
#pragma once

#include "ipc/object.h"

#define WRITER_LINES 128
#define SEATS_PER_LINE (CACHE_LINE / sizeof(uint64_t))

struct writers {
    alignas(LINE_PAIR) _Atomic uint32_t era;
    _Atomic uint32_t lines_used;
    alignas(LINE_PAIR) struct event vacated;
    alignas(
        LINE_PAIR) _Atomic uint64_t seats[WRITER_LINES * SEATS_PER_LINE]; /* {era:32, peer:32} */
};

/* The eras in which a row may have been freed under a writer that is still at work. */
struct horizon {
    uint32_t now;
    uint32_t eras; /* how many, counting back from `now` */
};

/* Before the caller finds the rows that it will write. It waits only if all seats are taken. */
int writer_sit(const struct object *table, struct writers *writers, _Atomic uint64_t **seat);
void writer_rise(struct writers *writers, _Atomic uint64_t *seat);

/* After a row has stopped being live: the era to keep with it. */
uint32_t writers_era(const struct writers *writers);

/* After freeing rows: writers that come later do not hold those up. */
void writers_advance(struct writers *writers);

/* Covers the rows freed before the call. With `probe`, asks the kernel about the oldest writer. */
struct horizon writers_horizon(const shoal_domain *domain, struct writers *writers, bool probe);

static inline bool horizon_allows(struct horizon horizon, uint32_t era)
{
    return horizon.now - era >= horizon.eras;
}

void writers_recover(struct writers *writers, shoal_peer dead);
