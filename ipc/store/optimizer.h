/*
 * Optimizers as an object uses them. Messages here do not name the object.
 *
 *     at creation    optimizer_resolve(), optimizer_state_init(), and optimizer_slots() for the
 * layout in each call   update_begin(), then update_rows() for each group of distinct rows
 */
#pragma once

#include <shoal/optimizer.h>

#include "ipc/store/rows.h"

#define OPTIMIZER_MAX_SLOTS 2

/* Checks the fields and fills the defaults in. Resolving the result again changes nothing. */
int optimizer_resolve(const shoal_optimizer *asked, shoal_optimizer *resolved);

/*
 * For joiners: SHOAL_ERR_MISMATCH if a field that is set differs. The learning rate, which changes,
 * is not compared.
 */
int optimizer_match(const shoal_optimizer *asked, const shoal_optimizer *resolved);

/* Slots are float32 whatever the weights are. */
struct optimizer_slot {
    const char *name;
    float initial;
    bool per_row; /* one float a row, and not one for each weight */
};

/* Returns how many there are. */
uint32_t optimizer_slots(const shoal_optimizer *resolved,
                         struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS]);

/* Whether a row's result depends on where rows begin, so that they cannot be cut or joined. */
static inline bool optimizer_needs_rows(shoal_optimizer_kind kind)
{
    return kind == SHOAL_ADAGRAD_DECAY || kind == SHOAL_GROUP_FTRL;
}

/* Lies in the object's body. Each of the two words that change does so in one instruction. */
struct optimizer_state {
    shoal_optimizer resolved;
    _Atomic double learning_rate;
    alignas(LINE_PAIR) _Atomic uint64_t updates; /* calls of update_begin() */
};

void optimizer_state_init(struct optimizer_state *state, const shoal_optimizer *resolved);

/* The parameters with the present learning rate. */
shoal_optimizer optimizer_describe(const struct optimizer_state *state);

/* Here 0 means zero. */
int optimizer_set_rate(struct optimizer_state *state, double learning_rate);

enum formula {
    FORMULA_SGD,
    FORMULA_MOMENTUM,
    FORMULA_ADAGRAD,
    FORMULA_ADAM,
    FORMULA_RMSPROP,
    FORMULA_FTRL,
    FORMULA_GROUP_FTRL,
};

/* The constants of one call. */
struct update {
    enum formula formula;
    shoal_dtype dtype; /* of the weights */
    bool nesterov;
    float rate, inverse_rate, epsilon;
    float beta1, beta2, rest1, rest2; /* each beta, and 1 less it; momentum is beta1 */
    float shrink;
    float periods, decay_rate, least_accumulator;
    float exponent, l1, l2;
};

/*
 * Counts one update of an object that has an optimizer. `step` is the job's step, from 1, which
 * Adam, AdamW and AdagradDecay go by; with 0 they go by the count.
 */
struct update update_begin(struct optimizer_state *state, uint64_t step, shoal_dtype dtype);

struct update_row {
    void *weights;
    float *slots[OPTIMIZER_MAX_SLOTS]; /* in the order of optimizer_slots() */
    const float *gradient;
};

HOT_INLINE void update_rows(const struct update *update, const struct update_row *rows,
                            size_t count, size_t width)
{
    row_kernels->update(update, rows, count, width);
}
