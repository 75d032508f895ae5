/* Where blocks come from when a warm cache has none. */
#pragma once

#include "alloc/block.h"

/*
 * Size classes are jemalloc's, from 64 bytes: four to each doubling. Beyond the last that is under
 * 2 MiB they only sort large blocks, which take whole units.
 */
#define LARGEST_SMALL (UNIT_SIZE / 8 * 7)
#define LARGEST_BLOCK (16384 * GiB)
#define SIZE_CLASSES 148

HOT_INLINE unsigned size_class(uint64_t bytes)
{
    unsigned log;

    if (bytes <= 256)
        return bytes ? (unsigned)(bytes - 1) / 64 : 0;
    log = 63 - (unsigned)__builtin_clzll(bytes - 1);
    return (log - 7) * 4 + (unsigned)((bytes - 1) >> (log - 2) & 3);
}

static inline uint64_t size_class_bytes(unsigned index)
{
    return index < 4 ? (index + UINT64_C(1)) * 64 : (index % 4 + UINT64_C(5)) << (index / 4 + 5);
}

/* Makes a new block, held by the caller. If the domain is full it first reclaims what it can. */
int refill(struct heap *heap, uint64_t bytes, int place, hold_ref *ref);
