/* Entries and manifests. The cases follow the behaviour of dlframework's predictor registry. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "ipc/registry/layout.h"
#include "tests/ipc/registry/fixture.h"

#define FRAMEWORK(...) (&(shoal_framework){.size = sizeof(shoal_framework), .name = __VA_ARGS__})
#define MODEL(...) (&(shoal_model){.size = sizeof(shoal_model), .name = __VA_ARGS__})

struct seen {
    size_t count;
    shoal_entry entries[8];
    char names[256];
};

static void note_name(struct seen *seen, const char *name)
{
    size_t used = strlen(seen->names);

    (void)snprintf(seen->names + used, sizeof(seen->names) - used, "%s%s", used ? " " : "", name);
}

static void note_entry(const shoal_entry *entry, void *context)
{
    struct seen *seen = context;

    seen->entries[seen->count++] = *entry;
    note_name(seen, entry->canonical);
}

static void note_framework(const shoal_framework *framework, void *seen)
{
    note_name(seen, framework->canonical);
}

static void note_model(const shoal_model *model, void *seen)
{
    note_name(seen, model->canonical);
}

static void close_all(shoal_registry *registry, shoal_server **servers, size_t count)
{
    shoal_registry_close(registry);
    while (count--)
        shoal_server_close(servers[count]);
}

static void lookup_is_exact_and_in_order_of_insertion(void **state)
{
    shoal_registry *registry = open_registry(*state);
    shoal_server *early = open_server(registry, "other", "1"), *servers[3];
    struct seen seen = {0}, names = {0};

    servers[0] = open_server(registry, "TensorFlow", "1.14");
    servers[1] = open_server(registry, "tensorflow", "1.14");
    shoal_server_close(early); /* so that the newest has the first place in the table */
    servers[2] = open_server(registry, "tensorflow", "1.14");

    assert_ok(shoal_registry_lookup(registry, "TENSORFLOW", "1.14", note_entry, &seen));
    assert_int_equal(seen.count, 3);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(seen.entries[i].id, shoal_server_id(servers[i]));
    assert_string_equal(seen.entries[0].name, "TensorFlow");
    assert_string_equal(seen.entries[0].version, "1.14");
    assert_string_equal(seen.entries[0].modality, SHOAL_MODALITY_GENERAL);
    assert_int_equal(seen.entries[0].owner, shoal_domain_self(*state));
    assert_int_equal(seen.entries[0].pid, getpid());
    assert_int_equal(seen.entries[0].max_batch, 1);

    assert_ok(shoal_registry_list_names(registry, note_entry, &names));
    assert_string_equal(names.names, "tensorflow:1.14");
    assert_string_equal(names.entries[0].name, "TensorFlow");
    assert_error(shoal_registry_lookup(registry, "tensorflow", "1.14.0", note_entry, &seen),
                 SHOAL_ERR_NOT_FOUND, "tensorflow:1.14.0");
    assert_status(shoal_registry_lookup(registry, "tensorflow", "latest", note_entry, &seen),
                  SHOAL_ERR_NOT_FOUND);
    assert_status(shoal_registry_lookup(registry, "", "1", note_entry, &seen), SHOAL_ERR_INVALID);
    assert_status(shoal_server_open(registry, "", "1", NULL, &early), SHOAL_ERR_INVALID);
    close_all(registry, servers, 3);
}

static void listings_are_sorted(void **state)
{
    shoal_registry *registry = open_registry(*state);
    shoal_server *servers[] = {open_server(registry, "b", "1"), open_server(registry, "C", NULL),
                               open_server(registry, "a", "2"), open_server(registry, "B", "1")};
    struct seen all = {0}, names = {0};

    assert_ok(shoal_registry_list(registry, note_entry, &all));
    assert_string_equal(all.names, "a:2 b:1 b:1 c:latest");
    assert_ok(shoal_registry_list_names(registry, note_entry, &names));
    assert_string_equal(names.names, "a:2 b:1 c:latest");
    close_all(registry, servers, ARRAY_SIZE(servers));
}

static const char *resolved(shoal_registry *registry, const char *name, const char *constraint,
                            const char *modality)
{
    static shoal_entry entry = {.size = sizeof(entry)};

    assert_ok(shoal_registry_resolve(registry, name, constraint, modality, 0, &entry));
    return entry.version;
}

static void resolve_gives_the_highest_match_of_that_name(void **state)
{
    static const char *const versions[] = {"1.1.4", "1.10.0", "1.1.0", "2.0.0-RC1", "nightly", ""};
    shoal_registry *registry = open_registry(*state);
    shoal_entry entry = {.size = sizeof(entry)};
    shoal_server *servers[9];

    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        servers[i] = open_server(registry, "Tensor Flow", versions[i]);
    servers[6] = open_server(registry, "mxnet", "9");
    servers[7] = open_server(registry, "plain", NULL);
    assert_ok(shoal_server_open(registry, "tensor-flow", "1.0",
                                SHOAL_OPTIONS(server, .modality = "speech"), &servers[8]));

    assert_string_equal(resolved(registry, "tensor_flow", "~1.1.x", NULL), "1.1.4");
    assert_string_equal(resolved(registry, "tensor_flow", "latest", NULL), "1.10.0");
    assert_string_equal(resolved(registry, "tensor_flow", NULL, NULL), "1.10.0");
    assert_string_equal(resolved(registry, "tensor_flow", ">=1.0.0-0", NULL), "2.0.0-RC1");
    assert_string_equal(resolved(registry, "tensor_flow", NULL, "speech"), "1.0");
    assert_string_equal(resolved(registry, "plain", NULL, NULL), "latest");
    assert_error(shoal_registry_resolve(registry, "tensor_flow", ">=9", NULL, 0, &entry),
                 SHOAL_ERR_NOT_FOUND, "'tensor_flow' that matches '>=9'; it has 1.1.4 (general)");
    assert_error(shoal_registry_resolve(registry, "mxnet", NULL, "speech", 0, &entry),
                 SHOAL_ERR_NOT_FOUND, "modality speech");
    assert_error(shoal_registry_resolve(registry, "mxnet", ">>1", NULL, 0, &entry),
                 SHOAL_ERR_INVALID, "'mxnet': '>>1' is not");
    assert_status(shoal_registry_resolve(registry, "mxnet", "", NULL, 0, &entry),
                  SHOAL_ERR_INVALID);
    assert_error(shoal_registry_resolve(registry, "absent", NULL, NULL, 1000, &entry),
                 SHOAL_TIMED_OUT, "'absent'");
    close_all(registry, servers, ARRAY_SIZE(servers));
}

static void an_id_outlives_nothing(void **state)
{
    shoal_registry *registry = open_registry(*state);
    shoal_server *server = open_server(registry, "m", "1");
    shoal_entry_id id = shoal_server_id(server);
    shoal_entry entry = {.size = sizeof(entry)};
    shoal_predictor *pinned;
    shoal_request request;

    assert_ok(shoal_registry_describe(registry, id, &entry));
    assert_string_equal(entry.canonical, "m:1");
    assert_ok(
        shoal_predictor_open(registry, "m", NULL, SHOAL_OPTIONS(predictor, .entry = id), &pinned));
    shoal_server_close(server);
    server = open_server(registry, "m", "1");
    assert_error(shoal_registry_describe(registry, id, &entry), SHOAL_ERR_STALE, "no entry");
    assert_status(shoal_registry_describe(registry, 0, &entry), SHOAL_ERR_STALE);
    assert_status(shoal_registry_describe(registry, UINT64_MAX, &entry), SHOAL_ERR_STALE);
    assert_status(shoal_predictor_submit(pinned, NULL, 0, 0, &request), SHOAL_ERR_STALE);
    shoal_predictor_close(pinned);
    assert_status(shoal_predictor_open(registry, "m", NULL,
                                       SHOAL_OPTIONS(predictor, .entry = UINT64_MAX), &pinned),
                  SHOAL_ERR_STALE);
    close_all(registry, &server, 1);
}

static void register_when_told(void *turn)
{
    shoal_registry *registry = open_registry(join_test_domain());

    turn_await(turn, 1);
    open_server(registry, "m", "2");
    child_park();
}

static void await_server(void *unused)
{
    shoal_entry entry = {.size = sizeof(entry)};

    (void)unused;
    assert_ok(shoal_registry_resolve(open_registry(join_test_domain()), "m", "2", NULL, PATIENCE,
                                     &entry));
}

static void a_server_is_awaited_and_vanishes_with_its_process(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    shoal_registry *registry;
    shoal_server *servers[2], *extra;
    pid_t owner, waiter;

    assert_ok(
        shoal_registry_open(*state, "models", SHOAL_OPTIONS(registry, .servers = 2), &registry));
    servers[0] = open_server(registry, "m", "1");
    owner = child_start(register_when_told, turn);
    waiter = child_start(await_server, NULL);
    child_await_sleep(waiter);
    turn_pass(turn, 1);
    child_join(waiter);
    assert_string_equal(resolved(registry, "m", NULL, NULL), "2");
    assert_error(shoal_server_open(registry, "m", "3", NULL, &extra), SHOAL_ERR_LIMIT,
                 "limit of 2 servers");
    child_kill(owner);
    assert_string_equal(resolved(registry, "m", NULL, NULL), "1");

    owner = child_start(register_when_told, turn);
    child_join(child_start(await_server, NULL));
    child_kill(owner);
    servers[1] = open_server(registry, "m", "3"); /* in the place of one not yet found dead */
    close_all(registry, servers, 2);
}

static void add_tensorflows(shoal_registry *registry)
{
    static const char *const versions[] = {"1.2.0", "1.1.4", "1.1.0", "nightly"};

    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        assert_ok(shoal_registry_add_framework(registry, FRAMEWORK("TensorFlow", versions[i])));
    assert_ok(shoal_registry_add_framework(registry, FRAMEWORK("MXNet", "1.1.9")));
    assert_ok(shoal_registry_add_model(registry, MODEL("Inception", "3.0", "tensorflow", "~1.1.x",
                                                       SHOAL_MODALITY_IMAGE_CLASSIFICATION)));
}

static void manifests_are_unique_and_resolved(void **state)
{
    shoal_registry *registry = open_registry(*state);
    shoal_framework framework = {.size = sizeof(framework)};
    struct seen frameworks = {0}, models = {0};

    add_tensorflows(registry);
    assert_error(shoal_registry_add_framework(registry, FRAMEWORK("tensorflow", "1.1.4")),
                 SHOAL_ERR_EXISTS, "tensorflow:1.1.4");
    assert_status(shoal_registry_add_framework(registry, FRAMEWORK("", "1")), SHOAL_ERR_INVALID);
    assert_status(shoal_registry_add_framework(registry, NULL), SHOAL_ERR_INVALID);
    assert_ok(shoal_registry_find_framework(registry, "mxnet", "1.1.9", &framework));
    assert_string_equal(framework.name, "MXNet");
    assert_status(shoal_registry_find_framework(registry, "mxnet", NULL, &framework),
                  SHOAL_ERR_NOT_FOUND);

    assert_ok(shoal_registry_add_model(registry, MODEL("Alex Net", .framework = "TensorFlow")));
    assert_error(
        shoal_registry_add_model(registry, MODEL("inception", "3.0", "tensorflow", "<1.2")),
        SHOAL_ERR_EXISTS, "tensorflow:1.1.4/inception:3.0");
    assert_error(shoal_registry_add_model(registry, MODEL("vgg", "1", "tensorflow", "^2")),
                 SHOAL_ERR_NOT_FOUND, "'vgg' needs framework 'tensorflow' at '^2'");
    assert_error(shoal_registry_add_model(registry, MODEL("vgg", "big", "tensorflow")),
                 SHOAL_ERR_INVALID, "'vgg': 'big' is not a version");
    assert_error(shoal_registry_add_model(registry, MODEL("vgg", "1", "tensorflow", "1 2")),
                 SHOAL_ERR_INVALID, "'vgg': '1 2' is not a version constraint");
    assert_error(shoal_registry_add_model(registry, MODEL("vgg")), SHOAL_ERR_INVALID, "framework");

    assert_ok(shoal_registry_list_frameworks(registry, note_framework, &frameworks));
    assert_string_equal(frameworks.names, "mxnet:1.1.9 tensorflow:1.1.0 tensorflow:1.1.4 "
                                          "tensorflow:1.2.0 tensorflow:nightly");
    assert_ok(shoal_registry_list_models(registry, note_model, &models));
    assert_string_equal(models.names,
                        "tensorflow:1.1.4/inception:3.0 tensorflow:1.2.0/alex_net:latest");
    shoal_registry_close(registry);
}

static void a_model_is_found_through_a_framework_that_can_run_it(void **state)
{
    static const struct {
        const char *framework, *version, *model;
        int status;
        const char *words;
    } refused[] = {
        {"tensorflow", "nightly", "inception", SHOAL_ERR_INVALID, "'nightly' is not a version"},
        {"tensorflow", "1.1.4", "vgg", SHOAL_ERR_NOT_FOUND, "model 'vgg:3.0'"},
        {"tensorflow", "1.2.0", "inception", SHOAL_ERR_NOT_FOUND, "needs 'tensorflow' at '~1.1.x'"},
        {"mxnet", "1.1.9", "inception", SHOAL_ERR_NOT_FOUND, "not 'mxnet:1.1.9'"},
    };
    shoal_registry *registry = open_registry(*state);
    shoal_model model = {.size = sizeof(model)};

    add_tensorflows(registry);
    assert_ok(shoal_registry_find_model(registry, FRAMEWORK("tensorflow", "1.1.0"), "INCEPTION",
                                        "3.0", &model));
    assert_string_equal(model.canonical, "tensorflow:1.1.4/inception:3.0");
    assert_string_equal(model.modality, SHOAL_MODALITY_IMAGE_CLASSIFICATION);
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
        assert_error(shoal_registry_find_model(registry,
                                               FRAMEWORK(refused[i].framework, refused[i].version),
                                               refused[i].model, "3.0", &model),
                     refused[i].status, refused[i].words);
    shoal_registry_close(registry);
}

static void a_model_goes_to_the_server_of_its_modality(void **state)
{
    const shoal_server_options *classifies =
        SHOAL_OPTIONS(server, .modality = SHOAL_MODALITY_IMAGE_CLASSIFICATION);
    const shoal_framework *framework = FRAMEWORK("tensorflow", "1.1.0");
    shoal_registry *registry = open_registry(*state);
    shoal_server *servers[3] = {open_server(registry, "tensorflow", "1.1.0")};
    shoal_predictor *predictor;
    shoal_request request;
    shoal_call *call;

    assert_error(
        shoal_predictor_open_model(registry, framework, "inception", "3.0", NULL, &predictor),
        SHOAL_ERR_NOT_FOUND, "framework 'tensorflow:1.1.0'");
    add_tensorflows(registry);
    assert_error(shoal_predictor_open_model(registry, framework, "vgg", NULL, NULL, &predictor),
                 SHOAL_ERR_NOT_FOUND, "model 'vgg:latest'");
    assert_ok(shoal_server_open(registry, "tensorflow", "1.1.4", classifies, &servers[1]));
    assert_error(
        shoal_predictor_open_model(registry, framework, "inception", "3.0", NULL, &predictor),
        SHOAL_ERR_NOT_FOUND, "modality image_classification");

    assert_ok(shoal_server_open(registry, "TensorFlow", "1.1.0", classifies, &servers[2]));
    assert_ok(
        shoal_predictor_open_model(registry, framework, "inception", "3.0", NULL, &predictor));
    request = submit(*state, predictor, 1);
    call = take_one(servers[2], 0);
    assert_string_equal(call->model->name, "Inception");
    answer(*state, servers[2], call, 10);
    assert_int_equal(result_of(predictor, request), 11);
    shoal_predictor_close(predictor);
    close_all(registry, servers, 3);
}

static void limits_are_stated(void **state)
{
    shoal_registry *registry, *other;
    shoal_server *server;

    assert_error(
        shoal_registry_open(*state, "r", SHOAL_OPTIONS(registry, .requests = 16385), &other),
        SHOAL_ERR_LIMIT, "16384");
    assert_ok(shoal_registry_open(*state, "r", SHOAL_OPTIONS(registry, .manifests = 1), &registry));
    assert_error(shoal_registry_open(*state, "r", SHOAL_OPTIONS(registry, .servers = 3), &other),
                 SHOAL_ERR_MISMATCH, "servers 128, not 3");
    assert_ok(shoal_registry_add_framework(registry, FRAMEWORK("a")));
    assert_error(shoal_registry_add_framework(registry, FRAMEWORK("b")), SHOAL_ERR_LIMIT,
                 "limit of 1 manifests");
    assert_error(shoal_server_open(registry, "m", "1",
                                   SHOAL_OPTIONS(server, .max_batch = SHOAL_MAX_PREDICT_BATCH + 1),
                                   &server),
                 SHOAL_ERR_LIMIT, "256");
    shoal_registry_close(registry);
}

static void expect_damage(shoal_domain *domain, _Atomic uint64_t *word, uint64_t damaged)
{
    uint64_t sound = atomic_exchange(word, damaged);

    assert_status(shoal_domain_check(domain, NULL, NULL), SHOAL_ERR_CORRUPT);
    atomic_store(word, sound);
    assert_invariants(domain);
}

static void the_checker_finds_damage(void **state)
{
    shoal_registry *registry = open_registry(*state);
    shoal_peer self = shoal_domain_self(*state), nobody = self + 7;

    expect_damage(*state, &registry->entries[3].state, entry_state(1, nobody, ENTRY_DRAINING));
    expect_damage(*state, &registry->entries[3].state, entry_state(1, self, ENTRY_LIVE));
    expect_damage(*state, &registry->slots[5].state, slot_next(0, nobody, SLOT_QUEUED));
    expect_damage(*state, &registry->slots[5].target, 5000);
    registry->header->manifest_count = 1;
    assert_status(shoal_domain_check(*state, NULL, NULL), SHOAL_ERR_CORRUPT);
    registry->header->manifest_count = 0;
    shoal_registry_close(registry);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(lookup_is_exact_and_in_order_of_insertion),
        domain_test(listings_are_sorted),
        domain_test(resolve_gives_the_highest_match_of_that_name),
        domain_test(an_id_outlives_nothing),
        domain_test(a_server_is_awaited_and_vanishes_with_its_process),
        domain_test(manifests_are_unique_and_resolved),
        domain_test(a_model_is_found_through_a_framework_that_can_run_it),
        domain_test(a_model_goes_to_the_server_of_its_modality),
        domain_test(limits_are_stated),
        domain_test(the_checker_finds_damage),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
