#include "bench/shoal/common.h"

static shoal_domain *domain;
static shoal_group *group;
static shoal_tensor tensor;
static float *buffer;

static void join(const struct worker *worker)
{
    domain = open_domain();
    check(shoal_group_open(domain, "group", worker->rank, match_processes(worker->match), NULL,
                           &group));
}

static void setup_in_arena(struct worker *worker)
{
    int64_t count = (int64_t)(worker->match->bytes / sizeof(float));

    join(worker);
    check(shoal_tensor_alloc(domain, SHOAL_FLOAT32, 1, &count, NULL, &tensor));
    buffer = shoal_tensor_data(tensor);
}

static void setup_private(struct worker *worker)
{
    join(worker);
    buffer = private_floats(worker->match->bytes);
}

static void sum(float *data, size_t count)
{
    check(shoal_group_allreduce(group, data, count, SHOAL_FLOAT32, SHOAL_SUM, SHOAL_FOREVER, data));
}

static void run(struct worker *worker, uint64_t steps)
{
    reduce_steps(worker, steps, buffer, sum);
}

static void sum_tensor(float *data, size_t count)
{
    (void)data, (void)count;
    check(shoal_group_allreduce_tensor(group, tensor, SHOAL_SUM, SHOAL_FOREVER));
}

static void run_in_arena(struct worker *worker, uint64_t steps)
{
    reduce_steps(worker, steps, buffer, sum_tensor);
}

const struct contender allreduce = {.setup = setup_in_arena, .run = run_in_arena};
const struct contender allreduce_private = {.setup = setup_private, .run = run};
