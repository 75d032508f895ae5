/* The loader and trainer processes. None outlives the process that started them. */
#pragma once

#include "job.h"

/* In rising order of urgency, so that the state of several ranks is the greatest of theirs. */
enum workers_state {
    WORKERS_DONE,
    WORKERS_BUSY,
    WORKERS_LOST_TRAINER,
    WORKERS_TERMINATED /* SIGTERM has come, and waits until the job has been saved */
};

void workers_start(const struct job *job);

/*
 * Waits briefly for news, and replaces loaders that were killed. Ends the program if a worker
 * reports an error, or if workers keep dying while the job gets no further.
 */
enum workers_state workers_watch(const struct job *job);

void workers_stop(void);

/* Lets SIGTERM through again: if one is waiting, the program ends here. */
void workers_allow_termination(void);
