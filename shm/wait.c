/*
 * Spin or yield, then sleep.
 *
 * An event is one word, {wakes:31, sleepers:1}. A sleeper sets the low bit, looks at its condition
 * again, and sleeps while the word is unchanged. A waker that finds the bit set adds one, which
 * clears it, and wakes everyone. A sleeper that dies costs one needless wake.
 *
 * The waker has no fence between its store and its look at the bit, because that would halve a
 * ring's rate. So it can miss a sleeper who also misses its store, still in the store buffer. It
 * can also die before the wake. Both are covered the same way: every sleep is bounded. The sleeper
 * spins a little after setting the bit, by when the store has all but surely landed, and its first
 * sleep is a short one.
 *
 * A futex sleep takes one word, so whoever waits for several events sleeps on one of the domain's
 * bells, and marks each event as slept on and as watched by that bell. The waker passes the wake
 * on. This costs a waker nothing while nobody sleeps, and needs no futex_waitv(). Bells are drawn
 * in turn and never given back, so a death leaves nothing, and two who share one only wake in vain.
 */
#include "shm/wait.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shm/base/clock.h"

#define SPIN_BATCH 32 /* pauses between looks at the clock */
#define SPIN_TIME (200 * MICROSECOND)
#define YIELD_TIME (100 * MICROSECOND)
#define FIRST_NAP MILLISECOND
#define LONGEST_NAP (100 * MILLISECOND)
#define PROBE_INTERVAL (6 * MILLISECOND)
/* Probing that often costs nearly 1% of a core, and matters little to one who has waited long. */
#define EAGER_TIME (2 * SECOND)
#define PATIENT_NAP (20 * MILLISECOND)
#define MOST_SKIPS 256

enum phase {
    PHASE_NEW,
    PHASE_GLANCE, /* one batch, before the clock is first read */
    PHASE_SPIN,
    PHASE_YIELD,
    PHASE_SLEEP,
};

/*
 * A spin that runs out means that the other side is idle, or is waiting for this very core. Either
 * way the thread yields in place of spinning in its next waits, and in more of them each time that
 * it tries again and fails. A single failure is forgiven, as the other side may just have been
 * interrupted.
 */
static _Thread_local struct {
    uint16_t skips;
    uint16_t penalty;
    bool spinning; /* still set at the next wait if the spin paid */
} habit;

static bool should_spin(void)
{
    if (habit.spinning)
        habit.penalty = 0;
    habit.spinning = !habit.skips;
    if (habit.skips)
        habit.skips--;
    return habit.spinning;
}

static void spin_ran_out(void)
{
    habit.spinning = false;
    habit.skips = habit.penalty;
    habit.penalty = (uint16_t)clamp_u64((uint64_t)habit.penalty * 4, 4, MOST_SKIPS);
}

static void enter(struct waiter *waiter, enum phase phase, uint64_t end)
{
    waiter->phase = phase;
    waiter->phase_end = end;
}

static void begin(struct waiter *waiter, uint64_t now)
{
    waiter->began = now;
    waiter->deadline = clock_deadline(now, waiter->timeout);
    if (waiter->mode == SHOAL_WAIT_SLEEP || !waiter->timeout)
        enter(waiter, PHASE_SLEEP, 0);
    else if (waiter->mode == SHOAL_WAIT_SPIN)
        enter(waiter, PHASE_SPIN, now + PROBE_INTERVAL);
    else if (should_spin())
        enter(waiter, PHASE_SPIN, now + SPIN_TIME);
    else
        enter(waiter, PHASE_YIELD, now + YIELD_TIME);
}

static int spin(struct waiter *waiter)
{
    waiter->spins = SPIN_BATCH;
    return 0;
}

/* A nap of PROBE_INTERVAL must find the next probe due, however its timer was rounded. */
static bool probe_due(struct waiter *waiter, uint64_t now)
{
    return waiter->last_probe && clock_due(waiter->last_probe, now, PROBE_INTERVAL / 2);
}

static int chores(struct waiter *waiter, uint64_t now)
{
    if (!waiter->no_chores)
        domain_tend(waiter->domain, now);
    return probe_due(waiter, now) ? WAIT_PROBE : 0;
}

/* Even a caller that only ever polls must learn of a death, so there is one last look. */
static int expire(struct waiter *waiter, uint64_t now)
{
    if (waiter->probed_at_deadline || !probe_due(waiter, now))
        return SHOAL_TIMED_OUT;
    waiter->probed_at_deadline = true;
    return WAIT_PROBE;
}

static int arm(struct waiter *waiter, struct event *event)
{
    waiter->armed = event;
    waiter->armed_word = atomic_fetch_or(&event->word, EVENT_SLEEPERS) | EVENT_SLEEPERS;
    waiter->nap = FIRST_NAP;
    return spin(waiter);
}

/* To an observer, a caller that times out and at once tries again is in one long wait. */
static uint64_t waiting_since(const struct waiter *waiter, const struct event *event)
{
    static _Thread_local struct {
        const struct event *event;
        uint64_t began, since, deadline;
    } last;

    if (waiter->began != last.began &&
        (event != last.event || waiter->began - last.deadline > LONGEST_NAP))
        last.since = waiter->began;
    last.event = event;
    last.began = waiter->began;
    last.deadline = waiter->deadline;
    return last.since;
}

static int nap(struct waiter *waiter, struct event *event, const struct wait_cause *cause,
               uint64_t now)
{
    struct timespec span = clock_timespec(min_u64(waiter->nap, waiter->deadline - now));
    struct sleeper *sleeper =
        cause ? sleeper_enter(waiter->domain, cause, waiting_since(waiter, event)) : NULL;
    long failed = syscall(SYS_futex, &event->word, FUTEX_WAIT, waiter->armed_word, &span, NULL, 0);

    sleeper_leave(sleeper);
    if (!failed)
        return 0;
    if (errno == EINTR)
        return SHOAL_INTERRUPTED;
    if (!waiter->last_probe)
        waiter->nap = LONGEST_NAP;
    else
        waiter->nap = now - waiter->began < EAGER_TIME ? PROBE_INTERVAL : PATIENT_NAP;
    return 0;
}

static int sleep_on(struct waiter *waiter, struct event *event, const struct wait_cause *cause,
                    uint64_t now)
{
    int rc;

    /* Before arming, so that a waiter which is woken often in vain still does them. */
    if ((rc = chores(waiter, now)))
        return rc;
    if (waiter->armed != event || load_relaxed(&event->word) != waiter->armed_word)
        return arm(waiter, event);
    return nap(waiter, event, cause, now);
}

int wait_slowly(struct waiter *waiter, struct event *event, const struct wait_cause *cause)
{
    uint64_t now;

    if (!waiter->timeout && !waiter->last_probe)
        return SHOAL_TIMED_OUT;
    if (waiter->phase == PHASE_NEW && waiter->timeout && waiter->mode != SHOAL_WAIT_SLEEP) {
        waiter->phase = PHASE_GLANCE;
        return spin(waiter);
    }
    now = clock_now();
    if (waiter->phase <= PHASE_GLANCE)
        begin(waiter, now);
    if (now >= waiter->deadline)
        return expire(waiter, now);

    if (waiter->phase == PHASE_SPIN) {
        if (now < waiter->phase_end)
            return spin(waiter);
        if (waiter->mode == SHOAL_WAIT_SPIN) {
            enter(waiter, PHASE_SPIN, now + PROBE_INTERVAL);
            return chores(waiter, now);
        }
        /* No yield: if the two share a core, a wake-up is what moves one to an idle core. */
        spin_ran_out();
    }
    if (waiter->phase == PHASE_YIELD && now < waiter->phase_end) {
        sched_yield();
        return 0;
    }
    waiter->phase = PHASE_SLEEP;
    return sleep_on(waiter, event, cause, now);
}

struct event *bell_draw(shoal_domain *domain)
{
    struct bell_table *table = &domain->segment->bells;

    return &table->bells[atomic_fetch_add(&table->drawn, 1) % BELLS];
}

void event_watch(const shoal_domain *domain, struct event *event, const struct event *bell)
{
    uint32_t bit = 1U << (bell - domain->segment->bells.bells);

    if (!(atomic_load(&event->watchers) & bit)) {
        store_relaxed(&event->offset, (uint64_t)((uint8_t *)event - (uint8_t *)domain->segment));
        atomic_fetch_or(&event->watchers, bit); /* releases the offset to ring_bells() */
    }
    if (!(atomic_load(&event->word) & EVENT_SLEEPERS))
        atomic_fetch_or(&event->word, EVENT_SLEEPERS);
}

/* False if nobody slept, or another waker was first. */
static bool wake_sleepers(struct event *event)
{
    uint32_t word = atomic_load(&event->word);

    if (!(word & EVENT_SLEEPERS) || !cas32(&event->word, word, word + 1))
        return false;
    syscall(SYS_futex, &event->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    return true;
}

static void ring_bells(struct event *event)
{
    uint32_t watchers = atomic_exchange(&event->watchers, 0);
    struct segment *segment = (struct segment *)((uint8_t *)event - load_relaxed(&event->offset));

    for (; watchers; watchers &= watchers - 1)
        wake_sleepers(&segment->bells.bells[__builtin_ctz(watchers)]);
}

void event_wake(struct event *event)
{
    if (wake_sleepers(event) && atomic_load(&event->watchers))
        ring_bells(event);
}
