/*
 * An iteration is an epoch of the training example, with two trainers. Shoal's contender is the
 * real shoal-train. The ideal does the same sums in one process, on batches that lie ready, and is
 * credited with going twice as fast on two cores.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <shoal/workqueue.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/runner/worker.h"
#include "bench/state.h"
#include "bench/work.h"
#include "examples/common/arguments.h"
#include "examples/common/network.h"
#include "shm/base/clock.h"

#define CORES 2
#define TRAINERS 2
#define SEED 1

/* The least that one epoch reaches on the test set, with a wide margin. */
#define LEARNED 0.75

static cpu_set_t both_cores;
static struct dataset data;
static struct model model;
static float *samples, *gradients[TRAINERS];

static void expect_to_have_learned(double accuracy)
{
    if (!(accuracy > LEARNED))
        bench_fail("the test accuracy is only %.4f", accuracy);
}

static void launch(const struct match *match)
{
    int cpus[CORES];

    choose_cpus(cpus);
    for (int i = 0; i < CORES; i++)
        CPU_SET(cpus[i], &both_cores);
    launch_workers(match);
}

static void nothing(struct worker *worker)
{
    (void)worker;
}

static FILE *start_program(uint64_t epochs)
{
    char number[24];
    cpu_set_t own_core;
    int ends[2];

    snprintf(number, sizeof(number), "%" PRIu64, epochs);
    must(pipe2(ends, O_CLOEXEC), "pipe");
    must(sched_getaffinity(0, sizeof(own_core), &own_core), "sched_getaffinity");
    must(sched_setaffinity(0, sizeof(both_cores), &both_cores), "sched_setaffinity");
    launch_program((const char *[]){SHOAL_TRAIN, "--epochs", number, NULL}, ends[1]);
    must(sched_setaffinity(0, sizeof(own_core), &own_core), "sched_setaffinity");
    close(ends[1]);
    return fdopen(ends[0], "r");
}

static double number_after(const char *line, const char *words)
{
    const char *found = strstr(line, words);

    return found ? strtod(found + strlen(words), NULL) : 0;
}

/* Adds up the epochs' times as the program reports them, but for a first one that warms it up. */
static uint64_t time_program(const struct match *match, uint64_t epochs)
{
    FILE *output = start_program(epochs + 1);
    char line[MESSAGE_BYTES] = "";
    double seconds = 0;
    uint64_t timed = 0;
    int status;

    while (output && fgets(line, sizeof(line), output)) {
        if (number_after(line, "epoch ") > 1 && number_after(line, "  samples ") == match->items) {
            *strrchr(line, ' ') = '\0'; /* leaves the samples a second as the last word */
            seconds += match->items / strtod(strrchr(line, ' '), NULL);
            timed++;
        }
    }
    must(wait(&status), "wait");
    if (status || !output)
        bench_fail("%.*s", (int)strcspn(line, "\n"), line);
    fclose(output);
    expect(timed, epochs);
    expect_to_have_learned(number_after(line, "test_accuracy="));
    return (uint64_t)(seconds * 1e9);
}

static void run_program(struct worker *worker, uint64_t epochs)
{
    round_took(worker, worker->rank == 0 ? time_program(worker->match, epochs) : 0);
}

static float *zeros(size_t count)
{
    return memset(private_floats(count * sizeof(float)), 0, count * sizeof(float));
}

static void preload(struct worker *worker)
{
    size_t rows = worker->match->items;

    if (worker->rank != 0)
        return;
    dataset_load(DEFAULT_DATA, &data);
    expect(data.train.images.rows, rows);
    network_setup(&data);

    size_t size = network_size(&data), stride = data.pixels + 1;
    model = (struct model){.weights = zeros(size), .mean = zeros(size), .variance = zeros(size)};
    network_randomize(&data, SEED, model.weights);
    for (int i = 0; i < TRAINERS; i++)
        gradients[i] = zeros(size + TOTALS);
    samples = private_floats(rows * stride * sizeof(float));
    for (size_t i = 0; i < rows; i++)
        dataset_sample(&data, &data.train, shoal_workqueue_shuffle(SEED, 0, rows, i),
                       samples + i * stride);
}

static void ideal_epoch(void)
{
    static uint64_t step;
    size_t rows = data.train.images.rows, size = network_size(&data);

    for (size_t first = 0; first < rows; step++) {
        for (int trainer = 0; trainer < TRAINERS && first < rows; trainer++, first += BATCH_SIZE) {
            network_gradient(&data, model.weights, samples + first * (data.pixels + 1),
                             min_u64(BATCH_SIZE, rows - first), gradients[trainer]);
            if (trainer > 0)
                add_floats(gradients[0], gradients[trainer], size + TOTALS);
        }
        network_update(&model, gradients[0], gradients[0] + size, step, TRAINERS, 0, size);
    }
}

static void run_ideal(struct worker *worker, uint64_t epochs)
{
    uint64_t spent = 0;

    if (worker->rank == 0) {
        uint64_t began = clock_now();

        while (epochs--)
            ideal_epoch();
        spent = clock_now() - began;
        expect_to_have_learned(network_test_accuracy(&data, model.weights));
    }
    round_took(worker, spent / CORES);
}

const struct contender train = {
    .delegates = true, .launch = launch, .setup = nothing, .run = run_program};
const struct contender ideal_train = {.setup = preload, .run = run_ideal};
