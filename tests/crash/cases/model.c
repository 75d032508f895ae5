/* A partitioned variable with an optimizer: creating it, updating it, and its published versions.
 */
#include "tests/crash/props.h"

#define NAME "model"
#define SHARDS 2
#define LENGTH 64 /* so that a version is of the squatters' size */

static shoal_variable *handle;
static shoal_tensor seen;
static uint64_t seen_version;
static int status, own_updates, own_versions;

static int open_model(struct trial *trial, shoal_open_mode mode)
{
    /* Without momentum each update adds the same, and the slot is still written. */
    const shoal_optimizer optimizer = {
        .kind = SHOAL_MOMENTUM, .momentum = SHOAL_ZERO, .learning_rate = 1, .atomic = true};

    return shoal_variable_open(
        trial->domain, NAME,
        SHOAL_OPTIONS(variable, .mode = mode, .timeout = CRASH_TIMEOUT, .ndim = 1,
                      .shape = {LENGTH}, .initializer.kind = SHOAL_INIT_ONES,
                      .optimizer = optimizer,
                      .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = SHARDS}),
        &handle);
}

static void close_model(struct trial *trial)
{
    (void)trial;
    shoal_variable_close(handle);
    handle = NULL;
}

static void remove_model(struct trial *trial)
{
    close_model(trial);
    assert_ok(shoal_domain_delete(trial->domain, NAME));
    squatters_move_out(trial);
}

static int add(float amount)
{
    float gradient[LENGTH];

    for (int i = 0; i < LENGTH; i++)
        gradient[i] = -amount;
    return shoal_variable_apply(handle, gradient, LENGTH, 0);
}

static int count_equal(const float *values, float value)
{
    int count = 0;

    for (int i = 0; i < LENGTH; i++)
        count += values[i] == value;
    return count;
}

static int count_in_model(float value)
{
    float values[LENGTH];

    assert_ok(shoal_variable_read(handle, 0, LENGTH, values));
    return count_equal(values, value);
}

static void create(struct trial *trial)
{
    status = open_model(trial, SHOAL_CREATE_OR_JOIN);
}

static void finish(struct trial *trial)
{
    assert_ok(status);
    close_model(trial);
}

static void race_to_create(struct trial *trial)
{
    crash_got_lock(trial, open_model(trial, SHOAL_CREATE_OR_JOIN));
    squatters_move_in(trial);
}

static int is_whole_or_absent(struct trial *trial)
{
    int rc;

    close_model(trial);
    squatters_move_in(trial);
    if ((rc = open_model(trial, SHOAL_JOIN))) {
        assert_status(rc, SHOAL_ERR_NOT_FOUND);
        assert_ok(open_model(trial, SHOAL_CREATE));
    }
    assert_ok(add(1));
    assert_that(count_in_model(2) == LENGTH);
    remove_model(trial);
    return !rc;
}

/* Version 1 is all ones, and the variable and every later version all twos. */
static void set_up(struct trial *trial)
{
    squatters_warm(trial);
    assert_ok(open_model(trial, SHOAL_CREATE));
    assert_ok(shoal_variable_publish(handle, NULL));
    assert_ok(add(1));
}

static void join(struct trial *trial)
{
    squatters_warm(trial);
    assert_ok(open_model(trial, SHOAL_JOIN));
}

static void update(struct trial *trial)
{
    (void)trial;
    status = add(1);
}

static void update_meanwhile(struct trial *trial)
{
    own_updates += crash_got_lock(trial, add(10));
}

/* The dead's update may be partly applied, but it holds nobody up and undoes nobody's. */
static int nothing_else_is_lost(struct trial *trial)
{
    float without = 12 + 10 * (float)own_updates;

    assert_ok(add(10));
    assert_that(count_in_model(without) + count_in_model(without + 1) == LENGTH);
    assert_that(trial->mode != CRASH_STOP || !count_in_model(without));
    remove_model(trial);
    return 0;
}

static void publish(struct trial *trial)
{
    (void)trial;
    status = shoal_variable_publish(handle, NULL);
}

static void take_latest(struct trial *trial)
{
    (void)trial;
    status = shoal_variable_latest(handle, 0, 0, &seen, &seen_version);
}

static void check_seen(void)
{
    assert_ok(status);
    assert_that(count_equal(shoal_tensor_data(seen), seen_version == 1 ? 1 : 2) == LENGTH);
    assert_ok(shoal_tensor_release(seen));
}

static void finish_reading(struct trial *trial)
{
    check_seen();
    close_model(trial);
}

static void read_and_publish(struct trial *trial)
{
    take_latest(trial);
    check_seen();
    for (int i = 0; i < 2; i++)
        own_versions += crash_got_lock(trial, shoal_variable_publish(handle, NULL));
    squatters_move_in(trial);
}

static int versions_of_the_victim(struct trial *trial)
{
    squatters_move_in(trial);
    take_latest(trial);
    check_seen();
    squatters_move_out(trial);
    /* The data and the slot, and the newest version alone. */
    assert_that(stats_of(trial->domain).tensors == 2 * SHARDS + 1);
    remove_model(trial);
    return (int)seen_version - 1 - own_versions;
}

CRASH_CASES
{
    crash_add(&(struct crash_case){.set_up = squatters_warm,
                                   .victim = {squatters_warm, create, finish},
                                   .meanwhile = race_to_create,
                                   .verdict = is_whole_or_absent},
              "model/create");
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = {join, update, finish},
                                   .meanwhile = update_meanwhile,
                                   .verdict = nothing_else_is_lost,
                                   .no_outcome = true},
              "model/update");
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = {join, publish, finish},
                                   .meanwhile = read_and_publish,
                                   .verdict = versions_of_the_victim},
              "model/publish");
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = {join, take_latest, finish_reading},
                                   .meanwhile = read_and_publish,
                                   .verdict = versions_of_the_victim,
                                   .no_outcome = true},
              "model/latest");
}
