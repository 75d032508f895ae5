/* Timing round trips, and the distribution of their times. */
#pragma once

#include <stdint.h>

/* Times below 2 << PRECISION_BITS ns are kept exactly, and longer ones to one part in 1,024. */
#define PRECISION_BITS 10
#define BUCKETS ((64 - PRECISION_BITS + 1) << PRECISION_BITS)

/* Every sample is counted, in a fixed amount of memory. Zeroed, it is empty. */
struct samples {
    uint64_t count, max;
    uint64_t unsent; /* of the count: see samples_take() */
    double sum;
    uint64_t buckets[BUCKETS];
};

void samples_add(struct samples *samples, uint64_t nanoseconds);

/*
 * The least time that no more than one in `one_in` samples exceed: 2 gives the median, 100 gives
 * p99, and 1 the least of all. It is rounded up, but not past the maximum. Past the median it is
 * NAN if there are fewer than `one_in` samples.
 */
double samples_tail(const struct samples *samples, double one_in);

struct sampler {
    uint64_t (*now)(void);
    void (*wait_until)(uint64_t time);
    void (*trip)(void *context);
    void *context;
};

/*
 * Makes trips for `duration`, and at least one. With a `rate` of 0 each starts as the last ends.
 *
 * Otherwise `rate` are due each second, and each is timed from when it was due, not from when it
 * could start. So a stall counts against every trip that it held up, where a sender that simply
 * waited would omit all but one. Those still unsent at the end count with their wait so far.
 */
void samples_take(struct samples *samples, const struct sampler *sampler, uint64_t duration,
                  double rate);
