/* A save while it is being written. A test holds it there by having the directory's lock. */
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "tests/ipc/checkpoint/fixture.h"

#define BRIEFLY SHOAL_MILLISECONDS(2)

static _Noreturn void hold_directory(void *turn)
{
    struct draft draft;

    assert_ok(draft_open(&draft, FOLDER, PATIENCE));
    turn_pass(turn, 1);
    child_park();
}

static pid_t start_and_await(void (*body)(void *))
{
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(body, turn);

    turn_await(turn, 1);
    return child;
}

static void training_goes_on_while_the_snapshot_is_written(void **state)
{
    shoal_save_result result = {.size = sizeof(result)};
    pid_t holder = start_and_await(hold_directory);
    shoal_save *save;

    fill(*state, "v", 5 * MiB, 1);
    assert_ok(shoal_save_start(*state, FOLDER, 1, NULL, &save));
    assert_ok(shoal_step_begin(*state, 2, NULL, 0));
    fill(*state, "v", 5 * MiB, 2);
    assert_ok(shoal_step_end(*state));
    assert_status(shoal_save_wait(save, 0, &result), SHOAL_TIMED_OUT);
    assert_int_equal(result.phase, SHOAL_SAVE_WRITING);
    assert_true(result.bytes == 5 * MiB && !result.bytes_written && result.stall_ns);
    assert_status(shoal_save_flush(*state, BRIEFLY), SHOAL_TIMED_OUT);
    assert_status(shoal_save_trim(*state), SHOAL_ERR_BUSY);
    assert_status(
        shoal_save_start(*state, FOLDER, 2, SHOAL_OPTIONS(save, .skip_if_busy = true), NULL),
        SHOAL_ERR_BUSY);
    assert_status(
        shoal_save_start(*state, FOLDER, 2, SHOAL_OPTIONS(save, .timeout = BRIEFLY), NULL),
        SHOAL_TIMED_OUT);

    child_kill(holder);
    assert_ok(shoal_save_wait(save, PATIENCE, &result));
    assert_true(result.phase == SHOAL_SAVE_DONE && result.bytes_written == 5 * MiB);
    assert_ok(restore_step(*state, 1));
    assert_true(holds(*state, "v", 1));
    /* The outcome outlasts its entry in the journal. */
    for (uint64_t step = 0; step < 40; step++)
        assert_ok(shoal_checkpoint_save(*state, NULL, 1, NULL, NULL));
    assert_ok(shoal_save_wait(save, 0, NULL));
    shoal_save_close(save);
}

static void writers_wait_at_the_fence_of_a_save_in_place(void **state)
{
    const shoal_save_options *options =
        SHOAL_OPTIONS(save, .in_place = true, .scope = "in", .timeout = PATIENCE);
    pid_t holder = start_and_await(hold_directory);
    shoal_variable *outside;
    uint64_t used;

    fill(*state, "in/v", 40 * MiB, 1);
    fill(*state, "outside", 8, 1);
    assert_ok(shoal_variable_open(*state, "outside", NULL, &outside));
    used = stats_of(*state).used_bytes;
    assert_ok(shoal_save_start(*state, FOLDER, 1, options, NULL));
    assert_int_equal(stats_of(*state).used_bytes, used);
    assert_status(shoal_step_begin(*state, 2, NULL, BRIEFLY), SHOAL_TIMED_OUT);
    assert_ok(shoal_step_begin(*state, 2, SHOAL_OPTIONS(step, .fenced = true), 0));
    assert_ok(shoal_variable_write(outside, 0, 8, "12345678"));
    assert_ok(shoal_save_fence(*state, "outside", 0));
    assert_status(shoal_save_fence(*state, "in/v", BRIEFLY), SHOAL_TIMED_OUT);
    assert_status(shoal_save_fence(*state, NULL, 0), SHOAL_TIMED_OUT);

    child_kill(holder);
    assert_ok(shoal_save_fence(*state, "in/v", PATIENCE));
    fill(*state, "in/v", 40 * MiB, 2);
    assert_ok(shoal_step_end(*state));
    assert_ok(shoal_save_flush(*state, PATIENCE));
    assert_ok(restore_step(*state, 1));
    assert_true(holds(*state, "in/v", 1));
    assert_memory_equal(variable_view(*state, "outside", NULL).data, "12345678", 8);
    shoal_variable_close(outside);
}

static void a_full_domain_saves_in_place(void **state)
{
    shoal_save_result result = {.size = sizeof(result)};
    shoal_domain *small = fresh_domain(32 * MiB);
    uint64_t mine = 77;
    shoal_named_tensor tensor = {"mine", {&mine, 8, SHOAL_UINT64, 0, {0}}};
    shoal_restored *restored;
    shoal_save *save;

    fill(small, "v", 20 * MiB, 1);
    assert_ok(shoal_save_start(small, FOLDER, 1,
                               SHOAL_OPTIONS(save, .tensors = &tensor, .tensor_count = 1), &save));
    mine = 0;
    fill(small, "v", 20 * MiB, 2);
    assert_ok(shoal_save_wait(save, PATIENCE, &result));
    assert_true(result.in_place);
    assert_status(shoal_checkpoint_save(small, NULL, 2, NULL, NULL), SHOAL_ERR_NO_MEMORY);
    shoal_save_close(save);
    shoal_domain_close(small);
    assert_ok(shoal_checkpoint_restore(*state, FOLDER, 1, NULL, &restored));
    assert_true(holds(*state, "v", 1) && *(uint64_t *)restored->tensors[0].info.data == 77);
    shoal_restored_free(restored);
}

static void a_save_that_gets_no_cut_leaves_the_only_checkpoint(void **state)
{
    uint64_t mine = 1;
    shoal_named_tensor tensor = {"mine", {&mine, 8, SHOAL_UINT64, 0, {0}}};
    const shoal_save_options *options = SHOAL_OPTIONS(save, .tensors = &tensor, .tensor_count = 1);
    shoal_restored *restored;

    assert_ok(shoal_checkpoint_save(*state, NULL, 1, options, NULL));
    /* The first is given up half done, as by a death. */
    for (int ends = 0; ends < 2; ends++) {
        assert_ok(shoal_step_begin(*state, 2, NULL, 0));
        mine = 2;
        assert_ok(shoal_save_start(*state, NULL, 2, options, NULL));
        mine = 3;
        assert_ok(ends ? shoal_step_end(*state) : shoal_step_withdraw(*state));
        assert_status(shoal_save_flush(*state, PATIENCE), ends ? SHOAL_OK : SHOAL_ERR_TORN);
        assert_ok(shoal_checkpoint_restore(*state, NULL, SHOAL_NEWEST,
                                           SHOAL_OPTIONS(restore, .roll_back = true), &restored));
        assert_int_equal(*(uint64_t *)restored->tensors[0].info.data, 1 + ends);
        shoal_restored_free(restored);
    }
}

static void a_failure_in_the_background_is_told_once(void **state)
{
    shoal_save *save;

    assert_error(shoal_save_prepare(*state, "/proc/self", 0), SHOAL_ERR_NOT_FOUND,
                 "cannot save in");
    assert_ok(shoal_save_start(*state, "/proc/self", 1, NULL, NULL));
    assert_error(save_step(*state, 2), SHOAL_ERR_NOT_FOUND, "an earlier save has failed");
    assert_non_null(strstr(shoal_last_error(), "step 1 in '/proc/"));
    assert_ok(save_step(*state, 2));

    assert_ok(shoal_save_start(*state, "/proc/self", 3, NULL, &save));
    assert_error(shoal_save_flush(*state, PATIENCE), SHOAL_ERR_NOT_FOUND, "step 3");
    assert_ok(shoal_save_flush(*state, PATIENCE));
    assert_ok(save_step(*state, 4));
    assert_error(shoal_save_wait(save, 0, NULL), SHOAL_ERR_NOT_FOUND, "step 3");
    shoal_save_close(save);
}

static bool saver_works_in_place;

static _Noreturn void save_and_park(void *turn)
{
    assert_ok(shoal_save_start(join_test_domain(), FOLDER, 2,
                               SHOAL_OPTIONS(save, .in_place = saver_works_in_place,
                                             .keep_in_memory = !saver_works_in_place),
                               NULL));
    turn_pass(turn, 1);
    child_park();
}

static void a_killed_saver_is_reported(void **state)
{
    shoal_restored *restored;
    shoal_save *save;
    pid_t holder, saver;

    fill(*state, "v", 100, 1);
    assert_ok(save_step(*state, 1));
    holder = start_and_await(hold_directory);
    saver_works_in_place = true;
    child_kill(start_and_await(save_and_park));
    assert_ok(shoal_save_fence(*state, "v", PATIENCE));
    assert_error(save_step(*state, 3), SHOAL_ERR_PEER_DIED, "died before");

    fill(*state, "v", 100, 2);
    saver_works_in_place = false;
    saver = start_and_await(save_and_park);
    assert_ok(shoal_save_start(*state, FOLDER, 2, NULL, &save));
    child_kill(saver);
    child_kill(holder);
    assert_status(shoal_save_wait(save, PATIENCE, NULL), SHOAL_ERR_PEER_DIED);
    shoal_save_close(save);

    /* Its snapshot outlives it, and is newer than the disk. */
    fill(*state, "v", 100, 3);
    assert_ok(shoal_checkpoint_restore(*state, FOLDER, SHOAL_NEWEST, NULL, &restored));
    assert_true(restored->from_memory && restored->step == 2 && holds(*state, "v", 2));
    shoal_restored_free(restored);
    assert_ok(save_step(*state, 3));
}

static void closing_the_domain_finishes_the_save(void **state)
{
    shoal_domain *other = fresh_domain(64 * MiB);
    shoal_save *save;

    fill(other, "v", 8 * MiB, 1);
    assert_ok(shoal_step_begin(other, 1, NULL, 0));
    assert_ok(shoal_step_end(other));
    assert_ok(shoal_save_start(other, FOLDER, 1, NULL, NULL));
    shoal_domain_close(other);
    assert_ok(restore_step(*state, 1));
    assert_true(holds(*state, "v", 1));

    other = fresh_domain(64 * MiB);
    assert_ok(shoal_step_begin(other, 1, NULL, 0));
    assert_ok(shoal_step_end(other));
    assert_ok(shoal_save_start(other, FOLDER, 9, NULL, &save));
    shoal_domain_close(other);
    assert_status(shoal_save_wait(save, 0, NULL), SHOAL_CANCELLED);
    shoal_save_close(save);
    assert_int_equal(count_files(), 1);
}

static void an_outgrown_snapshot_is_given_back(void **state)
{
    uint64_t mine = 77;
    shoal_named_tensor tensor = {"mine", {&mine, 8, SHOAL_UINT64, 0, {0}}};
    const shoal_save_options *options = SHOAL_OPTIONS(save, .tensors = &tensor, .tensor_count = 1);
    shoal_domain *tight = fresh_domain(64 * MiB);

    (void)state;
    /* At the end there is room for the new snapshot, but not for the old one beside it. */
    for (uint64_t step = 1; step <= 3; step++) {
        shoal_restored *restored;

        fill(tight, (char[]){(char)('a' + step), 0}, 8 * MiB, step);
        assert_ok(shoal_checkpoint_save(tight, NULL, step, options, NULL));
        assert_in_range(stats_of(tight).used_bytes, 16 * step * MiB, (16 * step + 6) * MiB);
        assert_ok(shoal_checkpoint_restore(tight, NULL, step, NULL, &restored));
        assert_int_equal(*(uint64_t *)restored->tensors[0].info.data, 77);
        shoal_restored_free(restored);
    }
    assert_invariants(tight);
    shoal_domain_close(tight);
}

static turn_t *signals;

static void count_signal(int number)
{
    (void)number;
    ++*signals;
}

static void save_under_signals(void *unused)
{
    shoal_domain *domain = join_test_domain();

    (void)unused;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    assert_ok(save_step(domain, 2));
}

static void a_signal_does_not_end_a_save_that_waits_for_another(void **state)
{
    pid_t holder = start_and_await(hold_directory), saver;

    signals = shared_memory(sizeof(*signals));
    assert_ok(shoal_save_start(*state, FOLDER, 1, NULL, NULL));
    saver = child_start(save_under_signals, NULL);
    turn_await(signals, 20);
    child_kill(holder);
    child_join(saver);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_save_that_gets_no_cut_leaves_the_only_checkpoint),
        domain_test(training_goes_on_while_the_snapshot_is_written),
        domain_test(writers_wait_at_the_fence_of_a_save_in_place),
        domain_test(a_full_domain_saves_in_place),
        domain_test(an_outgrown_snapshot_is_given_back),
        domain_test(a_signal_does_not_end_a_save_that_waits_for_another),
        domain_test(a_failure_in_the_background_is_told_once),
        domain_test(a_killed_saver_is_reported),
        domain_test(closing_the_domain_finishes_the_save),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
