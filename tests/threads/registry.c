/* Threads that share a predictor and a server, while others of the same version come and go. */
#include "tests/threads/threads.h"

#define CLIENTS 3
#define SERVERS 2
#define CALLS 1500

static shoal_registry *registry;
static shoal_predictor *predictor;
static shoal_server *steady;
static _Atomic uint64_t finished;

static void add_one(shoal_call *const *calls, size_t count, void *domain)
{
    for (size_t i = 0; i < count; i++) {
        const uint64_t *input = shoal_tensor_data(calls[i]->inputs[0]);

        if (*input % 7)
            calls[i]->outputs[calls[i]->output_count++] = tensor_saying(domain, *input + 1);
        else
            shoal_call_fail(calls[i], SHOAL_ERR_SHAPE, "a multiple of seven");
    }
}

static shoal_server *open_server(shoal_domain *domain)
{
    shoal_server *server;

    assert_ok(shoal_server_open(
        registry, "m", "1",
        SHOAL_OPTIONS(server, .max_batch = 2, .function = add_one, .context = domain), &server));
    return server;
}

static void ask(struct thread *thread, uint64_t number)
{
    shoal_prediction prediction;
    shoal_request request;
    shoal_tensor input;
    int rc;

    assert_ok(shoal_tensor_alloc(thread->domain, SHOAL_UINT64, 0, NULL, NULL, &input));
    *(uint64_t *)shoal_tensor_data(input) = number;
    if (one_in(thread, 8)) {
        assert_ok(shoal_predictor_submit(predictor, &input, 1, PATIENCE, &request));
        assert_ok(shoal_predictor_cancel(predictor, request));
    }
    rc = shoal_predictor_predict(predictor, &input, 1, PATIENCE, &prediction);
    assert_status(rc, number % 7 ? SHOAL_OK : SHOAL_ERR_SHAPE);
    assert_that(rc || consume_tensor(prediction.outputs[0]) == number + 1);
    assert_ok(shoal_tensor_release(input));
}

static void come_and_go(struct thread *thread)
{
    shoal_server *server = open_server(thread->domain);
    shoal_call *call;

    shoal_server_serve(server, SHOAL_MILLISECONDS(1));
    if (one_in(thread, 2))
        assert_ok(shoal_server_unregister(server));
    shoal_server_take(server, 0, 1, &call, &(size_t){0});
    shoal_server_close(server);
}

static void play(struct thread *thread)
{
    if (thread->index < CLIENTS) {
        for (uint64_t i = 0; i < CALLS; i++)
            ask(thread, i * CLIENTS + thread->index);
        if (count_up(&finished, 1) == CLIENTS - 1)
            assert_ok(shoal_server_unregister(steady));
    } else if (thread->index < CLIENTS + SERVERS) {
        int rc;

        while ((rc = shoal_server_serve(steady, PATIENCE)) != SHOAL_END)
            assert_ok(rc);
    } else {
        while (load_relaxed(&finished) < CLIENTS)
            come_and_go(thread);
    }
}

static void every_caller_gets_its_own_answer(void **state)
{
    assert_ok(shoal_registry_open(*state, "models",
                                  SHOAL_OPTIONS(registry, .requests = 3, .wait = SHOAL_WAIT_SLEEP),
                                  &registry));
    steady = open_server(*state);
    assert_ok(shoal_predictor_open(
        registry, "m", "1", SHOAL_OPTIONS(predictor, .max_attempts = UINT32_MAX), &predictor));
    run_threads(*state, CLIENTS + SERVERS + 1, play);
    shoal_predictor_close(predictor);
    shoal_server_close(steady);
    shoal_registry_close(registry);
    assert_int_equal(stats_of(*state).tensors, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {domain_test(every_caller_gets_its_own_answer)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
