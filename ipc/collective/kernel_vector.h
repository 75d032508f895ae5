/*
 * The vector kernel, in the compiler's generic vectors. A file for each instruction set defines
 * VECTOR_BYTES and VECTOR_TARGET, and includes this.
 *
 * Dtypes and reductions are constants by the time they reach the loop, so each pair gets its own.
 */
#pragma once

#include "ipc/collective/kernel.h"
#include "ipc/numeric/prefetch.h"
#include "ipc/numeric/vector.h"

#ifdef VECTOR_BYTES

/* Integers are added and multiplied as `wrapping`, and compared as `ordered`. */
#define COMBINE(wrapping, ordered, reduction, a, b)                                                  \
    ((reduction) == SHOAL_PRODUCT ? (vector)((wrapping)(a) * (wrapping)(b))                          \
     : (reduction) == SHOAL_MIN   ? SELECT(((ordered)(b) < (ordered)(a)) | IS_NAN(ordered, b), b, a) \
     : (reduction) == SHOAL_MAX   ? SELECT(((ordered)(b) > (ordered)(a)) | IS_NAN(ordered, b), b, a) \
                                  : (vector)((wrapping)(a) + (wrapping)(b)))

VECTOR_INLINE vector vector_combine(shoal_dtype dtype, shoal_reduction reduction, vector a,
                                    vector b)
{
    if (is_bitwise(reduction))
        return reduction == SHOAL_BIT_AND ? a & b : reduction == SHOAL_BIT_OR ? a | b : a ^ b;
    switch (dtype) {
    case SHOAL_UINT8:
        return COMBINE(vector, vector, reduction, a, b);
    case SHOAL_INT8:
        return COMBINE(vector, vector_i8, reduction, a, b);
    case SHOAL_INT16:
        return COMBINE(vector_u16, vector_i16, reduction, a, b);
    case SHOAL_INT32:
        return COMBINE(vector_u32, vector_i32, reduction, a, b);
    case SHOAL_INT64:
        return COMBINE(vector_u64, vector_i64, reduction, a, b);
    case SHOAL_FLOAT64:
        return COMBINE(vector_f64, vector_f64, reduction, a, b);
    default:
        return COMBINE(vector_f32, vector_f32, reduction, a, b);
    }
}

VECTOR_INLINE vector vector_divide(shoal_dtype dtype, vector total, uint32_t divisor)
{
    if (dtype == SHOAL_FLOAT64)
        return (vector)((vector_f64)total / (double)divisor);
    return (vector)((vector_f32)total / (float)divisor);
}

/* Sources lie in other cores' caches, whence the processor does not fetch far enough ahead. */
#define READ_AHEAD (6 * KiB)
#define WRITE_AHEAD KiB

/* It stops at `last`, since another rank may be writing what lies beyond. */
VECTOR_INLINE void look_ahead(struct fold fold, size_t offset, size_t last)
{
    for (uint32_t s = 0; s < fold.source_count; s++) {
        prefetch_far(fold.sources[s] + min_u64(offset + READ_AHEAD, last));
        if (fold.write_back)
            prefetch_for_write(fold.sources[s] + min_u64(offset + WRITE_AHEAD, last));
    }
    if (fold.upcoming)
        prefetch_far(fold.upcoming + offset);
}

/* `fold` is a copy, which the stores cannot be suspected of changing. */
VECTOR_INLINE size_t fold_loop(struct fold fold, shoal_dtype from, shoal_dtype to,
                               shoal_reduction reduction)
{
    const size_t lanes = VECTOR_BYTES / reducible_size(accumulator_of(from));
    const size_t end = fold.count / lanes * lanes;
    const uint8_t *first = fold.sources[0];

    for (size_t i = 0; i < end; i += lanes) {
        size_t offset = i * reducible_size(from);
        vector total = vector_load(first + offset, from);

        look_ahead(fold, offset, (end - 1) * reducible_size(from));
        for (uint32_t s = 1; s < fold.source_count; s++)
            total =
                vector_combine(from, reduction, total, vector_load(fold.sources[s] + offset, from));
        if (reduction == SHOAL_MEAN)
            total = vector_divide(from, total, fold.divisor);
        if (fold.write_back)
            for (uint32_t s = 0; s < fold.source_count; s++)
                vector_store((uint8_t *)fold.sources[s] + offset, to, total);
        else
            vector_store(fold.output + i * reducible_size(to), to, total);
    }
    return end;
}

/*
 * With two sources the loops over them unroll, and they stay in registers. Only the gradients'
 * folds get that second loop, since each one is slow to compile under the sanitizers.
 */
VECTOR_INLINE size_t fold_sources(struct fold fold, shoal_dtype from, shoal_dtype to,
                                  shoal_reduction reduction)
{
    bool gradients = from == to && accumulator_of(from) == SHOAL_FLOAT32 &&
                     (reduction == SHOAL_SUM || reduction == SHOAL_MEAN);
    const uint8_t *pair[2];

    if (!gradients || fold.source_count != 2)
        return fold_loop(fold, from, to, reduction);
    pair[0] = fold.sources[0];
    pair[1] = fold.sources[1];
    fold.sources = pair;
    fold.source_count = 2;
    return fold_loop(fold, from, to, reduction);
}

VECTOR_INLINE size_t fold_typed(const struct fold *fold, shoal_dtype from, shoal_dtype to)
{
    switch (fold->reduction) {
    case SHOAL_SUM:
        return fold_sources(*fold, from, to, SHOAL_SUM);
    case SHOAL_PRODUCT:
        return fold_sources(*fold, from, to, SHOAL_PRODUCT);
    case SHOAL_MIN:
        return fold_sources(*fold, from, to, SHOAL_MIN);
    case SHOAL_MAX:
        return fold_sources(*fold, from, to, SHOAL_MAX);
    default:
        /* No instruction set divides vectors of integers. */
        return is_integer(from) ? 0 : fold_sources(*fold, from, to, SHOAL_MEAN);
    }
}

VECTOR_INLINE size_t fold_halves(const struct fold *fold, shoal_dtype half)
{
    if (fold->from != half)
        return fold_typed(fold, SHOAL_FLOAT32, half);
    if (fold->to != half)
        return fold_typed(fold, half, SHOAL_FLOAT32);
    return fold_typed(fold, half, half);
}

/* Bits know no dtype, so one loop over bytes serves all. */
VECTOR_INLINE size_t fold_bits(struct fold fold)
{
    int shift = __builtin_ctzl(reducible_size(fold.from));

    fold.count <<= shift;
    switch (fold.reduction) {
    case SHOAL_BIT_AND:
        return fold_loop(fold, SHOAL_UINT8, SHOAL_UINT8, SHOAL_BIT_AND) >> shift;
    case SHOAL_BIT_OR:
        return fold_loop(fold, SHOAL_UINT8, SHOAL_UINT8, SHOAL_BIT_OR) >> shift;
    default:
        return fold_loop(fold, SHOAL_UINT8, SHOAL_UINT8, SHOAL_BIT_XOR) >> shift;
    }
}

VECTOR_INLINE size_t fold_vectors(const struct fold *fold)
{
    size_t start = min_u64(fold->count * reducible_size(fold->from), READ_AHEAD);

    for (uint32_t s = 0; s < fold->source_count; s++)
        for (size_t offset = 0; offset < start; offset += CACHE_LINE)
            prefetch_far(fold->sources[s] + offset);
    if (is_bitwise(fold->reduction))
        return fold_bits(*fold);
    switch (fold->from == SHOAL_FLOAT32 ? fold->to : fold->from) {
    case SHOAL_INT8:
        return fold_typed(fold, SHOAL_INT8, SHOAL_INT8);
    case SHOAL_INT16:
        return fold_typed(fold, SHOAL_INT16, SHOAL_INT16);
    case SHOAL_UINT8:
        return fold_typed(fold, SHOAL_UINT8, SHOAL_UINT8);
    case SHOAL_INT32:
        return fold_typed(fold, SHOAL_INT32, SHOAL_INT32);
    case SHOAL_INT64:
        return fold_typed(fold, SHOAL_INT64, SHOAL_INT64);
    case SHOAL_FLOAT16:
        return fold_halves(fold, SHOAL_FLOAT16);
    case SHOAL_BFLOAT16:
        return fold_halves(fold, SHOAL_BFLOAT16);
    case SHOAL_FLOAT64:
        return fold_typed(fold, SHOAL_FLOAT64, SHOAL_FLOAT64);
    default:
        return fold_typed(fold, SHOAL_FLOAT32, SHOAL_FLOAT32);
    }
}

#endif
