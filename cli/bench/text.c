#include "cli/bench/text.h"

#include <math.h>

/* Three figures, in the first of `units` that leaves fewer than four before the point. */
static struct text scaled(double value, const char *const *units)
{
    struct text text = {"-"};

    for (; value >= 999.5 && units[1]; units++)
        value /= 1000;
    if (!isnan(value))
        snprintf(text.chars, sizeof(text), "%.*f %s", (value < 99.95) + (value < 9.995), value,
                 *units);
    return text;
}

struct text time_text(double nanoseconds)
{
    return scaled(nanoseconds, (const char *[]){"ns", "us", "ms", "s", NULL});
}

struct text rate_text(double per_second)
{
    return scaled(per_second, (const char *[]){"/s", "k/s", "M/s", "G/s", NULL});
}

struct text bandwidth_text(double bytes_per_second)
{
    return scaled(bytes_per_second, (const char *[]){"B/s", "kB/s", "MB/s", "GB/s", NULL});
}

struct text size_text(size_t bytes)
{
    const char *const *unit = (const char *[]){"B", "KiB", "MiB", "GiB", NULL};
    struct text text;

    for (; bytes % 1024 == 0 && unit[1]; unit++)
        bytes /= 1024;
    snprintf(text.chars, sizeof(text), "%zu %s", bytes, *unit);
    return text;
}

struct text cpus_text(const struct plan *plan, const struct host *host)
{
    struct text text;
    char memory[32] = "";

    if (plan->placement.policy == SHOAL_PLACE_NODE)
        snprintf(memory, sizeof(memory), ", memory on node %d", plan->placement.node);
    snprintf(text.chars, sizeof(text), "CPU %d (node %d) to CPU %d (node %d)%s", plan->pair[0],
             host->pair_nodes[0], plan->pair[1], host->pair_nodes[1], memory);
    return text;
}

struct text pace_text(const struct plan *plan)
{
    struct text text = {"back to back"};

    if (plan->rate > 0)
        snprintf(text.chars, sizeof(text), "%.10g a second, each timed from when it was due",
                 plan->rate);
    return text;
}

const char *payload_text(const struct plan *plan)
{
    return plan->touch ? "written and read" : "untouched";
}

const char *wait_text(shoal_wait_mode wait)
{
    static const char *const texts[] = {[SHOAL_WAIT_ADAPTIVE] = "Adaptive waits",
                                        [SHOAL_WAIT_SPIN] = "Spinning waits",
                                        [SHOAL_WAIT_SLEEP] = "Sleeping waits"};

    return texts[wait];
}

struct text disturbance_text(const struct host *host)
{
    struct text text = {""};

    if (host->lost_share > 0.05)
        snprintf(text.chars, sizeof(text),
                 "Other work took up to %.0f%% of a measuring CPU, so tails and streams understate "
                 "this host",
                 100 * host->lost_share);
    return text;
}

bool fell_behind(const struct result *result)
{
    return result->unsent * 100 > result->samples;
}
