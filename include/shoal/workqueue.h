/*
 * A work queue hands out its items once an epoch, to whoever asks first. The items are a list of
 * byte strings, slices of those, or just the numbers 0..count-1; more may be appended. Epochs take
 * no memory.
 *
 * Taking an item gives a lease on it. The item is done when the lease is acknowledged; if it is
 * released, or its holder dies, the item is handed out again before any new one. So an item's
 * effects happen at least once, and it is acknowledged exactly once. Take, acknowledge, release and
 * append are lock-free, and a lease held for long delays nobody unless a window is set.
 */
#ifndef SHOAL_WORKQUEUE_H
#define SHOAL_WORKQUEUE_H

#include <shoal/domain.h>

#define SHOAL_MAX_LEASES 65535                  /* unacknowledged at one time */
#define SHOAL_MAX_POSITIONS (UINT64_C(1) << 48) /* items in all epochs and appends stay below */
#define SHOAL_MAX_APPEND_CAPACITY (1U << 24)
#define SHOAL_MAX_APPEND_SIZE (1U << 20)

#define SHOAL_ENDLESS UINT64_MAX         /* as num_epochs */
#define SHOAL_UNKNOWN_RECORDS UINT64_MAX /* as a record count: the work is not sliced */

typedef struct shoal_workqueue shoal_workqueue;

typedef struct shoal_workqueue_options {
    size_t size;
    shoal_open_mode mode;
    shoal_wait_mode wait; /* of this handle */
    uint64_t count;       /* of works; needed to create a queue that is not appendable */
    uint64_t num_epochs;  /* 1 by default */
    uint64_t seed;        /* with the epoch, decides the order */
    bool shuffle;         /* give each epoch a permutation of its own */
    /* This handle gets SHOAL_DRAINED where it would wait for others to finish the last items. */
    bool never_wait_for_end;
    /* Hand out nothing this many places past the oldest unacknowledged item; 0: no limit. */
    uint32_t window;
    uint32_t max_leases; /* with this many unacknowledged, take waits; 4,096 by default */
    /* Set an item aside when it comes back after this many attempts; 0: never. */
    uint32_t max_attempts;

    const char *const *works; /* `count` of them, which are copied; NULL: the numbers themselves */
    const size_t *work_sizes; /* NULL: each work ends at its NUL */
    const char *prefix;       /* goes before every item that is read */

    /* Cut a work of R records into min(R, num_slices) items, whose sizes differ by at most one. */
    uint64_t num_slices;
    const uint64_t *record_counts; /* one for each work; NULL: all unknown */

    bool appendable;          /* takes more items, to follow the last epoch, until it is sealed */
    uint32_t append_capacity; /* with this many not yet taken, append waits; 1,024 by default */
    uint32_t append_size;     /* the most bytes in an appended item; 1,024 by default */
} shoal_workqueue_options;

/* Passed by value. Once it is acknowledged, released or sent, every copy gives SHOAL_ERR_STALE. */
typedef struct shoal_lease {
    uint64_t item;     /* below the queue's count; appended items go on from there */
    uint64_t epoch;    /* 0 for an appended item */
    uint64_t position; /* its place in that epoch's order, or among the appended */
    uint64_t attempt;  /* 1 the first time that it is handed out */
    uint64_t opaque[3];
} shoal_lease;

typedef struct shoal_workqueue_info {
    size_t size;    /* set by the caller */
    uint64_t count; /* items in an epoch, after slicing */
    uint64_t num_epochs;
    uint64_t waiting; /* not handed out yet, or given back; over all epochs, or SHOAL_ENDLESS */
    uint64_t leased;
    uint64_t acknowledged;
    uint64_t set_aside;
    uint64_t appended;
    uint32_t max_attempts;
    size_t read_size; /* a buffer of this size can read any item */
    bool sealed;      /* nothing more can be appended */
} shoal_workqueue_info;

/* Joining with another list, seed or the like is SHOAL_ERR_MISMATCH, which names the difference. */
SHOAL_API int shoal_workqueue_open(shoal_domain *domain, const char *name,
                                   const shoal_workqueue_options *options, shoal_workqueue **queue);

/* Leases belong to the process, not to the handle: they go back when it leaves the domain. */
SHOAL_API void shoal_workqueue_close(shoal_workqueue *queue);

SHOAL_API int shoal_workqueue_describe(shoal_workqueue *queue, shoal_workqueue_info *info);

/*
 * SHOAL_END comes, to everyone, when nothing more can be appended and every item is acknowledged or
 * set aside. While others hold the last leases, take waits, since they may come back. A process
 * that holds leases itself gets SHOAL_DRAINED instead, so that it can finish them.
 */
SHOAL_API int shoal_workqueue_take(shoal_workqueue *queue, uint64_t timeout, shoal_lease *lease);
SHOAL_API int shoal_workqueue_ack(shoal_workqueue *queue, const shoal_lease *lease);
SHOAL_API int shoal_workqueue_release(shoal_workqueue *queue, const shoal_lease *lease);

/* The same with no handle to the queue, for a lease that came with a message that is of no use. */
SHOAL_API int shoal_lease_release(shoal_domain *domain, const shoal_lease *lease);

/*
 * Waits for the first item only, then takes as many of `count` as it can. With max_attempts, an
 * item that has failed before comes alone, so that a poisonous one does not drag others aside.
 */
SHOAL_API int shoal_workqueue_take_burst(shoal_workqueue *queue, size_t count, uint64_t timeout,
                                         shoal_lease *leases, size_t *taken);

/* These finish every lease that is good, and fail if any is not. */
SHOAL_API int shoal_workqueue_ack_burst(shoal_workqueue *queue, const shoal_lease *leases,
                                        size_t count);
SHOAL_API int shoal_workqueue_release_burst(shoal_workqueue *queue, const shoal_lease *leases,
                                            size_t count);

/*
 * Writes a lease's item and a NUL: the prefix, then the work or its number, then "?start=A&end=B"
 * if it is a slice. SHOAL_ERR_LIMIT if that needs more than `room` bytes. `length` leaves out the
 * NUL, and may be NULL. A call that fails may have written to `text`.
 */
SHOAL_API int shoal_workqueue_read(shoal_workqueue *queue, const shoal_lease *lease, size_t room,
                                   char *text, size_t *length);

/* The records start..end-1 of a work. An item that is no slice ends at SHOAL_UNKNOWN_RECORDS. */
typedef struct shoal_slice {
    uint64_t work; /* its index in the list; appended items go on from there */
    uint64_t start;
    uint64_t end;
} shoal_slice;

SHOAL_API int shoal_workqueue_slice(shoal_workqueue *queue, const shoal_lease *lease,
                                    shoal_slice *slice);

/* Waits for room. SHOAL_ERR_INVALID if the queue is sealed, or was never appendable. */
SHOAL_API int shoal_workqueue_append(shoal_workqueue *queue, const void *work, size_t size,
                                     uint64_t timeout);

/* Closes the queue to appends, for everyone. It may be repeated. */
SHOAL_API int shoal_workqueue_seal(shoal_workqueue *queue);

/*
 * Lists up to `room` of the items that are set aside, and changes nothing. Anyone may read such a
 * lease, acknowledge it to drop the item, or release it to give the item its attempts anew.
 *
 * A queue has room for max_leases + 4,096 items that are leased or set aside, and at most for
 * SHOAL_MAX_LEASES. When all of those are set aside, take gives SHOAL_ERR_LIMIT.
 */
SHOAL_API int shoal_workqueue_list_set_aside(shoal_workqueue *queue, size_t room,
                                             shoal_lease *leases, size_t *listed);

/*
 * A prefetcher keeps leases on up to `depth` items beyond the current one, so that its user can
 * start to load them. They count as attempted only once they are handed out. It has no thread, is
 * used by one thread at a time, and must be closed before its queue.
 */
typedef struct shoal_prefetcher shoal_prefetcher;

SHOAL_API int shoal_prefetcher_open(shoal_workqueue *queue, uint32_t depth,
                                    shoal_prefetcher **prefetcher);

/* Gives back what has not been handed out. */
SHOAL_API void shoal_prefetcher_close(shoal_prefetcher *prefetcher);

/* As shoal_workqueue_take(). */
SHOAL_API int shoal_prefetcher_take(shoal_prefetcher *prefetcher, uint64_t timeout,
                                    shoal_lease *lease);

/* For reading: the lease that comes after `skip` others. SHOAL_EMPTY if it holds no more. */
SHOAL_API int shoal_prefetcher_peek(shoal_prefetcher *prefetcher, uint32_t skip,
                                    shoal_lease *lease);

/*
 * Reads a list of works from a text file, one to a line. Any line ends will do; byte-order marks,
 * blank lines and ASCII white space round a line are dropped, and other bytes are kept. A file in
 * UTF-16, or with no works, is SHOAL_ERR_INVALID. The list is one block, for the caller to free().
 */
SHOAL_API int shoal_workqueue_load_list(const char *path, const char ***works, uint64_t *count);

/*
 * The item at `position` of `epoch` in a queue shuffled with `seed`, for 0 <= position < count.
 * It takes constant time and memory, so it also serves to shuffle the samples inside the items.
 * Checkpoints depend on this order, and it will not change.
 */
SHOAL_API uint64_t shoal_workqueue_shuffle(uint64_t seed, uint64_t epoch, uint64_t count,
                                           uint64_t position);

#endif
