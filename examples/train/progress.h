/* A line for each epoch. In between, a terminal gets a live line, and a pipe one now and then. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "network.h"

struct progress {
    uint64_t steps_per_epoch, epochs;
    bool terminal;
    double shown_at;
    double started_at, loss, samples; /* of this epoch */
};

struct progress progress_start(uint64_t steps_per_epoch, uint64_t epochs);

/* `totals` are those that follow the step's gradient. */
void progress_show(struct progress *progress, uint64_t steps_done, const float *totals);

/* Rubs out a live line, to make way for another. */
void progress_clear(void);

/* A job's first line, and its last. */
void progress_introduce(const struct dataset *data);
void progress_conclude(const struct dataset *data, const float *weights);
