/* The worked values follow those of DeepRec's and TensorFlow's initializers. */
#include <fenv.h>

#include "ipc/numeric/floats.h"
#include "ipc/store/initializer.h"
#include "tests/ipc/store/variables.h"

#define MANY 200000

struct summary {
    double least, most, mean, deviation;
};

static struct summary summarise(const float *values, size_t count)
{
    struct summary s = {INFINITY, -INFINITY, 0, 0};

    for (size_t i = 0; i < count; i++) {
        s.least = fmin(s.least, values[i]);
        s.most = fmax(s.most, values[i]);
        s.mean += values[i] / (double)count;
        s.deviation += (double)values[i] * values[i] / (double)count;
    }
    s.deviation = sqrt(s.deviation - s.mean * s.mean);
    return s;
}

static float *draw_many(shoal_domain *domain, shoal_initializer initializer)
{
    return first_values(domain, "v",
                        OPTIONS(.ndim = 1, .shape = {MANY}, .initializer = initializer));
}

static void constants_fill_every_dtype(void **state)
{
    static const struct {
        shoal_dtype dtype;
        double value;
        uint64_t bits;
    } cases[] = {
        {SHOAL_BOOL, 1, 1},
        {SHOAL_INT8, -128, 0x80},
        {SHOAL_UINT16, 65535, 0xffff},
        {SHOAL_INT32, -2, 0xfffffffe},
        {SHOAL_INT64, -0x1p63, UINT64_C(1) << 63},
        {SHOAL_UINT64, 0x1.8p63, UINT64_C(3) << 62},
        {SHOAL_FLOAT16, 0.1, 0x2e66},
        {SHOAL_FLOAT16, -INFINITY, 0xfc00},
        {SHOAL_BFLOAT16, 0.1, 0x3dcd},
        {SHOAL_FLOAT32, 0.1, 0x3dcccccd},
        {SHOAL_FLOAT32, NAN, 0x7fc00000},
        {SHOAL_FLOAT64, 0.1, 0x3fb999999999999a},
        {SHOAL_FLOAT64, 0x1p1000, 0x7e70000000000000},
        {SHOAL_FLOAT8_E4M3FN, 1, 0x38},
        {SHOAL_FLOAT8_E4M3FN, -448, 0xfe},
        {SHOAL_FLOAT8_E4M3FN, 0x1p-9, 0x01},
        {SHOAL_FLOAT8_E5M2, 1, 0x3c},
        {SHOAL_FLOAT8_E5M2, 57344, 0x7b},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        size_t size = shoal_dtype_size(cases[i].dtype);
        const char *values =
            first_values(*state, "v",
                         OPTIONS(.dtype = cases[i].dtype, .ndim = 1, .shape = {1037},
                                 .initializer = INIT(CONSTANT, .value = cases[i].value)));

        for (size_t at = 0; at < 1037; at++)
            assert_memory_equal(values + at * size, &cases[i].bits, size);
    }
    assert_that(summarise(draw_many(*state, INIT(ONES)), MANY).least == 1);
}

static void a_short_list_repeats_its_last_value(void **state)
{
    const int32_t list[] = {0, 1, 2, 3, 4, 5, 6, 7}, whole[] = {0, 1, 2, 3, 4, 5, 6, 7, 7, 7, 7, 7};
    shoal_variable_options options =
        *OPTIONS(.dtype = SHOAL_INT32, .ndim = 2, .shape = {3, 4}, .initializer = INIT(CONSTANT),
                 .value = list, .value_bytes = sizeof(list));

    assert_memory_equal(first_values(*state, "v", &options), whole, sizeof(whole));
    options.shape[0] = 2;
    options.shape[1] = 3;
    assert_error(try_open(*state, "v", &options), SHOAL_ERR_INVALID,
                 "takes 24 bytes, but the value has 32");
}

static void the_default_is_glorot_for_floats_and_zero_for_the_rest(void **state)
{
    static const int64_t zeros[100];
    struct summary s =
        summarise(first_values(*state, "v", OPTIONS(.ndim = 2, .shape = {200, 300})), 60000);

    assert_near(s.most, 0.109545, 2e-5);
    assert_near(s.least, -0.109545, 2e-5);
    assert_memory_equal(
        first_values(*state, "v", OPTIONS(.dtype = SHOAL_INT64, .ndim = 1, .shape = {100})), zeros,
        sizeof(zeros));
}

static void scales_follow_the_fans(void **state)
{
    const struct {
        shoal_initializer initializer;
        int ndim;
        int64_t shape[4];
        enum distribution distribution;
        double size; /* the limit, or the deviation before truncation */
    } cases[] = {
        {INIT(GLOROT_UNIFORM), 2, {200, 300}, DRAW_UNIFORM, 0.109545},
        {INIT(GLOROT_UNIFORM), 1, {10}, DRAW_UNIFORM, 0.547723},
        {INIT(GLOROT_UNIFORM), 4, {3, 3, 16, 32}, DRAW_UNIFORM, 0.117851},
        {INIT(GLOROT_UNIFORM), 0, {0}, DRAW_UNIFORM, 1.732051},
        {INIT(GLOROT_NORMAL), 2, {200, 300}, DRAW_TRUNCATED, 0.071901},
        {INIT(UNIT_SCALING), 2, {300, 5}, DRAW_UNIFORM, 0.1},
        {INIT(UNIT_SCALING, .scale = 2), 3, {10, 30, 5}, DRAW_UNIFORM, 0.2},
        {INIT(VARIANCE_SCALING), 2, {100, 400}, DRAW_TRUNCATED, 0.113685},
        {INIT(VARIANCE_SCALING, .scale = 4, .fan = SHOAL_FAN_OUT,
              .distribution = SHOAL_INIT_NORMAL),
         2,
         {100, 400},
         DRAW_NORMAL,
         0.1},
        {INIT(VARIANCE_SCALING, .fan = SHOAL_FAN_MEAN, .distribution = SHOAL_INIT_UNIFORM),
         2,
         {200, 400},
         DRAW_UNIFORM,
         0.1},
        {INIT(VARIANCE_SCALING, .distribution = SHOAL_INIT_NORMAL), 2, {0, 4}, DRAW_NORMAL, 1},
    };
    struct filler filler;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        bool is_uniform = cases[i].distribution == DRAW_UNIFORM;

        assert_ok(filler_make(&cases[i].initializer, 0, "v", SHOAL_FLOAT32, cases[i].ndim,
                              cases[i].shape, &filler));
        assert_int_equal(filler.distribution, cases[i].distribution);
        assert_near(filler.scale, cases[i].size * (is_uniform ? 2 : 1), 2e-6);
        assert_near(filler.offset, is_uniform ? -cases[i].size : 0, 1e-6);
    }
}

static int ascending(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static double uniform_share(double x)
{
    return x;
}

static double normal_share(double x)
{
    return erfc(-x / M_SQRT2) / 2;
}

static double truncated_share(double x)
{
    return (normal_share(x) - normal_share(-2)) / erf(M_SQRT2);
}

/* Kolmogorov and Smirnov's test, at a level of 1 in 1000. */
static void assert_distributed(float *values, double (*share_below)(double))
{
    qsort(values, MANY, sizeof(*values), ascending);
    for (size_t i = 0; i < MANY; i++)
        assert_near(share_below(values[i]), ((double)i + 0.5) / MANY, 1.95 / sqrt(MANY));
}

static void values_follow_their_distributions(void **state)
{
    struct summary s = summarise(draw_many(*state, INIT(TRUNCATED_NORMAL)), MANY);

    assert_near(s.deviation, 0.879626, 0.004);
    assert_that(s.least >= -2 && s.least < -1.999 && s.most <= 2 && s.most > 1.999);
    s = summarise(draw_many(*state, INIT(NORMAL, .mean = 5, .stddev = 2)), MANY);
    assert_near(s.mean, 5, 0.02);
    assert_near(s.deviation, 2, 0.015);
    assert_that(s.least < 5 - 2 * 3.8 && s.most > 5 + 2 * 3.8);
    assert_distributed(draw_many(*state, INIT(UNIFORM)), uniform_share);
    assert_distributed(draw_many(*state, INIT(NORMAL)), normal_share);
    assert_distributed(draw_many(*state, INIT(TRUNCATED_NORMAL)), truncated_share);
}

/* The same bits lie behind all three, so the uniform values say what the others should be. */
static void the_inverse_distributions_are_accurate(void **state)
{
    const float *uniform = draw_many(*state, INIT(UNIFORM)),
                *normal = draw_many(*state, INIT(NORMAL));
    const float *truncated = draw_many(*state, INIT(TRUNCATED_NORMAL));

    for (size_t i = 0; i < MANY; i++) {
        assert_near(2 * normal_share(-fabsf(normal[i])), uniform[i], 1e-7 + 3e-5 * uniform[i]);
        assert_near(2 * truncated_share(-fabsf(truncated[i])), uniform[i], 1e-6);
    }
}

static void a_uniform_range_is_half_open_in_every_dtype(void **state)
{
    const uint8_t *halves =
        first_values(*state, "v",
                     OPTIONS(.dtype = SHOAL_BFLOAT16, .ndim = 1, .shape = {MANY},
                             .initializer = INIT(UNIFORM, .low = 0.7, .high = 1)));
    const int8_t *integers =
        first_values(*state, "v",
                     OPTIONS(.dtype = SHOAL_INT8, .ndim = 1, .shape = {MANY},
                             .initializer = INIT(UNIFORM, .low = -2, .high = 3)));
    int counts[5] = {0};

    for (size_t i = 0; i < MANY; i++) {
        assert_that(load_float(halves, i, SHOAL_BFLOAT16) >= 0.7 &&
                    load_float(halves, i, SHOAL_BFLOAT16) < 1);
        assert_that(integers[i] >= -2 && integers[i] < 3);
        counts[integers[i] + 2]++;
    }
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        assert_near(counts[i], MANY / 5.0, 700);
}

static void values_depend_only_on_seed_name_and_index(void **state)
{
    const shoal_partitioner cuts[] = {CUT(FIXED, .shards = 7), CUT(FIXED, .shards = 3, .axis = 1),
                                      CUT(FIXED, .shards = 4, .by_mod = true)};
    shoal_variable_options options = *OPTIONS(.ndim = 2, .shape = {100, 37}, .initializer.seed = 5);
    const float *whole = first_values(*state, "v", &options);
    const size_t bytes = 3700 * sizeof(float);

    for (size_t i = 0; i < ARRAY_SIZE(cuts); i++) {
        options.partitioner = cuts[i];
        assert_memory_equal(first_values(*state, "v", &options), whole, bytes);
    }
    fesetround(FE_UPWARD);
    assert_memory_equal(first_values(*state, "v", &options), whole, bytes);
    fesetround(FE_TONEAREST);
    assert_memory_not_equal(first_values(*state, "w", &options), whole, bytes);
    options.initializer.seed = 6;
    assert_memory_not_equal(first_values(*state, "v", &options), whole, bytes);
}

/* Neighbouring keys and columns are where a weak hash would show. */
static void rows_of_neighbouring_keys_are_unrelated(void **state)
{
    enum {
        KEYS = 20000,
        WIDTH = 16
    };
    float(*rows)[WIDTH] = shared_memory(sizeof(*rows) * (KEYS + 1));
    struct filler filler;

    (void)state;
    assert_ok(filler_make(&INIT(DEFAULT), SHOAL_INIT_NORMAL, "t", SHOAL_FLOAT32, 1,
                          &(int64_t){WIDTH}, &filler));
    for (int key = 0; key <= KEYS; key++)
        filler_row(&filler, key - KEYS / 2, SHOAL_FLOAT32, rows[key], WIDTH);
    for (int a = 0; a < WIDTH; a++)
        for (int b = 0; b < WIDTH; b++) {
            double within = 0, between = 0;

            for (int key = 0; key < KEYS; key++) {
                within += rows[key][a] * rows[key][b] / KEYS;
                between += rows[key][a] * rows[key + 1][b] / KEYS;
            }
            assert_near(within, a == b, 5 / sqrt(KEYS));
            assert_near(between, 0, 5 / sqrt(KEYS));
        }
}

/* A seeded run must give the same model with every release and on every processor. */
static void the_values_never_change(void **state)
{
    uint64_t hash = 0;

    for (shoal_initializer_kind kind = SHOAL_INIT_UNIFORM; kind <= SHOAL_INIT_UNIT_SCALING; kind++)
        hash = hash_bytes(draw_many(*state, (shoal_initializer){.kind = kind, .seed = 1}),
                          MANY * sizeof(float), hash);
    assert_int_equal(hash, 0x7acea0f7fe0ea67);
}

static void bad_initializers_are_refused(void **state)
{
    const struct {
        shoal_dtype dtype;
        shoal_initializer initializer;
        const char *words;
    } cases[] = {
        {0, {.kind = 99}, "99 is not"},
        {0, {.stddev = 2}, "takes no stddev"},
        {0, INIT(NORMAL, .low = 1), "takes no low"},
        {0, INIT(NORMAL, .stddev = -1), "stddev is -1"},
        {0, INIT(NORMAL, .mean = NAN), "mean is nan"},
        {0, INIT(UNIFORM, .low = 2, .high = 1), "low (2) below high (1)"},
        {0, INIT(VARIANCE_SCALING, .scale = -1), "scale is -1"},
        {0, INIT(VARIANCE_SCALING, .distribution = SHOAL_INIT_ONES), "distribution"},
        {SHOAL_INT32, INIT(GLOROT_UNIFORM), "floating-point values, not int32"},
        {SHOAL_INT32, INIT(CONSTANT, .value = 0.5), "int32 cannot hold"},
        {SHOAL_UINT8, INIT(CONSTANT, .value = 256), "uint8 cannot hold"},
        {SHOAL_UINT8, INIT(UNIFORM, .high = 257), "cannot end at 257"},
        {SHOAL_FLOAT16, INIT(CONSTANT, .value = 1e5), "float16 cannot hold"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_error(try_open(*state, "v",
                              OPTIONS(.dtype = cases[i].dtype, .ndim = 1, .shape = {4},
                                      .initializer = cases[i].initializer)),
                     SHOAL_ERR_INVALID, cases[i].words);
    assert_error(try_open(*state, "v", OPTIONS(.ndim = 1, .initializer.reserved = {1})),
                 SHOAL_ERR_VERSION, "'v'");
    assert_int_equal(stats_of(*state).objects, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(constants_fill_every_dtype),
        domain_test(a_short_list_repeats_its_last_value),
        domain_test(the_default_is_glorot_for_floats_and_zero_for_the_rest),
        sandbox_test(scales_follow_the_fans),
        domain_test(values_follow_their_distributions),
        domain_test(the_inverse_distributions_are_accurate),
        domain_test(a_uniform_range_is_half_open_in_every_dtype),
        domain_test(values_depend_only_on_seed_name_and_index),
        sandbox_test(rows_of_neighbouring_keys_are_unrelated),
        domain_test(the_values_never_change),
        domain_test(bad_initializers_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
