/*
 * Workers that serve and call each other, while versions come and go. A reply has a new tensor of
 * the request's item and the input itself, so one that reaches the wrong caller shows. A server is
 * a function, or a graph that whoever is a worker runs.
 */
#include <inttypes.h>

#include "tests/soak/item.h"

#define NAME "models"
#define EXECUTOR "models-executor"
#define SERVERS 4
#define REQUESTS 12
#define MOST_WAITING 3
#define MOST_BATCH 3
#define MAY_LOSE (MAY(SHOAL_ERR_NOT_FOUND) | MAY(SHOAL_ERR_PEER_DIED) | MAY(SHOAL_ERR_DEADLINE))

static const char *const versions[] = {"1.0.0", "1.1.0", "2.0.0"};

static shoal_registry *registry;
static shoal_server *server;
static shoal_predictor *predictor;
static shoal_executor *executor;
static shoal_pool *pool;
static shoal_worker *worker;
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

static int echo_node(const shoal_task *task)
{
    shoal_tensor tensor;
    int rc = shoal_task_retain_input(task, 0, &tensor);

    if (rc)
        return rc;
    for (size_t i = 0; !rc && i < task->output_count; i++)
        rc = shoal_task_set_output(task, i, tensor);
    return shoal_tensor_release(tensor) ? SHOAL_ERR_STALE : rc;
}

static int create_pool(void)
{
    shoal_graph *graph;
    int rc;

    assert_ok(shoal_graph_create(NULL, &graph));
    assert_ok(shoal_graph_add_node(
        graph, "echo",
        SHOAL_OPTIONS(node, .inputs = SHOAL_NAMES("x"), .outputs = SHOAL_NAMES("y", "z"))));
    rc = shoal_pool_create(executor, "echo", graph, 2, NULL, &pool);
    shoal_graph_close(graph);
    return rc == SHOAL_ERR_EXISTS ? shoal_pool_open(executor, "echo", &pool) : rc;
}

static void work(void)
{
    const shoal_executor_options *limits =
        SHOAL_OPTIONS(executor, .max_active = 2, .max_queued = 2, .max_workers = 2 * MAX_WORKERS,
                      .max_bindings = 3);

    if ((!executor &&
         CALL(shoal_executor_open(self.domain, EXECUTOR, limits, &executor), MAY_ALLOCATE)) ||
        (!pool && CALL(create_pool(), MAY_ALLOCATE)))
        return;
    if (worker)
        CALL(shoal_worker_serve(worker, 0), MAY_ALLOCATE | MAY(SHOAL_EMPTY));
    else if (!CALL(shoal_worker_open(executor, NULL, &worker), MAY_ALLOCATE))
        CALL(shoal_worker_register(worker, "echo", echo_node, NULL), 0);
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
    const bool graph = pool && one_in(4);
    const shoal_server_options *options =
        SHOAL_OPTIONS(server, .max_batch = 1 + (uint32_t)draw(MOST_BATCH),
                      .max_delay = draw(2) * 20 * MICROSECOND, .function = graph ? NULL : echo,
                      .pool = graph ? pool : NULL, .run_timeout = graph ? MILLISECOND : 0);
    shoal_call *calls[MOST_BATCH];
    size_t count;

    if (!server && CALL(shoal_server_open(registry, "echo", versions[draw(ARRAY_SIZE(versions))],
                                          options, &server),
                        MAY(SHOAL_ERR_LIMIT) | MAY_ALLOCATE))
        return;
    if (one_in(50))
        CALL(shoal_server_unregister(server), 0);
    if (one_in(20)) {
        if (CALL(shoal_server_take(server, 0, MOST_BATCH, calls, &count), allowed))
            count = 0;
        /* It closes with one unanswered, if it has any. */
        for (size_t i = 1; i < count; i++) {
            echo(&calls[i], 1, NULL);
            CALL(shoal_server_reply(server, calls[i]), 0);
        }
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

static void judge(const shoal_prediction *prediction, uint64_t item)
{
    if (prediction->output_count != 2 || (major && prediction->version[0] != major))
        found(ERRORS, 1, "version %s gave %zu outputs", prediction->version,
              prediction->output_count);
    for (size_t i = 0; i < prediction->output_count; i++) {
        if (item_from_tensor(prediction->outputs[i], "a reply") != item)
            found(CORRUPTED, 1, "item %#" PRIx64 " got another's reply", item);
        CALL(shoal_tensor_release(prediction->outputs[i]), 0);
    }
}

static bool collect(struct waiting *each)
{
    shoal_prediction prediction;
    int rc = CALL(shoal_predictor_wait(predictor, each->request, draw_timeout(), &prediction),
                  MAY_WAIT | MAY_LOSE | MAY_ALLOCATE);

    if (!rc)
        judge(&prediction, each->item);
    if (!rc || rc <= SHOAL_ERR_INVALID)
        each->item = 0;
    return !rc;
}

static void predict(void)
{
    uint64_t item = item_mint();
    shoal_prediction prediction;
    shoal_tensor input;

    if (item_to_tensor(item, &input))
        return;
    if (!CALL(shoal_predictor_predict(predictor, &input, 1, draw_timeout(), &prediction),
              MAY(SHOAL_FULL) | MAY_WAIT | MAY_LOSE | MAY_ALLOCATE))
        judge(&prediction, item);
    CALL(shoal_tensor_release(input), 0);
}

static bool open_predictor(void)
{
    const shoal_predictor_options *options = SHOAL_OPTIONS(predictor, .wait_for_server = one_in(2));

    major = one_in(3) ? '1' : 0;
    if (major && one_in(2))
        return !CALL(shoal_predictor_open_model(
                         registry, &(shoal_framework){.name = "echo", .version = versions[0]},
                         "net", NULL, options, &predictor),
                     MAY(SHOAL_ERR_NOT_FOUND) | MAY_ALLOCATE);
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
    } else if (one_in(20)) {
        predict();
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
    CALL(shoal_registry_add_model(
             registry, &(shoal_model){.name = "net", .framework = "echo", .constraint = "1.0.0"}),
         MAY(SHOAL_ERR_EXISTS) | MAY(SHOAL_ERR_NOT_FOUND) | MAY_WAIT);
}

/* Entries come and go under the reader, who must never see a mixture of two. */
static void look_at(const shoal_entry *entry, void *context)
{
    (void)context;
    if (strncmp(entry->canonical, "echo:", 5) != 0 ||
        strcmp(entry->canonical + 5, entry->version) != 0)
        found(CORRUPTED, 1, "the entry %s has the version %s", entry->canonical, entry->version);
}

static void look_around(void)
{
    shoal_entry entry = {.size = sizeof(entry)};

    CALL(shoal_registry_lookup(registry, "echo", versions[0], look_at, NULL),
         MAY(SHOAL_ERR_NOT_FOUND));
    CALL(shoal_registry_list_names(registry, look_at, NULL), 0);
    if (!CALL(shoal_registry_resolve(registry, "echo", NULL, NULL, 0, &entry),
              MAY(SHOAL_ERR_NOT_FOUND)) &&
        !CALL(shoal_registry_describe(registry, entry.id, &entry), MAY(SHOAL_ERR_STALE)))
        look_at(&entry, NULL);
}

static bool step(void)
{
    if (!enter())
        return false;
    if (one_in(100))
        add_manifest();
    if (one_in(20))
        look_around();
    work();
    if (one_in(2))
        serve();
    return call();
}

static void rest(void)
{
    close_predictor();
    close_server();
    CALL_VOID(shoal_registry_close(registry));
    CALL_VOID(shoal_worker_close(worker));
    CALL_VOID(shoal_pool_close(pool));
    CALL_VOID(shoal_executor_close(executor));
    registry = NULL;
    worker = NULL;
    pool = NULL;
    executor = NULL;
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
    delete_object(EXECUTOR);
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
