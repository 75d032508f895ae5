/* Combining arrays element by element. Every instruction set gives the same bits. */
#pragma once

#include <shoal/collective.h>

#include "ipc/numeric/floats.h"
#include "shm/base/cpu.h"

/* Sources are combined from the first to the last. None need be aligned. */
struct fold {
    const uint8_t *const *sources;
    uint32_t source_count;
    uint32_t divisor; /* of a mean */
    shoal_reduction reduction;
    /* The same, but that half precision may go to or come from float32. */
    shoal_dtype from, to;
    size_t count;
    uint8_t *output; /* apart from the sources, or one of them */
    bool write_back; /* the output is one of the sources, and all the others get the result too */
    const uint8_t *upcoming; /* NULL, or memory as long as a source, to be fetched meanwhile */
};

/* Does as many elements as suit it, from the first on, and returns their number. */
typedef size_t vector_kernel(const struct fold *fold);

vector_kernel fold_avx2, fold_avx512, fold_neon;

/* `isa` is one that cpu_has(). */
void fold_run(enum isa isa, const struct fold *fold);

/* 0 for a dtype that cannot be reduced. */
HOT_INLINE size_t reducible_size(shoal_dtype dtype)
{
    switch (dtype) {
    case SHOAL_INT8:
    case SHOAL_UINT8:
        return 1;
    case SHOAL_INT16:
    case SHOAL_FLOAT16:
    case SHOAL_BFLOAT16:
        return 2;
    case SHOAL_INT32:
    case SHOAL_FLOAT32:
        return 4;
    case SHOAL_INT64:
    case SHOAL_FLOAT64:
        return 8;
    default:
        return 0;
    }
}

HOT_INLINE bool is_integer(shoal_dtype dtype)
{
    return dtype >= SHOAL_INT8 && dtype <= SHOAL_UINT64;
}

HOT_INLINE bool is_bitwise(shoal_reduction reduction)
{
    return reduction >= SHOAL_BIT_AND;
}
