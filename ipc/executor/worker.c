/*
 * A worker's loop. Workers take nodes, and are never given them: so a node goes to a worker that
 * has nothing else to do, and one that is stopped holds up only the node in its hand.
 */
#include "ipc/executor/worker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/executor/ready.h"
#include "ipc/executor/roster.h"
#include "shm/base/clock.h"
#include "shm/base/options.h"
#include "shm/numa.h"

static int attach(void *handle, const struct opening *opening)
{
    const shoal_worker_options *options = opening->options;
    shoal_worker *worker = handle;
    int place, rc;

    if ((rc = object_enter(opening->more)) ||
        (rc = executor_duplicate(opening->more, &worker->executor)))
        return rc;
    if ((place = numa_resolve(options->placement)) < 0)
        return place;
    worker->pid = getpid();
    return roster_join(&worker->executor.view, options->id, place, &worker->member);
}

static void close_handle(void *handle)
{
    shoal_worker_close(handle);
}

int shoal_worker_open(shoal_executor *executor, const shoal_worker_options *options,
                      shoal_worker **worker)
{
    static const struct handle_type type = {sizeof(shoal_worker), SIZES(*options), attach,
                                            close_handle};

    return handle_open(&type, (struct opening){.name = "a worker", .more = executor}, options,
                       worker);
}

void shoal_worker_close(shoal_worker *worker)
{
    bool joined;

    if (!worker)
        return;
    if ((joined = worker->member && !worker->executor.object.domain->forked)) {
        roster_leave(&worker->executor.view, worker->member);
        if (worker->mode == WORKER_LENDING) {
            task_clear(worker, false);
            flow_orphan(&worker->flow, worker->node, worker->executor.object.domain->self);
            run_settle(worker->flow.pool, worker->flow.run);
        }
    }
    posts_close(worker); /* first, which makes room for pins */
    if (joined)
        runs_settle(&worker->executor.view);
    for (uint32_t i = 0; i < worker->function_count; i++)
        free(worker->functions[i].name);
    object_close(&worker->executor.object);
    free(worker);
}

static int enter(const shoal_worker *worker)
{
    return object_enter(worker ? &worker->executor : NULL);
}

int shoal_worker_register(shoal_worker *worker, const char *name, shoal_function *call,
                          void *context)
{
    struct function function = {.call = call, .context = context};
    int rc;

    if ((rc = enter(worker)) || (rc = name_check("a function", name)))
        return rc;
    function.hash = hash_bytes(name, strlen(name), 0);
    if (worker_function(worker, name, function.hash))
        return fail(SHOAL_ERR_EXISTS, "the worker has a function '%s' already", name);
    if (worker->function_count == SHOAL_MAX_FUNCTIONS)
        return fail(SHOAL_ERR_LIMIT, "cannot register '%s': a worker has at most %d functions",
                    name, SHOAL_MAX_FUNCTIONS);
    if (!(function.name = strdup(name)))
        return fail_no_heap();
    worker->functions[worker->function_count++] = function;
    roster_register(&worker->executor.view, worker->member, function.hash);
    return 0;
}

HOT_INLINE struct event *bell_of(const shoal_worker *worker)
{
    return bell_of_topic(worker->executor.object.domain, atomic_load(&worker->topic));
}

void shoal_worker_stop(shoal_worker *worker)
{
    if (!worker || worker->executor.object.domain->forked)
        return;
    atomic_store(&worker->stopped, true);
    event_wake(bell_of(worker));
}

/* Goes round the lanes, so that none starves. */
HOT_INLINE bool claim(shoal_worker *worker)
{
    for (size_t left = worker->lane_count; left; left--) {
        struct lane lane = worker->lanes[worker->next_lane];
        const struct record *record;

        if (++worker->next_lane == worker->lane_count)
            worker->next_lane = 0;
        if ((worker->node = flow_claim(&lane.post->pool, lane.trade, &worker->flow)) == NONE)
            continue;
        record = worker->flow.record;
        worker->post = lane.post;
        worker->has_deadline = load_relaxed(&record->deadline);
        worker->is_traced = load_relaxed(&record->spans);
        worker->task.run_id = load_relaxed(&record->id);
        worker->task.tag = load_relaxed(&record->tag);
        worker->task.attempt = node_attempt(load_relaxed(&worker->flow.words[worker->node]));
        return true;
    }
    return false;
}

static void watch(const shoal_worker *worker)
{
    const shoal_domain *domain = worker->executor.object.domain;
    const struct event *bell = bell_of(worker);

    event_watch(domain, &worker->executor.view.header->news, bell);
    for (const struct lane *lane = worker->lanes; lane < worker->lanes + worker->lane_count; lane++)
        event_watch(domain, &lane->post->pool.queues[lane->trade].filled, bell);
}

/* The wake that the worker got may have been for any lane, and has ended the watch on it. */
static NOINLINE bool leaves_nodes(const shoal_worker *worker)
{
    uint64_t position, hint;

    watch(worker);
    for (const struct lane *lane = worker->lanes; lane < worker->lanes + worker->lane_count; lane++)
        if (ready_peek(ready_of(&lane->post->pool, lane->trade), &position, &hint))
            return true;
    return false;
}

HOT_INLINE int claim_waiting(shoal_worker *worker, struct waiter *waiter)
{
    const struct executor *executor = &worker->executor.view;
    int rc;

    do {
        if (unlikely(atomic_load(&worker->stopped)))
            return SHOAL_CANCELLED;
        if (unlikely(wait_is_armed(waiter)))
            watch(worker);
        if (unlikely(atomic_load(&executor->header->roster) != worker->roster)) {
            if ((rc = posts_refresh(worker)))
                return rc;
            if (wait_is_armed(waiter))
                watch(worker);
        }
        if (claim(worker))
            return 0;
        if (unlikely(atomic_load(&executor->header->closed)) && !runs_are_under_way(executor, 0))
            return SHOAL_END;
        waiter->topic = load_relaxed(&worker->topic);
    } while ((rc = object_wait(executor->object, waiter, bell_of(worker),
                               (struct wait_reason){SHOAL_EMPTY, "a node", 0})) >= 0);
    return rc;
}

/* Claims a node. */
static int await_node(shoal_worker *worker, uint64_t timeout)
{
    shoal_domain *domain = worker->executor.object.domain;
    struct waiter waiter = waiter_for(domain, worker->executor.wait, timeout);
    int rc = claim_waiting(worker, &waiter);

    if (wait_leave(&waiter) && (rc || leaves_nodes(worker)))
        wait_pass_baton(&waiter);
    /* A worker that never sleeps must still learn of deaths. */
    if (rc == SHOAL_EMPTY || rc == SHOAL_TIMED_OUT)
        domain_tend(domain, clock_now());
    return rc;
}

static NOINLINE const struct function *next_replica(shoal_worker *worker, struct duty *duty,
                                                    uint32_t replicas)
{
    char name[SHOAL_MAX_NAME + sizeof("_replicated4294967295")];
    const struct function *copy;
    int size;

    worker->task.replica = duty->turn;
    duty->turn = (duty->turn + 1) % replicas;
    size =
        snprintf(name, sizeof(name), "%s_replicated%u", duty->function->name, worker->task.replica);
    copy = worker->task.replica ? worker_function(worker, name, hash_bytes(name, size, 0)) : NULL;
    return copy ? copy : duty->function;
}

/* Makes a task of the worker's node. False if the node is not to run. */
HOT_INLINE bool begin(shoal_worker *worker, const struct plan *plan)
{
    const struct node *node = &plan->nodes[worker->node];
    struct duty *duty = &worker->post->duties[node->trade];
    const struct function *function = duty->function;
    shoal_task *task = &worker->task;

    if (unlikely(worker->has_deadline))
        run_expire(&worker->executor.view, worker->flow.run, NONE);
    if (unlikely(run_has_failed(worker->flow.record, worker->flow.run)))
        return false;
    task->replica = 0;
    if (unlikely(plan->trades[node->trade].replicas > 1))
        function = next_replica(worker, duty, plan->trades[node->trade].replicas);
    worker->function = function;
    task->node = plan->text + node->name;
    task->function = function->name;
    task->context = function->context;
    task->argument = node->argument;
    task->input_count = node->inputs.count;
    task->output_count = node->outputs.count;
    return !(node->inputs.count | node->outputs.count | worker->is_traced) || !task_furnish(worker);
}

/* Finishes the worker's node. With `go_on` it may leave the worker with a child. */
HOT_INLINE void finish(shoal_worker *worker, const struct plan *plan, bool ran, bool go_on)
{
    const struct flow *flow = &worker->flow;
    const bool *can_run = worker->post->can_run;
    uint32_t node = worker->node, next = NONE;

    if (worker->furnished)
        task_clear(worker, ran);
    if (likely(ran && go_on))
        next = flow_step(flow, plan, node, can_run, worker->executor.object.domain->self);
    if (next == NONE)
        next = flow_finish(flow, node, ran && go_on ? can_run : NULL);
    if (plan->count.passing_buffers)
        task_free_inputs(flow, node);
    if (next == NONE)
        runs_admit(&worker->executor.view);
    worker->node = next;
    worker->task.attempt = 0;
}

static int refuse_uncallable(const shoal_task *task)
{
    return shoal_task_fail(task, SHOAL_ERR_INVALID,
                           "its function is registered as NULL, which is for shoal_worker_take()");
}

/* Runs the worker's node, and the children that it keeps. `until` is 0 for no end. */
static void run_nodes(shoal_worker *worker, uint64_t until)
{
    const struct plan plan = worker->post->pool.plan;

    while (worker->node != NONE) {
        bool ran = begin(worker, &plan);

        if (likely(ran)) {
            shoal_function *call = worker->function->call;
            int status = (likely(call) ? call : refuse_uncallable)(&worker->task);

            if (unlikely(status))
                task_report(worker, status);
        }
        finish(worker, &plan, ran,
               !load_relaxed(&worker->stopped) && (!until || clock_roughly() < until));
    }
}

static int enter_idle(const shoal_worker *worker)
{
    int rc = enter(worker);

    if (!rc && unlikely(worker->mode != WORKER_IDLE))
        return fail(SHOAL_ERR_BUSY, "the worker has not finished node '%s'", worker->task.node);
    return rc;
}

int shoal_worker_serve(shoal_worker *worker, uint64_t timeout)
{
    uint64_t until = end_of(timeout);
    int rc = enter_idle(worker);

    if (rc)
        return rc;
    worker->mode = WORKER_SERVING;
    while (!(rc = await_node(worker, time_left(timeout, until)))) {
        run_nodes(worker, until);
        if (until && clock_roughly() >= until) {
            error_timed_out("executor", worker->executor.object.name, "its work to end", NULL);
            rc = SHOAL_TIMED_OUT;
            break;
        }
    }
    worker->mode = WORKER_IDLE;
    return rc;
}

int shoal_worker_take(shoal_worker *worker, uint64_t timeout, const shoal_task **task)
{
    uint64_t until = end_of(timeout);
    int rc = task ? enter_idle(worker) : fail_null("the output");

    while (!rc && !(rc = await_node(worker, time_left(timeout, until)))) {
        if (begin(worker, &worker->post->pool.plan)) {
            worker->mode = WORKER_LENDING;
            *task = &worker->task;
            break;
        }
        finish(worker, &worker->post->pool.plan, false, false);
    }
    return rc;
}

int shoal_task_finish(const shoal_task *task, int status)
{
    shoal_worker *worker = (shoal_worker *)task;
    int rc = enter(worker);

    if (rc)
        return rc;
    if (worker->mode != WORKER_LENDING)
        return fail(SHOAL_ERR_STALE,
                    "the task is finished already, or is not from shoal_worker_take()");
    if (status)
        task_report(worker, status);
    finish(worker, &worker->post->pool.plan, true, false);
    worker->mode = WORKER_IDLE;
    return 0;
}
