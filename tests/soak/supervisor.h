#pragma once

#include "tests/soak/flow.h"

/* The run ends at whichever limit comes first, or with the first round that has a finding. */
struct plan {
    uint64_t duration;
    uint64_t kills;
    uint64_t patience; /* for a worker to come to rest, or an activity to achieve something */
};

struct totals {
    uint64_t kills, kills_in_calls, stops;
    struct flow_totals flows;
    struct {
        uint64_t kills, progress;
    } activities[MAX_ACTIVITIES];
};

void supervise(const struct plan *plan, struct totals *totals);
