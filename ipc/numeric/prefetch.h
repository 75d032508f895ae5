/* Asking for memory that is far away: beyond the caches, or in another core's. */
#pragma once

#include "shm/base/compiler.h"

/* The processor follows on by itself in a longer row. */
#define PREFETCHED_BYTES (8 * CACHE_LINE)

/*
 * Into the second-level cache, which has room for about twice as many misses as the first. That
 * outweighs the upgrade of a line that is then written.
 */
HOT_INLINE void prefetch_far(const void *address)
{
    __builtin_prefetch(address, 0, 2);
}

/* The offset of the last byte to ask for in a row of this size; 0 if it lies in one line. */
HOT_INLINE uint32_t prefetch_reach(uint64_t bytes)
{
    bool in_one_line = bytes <= CACHE_LINE && !(bytes & (bytes - 1));

    return in_one_line ? 0 : (uint32_t)min_u64(bytes, PREFETCHED_BYTES) - 1;
}

HOT_INLINE void prefetch_row(const void *row, uint32_t reach)
{
    for (uint32_t offset = 0; offset < reach; offset += CACHE_LINE)
        prefetch_far((const uint8_t *)row + offset);
    prefetch_far((const uint8_t *)row + reach);
}
