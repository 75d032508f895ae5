/*
 * Descriptors and their blocks.
 *
 * Layout: a table of descriptors that grows and never shrinks. One is vacant (owner 0), or has a
 * block: a piece of an arena's unit, or a run of units. The block stays with it from tensor to
 * tensor. Releasing a tensor only makes the block idle, and its owner finds it so in its warm
 * cache. A block is retired when its owner keeps too much warm, when the domain is full, or, once
 * the owner is gone and it is an ORPHAN, as soon as it is idle.
 *
 * Invariants: whoever gives a descriptor a block or takes it away has both the lock and the first
 * hold. So a cache that sees the incarnation that it knows, and then wins the hold, has the block
 * that it knows. Descriptors are the truth: the vacant list and each unit's count of blocks follow
 * from them.
 *
 * Installing and retiring each commit at the store to `owner`. A death under the lock leaves the
 * derived state wrong, and the next holder sweeps. It may also leave a first hold, on a vacant
 * descriptor too, which recovery ends like any other. A death after a release, before an idle
 * orphan is retired, is made good by the sweep in that peer's recovery.
 */
#include "alloc/block.h"

#include "alloc/arena.h"
#include "shm/base/clock.h"
#include "shm/lock.h"
#include "shm/segment.h"

/* A rescuer has its own work to get back to. One who is leaving has not, but must not hang. */
#define RESCUER_PATIENCE (2 * MILLISECOND)
#define LEAVER_PATIENCE SECOND

static void count_block(struct heap *heap, struct block block, int change)
{
    struct extent extent = block_units(block);

    for (struct unit *unit = &heap->units[extent.first]; extent.count--; unit++)
        store_relaxed(&unit->blocks, load_relaxed(&unit->blocks) + (uint32_t)change);
}

static void list_as_vacant(struct heap *heap, uint32_t number)
{
    store_relaxed(&descriptor_at(heap, number)->offset, load_relaxed(&heap->header->first_vacant));
    store_relaxed(&heap->header->first_vacant, number);
}

/* Takes the block away, if it is idle. */
static bool vacate(struct heap *heap, uint32_t number)
{
    struct descriptor *descriptor = descriptor_at(heap, number);
    uint64_t word = atomic_load(&descriptor->hold.word);
    hold_ref ref = block_is_idle(descriptor, word) ? hold_claim(heap, number, word) : 0;

    if (!ref)
        return false;
    store_relaxed(&descriptor->incarnation, load_relaxed(&descriptor->incarnation) + 1);
    in_program_order();
    store_relaxed(&descriptor->owner, 0);
    hold_release(heap, ref);
    return true;
}

static bool retire(struct heap *heap, uint32_t number)
{
    struct block block = block_of(descriptor_at(heap, number));

    if (!vacate(heap, number))
        return false;
    list_as_vacant(heap, number);
    count_block(heap, block, -1);
    if (unit_is_spent(&heap->units[block_units(block).first]))
        extent_free(heap, block_units(block));
    return true;
}

/* Orphans what `gone` owned, if it is not 0, and rebuilds all derived state. */
static void sweep(struct heap *heap, shoal_peer gone, bool after_death_in_lock)
{
    atomic_store(&heap->header->sweep_wanted, false);
    store_relaxed(&heap->header->first_vacant, 0);
    for (uint32_t index = 0; index < unit_count(heap); index++)
        store_relaxed(&heap->units[index].blocks, 0);
    for_each_descriptor(heap, number) {
        struct descriptor *descriptor = descriptor_at(heap, number);
        uint32_t owner = load_relaxed(&descriptor->owner);

        if (gone && owner == gone)
            atomic_store(&descriptor->owner, owner = ORPHAN); /* see block_released() */
        if (!owner || (owner == ORPHAN && vacate(heap, number)))
            list_as_vacant(heap, number);
        else
            count_block(heap, block_of(descriptor), 1);
    }
    /* After its blocks, so that an orphaned unit has only orphans in it, wherever this is cut. */
    in_program_order();
    for (uint32_t index = 0; gone && index < unit_count(heap); index++)
        if (load_relaxed(&heap->units[index].owner) == gone)
            store_relaxed(&heap->units[index].owner, ORPHAN);
    extents_recount(heap, after_death_in_lock);
}

int heap_lock(struct heap *heap, uint64_t timeout)
{
    int rc = lock_acquire(heap->domain, &heap->header->lock, "the arena's lock", timeout);

    if (rc < 0)
        return rc;
    if (rc == LOCK_INHERITED || atomic_load(&heap->header->sweep_wanted))
        sweep(heap, 0, rc == LOCK_INHERITED);
    return 0;
}

void heap_unlock(struct heap *heap)
{
    do {
        extents_cool(heap);
        lock_release(&heap->header->lock);
        /* A release that found the lock taken has left its work to us, or else to heap_tend(). */
    } while (atomic_load(&heap->header->sweep_wanted) && !heap_lock(heap, 0));
}

int block_prepare(struct heap *heap)
{
    struct heap_header *header = heap->header;
    uint32_t count = load_relaxed(&header->descriptor_count), number = descriptors_end(heap);
    int rc;

    if (load_relaxed(&header->first_vacant))
        return 0;
    if (count == heap->max_descriptors)
        return fail(SHOAL_ERR_NO_MEMORY,
                    "domain '%s' has its limit of %u tensors; release some or create it with a "
                    "larger capacity",
                    heap->domain->name, count);
    rc = segment_grow_table(heap->domain, &header->descriptor_extent,
                            heap_offset_of(heap, heap->holds),
                            (uint64_t)(number + DESCRIPTOR_STEP) * CACHE_LINE);
    if (rc)
        return rc;
    store_release(&header->descriptor_count, count + 1); /* pairs with descriptors_end() */
    list_as_vacant(heap, number);
    return 0;
}

hold_ref block_install(struct heap *heap, struct block block)
{
    uint32_t number = load_relaxed(&heap->header->first_vacant);
    struct descriptor *descriptor = descriptor_at(heap, number);
    hold_ref ref;

    /* Only one who died under the lock can hold a vacant descriptor, and only its rescuer race us.
     */
    while (!(ref = hold_claim(heap, number, atomic_load(&descriptor->hold.word))))
        continue;
    store_relaxed(&heap->header->first_vacant, (uint32_t)load_relaxed(&descriptor->offset));
    store_relaxed(&descriptor->offset, block.offset);
    store_relaxed(&descriptor->extent, block.extent);
    store_relaxed(&descriptor->place, (uint8_t)block.place);
    store_relaxed(&descriptor->dtype, 0);
    in_program_order();
    store_relaxed(&descriptor->owner, heap->self);
    count_block(heap, block, 1);
    return ref;
}

void blocks_evict(struct heap *heap, shoal_peer owner, bool large, uint64_t keep, uint64_t enough)
{
    uint64_t freed = 0;

    for_each_descriptor(heap, number) {
        struct descriptor *descriptor = descriptor_at(heap, number);
        uint32_t its_owner = load_relaxed(&descriptor->owner);
        struct block block = block_of(descriptor);
        uint64_t bytes = extent_bytes(block.extent);

        if (!its_owner || (owner && its_owner != owner) || extent_is_large(block.extent) != large ||
            !block_is_idle(descriptor, atomic_load(&descriptor->hold.word)))
            continue;
        if (bytes <= keep) {
            keep -= bytes;
        } else if (retire(heap, number)) {
            if (!large)
                arena_free(heap, block.place, block.extent, block.offset);
            if ((freed += bytes) >= enough)
                return;
        }
    }
}

int blocks_trim_small(struct heap *heap, enum trim trim, uint64_t timeout)
{
    int rc;

    if (timeout ? pthread_mutex_lock(&heap->mutex) : pthread_mutex_trylock(&heap->mutex))
        return SHOAL_TIMED_OUT;
    if (!(rc = heap_lock(heap, timeout))) {
        uint8_t asked = atomic_exchange(&heap->account->trim_wanted, TRIM_NONE);
        bool all = trim == TRIM_ALL || asked == TRIM_ALL;

        blocks_evict(heap, heap->self, false, all ? 0 : load_relaxed(&heap->account->warm_bytes),
                     UINT64_MAX);
        arenas_shed(heap);
        heap_unlock(heap);
    }
    pthread_mutex_unlock(&heap->mutex);
    return rc;
}

void account_ask_to_trim(struct account *account, enum trim trim)
{
    if (load_relaxed(&account->trim_wanted) < trim)
        store_relaxed(&account->trim_wanted, (uint8_t)trim);
}

static void trim_large(struct heap *heap, shoal_peer owner)
{
    struct account *account = account_of(heap, owner);

    store_relaxed(&account->released[true], 0);
    blocks_evict(heap, owner, true, load_relaxed(&account->warm_bytes), UINT64_MAX);
}

static void retire_orphan(struct heap *heap, uint32_t number)
{
    if (heap_lock(heap, 0)) {
        atomic_store(&heap->header->sweep_wanted, true);
        heap_tend(heap->domain);
        return;
    }
    if (load_relaxed(&descriptor_at(heap, number)->owner) == ORPHAN)
        retire(heap, number);
    heap_unlock(heap);
}

/*
 * A release never waits, so it only tries the lock. Counting what is idle would take a scan; one is
 * made each time that a quarter of the owner's allowance has been released.
 */
void block_released_slowly(struct heap *heap, uint32_t number)
{
    struct descriptor *descriptor = descriptor_at(heap, number);
    uint32_t owner = load_relaxed(&descriptor->owner), extent = load_relaxed(&descriptor->extent);
    struct account *account = account_of(heap, owner);
    bool large = extent_is_large(extent);
    uint64_t bytes = extent_bytes(extent);

    if (owner == ORPHAN) {
        retire_orphan(heap, number);
        return;
    }
    if (!owner || atomic_fetch_add(&account->released[large], bytes) + bytes <
                      max_u64(load_relaxed(&account->warm_bytes) / 4, UNIT_SIZE))
        return;
    if (!large) {
        store_relaxed(&account->released[false], 0);
        account_ask_to_trim(account, TRIM_EXCESS);
        if (owner == heap->self)
            blocks_trim_small(heap, TRIM_EXCESS, 0);
    } else if (!heap_lock(heap, 0)) {
        trim_large(heap, owner);
        heap_unlock(heap);
    }
}

/* Recovery ends holds without counting them as released. */
static void trim_the_watched(struct heap *heap)
{
    for (uint32_t slot = 0; slot < peer_slots_used(heap->domain); slot++) {
        struct account *account = &heap->header->accounts[slot];
        shoal_peer peer = peer_in_slot(heap->domain, slot);

        if (load_relaxed(&account->watched[false]))
            account_ask_to_trim(account, TRIM_EXCESS);
        if (peer && load_relaxed(&account->watched[true]))
            trim_large(heap, peer);
    }
}

int heap_sweep_peer(shoal_domain *domain, shoal_peer gone)
{
    struct heap *heap = heap_of(domain);
    int rc = heap_lock(
        heap, min_u64(gone == heap->self ? LEAVER_PATIENCE : RESCUER_PATIENCE, domain->timeout));

    if (rc)
        return rc;
    /* If another rescuer has finished, the account may be a newcomer's. */
    if (peer_registered(domain, gone)) {
        store_relaxed(&account_of(heap, gone)->reserved_units, 0);
        sweep(heap, gone, false);
        trim_the_watched(heap);
    }
    heap_unlock(heap);
    return 0;
}

void heap_tend(shoal_domain *domain)
{
    struct heap *heap = heap_of(domain);

    if (atomic_load(&heap->header->sweep_wanted) && !heap_lock(heap, 0))
        heap_unlock(heap);
    if (load_relaxed(&heap->account->trim_wanted))
        blocks_trim_small(heap, TRIM_EXCESS, 0);
}
