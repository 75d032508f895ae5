/* What the executor's tests share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/compiler.h"
#include "tests/support/support.h"

#define NODE(graph, name, ...) \
    assert_ok(shoal_graph_add_node(graph, name, SHOAL_OPTIONS(node, __VA_ARGS__)))
#define TENSOR(graph, name, ...) \
    assert_ok(shoal_graph_add_tensor(graph, name, SHOAL_OPTIONS(port, __VA_ARGS__)))
#define FLOATS(count) .dtype = SHOAL_FLOAT32, .ndim = 1, .shape = {count}
#define ON(id) .workers = (const uint64_t[]){id}, .worker_count = 1
#define AFTER(...) .after = SHOAL_NAMES(__VA_ARGS__)
#define READS(...) .inputs = SHOAL_NAMES(__VA_ARGS__)
#define WRITES(...) .outputs = SHOAL_NAMES(__VA_ARGS__)

static inline shoal_executor *open_executor(shoal_domain *domain,
                                            const shoal_executor_options *options)
{
    shoal_executor *executor;

    assert_ok(shoal_executor_open(domain, "executor", options, &executor));
    return executor;
}

static inline shoal_graph *new_graph(bool infer_edges)
{
    shoal_graph *graph;

    assert_ok(shoal_graph_create(SHOAL_OPTIONS(graph, .infer_edges = infer_edges), &graph));
    return graph;
}

/* Closes the graph. */
static inline shoal_pool *pool_of(shoal_executor *executor, const char *name, shoal_graph *graph,
                                  uint32_t slots, const shoal_pool_options *options)
{
    shoal_pool *pool;

    assert_ok(shoal_pool_create(executor, name, graph, slots, options, &pool));
    shoal_graph_close(graph);
    return pool;
}

/* One node, "only", which has no tensors. */
static inline shoal_pool *trivial_pool(shoal_executor *executor, const char *name, uint32_t slots)
{
    shoal_graph *graph = new_graph(false);

    NODE(graph, "only", .function = "sum");
    return pool_of(executor, name, graph, slots, NULL);
}

/* Each element of each output is the node's argument plus that element of every input. */
static inline int sum(const shoal_task *task)
{
    for (size_t out = 0; out < task->output_count; out++) {
        float *data = task->outputs[out].data;

        for (size_t i = 0; i < task->outputs[out].bytes / sizeof(float); i++) {
            data[i] = (float)task->argument;
            for (size_t in = 0; in < task->input_count; in++)
                data[i] += ((const float *)task->inputs[in].data)[i];
        }
    }
    return 0;
}

static inline int square(const shoal_task *task)
{
    const float *in = task->inputs[0].data;

    for (size_t i = 0; i < task->inputs[0].bytes / sizeof(float); i++)
        ((float *)task->outputs[0].data)[i] = in[i] * in[i];
    return 0;
}

static inline int refuse(const shoal_task *task)
{
    return shoal_task_fail(task, SHOAL_ERR_CORRUPT, "on purpose");
}

static inline shoal_worker *open_worker(shoal_executor *executor, uint64_t id)
{
    shoal_worker *worker;

    assert_ok(shoal_worker_open(executor, SHOAL_OPTIONS(worker, .id = id), &worker));
    assert_ok(shoal_worker_register(worker, "square", square, NULL));
    assert_ok(shoal_worker_register(worker, "refuse", refuse, NULL));
    assert_ok(shoal_worker_register(worker, "sum", sum, NULL));
    return worker;
}

static inline void serve_until_shutdown(void *id)
{
    shoal_worker *worker = open_worker(open_executor(join_test_domain(), NULL), *(uint64_t *)id);

    assert_status(shoal_worker_serve(worker, SHOAL_FOREVER), SHOAL_END);
    shoal_worker_close(worker);
}

static inline pid_t start_worker(uint64_t id)
{
    return child_start(serve_until_shutdown, &id);
}

/* Runs whatever is ready, in the caller. */
static inline void drain(shoal_worker *worker)
{
    assert_status(shoal_worker_serve(worker, 0), SHOAL_EMPTY);
}

static inline const shoal_task *take(shoal_worker *worker, const char *node)
{
    const shoal_task *task;

    assert_ok(shoal_worker_take(worker, PATIENCE, &task));
    if (strcmp(task->node, node) != 0)
        fail_msg("took node '%s' in place of '%s'\n", task->node, node);
    return task;
}

static inline void assert_idle(shoal_worker *worker)
{
    const shoal_task *task;

    assert_status(shoal_worker_take(worker, 0, &task), SHOAL_EMPTY);
}

static inline shoal_run submit(shoal_pool *pool, const shoal_run_options *options)
{
    shoal_run run;

    assert_ok(shoal_pool_submit(pool, NULL, 0, options, 0, &run));
    return run;
}

static inline shoal_executor_stats counts(shoal_executor *executor)
{
    shoal_executor_stats stats = {.size = sizeof(stats)};

    assert_ok(shoal_executor_stat(executor, &stats));
    return stats;
}

/* `count` floats that go up by one from `first`. */
static inline shoal_tensor ramp(shoal_domain *domain, int64_t count, float first)
{
    shoal_tensor tensor;

    assert_ok(shoal_tensor_alloc(domain, SHOAL_FLOAT32, 1, &count, NULL, &tensor));
    for (int64_t i = 0; i < count; i++)
        ((float *)shoal_tensor_data(tensor))[i] = first + (float)i;
    return tensor;
}

/* Also releases it. */
static inline void assert_ramp(shoal_tensor tensor, size_t count, float first, float step)
{
    shoal_tensor_info info;

    assert_ok(shoal_tensor_describe(tensor, &info));
    assert_that(info.bytes == count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        assert_that(((const float *)info.data)[i] == first + step * (float)i);
    assert_ok(shoal_tensor_release(tensor));
}

/* The callbacks that have run, in order. */
struct log {
    size_t count;
    struct {
        int status;
        uint64_t id, tag;
        char message[256];
    } entries[128];
};

static inline void write_log(int status, const shoal_run_result *result, void *context)
{
    struct log *log = context;

    assert_that(log->count < ARRAY_SIZE(log->entries));
    log->entries[log->count].status = status;
    log->entries[log->count].id = result->id;
    log->entries[log->count].tag = result->tag;
    (void)snprintf(log->entries[log->count++].message, 256, "%s", status ? shoal_last_error() : "");
}

static inline shoal_poller *open_poller(shoal_domain *domain)
{
    shoal_poller *poller;

    assert_ok(shoal_poller_open(domain, NULL, &poller));
    return poller;
}

static inline void poll_for(shoal_poller *poller, const struct log *log, size_t count)
{
    while (log->count < count)
        assert_ok(shoal_poll(poller, PATIENCE, 0, NULL, NULL));
    assert_status(shoal_poll(poller, 0, 0, NULL, NULL), SHOAL_EMPTY);
    assert_that(log->count == count);
}

/* No run and no tensor may be left. */
static inline void close_executor(shoal_domain *domain, shoal_executor *executor)
{
    shoal_executor_stats stats = counts(executor);

    assert_that(!stats.active && !stats.queued && !stats.uncollected);
    assert_that(!stats_of(domain).tensors);
    assert_invariants(domain);
    shoal_executor_close(executor);
    assert_ok(shoal_domain_delete(domain, "executor"));
    assert_that(!stats_of(domain).objects);
}
