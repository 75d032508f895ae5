/* A server's public calls. */
#include "ipc/registry/server.h"

#include <stdlib.h>

#include "shm/base/clock.h"

int shoal_server_take(shoal_server *server, uint64_t timeout, size_t room, shoal_call **calls,
                      size_t *count)
{
    int rc = object_enter(server);

    if (rc)
        return rc;
    if (!room || !calls || !count)
        return fail(SHOAL_ERR_INVALID, "%s: there is no room for a call, or the count is NULL",
                    __func__);
    return batch_take(server, timeout, room, calls, count);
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
    if (((struct taken *)call)->served)
        return fail(SHOAL_ERR_INVALID, "%s: shoal_server_serve() replies when its function returns",
                    __func__);
    return call_answer(server, (struct taken *)call);
}

/* Replies to the oldest run of a batch as soon as it has ended. */
static void finish_run(shoal_server *server, shoal_call *call, uint64_t deadline)
{
    struct taken *taken = (struct taken *)call;

    if (!taken->status)
        graph_finish(&server->graph, call_slot(taken), call, deadline);
    call_answer(server, taken);
}

static int serve_graph(shoal_server *server, shoal_call **calls, size_t count)
{
    uint64_t timeout = server->options.run_timeout;
    uint64_t deadline = timeout ? clock_deadline(clock_now(), timeout) : UINT64_MAX;
    size_t started = 0, finished = 0;

    while (finished < count) {
        /* Our own runs may be what fills the executor, so it is waited for only with none there. */
        if (started < count &&
            graph_start(&server->graph, call_slot((struct taken *)calls[started]), calls[started],
                        started == finished, deadline))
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
    if ((rc = batch_take(server, timeout, ARRAY_SIZE(calls), calls, &count)))
        return rc;
    if (server->options.pool)
        return serve_graph(server, calls, count);
    for (size_t i = 0; i < count; i++)
        ((struct taken *)calls[i])->served = true;
    server->options.function(calls, count, server->options.context);
    for (size_t i = 0; i < count; i++) {
        int replied = call_answer(server, (struct taken *)calls[i]);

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
        for (uint32_t i = 0; i < registry->limits.requests; i++)
            if (load_relaxed(&server->taken[i].unanswered))
                call_drop(&server->taken[i]);
        entry_vacate(registry, server->id, registry->object.heap->self);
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
    static const struct handle_type type = {sizeof(shoal_server), SIZES(*options), attach,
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
