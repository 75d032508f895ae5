/* A whole graph as a predictor: (x + offset) * y, and the sum as a second output. */
#include <string.h>

#include "tests/ipc/registry/fixture.h"

#define BATCH 8
#define UNLUCKY 13 /* fails its run */
#define DEADLY 66  /* stops the first worker that meets it */

static shoal_domain *domain;
static shoal_registry *registry;
static shoal_executor *executor;
static shoal_pool *pool;
static shoal_server *server;
static shoal_predictor *predictor;
static turn_t *turn;

static int compute(const shoal_task *task)
{
    uint64_t left = *(uint64_t *)task->inputs[0].data, right = *(uint64_t *)task->inputs[1].data;
    bool adds = !strcmp(task->node, "add");

    if (adds && left == UNLUCKY)
        return shoal_task_fail(task, SHOAL_ERR_SHAPE, "unlucky");
    if (adds && left == DEADLY && !task->attempt) {
        turn_pass(turn, 1);
        child_park();
    }
    *(uint64_t *)task->outputs[0].data = adds ? left + right : left * right;
    return 0;
}

static void work(void *function)
{
    shoal_worker *worker;

    assert_ok(shoal_executor_open(join_test_domain(), "executor", NULL, &executor));
    assert_ok(shoal_worker_open(executor, NULL, &worker));
    assert_ok(shoal_worker_register(worker, function, compute, NULL));
    shoal_worker_serve(worker, SHOAL_FOREVER);
}

static void create_pool(void)
{
    shoal_graph *graph;

    assert_ok(shoal_graph_create(SHOAL_OPTIONS(graph, .infer_edges = true), &graph));
    assert_ok(
        shoal_graph_add_node(graph, "add",
                             SHOAL_OPTIONS(node, .inputs = SHOAL_NAMES("x", "offset"),
                                           .outputs = SHOAL_NAMES("sum"), .idempotent = true)));
    assert_ok(shoal_graph_add_node(
        graph, "multiply",
        SHOAL_OPTIONS(node, .inputs = SHOAL_NAMES("sum", "y"), .outputs = SHOAL_NAMES("product"))));
    for (const char *const *name = SHOAL_NAMES("x", "sum", "product"); *name; name++)
        assert_ok(
            shoal_graph_add_tensor(graph, *name,
                                   SHOAL_OPTIONS(port, .dtype = SHOAL_UINT64, .ndim = SHOAL_SCALAR,
                                                 .output = **name == 's')));
    assert_ok(shoal_pool_create(executor, "pool", graph, 2,
                                SHOAL_OPTIONS(pool, .wait_for_workers = true), &pool));
    shoal_graph_close(graph);
}

static void open_graph_server(uint64_t run_timeout)
{
    shoal_binding offset = {"offset", wrap(domain, 100)};

    assert_ok(shoal_server_open(registry, "m", "1",
                                SHOAL_OPTIONS(server, .pool = pool, .constants = &offset,
                                              .constant_count = 1, .max_batch = BATCH,
                                              .run_timeout = run_timeout),
                                &server));
    assert_ok(shoal_tensor_release(offset.tensor));
    predictor = open_predictor(registry, "m", NULL);
}

/* The executor has room for fewer runs than a batch has. */
static int set_up(void **state)
{
    domain_setup(state);
    domain = *state;
    server = NULL;
    predictor = NULL;
    turn = shared_memory(sizeof(*turn));
    registry = open_registry(domain);
    assert_ok(shoal_executor_open(
        domain, "executor", SHOAL_OPTIONS(executor, .max_active = 2, .max_queued = 1), &executor));
    create_pool();
    return 0;
}

static int tear_down(void **state)
{
    shoal_predictor_close(predictor);
    shoal_server_close(server);
    shoal_registry_close(registry);
    shoal_pool_close(pool);
    shoal_executor_close(executor);
    return domain_teardown(state);
}

static shoal_request submit_pair(uint64_t x, uint64_t y)
{
    shoal_tensor inputs[] = {wrap(domain, x), wrap(domain, y)};
    shoal_request request;

    assert_ok(shoal_predictor_submit(predictor, inputs, 2, 0, &request));
    assert_ok(shoal_tensor_release(inputs[0]));
    assert_ok(shoal_tensor_release(inputs[1]));
    return request;
}

static void expect_result(shoal_request request, uint64_t x, uint64_t y)
{
    shoal_prediction prediction;

    assert_ok(shoal_predictor_wait(predictor, request, PATIENCE, &prediction));
    assert_int_equal(prediction.output_count, 2);
    assert_int_equal(number_in(prediction.outputs[0]), x + 100);
    assert_int_equal(number_in(prediction.outputs[1]), (x + 100) * y);
    assert_ok(shoal_tensor_release(prediction.outputs[0]));
    assert_ok(shoal_tensor_release(prediction.outputs[1]));
}

static void a_batch_runs_over_the_workers(void **state)
{
    shoal_request requests[BATCH];

    (void)state;
    child_start(work, (char[]){"add"});
    child_start(work, (char[]){"multiply"});
    open_graph_server(0);
    for (uint64_t lap = 2; lap < 5; lap++) {
        for (uint64_t i = 0; i < BATCH; i++)
            requests[i] = submit_pair(i, lap);
        assert_ok(shoal_server_serve(server, 0));
        for (uint64_t i = 0; i < BATCH; i++)
            expect_result(requests[i], i, lap);
    }
}

static void a_bad_request_fails_alone(void **state)
{
    shoal_tensor wrong[] = {patterned_tensor(domain, 8, 1), wrap(domain, 1)};
    shoal_request too_few, misshapen, unlucky, good;

    (void)state;
    child_start(work, (char[]){"add"});
    child_start(work, (char[]){"multiply"});
    open_graph_server(0);
    too_few = submit(domain, predictor, 1);
    assert_ok(shoal_predictor_submit(predictor, wrong, 2, 0, &misshapen));
    unlucky = submit_pair(UNLUCKY, 1);
    good = submit_pair(1, 2);
    assert_ok(shoal_server_serve(server, 0));
    assert_error(try_wait(predictor, too_few), SHOAL_ERR_INVALID, "takes 2 inputs, not 1");
    assert_error(try_wait(predictor, misshapen), SHOAL_ERR_SHAPE, "'x'");
    assert_error(try_wait(predictor, unlucky), SHOAL_ERR_SHAPE, "'add'");
    expect_result(good, 1, 2);
    assert_ok(shoal_tensor_release(wrong[0]));
    assert_ok(shoal_tensor_release(wrong[1]));
}

static void serve_in_a_child(void *unused)
{
    (void)unused;
    registry = open_registry(domain = join_test_domain());
    assert_ok(shoal_executor_open(domain, "executor", NULL, &executor));
    assert_ok(shoal_pool_open(executor, "pool", &pool));
    open_graph_server(0);
    assert_ok(shoal_server_serve(server, PATIENCE));
}

static void a_killed_worker_fails_no_request(void **state)
{
    pid_t first = child_start(work, (char[]){"add"}), serving = child_start(serve_in_a_child, NULL);
    shoal_request request;

    (void)state;
    child_start(work, (char[]){"multiply"});
    assert_ok(shoal_registry_resolve(registry, "m", NULL, NULL, PATIENCE, &(shoal_entry){0}));
    predictor = open_predictor(registry, "m", NULL);
    request = submit_pair(DEADLY, 2);
    turn_await(turn, 1);
    child_start(work, (char[]){"add"});
    child_kill(first);
    expect_result(request, DEADLY, 2);
    child_join(serving);
}

static void runs_that_nobody_takes_time_out(void **state)
{
    shoal_request requests[5];

    (void)state;
    open_graph_server(SHOAL_MILLISECONDS(5));
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        requests[i] = submit_pair(i, 2);
    assert_ok(shoal_server_serve(server, 0));
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        assert_error(try_wait(predictor, requests[i]), SHOAL_ERR_DEADLINE, "run_timeout");
}

static int try_constant(const char *name, shoal_tensor tensor)
{
    shoal_binding constant = {name, tensor};

    return shoal_server_open(
        registry, "m", "1",
        SHOAL_OPTIONS(server, .pool = pool, .constants = &constant, .constant_count = 1), &server);
}

static void bad_constants_are_named(void **state)
{
    shoal_tensor tensor = wrap(domain, 1);

    (void)state;
    assert_error(try_constant("ofset", tensor), SHOAL_ERR_NOT_FOUND, "no input 'ofset'");
    assert_error(try_constant("product", tensor), SHOAL_ERR_NOT_FOUND, "no input 'product'");
    assert_ok(shoal_tensor_release(tensor));
    assert_error(try_constant("offset", tensor), SHOAL_ERR_STALE, "'m': the constant 'offset'");
    assert_status(shoal_registry_resolve(registry, "m", NULL, NULL, 0, &(shoal_entry){0}),
                  SHOAL_ERR_NOT_FOUND);
}

#define test(f) cmocka_unit_test_setup_teardown(f, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        test(a_batch_runs_over_the_workers),    test(a_bad_request_fails_alone),
        test(a_killed_worker_fails_no_request), test(runs_that_nobody_takes_time_out),
        test(bad_constants_are_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
