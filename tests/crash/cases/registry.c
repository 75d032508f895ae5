/* Each step of registering, calling and serving, while the survivor plays the other side. */
#include "tests/crash/props.h"

#define NAME "models"
#define ROOM 2 /* of each of the registry's tables */
#define SUBJECT 7
#define OTHER 20
#define BONUS 100

/* Each process has its own. The request under test carries SUBJECT. */
static shoal_registry *registry;
static shoal_server *server, *backup;
static shoal_predictor *predictor;
static shoal_request request;
static shoal_prediction prediction;
static shoal_tensor input;
static shoal_call *call;
static bool under_way;
static int status;

static void join(struct trial *trial)
{
    status = shoal_registry_open(
        trial->domain, NAME,
        SHOAL_OPTIONS(registry, .servers = ROOM, .requests = ROOM, .manifests = ROOM), &registry);
}

static void enter(struct trial *trial)
{
    server = NULL; /* the victim has inherited the survivor's */
    squatters_warm(trial);
    join(trial);
    assert_ok(status);
    assert_ok(shoal_predictor_open(registry, "m", NULL,
                                   SHOAL_OPTIONS(predictor, .wait_for_server = true), &predictor));
}

static void register_first(struct trial *trial)
{
    (void)trial;
    assert_ok(shoal_server_open(registry, "m", "1", NULL, &server));
}

static void register_backup(void)
{
    if (!backup)
        assert_ok(shoal_server_open(registry, "m", "2", NULL, &backup));
}

static void enter_as_server(struct trial *trial)
{
    enter(trial);
    register_first(trial);
}

static void unregister(struct trial *trial)
{
    (void)trial;
    assert_ok(shoal_server_unregister(server));
}

static void close_server(struct trial *trial)
{
    (void)trial;
    shoal_server_close(server);
    server = NULL;
    call = NULL;
}

static void submit_input(struct trial *trial)
{
    (void)trial;
    assert_ok(shoal_predictor_submit(predictor, &input, 1, 0, &request));
    under_way = true;
}

static void submit(struct trial *trial)
{
    input = stamped_tensor(trial->domain, SMALL, SUBJECT);
    submit_input(trial);
}

static void enter_with_input(struct trial *trial)
{
    enter(trial);
    input = stamped_tensor(trial->domain, SMALL, SUBJECT);
}

static void enter_and_submit(struct trial *trial)
{
    enter(trial);
    submit(trial);
}

static void cancel(struct trial *trial)
{
    (void)trial;
    assert_ok(shoal_predictor_cancel(predictor, request));
    under_way = false;
}

static void poll_request(struct trial *trial)
{
    (void)trial;
    if (!under_way)
        return;
    status = shoal_predictor_wait(predictor, request, 0, &prediction);
    under_way = status == SHOAL_TIMED_OUT;
    if (!under_way)
        assert_ok(status);
}

/* Two outputs, so that a kill can fall between them: a new tensor, and the input. */
static void fill_in(struct trial *trial, shoal_call *each)
{
    each->outputs[0] = stamped_tensor(trial->domain, SMALL, read_tensor(each->inputs[0]) + BONUS);
    each->outputs[1] = each->inputs[0];
    each->output_count = 2;
}

static void accept_outputs(shoal_prediction *result, uint64_t number)
{
    assert_that(result->output_count == 2);
    release_stamped(result->outputs[0], number + BONUS);
    release_stamped(result->outputs[1], number);
    result->output_count = 0;
}

/* The request may have been cancelled. */
static void begin_work(struct trial *trial)
{
    int rc = shoal_server_take(server, 0, 1, &call, &(size_t){0});

    if (rc)
        assert_status(rc, SHOAL_EMPTY);
    else
        fill_in(trial, call);
}

static void reply(struct trial *trial)
{
    (void)trial;
    if (call)
        assert_ok(shoal_server_reply(server, call));
    call = NULL;
}

static void serve_all(struct trial *trial, shoal_server *whom)
{
    shoal_call *each;
    int rc;

    while (!(rc = shoal_server_take(whom, 0, 1, &each, &(size_t){0}))) {
        fill_in(trial, each);
        assert_ok(shoal_server_reply(whom, each));
    }
    assert_that(rc == SHOAL_EMPTY || rc == SHOAL_END);
}

static void serve(struct trial *trial)
{
    serve_all(trial, server);
}

/* Uses `count` slots at once, several times, through a server of the survivor's. */
static void lap_slots(struct trial *trial, int count)
{
    shoal_request requests[ROOM];
    shoal_prediction result;

    register_backup();
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < count; i++) {
            shoal_tensor tensor = stamped_tensor(trial->domain, SMALL, OTHER + i);

            assert_ok(shoal_predictor_submit(predictor, &tensor, 1, 0, &requests[i]));
            assert_ok(shoal_tensor_release(tensor));
        }
        serve_all(trial, backup);
        for (int i = 0; i < count; i++) {
            assert_ok(shoal_predictor_wait(predictor, requests[i], 0, &result));
            accept_outputs(&result, OTHER + i);
        }
    }
}

static void lap(struct trial *trial)
{
    lap_slots(trial, 1);
    squatters_move_in(trial);
}

static void reply_and_lap(struct trial *trial)
{
    reply(trial);
    serve(trial);
    lap(trial);
}

static void poll_and_lap(struct trial *trial)
{
    poll_request(trial);
    lap(trial);
}

static void cancel_and_lap(struct trial *trial)
{
    cancel(trial);
    release_stamped(input, SUBJECT);
    input = (shoal_tensor){{0}};
    lap(trial);
}

static void close_and_lap(struct trial *trial)
{
    close_server(trial);
    lap(trial);
}

static void submit_and_lap(struct trial *trial)
{
    submit(trial);
    lap(trial);
}

/* The old server has its last look, and stays open. */
static void hand_over(struct trial *trial)
{
    register_backup();
    unregister(trial);
    serve(trial);
}

static void leave(struct trial *trial)
{
    close_server(trial);
    shoal_server_close(backup);
    shoal_predictor_close(predictor);
    shoal_registry_close(registry);
    if (prediction.output_count)
        accept_outputs(&prediction, SUBJECT);
    if (input.opaque[0])
        release_stamped(input, SUBJECT);
}

/* The request has been answered, or waits for a server that will still look at it. */
static void leave_unless_stranded(struct trial *trial)
{
    shoal_entry entry = {.size = sizeof(entry)};

    poll_request(trial);
    if (under_way) {
        assert_ok(shoal_registry_resolve(registry, "m", NULL, NULL, 0, &entry));
        assert_that(entry.load == 1);
    }
    leave(trial);
}

/*
 * The survivor's request gets its answer, and all the room is free again. 1 if the answer came from
 * the first server.
 */
static int settle(struct trial *trial)
{
    int first = 0;

    squatters_move_in(trial);
    reply(trial);
    close_server(trial);
    register_backup();
    poll_request(trial);
    serve_all(trial, backup);
    poll_request(trial);
    assert_that(!under_way);
    if (prediction.output_count)
        first = prediction.version[0] == '1';
    lap_slots(trial, ROOM);
    register_first(trial);
    leave(trial);
    squatters_move_out(trial);
    return first;
}

static void delete_registry(struct trial *trial)
{
    assert_ok(shoal_domain_delete(trial->domain, NAME));
}

static void race_to_create(struct trial *trial)
{
    join(trial);
    crash_got_lock(trial, status);
}

static int exists(struct trial *trial)
{
    shoal_registry *found = NULL;
    int rc = shoal_registry_open(trial->domain, NAME, SHOAL_OPTIONS(registry, .mode = SHOAL_JOIN),
                                 &found);

    shoal_registry_close(found);
    shoal_registry_close(registry);
    enter(trial);
    settle(trial);
    return !rc;
}

static int add_framework(const char *name)
{
    return shoal_registry_add_framework(registry, &(shoal_framework){.name = name, .version = "1"});
}

static void add_first(struct trial *trial)
{
    (void)trial;
    assert_ok(add_framework("a long name for the first"));
}

static void add_second(struct trial *trial)
{
    crash_got_lock(trial, add_framework("second"));
}

static int has_first(struct trial *trial)
{
    shoal_framework found = {.size = sizeof(found)};
    int second = add_framework("second"), first = add_framework("a long name for the first");

    assert_that(!second || second == SHOAL_ERR_EXISTS);
    assert_that(!first || first == SHOAL_ERR_EXISTS);
    assert_ok(shoal_registry_find_framework(registry, "second", "1", &found));
    assert_ok(shoal_registry_find_framework(registry, "a long name for the first", "1", &found));
    settle(trial);
    return first == SHOAL_ERR_EXISTS;
}

static int add_model(void)
{
    return shoal_registry_add_model(
        registry, &(shoal_model){.name = "net", .framework = "second", .constraint = "^1"});
}

static void enter_with_framework(struct trial *trial)
{
    enter(trial);
    assert_ok(add_framework("second"));
}

static void add_own_model(struct trial *trial)
{
    (void)trial;
    assert_ok(add_model());
}

static int has_model(struct trial *trial)
{
    shoal_model found = {.size = sizeof(found)};
    int rc = add_model();

    assert_that(!rc || rc == SHOAL_ERR_EXISTS);
    assert_ok(shoal_registry_find_model(
        registry, &(shoal_framework){.name = "second", .version = "1"}, "net", NULL, &found));
    assert_that(!strcmp(found.canonical, "second:1/net:latest") && !strcmp(found.constraint, "^1"));
    settle(trial);
    return rc == SHOAL_ERR_EXISTS;
}

/* It has given its outputs already, which must not leak. */
static void refuse_batch(shoal_call *const *calls, size_t count, void *trial)
{
    for (size_t i = 0; i < count; i++) {
        fill_in(trial, calls[i]);
        shoal_call_fail(calls[i], SHOAL_ERR_CORRUPT, "on purpose");
    }
}

static void enter_to_refuse(struct trial *trial)
{
    enter(trial);
    assert_ok(shoal_server_open(registry, "m", "1",
                                SHOAL_OPTIONS(server, .function = refuse_batch, .context = trial),
                                &server));
}

static void serve_batch(struct trial *trial)
{
    (void)trial;
    assert_ok(shoal_server_serve(server, 0));
}

/* 1 if the failure has arrived, whole. Otherwise the request fails over. */
static int is_refused(struct trial *trial)
{
    int rc = shoal_predictor_wait(predictor, request, 0, &prediction);

    if (!(under_way = rc == SHOAL_TIMED_OUT))
        assert_error(rc, SHOAL_ERR_CORRUPT, "on purpose");
    settle(trial);
    return rc == SHOAL_ERR_CORRUPT;
}

/* Leaves an entry, a request that it has answered, and one that it is working on. */
static void call_oneself(struct trial *trial)
{
    join(trial);
    register_first(trial);
    assert_ok(shoal_predictor_open(registry, "m", NULL, NULL, &predictor));
    submit(trial);
    serve(trial);
    submit(trial);
    begin_work(trial);
}

static void leave_a_corpse(struct trial *trial)
{
    crash_dismiss(crash_invite(trial, call_oneself, NULL));
}

static void recover(struct trial *trial)
{
    assert_ok(shoal_domain_recover(trial->domain));
}

static void recover_and_lap(struct trial *trial)
{
    crash_got_lock(trial, shoal_domain_recover(trial->domain));
    lap_slots(trial, ROOM);
    submit(trial);
    serve_all(trial, backup);
}

static void begin_and_close(struct trial *trial)
{
    begin_work(trial);
    close_server(trial);
    register_backup();
}

static void work_and_reply(struct trial *trial)
{
    begin_work(trial);
    reply(trial);
}

static void work_and_close(struct trial *trial)
{
    begin_work(trial);
    close_server(trial);
}

static void unregister_and_close(struct trial *trial)
{
    unregister(trial);
    close_server(trial);
}

static void add_with_outcome(const char *name, struct crash_case subject)
{
    subject.verdict = subject.verdict ? subject.verdict : settle;
    subject.clean_up = delete_registry;
    crash_add(&subject, "registry/%s", name);
}

static void add(const char *name, crash_hook *set_up, struct crash_script victim, crash_hook *stage,
                crash_hook *meanwhile)
{
    add_with_outcome(name, (struct crash_case){.set_up = set_up,
                                               .victim = victim,
                                               .stage = stage,
                                               .meanwhile = meanwhile,
                                               .no_outcome = true});
}

#define SCRIPT(...) ((struct crash_script){__VA_ARGS__})

static void add_client_cases(void)
{
    const struct crash_script cancels = {enter_and_submit, cancel, leave};

    add("submit", enter_as_server, SCRIPT(enter_with_input, submit_input, leave), NULL,
        reply_and_lap);
    add("submit-beside-hand-over", enter_as_server,
        SCRIPT(enter_with_input, submit_input, leave_unless_stranded), NULL, hand_over);
    add("collect", enter_as_server, SCRIPT(enter_and_submit, poll_request, leave), serve, lap);
    add("fail-over", enter_as_server, SCRIPT(enter_and_submit, poll_request, leave),
        begin_and_close, lap);
    add("cancel-queued", enter_as_server, cancels, NULL, reply_and_lap);
    add("cancel-beside-reply", enter_as_server, cancels, begin_work, reply_and_lap);
    add("cancel-beside-close", enter_as_server, cancels, begin_work, close_and_lap);
    add("cancel-done", enter_as_server, cancels, serve, lap);
}

static void add_server_cases(void)
{
    const struct crash_script serves = {enter_as_server, work_and_reply, leave};

    add("register", enter, SCRIPT(enter, register_first, leave), NULL, submit_and_lap);
    add("unregister", enter, SCRIPT(enter_as_server, unregister_and_close, leave), NULL,
        submit_and_lap);
    add_with_outcome("serve", (struct crash_case){.set_up = enter,
                                                  .victim = serves,
                                                  .stage = submit,
                                                  .meanwhile = poll_and_lap});
    add("serve-beside-cancel", enter, serves, submit, cancel_and_lap);
    add("close-beside-cancel", enter, SCRIPT(enter_as_server, work_and_close, leave), submit,
        cancel_and_lap);
}

CRASH_CASES
{
    add_with_outcome("create", (struct crash_case){.set_up = squatters_warm,
                                                   .victim = {squatters_warm, join, leave},
                                                   .meanwhile = race_to_create,
                                                   .verdict = exists});
    add_with_outcome("add-manifest", (struct crash_case){.set_up = enter,
                                                         .victim = {enter, add_first, leave},
                                                         .meanwhile = add_second,
                                                         .verdict = has_first});
    add_with_outcome("add-model", (struct crash_case){.set_up = enter_with_framework,
                                                      .victim = {enter, add_own_model, leave},
                                                      .meanwhile = lap,
                                                      .verdict = has_model});
    add_with_outcome("refuse", (struct crash_case){.set_up = enter,
                                                   .victim = {enter_to_refuse, serve_batch, leave},
                                                   .stage = submit,
                                                   .meanwhile = lap,
                                                   .verdict = is_refused});
    add("recover", enter, SCRIPT(NULL, recover, NULL), leave_a_corpse, recover_and_lap);
    add_client_cases();
    add_server_cases();
}
