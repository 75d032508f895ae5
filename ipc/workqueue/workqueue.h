/* The handle, and what the work queue's files need from each other to serve it. */
#pragma once

#include "ipc/workqueue/returned.h"

/* From one step of a loop: the queue has moved on. */
#define TRY_AGAIN 1

struct shoal_workqueue {
    struct object object;
    shoal_wait_mode wait;
    bool never_wait_for_end;
    /* Hints, which threads may overwrite for each other. */
    _Atomic uint32_t next_cell;
    _Atomic uint32_t takes;
    _Atomic uint64_t floor; /* {setbacks:16, a position before which all is acknowledged:48} */
    _Atomic uint64_t last_probe;
    _Atomic uint64_t last_writer_probe;
    _Atomic uint64_t last_glance;
    _Atomic uint64_t cursor_at_glance;
    struct returned returned;
};

/* The value is what the take adds to the item's attempts. */
enum take_for {
    TAKE_AHEAD,
    TAKE_TO_START,
};

/* With `fresh_only` it takes nothing while returned work is waiting. */
bool workqueue_try_take(shoal_workqueue *queue, enum take_for purpose, bool fresh_only,
                        shoal_lease *lease);

/* For pollers: whether a take would have a result, other than a wait for the caller's own leases.
 */
bool workqueue_can_take(shoal_workqueue *queue);

/* Whom to wait for when `front` is marked. SHOAL_ERR_PEER_DIED if its restore was cut short. */
int workqueue_find_restorer(const struct object *queue, struct front front, shoal_peer *restorer);

/* What a queue made from these options would be like. */
int workqueue_plan(const char *name, const shoal_workqueue_options *options,
                   struct workqueue_config *config);

/* Gives a claimed object its body, for the caller to publish. */
int workqueue_build(struct object *queue, const shoal_workqueue_options *options);

/* For restores: SHOAL_ERR_MISMATCH, naming both values, unless they are equal. */
static inline int workqueue_match_saved(const struct object *queue, const char *option,
                                        uint64_t saved, uint64_t actual)
{
    if (saved == actual)
        return 0;
    return fail(SHOAL_ERR_MISMATCH,
                "work queue '%s' has %s %" PRIu64 ", but was saved with %" PRIu64, queue->name,
                option, actual, saved);
}
