/*
 * Run under mpirun. Every rank makes each collective through Shoal and through MPI, and compares.
 * The values are small integers, which every dtype holds exactly, so MPI's order does not matter.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/collective/group.h"

#define MOST_BYTES (8 * MiB)
#define TIMEOUT SHOAL_SECONDS(60)

static struct {
    int rank, size;
    shoal_domain *domain;
    shoal_group *group;
    uint8_t *buffers[2];     /* private and in the arena; each is an input and then an output */
    uint8_t *input, *output; /* MPI's */
} self;

struct job {
    enum operation operation;
    shoal_dtype dtype;
    shoal_reduction reduction;
    int count, root;
    bool as_tensor; /* an all-reduce through shoal_group_allreduce_tensor() */
};

static void must(bool held, const char *what)
{
    if (held)
        return;
    fprintf(stderr, "rank %d of %d: %s\n", self.rank, self.size, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static void must_succeed(int status)
{
    must(status == SHOAL_OK, shoal_last_error());
}

/* MPI has no half precision, so it is given float32. */
static MPI_Datatype mpi_type(shoal_dtype dtype)
{
    return dtype == SHOAL_UINT8     ? MPI_UINT8_T
           : dtype == SHOAL_INT32   ? MPI_INT32_T
           : dtype == SHOAL_INT64   ? MPI_INT64_T
           : dtype == SHOAL_FLOAT64 ? MPI_DOUBLE
                                    : MPI_FLOAT;
}

static MPI_Op mpi_op(shoal_reduction reduction)
{
    return reduction == SHOAL_PRODUCT ? MPI_PROD
           : reduction == SHOAL_MIN   ? MPI_MIN
           : reduction == SHOAL_MAX   ? MPI_MAX
                                      : MPI_SUM;
}

static void fill(const struct job *job, size_t count, void *array)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = hash_mix(i * SHOAL_MAX_RANKS + self.rank + job->count);
        int value = (int)(bits >> 1 & (job->reduction == SHOAL_PRODUCT ? 1 : 15)) + 1;
        int sign = bits & 1 ? -1 : 1;

        if (job->dtype == SHOAL_UINT8)
            ((uint8_t *)array)[i] = value;
        else if (job->dtype == SHOAL_INT32)
            ((int32_t *)array)[i] = sign * value;
        else if (job->dtype == SHOAL_INT64)
            ((int64_t *)array)[i] = sign * value;
        else if (job->dtype == SHOAL_FLOAT64)
            ((double *)array)[i] = sign * value;
        else
            ((float *)array)[i] = (float)(sign * value);
    }
}

static void divide(shoal_dtype dtype, size_t count, void *array)
{
    for (size_t i = 0; i < count; i++) {
        if (dtype == SHOAL_UINT8)
            ((uint8_t *)array)[i] /= self.size;
        else if (dtype == SHOAL_INT32)
            ((int32_t *)array)[i] /= self.size;
        else if (dtype == SHOAL_INT64)
            ((int64_t *)array)[i] /= self.size;
        else if (dtype == SHOAL_FLOAT64)
            ((double *)array)[i] /= self.size;
        else
            ((float *)array)[i] /= (float)self.size;
    }
}

/* From what MPI is given to `dtype`. */
static void convert(shoal_dtype dtype, const uint8_t *from, size_t count, uint8_t *to)
{
    fold_run(ISA_SCALAR, &(struct fold){&from, 1, 1, SHOAL_SUM, accumulator_of(dtype), dtype, count,
                                        to, false, NULL});
}

static void allreduce_as_tensor(const struct job *job, const void *in, void *out)
{
    size_t bytes = job->count * reducible_size(job->dtype);
    shoal_tensor tensor;

    must_succeed(
        shoal_tensor_alloc(self.domain, job->dtype, 1, &(int64_t){job->count}, NULL, &tensor));
    memcpy(shoal_tensor_data(tensor), in, bytes);
    must_succeed(shoal_group_allreduce_tensor(self.group, tensor, job->reduction, TIMEOUT));
    memcpy(out, shoal_tensor_data(tensor), bytes);
    must_succeed(shoal_tensor_release(tensor));
}

/* Returns how many elements of output this rank has. */
static size_t run_both(const struct job *job, const void *in, void *out)
{
    const int n = job->count, root = job->root;
    const shoal_dtype dtype = job->dtype;
    MPI_Datatype type = mpi_type(dtype);
    MPI_Op op = mpi_op(job->reduction);
    MPI_Comm world = MPI_COMM_WORLD;
    size_t all = (size_t)n * self.size;

    switch (job->operation) {
    case OP_BROADCAST:
        memcpy(out, in, n * reducible_size(dtype));
        fill(job, n, self.output);
        must_succeed(shoal_group_broadcast(self.group, out, n, dtype, root, TIMEOUT));
        MPI_Bcast(self.output, n, type, root, world);
        return n;
    case OP_REDUCE:
        must_succeed(
            shoal_group_reduce(self.group, in, n, dtype, job->reduction, root, TIMEOUT, out));
        MPI_Reduce(self.input, self.output, n, type, op, root, world);
        return self.rank == root ? n : 0;
    case OP_ALLREDUCE:
        if (job->as_tensor)
            allreduce_as_tensor(job, in, out);
        else
            must_succeed(
                shoal_group_allreduce(self.group, in, n, dtype, job->reduction, TIMEOUT, out));
        MPI_Allreduce(self.input, self.output, n, type, op, world);
        return n;
    case OP_REDUCE_SCATTER:
        must_succeed(
            shoal_group_reduce_scatter(self.group, in, n, dtype, job->reduction, TIMEOUT, out));
        MPI_Reduce_scatter_block(self.input, self.output, n, type, op, world);
        return n;
    case OP_GATHER:
        must_succeed(shoal_group_gather(self.group, in, n, dtype, root, TIMEOUT, out));
        MPI_Gather(self.input, n, type, self.output, n, type, root, world);
        return self.rank == root ? all : 0;
    case OP_ALLGATHER:
        must_succeed(shoal_group_allgather(self.group, in, n, dtype, TIMEOUT, out));
        MPI_Allgather(self.input, n, type, self.output, n, type, world);
        return all;
    case OP_SCATTER:
        must_succeed(shoal_group_scatter(self.group, in, n, dtype, root, TIMEOUT, out));
        MPI_Scatter(self.input, n, type, self.output, n, type, root, world);
        return n;
    default:
        must_succeed(shoal_group_alltoall(self.group, in, n, dtype, TIMEOUT, out));
        MPI_Alltoall(self.input, n, type, self.output, n, type, world);
        return all;
    }
}

static void compare(const struct job *job, uint8_t *in)
{
    bool many = job->operation == OP_REDUCE_SCATTER || job->operation >= OP_SCATTER;
    size_t count = (size_t)job->count * (many ? self.size : 1);
    uint8_t *out = in + MOST_BYTES;
    char what[128];

    fill(job, count, self.input);
    convert(job->dtype, self.input, count, in);
    memset(out, 0x55, (size_t)job->count * self.size * reducible_size(job->dtype));
    count = run_both(job, in, out);
    if (job->reduction == SHOAL_MEAN)
        divide(job->dtype, count, self.output);
    convert(job->dtype, self.output, count, self.input);
    snprintf(what, sizeof(what), "%s of %d %s, reduction %d, differs from MPI's",
             job->as_tensor ? "allreduce_tensor" : operation_name(job->operation), job->count,
             shoal_dtype_name(job->dtype), job->reduction);
    must(!memcmp(out, self.input, count * reducible_size(job->dtype)), what);
}

static void compare_operation(enum operation operation, bool as_tensor)
{
    static const shoal_dtype dtypes[] = {SHOAL_FLOAT32,  SHOAL_FLOAT64, SHOAL_FLOAT16,
                                         SHOAL_BFLOAT16, SHOAL_INT32,   SHOAL_INT64,
                                         SHOAL_UINT8};
    static const int counts[] = {1, 13, 1021, 70001};
    bool reduces = operation >= OP_REDUCE && operation <= OP_REDUCE_SCATTER;
    shoal_reduction first = reduces ? SHOAL_SUM : 0, last = reduces ? SHOAL_MEAN : 0;
    int turn = 0;

    for (size_t d = 0; d < ARRAY_SIZE(dtypes); d++)
        for (shoal_reduction reduction = first; reduction <= last; reduction++)
            for (size_t i = 0; i < 2 * ARRAY_SIZE(counts); i++)
                compare(&(struct job){operation, dtypes[d], reduction, counts[i / 2],
                                      turn++ % self.size, as_tensor},
                        self.buffers[i % 2]);
}

static shoal_domain *meet(void)
{
    char name[SHOAL_MAX_DOMAIN_NAME + 1] = "";
    shoal_domain *domain = NULL;

    if (self.rank == 0) {
        must_succeed(shoal_domain_open(NULL, NULL, &domain));
        snprintf(name, sizeof(name), "%s", shoal_domain_name(domain));
    }
    MPI_Bcast(name, sizeof(name), MPI_CHAR, 0, MPI_COMM_WORLD);
    if (self.rank != 0)
        must_succeed(shoal_domain_open(name, NULL, &domain));
    return domain;
}

int main(int argc, char **argv)
{
    static uint8_t private_memory[4][MOST_BYTES] __attribute__((aligned(CACHE_LINE)));
    const int64_t bytes = 2 * MOST_BYTES;
    shoal_tensor tensor;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.size);
    must(self.size <= 8, "the buffers and the values suit at most 8 ranks");
    self.domain = meet();
    must_succeed(shoal_group_open(self.domain, "world", self.rank, self.size, NULL, &self.group));
    must_succeed(shoal_tensor_alloc(self.domain, SHOAL_UINT8, 1, &bytes, NULL, &tensor));
    self.input = private_memory[0];
    self.output = private_memory[1];
    self.buffers[0] = (uint8_t *)private_memory + 2 * MOST_BYTES;
    self.buffers[1] = shoal_tensor_data(tensor);

    for (enum operation operation = OP_BROADCAST; operation < OP_COUNT; operation++)
        compare_operation(operation, false);
    compare_operation(OP_ALLREDUCE, true);

    shoal_group_close(self.group);
    must_succeed(shoal_tensor_release(tensor));
    shoal_domain_close(self.domain);
    return MPI_Finalize();
}
