#include "ipc/registry/graph.h"

#include <stdlib.h>
#include <string.h>

#include "shm/base/clock.h"

static size_t port_count(const struct graph_predictor *graph)
{
    return graph->inputs + graph->constants + graph->outputs;
}

static bool is_constant(const shoal_server_options *options, const char *name)
{
    for (size_t i = 0; i < options->constant_count; i++)
        if (options->constants[i].name && !strcmp(options->constants[i].name, name))
            return true;
    return false;
}

/* Appends the names of the graph's outputs, or of its inputs that are not constants. */
static int add_ports(struct graph_predictor *graph, const shoal_server_options *options,
                     bool outputs, size_t *count)
{
    shoal_port_options port = {.size = sizeof(port)};
    const char *name;
    int rc;

    for (size_t i = 0; !(rc = shoal_pool_port(options->pool, i, &name, &port)); i++) {
        if (port.output != outputs || (!outputs && is_constant(options, name)))
            continue;
        if (*count == SHOAL_MAX_PREDICT_TENSORS)
            return fail(SHOAL_ERR_LIMIT, "with '%s' its graph has more than %d %s", name,
                        SHOAL_MAX_PREDICT_TENSORS,
                        outputs ? "outputs" : "inputs besides constants");
        graph->ports[port_count(graph)].name = name;
        ++*count;
    }
    return rc == SHOAL_END ? 0 : rc;
}

/* The binding gets the pool's copy of the name, which lasts. */
static int add_constant(struct graph_predictor *graph, const struct heap *heap, shoal_binding given)
{
    shoal_binding *binding = &graph->ports[port_count(graph)];
    shoal_port_options port = {.size = sizeof(port)};
    hold_ref ref;
    int rc;

    if (!given.name)
        return fail_null("the name of a constant");
    for (size_t i = 0; !shoal_pool_port(graph->pool, i, &binding->name, &port); i++) {
        if (port.output || strcmp(binding->name, given.name))
            continue;
        if ((rc = tensor_ref(heap, given.tensor, &ref)) ||
            (rc = shoal_tensor_retain(given.tensor, &binding->tensor)))
            return fail_within(rc, "the constant '%s'", given.name);
        graph->constants++;
        return 0;
    }
    return fail(SHOAL_ERR_NOT_FOUND, "its graph has no input '%s' to be a constant", given.name);
}

int graph_open(struct graph_predictor *graph, const shoal_registry *registry,
               const shoal_server_options *options)
{
    int rc;

    if (options->pool && options->function)
        return fail(SHOAL_ERR_INVALID, "it has both a function and a pool");
    if (options->constant_count && (!options->pool || !options->constants))
        return fail(SHOAL_ERR_INVALID, "it counts constants, but has no pool or no array of them");
    if (options->constant_count > SHOAL_MAX_BINDINGS)
        return fail(SHOAL_ERR_LIMIT, "it has more than %d constants", SHOAL_MAX_BINDINGS);
    if (!(graph->pool = options->pool))
        return 0;
    if (!(graph->ports = calloc(2 * SHOAL_MAX_PREDICT_TENSORS + options->constant_count,
                                sizeof(*graph->ports))))
        return fail_no_heap();
    rc = add_ports(graph, options, false, &graph->inputs);
    for (size_t i = 0; !rc && i < options->constant_count; i++)
        rc = add_constant(graph, registry->object.heap, options->constants[i]);
    if (rc || (rc = add_ports(graph, options, true, &graph->outputs)))
        return rc;
    graph->bindings =
        calloc(registry->limits.requests * port_count(graph) + 1, sizeof(shoal_binding));
    graph->runs = calloc(registry->limits.requests, sizeof(shoal_run));
    return graph->bindings && graph->runs ? 0 : fail_no_heap();
}

void graph_close(struct graph_predictor *graph)
{
    for (size_t i = 0; i < graph->constants; i++)
        shoal_tensor_release(graph->ports[graph->inputs + i].tensor);
    free(graph->ports);
    free(graph->bindings);
    free(graph->runs);
}

static uint64_t time_left(uint64_t deadline)
{
    uint64_t now;

    if (deadline == UINT64_MAX)
        return SHOAL_FOREVER;
    now = clock_now();
    return deadline > now ? deadline - now : 1;
}

static void fail_call(shoal_call *call, int status)
{
    if (status == SHOAL_TIMED_OUT)
        status = fail_within(SHOAL_ERR_DEADLINE, "its graph passed the server's run_timeout");
    shoal_call_fail(call, status, NULL);
}

bool graph_start(struct graph_predictor *graph, uint32_t slot, shoal_call *call, bool may_wait,
                 uint64_t deadline)
{
    shoal_binding *bindings = graph->bindings + slot * port_count(graph);
    int rc;

    if (call->input_count != graph->inputs) {
        fail_call(call, fail(SHOAL_ERR_INVALID, "its graph takes %zu inputs, not %zu",
                             graph->inputs, call->input_count));
        return true;
    }
    memcpy(bindings, graph->ports, port_count(graph) * sizeof(*bindings));
    for (size_t i = 0; i < graph->inputs; i++)
        bindings[i].tensor = call->inputs[i];
    /* A signal is not to fail a request. */
    do
        rc = shoal_pool_submit(graph->pool, bindings, port_count(graph), NULL,
                               may_wait ? time_left(deadline) : 0, &graph->runs[slot]);
    while (rc == SHOAL_INTERRUPTED);
    if (rc == SHOAL_FULL && !may_wait)
        return false;
    if (rc)
        fail_call(call, rc);
    return true;
}

void graph_finish(struct graph_predictor *graph, uint32_t slot, shoal_call *call, uint64_t deadline)
{
    const shoal_binding *outputs =
        graph->bindings + (slot + 1) * port_count(graph) - graph->outputs;
    int rc;

    do
        rc = shoal_pool_wait(graph->pool, graph->runs[slot], time_left(deadline), NULL);
    while (rc == SHOAL_INTERRUPTED);
    if (rc)
        fail_call(call, rc);
    if (rc == SHOAL_TIMED_OUT)
        shoal_pool_abandon(graph->pool, graph->runs[slot]);
    for (size_t i = 0; !rc && i < graph->outputs; i++)
        call->outputs[call->output_count++] = outputs[i].tensor;
}
