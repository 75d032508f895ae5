/*
 * A rendezvous is a table of FIFO channels, each named by a key and created on first use. A message
 * is a tensor with a few words beside it, and goes to exactly one receiver.
 *
 * Send and receive are lock-free, on fresh keys too, and commit at one instruction. What a process
 * sent stays receivable after its death. A key takes room only while it has messages queued.
 */
#ifndef SHOAL_RENDEZVOUS_H
#define SHOAL_RENDEZVOUS_H

#include <shoal/tensor.h>
#include <shoal/workqueue.h>

#define SHOAL_MAX_KEY 256        /* bytes; any bytes are allowed */
#define SHOAL_MAX_CHANNELS 65535 /* in one rendezvous */

typedef struct shoal_rendezvous shoal_rendezvous;
typedef struct shoal_channel shoal_channel;

typedef struct shoal_rendezvous_options {
    size_t size;
    shoal_open_mode mode;
    shoal_wait_mode wait; /* of this handle and its channels */
    uint32_t channels;    /* keys that can have messages queued at once; 1,024 by default */
    uint32_t depth;       /* messages queued on one key, rounded up to a power of two; 256 */
    shoal_placement placement;
} shoal_rendezvous_options;

typedef struct shoal_message {
    shoal_tensor tensor; /* may be left zeroed, for a message without one */
    /*
     * With has_lease, the lease travels with the message: while it is queued, nobody's death gives
     * the item back, and then it is the receiver's to acknowledge. A message whose lease has been
     * voided by a restore is dropped.
     */
    shoal_lease lease;
    uint64_t tag;      /* the sender's to use */
    shoal_peer sender; /* set by Shoal */
    bool has_lease;
    bool is_dead; /* marks the output of a branch that was not taken; plain data to Shoal */
} shoal_message;

SHOAL_API int shoal_rendezvous_open(shoal_domain *domain, const char *name,
                                    const shoal_rendezvous_options *options,
                                    shoal_rendezvous **rendezvous);
SHOAL_API void shoal_rendezvous_close(shoal_rendezvous *rendezvous);

/*
 * Send never waits for a receiver, only for room. If it succeeds it consumes the tensor's handle
 * and the lease; if it fails, both stay with the caller.
 */
SHOAL_API int shoal_rendezvous_send(shoal_rendezvous *rendezvous, const void *key, size_t key_size,
                                    const shoal_message *message, uint64_t timeout);

/* A receive that fails consumes nothing and leaves nothing behind. */
SHOAL_API int shoal_rendezvous_recv(shoal_rendezvous *rendezvous, const void *key, size_t key_size,
                                    uint64_t timeout, shoal_message *message);

/*
 * Looks a key up once, for one that is used often. The channel is the same that the key names, may
 * outlive the rendezvous handle, and is used by one thread at a time.
 */
SHOAL_API int shoal_rendezvous_resolve(shoal_rendezvous *rendezvous, const void *key,
                                       size_t key_size, shoal_channel **channel);
SHOAL_API void shoal_channel_close(shoal_channel *channel);
SHOAL_API int shoal_channel_send(shoal_channel *channel, const shoal_message *message,
                                 uint64_t timeout);
SHOAL_API int shoal_channel_recv(shoal_channel *channel, uint64_t timeout, shoal_message *message);

#endif
