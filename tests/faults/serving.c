/* The executor and the registry. One thread plays every part. */
#include "tests/faults/sweep.h"

#define BYTES 64

static int copy_node(const shoal_task *task)
{
    int rc = 0;

    if (!task->outputs[0].data)
        rc = shoal_task_alloc(task, 0, SHOAL_UINT8, 1, &(int64_t){BYTES});
    if (rc)
        return shoal_task_fail(task, rc, shoal_last_error());
    assert_that(task->outputs[0].data);
    memcpy(task->outputs[0].data, task->inputs[0].data, BYTES);
    return 0;
}

struct runner {
    shoal_executor *executor;
    shoal_pool *pool;
    shoal_worker *worker;
};

/* in -> declared -> undeclared -> out */
static shoal_graph *make_chain(void)
{
    static const char *const tensors[] = {"in", "declared", "undeclared", "out"};
    static const char *const nodes[] = {"a", "b", "c"};
    shoal_graph *graph;
    char *dot, *whole;

    must(shoal_graph_create(SHOAL_OPTIONS(graph, .infer_edges = true), &graph));
    must(shoal_graph_add_tensor(
        graph, "declared", SHOAL_OPTIONS(port, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {BYTES})));
    for (size_t i = 0; i < ARRAY_SIZE(nodes); i++)
        must(shoal_graph_add_node(graph, nodes[i],
                                  SHOAL_OPTIONS(node, .function = "copy",
                                                .inputs = SHOAL_NAMES(tensors[i]),
                                                .outputs = SHOAL_NAMES(tensors[i + 1]))));
    must(shoal_graph_to_dot(graph, &dot));
    assert_ok(shoal_graph_to_dot(graph, &whole));
    assert_string_equal(dot, whole);
    free(whole);
    free(dot);
    return graph;
}

static struct runner open_runner(shoal_domain *domain)
{
    shoal_graph *graph = make_chain();
    struct runner runner;

    must(shoal_executor_open(
        domain, "executor",
        SHOAL_OPTIONS(executor, .max_active = 2, .max_queued = 2, .max_workers = 2),
        &runner.executor));
    must(shoal_pool_create(runner.executor, "chain", graph, 1,
                           SHOAL_OPTIONS(pool, .copy_within_workers = true), &runner.pool));
    shoal_graph_close(graph);
    must(shoal_worker_open(runner.executor, NULL, &runner.worker));
    must(shoal_worker_register(runner.worker, "copy", copy_node, NULL));
    return runner;
}

static void close_runner(struct runner runner)
{
    exposed(shoal_worker_close(runner.worker));
    exposed(shoal_pool_close(runner.pool));
    must(shoal_pool_delete(runner.executor, "chain"));
    exposed(shoal_executor_close(runner.executor));
}

static int work_until_idle(struct runner runner)
{
    int rc = shoal_worker_serve(runner.worker, 0);

    return rc == SHOAL_EMPTY ? 0 : rc;
}

/* A worker that has failed goes on, since the run still waits for it. */
static int run_once(struct runner runner, shoal_binding bindings[2], shoal_run_result *result)
{
    shoal_run run;
    int rc =
        shoal_pool_submit(runner.pool, bindings, 2, SHOAL_OPTIONS(run, .trace = true), 0, &run);

    if (rc)
        return rc;
    if ((rc = work_until_idle(runner))) {
        assert_ok(shoal_pool_abandon(runner.pool, run));
        return rc;
    }
    *result = (shoal_run_result){.size = sizeof(*result)};
    rc = shoal_pool_wait(runner.pool, run, 0, result);
    free(result->trace);
    return rc;
}

static void keep_status(int status, const shoal_run_result *result, void *kept)
{
    (void)result;
    *(int *)kept = status;
}

static int run_through_poller(struct runner runner, shoal_binding bindings[2], shoal_poller *poller)
{
    static int status;
    int rc =
        shoal_pool_run_async(runner.pool, bindings, 2, NULL, poller, keep_status, &status, NULL);

    if (rc || (rc = work_until_idle(runner)) || (rc = shoal_poll(poller, 0, 0, NULL, NULL)))
        return rc;
    return status;
}

static void executor(shoal_domain *domain)
{
    shoal_binding bindings[2] = {{"in", patterned_tensor(domain, BYTES, 1)}, {.name = "out"}};
    struct runner runner = open_runner(domain);
    shoal_run_result result;
    shoal_poller *poller;

    must(run_once(runner, bindings, &result));
    consume(bindings[1].tensor, 1);
    bindings[1].tensor = patterned_tensor(domain, BYTES, 2);
    assert_ok(shoal_poller_open(domain, NULL, &poller));
    must(run_through_poller(runner, bindings, poller));
    shoal_poller_close(poller);
    consume(bindings[1].tensor, 1);
    consume(bindings[0].tensor, 1);
    close_runner(runner);
}

static void echo(shoal_call *const *calls, size_t count, void *context)
{
    (void)context;
    for (size_t i = 0; i < count; i++)
        calls[i]->outputs[calls[i]->output_count++] = calls[i]->inputs[0];
}

static int predict(shoal_predictor *predictor, shoal_server *server, shoal_tensor input,
                   shoal_prediction *prediction)
{
    shoal_request request;
    int rc = shoal_predictor_submit(predictor, &input, 1, 0, &request);

    if (rc)
        return rc;
    if ((rc = shoal_server_serve(server, 0)) && rc != SHOAL_EMPTY) {
        assert_ok(shoal_predictor_cancel(predictor, request));
        return rc;
    }
    return shoal_predictor_wait(predictor, request, 0, prediction);
}

static void ignore_entry(const shoal_entry *entry, void *context)
{
    (void)entry, (void)context;
}

static void ignore_model(const shoal_model *model, void *context)
{
    (void)model, (void)context;
}

static void registry(shoal_domain *domain)
{
    const shoal_framework framework = {sizeof(framework), .name = "torch", .version = "2.1.0"};
    const shoal_model model = {sizeof(model), .name = "net", .framework = "torch"};
    shoal_tensor input = patterned_tensor(domain, BYTES, 1);
    shoal_prediction prediction = {0};
    shoal_predictor *predictor;
    shoal_registry *table;
    shoal_server *server;

    must(shoal_registry_open(domain, "registry",
                             SHOAL_OPTIONS(registry, .servers = 2, .requests = 4, .manifests = 4),
                             &table));
    must(shoal_registry_add_framework(table, &framework));
    must(shoal_registry_add_model(table, &model));
    must(shoal_server_open(table, "torch", "2.1.0", SHOAL_OPTIONS(server, .function = echo),
                           &server));
    must(shoal_registry_list(table, ignore_entry, NULL));
    must(shoal_registry_list_models(table, ignore_model, NULL));
    must(shoal_predictor_open_model(table, &framework, "net", NULL, NULL, &predictor));
    must(predict(predictor, server, input, &prediction));
    assert_int_equal(prediction.output_count, 1);
    consume(prediction.outputs[0], 1);
    consume(input, 1);
    exposed(shoal_predictor_close(predictor));
    exposed(shoal_server_close(server));
    exposed(shoal_registry_close(table));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fault_test(executor),
        fault_test(registry),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
