/* Sums the gradients of the ids that a batch repeats, in the order of the batch. */
#pragma once

#include "shm/base/compiler.h"

struct distinct {
    int64_t id;
    const float *gradient; /* the caller's own, unless the id was repeated */
};

struct summed {
    struct distinct *rows; /* in the order in which the ids first appear */
    size_t count;
};

int summed_make(const int64_t *ids, size_t count, const float *gradients, size_t width,
                struct summed *summed);
void summed_free(struct summed *summed);
