/* Figures as people read them. NAN is a dash. */
#pragma once

#include "cli/bench/bench.h"

struct text {
    char chars[200];
};

struct text time_text(double nanoseconds);
struct text rate_text(double per_second);
struct text bandwidth_text(double bytes_per_second);
struct text size_text(size_t bytes);

/* Phrases that say how a run was made. */
struct text cpus_text(const struct plan *plan, const struct host *host);
struct text pace_text(const struct plan *plan);
const char *payload_text(const struct plan *plan);
const char *wait_text(shoal_wait_mode wait);

/* A warning if other work took enough of the two CPUs to matter; or else empty. */
struct text disturbance_text(const struct host *host);

/* Whether enough of a fixed rate's trips went unsent to matter. */
bool fell_behind(const struct result *result);
