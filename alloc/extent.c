/*
 * The shared extent allocator.
 *
 * Layout: one record for each 2 MiB unit of the data, with its owner, its place, whether it has
 * pages, and how many blocks lie in it. A unit belongs to a peer's arena or to one large block.
 * There are twice as many units as the capacity allows in use, so that a long run can nearly always
 * be found. A free unit that still has pages is warm.
 *
 * Invariants, while the lock is free: used and warm units together fit the capacity, and the warm
 * ones fit the reservations; a unit is touched only while it is BACKED; a free unit that is not has
 * no pages; the totals and the accounts agree with the records.
 *
 * Each unit changes hands with the store to its `owner`. A death under the lock leaves a run partly
 * carved, freed or punched, and the totals wrong. The next holder counts again from the
 * descriptors: it frees large units that have no block, and punches free ones that are not BACKED.
 * A death while backing leaves owned units that are not BACKED, which are punched when recovery
 * frees them.
 */
#include "alloc/extent.h"

#include "shm/peer.h"
#include "shm/segment.h"

#define ANY_PLACE (-1)
#define COLD_ONLY (-2)

static void add(_Atomic uint32_t *total, int64_t change)
{
    store_relaxed(total, (uint32_t)(load_relaxed(total) + change));
}

static bool is_backed(const struct unit *unit)
{
    return load_relaxed(&unit->flags) & UNIT_BACKED;
}

static bool is_free(const struct unit *unit)
{
    return !load_relaxed(&unit->owner);
}

static uint64_t offset_of_unit(const struct heap *heap, uint32_t index)
{
    return heap_offset_of(heap, heap->data + index * UNIT_SIZE);
}

static void punch(struct heap *heap, uint32_t index)
{
    store_relaxed(&heap->units[index].flags, 0);
    segment_punch(heap->domain, offset_of_unit(heap, index), UNIT_SIZE);
}

static void watch(struct account *account, bool large)
{
    bool over =
        load_relaxed(&account->units[large]) * UNIT_SIZE > load_relaxed(&account->warm_bytes);

    /* Every release reads this line, so it is written only to change it. */
    if (load_relaxed(&account->watched[large]) != over)
        store_relaxed(&account->watched[large], over);
}

static void charge(struct heap *heap, const struct unit *unit, int change)
{
    uint32_t owner = load_relaxed(&unit->owner);
    bool large = load_relaxed(&unit->large);

    add(&heap->header->used_units, change);
    if (owner == ORPHAN)
        return;
    add(&account_of(heap, owner)->units[large], change);
    watch(account_of(heap, owner), large);
}

static bool suits(const struct unit *unit, int warm_place)
{
    if (!is_free(unit) || warm_place == ANY_PLACE)
        return is_free(unit);
    if (warm_place == COLD_ONLY)
        return !is_backed(unit);
    return is_backed(unit) && load_relaxed(&unit->place) == warm_place;
}

/* First fit. A run that is not to be warm may go on past the last unit in use. */
static bool find_run(const struct heap *heap, uint32_t count, int warm_place, uint32_t *first)
{
    uint32_t end = unit_count(heap);

    *first = load_relaxed(&heap->header->first_free_unit);
    for (uint32_t index = *first; index < end; index++) {
        if (!suits(&heap->units[index], warm_place))
            *first = index + 1;
        else if (index + 1 - *first == count)
            return true;
    }
    return warm_place < 0 && count <= heap->max_units - *first;
}

static int choose_run(const struct heap *heap, uint64_t count, int place, enum extent_use use,
                      uint32_t *first)
{
    uint32_t used = load_relaxed(&heap->header->used_units);
    uint32_t warm = load_relaxed(&heap->header->warm_units);
    bool found;

    if (use == EXTENT_FOR_POOL)
        used += warm;
    if (count > heap->capacity_units - used)
        return fail(SHOAL_ERR_NO_MEMORY,
                    "domain '%s' is full: it needs %s more, and has %s free of a capacity of %s; "
                    "release tensors or create it with a larger capacity",
                    heap->domain->name, size_text(count * UNIT_SIZE).text,
                    size_text((heap->capacity_units - used) * UNIT_SIZE).text,
                    size_text(heap->domain->capacity).text);
    if (use == EXTENT_FOR_POOL)
        found = find_run(heap, (uint32_t)count, COLD_ONLY, first);
    else
        found = (warm >= count && find_run(heap, (uint32_t)count, place, first)) ||
                find_run(heap, (uint32_t)count, ANY_PLACE, first);
    if (!found)
        return fail(SHOAL_ERR_NO_MEMORY,
                    "domain '%s' is too fragmented to find %s in one piece; release tensors or "
                    "create it with a larger capacity",
                    heap->domain->name, size_text(count * UNIT_SIZE).text);
    return 0;
}

static void take_unit(struct heap *heap, uint32_t index, int place, bool large)
{
    struct unit *unit = &heap->units[index];

    if (is_backed(unit)) {
        add(&heap->header->warm_units, -1);
        if (load_relaxed(&unit->place) != place)
            punch(heap, index);
    }
    store_relaxed(&unit->place, (uint8_t)place);
    store_relaxed(&unit->large, large);
    in_program_order();
    store_relaxed(&unit->owner, heap->self);
    charge(heap, unit, 1);
}

int extent_carve(struct heap *heap, uint64_t count, int place, enum extent_use use,
                 struct extent *extent)
{
    struct heap_header *header = heap->header;
    uint32_t first, end, first_free = load_relaxed(&header->first_free_unit);
    int rc = choose_run(heap, count, place, use, &first);

    if (rc)
        return rc;
    end = first + (uint32_t)count;
    if (end > unit_count(heap)) {
        rc = segment_grow_table(heap->domain, &header->unit_extent,
                                heap_offset_of(heap, heap->units), end * sizeof(struct unit));
        if (rc)
            return rc;
        store_release(&header->unit_count, end); /* pairs with unit_count() */
    }
    for (uint32_t index = first; index < end; index++)
        take_unit(heap, index, place, use == EXTENT_FOR_BLOCK);
    while (first_free < unit_count(heap) && !is_free(&heap->units[first_free]))
        first_free++;
    store_relaxed(&header->first_free_unit, first_free);
    *extent = (struct extent){first, (uint32_t)count};
    return 0;
}

int extent_back(struct heap *heap, struct extent extent)
{
    struct unit *units = &heap->units[extent.first];
    int place = load_relaxed(&units->place), rc;
    uint8_t flags = UNIT_BACKED;
    uint64_t missing = 0;

    for (uint32_t i = 0; i < extent.count; i++)
        missing += is_backed(&units[i]) ? 0 : UNIT_SIZE;
    if (!missing)
        return 0;
    if ((rc = segment_check_room(heap->domain, missing)))
        return rc;
    /* The policy must come before the pages: the kernel does not move those that exist. */
    if (!segment_place(heap->domain, offset_of_unit(heap, extent.first), extent.count * UNIT_SIZE,
                       place))
        flags |= UNIT_UNPLACED;
    for (uint32_t i = 0; i < extent.count; i++) {
        if (is_backed(&units[i]))
            continue;
        /* A huge page lies on one node. */
        rc = segment_reserve_huge(heap->domain, offset_of_unit(heap, extent.first + i),
                                  place != PLACE_INTERLEAVED);
        if (rc < 0)
            return rc;
        store_relaxed(&units[i].flags, flags | (rc ? UNIT_HUGE : 0));
    }
    return 0;
}

void extent_abandon(struct heap *heap, struct extent extent)
{
    for (uint32_t i = 0; i < extent.count; i++) {
        atomic_store(&heap->units[extent.first + i].owner, ORPHAN);
        atomic_store(&heap->header->sweep_wanted, true);
    }
}

static void free_unit(struct heap *heap, uint32_t index)
{
    if (is_backed(&heap->units[index]))
        add(&heap->header->warm_units, 1);
    else
        punch(heap, index);
    store_relaxed(&heap->units[index].owner, 0);
    if (index < load_relaxed(&heap->header->first_free_unit))
        store_relaxed(&heap->header->first_free_unit, index);
}

void extent_free(struct heap *heap, struct extent extent)
{
    for (uint32_t index = extent.first; index < extent.first + extent.count; index++) {
        charge(heap, &heap->units[index], -1);
        free_unit(heap, index);
    }
}

void extents_cool(struct heap *heap)
{
    struct heap_header *header = heap->header;
    uint64_t keep = min_u64(load_relaxed(&header->reserved_units),
                            heap->capacity_units - load_relaxed(&header->used_units));

    for (uint32_t index = unit_count(heap); load_relaxed(&header->warm_units) > keep && index--;) {
        if (is_free(&heap->units[index]) && is_backed(&heap->units[index])) {
            punch(heap, index);
            add(&header->warm_units, -1);
        }
    }
}

static void reset_totals(struct heap *heap)
{
    struct heap_header *header = heap->header;

    store_relaxed(&header->used_units, 0);
    store_relaxed(&header->warm_units, 0);
    store_relaxed(&header->reserved_units, 0);
    store_relaxed(&header->first_free_unit, 0);
    for (uint32_t slot = 0; slot < peer_slots_used(heap->domain); slot++) {
        struct account *account = &header->accounts[slot];

        add(&header->reserved_units, load_relaxed(&account->reserved_units));
        for (int large = 0; large < 2; large++) {
            store_relaxed(&account->units[large], 0);
            watch(account, large);
        }
    }
}

void extents_recount(struct heap *heap, bool after_death_in_lock)
{
    reset_totals(heap);
    for (uint32_t index = 0; index < unit_count(heap); index++) {
        struct unit *unit = &heap->units[index];

        if (is_free(unit) && is_backed(unit))
            add(&heap->header->warm_units, 1);
        else if (is_free(unit) && after_death_in_lock)
            punch(heap, index);
        else if (!is_free(unit) && unit_is_spent(unit))
            free_unit(heap, index);
        else if (!is_free(unit))
            charge(heap, unit, 1);
    }
}

void extents_populate(struct heap *heap)
{
    for (uint32_t index = 0; index < unit_count(heap); index++)
        if (is_backed(&heap->units[index]))
            segment_populate(heap->domain, offset_of_unit(heap, index), UNIT_SIZE);
}
