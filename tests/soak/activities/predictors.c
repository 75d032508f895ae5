/*
 * Workers that serve and call each other, while versions come and go. A reply has a new tensor of
 * the request's item and the input itself, so one that reaches the wrong caller shows.
 */
#include <inttypes.h>

#include "tests/soak/item.h"

#define NAME "models"
#define SERVERS 4
#define REQUESTS 12
#define MOST_WAITING 3
#define MOST_BATCH 3
#define MAY_LOSE (MAY(SHOAL_ERR_NOT_FOUND) | MAY(SHOAL_ERR_PEER_DIED))

static const char *const versions[] = {"1.0.0", "1.1.0", "2.0.0"};

static shoal_registry *registry;
static shoal_server *server;
static shoal_predictor *predictor;
static char major; /* that the predictor asks for, or 0 */

static struct waiting {
    shoal_request request;
    uint64_t item;
} waiting[MOST_WAITING];

static bool enter(void)
{
    const shoal_registry_options *options =
        SHOAL_OPTIONS(registry, .servers = SERVERS, .requests = REQUESTS, .manifests = 4);

    return registry ||
           !CALL(shoal_registry_open(self.domain, NAME, options, &registry), MAY_ALLOCATE);
}

static void echo(shoal_call *const *calls, size_t count, void *context)
{
    (void)context;
    for (size_t i = 0; i < count; i++) {
        shoal_call *call = calls[i];
        uint64_t item = item_from_tensor(call->inputs[0], "a request");

        call->outputs[call->output_count++] = call->inputs[0];
        if (item_to_tensor(item, &call->outputs[call->output_count++]))
            shoal_call_fail(call, SHOAL_ERR_NO_MEMORY, NULL);
    }
}

static void close_server(void)
{
    CALL_VOID(shoal_server_close(server));
    server = NULL;
}

static void close_predictor(void)
{
    CALL_VOID(shoal_predictor_close(predictor));
    predictor = NULL;
    memset(waiting, 0, sizeof(waiting));
}

static void serve(void)
{
    const uint64_t allowed = MAY(SHOAL_EMPTY) | MAY(SHOAL_END) | MAY_WAIT;
    const shoal_server_options *options =
        SHOAL_OPTIONS(server, .max_batch = 1 + (uint32_t)draw(MOST_BATCH),
                      .max_delay = draw(2) * 20 * MICROSECOND, .function = echo);
    shoal_call *calls[MOST_BATCH];
    size_t count;

    if (!server && CALL(shoal_server_open(registry, "echo", versions[draw(ARRAY_SIZE(versions))],
                                          options, &server),
                        MAY(SHOAL_ERR_LIMIT) | MAY_ALLOCATE))
        return;
    if (one_in(50))
        CALL(shoal_server_unregister(server), 0);
    if (one_in(50)) {
        CALL(shoal_server_take(server, 0, MOST_BATCH, calls, &count), allowed);
        close_server();
    } else if (CALL(shoal_server_serve(server, draw_timeout()), allowed) == SHOAL_END) {
        close_server();
    }
}

static void submit(struct waiting *each, uint64_t allowed)
{
    uint64_t item = item_mint();
    shoal_tensor input;

    if (item_to_shared_tensor(item, &input))
        return;
    if (!CALL(shoal_predictor_submit(predictor, &input, 1, 0, &each->request), allowed))
        each->item = item;
    CALL(shoal_tensor_release(input), 0);
}

static bool collect(struct waiting *each)
{
    shoal_prediction prediction;
    int rc = CALL(shoal_predictor_wait(predictor, each->request, draw_timeout(), &prediction),
                  MAY_WAIT | MAY_LOSE | MAY_ALLOCATE);

    if (!rc && (prediction.output_count != 2 || (major && prediction.version[0] != major)))
        found(ERRORS, 1, "version %s gave %zu outputs", prediction.version,
              prediction.output_count);
    for (size_t i = 0; !rc && i < prediction.output_count; i++) {
        if (item_from_tensor(prediction.outputs[i], "a reply") != each->item)
            found(CORRUPTED, 1, "item %#" PRIx64 " got another's reply", each->item);
        CALL(shoal_tensor_release(prediction.outputs[i]), 0);
    }
    if (!rc || rc <= SHOAL_ERR_INVALID)
        each->item = 0;
    return !rc;
}

static bool open_predictor(void)
{
    const shoal_predictor_options *options = SHOAL_OPTIONS(predictor, .wait_for_server = one_in(2));

    major = one_in(3) ? '1' : 0;
    return !CALL(shoal_predictor_open(registry, "echo", major ? "^1" : NULL, options, &predictor),
                 MAY(SHOAL_ERR_NOT_FOUND) | MAY_ALLOCATE);
}

static bool call(void)
{
    struct waiting *each = &waiting[draw(MOST_WAITING)];

    if (!predictor && !open_predictor())
        return false;
    if (one_in(100)) {
        close_predictor();
    } else if (!each->item) {
        submit(each, MAY(SHOAL_FULL) | MAY(SHOAL_ERR_NOT_FOUND) | MAY_ALLOCATE);
    } else if (one_in(10)) {
        CALL(shoal_predictor_cancel(predictor, each->request), 0);
        each->item = 0;
    } else {
        return collect(each);
    }
    return false;
}

static void add_manifest(void)
{
    const char *version = versions[draw(ARRAY_SIZE(versions))];

    CALL(shoal_registry_add_framework(registry,
                                      &(shoal_framework){.name = "echo", .version = version}),
         MAY(SHOAL_ERR_EXISTS) | MAY_WAIT);
}

static bool step(void)
{
    if (!enter())
        return false;
    if (one_in(100))
        add_manifest();
    if (one_in(2))
        serve();
    return call();
}

static void rest(void)
{
    close_predictor();
    close_server();
    CALL_VOID(shoal_registry_close(registry));
    registry = NULL;
}

static void complain(const shoal_entry *entry, void *context)
{
    (void)context;
    found(ERRORS, 1, "the entry %s has outlived its server", entry->canonical);
}

/* With everyone at rest, the table is empty and has all its room. */
static void audit(void)
{
    shoal_server *servers[SERVERS] = {0};
    shoal_request request;

    assert_that(enter());
    CALL(shoal_registry_list(registry, complain, NULL), 0);
    for (int i = 0; i < SERVERS; i++)
        CALL(shoal_server_open(registry, "echo", "1", NULL, &servers[i]), 0);
    if (open_predictor())
        for (int i = 0; i < REQUESTS; i++)
            CALL(shoal_predictor_submit(predictor, NULL, 0, 0, &request), 0);
    for (int i = 0; i < SERVERS; i++)
        CALL_VOID(shoal_server_close(servers[i]));
    /* So that manifests are added again. */
    if (one_in(4)) {
        rest();
        delete_object(NAME);
    }
}

static void remove_registry(void)
{
    delete_object(NAME);
}

const struct activity predictor_activity = {.name = "predictors",
                                            .weight = 4,
                                            .step = step,
                                            .rest = rest,
                                            .audit = audit,
                                            .remove = remove_registry};
