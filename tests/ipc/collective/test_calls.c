/* Bad arguments, disagreements, and calls that are cut short and repeated. */
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "tests/ipc/collective/ranks.h"
#include "tests/support/confine.h"

#define JOB(name, ...)                      \
    {                                       \
        .operation = OP_##name, __VA_ARGS__ \
    }
#define REDUCE(type, how, n, at) \
    JOB(REDUCE, .dtype = SHOAL_##type, .reduction = SHOAL_##how, .count = (n), .root = (at))

/* Rank 1 makes the odd call, and the others the usual one. */
static const struct {
    struct job usual, odd;
    const char *words;
} disagreements[] = {
    {REDUCE(FLOAT32, SUM, TINY, 0), JOB(BARRIER, .dtype = SHOAL_UINT8), "barrier"},
    {REDUCE(FLOAT32, SUM, TINY, 0), REDUCE(INT32, SUM, TINY, 0), "int32"},
    {REDUCE(FLOAT32, SUM, SMALL, 0), REDUCE(FLOAT32, MEAN, SMALL, 0), "mean"},
    {REDUCE(FLOAT32, SUM, LARGE, 0), REDUCE(FLOAT32, SUM, LARGE, 2), "the root"},
    {REDUCE(FLOAT32, SUM, LARGE, 0), REDUCE(FLOAT32, SUM, TINY, 0), "has 100003"},
    {REDUCE(FLOAT32, SUM, 0, 0), REDUCE(FLOAT32, SUM, LARGE, 0), "the count"},
    {JOB(ALLGATHER, .dtype = SHOAL_INT8, .count = LARGE, .in_arena = true),
     JOB(ALLTOALL, .dtype = SHOAL_INT8, .count = LARGE, .in_arena = true), "the operation"},
};

static void disagree(struct rank *self)
{
    for (size_t i = 0; i < ARRAY_SIZE(disagreements); i++) {
        struct job job = self->rank == 1 ? disagreements[i].odd : disagreements[i].usual;

        job_prepare(self, &job);
        assert_error(job_call(self, &job, PATIENCE), SHOAL_ERR_MISMATCH, disagreements[i].words);
        assert_that(strstr(shoal_last_error(), "rank 1 has"));
        for (size_t k = 0; k < output_bytes(&job, self->size); k++)
            assert_that(job.output[k] == UNTOUCHED);
        job_run(self, sum_of(i % 2 ? LARGE : TINY, false));
    }
}

static void all_ranks_learn_of_a_disagreement_and_go_on(void **state)
{
    (void)state;
    run_ranks(3, NULL, disagree, NULL);
}

static int allreduce(shoal_group *group, const void *input, size_t count, shoal_dtype dtype,
                     void *output)
{
    return shoal_group_allreduce(group, input, count, dtype, SHOAL_SUM, PATIENCE, output);
}

static void pass_bad_arguments(struct rank *self)
{
    shoal_group *group = self->group;
    float x[8] = {0};

    assert_error(allreduce(group, NULL, 1, SHOAL_FLOAT32, x), SHOAL_ERR_INVALID, "input is NULL");
    assert_error(allreduce(group, x, 1, SHOAL_FLOAT32, NULL), SHOAL_ERR_INVALID, "output is NULL");
    assert_error(allreduce(group, x, 2, SHOAL_FLOAT32, x + 1), SHOAL_ERR_INVALID, "overlap");
    assert_error(allreduce(group, x, 1, SHOAL_BOOL, x), SHOAL_ERR_DTYPE, "cannot reduce bool");
    assert_error(allreduce(group, x, 1, 99, x), SHOAL_ERR_DTYPE, "99 is not a dtype");
    assert_error(allreduce(group, x, SIZE_MAX / 4 + 2, SHOAL_INT32, x), SHOAL_ERR_LIMIT,
                 "elements");
    assert_error(shoal_group_allreduce(group, x, 1, SHOAL_FLOAT32, 0, PATIENCE, x),
                 SHOAL_ERR_INVALID, "0 is not a reduction");
    assert_error(shoal_group_allreduce(group, x, 1, SHOAL_FLOAT32, SHOAL_BIT_OR, PATIENCE, x),
                 SHOAL_ERR_DTYPE, "takes integers, not float32");
    assert_error(shoal_group_broadcast(group, x, 1, SHOAL_INT8, 2, PATIENCE), SHOAL_ERR_INVALID,
                 "the root is 2");
    assert_error(shoal_group_broadcast(group, x, 1, SHOAL_INT8, -1, PATIENCE), SHOAL_ERR_INVALID,
                 "the root is -1");
    assert_error(shoal_group_allgather(group, x, 1, SHOAL_INT32, PATIENCE, x), SHOAL_ERR_INVALID,
                 "overlap");
}

static void refuse_one_rank(struct rank *self)
{
    int32_t mine = self->rank, all[2] = {-1, -1};

    if (self->rank == 1)
        pass_bad_arguments(self);
    for (int i = 0; i < 11 && self->rank == 0; i++)
        assert_error(shoal_group_barrier(self->group, PATIENCE), SHOAL_ERR_MISMATCH,
                     "rank 1 passed bad arguments");
    assert_ok(allreduce(self->group, NULL, 0, SHOAL_FLOAT32, NULL));
    assert_ok(shoal_group_gather(self->group, &mine, 1, SHOAL_INT32, 0, PATIENCE,
                                 self->rank == 0 ? all : NULL));
    assert_that(self->rank == 1 || (all[0] == 0 && all[1] == 1));
}

static void a_refused_call_fails_on_the_other_ranks_too(void **state)
{
    shoal_group *alone = open_group(*state, 0, 2);

    assert_status(allreduce(alone, NULL, 1, SHOAL_FLOAT32, NULL), SHOAL_ERR_INVALID);
    shoal_group_close(alone);
    assert_status(shoal_group_barrier(NULL, 0), SHOAL_ERR_INVALID);
    run_ranks(2, NULL, refuse_one_rank, NULL);
}

static void poll_every_operation(struct rank *self)
{
    static const size_t counts[] = {TINY, SMALL, LARGE};

    for (enum operation operation = OP_BROADCAST; operation < OP_COUNT; operation++) {
        for (size_t i = 0; i < 2 * ARRAY_SIZE(counts); i++) {
            struct job job = sum_of(counts[i / 2], i % 2);
            int rc;

            job.operation = operation;
            job.in_place = true;
            job.localities = self->context;
            job_prepare(self, &job);
            while ((rc = job_call(self, &job, self->rank * SHOAL_MILLISECONDS(1) / 100)) ==
                   SHOAL_TIMED_OUT)
                usleep(50);
            assert_ok(rc);
            job_verify(self, &job);
        }
    }
}

static void a_call_continues_after_each_timeout(void **state)
{
    static const uint32_t localities[] = {1, 2, 1};

    (void)state;
    run_ranks(3, NULL, poll_every_operation, NULL);
    run_ranks(3, localities, poll_every_operation, (void *)localities);
}

static void sum_once(struct rank *self)
{
    job_run(self, sum_of(LARGE, true));
}

static void sum_on_cue(struct rank *self)
{
    turn_pass(self->context, 1);
    turn_await(self->context, 2);
    sum_once(self);
}

static void a_stopped_rank_is_named_and_waited_for(void **state)
{
    struct rank self = {.rank = 0, .size = 3};
    struct job job = sum_of(LARGE, true);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t late,
        stopped =
            start_rank((struct rank){.rank = 1, .size = 3, .body = sum_on_cue, .context = turn});
    char pid[32];

    turn_await(turn, 1);
    child_stop(stopped);
    turn_pass(turn, 2);
    rank_open(&self, *state);
    job_prepare(&self, &job);
    snprintf(pid, sizeof(pid), "pid %d", stopped);
    for (int i = 0; i < 3; i++) {
        assert_error(job_call(&self, &job, SHOAL_MILLISECONDS(20 * i)), SHOAL_TIMED_OUT, "rank 1");
        assert_that(strstr(shoal_last_error(), pid));
    }
    assert_error(shoal_group_barrier(self.group, 0), SHOAL_ERR_INVALID, "allreduce is unfinished");

    child_continue(stopped);
    while (!atomic_load(&message_of(self.group, 1, 1)->round))
        usleep(100);
    assert_error(job_call(&self, &job, 0), SHOAL_TIMED_OUT, "rank 2");
    late = start_rank((struct rank){.rank = 2, .size = 3, .body = sum_once});
    assert_ok(job_call(&self, &job, PATIENCE));
    job_verify(&self, &job);
    child_join(stopped);
    child_join(late);
    shoal_group_close(self.group);
}

static void ignore(int signal)
{
    (void)signal;
}

static void sum_through_signals(struct rank *self)
{
    struct itimerval often = {{0, 3000}, {0, 3000}};
    struct job job = sum_of(LARGE, false);
    int rc;

    if (self->rank == 1) {
        turn_await(self->context, 1);
        job_run(self, job);
        return;
    }
    job_prepare(self, &job);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &often, NULL);
    assert_status(job_call(self, &job, PATIENCE), SHOAL_INTERRUPTED);
    turn_pass(self->context, 1);
    while ((rc = job_call(self, &job, PATIENCE)) == SHOAL_INTERRUPTED)
        continue;
    assert_ok(rc);
    job_verify(self, &job);
}

static void a_call_continues_after_a_signal(void **state)
{
    (void)state;
    run_ranks(2, NULL, sum_through_signals, shared_memory(sizeof(turn_t)));
}

/* Two ranks in one thread, which takes them in turn. */
struct pair {
    struct rank ranks[2];
    struct job jobs[2];
    int results[2];
};

static void pair_open(struct pair *pair, shoal_domain *domain)
{
    for (int r = 0; r < 2; r++) {
        pair->ranks[r] = (struct rank){.rank = r, .size = 2};
        rank_open(&pair->ranks[r], domain);
    }
}

static void pair_prepare(struct pair *pair, struct job job)
{
    for (int r = 0; r < 2; r++) {
        pair->jobs[r] = job;
        pair->results[r] = SHOAL_TIMED_OUT;
        job_prepare(&pair->ranks[r], &pair->jobs[r]);
    }
}

/* True if the rank has more to do. */
static bool pair_poll(struct pair *pair, int r)
{
    if (pair->results[r] == SHOAL_TIMED_OUT)
        pair->results[r] = job_call(&pair->ranks[r], &pair->jobs[r], 0);
    return pair->results[r] == SHOAL_TIMED_OUT;
}

/* Returns false if rank 0 had finished by then. */
static bool give_up_after(struct pair *pair, struct job job, int first, int polls)
{
    uint8_t *abandoned = pair->ranks[0].arena_memory;
    bool unfinished;

    pair_prepare(pair, job);
    for (int i = 0; i < polls; i++)
        pair_poll(pair, (first + i) % 2);
    unfinished = pair->results[0] == SHOAL_TIMED_OUT;
    memset(abandoned, 0x11, 2 * MOST_BYTES);
    pair_poll(pair, 1);
    shoal_group_close(pair->ranks[0].group);
    pair_poll(pair, 1);

    if (pair->results[1] == SHOAL_OK)
        job_verify(&pair->ranks[1], &pair->jobs[1]);
    else
        assert_error(pair->results[1], SHOAL_ERR_PEER_DIED, "rank 0");
    assert_that(abandoned[0] == 0x11 && !memcmp(abandoned, abandoned + 1, 2 * MOST_BYTES - 1));
    shoal_group_close(pair->ranks[1].group);
    for (int r = 0; r < 2; r++)
        pair->ranks[r].group = open_group(pair->ranks[r].domain, r, 2);
    return unfinished;
}

static void buffers_that_were_given_up_are_neither_written_nor_believed(void **state)
{
    struct pair pair;

    pair_open(&pair, *state);
    for (enum operation operation = OP_BROADCAST; operation < OP_COUNT; operation++) {
        struct job job = sum_of(LARGE, true);

        job.operation = operation;
        for (int first = 0; first < 2; first++)
            for (int polls = 1; give_up_after(&pair, job, first, polls); polls++)
                continue;
    }
    for (int r = 0; r < 2; r++)
        shoal_group_close(pair.ranks[r].group);
}

static void run_without_the_kernel(void *argument)
{
    static const size_t counts[] = {TINY, SMALL, LARGE};
    struct pair pair;

    (void)argument;
    pair_open(&pair, join_test_domain());
    confine_from_kernel();
    for (size_t i = 0; i < 2 * ARRAY_SIZE(counts); i++) {
        pair_prepare(&pair, sum_of(counts[i / 2], i % 2));
        for (int turn = 0; pair_poll(&pair, turn % 2) || pair_poll(&pair, 1 - turn % 2); turn++)
            continue;
        for (int r = 0; r < 2; r++)
            job_verify(&pair.ranks[r], &pair.jobs[r]);
    }
    syscall(SYS_exit_group, 0);
}

static void no_path_makes_a_system_call(void **state)
{
    (void)state;
    child_join(child_start(run_without_the_kernel, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(all_ranks_learn_of_a_disagreement_and_go_on),
        domain_test(a_refused_call_fails_on_the_other_ranks_too),
        domain_test(a_call_continues_after_each_timeout),
        domain_test(a_stopped_rank_is_named_and_waited_for),
        domain_test(a_call_continues_after_a_signal),
        domain_test(buffers_that_were_given_up_are_neither_written_nor_believed),
        domain_test(no_path_makes_a_system_call),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
