/*
 * Taking ahead. What a prefetcher keeps are ordinary leases, so deaths and saves need know nothing
 * of it. Their attempt is counted only when they are handed out, with one swap on the cell.
 */
#include <stdlib.h>

#include "ipc/workqueue/workqueue.h"

struct shoal_prefetcher {
    shoal_workqueue *queue;
    uint32_t depth;
    uint32_t first;
    uint32_t count;
    shoal_lease leases[];
};

static shoal_lease *lease_at(shoal_prefetcher *prefetcher, uint32_t skip)
{
    return &prefetcher->leases[(prefetcher->first + skip) % prefetcher->depth];
}

static int enter(const shoal_prefetcher *prefetcher, const void *output)
{
    if (!output)
        return fail_null("the output");
    return object_enter(prefetcher ? prefetcher->queue : NULL);
}

int shoal_prefetcher_open(shoal_workqueue *queue, uint32_t depth, shoal_prefetcher **opened)
{
    shoal_prefetcher *prefetcher;
    int rc = opened ? object_enter(queue) : fail_null("the output");

    if (rc)
        return rc;
    if (!depth || depth > SHOAL_MAX_LEASES)
        return fail(depth ? SHOAL_ERR_LIMIT : SHOAL_ERR_INVALID,
                    "a prefetcher's depth is from 1 to %d, not %u", SHOAL_MAX_LEASES, depth);
    if (!(prefetcher = calloc(1, sizeof(*prefetcher) + depth * sizeof(shoal_lease))))
        return fail_no_heap();
    prefetcher->queue = queue;
    prefetcher->depth = depth;
    *opened = prefetcher;
    return 0;
}

void shoal_prefetcher_close(shoal_prefetcher *prefetcher)
{
    if (prefetcher && !prefetcher->queue->object.domain->forked) {
        for (uint32_t skip = 0; skip < prefetcher->count; skip++) {
            const struct object *queue = &prefetcher->queue->object;
            struct lease_view view;

            if (!lease_find(queue, lease_at(prefetcher, skip), &view))
                lease_return(queue->body, &view);
        }
    }
    free(prefetcher);
}

/* False if a restore has voided the lease. */
static bool start(const struct object *queue, const shoal_lease *lease)
{
    struct workqueue_header *header = queue->body;
    struct lease_view view;

    return !lease_find(queue, lease, &view) &&
           cas128(&header->cells[view.index].control, view.control, view.extra, view.control,
                  lease->attempt);
}

static bool start_next(shoal_prefetcher *prefetcher, shoal_lease *lease)
{
    while (prefetcher->count) {
        const shoal_lease *next = lease_at(prefetcher, 0);

        prefetcher->first = (prefetcher->first + 1) % prefetcher->depth;
        prefetcher->count--;
        if (start(&prefetcher->queue->object, next)) {
            *lease = *next;
            return true;
        }
    }
    return false;
}

static void top_up(shoal_prefetcher *prefetcher)
{
    while (prefetcher->count < prefetcher->depth) {
        shoal_lease *lease = lease_at(prefetcher, prefetcher->count);

        if (!workqueue_try_take(prefetcher->queue, TAKE_AHEAD, false, lease))
            return;
        lease->attempt = min_u64(lease->attempt + 1, PEER_MASK);
        prefetcher->count++;
    }
}

int shoal_prefetcher_take(shoal_prefetcher *prefetcher, uint64_t timeout, shoal_lease *lease)
{
    int rc = enter(prefetcher, lease);

    if (rc || (!start_next(prefetcher, lease) &&
               (rc = shoal_workqueue_take(prefetcher->queue, timeout, lease))))
        return rc;
    top_up(prefetcher);
    return 0;
}

int shoal_prefetcher_peek(shoal_prefetcher *prefetcher, uint32_t skip, shoal_lease *lease)
{
    int rc = enter(prefetcher, lease);

    if (rc)
        return rc;
    if (skip >= prefetcher->count)
        return SHOAL_EMPTY;
    *lease = *lease_at(prefetcher, skip);
    return 0;
}
