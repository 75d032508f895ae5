/* The processes of a job. None outlives the process that started them. */
#pragma once

#include "job.h"

/* In rising order of urgency, so that the state of several ranks is the greatest of theirs. */
enum workers_state {
    WORKERS_DONE,
    WORKERS_BUSY,
    WORKERS_LOST_TRAINER,
    WORKERS_TERMINATED /* SIGTERM has come, and waits until the job has been saved */
};

struct role {
    const char *name;
    void (*run)(const struct job *job, unsigned number);
    bool trains; /* of one role: the job lasts until these end, and needs them all */
};

/* The first call starts the loaders. children_stop() ends them all. */
void workers_start(const struct job *job);
void workers_add(const struct role *role, unsigned number);

/*
 * Waits briefly for news, and replaces killed workers that do not train. Ends the program if a
 * worker reports an error, or if workers keep dying while the job gets no further.
 */
enum workers_state workers_watch(const struct job *job);

/* Lets SIGTERM through again: if one is waiting, the program ends here. */
void workers_allow_termination(void);
