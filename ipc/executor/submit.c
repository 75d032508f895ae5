/*
 * The submitter's side of a run. Its record has refs to the bound tensors, which stay the
 * submitter's: a worker makes a hold of its own from one while it needs the tensor. So a dead
 * submitter's tensors go at once, but never from under a node.
 */
#include <stdlib.h>
#include <string.h>

#include "ipc/executor/executor.h"
#include "shm/base/clock.h"
#include "shm/base/options.h"

/* Callers tend to list their bindings in the graph's order, so the search starts at `guess`. */
static uint32_t find_binding(const struct plan *plan, const char *name, size_t guess)
{
    for (uint32_t step = 0; step < plan->count.bindings.count; step++) {
        uint32_t binding = (uint32_t)(guess + step) % plan->count.bindings.count;

        if (!strcmp(plan->text + bound_port(plan, binding)->name, name))
            return binding;
    }
    return NONE;
}

static int check_stranger(const struct plan *plan, const char *name)
{
    for (uint32_t port = 0; port < plan->count.ports; port++)
        if (!strcmp(plan->text + plan->ports[port].name, name))
            return fail(SHOAL_ERR_INVALID,
                        "tensor '%s' is an intermediate; declare it as an output to bind it", name);
    return 0;
}

static int bind_one(shoal_pool *pool, struct record *record, const shoal_binding *binding,
                    size_t guess, bool retain)
{
    const struct plan *plan = &pool->view.plan;
    hold_ref ref = GIVE_ME_ONE;
    shoal_tensor_info info;
    const struct port *port;
    uint32_t index;
    int rc;

    if (!binding->name)
        return fail(SHOAL_ERR_INVALID, "binding %zu has no name", guess);
    if ((index = find_binding(plan, binding->name, guess)) == NONE)
        return check_stranger(plan, binding->name);
    port = bound_port(plan, index);
    if (load_relaxed(&record->bindings[index].given))
        return fail(SHOAL_ERR_INVALID, "tensor '%s' is bound twice", binding->name);
    if (binding->tensor.opaque[0] || port->writer == NONE) {
        if ((rc = tensor_ref(pool->object.heap, binding->tensor, &ref)) ||
            (rc = shoal_tensor_describe(binding->tensor, &info)))
            return fail_within(rc, "tensor '%s'", binding->name);
        if ((rc = type_admit(&port->type, binding->name, &info)) ||
            (retain && (rc = hold_retain(pool->object.heap, ref, &ref))))
            return rc;
    }
    store_relaxed(&record->bindings[index].given, ref);
    return 0;
}

static int bind_all(shoal_pool *pool, struct record *record, const struct submission *submission)
{
    const struct plan *plan = &pool->view.plan;
    int rc;

    for (size_t i = 0; i < submission->count; i++)
        if ((rc = bind_one(pool, record, &submission->bindings[i], i, submission->retain)))
            return rc;
    for (uint32_t index = 0; index < plan->count.bindings.count; index++) {
        const struct port *port = bound_port(plan, index);

        if (port->writer == NONE && !load_relaxed(&record->bindings[index].given))
            return fail(SHOAL_ERR_INVALID, "input '%s' of node '%s' is not bound",
                        plan->text + port->name, node_name(plan, plan->links[port->readers.first]));
    }
    return 0;
}

static int make_spans(shoal_pool *pool, struct record *record)
{
    uint64_t bytes = ((uint64_t)pool->view.plan.count.nodes + 1) * sizeof(struct span);
    hold_ref spans;
    int rc = raw_alloc(pool->object.heap, bytes, (shoal_placement){0}, &spans);

    if (rc)
        return rc;
    memset(hold_data(pool->object.heap, spans), 0, bytes);
    store_relaxed(&record->spans, spans);
    return 0;
}

static int fill(shoal_pool *pool, run_ref run, const struct submission *submission,
                uint64_t deadline)
{
    const shoal_run_options *options = &submission->options;
    struct record *record = record_of(&pool->executor.view, run);
    struct ticket *ticket = &pool->tickets[run_index(run)];
    uint32_t count = pool->view.plan.count.bindings.count;
    int rc;

    ticket->bindings = submission->bindings;
    ticket->binding_count = submission->count;
    ticket->retained = submission->retain;
    ticket->asynchronous = submission->asynchronous;
    store_release(&ticket->run, run); /* pairs with each load of it */
    for (uint32_t index = 0; index < count; index++) {
        store_relaxed(&record->bindings[index].given, 0);
        store_relaxed(&record->bindings[index].made, run_generation(run));
    }
    store_relaxed(&record->binding_count, count);
    store_relaxed(&record->id, submission->run.id);
    store_relaxed(&record->tag, options->tag);
    store_relaxed(&record->deadline, deadline);
    store_relaxed(&record->rank, (int64_t)submission->run.id +
                                     (int64_t)options->priority * pool->executor.view.config.aging);
    store_relaxed(&record->spans, 0);
    record->reason[0] = '\0';
    atomic_store(&record->pool, object_key(&pool->object));
    if ((rc = bind_all(pool, record, submission)) ||
        (options->trace && (rc = make_spans(pool, record))))
        return fail_within(rc, "pool '%s'", pool->object.name);
    return pool_pass_gate(pool);
}

void ticket_close(shoal_pool *pool, run_ref run)
{
    const struct record *record = record_of(&pool->executor.view, run);
    struct ticket *ticket = &pool->tickets[run_index(run)];
    hold_ref spans = load_relaxed(&record->spans);

    for (uint32_t index = 0; ticket->retained && index < pool->view.plan.count.bindings.count;
         index++) {
        hold_ref given = load_relaxed(&record->bindings[index].given);

        if (given > GIVE_ME_ONE)
            hold_release(pool->object.heap, given);
    }
    if (spans)
        hold_release(pool->object.heap, spans);
    store_release(&ticket->run, 0);
    store_relaxed(&pool->last_freed, run_index(run));
    atomic_fetch_sub(&pool->outstanding, 1);
}

/* One handle gets at most half the records, so a submitter that is stopped leaves room for others.
 */
static run_ref claim(shoal_pool *pool)
{
    const struct executor *executor = &pool->executor.view;
    run_ref run = 0;

    if (atomic_fetch_add(&pool->outstanding, 1) < executor->record_count / 2)
        run = run_claim(executor, load_relaxed(&pool->last_freed));
    if (!run)
        atomic_fetch_sub(&pool->outstanding, 1);
    return run;
}

static COLD int refuse_full(const shoal_pool *pool, int status, bool had_record)
{
    const struct executor_config *config = &pool->executor.view.config;

    if (!had_record)
        return fail(status,
                    "pool '%s' has no room for a run: too many are under way or uncollected",
                    pool->object.name);
    return fail(status,
                "pool '%s' has no room for a run: its %u slots or the %u active runs are used up, "
                "and so is the queue of %u",
                pool->object.name, pool->view.config.slots, config->max_active, config->max_queued);
}

/* Leaves a record that it has claimed in `*run`, whatever the result. */
static int launch(shoal_pool *pool, const struct submission *submission, uint64_t timeout,
                  run_ref *run)
{
    const struct executor *executor = &pool->executor.view;
    struct waiter waiter = executor_waiter(&pool->executor, timeout);
    uint64_t deadline = submission->options.deadline
                            ? clock_deadline(clock_now(), submission->options.deadline)
                            : 0;
    int rc;

    waiter.is_punctual = deadline;
    for (;;) {
        if (!*run && (*run = claim(pool)) && (rc = fill(pool, *run, submission, deadline)))
            return rc;
        if (unlikely(atomic_load(&executor->header->closed)))
            return executor_refuse_closed(&pool->executor);
        if (likely(*run && run_launch(&pool->view, *run)))
            return 0;
        if (deadline && clock_now() >= deadline)
            return refuse_full(pool, SHOAL_ERR_DEADLINE, *run);
        rc = object_wait(&pool->object, &waiter, &executor->header->room,
                         (struct wait_reason){SHOAL_FULL, "room", 0});
        if (rc == SHOAL_FULL || rc == SHOAL_TIMED_OUT)
            return refuse_full(pool, rc, *run);
        if (rc < 0)
            return rc;
        if (rc == WAIT_PROBE) {
            executor_probe(executor);
            domain_tend(pool->object.domain, clock_now());
        }
    }
}

int pool_submit(shoal_pool *pool, struct submission *submission, uint64_t timeout)
{
    const struct executor *executor = &pool->executor.view;
    run_ref run = 0;
    int rc;

    submission->run.id = atomic_fetch_add(&executor->header->submissions, 1) + 1;
    if (likely(!(rc = launch(pool, submission, timeout, &run)))) {
        submission->run.opaque = run;
        return 0;
    }
    if (run) {
        ticket_close(pool, run);
        run_free(executor, run);
    }
    atomic_fetch_add(&executor->header->refused, 1);
    return rc;
}

int submission_read(shoal_pool *pool, shoal_binding *bindings, size_t count,
                    const shoal_run_options *options, struct submission *submission)
{
    int rc = count && !bindings ? fail_null("the array of bindings") : object_enter(pool);

    *submission = (struct submission){.bindings = bindings, .count = count};
    return rc || !options ? rc : options_read(&submission->options, options);
}

int shoal_pool_submit(shoal_pool *pool, shoal_binding *bindings, size_t count,
                      const shoal_run_options *options, uint64_t timeout, shoal_run *run)
{
    struct submission submission;
    int rc = run ? submission_read(pool, bindings, count, options, &submission)
                 : fail_null("the output");

    if (rc)
        return rc;
    submission.retain = true;
    if (!(rc = pool_submit(pool, &submission, timeout)))
        *run = submission.run;
    return rc;
}

int pool_take_outputs(shoal_pool *pool, run_ref run)
{
    const struct record *record = record_of(&pool->executor.view, run);
    const struct ticket *ticket = &pool->tickets[run_index(run)];
    struct heap *heap = pool->object.heap;
    bool whole = true;

    for (size_t i = 0; i < ticket->binding_count; i++) {
        shoal_binding *binding = &ticket->bindings[i];
        uint32_t index =
            binding->tensor.opaque[0] ? NONE : find_binding(&pool->view.plan, binding->name, i);
        hold_ref made = index == NONE ? 0 : load_relaxed(&record->bindings[index].made);

        if (!ref_number(made))
            continue;
        if ((made = hold_take(heap, made)))
            binding->tensor = tensor_handle(heap, made);
        whole &= made != 0;
    }
    return whole ? 0 : object_refuse_deleted(&pool->executor.object);
}
