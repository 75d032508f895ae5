/*
 * The receives that wait in this process, in order of arrival. Nothing here is shared memory.
 *
 * Lines are found by a key's hash, and each has a mutex. Whichever thread looks for a message
 * serves all who stand before it on the same key, so nobody depends on another thread's waking or
 * polling. A receive that finds its line empty goes ahead without the mutex, and joins the line
 * only when it has waited for some microseconds.
 */
#pragma once

#include <sys/queue.h>

#include "ipc/rendezvous/take.h"

#define LINES 256

/* The status of a receive that is still in its line. */
#define WAITING 1

struct shoal_token {
    uint64_t id; /* never 0, and never used again */
    _Atomic bool cancelled;
};

struct receive {
    struct request request;
    struct event *wake; /* what its owner sleeps on */
    bool is_blocking;   /* its owner is `thread`, and not a poller */
    pthread_t thread;
    uint64_t token_id;
    /* Under the line's mutex, until the owner has seen it end. */
    int status;
    char *error; /* the message that goes with it, if any */
    TAILQ_ENTRY(receive) link;
};

struct line {
    alignas(CACHE_LINE) _Atomic uint32_t length;
    pthread_mutex_t mutex;
    TAILQ_HEAD(, receive) receives;
};

extern struct line lines[LINES];

static inline struct line *line_of(const struct key *key)
{
    return &lines[key->hash % LINES];
}

/* Fills in checked options, from the caller's. */
int receive_read_options(shoal_recv_options *options, const shoal_recv_options *given);

/* Joins the line, and has a first look. `request` and `wake` are set by the caller. */
void receive_begin(struct receive *receive);

/*
 * Has another look; true if it has ended. With `probe` it asks the kernel about a named sender;
 * otherwise it knows only of deaths that have been recovered.
 */
bool receive_advance(struct receive *receive, bool probe);

/* Whether another look might end it. Given a bell, it first has that watch the key. */
bool receive_is_ready(struct receive *receive, const struct event *bell);

/* False if it has ended already. */
bool receive_cancel(struct receive *receive);

/* Of a receive that has ended: the status, with its message set for the calling thread. */
int receive_result(struct receive *receive);

void lines_cancel_handle(const shoal_rendezvous *rendezvous);
