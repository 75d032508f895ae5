/*
 * A task's tensors. The worker holds each for as long as the node runs, so none can go from under
 * it, whoever dies and whatever is deleted.
 *
 * A tensor is found in one of three places:
 *   - the submitter's, through the record's `given`;
 *   - one made for the submitter, which the record contains in `made`;
 *   - a buffer of the slot, which the pool contains. That of a declared shape is a raw block, which
 *     its first writer allocates and later runs find there. That of a run-time shape is a tensor,
 *     which goes when its last reader is done, or else when the run ends.
 *
 * Only the node that writes a tensor changes its word, and commits as a send does: it offers a hold
 * and stores the ref. It discards what an earlier attempt left there first.
 */
#include <stdio.h>
#include <string.h>

#include "ipc/executor/worker.h"
#include "shm/base/clock.h"

static struct heap *heap_in(const shoal_worker *worker)
{
    return worker->executor.object.heap;
}

static const struct plan *plan_in(const shoal_worker *worker)
{
    return &worker->post->pool.plan;
}

/* A node's outputs follow its inputs, in the links as in the views. */
static const struct port *port_at(const shoal_worker *worker, size_t index)
{
    const struct plan *plan = plan_in(worker);

    return &plan->ports[plan->links[plan->nodes[worker->node].inputs.first + index]];
}

static const char *name_at(const shoal_worker *worker, size_t index)
{
    return plan_in(worker)->text + port_at(worker, index)->name;
}

static hold_ref given_for(const shoal_worker *worker, const struct port *port)
{
    return port->binding == NONE
               ? 0
               : load_relaxed(&worker->flow.record->bindings[port->binding].given);
}

static struct buffer_cell *cell_for(const struct flow *flow, const struct port *port)
{
    return &buffers_of(flow->pool, flow->slot)[port->buffer];
}

static uint64_t signature(const shoal_worker *worker)
{
    return (uint64_t)(worker->member - worker->executor.view.members) << 32 | heap_in(worker)->self;
}

static void fail_run(shoal_worker *worker, int status, const char *reason)
{
    char *text = worker->flow.record->reason;

    /* The run cannot end while this worker has a node, so the reason is there in time. */
    if (!run_fail(&worker->executor.view, worker->flow.run, CAUSE_NODE,
                  status <= SHOAL_ERR_INVALID && status > -256 ? status : SHOAL_ERR_ABORTED,
                  worker->node) ||
        !*reason)
        return;
    /* The first byte commits it, or a kill would leave it joined to an earlier run's. */
    (void)snprintf(text + 1, REASON_SIZE - 1, "%s", reason + 1);
    in_program_order();
    text[0] = reason[0];
}

void task_report(shoal_worker *worker, int status)
{
    if (!worker->furnished || status != worker->trouble)
        (void)snprintf(worker->trouble_text, REASON_SIZE, "function '%.255s' returned %d (%s)",
                       worker->task.function, status, shoal_status_name(status));
    fail_run(worker, status, worker->trouble_text);
}

/* Makes one of the worker's own holds the task's tensor. */
static void show(shoal_worker *worker, size_t index, hold_ref hold)
{
    const struct type *type = &port_at(worker, index)->type;
    shoal_tensor_info *view = &worker->views[index];

    worker->holds[index] = hold;
    if (!hold_is_raw(heap_in(worker), hold)) {
        shoal_tensor_describe(tensor_handle(heap_in(worker), hold), view);
        return;
    }
    *view = (shoal_tensor_info){.data = hold_data(heap_in(worker), hold),
                                .bytes = type->bytes,
                                .dtype = type->dtype,
                                .ndim = type->ndim};
    memcpy(view->shape, type->shape, sizeof(view->shape));
}

static int borrow(shoal_worker *worker, size_t index, hold_ref source)
{
    hold_ref hold;
    int rc = ref_number(source) ? hold_retain(heap_in(worker), source, &hold) : SHOAL_ERR_STALE;

    if (rc)
        return rc == SHOAL_ERR_STALE ? fail(rc, "it has been released") : rc;
    show(worker, index, hold);
    return 0;
}

/* Shows a hold that is the worker's, and leaves another where the output's readers will look. */
static int publish(shoal_worker *worker, size_t index, hold_ref hold)
{
    const struct port *port = port_at(worker, index);
    bool for_submitter = given_for(worker, port) == GIVE_ME_ONE;
    _Atomic hold_ref *word = for_submitter ? &worker->flow.record->bindings[port->binding].made
                                           : &cell_for(&worker->flow, port)->hold;
    struct heap *heap = heap_in(worker);
    hold_ref old = atomic_load(word), own;
    int rc = hold_retain(heap, hold, &own);

    if (rc) {
        hold_release(heap, hold);
        return rc;
    }
    show(worker, index, own);
    hold_offer(heap, hold);
    /* If its pool has been deleted, the record may be another run's by now. */
    if (run_has_failed(worker->flow.record, worker->flow.run)) {
        hold_discard(heap, hold);
        return 0;
    }
    if (ref_number(old))
        hold_discard(heap, old);
    /* It may also have ended, and been cleared out, since that look. */
    if (!cas64(word, old, hold) || run_has_failed(worker->flow.record, worker->flow.run))
        hold_discard(heap, hold);
    return 0;
}

/* That of the first reader, and of this node if there is none. */
static const struct duty *consumer_of(const shoal_worker *worker, const struct port *port)
{
    const struct plan *plan = plan_in(worker);
    uint32_t reader = port->readers.count ? plan->links[port->readers.first] : worker->node;

    return &worker->post->duties[plan->nodes[reader].trade];
}

static int allocate(shoal_worker *worker, size_t index, const shoal_tensor_info *like)
{
    shoal_tensor tensor;
    int rc = shoal_tensor_alloc(
        worker->executor.object.domain, like->dtype, like->ndim, like->shape,
        SHOAL_OPTIONS(tensor, .placement = consumer_of(worker, port_at(worker, index))->placement),
        &tensor);

    return rc ? rc : publish(worker, index, tensor.opaque[1]);
}

static int use_buffer(shoal_worker *worker, size_t index, const struct port *port)
{
    hold_ref kept = atomic_load(&cell_for(&worker->flow, port)->hold);
    const struct duty *consumer = consumer_of(worker, port);
    struct heap *heap = heap_in(worker);
    int rc;

    if (likely(kept && hold_is_takeable(heap, kept) &&
               consumer->suits[load_relaxed(&descriptor_of(heap, kept)->place)]))
        return borrow(worker, index, kept);
    rc = raw_alloc(heap, plan_in(worker)->buffer_bytes[port->buffer], consumer->placement, &kept);
    return rc ? rc : publish(worker, index, kept);
}

static int furnish_output(shoal_worker *worker, size_t index)
{
    const struct pool_config *config = &worker->post->pool.config;
    const struct port *port = port_at(worker, index);
    hold_ref given = given_for(worker, port);
    shoal_tensor_info like = {.dtype = port->type.dtype, .ndim = port->type.ndim};

    if (given > GIVE_ME_ONE)
        return borrow(worker, index, given);
    if (unlikely(config->copy_between_workers || config->copy_within_workers))
        store_relaxed(&cell_for(&worker->flow, port)->writer, signature(worker));
    if (!port->type.whole) {
        worker->views[index] = (shoal_tensor_info){0};
        return 0;
    }
    if (!given)
        return use_buffer(worker, index, port);
    memcpy(like.shape, port->type.shape, sizeof(like.shape));
    return allocate(worker, index, &like);
}

static void copy(shoal_worker *worker, void *to, const shoal_tensor_info *from)
{
    memmove(to, from->data, from->bytes);
    atomic_fetch_add(&worker->executor.view.header->copied_bytes, from->bytes);
}

/* Puts a copy of the worker's own in place of an input. */
static int stage(shoal_worker *worker, size_t index)
{
    shoal_tensor_info *view = &worker->views[index];
    struct heap *heap = heap_in(worker);
    hold_ref staged;
    int rc = raw_alloc(heap, view->bytes, (shoal_placement){0}, &staged);

    if (rc)
        return rc;
    copy(worker, hold_data(heap, staged), view);
    hold_release(heap, worker->holds[index]);
    worker->holds[index] = staged;
    view->data = hold_data(heap, staged);
    return 0;
}

static int furnish_input(shoal_worker *worker, size_t index)
{
    const struct pool_config *config = &worker->post->pool.config;
    const struct port *port = port_at(worker, index);
    hold_ref given = given_for(worker, port);
    const struct buffer_cell *cell;
    int rc;

    if (given == GIVE_ME_ONE)
        given = atomic_load(&worker->flow.record->bindings[port->binding].made);
    if (given || port->writer == NONE)
        return borrow(worker, index, given);
    cell = cell_for(&worker->flow, port);
    if ((rc = borrow(worker, index, atomic_load(&cell->hold))) || port->binding != NONE)
        return rc;
    if (unlikely(load_relaxed(&cell->writer) == signature(worker) ? config->copy_within_workers
                                                                  : config->copy_between_workers))
        return stage(worker, index);
    return 0;
}

static struct span *span_of(const shoal_worker *worker)
{
    return (struct span *)hold_data(heap_in(worker), worker->spans) + worker->node;
}

static void begin_span(shoal_worker *worker)
{
    if (!worker->spans)
        return;
    *span_of(worker) = (struct span){.worker = load_relaxed(&worker->member->id),
                                     .pid = worker->pid,
                                     .member = (uint32_t)(signature(worker) >> 32),
                                     .attempt = worker->task.attempt};
    in_program_order();
    span_of(worker)->began = clock_now();
}

int task_furnish(shoal_worker *worker)
{
    shoal_task *task = &worker->task;
    size_t count = task->input_count + task->output_count;
    hold_ref spans = worker->is_traced ? load_relaxed(&worker->flow.record->spans) : 0;
    int rc;

    worker->furnished = true;
    worker->trouble = 0;
    task->inputs = worker->views;
    task->outputs = worker->views + task->input_count;
    for (size_t index = 0; index < count; index++) {
        if ((rc = (index < task->input_count ? furnish_input : furnish_output)(worker, index))) {
            rc = fail_within(rc, "tensor '%s'", name_at(worker, index));
            fail_run(worker, rc, shoal_last_error());
            return rc;
        }
    }
    /* A submitter that has let go of them no longer wants a trace. */
    if (spans && hold_retain(heap_in(worker), spans, &worker->spans))
        worker->spans = 0;
    /* What was read from the record counts only if it is still this run's. */
    if (run_has_failed(worker->flow.record, worker->flow.run))
        return SHOAL_CANCELLED;
    begin_span(worker);
    return 0;
}

void task_clear(shoal_worker *worker, bool ran)
{
    size_t count = worker->task.input_count + worker->task.output_count;

    if (worker->spans) {
        if (ran)
            span_of(worker)->ended = clock_now();
        hold_release(heap_in(worker), worker->spans);
        worker->spans = 0;
    }
    for (size_t index = 0; index < count; index++) {
        if (worker->holds[index]) {
            hold_release(heap_in(worker), worker->holds[index]);
        } else if (ran && !run_has_failed(worker->flow.record, worker->flow.run)) {
            (void)snprintf(worker->trouble_text, REASON_SIZE,
                           "it left output '%s' without memory; declare its shape, or call "
                           "shoal_task_alloc()",
                           name_at(worker, index));
            fail_run(worker, SHOAL_ERR_INVALID, worker->trouble_text);
        }
        worker->holds[index] = 0;
    }
    worker->furnished = false;
}

void task_free_inputs(const struct flow *flow, uint32_t node)
{
    const struct plan *plan = &flow->pool->plan;

    for_each_in(plan->links, plan->nodes[node].inputs, number) {
        const struct port *port = &plan->ports[*number];
        uint32_t left = port->readers.count;
        hold_ref hold;

        if (port->buffer >= plan->count.passing_buffers)
            continue;
        /* Read first: if the readers are then seen done in this epoch, the ref is not a later one.
         */
        hold = atomic_load(&cell_for(flow, port)->hold);
        fence_full(); /* of two readers that finish at once, one must see the other */
        while (left && flow_is_past(flow, plan->links[port->readers.first + left - 1]))
            left--;
        if (!left && hold && !run_has_failed(flow->record, flow->run))
            hold_discard(flow->pool->object->heap, hold);
    }
}

static int enter_task(const shoal_task *task)
{
    const shoal_worker *worker = (const shoal_worker *)task;
    int rc = object_enter(task ? &worker->executor : NULL);

    if (!rc && (worker->mode == WORKER_IDLE || worker->node == NONE))
        return fail(SHOAL_ERR_STALE, "the task is finished already");
    return rc;
}

/* Keeps the message, in case the function just returns the status. */
static int note(shoal_worker *worker, int status)
{
    if (status) {
        worker->trouble = status;
        (void)snprintf(worker->trouble_text, REASON_SIZE, "%s", shoal_last_error());
    }
    return status;
}

static int retain_input(shoal_worker *worker, size_t input, shoal_tensor *tensor)
{
    const shoal_tensor_info *view;
    int rc;

    if (!tensor)
        return fail_null("the output");
    if (input >= worker->task.input_count)
        return fail(SHOAL_ERR_INVALID, "node '%s' has %zu inputs, and so none numbered %zu",
                    worker->task.node, worker->task.input_count, input);
    if (!hold_is_raw(heap_in(worker), worker->holds[input]))
        return shoal_tensor_retain(tensor_handle(heap_in(worker), worker->holds[input]), tensor);
    view = &worker->views[input];
    if (!(rc = shoal_tensor_alloc(worker->executor.object.domain, view->dtype, view->ndim,
                                  view->shape, NULL, tensor)))
        copy(worker, shoal_tensor_data(*tensor), view);
    return rc;
}

int shoal_task_retain_input(const shoal_task *task, size_t input, shoal_tensor *tensor)
{
    shoal_worker *worker = (shoal_worker *)task;
    int rc = enter_task(task);

    return rc ? rc : note(worker, retain_input(worker, input, tensor));
}

/* Checks that an output can be as `like` describes, against its memory too if it has some. */
static int admit_output(const shoal_worker *worker, size_t output, const shoal_tensor_info *like)
{
    size_t index = worker->task.input_count + output;
    const shoal_tensor_info *view;
    struct type present;
    int rc;

    if (output >= worker->task.output_count)
        return fail(SHOAL_ERR_INVALID, "node '%s' has %zu outputs, and so none numbered %zu",
                    worker->task.node, worker->task.output_count, output);
    rc = type_admit(&port_at(worker, index)->type, name_at(worker, index), like);
    if (rc || !worker->holds[index])
        return rc;
    view = &worker->views[index];
    present = (struct type){.dtype = (uint8_t)view->dtype, .ndim = view->ndim};
    memcpy(present.shape, view->shape, sizeof(present.shape));
    return type_admit(&present, name_at(worker, index), like);
}

int shoal_task_alloc(const shoal_task *task, size_t output, shoal_dtype dtype, int ndim,
                     const int64_t *shape)
{
    shoal_worker *worker = (shoal_worker *)task;
    shoal_tensor_info like = {.dtype = dtype, .ndim = ndim};
    uint64_t bytes;
    int rc = enter_task(task);

    if (rc)
        return rc;
    if ((rc = tensor_measure(dtype, ndim, shape, &bytes)))
        return note(worker, rc);
    for (int i = 0; i < ndim; i++)
        like.shape[i] = shape[i];
    if (!(rc = admit_output(worker, output, &like)) && !worker->holds[task->input_count + output])
        rc = allocate(worker, task->input_count + output, &like);
    return note(worker, rc);
}

int shoal_task_set_output(const shoal_task *task, size_t output, shoal_tensor tensor)
{
    shoal_worker *worker = (shoal_worker *)task;
    shoal_tensor_info info;
    hold_ref ref;
    int rc = enter_task(task);

    if (rc)
        return rc;
    if ((rc = tensor_ref(heap_in(worker), tensor, &ref)) ||
        (rc = shoal_tensor_describe(tensor, &info)) || (rc = admit_output(worker, output, &info)))
        return note(worker, rc);
    if (worker->holds[task->input_count + output])
        copy(worker, task->outputs[output].data, &info);
    else if (!(rc = hold_retain(heap_in(worker), ref, &ref)))
        rc = publish(worker, task->input_count + output, ref);
    return note(worker, rc);
}

int shoal_task_fail(const shoal_task *task, int status, const char *reason)
{
    int rc = enter_task(task);

    if (rc)
        return rc;
    fail_run((shoal_worker *)task, status, reason ? reason : shoal_status_name(status));
    return status;
}

bool shoal_task_cancelled(const shoal_task *task)
{
    const shoal_worker *worker = (const shoal_worker *)task;

    if (enter_task(task))
        return true;
    if (run_expire(&worker->executor.view, worker->flow.run, NONE))
        run_settle(worker->flow.pool, worker->flow.run);
    return run_has_failed(worker->flow.record, worker->flow.run);
}
