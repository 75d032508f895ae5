/* Shoal against itself: with many more processes than cores, and in a domain ten times as full. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bench/shoal/common.h"
#include "bench/shoal/scale.h"
#include "shm/base/clock.h"

#define TENSOR_BYTES 4096
#define MOST_PEERS 128
#define SETTLING_SECONDS 3 /* a sleep grows with the wait */

static shoal_domain *domain;
static shoal_ring *pending, *finished;
static shoal_rendezvous *table;
static clockid_t peer_clocks[MOST_PEERS / 2];
static int peer_count;

static void open_rings(void)
{
    domain = open_domain();
    check(shoal_ring_open(domain, "pending", NULL, &pending));
    check(shoal_ring_open(domain, "finished", NULL, &finished));
}

/* A job is a tensor that holds how many hops it has left. Each hop makes a new one. */
static noreturn void pass_jobs_on(void)
{
    for (;;) {
        shoal_tensor job;
        uint64_t left;

        check(shoal_ring_recv(pending, SHOAL_FOREVER, &job));
        left = unwrap_number(job) - 1;
        check(shoal_ring_send(left ? pending : finished, wrap_number(domain, TENSOR_BYTES, left),
                              SHOAL_FOREVER));
    }
}

/* Each rank starts half of them, which stay on its core, and returns when all have joined. */
static void start_peers(int count)
{
    shoal_domain_stats stats = {.size = sizeof(stats)};

    for (int i = 0; i < count / 2; i++) {
        pid_t pid = (pid_t)must(fork(), "fork");

        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            open_rings();
            pass_jobs_on();
        }
        if (clock_getcpuclockid(pid, &peer_clocks[peer_count++]))
            bench_fail("process %d has no clock", pid);
    }
    open_rings();
    while (check(shoal_domain_stat(domain, &stats)), stats.peers < (uint64_t)count + 2)
        usleep(1000);
}

static void start_crowd(struct worker *worker)
{
    start_peers(worker->match->variant);
}

static void start_pair(struct worker *worker)
{
    (void)worker;
    start_peers(2);
}

static void run_jobs(struct worker *worker, uint64_t iterations)
{
    uint64_t hops = iterations * (uint64_t)worker->match->items / CROWD_JOBS;
    shoal_tensor job;

    for (int i = 0; worker->rank == 0 && i < CROWD_JOBS; i++)
        check(shoal_ring_send(pending, wrap_number(domain, TENSOR_BYTES, hops), SHOAL_FOREVER));
    /* Both ranks sleep here, and leave the cores to the peers. */
    for (int i = 0; i < CROWD_JOBS / 2; i++) {
        check(shoal_ring_recv(finished, SHOAL_FOREVER, &job));
        expect(unwrap_number(job), 0);
    }
}

static uint64_t time_used_by_peers(void)
{
    uint64_t used = 0;

    for (int i = 0; i < peer_count; i++)
        used += clock_read(peer_clocks[i]);
    return used;
}

static void start_idle_crowd(struct worker *worker)
{
    start_crowd(worker);
    sleep(getenv(QUICK_VARIABLE) ? 0 : SETTLING_SECONDS);
}

/* A round's "time" is the processor time that all the peers use in a second of waiting. */
static void stay_idle(struct worker *worker, uint64_t iterations)
{
    _Atomic uint64_t *used = worker->shared;
    uint64_t before = time_used_by_peers(), began = clock_now();

    (void)iterations;
    usleep(getenv(QUICK_VARIABLE) ? 100000 : 1000000);
    atomic_store(&used[worker->rank],
                 (time_used_by_peers() - before) * MILLISECOND / ((clock_now() - began) / 1000));
    worker_meet(worker);
    worker->began = 1;
    worker->ended = 2 + used[0] + used[1];
}

static void send_under(uint64_t key)
{
    shoal_message message = {.tensor = wrap_number(domain, TENSOR_BYTES, key)};

    check(shoal_rendezvous_send(table, &key, sizeof(key), &message, SHOAL_FOREVER));
}

static uint64_t receive_under(uint64_t key)
{
    shoal_message message;

    check(shoal_rendezvous_recv(table, &key, sizeof(key), SHOAL_FOREVER, &message));
    return unwrap_number(message.tensor);
}

static void open_variable(uint64_t number)
{
    shoal_variable *variable;
    char name[32];

    snprintf(name, sizeof(name), "layer_%ju", (uintmax_t)number);
    check(shoal_variable_open(domain, name, SHOAL_OPTIONS(variable, .ndim = SHOAL_SCALAR),
                              &variable));
    shoal_variable_close(variable);
}

static const uint64_t usual[] = {[KEYS] = 1000, [TENSORS] = 10000, [OBJECTS] = 1000, [PEERS] = 12};
static uint64_t population;

static void populate(const struct worker *worker, uint64_t times)
{
    enum population kind = worker->match->variant;

    population = usual[kind] * times;
    start_peers(kind == PEERS ? (int)population : 0);
    check(shoal_rendezvous_open(
        domain, "rendezvous",
        SHOAL_OPTIONS(rendezvous, .channels = kind == KEYS ? 2 * population : 0, .depth = 4),
        &table));
    for (uint64_t i = 0; worker->rank == 0 && i < population; i++) {
        if (kind == KEYS)
            send_under(UINT64_MAX - i);
        else if (kind == TENSORS)
            wrap_number(domain, TENSOR_BYTES, i);
        else if (kind == OBJECTS)
            open_variable(i);
    }
}

static void populate_as_usual(struct worker *worker)
{
    populate(worker, 1);
}

static void populate_tenfold(struct worker *worker)
{
    populate(worker, 10);
}

/* Opening by name is what the number of objects could slow. */
static void use_domain(struct worker *worker, uint64_t times)
{
    if (worker->match->variant != OBJECTS)
        ping_pong(worker, times, send_under, receive_under);
    else
        for (uint64_t i = 0; worker->rank == 0 && i < times; i++)
            open_variable((worker->done + i) % population);
}

const struct contender crowd = {.setup = start_crowd, .run = run_jobs, .delegates = true};
const struct contender crowd_of_two = {.setup = start_pair, .run = run_jobs, .delegates = true};
const struct contender idle = {.setup = start_idle_crowd, .run = stay_idle};
const struct contender idle_pair = {.setup = start_pair, .run = stay_idle};
const struct contender tenfold = {.setup = populate_tenfold, .run = use_domain};
const struct contender onefold = {.setup = populate_as_usual, .run = use_domain};
