/*
 * The parts of `shoal run`. Each rank runs under a keeper, which adopts whatever the rank spawns:
 *
 *     launcher --- keeper-0 --- rank 0 --- its children
 *              `-- keeper-1 --- rank 1
 *
 * When its rank ends or the launcher dies, a keeper kills all that is left below it. When a keeper
 * dies, the launcher adopts and kills the same. Keepers have sessions of their own, so a signal to
 * the launcher's process group takes out only one of the two layers. If both die at once, the
 * kernel still kills each rank's process group.
 */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Tells a keeper to kill its rank now. It passes most other signals on. */
#define SIGNAL_KILL_RANK SIGRTMIN

struct launch {
    char **command;
    int ranks, max_restarts;
    int grace; /* seconds */
    bool restart_group, prefix, pin, pin_to_gpu;

    const char *domain;
    uint64_t capacity;
    int port;
    int restarts; /* so far */

    sigset_t original_mask;
    sigset_t forwarded;
    pthread_mutex_t *output_lock; /* robust, and shared with the keepers */
};

/* In memory that the launcher shares with the keepers. */
struct rank {
    int number;
    cpu_set_t cpus;
    pid_t keeper; /* 0 while there is none */

    /* Set by the keeper's side, and complete once `ended_at` is not 0. */
    int status;      /* as from wait() */
    int start_error; /* the errno of a command that could not be executed */
    _Atomic uint64_t ended_at;
};

/* keeper.c. Returns false, with errno set, if there is no new process. */
bool keeper_start(const struct launch *launch, struct rank *rank);

/* environment.c. The port is -1, with errno set, if none can be found. */
int find_free_port(void);
void set_rank_environment(const struct launch *launch, int rank);

/* relay.c: threads that copy a pipe to `output`, with the rank before each line. */
struct relay {
    int pipe[2], output, rank;
    pthread_mutex_t *lock;
    pthread_t thread;
};
void relay_init_lock(pthread_mutex_t *lock);
int relay_start(struct relay *relay); /* 0 or an errno */

/* sweep.c. Kills and reaps this subreaper's descendants. Only the launcher passes `ranks`. */
void sweep_descendants(const struct rank *ranks, int count);

/* supervise.c. Runs the job to its end, and returns the launcher's exit status. */
int supervise(struct launch *launch, struct rank *ranks);
