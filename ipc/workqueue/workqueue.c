/* The work queue's public calls. The protocol is in leases.h. */
#include <stdlib.h>

#include "ipc/workqueue/leases.h"
#include "shm/base/clock.h"
#include "shm/base/options.h"

#define DEFAULT_MAX_LEASES 4096

/* A taker that never has to wait still asks after leases that have been out for this long. */
#define OVERDUE (250 * MILLISECOND)
#define TAKES_PER_GLANCE 8 /* at the clock */

#define POSITION_BITS 48
#define POSITION_MASK (SHOAL_MAX_POSITIONS - 1)

struct shoal_workqueue {
    struct object object;
    shoal_wait_mode wait;
    bool never_wait_for_end;
    /* Hints, which threads may overwrite for each other. */
    _Atomic uint32_t next_cell;
    _Atomic uint64_t floor; /* {restores:16, a position before which all is acknowledged:48} */
    _Atomic uint64_t last_probe;
    _Atomic uint64_t last_glance;
    _Atomic uint64_t cursor_at_glance;
};

static int check_options(const shoal_workqueue_options *options)
{
    uint64_t total;

    if (__builtin_mul_overflow(options->count, max_u64(options->num_epochs, 1), &total) ||
        total >= SHOAL_MAX_POSITIONS)
        return fail(SHOAL_ERR_LIMIT,
                    "%" PRIu64 " items over %" PRIu64 " epochs reach a work queue's limit of 2^48",
                    options->count, options->num_epochs);
    if (options->max_leases > SHOAL_MAX_LEASES)
        return fail(SHOAL_ERR_LIMIT, "max_leases is at most %d, not %u", SHOAL_MAX_LEASES,
                    options->max_leases);
    return options_check_modes(options->mode, options->wait);
}

static int build(struct object *object, const shoal_workqueue_options *options)
{
    struct workqueue_config config = {
        .count = options->count,
        .num_epochs = max_u64(options->num_epochs, 1),
        .seed = options->shuffle ? options->seed : 0,
        .shuffle = options->shuffle,
        .window = options->window,
        .max_leases = options->max_leases ? options->max_leases : DEFAULT_MAX_LEASES,
    };
    uint64_t size = sizeof(struct workqueue_header) + config.max_leases * sizeof(struct lease_cell);
    int rc;

    if (!config.count)
        return fail(SHOAL_ERR_INVALID,
                    "work queue '%s' does not exist, and creating it needs a count", object->name);
    if ((rc = object_allocate(object, size, (shoal_placement){0})))
        return rc;
    ((struct workqueue_header *)object->body)->config = config;
    object_publish(object);
    return 0;
}

static int compare(const struct object *object, const shoal_workqueue_options *options)
{
    const struct workqueue_config *config =
        &((const struct workqueue_header *)object->body)->config;
    int rc;

    if ((rc = object_match(object, "count", options->count, config->count)) ||
        (rc = object_match(object, "num_epochs", options->num_epochs, config->num_epochs)) ||
        (rc = object_match(object, "shuffle", options->shuffle, config->shuffle)) ||
        (config->shuffle && (rc = object_match(object, "seed", options->seed, config->seed))) ||
        (rc = object_match(object, "window", options->window, config->window)))
        return rc;
    return object_match(object, "max_leases", options->max_leases, config->max_leases);
}

int shoal_workqueue_open(shoal_domain *domain, const char *name,
                         const shoal_workqueue_options *given, shoal_workqueue **opened)
{
    shoal_workqueue_options options;
    shoal_workqueue *queue;
    int rc;

    if (!opened)
        return fail_null("the output");
    if ((rc = options_read(&options, given)) || (rc = check_options(&options)))
        return rc;
    if (!(queue = calloc(1, sizeof(*queue))))
        return fail_no_heap();
    queue->wait = options.wait;
    queue->never_wait_for_end = options.never_wait_for_end;
    if ((rc = object_open(domain, &workqueue_kind, name, options.mode, &queue->object)) >= 0)
        rc = rc == OBJECT_CLAIMED ? build(&queue->object, &options)
                                  : compare(&queue->object, &options);
    if (rc) {
        shoal_workqueue_close(queue);
        return rc;
    }
    *opened = queue;
    return 0;
}

void shoal_workqueue_close(shoal_workqueue *queue)
{
    if (queue)
        object_close(&queue->object);
    free(queue);
}

int shoal_workqueue_describe(shoal_workqueue *queue, shoal_workqueue_info *out)
{
    const struct workqueue_config *config;
    struct lease_survey survey;
    shoal_workqueue_info info;
    int rc = object_enter(queue);

    if (rc)
        return rc;
    config = &((const struct workqueue_header *)queue->object.body)->config;
    survey = leases_survey(&queue->object);
    info = (shoal_workqueue_info){
        .count = config->count,
        .num_epochs = config->num_epochs,
        .waiting = config->count * config->num_epochs - survey.cursor.position + survey.returned,
        .leased = survey.outstanding - survey.returned,
        .acknowledged = survey.cursor.position - survey.outstanding,
    };
    return report_write(out, &info);
}

/* The oldest first, since a window may be waiting for it. */
static NOINLINE bool take_returned(shoal_workqueue *queue, struct lease_view *taken)
{
    struct workqueue_header *header = queue->object.body;

    for (;;) {
        uint64_t returns = atomic_load(&header->returns);

        taken->position = UINT64_MAX;
        for (uint32_t index = 0, used = leases_used(header); index < used; index++) {
            struct lease_view lease = lease_read(header, index);

            if (control_state(lease.control) == LEASE_RETURNED && lease.position < taken->position)
                *taken = lease;
        }
        if (taken->position == UINT64_MAX) {
            atomic_store(&header->returns_seen, returns);
            return false;
        }
        if (lease_move(header, taken, queue->object.heap->self, LEASE_HELD,
                       (uint32_t)min_u64(taken->extra + 1, PEER_MASK)))
            return true;
    }
}

static uint64_t floor_word(struct cursor cursor, uint64_t position)
{
    return cursor.stamp >> POSITION_BITS << POSITION_BITS | position;
}

static bool in_window(shoal_workqueue *queue, struct cursor cursor)
{
    uint32_t window = ((const struct workqueue_header *)queue->object.body)->config.window;
    uint64_t floor = load_relaxed(&queue->floor);
    struct lease_survey survey;

    if (!window || (floor == floor_word(cursor, floor & POSITION_MASK) &&
                    cursor.position < (floor & POSITION_MASK) + window))
        return true;
    survey = leases_survey(&queue->object);
    /* If a restore came in between, the swap that this permits will fail. */
    store_relaxed(&queue->floor, floor_word(cursor, survey.oldest));
    return cursor.position < survey.oldest + window;
}

static bool take_fresh(shoal_workqueue *queue, struct lease_view *taken)
{
    struct workqueue_header *header = queue->object.body;
    uint64_t total = header->config.count * header->config.num_epochs;
    bool claimed = false;

    for (;;) {
        struct cursor cursor = cursor_read(header);
        struct lease_cell *cell;
        uint64_t stamp;

        if (cursor.position == total || (cursor.stamp & STAMP_RESTORING) ||
            !in_window(queue, cursor))
            break;
        if (!claimed && !(claimed = lease_claim_cell(header, queue->object.heap->self,
                                                     load_relaxed(&queue->next_cell), taken)))
            break;
        cell = &header->cells[taken->index];
        /* Released for lease_read(). */
        store_release(&cell->position, taken->position = cursor.position);
        store_release(&cell->extra, taken->extra = 1);
        stamp = stamp_era(cursor.stamp) << STAMP_ERA_SHIFT |
                (uint64_t)control_ticket(taken->control) << 16 | (taken->index + 1);
        lease_confirm(header, cursor.stamp);
        if (cas128(&header->cursor, cursor.position, cursor.stamp, cursor.position + 1, stamp)) {
            lease_confirm(header, stamp);
            taken->control += LEASE_HELD - LEASE_CLAIMED;
            store_relaxed(&queue->next_cell, taken->index);
            return true;
        }
    }
    if (claimed) {
        lease_unclaim(header, taken);
        event_signal(&header->changed);
    }
    return false;
}

static bool try_take(shoal_workqueue *queue, struct lease_view *taken)
{
    struct workqueue_header *header = queue->object.body;

    if (unlikely(load_relaxed(&header->returns) != load_relaxed(&header->returns_seen)) &&
        !(cursor_read(header).stamp & STAMP_RESTORING) && take_returned(queue, taken))
        return true;
    return take_fresh(queue, taken);
}

/* Returns 0 if the caller is to wait, for `reason`, and 1 if it is to try again at once. */
static int diagnose(shoal_workqueue *queue, struct wait_reason *reason)
{
    struct workqueue_header *header = queue->object.body;
    struct lease_survey survey = leases_survey(&queue->object);

    if (stamp_era(cursor_read(header).stamp) != stamp_era(survey.cursor.stamp))
        return 1;
    if (survey.cursor.stamp & STAMP_RESTORING) {
        *reason = (struct wait_reason){SHOAL_EMPTY, "a restore", atomic_load(&header->restorer)};
        if (peer_registered(queue->object.domain, reason->peer))
            return 0;
        if (cursor_read(header).stamp != survey.cursor.stamp)
            return 1;
        return fail(SHOAL_ERR_PEER_DIED, "work queue '%s': a restore was cut short; repeat it",
                    queue->object.name);
    }
    if (survey.returned) {
        /* Whoever returned it may be stopped before saying so. */
        atomic_fetch_add(&header->returns, 1);
        return 1;
    }
    *reason = (struct wait_reason){SHOAL_EMPTY, "an acknowledgement", survey.oldest_holder};
    if (survey.cursor.position < header->config.count * header->config.num_epochs)
        return 0;
    if (!survey.outstanding)
        return SHOAL_END;
    return survey.mine || queue->never_wait_for_end ? SHOAL_DRAINED : 0;
}

static void probe(shoal_workqueue *queue)
{
    struct workqueue_header *header = queue->object.body;

    if (cursor_read(header).stamp & STAMP_RESTORING)
        peer_probe(queue->object.domain, atomic_load(&header->restorer));
    leases_probe(&queue->object, UINT64_MAX);
}

static NOINLINE int take_waiting(shoal_workqueue *queue, uint64_t timeout, struct lease_view *taken)
{
    struct workqueue_header *header = queue->object.body;
    struct waiter waiter = waiter_for(queue->object.domain, queue->wait, timeout);
    bool probed = false;

    waiter.last_probe = &queue->last_probe;
    do {
        struct wait_reason reason;
        int rc = diagnose(queue, &reason);

        /* A caller that never waits must still see the leases of the dead come back. */
        if (rc == SHOAL_DRAINED && !probed &&
            clock_due(&queue->last_probe, clock_now(), MILLISECOND))
            rc = WAIT_PROBE;
        else if (rc == 1)
            continue;
        else if (!rc)
            rc = object_wait(&queue->object, &waiter, &header->changed, reason);
        if (rc < 0)
            return rc;
        if (rc == WAIT_PROBE) {
            probe(queue);
            probed = true;
        }
    } while (!try_take(queue, taken));
    return 0;
}

static NOINLINE void ask_after_overdue(shoal_workqueue *queue, uint64_t position)
{
    if (clock_due(&queue->last_glance, clock_now(), OVERDUE))
        leases_probe(&queue->object, atomic_exchange(&queue->cursor_at_glance, position));
}

int shoal_workqueue_take(shoal_workqueue *queue, uint64_t timeout, shoal_lease *lease)
{
    struct lease_view taken;
    int rc = lease ? object_enter(queue) : fail_null("the output");

    if (rc || (!try_take(queue, &taken) && (rc = take_waiting(queue, timeout, &taken))))
        return rc;
    if (control_ticket(taken.control) % TAKES_PER_GLANCE == 0)
        ask_after_overdue(queue, taken.position);
    lease_hand_out(&queue->object, &taken, lease);
    return 0;
}

int shoal_workqueue_ack(shoal_workqueue *queue, const shoal_lease *lease)
{
    struct workqueue_header *header;
    struct lease_view view;
    int rc;

    if ((rc = object_enter(queue)) || (rc = lease_find(&queue->object, lease, &view)))
        return rc;
    header = queue->object.body;
    if (!cas64(&header->cells[view.index].control, view.control,
               lease_control(control_ticket(view.control), 0, LEASE_FREE)))
        return lease_refuse_stale();
    event_signal(&header->changed);
    return 0;
}

int shoal_workqueue_release(shoal_workqueue *queue, const shoal_lease *lease)
{
    struct lease_view view;
    int rc;

    if ((rc = object_enter(queue)) || (rc = lease_find(&queue->object, lease, &view)))
        return rc;
    return lease_return(queue->object.body, &view) ? 0 : lease_refuse_stale();
}

const struct object_kind workqueue_kind = {
    .id = KIND_WORKQUEUE,
    .name = "work queue",
    .layout = sizeof(struct workqueue_header) + sizeof(struct lease_cell),
    .recover = leases_recover,
    .check = leases_check,
};
