/* Requests and replies, with the client and the server taking turns in one process. */
#include "shm/base/clock.h"
#include "tests/ipc/registry/fixture.h"
#include "tests/support/allocations.h"

#define REQUESTS 70 /* more than one word of a bitmap */

static shoal_domain *domain;
static shoal_registry *registry;
static shoal_server *server;
static shoal_predictor *predictor;

static int set_up(void **state)
{
    domain_setup(state);
    domain = *state;
    assert_ok(shoal_registry_open(domain, "models", SHOAL_OPTIONS(registry, .requests = REQUESTS),
                                  &registry));
    server = open_server(registry, "m", "1.0");
    predictor = open_predictor(registry, "m", NULL);
    return 0;
}

static int tear_down(void **state)
{
    shoal_registry_close(registry);
    shoal_predictor_close(predictor);
    shoal_server_close(server);
    assert_int_equal(stats_of(domain).tensors, 0);
    return domain_teardown(state);
}

static void replace_server(const shoal_server_options *options)
{
    shoal_server_close(server);
    assert_ok(shoal_server_open(registry, "m", "1.0", options, &server));
}

/* Also leaves that many requests under way. */
static void assert_all_slots_are_free(void)
{
    shoal_request request;

    for (int i = 0; i < REQUESTS; i++)
        assert_ok(shoal_predictor_submit(predictor, NULL, 0, 0, &request));
    assert_status(shoal_predictor_submit(predictor, NULL, 0, 0, &request), SHOAL_FULL);
}

static void tensors_pass_without_a_copy(void **state)
{
    shoal_tensor inputs[SHOAL_MAX_PREDICT_TENSORS + 1];
    shoal_prediction prediction;
    shoal_request request;
    shoal_call *call;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(inputs); i++)
        inputs[i] = wrap(domain, i);
    assert_error(shoal_predictor_submit(predictor, inputs, ARRAY_SIZE(inputs), 0, &request),
                 SHOAL_ERR_LIMIT, "at most 16 inputs");
    assert_ok(shoal_predictor_submit(predictor, inputs, SHOAL_MAX_PREDICT_TENSORS, 0, &request));
    assert_status(try_wait(predictor, request), SHOAL_TIMED_OUT);
    call = take_one(server, 0);
    assert_null(call->model);
    for (size_t i = call->input_count; i--;)
        call->outputs[call->output_count++] = call->inputs[i];
    assert_ok(shoal_server_reply(server, call));
    assert_status(shoal_server_reply(server, call), SHOAL_ERR_STALE);
    assert_status(shoal_server_reply(server, &(shoal_call){0}), SHOAL_ERR_INVALID);

    assert_ok(shoal_predictor_wait(predictor, request, 0, &prediction));
    assert_int_equal(prediction.entry, shoal_server_id(server));
    assert_string_equal(prediction.version, "1.0");
    assert_int_equal(prediction.output_count, SHOAL_MAX_PREDICT_TENSORS);
    for (size_t i = 0; i < SHOAL_MAX_PREDICT_TENSORS; i++) {
        assert_ptr_equal(shoal_tensor_data(prediction.outputs[i]),
                         shoal_tensor_data(inputs[15 - i]));
        assert_ok(shoal_tensor_release(prediction.outputs[i]));
    }
    for (size_t i = 0; i < ARRAY_SIZE(inputs); i++)
        assert_ok(shoal_tensor_release(inputs[i]));
    assert_error(shoal_predictor_submit(predictor, inputs, 1, 0, &request), SHOAL_ERR_STALE,
                 "'m': input 0");
}

static void a_request_ends_once(void **state)
{
    shoal_predictor *other = open_predictor(registry, "m", NULL);
    shoal_request request = submit(domain, predictor, 1), next;

    (void)state;
    assert_status(try_wait(other, request), SHOAL_ERR_STALE);
    assert_status(try_wait(predictor, (shoal_request){{0}}), SHOAL_ERR_STALE);
    assert_status(try_wait(predictor, (shoal_request){{1, 99999}}), SHOAL_ERR_STALE);
    answer(domain, server, take_one(server, 0), 10);
    assert_int_equal(result_of(predictor, request), 11);
    next = submit(domain, predictor, 2);
    assert_error(try_wait(predictor, request), SHOAL_ERR_STALE, "has ended");
    assert_status(shoal_predictor_cancel(predictor, request), SHOAL_ERR_STALE);
    assert_ok(shoal_predictor_cancel(predictor, next));
    shoal_predictor_close(other);
}

static void requests_come_oldest_first_and_replies_in_any_order(void **state)
{
    shoal_request requests[REQUESTS];
    shoal_call *calls[REQUESTS];

    (void)state;
    for (int lap = 0; lap < 3; lap++) { /* each starts at another slot */
        for (int i = 0; i < REQUESTS; i++)
            requests[i] = submit(domain, predictor, i);
        for (int i = 0; i < REQUESTS; i++) {
            calls[i] = take_one(server, 0);
            assert_int_equal(number_in(calls[i]->inputs[0]), i);
        }
        assert_status(try_take(server, 0), SHOAL_EMPTY);
        for (int i = REQUESTS; i--;)
            answer(domain, server, calls[i], 100);
        for (int i = 0; i < REQUESTS; i++)
            assert_int_equal(result_of(predictor, requests[i]), 100 + i);
    }
}

static void cancelling_at_any_stage_leaves_nothing(void **state)
{
    shoal_request done = submit(domain, predictor, 1), running = submit(domain, predictor, 2);
    shoal_request unanswered = submit(domain, predictor, 3), queued = submit(domain, predictor, 4);
    shoal_call *call;

    (void)state;
    answer(domain, server, take_one(server, 0), 0);
    call = take_one(server, 0);
    fill_in(domain, take_one(server, 0), 0);
    assert_ok(shoal_predictor_cancel(predictor, done));
    assert_ok(shoal_predictor_cancel(predictor, running));
    assert_ok(shoal_predictor_cancel(predictor, unanswered));
    assert_ok(shoal_predictor_cancel(predictor, queued));
    assert_int_equal(number_in(call->inputs[0]), 2);
    answer(domain, server, call, 0);
    assert_status(try_take(server, 0), SHOAL_EMPTY);
    replace_server(NULL);
    assert_int_equal(stats_of(domain).tensors, 0);
    assert_all_slots_are_free();
}

static void a_timeout_cancels_a_predict_but_not_a_wait(void **state)
{
    shoal_tensor input = wrap(domain, 1);
    shoal_prediction prediction;
    shoal_request request;

    (void)state;
    assert_error(shoal_predictor_predict(predictor, &input, 1, MILLISECOND, &prediction),
                 SHOAL_TIMED_OUT, "a prediction: it depends on pid");
    assert_status(try_take(server, MILLISECOND), SHOAL_TIMED_OUT);
    assert_ok(shoal_tensor_release(input));
    request = submit(domain, predictor, 2);
    assert_status(shoal_predictor_wait(predictor, request, MILLISECOND, &prediction),
                  SHOAL_TIMED_OUT);
    answer(domain, server, take_one(server, 0), 10);
    assert_int_equal(result_of(predictor, request), 12);
    assert_all_slots_are_free();
}

static void misbehave(shoal_call *const *calls, size_t count, void *context)
{
    assert_int_equal(count, 5);
    for (size_t i = 0; i < count; i++)
        fill_in(context, calls[i], 10);
    shoal_call_fail(calls[0], SHOAL_ERR_SHAPE, "100% not an image");
    shoal_call_fail(calls[1], SHOAL_TIMED_OUT, "not the caller's timeout");
    calls[2]->outputs[calls[2]->output_count++] = calls[2]->outputs[0];
    calls[3]->output_count = SHOAL_MAX_PREDICT_TENSORS + 1;
    assert_error(shoal_server_reply(server, calls[4]), SHOAL_ERR_INVALID, "function returns");
}

static void a_failure_reaches_its_caller_alone(void **state)
{
    shoal_request requests[5];

    (void)state;
    assert_error(shoal_server_serve(server, 0), SHOAL_ERR_INVALID, "no predictor");
    replace_server(SHOAL_OPTIONS(server, .max_batch = 8, .function = misbehave, .context = domain));
    for (int i = 0; i < 5; i++)
        requests[i] = submit(domain, predictor, i);
    assert_status(shoal_server_serve(server, 0), SHOAL_ERR_LIMIT);
    assert_error(try_wait(predictor, requests[0]), SHOAL_ERR_SHAPE, "failed: 100% not an image");
    assert_error(try_wait(predictor, requests[1]), SHOAL_ERR_ABORTED, "predictor 'm' 1.0");
    assert_error(try_wait(predictor, requests[2]), SHOAL_ERR_STALE, "output 1 of the reply");
    assert_error(try_wait(predictor, requests[3]), SHOAL_ERR_LIMIT, "at most 16 outputs");
    assert_int_equal(result_of(predictor, requests[4]), 14);
    assert_all_slots_are_free();
}

static size_t take_batch(uint64_t timeout, size_t room)
{
    shoal_call *calls[8];
    size_t count;

    assert_ok(shoal_server_take(server, timeout, room, calls, &count));
    return count;
}

static void a_batch_waits_until_it_is_full(void **state)
{
    (void)state;
    replace_server(SHOAL_OPTIONS(server, .max_batch = 3, .max_delay = SHOAL_FOREVER));
    submit(domain, predictor, 1);
    submit(domain, predictor, 2);
    assert_status(shoal_server_take(server, 0, 8, (shoal_call *[8]){0}, &(size_t){0}), SHOAL_EMPTY);
    assert_status(shoal_server_take(server, MILLISECOND, 8, (shoal_call *[8]){0}, &(size_t){0}),
                  SHOAL_TIMED_OUT);
    for (int i = 3; i <= 6; i++)
        submit(domain, predictor, i);
    assert_int_equal(take_batch(0, 8), 3);
    assert_int_equal(take_batch(0, 2), 2);
    assert_ok(shoal_server_unregister(server));
    assert_int_equal(take_batch(0, 8), 1);
    assert_status(try_take(server, SHOAL_FOREVER), SHOAL_END);
}

static void a_batch_waits_no_longer_than_its_delay(void **state)
{
    const uint64_t delay = 20 * MILLISECOND;
    uint64_t began;
    size_t count;
    int rc;

    (void)state;
    replace_server(SHOAL_OPTIONS(server, .max_batch = 8, .max_delay = delay));
    began = clock_now();
    submit(domain, predictor, 1);
    submit(domain, predictor, 2);
    assert_int_equal(take_batch(PATIENCE, 8), 2);
    assert_in_range(clock_now() - began, delay, PATIENCE - 1);

    /* The delay counts from the request, so slices that are shorter than it add up. */
    began = clock_now();
    submit(domain, predictor, 3);
    do
        rc = shoal_server_take(server, MILLISECOND, 8, (shoal_call *[8]){0}, &count);
    while (rc == SHOAL_TIMED_OUT && clock_now() - began < PATIENCE);
    assert_ok(rc);
    assert_true(clock_now() - began >= delay);
}

static uint32_t load_of(shoal_server *whom)
{
    shoal_entry entry = {.size = sizeof(entry)};

    assert_ok(shoal_registry_describe(registry, shoal_server_id(whom), &entry));
    return entry.load;
}

static void the_least_loaded_of_the_highest_version_is_chosen(void **state)
{
    shoal_server *twin, *older = open_server(registry, "m", "0.9");
    shoal_entry entry = {.size = sizeof(entry)};
    shoal_call *call;

    (void)state;
    for (int i = 0; i < 4; i++)
        submit(domain, predictor, i);
    call = take_one(server, 0);
    twin = open_server(registry, "M", "v1.0.0");
    assert_ok(shoal_registry_resolve(registry, "m", NULL, NULL, 0, &entry));
    assert_int_equal(entry.id, shoal_server_id(twin));
    for (int i = 0; i < 6; i++)
        submit(domain, predictor, i);
    assert_int_equal(load_of(server), 5);
    assert_int_equal(load_of(twin), 5);
    assert_int_equal(load_of(older), 0);
    answer(domain, server, call, 0);
    assert_int_equal(load_of(server), 4);
    shoal_server_close(twin);
    shoal_server_close(older);
}

static void unregistering_lets_requests_finish(void **state)
{
    shoal_request running = submit(domain, predictor, 1), queued = submit(domain, predictor, 2);
    shoal_call *call = take_one(server, 0);
    shoal_request refused;

    (void)state;
    assert_ok(shoal_server_unregister(server));
    assert_ok(shoal_server_unregister(server));
    assert_error(shoal_predictor_submit(predictor, NULL, 0, 0, &refused), SHOAL_ERR_NOT_FOUND,
                 "'m'");
    assert_status(try_wait(predictor, queued), SHOAL_TIMED_OUT);
    answer(domain, server, take_one(server, 0), 10);
    assert_status(try_take(server, 0), SHOAL_END);
    answer(domain, server, call, 10);
    replace_server(NULL);
    assert_int_equal(result_of(predictor, running), 11);
    assert_int_equal(result_of(predictor, queued), 12);
}

static void round_trips(int count)
{
    for (int i = 0; i < count; i++) {
        shoal_request request = submit(domain, predictor, i);

        answer(domain, server, take_one(server, 0), 1);
        assert_int_equal(result_of(predictor, request), i + 1);
    }
}

static void steady_state_allocates_nothing(void **state)
{
    shoal_domain_stats warm;
    uint64_t allocated;

    (void)state;
    round_trips(1000);
    warm = stats_of(domain);
    allocated = allocations;
    round_trips(50000);
    assert_int_equal(allocations, allocated);
    assert_int_equal(stats_of(domain).used_bytes, warm.used_bytes);
    assert_int_equal(stats_of(domain).resident_bytes, warm.resident_bytes);
}

static void use_inherited_handles(void *request)
{
    shoal_entry entry = {.size = sizeof(entry)};

    assert_status(try_wait(predictor, *(shoal_request *)request), SHOAL_ERR_FORKED);
    assert_status(try_take(server, 0), SHOAL_ERR_FORKED);
    assert_status(shoal_server_unregister(server), SHOAL_ERR_FORKED);
    assert_status(shoal_registry_resolve(registry, "m", NULL, NULL, 0, &entry), SHOAL_ERR_FORKED);
    shoal_predictor_close(predictor);
    shoal_server_close(server);
    shoal_registry_close(registry);
}

static void a_forked_child_harms_nothing(void **state)
{
    shoal_request request = submit(domain, predictor, 1);

    (void)state;
    child_join(child_start(use_inherited_handles, &request));
    answer(domain, server, take_one(server, 0), 10);
    assert_int_equal(result_of(predictor, request), 11);
}

static void deleting_the_registry_ends_every_wait(void **state)
{
    shoal_request done = submit(domain, predictor, 1), running = submit(domain, predictor, 2);
    shoal_call *call;

    (void)state;
    answer(domain, server, take_one(server, 0), 0);
    call = take_one(server, 0);
    assert_ok(shoal_domain_delete(domain, "models"));
    assert_error(try_wait(predictor, done), SHOAL_ERR_NOT_FOUND, "deleted");
    assert_error(try_wait(predictor, running), SHOAL_ERR_NOT_FOUND, "deleted");
    answer(domain, server, call, 0);
    assert_error(try_take(server, SHOAL_FOREVER), SHOAL_ERR_NOT_FOUND, "deleted");
}

#define test(f) cmocka_unit_test_setup_teardown(f, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        test(tensors_pass_without_a_copy),
        test(a_request_ends_once),
        test(requests_come_oldest_first_and_replies_in_any_order),
        test(cancelling_at_any_stage_leaves_nothing),
        test(a_timeout_cancels_a_predict_but_not_a_wait),
        test(a_failure_reaches_its_caller_alone),
        test(a_batch_waits_until_it_is_full),
        test(a_batch_waits_no_longer_than_its_delay),
        test(the_least_loaded_of_the_highest_version_is_chosen),
        test(unregistering_lets_requests_finish),
        test(steady_state_allocates_nothing),
        test(a_forked_child_harms_nothing),
        test(deleting_the_registry_ends_every_wait),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
