/* Servers and clients in processes of their own, which take over from each other and die. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/ipc/registry/fixture.h"

#define THREADS 3
#define VERSIONS 12
#define CALLS_A_VERSION 50

static shoal_domain *domain;
static shoal_predictor *predictor;

static struct {
    turn_t turn;
    turn_t answers[VERSIONS + 1]; /* by major version */
    _Atomic bool stop;
} * shared;

static void begin(void **state)
{
    domain = *state;
    shared = shared_memory(sizeof(*shared));
}

/* Serves version `*major` of "m", and keeps the first request for ever. */
static void take_and_hang(void *major)
{
    shoal_server *server = open_server(open_registry(join_test_domain()), "m", major);

    take_one(server, PATIENCE);
    turn_pass(&shared->turn, shared->turn + 1);
    child_park();
}

static pid_t start_hanging(shoal_registry *registry, char *major)
{
    pid_t child = child_start(take_and_hang, major);

    assert_ok(shoal_registry_resolve(registry, "m", major, NULL, PATIENCE, &(shoal_entry){0}));
    return child;
}

static void requests_fail_over_or_are_told(void **state)
{
    shoal_registry *registry = open_registry(*state);
    shoal_request running, queued;
    shoal_prediction prediction;
    shoal_server *backup;
    char words[64];
    pid_t child;

    begin(state);
    child = start_hanging(registry, (char[]){"2"});
    predictor = open_predictor(registry, "m", NULL);
    running = submit(domain, predictor, 1);
    queued = submit(domain, predictor, 2);
    turn_await(&shared->turn, 1);
    child_stop(child);
    (void)snprintf(words, sizeof(words), "pid %d", child);
    assert_error(shoal_predictor_wait(predictor, running, SHOAL_MILLISECONDS(20), &prediction),
                 SHOAL_TIMED_OUT, words);
    child_kill(child);
    assert_error(shoal_predictor_wait(predictor, running, PATIENCE, &prediction),
                 SHOAL_ERR_PEER_DIED, words);

    backup = open_server(registry, "m", "1");
    assert_status(try_wait(predictor, queued), SHOAL_TIMED_OUT);
    answer(domain, backup, take_one(backup, 0), 10);
    assert_int_equal(result_of(predictor, queued), 12);
    shoal_server_close(backup);
    shoal_predictor_close(predictor);
    shoal_registry_close(registry);
    assert_int_equal(stats_of(domain).tensors, 0);
}

static void a_request_that_kills_its_servers_is_given_up(void **state)
{
    const shoal_predictor_options *options =
        SHOAL_OPTIONS(predictor, .max_attempts = 2, .wait_for_server = true);
    shoal_registry *registry = open_registry(*state);
    shoal_request request;
    shoal_server *idle;

    begin(state);
    assert_error(shoal_predictor_open(registry, "m", NULL, NULL, &predictor), SHOAL_ERR_NOT_FOUND,
                 "no server of 'm'");
    assert_ok(shoal_predictor_open(registry, "m", NULL, options, &predictor));
    request = submit(domain, predictor, 1);

    /* One that never began on it does not count. */
    idle = open_server(registry, "m", "1");
    assert_status(try_wait(predictor, request), SHOAL_TIMED_OUT);
    shoal_server_close(idle);
    for (int attempt = 1; attempt <= 2; attempt++) {
        pid_t child;

        assert_status(try_wait(predictor, request), SHOAL_TIMED_OUT);
        child = start_hanging(registry, (char[]){"1"});
        assert_status(try_wait(predictor, request), SHOAL_TIMED_OUT);
        turn_await(&shared->turn, attempt);
        child_kill(child);
        assert_ok(shoal_domain_recover(domain));
    }
    assert_error(try_wait(predictor, request), SHOAL_ERR_PEER_DIED, "max_attempts");
    shoal_predictor_close(predictor);
    shoal_registry_close(registry);
    assert_int_equal(stats_of(domain).tensors, 0);
}

static void answer_and_die(void *unused)
{
    shoal_server *server = open_server(open_registry(domain = join_test_domain()), "m", "1");

    (void)unused;
    answer(domain, server, take_one(server, PATIENCE), 10);
    turn_pass(&shared->turn, 1);
    child_park();
}

static void a_reply_outlives_its_server(void **state)
{
    shoal_registry *registry = open_registry(*state);
    shoal_request request;
    pid_t child;

    begin(state);
    child = child_start(answer_and_die, NULL);
    assert_ok(shoal_registry_resolve(registry, "m", NULL, NULL, PATIENCE, &(shoal_entry){0}));
    predictor = open_predictor(registry, "m", NULL);
    request = submit(domain, predictor, 1);
    turn_await(&shared->turn, 1);
    child_kill(child);
    assert_ok(shoal_domain_recover(domain));
    assert_int_equal(result_of(predictor, request), 11);
    shoal_predictor_close(predictor);
    shoal_registry_close(registry);
}

static void submit_three(void *unused)
{
    (void)unused;
    predictor = open_predictor(open_registry(domain = join_test_domain()), "m", NULL);
    for (int i = 0; i < 3; i++)
        submit(domain, predictor, i);
    turn_pass(&shared->turn, 1);
    child_park();
}

static void a_dead_clients_slots_return(void **state)
{
    shoal_registry *registry;
    shoal_server *server;
    shoal_call *running;
    pid_t child;

    begin(state);
    assert_ok(
        shoal_registry_open(domain, "models", SHOAL_OPTIONS(registry, .requests = 3), &registry));
    server = open_server(registry, "m", "1");
    predictor = open_predictor(registry, "m", NULL);
    child = child_start(submit_three, NULL);
    turn_await(&shared->turn, 1);
    answer(domain, server, take_one(server, 0), 0);
    running = take_one(server, 0);
    child_kill(child);
    submit(domain, predictor, 7); /* finds the table full, and so the death */
    assert_int_equal(number_in(running->inputs[0]), 1);
    answer(domain, server, running, 0);
    submit(domain, predictor, 8);
    submit(domain, predictor, 9);
    assert_int_equal(number_in(take_one(server, 0)->inputs[0]), 7);
    shoal_server_close(server);
    shoal_predictor_close(predictor);
    shoal_registry_close(registry);
    assert_int_equal(stats_of(domain).tensors, 0);
}

static void add_major(shoal_call *const *calls, size_t count, void *major)
{
    for (size_t i = 0; i < count; i++)
        fill_in(domain, calls[i], *(int *)major);
}

static void *serve_to_the_end(void *server)
{
    int rc;

    while (!(rc = shoal_server_serve(server, PATIENCE)))
        continue;
    assert_status(rc, SHOAL_END);
    return NULL;
}

/* Two threads serve, until a higher version is there. */
static void serve_version(void *major)
{
    shoal_registry *registry = open_registry(domain = join_test_domain());
    pthread_t threads[2];
    shoal_server *server;
    char version[16], newer[16];

    (void)snprintf(version, sizeof(version), "%d", *(int *)major);
    (void)snprintf(newer, sizeof(newer), ">=%d", *(int *)major + 1);
    assert_ok(shoal_server_open(registry, "m", version,
                                SHOAL_OPTIONS(server, .max_batch = 2, .max_delay = 20000,
                                              .function = add_major, .context = major),
                                &server));
    for (int i = 0; i < 2; i++)
        assert_that(!pthread_create(&threads[i], NULL, serve_to_the_end, server));
    assert_ok(shoal_registry_resolve(registry, "m", newer, NULL, PATIENCE, &(shoal_entry){0}));
    assert_ok(shoal_server_unregister(server));
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    shoal_server_close(server);
}

static void *call_until_stopped(void *first)
{
    long newest = 0;

    for (uint64_t number = (uintptr_t)first << 32; !shared->stop; number += 100) {
        shoal_tensor input = wrap(domain, number);
        shoal_prediction prediction;
        long major;

        assert_ok(shoal_predictor_predict(predictor, &input, 1, PATIENCE, &prediction));
        major = strtol(prediction.version, NULL, 10);
        assert_that(unwrap(&prediction) == number + major && major >= newest);
        assert_ok(shoal_tensor_release(input));
        newest = major;
        shared->answers[major]++;
    }
    return NULL;
}

static void run_client(void *options)
{
    pthread_t threads[THREADS];

    assert_ok(shoal_predictor_open(open_registry(domain = join_test_domain()), "m", "*", options,
                                   &predictor));
    for (uintptr_t i = 0; i < THREADS; i++)
        assert_that(!pthread_create(&threads[i], NULL, call_until_stopped, (void *)i));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/* Each version is registered under load, and then the one before it retires or is killed. */
static void hand_over(void **state, bool by_killing)
{
    shoal_predictor_options options = {.max_attempts = by_killing ? VERSIONS : 1};
    shoal_registry *registry = open_registry(*state);
    pid_t client = 0, old = 0;
    char version[16];

    begin(state);
    for (int major = 1; major <= VERSIONS; major++) {
        pid_t server;

        (void)snprintf(version, sizeof(version), "%d", major);
        if (old && by_killing)
            child_stop(old); /* with whatever requests it has */
        server = child_start(serve_version, &major);
        assert_ok(
            shoal_registry_resolve(registry, "m", version, NULL, PATIENCE, &(shoal_entry){0}));
        if (!old)
            client = child_start(run_client, &options);
        else if (by_killing)
            child_kill(old);
        else
            child_join(old);
        turn_await(&shared->answers[major], CALLS_A_VERSION);
        old = server;
    }
    shared->stop = true;
    child_join(client);
    child_kill(old);
    assert_ok(shoal_domain_recover(domain));
    assert_int_equal(stats_of(domain).tensors, 0);
    shoal_registry_close(registry);
}

static void a_new_version_takes_over_with_no_failed_request(void **state)
{
    hand_over(state, false);
}

static void killed_servers_fail_no_request(void **state)
{
    hand_over(state, true);
}

static void ignore(int signal)
{
    (void)signal;
}

static void predict_until_interrupted(void *unused)
{
    shoal_prediction prediction;

    (void)unused;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL);
    predictor = open_predictor(open_registry(join_test_domain()), "m", NULL);
    turn_pass(&shared->turn, 1);
    assert_status(shoal_predictor_predict(predictor, NULL, 0, PATIENCE, &prediction),
                  SHOAL_INTERRUPTED);
    turn_pass(&shared->turn, 2);
    child_park();
}

static void a_signal_cancels_a_predict(void **state)
{
    shoal_registry *registry = open_registry(*state);
    shoal_server *server = open_server(registry, "m", "1");
    pid_t child;

    begin(state);
    child = child_start(predict_until_interrupted, NULL);
    turn_await(&shared->turn, 1);
    for (int tries = 0; shared->turn < 2 && tries < 30000; tries++) {
        kill(child, SIGUSR1);
        usleep(1000);
    }
    assert_int_equal(shared->turn, 2);
    assert_status(try_take(server, 0), SHOAL_EMPTY);
    shoal_server_close(server);
    shoal_registry_close(registry);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(requests_fail_over_or_are_told),
        domain_test(a_request_that_kills_its_servers_is_given_up),
        domain_test(a_reply_outlives_its_server),
        domain_test(a_dead_clients_slots_return),
        domain_test(a_new_version_takes_over_with_no_failed_request),
        domain_test(killed_servers_fail_no_request),
        domain_test(a_signal_cancels_a_predict),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
