/* Sums the gradients of the keys that a batch repeats, in the order of the batch. */
#pragma once

#include "ipc/store/rows.h"
#include "shm/base/hash.h"

struct distinct {
    size_t count;
    int64_t *keys;      /* in the order in which they first came */
    const float **rows; /* the caller's own, unless there was something to work out */

    size_t width;
    size_t bytes; /* of the allocation */
    uint32_t mask;
    uint32_t *places; /* an open hash table: 1 more than a key's place in `keys` */
    bool *summed;     /* whether each row is among the sums */
    float *next_sum;
};

/*
 * Makes room for `most` gradients. A handle keeps that room in `*kept` between calls, and frees it
 * with free(); a thread that finds it taken gets its own.
 */
int distinct_begin(_Atomic(struct distinct *) *kept, size_t most, size_t width,
                   struct distinct **distinct);
void distinct_end(_Atomic(struct distinct *) *kept, struct distinct *distinct);

void distinct_sum(struct distinct *distinct, size_t place, const float *row, float factor);

/* The key's gradient gains factor * row. `row` must last until the end. */
HOT_INLINE void distinct_add(struct distinct *distinct, int64_t key, const float *row, float factor)
{
    uint32_t slot = (uint32_t)hash_mix((uint64_t)key) & distinct->mask, place;

    while ((place = distinct->places[slot]) && distinct->keys[place - 1] != key)
        slot = (slot + 1) & distinct->mask;
    if (!place) {
        distinct->keys[distinct->count] = key;
        distinct->rows[distinct->count] = factor == 1 ? row : NULL;
        distinct->summed[distinct->count] = false;
        place = distinct->places[slot] = (uint32_t)++distinct->count;
        if (factor == 1)
            return;
    }
    distinct_sum(distinct, place - 1, row, factor);
}
