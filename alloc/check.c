#include "alloc/check.h"

#include <stdlib.h>

#include "alloc/block.h"
#include "alloc/tensor.h"
#include "shm/lock.h"

static bool number_is_in_range(const struct heap *heap, uint32_t number)
{
    if (number < heap->first_extra)
        return number >= FIRST_DESCRIPTOR && number < descriptors_end(heap) &&
               number % DESCRIPTOR_STEP == 0;
    /* The newest extra hold can be in use before it is counted. */
    return number <= extras_end(heap) && (uint64_t)(number - heap->first_extra) * CACHE_LINE <
                                             load_relaxed(&heap->header->extra_extent.reserved);
}

bool ref_is_in_range(const struct heap *heap, hold_ref ref)
{
    uint32_t number = ref_number(ref);

    return number_is_in_range(heap, number) && hold_descriptor(heap, number) < heap->first_extra &&
           number_is_in_range(heap, hold_descriptor(heap, number));
}

static bool block_is_in_range(const struct heap *heap, struct block block)
{
    uint64_t end = unit_count(heap) * UNIT_SIZE, bytes = extent_bytes(block.extent);

    return bytes && block.offset % CACHE_LINE == 0 && block.offset < end &&
           bytes <= end - block.offset;
}

void *ref_memory(const struct heap *heap, hold_ref ref, uint64_t *size)
{
    struct block block = block_of(descriptor_of(heap, ref));

    *size = min_u64(tensor_bytes(heap, ref), extent_bytes(block.extent));
    return block_is_in_range(heap, block) ? heap->data + block.offset : NULL;
}

/* NULL for a hold that is newer than the census. */
static uint8_t *tally_of(const struct census *census, uint32_t number)
{
    if (number < census->descriptors_end)
        return &census->found[number];
    if (number < census->heap->first_extra || number >= census->extras_end)
        return NULL;
    return &census->found[census->descriptors_end + number - census->heap->first_extra];
}

bool census_begin(struct census *census, const struct heap *heap, struct checker *checker)
{
    *census = (struct census){heap, checker, descriptors_end(heap), extras_end(heap) + 1, NULL};
    census->found = calloc(census->descriptors_end + census->extras_end - heap->first_extra, 1);
    if (!census->found)
        check_give_up(checker, fail_no_heap());
    return census->found;
}

bool census_count(struct census *census, hold_ref ref, const char *where)
{
    uint8_t *tally;

    if (!ref_is_in_range(census->heap, ref)) {
        check_fail(census->checker, ref, "'%s' contains %#" PRIx64 ", which is no hold", where,
                   ref);
        return false;
    }
    if (!hold_is_takeable(census->heap, ref))
        return false;
    if ((tally = tally_of(census, ref_number(ref)))) {
        if (*tally)
            check_fail(census->checker, ref, "hold %u is queued twice, once in '%s'",
                       ref_number(ref), where);
        *tally = 1;
    }
    return true;
}

static void check_hold(const struct census *census, uint32_t descriptor, uint32_t number)
{
    const struct heap *heap = census->heap;
    struct descriptor *record = descriptor_at(heap, descriptor);
    uint64_t word = atomic_load(&hold_at(heap, number)->word);
    const uint8_t *tally = tally_of(census, number);
    enum hold_state state = word_state(word);
    const char *fault = NULL;

    if (state == HOLD_QUEUED && tally && !*tally)
        fault = "is queued, but in no container";
    else if ((state == HOLD_HELD || state == HOLD_OFFERED) &&
             !peer_registered(heap->domain, word_peer(word)))
        fault = "belongs to a peer that is gone";
    /* One that is merely HELD may be in the middle of an allocation or a retain. */
    else if (state < HOLD_OFFERED)
        return;
    else if (!load_relaxed(&record->owner))
        fault = "has no block";
    else if (number != descriptor && !(atomic_load(&record->sharing) & SHARED))
        fault = "is an extra one, but its tensor is not marked as shared";
    else if (tensor_bytes(heap, make_ref(number, 0)) > extent_bytes(load_relaxed(&record->extent)))
        fault = "has a tensor larger than its block";
    if (fault)
        check_fail(census->checker, word, "hold %u %s", number, fault);
}

static void check_holds(const struct census *census, uint32_t descriptor)
{
    const struct heap *heap = census->heap;
    uint32_t previous = UINT32_MAX;

    check_hold(census, descriptor, descriptor);
    /* The list runs from newer to older, so it cannot loop. */
    for (uint32_t number = hold_next(heap, descriptor); number; number = hold_next(heap, number)) {
        if (number < heap->first_extra || number >= previous || !number_is_in_range(heap, number) ||
            hold_descriptor(heap, number) != descriptor) {
            check_fail(census->checker, number, "the holds of descriptor %u are mislinked",
                       descriptor);
            return;
        }
        check_hold(census, descriptor, number);
        previous = number;
    }
}

/* What changes under the lock is witnessed by the lock's version. */
struct survey {
    const struct heap *heap;
    struct checker *checker;
    uint64_t version;
    struct block *blocks;
    size_t block_count;
    uint32_t vacant_count;
};

static void list_blocks(struct survey *survey, uint32_t end)
{
    const struct heap *heap = survey->heap;

    for (uint32_t number = FIRST_DESCRIPTOR; number < end; number += DESCRIPTOR_STEP) {
        uint32_t owner = load_relaxed(&descriptor_at(heap, number)->owner);
        struct block block = block_of(descriptor_at(heap, number));

        if (!owner)
            survey->vacant_count++;
        else if (!block_is_in_range(heap, block))
            check_fail(survey->checker, survey->version, "block %u lies outside the data", number);
        else if (owner != ORPHAN &&
                 owner != load_relaxed(&heap->units[block.offset / UNIT_SIZE].owner))
            check_fail(survey->checker, survey->version, "block %u lies in another's unit", number);
        else
            survey->blocks[survey->block_count++] = block;
    }
}

static int by_offset(const void *a, const void *b)
{
    uint64_t left = ((const struct block *)a)->offset, right = ((const struct block *)b)->offset;

    return (left > right) - (left < right);
}

static void check_overlaps(struct survey *survey)
{
    qsort(survey->blocks, survey->block_count, sizeof(*survey->blocks), by_offset);
    for (size_t i = 1; i < survey->block_count; i++)
        if (survey->blocks[i - 1].offset + extent_bytes(survey->blocks[i - 1].extent) >
            survey->blocks[i].offset)
            check_fail(survey->checker, survey->version, "two blocks overlap at offset %" PRIu64,
                       survey->blocks[i].offset);
}

/* `*next` is the first of the sorted blocks that can reach this unit. */
static uint32_t blocks_in_unit(const struct survey *survey, uint32_t index, size_t *next)
{
    uint32_t count = 0;

    for (; *next < survey->block_count; ++*next) {
        struct extent extent = block_units(survey->blocks[*next]);

        if (extent.first > index)
            break;
        count++;
        if (extent.first + extent.count > index + 1)
            break;
    }
    return count;
}

static void check_units(const struct survey *survey)
{
    const struct heap *heap = survey->heap;
    uint32_t used = 0, warm = 0;
    size_t next = 0;

    for (uint32_t index = 0; index < unit_count(heap); index++) {
        const struct unit *unit = &heap->units[index];
        uint32_t owner = load_relaxed(&unit->owner), blocks = blocks_in_unit(survey, index, &next);
        const char *fault = NULL;

        used += owner != 0;
        warm += !owner && (load_relaxed(&unit->flags) & UNIT_BACKED);
        if (owner && owner != ORPHAN && !peer_registered(heap->domain, owner))
            fault = "belongs to a peer that is gone";
        else if (blocks != load_relaxed(&unit->blocks))
            fault = "has its blocks miscounted";
        else if (!owner && blocks)
            fault = "is free, but has blocks";
        else if (owner && load_relaxed(&unit->large) && !blocks)
            fault = "is part of no block";
        if (fault)
            check_fail(survey->checker, survey->version, "unit %u %s", index, fault);
    }
    if (used != load_relaxed(&heap->header->used_units) ||
        warm != load_relaxed(&heap->header->warm_units) || used + warm > heap->capacity_units)
        check_fail(survey->checker, survey->version,
                   "%u units are used and %u warm, which the totals or the capacity deny", used,
                   warm);
}

static void check_vacant_list(const struct survey *survey)
{
    const struct heap *heap = survey->heap;
    uint64_t number = load_relaxed(&heap->header->first_vacant);
    uint32_t length = 0;

    for (; length < survey->vacant_count && number < heap->first_extra &&
           number_is_in_range(heap, (uint32_t)number) &&
           !load_relaxed(&descriptor_at(heap, (uint32_t)number)->owner);
         length++)
        number = load_relaxed(&descriptor_at(heap, (uint32_t)number)->offset);
    if (number || length != survey->vacant_count)
        check_fail(survey->checker, survey->version, "the list of vacant descriptors is broken");
}

static void check_memory(const struct heap *heap, struct checker *checker)
{
    struct survey survey = {heap, checker, lock_version(&heap->header->lock), NULL, 0, 0};
    uint32_t end = descriptors_end(heap);

    if (!survey.version)
        return;
    if (!(survey.blocks = malloc(end / DESCRIPTOR_STEP * sizeof(*survey.blocks)))) {
        check_give_up(checker, fail_no_heap());
        return;
    }
    list_blocks(&survey, end);
    check_overlaps(&survey);
    check_units(&survey);
    check_vacant_list(&survey);
    free(survey.blocks);
}

void census_finish(struct census *census)
{
    for (uint32_t number = FIRST_DESCRIPTOR; number < census->descriptors_end;
         number += DESCRIPTOR_STEP)
        check_holds(census, number);
    free(census->found);
    check_memory(census->heap, census->checker);
}
