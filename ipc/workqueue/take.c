/* Taking and finishing leases. The protocol is in leases.h. */
#include "ipc/workqueue/appended.h"
#include "ipc/workqueue/workqueue.h"
#include "shm/base/clock.h"

/* A taker that never has to wait still asks after leases that have been out for this long. */
#define OVERDUE (250 * MILLISECOND)
#define TAKES_PER_GLANCE 8 /* at the clock */

/*
 * Takers that fight over the cursor's line each go many times slower than one that has it alone. So
 * one that loses a race pauses: for a microsecond, and longer only if it goes on losing.
 */
#define FIRST_PAUSES 64
#define MOST_PAUSES 8192

/* The oldest first, since a window may be waiting for it. */
static NOINLINE bool take_returned(shoal_workqueue *queue, enum take_for purpose,
                                   struct lease_view *taken)
{
    struct workqueue_header *header = queue->object.body;

    while (returned_next(&queue->returned, header, taken)) {
        uint32_t attempts = (uint32_t)min_u64(taken->extra + purpose, PEER_MASK);

        if (lease_move(header, taken, queue->object.heap->self, LEASE_HELD,
                       purpose == TAKE_AHEAD ? attempts | ATTEMPTS_ENDED : attempts))
            return true;
    }
    return false;
}

/* Counts what can take the oldest unacknowledged position back, in a floor's upper bits. */
HOT_INLINE uint64_t setbacks(const struct workqueue_header *header, struct cursor cursor)
{
    return ((cursor.stamp >> POSITION_BITS) + atomic_load(&header->revivals)) << POSITION_BITS;
}

HOT_INLINE bool in_window(shoal_workqueue *queue, struct cursor cursor)
{
    uint32_t window = config_of(&queue->object)->window;
    uint64_t floor = load_relaxed(&queue->floor);
    struct lease_survey survey;
    uint64_t next = cursor.position, tag;

    if (!window)
        return true;
    if (next >= config_of(&queue->object)->total)
        next = cursor_head(queue->object.body, cursor);
    tag = setbacks(queue->object.body, cursor);
    if ((floor & ~POSITION_MASK) == tag && next < (floor & POSITION_MASK) + window)
        return true;
    survey = leases_survey(&queue->object);
    /* If a restore came in between, the swap that this permits will fail. */
    store_relaxed(&queue->floor, tag | survey.oldest);
    return next < survey.oldest + window;
}

/* Makes a CLAIMED cell the lease on `taken->position`, unless the cursor has moved. */
HOT_INLINE bool commit_take(struct workqueue_header *header, struct cursor cursor,
                            struct lease_view *taken)
{
    uint64_t stamp = stamp_era(cursor.stamp) << STAMP_ERA_SHIFT | stamp_naming(taken);

    /* Released for lease_read(). */
    store_release(&header->cells[taken->index].position, taken->position);
    store_release(&header->cells[taken->index].extra, taken->extra);
    lease_confirm(header, cursor.stamp);
    if (!cas128(&header->cursor, cursor.position, cursor.stamp, taken->position + 1, stamp))
        return false;
    taken->control += LEASE_HELD - LEASE_CLAIMED;
    return true;
}

static NOINLINE bool commit_appended(struct workqueue_header *header, struct cursor cursor,
                                     struct lease_view *taken)
{
    taken->position = cursor_head(header, cursor);
    if (!appended_copy_to_cell(header, cursor.stamp, taken->position, taken->index) ||
        !commit_take(header, cursor, taken))
        return false;
    event_signal(&header->room);
    return true;
}

/* A slot that has been reused is no sign that the ring is empty. */
static NOINLINE bool may_have_appended(struct workqueue_header *header, struct cursor cursor)
{
    return appended_find(header, cursor.stamp, cursor_head(header, cursor)) ||
           atomic_load(&header->cursor) != cursor.position;
}

/* 0, SHOAL_EMPTY, or TRY_AGAIN if a restore has come in since `cursor` was read. */
HOT_INLINE int take_fresh(shoal_workqueue *queue, enum take_for purpose, struct cursor cursor,
                          struct lease_view *taken)
{
    struct workqueue_header *header = queue->object.body;
    uint64_t era = stamp_era(cursor.stamp), pauses = FIRST_PAUSES;
    bool claimed = false;

    for (; stamp_era(cursor.stamp) == era; cursor = cursor_read(header)) {
        bool listed = likely(cursor.position < header->config.total);

        if ((!listed && !may_have_appended(header, cursor)) || !in_window(queue, cursor))
            break;
        if (!claimed && !(claimed = lease_claim_cell(header, queue->object.heap->self,
                                                     load_relaxed(&queue->next_cell), taken)))
            break;
        taken->position = cursor.position;
        taken->extra = purpose;
        if (listed ? commit_take(header, cursor, taken) : commit_appended(header, cursor, taken)) {
            store_relaxed(&queue->next_cell, taken->index);
            return 0;
        }
        cpu_back_off(pauses);
        pauses = min_u64(8 * pauses, MOST_PAUSES);
    }
    if (claimed) {
        lease_unclaim(header, taken);
        event_signal_in_order(&header->changed);
    }
    return stamp_era(cursor.stamp) == era ? SHOAL_EMPTY : TRY_AGAIN;
}

HOT_INLINE bool try_take(shoal_workqueue *queue, enum take_for purpose, bool fresh_only,
                         struct lease_view *taken)
{
    struct workqueue_header *header = queue->object.body;
    int rc;

    do {
        /* Read first, so that what a restore before it has put back is seen. */
        struct cursor cursor = cursor_read(header);

        if (unlikely(cursor.stamp & STAMP_RESTORING))
            return false;
        if (unlikely(has_returns(header)) && (fresh_only || take_returned(queue, purpose, taken)))
            return !fresh_only;
        rc = take_fresh(queue, purpose, cursor, taken);
    } while (unlikely(rc == TRY_AGAIN));
    return !rc;
}

int workqueue_find_restorer(const struct object *queue, struct front front, shoal_peer *restorer)
{
    const struct workqueue_header *header = queue->body;

    *restorer = atomic_load(&header->restorer);
    if (peer_registered(queue->domain, *restorer) || !front_holds(header, front) ||
        atomic_load(&header->restorer) != *restorer)
        return 0;
    return fail(SHOAL_ERR_PEER_DIED, "work queue '%s': a restore was cut short; repeat it",
                queue->name);
}

/* Returns 0 if the caller is to wait, for `reason`, and tells the waiter what could end that. */
static int diagnose(shoal_workqueue *queue, struct wait_reason *reason, struct waiter *waiter)
{
    struct workqueue_header *header = queue->object.body;
    struct lease_survey survey = leases_survey(&queue->object);
    enum supply supply = survey.front.position < header->config.total
                             ? SUPPLY_READY
                             : appended_supply(header, survey.front);

    waiter->last_probe = &queue->last_probe;
    /* A taker that can be told SHOAL_DRAINED waits for more than the others do. */
    waiter->topic = survey.mine || queue->never_wait_for_end ? 0 : SOLE_TOPIC;
    if (!front_holds(header, survey.front))
        return TRY_AGAIN;
    if (survey.front.stamp & STAMP_RESTORING) {
        *reason = (struct wait_reason){SHOAL_EMPTY, "a restore", 0};
        return workqueue_find_restorer(&queue->object, survey.front, &reason->peer);
    }
    if (survey.returned) {
        /* Whoever returned it may be stopped before saying so. */
        atomic_fetch_add(&header->returns, 1);
        return TRY_AGAIN;
    }
    if (supply == SUPPLY_AWAITED) {
        *reason = (struct wait_reason){SHOAL_EMPTY, "an append or the seal", 0};
        if (!survey.outstanding)
            waiter->last_probe = NULL;
        return 0;
    }
    *reason = (struct wait_reason){SHOAL_EMPTY, "an acknowledgement", survey.oldest_holder};
    if (supply == SUPPLY_READY && survey.set_aside == header->config.cell_count)
        return fail(SHOAL_ERR_LIMIT,
                    "work queue '%s' has its limit of %u items set aside; list them, and "
                    "acknowledge or release some",
                    queue->object.name, survey.set_aside);
    if (supply == SUPPLY_READY)
        return 0;
    if (survey.outstanding)
        return survey.mine || queue->never_wait_for_end ? SHOAL_DRAINED : 0;
    if (header->config.num_epochs == SHOAL_ENDLESS)
        return fail(SHOAL_ERR_LIMIT, "endless work queue '%s' has reached its limit of 2^48 items",
                    queue->object.name);
    return SHOAL_END;
}

static void probe(shoal_workqueue *queue)
{
    struct workqueue_header *header = queue->object.body;

    if (cursor_read(header).stamp & STAMP_RESTORING)
        peer_probe(queue->object.domain, atomic_load(&header->restorer));
    leases_probe(&queue->object, UINT64_MAX);
}

static int await_take(shoal_workqueue *queue, struct waiter *waiter, struct lease_view *taken)
{
    struct workqueue_header *header = queue->object.body;
    bool probed = false;

    do {
        struct wait_reason reason;
        int rc = diagnose(queue, &reason, waiter);

        /* A caller that never waits must still see the leases of the dead come back. */
        if (rc == SHOAL_DRAINED && !probed &&
            clock_due(&queue->last_probe, clock_now(), MILLISECOND))
            rc = WAIT_PROBE;
        else if (rc == TRY_AGAIN)
            continue;
        else if (!rc)
            rc = object_wait(&queue->object, waiter, &header->changed, reason);
        if (rc < 0)
            return rc;
        if (rc == WAIT_PROBE) {
            probe(queue);
            probed = true;
        }
    } while (!try_take(queue, TAKE_TO_START, false, taken));
    return 0;
}

static NOINLINE int take_waiting(shoal_workqueue *queue, uint64_t timeout, struct lease_view *taken)
{
    struct waiter waiter = waiter_for(queue->object.domain, queue->wait, timeout);
    int rc = await_take(queue, &waiter, taken);

    if (wait_leave(&waiter) && (rc || workqueue_can_take(queue)))
        wait_pass_baton(&waiter);
    return rc;
}

static bool can_take_fresh(shoal_workqueue *queue)
{
    struct workqueue_header *header = queue->object.body;
    struct cursor cursor = cursor_read(header);
    struct lease_survey survey;

    if ((cursor.stamp & STAMP_RESTORING) ||
        (cursor.position >= header->config.total && !may_have_appended(header, cursor)) ||
        !in_window(queue, cursor))
        return false;
    survey = leases_survey(&queue->object);
    return survey.outstanding < header->config.max_leases &&
           survey.outstanding + survey.set_aside < header->config.cell_count;
}

bool workqueue_can_take(shoal_workqueue *queue)
{
    struct wait_reason reason;
    int rc;

    if (can_take_fresh(queue))
        return true;
    if (clock_due(&queue->last_probe, clock_now(), OVERDUE))
        probe(queue);
    rc = diagnose(queue, &reason, &(struct waiter){0});
    return rc && (rc != SHOAL_DRAINED || queue->never_wait_for_end);
}

static NOINLINE void ask_after_overdue(shoal_workqueue *queue, uint64_t position)
{
    if (clock_due(&queue->last_glance, clock_roughly(), OVERDUE))
        leases_probe(&queue->object, atomic_exchange(&queue->cursor_at_glance, position));
}

HOT_INLINE void hand_out(shoal_workqueue *queue, const struct lease_view *taken, shoal_lease *lease)
{
    uint32_t takes = load_relaxed(&queue->takes) + 1;

    store_relaxed(&queue->takes, takes);
    if (takes % TAKES_PER_GLANCE == 0)
        ask_after_overdue(queue, taken->position);
    lease_hand_out(&queue->object, taken, lease);
}

bool workqueue_try_take(shoal_workqueue *queue, enum take_for purpose, bool fresh_only,
                        shoal_lease *lease)
{
    struct lease_view taken;

    if (!try_take(queue, purpose, fresh_only, &taken))
        return false;
    hand_out(queue, &taken, lease);
    return true;
}

int shoal_workqueue_take(shoal_workqueue *queue, uint64_t timeout, shoal_lease *lease)
{
    struct lease_view taken;
    int rc = lease ? object_enter(queue) : fail_null("the output");

    if (rc || (!try_take(queue, TAKE_TO_START, false, &taken) &&
               (rc = take_waiting(queue, timeout, &taken))))
        return rc;
    hand_out(queue, &taken, lease);
    return 0;
}

int shoal_workqueue_take_burst(shoal_workqueue *queue, size_t count, uint64_t timeout,
                               shoal_lease *leases, size_t *taken)
{
    size_t done = 1;
    bool capped;
    int rc;

    if (!taken)
        return fail_null("the output");
    if (!count)
        return fail(SHOAL_ERR_INVALID, "a burst takes at least one item");
    if ((rc = shoal_workqueue_take(queue, timeout, leases)))
        return rc;
    capped = config_of(&queue->object)->max_attempts;
    if (!capped || leases[0].attempt == 1)
        while (done < count && workqueue_try_take(queue, TAKE_TO_START, capped, &leases[done]))
            done++;
    *taken = done;
    return 0;
}

int shoal_workqueue_ack(shoal_workqueue *queue, const shoal_lease *lease)
{
    int rc = object_enter(queue);

    return rc ? rc : lease_acknowledge(&queue->object, lease);
}

int shoal_workqueue_release(shoal_workqueue *queue, const shoal_lease *lease)
{
    struct lease_view view;
    int rc;

    if ((rc = object_enter(queue)) || (rc = lease_find(&queue->object, lease, &view)))
        return rc;
    return lease_return(queue->object.body, &view) ? 0 : lease_refuse_stale();
}

static int finish_each(shoal_workqueue *queue, const shoal_lease *leases, size_t count,
                       int (*finish)(shoal_workqueue *, const shoal_lease *))
{
    int failure = object_enter(queue);

    if (failure)
        return failure;
    if (count && !leases)
        return fail_null("the array of leases");
    for (size_t i = 0; i < count; i++) {
        int rc = finish(queue, &leases[i]);

        failure = rc ? rc : failure;
    }
    return failure;
}

int shoal_workqueue_ack_burst(shoal_workqueue *queue, const shoal_lease *leases, size_t count)
{
    return finish_each(queue, leases, count, shoal_workqueue_ack);
}

int shoal_workqueue_release_burst(shoal_workqueue *queue, const shoal_lease *leases, size_t count)
{
    return finish_each(queue, leases, count, shoal_workqueue_release);
}

int shoal_workqueue_list_set_aside(shoal_workqueue *queue, size_t room, shoal_lease *leases,
                                   size_t *listed)
{
    size_t count = 0;
    int rc = listed && (leases || !room) ? object_enter(queue) : fail_null("the output");

    if (rc)
        return rc;
    for (uint32_t index = 0; count < room && index < leases_used(queue->object.body); index++) {
        struct lease_view lease = lease_read(queue->object.body, index);

        if (control_state(lease.control) == LEASE_ASIDE)
            lease_hand_out(&queue->object, &lease, &leases[count++]);
    }
    *listed = count;
    return 0;
}
