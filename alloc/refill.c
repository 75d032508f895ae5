#include "alloc/refill.h"

#include "alloc/arena.h"
#include "shm/base/options.h"
#include "shm/doze.h"

struct request {
    uint64_t bytes;
    int place;
    uint64_t evict; /* this much of anyone's idle large blocks first */
};

typedef int attempt(struct heap *heap, const struct request *request, hold_ref *ref);

/*
 * Returns with the lock, unless it fails. Evicted units keep their pages until the lock is
 * released, so the carve takes them over warm.
 */
static int lock_and_carve(struct heap *heap, const struct request *request, uint64_t bytes,
                          enum extent_use use, struct extent *extent)
{
    int rc = heap_lock(heap, heap->domain->timeout);

    if (rc)
        return rc;
    if (request->evict)
        blocks_evict(heap, 0, true, 0, request->evict);
    if (use == EXTENT_FOR_POOL && request->evict)
        extents_cool(heap);
    if ((use == EXTENT_FOR_BLOCK && (rc = block_prepare(heap))) ||
        (rc = extent_carve(heap, units_for(bytes), request->place, use, extent)))
        heap_unlock(heap);
    return rc;
}

static int give_up(struct heap *heap, struct extent extent, int status)
{
    extent_abandon(heap, extent);
    heap_tend(heap->domain);
    return status;
}

static int new_large(struct heap *heap, const struct request *request, hold_ref *ref)
{
    struct extent extent;
    int rc = lock_and_carve(heap, request, request->bytes, EXTENT_FOR_BLOCK, &extent);

    if (rc)
        return rc;
    *ref = block_install(heap, (struct block){extent.first * UNIT_SIZE, extent.count | EXTENT_LARGE,
                                              request->place});
    heap_unlock(heap);
    if ((rc = extent_back(heap, extent))) {
        block_disown(heap, *ref); /* no cache knows it yet */
        hold_release(heap, *ref);
    }
    return rc;
}

static int grow_arena(struct heap *heap, const struct request *request)
{
    struct extent extent;
    int rc = lock_and_carve(heap, request, UNIT_SIZE, EXTENT_FOR_ARENA, &extent);

    if (rc)
        return rc;
    heap_unlock(heap);
    if ((rc = extent_back(heap, extent)) || (rc = arena_feed(heap, request->place, extent.first)))
        return give_up(heap, extent, rc);
    return 0;
}

static int describe_small(struct heap *heap, struct block block, hold_ref *ref)
{
    int rc = heap_lock(heap, heap->domain->timeout);

    if (rc)
        return rc;
    if (!(rc = block_prepare(heap)))
        *ref = block_install(heap, block);
    heap_unlock(heap);
    return rc;
}

static int new_small(struct heap *heap, const struct request *request, hold_ref *ref)
{
    struct block block = {0, (uint32_t)size_class_bytes(size_class(request->bytes)),
                          request->place};
    int rc;

    pthread_mutex_lock(&heap->mutex);
    while ((rc = arena_alloc(heap, block.place, block.extent, &block.offset)) == ARENA_HUNGRY)
        if ((rc = grow_arena(heap, request)))
            break;
    if (!rc && (rc = describe_small(heap, block, ref)))
        arena_free(heap, block.place, block.extent, block.offset);
    pthread_mutex_unlock(&heap->mutex);
    return rc;
}

static void ask_all_to_trim(struct heap *heap)
{
    bool is_news = false;

    for (uint32_t slot = 0; slot < peer_slots_used(heap->domain); slot++) {
        struct account *account = &heap->header->accounts[slot];

        is_news |= account != heap->account && load_relaxed(&account->trim_wanted) != TRIM_ALL;
        account_ask_to_trim(account, TRIM_ALL);
    }
    if (is_news)
        doze_rouse_all(heap->domain);
}

/* Each round gives up more of what is warm. */
static int persist(struct heap *heap, attempt *once, uint64_t bytes, int place, hold_ref *ref)
{
    struct request request = {.bytes = bytes, .place = place};
    int rc;

    if (bytes > heap->domain->capacity)
        return fail(
            SHOAL_ERR_NO_MEMORY,
            "domain '%s': %s is more than its whole capacity of %s; create it with a larger "
            "one",
            heap->domain->name, size_text(bytes).text, size_text(heap->domain->capacity).text);
    if ((rc = once(heap, &request, ref)) != SHOAL_ERR_NO_MEMORY)
        return rc;

    peer_sweep(heap->domain);
    request.evict = max_u64(bytes, 1);
    if ((rc = once(heap, &request, ref)) != SHOAL_ERR_NO_MEMORY)
        return rc;

    ask_all_to_trim(heap);
    request.evict = UINT64_MAX;
    if ((rc = blocks_trim_small(heap, TRIM_ALL, heap->domain->timeout)))
        return rc;
    return once(heap, &request, ref);
}

int refill(struct heap *heap, uint64_t bytes, int place, hold_ref *ref)
{
    return persist(heap, bytes > LARGEST_SMALL ? new_large : new_small, bytes, place, ref);
}

static void set_reservation(struct heap *heap, uint32_t units)
{
    _Atomic uint32_t *mine = &heap->account->reserved_units, *total = &heap->header->reserved_units;

    store_relaxed(total, load_relaxed(total) - load_relaxed(mine) + units);
    store_relaxed(mine, units);
}

static int set_aside(struct heap *heap, const struct request *request, hold_ref *unused)
{
    struct extent extent;
    int rc = lock_and_carve(heap, request, request->bytes, EXTENT_FOR_POOL, &extent);

    (void)unused;
    if (rc)
        return rc;
    heap_unlock(heap);
    if ((rc = extent_back(heap, extent)) || (rc = heap_lock(heap, heap->domain->timeout)))
        return give_up(heap, extent, rc);
    set_reservation(heap, (uint32_t)min_u64(load_relaxed(&heap->account->reserved_units) +
                                                (uint64_t)extent.count,
                                            heap->capacity_units));
    extent_free(heap, extent);
    heap_unlock(heap);
    return 0;
}

int shoal_arena_reserve(shoal_domain *domain, uint64_t bytes, const shoal_tensor_options *given)
{
    shoal_tensor_options options;
    struct heap *heap;
    int rc, place;

    if ((rc = domain_enter(domain)) || (rc = options_read(&options, given)))
        return rc;
    if ((place = numa_resolve(options.placement)) < 0)
        return place;
    heap = heap_of(domain);
    /* The lock keeps units from being punched meanwhile, which mapping them would undo. */
    if ((bytes && (rc = persist(heap, set_aside, bytes, place, NULL))) ||
        (rc = heap_lock(heap, domain->timeout)))
        return rc;
    extents_populate(heap);
    heap_unlock(heap);
    return 0;
}

int shoal_arena_trim(shoal_domain *domain)
{
    struct heap *heap;
    int rc = domain_enter(domain);

    if (rc)
        return rc;
    heap = heap_of(domain);
    if ((rc = blocks_trim_small(heap, TRIM_ALL, domain->timeout)) ||
        (rc = heap_lock(heap, domain->timeout)))
        return rc;
    set_reservation(heap, 0);
    blocks_evict(heap, heap->self, true, 0, UINT64_MAX);
    heap_unlock(heap);
    return 0;
}
