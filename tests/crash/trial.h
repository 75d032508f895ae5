/* One run of one case, with the victim killed or stopped at one point. */
#pragma once

#include "tests/crash/crash.h"
#include "tests/crash/trace.h"

/* How far a traced party gets: to `point` of its trace, or as far as it records one. */
struct course {
    struct trace *trace;
    uint32_t point;
    uint32_t record; /* stepping at most this many instructions; 0: follow the trace */
};

struct plan {
    const struct crash_case *subject;
    enum crash_mode mode;
    struct course victim, companion;
};

struct result {
    const char *failed_in; /* NULL if it passed */
    bool strayed;          /* the trial counts, but was not at the planned point */
    int outcome;
};

/* Needs a sandbox. */
void trials_init(void);
struct result trial_run(const struct plan *plan);
