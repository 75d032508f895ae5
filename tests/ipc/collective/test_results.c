/* Every operation, on every path, gives every rank the bits that the model gives. */
#include "tests/ipc/collective/ranks.h"

static const shoal_dtype dtypes[] = {SHOAL_FLOAT32,  SHOAL_FLOAT64, SHOAL_FLOAT16,
                                     SHOAL_BFLOAT16, SHOAL_INT32,   SHOAL_INT64,
                                     SHOAL_UINT8,    SHOAL_INT8,    SHOAL_INT16};

enum memory {
    PRIVATE,
    ARENA,
    MIXED,
};

/* Sizes on both sides of each change of path, and of the end of a piece. */
static size_t awkward_count(const struct job *job, int size, size_t which)
{
    const size_t line = sizeof(((struct message *)NULL)->data), small = STAGE_BYTES / 2 / size;
    const size_t edges[] = {line / size,        line,        small,
                            STAGE_BYTES / size, STAGE_BYTES, 7 * STAGE_BYTES / 4};
    const size_t element = shoal_dtype_size(job->dtype);

    return edges[which / 2] / element + which % 2;
}

#define AWKWARD_COUNTS 12

/* Dtypes, reductions, roots and alignments are drawn, the same on every rank. */
static void run_every_operation(struct rank *self)
{
    uint64_t seed = self->size;

    for (enum operation operation = OP_BROADCAST; operation < OP_COUNT; operation++) {
        for (size_t i = 0; i < (size_t)AWKWARD_COUNTS * 4; i++) {
            enum memory memory = i % 4 == 3 ? random_below(&seed, 3) : i % 4;
            struct job job = {.operation = operation, .localities = self->context};

            job.dtype = dtypes[random_below(&seed, ARRAY_SIZE(dtypes))];
            job.reduction = SHOAL_SUM + random_below(&seed, SHOAL_MEAN);
            job.root = (int)random_below(&seed, self->size);
            job.count = awkward_count(&job, self->size, i / 4);
            job.in_arena = memory == MIXED ? self->rank % 2 : memory == ARENA;
            job.in_place = i % 4 == 3 || random_below(&seed, 1 << MOST_RANKS) >> self->rank & 1;
            job.skew = (random_below(&seed, 4) + self->rank) % 4;
            job_run(self, job);
        }
    }
}

static void every_operation_among(int size, const uint32_t *localities)
{
    input_for(0);
    run_ranks(size, localities, run_every_operation, (void *)localities);
}

static void one_rank(void **state)
{
    (void)state;
    every_operation_among(1, NULL);
}

static void two_ranks(void **state)
{
    (void)state;
    every_operation_among(2, NULL);
}

static void three_ranks(void **state)
{
    (void)state;
    every_operation_among(3, NULL);
}

static void five_ranks(void **state)
{
    (void)state;
    every_operation_among(5, NULL);
}

static void eight_ranks(void **state)
{
    (void)state;
    every_operation_among(8, NULL);
}

static void ranks_on_several_nodes(void **state)
{
    (void)state;
    every_operation_among(3, (const uint32_t[]){2, 1, 2});
    every_operation_among(8, (const uint32_t[]){7, 3, 7, 3, 3, SHOAL_MAX_LOCALITY, 3, 7});
}

static void run_every_reduction(struct rank *self)
{
    static const size_t counts[] = {0, 1, SMALL, 50001};

    for (size_t d = 0; d < ARRAY_SIZE(dtypes); d++)
        for (shoal_reduction reduction = SHOAL_SUM;
             reduction <= (is_integer(dtypes[d]) ? SHOAL_BIT_XOR : SHOAL_MEAN); reduction++)
            for (size_t i = 0; i < 2 * ARRAY_SIZE(counts); i++)
                job_run(self, (struct job){.operation = OP_ALLREDUCE,
                                           .dtype = dtypes[d],
                                           .reduction = reduction,
                                           .count = counts[i / 2],
                                           .in_arena = i % 2,
                                           .localities = self->context});
}

static void every_dtype_with_every_reduction(void **state)
{
    static const uint32_t localities[] = {1, 2, 2};

    (void)state;
    run_ranks(3, NULL, run_every_reduction, NULL);
    run_ranks(3, localities, run_every_reduction, (void *)localities);
}

static void add_in_order(struct rank *self)
{
    static const float terms[] = {0x1p30F, 1, -0x1p30F, 2};
    static const size_t counts[] = {TINY, SMALL, LARGE};
    static const enum path paths[] = {PATH_SMALL, PATH_SMALL,  PATH_SMALL,
                                      PATH_SMALL, PATH_STAGED, PATH_DIRECT};

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        float *values = (float *)(i % 2 ? self->arena_memory : self->private_memory);
        size_t count = counts[i / 2];

        for (size_t k = 0; k < count; k++)
            values[k] = terms[self->rank];
        assert_ok(shoal_group_allreduce(self->group, values, count, SHOAL_FLOAT32, SHOAL_SUM,
                                        PATIENCE, values));
        assert_that(self->group->call.path == paths[i]);
        for (size_t k = 0; k < count; k++)
            assert_that(values[k] == *(float *)self->context);
    }
}

/* 2^30 swallows whichever small terms meet it before -2^30 does. */
static void the_order_of_a_sum_follows_the_nodes(void **state)
{
    (void)state;
    run_ranks(4, NULL, add_in_order, &(float){2});
    run_ranks(4, (const uint32_t[]){1, 2, 1, 2}, add_in_order, &(float){3});
    run_ranks(4, (const uint32_t[]){2, 2, 1, 1}, add_in_order, &(float){0});
    run_ranks(4, (const uint32_t[]){4, 3, 2, 1}, add_in_order, &(float){2});
}

static void move_other_dtypes(struct rank *self)
{
    job_run(self, (struct job){.operation = OP_ALLGATHER, .dtype = SHOAL_BOOL, .count = SMALL});
    job_run(self, (struct job){.operation = OP_ALLTOALL, .dtype = SHOAL_INT16, .count = LARGE});
}

static void any_dtype_can_be_moved(void **state)
{
    (void)state;
    run_ranks(2, NULL, move_other_dtypes, NULL);
}

static void run_long_jobs(struct rank *self)
{
    for (enum operation operation = OP_BROADCAST; operation < OP_COUNT; operation++) {
        struct job job = sum_of(MOST_BYTES / 9 | 1, true);

        job.operation = operation;
        job_run(self, job);
        assert_that(self->group->call.path == PATH_DIRECT && self->group->call.pieces > 1);
    }
}

static void tensors_are_read_in_several_pieces(void **state)
{
    (void)state;
    run_ranks(2, NULL, run_long_jobs, NULL);
}

static void sum_a_large_tensor(struct rank *self)
{
    const int32_t count = 5000011;
    int32_t *input = arena_memory(self->domain, 2 * sizeof(*input) * count);

    for (int in_place = 0; in_place < 2; in_place++) {
        int32_t *output = in_place ? input : input + count;

        for (int32_t i = 0; i < count; i++)
            input[i] = i << self->rank;
        assert_ok(shoal_group_allreduce(self->group, input, count, SHOAL_INT32, SHOAL_SUM, PATIENCE,
                                        output));
        for (int32_t i = 0; i < count; i++)
            assert_that(output[i] == i * ((1 << self->size) - 1));
    }
}

/* Its results are fetched from the outputs, with no copy in a stage. */
static void a_tensor_larger_than_the_caches_is_summed(void **state)
{
    (void)state;
    run_ranks(2, NULL, sum_a_large_tensor, NULL);
    run_ranks(3, (const uint32_t[]){1, 2, 1}, sum_a_large_tensor, NULL);
}

static void count_between_barriers(struct rank *self)
{
    _Atomic int *arrivals = self->context;

    for (int round = 1; round <= 2000; round++) {
        int seen;

        atomic_fetch_add(arrivals, 1);
        assert_ok(shoal_group_barrier(self->group, PATIENCE));
        seen = atomic_load(arrivals);
        assert_that(seen >= round * self->size && seen < (round + 1) * self->size);
    }
}

static void nobody_passes_a_barrier_early(void **state)
{
    static const int sizes[] = {1, 2, 3, 5, 8};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        run_ranks(sizes[i], NULL, count_between_barriers, shared_memory(sizeof(_Atomic int)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(one_rank),
        domain_test(two_ranks),
        domain_test(three_ranks),
        domain_test(five_ranks),
        domain_test(eight_ranks),
        domain_test(ranks_on_several_nodes),
        domain_test(every_dtype_with_every_reduction),
        domain_test(the_order_of_a_sum_follows_the_nodes),
        domain_test(any_dtype_can_be_moved),
        domain_test(tensors_are_read_in_several_pieces),
        domain_test(a_tensor_larger_than_the_caches_is_summed),
        domain_test(nobody_passes_a_barrier_early),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
