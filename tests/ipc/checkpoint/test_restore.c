/* Which checkpoint a restore takes, what it takes of it, and how its callers share it. */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/ipc/checkpoint/fixture.h"

#define RESTORE(domain, ...) restore_with(domain, SHOAL_OPTIONS(restore, __VA_ARGS__))

static shoal_restored *last;

static int restore_with(shoal_domain *domain, const shoal_restore_options *options)
{
    shoal_restored_free(last);
    last = NULL;
    return shoal_checkpoint_restore(domain, FOLDER, SHOAL_NEWEST, options, &last);
}

static void damage(uint64_t step)
{
    struct contents file = read_file(file_of(step));

    file.bytes[file.size - 1] ^= 1;
    write_file(file_of(step), file.bytes, file.size);
    free(file.bytes);
}

static void damage_changes_nothing_and_is_passed_over_only_if_allowed(void **state)
{
    for (uint64_t step = 1; step <= 2; step++) {
        fill(*state, "a", 3 * MiB, step);
        fill(*state, "z", 100, step);
        assert_ok(save_step(*state, step));
    }
    damage(2);
    /* First with the snapshot to verify in, and then without. */
    for (int round = 0; round < 2; round++) {
        fill(*state, "a", 3 * MiB, 3);
        assert_error(RESTORE(*state, .roll_back = true), SHOAL_ERR_CORRUPT, file_of(2));
        assert_true(holds(*state, "a", 3));
        assert_ok(RESTORE(*state, .roll_back = true, .allow_older = true));
        assert_true(last->step == 1 && strstr(last->damage, "0002") && holds(*state, "a", 1));
        assert_ok(shoal_save_trim(*state));
    }
    damage(1);
    assert_status(RESTORE(*state, .roll_back = true, .allow_older = true), SHOAL_ERR_CORRUPT);
}

static void a_kept_snapshot_spares_the_disk(void **state)
{
    const shoal_save_options *keep = SHOAL_OPTIONS(save, .keep_in_memory = true);
    shoal_save_result result = {.size = sizeof(result)};

    fill(*state, "v", 3 * MiB, 1);
    assert_ok(shoal_checkpoint_save(*state, FOLDER, 1, keep, NULL));
    damage(1);
    fill(*state, "v", 3 * MiB, 2);
    assert_status(RESTORE(*state, .from_disk = true), SHOAL_ERR_CORRUPT);
    assert_ok(RESTORE(*state, .roll_back = true));
    assert_true(last->from_memory && holds(*state, "v", 1));
    assert_status(shoal_checkpoint_restore(*state, sandbox_path("other"), SHOAL_NEWEST, NULL, NULL),
                  SHOAL_ERR_NOT_FOUND);

    /* The disk has a higher step, until a save removes it. */
    assert_ok(save_step(*state, 9));
    assert_ok(shoal_checkpoint_save(*state, FOLDER, 2, keep, &result));
    assert_int_equal(result.later, 1);
    assert_ok(RESTORE(*state, .roll_back = true));
    assert_true(!last->from_memory && last->step == 9);
    assert_ok(
        shoal_checkpoint_save(*state, FOLDER, 2, SHOAL_OPTIONS(save, .remove_later = true), NULL));
    assert_ok(RESTORE(*state, .roll_back = true));
    assert_true(!last->from_memory && last->step == 2);
    assert_error(shoal_checkpoint_restore(*state, NULL, SHOAL_NEWEST, NULL, NULL),
                 SHOAL_ERR_NOT_FOUND, "no such snapshot");
}

static void the_callers_own_tensors_come_back(void **state)
{
    static float weights[3][100000];
    static char odd[5];
    const shoal_metadata pair = {"rate", "0.1"};
    shoal_named_tensor tensors[] = {
        {"odd", {odd, sizeof(odd), SHOAL_UINT8, 1, {5}}},
        {"weights", {weights, sizeof(weights), SHOAL_FLOAT32, 2, {3, 100000}}},
        {"z", {NULL, 0, SHOAL_INT16, 1, {0}}},
    };
    shoal_save_options options = *SHOAL_OPTIONS(save, .tensors = tensors, .tensor_count = 3,
                                                .metadata = &pair, .metadata_count = 1);

    fill(*state, "v", 3 * MiB + 1, 1);
    for (uint64_t step = 0; step < 3; step++) {
        options.keep_in_memory = step == 1;
        options.in_place = step == 2;
        fill_view(tensors[0].info, step);
        fill_view(tensors[1].info, step);
        assert_ok(shoal_checkpoint_save(*state, FOLDER, step, &options, NULL));
        for (int again = 0; again < 2; again++) {
            assert_ok(RESTORE(*state, .roll_back = !again));
            assert_true(last->shared == again && last->from_memory == (step == 1));
            assert_true(last->tensor_count == 3 && holds(*state, "v", 1));
            assert_string_equal(shoal_restored_metadata(last, "rate"), "0.1");
            for (size_t i = 0; i < 2; i++) {
                assert_string_equal(last->tensors[i].name, tensors[i].name);
                assert_int_equal(last->tensors[i].info.dtype, tensors[i].info.dtype);
                assert_memory_equal(last->tensors[i].info.data, tensors[i].info.data,
                                    tensors[i].info.bytes);
            }
        }
    }
    assert_ok(RESTORE(*state, .no_tensors = true));
    assert_int_equal(last->tensor_count, 0);
    tensors[0].name = "v";
    assert_error(shoal_checkpoint_save(*state, FOLDER, 3, &options, NULL), SHOAL_ERR_EXISTS, "'v'");
    tensors[0].name = "z";
    assert_error(shoal_checkpoint_save(*state, FOLDER, 3, &options, NULL), SHOAL_ERR_INVALID,
                 "twice");
    tensors[0].info.bytes++;
    assert_error(shoal_checkpoint_save(*state, FOLDER, 3, &options, NULL), SHOAL_ERR_SHAPE,
                 "has 6");
}

static void a_restore_can_be_partial(void **state)
{
    const char *names[] = {"tower", "tower/a", "tower/gone", "towers", "top"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        fill(*state, names[i], 100, 1);
    assert_ok(save_step(*state, 1));
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        fill(*state, names[i], 100, 2);
    assert_ok(shoal_domain_delete(*state, "tower/gone"));
    assert_ok(RESTORE(*state, .scope = "tower/", .existing_only = true));
    assert_int_equal(last->objects, 2);
    assert_true(holds(*state, "tower", 1) && holds(*state, "tower/a", 1));
    assert_ok(RESTORE(*state, .scope = "tower"));
    assert_true(holds(*state, "tower/gone", 1));
    assert_true(holds(*state, "towers", 2) && holds(*state, "top", 2));
}

static void missing_variables_are_verified_before_any_appears(void **state)
{
    shoal_domain *other = fresh_domain(32 * MiB);

    for (uint64_t step = 1; step <= 2; step++) {
        fill(*state, "a", 20 * MiB, step);
        fill(*state, "z", 100, step);
        assert_ok(save_step(*state, step));
    }
    damage(2);
    assert_error(restore_with(other, NULL), SHOAL_ERR_CORRUPT, file_of(2));
    assert_true(!stats_of(other).objects && !stats_of(other).tensors);
    /* There is no room for a second copy. */
    assert_ok(RESTORE(other, .allow_older = true));
    assert_true(holds(other, "a", 1) && holds(other, "z", 1));
    assert_invariants(other);
    shoal_domain_close(other);
}

static void only_a_whole_restore_mends_a_tear(void **state)
{
    const shoal_restore_options partial[] = {*SHOAL_OPTIONS(restore, .scope = "a"),
                                             *SHOAL_OPTIONS(restore, .merge = true),
                                             *SHOAL_OPTIONS(restore, .weights_only = true)};

    fill(*state, "a", 100, 1);
    fill(*state, "b", 100, 1);
    assert_ok(save_step(*state, 1));
    assert_ok(restore_with(*state, partial));
    assert_ok(shoal_step_begin(*state, 2, NULL, 0));
    assert_ok(shoal_step_withdraw(*state));
    for (size_t i = 0; i < ARRAY_SIZE(partial); i++) {
        for (int again = 0; again < 2; again++) {
            assert_ok(restore_with(*state, &partial[i]));
            assert_int_equal(last->shared, again);
        }
        assert_error(save_step(*state, 2), SHOAL_ERR_TORN, "whole checkpoint");
    }
    assert_ok(restore_with(*state, NULL));
    assert_ok(save_step(*state, 2));
}

static void fault_while_restoring(void *unused)
{
    shoal_domain *domain = join_test_domain();
    char *middle = (char *)variable_view(domain, "b", NULL).data + MiB;

    (void)unused;
    assert_ok(mprotect(middle, (size_t)getpagesize(), PROT_READ));
    assert_error(restore_step(domain, 1), SHOAL_ERR_SYSTEM, "partly restored");
}

static void another_directory_must_mend_all_that_a_restore_left(void **state)
{
    const shoal_restore_options *again = SHOAL_OPTIONS(restore, .roll_back = true);

    fill(*state, "a", 100, 1);
    assert_ok(shoal_checkpoint_save(*state, sandbox_path("less"), 1, NULL, NULL));
    fill(*state, "b", 2 * MiB, 1);
    assert_ok(shoal_checkpoint_save(*state, sandbox_path("same"), 1, NULL, NULL));
    assert_ok(save_step(*state, 1));
    assert_ok(shoal_save_trim(*state));
    fill(*state, "unrelated", 100, 1);
    for (int deletes = 0; deletes < 2; deletes++) {
        child_join(child_start(fault_while_restoring, NULL));
        assert_error(shoal_checkpoint_restore(*state, sandbox_path("less"), 1, again, NULL),
                     SHOAL_ERR_TORN, "'b'");
        assert_status(shoal_step_begin(*state, 2, NULL, 0), SHOAL_ERR_TORN);
        if (deletes)
            assert_ok(shoal_domain_delete(*state, "b"));
        assert_ok(shoal_checkpoint_restore(*state, sandbox_path(deletes ? "less" : "same"), 1,
                                           again, NULL));
        assert_ok(shoal_step_begin(*state, 2, NULL, 0));
        assert_ok(shoal_step_end(*state));
    }
}

/* The snapshot takes one and private memory two; beside a kept one, the page cache takes all. */
static void large_data_is_verified_wherever_there_is_room(void **state)
{
    const char *const names[] = {"a", "b", "c"};

    for (int kept = 0; kept < 2; kept++) {
        for (size_t i = 0; i < ARRAY_SIZE(names); i++)
            fill(*state, names[i], 10 * MiB + i, i);
        assert_ok(
            shoal_checkpoint_save(*state, FOLDER, 1, SHOAL_OPTIONS(save, .in_place = true), NULL));
        assert_ok(shoal_save_prepare(*state, NULL, 11 * MiB));
        for (size_t i = 0; i < ARRAY_SIZE(names); i++)
            fill(*state, names[i], 10 * MiB + i, 9);
        if (kept)
            assert_ok(shoal_checkpoint_save(*state, NULL, 2, NULL, NULL));
        damage(1);
        assert_error(RESTORE(*state, .roll_back = true), SHOAL_ERR_CORRUPT, "'c'");
        assert_true(holds(*state, "a", 9) && holds(*state, "c", 9));
        damage(1);
        assert_ok(restore_step(*state, 1));
        assert_true(holds(*state, "a", 0) && holds(*state, "b", 1) && holds(*state, "c", 2));
    }
    assert_ok(shoal_checkpoint_restore(*state, NULL, 2, NULL, NULL));
    assert_true(holds(*state, "a", 9));
}

#define CALLERS 4

static void restore_and_count(void *real)
{
    shoal_domain *domain = join_test_domain();

    assert_ok(restore_with(domain, NULL));
    assert_that(last->step == 1 && holds(domain, "v", 1));
    *(turn_t *)real += !last->shared;
}

static void callers_share_one_restore(void **state)
{
    turn_t *real = shared_memory(sizeof(*real));
    pid_t callers[CALLERS];

    fill(*state, "v", 4 * MiB, 1);
    assert_ok(save_step(*state, 1));
    fill(*state, "v", 4 * MiB, 2);
    for (int i = 0; i < CALLERS; i++)
        callers[i] = child_start(restore_and_count, real);
    for (int i = 0; i < CALLERS; i++)
        child_join(callers[i]);
    assert_int_equal(*real, 1);

    /* A latecomer leaves the running job alone, even once that checkpoint has gone. */
    fill(*state, "v", 4 * MiB, 3);
    assert_ok(shoal_checkpoint_save(*state, FOLDER, 2, SHOAL_OPTIONS(save, .keep = 1), NULL));
    fill(*state, "v", 4 * MiB, 4);
    assert_ok(restore_with(*state, NULL));
    assert_true(last->shared && last->step == 1 && holds(*state, "v", 4));
    assert_ok(RESTORE(*state, .roll_back = true));
    assert_true(!last->shared && last->step == 2 && holds(*state, "v", 3));
}

static void come_late(void *unused)
{
    (void)unused;
    assert_error(restore_with(join_test_domain(), NULL), SHOAL_ERR_NOT_FOUND, "started without");
}

static void a_job_that_started_afresh_is_not_rolled_back_by_a_latecomer(void **state)
{
    assert_status(restore_with(*state, NULL), SHOAL_ERR_NOT_FOUND);
    assert_ok(shoal_step_begin(*state, 1, NULL, 0));
    assert_ok(shoal_step_end(*state));
    assert_ok(save_step(*state, 1));
    child_join(child_start(come_late, NULL));

    /* A restore calls off a save that is still waiting, and winds the participants back. */
    assert_ok(shoal_step_begin(*state, 7, NULL, 0));
    assert_ok(shoal_step_end(*state));
    assert_ok(shoal_save_start(*state, FOLDER, 50, NULL, NULL));
    assert_ok(restore_with(*state, NULL));
    assert_ok(save_step(*state, 1));
    assert_int_equal(count_files(), 1);
}

static void start_from_pretrained(void *unused)
{
    shoal_domain *domain = join_test_domain();

    (void)unused;
    assert_status(shoal_checkpoint_restore(domain, "empty", SHOAL_NEWEST, NULL, NULL),
                  SHOAL_ERR_NOT_FOUND);
    assert_ok(restore_with(domain, NULL));
    assert_that(last->shared && holds(domain, "v", 2));
    shoal_domain_close(domain);
}

static void a_restore_that_finds_nothing_hides_no_other(void **state)
{
    fill(*state, "v", 100, 1);
    assert_ok(save_step(*state, 1));
    assert_ok(restore_with(*state, NULL));
    fill(*state, "v", 100, 2);
    assert_status(shoal_checkpoint_restore(*state, FOLDER, 99, NULL, NULL), SHOAL_ERR_NOT_FOUND);
    /* More workers than the journal has entries. */
    for (int i = 0; i < 20; i++)
        child_join(child_start(start_from_pretrained, NULL));
}

static void a_save_that_a_failed_restore_called_off_is_reported(void **state)
{
    assert_ok(shoal_step_begin(*state, 1, NULL, 0));
    assert_ok(shoal_step_end(*state));
    assert_ok(shoal_save_start(*state, FOLDER, 50, NULL, NULL));
    assert_status(restore_step(*state, 99), SHOAL_ERR_NOT_FOUND);
    assert_error(shoal_save_flush(*state, PATIENCE), SHOAL_CANCELLED, "step 50");
    assert_ok(shoal_save_flush(*state, PATIENCE));
}

#define ROWS 1001
#define WIDTH 601
#define ELEMENTS ((size_t)ROWS * WIDTH)

static shoal_variable *open_matrix(shoal_domain *domain, shoal_partitioner partitioner,
                                   shoal_optimizer_kind optimizer)
{
    shoal_variable *variable = NULL;

    assert_ok(shoal_variable_open(domain, "matrix",
                                  SHOAL_OPTIONS(variable, .ndim = 2, .shape = {ROWS, WIDTH},
                                                .partitioner = partitioner,
                                                .optimizer = {.kind = optimizer}),
                                  &variable));
    return variable;
}

/* The result depends on the weights, the slots, the rate and the count of updates. */
static void update_and_read(shoal_variable *variable, float *values)
{
    for (size_t i = 0; i < ELEMENTS; i++)
        values[i] = (float)noise(1, i) / 256;
    assert_ok(shoal_variable_apply(variable, values, ELEMENTS, 0));
    assert_ok(shoal_variable_read(variable, 0, ELEMENTS, values));
}

static void training_goes_on_alike_in_any_shards(void **state)
{
    static const shoal_partitioner ways[] = {
        {0},
        {.kind = SHOAL_PARTITION_FIXED, .shards = 3},
        {.kind = SHOAL_PARTITION_FIXED, .shards = 7, .by_mod = true},
        {.kind = SHOAL_PARTITION_FIXED, .shards = 2, .axis = 1},
    };
    static float expected[ELEMENTS], got[ELEMENTS];
    shoal_variable_info info = {.size = sizeof(info)};

    for (size_t i = 0; i < 2 * ARRAY_SIZE(ways); i++) {
        shoal_partitioner from = ways[i / 2];
        shoal_variable *variable = open_matrix(*state, from, SHOAL_ADAM_ASYNC);

        assert_ok(shoal_variable_set_learning_rate(variable, 0.25));
        update_and_read(variable, expected);
        assert_ok(
            shoal_checkpoint_save(*state, FOLDER, 1, SHOAL_OPTIONS(save, .in_place = i % 2), NULL));
        update_and_read(variable, expected);
        for (int missing = 0; missing < 2; missing++) {
            shoal_variable_close(variable);
            assert_ok(shoal_domain_delete(*state, "matrix"));
            if (!missing)
                shoal_variable_close(open_matrix(
                    *state, ways[(i / 2 + 1 + i % 2) % ARRAY_SIZE(ways)], SHOAL_ADAM_ASYNC));
            assert_ok(restore_step(*state, 1));
            assert_ok(shoal_variable_open(*state, "matrix", NULL, &variable));
            update_and_read(variable, got);
            assert_that(!memcmp((void *)got, (void *)expected, sizeof(got)));
        }
        assert_ok(shoal_variable_describe(variable, &info));
        assert_true(info.partitioner.shards == from.shards && info.partitioner.axis == from.axis &&
                    info.partitioner.by_mod == from.by_mod);
        shoal_variable_close(variable);
        assert_ok(shoal_domain_delete(*state, "matrix"));
    }
    shoal_variable_close(open_matrix(*state, ways[0], SHOAL_ADAGRAD));
    assert_error(restore_step(*state, 1), SHOAL_ERR_MISMATCH, "weights_only");
    assert_ok(RESTORE(*state, .weights_only = true));
}

static void every_optimizer_survives(void **state)
{
    for (shoal_optimizer_kind kind = SHOAL_SGD; kind <= SHOAL_GROUP_FTRL; kind++) {
        shoal_variable_info before = {.size = sizeof(before)}, after = before;
        const float gradient[6] = {1, 2, 3, 4, 5, 6};
        shoal_variable *variable;

        assert_ok(shoal_variable_open(
            *state, "v",
            SHOAL_OPTIONS(variable, .ndim = 2, .shape = {2, 3}, .optimizer = {.kind = kind}),
            &variable));
        assert_ok(shoal_variable_apply(variable, gradient, 6, 0));
        assert_ok(shoal_variable_set_learning_rate(variable, kind < SHOAL_FTRL ? 0 : 0.5));
        assert_ok(shoal_variable_describe(variable, &before));
        assert_ok(save_step(*state, 1));
        shoal_variable_close(variable);
        assert_ok(shoal_domain_delete(*state, "v"));
        assert_ok(restore_step(*state, 1));
        assert_ok(shoal_variable_open(*state, "v", NULL, &variable));
        assert_ok(shoal_variable_describe(variable, &after));
        assert_true(after.optimizer.kind == kind && after.updates == 1);
        assert_memory_equal(&after.optimizer.learning_rate, &before.optimizer.learning_rate,
                            sizeof(shoal_optimizer) - offsetof(shoal_optimizer, learning_rate));
        shoal_variable_close(variable);
        assert_ok(shoal_domain_delete(*state, "v"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(damage_changes_nothing_and_is_passed_over_only_if_allowed),
        domain_test(a_kept_snapshot_spares_the_disk),
        domain_test(the_callers_own_tensors_come_back),
        domain_test(a_restore_can_be_partial),
        domain_test(missing_variables_are_verified_before_any_appears),
        domain_test(large_data_is_verified_wherever_there_is_room),
        domain_test(only_a_whole_restore_mends_a_tear),
        domain_test(another_directory_must_mend_all_that_a_restore_left),
        domain_test(callers_share_one_restore),
        domain_test(a_job_that_started_afresh_is_not_rolled_back_by_a_latecomer),
        domain_test(a_restore_that_finds_nothing_hides_no_other),
        domain_test(a_save_that_a_failed_restore_called_off_is_reported),
        domain_test(training_goes_on_alike_in_any_shards),
        domain_test(every_optimizer_survives),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
