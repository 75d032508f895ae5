/* The scalar kernel against arithmetic, and each vector kernel against the scalar one. */
#include <fenv.h>
#include <math.h>
#include <string.h>

#include "tests/support/support.h"

#include "ipc/collective/kernel.h"

#define MOST_SOURCES 5
#define MOST_ELEMENTS 4099

/* Folds `count` adjacent elements into one. */
static void fold_elements(shoal_dtype from, shoal_dtype to, shoal_reduction reduction,
                          const void *elements, uint32_t count, void *result)
{
    const uint8_t *sources[MOST_SOURCES];

    for (uint32_t i = 0; i < count; i++)
        sources[i] = (const uint8_t *)elements + i * reducible_size(from);
    fold_run(ISA_SCALAR,
             &(struct fold){sources, count, count, reduction, from, to, 1, result, false, NULL});
}

#define assert_folds(type, dtype, reduction, expected, ...)                              \
    do {                                                                                 \
        const type elements[] = {__VA_ARGS__}, wanted = (expected);                      \
        type result;                                                                     \
                                                                                         \
        fold_elements(dtype, dtype, reduction, elements, ARRAY_SIZE(elements), &result); \
        assert_memory_equal(&result, &wanted, sizeof(result));                           \
    } while (0)

static void integers_wrap_but_their_mean_is_exact(void **state)
{
    (void)state;
    assert_folds(uint8_t, SHOAL_UINT8, SHOAL_SUM, 44, 200, 100);
    assert_folds(uint8_t, SHOAL_UINT8, SHOAL_PRODUCT, 16, 16, 17);
    assert_folds(uint8_t, SHOAL_UINT8, SHOAL_MAX, 200, 100, 200, 3);
    assert_folds(uint8_t, SHOAL_UINT8, SHOAL_MEAN, 250, 255, 250, 246);
    assert_folds(int32_t, SHOAL_INT32, SHOAL_SUM, INT32_MIN, INT32_MAX, 1);
    assert_folds(int32_t, SHOAL_INT32, SHOAL_MIN, -7, 3, -7, 5);
    assert_folds(int32_t, SHOAL_INT32, SHOAL_MEAN, -3, -3, -4);
    assert_folds(int64_t, SHOAL_INT64, SHOAL_PRODUCT, -42, 2, -3, 7);
    assert_folds(int64_t, SHOAL_INT64, SHOAL_PRODUCT, INT64_MIN, INT64_MIN, -1);
    assert_folds(int64_t, SHOAL_INT64, SHOAL_MEAN, INT64_MAX - 1, INT64_MAX, INT64_MAX - 2);
    assert_folds(int8_t, SHOAL_INT8, SHOAL_SUM, -56, 100, 100);
    assert_folds(int8_t, SHOAL_INT8, SHOAL_MAX, 5, -100, 5, -1);
    assert_folds(int16_t, SHOAL_INT16, SHOAL_MIN, -300, 2, -300, 300);
    assert_folds(int16_t, SHOAL_INT16, SHOAL_MEAN, -32767, INT16_MIN, -32767);
}

static void integers_combine_bit_by_bit(void **state)
{
    (void)state;
    assert_folds(uint8_t, SHOAL_UINT8, SHOAL_BIT_AND, 0x88, 0xcc, 0xaa, 0xff);
    assert_folds(int32_t, SHOAL_INT32, SHOAL_BIT_OR, INT32_MIN + 7, INT32_MIN, 3, 6);
    assert_folds(int64_t, SHOAL_INT64, SHOAL_BIT_XOR, ~INT64_C(5), -1, 3, 6);
}

static void reals_follow_ieee_and_nan_wins(void **state)
{
    (void)state;
    assert_folds(float, SHOAL_FLOAT32, SHOAL_PRODUCT, -3, 1.5F, -4, 0.5F);
    assert_folds(float, SHOAL_FLOAT32, SHOAL_MEAN, 7.0F / 3, 1, 2, 4);
    assert_folds(double, SHOAL_FLOAT64, SHOAL_MIN, -INFINITY, 1, -INFINITY, 4);
    assert_folds(double, SHOAL_FLOAT64, SHOAL_MAX, 4, 1, 4, -5);
    assert_folds(double, SHOAL_FLOAT64, SHOAL_SUM, NAN, INFINITY, -INFINITY);
    for (shoal_reduction reduction = SHOAL_SUM; reduction <= SHOAL_MEAN; reduction++) {
        assert_folds(float, SHOAL_FLOAT32, reduction, NAN, -NAN, 1, 2);
        assert_folds(double, SHOAL_FLOAT64, reduction, NAN, 1, -NAN, 2);
        assert_folds(uint16_t, SHOAL_FLOAT16, reduction, 0x7e00, 0x3c00, 0xfc01);
        assert_folds(uint16_t, SHOAL_BFLOAT16, reduction, 0x7fc0, 0x3f80, 0xffff);
    }
}

static void half_precision_accumulates_in_float32(void **state)
{
    (void)state;
    /* 2048 + 1 + 1 and 256 + 1 + 1, where adding 1 alone changes nothing. */
    assert_folds(uint16_t, SHOAL_FLOAT16, SHOAL_SUM, 0x6801, 0x6800, 0x3c00, 0x3c00);
    assert_folds(uint16_t, SHOAL_BFLOAT16, SHOAL_SUM, 0x4381, 0x4380, 0x3f80, 0x3f80);
    assert_folds(uint16_t, SHOAL_FLOAT16, SHOAL_MEAN, 0x7bff, 0x7bff, 0x7bff);
}

/* The value of a positive half. The pattern of infinity is taken for one more number. */
static double half_value(unsigned bits, int fraction_bits)
{
    int exponent = (int)(bits >> fraction_bits), bias = (1 << (14 - fraction_bits)) - 1;
    unsigned one = 1U << fraction_bits;

    return ldexp(bits % one + (exponent ? one : 0),
                 (exponent ? exponent : 1) - bias - fraction_bits);
}

static uint16_t narrowed(shoal_dtype dtype, float value)
{
    uint16_t half;

    fold_elements(SHOAL_FLOAT32, dtype, SHOAL_SUM, &value, 1, &half);
    return half;
}

static void check_conversions(shoal_dtype dtype, int fraction_bits, unsigned infinity)
{
    for (unsigned i = 0; i < 2 * infinity; i++) {
        uint16_t half = i / 2 | i % 2 << 15;
        double sign = i % 2 ? -1 : 1, value = sign * half_value(i / 2, fraction_bits);
        float tie = (float)((value + sign * half_value(i / 2 + 1, fraction_bits)) / 2), wide;

        fold_elements(dtype, SHOAL_FLOAT32, SHOAL_SUM, &half, 1, &wide);
        assert_true(wide == value);
        assert_int_equal(narrowed(dtype, wide), half);
        assert_int_equal(narrowed(dtype, nextafterf(tie, 0)), half);
        assert_int_equal(narrowed(dtype, tie), half + half % 2);
        assert_int_equal(narrowed(dtype, nextafterf(tie, 2 * tie)), half + 1);
    }
    assert_int_equal(narrowed(dtype, INFINITY), infinity);
}

static void every_half_converts_exactly_and_rounds_to_even(void **state)
{
    (void)state;
    check_conversions(SHOAL_FLOAT16, 10, 0x7c00);
    check_conversions(SHOAL_BFLOAT16, 7, 0x7f80);
}

static void the_hosts_float_mode_changes_nothing_and_is_kept(void **state)
{
    uint32_t usual = float_mode_get();
#if defined(__x86_64__)
    uint32_t flushing = usual | 0x8040;
#else
    uint32_t flushing = usual | 1U << 24;
#endif

    (void)state;
    float_mode_set(flushing);
    fesetround(FE_UPWARD);
    assert_folds(float, SHOAL_FLOAT32, SHOAL_SUM, 0x1p-140F, 0x1p-141F, 0x1p-141F);
    assert_folds(float, SHOAL_FLOAT32, SHOAL_SUM, 1, 1, 0x1p-30F);
    assert_int_equal(float_mode_get() & flushing & ~FLOAT_MODE_FLAGS, flushing & ~FLOAT_MODE_FLAGS);
    fesetround(FE_TONEAREST);
    float_mode_set(usual);
}

/* Any bits at all, mixed with ordinary numbers and the halves of zeros, infinities and NaNs. */
static void fill(uint16_t *words, size_t count, uint64_t *seed)
{
    static const uint16_t special[] = {0,      0,      0,      1,      0x8000, 0x7c00,
                                       0xfc00, 0x7f80, 0xff80, 0x7ff0, 0xffff};

    for (size_t i = 0; i < count; i++) {
        uint16_t bits = random_below(seed, 0x10000);
        size_t sort = i / 256 % 3;

        words[i] = sort == 0   ? bits
                   : sort == 1 ? 0x3800 | (bits & 0x87ff)
                               : special[bits % ARRAY_SIZE(special)];
    }
}

static void compare_written_back(enum isa isa, struct fold fold, const uint8_t *expected)
{
    static uint8_t copies[MOST_SOURCES][8 * MOST_ELEMENTS + 1];
    const uint8_t *sources[MOST_SOURCES];
    size_t bytes = fold.count * reducible_size(fold.to);

    for (uint32_t s = 0; s < fold.source_count; s++) {
        sources[s] = memcpy(copies[s], fold.sources[s], bytes);
        copies[s][bytes] = 0;
    }
    fold.sources = sources;
    fold.output = copies[fold.source_count / 2];
    fold.write_back = true;
    fold_run(isa, &fold);
    for (uint32_t s = 0; s < fold.source_count; s++)
        assert_that(!memcmp(copies[s], expected, bytes) && !copies[s][bytes]);
}

static void compare_fold(enum isa isa, struct fold fold)
{
    static uint8_t expected[8 * MOST_ELEMENTS + 1], found[sizeof(expected)];

    memset(expected, 0, sizeof(expected));
    memset(found, 0, sizeof(found));
    fold.output = expected + 1;
    fold_run(ISA_SCALAR, &fold);
    fold.output = found + 1;
    fold_run(isa, &fold);
    if (memcmp(found, expected, sizeof(found)))
        fail_msg("dtype %d to %d, reduction %d, %u sources of %zu\n", fold.from, fold.to,
                 fold.reduction, fold.source_count, fold.count);
    if (fold.from == fold.to)
        compare_written_back(isa, fold, expected + 1);
}

static void compare_with_scalar(enum isa isa)
{
    static const shoal_dtype pairs[][2] = {
        {SHOAL_UINT8, SHOAL_UINT8},       {SHOAL_INT32, SHOAL_INT32},
        {SHOAL_INT64, SHOAL_INT64},       {SHOAL_FLOAT32, SHOAL_FLOAT32},
        {SHOAL_FLOAT64, SHOAL_FLOAT64},   {SHOAL_FLOAT16, SHOAL_FLOAT16},
        {SHOAL_FLOAT16, SHOAL_FLOAT32},   {SHOAL_FLOAT32, SHOAL_FLOAT16},
        {SHOAL_BFLOAT16, SHOAL_FLOAT32},  {SHOAL_FLOAT32, SHOAL_BFLOAT16},
        {SHOAL_BFLOAT16, SHOAL_BFLOAT16}, {SHOAL_INT8, SHOAL_INT8},
        {SHOAL_INT16, SHOAL_INT16},
    };
    static const size_t counts[] = {0, 2, 7, 16, 63, 64, 65, MOST_ELEMENTS};
    static uint16_t inputs[MOST_SOURCES][4 * MOST_ELEMENTS + 4];
    const uint8_t *sources[MOST_SOURCES];
    uint64_t seed = isa;

    if (!cpu_has(isa))
        skip();
    for (size_t p = 0; p < ARRAY_SIZE(pairs); p++) {
        shoal_reduction last = is_integer(pairs[p][0]) ? SHOAL_BIT_XOR : SHOAL_MEAN;

        for (size_t s = 0; s < MOST_SOURCES; s++) {
            fill(inputs[s], ARRAY_SIZE(inputs[s]), &seed);
            sources[s] = (const uint8_t *)&inputs[s][s % 2 * 4];
        }
        for (shoal_reduction reduction = SHOAL_SUM; reduction <= last; reduction++)
            for (uint32_t n = 1; n <= MOST_SOURCES; n++)
                for (size_t c = 0; c < ARRAY_SIZE(counts); c++)
                    compare_fold(isa, (struct fold){sources, n, n, reduction, pairs[p][0],
                                                    pairs[p][1], counts[c], NULL, false, NULL});
    }
}

static void avx2_matches_scalar(void **state)
{
    (void)state;
    compare_with_scalar(ISA_AVX2);
}

static void avx512_matches_scalar(void **state)
{
    (void)state;
    compare_with_scalar(ISA_AVX512);
}

static void neon_matches_scalar(void **state)
{
    (void)state;
    compare_with_scalar(ISA_NEON);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_wrap_but_their_mean_is_exact),
        cmocka_unit_test(integers_combine_bit_by_bit),
        cmocka_unit_test(reals_follow_ieee_and_nan_wins),
        cmocka_unit_test(half_precision_accumulates_in_float32),
        cmocka_unit_test(every_half_converts_exactly_and_rounds_to_even),
        cmocka_unit_test(the_hosts_float_mode_changes_nothing_and_is_kept),
        cmocka_unit_test(avx2_matches_scalar),
        cmocka_unit_test(avx512_matches_scalar),
        cmocka_unit_test(neon_matches_scalar),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
