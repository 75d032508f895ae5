/* The row kernels of every instruction set, at every length and without touching a byte more. */
#include "ipc/numeric/floats.h"
#include "ipc/store/initializer.h"
#include "tests/ipc/store/variables.h"

#define LONGEST 70

static const shoal_dtype dtypes[] = {SHOAL_FLOAT32, SHOAL_FLOAT16, SHOAL_BFLOAT16};

static void each_variant(void (*try)(const struct row_kernels *, shoal_dtype, size_t))
{
    for (enum isa isa = 0; isa < ISA_COUNT; isa++)
        for (size_t d = 0; d < ARRAY_SIZE(dtypes) && cpu_has(isa); d++)
            for (size_t count = 0; count < LONGEST; count++)
                try(row_kernels_for(isa), dtypes[d], count);
}

static void convert(const struct row_kernels *kernels, shoal_dtype dtype, size_t count)
{
    float floats[LONGEST], back[LONGEST], wanted_back[LONGEST];
    uint8_t narrow[sizeof(floats)], wanted[sizeof(floats)];
    uint64_t seed = count;

    memset(narrow, 0xa5, sizeof(narrow));
    memset(wanted, 0xa5, sizeof(wanted));
    for (size_t i = 0; i < LONGEST; i++) {
        /* Few digits make many ties; the range has subnormals and overflows of float16. */
        floats[i] =
            ldexpf((float)random_below(&seed, 8192) - 4096, (int)random_below(&seed, 44) - 36);
        back[i] = wanted_back[i] = 7;
        if (i < count) {
            store_float(wanted, i, dtype, floats[i]);
            wanted_back[i] = load_float(wanted, i, dtype);
        }
    }
    kernels->narrow(narrow, dtype, floats, count);
    assert_memory_equal(narrow, wanted, sizeof(wanted));
    kernels->widen(back, narrow, dtype, count);
    assert_memory_equal(back, wanted_back, sizeof(back));
}

static void conversions_round_as_the_scalar_ones_do(void **state)
{
    (void)state;
    each_variant(convert);
}

static void add_and_square(const struct row_kernels *kernels, shoal_dtype dtype, size_t count)
{
    float y[LONGEST], wanted[LONGEST];
    uint8_t x[sizeof(y)];
    uint64_t seed = count;
    double sum = 0;

    for (size_t i = 0; i < LONGEST; i++) {
        store_float(x, i, dtype, random_float(&seed));
        y[i] = wanted[i] = random_float(&seed);
        if (i < count) {
            volatile float product = 0.3F * load_float(x, i, dtype); /* never fused */

            wanted[i] += product;
            sum += pow(load_float(x, i, dtype), 2);
        }
    }
    kernels->add_scaled(y, 0.3F, x, dtype, count);
    assert_memory_equal(y, wanted, sizeof(y));
    assert_near(kernels->sum_squares(x, dtype, count), sum, 3e-7 * sum);
    assert_that(kernels->sum_squares(x, dtype, count) ==
                rows_portable.sum_squares(x, dtype, count));
}

static void sums_are_right_and_alike(void **state)
{
    (void)state;
    each_variant(add_and_square);
}

static void draw(const struct row_kernels *kernels, shoal_dtype dtype, size_t count)
{
    for (shoal_initializer_kind kind = SHOAL_INIT_ONES; kind <= SHOAL_INIT_TRUNCATED_NORMAL;
         kind++) {
        float got[LONGEST] = {0}, wanted[LONGEST] = {0};
        struct filler filler;

        assert_ok(filler_make(&INIT(DEFAULT), kind, "t", dtype, 0, NULL, &filler));
        for (size_t i = 0; i < count; i++)
            rows_portable.draw(&filler, hash_mix(count), 5 + i, 1, dtype,
                               (char *)wanted + i * shoal_dtype_size(dtype));
        kernels->draw(&filler, hash_mix(count), 5, count, dtype, got);
        assert_memory_equal(got, wanted, sizeof(got));
    }
}

static void draws_are_alike(void **state)
{
    (void)state;
    each_variant(draw);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(conversions_round_as_the_scalar_ones_do),
        sandbox_test(sums_are_right_and_alike),
        sandbox_test(draws_are_alike),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
