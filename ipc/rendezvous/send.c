/* Sending. It commits at the swap that fills a cell; see ipc/ring/cells.h. */
#include "ipc/rendezvous/rendezvous.h"
#include "ipc/workqueue/ride.h"

/* Why a push did not happen. */
enum obstacle {
    NO_OBSTACLE,
    NO_CHANNEL,
    NO_ROOM,
    ABORTED,
};

/* Messages go in order, so there is room once the one `depth` places back has gone. */
static NOINLINE bool is_at_depth(const shoal_rendezvous *rendezvous, const struct cells *cells,
                                 uint64_t tail)
{
    uint64_t position = tail - load_relaxed(&rendezvous->depth);
    struct sighting seen = cells_look(cells, position);

    return seen.position == position && sighting_state(&seen) == CELL_FULL &&
           sighting_holds(&seen) && hold_is_takeable(rendezvous->object.heap, seen.payload);
}

/* Finds the cell to fill. NO_CHANNEL if the channel has gone to another key. */
HOT_INLINE enum obstacle find_room(const shoal_rendezvous *rendezvous, const struct key *key,
                                   struct binding *binding, struct sighting *seen)
{
    const struct cells *cells = &binding->cells;

    for (;;) {
        *seen = cells_find_tail(cells, load_relaxed(&binding->tail));
        if (!binding_confirm(&rendezvous->table, key, binding, seen))
            return NO_CHANNEL;
        if (likely(sighting_state(seen) != CELL_FULL))
            break;
        if (!cell_clear_if_taken(cells, rendezvous->object.heap, seen))
            return NO_ROOM;
    }
    if (load_relaxed(&rendezvous->depth) <= cells->mask &&
        is_at_depth(rendezvous, cells, seen->position))
        return NO_ROOM;
    return NO_OBSTACLE;
}

static enum obstacle try_publish(shoal_rendezvous *rendezvous, const struct key *key,
                                 struct binding *binding, hold_ref ref)
{
    for (;;) {
        enum obstacle obstacle;
        struct sighting seen;
        bool filled;

        if (!binding->channel && !table_find_or_add(&rendezvous->table, rendezvous->object.heap,
                                                    key, &rendezvous->hand, binding))
            return rendezvous_is_aborted(rendezvous) ? ABORTED : NO_CHANNEL;
        obstacle = find_room(rendezvous, key, binding, &seen);
        /* After the cell, or room that an abort has made would let the send through. */
        if (rendezvous_is_aborted(rendezvous))
            obstacle = ABORTED;
        filled = !obstacle && cell_fill(&seen, ref);
        if (binding->owned) {
            table_disown(&rendezvous->table, binding);
            table_prefetch(&rendezvous->table, &rendezvous->hand);
        }
        if (filled) {
            cells_advance(&binding->tail, binding->cells.tail_hint, seen.position);
            return NO_OBSTACLE;
        }
        if (obstacle == NO_ROOM || obstacle == ABORTED)
            return obstacle;
    }
}

static int overcome(shoal_rendezvous *rendezvous, struct waiter *waiter, enum obstacle obstacle)
{
    const char *what =
        obstacle == NO_ROOM ? "room on the key" : "a free channel, as all have messages queued";

    if (obstacle == ABORTED)
        return abort_refuse(rendezvous);
    return object_wait(&rendezvous->object, waiter, &rendezvous->table.header->room,
                       (struct wait_reason){SHOAL_FULL, what, 0});
}

static int publish(shoal_rendezvous *rendezvous, const struct key *key, struct binding *binding,
                   hold_ref ref, uint64_t timeout)
{
    struct waiter waiter = waiter_for(rendezvous->object.domain, rendezvous->wait, timeout);
    struct heap *heap = rendezvous->object.heap;
    enum obstacle obstacle;
    int rc;

    if (!hold_offer(heap, ref))
        return tensor_refuse(heap->domain, tensor_handle(heap, ref));
    while ((obstacle = try_publish(rendezvous, key, binding, ref))) {
        if ((rc = overcome(rendezvous, &waiter, obstacle))) {
            hold_withdraw(heap, ref);
            return rc;
        }
    }
    /* The send counts as just before the abort, whose sweep may have missed it. */
    if (rendezvous_is_aborted(rendezvous))
        hold_discard(heap, ref);
    event_signal(table_arrival(&rendezvous->table, key));
    return 0;
}

static NOINLINE int publish_with_lease(shoal_rendezvous *rendezvous, const struct key *key,
                                       struct binding *binding, hold_ref ref,
                                       const shoal_lease *lease, uint64_t timeout)
{
    struct ride ride;
    int rc = ride_board(rendezvous->object.domain, lease, ref, &ride);

    if (rc)
        return rc;
    store_relaxed(note_word(rendezvous->object.heap, ref, NOTE_ROUTE), ride.route);
    rc = publish(rendezvous, key, binding, ref, timeout);
    ride_finish(&ride, lease, ref, !rc);
    return rc;
}

/* Retaining is lock-free, where allocating a block might not be. */
static NOINLINE int retain_blank(const shoal_rendezvous *rendezvous, hold_ref *ref)
{
    int rc =
        hold_retain(rendezvous->object.heap, load_relaxed(&rendezvous->table.header->blank), ref);

    if (rc == SHOAL_ERR_STALE)
        return error_negative(object_refuse_deleted(&rendezvous->object));
    if (rc)
        return fail(rc, "rendezvous '%s' can queue no more messages without a tensor: %s",
                    rendezvous->object.name, shoal_last_error());
    return 0;
}

static int send_message(shoal_rendezvous *rendezvous, const struct key *key,
                        struct binding *binding, const shoal_message *message, uint64_t timeout)
{
    struct heap *heap = rendezvous->object.heap;
    bool bare;
    hold_ref ref;
    int rc;

    if (!message)
        return fail(SHOAL_ERR_INVALID, "rendezvous '%s': the message is NULL",
                    rendezvous->object.name);
    bare = !message->tensor.opaque[0];
    if ((rc = bare ? retain_blank(rendezvous, &ref) : tensor_ref(heap, message->tensor, &ref)))
        return rc;
    store_relaxed(note_word(heap, ref, NOTE_TAG), message->tag);
    store_relaxed(note_word(heap, ref, NOTE_ROUTE), 0);
    store_relaxed(note_word(heap, ref, NOTE_SENDER), (uint64_t)message->is_dead << 32 | heap->self);
    rc = message->has_lease
             ? publish_with_lease(rendezvous, key, binding, ref, &message->lease, timeout)
             : publish(rendezvous, key, binding, ref, timeout);
    if (rc && bare)
        hold_release(heap, ref);
    return rc;
}

int shoal_rendezvous_send(shoal_rendezvous *rendezvous, const void *bytes, size_t key_size,
                          const shoal_message *message, uint64_t timeout)
{
    struct binding binding = {0};
    struct key key;
    int rc = rendezvous_enter(rendezvous, bytes, key_size, &key);

    return rc ? rc : send_message(rendezvous, &key, &binding, message, timeout);
}

int shoal_channel_send(shoal_channel *channel, const shoal_message *message, uint64_t timeout)
{
    int rc = object_enter(channel);

    return rc ? rc
              : send_message(&channel->rendezvous, &channel->key, &channel->binding, message,
                             timeout);
}

int shoal_channel_set_depth(shoal_channel *channel, uint32_t depth)
{
    uint32_t most;
    int rc = object_enter(channel);

    if (rc)
        return rc;
    most = channel->rendezvous.table.geometry.depth;
    if (depth > most)
        return fail(SHOAL_ERR_LIMIT,
                    "rendezvous '%s' has a depth of %u, so a channel cannot have %u",
                    channel->rendezvous.object.name, most, depth);
    store_relaxed(&channel->rendezvous.depth, depth ? depth : most);
    return 0;
}

bool rendezvous_can_send(const shoal_rendezvous *rendezvous, const struct key *key)
{
    enum obstacle obstacle = NO_CHANNEL;
    struct binding binding;
    struct sighting seen;

    if (rendezvous_is_aborted(rendezvous) || object_is_deleted(&rendezvous->object))
        return true;
    while (obstacle == NO_CHANNEL) {
        if (!table_find(&rendezvous->table, key, &binding))
            return table_has_spare(&rendezvous->table, rendezvous->object.heap);
        obstacle = find_room(rendezvous, key, &binding, &seen);
    }
    return !obstacle;
}
