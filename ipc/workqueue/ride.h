/* A lease that travels with a message, and so belongs to whoever has the message's hold. */
#pragma once

#include <shoal/workqueue.h>

#include "ipc/object.h"

/* The sender's side, from boarding until the message is published or not. */
struct ride {
    struct object queue;
    uint64_t route; /* goes in the message; never 0 */
};

/* Ties the caller's lease to a hold that it is about to publish. */
int ride_board(shoal_domain *domain, const shoal_lease *lease, hold_ref message, struct ride *ride);

/* If the message was not sent, the lease is the caller's again. */
void ride_finish(struct ride *ride, const shoal_lease *lease, hold_ref message, bool sent);

/*
 * Claims the lease of a message that the caller has just taken; `message` is the ref as it was
 * published. SHOAL_ERR_STALE, with no message, if the lease is void or its queue is gone.
 */
int ride_alight(shoal_domain *domain, uint64_t route, hold_ref message, shoal_lease *lease);
