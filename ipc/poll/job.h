/* Work of a higher layer that ends in a callback inside shoal_poll(). */
#pragma once

#include <shoal/poll.h>
#include <sys/queue.h>

#include "shm/wait.h"

struct job {
    /*
     * Called under the poller's mutex, every few milliseconds at least. Given a bell, it first has
     * that watch whatever would end it.
     */
    bool (*is_over)(struct job *job, const struct event *bell);
    /* Called once, with no lock held: when it is over, or else because the poller is closing. */
    void (*complete)(struct job *job);
    uint64_t order; /* among jobs found over together; is_over() may set it */
    TAILQ_ENTRY(job) link;
};

/* Checks that the poller can be used with a handle, which begins with its struct object. */
int poller_enter_with(const shoal_poller *poller, const void *handle);

void poller_add_job(shoal_poller *poller, struct job *job);
