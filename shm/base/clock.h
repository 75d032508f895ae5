#pragma once

#include <time.h>

#include "shm/base/compiler.h"

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* Several times cheaper, and a few milliseconds behind. */
static inline uint64_t clock_roughly(void)
{
    return clock_read(CLOCK_MONOTONIC_COARSE);
}

static inline uint64_t clock_deadline(uint64_t now, uint64_t timeout)
{
    return timeout > UINT64_MAX - now ? UINT64_MAX : now + timeout;
}

static inline struct timespec clock_timespec(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
}

/*
 * True for one caller in each `interval`. The subtraction wraps when `*last` was written in a time
 * namespace that is ahead, which errs towards doing the work.
 */
static inline bool clock_due(_Atomic uint64_t *last, uint64_t now, uint64_t interval)
{
    uint64_t then = load_relaxed(last);

    return now - then >= interval && cas64(last, then, now);
}
