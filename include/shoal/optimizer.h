/*
 * How a variable or a table turns gradients into updates. docs/optimizers.md has the formulas.
 *
 *     .optimizer = {.kind = SHOAL_ADAGRAD, .learning_rate = 0.1}
 *
 * The optimizer belongs to the object: all processes share its slots, its learning rate and its
 * count of updates, and checkpoints save them.
 */
#ifndef SHOAL_OPTIMIZER_H
#define SHOAL_OPTIMIZER_H

#include <shoal/core.h>

typedef enum shoal_optimizer_kind {
    SHOAL_NO_OPTIMIZER = 0,
    SHOAL_SGD,
    SHOAL_MOMENTUM,      /* momentum, nesterov */
    SHOAL_ADAGRAD,       /* initial_accumulator, epsilon */
    SHOAL_ADAGRAD_DECAY, /* those, decay_steps, decay_rate */
    SHOAL_ADAM,          /* beta1, beta2, epsilon; corrects its bias by the job's step */
    SHOAL_ADAM_ASYNC,    /* those, rmsprop; corrects its bias by the object's count of updates */
    SHOAL_ADAMW,         /* Adam's, weight_decay */
    SHOAL_FTRL,          /* initial_accumulator, learning_rate_power, l1, l2 */
    SHOAL_GROUP_FTRL,    /* the same, with l1 on the norm of a whole row */
} shoal_optimizer_kind;

/* A field that is 0 takes its default. This asks for zero itself. */
#define SHOAL_ZERO 1e-300

/* Plain data. A field that the kind does not use must be 0. */
typedef struct shoal_optimizer {
    shoal_optimizer_kind kind;
    bool atomic; /* updates of one row take turns; by default they race, as in Hogwild */
    bool nesterov;
    bool rmsprop;
    double learning_rate;       /* 0.001 for the Adams, 0.01 for the others */
    double momentum;            /* 0.9 */
    double initial_accumulator; /* 0.1 */
    double beta1;               /* 0.9 */
    double beta2;               /* 0.999 */
    double epsilon;             /* 1e-8 for the Adams, none for the Adagrads */
    double weight_decay;        /* 0.01 */
    double decay_rate;          /* 0.9 */
    uint64_t decay_steps;       /* 100000 */
    double learning_rate_power; /* -0.5 */
    double l1, l2;
    uint64_t reserved[6];
} shoal_optimizer;

/* Such as "adagrad_decay"; "none", or "unknown" for what is no kind. */
SHOAL_API const char *shoal_optimizer_name(shoal_optimizer_kind kind);

#endif
