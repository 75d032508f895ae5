/*
 * Columns. Everything in a table that grows is one.
 *
 * Layout: the cells lie in chunks, which are raw blocks. The first few double in size, so that a
 * table starts small, and the rest are equal, so that a large one has little slack. A directory
 * lists their offsets and then their holds. When it is full it is copied into one four times the
 * size.
 *
 * Invariants: the first `chunks` chunks, and the directories that have listed them, are published
 * holds and never change. Nothing is freed before the table is, so a reader needs no protection.
 *
 * Growth offers the new blocks, writes them in, and commits by raising `chunks`. A death before
 * that leaves holds that each_hold() does not visit, which end with their owner, and words that the
 * next grower overwrites. A death after it leaves `directory` or `capacity` behind, and the next
 * grower brings them up.
 */
#include "ipc/store/table/column.h"

#include "alloc/check.h"

#define LARGEST_CHUNK (16 * MiB)
#define MAX_CHUNKS directory_room(DIRECTORIES - 1)

static uint32_t directory_room(uint32_t number)
{
    return UINT32_C(16) << 2 * number;
}

/* The first that lists this chunk. */
static uint32_t directory_of(uint32_t chunk)
{
    return top_bit(chunk | 15) / 2 - 1;
}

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

uint64_t column_bytes(const struct column *column)
{
    /* Pairs with expose(): a slot's column gets its width while the table is in use. */
    uint64_t cells = load_acquire(&column->capacity);

    return cells ? cells * column->width : 0;
}

static int allocate(struct heap *heap, uint64_t bytes, shoal_placement placement, hold_ref *ref)
{
    int rc;

    /* The caller is in the middle of a batch, which could not simply be repeated. */
    while ((rc = raw_alloc(heap, bytes, placement, ref)) == SHOAL_INTERRUPTED)
        continue;
    return rc;
}

static uint64_t offset_of(const struct heap *heap, hold_ref ref)
{
    return (uint64_t)((uint8_t *)hold_data(heap, ref) - heap->data);
}

static void list_chunk(const struct heap *heap, const struct column *column, uint32_t directory,
                       uint32_t chunk, hold_ref ref)
{
    _Atomic uint64_t *words = hold_data(heap, load_relaxed(&column->directories[directory]));

    store_relaxed(&words[chunk], offset_of(heap, ref));
    store_relaxed(&words[directory_room(directory) + chunk], ref);
}

static int add_directory(struct heap *heap, struct column *column, uint32_t number,
                         shoal_placement placement)
{
    hold_ref ref;
    int rc = allocate(heap, directory_room(number) * (2 * sizeof(uint64_t)), placement, &ref);

    if (rc)
        return rc;
    hold_offer(heap, ref);
    store_relaxed(&column->directories[number], ref);
    for (uint32_t chunk = 0; number && chunk < directory_room(number - 1); chunk++) {
        _Atomic uint64_t *old = hold_data(heap, load_relaxed(&column->directories[number - 1]));

        list_chunk(heap, column, number, chunk,
                   load_relaxed(&old[directory_room(number - 1) + chunk]));
    }
    return 0;
}

static int add_chunk(struct heap *heap, struct column *column, shoal_placement placement)
{
    uint32_t number = load_relaxed(&column->chunks), directory = directory_of(number);
    hold_ref chunk;
    int rc;

    if (number == MAX_CHUNKS)
        return fail(SHOAL_ERR_LIMIT, "a partition is full; create the table with more of them");
    rc = allocate(heap, (uint64_t)cells_in(column, number) * column->width, placement, &chunk);
    if (rc)
        return rc;
    if ((!number || directory != directory_of(number - 1)) &&
        (rc = add_directory(heap, column, directory, placement))) {
        hold_release(heap, chunk);
        return rc;
    }
    hold_offer(heap, chunk);
    list_chunk(heap, column, directory, number, chunk);
    store_release(&column->chunks, number + 1); /* pairs with peek_count() */
    return 0;
}

/* Lets readers at every chunk, and returns how many cells there are. */
static uint64_t expose(const struct heap *heap, struct column *column)
{
    uint32_t chunks = load_relaxed(&column->chunks);
    uint64_t cells =
        chunks < column->small_chunks
            ? ((UINT64_C(1) << chunks) - 1) << column->first_shift
            : column->small_cells + (uint64_t)(chunks - column->small_chunks) * column->per_chunk;

    if (chunks)
        store_release(
            &column->directory,
            offset_of(heap, load_relaxed(&column->directories[directory_of(chunks - 1)])));
    store_release(&column->capacity, cells);
    return cells;
}

int column_grow(struct heap *heap, struct column *column, uint64_t cells, shoal_placement placement)
{
    int rc = 0;

    while (!rc && expose(heap, column) < cells)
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

/* 0 if the directory has gone. */
static hold_ref peek_chunk(const struct heap *heap, const struct column *column, uint32_t chunk)
{
    uint32_t number = directory_of(chunk), word = directory_room(number) + chunk;
    hold_ref directory = load_relaxed(&column->directories[number]), ref;
    const _Atomic uint64_t *words =
        (const void *)peek_block(heap, directory, (word + UINT64_C(1)) * sizeof(*words));

    if (!words)
        return 0;
    ref = load_relaxed(&words[word]);
    fence_acquire(); /* if the directory is still there, nobody else had written to it */
    return hold_is_takeable(heap, directory) ? ref : 0;
}

static uint32_t peek_count(const struct column *column)
{
    /* Pairs with add_chunk(). */
    uint32_t chunks = load_acquire(&column->chunks);

    return chunks <= MAX_CHUNKS ? chunks : 0;
}

/* The directories come last, so that a deletion that is cut short still finds the chunks. */
void column_each_hold(const struct object *object, const struct column *column, hold_visitor *visit,
                      void *context)
{
    uint32_t chunks = peek_count(column);

    for (uint32_t chunk = 0; chunk < chunks; chunk++) {
        hold_ref ref = peek_chunk(object->heap, column, chunk);

        if (ref)
            visit(object, ref, context);
    }
    for (uint32_t number = 0; chunks && number <= directory_of(chunks - 1); number++)
        visit(object, load_relaxed(&column->directories[number]), context);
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
