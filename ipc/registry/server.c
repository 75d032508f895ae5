/* The server's side of a request: choosing a batch, taking it, and replying. */
#include <stdlib.h>
#include <string.h>

#include "ipc/registry/graph.h"
#include "ipc/registry/registry.h"
#include "shm/base/clock.h"

/* What the server keeps for one slot, from taking it until the reply. */
struct taken {
    shoal_call call;
    shoal_model model;
    shoal_server *server;
    _Atomic bool unanswered;
    int status;
};

struct shoal_server {
    shoal_registry registry;
    shoal_entry_id id;
    shoal_server_options options;
    struct taken *taken; /* by slot */
    struct graph_predictor graph;
};

/* The oldest of the requests that were seen QUEUED, oldest first. */
struct line {
    size_t count, room;
    struct place {
        uint64_t ticket, state;
        uint32_t index;
    } places[SHOAL_MAX_PREDICT_BATCH];
};

static bool is_ours(const shoal_server *server, struct slot *slot, uint64_t *state)
{
    enum slot_phase phase = slot_phase(*state = atomic_load(&slot->state));

    return (phase == SLOT_QUEUED || phase == SLOT_RUNNING || phase == SLOT_ABANDONED) &&
           load_relaxed(&slot->target) == server->id;
}

static _Atomic uint64_t *bitmap_word(const shoal_server *server, uint32_t index)
{
    return &entry_bitmap(&server->registry, server->id)[index / 64];
}

/* A client queues and then sets the bit, so one that has just done both is seen in the second look.
 */
static bool clear_unless_ours(const shoal_server *server, uint32_t index, uint64_t *state)
{
    atomic_fetch_and(bitmap_word(server, index), ~slot_bit(index));
    if (!is_ours(server, &server->registry.slots[index], state))
        return false;
    atomic_fetch_or(bitmap_word(server, index), slot_bit(index));
    event_signal(&entry_at(&server->registry, server->id)->posted);
    return true;
}

static void line_up(struct line *line, struct place place)
{
    size_t at = line->count;

    if (at < line->room)
        line->count++;
    else if (line->places[--at].ticket < place.ticket)
        return;
    for (; at && line->places[at - 1].ticket > place.ticket; at--)
        line->places[at] = line->places[at - 1];
    line->places[at] = place;
}

static void look(const shoal_server *server, struct line *line)
{
    const shoal_registry *registry = &server->registry;
    _Atomic uint64_t *bitmap = entry_bitmap(registry, server->id);

    line->count = 0;
    for (uint32_t word = 0; word < registry->bitmap_words; word++) {
        for (uint64_t bits = atomic_load(&bitmap[word]); bits; bits &= bits - 1) {
            uint32_t index = word * 64 + (uint32_t)__builtin_ctzll(bits);
            struct slot *slot = &registry->slots[index];
            uint64_t state;

            prefetch_for_write(slot);
            if ((is_ours(server, slot, &state) || clear_unless_ours(server, index, &state)) &&
                slot_phase(state) == SLOT_QUEUED)
                line_up(line, (struct place){load_relaxed(&slot->ticket), state, index});
        }
    }
}

static uint32_t index_of(const struct taken *taken)
{
    return (uint32_t)(taken - taken->server->taken);
}

static struct slot *slot_of(const struct taken *taken)
{
    return &taken->server->registry.slots[index_of(taken)];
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
static int answer(shoal_server *server, struct taken *taken)
{
    struct heap *heap = server->registry.object.heap;
    struct slot *slot = slot_of(taken);
    shoal_call *call = &taken->call;
    uint32_t index = index_of(taken);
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

/* NULL if another thread was first, or the request could not be started and has been answered. */
static shoal_call *start(shoal_server *server, const struct place *place)
{
    const shoal_registry *registry = &server->registry;
    struct slot *slot = &registry->slots[place->index];
    struct taken *taken = &server->taken[place->index];
    struct heap *heap = registry->object.heap;
    shoal_call *call = &taken->call;
    uint32_t model;

    if (!cas64(&slot->state, place->state, slot_step(place->state, SLOT_RUNNING)))
        return NULL;
    taken->server = server;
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
            answer(server, taken);
            return NULL;
        }
        call->inputs[call->input_count++] = tensor_handle(heap, ref);
    }
    return call;
}

/* When a batch that is not full is due. A time from another time namespace makes it so at once. */
static uint64_t due_at(const shoal_server *server, const struct line *line, uint64_t now)
{
    uint64_t submitted = load_relaxed(&server->registry.slots[line->places[0].index].submitted);

    return submitted > now ? 0 : clock_deadline(submitted, server->options.max_delay);
}

/* A wait that ends at the caller's deadline or when the batch is due, whichever comes first. */
struct batch_wait {
    struct waiter waiter;
    uint64_t deadline; /* the caller's */
    uint64_t until;    /* the waiter's */
};

/* SHOAL_FULL if the batch is due. */
static int await_batch(shoal_server *server, const struct line *line, struct batch_wait *wait)
{
    const shoal_registry *registry = &server->registry;
    int rc;

    if (server->options.max_delay) {
        uint64_t now = clock_now(), due = line->count ? due_at(server, line, now) : UINT64_MAX;
        uint64_t until = min_u64(due, wait->deadline);

        if (due <= now)
            return SHOAL_FULL;
        if (until != wait->until && wait->waiter.timeout)
            wait->waiter =
                waiter_for(registry->object.domain, registry->wait, until > now ? until - now : 1);
        wait->until = until;
    }
    rc = object_wait(&registry->object, &wait->waiter, &entry_at(registry, server->id)->posted,
                     (struct wait_reason){SHOAL_EMPTY, "a batch of requests", 0});
    return rc == SHOAL_TIMED_OUT && wait->until < wait->deadline ? 0 : rc;
}

static int take(shoal_server *server, uint64_t timeout, size_t room, shoal_call **calls,
                size_t *count)
{
    const shoal_registry *registry = &server->registry;
    bool delays = server->options.max_delay;
    struct batch_wait wait = {.waiter =
                                  waiter_for(registry->object.domain, registry->wait, timeout)};
    struct line line;
    size_t started = 0;
    int rc = 0;

    if (delays)
        wait.until = wait.deadline = clock_deadline(clock_now(), timeout);
    line.room = min_u64(room, server->options.max_batch);
    while (!started) {
        /* Read first: a client that queues after this look will see it too, and go elsewhere. */
        bool draining = entry_phase_of(registry, server->id) != ENTRY_LIVE;

        look(server, &line);
        if (!line.count && draining)
            return SHOAL_END;
        if ((!line.count || (delays && !draining && line.count < line.room)) &&
            (rc = await_batch(server, &line, &wait)) != SHOAL_FULL) {
            if (rc < 0)
                return rc;
            continue;
        }
        for (size_t i = 0; i < line.count; i++) {
            shoal_call *call = start(server, &line.places[i]);

            if (call)
                calls[started++] = call;
        }
    }
    *count = started;
    return 0;
}

int shoal_server_take(shoal_server *server, uint64_t timeout, size_t room, shoal_call **calls,
                      size_t *count)
{
    int rc = object_enter(server);

    if (rc)
        return rc;
    if (!room || !calls || !count)
        return fail(SHOAL_ERR_INVALID, "%s: there is no room for a call, or the count is NULL",
                    __func__);
    return take(server, timeout, room, calls, count);
}

int shoal_server_reply(shoal_server *server, shoal_call *call)
{
    int rc = object_enter(server);
    uintptr_t offset;

    if (rc)
        return rc;
    offset = (uintptr_t)call - (uintptr_t)server->taken;
    if (offset / sizeof(struct taken) >= server->registry.limits.requests ||
        offset % sizeof(struct taken))
        return fail(SHOAL_ERR_INVALID, "%s: the call is not one of this server's", __func__);
    if (!load_relaxed(&((struct taken *)call)->unanswered))
        return fail(SHOAL_ERR_STALE, "%s: the call has had its reply", __func__);
    return answer(server, (struct taken *)call);
}

/* Replies to the oldest run of a batch as soon as it has ended. */
static void finish_run(shoal_server *server, shoal_call *call, uint64_t deadline)
{
    struct taken *taken = (struct taken *)call;

    if (!taken->status)
        graph_finish(&server->graph, index_of(taken), call, deadline);
    answer(server, taken);
}

static int serve_graph(shoal_server *server, shoal_call **calls, size_t count)
{
    uint64_t timeout = server->options.run_timeout;
    uint64_t deadline = timeout ? clock_deadline(clock_now(), timeout) : UINT64_MAX;
    size_t started = 0, finished = 0;

    while (finished < count) {
        /* Our own runs may be what fills the executor, so it is waited for only with none there. */
        if (started < count && graph_start(&server->graph, index_of((struct taken *)calls[started]),
                                           calls[started], started == finished, deadline))
            started++;
        else
            finish_run(server, calls[finished++], deadline);
    }
    return 0;
}

int shoal_server_serve(shoal_server *server, uint64_t timeout)
{
    shoal_call *calls[SHOAL_MAX_PREDICT_BATCH];
    size_t count = 0;
    int rc = object_enter(server);

    if (rc)
        return rc;
    if (!server->options.function && !server->options.pool)
        return fail(SHOAL_ERR_INVALID,
                    "%s: the server has no predictor to run; give it one, or take its calls",
                    __func__);
    if ((rc = take(server, timeout, ARRAY_SIZE(calls), calls, &count)))
        return rc;
    if (server->options.pool)
        return serve_graph(server, calls, count);
    server->options.function(calls, count, server->options.context);
    for (size_t i = 0; i < count; i++) {
        int replied = answer(server, (struct taken *)calls[i]);

        rc = replied ? replied : rc;
    }
    return rc;
}

int shoal_server_unregister(shoal_server *server)
{
    int rc = object_enter(server);

    if (rc)
        return rc;
    entry_drain(&server->registry, server->id);
    event_signal(&entry_at(&server->registry, server->id)->posted);
    return 0;
}

shoal_entry_id shoal_server_id(const shoal_server *server)
{
    return server ? server->id : 0;
}

static void close_handle(void *handle)
{
    shoal_server *server = handle;
    const shoal_registry *registry = &server->registry;

    if (server->id && !registry->object.domain->forked) {
        struct heap *heap = registry->object.heap;

        for (struct taken *taken = server->taken; taken < server->taken + registry->limits.requests;
             taken++) {
            if (load_relaxed(&taken->unanswered)) {
                release_all(heap, taken->call.inputs, taken->call.input_count);
                release_all(heap, taken->call.outputs, taken->call.output_count);
            }
        }
        entry_vacate(registry, server->id, heap->self);
        slots_release_orphans(registry);
    }
    graph_close(&server->graph);
    object_close(&server->registry.object);
    free(server->taken);
    free(server);
}

struct registration {
    const shoal_registry *registry;
    const char *version;
};

static int attach(void *handle, const struct opening *opening)
{
    const struct registration *registration = opening->more;
    shoal_server_options *options = opening->options;
    shoal_server *server = handle;
    struct card card = {0};
    int rc;

    if ((rc = registry_duplicate(registration->registry, &server->registry)))
        return rc;
    if ((rc = title_set(&card.title, opening->name, registration->version)) ||
        (rc = modality_set(card.modality, options->modality, SHOAL_MODALITY_GENERAL)))
        return fail_within(rc, "cannot register a predictor in '%s'", server->registry.object.name);
    if (options->max_batch > SHOAL_MAX_PREDICT_BATCH)
        return fail(SHOAL_ERR_LIMIT, "predictor '%s' cannot have batches of %u: the limit is %d",
                    opening->name, options->max_batch, SHOAL_MAX_PREDICT_BATCH);
    card.max_batch = options->max_batch = options->max_batch ? options->max_batch : 1;
    card.max_delay = options->max_delay = options->max_batch > 1 ? options->max_delay : 0;
    server->options = *options;
    if ((rc = graph_open(&server->graph, &server->registry, options)))
        return fail_within(rc, "cannot register predictor '%s'", opening->name);
    if (!(server->taken = calloc(server->registry.limits.requests, sizeof(*server->taken))))
        return fail_no_heap();
    return entry_add(&server->registry, &card, &server->id);
}

int shoal_server_open(shoal_registry *registry, const char *name, const char *version,
                      const shoal_server_options *options, shoal_server **server)
{
    static const struct handle_type type = {sizeof(shoal_server), sizeof(*options), attach,
                                            close_handle};
    struct registration registration = {registry, version};

    return handle_open(&type, (struct opening){.name = name, .more = &registration}, options,
                       server);
}

void shoal_server_close(shoal_server *server)
{
    if (server)
        close_handle(server);
}
