/*
 * The graph, and the workers that run its nodes. The weights are an input like the images, so a
 * worker has no state: any can run any version, and one that dies loses nothing.
 */
#include "serve.h"

const char *const stage_names[STAGES] = {"normalise", "layers", "argmax"};

/* Gives the node's output a row for each row of its first input. */
static int alloc_rows(const shoal_task *task, shoal_dtype dtype, size_t width)
{
    int64_t shape[] = {task->inputs[0].shape[0], (int64_t)width};

    return shoal_task_alloc(task, 0, dtype, width ? 2 : 1, shape);
}

static int normalise(const shoal_task *task)
{
    const struct dataset *data = task->context;
    int rc = alloc_rows(task, SHOAL_FLOAT32, data->pixels);

    if (!rc)
        dataset_normalise(data, task->inputs[0].data, task->inputs[0].bytes / sizeof(float),
                          task->outputs[0].data);
    return rc;
}

static int hidden_layer(const shoal_task *task)
{
    const struct dataset *data = task->context;
    int rc = alloc_rows(task, SHOAL_FLOAT32, HIDDEN);

    if (!rc)
        network_hidden(data, task->inputs[1].data, task->inputs[0].data, data->pixels,
                       task->inputs[0].shape[0], task->outputs[0].data);
    return rc;
}

static int output_layer(const shoal_task *task)
{
    const struct dataset *data = task->context;
    int rc = alloc_rows(task, SHOAL_FLOAT32, data->classes);

    if (!rc)
        network_scores(data, task->inputs[1].data, task->inputs[0].data, task->inputs[0].shape[0],
                       task->outputs[0].data);
    return rc;
}

static int argmax(const shoal_task *task)
{
    const struct dataset *data = task->context;
    const float *scores = task->inputs[0].data;
    int rc = alloc_rows(task, SHOAL_INT32, 0);

    for (int64_t i = 0; !rc && i < task->inputs[0].shape[0]; i++)
        ((int32_t *)task->outputs[0].data)[i] =
            (int32_t)network_best_class(scores + i * data->classes, data->classes);
    return rc;
}

static const struct node {
    const char *name;
    shoal_function *function;
    unsigned stage;
    const char *inputs[3], *outputs[2];
} nodes[] = {
    {"normalise", normalise, 0, {"images"}, {"normalised"}},
    {"hidden layer", hidden_layer, 1, {"normalised", "weights"}, {"hidden"}},
    {"output layer", output_layer, 1, {"hidden", "weights"}, {"scores"}},
    {"argmax", argmax, 2, {"scores"}, {"classes"}},
};

#define NODES (sizeof(nodes) / sizeof(nodes[0]))

void stages_create_pool(shoal_domain *domain, const struct dataset *data)
{
    shoal_executor *executor;
    shoal_graph *graph;
    shoal_pool *pool;

    check(shoal_graph_create(SHOAL_OPTIONS(graph, .infer_edges = true), &graph));
    for (const struct node *node = nodes; node < nodes + NODES; node++)
        check(shoal_graph_add_node(graph, node->name,
                                   SHOAL_OPTIONS(node, .inputs = node->inputs,
                                                 .outputs = node->outputs, .idempotent = true)));
    /* What is declared is checked, so a client's mistake is an error for it and never a crash. */
    check(shoal_graph_add_tensor(graph, "images",
                                 SHOAL_OPTIONS(port, .dtype = SHOAL_FLOAT32, .ndim = 2,
                                               .shape = {SHOAL_ANY_SIZE, data->pixels})));

    check(shoal_executor_open(domain, EXECUTOR, NULL, &executor));
    check(shoal_pool_create(executor, POOL, graph, IN_FLIGHT,
                            SHOAL_OPTIONS(pool, .wait_for_workers = true), &pool));
    shoal_pool_close(pool);
    shoal_executor_close(executor);
    shoal_graph_close(graph);
}

void stages_work(const struct process *process)
{
    shoal_executor *executor;
    shoal_worker *worker;

    check(shoal_executor_open(process->domain, EXECUTOR, NULL, &executor));
    check(shoal_worker_open(executor, NULL, &worker));
    for (const struct node *node = nodes; node < nodes + NODES; node++)
        if (node->stage == process->stage)
            check(shoal_worker_register(worker, node->name, node->function, process->data));
    for (;;) {
        int status = shoal_worker_serve(worker, SHOAL_FOREVER);

        if (status != SHOAL_INTERRUPTED)
            check(status);
    }
}
