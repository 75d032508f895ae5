/* How far a work queue has got, as a checkpoint needs it. */
#pragma once

#include "ipc/workqueue/layout.h"

/* An item that is not acknowledged. Checkpoints hold these as they are. */
struct pending_item {
    uint64_t position;
    uint64_t failures; /* attempts that have ended */
    uint64_t set_aside;
    uint64_t offset; /* of an appended item, in `texts` */
    uint64_t size;
};

/* Zeroed, it is the start of any queue. */
struct workqueue_progress {
    uint64_t total;          /* positions from here on are appended items */
    uint64_t cursor;         /* at most `total`. All before it are acknowledged or pending, */
    uint64_t appended_taken; /* and so are this many appended items. The others are all pending. */
    bool sealed;
    struct pending_item *pending; /* by position */
    size_t pending_count;
    char *texts;
    size_t text_bytes;
};

/*
 * Others may go on meanwhile. An item that is acknowledged or appended during the call may be
 * recorded either way. The caller frees `pending` and `texts`.
 */
int workqueue_save(const struct object *queue, struct workqueue_progress *progress);

/* SHOAL_ERR_CORRUPT unless a queue made from these options can have got this far. */
int workqueue_verify(const char *name, const shoal_workqueue_options *saved,
                     const struct workqueue_progress *progress);

/* SHOAL_ERR_MISMATCH unless the queue hands out the same items in the same order, or more epochs.
 */
int workqueue_continues(const struct object *queue, const shoal_workqueue_options *saved);

/* SHOAL_ERR_MISMATCH unless the queue has room for what is pending. */
int workqueue_has_room(const struct object *queue, const struct workqueue_progress *progress);

/*
 * Voids every lease, and goes on from `progress`, which has passed the tests above. Others wait
 * meanwhile, and if the caller dies they get SHOAL_ERR_PEER_DIED until someone repeats it.
 */
int workqueue_restore(const struct object *queue, const struct workqueue_progress *progress);

/* Makes a queue, which nobody sees until it has been restored. */
int workqueue_recreate(shoal_domain *domain, const char *name, const shoal_workqueue_options *saved,
                       const struct workqueue_progress *progress);
