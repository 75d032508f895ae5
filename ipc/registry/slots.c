/* The steps of a slot that clients, servers and recovery share. */
#include "ipc/registry/registry.h"

bool slot_claim(const shoal_registry *registry, uint32_t first, uint32_t *index)
{
    uint32_t at = first;

    do {
        _Atomic uint64_t *word = &registry->slots[at].state;
        uint64_t state = load_relaxed(word);

        /* Acquires what the last user did before slot_free(). */
        if (slot_phase(state) == SLOT_FREE &&
            cas64(word, state, slot_next(state, registry->object.heap->self, SLOT_OWNED))) {
            *index = at;
            return true;
        }
        at = at + 1 < registry->limits.requests ? at + 1 : 0;
    } while (at != first);
    return false;
}

bool slot_free(const shoal_registry *registry, struct slot *slot, uint64_t state)
{
    if (!cas64(&slot->state, state, slot_next(state, 0, SLOT_FREE)))
        return false;
    event_signal(&registry->header->slot_freed);
    return true;
}

void slot_each_output(const shoal_registry *registry, struct slot *slot, uint64_t state,
                      hold_visitor *visit, void *context)
{
    if (slot_phase(state) != SLOT_DONE)
        return;
    /* These pair with call_answer(), so that a later reply's ref comes with a later state. */
    for (uint64_t i = min_u64(load_acquire(&slot->output_count), SHOAL_MAX_PREDICT_TENSORS); i--;) {
        hold_ref ref = load_acquire(&slot->tensors[i].output);

        if (atomic_load(&slot->state) == state)
            visit(&registry->object, ref, context);
    }
}

static void discard(const struct object *object, hold_ref ref, void *context)
{
    (void)context;
    hold_discard(object->heap, ref);
}

/* A closing server vacates and then looks, and a client abandons and then looks: one sees both. */
static void release_if_orphan(const shoal_registry *registry, struct slot *slot)
{
    uint64_t state = atomic_load(&slot->state);

    if (slot_phase(state) < SLOT_QUEUED ||
        entry_phase_of(registry, load_relaxed(&slot->target)) != ENTRY_VACANT)
        return;
    if (slot_phase(state) == SLOT_ABANDONED)
        slot_free(registry, slot, state);
    else
        event_signal(&slot->answered);
}

void slots_release_orphans(const shoal_registry *registry)
{
    for (uint32_t i = 0; i < registry->limits.requests; i++)
        release_if_orphan(registry, &registry->slots[i]);
}

void slot_give_up(const shoal_registry *registry, struct slot *slot, shoal_peer client)
{
    uint64_t state;

    while (slot_client(state = atomic_load(&slot->state)) == client) {
        if (slot_phase(state) == SLOT_RUNNING) {
            if (cas64(&slot->state, state, slot_next(state, 0, SLOT_ABANDONED))) {
                release_if_orphan(registry, slot);
                return;
            }
            continue;
        }
        slot_each_output(registry, slot, state, discard, NULL);
        if (slot_free(registry, slot, state))
            return;
    }
}
