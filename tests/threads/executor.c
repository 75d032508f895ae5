/* Submitters and workers of one graph, whose tensors only the executor orders. */
#include "tests/ipc/executor/fixture.h"
#include "tests/threads/threads.h"

#define SUBMITTERS 3
#define WORKERS 3
#define RUNS 300

static shoal_executor *executor;
static shoal_pool *pool;
static _Atomic uint64_t submitters_done;

static int sum_of_any_shape(const shoal_task *task)
{
    int rc = shoal_task_alloc(task, 0, SHOAL_FLOAT32, 1, task->inputs[0].shape);

    return rc ? rc : sum(task);
}

static void submit_one(struct thread *thread)
{
    float first = (float)draw(thread, 1000);
    shoal_binding bindings[] = {{"x", ramp(thread->domain, 16, first)}, {.name = "y"}};
    bool cancelled = one_in(thread, 8);
    shoal_run run;
    int rc;

    assert_ok(shoal_pool_submit(pool, bindings, 2, NULL, PATIENCE, &run));
    if (cancelled)
        assert_ok(shoal_pool_cancel(pool, run));
    if ((rc = shoal_pool_wait(pool, run, PATIENCE, NULL)))
        assert_status(rc, cancelled ? SHOAL_CANCELLED : 0);
    else
        assert_ramp(bindings[1].tensor, 16, 2 * first, 2);
    assert_ramp(bindings[0].tensor, 16, first, 1);
}

static void submit_or_serve(struct thread *thread)
{
    shoal_worker *worker;

    if (thread->index < SUBMITTERS) {
        for (int i = 0; i < RUNS; i++)
            submit_one(thread);
        if (count_up(&submitters_done, 1) == SUBMITTERS - 1)
            assert_ok(shoal_executor_shutdown(executor, PATIENCE));
        return;
    }
    worker = open_worker(executor, thread->index - SUBMITTERS);
    assert_ok(shoal_worker_register(worker, "any", sum_of_any_shape, NULL));
    assert_status(shoal_worker_serve(worker, SHOAL_FOREVER), SHOAL_END);
    shoal_worker_close(worker);
}

static void runs_pass_between_threads(void **state)
{
    shoal_graph *graph = new_graph(true);

    for (const char *const *name = SHOAL_NAMES("a", "c", "d", "e", "y"); *name; name++)
        TENSOR(graph, *name, FLOATS(16));
    NODE(graph, "a", .function = "sum", READS("x"), WRITES("a"));
    NODE(graph, "b", .function = "any", READS("a"), WRITES("b"), ON(0));
    NODE(graph, "c", .function = "sum", READS("b"), WRITES("c"), ON(1));
    NODE(graph, "d", .function = "sum", READS("b"), WRITES("d"));
    NODE(graph, "e", .function = "sum", READS("c", "d"), WRITES("e"));
    NODE(graph, "y", .function = "sum", READS("e"), WRITES("y"));
    executor = open_executor(*state, SHOAL_OPTIONS(executor, .max_active = 2, .max_queued = 1));
    pool = pool_of(executor, "diamond", graph, 2, SHOAL_OPTIONS(pool, .wait_for_workers = true));
    run_threads(*state, SUBMITTERS + WORKERS, submit_or_serve);
    assert_int_equal(counts(executor).done, SUBMITTERS * RUNS);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {domain_test(runs_pass_between_threads)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
