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
 * The receiver's side. Meeting is the step that can run out of room, so it comes before the message
 * is taken. SHOAL_ERR_NOT_FOUND, with no message, if the queue is gone. Unpin the queue afterwards.
 */
int ride_meet(shoal_domain *domain, uint64_t route, struct ride *ride);

/*
 * Claims the lease of a message that the caller has just taken; `message` is the ref as it was
 * published. False if the lease is void.
 */
bool ride_alight(struct ride *ride, hold_ref message, shoal_lease *lease);
