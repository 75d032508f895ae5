/* The scalar kernel, which defines the results and finishes what the vector ones leave over. */
#include "ipc/collective/kernel.h"

#include <math.h>
#include <string.h>

HOT_INLINE double load_double(const uint8_t *array, size_t i)
{
    double value;

    memcpy(&value, array + i * sizeof(value), sizeof(value));
    return value;
}

HOT_INLINE void store_double(uint8_t *array, size_t i, double value)
{
    const uint64_t nan = NAN_FLOAT64;

    memcpy(array + i * sizeof(value), isnan(value) ? (const void *)&nan : &value, sizeof(value));
}

/* Every supported processor is little-endian, so an integer's first bytes are its low ones. */
HOT_INLINE int64_t load_integer(const uint8_t *array, size_t i, shoal_dtype dtype)
{
    size_t size = reducible_size(dtype), spare_bits = 64 - 8 * size;
    uint64_t bits = 0;

    memcpy(&bits, array + i * size, size);
    return dtype == SHOAL_UINT8 ? (int64_t)bits : (int64_t)(bits << spare_bits) >> spare_bits;
}

HOT_INLINE void store_integer(uint8_t *array, size_t i, shoal_dtype dtype, uint64_t value)
{
    memcpy(array + i * reducible_size(dtype), &value, reducible_size(dtype));
}

#define COMBINE_REALS(reduction, a, b)                                  \
    ((reduction) == SHOAL_PRODUCT ? (a) * (b)                           \
     : (reduction) == SHOAL_MIN   ? ((b) < (a) || isnan(b) ? (b) : (a)) \
     : (reduction) == SHOAL_MAX   ? ((b) > (a) || isnan(b) ? (b) : (a)) \
                                  : (a) + (b))

static void fold_floats(const struct fold *fold, size_t i)
{
    for (; i < fold->count; i++) {
        float total = load_float(fold->sources[0], i, fold->from);

        for (uint32_t s = 1; s < fold->source_count; s++) {
            float next = load_float(fold->sources[s], i, fold->from);

            total = COMBINE_REALS(fold->reduction, total, next);
        }
        if (fold->reduction == SHOAL_MEAN)
            total /= (float)fold->divisor;
        store_float(fold->output, i, fold->to, total);
    }
}

static void fold_doubles(const struct fold *fold, size_t i)
{
    for (; i < fold->count; i++) {
        double total = load_double(fold->sources[0], i);

        for (uint32_t s = 1; s < fold->source_count; s++) {
            double next = load_double(fold->sources[s], i);

            total = COMBINE_REALS(fold->reduction, total, next);
        }
        if (fold->reduction == SHOAL_MEAN)
            total /= fold->divisor;
        store_double(fold->output, i, total);
    }
}

HOT_INLINE __int128 combine_integers(shoal_reduction reduction, __int128 a, int64_t b)
{
    switch (reduction) {
    case SHOAL_PRODUCT:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case SHOAL_MIN:
        return b < a ? b : a;
    case SHOAL_MAX:
        return b > a ? b : a;
    case SHOAL_BIT_AND:
        return a & b;
    case SHOAL_BIT_OR:
        return a | b;
    case SHOAL_BIT_XOR:
        return a ^ b;
    default:
        return a + b;
    }
}

HOT_INLINE void fold_integers_of(shoal_dtype dtype, const struct fold *fold, size_t i)
{
    for (; i < fold->count; i++) {
        __int128 total = load_integer(fold->sources[0], i, dtype);

        for (uint32_t s = 1; s < fold->source_count; s++)
            total =
                combine_integers(fold->reduction, total, load_integer(fold->sources[s], i, dtype));
        if (fold->reduction == SHOAL_MEAN)
            total /= fold->divisor;
        store_integer(fold->output, i, dtype, (uint64_t)total);
    }
}

/* With the dtype a constant, each load and store is one instruction. */
static void fold_integers(const struct fold *fold, size_t i)
{
    switch (fold->from) {
    case SHOAL_UINT8:
        fold_integers_of(SHOAL_UINT8, fold, i);
        break;
    case SHOAL_INT8:
        fold_integers_of(SHOAL_INT8, fold, i);
        break;
    case SHOAL_INT16:
        fold_integers_of(SHOAL_INT16, fold, i);
        break;
    case SHOAL_INT32:
        fold_integers_of(SHOAL_INT32, fold, i);
        break;
    default:
        fold_integers_of(SHOAL_INT64, fold, i);
    }
}

static vector_kernel *const vector_kernels[ISA_COUNT] = {
#if defined(__x86_64__)
    [ISA_AVX2] = fold_avx2,
    [ISA_AVX512] = fold_avx512,
#else
    [ISA_NEON] = fold_neon,
#endif
};

static void write_back(const struct fold *fold, size_t done)
{
    size_t size = reducible_size(fold->to), offset = done * size;

    for (uint32_t s = 0; s < fold->source_count; s++)
        if (fold->sources[s] != fold->output)
            memcpy((uint8_t *)fold->sources[s] + offset, fold->output + offset,
                   (fold->count - done) * size);
}

/* Out of line, so that the compiler cannot move arithmetic past a change of mode. */
static NOINLINE void fold_all(enum isa isa, const struct fold *fold)
{
    size_t done = isa != ISA_SCALAR && fold->count > 1 ? vector_kernels[isa](fold) : 0;

    if (is_integer(fold->from))
        fold_integers(fold, done);
    else if (fold->from == SHOAL_FLOAT64)
        fold_doubles(fold, done);
    else
        fold_floats(fold, done);
    if (fold->write_back)
        write_back(fold, done);
}

void fold_run(enum isa isa, const struct fold *fold)
{
    uint32_t mode = float_mode_enter();

    fold_all(isa, fold);
    float_mode_leave(mode);
}
