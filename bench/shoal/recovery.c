/*
 * The time from SIGKILL of a peer that holds a lease until a sleeping waiter has the item. Rank 0
 * waits; rank 1 forks a victim for each round and kills it. The rival is here too, because the
 * floor is the kernel's time to tear down the very same victim.
 */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/shoal/common.h"
#include "shm/base/clock.h"

#define WAITER 0

/* The kill comes at a random time in this range, when the waiter has long been asleep. */
#define EARLIEST_KILL_US 5000
#define LATEST_KILL_US 30000

static struct scene {
    _Atomic pid_t victim;
    _Atomic uint64_t killed_at, noticed_at;
} * scene;

static shoal_workqueue *queue;

/* With a window of one, the victim's lease is the only work there is. */
static void open_queue(shoal_domain *domain)
{
    check(shoal_workqueue_open(domain, "work",
                               SHOAL_OPTIONS(workqueue, .count = UINT32_MAX, .window = 1), &queue));
}

/* Recovery has to look at each of these twice over: in its ring, and in the table of holds. */
static void queue_tensors(shoal_domain *domain, uint32_t count)
{
    shoal_ring *ring;

    check(shoal_ring_open(domain, "tensors", SHOAL_OPTIONS(ring, .capacity = count), &ring));
    for (uint32_t i = 0; i < count; i++)
        check(shoal_ring_send(ring, wrap_number(domain, sizeof(uint64_t), i), 0));
}

static void setup(struct worker *worker)
{
    shoal_domain *domain;

    scene = worker->shared;
    if (worker->rank != WAITER)
        return;
    domain = open_domain();
    open_queue(domain);
    if (worker->match->items)
        queue_tensors(domain, (uint32_t)worker->match->items);
}

static shoal_lease take(const struct worker *worker, uint64_t attempt)
{
    shoal_lease lease;

    check(shoal_workqueue_take(queue, SHOAL_FOREVER, &lease));
    expect(lease.item, worker->done);
    expect(lease.attempt, attempt);
    return lease;
}

static pid_t start_victim(const struct worker *worker)
{
    int ends[2];
    char ready = 0;

    must(pipe(ends), "pipe");
    pid_t victim = must(fork(), "fork");
    if (victim == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        open_queue(open_domain());
        take(worker, 1);
        must(write(ends[1], &ready, 1), "write");
        for (;;)
            pause();
    }
    close(ends[1]);
    if (read(ends[0], &ready, 1) != 1)
        bench_fail("the victim ended before it had a lease");
    close(ends[0]);
    return victim;
}

static void kill_a_victim(const struct worker *worker)
{
    siginfo_t death;

    scene->victim = start_victim(worker);
    worker_meet(worker);
    usleep(EARLIEST_KILL_US + random() % (LATEST_KILL_US - EARLIEST_KILL_US));
    scene->killed_at = clock_now();
    must(kill(scene->victim, SIGKILL), "kill");
    /* It stays a zombie until the round is over, so that a late waiter can still open its pidfd. */
    must(waitid(P_PID, scene->victim, &death, WEXITED | WNOWAIT), "waitid");
}

static void run(struct worker *worker, uint64_t kills, shoal_lease (*wait)(const struct worker *))
{
    expect(kills, 1);
    if (worker->rank == WAITER) {
        worker_meet(worker);
        shoal_lease lease = wait(worker);
        check(shoal_workqueue_ack(queue, &lease));
    } else {
        kill_a_victim(worker);
    }
    worker_meet(worker);
    if (worker->rank != WAITER)
        must(waitpid(scene->victim, NULL, 0), "waitpid");
    worker->began = scene->killed_at;
    worker->ended = scene->noticed_at;
    if (worker->ended < worker->began)
        bench_fail("the waiter woke before the kill");
}

static shoal_lease wait_for_work(const struct worker *worker)
{
    shoal_lease lease = take(worker, 2);

    scene->noticed_at = clock_now();
    return lease;
}

static shoal_lease wait_on_pidfd(const struct worker *worker)
{
    struct pollfd death = {.fd = must(syscall(SYS_pidfd_open, scene->victim, 0), "pidfd_open"),
                           .events = POLLIN};

    must(poll(&death, 1, -1), "poll");
    scene->noticed_at = clock_now();
    close(death.fd);
    return take(worker, 2);
}

static void run_shoal(struct worker *worker, uint64_t kills)
{
    run(worker, kills, wait_for_work);
}

static void run_pidfd(struct worker *worker, uint64_t kills)
{
    run(worker, kills, wait_on_pidfd);
}

const struct contender recovery = {.setup = setup, .run = run_shoal};
const struct contender pidfd_recovery = {.setup = setup, .run = run_pidfd};
