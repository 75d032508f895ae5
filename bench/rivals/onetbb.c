/* oneTBB has its graph in rank 0. Rank 1 sleeps through each round, and leaves it its core. */
#include <sched.h>
#include <semaphore.h>

#include "bench/dag.h"
#include "bench/rivals/onetbb_flow.h"
#include "bench/work.h"

struct shared {
    sem_t round_over;
    int second_cpu;
};

static uint64_t nodes;

/* True in the rank that builds the graph. */
static bool meet(const struct worker *worker, uint64_t node_count)
{
    struct shared *shared = worker->shared;

    nodes = node_count;
    if (worker->rank) {
        must(sem_init(&shared->round_over, 1, 0), "sem_init");
        shared->second_cpu = (int)must(sched_getcpu(), "sched_getcpu");
    }
    worker_meet(worker);
    return !worker->rank;
}

static void setup_chain(struct worker *worker)
{
    if (meet(worker, CHAIN_NODES))
        onetbb_build_chain(false);
}

static void setup_light_chain(struct worker *worker)
{
    if (meet(worker, CHAIN_NODES))
        onetbb_build_chain(true);
}

static void setup_wide(struct worker *worker)
{
    if (meet(worker, WIDE_NODES + 2))
        onetbb_build_wide(((struct shared *)worker->shared)->second_cpu);
}

static void run(struct worker *worker, uint64_t runs)
{
    struct shared *shared = worker->shared;

    if (worker->rank) {
        must(sem_wait(&shared->round_over), "sem_wait");
        return;
    }
    expect(onetbb_run(runs), runs * nodes);
    must(sem_post(&shared->round_over), "sem_post");
}

const struct contender onetbb_chain = {.setup = setup_chain, .run = run};
const struct contender onetbb_light_chain = {.setup = setup_light_chain, .run = run};
const struct contender onetbb_wide = {.setup = setup_wide, .run = run};
