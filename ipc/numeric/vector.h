/*
 * The compiler's generic vectors, and the few operations that they lack. A file for each
 * instruction set defines VECTOR_BYTES and VECTOR_TARGET before it includes this. 16 bytes suit
 * every processor.
 */
#pragma once

#include "ipc/numeric/floats.h"
#include "shm/base/cpu.h"

#ifdef VECTOR_BYTES

#if defined(__aarch64__)
#include <arm_neon.h>
#elif VECTOR_BYTES == 16
#include <xmmintrin.h>
#else
#include <immintrin.h>
#endif

#define VECTOR_INLINE VECTOR_TARGET HOT_INLINE

/* A `vector` is bits, which each operation casts to the accumulator's type. */
typedef uint8_t vector __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t vector_i8 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vector_i16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vector_u16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vector_i32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vector_u32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vector_i64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vector_u64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float vector_f32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vector_f64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vector_half __attribute__((vector_size(VECTOR_BYTES / 2)));

VECTOR_INLINE vector vector_widen(vector_half half)
{
#if VECTOR_BYTES == 64
    return (vector)_mm512_cvtph_ps((__m256i)half);
#elif VECTOR_BYTES == 32
    return (vector)_mm256_cvtph_ps((__m128i)half);
#elif defined(__aarch64__)
    return (vector)vcvt_f32_f16((float16x4_t)half);
#else
    return (vector)(vector_f32){float16_widen(half[0]), float16_widen(half[1]),
                                float16_widen(half[2]), float16_widen(half[3])};
#endif
}

VECTOR_INLINE vector_half vector_narrow(vector wide)
{
#if VECTOR_BYTES == 64
    return (vector_half)_mm512_cvtps_ph((__m512)wide, _MM_FROUND_TO_NEAREST_INT);
#elif VECTOR_BYTES == 32
    return (vector_half)_mm256_cvtps_ph((__m256)wide, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__aarch64__)
    return (vector_half)vcvt_f16_f32((float32x4_t)wide);
#else
    vector_half half = {0};

    for (int i = 0; i < 4; i++)
        half[i] = float16_narrow((union float_bits){((vector_f32)wide)[i]});
    return half;
#endif
}

VECTOR_INLINE vector_f32 vector_sqrt(vector_f32 v)
{
#if VECTOR_BYTES == 64
    return _mm512_sqrt_ps(v);
#elif VECTOR_BYTES == 32
    return _mm256_sqrt_ps(v);
#elif defined(__aarch64__)
    return (vector_f32)vsqrtq_f32((float32x4_t)v);
#else
    return _mm_sqrt_ps(v);
#endif
}

#define SELECT(mask, yes, no) (((vector)(mask) & (yes)) | (~(vector)(mask) & (no)))
#define IS_NAN(type, v) ((type)(v) != (type)(v)) /* NOLINT(misc-redundant-expression) */

VECTOR_INLINE vector vector_load(const void *address, shoal_dtype dtype)
{
    vector_half half;
    vector whole;

    if (accumulator_of(dtype) == dtype) {
        memcpy(&whole, address, sizeof(whole));
        return whole;
    }
    memcpy(&half, address, sizeof(half));
    if (dtype == SHOAL_FLOAT16)
        return vector_widen(half);
    return (vector)(__builtin_convertvector(half, vector_u32) << 16);
}

VECTOR_INLINE void vector_store(void *address, shoal_dtype dtype, vector whole)
{
    vector_half half;
    vector_u32 bits;

    if (dtype == SHOAL_FLOAT64)
        whole = SELECT(IS_NAN(vector_f64, whole), (vector)((vector_u64){0} + NAN_FLOAT64), whole);
    else if (accumulator_of(dtype) == SHOAL_FLOAT32)
        whole = SELECT(IS_NAN(vector_f32, whole), (vector)((vector_u32){0} + NAN_FLOAT32), whole);
    if (accumulator_of(dtype) == dtype) {
        memcpy(address, &whole, sizeof(whole));
        return;
    }
    bits = (vector_u32)whole;
    if (dtype == SHOAL_FLOAT16)
        half = vector_narrow(whole);
    else
        half = __builtin_convertvector((bits + BFLOAT16_ROUNDING(bits)) >> 16, vector_half);
    memcpy(address, &half, sizeof(half));
}

#endif
