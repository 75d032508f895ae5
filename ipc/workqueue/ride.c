/* Boarding, turning back and alighting each commit with one swap on the cell; see leases.h. */
#include "ipc/workqueue/ride.h"

#include "ipc/workqueue/leases.h"

static int board(struct ride *ride, const shoal_lease *lease, hold_ref message)
{
    struct workqueue_header *header = ride->queue.body;
    struct lease_view held;
    int rc = lease_find(&ride->queue, lease, &held);

    if (rc)
        return rc;
    if (!cas128(&header->cells[held.index].control, held.control, held.extra,
                lease_control(control_ticket(held.control), held.extra & PEER_MASK, LEASE_RIDING),
                message))
        return lease_refuse_stale();
    ride->route = (uint64_t)ride->queue.id.index << 32 | (held.index + 1);
    return 0;
}

static int pin_queue_of(shoal_domain *domain, const shoal_lease *lease, struct object *queue)
{
    int rc = object_pin(domain, &workqueue_kind, (uint32_t)lease->opaque[0], queue);

    if (rc == SHOAL_ERR_NOT_FOUND)
        return fail(SHOAL_ERR_STALE, "the lease is of no work queue in domain '%s'", domain->name);
    return rc;
}

int ride_board(shoal_domain *domain, const shoal_lease *lease, hold_ref message, struct ride *ride)
{
    int rc = pin_queue_of(domain, lease, &ride->queue);

    if (!rc && (rc = board(ride, lease, message)))
        object_unpin(&ride->queue);
    return rc;
}

int shoal_lease_release(shoal_domain *domain, const shoal_lease *lease)
{
    struct lease_view view;
    struct object queue;
    int rc;

    if (!lease)
        return fail_null("the lease");
    if ((rc = domain_enter(domain)) || (rc = pin_queue_of(domain, lease, &queue)))
        return rc;
    if (!(rc = lease_find(&queue, lease, &view)) && !lease_return(queue.body, &view))
        rc = lease_refuse_stale();
    object_unpin(&queue);
    return rc;
}

/* False if the cell has gone on to something else. */
static bool find_rider(const struct object *queue, uint64_t route, hold_ref message,
                       struct lease_view *lease)
{
    const struct workqueue_header *header = queue->body;
    uint32_t index = (uint32_t)route - 1;

    if (index >= header->config.cell_count)
        return false;
    *lease = lease_read(header, index);
    return control_state(lease->control) == LEASE_RIDING && lease->extra == message;
}

void ride_finish(struct ride *ride, const shoal_lease *lease, hold_ref message, bool sent)
{
    struct workqueue_header *header = ride->queue.body;
    struct lease_view rider;

    /* The ticket has not changed, so the caller's struct is good again. */
    if (!sent && find_rider(&ride->queue, ride->route, message, &rider))
        cas128(&header->cells[rider.index].control, rider.control, message, lease->opaque[2],
               lease_attempts(&rider));
    object_unpin(&ride->queue);
}

int ride_meet(shoal_domain *domain, uint64_t route, struct ride *ride)
{
    ride->route = route;
    return object_pin(domain, &workqueue_kind, (uint32_t)(route >> 32), &ride->queue);
}

bool ride_alight(struct ride *ride, hold_ref message, shoal_lease *lease)
{
    struct object *queue = &ride->queue;
    struct lease_view rider;

    if (!find_rider(queue, ride->route, message, &rider) ||
        !lease_move(queue->body, &rider, queue->domain->self, LEASE_HELD, lease_attempts(&rider)))
        return false;
    lease_hand_out(queue, &rider, lease);
    return true;
}
