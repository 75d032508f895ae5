/* What goes into a checkpoint comes out again. */
#include <unistd.h>

#include "tests/ipc/checkpoint/fixture.h"

static shoal_checkpoint_info info_of(shoal_checkpoint *checkpoint)
{
    shoal_checkpoint_info info = {.size = sizeof(info)};

    assert_ok(shoal_checkpoint_describe(checkpoint, &info));
    return info;
}

static void add_every_dtype(shoal_domain *domain)
{
    for (shoal_dtype dtype = SHOAL_BOOL; dtype <= SHOAL_FLOAT8_E5M2; dtype++)
        fill_view(
            variable_view(domain, shoal_dtype_name(dtype),
                          SHOAL_OPTIONS(variable, .dtype = dtype, .ndim = 2, .shape = {3, 7})),
            dtype);
}

static void every_dtype_and_shape_is_created_again(void **state)
{
    const shoal_variable_options *shapes[] = {
        SHOAL_OPTIONS(variable, .ndim = SHOAL_SCALAR),
        SHOAL_OPTIONS(variable, .ndim = 2, .shape = {5, 0}),
        SHOAL_OPTIONS(variable, .ndim = 8, .shape = {1, 2, 1, 3, 1, 2, 1, 5}),
        SHOAL_OPTIONS(variable, .dtype = SHOAL_INT8, .ndim = 1, .shape = {37 * MiB + 1}),
    };
    const char *names[] = {"scalar", "empty", "deep", "more than the staging buffers"};
    shoal_domain *other = fresh_domain(128 * MiB);

    add_every_dtype(*state);
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
        fill_view(variable_view(*state, names[i], shapes[i]), i);
    assert_ok(save_step(*state, 1));
    assert_ok(restore_step(other, SHOAL_NEWEST));
    assert_int_equal(stats_of(other).objects, stats_of(*state).objects - 1) /* the snapshot */;
    for (shoal_dtype dtype = SHOAL_BOOL; dtype <= SHOAL_FLOAT8_E5M2; dtype++) {
        assert_int_equal(variable_view(other, shoal_dtype_name(dtype), NULL).dtype, dtype);
        assert_true(holds(other, shoal_dtype_name(dtype), dtype));
    }
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        variable_view(other, names[i], shapes[i]);
        assert_true(holds(other, names[i], i));
    }
    assert_invariants(other);
    shoal_domain_close(other);
}

static void restore_writes_in_place_and_spares_the_rest(void **state)
{
    const shoal_variable_options *unsaved =
        SHOAL_OPTIONS(variable, .ndim = 1, .shape = {9}, .not_saved = true);
    shoal_save_result result = {.size = sizeof(result)};
    const void *before;

    fill(*state, "kept", 5000, 1);
    fill(*state, "deleted", 5000, 2);
    fill(*state, "unsaved later", 5000, 3);
    fill_view(variable_view(*state, "unsaved", unsaved), 4);
    before = variable_view(*state, "kept", NULL).data;
    assert_ok(shoal_checkpoint_save(*state, FOLDER, 1, NULL, &result));
    assert_int_equal(result.objects, 3);

    fill(*state, "kept", 5000, 11);
    assert_ok(shoal_domain_delete(*state, "deleted"));
    assert_ok(shoal_domain_delete(*state, "unsaved later"));
    fill_view(variable_view(*state, "unsaved later", unsaved), 13);
    fill_view(variable_view(*state, "unsaved", unsaved), 14);
    fill(*state, "new", 10, 15);
    assert_ok(restore_step(*state, 1));
    assert_ptr_equal(variable_view(*state, "kept", NULL).data, before);
    assert_true(holds(*state, "kept", 1) && holds(*state, "deleted", 2));
    assert_true(holds(*state, "unsaved later", 13) && holds(*state, "unsaved", 14));
    assert_true(holds(*state, "new", 15));
}

static void any_name_and_any_metadata_survive(void **state)
{
    char longest[SHOAL_MAX_NAME + 1] = "";
    const char *texts[] = {
        "__metadata__",   "%5F_metadata__", "\"quoted\\\"", "../../outside", "/", ".",
        "\xff\xfe",       "%FF%FE",         "权重",         "\xed\xa0\x80",  "%", "%00",
        "line\n\x01\x7f", "q#state",        "shoal.step",   longest,
    };
    shoal_metadata pairs[ARRAY_SIZE(texts) + 1] = {{"", ""}};
    shoal_domain *other = fresh_domain(64 * MiB);
    shoal_restored *restored;
    shoal_workqueue *queue;

    memset(longest, 0xc0, SHOAL_MAX_NAME);
    assert_ok(shoal_workqueue_open(*state, "q", SHOAL_OPTIONS(workqueue, .count = 1), &queue));
    shoal_workqueue_close(queue);
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        fill(*state, texts[i], 100, i);
        pairs[i + 1] = (shoal_metadata){texts[i], texts[ARRAY_SIZE(texts) - 1 - i]};
    }
    assert_ok(shoal_checkpoint_save(
        *state, FOLDER, 3,
        SHOAL_OPTIONS(save, .metadata = pairs, .metadata_count = ARRAY_SIZE(pairs)), NULL));
    assert_int_equal(count_files(), 1);
    assert_ok(shoal_checkpoint_restore(other, FOLDER, SHOAL_NEWEST, NULL, &restored));
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        assert_true(holds(other, texts[i], i));
    assert_int_equal(restored->step, 3);
    assert_int_equal(restored->metadata_count, ARRAY_SIZE(pairs));
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        assert_string_equal(restored->metadata[i].key, pairs[i].key);
        assert_string_equal(shoal_restored_metadata(restored, pairs[i].key), pairs[i].value);
    }
    assert_null(shoal_restored_metadata(restored, "absent"));
    shoal_restored_free(restored);
    shoal_domain_close(other);
}

static void many_variables_survive(void **state)
{
    shoal_domain *other = fresh_domain(64 * MiB);
    char name[16];

    for (size_t i = 0; i < 3000; i++) {
        sprintf(name, "v%zu", i);
        fill(*state, name, i, i);
    }
    assert_ok(save_step(*state, 1));
    assert_ok(restore_step(other, 1));
    for (size_t i = 0; i < 3000; i++) {
        sprintf(name, "v%zu", i);
        assert_true(holds(other, name, i));
    }
    shoal_domain_close(other);
}

static void the_newest_is_the_highest_step(void **state)
{
    const uint64_t steps[] = {9, SHOAL_MAX_STEP, 0, 10, 99999999999};
    shoal_checkpoint *checkpoint;

    assert_error(restore_step(*state, SHOAL_NEWEST), SHOAL_ERR_NOT_FOUND, "no such directory");
    assert_ok(mkdir(FOLDER, 0700));
    write_file(sandbox_path("saved/step-notes.txt"), "", 0);
    assert_error(restore_step(*state, SHOAL_NEWEST), SHOAL_ERR_NOT_FOUND, FOLDER);
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        fill(*state, "v", 64, i);
        assert_ok(save_step(*state, steps[i]));
    }
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        assert_ok(restore_step(*state, steps[i]));
        assert_true(holds(*state, "v", i));
    }
    assert_error(restore_step(*state, 11), SHOAL_ERR_NOT_FOUND, "step 11");
    assert_ok(shoal_checkpoint_open(FOLDER, SHOAL_NEWEST, &checkpoint));
    assert_int_equal(info_of(checkpoint).step, SHOAL_MAX_STEP);
    assert_string_equal(info_of(checkpoint).path, file_of(SHOAL_MAX_STEP));
    shoal_checkpoint_close(checkpoint);
}

static void saving_a_step_again_replaces_it(void **state)
{
    shoal_checkpoint *old;

    fill(*state, "v", 64, 1);
    assert_ok(save_step(*state, 5));
    assert_ok(shoal_checkpoint_open(FOLDER, 5, &old));
    fill(*state, "v", 64, 2);
    assert_ok(save_step(*state, 5));
    assert_int_equal(count_files(), 1);
    fill(*state, "v", 64, 3);
    assert_ok(restore_step(*state, 5));
    assert_true(holds(*state, "v", 2));
    assert_ok(shoal_checkpoint_verify(old));
    shoal_checkpoint_close(old);
}

static void keep_removes_only_older_checkpoints(void **state)
{
    const shoal_save_options *keep_two = SHOAL_OPTIONS(save, .keep = 2);

    assert_ok(save_step(*state, 100));
    write_file(sandbox_path("saved/step-1.safetensors"), "", 0);
    for (uint64_t step = 8; step <= 12; step++)
        assert_ok(shoal_checkpoint_save(*state, FOLDER, step, keep_two, NULL));
    assert_int_equal(count_files(), 4);
    assert_ok(access(sandbox_path("saved/step-1.safetensors"), F_OK));
    assert_ok(restore_step(*state, 11));
    assert_ok(restore_step(*state, 12));
    assert_ok(restore_step(*state, 100));
}

static void the_directory_is_made_with_its_parents(void **state)
{
    const char *deep = sandbox_path("a//b c/%s/");

    assert_ok(shoal_checkpoint_save(*state, deep, 1, NULL, NULL));
    assert_ok(shoal_checkpoint_restore(*state, deep, 1, NULL, NULL));
}

static void bad_arguments_are_refused_before_any_work(void **state)
{
    const shoal_metadata twice[] = {{"k", "1"}, {"k", "2"}}, half = {"k", NULL};
    char *text = calloc(1, SHOAL_MAX_METADATA + 1);
    shoal_metadata large = {"k", text};
    const struct {
        const shoal_save_options *options;
        int status;
        const char *words;
    } cases[] = {
        {SHOAL_OPTIONS(save, .metadata = twice, .metadata_count = 2), SHOAL_ERR_INVALID, "twice"},
        {SHOAL_OPTIONS(save, .metadata = &half, .metadata_count = 1), SHOAL_ERR_INVALID, "NULL"},
        {SHOAL_OPTIONS(save, .metadata_count = 1), SHOAL_ERR_INVALID, "NULL"},
        {SHOAL_OPTIONS(save, .metadata = &large, .metadata_count = 1), SHOAL_ERR_LIMIT, "1.0 MiB"},
    };

    assert_that(text);
    memset(text, 'x', SHOAL_MAX_METADATA);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_error(shoal_checkpoint_save(*state, FOLDER, 1, cases[i].options, NULL),
                     cases[i].status, cases[i].words);
    free(text);
    assert_status(save_step(*state, SHOAL_NEWEST), SHOAL_ERR_INVALID);
    assert_status(save_step(NULL, 1), SHOAL_ERR_INVALID);
    assert_status(shoal_checkpoint_save(*state, "", 1, NULL, NULL), SHOAL_ERR_INVALID);
    assert_int_equal(access(FOLDER, F_OK), -1);
    write_file(FOLDER, "", 0);
    assert_error(save_step(*state, 1), SHOAL_ERR_INVALID, "not a directory");
    assert_error(restore_step(*state, 1), SHOAL_ERR_INVALID, "not a directory");
}

#define QUEUE_SEED (UINT64_MAX - 5)

static shoal_workqueue *open_queue(shoal_domain *domain, uint64_t count)
{
    shoal_workqueue *queue = NULL;

    assert_ok(shoal_workqueue_open(domain, "work",
                                   SHOAL_OPTIONS(workqueue, .count = count, .num_epochs = 2,
                                                 .shuffle = true, .seed = QUEUE_SEED),
                                   &queue));
    return queue;
}

/* Positions 3 and 11 were left unacknowledged, and 13 was the next. */
static void assert_rest_of_queue(shoal_domain *domain)
{
    const uint64_t rest[] = {3, 11, 13, 14, 15, 16, 17, 18, 19};
    shoal_workqueue *queue = open_queue(domain, 10);
    shoal_lease lease;

    for (size_t i = 0; i < ARRAY_SIZE(rest); i++) {
        assert_ok(shoal_workqueue_take(queue, 0, &lease));
        assert_int_equal(lease.epoch * 10 + lease.position, rest[i]);
        assert_int_equal(lease.item,
                         shoal_workqueue_shuffle(QUEUE_SEED, rest[i] / 10, 10, rest[i] % 10));
        assert_ok(shoal_workqueue_ack(queue, &lease));
    }
    assert_status(shoal_workqueue_take(queue, 0, &lease), SHOAL_END);
    shoal_workqueue_close(queue);
}

static void a_queue_hands_out_what_was_unacknowledged(void **state)
{
    shoal_workqueue *queue = open_queue(*state, 10);
    shoal_domain *other = fresh_domain(64 * MiB);
    shoal_lease leases[13];

    for (size_t i = 0; i < ARRAY_SIZE(leases); i++) {
        assert_ok(shoal_workqueue_take(queue, 0, &leases[i]));
        if (i != 3 && i != 11)
            assert_ok(shoal_workqueue_ack(queue, &leases[i]));
    }
    assert_ok(save_step(*state, 1));
    assert_ok(shoal_workqueue_ack(queue, &leases[3]));
    assert_ok(restore_step(*state, 1));
    assert_status(shoal_workqueue_ack(queue, &leases[11]), SHOAL_ERR_STALE);
    assert_rest_of_queue(*state);
    assert_ok(restore_step(other, 1));
    assert_rest_of_queue(other);
    shoal_domain_close(other);
    shoal_workqueue_close(queue);
}

static _Noreturn void take_and_give_back(void *turn)
{
    shoal_workqueue *queue = open_queue(join_test_domain(), 10000);
    shoal_lease leases[3];

    for (int round = 0;; round++) {
        for (size_t i = 0; i < ARRAY_SIZE(leases); i++)
            assert_ok(shoal_workqueue_take(queue, 0, &leases[i]));
        /* Keeping one now and then moves the cursor on. */
        for (size_t i = round % 500 == 0 && round < 1000000; i < ARRAY_SIZE(leases); i++)
            assert_ok(shoal_workqueue_release(queue, &leases[i]));
        turn_pass(turn, 1);
    }
}

static void loaders_may_go_on_during_a_save(void **state)
{
    shoal_workqueue_info info = {.size = sizeof(info)};
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t loader = child_start(take_and_give_back, turn);
    shoal_domain *other = fresh_domain(64 * MiB);
    shoal_workqueue *restored = open_queue(other, 10000);

    turn_await(turn, 1);
    for (int i = 0; i < 50; i++) {
        assert_ok(save_step(*state, 1));
        assert_ok(restore_step(other, 1));
        assert_ok(shoal_workqueue_describe(restored, &info));
        assert_int_equal(info.waiting, 20000);
    }
    child_stop(loader); /* fails if it has not lasted */
    child_kill(loader);
    shoal_workqueue_close(restored);
    shoal_domain_close(other);
}

/* `other` has "a" and a "work" that does not fit the checkpoint. */
static void assert_misfit(shoal_domain *other, int status, const char *words)
{
    assert_error(restore_step(other, 1), status, words);
    assert_non_null(strstr(shoal_last_error(), file_of(1)));
    assert_true(holds(other, "a", 9));
    assert_int_equal(stats_of(other).objects, 2);
}

static void a_checkpoint_that_does_not_fit_changes_nothing(void **state)
{
    shoal_domain *other = fresh_domain(32 * MiB);

    fill(*state, "a", 100, 1);
    fill(*state, "b", 100, 2);
    fill(*state, "z", 40 * MiB, 3);
    shoal_workqueue_close(open_queue(*state, 10));
    assert_ok(save_step(*state, 1));
    fill(other, "a", 100, 9);

    shoal_workqueue_close(open_queue(other, 11));
    assert_misfit(other, SHOAL_ERR_MISMATCH, "'work'");
    assert_ok(shoal_domain_delete(other, "work"));
    fill(other, "work", 1, 0);
    assert_misfit(other, SHOAL_ERR_KIND, "'work'");
    assert_ok(shoal_domain_delete(other, "work"));
    fill(other, "b", 101, 0);
    assert_misfit(other, SHOAL_ERR_SHAPE, "'b' has shape [101], but the checkpoint asks for [100]");
    assert_ok(shoal_domain_delete(other, "b"));
    variable_view(other, "b", SHOAL_OPTIONS(variable, .ndim = 1, .shape = {100}));
    assert_misfit(other, SHOAL_ERR_DTYPE, "'b' is float32, but the checkpoint asks for uint8");
    assert_ok(shoal_domain_delete(other, "b"));
    shoal_workqueue_close(open_queue(other, 10));
    assert_misfit(other, SHOAL_ERR_NO_MEMORY, "variable 'z'");
    shoal_domain_close(other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(every_dtype_and_shape_is_created_again),
        domain_test(restore_writes_in_place_and_spares_the_rest),
        domain_test(any_name_and_any_metadata_survive),
        domain_test(many_variables_survive),
        domain_test(the_newest_is_the_highest_step),
        domain_test(saving_a_step_again_replaces_it),
        domain_test(keep_removes_only_older_checkpoints),
        domain_test(the_directory_is_made_with_its_parents),
        domain_test(bad_arguments_are_refused_before_any_work),
        domain_test(a_queue_hands_out_what_was_unacknowledged),
        domain_test(loaders_may_go_on_during_a_save),
        domain_test(a_checkpoint_that_does_not_fit_changes_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
