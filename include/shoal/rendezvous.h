/*
 * A rendezvous is a table of FIFO channels, each named by a key and created on first use. A message
 * is a tensor with a few words beside it, and goes to exactly one receiver.
 *
 * Send and receive are lock-free, on fresh keys too, and commit at one instruction. What a process
 * sent stays receivable after its death. A key takes room only while it has messages queued.
 *
 * Receives that have to wait for one key are served first come, first served within a process, and
 * in no promised order between processes. poll.h has the asynchronous receive.
 */
#ifndef SHOAL_RENDEZVOUS_H
#define SHOAL_RENDEZVOUS_H

#include <shoal/tensor.h>
#include <shoal/workqueue.h>

#define SHOAL_MAX_KEY 256        /* bytes; any bytes are allowed */
#define SHOAL_MAX_CHANNELS 65535 /* in one rendezvous */
#define SHOAL_MAX_ABORT_TEXT 255 /* bytes; a longer text is cut short */

typedef struct shoal_rendezvous shoal_rendezvous;
typedef struct shoal_channel shoal_channel;
typedef struct shoal_token shoal_token;

typedef struct shoal_rendezvous_options {
    size_t size;
    shoal_open_mode mode;
    shoal_wait_mode wait; /* of this handle and its channels */
    uint32_t channels;    /* keys that can have messages queued at once; 1,024 by default */
    uint32_t depth;       /* messages that one key can have queued; 256 by default */
    shoal_placement placement;
} shoal_rendezvous_options;

typedef struct shoal_message {
    shoal_tensor tensor; /* may be left zeroed; 65,535 such messages can be queued at once */
    /*
     * With has_lease, the lease travels with the message: while it is queued, nobody's death gives
     * the item back, and then it is the receiver's to acknowledge. A message whose lease has been
     * voided, by a restore or by the deletion of its queue, is dropped.
     */
    shoal_lease lease;
    uint64_t tag;      /* the sender's to use */
    shoal_peer sender; /* set by Shoal */
    bool has_lease;
    bool is_dead; /* marks the output of a branch that was not taken; plain data to Shoal */
} shoal_message;

typedef struct shoal_recv_options {
    size_t size;
    shoal_token *token; /* cancelling it ends the receive with SHOAL_CANCELLED */
    /*
     * Once this peer has died or left and the key has no message, the receive ends with
     * SHOAL_ERR_PEER_DIED. Messages from other senders are received all the same.
     */
    shoal_peer sender;
    /*
     * Receive a copy of the tensor, placed as `placement` says, which allocates as
     * shoal_tensor_alloc() does. Any placement but the default implies it. A dead tensor is not
     * copied.
     */
    bool copy;
    shoal_placement placement;
} shoal_recv_options;

typedef struct shoal_abort_info {
    size_t size; /* set by the caller */
    int code;    /* 0 unless it has been aborted */
    shoal_peer peer;
    char text[SHOAL_MAX_ABORT_TEXT + 1];
} shoal_abort_info;

/*
 * A named rendezvous lasts until it is deleted. With NULL for a name it is anonymous, and is freed
 * when its last handle or channel is closed, or dies with its process. Until then others can join
 * it by the name that it has drawn.
 */
SHOAL_API int shoal_rendezvous_open(shoal_domain *domain, const char *name,
                                    const shoal_rendezvous_options *options,
                                    shoal_rendezvous **rendezvous);
SHOAL_API const char *shoal_rendezvous_name(const shoal_rendezvous *rendezvous);

/* Cancels the asynchronous receives that were started on this handle. */
SHOAL_API void shoal_rendezvous_close(shoal_rendezvous *rendezvous);

/*
 * Send never waits for a receiver, only for room. If it succeeds it consumes the tensor's handle
 * and the lease; if it fails, both stay with the caller.
 */
SHOAL_API int shoal_rendezvous_send(shoal_rendezvous *rendezvous, const void *key, size_t key_size,
                                    const shoal_message *message, uint64_t timeout);

/*
 * A receive that fails consumes nothing and leaves nothing behind. It reports the first of these
 * that it finds: an abort, a message, a cancelled token, the named sender's death.
 */
SHOAL_API int shoal_rendezvous_recv(shoal_rendezvous *rendezvous, const void *key, size_t key_size,
                                    uint64_t timeout, shoal_message *message);
SHOAL_API int shoal_rendezvous_recv_with(shoal_rendezvous *rendezvous, const void *key,
                                         size_t key_size, const shoal_recv_options *options,
                                         uint64_t timeout, shoal_message *message);

/*
 * Drops what is queued, and has every send and receive in every process, waiting or yet to come,
 * fail with SHOAL_ERR_ABORTED. `code` is any number but 0, and `text` may be NULL. The first abort
 * stands; later ones succeed and change nothing. It allocates nothing and waits for nobody.
 */
SHOAL_API int shoal_rendezvous_abort(shoal_rendezvous *rendezvous, int code, const char *text);
SHOAL_API int shoal_rendezvous_status(shoal_rendezvous *rendezvous, shoal_abort_info *info);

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
SHOAL_API int shoal_channel_recv_with(shoal_channel *channel, const shoal_recv_options *options,
                                      uint64_t timeout, shoal_message *message);

/* Has this channel's sends wait while `depth` messages are queued; 0 is the rendezvous's depth. */
SHOAL_API int shoal_channel_set_depth(shoal_channel *channel, uint32_t depth);

/*
 * A token belongs to one process and serves any number of receives, on any rendezvous. Cancelling
 * ends those that wait, unless their message has already been sent, and the token stays cancelled.
 * It must not be closed during a call that uses it; an asynchronous receive may outlive it.
 */
SHOAL_API int shoal_token_open(shoal_token **token);
SHOAL_API void shoal_token_close(shoal_token *token);
SHOAL_API int shoal_token_cancel(shoal_token *token);
SHOAL_API bool shoal_token_is_cancelled(const shoal_token *token);

/*
 * An optional form for keys, the one that TensorFlow uses:
 *
 *     SOURCE;INCARNATION;DESTINATION;EDGE;FRAME:ITERATION
 *
 * The first and third fields are device names, such as /job:train/task:2/device:GPU:0.
 */

/* Part of a key that was parsed. It is not terminated, and has size 0 if it is unset. */
typedef struct shoal_key_span {
    const char *text;
    size_t size;
} shoal_key_span;

typedef struct shoal_key_device {
    shoal_key_span name; /* all of it */
    shoal_key_span job;
    shoal_key_span type;
    int64_t replica, task, id; /* -1 if unset */
} shoal_key_device;

typedef struct shoal_key_fields {
    shoal_key_device source, destination;
    uint64_t incarnation; /* tells a restarted sender from its earlier life */
    shoal_key_span edge;
    shoal_key_span frame; /* all of the last field */
} shoal_key_fields;

/* Checks nothing but the length. The key is terminated, and `key_size` does not count that. */
SHOAL_API int shoal_key_create(const char *source, uint64_t incarnation, const char *destination,
                               const char *edge, int64_t frame, int64_t iteration,
                               char key[SHOAL_MAX_KEY + 1], size_t *key_size);

/* SHOAL_ERR_INVALID names the field at fault. The spans are valid while the key's bytes are. */
SHOAL_API int shoal_key_parse(const void *key, size_t key_size, shoal_key_fields *fields);

#endif
