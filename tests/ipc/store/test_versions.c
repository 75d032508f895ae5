#include "tests/ipc/store/variables.h"

#define LENGTH 20000
#define VERSIONS 500

static shoal_variable *open_model(shoal_domain *domain)
{
    return open_variable(
        domain, "v",
        OPTIONS(.ndim = 1, .shape = {LENGTH}, .initializer = INIT(ZEROS),
                .partitioner = CUT(FIXED, .shards = 3),
                .optimizer = {.kind = SHOAL_SGD, .learning_rate = 1, .atomic = true}));
}

static void add_one(shoal_variable *variable)
{
    static float gradient[LENGTH];

    for (int i = 0; i < LENGTH; i++)
        gradient[i] = -1;
    assert_ok(shoal_variable_apply(variable, gradient, LENGTH, 0));
}

/* The value that all its elements have. Releases it. */
static float consume(shoal_tensor tensor)
{
    const float *values = shoal_tensor_data(tensor), first = values[0];

    for (int i = 0; i < LENGTH; i++)
        assert_that(values[i] == first);
    assert_ok(shoal_tensor_release(tensor));
    return first;
}

static void a_version_stays_as_it_was(void **state)
{
    shoal_variable *variable = open_model(*state);
    shoal_tensor first, newest;
    uint64_t version;

    assert_status(shoal_variable_latest(variable, 0, 0, &first, NULL), SHOAL_EMPTY);
    assert_error(shoal_variable_latest(variable, 0, 1000, &first, NULL), SHOAL_TIMED_OUT,
                 "a new version");
    assert_ok(shoal_variable_publish(variable, &version));
    assert_int_equal(version, 1);
    assert_ok(shoal_variable_latest(variable, 0, 0, &first, NULL));
    for (int i = 0; i < 5; i++) {
        add_one(variable);
        assert_ok(shoal_variable_publish(variable, NULL));
    }
    add_one(variable);
    assert_int_equal(stats_of(*state).tensors, 3 + 2);
    assert_status(shoal_variable_latest(variable, 6, 0, &newest, NULL), SHOAL_EMPTY);
    assert_ok(shoal_variable_latest(variable, 1, 0, &newest, &version));
    assert_that(version == 6 && info_of(variable).version == 6);
    assert_invariants(*state);
    assert_ok(shoal_domain_delete(*state, "v"));
    assert_error(shoal_variable_publish(variable, NULL), SHOAL_ERR_NOT_FOUND, "deleted");
    assert_error(shoal_variable_latest(variable, 6, SHOAL_FOREVER, &first, NULL),
                 SHOAL_ERR_NOT_FOUND, "deleted");
    shoal_variable_close(variable);
    assert_that(consume(first) == 0 && consume(newest) == 5);
    assert_int_equal(stats_of(*state).tensors, 0);
}

static void publish_many(void *argument)
{
    shoal_variable *variable = open_model(join_test_domain());

    (void)argument;
    for (int i = 0; i < VERSIONS; i++) {
        add_one(variable);
        assert_ok(shoal_variable_publish(variable, NULL));
    }
}

static void a_reader_follows_two_writers(void **state)
{
    shoal_variable *variable = open_model(*state);
    pid_t writers[] = {child_start(publish_many, NULL), child_start(publish_many, NULL)};
    uint64_t version = 0;
    float value = 0;

    while (version < 2 * VERSIONS) {
        shoal_tensor tensor;
        float next;

        assert_ok(shoal_variable_latest(variable, version, PATIENCE, &tensor, &version));
        next = consume(tensor);
        assert_that(next >= value && next >= (float)version);
        value = next;
    }
    assert_that(value == 2 * VERSIONS);
    child_join(writers[0]);
    child_join(writers[1]);
    assert_ok(shoal_domain_recover(*state));
    assert_int_equal(stats_of(*state).tensors, 3 + 1);
    shoal_variable_close(variable);
}

static void a_full_domain_keeps_the_last_version(void **state)
{
    shoal_variable *variable =
        open_variable(*state, "v", OPTIONS(.dtype = SHOAL_UINT8, .ndim = 1, .shape = {8 * MiB}));
    shoal_tensor filling[32], tensor;
    uint64_t version;
    size_t count = 0;

    assert_ok(shoal_variable_publish(variable, NULL));
    while (!shoal_tensor_alloc(*state, SHOAL_UINT8, 1, &(int64_t){8 * MiB}, NULL, &filling[count]))
        count++;
    assert_error(shoal_variable_publish(variable, NULL), SHOAL_ERR_NO_MEMORY,
                 "cannot publish variable 'v'");
    assert_ok(shoal_variable_latest(variable, 0, 0, &tensor, &version));
    assert_int_equal(version, 1);
    assert_ok(shoal_tensor_release(tensor));
    while (count)
        assert_ok(shoal_tensor_release(filling[--count]));
    shoal_variable_close(variable);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_version_stays_as_it_was),
        domain_test(a_reader_follows_two_writers),
        domain_test(a_full_domain_keeps_the_last_version),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
