/*
 * A poller waits for several things of one domain at once: channels, rings and work queues that
 * become ready, and asynchronous receives and runs. It can also give a descriptor to an event loop.
 *
 * It takes any number of them, but each look takes time in proportion to that number. A poller
 * belongs to the process that opened it, and any of its threads may use it.
 */
#ifndef SHOAL_POLL_H
#define SHOAL_POLL_H

#include <shoal/rendezvous.h>
#include <shoal/ring.h>
#include <shoal/workqueue.h>

typedef struct shoal_poller shoal_poller;

typedef struct shoal_poller_options {
    size_t size;
    shoal_wait_mode wait; /* of shoal_poll() */
} shoal_poller_options;

/*
 * Ready means that a call with a timeout of 0 would have had a result a moment ago: an item, room,
 * the end of the work, or an error. Another process may get there first. It is reported for as
 * long as it lasts.
 */
enum {
    SHOAL_READABLE = 1, /* to receive, pop or take */
    SHOAL_WRITABLE = 2, /* to send or push */
};

typedef struct shoal_poll_event {
    void *context;
    unsigned ready;
} shoal_poll_event;

SHOAL_API int shoal_poller_open(shoal_domain *domain, const shoal_poller_options *options,
                                shoal_poller **poller);

/*
 * Cancels the receives and runs that still wait, and polls one last time, so that every callback
 * runs. A callback may call this. Take the descriptor out of the event loop first.
 */
SHOAL_API void shoal_poller_close(shoal_poller *poller);

/*
 * Adding a handle again replaces its interest and its context. A handle must be removed, or the
 * poller closed, before the handle is. Adding a broadcast ring as readable subscribes to it.
 */
SHOAL_API int shoal_poller_add_channel(shoal_poller *poller, shoal_channel *channel,
                                       unsigned interest, void *context);
SHOAL_API int shoal_poller_add_ring(shoal_poller *poller, shoal_ring *ring, unsigned interest,
                                    void *context);
/* Waiting for the process's own leases (SHOAL_DRAINED) is not ready, unless never_wait_for_end. */
SHOAL_API int shoal_poller_add_workqueue(shoal_poller *poller, shoal_workqueue *queue,
                                         void *context);
SHOAL_API int shoal_poller_remove(shoal_poller *poller, const void *handle);

/*
 * `status` is what the blocking receive would have returned, and shoal_last_error() goes with it.
 * On success the tensor and the lease are the callback's; otherwise the message is zeroed.
 */
typedef void shoal_recv_callback(int status, const shoal_message *message, void *context);

/*
 * Starts a receive. If this succeeds, `done` is called exactly once, inside shoal_poll() and with
 * no lock held, so it may call anything. Receives on one key are served in the order they began.
 */
SHOAL_API int shoal_rendezvous_recv_async(shoal_rendezvous *rendezvous, const void *key,
                                          size_t key_size, const shoal_recv_options *options,
                                          shoal_poller *poller, shoal_recv_callback *done,
                                          void *context);

/*
 * Waits until it has run a callback or a handle is ready, and reports up to `room` of the handles.
 * If more are ready, the next call starts with those. With no room, it waits for callbacks alone,
 * and `events` and `count` may be NULL. SHOAL_EMPTY if there was nothing and the timeout was 0.
 */
SHOAL_API int shoal_poll(shoal_poller *poller, uint64_t timeout, size_t room,
                         shoal_poll_event *events, size_t *count);

/*
 * A descriptor for epoll, poll or asyncio. It becomes readable when shoal_poll() has something to
 * do, and stays so until a shoal_poll() finds nothing. Do not read or close it. The first call
 * starts a thread, with all signals blocked, which lasts as long as the poller.
 */
SHOAL_API int shoal_poller_descriptor(shoal_poller *poller, int *descriptor);

#endif
