/* The all-reduce of named tensors, in which ranks write to each other's. */
#include "tests/ipc/collective/ranks.h"

static shoal_tensor input_tensor(const struct rank *self, const struct job *job)
{
    shoal_tensor tensor;

    assert_ok(shoal_tensor_alloc(self->domain, job->dtype, 1, &(int64_t){(int64_t)job->count}, NULL,
                                 &tensor));
    if (job->count)
        memcpy(shoal_tensor_data(tensor), input_for(self->rank), block_bytes(job));
    return tensor;
}

static void assert_reduced(const struct job *job, int size, shoal_tensor tensor)
{
    static uint8_t expected[MOST_BYTES];

    model(job, 0, size, expected);
    assert_that(!job->count || !memcmp(shoal_tensor_data(tensor), expected, block_bytes(job)));
}

static void reduce_tensors(struct rank *self)
{
    static const shoal_dtype dtypes[] = {SHOAL_FLOAT32,  SHOAL_FLOAT64, SHOAL_FLOAT16,
                                         SHOAL_BFLOAT16, SHOAL_INT32,   SHOAL_INT64,
                                         SHOAL_UINT8};
    static const size_t counts[] = {0, TINY, SMALL, 66001};

    for (size_t i = 0; i < ARRAY_SIZE(dtypes) * SHOAL_MEAN * ARRAY_SIZE(counts); i++) {
        struct job job = sum_of(counts[i % ARRAY_SIZE(counts)], true);
        shoal_tensor tensor;

        job.dtype = dtypes[i % ARRAY_SIZE(dtypes)];
        job.reduction = SHOAL_SUM + i % SHOAL_MEAN;
        job.localities = self->context;
        tensor = input_tensor(self, &job);
        assert_ok(shoal_group_allreduce_tensor(self->group, tensor, job.reduction, PATIENCE));
        if (job.count > SMALL && !job.localities)
            assert_that(self->group->call.path == PATH_SHARED);
        assert_reduced(&job, self->size, tensor);
        assert_ok(shoal_tensor_release(tensor));
    }
}

static void the_bits_are_those_of_the_other_paths(void **state)
{
    static const int sizes[] = {1, 2, 3, 5, 8};
    static const uint32_t localities[] = {1, 2, 1};

    (void)state;
    input_for(0);
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        run_ranks(sizes[i], NULL, reduce_tensors, NULL);
    run_ranks(3, localities, reduce_tensors, (void *)localities);
}

static void mix_the_two_calls(struct rank *self)
{
    for (int in_arena = 0; in_arena < 2; in_arena++) {
        struct job job = sum_of(LARGE, in_arena);
        shoal_tensor tensor;

        if (self->rank == 1) {
            job_run(self, job);
            assert_error(shoal_group_barrier(self->group, PATIENCE), SHOAL_ERR_MISMATCH,
                         "rank 0 passed");
            continue;
        }
        tensor = input_tensor(self, &job);
        assert_ok(shoal_group_allreduce_tensor(self->group, tensor, SHOAL_SUM, PATIENCE));
        assert_reduced(&job, self->size, tensor);
        assert_ok(shoal_tensor_release(tensor));
        assert_status(shoal_group_allreduce_tensor(self->group, tensor, SHOAL_SUM, PATIENCE),
                      SHOAL_ERR_STALE);
    }
    assert_ok(shoal_group_barrier(self->group, PATIENCE));
}

static void it_meets_a_plain_allreduce_and_refuses_a_stale_tensor(void **state)
{
    (void)state;
    run_ranks(2, NULL, mix_the_two_calls, NULL);
}

/* Two ranks in one thread, which takes them in turn. */
static struct {
    shoal_group *group;
    shoal_tensor tensor;
    int status;
} pair[2];

static void pair_open(shoal_domain *domain, const struct job *job)
{
    for (int r = 0; r < 2; r++) {
        pair[r].group = open_group(domain, r, 2);
        pair[r].tensor = input_tensor(&(struct rank){.rank = r, .domain = domain}, job);
        pair[r].status = SHOAL_TIMED_OUT;
    }
}

static void pair_poll(int r)
{
    if (pair[r].status == SHOAL_TIMED_OUT)
        pair[r].status = shoal_group_allreduce_tensor(pair[r].group, pair[r].tensor, SHOAL_SUM, 0);
}

static void a_released_tensor_is_not_reused_while_another_rank_writes(void **state)
{
    const struct job job = sum_of(LARGE, true);

    for (int trial = 0; trial < 10; trial++) {
        shoal_tensor successor;

        pair_open(*state, &job);
        for (int i = 0; i <= trial / 2; i++)
            pair_poll((trial + i) % 2);
        assert_ok(shoal_tensor_release(pair[0].tensor));
        successor = patterned_tensor(*state, block_bytes(&job), trial);
        pair_poll(1);
        shoal_group_close(pair[0].group);
        pair_poll(1);

        assert_true(tensor_has_pattern(successor, trial));
        if (pair[1].status == SHOAL_OK)
            assert_reduced(&job, 2, pair[1].tensor);
        else
            assert_status(pair[1].status, SHOAL_ERR_PEER_DIED);
        shoal_group_close(pair[1].group);
        assert_ok(shoal_tensor_release(pair[1].tensor));
        assert_ok(shoal_tensor_release(successor));
        assert_int_equal(stats_of(*state).tensors, 0);
    }
}

static void reduce_with_no_more_holds(shoal_domain *domain, enum path path)
{
    static shoal_tensor handles[SHOAL_MAX_HOLDS];
    const struct job job = sum_of(LARGE, true);
    size_t count = 0;

    pair_open(domain, &job);
    while (count < SHOAL_MAX_HOLDS && !shoal_tensor_retain(pair[0].tensor, &handles[count]))
        count++;
    for (int turn = 0; pair[0].status == SHOAL_TIMED_OUT || pair[1].status == SHOAL_TIMED_OUT;
         turn++)
        pair_poll(turn % 2);
    while (count)
        assert_ok(shoal_tensor_release(handles[--count]));
    for (int r = 0; r < 2; r++) {
        assert_ok(pair[r].status);
        assert_int_equal(pair[r].group->call.path, path);
        assert_reduced(&job, 2, pair[r].tensor);
        assert_ok(shoal_tensor_release(pair[r].tensor));
        shoal_group_close(pair[r].group);
    }
}

static void a_tensor_that_can_have_no_more_holds_is_reduced_all_the_same(void **state)
{
    reduce_with_no_more_holds(*state, PATH_DIRECT);
}

/* It may have been given back, and a full tmpfs would answer with SIGBUS. */
static void in_a_file_no_rank_reads_memory_that_it_does_not_hold(void **state)
{
    const struct job job = sum_of(LARGE, true);
    shoal_domain *domain;

    (void)state;
    assert_ok(shoal_domain_open(sandbox_path("domain"), NULL, &domain));
    reduce_with_no_more_holds(domain, PATH_STAGED);
    pair_open(domain, &job);
    for (int r = 0; pair[0].status || pair[1].status; r ^= 1) {
        void *data = shoal_tensor_data(pair[r].tensor);

        if (pair[r].status)
            pair[r].status = shoal_group_allreduce(pair[r].group, data, LARGE, SHOAL_FLOAT32,
                                                   SHOAL_SUM, 0, data);
        assert_that(!pair[r].status || pair[r].status == SHOAL_TIMED_OUT);
    }
    for (int r = 0; r < 2; r++) {
        assert_int_equal(pair[r].group->call.path, PATH_STAGED);
        assert_reduced(&job, 2, pair[r].tensor);
        assert_ok(shoal_tensor_release(pair[r].tensor));
        shoal_group_close(pair[r].group);
    }
    shoal_domain_close(domain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(the_bits_are_those_of_the_other_paths),
        domain_test(it_meets_a_plain_allreduce_and_refuses_a_stale_tensor),
        domain_test(a_released_tensor_is_not_reused_while_another_rank_writes),
        domain_test(a_tensor_that_can_have_no_more_holds_is_reduced_all_the_same),
        sandbox_test(in_a_file_no_rank_reads_memory_that_it_does_not_hold),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
