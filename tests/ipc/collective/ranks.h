/* What the tests of collectives share: running ranks, and a model of each operation's result. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

#include "ipc/collective/group.h"

#define MOST_RANKS 8
#define MOST_BYTES (2 * MiB) /* of one buffer */
#define GUARD 64             /* bytes after an output, which must stay as they were */
#define UNTOUCHED 0xa5

/* Elements of float32 that take each path among up to 8 ranks. */
#define TINY 3
#define SMALL 1001
#define LARGE 100003

struct rank {
    int rank, size;
    uint32_t locality;
    void (*body)(struct rank *self);
    void *context;
    shoal_domain *domain;
    shoal_group *group;
    uint8_t *private_memory, *arena_memory; /* each has room for an input and an output */
};

static inline shoal_group *open_group(shoal_domain *domain, int rank, int size)
{
    shoal_group *group = NULL;

    assert_ok(shoal_group_open(domain, "g", rank, size, NULL, &group));
    return group;
}

/* The tensor lasts as long as the process. */
static inline void *arena_memory(shoal_domain *domain, int64_t bytes)
{
    shoal_tensor tensor;

    assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &bytes, NULL, &tensor));
    return shoal_tensor_data(tensor);
}

static inline void rank_open(struct rank *self, shoal_domain *domain)
{
    self->domain = domain;
    self->private_memory = shared_memory(2 * MOST_BYTES);
    self->arena_memory = arena_memory(domain, 2 * MOST_BYTES);
    assert_ok(shoal_group_open(domain, "g", self->rank, self->size,
                               SHOAL_OPTIONS(group, .locality = self->locality), &self->group));
}

static inline void rank_main(void *argument)
{
    struct rank *self = argument;

    rank_open(self, join_test_domain());
    self->body(self);
    shoal_group_close(self->group);
}

static inline pid_t start_rank(struct rank rank)
{
    return child_start(rank_main, &rank);
}

/* `localities` has one for each rank, or is NULL. */
static inline void run_ranks(int size, const uint32_t *localities, void (*body)(struct rank *self),
                             void *context)
{
    pid_t children[MOST_RANKS];

    for (int rank = 0; rank < size; rank++)
        children[rank] = start_rank((struct rank){.rank = rank,
                                                  .size = size,
                                                  .locality = localities ? localities[rank] : 0,
                                                  .body = body,
                                                  .context = context});
    for (int rank = 0; rank < size; rank++)
        child_join(children[rank]);
}

/* One collective as one rank makes it. */
struct job {
    enum operation operation;
    shoal_dtype dtype;
    shoal_reduction reduction;
    size_t count;
    int root;
    bool in_arena, in_place;
    size_t skew; /* of the buffers from an aligned address, in elements */
    const uint32_t *localities;
    uint8_t *input, *output; /* set by job_prepare() */
};

static inline struct job sum_of(size_t count, bool in_arena)
{
    return (struct job){.operation = OP_ALLREDUCE,
                        .dtype = SHOAL_FLOAT32,
                        .reduction = SHOAL_SUM,
                        .count = count,
                        .in_arena = in_arena};
}

static inline size_t block_bytes(const struct job *job)
{
    return job->count * shoal_dtype_size(job->dtype);
}

static inline size_t input_bytes(const struct job *job, int size)
{
    bool many = job->operation == OP_REDUCE_SCATTER || job->operation == OP_SCATTER ||
                job->operation == OP_ALLTOALL;

    return block_bytes(job) * (many ? size : 1);
}

static inline size_t output_bytes(const struct job *job, int size)
{
    bool many = job->operation == OP_GATHER || job->operation == OP_ALLGATHER ||
                job->operation == OP_ALLTOALL;

    return block_bytes(job) * (many ? size : 1);
}

/* A rank's input: in every floating dtype, finite numbers of mixed sign and magnitude. */
static inline const uint8_t *input_for(int rank)
{
    static uint16_t pool[(MOST_BYTES + MOST_RANKS * KiB) / 2];
    uint64_t seed = 1;

    if (!pool[0])
        for (size_t i = 0; i < ARRAY_SIZE(pool); i++)
            pool[i] = 0x3800 | (random_below(&seed, 0x10000) & 0x87ff);
    return (const uint8_t *)pool + rank * KiB;
}

static inline void job_prepare(const struct rank *self, struct job *job)
{
    size_t in = input_bytes(job, self->size), out = output_bytes(job, self->size);
    size_t skew = job->skew * shoal_dtype_size(job->dtype), own = self->rank * block_bytes(job);
    uint8_t *memory = (job->in_arena ? self->arena_memory : self->private_memory) + skew;

    assert_that(max_u64(in, out) + skew + GUARD <= MOST_BYTES);
    job->input = memory;
    job->output = memory + MOST_BYTES;
    if (job->in_place || job->operation == OP_BROADCAST) {
        job->input = memory + (out > in ? own : 0);
        job->output = memory + (in > out ? own : 0);
    }
    memset(job->output, UNTOUCHED, out + GUARD);
    memcpy(job->input, input_for(self->rank), in);
}

static inline int job_call(const struct rank *self, const struct job *job, uint64_t timeout)
{
    shoal_group *group = self->group;
    const void *in = job->input;
    void *out = job->output;

    switch (job->operation) {
    case OP_BROADCAST:
        return shoal_group_broadcast(group, out, job->count, job->dtype, job->root, timeout);
    case OP_REDUCE:
        return shoal_group_reduce(group, in, job->count, job->dtype, job->reduction, job->root,
                                  timeout, out);
    case OP_ALLREDUCE:
        return shoal_group_allreduce(group, in, job->count, job->dtype, job->reduction, timeout,
                                     out);
    case OP_REDUCE_SCATTER:
        return shoal_group_reduce_scatter(group, in, job->count, job->dtype, job->reduction,
                                          timeout, out);
    case OP_GATHER:
        return shoal_group_gather(group, in, job->count, job->dtype, job->root, timeout, out);
    case OP_ALLGATHER:
        return shoal_group_allgather(group, in, job->count, job->dtype, timeout, out);
    case OP_SCATTER:
        return shoal_group_scatter(group, in, job->count, job->dtype, job->root, timeout, out);
    case OP_ALLTOALL:
        return shoal_group_alltoall(group, in, job->count, job->dtype, timeout, out);
    default:
        return shoal_group_barrier(group, timeout);
    }
}

/* The documented order, by the scalar kernel. */
static inline void model_reduction(const struct job *job, int size, size_t offset, uint8_t *result)
{
    static uint8_t partials[MOST_RANKS][2 * MOST_BYTES];
    const uint8_t *members[MOST_RANKS], *nodes[MOST_RANKS];
    bool mean = job->reduction == SHOAL_MEAN;
    const uint32_t *localities = mean && is_integer(job->dtype) ? NULL : job->localities;
    struct fold within = {members,    0,          size,   job->reduction, job->dtype,
                          job->dtype, job->count, result, false,          NULL};
    struct fold across = {
        nodes,      0,          size,   job->reduction, accumulator_of(job->dtype),
        job->dtype, job->count, result, false,          NULL};
    unsigned seen = 0;

    for (int lowest = 0; lowest < size; lowest++) {
        if (seen >> lowest & 1)
            continue;
        within.source_count = 0;
        for (int rank = lowest; rank < size; rank++) {
            if (localities && localities[rank] != localities[lowest])
                continue;
            members[within.source_count++] = input_for(rank) + offset;
            seen |= 1U << rank;
        }
        if (localities) {
            within.reduction = mean ? SHOAL_SUM : job->reduction;
            within.to = across.from;
            nodes[across.source_count++] = within.output = partials[lowest];
        }
        fold_run(ISA_SCALAR, &within);
    }
    if (localities)
        fold_run(ISA_SCALAR, &across);
}

/* False if the rank has no output. */
static inline bool model(const struct job *job, int rank, int size, uint8_t *result)
{
    size_t block = block_bytes(job), own = input_bytes(job, size) > block ? rank * block : 0;

    if ((job->operation == OP_REDUCE || job->operation == OP_GATHER) && rank != job->root)
        return false;
    if (job->operation >= OP_REDUCE && job->operation <= OP_REDUCE_SCATTER)
        model_reduction(job, size, own, result);
    else if (job->operation == OP_BROADCAST || job->operation == OP_SCATTER)
        memcpy(result, input_for(job->root) + own, block);
    else
        for (int from = 0; from < size; from++)
            memcpy(result + from * block, input_for(from) + own, block);
    return true;
}

static inline void job_verify(const struct rank *self, const struct job *job)
{
    static uint8_t expected[MOST_BYTES];
    size_t in = input_bytes(job, self->size), out = output_bytes(job, self->size);
    bool apart = !job->in_place && job->operation != OP_BROADCAST;
    bool has_output = model(job, self->rank, self->size, expected);

    if (!has_output)
        memset(expected, UNTOUCHED, out);
    memset(expected + out, UNTOUCHED, GUARD);
    if ((has_output || apart) &&
        memcmp(job->output, expected, out + (in > out && !apart ? 0 : GUARD)))
        fail_msg(
            "rank %d of %d: wrong %s of %zu %s, reduction %d, root %d, arena %d, in place %d\n",
            self->rank, self->size, operation_name(job->operation), job->count,
            shoal_dtype_name(job->dtype), job->reduction, job->root, job->in_arena, job->in_place);
    if (apart || !has_output)
        assert_that(!memcmp(job->input, input_for(self->rank), in));
}

static inline void job_run(const struct rank *self, struct job job)
{
    job_prepare(self, &job);
    assert_ok(job_call(self, &job, PATIENCE));
    job_verify(self, &job);
}
