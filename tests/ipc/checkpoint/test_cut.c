/* Where a save cuts, and whom it holds, with real participants. */
#include <pthread.h>
#include <unistd.h>

#include "tests/ipc/checkpoint/fixture.h"

#define RANKS 3
#define WORDS (MiB / 8 + 3) /* of each rank's variable; together enough to be shared out */

struct team {
    turn_t started;
    _Atomic int ranks, joined;
    _Atomic uint64_t steps[RANKS];
    uint64_t save_every, last_step;
    bool lockstep, accept_torn;
};

static uint64_t *words_of(shoal_domain *domain, int rank)
{
    char name[32];

    snprintf(name, sizeof(name), "rank/%d", rank);
    return variable_view(
               domain, name,
               SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT64, .ndim = 1, .shape = {WORDS}))
        .data;
}

/* A step writes its number all over a variable. */
static void take_step(shoal_domain *domain, uint64_t *words, uint64_t step, shoal_group *group,
                      bool accept_torn)
{
    assert_ok(
        shoal_step_begin(domain, step, SHOAL_OPTIONS(step, .accept_torn = accept_torn), PATIENCE));
    for (size_t i = 0; i < WORDS; i += 509)
        words[i] = step;
    if (group)
        assert_ok(shoal_group_barrier(group, PATIENCE));
    words[WORDS - 1] = step;
    assert_ok(shoal_step_end(domain));
}

static uint64_t step_in(shoal_domain *domain, int rank)
{
    const uint64_t *words = words_of(domain, rank);

    for (size_t i = 0; i < WORDS; i += 509)
        assert_that(words[i] == words[WORDS - 1]);
    return words[0];
}

static void take_part(void *argument)
{
    struct team *team = argument;
    int rank = team->ranks++ % RANKS;
    shoal_domain *domain = join_test_domain();
    uint64_t *words = words_of(domain, rank);
    shoal_save_result result = {.size = sizeof(result)};
    shoal_group *group = NULL;
    shoal_save *save = NULL;

    if (team->lockstep)
        assert_ok(shoal_group_open(domain, "ranks", (uint32_t)rank, RANKS, NULL, &group));
    for (uint64_t step = 1; !team->last_step || step <= team->last_step; step++) {
        take_step(domain, words, step, group, team->accept_torn);
        team->steps[rank] = step;
        if (step == 1)
            team->started++;
        if (!team->save_every || step % team->save_every)
            continue;
        assert_ok(shoal_save_start(domain, FOLDER, step, NULL, &save));
        if (rank == 0 || step == team->last_step)
            assert_ok(shoal_save_wait(save, PATIENCE, &result));
        else
            shoal_save_wait(save, 0, &result);
        team->joined += result.joined;
        shoal_save_close(save);
    }
    shoal_group_close(group);
    shoal_domain_close(domain);
}

static struct team *start_team(struct team like, pid_t children[RANKS])
{
    struct team *team = shared_memory(sizeof(*team));

    *team = like;
    for (int i = 0; i < RANKS; i++)
        children[i] = child_start(take_part, team);
    turn_await(&team->started, RANKS);
    return team;
}

static void kill_team(const pid_t children[RANKS])
{
    for (int i = 0; i < RANKS; i++)
        child_stop(children[i]);
    for (int i = 0; i < RANKS; i++)
        child_kill(children[i]);
}

static shoal_domain *other; /* to restore into */

static void assert_all_at(uint64_t step)
{
    assert_ok(restore_step(other, step));
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(step_in(other, rank), step);
}

static void callers_of_one_step_join_one_save(void **state)
{
    pid_t children[RANKS];
    struct team *team =
        start_team((struct team){.lockstep = true, .save_every = 3, .last_step = 30}, children);

    for (int i = 0; i < RANKS; i++)
        child_join(children[i]);
    assert_int_equal(team->joined, 10 * (RANKS - 1));
    for (uint64_t step = 3; step <= 30; step += 3)
        assert_all_at(step);
    assert_ok(shoal_save_flush(*state, 0));
}

static void one_may_ask_ahead_of_time(void **state)
{
    pid_t children[RANKS];
    struct team *team = start_team((struct team){0}, children);
    shoal_save *save;
    uint64_t step = 0;

    for (int rank = 0; rank < RANKS; rank++)
        child_stop(children[rank]);
    for (int rank = 0; rank < RANKS; rank++)
        step = max_u64(step, team->steps[rank] + 20);
    assert_error(save_step(*state, 0), SHOAL_ERR_STALE, "has already begun step");
    assert_ok(shoal_save_start(*state, FOLDER, step, NULL, &save));
    for (int rank = 0; rank < RANKS; rank++)
        child_continue(children[rank]);
    assert_ok(shoal_save_wait(save, PATIENCE, NULL));
    shoal_save_close(save);
    kill_team(children);
    assert_all_at(step);
}

static uint64_t save_next(shoal_domain *domain, bool in_place)
{
    shoal_save_result result = {.size = sizeof(result)};

    assert_ok(shoal_checkpoint_save(
        domain, FOLDER, SHOAL_NEXT_BOUNDARY,
        SHOAL_OPTIONS(save, .keep = 1, .in_place = in_place, .timeout = PATIENCE), &result));
    assert_int_equal(result.in_place, in_place);
    return result.step;
}

static void ranks_in_lockstep_stop_at_the_same_boundary(void **state)
{
    pid_t children[RANKS];

    start_team((struct team){.lockstep = true}, children);
    for (int i = 0; i < 10; i++)
        assert_all_at(save_next(*state, i % 2));
    kill_team(children);
}

static void free_runners_stop_where_their_steps_end(void **state)
{
    pid_t children[RANKS];

    start_team((struct team){0}, children);
    for (int i = 0; i < 10; i++) {
        uint64_t step = save_next(*state, i % 2), highest = 0;

        assert_ok(restore_step(other, step));
        for (int rank = 0; rank < RANKS; rank++)
            highest = max_u64(highest, step_in(other, rank));
        assert_int_equal(highest, step);
    }
    kill_team(children);
}

static _Noreturn void only_help(void *started)
{
    shoal_domain *domain = join_test_domain();

    for (uint64_t step = 1;; step++) {
        assert_ok(
            shoal_step_begin(domain, step, SHOAL_OPTIONS(step, .accept_torn = true), PATIENCE));
        assert_ok(shoal_step_end(domain));
        turn_pass(started, 1);
    }
}

static void the_share_of_a_killed_helper_is_copied_again(void **state)
{
    shoal_save_result result = {.size = sizeof(result)};
    turn_t *started = shared_memory(sizeof(*started));
    uint64_t *words =
        variable_view(*state, "v",
                      SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT64, .ndim = 1, .shape = {8 * MiB}))
            .data;
    uint64_t seed = 1;

    for (uint64_t round = 1; round <= 10; round++) {
        shoal_save *save;
        pid_t helper;

        *started = 0;
        helper = child_start(only_help, started);
        turn_await(started, 1);
        for (size_t i = 0; i < 8 * MiB; i += 512)
            words[i] = round;
        assert_ok(shoal_save_start(*state, NULL, SHOAL_NEXT_BOUNDARY, NULL, &save));
        while (shoal_save_wait(save, 0, &result) && result.phase == SHOAL_SAVE_WAITING)
            usleep(50);
        usleep((useconds_t)random_below(&seed, 3000));
        child_kill(helper);
        assert_ok(shoal_save_wait(save, PATIENCE, NULL));
        shoal_save_close(save);
        assert_ok(shoal_checkpoint_restore(*state, NULL, SHOAL_NEWEST,
                                           SHOAL_OPTIONS(restore, .roll_back = true), NULL));
        for (size_t i = 0; i < 8 * MiB; i += 512)
            assert_that(words[i] == round);
    }
}

/* False if the helper was not stopped in the middle of a piece. */
static bool strand_helper(shoal_domain *domain, pid_t helper, uint64_t *seed)
{
    const shoal_save_options *hasty = SHOAL_OPTIONS(save, .timeout = SHOAL_MILLISECONDS(50));
    shoal_save_result result = {.size = sizeof(result)};
    shoal_save *save;
    bool stranded;

    assert_ok(shoal_save_start(domain, NULL, SHOAL_NEXT_BOUNDARY, hasty, &save));
    while (shoal_save_wait(save, 0, &result) && result.phase == SHOAL_SAVE_WAITING)
        usleep(50);
    usleep((useconds_t)random_below(seed, 3000));
    child_stop(helper);
    stranded = shoal_save_wait(save, PATIENCE, NULL) && strstr(shoal_last_error(), "its share");
    shoal_save_close(save);
    return stranded;
}

static void a_late_helper_cannot_spoil_the_next_snapshot(void **state)
{
    static uint8_t mine[48 * MiB];
    shoal_named_tensor tensor = {"mine", {mine, sizeof(mine), SHOAL_UINT8, 1, {sizeof(mine)}}};
    const shoal_save_options *options =
        SHOAL_OPTIONS(save, .tensors = &tensor, .tensor_count = 1, .scope = "nothing");
    turn_t *started = shared_memory(sizeof(*started));
    pid_t helper = child_start(only_help, started);
    shoal_restored *restored;
    uint64_t seed = 2;

    fill(*state, "v", sizeof(mine), 1);
    turn_await(started, 1);
    for (int tries = 0; !strand_helper(*state, helper, &seed); tries++) {
        if (tries == 50)
            skip(); /* as on one core */
        child_continue(helper);
    }
    assert_ok(shoal_save_start(*state, NULL, SHOAL_NEXT_BOUNDARY, options, NULL));
    child_continue(helper);
    assert_ok(shoal_save_flush(*state, PATIENCE));
    child_kill(helper);
    assert_ok(shoal_checkpoint_restore(*state, NULL, SHOAL_NEWEST, NULL, &restored));
    assert_that(!memcmp(restored->tensors[0].info.data, mine, sizeof(mine)));
    shoal_restored_free(restored);
}

static void the_next_boundary_is_never_named_below_an_earlier_save(void **state)
{
    assert_ok(save_step(*state, 10));
    assert_int_equal(save_next(*state, false), 10);
}

struct writer {
    shoal_variable *variable;
    _Atomic bool stop;
};

static void *write_whole(void *argument)
{
    struct writer *writer = argument;
    static uint8_t bytes[256 * KiB];

    for (int round = 0; !writer->stop; round++) {
        memset(bytes, round, sizeof(bytes));
        assert_ok(shoal_variable_write(writer->variable, 0, sizeof(bytes), bytes));
    }
    return NULL;
}

static void a_store_call_falls_on_one_side(void **state)
{
    struct writer writer = {0};
    pthread_t thread;

    assert_ok(shoal_variable_open(
        *state, "v", SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {256 * KiB}),
        &writer.variable));
    assert_ok(pthread_create(&thread, NULL, write_whole, &writer));
    for (int i = 0; i < 40; i++) {
        const uint8_t *bytes;

        assert_ok(restore_step(other, save_next(*state, i % 2)));
        bytes = variable_view(other, "v", NULL).data;
        assert_memory_equal(bytes, bytes + 1, 256 * KiB - 1);
    }
    writer.stop = true;
    pthread_join(thread, NULL);
    shoal_variable_close(writer.variable);
}

static _Noreturn void stay_inside(void *argument)
{
    struct team *team = argument;

    assert_ok(shoal_step_begin(join_test_domain(), 7,
                               SHOAL_OPTIONS(step, .accept_torn = team->accept_torn), 0));
    team->started++;
    child_park();
}

static pid_t start_inside(bool accept_torn)
{
    struct team *team = shared_memory(sizeof(*team));
    pid_t child;

    team->accept_torn = accept_torn;
    child = child_start(stay_inside, team);
    turn_await(&team->started, 1);
    return child;
}

static shoal_step_stats steps_of(shoal_domain *domain)
{
    shoal_step_stats stats = {.size = sizeof(stats)};

    assert_ok(shoal_step_stat(domain, &stats));
    return stats;
}

static void a_death_inside_a_step_tears_the_store(void **state)
{
    shoal_save *save;
    char pid[32];
    pid_t child;

    assert_ok(save_step(*state, 1));
    child = start_inside(false);
    snprintf(pid, sizeof(pid), "pid %d", child);
    assert_int_equal(steps_of(*state).participants, 1);
    assert_int_equal(steps_of(*state).lowest_step, 7);
    assert_error(shoal_checkpoint_save(*state, FOLDER, 7, SHOAL_OPTIONS(save, .timeout = 1), NULL),
                 SHOAL_ERR_DEADLINE, pid);
    assert_ok(shoal_save_start(*state, FOLDER, 7, NULL, &save));
    child_kill(child);
    assert_error(shoal_save_wait(save, PATIENCE, NULL), SHOAL_ERR_TORN, pid);
    shoal_save_close(save);
    assert_error(save_step(*state, 8), SHOAL_ERR_TORN, "restore");
    assert_ok(
        shoal_checkpoint_save(*state, NULL, 8, SHOAL_OPTIONS(save, .accept_torn = true), NULL));
    assert_true(steps_of(*state).torn);
    assert_ok(restore_step(*state, 1));
    assert_ok(save_step(*state, 2));

    /* A save that the death spoiled is no news after the restore. */
    child = start_inside(false);
    assert_ok(shoal_save_start(*state, FOLDER, 7, NULL, &save));
    child_kill(child);
    while (shoal_save_trim(*state) == SHOAL_ERR_BUSY)
        usleep(1000);
    shoal_save_close(save);
    assert_ok(restore_step(*state, 1));
    assert_ok(save_step(*state, 2));

    child_kill(start_inside(false));
    assert_true(steps_of(*state).torn);
    assert_ok(shoal_step_accept_torn(*state));
    assert_ok(save_step(*state, 3));
    child_kill(start_inside(true));
    assert_ok(save_step(*state, 4));

    assert_ok(shoal_step_begin(*state, 5, NULL, 0));
    assert_ok(shoal_step_withdraw(*state));
    assert_status(save_step(*state, 5), SHOAL_ERR_TORN);
}

static void a_waiting_save_can_be_outrun_or_called_off(void **state)
{
    shoal_save_result result = {.size = sizeof(result)};
    uint64_t *words = words_of(*state, 0);
    shoal_save *save, *same;

    take_step(*state, words, 1, NULL, false);
    assert_ok(shoal_save_start(*state, FOLDER, 5, NULL, &save));
    assert_ok(shoal_save_start(*state, sandbox_path("saved/"), 5, NULL, &same));
    assert_error(shoal_save_start(*state, FOLDER, 5, SHOAL_OPTIONS(save, .scope = "x"), NULL),
                 SHOAL_ERR_MISMATCH, "another scope");
    assert_error(save_step(*state, 3), SHOAL_ERR_BUSY, "waiting for this process");
    assert_status(shoal_save_wait(same, 0, &result), SHOAL_TIMED_OUT);
    assert_true(result.joined && result.phase == SHOAL_SAVE_WAITING);
    assert_ok(shoal_save_cancel(save));
    assert_status(shoal_save_wait(same, PATIENCE, NULL), SHOAL_CANCELLED);
    shoal_save_close(save);
    shoal_save_close(same);

    /* Steps need not be consecutive, and one who withdraws is not waited for. */
    assert_ok(shoal_save_start(*state, FOLDER, 5, NULL, NULL));
    take_step(*state, words, 4, NULL, false);
    take_step(*state, words, 9, NULL, false);
    assert_ok(shoal_save_start(*state, FOLDER, 20, NULL, &save));
    assert_ok(shoal_step_withdraw(*state));
    assert_ok(shoal_save_wait(save, PATIENCE, NULL));
    assert_error(shoal_save_cancel(save), SHOAL_ERR_BUSY, "has taken its cut");
    shoal_save_close(save);
    assert_ok(restore_step(*state, 5));
    assert_int_equal(step_in(*state, 0), 4);
}

static void reuse_step_number(void *turn)
{
    shoal_domain *domain = join_test_domain();

    for (int round = 0; round < 2; round++) {
        assert_ok(shoal_step_begin(domain, 7, NULL, PATIENCE));
        turn_pass(turn, 2 * round + 1);
        turn_await(turn, 2 * round + 2);
        assert_ok(shoal_step_end(domain));
    }
    shoal_domain_close(domain);
}

static void a_step_number_that_is_used_again_starves_no_save(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(reuse_step_number, turn);

    turn_await(turn, 1);
    assert_ok(shoal_step_begin(*state, 7, NULL, 0));
    assert_ok(shoal_step_end(*state));
    turn_pass(turn, 2);
    turn_await(turn, 3);
    /* It may follow the child into the second step 7, as a rank in lockstep must, and no further.
     */
    assert_ok(shoal_save_start(*state, FOLDER, SHOAL_NEXT_BOUNDARY, NULL, NULL));
    assert_ok(shoal_step_begin(*state, 7, NULL, 0));
    assert_ok(shoal_step_end(*state));
    assert_status(shoal_step_begin(*state, 7, NULL, 0), SHOAL_TIMED_OUT);
    turn_pass(turn, 4);
    assert_ok(shoal_save_flush(*state, PATIENCE));
    child_join(child);
}

static void steps_are_used_in_order(void **state)
{
    assert_error(shoal_step_end(*state), SHOAL_ERR_INVALID, "no step to end");
    assert_error(shoal_step_begin(*state, SHOAL_NEWEST, NULL, 0), SHOAL_ERR_INVALID, "above");
    assert_ok(shoal_step_begin(*state, 1, NULL, 0));
    assert_error(shoal_step_begin(*state, 2, NULL, 0), SHOAL_ERR_INVALID, "not ended step 1");
    assert_error(restore_step(*state, 1), SHOAL_ERR_INVALID, "inside a step");
    assert_ok(shoal_step_end(*state));
    assert_status(shoal_step_begin(NULL, 1, NULL, 0), SHOAL_ERR_INVALID);
}

static int open_both(void **state)
{
    int rc = domain_setup(state);

    other = fresh_domain(64 * MiB);
    return rc;
}

static int close_both(void **state)
{
    shoal_domain_close(other);
    return domain_teardown(state);
}

#define cut_test(f) cmocka_unit_test_setup_teardown(f, open_both, close_both)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cut_test(callers_of_one_step_join_one_save),
        cut_test(one_may_ask_ahead_of_time),
        cut_test(ranks_in_lockstep_stop_at_the_same_boundary),
        cut_test(free_runners_stop_where_their_steps_end),
        cut_test(the_share_of_a_killed_helper_is_copied_again),
        cut_test(a_late_helper_cannot_spoil_the_next_snapshot),
        cut_test(the_next_boundary_is_never_named_below_an_earlier_save),
        cut_test(a_store_call_falls_on_one_side),
        cut_test(a_death_inside_a_step_tears_the_store),
        cut_test(a_waiting_save_can_be_outrun_or_called_off),
        cut_test(a_step_number_that_is_used_again_starves_no_save),
        cut_test(steps_are_used_in_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
