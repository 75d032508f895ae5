/* One attempt at a receive. It commits at the swap on the message's hold; see alloc/hold.c. */
#pragma once

#include "ipc/rendezvous/rendezvous.h"

struct request {
    const shoal_rendezvous *rendezvous;
    const struct key *key;
    struct binding *binding;
    const shoal_recv_options *options; /* checked; `copy` is set if the placement implies it */
    shoal_message *message;
};

/* SHOAL_EMPTY if there is no message. */
int take_message(const struct request *request);
