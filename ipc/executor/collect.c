/* Waiting for a run, and what it leaves. Collecting commits when the record turns FREE. */
#include "ipc/executor/executor.h"
#include "ipc/executor/flow.h"
#include "shm/base/clock.h"
#include "shm/base/options.h"

static COLD int explain(const shoal_pool *pool, const struct record *record, uint64_t error)
{
    const char *name = pool->object.name;
    uint32_t node = error & NODE_MASK;
    uint64_t id = load_relaxed(&record->id);
    int status = error_status(error);

    switch (error_cause(error)) {
    case CAUSE_NODE:
        return fail(status, "pool '%s': node '%s' failed: %.*s", name,
                    node_name(&pool->view.plan, node), REASON_SIZE,
                    record->reason[0] ? record->reason : "its worker left no reason");
    case CAUSE_WORKER_DIED:
        if (pool->view.plan.nodes[node].idempotent)
            return fail(status, "pool '%s': node '%s' has lost its worker %d times in one run",
                        name, node_name(&pool->view.plan, node), SHOAL_MAX_ATTEMPTS);
        return fail(
            status,
            "pool '%s': the worker of node '%s' is gone; only an idempotent node is retried", name,
            node_name(&pool->view.plan, node));
    case CAUSE_UNSERVED:
        return pool_refuse_unserved(pool, node, status);
    case CAUSE_DEADLINE:
        return fail(status, "pool '%s': run %" PRIu64 " has passed its deadline", name, id);
    case CAUSE_SHUTDOWN:
        return executor_refuse_closed(&pool->executor);
    case CAUSE_POOL_DELETED:
        return object_refuse_deleted(&pool->object);
    default:
        return fail(status, "pool '%s': run %" PRIu64 " was cancelled", name, id);
    }
}

int pool_collect(shoal_pool *pool, run_ref run, bool with_trace, shoal_run_result *result)
{
    const struct record *record = record_of(&pool->executor.view, run);
    const struct ticket *ticket = &pool->tickets[run_index(run)];
    const struct plan *plan = &pool->view.plan;
    uint64_t error = atomic_load(&record->error);
    hold_ref spans = with_trace ? load_relaxed(&record->spans) : 0;
    int rc;

    *result = (shoal_run_result){
        .size = sizeof(*result),
        .id = load_relaxed(&record->id),
        .tag = load_relaxed(&record->tag),
        .node = (error & NODE_MASK) == NODE_MASK ? NULL : node_name(plan, error & NODE_MASK),
        .bindings = ticket->bindings,
        .binding_count = ticket->binding_count,
    };
    if (spans)
        result->trace = trace_to_json(plan, hold_data(pool->object.heap, spans), result->id);
    if (unlikely(error_status(error)))
        rc = explain(pool, record, error);
    else
        rc = spans && !result->trace ? fail_no_heap() : pool_take_outputs(pool, run);
    ticket_close(pool, run);
    run_free(&pool->executor.view, run);
    return rc;
}

void pool_abandon(shoal_pool *pool, run_ref run)
{
    const struct executor *executor = &pool->executor.view;

    /* First, so that a worker which finds a tensor gone has nothing to add. */
    run_fail(executor, run, CAUSE_CANCELLED, SHOAL_CANCELLED, NONE);
    ticket_close(pool, run);
    run_give_up(&pool->view, run, pool->object.domain->self);
}

void pool_tend(shoal_pool *pool, run_ref run)
{
    if (run_expire(&pool->executor.view, run, NONE) || object_is_deleted(&pool->object))
        run_settle(&pool->view, run);
}

/* A worker that is in one of the run's nodes, for a timeout to name. */
static shoal_peer busy_worker(const shoal_pool *pool, const struct record *record)
{
    uint64_t state = atomic_load(&record->state);
    _Atomic uint64_t *words =
        words_of(&pool->view, load_relaxed(&record->slot) % pool->view.config.slots);

    for (uint32_t node = 0; state_phase(state) == RUN_ACTIVE && node < pool->view.plan.count.nodes;
         node++) {
        uint64_t word = atomic_load(&words[node]);

        if (node_state(word) == NODE_RUNNING)
            return node_value(word);
    }
    return state_actor(state);
}

static int await_end(shoal_pool *pool, run_ref run, uint64_t timeout)
{
    const struct executor *executor = &pool->executor.view;
    struct waiter waiter = executor_waiter(&pool->executor, timeout);
    struct record *record = record_of(executor, run);
    struct culprit culprit;
    int rc = 0;

    waiter.is_punctual = load_relaxed(&record->deadline);
    while (rc >= 0 && !run_is_done(executor, run)) {
        if (!waiter.spins)
            pool_tend(pool, run);
        rc = object_wait(&pool->executor.object, &waiter, &record->ended,
                         (struct wait_reason){SHOAL_TIMED_OUT, "a run", 0});
        if (rc == WAIT_PROBE)
            executor_probe(executor);
    }
    if (rc >= 0 || run_is_done(executor, run))
        return 0;
    if (rc == SHOAL_TIMED_OUT && timeout) {
        culprit = peer_describe(pool->object.domain, busy_worker(pool, record));
        error_timed_out("pool", pool->object.name, "a run", &culprit);
    }
    return rc;
}

/* Tells a caller whose `size` is wrong while the run can still be collected. */
static int clear_result(shoal_run_result *result)
{
    return result ? report_write(result, &(shoal_run_result){0}) : 0;
}

static int finish_waiting(shoal_pool *pool, run_ref run, shoal_run_result *result)
{
    shoal_run_result whole;
    bool with_trace =
        result && result->size >= offsetof(shoal_run_result, trace) + sizeof(result->trace);
    int rc = pool_collect(pool, run, with_trace, &whole);

    if (result)
        report_write(result, &whole);
    return rc;
}

/* For the calls that take a run from its submitter. */
static int enter_with(shoal_pool *pool, shoal_run run)
{
    uint32_t index = run_index(run.opaque);
    int rc = object_enter(pool);

    if (rc)
        return rc;
    if (index >= pool->executor.view.record_count ||
        atomic_load(&pool->tickets[index].run) != run.opaque)
        return fail(SHOAL_ERR_STALE,
                    "pool '%s': run %" PRIu64 " has been collected, or is not of this handle",
                    pool->object.name, run.id);
    if (pool->tickets[index].asynchronous)
        return fail(SHOAL_ERR_INVALID, "pool '%s': run %" PRIu64 " goes to its callback",
                    pool->object.name, run.id);
    return 0;
}

int shoal_pool_wait(shoal_pool *pool, shoal_run run, uint64_t timeout, shoal_run_result *result)
{
    int rc;

    if ((rc = enter_with(pool, run)) || (rc = clear_result(result)))
        return rc;
    if (!(rc = await_end(pool, run.opaque, timeout)))
        return finish_waiting(pool, run.opaque, result);
    if (rc != SHOAL_TIMED_OUT && rc != SHOAL_INTERRUPTED)
        pool_abandon(pool, run.opaque);
    return rc;
}

int shoal_pool_abandon(shoal_pool *pool, shoal_run run)
{
    int rc = enter_with(pool, run);

    if (!rc)
        pool_abandon(pool, run.opaque);
    return rc;
}

int shoal_pool_cancel(shoal_pool *pool, shoal_run run)
{
    int rc = object_enter(pool);

    if (!rc && run_index(run.opaque) < pool->executor.view.record_count &&
        atomic_load(&pool->tickets[run_index(run.opaque)].run) == run.opaque &&
        run_fail(&pool->executor.view, run.opaque, CAUSE_CANCELLED, SHOAL_CANCELLED, NONE))
        run_settle(&pool->view, run.opaque);
    return rc;
}

int shoal_pool_run(shoal_pool *pool, shoal_binding *bindings, size_t count,
                   const shoal_run_options *options, uint64_t timeout, shoal_run_result *result)
{
    uint64_t until = end_of(timeout);
    struct submission submission;
    int rc;

    if ((rc = submission_read(pool, bindings, count, options, &submission)) ||
        (rc = clear_result(result)) || (rc = pool_submit(pool, &submission, timeout)))
        return rc;
    if (!(rc = await_end(pool, submission.run.opaque, time_left(timeout, until))))
        return finish_waiting(pool, submission.run.opaque, result);
    pool_abandon(pool, submission.run.opaque);
    return rc;
}
