/*
 * A pool is a named object of its own, which names its executor. Workers find it in the directory
 * when the roster's number rises. Creation commits when it is published, and the first to have a
 * handle raises the number, so nobody's runs wait for a creator that is stopped in between.
 *
 * Deleting must not overtake a submission, nor hold one up. The deleter turns the gate to CLOSING,
 * looks for runs, and commits by swapping it to CLOSED. A submitter names the pool in its record
 * and then swaps a CLOSING gate back. Whoever meets a CLOSED pool, or one without an executor,
 * deletes the object.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/executor/executor.h"
#include "ipc/executor/roster.h"
#include "shm/base/options.h"
#include "shm/numa.h"

/* `slots` and `graph` are for creating. */
struct pool_request {
    const shoal_executor *executor;
    const shoal_graph *graph;
    uint32_t slots;
};

static bool is_defunct(const struct object *object)
{
    const struct pool_header *header = object->body;
    uint64_t key = header->config.executor;

    return atomic_load(&header->gate) % GATE_STEP == GATE_CLOSED ||
           atomic_load(&name_entry(object->domain, (uint32_t)key - 1)->state) !=
               name_state((uint32_t)(key >> 32), 0, NAME_LIVE);
}

static int open_object(shoal_pool *pool, const char *name, shoal_open_mode mode)
{
    const struct object *executor = &pool->executor.object;
    char path[2 * (SHOAL_MAX_NAME + 1)];
    int rc;

    (void)snprintf(path, sizeof(path), "%s/%s", executor->name, name);
    while (!(rc = object_open(executor->domain, &pool_kind, path, mode, &pool->object)) &&
           is_defunct(&pool->object)) {
        object_delete(&pool->object);
        object_close(&pool->object);
    }
    if (!rc && mode != SHOAL_JOIN)
        return fail(SHOAL_ERR_EXISTS, "executor '%s' has a pool '%s' already", executor->name,
                    name);
    if (rc == SHOAL_ERR_NOT_FOUND ||
        (!rc && ((struct pool_config *)pool->object.body)->executor != object_key(executor)))
        return fail(SHOAL_ERR_NOT_FOUND, "executor '%s' has no pool '%s'", executor->name, name);
    return rc;
}

static uint64_t size_queues(struct plan *plan, uint32_t slots)
{
    uint64_t cells = 0;

    for (struct trade *trade = plan->trades; trade < plan->trades + plan->count.trades; trade++) {
        trade->first_cell = cells;
        trade->cell_mask = clamp_u64(next_power_of_two((uint64_t)slots * trade->node_count),
                                     LINE_PAIR / sizeof(uint64_t), MOST_CELLS) -
                           1;
        cells += trade->cell_mask + 1;
    }
    return cells;
}

static int build(shoal_pool *pool, struct plan *plan, uint32_t slots,
                 const shoal_pool_options *options)
{
    struct pool_config config = {plan->count,
                                 object_key(&pool->executor.object),
                                 size_queues(plan, slots),
                                 slots,
                                 options->wait_for_workers,
                                 options->copy_between_workers,
                                 options->copy_within_workers};
    const struct plan *shared = &pool->view.plan;
    struct plan_counts count = plan->count;
    int rc = object_allocate(&pool->object, pool_size(&config), (shoal_placement){0});

    if (rc)
        return rc;
    ((struct pool_header *)pool->object.body)->config = config;
    pool_view(&pool->object, &pool->executor.view, &pool->view);
    memcpy(shared->nodes, plan->nodes, (count.nodes + 2) * sizeof(*plan->nodes));
    memcpy(shared->ports, plan->ports, count.ports * sizeof(*plan->ports));
    memcpy(shared->trades, plan->trades, count.trades * sizeof(*plan->trades));
    memcpy(shared->buffer_bytes, plan->buffer_bytes, count.buffers * sizeof(*plan->buffer_bytes));
    memcpy(shared->links, plan->links, count.links * sizeof(*plan->links));
    memcpy(shared->text, plan->text, count.text);
    object_publish(&pool->object);
    if (!object_is_deleted(&pool->executor.object))
        return 0;
    object_delete(&pool->object);
    return object_refuse_deleted(&pool->executor.object);
}

static int create(shoal_pool *pool, const struct opening *opening)
{
    const struct pool_request *request = opening->more;
    uint32_t max_bindings = pool->executor.view.config.max_bindings;
    struct plan plan;
    int rc;

    if (!request->slots || request->slots > SHOAL_MAX_RUNS)
        return fail(request->slots ? SHOAL_ERR_LIMIT : SHOAL_ERR_INVALID,
                    "pool '%s' may have 1 to %d slots, not %u", opening->name, SHOAL_MAX_RUNS,
                    request->slots);
    if ((rc = plan_make(request->graph, &plan)) || (rc = plan_buffers(&plan, numa_sole_node < 0)))
        rc = fail_within(rc, "cannot create pool '%s'", opening->name);
    else if (plan.count.bindings.count > max_bindings)
        rc = fail(SHOAL_ERR_LIMIT,
                  "pool '%s' has %u inputs and outputs, but executor '%s' has max_bindings %u",
                  opening->name, plan.count.bindings.count, pool->executor.object.name,
                  max_bindings);
    else if ((rc = open_object(pool, opening->name, SHOAL_CREATE_OR_JOIN)) == OBJECT_CLAIMED)
        rc = build(pool, &plan, request->slots, opening->options);
    plan_free(&plan);
    return rc;
}

static int attach(void *handle, const struct opening *opening)
{
    const struct pool_request *request = opening->more;
    shoal_pool *pool = handle;
    int rc;

    pthread_mutex_init(&pool->mutex, NULL);
    if ((rc = object_enter(request->executor)) || (rc = name_check("a pool", opening->name)) ||
        (rc = executor_duplicate(request->executor, &pool->executor)))
        return rc;
    if (!(pool->tickets = calloc(pool->executor.view.record_count, sizeof(*pool->tickets))))
        return fail_no_heap();
    if ((rc =
             request->graph ? create(pool, opening) : open_object(pool, opening->name, SHOAL_JOIN)))
        return rc;
    pool_view(&pool->object, &pool->executor.view, &pool->view);
    if (!atomic_load(&pool->view.header->announced)) {
        roster_announce(&pool->executor.view);
        atomic_store(&pool->view.header->announced, true);
    }
    store_relaxed(&pool->users, 1);
    return 0;
}

static void destroy(void *handle)
{
    shoal_pool *pool = handle;

    async_calls_free(pool->spare_calls);
    free(pool->tickets);
    object_close(&pool->object);
    object_close(&pool->executor.object);
    free(pool);
}

static const struct handle_type pool_type = {sizeof(shoal_pool), SIZES(shoal_pool_options), attach,
                                             destroy};

int shoal_pool_create(shoal_executor *executor, const char *name, const shoal_graph *graph,
                      uint32_t slots, const shoal_pool_options *options, shoal_pool **pool)
{
    struct pool_request request = {executor, graph, slots};

    if (!graph)
        return fail_null("the graph");
    return handle_open(&pool_type, (struct opening){.name = name, .more = &request}, options, pool);
}

int shoal_pool_open(shoal_executor *executor, const char *name, shoal_pool **pool)
{
    struct pool_request request = {.executor = executor};

    return handle_open(&pool_type, (struct opening){.name = name, .more = &request}, NULL, pool);
}

void pool_let_go(shoal_pool *pool)
{
    if (atomic_fetch_sub(&pool->users, 1) == 1)
        destroy(pool);
}

void shoal_pool_close(shoal_pool *pool)
{
    if (!pool)
        return;
    for (uint32_t index = 0; !pool->object.domain->forked && atomic_load(&pool->outstanding) &&
                             index < pool->executor.view.record_count;
         index++) {
        run_ref run = atomic_load(&pool->tickets[index].run);

        if (run && !pool->tickets[index].asynchronous)
            pool_abandon(pool, run);
    }
    pool_let_go(pool);
}

static uint64_t gate_turned(uint64_t gate, enum gate to)
{
    return gate - gate % GATE_STEP + GATE_STEP + to;
}

int pool_pass_gate(const shoal_pool *pool)
{
    _Atomic uint64_t *word = &pool->view.header->gate;
    uint64_t gate;

    while (unlikely((gate = atomic_load(word)) % GATE_STEP == GATE_CLOSING))
        cas64(word, gate, gate_turned(gate, GATE_OPEN));
    if (unlikely(gate % GATE_STEP == GATE_CLOSED || object_is_deleted(&pool->object)))
        return object_refuse_deleted(&pool->object);
    return 0;
}

static int close_gate(const shoal_pool *pool)
{
    _Atomic uint64_t *word = &pool->view.header->gate;

    for (uint64_t gate; (gate = atomic_load(word)) % GATE_STEP != GATE_CLOSED;) {
        uint64_t closing = gate_turned(gate, GATE_CLOSING);

        if (!cas64(word, gate, closing))
            continue;
        if (runs_are_under_way(&pool->executor.view, object_key(&pool->object)))
            return fail(SHOAL_ERR_BUSY, "pool '%s' has runs queued or active; let them end first",
                        pool->object.name);
        cas64(word, closing, gate_turned(closing, GATE_CLOSED));
    }
    return 0;
}

int shoal_pool_delete(shoal_executor *executor, const char *name)
{
    shoal_pool *pool;
    int rc = shoal_pool_open(executor, name, &pool);

    if (rc)
        return rc == SHOAL_ERR_NOT_FOUND ? 0 : rc;
    if (close_gate(pool))
        peer_sweep(pool->object.domain); /* the runs may be waiting for the dead */
    if (!(rc = close_gate(pool)))
        object_delete(&pool->object);
    shoal_pool_close(pool);
    return rc;
}

int pool_refuse_unserved(const shoal_pool *pool, uint32_t node, int status)
{
    const struct plan *plan = &pool->view.plan;

    return fail(status, "pool '%s': node '%s' needs function '%s', which no worker%s has%s",
                pool->object.name, node_name(plan, node), function_of(plan, node),
                plan->trades[plan->nodes[node].trade].workers.count ? " of its list" : "",
                status == SHOAL_ERR_PEER_DIED ? " since one died" : " registered");
}

int shoal_pool_await_workers(shoal_pool *pool, uint64_t timeout)
{
    struct waiter waiter;
    int rc = object_enter(pool);

    if (rc)
        return rc;
    waiter = waiter_for(pool->object.domain, pool->executor.wait, timeout);
    roster_probe(&pool->executor.view);
    for (uint32_t node; (node = pool_unserved_node(&pool->view)) != NONE;) {
        rc = object_wait(&pool->object, &waiter, &pool->executor.view.header->news,
                         (struct wait_reason){SHOAL_TIMED_OUT, "workers", 0});
        if (rc < 0)
            return rc == SHOAL_TIMED_OUT ? pool_refuse_unserved(pool, node, rc) : rc;
    }
    return 0;
}

int shoal_pool_port(shoal_pool *pool, size_t index, const char **name,
                    shoal_port_options *described)
{
    const struct port *port;
    shoal_port_options options;
    int rc = name ? object_enter(pool) : fail_null("the output");

    if (rc)
        return rc;
    if (index >= pool->view.plan.count.bindings.count)
        return SHOAL_END;
    port = bound_port(&pool->view.plan, (uint32_t)index);
    options = (shoal_port_options){
        .dtype = port->type.dtype, .ndim = type_ndim(&port->type), .output = port->writer != NONE};
    memcpy(options.shape, port->type.shape, sizeof(options.shape));
    if (!(rc = report_write(described, &options)))
        *name = pool->view.plan.text + port->name;
    return rc;
}

static void each_hold(const struct object *object, hold_visitor *visit, void *context)
{
    struct pool pool;

    if (!pool_view(object, NULL, &pool))
        return;
    for (uint64_t i = (uint64_t)pool.config.slots * pool.config.count.buffers; i--;) {
        hold_ref hold = atomic_load(&pool.buffers[i].hold);

        if (hold)
            visit(object, hold, context);
    }
}

/* The executor's own recovery sees to the runs. */
static int recover(const struct object *object, shoal_peer dead)
{
    (void)dead;
    if (is_defunct(object))
        object_delete(object);
    return 0;
}

/* Has the workers let go of it. It has runs only if shoal_domain_delete() was used. */
static void tell_executor(const struct object *object)
{
    uint64_t key = ((const struct pool_config *)object->body)->executor;
    struct executor executor;
    struct object pinned;

    if (object_pin(object->domain, &executor_kind, (uint32_t)key - 1, &pinned))
        return;
    executor_view(&pinned, &executor);
    roster_announce(&executor);
    if (runs_are_under_way(&executor, object_key(object)))
        runs_settle(&executor);
    object_unpin(&pinned);
}

const struct object_kind pool_kind = {
    .id = KIND_POOL,
    .name = "pool",
    .layout = sizeof(struct pool_header) + sizeof(struct node) + sizeof(struct port) +
              sizeof(struct trade) + sizeof(struct queue) + sizeof(struct buffer_cell),
    .each_hold = each_hold,
    .recover = recover,
    .deleted = tell_executor,
    .check = pool_check,
    .describe = pool_describe,
};
