/*
 * Bounded FIFO queues of fixed-size records or of tensors.
 *
 * Every push and pop is lock-free and commits at one instruction. If the caller is killed before
 * it, nothing has happened; after it, the item is queued, or is the receiver's and dies with it.
 * A burst commits item by item, except on an SPSC ring of records, where it commits as a whole.
 *
 * An MPMC handle may be used by any number of threads. Each end of an SPSC ring is claimed by the
 * first handle that uses it, until that is closed or its process dies; others get SHOAL_ERR_BUSY.
 * One thread at a time may use an end.
 */
#ifndef SHOAL_RING_H
#define SHOAL_RING_H

#include <shoal/tensor.h>

#define SHOAL_MAX_RING_CAPACITY (1U << 26)
#define SHOAL_MAX_RECORD_SIZE (1U << 20)

typedef struct shoal_ring shoal_ring;

typedef enum shoal_ring_kind {
    SHOAL_RING_MPMC = 1, /* any number of producers and consumers; the default */
    SHOAL_RING_SPSC,     /* one of each; faster */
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
} shoal_ring_options;

typedef struct shoal_ring_info {
    size_t size; /* set by the caller */
    shoal_ring_kind kind;
    uint32_t capacity;
    uint32_t record_size;
    uint32_t length; /* items queued a moment ago */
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
 * SPSC records in place. `begin` gives the next slot, and `end` commits; until then nothing has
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

#endif
