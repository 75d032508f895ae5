/*
 * Saving and restoring a work queue.
 *
 * A restore marks the cursor, which stops fresh takes; voids every outstanding lease; puts the
 * pending positions into cells as RETURNED; and commits with the swap that sets the cursor and
 * clears the mark. A death in between leaves the mark, and the queue refuses takers until a restore
 * is finished. CLAIMED cells are left alone: their takers find the cursor changed, and try again.
 */
#include "ipc/workqueue/progress.h"

#include <stdlib.h>

#include "ipc/workqueue/leases.h"
#include "shm/lock.h"

static int ascending(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

    return (left > right) - (left < right);
}

int workqueue_save(const struct object *queue, struct workqueue_progress *progress)
{
    struct workqueue_header *header = queue->body;
    const struct workqueue_config *config = &header->config;
    struct cursor cursor = cursor_read(header);
    uint32_t used = leases_used(header);
    uint64_t *pending = malloc((used + 1) * sizeof(*pending));
    size_t count = 0;

    if (!pending)
        return fail_no_heap();
    lease_confirm(header, cursor.stamp);
    for (uint32_t index = 0; index < used; index++) {
        struct lease_view lease = lease_read(header, index);

        if (lease_is_outstanding(&lease) && lease.position < cursor.position)
            pending[count++] = lease.position;
    }
    if ((cursor.stamp & STAMP_RESTORING) ||
        stamp_era(cursor_read(header).stamp) != stamp_era(cursor.stamp)) {
        free(pending);
        return fail(SHOAL_ERR_BUSY, "work queue '%s' cannot be saved until its restore is finished",
                    queue->name);
    }
    qsort(pending, count, sizeof(*pending), ascending);
    *progress = (struct workqueue_progress){
        .count = config->count,
        .num_epochs = config->num_epochs,
        .seed = config->seed,
        .shuffle = config->shuffle,
        .window = config->window,
        .max_leases = config->max_leases,
        .cursor = cursor.position,
        .pending = pending,
        .pending_count = count,
    };
    return 0;
}

static bool makes_sense(const struct workqueue_progress *progress)
{
    uint64_t total;

    if (__builtin_mul_overflow(progress->count, progress->num_epochs, &total) || !total ||
        total >= SHOAL_MAX_POSITIONS || progress->cursor > total || !progress->max_leases ||
        progress->max_leases > SHOAL_MAX_LEASES || progress->pending_count > progress->max_leases)
        return false;
    for (size_t i = 0; i < progress->pending_count; i++)
        if (progress->pending[i] >= progress->cursor ||
            (i && progress->pending[i] <= progress->pending[i - 1]))
            return false;
    return true;
}

static int differs(const struct object *queue, const char *option, uint64_t saved, uint64_t actual)
{
    return fail(SHOAL_ERR_MISMATCH,
                "work queue '%s' has %s %" PRIu64 ", but was saved with %" PRIu64, queue->name,
                option, actual, saved);
}

int workqueue_verify(const struct object *queue, const struct workqueue_progress *progress)
{
    const struct workqueue_config *config;

    if (!makes_sense(progress))
        return fail(SHOAL_ERR_CORRUPT, "the saved state of a work queue contradicts itself");
    if (!queue)
        return 0;
    config = &((const struct workqueue_header *)queue->body)->config;
    if (progress->count != config->count)
        return differs(queue, "count", progress->count, config->count);
    if (progress->shuffle != config->shuffle)
        return differs(queue, "shuffle", progress->shuffle, config->shuffle);
    if (config->shuffle && progress->seed != config->seed)
        return differs(queue, "seed", progress->seed, config->seed);
    if (progress->num_epochs > config->num_epochs)
        return differs(queue, "num_epochs", progress->num_epochs, config->num_epochs);
    if (progress->pending_count > config->max_leases)
        return differs(queue, "max_leases", progress->max_leases, config->max_leases);
    return 0;
}

/* Returns the cursor as it leaves it, where it stays until the restore commits. */
static struct cursor close_cursor(struct workqueue_header *header)
{
    for (;;) {
        struct cursor cursor = cursor_read(header);
        uint64_t stamp = (stamp_era(cursor.stamp) | 1) << STAMP_ERA_SHIFT;

        lease_confirm(header, cursor.stamp);
        if (cas128(&header->cursor, cursor.position, cursor.stamp, cursor.position, stamp))
            return (struct cursor){cursor.position, stamp};
    }
}

static void void_leases(struct workqueue_header *header)
{
    for (uint32_t index = 0; index < leases_used(header); index++) {
        struct lease_view lease;

        do
            lease = lease_read(header, index);
        while (lease_is_outstanding(&lease) && !lease_move(header, &lease, 0, LEASE_FREE, 0));
    }
}

/* Only takers that were under way can be keeping cells, and only if they are stopped or dead. */
static int claim_cell(const struct object *queue, struct lease_view *lease)
{
    struct workqueue_header *header = queue->body;
    struct waiter waiter = waiter_for(queue->domain, SHOAL_WAIT_ADAPTIVE, queue->domain->timeout);
    int rc = 0;

    while (!rc && !lease_claim_cell(header, queue->heap->self, lease->index, lease))
        rc = object_wait(queue, &waiter, &header->changed,
                         (struct wait_reason){SHOAL_TIMED_OUT, "a free lease to restore into", 0});
    return rc;
}

static int put_back(const struct object *queue, const struct workqueue_progress *progress)
{
    struct workqueue_header *header = queue->body;
    struct lease_view lease = {0};
    int rc;

    for (size_t i = 0; i < progress->pending_count; i++) {
        if ((rc = claim_cell(queue, &lease)))
            return rc;
        store_release(&header->cells[lease.index].position, progress->pending[i]);
        lease.extra = load_relaxed(&header->cells[lease.index].extra);
        lease_move(header, &lease, 0, LEASE_RETURNED, 0);
    }
    return 0;
}

int workqueue_restore(const struct object *queue, const struct workqueue_progress *progress)
{
    struct workqueue_header *header = queue->body;
    struct cursor closed;
    int rc;

    if ((rc = workqueue_verify(queue, progress)) ||
        (rc = lock_acquire(queue->domain, &header->restore_lock, "a work queue's restore",
                           queue->domain->timeout)) < 0)
        return rc;
    atomic_store(&header->restorer, queue->heap->self);
    closed = close_cursor(header);
    void_leases(header);
    if ((rc = put_back(queue, progress))) {
        atomic_store(&header->restorer, 0);
    } else {
        leases_announce_return(header);
        cas128(&header->cursor, closed.position, closed.stamp, progress->cursor,
               closed.stamp + STAMP_RESTORING);
    }
    event_signal(&header->changed);
    lock_release(&header->restore_lock);
    return rc;
}
