/* An array in shared memory that grows and never moves. column.c has the protocol. */
#pragma once

#include "ipc/object.h"

#define FIRST_CHUNK_BYTES 256U
#define CHUNK_BYTES (128U << 10)
#define DIRECTORIES 10

struct column {
    alignas(
        CACHE_LINE) _Atomic uint64_t directory; /* the offset of the newest, in the heap's data */
    uint64_t reciprocal;                        /* of per_chunk, times 2^64 */
    uint32_t width;                             /* bytes of a cell */
    uint32_t per_chunk;                         /* cells in a full chunk */
    uint32_t small_cells;                       /* in the chunks that are smaller than that */
    uint8_t small_chunks;
    uint8_t first_shift; /* the first chunk has 2^this cells */
    _Atomic uint64_t capacity;
    _Atomic uint32_t chunks;
    _Atomic hold_ref directories[DIRECTORIES];
};

struct spot {
    uint32_t chunk;
    uint32_t cell;
};

HOT_INLINE uint32_t top_bit(uint32_t n)
{
    return 31 ^ (uint32_t)__builtin_clz(n);
}

HOT_INLINE struct spot small_spot(uint32_t first_shift, uint32_t index)
{
    uint32_t biased = index + (1U << first_shift), top = top_bit(biased);

    return (struct spot){top - first_shift, biased - (1U << top)};
}

HOT_INLINE struct spot column_spot(const struct column *column, uint32_t index)
{
    uint32_t rest = index - column->small_cells, full;

    if (unlikely(index < column->small_cells))
        return small_spot(column->first_shift, index);
    full = (uint32_t)(((unsigned __int128)column->reciprocal * rest) >> 64);
    return (struct spot){column->small_chunks + full, rest - full * column->per_chunk};
}

HOT_INLINE void *spot_cell(uint8_t *data, const struct column *column, struct spot spot,
                           uint64_t width)
{
    /* Pairs with expose(). */
    const _Atomic uint64_t *offsets = (const void *)(data + load_acquire(&column->directory));

    return data + load_relaxed(&offsets[spot.chunk]) + spot.cell * width;
}

/* `data` is the heap's. The caller has acquired a word that was stored after the cell was added. */
HOT_INLINE void *column_at(uint8_t *data, const struct column *column, uint32_t index)
{
    return spot_cell(data, column, column_spot(column, index), column->width);
}

/* The same in a few shifts, where the width is a constant power of two, and at most 256. */
HOT_INLINE void *column_at_fixed(uint8_t *data, const struct column *column, uint32_t index,
                                 uint32_t width)
{
    uint32_t first = FIRST_CHUNK_BYTES / width, per_chunk = CHUNK_BYTES / width;
    uint32_t biased = index + first;
    struct spot spot = {top_bit(per_chunk / first) - 1 + biased / per_chunk, biased % per_chunk};

    if (unlikely(biased < per_chunk))
        spot = small_spot(top_bit(first), index);
    return spot_cell(data, column, spot, width);
}

/* How many cells lie side by side from `index` on. */
uint32_t column_run(const struct column *column, uint32_t index);

/* May be repeated with the same width. */
void column_init(struct column *column, uint32_t width);

static inline uint64_t column_capacity(const struct column *column)
{
    return load_relaxed(&column->capacity);
}

uint64_t column_bytes(const struct column *column);

int column_grow(struct heap *heap, struct column *column, uint64_t cells,
                shoal_placement placement);

/* For one grower at a time. The new cells hold anything. */
HOT_INLINE int column_reserve(struct heap *heap, struct column *column, uint64_t cells,
                              shoal_placement placement)
{
    return likely(cells <= column_capacity(column)) ? 0
                                                    : column_grow(heap, column, cells, placement);
}

/* These two are safe on a column that is being freed, or is no column any more. */
void column_each_hold(const struct object *object, const struct column *column, hold_visitor *visit,
                      void *context);
/* NULL unless the cell exists and has at least `width` bytes. */
const void *column_peek(const struct heap *heap, const struct column *column, uint32_t index,
                        uint32_t width);
