/*
 * A work queue hands out the items 0..count-1 once an epoch, to whoever asks first, in memory that
 * does not depend on their number.
 *
 * Taking an item gives a lease on it. The item is done when the lease is acknowledged; if it is
 * released, or its holder dies, the item is handed out again before any new one. So an item's
 * effects happen at least once, and it is acknowledged exactly once. Take, acknowledge and release
 * are lock-free, and a lease held for long delays nobody unless a window is set.
 */
#ifndef SHOAL_WORKQUEUE_H
#define SHOAL_WORKQUEUE_H

#include <shoal/domain.h>

#define SHOAL_MAX_LEASES 65535                  /* unacknowledged at one time */
#define SHOAL_MAX_POSITIONS (UINT64_C(1) << 48) /* count times num_epochs stays below */

typedef struct shoal_workqueue shoal_workqueue;

typedef struct shoal_workqueue_options {
    size_t size;
    shoal_open_mode mode;
    shoal_wait_mode wait; /* of this handle */
    uint64_t count;       /* items in an epoch; needed to create the queue */
    uint64_t num_epochs;  /* 1 by default */
    uint64_t seed;        /* with the epoch, decides the order */
    bool shuffle;         /* give each epoch a permutation of its own */
    /* This handle gets SHOAL_DRAINED where it would wait for others to finish the last items. */
    bool never_wait_for_end;
    /* Hand out nothing this many places or more past the oldest unacknowledged item; 0: no limit.
     */
    uint32_t window;
    uint32_t max_leases; /* with this many unacknowledged, take waits; 4,096 by default */
} shoal_workqueue_options;

/* Passed by value. Once it is acknowledged, released or sent, every copy gives SHOAL_ERR_STALE. */
typedef struct shoal_lease {
    uint64_t item; /* in 0..count-1 */
    uint64_t epoch;
    uint64_t position; /* its place in that epoch's order */
    uint64_t attempt;  /* 1 the first time that it is handed out */
    uint64_t opaque[3];
} shoal_lease;

typedef struct shoal_workqueue_info {
    size_t size; /* set by the caller */
    uint64_t count;
    uint64_t num_epochs;
    uint64_t waiting; /* not handed out yet, or given back; over all epochs */
    uint64_t leased;
    uint64_t acknowledged;
} shoal_workqueue_info;

/* Joining with another count, seed or the like is SHOAL_ERR_MISMATCH, which names the difference.
 */
SHOAL_API int shoal_workqueue_open(shoal_domain *domain, const char *name,
                                   const shoal_workqueue_options *options, shoal_workqueue **queue);

/* Leases belong to the process, not to the handle: they go back when it leaves the domain. */
SHOAL_API void shoal_workqueue_close(shoal_workqueue *queue);

SHOAL_API int shoal_workqueue_describe(shoal_workqueue *queue, shoal_workqueue_info *info);

/*
 * SHOAL_END comes, to everyone, when every item has been acknowledged. While others hold the last
 * leases, take waits, since they may come back. A process that holds leases itself gets
 * SHOAL_DRAINED instead, so that it can finish them.
 */
SHOAL_API int shoal_workqueue_take(shoal_workqueue *queue, uint64_t timeout, shoal_lease *lease);
SHOAL_API int shoal_workqueue_ack(shoal_workqueue *queue, const shoal_lease *lease);
SHOAL_API int shoal_workqueue_release(shoal_workqueue *queue, const shoal_lease *lease);

/*
 * The item at `position` of `epoch` in a queue shuffled with `seed`, for 0 <= position < count.
 * It takes constant time and memory, so it also serves to shuffle the samples inside the items.
 * Checkpoints depend on this order, and it will not change.
 */
SHOAL_API uint64_t shoal_workqueue_shuffle(uint64_t seed, uint64_t epoch, uint64_t count,
                                           uint64_t position);

#endif
