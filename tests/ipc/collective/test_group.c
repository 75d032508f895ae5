/* Forming a group, losing a rank, and forming it again. */
#include <stdio.h>
#include <unistd.h>

#include "tests/ipc/collective/ranks.h"

static shoal_group_info info_of(shoal_group *group)
{
    shoal_group_info info = {.size = sizeof(info)};

    assert_ok(shoal_group_describe(group, &info));
    return info;
}

static int lost_rank(shoal_group *group)
{
    return info_of(group).lost_rank;
}

static void opening_checks_the_place(void **state)
{
    shoal_group *group = open_group(*state, 1, 3), *other;
    shoal_group_info info = {.size = sizeof(info)};

    assert_ok(shoal_group_describe(group, &info));
    assert_that(info.rank == 1 && info.ranks == 3 && info.lost_rank == -1);
    assert_error(shoal_group_open(*state, "g", 1, 3, NULL, &other), SHOAL_ERR_BUSY,
                 "rank 1 is taken");
    assert_error(shoal_group_open(*state, "g", 0, 2, NULL, &other), SHOAL_ERR_MISMATCH, "size");
    assert_error(shoal_group_open(*state, "g", 3, 3, NULL, &other), SHOAL_ERR_INVALID, "not 3");
    assert_error(shoal_group_open(*state, "g", -1, 3, NULL, &other), SHOAL_ERR_INVALID, "not -1");
    assert_error(shoal_group_open(*state, "g", 0, 0, NULL, &other), SHOAL_ERR_INVALID, "not 0");
    assert_error(shoal_group_open(*state, "g", 0, 257, NULL, &other), SHOAL_ERR_LIMIT, "256");
    assert_error(
        shoal_group_open(*state, "g", 0, 3, SHOAL_OPTIONS(group, .locality = 1025), &other),
        SHOAL_ERR_INVALID, "locality");
    assert_status(shoal_group_open(*state, NULL, 0, 3, NULL, &other), SHOAL_ERR_INVALID);
    assert_status(shoal_group_open(NULL, "g", 0, 3, NULL, &other), SHOAL_ERR_INVALID);
    assert_status(shoal_group_open(*state, "g", 0, 3, NULL, NULL), SHOAL_ERR_INVALID);
    assert_int_equal(lost_rank(group), -1);
    shoal_group_close(group);
    shoal_group_close(NULL);
    assert_int_equal(stats_of(*state).objects, 0);
}

static void the_largest_group_works(void **state)
{
    static shoal_group *groups[SHOAL_MAX_RANKS];
    static int32_t values[SHOAL_MAX_RANKS][SMALL];
    bool done[SHOAL_MAX_RANKS] = {false};

    for (int rank = 0; rank < SHOAL_MAX_RANKS; rank++) {
        groups[rank] = open_group(*state, rank, SHOAL_MAX_RANKS);
        for (int i = 0; i < SMALL; i++)
            values[rank][i] = rank + i;
    }
    for (int turn = 0, left = SHOAL_MAX_RANKS; left; turn++) {
        int rank = turn % SHOAL_MAX_RANKS, rc;

        if (done[rank])
            continue;
        rc = shoal_group_allreduce(groups[rank], values[rank], SMALL, SHOAL_INT32, SHOAL_SUM, 0,
                                   values[rank]);
        if (turn == SHOAL_MAX_RANKS - 2)
            assert_error(rc, SHOAL_TIMED_OUT, "rank 255");
        assert_that(rc == SHOAL_OK || rc == SHOAL_TIMED_OUT);
        done[rank] = rc == SHOAL_OK;
        left -= done[rank];
    }
    for (int rank = 0; rank < SHOAL_MAX_RANKS; rank++) {
        for (int i = 0; i < SMALL; i++)
            assert_int_equal(values[rank][i], 255 * 128 + 256 * i);
        shoal_group_close(groups[rank]);
    }
}

static void a_rank_that_leaves_fails_only_later_calls(void **state)
{
    shoal_group *early = open_group(*state, 0, 2), *late = open_group(*state, 1, 2);

    assert_status(shoal_group_barrier(late, 0), SHOAL_TIMED_OUT);
    assert_ok(shoal_group_barrier(early, 0));
    shoal_group_close(early);
    assert_ok(shoal_group_barrier(late, 0));
    for (int i = 0; i < 2; i++)
        assert_error(shoal_group_barrier(late, PATIENCE), SHOAL_ERR_PEER_DIED, "has left");
    assert_error(shoal_group_broadcast(late, NULL, 0, SHOAL_INT8, 0, 0), SHOAL_ERR_PEER_DIED,
                 "rank 0");
    assert_that(lost_rank(late) == 0 && !info_of(late).lost_by_death);

    /* Closing the old handle must not end the group that has the name by then. */
    early = open_group(*state, 0, 1);
    shoal_group_close(late);
    assert_int_equal(stats_of(*state).objects, 1);
    assert_int_equal(lost_rank(early), -1);
    shoal_group_close(early);
}

static void use_inherited(void *group)
{
    assert_status(shoal_group_barrier(group, 0), SHOAL_ERR_FORKED);
    shoal_group_close(group);
}

static void a_forked_child_cannot_disturb_the_group(void **state)
{
    shoal_group *group = open_group(*state, 0, 1);

    child_join(child_start(use_inherited, group));
    assert_int_equal(lost_rank(group), -1);
    assert_ok(shoal_group_barrier(group, 0));
    shoal_group_close(group);
}

static void deleting_the_name_ends_waits(void **state)
{
    shoal_group *group = open_group(*state, 0, 2);

    assert_ok(shoal_domain_delete(*state, "g"));
    assert_status(shoal_group_barrier(group, PATIENCE), SHOAL_ERR_NOT_FOUND);
    shoal_group_close(group);
}

struct drama {
    turn_t running; /* ranks that have finished a call */
    _Atomic pid_t victim_pid;
    int victim;
    bool replaced;
    struct job job;
};

static void work_until_a_death(struct rank *self)
{
    struct drama *drama = self->context;
    struct job job = drama->job;
    char words[64];
    int rc;

    job_run(self, job);
    atomic_fetch_add(&drama->running, 1);
    for (job_prepare(self, &job); !(rc = job_call(self, &job, PATIENCE)); job_prepare(self, &job))
        job_verify(self, &job);
    snprintf(words, sizeof(words), "rank %d (pid %d) has died", drama->victim, drama->victim_pid);
    assert_error(rc, SHOAL_ERR_PEER_DIED, words);
    assert_that(lost_rank(self->group) == drama->victim && info_of(self->group).lost_by_death);
}

static void survive(struct rank *self)
{
    struct drama *drama = self->context;

    work_until_a_death(self);
    shoal_group_close(self->group);
    if (!drama->replaced) {
        self->rank -= self->rank > drama->victim;
        self->size--;
    }
    self->group = open_group(self->domain, self->rank, self->size);
    job_run(self, drama->job);
}

static void replace(struct rank *self)
{
    job_run(self, ((struct drama *)self->context)->job);
}

static void start_drama(struct drama *drama, int size, pid_t *children)
{
    atomic_store(&drama->running, 0);
    for (int rank = 0; rank < size; rank++)
        children[rank] = start_rank(
            (struct rank){.rank = rank, .size = size, .body = survive, .context = drama});
    turn_await(&drama->running, size);
}

static void kill_ranks_at_random(bool replaced)
{
    static const int sizes[] = {2, 3, 5, 8};
    struct drama *drama = shared_memory(sizeof(*drama));
    pid_t children[MOST_RANKS];
    uint64_t seed = replaced;

    input_for(0);
    for (size_t trial = 0; trial < 3 * ARRAY_SIZE(sizes); trial++) {
        int size = sizes[trial / 3], victim = (int)random_below(&seed, size);

        drama->victim = victim;
        drama->replaced = replaced;
        drama->job = sum_of(trial % 3 ? LARGE : TINY, trial % 3 == 2);
        start_drama(drama, size, children);
        drama->victim_pid = children[victim];
        usleep(random_below(&seed, 3000));
        child_kill(children[victim]);
        if (replaced)
            children[victim] = start_rank(
                (struct rank){.rank = victim, .size = size, .body = replace, .context = drama});
        for (int rank = 0; rank < size; rank++)
            if (replaced || rank != victim)
                child_join(children[rank]);
    }
}

static void assert_nothing_is_left(shoal_domain *domain)
{
    assert_ok(shoal_domain_recover(domain));
    assert_int_equal(stats_of(domain).objects, 0);
    assert_int_equal(stats_of(domain).tensors, 0);
}

static void survivors_meet_a_replacement(void **state)
{
    kill_ranks_at_random(true);
    assert_nothing_is_left(*state);
}

static void survivors_go_on_with_fewer(void **state)
{
    kill_ranks_at_random(false);
    assert_nothing_is_left(*state);
}

static void all_ranks_can_be_restarted(void **state)
{
    struct drama *drama = shared_memory(sizeof(*drama));
    pid_t children[3];

    drama->job = sum_of(LARGE, true);
    for (int size = 2; size <= 4; size++) {
        start_drama(drama, 3, children);
        for (int rank = 0; rank < 3; rank++)
            child_stop(children[rank]);
        assert_invariants(*state);
        for (int rank = 0; rank < 3; rank++)
            child_kill(children[rank]);
        run_ranks(size, NULL, replace, drama);
    }
    assert_nothing_is_left(*state);
}

static void park(struct rank *self)
{
    turn_pass(self->context, 1);
    child_park();
}

static void a_death_is_reported_while_another_rank_is_missing(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    shoal_group *group = open_group(*state, 0, 3);
    pid_t child = start_rank((struct rank){.rank = 2, .size = 3, .body = park, .context = turn});

    turn_await(turn, 1);
    child_kill(child);
    assert_error(shoal_group_barrier(group, PATIENCE), SHOAL_ERR_PEER_DIED, "rank 2");
    shoal_group_close(group);
}

static void reopen_often(struct rank *self)
{
    for (int i = 0; i < 100; i++) {
        job_run(self, sum_of(TINY, false));
        shoal_group_close(self->group);
        self->group = open_group(self->domain, self->rank, self->size);
    }
    job_run(self, sum_of(TINY, false));
}

static void a_name_can_be_reused_at_once(void **state)
{
    run_ranks(5, NULL, reopen_often, NULL);
    assert_nothing_is_left(*state);
}

static void assert_violation(shoal_domain *domain, _Atomic uint32_t *word, uint32_t wrong)
{
    uint32_t right = atomic_exchange(word, wrong);

    assert_status(shoal_domain_check(domain, NULL, NULL), SHOAL_ERR_CORRUPT);
    atomic_store(word, right);
    assert_invariants(domain);
}

static void the_checker_sees_damage(void **state)
{
    shoal_group *group = open_group(*state, 0, 2);

    assert_status(shoal_group_barrier(group, 0), SHOAL_TIMED_OUT);
    assert_violation(*state, &message_of(group, 0, 1)->round, 7);
    assert_violation(*state, &message_of(group, 0, 2)->round, 2);
    assert_violation(*state, &message_of(group, 1, 1)->round, 1);
    assert_violation(*state, &group->header->loss, 1 << 2 | LOSS_DIED);
    shoal_group_close(group);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(opening_checks_the_place),
        domain_test(the_largest_group_works),
        domain_test(a_rank_that_leaves_fails_only_later_calls),
        domain_test(a_forked_child_cannot_disturb_the_group),
        domain_test(deleting_the_name_ends_waits),
        domain_test(survivors_meet_a_replacement),
        domain_test(survivors_go_on_with_fewer),
        domain_test(all_ranks_can_be_restarted),
        domain_test(a_death_is_reported_while_another_rank_is_missing),
        domain_test(a_name_can_be_reused_at_once),
        domain_test(the_checker_sees_damage),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
