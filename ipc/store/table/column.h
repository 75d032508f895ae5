/* An array in shared memory that grows and never moves. column.c has the protocol. */
#pragma once

#include "ipc/object.h"

#define COLUMN_PAGES 10

/* A block, and where it lies in the heap's data. */
struct piece {
    _Atomic uint64_t offset;
    _Atomic hold_ref ref;
};

struct column {
    alignas(CACHE_LINE) uint32_t width; /* bytes of a cell */
    uint32_t per_chunk;                 /* cells in a full chunk */
    uint64_t reciprocal;                /* of per_chunk, times 2^64 */
    uint32_t small_cells;               /* in the chunks that are smaller than that */
    uint8_t small_chunks;
    uint8_t first_shift; /* the first chunk has 2^this cells */
    _Atomic uint32_t chunks;
    struct piece pages[COLUMN_PAGES];
};

struct spot {
    uint32_t chunk;
    uint32_t cell;
};

HOT_INLINE uint32_t top_bit(uint32_t n)
{
    return 31 - (uint32_t)__builtin_clz(n);
}

HOT_INLINE struct spot column_spot(const struct column *column, uint32_t index)
{
    uint32_t rest = index - column->small_cells, full;

    if (unlikely(index < column->small_cells)) {
        uint32_t biased = index + (1U << column->first_shift), top = top_bit(biased);

        return (struct spot){top - column->first_shift, biased - (1U << top)};
    }
    full = (uint32_t)(((unsigned __int128)column->reciprocal * rest) >> 64);
    return (struct spot){column->small_chunks + full, rest - full * column->per_chunk};
}

/* Page p of the directory lists the chunks from 16 * 4^p - 16 on. */
HOT_INLINE struct spot directory_spot(uint32_t chunk)
{
    uint32_t top = top_bit(chunk + 16) & ~1U;

    return (struct spot){top / 2 - 2, chunk + 16 - (1U << top)};
}

HOT_INLINE struct piece *column_piece(uint8_t *data, const struct column *column, uint32_t chunk)
{
    struct spot spot = directory_spot(chunk);

    return (struct piece *)(data + load_relaxed(&column->pages[spot.chunk].offset)) + spot.cell;
}

/* `data` is the heap's. The caller has acquired a word that was stored after the cell was added. */
HOT_INLINE void *column_at(uint8_t *data, const struct column *column, uint32_t index)
{
    struct spot spot = column_spot(column, index);

    return data + load_relaxed(&column_piece(data, column, spot.chunk)->offset) +
           (uint64_t)spot.cell * column->width;
}

/* How many cells lie side by side from `index` on. */
uint32_t column_run(const struct column *column, uint32_t index);

/* May be repeated with the same width. */
void column_init(struct column *column, uint32_t width);

uint64_t column_capacity(const struct column *column);
uint64_t column_bytes(const struct column *column);

/* For one grower at a time. The new cells hold anything. */
int column_reserve(struct heap *heap, struct column *column, uint64_t cells,
                   shoal_placement placement);

/* These two are safe on a column that is being freed, or is no column any more. */
void column_each_hold(const struct object *object, const struct column *column, hold_visitor *visit,
                      void *context);
/* NULL unless the cell exists and has at least `width` bytes. */
const void *column_peek(const struct heap *heap, const struct column *column, uint32_t index,
                        uint32_t width);
