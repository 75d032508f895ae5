/* Chains of deltas, retention, and jobs that share a directory. */
#include <errno.h>
#include <limits.h>
#include <sys/syscall.h>

#include "tests/ipc/checkpoint/file/fixture.h"
#include "tests/support/confine.h"

static int try_delta(uint64_t step, struct checkpoint_ref base)
{
    return write_sample(FOLDER, (struct sample){.request = {.step = step, .base = base}}, NULL);
}

static void only_checkpoints_are_listed_or_touched(void **state)
{
    const char *const others[] = {"saved/step-notes.txt", "saved/step-7.safetensors",
                                  "saved/base-model.safetensors", "saved/.shoal-draft-mine"};
    uint64_t steps[2];
    size_t count;

    (void)state;
    assert_error(shoal_checkpoint_list(FOLDER, 0, NULL, &count), SHOAL_ERR_NOT_FOUND,
                 "no such directory");
    assert_ok(mkdir(FOLDER, 0700));
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        write_file(sandbox_path(others[i]), "", 0);
    assert_error(check_step(SHOAL_NEWEST), SHOAL_ERR_NOT_FOUND, "there is none");
    save(9, 1);
    save(SHOAL_MAX_STEP, 2);
    save(0, 3);
    assert_ok(shoal_checkpoint_list(FOLDER, 2, steps, &count));
    assert_that(count == 3 && steps[0] == SHOAL_MAX_STEP && steps[1] == 9);
    assert_error(check_step(8), SHOAL_ERR_NOT_FOUND, "step 8");
    assert_error(try_delta(SHOAL_MAX_STEP + 1, (struct checkpoint_ref){0}), SHOAL_ERR_INVALID,
                 "at most");
    save(10, 4, .keep = 1, .remove_later = true);
    assert_census(" 10:4 ");
    assert_int_equal(count_entries(FOLDER), 1 + ARRAY_SIZE(others));
}

static void a_chain_is_bounded(void **state)
{
    struct checkpoint_ref last = save(0, 0);

    (void)state;
    assert_false(checkpoint_can_extend(FOLDER, last, 0, 0));
    assert_error(try_delta(0, last), SHOAL_ERR_STALE, "higher than its base's");
    for (uint32_t files = 1; files < SHOAL_MAX_CHAIN; files++) {
        assert_false(checkpoint_can_extend(FOLDER, last, files, files));
        assert_true(checkpoint_can_extend(FOLDER, last, files, files + 1));
        last = save(files, 0, .base = last, .keep = 1);
    }
    assert_false(checkpoint_can_extend(FOLDER, last, 99, 0));
    assert_error(try_delta(99, last), SHOAL_ERR_STALE, "already has 32 files");
    assert_ok(check_step(SHOAL_NEWEST));
    assert_int_equal(count_entries(FOLDER), SHOAL_MAX_CHAIN);
}

static void retention_keeps_the_bases_that_are_needed(void **state)
{
    struct checkpoint_ref last;

    (void)state;
    last = save(1, 1, .keep = 2);
    last = save(2, 2, .keep = 2, .base = last);
    save(3, 3, .keep = 2, .base = last);
    last = save(4, 4, .keep = 2);
    assert_census(" 4:4 3:321 2:21 1:1 ");
    save(5, 5, .keep = 2, .base = last);
    assert_census(" 5:54 4:4 ");
    save(6, 6, .keep = 1, .base = last);
    assert_census(" 6:64 4:4 ");
    assert_int_equal(count_entries(FOLDER), 2);
}

static void replace_a_base(void *without_links)
{
    struct checkpoint_ref first = save(1, 1), second = save(2, 2, .base = first);

    if (without_links)
        confine_refuse(SYS_linkat, EPERM);
    save(1, 7, .keep = 1);
    assert_that(!strcmp(take_census(FOLDER).text, " 2:21 1:7 "));
    save(3, 3, .base = second, .keep = 1);
    assert_that(!strcmp(take_census(FOLDER).text, " 3:321 2:21 "));
    assert_that(count_entries(FOLDER) == 3);
    save(4, 4, .keep = 1);
    assert_that(count_entries(FOLDER) == 1);
    assert_ok(unlink(file_of(4)));
}

static void a_base_outlives_the_replacing_of_its_step(void **state)
{
    child_join(child_start(replace_a_base, NULL));
    child_join(child_start(replace_a_base, &state));
}

static void another_save_of_its_step_is_not_the_base(void **state)
{
    struct checkpoint_ref first = save(1, 1), again = save(1, 2);

    (void)state;
    assert_false(checkpoint_can_extend(FOLDER, first, 2, 0));
    assert_error(try_delta(2, first), SHOAL_ERR_STALE, "is missing");
    first = save(2, 3, .base = again);
    assert_ok(write_sample(sandbox_path("other"), (struct sample){.request.step = 1}, NULL));
    assert_ok(rename(sandbox_path("other/step-0000000001.safetensors"), file_of(1)));
    assert_error(check_step(2), SHOAL_ERR_CORRUPT, "of step 1, is missing");
    assert_false(checkpoint_can_extend(FOLDER, first, 3, 0));
}

static void a_second_name_that_is_not_needed_goes(void **state)
{
    struct checkpoint_ref first = save(1, 1), second = save(2, 2, .base = first);
    char spare[64];

    (void)state;
    sprintf(spare, "saved/%s", base_file_name(first.id).text);
    assert_ok(link(file_of(1), sandbox_path(spare)));
    save(3, 3, .base = second);
    assert_census(" 3:321 2:21 1:1 ");
    assert_int_equal(count_entries(FOLDER), 3);
}

static void later_steps_go_only_when_asked(void **state)
{
    struct checkpoint_ref first = save(1, 1);
    struct sample sample = {.request = {.step = 3, .keep = 1}, .seed = 3};
    struct write_result result = {0};

    (void)state;
    save(2, 2);
    save(9, 9, .base = save(8, 8, .base = first));
    assert_ok(write_sample(FOLDER, sample, &result));
    assert_int_equal(result.later, 2);
    assert_census(" 9:981 8:81 3:3 1:1 ");
    sample.request.remove_later = true;
    assert_ok(write_sample(FOLDER, sample, &result));
    assert_int_equal(result.later, 0);
    assert_census(" 3:3 ");
}

static void a_damaged_header_is_not_one_of_those_kept(void **state)
{
    (void)state;
    save(1, 1);
    save(2, 2);
    save(3, 3);
    flip_bit(file_of(3), 100, 0);
    save(4, 4, .keep = 2);
    assert_that(seeds_at(FOLDER, 2) == 2 && count_entries(FOLDER) == 3);
    save(5, 5, .keep = 2);
    assert_census(" 5:5 4:4 ");
}

/* Another job, which saves ever higher steps, as deltas where it can. */
struct job {
    turn_t saves;
    uint64_t seed;
};

#define SAVES 60

static void save_often(void *argument)
{
    struct checkpoint_ref last = {0};
    struct job *job = argument;

    while (job->saves < SAVES) {
        struct sample sample = {.request = {.step = (uint64_t)job->saves, .keep = 1},
                                .seed = job->seed};
        struct write_result result = {0};
        int rc;

        if (checkpoint_can_extend(FOLDER, last, sample.request.step, 4))
            sample.request.base = last;
        if ((rc = write_sample(FOLDER, sample, &result)) == SHOAL_ERR_STALE)
            continue;
        assert_ok(rc);
        last = result.saved;
        job->saves++;
    }
}

static void two_jobs_and_a_reader_share_a_directory(void **state)
{
    struct job *jobs = shared_memory(2 * sizeof(*jobs));
    pid_t savers[2];

    (void)state;
    for (int i = 0; i < 2; i++) {
        jobs[i].seed = (uint64_t)i + 1;
        savers[i] = child_start(save_often, &jobs[i]);
    }
    for (int saves = 1; saves <= SAVES; saves++) {
        turn_await(&jobs[0].saves, saves);
        for (int look = 0; look < 10; look++) {
            uint64_t seeds = seeds_at(FOLDER, SHOAL_NEWEST);

            /* A chain is all one job's. */
            for (uint64_t rest = seeds; rest; rest /= 10)
                assert_int_equal(rest % 10, seeds % 10);
        }
    }
    for (int i = 0; i < 2; i++)
        child_join(savers[i]);
    assert_non_null(strstr(take_census(FOLDER).text, " 59:"));
    assert_in_range(count_entries(FOLDER), 1, 4);
}

/* Its child, like a data loader's worker, outlives it. */
static void begin_a_draft_and_fork(void *turn)
{
    struct draft draft;

    assert_ok(draft_open(&draft, FOLDER, 0));
    if (!fork()) {
        turn_pass(turn, 1);
        turn_await(turn, 2);
        _exit(0);
    }
    child_park();
}

static void a_save_waits_for_a_live_saver_only(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t other = child_start(begin_a_draft_and_fork, turn);
    struct draft draft;

    (void)state;
    turn_await(turn, 1);
    assert_error(draft_open(&draft, FOLDER, SHOAL_MILLISECONDS(20)), SHOAL_TIMED_OUT,
                 "another save");
    draft_close(&draft);
    assert_int_equal(count_entries(FOLDER), 1);
    child_kill(other);
    assert_ok(draft_open(&draft, FOLDER, PATIENCE / 4));
    draft_close(&draft);
    assert_int_equal(count_entries(FOLDER), 0);
    turn_pass(turn, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(only_checkpoints_are_listed_or_touched),
        sandbox_test(a_chain_is_bounded),
        sandbox_test(retention_keeps_the_bases_that_are_needed),
        sandbox_test(a_base_outlives_the_replacing_of_its_step),
        sandbox_test(another_save_of_its_step_is_not_the_base),
        sandbox_test(a_second_name_that_is_not_needed_goes),
        sandbox_test(later_steps_go_only_when_asked),
        sandbox_test(a_damaged_header_is_not_one_of_those_kept),
        sandbox_test(two_jobs_and_a_reader_share_a_directory),
        sandbox_test(a_save_waits_for_a_live_saver_only),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
