/* The worked values follow those of DeepRec's sparse optimizers. */
#include "ipc/numeric/floats.h"
#include "ipc/store/rows.h"
#include "tests/ipc/store/variables.h"

#define OPTIMIZER(name, ...) ((shoal_optimizer){.kind = SHOAL_##name, __VA_ARGS__})
#define ROWS 11
#define WIDTH 37
#define STEPS 300

static shoal_variable *open_ones(shoal_domain *domain, shoal_optimizer optimizer)
{
    return open_variable(
        domain, "v",
        OPTIONS(.ndim = 2, .shape = {1, 3}, .initializer = INIT(ONES), .optimizer = optimizer));
}

static float first_of(shoal_variable *variable, const char *slot_name)
{
    shoal_variable *slot = NULL;
    float value;

    if (slot_name)
        assert_ok(shoal_variable_slot(variable, slot_name, &slot));
    assert_ok(shoal_variable_read(slot ? slot : variable, 0, 1, &value));
    shoal_variable_close(slot);
    return value;
}

static float after_twos(shoal_variable *variable, uint64_t step)
{
    assert_ok(shoal_variable_apply(variable, (float[]){2, 2, 2}, 3, step));
    return first_of(variable, NULL);
}

static void the_worked_examples_come_out(void **state)
{
    const struct {
        shoal_optimizer optimizer;
        double first, second; /* or 0 */
        uint64_t second_step;
        const char *slot;
        double slot_value;
    } cases[] = {
        {OPTIMIZER(SGD), 0.8, 0.6, 0, NULL, 0},
        {OPTIMIZER(MOMENTUM), 0.8, 0.42, 0, "momentum", 3.8},
        {OPTIMIZER(MOMENTUM, .nesterov = true), 0.62, 0.078, 0, NULL, 0},
        {OPTIMIZER(MOMENTUM, .momentum = SHOAL_ZERO), 0.8, 0.6, 0, NULL, 0},
        {OPTIMIZER(ADAGRAD), 0.901227, 0.830954, 0, "accumulator", 8.1},
        {OPTIMIZER(ADAGRAD_DECAY), 0.901227, 0.830954, 99999, "accumulator", 8.1},
        {OPTIMIZER(ADAGRAD_DECAY), 0.901227, 0.829105, 100000, "accumulator", 7.69},
        {OPTIMIZER(ADAGRAD_DECAY), 0.901227, 0.829105, 500000, "decays", 1},
        {OPTIMIZER(ADAM), 0.9, 0.8, 2, "m", 0.38},
        {OPTIMIZER(ADAM), 0.9, 0.475041, UINT64_MAX, NULL, 0},
        {OPTIMIZER(ADAM_ASYNC), 0.9, 0.8, 1000, "v", 0.007996},
        {OPTIMIZER(ADAM_ASYNC, .rmsprop = true), -2.162274, 0, 0, NULL, 0},
        {OPTIMIZER(ADAMW), 0.899, 0.798101, 0, NULL, 0},
        {OPTIMIZER(FTRL, .l1 = 2, .l2 = 1e-5), 0.646280, 0, 0, "linear", -15.086179},
        {OPTIMIZER(GROUP_FTRL, .l1 = 2, .l2 = 1e-5), 0.688026, 0, 0, NULL, 0},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        shoal_optimizer optimizer = cases[i].optimizer;
        shoal_variable *variable;

        optimizer.learning_rate = 0.1;
        variable = open_ones(*state, optimizer);
        assert_near(after_twos(variable, 0), cases[i].first, 1e-6);
        if (cases[i].second != 0)
            assert_near(after_twos(variable, cases[i].second_step), cases[i].second, 1e-6);
        if (cases[i].slot)
            assert_near(first_of(variable, cases[i].slot), cases[i].slot_value, 3e-6);
        drop(*state, variable);
    }
}

/* One row in double precision, by the formulas of the manual. */
struct reference {
    double w[WIDTH], a[WIDTH], b[WIDTH], decays;
};

static void reference_ftrl(const shoal_optimizer *o, struct reference *r, const double *g)
{
    const double e = -o->learning_rate_power, lr = o->learning_rate;
    double norm = 0;

    for (int i = 0; i < WIDTH; i++) {
        r->b[i] += g[i] - (pow(r->a[i] + g[i] * g[i], e) - pow(r->a[i], e)) * r->w[i] / lr;
        r->a[i] += g[i] * g[i];
        norm = hypot(norm, r->b[i]);
    }
    for (int i = 0; i < WIDTH; i++) {
        double z = r->b[i], q = pow(r->a[i], e) / lr + 2 * o->l2;

        if (o->kind == SHOAL_FTRL)
            r->w[i] = fabs(z) > o->l1 ? (copysign(o->l1, z) - z) / q : 0;
        else
            r->w[i] = norm > o->l1 ? z * (o->l1 - norm) / (q * norm) : 0;
    }
}

static double reference_adam(const shoal_optimizer *o, double w, double *m, double *v, double g,
                             double t)
{
    const double lr = o->learning_rate, c1 = 1 - pow(o->beta1, t), c2 = 1 - pow(o->beta2, t);

    *v = o->beta2 * *v + (1 - o->beta2) * g * g;
    *m = o->beta1 * *m + (o->rmsprop ? lr * g / sqrt(*v + o->epsilon) : (1 - o->beta1) * g);
    if (o->rmsprop)
        return w - *m;
    if (o->kind == SHOAL_ADAMW)
        return w * (1 - lr * o->weight_decay) - lr * (*m / c1) / (sqrt(*v / c2) + o->epsilon);
    return w - lr * sqrt(c2) / c1 * *m / (sqrt(*v) + o->epsilon);
}

static void reference_update(const shoal_optimizer *o, struct reference *r, const double *g,
                             uint64_t t)
{
    const uint64_t periods = o->decay_steps ? t / o->decay_steps : 0;
    const bool decays = (double)periods > r->decays;

    if (o->kind >= SHOAL_FTRL) {
        reference_ftrl(o, r, g);
        return;
    }
    r->decays += decays;
    for (int i = 0; i < WIDTH; i++) {
        if (o->kind >= SHOAL_ADAM) {
            r->w[i] = reference_adam(o, r->w[i], &r->a[i], &r->b[i], g[i], (double)t);
        } else if (o->kind >= SHOAL_ADAGRAD) {
            r->a[i] = (decays ? fmax(o->decay_rate * r->a[i], o->initial_accumulator) : r->a[i]) +
                      g[i] * g[i];
            r->w[i] -= o->learning_rate * g[i] / (sqrt(r->a[i]) + o->epsilon);
        } else {
            r->a[i] = o->momentum * r->a[i] + g[i];
            r->w[i] -= o->learning_rate * (o->nesterov ? g[i] + o->momentum * r->a[i] : r->a[i]);
        }
    }
}

/* Every third update is of the whole, and the others of a few rows with repeats. */
static void take_step(shoal_variable *variable, struct reference *rows, uint64_t n, uint64_t *seed)
{
    const shoal_optimizer optimizer = info_of(variable).optimizer;
    const size_t count = n % 3 ? 8 : ROWS;
    const uint64_t step = n + 2;
    double sums[ROWS][WIDTH] = {{0}};
    float gradients[ROWS * WIDTH];
    bool touched[ROWS] = {false};
    int64_t ids[ROWS];

    for (size_t i = 0; i < count; i++) {
        ids[i] = (int64_t)(n % 3 ? random_below(seed, ROWS) : i);
        touched[ids[i]] = true;
        for (int c = 0; c < WIDTH; c++)
            sums[ids[i]][c] += gradients[i * WIDTH + c] = random_float(seed);
    }
    assert_ok(n % 3 ? shoal_variable_apply_rows(variable, ids, count, gradients, step)
                    : shoal_variable_apply(variable, gradients, count * WIDTH, step));
    for (int r = 0; r < ROWS; r++)
        if (touched[r])
            reference_update(&optimizer, &rows[r], sums[r],
                             optimizer.kind == SHOAL_ADAM_ASYNC ? n : step);
}

static const float *train(shoal_domain *domain, shoal_optimizer optimizer,
                          shoal_partitioner partitioner)
{
    shoal_variable *variable =
        open_variable(domain, "v",
                      OPTIONS(.ndim = 2, .shape = {ROWS, WIDTH}, .optimizer = optimizer,
                              .partitioner = partitioner));
    struct reference rows[ROWS] = {0};
    const float *weights = contents_of(variable);
    uint64_t seed = 1;

    for (int i = 0; i < ROWS * WIDTH; i++) {
        rows[i / WIDTH].w[i % WIDTH] = weights[i];
        rows[i / WIDTH].a[i % WIDTH] = info_of(variable).optimizer.initial_accumulator;
    }
    for (uint64_t n = 1; n <= STEPS; n++) {
        if (n == STEPS / 2)
            assert_ok(shoal_variable_set_learning_rate(variable, 0.02));
        take_step(variable, rows, n, &seed);
    }
    weights = contents_of(variable);
    for (int i = 0; i < ROWS * WIDTH; i++)
        assert_near(weights[i], rows[i / WIDTH].w[i % WIDTH],
                    1e-5 * (1 + fabs(rows[i / WIDTH].w[i % WIDTH])));
    assert_int_equal(info_of(variable).updates, STEPS);
    assert_that(info_of(variable).optimizer.learning_rate == 0.02);
    drop(domain, variable);
    return weights;
}

static void all_follow_the_reference_on_every_processor_and_layout(void **state)
{
    const shoal_optimizer optimizers[] = {
        OPTIMIZER(SGD),
        OPTIMIZER(MOMENTUM),
        OPTIMIZER(MOMENTUM, .momentum = 0.5, .nesterov = true, .atomic = true),
        OPTIMIZER(ADAGRAD),
        OPTIMIZER(ADAGRAD, .initial_accumulator = SHOAL_ZERO, .epsilon = 1e-3),
        OPTIMIZER(ADAGRAD_DECAY, .decay_steps = 2, .decay_rate = 0.3, .initial_accumulator = 0.5),
        OPTIMIZER(ADAM, .epsilon = 1e-3),
        OPTIMIZER(ADAM_ASYNC, .beta1 = 0.5, .beta2 = 0.99),
        OPTIMIZER(ADAM_ASYNC, .rmsprop = true, .beta1 = 0.5, .beta2 = 0.9, .epsilon = 1e-3),
        OPTIMIZER(ADAMW, .weight_decay = 0.3, .epsilon = 1e-3),
        OPTIMIZER(FTRL, .l1 = 3, .l2 = 5),
        OPTIMIZER(FTRL, .learning_rate_power = -0.3),
        OPTIMIZER(FTRL, .learning_rate_power = SHOAL_ZERO),
        OPTIMIZER(GROUP_FTRL, .l1 = 30, .l2 = 5),
        OPTIMIZER(GROUP_FTRL, .l1 = 1, .learning_rate_power = -0.3),
    };
    const struct row_kernels *best = row_kernels;
    const size_t bytes = sizeof(float) * ROWS * WIDTH;

    for (size_t i = 0; i < ARRAY_SIZE(optimizers); i++) {
        const bool by_rows =
            optimizers[i].kind == SHOAL_ADAGRAD_DECAY || optimizers[i].kind == SHOAL_GROUP_FTRL;
        const float *whole = train(*state, optimizers[i], CUT(NONE));

        assert_memory_equal(train(*state, optimizers[i], CUT(FIXED, .shards = 4, .axis = !by_rows)),
                            whole, bytes);
        for (enum isa isa = 0; isa < ISA_COUNT; isa++) {
            if (!cpu_has(isa))
                continue;
            row_kernels = row_kernels_for(isa);
            assert_memory_equal(
                train(*state, optimizers[i], CUT(FIXED, .shards = 3, .by_mod = isa % 2)), whole,
                bytes);
        }
        row_kernels = best;
    }
}

static void half_precision_is_updated_as_float32_and_rounded(void **state)
{
    for (shoal_dtype dtype = SHOAL_FLOAT16; dtype <= SHOAL_BFLOAT16; dtype++) {
        shoal_variable_options options =
            *OPTIONS(.ndim = 1, .shape = {WIDTH}, .initializer = INIT(ONES),
                     .optimizer = OPTIMIZER(ADAGRAD, .learning_rate = 0.3));
        shoal_variable *wide = open_variable(*state, "wide", &options), *half;
        uint8_t wanted[WIDTH * 2];
        float gradient[WIDTH], *weights = view_of(wide).data;
        uint64_t seed = 1;

        options.dtype = dtype;
        half = open_variable(*state, "half", &options);
        for (int step = 0; step < 50; step++) {
            for (int i = 0; i < WIDTH; i++)
                gradient[i] = random_float(&seed);
            assert_ok(shoal_variable_apply(wide, gradient, WIDTH, 0));
            assert_ok(shoal_variable_apply(half, gradient, WIDTH, 0));
            for (int i = 0; i < WIDTH; i++) {
                store_float(wanted, i, dtype, weights[i]);
                weights[i] = load_float(wanted, i, dtype);
            }
            assert_memory_equal(view_of(half).data, wanted, sizeof(wanted));
        }
        drop(*state, wide);
        drop(*state, half);
    }
}

static void nothing_over_nothing_is_no_update(void **state)
{
    const shoal_optimizer optimizers[] = {
        OPTIMIZER(ADAGRAD, .initial_accumulator = SHOAL_ZERO),
        OPTIMIZER(ADAM, .epsilon = SHOAL_ZERO),
        OPTIMIZER(FTRL, .initial_accumulator = SHOAL_ZERO),
        OPTIMIZER(GROUP_FTRL, .initial_accumulator = SHOAL_ZERO),
    };

    for (size_t i = 0; i < ARRAY_SIZE(optimizers); i++) {
        shoal_variable *variable = open_ones(*state, optimizers[i]);

        assert_ok(shoal_variable_apply(variable, (float[]){0, 0, 0}, 3, 0));
        /* FTRL's weights follow from its slots alone. */
        assert_that(first_of(variable, NULL) == (optimizers[i].kind < SHOAL_FTRL));
        assert_that(isfinite(after_twos(variable, 0)));
        drop(*state, variable);
    }
}

static void an_idle_average_decays_to_zero_itself(void **state)
{
    shoal_variable *variable = open_ones(*state, OPTIMIZER(ADAM, .beta2 = 0.9));

    after_twos(variable, 0);
    for (int i = 0; i < 1000; i++)
        assert_ok(shoal_variable_apply(variable, (float[]){0, 0, 0}, 3, 0));
    assert_that(first_of(variable, "m") == 0 && first_of(variable, "v") == 0);
    shoal_variable_close(variable);
}

#define WORKERS 3
#define UPDATES 2000
#define LENGTH 4096

static void subtract_ones(void *argument)
{
    shoal_variable *variable = open_variable(join_test_domain(), "v", NULL);
    static float ones[LENGTH];

    for (int i = 0; i < LENGTH; i++)
        ones[i] = 1;
    atomic_fetch_add((turn_t *)argument, 1);
    turn_await(argument, WORKERS);
    for (int i = 0; i < UPDATES; i++)
        assert_ok(i % 2 ? shoal_variable_apply(variable, ones, LENGTH, 0)
                        : shoal_variable_apply_rows(variable, &(int64_t){0}, 1, ones, 0));
}

static void atomic_updates_are_never_lost(void **state)
{
    shoal_variable *variable =
        open_variable(*state, "v",
                      OPTIONS(.ndim = 2, .shape = {1, LENGTH}, .initializer = INIT(ZEROS),
                              .optimizer = OPTIMIZER(SGD, .learning_rate = 1, .atomic = true)));
    turn_t *ready = shared_memory(sizeof(*ready));
    const float *weights = view_of(variable).data;
    pid_t workers[WORKERS];

    for (int i = 0; i < WORKERS; i++)
        workers[i] = child_start(subtract_ones, (void *)ready);
    for (int i = 0; i < WORKERS; i++)
        child_join(workers[i]);
    for (int i = 0; i < LENGTH; i++)
        assert_near(weights[i], -WORKERS * UPDATES, 0);
    assert_int_equal(info_of(variable).updates, WORKERS * UPDATES);
    shoal_variable_close(variable);
}

static void bad_optimizers_are_refused(void **state)
{
    const struct {
        shoal_optimizer optimizer;
        const char *words;
    } cases[] = {
        {{.kind = 99}, "99 is not"},
        {{.learning_rate = 1}, "needs an optimizer"},
        {OPTIMIZER(SGD, .momentum = 0.9), "sgd takes no momentum"},
        {OPTIMIZER(SGD, .learning_rate = NAN), "learning rate is nan"},
        {OPTIMIZER(ADAM, .beta2 = 1), "beta2 is 1"},
        {OPTIMIZER(FTRL, .learning_rate = SHOAL_ZERO), "above 0"},
        {OPTIMIZER(FTRL, .learning_rate = -1), "learning rate is -1"},
        {OPTIMIZER(FTRL, .learning_rate_power = 0.5), "learning_rate_power is 0.5"},
        {OPTIMIZER(FTRL, .initial_accumulator = -1), "initial_accumulator is -1"},
        {OPTIMIZER(FTRL, .l1 = -1), "l1 is -1"},
        {OPTIMIZER(GROUP_FTRL, .l2 = -1), "l2 is -1"},
        {OPTIMIZER(GROUP_FTRL), "along axis 0"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_error(try_open(*state, "v",
                              OPTIONS(.ndim = 2, .shape = {2, 2}, .optimizer = cases[i].optimizer,
                                      .partitioner = CUT(FIXED, .shards = 2, .axis = 1))),
                     SHOAL_ERR_INVALID, cases[i].words);
    assert_error(
        try_open(*state, "v", OPTIONS(.ndim = 1, .dtype = SHOAL_INT8, .optimizer = OPTIMIZER(SGD))),
        SHOAL_ERR_DTYPE, "not int8");
    assert_error(try_open(*state, "v",
                          OPTIONS(.ndim = 1, .not_trainable = true, .optimizer = OPTIMIZER(SGD))),
                 SHOAL_ERR_INVALID, "not_trainable");
}

static void joiners_and_gradients_must_agree(void **state)
{
    shoal_variable *variable = open_ones(*state, OPTIMIZER(ADAM)), *slot;
    shoal_variable *plain = open_variable(*state, "plain", OPTIONS(.ndim = SHOAL_SCALAR));
    const float gradient[4] = {1, 1, 1, 1};

    assert_ok(try_open(*state, "v", OPTIONS(.optimizer = info_of(variable).optimizer)));
    assert_ok(try_open(*state, "v", OPTIONS(.optimizer = OPTIMIZER(ADAM, .learning_rate = 5))));
    assert_error(try_open(*state, "v", OPTIONS(.optimizer = OPTIMIZER(SGD))), SHOAL_ERR_MISMATCH,
                 "is adam, not sgd");
    assert_error(try_open(*state, "v", OPTIONS(.optimizer = OPTIMIZER(ADAM, .beta1 = 0.5))),
                 SHOAL_ERR_MISMATCH, "beta1 is 0.9, not 0.5");
    assert_error(shoal_variable_apply(variable, gradient, 4, 0), SHOAL_ERR_SHAPE,
                 "3 elements, but the gradient has 4");
    assert_error(shoal_variable_apply_rows(variable, (int64_t[]){1}, 1, gradient, 0),
                 SHOAL_ERR_INVALID, "ids[0] is 1");
    assert_error(shoal_variable_apply(plain, gradient, 1, 0), SHOAL_ERR_INVALID,
                 "'plain' has no optimizer");
    assert_error(shoal_variable_set_learning_rate(variable, -1), SHOAL_ERR_INVALID, "variable 'v'");
    assert_error(shoal_variable_slot(variable, "linear", &slot), SHOAL_ERR_NOT_FOUND,
                 "no slot 'linear'");
    assert_int_equal(info_of(variable).updates, 0);
    assert_string_equal(info_of(variable).slots[1], "v");
    assert_null(info_of(variable).slots[2]);
    assert_ok(shoal_variable_set_learning_rate(variable, 0));
    assert_that(after_twos(variable, 0) == 1);
    shoal_variable_close(plain);
    shoal_variable_close(variable);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(the_worked_examples_come_out),
        domain_test(all_follow_the_reference_on_every_processor_and_layout),
        domain_test(half_precision_is_updated_as_float32_and_rounded),
        domain_test(nothing_over_nothing_is_no_update),
        domain_test(an_idle_average_decays_to_zero_itself),
        domain_test(atomic_updates_are_never_lost),
        domain_test(bad_optimizers_are_refused),
        domain_test(joiners_and_gradients_must_agree),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
