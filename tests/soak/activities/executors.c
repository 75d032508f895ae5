/*
 * Every process submits runs of one graph, and is a worker for everyone's. A run's input is a
 * number and a count of calls for each node; its output is a payload made from that number.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/soak/item.h"

#define EXECUTOR "executor"
#define NODES 5
#define RISKY 3 /* the one node that is not idempotent */
#define JOBS 3
#define REFUSED SHOAL_ERR_DTYPE /* what a node fails with on purpose */

#define MAY_END                                                                  \
    (MAY_WAIT | MAY_ALLOCATE | MAY(SHOAL_ERR_PEER_DIED) | MAY(SHOAL_CANCELLED) | \
     MAY(SHOAL_ERR_DEADLINE) | MAY(SHOAL_ERR_ABORTED) | MAY(REFUSED))

struct input {
    uint64_t item;
    uint64_t calls[NODES];
};

static shoal_executor *executor;
static shoal_pool *pool;
static shoal_worker *worker;
static shoal_poller *poller;
static struct job {
    shoal_binding bindings[2];
    shoal_run run;
    bool open, asynchronous;
} jobs[JOBS];
static bool auditing;

/* Makes the last input the output. */
static int pass_on(const shoal_task *task)
{
    shoal_tensor tensor;
    int rc = shoal_task_retain_input(task, task->input_count - 1, &tensor);

    if (rc)
        return rc;
    rc = shoal_task_set_output(task, 0, tensor);
    return shoal_tensor_release(tensor) ? SHOAL_ERR_STALE : rc;
}

/* An output has the size that was declared, or that of an input, or one that varies. */
static int node(const shoal_task *task)
{
    struct input *input = task->inputs[0].data;
    const shoal_tensor_info *last = &task->inputs[task->input_count - 1];
    int64_t bytes = task->outputs[0].data ? (int64_t)task->outputs[0].bytes
                                          : 64 * (1 + (int64_t)(input->item % 8));
    int rc;

    input->calls[task->argument]++;
    for (size_t i = 1; i < task->input_count; i++)
        if (payload_read(task->inputs[i].data, task->inputs[i].bytes, task->node) != input->item)
            found(CORRUPTED, 1, "node %s was given another run's tensor", task->node);
    if (shoal_task_cancelled(task))
        return 0;
    if (!auditing && one_in(200))
        return shoal_task_fail(task, REFUSED, "on purpose");
    if (last != task->inputs && one_in(3))
        return pass_on(task);
    if (!(rc = shoal_task_alloc(task, 0, SHOAL_UINT8, 1, &bytes)))
        payload_write(task->outputs[0].data, task->outputs[0].bytes, input->item);
    return rc;
}

static shoal_graph *make_graph(void)
{
    static const struct {
        const char *name, *inputs[4];
        bool declared;
    } nodes[NODES] = {
        {"a", {"x"}, true},      {"b", {"x", "a"}, false},      {"c", {"x", "a"}, true},
        {"d", {"x", "c"}, true}, {"y", {"x", "d", "b"}, false},
    };
    shoal_graph *graph;

    assert_ok(shoal_graph_create(SHOAL_OPTIONS(graph, .infer_edges = true), &graph));
    for (uint64_t i = 0; i < NODES; i++) {
        assert_ok(
            shoal_graph_add_node(graph, nodes[i].name,
                                 SHOAL_OPTIONS(node, .function = "node", .inputs = nodes[i].inputs,
                                               .outputs = SHOAL_NAMES(nodes[i].name), .argument = i,
                                               .idempotent = i != RISKY)));
        if (nodes[i].declared)
            assert_ok(shoal_graph_add_tensor(
                graph, nodes[i].name,
                SHOAL_OPTIONS(port, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {256})));
    }
    return graph;
}

static bool open_pool(const char *name, shoal_pool **opened)
{
    int rc = CALL(shoal_pool_open(executor, name, opened), MAY_ALLOCATE | MAY(SHOAL_ERR_NOT_FOUND));
    shoal_graph *graph;

    if (rc != SHOAL_ERR_NOT_FOUND)
        return !rc;
    graph = make_graph();
    rc = CALL(shoal_pool_create(executor, name, graph, 4,
                                SHOAL_OPTIONS(pool, .wait_for_workers = true), opened),
              MAY_ALLOCATE | MAY(SHOAL_ERR_EXISTS));
    shoal_graph_close(graph);
    return !rc;
}

static bool open_all(void)
{
    const shoal_executor_options *limits =
        SHOAL_OPTIONS(executor, .max_active = 3, .max_queued = 8, .max_workers = 2 * MAX_WORKERS,
                      .max_bindings = 2);

    if ((!executor &&
         CALL(shoal_executor_open(self.domain, EXECUTOR, limits, &executor), MAY_ALLOCATE)) ||
        (!pool && !open_pool("lasting", &pool)) ||
        (!poller && CALL(shoal_poller_open(self.domain, NULL, &poller), MAY_ALLOCATE)))
        return false;
    return worker || (!CALL(shoal_worker_open(executor, NULL, &worker), MAY_ALLOCATE) &&
                      !CALL(shoal_worker_register(worker, "node", node, NULL), 0));
}

static void drop(struct job *job)
{
    CALL(shoal_tensor_release(job->bindings[0].tensor), 0);
    CALL(shoal_tensor_release(job->bindings[1].tensor), 0);
    *job = (struct job){0};
}

/* True if the run has succeeded. */
static bool judge(struct job *job, int rc, char *trace)
{
    const struct input *input = shoal_tensor_data(job->bindings[0].tensor);
    shoal_tensor_info output;

    if (input->calls[RISKY] > 1)
        found(DUPLICATED, 1, "a node that is not idempotent ran twice in run %" PRIu64,
              job->run.id);
    for (size_t i = 0; !rc && i < NODES; i++)
        if (!input->calls[i])
            found(LOST, 1, "run %" PRIu64 " succeeded without node %zu", job->run.id, i);
    if (!rc && !CALL(shoal_tensor_describe(job->bindings[1].tensor, &output), 0) &&
        payload_read(output.data, output.bytes, "an output") != input->item)
        found(CORRUPTED, 1, "run %" PRIu64 " has another's output", job->run.id);
    if (!rc && trace && !strstr(trace, "\"name\":\"y\""))
        found(LOST, 1, "the trace of run %" PRIu64 " lacks its last node", job->run.id);
    free(trace);
    drop(job);
    return !rc;
}

static void call_back(int status, const shoal_run_result *result, void *context)
{
    struct job *job = context;

    if (!job->open)
        found(DUPLICATED, 1, "run %" PRIu64 " has completed twice", result->id);
    else
        judge(job, CALL(status, MAY_END | MAY(SHOAL_FULL)), result->trace);
}

static void submit(struct job *job)
{
    const shoal_run_options *options =
        SHOAL_OPTIONS(run, .priority = (int32_t)draw(3), .trace = one_in(10),
                      .deadline = !auditing && one_in(10) ? draw(MILLISECOND) : 0);
    shoal_run_result result = {.size = sizeof(result)};
    int rc;

    *job = (struct job){.bindings = {{.name = "x"}, {.name = "y"}}};
    if (CALL(shoal_tensor_alloc(self.domain, SHOAL_UINT8, 1, &(int64_t){sizeof(struct input)}, NULL,
                                &job->bindings[0].tensor),
             MAY_ALLOCATE))
        return;
    *(struct input *)shoal_tensor_data(job->bindings[0].tensor) =
        (struct input){.item = item_mint()};
    if (!auditing && one_in(20)) {
        rc = CALL(shoal_pool_run(pool, job->bindings, 2, options, draw_timeout(), &result),
                  MAY_END | MAY(SHOAL_FULL));
        judge(job, rc, result.trace);
        return;
    }
    job->asynchronous = !auditing && one_in(4);
    if (job->asynchronous)
        rc = CALL(shoal_pool_run_async(pool, job->bindings, 2, options, poller, call_back, job,
                                       &job->run),
                  MAY_ALLOCATE);
    else
        rc = CALL(shoal_pool_submit(pool, job->bindings, 2, options, draw_timeout(), &job->run),
                  MAY_WAIT | MAY_ALLOCATE | MAY(SHOAL_FULL) | MAY(SHOAL_ERR_DEADLINE));
    if (!(job->open = !rc))
        drop(job);
}

/* True if the run has succeeded, and was waited for. */
static bool collect(struct job *job)
{
    shoal_run_result result = {.size = sizeof(result)};
    int rc;

    if (job->asynchronous) {
        CALL(shoal_poll(poller, draw_timeout(), 0, NULL, NULL), MAY_WAIT | MAY(SHOAL_EMPTY));
        return false;
    }
    rc = CALL(shoal_pool_wait(pool, job->run, draw_timeout(), &result), MAY_END);
    return rc != SHOAL_TIMED_OUT && rc != SHOAL_INTERRUPTED && judge(job, rc, result.trace);
}

static void work(void)
{
    const shoal_task *task;

    if (one_in(2))
        CALL(shoal_worker_serve(worker, 0), MAY_ALLOCATE | MAY(SHOAL_EMPTY));
    else if (!CALL(shoal_worker_take(worker, draw_timeout(), &task),
                   MAY_WAIT | MAY_ALLOCATE | MAY(SHOAL_EMPTY)))
        CALL(shoal_task_finish(task, node(task)), 0);
}

static void close_worker(void)
{
    CALL_VOID(shoal_worker_close(worker));
    worker = NULL;
}

/* That is for good, so it takes an executor of its own, which others may be deleting. */
static void shut_down(void)
{
    const shoal_executor_options *limits = SHOAL_OPTIONS(executor, .max_active = 1, .max_queued = 1,
                                                         .max_workers = 1, .max_bindings = 1);
    shoal_executor *passing;

    if (CALL(shoal_executor_open(self.domain, EXECUTOR "-passing", limits, &passing), MAY_ALLOCATE))
        return;
    CALL(shoal_executor_shutdown(passing, 0), MAY(SHOAL_ERR_NOT_FOUND));
    CALL_VOID(shoal_executor_close(passing));
    delete_object(EXECUTOR "-passing");
}

static void meddle(struct job *job)
{
    shoal_pool *passing;

    if (job->open && (job->asynchronous || one_in(2))) {
        CALL(shoal_pool_cancel(pool, job->run), 0);
    } else if (job->open) {
        CALL(shoal_pool_abandon(pool, job->run), 0);
        drop(job);
    } else if (one_in(2)) {
        close_worker();
    } else if (one_in(4)) {
        shut_down();
    } else if (open_pool("passing", &passing)) {
        CALL(shoal_pool_delete(executor, "passing"), MAY_ALLOCATE);
        CALL_VOID(shoal_pool_close(passing));
    }
}

static bool step(void)
{
    struct job *job = &jobs[draw(JOBS)];

    if (!open_all())
        return false;
    if (one_in(20)) {
        meddle(job);
        return false;
    }
    if (!job->open)
        submit(job);
    work();
    return job->open && collect(job);
}

static void rest(void)
{
    close_worker();
    CALL_VOID(shoal_poller_close(poller));
    poller = NULL;
    for (const struct job *job = jobs; job < jobs + JOBS; job++)
        if (job->asynchronous)
            found(LOST, 1, "run %" PRIu64 " never had its callback", job->run.id);
    CALL_VOID(shoal_pool_close(pool));
    CALL_VOID(shoal_executor_close(executor));
    pool = NULL;
    executor = NULL;
    for (struct job *job = jobs; job < jobs + JOBS; job++)
        drop(job);
}

/* Everyone has abandoned their runs or died, so none may be left, and every seat must be free. */
static void audit(void)
{
    shoal_executor_stats stats = {.size = sizeof(stats)};

    auditing = true;
    assert_that(open_all());
    assert_ok(shoal_executor_stat(executor, &stats));
    if (stats.active + stats.queued + stats.uncollected + stats.workers != 1)
        found(LOST, 1,
              "the executor is left with %" PRIu64 " active runs, %" PRIu64 " queued, %" PRIu64
              " uncollected and %" PRIu64 " other workers",
              stats.active, stats.queued, stats.uncollected, stats.workers - 1);
    for (struct job *job = jobs; job < jobs + JOBS; job++)
        submit(job);
    assert_ok(shoal_executor_stat(executor, &stats));
    CALL(shoal_worker_serve(worker, 0), MAY(SHOAL_EMPTY));
    for (struct job *job = jobs; job < jobs + JOBS; job++)
        if (stats.active != JOBS || !collect(job))
            found(LOST, 1, "the executor has lost a seat or a slot");
    rest();
    delete_object(EXECUTOR);
    delete_object(EXECUTOR "-passing");
    auditing = false; /* workers are forked from this process */
}

const struct activity executor_activity = {"executors", 4, NULL, step, rest, audit, NULL};
