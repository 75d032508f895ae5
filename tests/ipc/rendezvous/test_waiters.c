/*
 * Asynchronous receives, tokens, and the order of waiters. The first cases follow the tests of
 * TensorFlow's rendezvous.
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>

#include "ipc/rendezvous/line.h"
#include "tests/ipc/rendezvous/fixture.h"

static shoal_domain *domain;
static shoal_rendezvous *rv;
static shoal_poller *poller;
static shoal_token *token;
static _Atomic int callbacks;

struct outcome {
    _Atomic int calls;
    int place; /* among all callbacks */
    int status;
    uint64_t value;
    char error[128];
};

static int set_up(void **state)
{
    domain_setup(state);
    domain = *state;
    rv = open_rendezvous(domain, 0, 0);
    assert_ok(shoal_poller_open(domain, NULL, &poller));
    assert_ok(shoal_token_open(&token));
    callbacks = 0;
    return 0;
}

static int tear_down(void **state)
{
    shoal_token_close(token);
    shoal_poller_close(poller);
    shoal_rendezvous_close(rv);
    return domain_teardown(state);
}

#define waiter_test(f) cmocka_unit_test_setup_teardown(f, set_up, tear_down)

static void record(int status, const shoal_message *message, void *context)
{
    struct outcome *outcome = context;

    outcome->status = status;
    outcome->value = status ? 0 : consume(message);
    (void)snprintf(outcome->error, sizeof(outcome->error), "%s", shoal_last_error());
    assert_that(!status || (!message->tensor.opaque[0] && !message->is_dead));
    outcome->calls++;
    outcome->place = callbacks++;
}

static void begin(const char *key, shoal_token *with, struct outcome *outcome)
{
    assert_ok(shoal_rendezvous_recv_async(rv, KEY(key), SHOAL_OPTIONS(recv, .token = with), poller,
                                          record, outcome));
}

static int poll_once(uint64_t timeout)
{
    return shoal_poll(poller, timeout, 0, NULL, NULL);
}

static void assert_outcome(const struct outcome *outcome, int status, uint64_t value)
{
    assert_int_equal(outcome->calls, 1);
    assert_status(outcome->status, status);
    assert_int_equal(outcome->value, value);
}

static void a_callback_runs_once_and_only_in_a_poll(void **state)
{
    struct outcome early = {0}, late = {0};

    (void)state;
    begin("a", NULL, &early);
    assert_status(poll_once(0), SHOAL_EMPTY);
    assert_error(poll_once(MILLISECOND), SHOAL_TIMED_OUT, "poller");
    send_value(domain, rv, "a", 1);
    send_value(domain, rv, "b", 2);
    begin("b", NULL, &late);
    assert_int_equal(callbacks, 0);
    assert_ok(poll_once(0));
    assert_status(poll_once(0), SHOAL_EMPTY);
    assert_outcome(&early, SHOAL_OK, 1);
    assert_outcome(&late, SHOAL_OK, 2);
}

static void cancelling_removes_only_the_tokens_waiters(void **state)
{
    struct outcome r[4] = {0};

    (void)state;
    for (size_t i = 0; i < 4; i++)
        begin("k", i % 2 ? token : NULL, &r[i]);
    assert_ok(shoal_token_cancel(token));
    send_value(domain, rv, "k", 1);
    send_value(domain, rv, "k", 2);
    assert_int_equal(callbacks, 0);
    assert_ok(poll_once(0));
    assert_outcome(&r[0], SHOAL_OK, 1);
    assert_outcome(&r[1], SHOAL_CANCELLED, 0);
    assert_outcome(&r[2], SHOAL_OK, 2);
    assert_outcome(&r[3], SHOAL_CANCELLED, 0);
}

static void a_message_comes_before_a_cancellation(void **state)
{
    const shoal_recv_options *options = SHOAL_OPTIONS(recv, .token = token);
    struct outcome before = {0}, after = {0}, empty = {0};
    shoal_message message;

    (void)state;
    begin("k", token, &before);
    for (uint64_t value = 1; value <= 3; value++)
        send_value(domain, rv, "k", value);
    assert_ok(shoal_token_cancel(token));
    assert_that(shoal_token_is_cancelled(token));
    begin("k", token, &after);
    assert_ok(shoal_rendezvous_recv_with(rv, KEY("k"), options, 0, &message));
    assert_int_equal(consume(&message), 3);
    assert_status(shoal_rendezvous_recv_with(rv, KEY("k"), options, PATIENCE, &message),
                  SHOAL_CANCELLED);
    begin("k", token, &empty);
    send_value(domain, rv, "k", 4);
    assert_ok(poll_once(0));
    assert_outcome(&before, SHOAL_OK, 1);
    assert_outcome(&after, SHOAL_OK, 2);
    assert_outcome(&empty, SHOAL_CANCELLED, 0);
    assert_int_equal(receive_value(rv, "k"), 4);
}

static void an_abort_fails_every_waiter_with_its_text(void **state)
{
    struct outcome before = {0}, after = {0};

    (void)state;
    begin("k", NULL, &before);
    assert_ok(shoal_rendezvous_abort(rv, 10, "out of data"));
    assert_ok(shoal_token_cancel(token));
    begin("j", token, &after);
    assert_status(shoal_token_cancel(NULL), SHOAL_ERR_INVALID);
    assert_ok(poll_once(0));
    assert_outcome(&before, SHOAL_ERR_ABORTED, 0);
    assert_outcome(&after, SHOAL_ERR_ABORTED, 0);
    assert_that(strstr(before.error, "out of data") && strstr(after.error, "out of data"));
}

#define KEYS 100
#define THREADS 16

static struct outcome by_key[KEYS];
static int order[2 * KEYS];
static _Atomic int next_in_order;

static void *send_or_receive(void *unused)
{
    for (int turn; (turn = next_in_order++) < 2 * KEYS; sched_yield()) {
        int number = order[turn] / 2;
        char key[16];

        (void)snprintf(key, sizeof(key), "key %d", number);
        if (order[turn] % 2)
            send_value(domain, rv, key, (uint64_t)number);
        else
            begin(key, NULL, &by_key[number]);
        poll_once(0);
    }
    return unused;
}

static void a_hundred_keys_on_sixteen_threads(void **state)
{
    pthread_t threads[THREADS];
    uint64_t seed = 1;

    (void)state;
    for (int i = 0; i < 2 * KEYS; i++) {
        uint64_t other = random_below(&seed, (uint64_t)i + 1);

        order[i] = order[other];
        order[other] = i;
    }
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, send_or_receive, NULL), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (uint64_t i = 0; i < KEYS; i++)
        assert_outcome(&by_key[i], SHOAL_OK, i);
}

static void await_waiters(uint32_t count)
{
    uint64_t deadline = clock_now() + PATIENCE;

    for (uint32_t waiting = 0; waiting != count; sched_yield()) {
        assert_that(clock_now() < deadline);
        waiting = 0;
        for (size_t i = 0; i < LINES; i++)
            waiting += atomic_load(&lines[i].length);
    }
}

static void *block(const shoal_recv_options *options, struct outcome *outcome)
{
    shoal_message message = {0};

    record(shoal_rendezvous_recv_with(rv, KEY("k"), options, PATIENCE, &message), &message,
           outcome);
    return NULL;
}

static void *block_plainly(void *outcome)
{
    return block(NULL, outcome);
}

static void *block_with_token(void *outcome)
{
    return block(SHOAL_OPTIONS(recv, .token = token), outcome);
}

static void a_token_ends_a_blocking_receive_in_another_thread(void **state)
{
    struct outcome outcome = {0};
    pthread_t thread;

    (void)state;
    assert_int_equal(pthread_create(&thread, NULL, block_with_token, &outcome), 0);
    await_waiters(1);
    assert_ok(shoal_token_cancel(token));
    send_value(domain, rv, "k", 1);
    pthread_join(thread, NULL);
    assert_outcome(&outcome, SHOAL_CANCELLED, 0);
    assert_int_equal(receive_value(rv, "k"), 1);
}

static void blocking_and_asynchronous_waiters_keep_one_order(void **state)
{
    struct outcome r[8] = {0};
    pthread_t threads[8];

    (void)state;
    for (uint32_t i = 0; i < 8; i++) {
        if (i % 2)
            assert_int_equal(pthread_create(&threads[i], NULL, block_plainly, &r[i]), 0);
        else
            begin("k", NULL, &r[i]);
        await_waiters(i + 1);
    }
    for (uint64_t i = 0; i < 8; i++) {
        send_value(domain, rv, "k", i);
        assert_status(try_receive(rv, "k"), SHOAL_EMPTY);
    }
    for (size_t i = 1; i < 8; i += 2)
        pthread_join(threads[i], NULL);
    assert_ok(poll_once(0));
    for (uint64_t i = 0; i < 8; i++)
        assert_outcome(&r[i], SHOAL_OK, i);
    assert_that(r[0].place < r[2].place && r[2].place < r[4].place && r[4].place < r[6].place);
}

static void count_down(int status, const shoal_message *message, void *left)
{
    assert_ok(status);
    if (!(*(uint64_t *)left = consume(message))) {
        shoal_poller_close(poller);
        poller = NULL;
        return;
    }
    assert_ok(shoal_rendezvous_recv_async(rv, KEY("k"), NULL, poller, count_down, left));
    assert_status(poll_once(0), SHOAL_EMPTY);
    send_value(domain, rv, "k", *(uint64_t *)left - 1);
}

static void a_callback_may_send_receive_poll_and_close(void **state)
{
    struct outcome never = {0};
    uint64_t left = 100;

    (void)state;
    begin("never", NULL, &never);
    send_value(domain, rv, "k", left);
    assert_ok(shoal_rendezvous_recv_async(rv, KEY("k"), NULL, poller, count_down, &left));
    while (poller)
        assert_ok(poll_once(0));
    assert_int_equal(left, 0);
    assert_outcome(&never, SHOAL_CANCELLED, 0);
}

static void closing_a_handle_cancels_its_receives(void **state)
{
    struct outcome outcome = {0};
    shoal_rendezvous *anonymous;

    (void)state;
    assert_ok(shoal_rendezvous_open(domain, NULL, NULL, &anonymous));
    assert_ok(shoal_rendezvous_recv_async(anonymous, KEY("k"), SHOAL_OPTIONS(recv, .token = token),
                                          poller, record, &outcome));
    shoal_token_close(token);
    token = NULL;
    shoal_rendezvous_close(anonymous);
    assert_int_equal(stats_of(domain).objects, 1);
    assert_int_equal(callbacks, 0);
    assert_ok(poll_once(0));
    assert_outcome(&outcome, SHOAL_CANCELLED, 0);
}

static void send_one_and_park(void *unused)
{
    shoal_domain *own = join_test_domain();
    shoal_rendezvous *joined = open_rendezvous(own, 0, 0);

    (void)unused;
    /* The parent's waiter has not come through the fork. */
    assert_status(try_receive(joined, "later"), SHOAL_EMPTY);
    send_value(own, joined, "k", 1);
    assert_ok(try_send_bare(joined, "done"));
    child_park();
}

static void a_waiter_hears_of_its_senders_death_and_of_a_deletion(void **state)
{
    struct outcome r[2] = {0}, later = {0};
    shoal_message done;
    pid_t child;

    (void)state;
    begin("later", NULL, &later);
    child = child_start(send_one_and_park, NULL);
    assert_ok(shoal_rendezvous_recv(rv, KEY("done"), PATIENCE, &done));
    for (size_t i = 0; i < 2; i++)
        assert_ok(shoal_rendezvous_recv_async(
            rv, KEY("k"), SHOAL_OPTIONS(recv, .sender = done.sender), poller, record, &r[i]));
    child_kill(child);
    while (callbacks < 2)
        assert_ok(poll_once(PATIENCE));
    assert_outcome(&r[0], SHOAL_OK, 1);
    assert_outcome(&r[1], SHOAL_ERR_PEER_DIED, 0);
    assert_ok(shoal_domain_delete(domain, "rv"));
    assert_ok(poll_once(0));
    assert_outcome(&later, SHOAL_ERR_NOT_FOUND, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        waiter_test(a_callback_runs_once_and_only_in_a_poll),
        waiter_test(cancelling_removes_only_the_tokens_waiters),
        waiter_test(a_message_comes_before_a_cancellation),
        waiter_test(an_abort_fails_every_waiter_with_its_text),
        waiter_test(a_hundred_keys_on_sixteen_threads),
        waiter_test(a_token_ends_a_blocking_receive_in_another_thread),
        waiter_test(blocking_and_asynchronous_waiters_keep_one_order),
        waiter_test(a_callback_may_send_receive_poll_and_close),
        waiter_test(closing_a_handle_cancels_its_receives),
        waiter_test(a_waiter_hears_of_its_senders_death_and_of_a_deletion),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
