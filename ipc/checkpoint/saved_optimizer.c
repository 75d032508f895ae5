#include "ipc/checkpoint/saved_optimizer.h"

#include <string.h>

#include "ipc/store/optimizer.h"

#define PART "optimizer"
#define MOST_COUNT 0x1p63

/* The numbers of the part, in the order of the file. */
struct numbers {
    double kind, atomic, nesterov, rmsprop;
    double learning_rate, momentum, initial_accumulator, beta1, beta2, epsilon, weight_decay;
    double decay_rate, decay_steps, learning_rate_power, l1, l2;
    double updates;
};

#define COPY_FIELDS(from)                                                                     \
    .learning_rate = (from)->learning_rate, .momentum = (from)->momentum,                     \
    .initial_accumulator = (from)->initial_accumulator, .beta1 = (from)->beta1,               \
    .beta2 = (from)->beta2, .epsilon = (from)->epsilon, .weight_decay = (from)->weight_decay, \
    .decay_rate = (from)->decay_rate, .learning_rate_power = (from)->learning_rate_power,     \
    .l1 = (from)->l1, .l2 = (from)->l2

int plan_optimizer(struct plan *plan, const shoal_optimizer *optimizer, uint64_t updates)
{
    struct numbers numbers = {
        COPY_FIELDS(optimizer),
        .kind = optimizer->kind,
        .atomic = optimizer->atomic,
        .nesterov = optimizer->nesterov,
        .rmsprop = optimizer->rmsprop,
        .decay_steps = (double)min_u64(optimizer->decay_steps, INT64_MAX),
        .updates = (double)min_u64(updates, INT64_MAX),
    };
    shoal_tensor_info info = {.data = &numbers,
                              .dtype = SHOAL_FLOAT64,
                              .ndim = 1,
                              .shape = {sizeof(numbers) / sizeof(double)}};

    return optimizer->kind ? plan_copy(plan, PART, &info) : 0;
}

static bool is_count(double number, double most)
{
    return number >= 0 && number <= most;
}

int source_optimizer(const struct source *source, shoal_optimizer *optimizer, uint64_t *updates)
{
    const shoal_tensor_info *info = source_find(source, PART);
    struct numbers numbers;
    shoal_optimizer saved;
    int rc;

    *optimizer = (shoal_optimizer){0};
    *updates = 0;
    if (!info || source->options->weights_only)
        return 0;
    if ((rc = source_read(source, PART, 0, sizeof(numbers), &numbers)))
        return rc;
    if (info->dtype != SHOAL_FLOAT64 || !is_count(numbers.kind, UINT8_MAX) ||
        !is_count(numbers.decay_steps, MOST_COUNT) || !is_count(numbers.updates, MOST_COUNT))
        return fail(SHOAL_ERR_CORRUPT, "'%s' has an impossible optimizer", source->name);
    if (!strcmp(shoal_optimizer_name((shoal_optimizer_kind)numbers.kind), "unknown"))
        return source_refuse_unknown(source, "optimizer");
    saved = (shoal_optimizer){
        COPY_FIELDS(&numbers),           .kind = (shoal_optimizer_kind)numbers.kind,
        .atomic = numbers.atomic != 0,   .nesterov = numbers.nesterov != 0,
        .rmsprop = numbers.rmsprop != 0, .decay_steps = (uint64_t)numbers.decay_steps,
    };
    if (optimizer_resolve(&saved, optimizer))
        return fail_within(SHOAL_ERR_CORRUPT, "'%s' has an impossible optimizer", source->name);
    *updates = (uint64_t)numbers.updates;
    return 0;
}

int optimizer_carries_over(const struct source *source, const shoal_optimizer *saved,
                           const shoal_optimizer *present, bool *carries)
{
    *carries = saved->kind && present->kind;
    if (!*carries || saved->kind == present->kind)
        return 0;
    return fail(SHOAL_ERR_MISMATCH,
                "'%s' has the optimizer %s, but was saved with %s; set weights_only to leave the "
                "saved one out",
                source->name, shoal_optimizer_name(present->kind),
                shoal_optimizer_name(saved->kind));
}
