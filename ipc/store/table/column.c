/*
 * Columns. Everything in a table that grows is one.
 *
 * Layout: the cells lie in chunks, which are raw blocks. The first few double in size, so that a
 * table starts small, and the rest are equal, so that a large one has little slack. Directory
 * pages, each four times the one before, list the chunks.
 *
 * Invariants: the first `chunks` chunks, and the pages that list them, are published holds and
 * never change. Nothing is freed before the table is, so a reader needs no protection.
 *
 * Growth offers the new blocks, writes them in, and commits by raising `chunks`. A death before
 * that leaves holds that each_hold() does not visit, which end with their owner, and words that the
 * next grower overwrites.
 */
#include "ipc/store/table/column.h"

#include "alloc/check.h"

#define FIRST_CHUNK_BYTES 256
#define CHUNK_BYTES (128 * KiB)
#define LARGEST_CHUNK (16 * MiB)
#define MAX_CHUNKS ((UINT32_C(16) << 2 * COLUMN_PAGES) - 16)

void column_init(struct column *column, uint32_t width)
{
    /* A chunk's tail, which is less than a cell, then wastes at most 4 bytes a cell. */
    uint64_t bytes =
        clamp_u64(next_power_of_two((uint64_t)width * width / 4), CHUNK_BYTES, LARGEST_CHUNK);
    uint32_t first = top_bit((uint32_t)max_u64(FIRST_CHUNK_BYTES / width, 1));

    column->width = width;
    column->per_chunk = (uint32_t)(bytes / width);
    column->reciprocal = UINT64_MAX / column->per_chunk + 1;
    column->first_shift = (uint8_t)first;
    column->small_chunks = (uint8_t)(top_bit(column->per_chunk) - first);
    column->small_cells = (1U << top_bit(column->per_chunk)) - (1U << first);
}

static uint32_t cells_in(const struct column *column, uint32_t chunk)
{
    return chunk < column->small_chunks ? 1U << (column->first_shift + chunk) : column->per_chunk;
}

uint32_t column_run(const struct column *column, uint32_t index)
{
    struct spot spot = column_spot(column, index);

    return cells_in(column, spot.chunk) - spot.cell;
}

uint64_t column_capacity(const struct column *column)
{
    uint32_t chunks = load_relaxed(&column->chunks);

    if (chunks < column->small_chunks)
        return ((UINT64_C(1) << chunks) - 1) << column->first_shift;
    return column->small_cells + (uint64_t)(chunks - column->small_chunks) * column->per_chunk;
}

uint64_t column_bytes(const struct column *column)
{
    return column_capacity(column) * column->width;
}

static int allocate(struct heap *heap, uint64_t bytes, shoal_placement placement, hold_ref *ref)
{
    int rc;

    /* The caller is in the middle of a batch, which could not simply be repeated. */
    while ((rc = raw_alloc(heap, bytes, placement, ref)) == SHOAL_INTERRUPTED)
        continue;
    return rc;
}

static void install(const struct heap *heap, struct piece *piece, hold_ref ref)
{
    hold_offer(heap, ref);
    store_relaxed(&piece->offset, (uint64_t)((uint8_t *)hold_data(heap, ref) - heap->data));
    store_relaxed(&piece->ref, ref);
}

static int add_chunk(struct heap *heap, struct column *column, shoal_placement placement)
{
    uint32_t number = load_relaxed(&column->chunks);
    struct spot spot = directory_spot(number);
    hold_ref chunk, page;
    int rc;

    if (number == MAX_CHUNKS)
        return fail(SHOAL_ERR_LIMIT, "a partition is full; create the table with more of them");
    rc = allocate(heap, (uint64_t)cells_in(column, number) * column->width, placement, &chunk);
    if (rc)
        return rc;
    if (!spot.cell) {
        if ((rc =
                 allocate(heap, (sizeof(struct piece) * 48) << 2 * spot.chunk, placement, &page))) {
            hold_release(heap, chunk);
            return rc;
        }
        install(heap, &column->pages[spot.chunk], page);
    }
    install(heap, column_piece(heap->data, column, number), chunk);
    /* Pairs with column_each_hold() and column_peek(). */
    store_release(&column->chunks, number + 1);
    return 0;
}

int column_reserve(struct heap *heap, struct column *column, uint64_t cells,
                   shoal_placement placement)
{
    int rc = 0;

    while (!rc && unlikely(column_capacity(column) < cells))
        rc = add_chunk(heap, column, placement);
    return rc;
}

/* The memory of a published block that has at least `bytes`, or NULL. */
static const uint8_t *peek_block(const struct heap *heap, hold_ref ref, uint64_t bytes)
{
    const uint8_t *memory;
    uint64_t size;

    if (!ref_is_in_range(heap, ref) || !(memory = ref_memory(heap, ref, &size)) || size < bytes)
        return NULL;
    return hold_is_takeable(heap, ref) ? memory : NULL;
}

/* 0 if the page that lists it has gone. */
static hold_ref peek_chunk(const struct heap *heap, const struct column *column, uint32_t chunk)
{
    struct spot spot = directory_spot(chunk);
    hold_ref page = load_relaxed(&column->pages[spot.chunk].ref), ref;
    const struct piece *pieces =
        (const void *)peek_block(heap, page, (spot.cell + UINT64_C(1)) * sizeof(*pieces));

    if (!pieces)
        return 0;
    ref = load_relaxed(&pieces[spot.cell].ref);
    fence_acquire(); /* if the page is still there, nobody else had written to it */
    return hold_is_takeable(heap, page) ? ref : 0;
}

static uint32_t peek_count(const struct column *column)
{
    /* Pairs with add_chunk(). */
    uint32_t chunks = load_acquire(&column->chunks);

    return chunks <= MAX_CHUNKS ? chunks : 0;
}

/* The pages come last, so that a deletion that is cut short still finds the chunks. */
void column_each_hold(const struct object *object, const struct column *column, hold_visitor *visit,
                      void *context)
{
    uint32_t chunks = peek_count(column);

    for (uint32_t chunk = 0; chunk < chunks; chunk++) {
        hold_ref ref = peek_chunk(object->heap, column, chunk);

        if (ref)
            visit(object, ref, context);
    }
    for (uint32_t page = 0; chunks && page <= directory_spot(chunks - 1).chunk; page++)
        visit(object, load_relaxed(&column->pages[page].ref), context);
}

const void *column_peek(const struct heap *heap, const struct column *column, uint32_t index,
                        uint32_t width)
{
    uint32_t chunks = peek_count(column);
    const uint8_t *memory;
    struct spot spot;
    uint64_t offset;

    if (!chunks || column->first_shift > 16 || index > INT32_MAX ||
        (spot = column_spot(column, index)).chunk >= chunks)
        return NULL;
    offset = (uint64_t)spot.cell * width;
    memory = peek_block(heap, peek_chunk(heap, column, spot.chunk), offset + width);
    return memory ? memory + offset : NULL;
}
