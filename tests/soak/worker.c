/*
 * A worker's life. On a machine with few cores, a signal from another process mostly finds its
 * victim asleep. So a worker sets timers against itself, some microseconds ahead, and carries on
 * with its activity: the kill, stop or nap then falls on whatever instruction it has reached.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/soak/item.h"

#define LONGEST_RUN 64 /* steps of one activity */

enum blow {
    BLOW_KILL,
    BLOW_STOP,
    BLOW_NAP, /* lets others run, as a stop does, at a fraction of the cost */
    BLOW_COUNT,
};

static timer_t timers[BLOW_COUNT];

static void nap(int signal)
{
    struct timespec span = clock_timespec(20 * MICROSECOND);

    (void)signal;
    clock_nanosleep(CLOCK_MONOTONIC, 0, &span, NULL);
}

static void create_timers(void)
{
    static const int signals[] = {SIGKILL, SIGSTOP, SIGALRM};

    if (sigaction(SIGALRM, &(struct sigaction){.sa_handler = nap, .sa_flags = SA_RESTART}, NULL))
        abort();
    for (int blow = 0; blow < BLOW_COUNT; blow++) {
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signals[blow]};

        if (timer_create(CLOCK_MONOTONIC, &event, &timers[blow]))
            abort();
    }
}

static void set_timer(enum blow blow, uint64_t delay)
{
    timer_settime(timers[blow], 0, &(struct itimerspec){.it_value = clock_timespec(delay)}, NULL);
}

/* Most calls take nanoseconds, and a few take a millisecond. */
static void schedule(enum blow blow)
{
    set_timer(blow, 5 * MICROSECOND + draw((one_in(4) ? 500 : 40) * MICROSECOND));
}

static void cancel_blows(void)
{
    for (int blow = 0; blow < BLOW_COUNT; blow++)
        set_timer(blow, 0);
}

static void join(void)
{
    uint64_t warm_bytes = one_in(4) ? 2 * MiB : 16 * MiB;
    const shoal_domain_options *options =
        SHOAL_OPTIONS(domain, .mode = SHOAL_JOIN, .warm_bytes = warm_bytes);
    int rc;

    do
        rc = CALL(shoal_domain_open(DOMAIN_NAME, options, &self.domain), MAY(SHOAL_INTERRUPTED));
    while (rc == SHOAL_INTERRUPTED);
    if (rc)
        _exit(EXIT_FAILURE);
}

void activities_rest(void)
{
    for (size_t i = 0; i < activity_count; i++)
        if (activities[i]->rest)
            activities[i]->rest();
}

void worker_rejoin(void)
{
    bool tensors_last = one_in(2);

    activities_rest();
    if (!tensors_last)
        pocket_empty();
    CALL_VOID(shoal_domain_close(self.domain));
    pocket_empty();
    join();
}

static void rest(void)
{
    activities_rest();
    cancel_blows();
    self.seat->resting = true;
    raise(SIGSTOP);
}

static uint32_t draw_activity(void)
{
    uint32_t chosen = 0;
    unsigned total = 0;

    for (uint32_t i = 0; i < activity_count; i++) {
        total += activities[i]->weight;
        if (draw(total) < activities[i]->weight)
            chosen = i;
    }
    return chosen;
}

static void step(uint32_t activity)
{
    if (activities[activity]->step())
        self.seat->progress[activity]++;
}

static void misbehave(void)
{
    if (sabotaged(SABOTAGE_CRASH))
        _exit(EXIT_FAILURE);
    if (sabotaged(SABOTAGE_HANG)) {
        cancel_blows();
        child_park();
    }
}

static void run_activity(uint64_t runs_to_live)
{
    uint32_t activity = draw_activity();
    bool doomed = one_in(runs_to_live);

    self.seat->activity = activity;
    /* The first step opens handles, and would otherwise draw most of the blows. */
    if (!one_in(4))
        step(activity);
    if (doomed)
        schedule(BLOW_KILL);
    else if (one_in(32))
        schedule(BLOW_STOP);
    else if (one_in(2))
        schedule(BLOW_NAP);
    for (uint64_t steps = 1 + draw(LONGEST_RUN); (doomed || steps--) && !ledger->settling;)
        step(activity);
}

void worker_run(uint32_t index, uint64_t life)
{
    uint64_t runs_to_live;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    ledger_sit(index, life);
    create_timers();
    /* A few grow old, with warm caches and many stale views. */
    runs_to_live = one_in(64) ? 256 : 12;
    if (one_in(16))
        schedule(one_in(4) ? BLOW_STOP : BLOW_KILL);
    join();
    for (;;) {
        if (ledger->settling)
            rest();
        misbehave();
        run_activity(runs_to_live);
    }
}
