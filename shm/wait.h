/*
 * Waiting for another peer. The caller owns the loop and the condition:
 *
 *     struct waiter waiter = waiter_for(domain, mode, timeout);
 *
 *     while (!condition())
 *         if ((rc = wait_pause(&waiter, &event)) < 0)
 *             return rc;
 *
 * and whoever makes the condition true calls event_signal() afterwards.
 */
#pragma once

#include "shm/sleepers.h"

/* From wait_pause(): it is time to call peer_probe() on the peers that the wait depends on. */
#define WAIT_PROBE 1

#define EVENT_SLEEPERS 1U

struct waiter {
    shoal_domain *domain;
    uint64_t timeout;
    shoal_wait_mode mode;
    /*
     * Set this, to a word in the handle, if a death could end the wait. WAIT_PROBE then comes every
     * few milliseconds, but not while the waiter is still spinning on a busy peer.
     */
    _Atomic uint64_t *last_probe;
    /* Set this where a lock may be held, or recovery is running: the waiter does no chores. */
    bool no_chores;

    uint8_t phase;
    bool probed_at_deadline;
    uint32_t spins;
    uint32_t armed_word;
    struct event *armed;
    uint64_t began;
    uint64_t deadline;
    uint64_t phase_end;
    uint64_t nap;
};

static inline struct waiter waiter_for(shoal_domain *domain, shoal_wait_mode mode, uint64_t timeout)
{
    return (struct waiter){.domain = domain, .mode = mode, .timeout = timeout};
}

/* `cause` is what observers are told while the waiter sleeps, or NULL. */
int wait_slowly(struct waiter *waiter, struct event *event, const struct wait_cause *cause);

/*
 * Lets a little time pass. Returns 0 or WAIT_PROBE to have the caller look again, or else
 * SHOAL_TIMED_OUT (also for a timeout of 0) or SHOAL_INTERRUPTED, and sets no message. The event
 * may differ from call to call.
 */
HOT_INLINE int wait_pause(struct waiter *waiter, struct event *event)
{
    if (likely(waiter->spins)) {
        waiter->spins--;
        cpu_relax();
        return 0;
    }
    return wait_slowly(waiter, event, NULL);
}

/* The same, for a wait that is not on an object. Observers see `what`, a literal, and `peer`. */
static inline int wait_pause_for(struct waiter *waiter, struct event *event, const char *what,
                                 shoal_peer peer)
{
    if (likely(waiter->spins))
        return wait_pause(waiter, event);
    return wait_slowly(waiter, event, &(struct wait_cause){what, peer, NO_OBJECT, NULL, 0});
}

/* Whether the waiter has done with spinning, and may sleep at its next pause. */
static inline bool wait_is_armed(const struct waiter *waiter)
{
    return waiter->armed;
}

/*
 * To wait for several events, pause on a bell. Once the waiter is armed, watch each event before
 * every look at its condition.
 */
struct event *bell_draw(shoal_domain *domain);
void event_watch(const shoal_domain *domain, struct event *event, const struct event *bell);

/* Not marked cold: gcc would then compile the whole path that leads here for size. */
void event_wake(struct event *event);

/* One load when nobody sleeps, and no fence: shm/wait.c says why that is enough. */
HOT_INLINE bool event_has_sleepers(const struct event *event)
{
    in_program_order();
    return load_relaxed(&event->word) & EVENT_SLEEPERS;
}

HOT_INLINE void event_signal(struct event *event)
{
    if (unlikely(event_has_sleepers(event)))
        event_wake(event);
}
