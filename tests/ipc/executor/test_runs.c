/* Runs over worker processes. The cases follow those of Glow's executor (Apache-2.0). */
#include <pthread.h>

#include "tests/ipc/executor/fixture.h"

static void finish_workers(shoal_executor *executor, const pid_t *workers, size_t count)
{
    assert_ok(shoal_executor_shutdown(executor, PATIENCE));
    while (count--)
        child_join(workers[count]);
}

static void an_empty_graph_completes_and_touches_nothing(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = pool_of(executor, "empty", new_graph(false), 1, NULL);
    shoal_binding binding = {"stranger", ramp(*state, 3, 1)};
    shoal_poller *poller = open_poller(*state);
    struct log log = {0};

    for (size_t i = 0; i < 3; i++) {
        assert_ok(shoal_pool_run_async(pool, &binding, 1, SHOAL_OPTIONS(run, .tag = 10), poller,
                                       write_log, &log, NULL));
        assert_int_equal(log.count, i);
        poll_for(poller, &log, i + 1);
        assert_ok(log.entries[i].status);
        assert_int_equal(log.entries[i].tag, 10);
        assert_int_equal(log.entries[i].id, i + 1);
    }
    assert_ramp(binding.tensor, 3, 1, 1);
    shoal_poller_close(poller);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void one_node_fills_its_output(void **state)
{
    const int64_t shape[] = {32, 64, 128};
    const size_t count = (size_t)32 * 64 * 128;
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_binding bindings[] = {{.name = "netInput"}, {.name = "netOutput"}};
    shoal_run_result result = {.size = sizeof(result)};
    shoal_graph *graph = new_graph(false);
    pid_t worker = start_worker(111);
    shoal_pool *pool;

    for (size_t i = 0; i < 2; i++) {
        TENSOR(graph, bindings[i].name, .dtype = SHOAL_FLOAT32, .ndim = 3, .shape = {32, 64, 128});
        assert_ok(shoal_tensor_alloc(*state, SHOAL_FLOAT32, 3, shape,
                                     SHOAL_OPTIONS(tensor, .zeroed = true), &bindings[i].tensor));
    }
    NODE(graph, "net", .function = "sum", .argument = 7, ON(111), READS("netInput"),
         WRITES("netOutput"));
    pool = pool_of(executor, "net", graph, 1000, NULL);
    assert_ok(shoal_pool_await_workers(pool, PATIENCE));
    assert_ok(shoal_pool_run(pool, bindings, 2, SHOAL_OPTIONS(run, .tag = 10), PATIENCE, &result));
    assert_int_equal(result.tag, 10);
    assert_null(result.node);
    assert_ramp(bindings[0].tensor, count, 0, 0);
    assert_ramp(bindings[1].tensor, count, 7, 0);
    assert_int_equal(counts(executor).copied_bytes, 0);
    finish_workers(executor, &worker, 1);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static shoal_pool *x_shape(shoal_executor *executor, uint64_t left, uint64_t right, uint64_t middle)
{
    static const char *const tensors[] = {"alphaIn", "betaIn", "alphaOut", "betaOut",
                                          "deltaIn", "epsIn",  "deltaOut", "epsOut"};
    shoal_graph *graph = new_graph(false);
    shoal_pool *pool;

    for (size_t i = 0; i < ARRAY_SIZE(tensors); i++)
        TENSOR(graph, tensors[i], FLOATS(100));
    NODE(graph, "eps", .function = "sum", AFTER("gamma"), READS("epsIn"), WRITES("epsOut"),
         ON(right), .argument = 16);
    NODE(graph, "alpha", .function = "sum", READS("alphaIn"), WRITES("alphaOut"), ON(left),
         .argument = 1);
    NODE(graph, "beta", .function = "sum", READS("betaIn"), WRITES("betaOut"), ON(right),
         .argument = 2);
    NODE(graph, "gamma", .function = "sum", AFTER("alpha", "beta"), READS("alphaOut", "betaOut"),
         WRITES("deltaIn", "epsIn"), ON(middle), .argument = 4);
    NODE(graph, "delta", .function = "sum", AFTER("gamma"), READS("deltaIn"), WRITES("deltaOut"),
         ON(left), .argument = 8);
    pool = pool_of(executor, "x", graph, 8, NULL);
    assert_ok(shoal_pool_await_workers(pool, PATIENCE));
    return pool;
}

struct caller {
    shoal_domain *domain;
    shoal_pool *pool;
    uint64_t tag;
    float first;
};

static void *run_x_shape(void *argument)
{
    const struct caller *caller = argument;
    shoal_binding bindings[] = {{.name = "epsOut"},
                                {"alphaIn", ramp(caller->domain, 100, caller->first)},
                                {"betaIn", ramp(caller->domain, 100, 0)},
                                {"deltaOut", ramp(caller->domain, 100, 0)}};
    shoal_run_result result = {.size = sizeof(result)};

    assert_ok(shoal_pool_run(caller->pool, bindings, 4, SHOAL_OPTIONS(run, .tag = caller->tag),
                             PATIENCE, &result));
    assert_that(result.tag == caller->tag);
    assert_ramp(bindings[0].tensor, 100, caller->first + 1 + 2 + 4 + 16, 2);
    assert_ramp(bindings[1].tensor, 100, caller->first, 1);
    assert_ramp(bindings[2].tensor, 100, 0, 1);
    assert_ramp(bindings[3].tensor, 100, caller->first + 1 + 2 + 4 + 8, 2);
    return NULL;
}

static void an_x_shape_on_one_worker(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    pid_t worker = start_worker(111);
    shoal_pool *pool = x_shape(executor, 111, 111, 111);

    run_x_shape(&(struct caller){*state, pool, 10, 5});
    finish_workers(executor, &worker, 1);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

/* With tags 10 to 109, and then all with 10. */
static void a_hundred_threads_run_an_x_shape_on_three_workers(void **state)
{
    shoal_executor *executor = open_executor(*state, SHOAL_OPTIONS(executor, .max_queued = 20));
    pid_t workers[] = {start_worker(111), start_worker(112), start_worker(113)};
    shoal_pool *pool = x_shape(executor, 111, 112, 113);
    struct caller callers[100];
    pthread_t threads[100];

    for (uint64_t step = 2; step--;) {
        for (uint64_t i = 0; i < 100; i++) {
            callers[i] = (struct caller){*state, pool, 10 + step * i, (float)i};
            assert_int_equal(pthread_create(&threads[i], NULL, run_x_shape, &callers[i]), 0);
        }
        for (size_t i = 0; i < 100; i++)
            pthread_join(threads[i], NULL);
    }
    assert_int_equal(counts(executor).done, 200);
    assert_int_equal(counts(executor).failed, 0);
    finish_workers(executor, workers, 3);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void the_first_error_wins_and_no_node_starts_after_it(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *one = open_worker(executor, 1), *other = open_worker(executor, 2);
    shoal_run_result result = {.size = sizeof(result)};
    shoal_graph *graph = new_graph(false);
    const shoal_task *beta;
    shoal_pool *pool;
    shoal_run run;

    NODE(graph, "alpha", .function = "sum", ON(1));
    NODE(graph, "beta", .function = "sum", AFTER("alpha"), ON(1));
    NODE(graph, "gamma", .function = "sum", AFTER("beta"), ON(1));
    NODE(graph, "delta", .function = "sum", ON(2));
    NODE(graph, "eps", .function = "refuse", AFTER("delta"), ON(2));
    NODE(graph, "zeta", .function = "sum", AFTER("eps"));
    pool = pool_of(executor, "chains", graph, 1, NULL);
    for (int again = 0; again < 2; again++) {
        run = submit(pool, NULL);
        assert_ok(shoal_task_finish(take(one, "alpha"), 0));
        beta = take(one, "beta");
        assert_false(shoal_task_cancelled(beta));
        drain(other);
        assert_true(shoal_task_cancelled(beta));
        assert_status(shoal_pool_wait(pool, run, 0, NULL), SHOAL_TIMED_OUT);
        assert_ok(shoal_task_finish(beta, again ? SHOAL_ERR_SHAPE : 0));
        assert_idle(one);
        assert_idle(other);
        assert_error(shoal_pool_wait(pool, run, 0, &result), SHOAL_ERR_CORRUPT,
                     "node 'eps' failed: on purpose");
        assert_string_equal(result.node, "eps");
        assert_status(shoal_pool_wait(pool, run, 0, NULL), SHOAL_ERR_STALE);
    }
    assert_int_equal(counts(executor).failed, 2);
    shoal_worker_close(one);
    shoal_worker_close(other);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

/* On workers 0, 1, 1 and 2, so that two intermediates cross workers and one does not. */
static void results_are_the_same_with_and_without_copies(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    pid_t workers[] = {start_worker(0), start_worker(1), start_worker(2)};

    for (unsigned flags = 0; flags < 4; flags++) {
        uint64_t before = counts(executor).copied_bytes;
        shoal_graph *graph = new_graph(true);
        shoal_pool *pool;

        for (const char *const *name = SHOAL_NAMES("x", "a", "b", "c", "y"); *name; name++)
            TENSOR(graph, *name, FLOATS(3));
        NODE(graph, "first", .function = "square", READS("x"), WRITES("a"), ON(0));
        NODE(graph, "second", .function = "square", READS("a"), WRITES("b"), ON(1));
        NODE(graph, "power", .function = "sum", READS("b"), WRITES("c"), ON(1));
        NODE(graph, "save", .function = "sum", READS("c"), WRITES("y"), ON(2));
        pool =
            pool_of(executor, "powers", graph, 1,
                    SHOAL_OPTIONS(pool, .wait_for_workers = true, .copy_between_workers = flags & 1,
                                  .copy_within_workers = flags & 2));
        for (int again = 0; again < 2; again++) {
            shoal_binding bindings[] = {{"x", ramp(*state, 3, 1)}, {.name = "y"}};

            assert_ok(shoal_pool_run(pool, bindings, 2, NULL, PATIENCE, NULL));
            assert_memory_equal(shoal_tensor_data(bindings[1].tensor), ((float[]){1, 16, 81}), 12);
            assert_ok(shoal_tensor_release(bindings[0].tensor));
            assert_ok(shoal_tensor_release(bindings[1].tensor));
        }
        assert_int_equal(counts(executor).copied_bytes - before,
                         2 * 12 * ((flags & 1 ? 2 : 0) + (flags & 2 ? 1 : 0)));
        shoal_pool_close(pool);
        assert_ok(shoal_pool_delete(executor, "powers"));
    }
    finish_workers(executor, workers, 3);
    close_executor(*state, executor);
}

static void replicas_take_turns_on_each_worker(void **state)
{
    static const char *const turns[] = {"net", "net_replicated1", "net_replicated2", "net"};
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *full = open_worker(executor, 1), *plain = open_worker(executor, 2);
    shoal_graph *graph = new_graph(false);
    shoal_pool *pool;

    for (size_t i = 0; i < 3; i++)
        assert_ok(shoal_worker_register(full, turns[i], NULL, NULL));
    assert_ok(shoal_worker_register(plain, "net", NULL, NULL));
    NODE(graph, "net", .replicas = 3);
    pool = pool_of(executor, "net", graph, 1, NULL);
    for (size_t i = 0; i < 8; i++) {
        shoal_run run = submit(pool, NULL);
        const shoal_task *task = take(i % 2 ? plain : full, "net");

        assert_int_equal(task->replica, i / 2 % 3);
        assert_string_equal(task->function, i % 2 ? "net" : turns[i / 2]);
        assert_ok(shoal_task_finish(task, 0));
        assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    }
    shoal_worker_close(full);
    shoal_worker_close(plain);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void no_node_waits_behind_a_busy_worker(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *busy = open_worker(executor, 1), *idle = open_worker(executor, 2);
    shoal_pool *pool = trivial_pool(executor, "trivial", 4);
    shoal_run slow = submit(pool, NULL);
    const shoal_task *task = take(busy, "only");

    assert_error(shoal_worker_serve(busy, 0), SHOAL_ERR_BUSY, "only");
    for (int i = 0; i < 10; i++) {
        shoal_run run = submit(pool, NULL);

        drain(idle);
        assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    }
    assert_ok(shoal_task_finish(task, 7));
    assert_status(shoal_task_finish(task, 0), SHOAL_ERR_STALE);
    assert_error(shoal_pool_wait(pool, slow, 0, NULL), SHOAL_ERR_ABORTED, "'sum' returned 7");
    shoal_worker_close(busy);
    shoal_worker_close(idle);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static int count_call(const shoal_task *task)
{
    ++*(uint64_t *)task->context;
    return 0;
}

/* More nodes are ready at once than their queue has cells. */
static void a_very_wide_graph_runs_each_node_once(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 1);
    shoal_graph *graph = new_graph(false);
    uint64_t calls = 0;
    shoal_pool *pool;
    shoal_run runs[2];
    char name[16];

    assert_ok(shoal_worker_register(worker, "count", count_call, &calls));
    for (int i = 0; i < 100000; i++) {
        (void)snprintf(name, sizeof(name), "%d", i);
        NODE(graph, name, .function = "count");
    }
    pool = pool_of(executor, "wide", graph, 2, NULL);
    runs[0] = submit(pool, NULL);
    runs[1] = submit(pool, NULL);
    drain(worker);
    assert_int_equal(calls, 200000);
    assert_ok(shoal_pool_wait(pool, runs[0], 0, NULL));
    assert_ok(shoal_pool_wait(pool, runs[1], 0, NULL));
    shoal_worker_close(worker);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static int stop_own_worker(const shoal_task *task)
{
    shoal_worker_stop(task->context);
    return 0;
}

static void a_worker_that_stops_serving_holds_no_node(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *first = open_worker(executor, 1), *second = open_worker(executor, 2);
    shoal_graph *graph = new_graph(false);
    shoal_pool *pool;
    shoal_run run;

    assert_ok(shoal_worker_register(first, "stop", stop_own_worker, first));
    NODE(graph, "stop", .function = "stop");
    NODE(graph, "child", .function = "sum", AFTER("stop"));
    pool = pool_of(executor, "pair", graph, 1, NULL);
    assert_status(shoal_worker_serve(first, SHOAL_MILLISECONDS(2)), SHOAL_TIMED_OUT);
    run = submit(pool, NULL);
    assert_status(shoal_worker_serve(first, SHOAL_FOREVER), SHOAL_CANCELLED);
    assert_ok(shoal_task_finish(take(second, "child"), 0));
    assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    shoal_worker_close(first);
    shoal_worker_close(second);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(an_empty_graph_completes_and_touches_nothing),
        domain_test(one_node_fills_its_output),
        domain_test(an_x_shape_on_one_worker),
        domain_test(a_hundred_threads_run_an_x_shape_on_three_workers),
        domain_test(the_first_error_wins_and_no_node_starts_after_it),
        domain_test(results_are_the_same_with_and_without_copies),
        domain_test(replicas_take_turns_on_each_worker),
        domain_test(no_node_waits_behind_a_busy_worker),
        domain_test(a_very_wide_graph_runs_each_node_once),
        domain_test(a_worker_that_stops_serving_holds_no_node),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
