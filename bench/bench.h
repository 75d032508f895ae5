/*
 * What a benchmark is made of. A contender is the code of a few processes; a match, one line of
 * matches.c, sets Shoal's contender against a rival's on one case. docs/performance.md has the
 * method.
 */
#pragma once

#include <stdnoreturn.h>

#include "shm/base/compiler.h"

#define SHARED_BYTES (2 * MiB)

/* Set under --quick, for contenders that take long to set up at their full size. */
#define QUICK_VARIABLE "SHOAL_BENCH_QUICK"

/* A round of a TAIL match has this many iterations, and gives these quantiles of their times. */
#define TAIL_ITERATIONS 2000
#define TAIL_QUANTILES 3
static const double tail_fractions[TAIL_QUANTILES] = {0.5, 0.99, 0.999};

/* One process of a contender. Even ranks are pinned to one core, and odd ranks to the other. */
struct worker {
    const struct match *match;
    int rank;
    void *shared;     /* SHARED_BYTES, zeroed at first, that all the contender's processes map */
    uint64_t done;    /* iterations of earlier rounds, so that no sequence number comes twice */
    uint64_t balance; /* fingerprints sent less those received; over all ranks it must be 0 */
    uint64_t began;   /* the round's clock; `run` sets these only if it times just a part */
    uint64_t ended;
    double tail[TAIL_QUANTILES]; /* set by time_each(), in one rank */
};

/*
 * Each process serves one contender in one match and is then killed, so a contender keeps its state
 * in static variables and tears nothing down.
 */
struct contender {
    /* In every process. All have returned from it before the first round. */
    void (*setup)(struct worker *worker);
    /* One timed round, in every process at once. It checks all that it receives. */
    void (*run)(struct worker *worker, uint64_t iterations);
    /* Optional, in place of launch_workers(). It runs in the contender's scratch folder. */
    void (*launch)(const struct match *match);
    /* Optional: once all the processes are gone, removes what they left outside that folder. */
    void (*sweep)(void);
    /* Other processes do its work, so a worker that waits for a core may be waiting for them. */
    bool delegates;
};

enum measure {
    LATENCY,    /* the time of one iteration */
    THROUGHPUT, /* items a second */
    DELAY,      /* single events, none dropped: their median and their worst */
    TAIL,       /* as LATENCY, and the quantiles of single iterations */
};

struct match {
    const char *id;
    const char *label;
    enum measure measure;
    const struct contender *shoal;
    const char *rival_name;
    const struct contender *rival; /* NULL if it was not built */
    size_t bytes;                  /* of a record, a tensor or a buffer */
    bool threaded; /* its own threads take the core from it, which is no disturbance */
    int processes; /* 2 by default */
    int items;     /* that one iteration moves, over all ranks (1 by default), or that lie queued */
    int variant;   /* means what the contenders agree */
    int pairs;     /* fewer than usual, where one iteration is long */
    bool large;    /* --quick leaves it out, as a smaller case runs the same contenders */

    double target;    /* the speedup to reach, if there is one */
    int target_tails; /* TAIL: how many of the quantiles, from the lowest, must reach it too */
    double limit;     /* in place of a target: the most that Shoal's own figure should be */
};

extern const struct match matches[];
extern const size_t match_count;

static inline int match_processes(const struct match *match)
{
    return match->processes ? match->processes : 2;
}

/* Gives up the match, from any of a contender's processes, and tells the runner why. */
COLD PRINTF(1, 2) noreturn void bench_fail(const char *format, ...);

/* Fails with errno's message if a system call's result is negative; otherwise returns it. */
long must(long result, const char *what);

/* Waits until all the contender's processes have called it. */
void worker_meet(const struct worker *worker);

/* For `launch`: forks the match's workers. */
void launch_workers(const struct match *match);

/* For `launch`: starts a program, with all that it prints going to `output`. */
void launch_program(const char *const *arguments, int output);

/*
 * For `launch`: has `starter`, a command such as mpirun, run the workers. Each finds its rank in
 * the environment variable `rank_variable`.
 */
void launch_workers_through(const struct match *match, const char *const *starter,
                            const char *rank_variable);
