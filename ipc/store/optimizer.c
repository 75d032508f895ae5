#include "ipc/store/optimizer.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "ipc/store/fields.h"

#define ADAGRADS (KIND_BIT(SHOAL_ADAGRAD) | KIND_BIT(SHOAL_ADAGRAD_DECAY))
#define ADAMS (KIND_BIT(SHOAL_ADAM) | KIND_BIT(SHOAL_ADAM_ASYNC) | KIND_BIT(SHOAL_ADAMW))
#define FTRLS (KIND_BIT(SHOAL_FTRL) | KIND_BIT(SHOAL_GROUP_FTRL))
#define ALL_KINDS (~KIND_BIT(SHOAL_NO_OPTIMIZER))
#define BELOW_ONE (1 - FLT_EPSILON)

static const struct {
    const char *name;
    enum formula formula;
    const char *slots[OPTIMIZER_MAX_SLOTS];
} kinds[] = {
    [SHOAL_NO_OPTIMIZER] = {"none", FORMULA_SGD, {NULL}},
    [SHOAL_SGD] = {"sgd", FORMULA_SGD, {NULL}},
    [SHOAL_MOMENTUM] = {"momentum", FORMULA_MOMENTUM, {"momentum"}},
    [SHOAL_ADAGRAD] = {"adagrad", FORMULA_ADAGRAD, {"accumulator"}},
    [SHOAL_ADAGRAD_DECAY] = {"adagrad_decay", FORMULA_ADAGRAD, {"accumulator", "decays"}},
    [SHOAL_ADAM] = {"adam", FORMULA_ADAM, {"m", "v"}},
    [SHOAL_ADAM_ASYNC] = {"adam_async", FORMULA_ADAM, {"m", "v"}},
    [SHOAL_ADAMW] = {"adamw", FORMULA_ADAM, {"m", "v"}},
    [SHOAL_FTRL] = {"ftrl", FORMULA_FTRL, {"accumulator", "linear"}},
    [SHOAL_GROUP_FTRL] = {"group_ftrl", FORMULA_GROUP_FTRL, {"accumulator", "linear"}},
};

const char *shoal_optimizer_name(shoal_optimizer_kind kind)
{
    return (unsigned)kind < ARRAY_SIZE(kinds) ? kinds[kind].name : "unknown";
}

/* All but the learning rate. */
struct parameters {
    struct field fields[14];
};

static struct parameters parameters_of(const shoal_optimizer *o)
{
    return (struct parameters){{
        {"atomic", ALL_KINDS, o->atomic, 0, 1},
        {"nesterov", KIND_BIT(SHOAL_MOMENTUM), o->nesterov, 0, 1},
        {"rmsprop", KIND_BIT(SHOAL_ADAM_ASYNC), o->rmsprop, 0, 1},
        {"momentum", KIND_BIT(SHOAL_MOMENTUM), o->momentum, 0, 1},
        {"initial_accumulator", ADAGRADS | FTRLS, o->initial_accumulator, 0, FLT_MAX},
        {"beta1", ADAMS, o->beta1, 0, BELOW_ONE},
        {"beta2", ADAMS, o->beta2, 0, BELOW_ONE},
        {"epsilon", ADAMS | ADAGRADS, o->epsilon, 0, FLT_MAX},
        {"weight_decay", KIND_BIT(SHOAL_ADAMW), o->weight_decay, 0, FLT_MAX},
        {"decay_rate", KIND_BIT(SHOAL_ADAGRAD_DECAY), o->decay_rate, 0, 1},
        {"decay_steps", KIND_BIT(SHOAL_ADAGRAD_DECAY), (double)o->decay_steps, 0, INFINITY},
        {"learning_rate_power", FTRLS, o->learning_rate_power, -FLT_MAX, SHOAL_ZERO},
        {"l1", FTRLS, o->l1, 0, FLT_MAX},
        {"l2", FTRLS, o->l2, 0, FLT_MAX},
    }};
}

static int check_rate(shoal_optimizer_kind kind, double rate)
{
    if (!kind)
        return fail(SHOAL_ERR_INVALID, "a learning rate needs an optimizer");
    if (isnan(rate) || rate < 0 || rate > FLT_MAX)
        return fail(SHOAL_ERR_INVALID,
                    "%s: the learning rate is %g; it must be finite, and not negative",
                    kinds[kind].name, rate);
    if (KIND_BIT(kind) & FTRLS && rate < FLT_MIN)
        return fail(SHOAL_ERR_INVALID, "%s needs a learning rate above 0", kinds[kind].name);
    return 0;
}

static void default_for(const shoal_optimizer *o, uint32_t users, double *field, double value)
{
    if (KIND_BIT(o->kind) & users && *field == 0)
        *field = value;
}

int optimizer_resolve(const shoal_optimizer *asked, shoal_optimizer *resolved)
{
    const struct parameters given = parameters_of(asked);
    shoal_optimizer o = *asked;
    int rc;

    if ((unsigned)o.kind >= ARRAY_SIZE(kinds))
        return fail(SHOAL_ERR_INVALID, "%d is not a shoal_optimizer_kind", (int)o.kind);
    if ((rc = fields_check(o.kind ? kinds[o.kind].name : "an optimizer of no kind", o.kind,
                           given.fields, ARRAY_SIZE(given.fields))) ||
        (rc = reserved_check("the optimizer", o.reserved, ARRAY_SIZE(o.reserved))) ||
        (o.learning_rate != 0 && (rc = check_rate(o.kind, o.learning_rate))))
        return rc;
    default_for(&o, ADAMS, &o.learning_rate, 0.001);
    default_for(&o, ALL_KINDS, &o.learning_rate, 0.01);
    default_for(&o, KIND_BIT(SHOAL_MOMENTUM), &o.momentum, 0.9);
    default_for(&o, ADAGRADS | FTRLS, &o.initial_accumulator, 0.1);
    default_for(&o, ADAMS, &o.beta1, 0.9);
    default_for(&o, ADAMS, &o.beta2, 0.999);
    default_for(&o, ADAMS, &o.epsilon, 1e-8);
    default_for(&o, KIND_BIT(SHOAL_ADAMW), &o.weight_decay, 0.01);
    default_for(&o, KIND_BIT(SHOAL_ADAGRAD_DECAY), &o.decay_rate, 0.9);
    default_for(&o, FTRLS, &o.learning_rate_power, -0.5);
    if (o.kind == SHOAL_ADAGRAD_DECAY && !o.decay_steps)
        o.decay_steps = 100000;
    *resolved = o;
    return 0;
}

int optimizer_match(const shoal_optimizer *asked, const shoal_optimizer *resolved)
{
    const struct parameters wanted = parameters_of(asked), actual = parameters_of(resolved);

    if (asked->kind && asked->kind != resolved->kind)
        return fail(SHOAL_ERR_MISMATCH, "its optimizer is %s, not %s",
                    shoal_optimizer_name(resolved->kind), shoal_optimizer_name(asked->kind));
    for (size_t i = 0; i < ARRAY_SIZE(wanted.fields); i++) {
        float is = (float)actual.fields[i].value, want = (float)wanted.fields[i].value;

        if (wanted.fields[i].value != 0 && want != is)
            return fail(SHOAL_ERR_MISMATCH, "its optimizer's %s is %g, not %g",
                        wanted.fields[i].name, is, want);
    }
    return 0;
}

uint32_t optimizer_slots(const shoal_optimizer *resolved,
                         struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS])
{
    const char *const *names = kinds[resolved->kind].slots;

    slots[0] = (struct optimizer_slot){names[0], (float)resolved->initial_accumulator, false};
    slots[1] = (struct optimizer_slot){names[1], 0, resolved->kind == SHOAL_ADAGRAD_DECAY};
    return !!names[0] + !!names[1];
}

void optimizer_state_init(struct optimizer_state *state, const shoal_optimizer *resolved)
{
    state->resolved = *resolved;
    store_relaxed(&state->learning_rate, resolved->learning_rate);
    store_relaxed(&state->updates, 0);
}

shoal_optimizer optimizer_describe(const struct optimizer_state *state)
{
    shoal_optimizer now = state->resolved;

    now.learning_rate = load_relaxed(&state->learning_rate);
    return now;
}

int optimizer_set_rate(struct optimizer_state *state, double learning_rate)
{
    int rc = check_rate(state->resolved.kind, learning_rate);

    if (!rc)
        store_relaxed(&state->learning_rate, learning_rate != 0 ? learning_rate : SHOAL_ZERO);
    return rc;
}

/* beta ^ t by squaring, which unlike pow() gives the same bits with every C library. */
static double power_of(double beta, uint64_t t)
{
    double power = 1;

    for (; t; t >>= 1) {
        if (beta < DBL_EPSILON)
            return 0;
        if (t & 1)
            power *= beta;
        beta *= beta;
    }
    return power;
}

struct update update_begin(struct optimizer_state *state, uint64_t step, shoal_dtype dtype)
{
    const shoal_optimizer *o = &state->resolved;
    const double rate = load_relaxed(&state->learning_rate);
    const uint64_t count = atomic_fetch_add_explicit(&state->updates, 1, memory_order_relaxed) + 1;
    const uint64_t t = step && o->kind != SHOAL_ADAM_ASYNC ? step : count;
    const uint64_t periods = o->decay_steps ? t / o->decay_steps : 0;
    struct update update = {
        .formula = o->rmsprop ? FORMULA_RMSPROP : kinds[o->kind].formula,
        .dtype = dtype,
        .nesterov = o->nesterov,
        .rate = (float)rate,
        .inverse_rate = rate >= FLT_MIN ? (float)(1 / rate) : 0,
        .epsilon = (float)o->epsilon,
        .beta1 = (float)(o->kind == SHOAL_MOMENTUM ? o->momentum : o->beta1),
        .beta2 = (float)o->beta2,
        .rest1 = (float)(1 - o->beta1),
        .rest2 = (float)(1 - o->beta2),
        .shrink = (float)(rate * o->weight_decay),
        .periods = (float)periods,
        .decay_rate = (float)o->decay_rate,
        .least_accumulator = (float)o->initial_accumulator,
        .exponent = (float)-o->learning_rate_power,
        .l1 = (float)o->l1,
        .l2 = (float)o->l2,
    };

    if (update.formula == FORMULA_ADAM) {
        double correction = sqrt(1 - power_of(o->beta2, t));

        update.rate = (float)(rate * correction / (1 - power_of(o->beta1, t)));
        /* AdamW adds its epsilon after correcting v, as PyTorch does. */
        if (o->kind == SHOAL_ADAMW)
            update.epsilon = (float)(o->epsilon * correction);
    }
    return update;
}
