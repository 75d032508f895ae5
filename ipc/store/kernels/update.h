/* The optimizers' formulas, as docs/optimizers.md gives them. */
#pragma once

#include "ipc/store/kernels/lanes.h"
#include "ipc/store/optimizer.h"

#ifdef VECTOR_BYTES

/* Some columns of a row. */
struct columns {
    struct update_row row;
    size_t at, n;
};

VECTOR_INLINE floats get(struct columns c, int slot)
{
    return load(SHOAL_FLOAT32, c.row.slots[slot], c.at, c.n);
}

VECTOR_INLINE floats put(struct columns c, int slot, floats value)
{
    store(SHOAL_FLOAT32, c.row.slots[slot], c.at, c.n, value);
    return value;
}

/*
 * Without gradients a moving average would decay to a subnormal number and stay there, and those
 * take many processors a hundred times as long.
 */
VECTOR_INLINE floats put_average(struct columns c, int slot, floats value)
{
    return put(c, slot, pick(((vector_u32)value & 0x7f800000U) == 0, splat(0), value));
}

/* With no epsilon and an empty accumulator, a gradient of 0 must still change nothing. */
VECTOR_INLINE floats divide(floats over, floats under)
{
    return pick(under == 0, splat(0), over / under);
}

/* Takes the gradient into FTRL's n and z, and returns its q. */
VECTOR_INLINE floats ftrl_advance(const struct update *u, struct columns c, floats w, floats g)
{
    floats before = get(c, 0), after = put(c, 0, before + g * g), raised, gain = {0};

    /* Subtracting the powers of two close accumulators in float32 would lose most digits. */
    if (likely(u->exponent == 0.5F)) {
        raised = vector_sqrt(after);
        gain = divide(g * g, raised + vector_sqrt(before));
    } else {
        raised = gain;
        for (size_t i = 0; i < c.n; i++) {
            double power = pow(before[i] + (double)g[i] * g[i], u->exponent);

            raised[i] = (float)power;
            gain[i] = (float)(power - pow((double)before[i], (double)u->exponent));
        }
    }
    put(c, 1, get(c, 1) + (g - gain * w * u->inverse_rate));
    return raised * u->inverse_rate + 2 * u->l2;
}

VECTOR_INLINE floats next_weights(enum formula formula, const struct update *u, struct columns c,
                                  floats w, floats g)
{
    floats a, v, q, z;

    switch (formula) {
    case FORMULA_SGD:
        return w - u->rate * g;
    case FORMULA_MOMENTUM:
        a = put_average(c, 0, u->beta1 * get(c, 0) + g);
        return w - u->rate * (u->nesterov ? g + u->beta1 * a : a);
    case FORMULA_ADAGRAD:
        a = put(c, 0, get(c, 0) + g * g);
        return w - divide(u->rate * g, vector_sqrt(a) + u->epsilon);
    case FORMULA_ADAM:
        a = put_average(c, 0, u->beta1 * get(c, 0) + u->rest1 * g);
        v = put_average(c, 1, u->beta2 * get(c, 1) + u->rest2 * (g * g));
        return w - (u->shrink * w + divide(u->rate * a, vector_sqrt(v) + u->epsilon));
    case FORMULA_RMSPROP:
        v = put_average(c, 1, u->beta2 * get(c, 1) + u->rest2 * (g * g));
        return w -
               put_average(c, 0,
                           u->beta1 * get(c, 0) + divide(u->rate * g, vector_sqrt(v + u->epsilon)));
    case FORMULA_FTRL:
        q = ftrl_advance(u, c, w, g);
        z = get(c, 1);
        return divide(pick(z > u->l1, splat(u->l1), pick(z < -u->l1, splat(-u->l1), z)) - z, q);
    default:
        /* Group FTRL's first pass. */
        ftrl_advance(u, c, w, g);
        return w;
    }
}

VECTOR_INLINE void update_columns(enum formula formula, const struct update *u, struct columns c)
{
    floats w = load(u->dtype, c.row.weights, c.at, c.n);

    w = next_weights(formula, u, c, w, load(SHOAL_FLOAT32, c.row.gradient, c.at, c.n));
    if (formula != FORMULA_GROUP_FTRL)
        store(u->dtype, c.row.weights, c.at, c.n, w);
}

VECTOR_INLINE void decay_columns(const struct update *u, struct columns c)
{
    floats a = u->decay_rate * get(c, 0);

    put(c, 0, pick(a < u->least_accumulator, splat(u->least_accumulator), a));
}

VECTOR_INLINE void shrink_columns(const struct update *u, struct columns c, float factor)
{
    floats raised = get(c, 0), w;

    if (likely(u->exponent == 0.5F))
        raised = vector_sqrt(raised);
    else
        for (size_t i = 0; i < c.n; i++)
            raised[i] = (float)pow((double)raised[i], (double)u->exponent);
    w = divide(get(c, 1) * factor, raised * u->inverse_rate + 2 * u->l2);
    store(u->dtype, c.row.weights, c.at, c.n, factor == 0 ? splat(0) : w);
}

/* `u` is a copy, which the stores cannot be suspected of changing. */
VECTOR_INLINE void update_each(enum formula formula, struct update u, const struct update_row *rows,
                               size_t count, size_t width)
{
    for (size_t i = 0; i < count; i++) {
        const struct update_row row = rows[i];

        if (formula == FORMULA_ADAGRAD && u.periods > 0 && u.periods > *row.slots[1]) {
            *row.slots[1] += 1;
            EACH_VECTOR(width, decay_columns(&u, (struct columns){row, at, n}));
        }
        EACH_VECTOR(width, update_columns(formula, &u, (struct columns){row, at, n}));
        if (formula == FORMULA_GROUP_FTRL) {
            float norm = sqrtf(sum_squares(row.slots[1], SHOAL_FLOAT32, width));
            float factor = norm <= u.l1 ? 0 : (u.l1 - norm) / norm;

            EACH_VECTOR(width, shrink_columns(&u, (struct columns){row, at, n}, factor));
        }
    }
}

VECTOR_TARGET static void update_all(const struct update *update, const struct update_row *rows,
                                     size_t count, size_t width)
{
#define FORMULA(formula)                                   \
    case formula:                                          \
        update_each(formula, *update, rows, count, width); \
        break
    switch (update->formula) {
        FORMULA(FORMULA_SGD);
        FORMULA(FORMULA_MOMENTUM);
        FORMULA(FORMULA_ADAGRAD);
        FORMULA(FORMULA_ADAM);
        FORMULA(FORMULA_RMSPROP);
        FORMULA(FORMULA_FTRL);
        FORMULA(FORMULA_GROUP_FTRL);
    }
#undef FORMULA
}

#endif
