/*
 * Random values by counting: a column's bits are a hash of its number and its stream, and an
 * inverse distribution function shapes them. Only operations that IEEE 754 fixes are used, and no
 * libm. Seeded runs depend on every constant here.
 */
#pragma once

#include "ipc/store/initializer.h"
#include "ipc/store/kernels/lanes.h"

#ifdef VECTOR_BYTES

/* MurmurHash3's finalizer. */
VECTOR_INLINE vector_u32 mix(vector_u32 x)
{
    x = (x ^ x >> 16) * 0x85ebca6bU;
    x = (x ^ x >> 13) * 0xc2b2ae35U;
    return x ^ x >> 16;
}

VECTOR_INLINE floats to_floats(vector_u32 below_2_31)
{
    return __builtin_convertvector((vector_i32)below_2_31, floats);
}

VECTOR_INLINE floats polynomial(floats x, const float *rising, size_t count)
{
    floats sum = splat(rising[count - 1]);

#pragma GCC unroll 8
    for (size_t i = count - 1; i > 0; i--)
        sum = sum * x + rising[i - 1];
    return sum;
}

#define POLYNOMIAL(x, rising) polynomial(x, rising, ARRAY_SIZE(rising))

/* Of 0 < x <= 1, which is split into a power of two and a factor within sqrt(2) of 1. */
VECTOR_INLINE floats minus_log(floats x)
{
    static const float atanh_series[] = {2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9};
    vector_u32 halvings = (0x3fb504f3U - (vector_u32)x) >> 23;
    floats factor = (floats)((vector_u32)x + (halvings << 23));
    floats t = (factor - 1) / (factor + 1);

    return to_floats(halvings) * 0.693147181F - t * POLYNOMIAL(t * t, atanh_series);
}

/*
 * A normal value lies within z of 0 with probability x. z / x is a smooth function of r = 1 - x *
 * x, or of sqrt(-log(r)) if there are tails, which these least-squares fits follow to 1e-6.
 */
VECTOR_INLINE floats truncated_ratio(floats r)
{
    static const float over[] = {1.99999981F, 24.0025999F, 72.5723892F, 51.7777869F, 4.09066702F};
    static const float under[] = {1, 13.7111062F, 51.2504964F, 53.0643201F, 10.0762949F};

    return POLYNOMIAL(r, over) / POLYNOMIAL(r, under);
}

VECTOR_INLINE floats normal_ratio(floats r)
{
    static const float over[] = {1.25331485F,   -0.723873273F,  0.59653735F,   -0.201998567F,
                                 0.0878814686F, -0.0151033942F, 0.00439372602F};
    static const float under[] = {
        1, -0.57752989F, 0.213753657F, -0.0081689139F, -0.00288575524F, 0.0027687779F};
    floats s = vector_sqrt(minus_log(pick(r < 1, r, splat(1))));

    return POLYNOMIAL(s, over) / POLYNOMIAL(s, under);
}

VECTOR_INLINE floats standard_values(enum distribution distribution, vector_u32 bits)
{
    floats beyond, r, z;

    if (distribution == DRAW_UNIFORM)
        return to_floats(bits >> 8) * 0x1p-24F;
    beyond = (to_floats(bits >> 1) + 0.5F) * 0x1p-31F;
    r = beyond * (2 - beyond);
    z = (1 - beyond) * (distribution == DRAW_NORMAL ? normal_ratio(r) : truncated_ratio(r));
    return (floats)((vector_u32)z | bits << 31);
}

VECTOR_INLINE floats draw_vector(const struct filler *filler, uint64_t stream, uint32_t first)
{
    vector_u32 bits;
    floats x;

    if (filler->distribution == DRAW_CONSTANT)
        return splat(filler->offset);
    bits = mix(mix(lane_numbers() + first + (uint32_t)stream) ^ (uint32_t)(stream >> 32));
    x = filler->offset + filler->scale * standard_values(filler->distribution, bits);
    x = pick(x < filler->least, splat(filler->least), x);
    return pick(x > filler->most, splat(filler->most), x);
}

VECTOR_TARGET static void draw(const struct filler *filler, uint64_t stream, uint32_t first,
                               size_t count, shoal_dtype dtype, void *to)
{
    EACH_VECTOR(count, store(dtype, to, at, n, draw_vector(filler, stream, first + (uint32_t)at)));
}

#endif
