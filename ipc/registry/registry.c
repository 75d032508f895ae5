/* A registry as an object: opening it, recovering it and checking it. */
#include "ipc/registry/registry.h"

#include <stdlib.h>

#include "shm/base/options.h"

static const struct registry_limits default_limits = {128, 512, 128};
static const struct registry_limits highest_limits = {4096, 16384, 4096};

/* Returns the size of the body, and with `body` points the view into it. */
static uint64_t lay_out(shoal_registry *registry, uint8_t *body)
{
    const struct registry_limits *limits = &registry->limits;
    uint32_t words = (limits->requests + 63) / 64;
    uint64_t entries = sizeof(struct registry_header);
    uint64_t bitmaps = entries + limits->servers * sizeof(struct entry);
    uint64_t slots = bitmaps + limits->servers * bitmap_stride(words) * sizeof(uint64_t);
    uint64_t manifests = slots + limits->requests * sizeof(struct slot);

    if (body) {
        registry->bitmap_words = words;
        registry->header = (void *)body;
        registry->entries = (void *)(body + entries);
        registry->bitmaps = (void *)(body + bitmaps);
        registry->slots = (void *)(body + slots);
        registry->manifests = (void *)(body + manifests);
    }
    return manifests + limits->manifests * sizeof(struct manifest);
}

/* Fills in the view from its object. False if the limits do not fit the body. */
static bool map(shoal_registry *registry)
{
    const struct object *object = &registry->object;

    if (object->size < sizeof(struct registry_header))
        return false;
    registry->limits = ((const struct registry_header *)object->body)->limits;
    return registry->limits.requests <= highest_limits.requests &&
           lay_out(registry, NULL) <= object->size && lay_out(registry, object->body);
}

static int check_limit(const char *name, const char *what, uint32_t asked, uint32_t highest)
{
    if (asked <= highest)
        return 0;
    return fail(SHOAL_ERR_LIMIT, "registry '%s' cannot have %u %s: the limit is %u",
                name ? name : "", asked, what, highest);
}

static int build(shoal_registry *registry, const shoal_registry_options *options)
{
    int rc;

    registry->limits = (struct registry_limits){
        options->servers ? options->servers : default_limits.servers,
        options->requests ? options->requests : default_limits.requests,
        options->manifests ? options->manifests : default_limits.manifests};
    if ((rc = object_allocate(&registry->object, lay_out(registry, NULL), (shoal_placement){0})))
        return rc;
    lay_out(registry, registry->object.body);
    registry->header->limits = registry->limits;
    object_publish(&registry->object);
    return 0;
}

static int compare(shoal_registry *registry, const shoal_registry_options *options)
{
    const struct object *object = &registry->object;
    int rc;

    if (!map(registry))
        return fail(SHOAL_ERR_CORRUPT, "registry '%s' is damaged; delete it", object->name);
    if ((rc = object_match(object, "servers", options->servers, registry->limits.servers)) ||
        (rc = object_match(object, "requests", options->requests, registry->limits.requests)))
        return rc;
    return object_match(object, "manifests", options->manifests, registry->limits.manifests);
}

static int attach(void *handle, const struct opening *opening)
{
    const shoal_registry_options *options = opening->options;
    const char *name = opening->name;
    shoal_registry *registry = handle;
    int rc;

    if ((rc = options_check_modes(options->mode, options->wait)) ||
        (rc = check_limit(name, "servers", options->servers, highest_limits.servers)) ||
        (rc = check_limit(name, "requests", options->requests, highest_limits.requests)) ||
        (rc = check_limit(name, "manifests", options->manifests, highest_limits.manifests)))
        return rc;
    registry->wait = options->wait;
    rc = object_open(opening->domain, &registry_kind, name, options->mode, &registry->object);
    if (rc == OBJECT_CLAIMED)
        return build(registry, options);
    return rc ? rc : compare(registry, options);
}

static void close_handle(void *handle)
{
    object_close(handle);
    free(handle);
}

int shoal_registry_open(shoal_domain *domain, const char *name,
                        const shoal_registry_options *options, shoal_registry **registry)
{
    static const struct handle_type type = {sizeof(shoal_registry), SIZES(*options), attach,
                                            close_handle};

    return handle_open(&type, (struct opening){.domain = domain, .name = name}, options, registry);
}

void shoal_registry_close(shoal_registry *registry)
{
    if (registry)
        close_handle(registry);
}

int registry_duplicate(const shoal_registry *registry, shoal_registry *copy)
{
    int rc = object_enter(registry);

    if (rc)
        return rc;
    if (object_is_deleted(&registry->object))
        return object_refuse_deleted(&registry->object);
    *copy = *registry;
    return object_duplicate(&registry->object, &copy->object);
}

static void each_hold(const struct object *object, hold_visitor *visit, void *context)
{
    shoal_registry registry = {.object = *object};

    if (map(&registry))
        for (uint32_t i = 0; i < registry.limits.requests; i++)
            slot_each_output(&registry, &registry.slots[i], atomic_load(&registry.slots[i].state),
                             visit, context);
}

static int recover(const struct object *object, shoal_peer dead)
{
    shoal_registry registry = {.object = *object};

    if (!map(&registry))
        return 0;
    for (uint32_t i = 0; i < registry.limits.servers; i++)
        entry_vacate(&registry, entry_id(i, atomic_load(&registry.entries[i].state)), dead);
    for (uint32_t i = 0; i < registry.limits.requests; i++)
        slot_give_up(&registry, &registry.slots[i], dead);
    slots_release_orphans(&registry);
    return 0;
}

static void check_entry(const shoal_registry *registry, uint32_t index, struct checker *checker)
{
    const struct object *object = &registry->object;
    uint64_t state = atomic_load(&registry->entries[index].state);
    struct sighted_entry seen;

    if (entry_phase(state) != ENTRY_VACANT && !peer_registered(object->domain, entry_owner(state)))
        check_fail(checker, state, "registry '%s': entry %u belongs to a peer that is gone",
                   object->name, index);
    if (entry_read(registry, index, CARD_WORDS, &seen) &&
        (!*seen.card.title.name || !*seen.card.title.version || !seen.card.max_batch ||
         seen.card.max_batch > SHOAL_MAX_PREDICT_BATCH))
        check_fail(checker, state, "registry '%s': entry %u is live but not filled in",
                   object->name, index);
}

static void check_slot(const shoal_registry *registry, uint32_t index, struct checker *checker)
{
    const struct object *object = &registry->object;
    struct slot *slot = &registry->slots[index];
    uint64_t state = atomic_load(&slot->state);
    enum slot_phase phase = slot_phase(state);

    if (phase != SLOT_FREE && phase != SLOT_ABANDONED &&
        !peer_registered(object->domain, slot_client(state)))
        check_fail(checker, state, "registry '%s': request %u belongs to a peer that is gone",
                   object->name, index);
    if (phase > SLOT_ABANDONED ||
        (uint32_t)load_relaxed(&slot->target) >= registry->limits.servers ||
        load_relaxed(&slot->model) > atomic_load(&registry->header->manifest_count) ||
        load_relaxed(&slot->input_count) > SHOAL_MAX_PREDICT_TENSORS ||
        load_relaxed(&slot->output_count) > SHOAL_MAX_PREDICT_TENSORS)
        check_fail(checker, state, "registry '%s': request %u is damaged", object->name, index);
}

static void check(const struct object *object, struct checker *checker)
{
    shoal_registry registry = {.object = *object};

    if (!map(&registry)) {
        check_fail(checker, object->size, "registry '%s' does not fit its memory", object->name);
        return;
    }
    for (uint32_t i = 0; i < registry.limits.servers; i++)
        check_entry(&registry, i, checker);
    for (uint32_t i = 0; i < registry.limits.requests; i++)
        check_slot(&registry, i, checker);
    manifests_check(&registry, checker);
}

static void describe(const struct object *object, struct description *out)
{
    shoal_registry registry = {.object = *object};

    if (map(&registry))
        registry_describe(&registry, out);
}

const struct object_kind registry_kind = {
    .id = KIND_REGISTRY,
    .name = "registry",
    .layout = sizeof(struct registry_header) + sizeof(struct entry) + sizeof(struct slot) +
              sizeof(struct manifest),
    .each_hold = each_hold,
    .recover = recover,
    .check = check,
    .describe = describe,
};
