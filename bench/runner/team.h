/* A contender's processes, as the runner sees them. Between rounds they sleep on a socket. */
#pragma once

#include <sys/types.h>

#include "bench/runner/worker.h"

struct team {
    pid_t keeper;
    int lifeline;
    int workers[MAX_PROCESSES];
    int size;
    char error[MESSAGE_BYTES]; /* why a call returned false */
};

struct round {
    double nanoseconds; /* from the first process's start to the last one's end */
    double denied;      /* the longest that one of them waited for a core */
    double probes[2];
    double tail[TAIL_QUANTILES];
};

/* `team` is zeroed. Whatever the result, team_stop() ends it. */
bool team_start(struct team *team, const struct match *match, const struct contender *contender);
bool team_play(struct team *team, uint64_t iterations, struct round *round);

/* Returns once the processes and their files are gone. A zeroed team is left alone. */
void team_stop(struct team *team);

/* Makes Ctrl-C and the like wait for that too. */
void team_stop_all_on_signals(void);

/* With all that is in it. */
void remove_folder(const char *path);
