/* Bindings, shapes that are known only at run time, memory, and traces. */
#include <jansson.h>
#include <unistd.h>

#include "tests/ipc/executor/fixture.h"
#include "tests/support/allocations.h"

/* y = x + 1 + 2, by way of "middle". */
static shoal_pool *two_sums(shoal_executor *executor)
{
    shoal_graph *graph = new_graph(true);

    TENSOR(graph, "y", FLOATS(8));
    TENSOR(graph, "x", FLOATS(8));
    TENSOR(graph, "middle", FLOATS(8));
    NODE(graph, "first", .function = "sum", .argument = 1, READS("x"), WRITES("middle"));
    NODE(graph, "se\"cond\\", .function = "sum", .argument = 2, READS("middle"), WRITES("y"));
    return pool_of(executor, "sums", graph, 1, NULL);
}

static int run_here(shoal_pool *pool, shoal_worker *worker, shoal_binding *bindings, size_t count)
{
    shoal_run run;
    int rc = shoal_pool_submit(pool, bindings, count, NULL, 0, &run);

    drain(worker);
    return rc ? rc : shoal_pool_wait(pool, run, 0, NULL);
}

static void bad_bindings_are_named(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 0);
    shoal_pool *pool = two_sums(executor);
    shoal_tensor good = ramp(*state, 8, 0), longer = ramp(*state, 9, 0), gone = ramp(*state, 8, 0);
    shoal_tensor bytes = patterned_tensor(*state, 8, 1);
    struct {
        shoal_binding second;
        int status;
        const char *words;
    } cases[] = {
        {{"y", longer}, SHOAL_ERR_SHAPE, "tensor 'y' must have shape [8], not [9]"},
        {{"y", bytes}, SHOAL_ERR_DTYPE, "tensor 'y' must be float32, not uint8"},
        {{"y", gone}, SHOAL_ERR_STALE, "tensor 'y'"},
        {{"x", good}, SHOAL_ERR_INVALID, "tensor 'x' is bound twice"},
        {{"middle", good}, SHOAL_ERR_INVALID, "tensor 'middle' is an intermediate"},
        {{NULL, good}, SHOAL_ERR_INVALID, "binding 1 has no name"},
    };

    assert_ok(shoal_tensor_release(gone));
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_error(run_here(pool, worker, (shoal_binding[]){{"x", good}, cases[i].second}, 2),
                     cases[i].status, cases[i].words);
    assert_ok(run_here(pool, worker, &(shoal_binding){"x", good}, 1));
    assert_error(run_here(pool, worker, NULL, 0), SHOAL_ERR_INVALID,
                 "input 'x' of node 'first' is not bound");
    assert_error(run_here(pool, worker, &(shoal_binding){.name = "x"}, 1), SHOAL_ERR_INVALID,
                 "tensor 'x'");
    assert_ramp(good, 8, 0, 1);
    assert_ok(shoal_tensor_release(longer));
    assert_ok(shoal_tensor_release(bytes));
    shoal_pool_close(pool);
    shoal_worker_close(worker);
    close_executor(*state, executor);
}

static void tensors_are_bound_in_place_and_for_one_run(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 0);
    shoal_pool *pool = two_sums(executor);
    shoal_binding bindings[] = {{"x", ramp(*state, 8, 0)}, {"y", ramp(*state, 8, 0)}};
    shoal_port_options port = {.size = sizeof(port)};
    const void *input = shoal_tensor_data(bindings[0].tensor);
    const shoal_task *task;
    const char *name;
    shoal_run run;

    for (size_t i = 0; i < 2; i++) {
        assert_ok(shoal_pool_port(pool, i, &name, &port));
        assert_string_equal(name, bindings[i].name);
        assert_that(port.output == i && port.dtype == SHOAL_FLOAT32 && port.ndim == 1 &&
                    port.shape[0] == 8);
    }
    assert_status(shoal_pool_port(pool, 2, &name, &port), SHOAL_END);
    assert_ok(shoal_pool_submit(pool, bindings, 2, NULL, 0, &run));
    assert_ok(shoal_tensor_release(bindings[0].tensor));
    task = take(worker, "first");
    assert_ptr_equal(task->inputs[0].data, input);
    assert_ok(shoal_task_finish(task, sum(task)));
    task = take(worker, "se\"cond\\");
    assert_ptr_equal(task->outputs[0].data, shoal_tensor_data(bindings[1].tensor));
    assert_ok(shoal_task_finish(task, sum(task)));
    assert_ok(shoal_pool_wait(pool, run, 0, NULL));

    bindings[0].tensor = ramp(*state, 8, 100);
    assert_ok(run_here(pool, worker, bindings, 1));
    assert_ramp(bindings[0].tensor, 8, 100, 1);
    assert_ramp(bindings[1].tensor, 8, 3, 1);
    shoal_pool_close(pool);
    shoal_worker_close(worker);
    close_executor(*state, executor);
}

/* Drops the first element. */
static int shorten(const shoal_task *task)
{
    int64_t length = task->inputs[0].shape[0] - 1;
    int rc = shoal_task_alloc(task, 0, SHOAL_FLOAT32, 1, &length);

    if (rc)
        return rc;
    assert_that(task->outputs[0].data);
    memcpy(task->outputs[0].data, (float *)task->inputs[0].data + 1, task->outputs[0].bytes);
    return 0;
}

static void a_run_time_shape_lasts_until_its_last_reader(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 0);
    shoal_binding bindings[] = {{"x", ramp(*state, 10, 0)}, {.name = "y"}};
    shoal_graph *graph = new_graph(true);
    const shoal_task *task;
    shoal_pool *pool;
    shoal_run run;

    assert_ok(shoal_worker_register(worker, "shorten", shorten, NULL));
    TENSOR(graph, "y", FLOATS(SHOAL_ANY_SIZE));
    NODE(graph, "a", .function = "shorten", READS("x"), WRITES("t"));
    NODE(graph, "b", .function = "shorten", READS("t"), WRITES("y"));
    NODE(graph, "c", .function = "sum", READS("t"), AFTER("b"));
    NODE(graph, "d", .function = "sum", AFTER("c"));
    pool = pool_of(executor, "short", graph, 1, NULL);
    assert_ok(shoal_pool_submit(pool, bindings, 2, NULL, 0, &run));
    assert_null((task = take(worker, "a"))->outputs[0].data);
    assert_ok(shoal_task_finish(task, shorten(task)));
    task = take(worker, "b");
    assert_ok(shoal_task_finish(task, shorten(task)));
    assert_int_equal(stats_of(*state).tensors, 3);
    assert_ok(shoal_task_finish(take(worker, "c"), 0));
    assert_int_equal(stats_of(*state).tensors, 2);
    drain(worker);
    assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    assert_ok(run_here(pool, worker, bindings, 2));
    assert_ok(shoal_tensor_release(bindings[0].tensor));

    bindings[0].tensor = ramp(*state, 5, 0);
    assert_error(run_here(pool, worker, bindings, 2), SHOAL_ERR_SHAPE,
                 "node 'b' failed: tensor 'y' must have shape [8], not [3]");
    assert_ramp(bindings[1].tensor, 8, 2, 1);
    assert_ok(shoal_pool_submit(pool, bindings, 1, NULL, 0, &run));
    task = take(worker, "a");
    assert_error(shoal_task_alloc(task, 1, SHOAL_UINT8, 0, NULL), SHOAL_ERR_INVALID, "1 outputs");
    assert_ok(shoal_task_finish(task, 0));
    assert_error(shoal_pool_wait(pool, run, 0, NULL), SHOAL_ERR_INVALID,
                 "node 'a' failed: it left output 't' without memory");
    assert_ok(shoal_tensor_release(bindings[0].tensor));
    shoal_pool_close(pool);
    shoal_worker_close(worker);
    close_executor(*state, executor);
}

static void an_existing_tensor_becomes_an_output(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 0);
    shoal_binding bindings[] = {{.name = "open"}, {.name = "fixed"}};
    shoal_tensor tensor = ramp(*state, 4, 7);
    shoal_graph *graph = new_graph(true);
    const shoal_task *task;
    shoal_pool *pool;
    shoal_run run;

    TENSOR(graph, "fixed", FLOATS(4));
    NODE(graph, "load", .function = "sum", WRITES("open", "fixed"));
    pool = pool_of(executor, "load", graph, 1, NULL);
    assert_ok(shoal_pool_submit(pool, bindings, 2, NULL, 0, &run));
    task = take(worker, "load");
    assert_ok(shoal_task_set_output(task, 0, tensor));
    assert_ok(shoal_task_set_output(task, 1, tensor));
    assert_ok(shoal_task_finish(task, 0));
    assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    assert_ptr_equal(shoal_tensor_data(bindings[0].tensor), shoal_tensor_data(tensor));
    assert_int_equal(counts(executor).copied_bytes, 16);
    assert_ramp(tensor, 4, 7, 1);
    assert_ramp(bindings[0].tensor, 4, 7, 1);
    assert_ramp(bindings[1].tensor, 4, 7, 1);
    shoal_pool_close(pool);
    shoal_worker_close(worker);
    close_executor(*state, executor);
}

static void a_full_domain_fails_the_run_and_no_more(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 0);
    shoal_graph *graph = new_graph(true);
    shoal_pool *pool;

    TENSOR(graph, "huge", FLOATS(GiB));
    NODE(graph, "greedy", .function = "sum", WRITES("huge"));
    pool = pool_of(executor, "greedy", graph, 1, NULL);
    for (int again = 0; again < 2; again++)
        assert_error(run_here(pool, worker, NULL, 0), SHOAL_ERR_NO_MEMORY,
                     "node 'greedy' failed: tensor 'huge'");
    shoal_pool_close(pool);
    shoal_worker_close(worker);
    close_executor(*state, executor);
}

static void ignore(int status, const shoal_run_result *result, void *context)
{
    (void)result;
    assert_ok(status);
    ++*(int *)context;
}

static void a_run_allocates_nothing_in_steady_state(void **state)
{
    skip_if_sanitized();
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 0);
    shoal_pool *pool = two_sums(executor);
    shoal_poller *poller = open_poller(*state);
    shoal_binding bindings[] = {{"x", ramp(*state, 8, 0)}, {"y", ramp(*state, 8, 0)}};
    uint64_t warm = 0, used = 0;
    void *buffer = NULL;
    int done = 0;

    for (int i = 0; i < 1000; i++) {
        const shoal_task *task;

        assert_ok(shoal_pool_run_async(pool, bindings, 2, NULL, poller, ignore, &done, NULL));
        task = take(worker, "first");
        assert_that(!buffer || buffer == task->outputs[0].data);
        buffer = task->outputs[0].data;
        assert_ok(shoal_task_finish(task, sum(task)));
        assert_ok(run_here(pool, worker, bindings, 2));
        assert_ok(shoal_poll(poller, 0, 0, NULL, NULL));
        if (!i) {
            used = stats_of(*state).used_bytes;
            assert_that((warm = allocations));
        }
    }
    assert_int_equal(allocations, warm);
    assert_int_equal(stats_of(*state).used_bytes, used);
    assert_int_equal(done, 1000);
    assert_ramp(bindings[0].tensor, 8, 0, 1);
    assert_ramp(bindings[1].tensor, 8, 3, 1);
    shoal_poller_close(poller);
    shoal_pool_close(pool);
    shoal_worker_close(worker);
    close_executor(*state, executor);
}

static void a_tensor_may_be_empty(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 1);
    shoal_binding output = {.name = "y"};
    shoal_graph *graph = new_graph(true);
    shoal_pool *pool;
    shoal_run run;

    TENSOR(graph, "t", FLOATS(0));
    TENSOR(graph, "y", FLOATS(0));
    NODE(graph, "a", .function = "sum", WRITES("t"));
    NODE(graph, "b", .function = "sum", READS("t"), WRITES("y"));
    pool = pool_of(executor, "empty", graph, 1, SHOAL_OPTIONS(pool, .copy_within_workers = true));
    assert_ok(shoal_pool_submit(pool, &output, 1, NULL, 0, &run));
    drain(worker);
    assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    assert_ramp(output.tensor, 0, 0, 0);
    shoal_worker_close(worker);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void a_trace_has_each_node_on_its_workers_track(void **state)
{
    static const char *const names[] = {"first", "se\"cond\\"};
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *workers[] = {open_worker(executor, 7), open_worker(executor, 8)};
    shoal_binding binding = {"x", ramp(*state, 8, 0)};
    shoal_run_result result = {.size = sizeof(result)};
    shoal_pool *pool = two_sums(executor);
    double last_end = 0;
    json_t *trace, *events;
    shoal_run run;

    assert_ok(shoal_pool_submit(pool, &binding, 1, SHOAL_OPTIONS(run, .trace = true), 0, &run));
    for (size_t i = 0; i < 2; i++) {
        const shoal_task *task = take(workers[i], names[i]);

        usleep(1000);
        assert_ok(shoal_task_finish(task, 0));
    }
    assert_ok(shoal_pool_wait(pool, run, 0, &result));
    assert_non_null(trace = json_loads(result.trace, 0, NULL));
    assert_int_equal(json_array_size(events = json_object_get(trace, "traceEvents")), 4);
    for (size_t i = 0; i < 2; i++) {
        const char *track, *name, *phase;
        double began, length;
        int pid, tid, named;

        assert_ok(json_unpack(json_array_get(events, 2 * i), "{si s{ss}}", "tid", &named, "args",
                              "name", &track));
        assert_ok(json_unpack(json_array_get(events, 2 * i + 1), "{ss ss sf sf si si}", "name",
                              &name, "ph", &phase, "ts", &began, "dur", &length, "pid", &pid, "tid",
                              &tid));
        assert_string_equal(track, i ? "worker 8" : "worker 7");
        assert_string_equal(name, names[i]);
        assert_string_equal(phase, "X");
        assert_that(pid == getpid() && tid == named && began >= last_end && length >= 1000);
        last_end = began + length;
        shoal_worker_close(workers[i]);
    }
    json_decref(trace);
    free(result.trace);
    assert_ok(shoal_tensor_release(binding.tensor));
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void a_retained_input_outlasts_later_runs(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 0);
    shoal_pool *pool = two_sums(executor);
    shoal_binding first = {"x", ramp(*state, 8, 0)}, second = {"x", ramp(*state, 8, 50)};
    const shoal_task *task;
    shoal_tensor x, middle;
    shoal_run run;

    assert_ok(shoal_pool_submit(pool, &first, 1, NULL, 0, &run));
    task = take(worker, "first");
    assert_error(shoal_task_retain_input(task, 1, &x), SHOAL_ERR_INVALID, "none numbered 1");
    assert_ok(shoal_task_retain_input(task, 0, &x));
    assert_ptr_equal(shoal_tensor_data(x), shoal_tensor_data(first.tensor));
    assert_ok(shoal_task_finish(task, sum(task)));
    task = take(worker, "se\"cond\\");
    assert_ok(shoal_task_retain_input(task, 0, &middle));
    assert_ok(shoal_task_finish(task, sum(task)));
    assert_error(shoal_task_retain_input(task, 0, &x), SHOAL_ERR_STALE, "finished already");
    assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    assert_ok(shoal_tensor_release(first.tensor));

    assert_ok(run_here(pool, worker, &second, 1));
    assert_ramp(x, 8, 0, 1);
    assert_ramp(middle, 8, 1, 1);
    assert_ok(shoal_tensor_release(second.tensor));
    shoal_worker_close(worker);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(bad_bindings_are_named),
        domain_test(tensors_are_bound_in_place_and_for_one_run),
        domain_test(a_run_time_shape_lasts_until_its_last_reader),
        domain_test(an_existing_tensor_becomes_an_output),
        domain_test(a_retained_input_outlasts_later_runs),
        domain_test(a_full_domain_fails_the_run_and_no_more),
        domain_test(a_run_allocates_nothing_in_steady_state),
        domain_test(a_tensor_may_be_empty),
        domain_test(a_trace_has_each_node_on_its_workers_track),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
