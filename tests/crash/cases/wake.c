/* A sleeper gets its item though the waker dies before waking it, or another sleeper dies. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/crash/crash.h"

#define ITEM 1
#define FAREWELL 2

static shoal_ring *ring;
static pthread_t sleeper;
static turn_t sleeper_id;
static int received, status;

static void open_ring(struct trial *trial)
{
    assert_ok(shoal_ring_open(trial->domain, "ring",
                              SHOAL_OPTIONS(ring, .kind = *(const shoal_ring_kind *)trial->variant,
                                            .record_size = 8, .wait = SHOAL_WAIT_SLEEP),
                              &ring));
}

static void *sleep_on_ring(void *unused)
{
    uint64_t record;

    turn_pass(&sleeper_id, gettid());
    do {
        assert_ok(shoal_ring_pop(ring, sizeof(record), SHOAL_FOREVER, &record));
        received += record == ITEM;
    } while (record != FAREWELL);
    return unused;
}

static bool is_in_futex(pid_t thread)
{
    char path[64], line[32] = "";
    FILE *file;

    (void)snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", thread);
    assert_that((file = fopen(path, "r")) != NULL);
    assert_that(fgets(line, sizeof(line), file) != NULL);
    (void)fclose(file);
    return strtol(line, NULL, 10) == SYS_futex;
}

static void put_sleeper_to_bed(struct trial *trial)
{
    (void)trial;
    assert_that(pthread_create(&sleeper, NULL, sleep_on_ring, NULL) == 0);
    turn_await(&sleeper_id, 1);
    while (!is_in_futex(sleeper_id))
        usleep(20);
}

static void push(struct trial *trial)
{
    (void)trial;
    status = shoal_ring_push(ring, &(uint64_t){ITEM}, 8, 0);
}

static void finish_push(struct trial *trial)
{
    (void)trial;
    assert_ok(status);
    shoal_ring_close(ring);
}

/* It only watches, so nothing but the sleeper's own bound can end a sleep that missed its wake. */
static void await_delivery(struct trial *trial)
{
    shoal_ring_info info = {.size = sizeof(info)};

    (void)trial;
    for (; assert_ok(shoal_ring_describe(ring, &info)), info.length; usleep(200))
        continue;
}

static int dismiss_sleeper(struct trial *trial)
{
    await_delivery(trial);
    assert_ok(shoal_ring_push(ring, &(uint64_t){FAREWELL}, 8, 0));
    assert_that(pthread_join(sleeper, NULL) == 0);
    assert_that(received <= 1);
    return received;
}

static int judge_push(struct trial *trial)
{
    assert_that(dismiss_sleeper(trial) || trial->mode != CRASH_STOP);
    return received;
}

static void wait_briefly(struct trial *trial)
{
    uint64_t record;

    (void)trial;
    status = shoal_ring_pop(ring, sizeof(record), 200 * MICROSECOND, &record);
}

static void finish_waiting(struct trial *trial)
{
    (void)trial;
    assert_status(status, SHOAL_TIMED_OUT);
}

static void wake_another(struct trial *trial)
{
    put_sleeper_to_bed(trial);
    push(trial);
    assert_that(!status && dismiss_sleeper(trial) == 1);
}

static int judge_wait(struct trial *trial)
{
    if (trial->mode == CRASH_KILL)
        wake_another(trial);
    return 0;
}

static void clean_up(struct trial *trial)
{
    shoal_ring_close(ring);
    assert_ok(shoal_domain_delete(trial->domain, "ring"));
}

CRASH_CASES
{
    static const shoal_ring_kind mpmc = SHOAL_RING_MPMC, spsc = SHOAL_RING_SPSC;
    struct crash_case subject = {.set_up = open_ring,
                                 .victim = {open_ring, push, finish_push},
                                 .stage = put_sleeper_to_bed,
                                 .meanwhile = await_delivery,
                                 .verdict = judge_push,
                                 .clean_up = clean_up,
                                 .variant = &spsc,
                                 .timeout = PATIENCE}; /* the sleeper runs, and does chores */

    crash_add(&subject, "wake/spsc-sleeper");
    subject.variant = &mpmc;
    crash_add(&subject, "wake/mpmc-sleeper");
    subject.victim = (struct crash_script){open_ring, wait_briefly, finish_waiting};
    subject.stage = NULL;
    subject.meanwhile = wake_another;
    subject.verdict = judge_wait;
    subject.no_outcome = true;
    crash_add(&subject, "wake/after-another-sleeper");
}
