/* The client's side of a request: sending it, sending it again after a death, and its reply. */
#include <stdlib.h>
#include <string.h>

#include "ipc/registry/route.h"
#include "shm/base/clock.h"

#define DEFAULT_ATTEMPTS 3

/* What the client keeps for a slot that is its own. */
struct pending {
    _Atomic uint64_t ticket; /* + 1; 0: none */
    _Atomic uint64_t last_probe;
    uint32_t deaths; /* of servers that were working on it */
    bool retained;   /* the inputs are the request's own holds */
    bool lost_server;
    struct sighted_entry server; /* only the head of the card */
};

struct shoal_predictor {
    shoal_registry registry;
    struct route route;
    uint32_t model; /* as in a slot */
    uint32_t max_attempts;
    bool wait_for_server;
    _Atomic uint32_t last_slot;
    _Atomic uint64_t last_sweep;
    struct pending *pending; /* by slot */
};

static void release_inputs(struct heap *heap, struct slot *slot, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hold_release(heap, load_relaxed(&slot->tensors[i].input));
}

/* Once the slot is given up, another thread may claim it and rewrite its `pending`. */
static void forget(shoal_predictor *predictor, uint32_t index)
{
    struct slot *slot = &predictor->registry.slots[index];

    if (predictor->pending[index].retained)
        release_inputs(predictor->registry.object.heap, slot, load_relaxed(&slot->input_count));
    store_relaxed(&predictor->pending[index].ticket, 0);
}

static int give_up(shoal_predictor *predictor, uint32_t index, int status)
{
    const shoal_registry *registry = &predictor->registry;

    forget(predictor, index);
    slot_give_up(registry, &registry->slots[index], registry->object.heap->self);
    return status;
}

/* Queues an OWNED slot with a server. False if there is none. */
static bool post(shoal_predictor *predictor, uint32_t index)
{
    const shoal_registry *registry = &predictor->registry;
    struct pending *pending = &predictor->pending[index];
    struct slot *slot = &registry->slots[index];
    struct sighted_entry chosen;

    while (route_choose(&predictor->route, registry, load_relaxed(&pending->ticket), &chosen)) {
        uint64_t queued = slot_step(load_relaxed(&slot->state), SLOT_QUEUED);

        if (chosen.card.max_delay && !load_relaxed(&slot->submitted))
            store_relaxed(&slot->submitted, clock_now());
        store_relaxed(&slot->target, chosen.id);
        store_release(&slot->state, queued); /* pairs with is_ours() in batch.c */
        atomic_fetch_or(&entry_bitmap(registry, chosen.id)[index / 64], slot_bit(index));
        event_signal(&entry_at(registry, chosen.id)->posted);
        /* A server that has unregistered meanwhile may have had its last look. */
        if (likely(entry_phase_of(registry, chosen.id) == ENTRY_LIVE) ||
            !cas64(&slot->state, queued, slot_step(queued, SLOT_OWNED))) {
            memcpy(&pending->server, &chosen, offsetof(struct sighted_entry, card.title.name));
            return true;
        }
    }
    return false;
}

static COLD int refuse_lost(const shoal_predictor *predictor, const struct pending *pending,
                            const char *why)
{
    return fail(SHOAL_ERR_PEER_DIED,
                "predictor '%s' %s: its server, pid %d, died or closed before it answered, and %s",
                predictor->route.query.title.name, pending->server.card.title.version,
                pending->server.card.pid, why);
}

/* 0 if the request is with a server, or may wait for one. */
static int post_or_refuse(shoal_predictor *predictor, uint32_t index)
{
    const struct pending *pending = &predictor->pending[index];

    if (likely(post(predictor, index)) || predictor->wait_for_server)
        return 0;
    if (pending->lost_server)
        return refuse_lost(predictor, pending, "no other server matches");
    return route_refuse(&predictor->route, &predictor->registry);
}

static int claim(shoal_predictor *predictor, struct waiter *waiter, uint32_t *index)
{
    const shoal_registry *registry = &predictor->registry;
    uint32_t first = load_relaxed(&predictor->last_slot);
    struct wait_reason reason = {SHOAL_FULL, "one of its requests to end", 0};

    waiter->last_probe = &predictor->last_sweep;
    while (!slot_claim(registry, first, index)) {
        int rc = object_wait(&registry->object, waiter, &registry->header->slot_freed, reason);

        if (rc < 0)
            return rc;
        if (rc == WAIT_PROBE)
            peer_sweep(registry->object.domain);
    }
    if (*index != first)
        store_relaxed(&predictor->last_slot, *index);
    return 0;
}

static int check_inputs(const shoal_predictor *predictor, const shoal_tensor *inputs, size_t count)
{
    const char *name = predictor->route.query.title.name;

    if (count > SHOAL_MAX_PREDICT_TENSORS)
        return fail(SHOAL_ERR_LIMIT, "predictor '%s': a request has at most %d inputs, not %zu",
                    name, SHOAL_MAX_PREDICT_TENSORS, count);
    if (count && !inputs)
        return fail_null("the array of inputs");
    for (size_t i = 0; i < count; i++) {
        hold_ref ref;
        int rc = tensor_ref(predictor->registry.object.heap, inputs[i], &ref);

        if (rc)
            return fail_within(rc, "predictor '%s': input %zu", name, i);
    }
    return 0;
}

static int submit(shoal_predictor *predictor, const shoal_tensor *inputs, size_t count, bool retain,
                  struct waiter *waiter, uint32_t *index)
{
    const shoal_registry *registry = &predictor->registry;
    struct pending *pending;
    struct slot *slot;
    uint64_t ticket;
    int rc;

    if ((rc = check_inputs(predictor, inputs, count)) || (rc = claim(predictor, waiter, index)))
        return rc;
    slot = &registry->slots[*index];
    pending = &predictor->pending[*index];
    ticket = atomic_fetch_add(&registry->header->tickets, 1) + 1;
    store_relaxed(&pending->ticket, ticket);
    pending->deaths = 0;
    pending->retained = retain;
    pending->lost_server = false;
    store_relaxed(&slot->ticket, ticket);
    store_relaxed(&slot->submitted, 0);
    store_relaxed(&slot->model, predictor->model);
    store_relaxed(&slot->input_count, 0);
    for (uint32_t i = 0; i < count; i++) {
        hold_ref ref = inputs[i].opaque[1];

        if (retain && (rc = hold_retain(registry->object.heap, ref, &ref)))
            return give_up(predictor, *index,
                           rc == SHOAL_ERR_STALE ? tensor_refuse(NULL, inputs[i]) : rc);
        store_relaxed(&slot->tensors[i].input, ref);
        store_relaxed(&slot->input_count, i + 1);
    }
    rc = post_or_refuse(predictor, *index);
    return rc ? give_up(predictor, *index, rc) : 0;
}

static int collect(shoal_predictor *predictor, uint32_t index, uint64_t state,
                   shoal_prediction *prediction)
{
    const shoal_registry *registry = &predictor->registry;
    const struct sighted_entry *server = &predictor->pending[index].server;
    struct slot *slot = &registry->slots[index];
    struct heap *heap = registry->object.heap;
    uint32_t count = load_relaxed(&slot->output_count);
    int status = load_relaxed(&slot->status);
    hold_ref refs[SHOAL_MAX_PREDICT_TENSORS];

    if (unlikely(status))
        return give_up(predictor, index,
                       fail(status, "predictor '%s' %s, in pid %d, failed: %s",
                            predictor->route.query.title.name, server->card.title.version,
                            server->card.pid, slot->failure));
    for (uint32_t i = 0; i < count; i++) {
        /* Only one who deletes the registry takes them from under us. */
        if (unlikely(!(refs[i] = tensor_take(heap, load_relaxed(&slot->tensors[i].output))))) {
            while (i--)
                hold_release(heap, refs[i]);
            return give_up(predictor, index, object_refuse_deleted(&registry->object));
        }
    }
    prediction->entry = server->id;
    memcpy(prediction->version, server->card.title.version, sizeof(prediction->version));
    prediction->output_count = count;
    for (uint32_t i = 0; i < count; i++)
        prediction->outputs[i] = tensor_handle(heap, refs[i]);
    forget(predictor, index);
    slot_free(registry, slot, state);
    return 0;
}

/* Takes a slot back from an entry that is gone, unless the reply got there first. */
static NOINLINE int take_back(shoal_predictor *predictor, uint32_t index, uint64_t state)
{
    struct pending *pending = &predictor->pending[index];

    if (!cas64(&predictor->registry.slots[index].state, state, slot_step(state, SLOT_OWNED)))
        return 0;
    pending->lost_server = true;
    if (slot_phase(state) == SLOT_RUNNING && ++pending->deaths >= predictor->max_attempts)
        return refuse_lost(predictor, pending, "the request has had its max_attempts");
    return 0;
}

/* After an ordinary result the request goes on. */
static int await_reply(shoal_predictor *predictor, uint32_t index, struct waiter *waiter,
                       shoal_prediction *prediction)
{
    const shoal_registry *registry = &predictor->registry;
    struct pending *pending = &predictor->pending[index];
    const struct sighted_entry *server = &pending->server;
    struct slot *slot = &registry->slots[index];
    int rc = 0;

    waiter->last_probe = &pending->last_probe;
    while (rc >= 0) {
        uint64_t state = load_acquire(&slot->state); /* pairs with call_answer() */

        if (slot_phase(state) == SLOT_DONE)
            return collect(predictor, index, state, prediction);
        if (unlikely(slot_phase(state) == SLOT_OWNED)) {
            if (!(rc = post_or_refuse(predictor, index)) && load_relaxed(&slot->state) == state)
                rc = object_wait(&registry->object, waiter, &registry->header->changed,
                                 (struct wait_reason){SHOAL_TIMED_OUT, "a matching server", 0});
        } else if (unlikely(entry_phase_of(registry, server->id) == ENTRY_VACANT)) {
            rc = take_back(predictor, index, state);
        } else {
            rc = object_wait(&registry->object, waiter, &slot->answered,
                             (struct wait_reason){SHOAL_TIMED_OUT, "a prediction", server->owner});
            if (rc == WAIT_PROBE)
                entry_probe(registry, server);
        }
    }
    return rc <= SHOAL_ERR_INVALID ? give_up(predictor, index, rc) : rc;
}

static struct waiter waiter_of(const shoal_predictor *predictor, uint64_t timeout)
{
    return waiter_for(predictor->registry.object.domain, predictor->registry.wait, timeout);
}

int shoal_predictor_predict(shoal_predictor *predictor, const shoal_tensor *inputs, size_t count,
                            uint64_t timeout, shoal_prediction *prediction)
{
    struct waiter waiter;
    uint32_t index = 0;
    int rc = object_enter(predictor);

    if (rc)
        return rc;
    if (!prediction)
        return fail_null("the output");
    waiter = waiter_of(predictor, timeout);
    if ((rc = submit(predictor, inputs, count, false, &waiter, &index)))
        return rc;
    rc = await_reply(predictor, index, &waiter, prediction);
    return rc && rc > SHOAL_ERR_INVALID ? give_up(predictor, index, rc) : rc;
}

int shoal_predictor_submit(shoal_predictor *predictor, const shoal_tensor *inputs, size_t count,
                           uint64_t timeout, shoal_request *request)
{
    struct waiter waiter;
    uint32_t index = 0;
    int rc = object_enter(predictor);

    if (rc)
        return rc;
    if (!request)
        return fail_null("the output");
    waiter = waiter_of(predictor, timeout);
    if (!(rc = submit(predictor, inputs, count, true, &waiter, &index)))
        *request = (shoal_request){{load_relaxed(&predictor->pending[index].ticket), index}};
    return rc;
}

static int enter_request(const shoal_predictor *predictor, shoal_request request)
{
    int rc = object_enter(predictor);

    if (rc)
        return rc;
    if (request.opaque[0] && request.opaque[1] < predictor->registry.limits.requests &&
        load_relaxed(&predictor->pending[request.opaque[1]].ticket) == request.opaque[0])
        return 0;
    return fail(SHOAL_ERR_STALE, "predictor '%s': the request has ended, or is another handle's",
                predictor->route.query.title.name);
}

int shoal_predictor_wait(shoal_predictor *predictor, shoal_request request, uint64_t timeout,
                         shoal_prediction *prediction)
{
    struct waiter waiter;
    int rc = enter_request(predictor, request);

    if (rc)
        return rc;
    if (!prediction)
        return fail_null("the output");
    waiter = waiter_of(predictor, timeout);
    return await_reply(predictor, (uint32_t)request.opaque[1], &waiter, prediction);
}

int shoal_predictor_cancel(shoal_predictor *predictor, shoal_request request)
{
    int rc = enter_request(predictor, request);

    return rc ? rc : give_up(predictor, (uint32_t)request.opaque[1], 0);
}

static void close_handle(void *handle)
{
    shoal_predictor *predictor = handle;

    if (predictor->pending && !predictor->registry.object.domain->forked)
        for (uint32_t i = 0; i < predictor->registry.limits.requests; i++)
            if (load_relaxed(&predictor->pending[i].ticket))
                give_up(predictor, i, 0);
    object_close(&predictor->registry.object);
    route_close(&predictor->route);
    free(predictor->pending);
    free(predictor);
}

/* The version is a constraint, unless it and the name are those of a model. */
struct wish {
    const shoal_registry *registry;
    bool by_model;
    const shoal_framework *framework;
    const char *version;
};

static int query_model(shoal_predictor *predictor, const struct wish *wish, const char *name,
                       const char *modality)
{
    struct query *query = &predictor->route.query;
    const struct manifest *framework, *model;
    int rc = manifests_find_pair(&predictor->registry, wish->framework, name, wish->version,
                                 &framework, &model);

    if (rc)
        return rc;
    if (modality && strcmp(modality, model->modality))
        return fail(SHOAL_ERR_MISMATCH, "model '%s' has the modality %s, not %s", model->canonical,
                    model->modality, modality);
    predictor->model = (uint32_t)(model - predictor->registry.manifests) + 1;
    query->title = framework->title;
    return modality_set(query->modality, model->modality, NULL);
}

static int attach(void *handle, const struct opening *opening)
{
    const shoal_predictor_options *options = opening->options;
    const struct wish *wish = opening->more;
    shoal_predictor *predictor = handle;
    struct route *route = &predictor->route;
    int rc;

    if ((rc = registry_duplicate(wish->registry, &predictor->registry)) ||
        (rc = wish->by_model
                  ? query_model(predictor, wish, opening->name, options->modality)
                  : query_set(&route->query, opening->name, wish->version, options->modality)) ||
        (rc = route_open(route, &predictor->registry)))
        return rc;
    route->query.entry = options->entry;
    predictor->max_attempts = options->max_attempts ? options->max_attempts : DEFAULT_ATTEMPTS;
    /* An entry that has gone never comes back. */
    predictor->wait_for_server = options->wait_for_server && !options->entry;
    if (!(predictor->pending = calloc(predictor->registry.limits.requests, sizeof(struct pending))))
        return fail_no_heap();
    rc = route_resolve(route, &predictor->registry, 0, &(shoal_entry){0});
    return rc == SHOAL_ERR_NOT_FOUND && predictor->wait_for_server ? 0 : rc;
}

static int open_handle(const struct wish *wish, const char *name,
                       const shoal_predictor_options *options, shoal_predictor **predictor)
{
    static const struct handle_type type = {sizeof(shoal_predictor), SIZES(*options), attach,
                                            close_handle};

    return handle_open(&type, (struct opening){.name = name, .more = wish}, options, predictor);
}

int shoal_predictor_open(shoal_registry *registry, const char *name, const char *constraint,
                         const shoal_predictor_options *options, shoal_predictor **predictor)
{
    return open_handle(&(struct wish){registry, false, NULL, constraint}, name, options, predictor);
}

int shoal_predictor_open_model(shoal_registry *registry, const shoal_framework *framework,
                               const char *name, const char *version,
                               const shoal_predictor_options *options, shoal_predictor **predictor)
{
    return open_handle(&(struct wish){registry, true, framework, version}, name, options,
                       predictor);
}

void shoal_predictor_close(shoal_predictor *predictor)
{
    if (predictor)
        close_handle(predictor);
}
