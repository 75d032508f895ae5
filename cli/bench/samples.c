#include "cli/bench/samples.h"

#include <math.h>
#include <stddef.h>

#define OCTAVE (UINT64_C(1) << PRECISION_BITS)

static size_t bucket_of(uint64_t value)
{
    int dropped_bits = 63 - PRECISION_BITS - __builtin_clzll(value | OCTAVE);

    return dropped_bits * OCTAVE + (value >> dropped_bits);
}

static uint64_t top_of(size_t bucket)
{
    size_t dropped_bits = bucket < OCTAVE ? 0 : bucket / OCTAVE - 1;

    return ((bucket - dropped_bits * OCTAVE + 1) << dropped_bits) - 1;
}

void samples_add(struct samples *samples, uint64_t nanoseconds)
{
    samples->buckets[bucket_of(nanoseconds)]++;
    samples->count++;
    samples->sum += (double)nanoseconds;
    if (nanoseconds > samples->max)
        samples->max = nanoseconds;
}

double samples_tail(const struct samples *samples, double one_in)
{
    uint64_t may_exceed = (uint64_t)((double)samples->count / one_in), seen = 0;
    size_t bucket = 0;

    if (!samples->count || (!may_exceed && one_in > 2))
        return NAN;
    while (!(seen += samples->buckets[bucket]) || seen < samples->count - may_exceed)
        bucket++;
    return fmin((double)top_of(bucket), (double)samples->max);
}

static void take_back_to_back(struct samples *samples, const struct sampler *sampler,
                              uint64_t duration)
{
    uint64_t began = sampler->now(), end = began + duration;

    do {
        sampler->trip(sampler->context);

        uint64_t ended = sampler->now();
        samples_add(samples, ended - began);
        began = ended;
    } while (began < end);
}

static void take_at_rate(struct samples *samples, const struct sampler *sampler, uint64_t duration,
                         double rate)
{
    uint64_t start = sampler->now(), end = start + duration, now = start, due = start, trips = 0;

    do {
        if (now <= end) {
            if (now < due)
                sampler->wait_until(due);
            sampler->trip(sampler->context);
            now = sampler->now();
        } else {
            samples->unsent++;
        }
        samples_add(samples, now - due);
        due = start + (uint64_t)((double)++trips * 1e9 / rate);
    } while (due < end);
}

void samples_take(struct samples *samples, const struct sampler *sampler, uint64_t duration,
                  double rate)
{
    if (rate > 0)
        take_at_rate(samples, sampler, duration, rate);
    else
        take_back_to_back(samples, sampler, duration);
}
