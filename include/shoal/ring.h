/*
 * Bounded FIFO queues of records or of tensors.
 *
 * Every push and pop is lock-free and commits at one instruction. If the caller is killed before
 * it, nothing has happened; after it, the item is queued, or is the receiver's and dies with it.
 * A burst commits item by item, except that records commit as a whole on an SPSC ring, and on
 * a broadcast ring that is not lossy.
 *
 * An MPMC handle may be used by any number of threads. Each end of an SPSC ring is claimed by the
 * first handle that uses it, until that is closed or its process dies; others get SHOAL_ERR_BUSY.
 * One thread at a time may use an end.
 *
 * A broadcast ring gives every item to every reader. Its writer's end is claimed as an SPSC end is,
 * and each handle that reads has an end of its own; see shoal_ring_subscribe().
 */
#ifndef SHOAL_RING_H
#define SHOAL_RING_H

#include <shoal/tensor.h>

#define SHOAL_MAX_RING_CAPACITY (1U << 26)
#define SHOAL_MAX_RECORD_SIZE (1U << 20)
#define SHOAL_MAX_RECORD_LENGTH (1U << 30) /* of a record that spills */
#define SHOAL_MAX_READERS 1024

typedef struct shoal_ring shoal_ring;

typedef enum shoal_ring_kind {
    SHOAL_RING_MPMC = 1,  /* any number of producers and consumers; the default */
    SHOAL_RING_SPSC,      /* one of each; faster */
    SHOAL_RING_BROADCAST, /* one writer, and readers that each get every item */
} shoal_ring_kind;

typedef struct shoal_ring_options {
    size_t size;
    shoal_open_mode mode;
    shoal_ring_kind kind;
    uint32_t capacity;    /* rounded up to a power of two; the default is 1,024 */
    uint32_t record_size; /* in bytes; a ring created with 0 carries tensors */
    /*
     * MPMC records of more than 8 bytes are written into buffers before they are published. This
     * many threads can be doing so at once (64 by default); more may find the ring full early.
     */
    uint32_t writers;
    shoal_wait_mode wait; /* of this handle */
    shoal_placement placement;
    /*
     * Records have any length, and go through shoal_ring_push_bytes(). Those of up to `record_size`
     * bytes (240 by default) stay in the ring, and longer ones spill into the arena.
     */
    bool variable_length;
    /* Broadcast: a reader that is `capacity` items behind loses the oldest, and delays nobody. */
    bool lossy;
    uint32_t readers; /* broadcast: the most at one time; the default is 64 */
} shoal_ring_options;

typedef struct shoal_ring_info {
    size_t size; /* set by the caller */
    shoal_ring_kind kind;
    uint32_t capacity;
    uint32_t record_size;
    uint32_t length; /* items queued a moment ago; broadcast: for the slowest reader */
    bool variable_length;
    bool lossy;
    uint32_t readers;     /* the most that a broadcast ring can have */
    uint32_t subscribers; /* how many it had a moment ago */
} shoal_ring_info;

SHOAL_API int shoal_ring_open(shoal_domain *domain, const char *name,
                              const shoal_ring_options *options, shoal_ring **ring);
SHOAL_API void shoal_ring_close(shoal_ring *ring);
SHOAL_API int shoal_ring_describe(shoal_ring *ring, shoal_ring_info *info);

/* Records. `size` must be the ring's record size. A pop that fails may have written to `record`. */
SHOAL_API int shoal_ring_push(shoal_ring *ring, const void *record, size_t size, uint64_t timeout);
SHOAL_API int shoal_ring_pop(shoal_ring *ring, size_t size, uint64_t timeout, void *record);

/* Bursts wait for the first item only, then move as many of `count` as they can. */
SHOAL_API int shoal_ring_push_burst(shoal_ring *ring, const void *records, size_t size,
                                    size_t count, uint64_t timeout, size_t *pushed);
SHOAL_API int shoal_ring_pop_burst(shoal_ring *ring, size_t size, size_t count, uint64_t timeout,
                                   void *records, size_t *popped);

/*
 * Records on a `variable_length` ring, from 0 bytes up. If the next record is longer than `room`,
 * the pop gives SHOAL_ERR_MISMATCH, sets `*size` all the same, and consumes nothing. A push that
 * spills allocates as shoal_tensor_alloc() does. A pointer may be NULL if its size is 0.
 */
SHOAL_API int shoal_ring_push_bytes(shoal_ring *ring, const void *record, size_t size,
                                    uint64_t timeout);
SHOAL_API int shoal_ring_pop_bytes(shoal_ring *ring, size_t room, uint64_t timeout, void *record,
                                   size_t *size);

/*
 * Fixed-size records in place, on an SPSC or broadcast ring; a lossy one can only be written so.
 * `begin` gives the next slot, and `end` commits; until then nothing has
 * happened, and another `begin` gives the same slot. Slots lie `record_size` apart from a 64-byte
 * boundary, so they are aligned as an array of the record's type is.
 */
SHOAL_API int shoal_ring_begin_push(shoal_ring *ring, uint64_t timeout, void **slot);
SHOAL_API int shoal_ring_end_push(shoal_ring *ring);
SHOAL_API int shoal_ring_begin_pop(shoal_ring *ring, uint64_t timeout, const void **slot);
SHOAL_API int shoal_ring_end_pop(shoal_ring *ring);

/* Tensors. A send that succeeds consumes the handle; one that fails leaves it to the caller. */
SHOAL_API int shoal_ring_send(shoal_ring *ring, shoal_tensor tensor, uint64_t timeout);
SHOAL_API int shoal_ring_recv(shoal_ring *ring, uint64_t timeout, shoal_tensor *tensor);

/* A burst stops before a stale handle, and fails only if that is the first. */
SHOAL_API int shoal_ring_send_burst(shoal_ring *ring, const shoal_tensor *tensors, size_t count,
                                    uint64_t timeout, size_t *sent);
SHOAL_API int shoal_ring_recv_burst(shoal_ring *ring, size_t count, uint64_t timeout,
                                    shoal_tensor *tensors, size_t *received);

/*
 * Makes the handle a reader of a broadcast ring, as its first pop or receive would. It gets what is
 * pushed from now until it unsubscribes, is closed or dies. What is pushed to no reader is dropped.
 * SHOAL_ERR_LIMIT if the ring has all its `readers`. Both calls may be repeated.
 */
SHOAL_API int shoal_ring_subscribe(shoal_ring *ring);
SHOAL_API int shoal_ring_unsubscribe(shoal_ring *ring);

/*
 * How many items this reader has lost since it last asked. Pops find the losses, so if it asks
 * after each, those items came just before the first that the pop gave. Always 0 unless the ring is
 * lossy.
 */
SHOAL_API int shoal_ring_lost(shoal_ring *ring, uint64_t *count);

#endif
