/* Rank 0 submits the runs, one at a time. Rank 1 is a worker, and so is rank 0 where there are two.
 */
#include <stdio.h>

#include "bench/dag.h"
#include "bench/shoal/common.h"

static shoal_executor *executor;
static shoal_pool *pool, *stopper;
static shoal_worker *own_worker;
static uint64_t calls;

static const uint64_t rank_ids[] = {0, 1};

static int count(const shoal_task *task)
{
    (void)task;
    calls++;
    return 0;
}

static int work(const shoal_task *task)
{
    wide_node_work();
    return count(task);
}

static int stop(const shoal_task *task)
{
    shoal_worker_stop(task->context);
    return 0;
}

static shoal_worker *open_worker(uint64_t id)
{
    shoal_worker *worker;

    check(shoal_worker_open(executor, SHOAL_OPTIONS(worker, .id = id), &worker));
    check(shoal_worker_register(worker, "count", count, NULL));
    check(shoal_worker_register(worker, "work", work, NULL));
    check(shoal_worker_register(worker, "stop", stop, worker));
    return worker;
}

static shoal_pool *make_pool(const char *name, void (*build)(shoal_graph *))
{
    shoal_graph *graph;
    shoal_pool *made;

    check(shoal_graph_create(NULL, &graph));
    build(graph);
    check(shoal_pool_create(executor, name, graph, 1, SHOAL_OPTIONS(pool, .wait_for_workers = true),
                            &made));
    shoal_graph_close(graph);
    return made;
}

static void build_stopper(shoal_graph *graph)
{
    check(shoal_graph_add_node(graph, "stop",
                               SHOAL_OPTIONS(node, .workers = &rank_ids[1], .worker_count = 1)));
}

/* The last node is rank 0's if they alternate, and has the argument 1. */
static void add_chain(shoal_graph *graph, bool alternate)
{
    char names[2][16];

    for (int i = 0; i < CHAIN_NODES; i++) {
        snprintf(names[i % 2], sizeof(*names), "%d", i);
        check(shoal_graph_add_node(graph, names[i % 2],
                                   SHOAL_OPTIONS(node, .function = "count",
                                                 .after = SHOAL_NAMES(i ? names[!(i % 2)] : NULL),
                                                 .workers = &rank_ids[!alternate || !(i % 2)],
                                                 .worker_count = 1,
                                                 .argument = i == CHAIN_NODES - 1)));
    }
}

static void build_chain(shoal_graph *graph)
{
    add_chain(graph, false);
}

static void build_hops(shoal_graph *graph)
{
    add_chain(graph, true);
}

static void build_wide(shoal_graph *graph)
{
    static char names[WIDE_NODES][16];
    const char *all[WIDE_NODES + 1] = {0};

    check(shoal_graph_add_node(graph, "fork", SHOAL_OPTIONS(node, .function = "count")));
    for (int i = 0; i < WIDE_NODES; i++) {
        snprintf(names[i], sizeof(*names), "%d", i);
        all[i] = names[i];
        check(shoal_graph_add_node(
            graph, all[i], SHOAL_OPTIONS(node, .function = "work", .after = SHOAL_NAMES("fork"))));
    }
    check(
        shoal_graph_add_node(graph, "join",
                             SHOAL_OPTIONS(node, .function = "count", .after = all,
                                           .workers = rank_ids, .worker_count = 1, .argument = 1)));
}

static void set_up(const struct worker *worker, void (*build)(shoal_graph *), bool two_workers)
{
    check(shoal_executor_open(open_domain(), "executor", NULL, &executor));
    if (worker->rank)
        return;
    pool = make_pool("graph", build);
    stopper = make_pool("stopper", build_stopper);
    own_worker = two_workers ? open_worker(0) : NULL;
}

static void work_to_the_last_node(void)
{
    for (bool last = false; !last;) {
        const shoal_task *task;

        check(shoal_worker_take(own_worker, SHOAL_FOREVER, &task));
        last = task->argument;
        check(shoal_task_finish(task, (task->function[0] == 'w' ? work : count)(task)));
    }
}

static void run_graph(struct worker *worker, uint64_t runs, uint64_t nodes)
{
    calls = 0;
    if (worker->rank) {
        shoal_worker *server = open_worker(1);

        expect(shoal_worker_serve(server, SHOAL_FOREVER), SHOAL_CANCELLED);
        shoal_worker_close(server);
        worker->balance = -calls;
        return;
    }
    for (uint64_t i = 0; i < runs; i++) {
        shoal_run run;

        check(shoal_pool_submit(pool, NULL, 0, NULL, SHOAL_FOREVER, &run));
        if (own_worker)
            work_to_the_last_node();
        check(shoal_pool_wait(pool, run, SHOAL_FOREVER, NULL));
    }
    check(shoal_pool_run(stopper, NULL, 0, NULL, SHOAL_FOREVER, NULL));
    worker->balance = runs * nodes - calls;
}

static void setup_chain(struct worker *worker)
{
    set_up(worker, build_chain, false);
}

static void setup_hop(struct worker *worker)
{
    set_up(worker, build_hops, true);
}

static void setup_wide(struct worker *worker)
{
    set_up(worker, build_wide, true);
}

static void run_chain(struct worker *worker, uint64_t runs)
{
    run_graph(worker, runs, CHAIN_NODES);
}

static void run_wide(struct worker *worker, uint64_t runs)
{
    run_graph(worker, runs, WIDE_NODES + 2);
}

extern const struct contender ring_rtt;

static void setup_ring_hops(struct worker *worker)
{
    ring_rtt.setup(worker);
}

/* As many one-way trips as the chain has nodes. */
static void run_ring_hops(struct worker *worker, uint64_t runs)
{
    struct worker in_trips = *worker;

    in_trips.done *= CHAIN_NODES / 2;
    ring_rtt.run(&in_trips, runs * CHAIN_NODES / 2);
}

const struct contender dag_chain = {.setup = setup_chain, .run = run_chain};
const struct contender dag_hop = {.setup = setup_hop, .run = run_chain};
const struct contender dag_wide = {.setup = setup_wide, .run = run_wide};
const struct contender ring_hops = {.setup = setup_ring_hops, .run = run_ring_hops};
