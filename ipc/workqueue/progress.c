/*
 * Saving and restoring a work queue.
 *
 * An item only ever moves from the ring of appended items to a cell, so a save copies the ring,
 * then reads the cursor and forgets the copies that it has passed, then reads the cells.
 *
 * A restore marks the cursor, which stops takes and appends; voids every outstanding lease and
 * empties the ring; puts the pending items into cells and the ring; and commits with the swap that
 * sets the cursor and clears the mark. A death in between leaves the mark, and the queue refuses
 * its users until a restore is finished. CLAIMED cells are left alone: their takers find the cursor
 * changed, and try again.
 */
#include "ipc/workqueue/progress.h"

#include <stdlib.h>

#include "ipc/workqueue/appended.h"
#include "ipc/workqueue/workqueue.h"
#include "ipc/workqueue/works.h"
#include "shm/base/clock.h"
#include "shm/lock.h"

static int by_position(const void *a, const void *b)
{
    uint64_t left = ((const struct pending_item *)a)->position;
    uint64_t right = ((const struct pending_item *)b)->position;

    return (left > right) - (left < right);
}

/* A save under way. */
struct notes {
    struct workqueue_header *header;
    struct workqueue_progress progress;
    size_t text_room;
};

/* `text` is NULL unless the item was appended. */
static int note(struct notes *notes, struct pending_item item, const struct text *text)
{
    struct workqueue_progress *progress = &notes->progress;

    if (text) {
        item.offset = progress->text_bytes;
        item.size = text_size(text, &notes->header->config);
    }
    if (item.offset + item.size > notes->text_room) {
        char *texts = realloc(progress->texts, notes->text_room = 2 * (item.offset + item.size));

        if (!texts)
            return fail_no_heap();
        progress->texts = texts;
    }
    if (item.size)
        text_read(text, item.size, progress->texts + item.offset);
    progress->text_bytes += item.size;
    progress->pending[progress->pending_count++] = item;
    return 0;
}

/* Moves `front` on to a moment after the copying. */
static int note_ring(struct notes *notes, struct front *front)
{
    struct workqueue_progress *progress = &notes->progress;
    struct tail tail = appended_tail(notes->header, *front);
    uint64_t capacity = notes->header->config.append_capacity;
    int rc = 0;

    progress->sealed = tail.sealed;
    /* From the newest back, so that those which have been passed meanwhile come last. */
    for (uint64_t end = tail.position; !rc && end > front->head && tail.position - end < capacity;
         end--)
        rc = note(notes, (struct pending_item){.position = end - 1},
                  appended_find(notes->header, front->stamp, end - 1));
    *front = front_read(notes->header);
    while (progress->pending_count &&
           progress->pending[progress->pending_count - 1].position < front->head)
        progress->text_bytes -= progress->pending[--progress->pending_count].size;
    return rc;
}

static int note_cell(struct notes *notes, struct front front, uint32_t index)
{
    struct workqueue_progress *progress = &notes->progress;

    for (;;) {
        struct lease_view lease = lease_read(notes->header, index);
        enum lease_state state = control_state(lease.control);
        uint32_t attempts = lease_attempts(&lease);
        bool started = state == LEASE_HELD && !(lease.extra & ATTEMPTS_ENDED);
        bool under_way = attempts && (started || state == LEASE_RIDING);
        bool appended = lease.position >= progress->total;
        int rc;

        if (!lease_is_outstanding(&lease) ||
            !front_has_passed(front, progress->total, lease.position))
            return 0;
        rc = note(notes,
                  (struct pending_item){.position = lease.position,
                                        .failures = attempts - under_way,
                                        .set_aside = state == LEASE_ASIDE},
                  appended ? appended_cell_text(notes->header, index) : NULL);
        if (rc || !appended || lease_read(notes->header, index).control == lease.control)
            return rc;
        progress->text_bytes -= progress->pending[--progress->pending_count].size;
    }
}

static int note_all(struct notes *notes, const char *name)
{
    struct workqueue_header *header = notes->header;
    struct front first = front_read(header), front = first;
    int rc = note_ring(notes, &front);

    lease_confirm(header, front.stamp);
    for (uint32_t index = 0, used = leases_used(header); !rc && index < used; index++)
        rc = note_cell(notes, front, index);
    if (!rc && ((first.stamp & STAMP_RESTORING) || !front_holds(header, first)))
        return fail(SHOAL_ERR_BUSY, "work queue '%s' cannot be saved until its restore is finished",
                    name);
    notes->progress.cursor = min_u64(front.position, header->config.total);
    notes->progress.appended_taken = front.head - header->config.total;
    return rc;
}

int workqueue_save(const struct object *queue, struct workqueue_progress *progress)
{
    const struct workqueue_config *config = config_of(queue);
    size_t most = (size_t)config->cell_count + config->append_capacity;
    struct notes notes = {
        .header = queue->body,
        .progress = {.total = config->total, .pending = malloc(most * sizeof(struct pending_item))},
    };
    int rc = notes.progress.pending ? note_all(&notes, queue->name) : fail_no_heap();

    if (rc) {
        free(notes.progress.pending);
        free(notes.progress.texts);
        return rc;
    }
    *progress = notes.progress;
    qsort(progress->pending, progress->pending_count, sizeof(*progress->pending), by_position);
    return 0;
}

/* The items that belong in cells. Those that belong in the ring follow them. */
static size_t count_taken(const struct workqueue_progress *progress)
{
    size_t count = 0;

    while (count < progress->pending_count &&
           progress->pending[count].position < progress->total + progress->appended_taken)
        count++;
    return count;
}

static bool item_makes_sense(const struct workqueue_progress *progress,
                             const struct pending_item *item)
{
    bool appended = item->position >= progress->total;

    return (appended || item->position < progress->cursor) && item->failures <= PEER_MASK &&
           item->set_aside <= 1 && item->offset <= progress->text_bytes &&
           item->size <= progress->text_bytes - item->offset;
}

static bool makes_sense(const struct workqueue_config *config,
                        const struct workqueue_progress *progress)
{
    size_t taken = count_taken(progress), queued = progress->pending_count - taken;

    if (progress->total != config->total || progress->cursor > progress->total ||
        progress->appended_taken > (config->append_capacity ? POSITION_MASK - config->total : 0) ||
        taken > config->cell_count || queued > config->append_capacity)
        return false;
    for (size_t i = 0; i < progress->pending_count; i++) {
        const struct pending_item *item = &progress->pending[i];

        if (!item_makes_sense(progress, item) || item->size > config->append_size ||
            (i && item->position <= item[-1].position) ||
            (i >= taken &&
             item->position != progress->total + progress->appended_taken + (i - taken)))
            return false;
    }
    return true;
}

int workqueue_verify(const char *name, const shoal_workqueue_options *saved,
                     const struct workqueue_progress *progress)
{
    struct workqueue_config config;

    if (workqueue_plan(name, saved, &config) || !makes_sense(&config, progress))
        return fail(SHOAL_ERR_CORRUPT, "the saved state of work queue '%s' contradicts itself",
                    name);
    return 0;
}

int workqueue_continues(const struct object *queue, const shoal_workqueue_options *saved)
{
    const struct workqueue_config *config = config_of(queue);
    int rc;

    if ((rc = works_match_saved(queue, saved)) ||
        (rc = workqueue_match_saved(queue, "shuffle", saved->shuffle, config->shuffle)) ||
        (rc = workqueue_match_saved(queue, "seed", saved->seed, config->seed)) ||
        (rc = workqueue_match_saved(queue, "appendable", saved->appendable,
                                    config->append_capacity > 0)))
        return rc;
    if (saved->num_epochs <= config->num_epochs)
        return 0;
    return workqueue_match_saved(queue, "num_epochs", saved->num_epochs, config->num_epochs);
}

static int check_room(const struct object *queue, const char *what, uint64_t needed, uint64_t room,
                      const char *option)
{
    if (needed <= room)
        return 0;
    return fail(SHOAL_ERR_MISMATCH,
                "work queue '%s' was saved with %" PRIu64 " %s, but has room for %" PRIu64
                "; raise its %s",
                queue->name, needed, what, room, option);
}

int workqueue_has_room(const struct object *queue, const struct workqueue_progress *progress)
{
    const struct workqueue_config *config = config_of(queue);
    size_t taken = count_taken(progress), queued = progress->pending_count - taken;
    uint64_t longest = 0, aside = 0;
    int rc;

    for (size_t i = 0; i < progress->pending_count; i++) {
        longest = max_u64(longest, progress->pending[i].size);
        aside += progress->pending[i].set_aside;
    }
    if (progress->appended_taken + queued > POSITION_MASK - config->total)
        return fail(SHOAL_ERR_LIMIT, "work queue '%s' would pass its limit of 2^48 items",
                    queue->name);
    if ((rc = check_room(queue, aside ? "items leased or set aside" : "items leased", taken,
                         config->cell_count, "max_leases")) ||
        (rc = check_room(queue, "appended items waiting", queued, config->append_capacity,
                         "append_capacity")))
        return rc;
    return check_room(queue, "bytes in an appended item", longest, config->append_size,
                      "append_size");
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

/* A restore under way. */
struct refill {
    const struct object *queue;
    const struct workqueue_progress *progress;
    struct front front; /* as it will be */
    uint32_t next_cell;
};

static bool put_in_cell(struct refill *refill, const struct pending_item *item, uint64_t position,
                        const char *text)
{
    struct workqueue_header *header = refill->queue->body;
    struct lease_view lease;

    for (uint32_t tries = header->config.cell_count; tries; tries--) {
        uint32_t index = refill->next_cell++ % header->config.cell_count;

        if (!lease_claim_at(header, refill->queue->heap->self, index, &lease))
            continue;
        store_release(&header->cells[index].position, position); /* for lease_read() */
        if (position >= header->config.total)
            text_write(appended_cell_text(header, index), text, item->size);
        lease.extra = load_relaxed(&header->cells[index].extra);
        return lease_move(header, &lease, 0, item->set_aside ? LEASE_ASIDE : LEASE_RETURNED,
                          (uint32_t)item->failures);
    }
    return false;
}

static bool try_put_back(struct refill *refill, const struct pending_item *item)
{
    const struct workqueue_progress *progress = refill->progress;
    const char *text = item->size ? progress->texts + item->offset : "";
    uint64_t position = item->position;

    /* Appended items follow the last epoch, and there may be more epochs now. */
    if (position >= progress->total)
        position += config_of(refill->queue)->total - progress->total;
    if (position < refill->front.head)
        return put_in_cell(refill, item, position, text);
    return appended_refill(refill->queue, refill->front, position, text, item->size);
}

/* Only takes and appends that were under way can be in the way, if they are stopped or dead. */
static int put_back(struct refill *refill, const struct pending_item *item)
{
    const struct object *queue = refill->queue;
    struct workqueue_header *header = queue->body;
    struct waiter waiter = waiter_for(queue->domain, SHOAL_WAIT_ADAPTIVE, queue->domain->timeout);
    int rc = 0;

    while (!rc && !try_put_back(refill, item))
        rc = object_wait(queue, &waiter, &header->changed,
                         (struct wait_reason){SHOAL_TIMED_OUT, "room to restore into", 0});
    return rc;
}

static int refill_and_commit(const struct object *queue, const struct workqueue_progress *progress)
{
    struct workqueue_header *header = queue->body;
    struct cursor closed = close_cursor(header);
    struct front front = {progress->cursor, closed.stamp + STAMP_RESTORING,
                          header->config.total + progress->appended_taken};
    struct refill refill = {queue, progress, front, 0};
    int rc;

    void_leases(header);
    appended_wipe(header, front);
    for (size_t i = 0; i < progress->pending_count; i++)
        if ((rc = put_back(&refill, &progress->pending[i])))
            return rc;
    if (progress->sealed)
        appended_reseal(header, front,
                        front.head + progress->pending_count - count_taken(progress));
    atomic_store(&header->first_appended, front.head);
    store_relaxed(&header->began, clock_now());
    store_relaxed(&header->done_before, min_u64(front.position, header->config.total) +
                                            progress->appended_taken - count_taken(progress));
    leases_announce_return(header);
    cas128(&header->cursor, closed.position, closed.stamp, front.position, front.stamp);
    return 0;
}

int workqueue_restore(const struct object *queue, const struct workqueue_progress *progress)
{
    struct workqueue_header *header = queue->body;
    int rc = lock_acquire(queue->domain, &header->restore_lock, "a work queue's restore",
                          queue->domain->timeout);

    if (rc < 0)
        return rc;
    atomic_store(&header->restorer, queue->heap->self);
    if ((rc = refill_and_commit(queue, progress)))
        atomic_store(&header->restorer, 0);
    event_wake(&header->changed);
    event_signal(&header->room);
    lock_release(&header->restore_lock);
    return rc;
}

int workqueue_recreate(shoal_domain *domain, const char *name, const shoal_workqueue_options *saved,
                       const struct workqueue_progress *progress)
{
    struct object queue;
    int rc = object_open(domain, &workqueue_kind, name, SHOAL_CREATE, &queue);

    if (rc == OBJECT_CLAIMED && !(rc = workqueue_build(&queue, saved)) &&
        !(rc = refill_and_commit(&queue, progress)))
        object_publish(&queue);
    object_close(&queue);
    return rc;
}
