/*
 * Keeping a distance in a fast stream.
 *
 * An end that has caught up and looks again at once takes the cache lines away from the other end
 * for every few items, and both slow down severalfold. So it first pauses, for as long as pausing
 * brings items at a high rate. A ping-pong brings one item a look and never pauses, and the end of
 * a stream is noticed at most about 10 microseconds late.
 */
#pragma once

#include "shm/base/compiler.h"

#define PACE_MOST_PAUSES 512
#define PACE_PAUSES_PER_ITEM 4

/* Threads that share it may overwrite each other's. */
struct pace {
    _Atomic uint32_t pauses;
    _Atomic uint64_t position; /* where the end last caught up */
};

/* The end has caught up at `position`, and moves `count` items a call. */
static inline void pace_pause(struct pace *pace, uint64_t position, uint64_t count,
                              uint64_t capacity)
{
    uint64_t run = position - load_relaxed(&pace->position), pauses = load_relaxed(&pace->pauses);

    store_relaxed(&pace->position, position);
    if (run <= count)
        pauses = 0;
    else if (run >= capacity / 2 || run * PACE_PAUSES_PER_ITEM < pauses)
        pauses /= 2;
    else
        pauses = clamp_u64(2 * pauses, PACE_PAUSES_PER_ITEM, PACE_MOST_PAUSES);
    store_relaxed(&pace->pauses, (uint32_t)pauses);
    cpu_back_off(pauses);
}
