/* What a poller asks of each kind of handle. */
#pragma once

#include <shoal/poll.h>

#include "ipc/object.h"

/*
 * `event` is what is signalled when `is_ready` may have become true. Both are called from any
 * thread, beside any other call on the handle. `way` is SHOAL_READABLE or SHOAL_WRITABLE.
 */
struct readiness {
    struct event *(*event)(void *handle, unsigned way);
    bool (*is_ready)(void *handle, unsigned way);
    int (*prepare)(void *handle, unsigned interest); /* when it is added; may be NULL */
    /* Whether a death can make it ready, so that is_ready() must be asked often. May be NULL. */
    bool (*needs_probes)(const void *handle, unsigned interest);
};

extern const struct readiness channel_readiness, ring_readiness, workqueue_readiness;
