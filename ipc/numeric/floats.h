/* float16 and bfloat16, which are computed with as float32 and rounded to the nearest even. */
#pragma once

#include <math.h>
#include <shoal/tensor.h>
#include <string.h>

#include "shm/base/compiler.h"

/* Processors differ in which NaN they pass on, so every NaN is stored as one of these. */
#define NAN_FLOAT32 UINT32_C(0x7fc00000)
#define NAN_FLOAT64 UINT64_C(0x7ff8000000000000)

/* Adding this to a float32's bits rounds their upper half to the nearest even bfloat16. */
#define BFLOAT16_ROUNDING(bits) (0x7fffU + ((bits) >> 16 & 1U))

HOT_INLINE shoal_dtype accumulator_of(shoal_dtype dtype)
{
    return dtype == SHOAL_FLOAT16 || dtype == SHOAL_BFLOAT16 ? SHOAL_FLOAT32 : dtype;
}

union float_bits {
    float value;
    uint32_t bits;
};

static inline float float16_widen(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    union float_bits wide;

    if (magnitude < 0x400)
        wide.value = (float)magnitude * 0x1p-24F;
    else if (magnitude < 0x7c00)
        wide.bits = (magnitude << 13) + ((127U - 15) << 23);
    else
        wide.bits = magnitude << 13 | 0x7f800000U;
    wide.bits |= (half & 0x8000U) << 16;
    return wide.value;
}

static inline uint16_t float16_narrow(union float_bits wide)
{
    uint32_t sign = wide.bits >> 16 & 0x8000U;

    wide.bits &= 0x7fffffffU;
    if (isnan(wide.value))
        return 0x7e00;
    if (wide.value >= 65520.0F)
        return sign | 0x7c00;
    if (wide.value < 0x1p-14F) {
        /* A float just above 0.5 counts in steps of 2^-24, as a subnormal float16 does. */
        wide.value += 0.5F;
        return sign | (wide.bits & 0x7ffU);
    }
    wide.bits += 0xfffU + (wide.bits >> 13 & 1);
    return sign | ((wide.bits >> 13) - ((127U - 15) << 10));
}

HOT_INLINE float load_float(const uint8_t *array, size_t i, shoal_dtype dtype)
{
    union float_bits wide;
    uint16_t half;

    if (dtype == SHOAL_FLOAT32) {
        memcpy(&wide, array + i * sizeof(wide), sizeof(wide));
        return wide.value;
    }
    memcpy(&half, array + i * sizeof(half), sizeof(half));
    if (dtype == SHOAL_FLOAT16)
        return float16_widen(half);
    wide.bits = (uint32_t)half << 16;
    return wide.value;
}

HOT_INLINE void store_float(uint8_t *array, size_t i, shoal_dtype dtype, float value)
{
    union float_bits wide = {value};
    uint16_t half;

    if (isnan(value))
        wide.bits = NAN_FLOAT32;
    if (dtype == SHOAL_FLOAT32) {
        memcpy(array + i * sizeof(wide), &wide, sizeof(wide));
        return;
    }
    half = dtype == SHOAL_FLOAT16 ? float16_narrow(wide)
                                  : (wide.bits + BFLOAT16_ROUNDING(wide.bits)) >> 16;
    memcpy(array + i * sizeof(half), &half, sizeof(half));
}
