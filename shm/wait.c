/*
 * Spin or yield, then sleep.
 *
 * An event is a word, {wakes:29, passed over:1, mixed:1, sleepers:1}. A sleeper sets the low bit,
 * looks at its condition again, and sleeps while the word is unchanged. A waker that finds the bit
 * set clears it, counts a wake, and calls the kernel. A sleeper that dies costs one needless wake.
 *
 * The waker has no fence between its store and its look at the bit, because that would halve a
 * ring's rate. So it can miss a sleeper who also misses its store, still in the store buffer. It
 * can also die before the wake. Both are covered the same way: every sleep is bounded. The sleeper
 * spins a little after setting the bit, by when the store has all but surely landed, and its first
 * sleep is a short one.
 *
 * Sleepers of one topic want the same, so a signal wakes only one, and marks the rest as passed
 * over. That one has the baton: signals cost nothing until it sets the bit again, and it then looks
 * once more. It goes back to sleep if there is nothing, and wakes two more if it leaves something.
 * A sleeper with no topic, or another than the last one's, marks the event as mixed, and the next
 * signal wakes all. A baton that is lost with a dead or stopped holder is a missed wake like those
 * above: a sleeper whose time runs out, and finds the bit still clear, takes the baton up.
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

#include "shm/doze.h"

#define EVENT_MIXED 2U
#define EVENT_PASSED_OVER 4U
#define EVENT_FLAGS (EVENT_SLEEPERS | EVENT_MIXED | EVENT_PASSED_OVER)

#define EVERYONE INT_MAX
#define FAN_OUT 2 /* so that a burst reaches P sleepers in log P steps */

#define SPIN_BATCH 32 /* pauses between looks at the clock */
#define SPIN_TIME (200 * MICROSECOND)
#define YIELD_TIME (100 * MICROSECOND)
#define FIRST_NAP MILLISECOND
#define PROBE_INTERVAL (6 * MILLISECOND)
/* Probing that often costs nearly 1% of a core, and matters little to one who has waited long. */
#define EAGER_TIME (2 * SECOND)
#define PATIENT_NAP (20 * MILLISECOND)
#define RESUME_TIME (20 * MILLISECOND)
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

/* The thread's last sleep that ran out. */
static _Thread_local struct {
    const struct event *event;
    uint32_t word;
    uint64_t began, deadline;
} last_nap;

static uint64_t later_nap(const struct waiter *waiter, uint64_t now)
{
    if (!waiter->last_probe)
        return LONGEST_NAP;
    return now - waiter->began < EAGER_TIME ? PROBE_INTERVAL : PATIENT_NAP;
}

/*
 * A long wait that timed out and is at once repeated, as Python's are, goes on where it was. If the
 * word is the same the bit has been set all along, so no waker can have missed it.
 */
static bool resume(struct waiter *waiter, struct event *event, uint64_t now)
{
    if (event != last_nap.event || now - last_nap.deadline > RESUME_TIME ||
        last_nap.deadline - last_nap.began < LONGEST_NAP ||
        load_relaxed(&event->word) != last_nap.word)
        return false;
    waiter->began = last_nap.began;
    waiter->armed = event;
    waiter->armed_word = last_nap.word;
    waiter->nap = later_nap(waiter, now);
    waiter->phase = PHASE_SLEEP;
    return true;
}

static void enter(struct waiter *waiter, enum phase phase, uint64_t end)
{
    waiter->phase = phase;
    waiter->phase_end = end;
}

static void begin(struct waiter *waiter, struct event *event, uint64_t now)
{
    waiter->began = now;
    waiter->deadline = clock_deadline(now, waiter->timeout);
    if (waiter->timeout && waiter->mode != SHOAL_WAIT_SPIN && resume(waiter, event, now))
        return;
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

static bool joins_topic(const struct waiter *waiter, struct event *event)
{
    uint64_t last = waiter->topic ? atomic_exchange(&event->topic, waiter->topic) : 0;

    return waiter->topic && (!last || last == waiter->topic);
}

static int arm(struct waiter *waiter, struct event *event)
{
    uint32_t flags = joins_topic(waiter, event) ? EVENT_SLEEPERS : EVENT_SLEEPERS | EVENT_MIXED;
    uint32_t word = atomic_fetch_or(&event->word, flags) | flags;

    /* Those passed over by a stream of signals would otherwise never get beyond the first nap. */
    if (waiter->armed != event || !waiter->timer_rang || !(word & EVENT_PASSED_OVER))
        waiter->nap = FIRST_NAP;
    waiter->armed = event;
    waiter->armed_word = word;
    return spin(waiter);
}

static bool is_still_armed(const struct waiter *waiter, const struct event *event)
{
    return waiter->armed == event && load_relaxed(&event->word) == waiter->armed_word &&
           ((waiter->armed_word & EVENT_MIXED) || atomic_load(&event->topic) == waiter->topic);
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

/* The length of a doze, or 0. It is no longer than the waiter has waited so far. */
static uint64_t doze_length(struct waiter *waiter, uint64_t now)
{
    uint64_t most = min_u64(now - waiter->began, waiter->deadline - now);

    /* The others count on whoever has a turn to do the chores. */
    if (waiter->no_chores || waiter->is_punctual || waiter->nap < PATIENT_NAP ||
        most <= LONGEST_NAP)
        return 0;
    if (now >= waiter->turn)
        waiter->turn = doze_take_turn(waiter->domain, now, most);
    return waiter->turn - now > LONGEST_NAP ? waiter->turn - now : 0;
}

/* It dozes only where doze_rouse() can find it, and if none has come since it last woke. */
static uint64_t nap_length(struct waiter *waiter, const struct sleeper *sleeper,
                           const struct event *event, uint64_t now)
{
    uint64_t doze;

    if (!sleeper)
        return waiter->nap;
    doze = doze_length(waiter, now);
    doze_note(waiter->domain, sleeper, doze ? event : NULL);
    return doze && doze_rousings(waiter->domain) == waiter->rousings ? doze : waiter->nap;
}

static bool gets_baton(const struct waiter *waiter, const struct event *event, bool was_woken)
{
    uint32_t word = waiter->topic ? atomic_load(&event->word) : 0;

    return (word & EVENT_PASSED_OVER) &&
           (was_woken || (waiter->timer_rang && !(word & EVENT_SLEEPERS)));
}

static int nap(struct waiter *waiter, struct event *event, const struct wait_cause *cause,
               uint64_t now)
{
    struct sleeper *sleeper =
        cause ? sleeper_enter(waiter->domain, cause, waiting_since(waiter, event)) : NULL;
    uint64_t length = min_u64(nap_length(waiter, sleeper, event, now), waiter->deadline - now);
    struct timespec span = clock_timespec(length);
    long failed;

    failed = syscall(SYS_futex, &event->word, FUTEX_WAIT, waiter->armed_word, &span, NULL, 0);
    sleeper_leave(sleeper);
    waiter->timer_rang = failed && errno == ETIMEDOUT;
    waiter->has_baton = gets_baton(waiter, event, !failed);
    waiter->rousings = doze_rousings(waiter->domain);
    if (!waiter->timer_rang)
        return failed && errno == EINTR ? SHOAL_INTERRUPTED : 0;
    waiter->nap = later_nap(waiter, now);
    last_nap.event = event;
    last_nap.word = waiter->armed_word;
    last_nap.began = waiter->began;
    last_nap.deadline = waiter->deadline;
    return 0;
}

static int sleep_on(struct waiter *waiter, struct event *event, const struct wait_cause *cause,
                    uint64_t now)
{
    int rc;

    /* Before arming, so that a waiter which is woken often in vain still does them. */
    if ((rc = chores(waiter, now)))
        return rc;
    if (!is_still_armed(waiter, event))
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
    if (waiter->phase <= PHASE_GLANCE) {
        begin(waiter, event, now);
        if (wait_is_armed(waiter))
            return 0; /* the caller looks once while armed, as after arm() */
    }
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

/* Wakes `count` if they share a topic, and else all. False if there was no need. */
static bool wake_sleepers(struct event *event, int count)
{
    uint32_t due = count == EVERYONE ? EVENT_SLEEPERS | EVENT_PASSED_OVER : EVENT_SLEEPERS;
    uint32_t word = atomic_load(&event->word), next;

    do {
        if (!(word & due))
            return false;
        if (word & EVENT_MIXED)
            count = EVERYONE;
        next = (word | EVENT_FLAGS) + 1 + (count == EVERYONE ? 0 : EVENT_PASSED_OVER);
    } while (!atomic_compare_exchange_weak(&event->word, &word, next));
    syscall(SYS_futex, &event->word, FUTEX_WAKE, count, NULL, NULL, 0);
    return true;
}

static void ring_bells(struct event *event, int count)
{
    uint32_t watchers = atomic_exchange(&event->watchers, 0);
    struct segment *segment = (struct segment *)((uint8_t *)event - load_relaxed(&event->offset));

    for (; watchers; watchers &= watchers - 1)
        wake_sleepers(&segment->bells.bells[__builtin_ctz(watchers)], count);
}

static void wake(struct event *event, int count)
{
    if (wake_sleepers(event, count) && atomic_load(&event->watchers))
        ring_bells(event, count);
}

void event_wake(struct event *event)
{
    wake(event, EVERYONE);
}

void event_signal_slowly(struct event *event)
{
    wake(event, 1);
}

void wait_pass_baton(const struct waiter *waiter)
{
    wake(waiter->armed, FAN_OUT);
}
