/* Plays a match: Shoal and its rival alternate in short rounds, two to a pair. */
#pragma once

#include "bench/bench.h"

enum side {
    SHOAL,
    RIVAL,
};

struct pair {
    double nanoseconds[2]; /* of one iteration, by side */
    double tails[2][TAIL_QUANTILES];
    double fastest_probe, slowest_probe;
    bool disturbed; /* a process waited for its core for much of a round */
};

/* Registers the match with Google Benchmark as ID/CASE/RIVAL. Its result goes to report.h. */
void pairing_register(const struct match *match, bool quick);
