#include "ipc/rendezvous/take.h"

#include <string.h>

#include "ipc/workqueue/ride.h"

/* Another receiver was first, or the message's lease was void. */
#define AGAIN 1

/* The oldest cell of the key that is FULL, though its message may have been taken. */
HOT_INLINE bool find_message(const struct table *table, const struct key *key,
                             struct binding *binding, struct sighting *seen)
{
    while (binding->channel || table_find(table, key, binding)) {
        *seen = cells_find_head(&binding->cells, load_relaxed(&binding->head));
        if (binding_confirm(table, key, binding, seen)) {
            store_relaxed(&binding->head, seen->position);
            return sighting_state(seen) == CELL_FULL;
        }
    }
    return false;
}

HOT_INLINE hold_ref take_hold(const struct request *request, const struct sighting *seen)
{
    struct binding *binding = request->binding;
    hold_ref taken = cell_take(&binding->cells, request->rendezvous->object.heap, seen);

    if (likely(taken)) {
        cells_advance(&binding->head, binding->cells.head_hint, seen->position);
        event_signal(&request->rendezvous->table.header->room);
    }
    return taken;
}

HOT_INLINE void unpack(struct heap *heap, hold_ref taken, shoal_message *message)
{
    uint64_t sender = load_relaxed(note_word(heap, taken, NOTE_SENDER));

    *message = (shoal_message){
        .tag = load_relaxed(note_word(heap, taken, NOTE_TAG)),
        .sender = (shoal_peer)sender,
        .is_dead = sender >> 32,
    };
    if (hold_is_raw(heap, taken))
        hold_release(heap, taken);
    else
        message->tensor = tensor_handle(heap, taken);
}

/* Leaves `copy` alone if the message has nothing to copy. */
static int allocate_copy(const struct request *request, hold_ref source, hold_ref *copy)
{
    struct heap *heap = request->rendezvous->object.heap;
    uint64_t bytes = tensor_bytes(heap, source);

    if (!request->options->copy || hold_is_raw(heap, source) ||
        load_relaxed(note_word(heap, source, NOTE_SENDER)) >> 32)
        return 0;
    /* Had it gone meanwhile, the size could be anything. */
    if (!hold_is_takeable(heap, source))
        return 0;
    return raw_alloc(heap, bytes, request->options->placement, copy);
}

static void move_into(struct heap *heap, hold_ref copy, shoal_tensor *tensor)
{
    hold_ref source = tensor->opaque[1];
    const struct descriptor *from = descriptor_of(heap, source);
    struct descriptor *to = descriptor_of(heap, copy);

    memcpy(hold_data(heap, copy), hold_data(heap, source), tensor_bytes(heap, source));
    for (size_t i = 0; i < SHOAL_MAX_DIMS; i++)
        store_relaxed(&to->shape[i], load_relaxed(&from->shape[i]));
    store_relaxed(&to->ndim, load_relaxed(&from->ndim));
    store_relaxed(&to->dtype, load_relaxed(&from->dtype));
    hold_release(heap, source);
    *tensor = tensor_handle(heap, copy);
}

/* `ride` is NULL for a message without a lease. */
static int take_and_copy(const struct request *request, const struct sighting *seen,
                         struct ride *ride)
{
    struct heap *heap = request->rendezvous->object.heap;
    hold_ref copy = 0, taken;
    shoal_lease lease = {0};
    int rc = allocate_copy(request, seen->payload, &copy);

    if (rc)
        return rc;
    taken = take_hold(request, seen);
    if (!taken || (ride && !ride_alight(ride, seen->payload, &lease))) {
        if (taken)
            hold_release(heap, taken);
        if (copy)
            hold_release(heap, copy);
        return AGAIN;
    }
    unpack(heap, taken, request->message);
    request->message->has_lease = ride;
    request->message->lease = lease;
    if (copy)
        move_into(heap, copy, &request->message->tensor);
    return 0;
}

/*
 * Whatever can fail comes before the take, so that a failure consumes nothing. What is read of the
 * message until then is right if the take succeeds.
 */
static NOINLINE int take_with_care(const struct request *request, const struct sighting *seen,
                                   uint64_t route)
{
    struct heap *heap = request->rendezvous->object.heap;
    struct ride ride;
    hold_ref taken;
    int rc;

    if (!route)
        return take_and_copy(request, seen, NULL);
    if (!(rc = ride_meet(heap->domain, route, &ride))) {
        rc = take_and_copy(request, seen, &ride);
        object_unpin(&ride.queue);
        return rc;
    }
    if (rc != SHOAL_ERR_NOT_FOUND)
        return rc;
    if ((taken = take_hold(request, seen)))
        hold_release(heap, taken);
    return AGAIN;
}

int take_message(const struct request *request)
{
    const shoal_rendezvous *rendezvous = request->rendezvous;
    struct heap *heap = rendezvous->object.heap;

    for (;;) {
        struct sighting seen;
        bool found = find_message(&rendezvous->table, request->key, request->binding, &seen);
        uint64_t route;
        hold_ref taken;
        int rc;

        /* After the cell, so that no message pushed after an abort is received. */
        if (rendezvous_is_aborted(rendezvous))
            return abort_refuse(rendezvous);
        if (!found)
            return SHOAL_EMPTY;
        prefetch_for_write(hold_at(heap, ref_number(seen.payload)));
        route = load_relaxed(note_word(heap, seen.payload, NOTE_ROUTE));
        if (unlikely(route || request->options->copy)) {
            if ((rc = take_with_care(request, &seen, route)) != AGAIN)
                return rc;
        } else if ((taken = take_hold(request, &seen))) {
            unpack(heap, taken, request->message);
            return 0;
        }
    }
}

bool rendezvous_can_receive(const shoal_rendezvous *rendezvous, const struct key *key)
{
    struct binding binding = {0};
    struct sighting seen;

    if (rendezvous_is_aborted(rendezvous) || object_is_deleted(&rendezvous->object))
        return true;
    while (find_message(&rendezvous->table, key, &binding, &seen))
        if (!cell_clear_if_taken(&binding.cells, rendezvous->object.heap, &seen))
            return true;
    return false;
}
