/*
 * Both processes follow one script of exchanges. Rank 0 keeps the time, and ends each exchange with
 * an odd number, which rank 1 always sends back.
 */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/bench/link.h"
#include "cli/bench/samples.h"
#include "cli/bench/text.h"
#include "cli/common.h"

/* The transports of a group take turns, so that a change in the host's state reaches them all. */
#define TURNS 8

/* As shares of --seconds. */
#define STREAM_SHARE 0.25
#define WARM_SHARE 0.05
#define MATRIX_SHARE 0.01

/* A stream reads the clock once for this many bytes, or messages. */
#define BATCH_BYTES 65536
#define MAX_BATCH 256

/* So that one stall cannot be the median of a short measurement. */
#define MATRIX_MIN_TRIPS 15

#define CLOCK_READINGS 10000

const struct percentile percentiles[PERCENTILES] = {
    {"p50", 2}, {"p90", 10}, {"p99", 100}, {"p99.9", 1000}, {"p99.99", 10000}};

struct run {
    const struct plan *plan;
    struct results *results;
};

struct tally {
    struct link link;
    struct samples samples;
    uint64_t streamed, stream_time;
};

/* Never a sleep, whose lateness would count against the transport. */
static void spin_until(uint64_t time)
{
    while (nanoseconds_now() < time)
        continue;
}

static double clock_cost(void)
{
    uint64_t least = UINT64_MAX;

    for (int attempt = 0; attempt < TURNS; attempt++) {
        uint64_t began = nanoseconds_now(), ended = began;

        for (int i = 0; i < CLOCK_READINGS; i++)
            ended = nanoseconds_now();
        least = ended - began < least ? ended - began : least;
    }
    return (double)least / CLOCK_READINGS;
}

static void send_next(struct link *link, bool last)
{
    link->sent = (link->sent | 1) + 1 + last;
    link->transport->send(link, link->sent);
}

/* Returns whether the message is the last of its exchange. */
static bool receive_next(struct link *link)
{
    uint64_t number = link->transport->receive(link);

    if (number / 2 != link->received / 2 + 1)
        pair_fail("%s: message %" PRIu64 " came after %" PRIu64, link->transport->name, number / 2,
                  link->received / 2);
    link->received = number;
    return number & 1;
}

static void trip(void *link)
{
    send_next(link, false);
    receive_next(link);
}

static void conclude(struct link *link)
{
    send_next(link, true);
    if (link->side->rank == 0)
        receive_next(link);
}

/* Untimed trips come first, to bring the transport back into the caches. */
static void exchange_trips(struct link *link, double seconds, double rate, uint64_t least,
                           struct samples *samples)
{
    if (link->side->rank == 0) {
        struct sampler sampler = {nanoseconds_now, spin_until, trip, link};
        uint64_t warm = nanoseconds_now() + (uint64_t)(seconds * 1e9 * WARM_SHARE);

        do
            trip(link);
        while (nanoseconds_now() < warm);
        do
            samples_take(samples, &sampler, (uint64_t)(seconds * 1e9), rate);
        while (samples->count < least);
    } else {
        while (!receive_next(link))
            send_next(link, false);
    }
    conclude(link);
}

/* One way, until the other has received it all. */
static void exchange_stream(struct tally *tally, double seconds)
{
    struct link *link = &tally->link;
    size_t batch = link->size * MAX_BATCH < BATCH_BYTES ? MAX_BATCH : BATCH_BYTES / link->size + 1;
    uint64_t began = nanoseconds_now(), end = began + (uint64_t)(seconds * 1e9),
             first = link->sent / 2;

    if (link->side->rank == 0) {
        do
            for (size_t i = 0; i < batch; i++)
                send_next(link, false);
        while (nanoseconds_now() < end);
    } else {
        while (!receive_next(link))
            continue;
    }
    conclude(link);
    tally->stream_time += nanoseconds_now() - began;
    tally->streamed += link->sent / 2 - first;
}

static void *zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);

    if (!memory)
        pair_fail("there is no memory for a buffer of %zu bytes", bytes);
    return memory;
}

static struct tally *tally_open(const struct plan *plan, const struct side *side,
                                const struct transport *transport, shoal_wait_mode wait,
                                size_t size)
{
    struct tally *tally = zeroed(sizeof(*tally));

    tally->link = (struct link){
        .transport = transport,
        .side = side,
        .size = size,
        .wait = wait,
        .touch = plan->touch,
        .memory = {.size = sizeof(shoal_tensor_options), .placement = plan->placement},
        .buffer = transport->copies ? zeroed(size) : NULL,
    };
    transport->open(&tally->link);
    return tally;
}

/* It writes every page, so that recording a sample never faults. */
static void tally_clear(struct tally *tally)
{
    memset(&tally->samples, 0, sizeof(tally->samples));
    tally->streamed = tally->stream_time = 0;
}

static void tally_report(const struct tally *tally, struct result *result)
{
    const struct samples *samples = &tally->samples;
    const struct link *link = &tally->link;
    double rate =
        tally->streamed ? 1e9 * (double)tally->streamed / (double)tally->stream_time : NAN;

    *result = (struct result){
        .samples = samples->count,
        .unsent = samples->unsent,
        .mean = samples->sum / (double)samples->count,
        .max = (double)samples->max,
        .messages_per_second = rate,
        .bytes_per_second =
            link->touch || link->transport->copies ? rate * (double)link->size : NAN,
    };
    for (size_t i = 0; i < PERCENTILES; i++)
        result->percentiles[i] = samples_tail(samples, percentiles[i].one_in);
    for (int i = 0; i < CURVE_POINTS; i++)
        result->curve[i] = samples_tail(samples, pow(10, (double)i / CURVE_STEPS));
}

/* Rank 0 shows it between exchanges, since another process would take the core in the middle. */
static void show_progress(const struct plan *plan, const char *what, double done, bool begins)
{
    static const char bar[] = "========================";
    int width = sizeof(bar) - 1;

    if (plan->quiet)
        return;
    if (isatty(STDERR_FILENO))
        fprintf(stderr, CLEAR_LINE "[%-*.*s] %3.0f%%  %s", width, (int)(done * width), bar,
                100 * done, what);
    else if (begins)
        fprintf(stderr, "%3.0f%%  %s\n", 100 * done, what);
}

static void clear_progress(const struct plan *plan)
{
    if (!plan->quiet && isatty(STDERR_FILENO))
        fputs(CLEAR_LINE, stderr);
}

static void take_turn(struct tally *tally, double seconds, double rate)
{
    exchange_trips(&tally->link, seconds, rate, 1, &tally->samples);
    if (tally->link.transport->queues)
        exchange_stream(tally, seconds * STREAM_SHARE);
}

/* The time for which this process has not run, from no particular start. */
static uint64_t time_off_cpu(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return nanoseconds_now() - SHOAL_SECONDS(used.tv_sec) - used.tv_nsec;
}

static void measure_group(const struct side *side, void *context)
{
    const struct run *run = context;
    const struct plan *plan = run->plan;
    size_t index = run->results->group_count, groups = plan->wait_count * plan->size_count;
    struct group *group = &run->results->groups[index];
    struct tally *tallies[TRANSPORTS] = {0};
    /* A break in a fixed rate would forgive the backlog. */
    int turns = plan->rate > 0 ? 1 : TURNS;
    uint64_t began, lost;
    char what[256];

    snprintf(what, sizeof(what), "%s, %s", wait_text(group->wait), size_text(group->size).chars);
    if (side->rank == 0)
        show_progress(plan, what, (double)index / (double)groups, true);
    for (int id = 0; id < TRANSPORTS; id++) {
        if (plan_includes(plan, id, group->wait, group->size)) {
            tallies[id] = tally_open(plan, side, &transports[id], group->wait, group->size);
            take_turn(tallies[id], plan->seconds * WARM_SHARE, 0);
            tally_clear(tallies[id]);
        }
    }
    began = nanoseconds_now();
    lost = time_off_cpu();
    for (int step = 0; step < turns * TRANSPORTS; step++) {
        double done = (double)step / (turns * TRANSPORTS);

        if (!tallies[step % TRANSPORTS])
            continue;
        if (side->rank == 0)
            show_progress(plan, what, ((double)index + done) / (double)groups, false);
        take_turn(tallies[step % TRANSPORTS], plan->seconds / turns, plan->rate);
    }
    group->off_cpu[side->rank] =
        fmax(0, (double)(int64_t)(time_off_cpu() - lost) / (double)(nanoseconds_now() - began));
    for (int id = 0; id < TRANSPORTS; id++)
        if (tallies[id] && side->rank == 0)
            tally_report(tallies[id], &group->results[id]);
}

static void measure_matrix(const struct side *side, void *context)
{
    const struct run *run = context;
    const struct plan *plan = run->plan;
    struct tally *tally =
        tally_open(plan, side, &transports[MAILBOX], SHOAL_WAIT_SPIN, sizeof(uint64_t));
    size_t count = plan->cpu_count, done = 0, pairs = count * (count - 1) / 2;
    double *matrix = run->results->matrix;

    for (size_t from = 0; from < count; from++) {
        matrix[from * count + from] = NAN;
        for (size_t to = from + 1; to < count; to++, done++) {
            if (side->rank == 0 && to == from + 1)
                show_progress(plan, "Core to core", (double)done / (double)pairs, done == 0);
            pair_check(shoal_numa_pin_cpu(plan->cpus[side->rank == 0 ? from : to]));
            tally_clear(tally);
            exchange_trips(&tally->link, plan->seconds * MATRIX_SHARE, 0, MATRIX_MIN_TRIPS,
                           &tally->samples);
            if (side->rank == 0)
                matrix[from * count + to] = matrix[to * count + from] =
                    samples_tail(&tally->samples, 2);
        }
    }
}

bool plan_includes(const struct plan *plan, enum transport_id id, shoal_wait_mode wait, size_t size)
{
    return plan->transports[id] && size <= transports[id].max_size &&
           (wait != SHOAL_WAIT_ADAPTIVE || transports[id].is_shoal);
}

const struct results *measure(const struct plan *plan,
                              void (*finished)(const struct plan *, const struct results *))
{
    struct results *results =
        shared_memory(sizeof(*results) + plan->cpu_count * plan->cpu_count * sizeof(double));
    struct run run = {plan, results};

    host_describe(plan, &results->host);
    results->host.clock_cost = clock_cost();
    results->host.lost_share = NAN;
    while (results->group_count < plan->wait_count * plan->size_count) {
        struct group *group = &results->groups[results->group_count];

        group->wait = plan->waits[results->group_count / plan->size_count];
        group->size = plan->sizes[results->group_count % plan->size_count];
        pair_run(plan->pair, measure_group, &run);
        if (group->wait == SHOAL_WAIT_SPIN)
            results->host.lost_share =
                fmax(results->host.lost_share, fmax(group->off_cpu[0], group->off_cpu[1]));
        results->group_count++;
        clear_progress(plan);
        if (finished)
            finished(plan, results);
    }
    if (plan->cpu_count) {
        pair_run(plan->cpus, measure_matrix, &run);
        clear_progress(plan);
    }
    return results;
}
