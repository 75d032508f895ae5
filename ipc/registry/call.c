/* One request in its server's hands, from RUNNING until the reply. */
#include <string.h>

#include "ipc/registry/server.h"

static struct slot *slot_of(const struct taken *taken)
{
    return &taken->server->registry.slots[call_slot(taken)];
}

void shoal_call_fail(shoal_call *call, int status, const char *text)
{
    struct taken *taken = (struct taken *)call;
    size_t length;

    if (!call || !load_relaxed(&taken->unanswered) || taken->server->registry.object.domain->forked)
        return;
    text = text ? text : shoal_last_error();
    length = text_fit(text, MAX_FAILURE_TEXT);
    memcpy(slot_of(taken)->failure, text, length);
    slot_of(taken)->failure[length] = '\0';
    taken->status = status <= SHOAL_ERR_INVALID ? status : SHOAL_ERR_ABORTED;
}

/* Passes over handles that the predictor has released, sent, or used twice. */
static void release_all(struct heap *heap, const shoal_tensor *tensors, size_t count)
{
    for (size_t i = 0; i < min_u64(count, SHOAL_MAX_PREDICT_TENSORS); i++)
        if (tensors[i].opaque[0] == load_relaxed(&heap->domain->serial))
            hold_release(heap, tensors[i].opaque[1]);
}

static void withdraw_all(struct heap *heap, const shoal_tensor *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hold_withdraw(heap, tensors[i].opaque[1]);
}

static int offer_outputs(struct heap *heap, const shoal_call *call)
{
    if (call->output_count > SHOAL_MAX_PREDICT_TENSORS)
        return fail(SHOAL_ERR_LIMIT, "a reply has at most %d outputs, not %zu",
                    SHOAL_MAX_PREDICT_TENSORS, call->output_count);
    for (size_t i = 0; i < call->output_count; i++) {
        hold_ref ref;
        int rc = tensor_offer(heap, call->outputs[i], &ref);

        if (rc) {
            withdraw_all(heap, call->outputs, i);
            return fail_within(rc, "output %zu of the reply", i);
        }
    }
    return 0;
}

/* Once the slot is DONE or FREE, another thread may take it again and rewrite `taken`. */
int call_answer(shoal_server *server, struct taken *taken)
{
    struct heap *heap = server->registry.object.heap;
    struct slot *slot = slot_of(taken);
    shoal_call *call = &taken->call;
    uint32_t index = call_slot(taken);
    uint64_t state;
    int rc = taken->status ? 0 : offer_outputs(heap, call);

    if (rc)
        shoal_call_fail(call, rc, NULL);
    if (taken->status) {
        release_all(heap, call->outputs, call->output_count);
        call->output_count = 0;
    }
    release_all(heap, call->inputs, call->input_count);
    store_relaxed(&taken->unanswered, false);
    atomic_fetch_and(bitmap_word(server, index), ~slot_bit(index));

    for (size_t i = 0; i < call->output_count; i++) /* see slot_each_output() */
        store_release(&slot->tensors[i].output, call->outputs[i].opaque[1]);
    store_release(&slot->output_count, (uint32_t)call->output_count);
    store_relaxed(&slot->status, taken->status);
    state = load_relaxed(&slot->state);
    if (slot_phase(state) == SLOT_RUNNING &&
        cas64(&slot->state, state, slot_step(state, SLOT_DONE))) {
        event_signal(&slot->answered);
        return rc;
    }
    withdraw_all(heap, call->outputs, call->output_count);
    release_all(heap, call->outputs, call->output_count);
    slot_free(&server->registry, slot, atomic_load(&slot->state));
    return rc;
}

shoal_call *call_start(shoal_server *server, uint32_t index, uint64_t state)
{
    const shoal_registry *registry = &server->registry;
    struct slot *slot = &registry->slots[index];
    struct taken *taken = &server->taken[index];
    struct heap *heap = registry->object.heap;
    shoal_call *call = &taken->call;
    uint32_t model;

    if (!cas64(&slot->state, state, slot_step(state, SLOT_RUNNING)))
        return NULL;
    taken->server = server;
    taken->served = false;
    taken->status = 0;
    store_relaxed(&taken->unanswered, true);
    if ((model = load_relaxed(&slot->model)))
        taken->model = manifest_as_model(&registry->manifests[model - 1]);
    call->model = model ? &taken->model : NULL;
    call->input_count = call->output_count = 0;
    memset(call->outputs, 0, sizeof(call->outputs));
    for (uint32_t i = 0; i < load_relaxed(&slot->input_count); i++) {
        hold_ref ref;
        int rc = hold_retain(heap, load_relaxed(&slot->tensors[i].input), &ref);

        if (rc) {
            shoal_call_fail(call, rc,
                            rc == SHOAL_ERR_STALE ? "an input was released during the call" : NULL);
            call_answer(server, taken);
            return NULL;
        }
        call->inputs[call->input_count++] = tensor_handle(heap, ref);
    }
    return call;
}

void call_drop(struct taken *taken)
{
    struct heap *heap = taken->server->registry.object.heap;

    release_all(heap, taken->call.inputs, taken->call.input_count);
    release_all(heap, taken->call.outputs, taken->call.output_count);
}
