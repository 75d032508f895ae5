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

/* For an event whose waiters all want the same. */
#define SOLE_TOPIC 1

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
    /* Set this if time alone can end the wait, other than by its timeout: it then never dozes. */
    bool is_punctual;
    /*
     * Set this if whatever a signal brings would do for any waiter of the same topic. A signal then
     * wakes only one of them, so however the wait ends, the caller must go through wait_leave().
     */
    uint64_t topic;

    uint8_t phase;
    bool has_baton;
    bool timer_rang; /* its last sleep ran out */
    bool probed_at_deadline;
    uint32_t spins;
    uint32_t armed_word;
    struct event *armed;
    uint64_t began;
    uint64_t deadline;
    uint64_t phase_end;
    uint64_t nap;
    uint64_t turn, rousings; /* see shm/doze.c */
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
 * True if the caller was woken in place of others. It must then look whether it leaves anything
 * for them, and if so call wait_pass_baton().
 */
HOT_INLINE bool wait_leave(const struct waiter *waiter)
{
    if (likely(!waiter->has_baton))
        return false;
    atomic_fetch_or(&waiter->armed->word, EVENT_SLEEPERS);
    fence_full(); /* against the swap before a signal */
    return true;
}

void wait_pass_baton(const struct waiter *waiter);

/*
 * To wait for several events, pause on a bell. Once the waiter is armed, watch each event before
 * every look at its condition.
 */
struct event *bell_draw(shoal_domain *domain);
void event_watch(const shoal_domain *domain, struct event *event, const struct event *bell);

/* For waiters that watch the same events. Whoever leaves with the baton first watches them again.
 */
static inline struct event *bell_of_topic(const shoal_domain *domain, uint64_t topic)
{
    return &domain->segment->bells.bells[topic % BELLS];
}

/* Wakes every sleeper, whatever its topic: for news that concerns them all. */
void event_wake(struct event *event);

/* Not marked cold: gcc would then compile the whole path that leads here for size. */
void event_signal_slowly(struct event *event);

/* One load when nobody sleeps, and no fence: shm/wait.c says why that is enough. */
HOT_INLINE bool event_has_sleepers(const struct event *event)
{
    in_program_order();
    return load_relaxed(&event->word) & EVENT_SLEEPERS;
}

HOT_INLINE void event_signal(struct event *event)
{
    if (unlikely(event_has_sleepers(event)))
        event_signal_slowly(event);
}

/*
 * For sleepers with a topic, after a cas64(). No short nap covers those who were passed over, so
 * this look must not come before the swap, as on Arm a relaxed one can. cas128() is a full fence.
 */
HOT_INLINE void event_signal_in_order(struct event *event)
{
    if (unlikely(atomic_load(&event->word) & EVENT_SLEEPERS))
        event_signal_slowly(event);
}
