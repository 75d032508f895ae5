/*
 * Holds. A shared reference count cannot survive a kill, since nobody can tell whether the dead had
 * counted. So each hold is a word of its own that names its holder, and changes only by
 * compare-and-swap:
 *
 *     NONE -> HELD (by P) <-> OFFERED (by P) -> QUEUED
 *               |   ^             |               |
 *     NONE <----+   +-------------+---------------+  taken by anyone
 *
 * Layout: a descriptor has its first hold inside, and a list of extra ones that only grows and
 * stays with it for good. Every step to NONE or to HELD by a new holder bumps the version, so a
 * hold_ref names one life of one hold, and nobody who was stopped with an old one can act on a
 * later life.
 *
 * Sending: the sender offers the hold, then publishes its ref in a container, which is the commit.
 * Receiving commits on the hold itself, with the swap that writes the taker's name there. The
 * container's cell then holds a ref that is no longer takeable, and whoever meets it clears it.
 *
 * Sharing: retain installs an extra hold, then bumps `sharing` and sets SHARED, and only then may
 * the source go. Whoever ends a hold and finds SHARED set looks for another; finding none, it
 * clears SHARED with a swap that fails if a retain has slipped a hold in behind its scan.
 *
 * Invariants: a block is idle exactly when its first hold is NONE and SHARED is clear. A hold in a
 * container is OFFERED or QUEUED until it is taken, and is taken before its cell is cleared.
 *
 * A death leaves:
 *   - HELD holds, a half-made retain among them. Recovery ends them.
 *   - OFFERED holds, published or not. Recovery first walks every container and turns those that it
 *     finds into QUEUED. The dead publish nothing more, so any that is still OFFERED after that is
 * in no container, and is ended.
 *   - SHARED with no hold, if it died in its scan. Recovery finishes that for every descriptor.
 *   - an extra hold that is linked but not counted, or claimed but not linked. The next to add one
 *     completes it.
 */
#include "alloc/hold.h"

#include "alloc/block.h"
#include "shm/segment.h"

/* The table's next entry is claimed, linked and counted in turn, and anyone may do the last two. */
static int add_extra(struct heap *heap, uint32_t descriptor)
{
    struct heap_header *header = heap->header;
    bool added = false;

    while (!added) {
        uint32_t count = atomic_load(&header->extra_count);
        struct extra_hold *extra = extra_at(heap, heap->first_extra + count);
        uint64_t link;
        int rc;

        if (count == heap->max_extras)
            return fail(SHOAL_ERR_LIMIT,
                        "domain '%s' has its limit of %u retained handles; raise its capacity",
                        heap->domain->name, count);
        rc = segment_grow_table(heap->domain, &header->extra_extent,
                                heap_offset_of(heap, extra_at(heap, heap->first_extra)),
                                ((uint64_t)count + 1) * sizeof(*extra));
        if (rc)
            return rc;
        added = cas64(&extra->link, 0, (uint64_t)descriptor << 32 | hold_next(heap, descriptor));
        link = atomic_load(&extra->link);
        cas32(&descriptor_at(heap, (uint32_t)(link >> 32))->extras, (uint32_t)link,
              heap->first_extra + count);
        cas32(&header->extra_count, count, count + 1);
    }
    return 0;
}

/* Goes once round the list, from where the last retain found room. Counts it if there is none. */
static hold_ref claim_extra(const struct heap *heap, uint32_t descriptor, uint32_t *length)
{
    uint32_t newest = hold_next(heap, descriptor), start, number;
    _Atomic uint32_t *rover;

    *length = 0;
    if (!newest)
        return 0;
    rover = &extra_at(heap, newest)->rover;
    start = load_relaxed(rover);
    number = start = start ? start : newest;
    do {
        uint64_t word = load_relaxed(&hold_at(heap, number)->word);
        hold_ref ref = word_state(word) == HOLD_NONE ? hold_claim(heap, number, word) : 0;

        if (ref) {
            if (number != start)
                store_relaxed(rover, number);
            return ref;
        }
        number = hold_next(heap, number);
        number = number ? number : newest;
        ++*length;
    } while (number != start);
    return 0;
}

static int install_extra(struct heap *heap, uint32_t descriptor, hold_ref *ref)
{
    uint32_t length;
    int rc;

    while (!(*ref = claim_extra(heap, descriptor, &length))) {
        if (length >= SHOAL_MAX_HOLDS - 1)
            return fail(SHOAL_ERR_LIMIT, "the tensor has its limit of %d handles", SHOAL_MAX_HOLDS);
        /* Growing by a share keeps the rounds that find no room few. */
        for (uint64_t more = clamp_u64(length / 4, 1, SHOAL_MAX_HOLDS - 1 - length); more; more--)
            if ((rc = add_extra(heap, descriptor)))
                return rc;
    }
    return 0;
}

static bool hold_is_live(const struct heap *heap, hold_ref ref)
{
    uint64_t word = atomic_load(&hold_at(heap, ref_number(ref))->word);

    return word_version(word) == ref_version(ref) && word_state(word) != HOLD_NONE;
}

static void mark_shared(struct descriptor *descriptor)
{
    uint32_t sharing = load_relaxed(&descriptor->sharing);

    while (!atomic_compare_exchange_weak(&descriptor->sharing, &sharing, (sharing + 2) | SHARED))
        continue;
}

int hold_retain(struct heap *heap, hold_ref source, hold_ref *ref)
{
    uint32_t descriptor = hold_descriptor(heap, ref_number(source));
    hold_ref made;
    int rc;

    if ((rc = install_extra(heap, descriptor, &made)))
        return rc;
    mark_shared(descriptor_at(heap, descriptor));
    /* If the source is still there, whoever ends it will see SHARED, and then this hold. */
    if (!hold_is_live(heap, source)) {
        hold_release(heap, made);
        return SHOAL_ERR_STALE;
    }
    *ref = made;
    return 0;
}

/* True if this call found no hold left and so made the block idle. */
static NOINLINE bool finish_sharing(const struct heap *heap, uint32_t descriptor, uint32_t sharing)
{
    for_each_hold(heap, descriptor, number)
        if (word_state(atomic_load(&hold_at(heap, number)->word)) != HOLD_NONE)
            return false;
    return cas32(&descriptor_at(heap, descriptor)->sharing, sharing, sharing + 1);
}

void hold_ended(struct heap *heap, uint32_t descriptor)
{
    uint32_t sharing = atomic_load(&descriptor_at(heap, descriptor)->sharing);

    if (likely(!(sharing & SHARED)) || finish_sharing(heap, descriptor, sharing))
        block_released(heap, descriptor);
}

bool hold_release(struct heap *heap, hold_ref ref)
{
    uint32_t descriptor = hold_descriptor(heap, ref_number(ref));

    /* Releases the holder's use of the data to whoever next finds the block idle. */
    if (!hold_end(hold_at(heap, ref_number(ref)),
                  hold_word(ref_version(ref), heap->self, HOLD_HELD)))
        return false;
    hold_ended(heap, descriptor);
    return true;
}

void hold_discard(struct heap *heap, hold_ref ref)
{
    hold_ref taken = hold_take(heap, ref);

    if (taken)
        hold_release(heap, taken);
}

bool hold_is_under_way(const struct heap *heap, hold_ref ref)
{
    uint64_t word = atomic_load(&hold_at(heap, ref_number(ref))->word);

    return word_state(word) != HOLD_NONE && word_version(word) - ref_version(ref) <= 1;
}

void hold_settle(const struct heap *heap, hold_ref ref, shoal_peer dead)
{
    _Atomic uint64_t *word = &hold_at(heap, ref_number(ref))->word;
    uint64_t offered = hold_word(ref_version(ref), dead, HOLD_OFFERED);

    if (atomic_load(word) == offered)
        cas64(word, offered, hold_word(ref_version(ref), 0, HOLD_QUEUED));
}

void holds_recover(struct heap *heap, shoal_peer dead, enum hold_state up_to)
{
    for_each_descriptor(heap, descriptor) {
        uint32_t sharing;

        for_each_hold(heap, descriptor, number) {
            uint64_t word = atomic_load(&hold_at(heap, number)->word);

            /* The word has the peer's generation too, so the slot's next owner is safe. */
            if (word_peer(word) == dead && word_state(word) <= up_to)
                hold_end(hold_at(heap, number), word);
        }
        sharing = atomic_load(&descriptor_at(heap, descriptor)->sharing);
        /* This may take the last step from under a live peer, which then leaves the rest to us. */
        if ((sharing & SHARED) && finish_sharing(heap, descriptor, sharing))
            block_released(heap, descriptor);
    }
}

uint64_t holds_count_mine(const struct heap *heap)
{
    uint64_t count = 0;

    for_each_descriptor(heap, descriptor) {
        for_each_hold(heap, descriptor, number) {
            uint64_t word = load_relaxed(&hold_at(heap, number)->word);

            count += word_state(word) == HOLD_HELD && word_peer(word) == heap->self;
        }
    }
    return count;
}
