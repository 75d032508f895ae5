/* Rendezvous as objects: opening and closing them, and what the domain asks of them. */
#include "ipc/rendezvous/rendezvous.h"

#include <stdlib.h>

#include "ipc/rendezvous/anonymous.h"
#include "ipc/rendezvous/line.h"
#include "shm/base/options.h"

#define DEFAULT_CHANNELS 1024
#define DEFAULT_DEPTH 256
#define MAX_DEPTH (1U << 24)

extern const struct object_kind rendezvous_kind;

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

static int build(struct object *object, const shoal_rendezvous_options *options, bool anonymous)
{
    struct table_geometry geometry = {
        .channels = options->channels ? options->channels : DEFAULT_CHANNELS,
        .depth = options->depth ? options->depth : DEFAULT_DEPTH,
        .seed = hash_combine(object->domain->segment->identity.run_id, object->id.index),
    };
    struct table_header *header;
    hold_ref blank;
    int rc;

    if ((rc = object_allocate(object, table_size(geometry), options->placement)) ||
        (rc = raw_alloc(object->heap, 0, options->placement, &blank)))
        return rc;
    header = object->body;
    header->geometry = geometry;
    header->anonymous = anonymous;
    hold_offer(object->heap, blank);
    store_relaxed(&header->blank, blank);
    if (anonymous)
        anonymous_join(object);
    object_publish(object);
    return 0;
}

static int compare(const struct object *object, const shoal_rendezvous_options *options)
{
    struct table_geometry geometry = ((const struct table_header *)object->body)->geometry;
    int rc = object_match(object, "channels", options->channels, geometry.channels);

    return rc ? rc : object_match(object, "depth", options->depth, geometry.depth);
}

static bool is_anonymous(const struct object *object)
{
    return ((const struct table_header *)object->body)->anonymous;
}

static int join(const struct object *object, const shoal_rendezvous_options *options)
{
    if (is_anonymous(object) && !anonymous_join(object))
        return object_refuse_deleted(object);
    return compare(object, options);
}

static int claim_anonymous(shoal_domain *domain, shoal_open_mode mode, struct object *object)
{
    char name[ANONYMOUS_NAME_SIZE];
    int rc;

    if (mode == SHOAL_JOIN)
        return fail(SHOAL_ERR_INVALID, "joining a rendezvous needs its name");
    if ((rc = anonymous_draw_name(name)))
        return error_negative(rc);
    return object_open(domain, &rendezvous_kind, name, SHOAL_CREATE, object);
}

static int attach(void *handle, const struct opening *opening)
{
    shoal_rendezvous_options *options = opening->options;
    shoal_rendezvous *rendezvous = handle;
    struct object *object = &rendezvous->object;
    const char *name = opening->name;
    int rc = check_options(options);

    if (rc)
        return rc;
    rc = name ? object_open(opening->domain, &rendezvous_kind, name, options->mode, object)
              : claim_anonymous(opening->domain, options->mode, object);
    if (rc >= 0)
        rc = rc == OBJECT_CLAIMED ? build(object, options, !name) : join(object, options);
    if (rc)
        return rc;
    if (!table_view(object, &rendezvous->table))
        return fail(SHOAL_ERR_CORRUPT, "rendezvous '%s' has been overwritten", object->name);
    rendezvous->wait = options->wait;
    rendezvous->depth = rendezvous->table.geometry.depth;
    /* Senders that start apart seldom want the same channel. */
    store_relaxed(&rendezvous->hand.index,
                  hash_mix(object->pin) % rendezvous->table.geometry.channels);
    return 0;
}

static void close_handle(void *handle)
{
    shoal_rendezvous_close(handle);
}

int shoal_rendezvous_open(shoal_domain *domain, const char *name,
                          const shoal_rendezvous_options *options, shoal_rendezvous **rendezvous)
{
    static const struct handle_type type = {sizeof(shoal_rendezvous), SIZES(*options), attach,
                                            close_handle};

    return handle_open(&type, (struct opening){.domain = domain, .name = name}, options,
                       rendezvous);
}

const char *shoal_rendezvous_name(const shoal_rendezvous *rendezvous)
{
    return rendezvous ? rendezvous->object.name : "";
}

static void detach(shoal_rendezvous *rendezvous)
{
    struct object *object = &rendezvous->object;

    if (!object->domain || object->domain->forked)
        return;
    lines_cancel_handle(rendezvous);
    if (object->pin && is_anonymous(object))
        anonymous_leave(object);
    object_close(object);
}

void shoal_rendezvous_close(shoal_rendezvous *rendezvous)
{
    if (rendezvous)
        detach(rendezvous);
    free(rendezvous);
}

int rendezvous_enter(const shoal_rendezvous *rendezvous, const void *bytes, size_t size,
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

int shoal_rendezvous_resolve(shoal_rendezvous *rendezvous, const void *key, size_t key_size,
                             shoal_channel **resolved)
{
    shoal_channel *channel;
    int rc;

    if (!resolved)
        return fail_null("the output");
    if (!(channel = calloc(1, sizeof(*channel))))
        return fail_no_heap();
    if ((rc = rendezvous_enter(rendezvous, key, key_size, &channel->key)) ||
        (rc = object_duplicate(&rendezvous->object, &channel->rendezvous.object))) {
        free(channel);
        return rc;
    }
    if (is_anonymous(&rendezvous->object))
        anonymous_join(&channel->rendezvous.object);
    channel->rendezvous.depth = rendezvous->depth;
    channel->rendezvous.table = rendezvous->table;
    channel->rendezvous.wait = rendezvous->wait;
    store_relaxed(&channel->rendezvous.hand.index,
                  channel->key.hash % rendezvous->table.geometry.channels);
    *resolved = channel;
    return 0;
}

void shoal_channel_close(shoal_channel *channel)
{
    if (channel)
        detach(&channel->rendezvous);
    free(channel);
}

static void each_hold(const struct object *object, hold_visitor *visit, void *context)
{
    struct table table;

    if (!table_view(object, &table))
        return;
    visit(object, load_relaxed(&table.header->blank), context);
    table_each_message(&table, object, visit, context);
}

static int recover(const struct object *object, shoal_peer dead)
{
    struct table table;

    if (!table_view(object, &table))
        return 0;
    table_recover(&table, dead);
    if (atomic_load(&table.header->aborted))
        abort_finish(&table, object);
    if (is_anonymous(object))
        anonymous_leave(object);
    return 0;
}

static void check(const struct object *object, struct checker *checker)
{
    struct table table;

    if (!table_view(object, &table)) {
        check_fail(checker, object->id.generation, "rendezvous '%s' has a damaged header",
                   object->name);
        return;
    }
    table_check(&table, object, checker);
    abort_check(&table, object, checker);
    if (is_anonymous(object))
        anonymous_check(object, checker);
}

static void describe(const struct object *object, struct description *out)
{
    struct table table;

    if (table_view(object, &table))
        table_describe_channels(&table, out);
}

const struct object_kind rendezvous_kind = {
    .id = KIND_RENDEZVOUS,
    .name = "rendezvous",
    .layout = sizeof(struct table_header) + sizeof(struct channel),
    .each_hold = each_hold,
    .recover = recover,
    .check = check,
    .describe = describe,
};
