/* Google Benchmark for C. It filters the benchmarks, finds their iteration counts and repeats. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct gbench {
    const char *name;
    int repetitions;
    double min_seconds; /* of one repetition; with 0 each is a single iteration */
    const void *context;
    /*
     * Does the work and returns the seconds that it took. The last `repetitions` calls are the
     * measurement; those before them search for the iteration count.
     */
    double (*run)(const void *context, uint64_t iterations);
    /* Called after the last repetition, before the next benchmark starts. */
    void (*finish)(const void *context, int repetitions);
};

void gbench_register(const struct gbench *benchmark);

/* Runs the benchmarks whose names match a regular expression, in the order of registration. */
void gbench_run(const char *filter);

#ifdef __cplusplus
}
#endif
