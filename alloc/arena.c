/*
 * jemalloc packs small blocks into the units that a peer owns.
 *
 * All of this is private to the process and dies with it: other peers know only that a unit is this
 * peer's, and which descriptors point into it. jemalloc keeps its metadata in ordinary memory and
 * never touches the units. It is built not to retain address space, so it asks for exactly the
 * pages that it needs and gives all of them back. The hooks serve those from the units already
 * owned and never wait; when they cannot, the allocation fails and the caller fetches a unit.
 */
#include "alloc/arena.h"

#include <errno.h>
#include <jemalloc/jemalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GRAIN (4 * KiB)
#define GRAINS (UNIT_SIZE / GRAIN)

/* One unit, and which of its pages jemalloc has. */
struct chunk {
    struct chunk *next;
    uint32_t unit;
    uint32_t free_grains;
    uint64_t taken[GRAINS / 64];
};

struct arena {
    extent_hooks_t hooks; /* first, as it is all that a hook is given */
    struct heap *heap;
    struct chunk *chunks; /* the newest first */
    unsigned index;
    bool refused; /* a hook had no room */
};

static uint32_t unit_of(const struct heap *heap, const void *address)
{
    return (uint32_t)((uint64_t)((const uint8_t *)address - heap->data) / UNIT_SIZE);
}

static void flip(struct chunk *chunk, size_t first, size_t count)
{
    for (size_t grain = first; grain < first + count; grain++)
        chunk->taken[grain / 64] ^= UINT64_C(1) << (grain % 64);
}

static bool find_grains(const struct chunk *chunk, size_t count, size_t step, size_t *first)
{
    *first = 0;
    for (size_t grain = 0; *first + count <= GRAINS; grain++) {
        if (chunk->taken[grain / 64] == UINT64_MAX)
            grain |= 63;
        if (chunk->taken[grain / 64] >> (grain % 64) & 1) {
            *first = align_up(grain + 1, step);
            grain = *first - 1;
        } else if (grain + 1 - *first == count) {
            return true;
        }
    }
    return false;
}

static void *hook_alloc(extent_hooks_t *hooks, void *wanted, size_t size, size_t alignment,
                        bool *zero, bool *commit, unsigned index)
{
    struct arena *arena = (struct arena *)hooks;
    size_t count = size / GRAIN, first;

    (void)index;
    for (struct chunk *chunk = arena->chunks; chunk && !wanted; chunk = chunk->next) {
        uint8_t *address;

        if (chunk->free_grains < count ||
            !find_grains(chunk, count, max_u64(alignment / GRAIN, 1), &first))
            continue;
        flip(chunk, first, count);
        chunk->free_grains -= count;
        address = arena->heap->data + chunk->unit * UNIT_SIZE + first * GRAIN;
        if (*zero)
            memset(address, 0, size);
        *commit = true;
        return address;
    }
    arena->refused = true;
    return NULL;
}

/* Here and below, false means success. */
static bool hook_dalloc(extent_hooks_t *hooks, void *address, size_t size, bool committed,
                        unsigned index)
{
    struct heap *heap = ((struct arena *)hooks)->heap;
    struct chunk *chunk = heap->chunks[unit_of(heap, address)];

    (void)committed, (void)index;
    flip(chunk, (uintptr_t)address % UNIT_SIZE / GRAIN, size / GRAIN);
    chunk->free_grains += size / GRAIN;
    return false;
}

static bool hook_split(extent_hooks_t *hooks, void *address, size_t size, size_t first,
                       size_t second, bool committed, unsigned index)
{
    (void)hooks, (void)address, (void)size, (void)first, (void)second, (void)committed, (void)index;
    return false;
}

static bool hook_merge(extent_hooks_t *hooks, void *first, size_t first_size, void *second,
                       size_t second_size, bool committed, unsigned index)
{
    struct heap *heap = ((struct arena *)hooks)->heap;

    (void)first_size, (void)second_size, (void)committed, (void)index;
    return unit_of(heap, first) != unit_of(heap, second);
}

static int control(unsigned index, const char *setting, void *value, size_t size)
{
    char name[64];

    (void)snprintf(name, sizeof(name), "arena.%u.%s", index, setting);
    return sje_mallctl(name, NULL, NULL, value, size);
}

/* Hooks given at creation would be asked for the arena's metadata too, so they are set after it. */
static int start_jemalloc(struct arena *arena)
{
    extent_hooks_t *hooks = &arena->hooks;
    size_t size = sizeof(arena->index);
    ssize_t at_once = 0; /* the warm caches keep blocks; jemalloc need not as well */
    int number = sje_mallctl("arenas.create", &arena->index, &size, NULL, 0);

    if (number)
        return number;
    if ((number = control(arena->index, "extent_hooks", &hooks, sizeof(extent_hooks_t *))) ||
        (number = control(arena->index, "dirty_decay_ms", &at_once, sizeof(at_once))) ||
        (number = control(arena->index, "muzzy_decay_ms", &at_once, sizeof(at_once))))
        control(arena->index, "destroy", NULL, 0);
    return number;
}

static int arena_create(struct heap *heap, int place)
{
    struct arena *arena;
    int number;

    if (!heap->chunks && !(heap->chunks = calloc(heap->max_units, sizeof(struct chunk *))))
        return fail_no_heap();
    if (!(arena = calloc(1, sizeof(*arena))))
        return fail_no_heap();
    arena->heap = heap;
    arena->hooks = (extent_hooks_t){
        .alloc = hook_alloc, .dalloc = hook_dalloc, .split = hook_split, .merge = hook_merge};
    if ((number = start_jemalloc(arena))) {
        free(arena);
        /* EAGAIN is mallctl()'s word for a failed allocation. */
        return fail_errno(number == EAGAIN ? ENOMEM : number,
                          "domain '%s': jemalloc cannot make an arena", heap->domain->name);
    }
    heap->arenas[place] = arena;
    return 0;
}

/* A thread cache would ignore the arena, and hand out memory from outside the segment. */
static int flags_for(const struct arena *arena)
{
    return MALLOCX_ARENA(arena->index) | MALLOCX_TCACHE_NONE | MALLOCX_LG_ALIGN(6);
}

int arena_alloc(struct heap *heap, int place, uint32_t size, uint64_t *offset)
{
    struct arena *arena;
    uint8_t *address;
    int rc;

    if (!heap->arenas[place] && (rc = arena_create(heap, place)))
        return rc;
    arena = heap->arenas[place];
    arena->refused = false;
    address = sje_mallocx(size, flags_for(arena));
    if (!address)
        return arena->refused ? ARENA_HUNGRY : fail_no_heap();
    *offset = (uint64_t)(address - heap->data);
    return 0;
}

void arena_free(struct heap *heap, int place, uint32_t size, uint64_t offset)
{
    sje_sdallocx(heap->data + offset, size, flags_for(heap->arenas[place]));
}

int arena_feed(struct heap *heap, int place, uint32_t unit)
{
    struct arena *arena = heap->arenas[place];
    struct chunk *chunk = malloc(sizeof(*chunk));

    if (!chunk)
        return fail_no_heap();
    *chunk = (struct chunk){.next = arena->chunks, .unit = unit, .free_grains = GRAINS};
    arena->chunks = heap->chunks[unit] = chunk;
    return 0;
}

void arenas_shed(struct heap *heap)
{
    for (int place = 0; place < PLACE_COUNT; place++) {
        if (!heap->arenas[place])
            continue;
        for (struct chunk **link = &heap->arenas[place]->chunks, *chunk; (chunk = *link);) {
            if (chunk->free_grains < GRAINS) {
                link = &chunk->next;
                continue;
            }
            *link = chunk->next;
            extent_free(heap, (struct extent){chunk->unit, 1});
            free(chunk);
        }
    }
}

void arenas_destroy(struct heap *heap)
{
    for (int place = 0; place < PLACE_COUNT; place++) {
        struct arena *arena = heap->arenas[place];

        if (!arena)
            continue;
        control(arena->index, "destroy", NULL, 0);
        for (struct chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
            next = chunk->next;
            free(chunk);
        }
        free(arena);
    }
    free(heap->chunks);
}
