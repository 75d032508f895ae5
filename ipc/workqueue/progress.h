/* A work queue's state, as a checkpoint needs it. */
#pragma once

#include <shoal/workqueue.h>

#include "ipc/object.h"

extern const struct object_kind workqueue_kind;

/* Positions here run on through the epochs: epoch * count + position. */
struct workqueue_progress {
    uint64_t count;
    uint64_t num_epochs;
    uint64_t seed;
    bool shuffle;
    uint32_t window;
    uint32_t max_leases;
    uint64_t cursor; /* everything before it is acknowledged, except: */
    uint64_t *pending;
    size_t pending_count;
};

/*
 * Others may go on taking meanwhile. An item that is acknowledged during the call may be recorded
 * either way. `pending` comes sorted, and the caller frees it.
 */
int workqueue_save(const struct object *queue, struct workqueue_progress *progress);

/*
 * Changes nothing. SHOAL_ERR_CORRUPT if `progress` makes no sense, and SHOAL_ERR_MISMATCH if it
 * is of another queue than `queue`, which may be NULL. A queue with more epochs continues.
 */
int workqueue_verify(const struct object *queue, const struct workqueue_progress *progress);

/*
 * Verifies, voids every lease, and goes on from `progress`. Takers wait meanwhile, and if the caller
 * dies they get SHOAL_ERR_PEER_DIED until someone repeats it.
 */
int workqueue_restore(const struct object *queue, const struct workqueue_progress *progress);
