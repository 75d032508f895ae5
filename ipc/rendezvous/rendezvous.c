/*
 * Messages over the table of channels in table.h. A message is one hold, and its other fields are
 * that hold's note, so it is sent and received exactly as a tensor is on a ring.
 */
#include <stdlib.h>

#include "ipc/rendezvous/table.h"
#include "ipc/workqueue/ride.h"
#include "shm/base/options.h"

#define DEFAULT_CHANNELS 1024
#define DEFAULT_DEPTH 256
#define MAX_DEPTH (1U << 24)

enum {
    NOTE_TAG,
    NOTE_ROUTE,  /* of its lease, or 0 */
    NOTE_SENDER, /* {is_dead:1, peer:32} */
};

/* From deliver(): its lease was void. */
#define DROPPED 1

extern const struct object_kind rendezvous_kind;

struct shoal_rendezvous {
    struct object object;
    struct table table;
    shoal_wait_mode wait;
    _Atomic uint32_t hand;
};

struct shoal_channel {
    shoal_rendezvous rendezvous;
    struct binding binding;
    struct key key;
};

static int check_options(const shoal_rendezvous_options *options)
{
    if (options->channels > SHOAL_MAX_CHANNELS)
        return fail(SHOAL_ERR_LIMIT, "a rendezvous has at most %d channels, not %u",
                    SHOAL_MAX_CHANNELS, options->channels);
    if (options->depth > MAX_DEPTH)
        return fail(SHOAL_ERR_LIMIT, "a channel's depth is at most %u, not %u", MAX_DEPTH,
                    options->depth);
    return options_check_modes(options->mode, options->wait);
}

static int build(struct object *object, const shoal_rendezvous_options *options)
{
    struct table_geometry geometry = {
        .channels = options->channels ? options->channels : DEFAULT_CHANNELS,
        .depth = options->depth ? options->depth : DEFAULT_DEPTH,
        .seed = hash_combine(object->domain->segment->identity.run_id, object->id.index),
    };
    int rc = object_allocate(object, table_size(geometry), options->placement);

    if (rc)
        return rc;
    ((struct table_header *)object->body)->geometry = geometry;
    object_publish(object);
    return 0;
}

static int compare(const struct object *object, const shoal_rendezvous_options *options)
{
    struct table_geometry geometry = ((const struct table_header *)object->body)->geometry;
    int rc = object_match(object, "channels", options->channels, geometry.channels);

    return rc ? rc : object_match(object, "depth", options->depth, geometry.depth);
}

static int attach(shoal_rendezvous *rendezvous, shoal_domain *domain, const char *name,
                  const shoal_rendezvous_options *options)
{
    struct object *object = &rendezvous->object;
    int rc = object_open(domain, &rendezvous_kind, name, options->mode, object);

    if (rc >= 0)
        rc = rc == OBJECT_CLAIMED ? build(object, options) : compare(object, options);
    if (rc)
        return rc;
    if (!table_view(object, &rendezvous->table))
        return fail(SHOAL_ERR_CORRUPT, "rendezvous '%s' has been overwritten", name);
    rendezvous->wait = options->wait;
    /* Senders that start apart seldom want the same channel. */
    store_relaxed(&rendezvous->hand, hash_mix(object->pin) % rendezvous->table.geometry.channels);
    return 0;
}

int shoal_rendezvous_open(shoal_domain *domain, const char *name,
                          const shoal_rendezvous_options *given, shoal_rendezvous **opened)
{
    shoal_rendezvous_options options;
    shoal_rendezvous *rendezvous;
    int rc;

    if (!opened)
        return fail_null("the output");
    if ((rc = options_read(&options, given)) || (rc = check_options(&options)))
        return rc;
    if (options.depth)
        options.depth = (uint32_t)next_power_of_two(options.depth);
    if (!(rendezvous = calloc(1, sizeof(*rendezvous))))
        return fail_no_heap();
    if ((rc = attach(rendezvous, domain, name, &options))) {
        shoal_rendezvous_close(rendezvous);
        return rc;
    }
    *opened = rendezvous;
    return 0;
}

void shoal_rendezvous_close(shoal_rendezvous *rendezvous)
{
    if (rendezvous)
        object_close(&rendezvous->object);
    free(rendezvous);
}

static struct event *arrival_of(const shoal_rendezvous *rendezvous, const struct key *key)
{
    return &rendezvous->table.header->arrivals[(key->hash >> 32) % ARRIVAL_EVENTS];
}

/* Returns NULL once the hold is published, and otherwise what it must wait for. */
static const char *try_publish(shoal_rendezvous *rendezvous, const struct key *key,
                               struct binding *binding, hold_ref ref)
{
    const struct heap *heap = rendezvous->object.heap;

    for (;;) {
        struct sighting seen;

        if (!binding->channel &&
            !table_find_or_add(&rendezvous->table, heap, key, &rendezvous->hand, binding))
            return "a free channel, as all have messages queued";
        seen = cells_find_tail(&binding->cells, load_relaxed(&binding->tail));
        if (!binding_confirm(&rendezvous->table, key, binding, &seen))
            continue;
        if (sighting_state(&seen) == CELL_FULL) {
            if (!cell_clear_if_taken(&binding->cells, heap, &seen))
                return "room on the key";
        } else if (cell_fill(&seen, ref)) {
            cells_advance(&binding->tail, binding->cells.tail_hint, seen.position);
            return NULL;
        }
    }
}

static int publish(shoal_rendezvous *rendezvous, const struct key *key, struct binding *binding,
                   hold_ref ref, uint64_t timeout)
{
    struct waiter waiter = waiter_for(rendezvous->object.domain, rendezvous->wait, timeout);
    const struct heap *heap = rendezvous->object.heap;
    const char *lacking;
    int rc;

    if (!hold_offer(heap, ref))
        return tensor_refuse(heap->domain, tensor_handle(heap, ref));
    while ((lacking = try_publish(rendezvous, key, binding, ref))) {
        if ((rc = object_wait(&rendezvous->object, &waiter, &rendezvous->table.header->room,
                              (struct wait_reason){SHOAL_FULL, lacking, 0}))) {
            hold_withdraw(heap, ref);
            return rc;
        }
    }
    event_signal(arrival_of(rendezvous, key));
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
    hold_note(rendezvous->object.heap, ref)->words[NOTE_ROUTE] = ride.route;
    rc = publish(rendezvous, key, binding, ref, timeout);
    ride_finish(&ride, lease, ref, !rc);
    return rc;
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
    rc = bare ? raw_alloc(heap, 0, (shoal_placement){0}, &ref)
              : tensor_ref(heap, message->tensor, &ref);
    if (rc)
        return rc;
    *hold_note(heap, ref) = (struct note){{
        [NOTE_TAG] = message->tag,
        [NOTE_SENDER] = (uint64_t)message->is_dead << 32 | heap->self,
    }};
    rc = message->has_lease
             ? publish_with_lease(rendezvous, key, binding, ref, &message->lease, timeout)
             : publish(rendezvous, key, binding, ref, timeout);
    if (rc && bare)
        hold_release(heap, ref);
    return rc;
}

/* Returns the hold as it was taken, or 0, and in `published` as it was queued. */
static hold_ref try_take(shoal_rendezvous *rendezvous, const struct key *key,
                         struct binding *binding, hold_ref *published)
{
    while (binding->channel || table_find(&rendezvous->table, key, binding)) {
        struct sighting seen = cells_find_head(&binding->cells, load_relaxed(&binding->head));
        hold_ref taken;

        if (!binding_confirm(&rendezvous->table, key, binding, &seen))
            continue;
        store_relaxed(&binding->head, seen.position);
        if (sighting_state(&seen) != CELL_FULL)
            break;
        if ((taken = cell_take(&binding->cells, rendezvous->object.heap, &seen))) {
            cells_advance(&binding->head, binding->cells.head_hint, seen.position);
            event_signal(&rendezvous->table.header->room);
            *published = seen.payload;
            return taken;
        }
    }
    return 0;
}

static int deliver(struct heap *heap, hold_ref taken, hold_ref published, shoal_message *out)
{
    struct note note = *hold_note(heap, taken);
    shoal_message message = {
        .tag = note.words[NOTE_TAG],
        .sender = (shoal_peer)note.words[NOTE_SENDER],
        .is_dead = note.words[NOTE_SENDER] >> 32,
        .has_lease = note.words[NOTE_ROUTE],
    };
    int rc = message.has_lease
                 ? ride_alight(heap->domain, note.words[NOTE_ROUTE], published, &message.lease)
                 : 0;

    /* A lease that could not be claimed goes back to its queue with the end of this hold. */
    if (rc || hold_is_raw(heap, taken))
        hold_release(heap, taken);
    else
        message.tensor = tensor_handle(heap, taken);
    if (!rc)
        *out = message;
    return rc == SHOAL_ERR_STALE ? DROPPED : rc;
}

static int receive_message(shoal_rendezvous *rendezvous, const struct key *key,
                           struct binding *binding, uint64_t timeout, shoal_message *message)
{
    struct waiter waiter = waiter_for(rendezvous->object.domain, rendezvous->wait, timeout);
    hold_ref taken, published;
    int rc;

    if (!message)
        return fail(SHOAL_ERR_INVALID, "rendezvous '%s': the output is NULL",
                    rendezvous->object.name);
    for (;;) {
        if ((taken = try_take(rendezvous, key, binding, &published))) {
            if ((rc = deliver(rendezvous->object.heap, taken, published, message)) != DROPPED)
                return rc;
        } else if ((rc = object_wait(&rendezvous->object, &waiter, arrival_of(rendezvous, key),
                                     (struct wait_reason){SHOAL_EMPTY, "a message", 0}))) {
            return rc;
        }
    }
}

static int enter_with_key(const shoal_rendezvous *rendezvous, const void *bytes, size_t size,
                          struct key *key)
{
    int rc = object_enter(rendezvous);

    if (rc)
        return rc;
    if (size > SHOAL_MAX_KEY)
        return fail(SHOAL_ERR_LIMIT, "rendezvous '%s': a key is at most %d bytes, not %zu",
                    rendezvous->object.name, SHOAL_MAX_KEY, size);
    if (size && !bytes)
        return fail(SHOAL_ERR_INVALID, "rendezvous '%s': the key is NULL", rendezvous->object.name);
    key_make(&rendezvous->table, bytes, size, key);
    return 0;
}

int shoal_rendezvous_send(shoal_rendezvous *rendezvous, const void *bytes, size_t key_size,
                          const shoal_message *message, uint64_t timeout)
{
    struct binding binding = {0};
    struct key key;
    int rc = enter_with_key(rendezvous, bytes, key_size, &key);

    return rc ? rc : send_message(rendezvous, &key, &binding, message, timeout);
}

int shoal_rendezvous_recv(shoal_rendezvous *rendezvous, const void *bytes, size_t key_size,
                          uint64_t timeout, shoal_message *message)
{
    struct binding binding = {0};
    struct key key;
    int rc = enter_with_key(rendezvous, bytes, key_size, &key);

    return rc ? rc : receive_message(rendezvous, &key, &binding, timeout, message);
}

int shoal_rendezvous_resolve(shoal_rendezvous *rendezvous, const void *key, size_t key_size,
                             shoal_channel **resolved)
{
    shoal_channel *channel;
    int rc;

    if (!resolved)
        return fail_null("the output");
    if (!(channel = calloc(1, sizeof(*channel))))
        return fail_no_heap();
    if ((rc = enter_with_key(rendezvous, key, key_size, &channel->key)) ||
        (rc = object_duplicate(&rendezvous->object, &channel->rendezvous.object))) {
        free(channel);
        return rc;
    }
    channel->rendezvous.table = rendezvous->table;
    channel->rendezvous.wait = rendezvous->wait;
    store_relaxed(&channel->rendezvous.hand,
                  channel->key.hash % rendezvous->table.geometry.channels);
    *resolved = channel;
    return 0;
}

void shoal_channel_close(shoal_channel *channel)
{
    if (channel)
        object_close(&channel->rendezvous.object);
    free(channel);
}

int shoal_channel_send(shoal_channel *channel, const shoal_message *message, uint64_t timeout)
{
    int rc = object_enter(channel);

    return rc ? rc
              : send_message(&channel->rendezvous, &channel->key, &channel->binding, message,
                             timeout);
}

int shoal_channel_recv(shoal_channel *channel, uint64_t timeout, shoal_message *message)
{
    int rc = object_enter(channel);

    return rc ? rc
              : receive_message(&channel->rendezvous, &channel->key, &channel->binding, timeout,
                                message);
}

const struct object_kind rendezvous_kind = {
    .id = KIND_RENDEZVOUS,
    .name = "rendezvous",
    .layout = sizeof(struct table_header) + sizeof(struct channel),
    .each_hold = table_each_hold,
    .recover = table_recover,
    .check = table_check,
};
