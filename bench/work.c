#include "bench/work.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "bench/runner/statistics.h"
#include "shm/base/clock.h"

/* Writing and reading are timed with the all-reduce, so they should go at the speed of memory. */
#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#endif

/* An element is its index plus an offset, both kept so small that float32 sums are exact. */
#define INDEX_MASK 0xfffff
#define STEP_MASK 0xff

void time_each(struct worker *worker, uint64_t iterations, void (*iterate)(uint64_t number))
{
    static double times[TAIL_ITERATIONS]; /* only a round of warming up can have more */
    uint64_t before = clock_now();

    for (uint64_t i = 0; i < iterations; i++) {
        iterate(worker->done + i);
        worker->ended = clock_now();
        times[i % TAIL_ITERATIONS] = (double)(worker->ended - before);
        before = worker->ended;
    }
    for (size_t i = 0; i < TAIL_QUANTILES; i++)
        worker->tail[i] = quantile(times, min_u64(iterations, TAIL_ITERATIONS), tail_fractions[i]);
}

static void (*trip_send)(uint64_t);
static uint64_t (*trip_receive)(uint64_t);

static void trip(uint64_t index)
{
    uint64_t number = 2 * (index + 1);

    trip_send(number);
    expect(trip_receive(number + 1), number + 1);
}

void time_each_trip(struct worker *worker, uint64_t trips, void (*send)(uint64_t),
                    uint64_t (*receive)(uint64_t expected))
{
    trip_send = send;
    trip_receive = receive;
    time_each(worker, trips, trip);
}

void block_write(void *block, size_t bytes, uint64_t number)
{
    memset(block, (uint8_t)number, bytes);
    expect(((volatile uint8_t *)block)[bytes - 1], (uint8_t)number);
}

VECTORISED void add_floats(float *restrict sums, const float *restrict terms, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += terms[i];
}

float *private_floats(size_t bytes)
{
    size_t rounded = align_up(bytes, 2 * MiB);
    float *data = aligned_alloc(2 * MiB, rounded);

    if (!data)
        bench_fail("no memory for a buffer of %zu bytes", bytes);
    madvise(data, rounded, MADV_HUGEPAGE);
    return data;
}

VECTORISED static void write_input(float *data, int count, int offset)
{
    for (int i = 0; i < count; i++)
        data[i] = (float)((i & INDEX_MASK) + offset);
}

VECTORISED static int count_wrong_sums(const float *data, int count, int ranks, int offsets)
{
    int wrong = 0;

    for (int i = 0; i < count; i++)
        wrong += data[i] != (float)(i & INDEX_MASK) * (float)ranks + (float)offsets;
    return wrong;
}

void reduce_steps(const struct worker *worker, uint64_t steps, float *data,
                  void (*allreduce)(float *data, size_t count))
{
    int count = (int)(worker->match->bytes / sizeof(float));
    int ranks = match_processes(worker->match);

    for (uint64_t step = worker->done; step < worker->done + steps; step++) {
        int base = (int)(step & STEP_MASK) + 1;

        write_input(data, count, base + worker->rank);
        allreduce(data, count);

        int wrong = count_wrong_sums(data, count, ranks, ranks * base + ranks * (ranks - 1) / 2);
        if (wrong)
            bench_fail("%d of %d sums are wrong at step %ju", wrong, count, (uintmax_t)step);
    }
}
