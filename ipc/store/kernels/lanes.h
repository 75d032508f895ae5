/* Vectors of floats whose last may be cut short, so that one body serves a row and its tail. */
#pragma once

#include "ipc/numeric/vector.h"

#ifdef VECTOR_BYTES

#define LANES (VECTOR_BYTES / sizeof(float))

typedef vector_f32 floats;

/* Runs the statement for the `n` elements from `at`. In all rounds but one, n is a constant. */
#define EACH_VECTOR(count, ...)                      \
    do {                                             \
        size_t at = 0;                               \
                                                     \
        for (; at + LANES <= (count); at += LANES) { \
            const size_t n = LANES;                  \
                                                     \
            __VA_ARGS__;                             \
        }                                            \
        if (at < (count)) {                          \
            const size_t n = (count)-at;             \
                                                     \
            __VA_ARGS__;                             \
        }                                            \
    } while (0)

VECTOR_INLINE floats splat(float value)
{
    return value - (floats){0};
}

VECTOR_INLINE floats pick(vector_i32 mask, floats yes, floats no)
{
    return (floats)SELECT(mask, (vector)yes, (vector)no);
}

VECTOR_INLINE vector_u32 lane_numbers(void)
{
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vector_u32 lanes;

    memcpy(&lanes, numbers, sizeof(lanes));
    return lanes;
}

/* Fewer bytes than a vector has, and zeros after them. */
VECTOR_INLINE vector load_part(const void *from, size_t bytes)
{
    vector part = {0};

#if VECTOR_BYTES == 64
    part = (vector)_mm512_maskz_loadu_epi8((UINT64_C(1) << bytes) - 1, from);
#else
#if VECTOR_BYTES == 32
    if (bytes % 4 == 0)
        return (vector)_mm256_maskload_ps(from, (__m256i)(lane_numbers() < (uint32_t)bytes / 4));
#endif
    memcpy(&part, from, bytes);
#endif
    return part;
}

VECTOR_INLINE void store_part(void *to, vector part, size_t bytes)
{
#if VECTOR_BYTES == 64
    _mm512_mask_storeu_epi8(to, (UINT64_C(1) << bytes) - 1, (__m512i)part);
#else
#if VECTOR_BYTES == 32
    if (bytes % 4 == 0) {
        _mm256_maskstore_ps(to, (__m256i)(lane_numbers() < (uint32_t)bytes / 4), (__m256)part);
        return;
    }
#endif
    memcpy(to, &part, bytes);
#endif
}

VECTOR_INLINE floats load_as(shoal_dtype dtype, const void *row, size_t at, size_t n)
{
    size_t size = dtype == SHOAL_FLOAT32 ? 4 : 2;
    const void *from = (const char *)row + at * size;
    vector part;

    if (n == LANES)
        return (floats)vector_load(from, dtype);
    part = load_part(from, n * size);
    return (floats)vector_load(&part, dtype);
}

VECTOR_INLINE void store_as(shoal_dtype dtype, void *row, size_t at, size_t n, floats value)
{
    size_t size = dtype == SHOAL_FLOAT32 ? 4 : 2;
    void *to = (char *)row + at * size;
    vector part = {0};

    vector_store(n == LANES ? to : &part, dtype, (vector)value);
    if (n != LANES)
        store_part(to, part, n * size);
}

/* These two branch on the dtype, which costs less than three copies of every kernel would. */
VECTOR_INLINE floats load(shoal_dtype dtype, const void *row, size_t at, size_t n)
{
    if (likely(dtype == SHOAL_FLOAT32))
        return load_as(SHOAL_FLOAT32, row, at, n);
    return dtype == SHOAL_FLOAT16 ? load_as(SHOAL_FLOAT16, row, at, n)
                                  : load_as(SHOAL_BFLOAT16, row, at, n);
}

VECTOR_INLINE void store(shoal_dtype dtype, void *row, size_t at, size_t n, floats value)
{
    if (likely(dtype == SHOAL_FLOAT32))
        store_as(SHOAL_FLOAT32, row, at, n, value);
    else if (dtype == SHOAL_FLOAT16)
        store_as(SHOAL_FLOAT16, row, at, n, value);
    else
        store_as(SHOAL_BFLOAT16, row, at, n, value);
}

/* Sums go through sixteen partial ones on every processor, so that all round alike. */
#define PARTIALS 16

VECTOR_TARGET static float sum_squares(const void *x, shoal_dtype dtype, size_t count)
{
    floats sums[PARTIALS / LANES] = {{0}};
    float partial[PARTIALS];

    EACH_VECTOR(count, floats v = load(dtype, x, at, n); sums[at % PARTIALS / LANES] += v * v);
    memcpy(partial, sums, sizeof(partial));
    for (size_t i = 0; i < 4; i++)
        partial[i] = (partial[i] + partial[i + 8]) + (partial[i + 4] + partial[i + 12]);
    return (partial[0] + partial[2]) + (partial[1] + partial[3]);
}

#endif
