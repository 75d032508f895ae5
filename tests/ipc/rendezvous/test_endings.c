/*
 * Aborts, dead senders and anonymous instances. The first cases follow the tests of TensorFlow's
 * rendezvous.
 */
#include <stdio.h>

#include "tests/ipc/rendezvous/fixture.h"

static shoal_abort_info status_of(shoal_rendezvous *rv)
{
    shoal_abort_info info = {.size = sizeof(info)};

    assert_ok(shoal_rendezvous_status(rv, &info));
    return info;
}

static void the_first_abort_stands_and_drops_what_is_queued(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    shoal_channel *channel = resolve(rv, "k");
    shoal_message message;

    send_value(*state, rv, "k", 1);
    assert_error(shoal_rendezvous_abort(rv, 0, "fine"), SHOAL_ERR_INVALID, "other than 0");
    assert_int_equal(status_of(rv).code, 0);
    assert_ok(shoal_rendezvous_abort(rv, -13, "loss is %s\nNaN"));
    assert_ok(shoal_rendezvous_abort(rv, 1, "too late"));
    assert_int_equal(stats_of(*state).tensors, 0);
    assert_that(status_of(rv).code == -13 && status_of(rv).peer == shoal_domain_self(*state));
    assert_that(!strcmp(status_of(rv).text, "loss is %s\nNaN"));

    assert_error(try_receive(rv, "k"), SHOAL_ERR_ABORTED, "code -13: loss is %s\\x0aNaN");
    assert_status(shoal_channel_recv(channel, PATIENCE, &message), SHOAL_ERR_ABORTED);
    message = make_message(*state, 2);
    assert_status(shoal_channel_send(channel, &message, 0), SHOAL_ERR_ABORTED);
    assert_status(shoal_rendezvous_send(rv, KEY("new"), &message, 0), SHOAL_ERR_ABORTED);
    consume(&message);
    shoal_channel_close(channel);
    shoal_rendezvous_close(rv);
}

static void a_long_text_is_cut_between_characters(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    char text[401] = {0};

    for (size_t i = 0; i < 400; i++)
        text[i] = "\xc3\xa9"[i % 2];
    assert_ok(shoal_rendezvous_abort(rv, 1, text));
    text[254] = '\0';
    assert_that(!strcmp(status_of(rv).text, text));
    shoal_rendezvous_close(rv);
}

static void wait_to_receive(void *unused)
{
    shoal_rendezvous *rv = open_rendezvous(join_test_domain(), 0, 0);

    (void)unused;
    assert_error(shoal_rendezvous_recv(rv, KEY("empty"), PATIENCE, &(shoal_message){0}),
                 SHOAL_ERR_ABORTED, "code 10");
}

static void wait_to_send(void *unused)
{
    shoal_domain *domain = join_test_domain();
    shoal_message message = make_message(domain, 1);

    (void)unused;
    assert_status(
        shoal_rendezvous_send(open_rendezvous(domain, 0, 0), KEY("full"), &message, PATIENCE),
        SHOAL_ERR_ABORTED);
    consume(&message);
}

static void an_abort_ends_waits_in_other_processes(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 1);
    pid_t receiver, sender;

    assert_ok(try_send_bare(rv, "full"));
    child_await_sleep(receiver = child_start(wait_to_receive, NULL));
    child_await_sleep(sender = child_start(wait_to_send, NULL));
    child_stop(sender);
    assert_ok(shoal_rendezvous_abort(rv, 10, NULL));
    child_join(receiver);
    child_continue(sender);
    child_join(sender);
    shoal_rendezvous_close(rv);
}

struct sender {
    turn_t turn;
    shoal_peer peer;
};

static void send_two_and_park(void *argument)
{
    shoal_domain *domain = join_test_domain();
    shoal_rendezvous *rv = open_rendezvous(domain, 0, 0);
    struct sender *sender = argument;

    send_value(domain, rv, "k", 1);
    send_value(domain, rv, "k", 2);
    sender->peer = shoal_domain_self(domain);
    turn_pass(&sender->turn, 1);
    child_park();
}

static int receive_from(shoal_rendezvous *rv, const char *key, shoal_peer sender, uint64_t timeout,
                        shoal_message *message)
{
    return shoal_rendezvous_recv_with(rv, KEY(key), SHOAL_OPTIONS(recv, .sender = sender), timeout,
                                      message);
}

static void a_senders_death_is_told_after_its_messages(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    struct sender *sender = shared_memory(sizeof(*sender));
    pid_t child = child_start(send_two_and_park, sender);
    shoal_message message;

    turn_await(&sender->turn, 1);
    child_kill(child);
    for (uint64_t value = 1; value <= 2; value++) {
        assert_ok(receive_from(rv, "k", sender->peer, 0, &message));
        assert_that(message.sender == sender->peer && consume(&message) == value);
    }
    assert_error(receive_from(rv, "k", sender->peer, 0, &message), SHOAL_ERR_PEER_DIED, "sender");
    assert_status(try_receive(rv, "k"), SHOAL_EMPTY);
    shoal_rendezvous_close(rv);
}

static void wait_for_the_sender(void *argument)
{
    shoal_rendezvous *rv = open_rendezvous(join_test_domain(), 0, 0);
    const struct sender *sender = argument;

    assert_status(receive_from(rv, "other", sender->peer, PATIENCE, &(shoal_message){0}),
                  SHOAL_ERR_PEER_DIED);
}

static void a_stopped_sender_is_named_and_a_killed_one_ends_the_wait(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    struct sender *sender = shared_memory(sizeof(*sender));
    pid_t child = child_start(send_two_and_park, sender), receiver;
    shoal_message message;
    char pid[32];

    turn_await(&sender->turn, 1);
    child_stop(child);
    (void)snprintf(pid, sizeof(pid), "pid %d ", child);
    assert_error(receive_from(rv, "other", sender->peer, 20 * MILLISECOND, &message),
                 SHOAL_TIMED_OUT, pid);
    child_await_sleep(receiver = child_start(wait_for_the_sender, sender));
    child_kill(child);
    child_join(receiver);
    shoal_rendezvous_close(rv);
}

static void a_named_one_outlasts_its_handles(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);

    send_value(*state, rv, "k", 4);
    shoal_rendezvous_close(rv);
    rv = open_rendezvous(*state, 0, 0);
    assert_string_equal(shoal_rendezvous_name(rv), "rv");
    assert_int_equal(receive_value(rv, "k"), 4);
    assert_ok(shoal_domain_delete(*state, "rv"));
    assert_error(try_receive(rv, "k"), SHOAL_ERR_NOT_FOUND, "deleted");
    assert_error(try_send_bare(rv, "k"), SHOAL_ERR_NOT_FOUND, "deleted");
    shoal_rendezvous_close(rv);
}

static void assert_left(shoal_domain *domain, uint64_t objects, uint64_t tensors)
{
    assert_int_equal(stats_of(domain).objects, objects);
    assert_int_equal(stats_of(domain).tensors, tensors);
}

static void an_anonymous_one_goes_with_its_last_handle(void **state)
{
    shoal_rendezvous *one, *other;
    shoal_channel *channel;

    assert_error(
        shoal_rendezvous_open(*state, NULL, SHOAL_OPTIONS(rendezvous, .mode = SHOAL_JOIN), &one),
        SHOAL_ERR_INVALID, "needs its name");
    assert_ok(shoal_rendezvous_open(*state, NULL, NULL, &one));
    assert_ok(shoal_rendezvous_open(*state, NULL, NULL, &other));
    send_value(*state, one, "k", 1);
    assert_status(try_receive(other, "k"), SHOAL_EMPTY);
    shoal_rendezvous_close(other);
    channel = resolve(one, "k");
    shoal_rendezvous_close(one);
    assert_left(*state, 1, 1);
    shoal_channel_close(channel);
    assert_left(*state, 0, 0);
}

struct guest {
    turn_t turn;
    char name[SHOAL_MAX_NAME + 1];
};

static void join_and_park(void *argument)
{
    shoal_domain *domain = join_test_domain();
    struct guest *guest = argument;
    shoal_rendezvous *rv;

    assert_ok(shoal_rendezvous_open(domain, guest->name,
                                    SHOAL_OPTIONS(rendezvous, .mode = SHOAL_JOIN), &rv));
    send_value(domain, rv, "k", 1);
    turn_pass(&guest->turn, 1);
    child_park();
}

static void an_anonymous_one_goes_when_its_last_holder_is_killed(void **state)
{
    struct guest *guest = shared_memory(sizeof(*guest));
    shoal_rendezvous *rv;
    pid_t child;

    assert_ok(shoal_rendezvous_open(*state, NULL, NULL, &rv));
    (void)snprintf(guest->name, sizeof(guest->name), "%s", shoal_rendezvous_name(rv));
    child = child_start(join_and_park, guest);
    turn_await(&guest->turn, 1);
    shoal_rendezvous_close(rv);
    child_stop(child);
    assert_ok(shoal_domain_recover(*state));
    assert_left(*state, 1, 1);
    child_kill(child);
    assert_invariants(*state);
    assert_ok(shoal_domain_recover(*state));
    assert_left(*state, 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(the_first_abort_stands_and_drops_what_is_queued),
        domain_test(a_long_text_is_cut_between_characters),
        domain_test(an_abort_ends_waits_in_other_processes),
        domain_test(a_senders_death_is_told_after_its_messages),
        domain_test(a_stopped_sender_is_named_and_a_killed_one_ends_the_wait),
        domain_test(a_named_one_outlasts_its_handles),
        domain_test(an_anonymous_one_goes_with_its_last_handle),
        domain_test(an_anonymous_one_goes_when_its_last_holder_is_killed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
