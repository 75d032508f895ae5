#include "tests/threads/threads.h"

#define PAIRS 3
#define MESSAGES 5000 /* from each sender */

static shoal_rendezvous *rendezvous;
static _Atomic uint64_t arrivals[PAIRS * MESSAGES];

static shoal_message message_saying(struct thread *thread, uint64_t value)
{
    shoal_message message = {.tag = value};

    if (value % 4)
        message.tensor = tensor_saying(thread->domain, value);
    return message;
}

static uint64_t consume_message(const shoal_message *message)
{
    assert_that(message->tag % 4 == 0 || consume_tensor(message->tensor) == message->tag);
    return message->tag;
}

/* Each pair has a new key for every message, and there are fewer channels than pairs. */
static void use_fresh_keys(struct thread *thread)
{
    for (uint64_t i = 0; i < MESSAGES; i++) {
        uint64_t key = (uint64_t)(thread->index % PAIRS) * MESSAGES + i;
        shoal_message message;

        if (thread->index < PAIRS) {
            message = message_saying(thread, key);
            assert_ok(shoal_rendezvous_send(rendezvous, &key, sizeof(key), &message, PATIENCE));
        } else {
            assert_ok(shoal_rendezvous_recv(rendezvous, &key, sizeof(key), PATIENCE, &message));
            assert_that(consume_message(&message) == key);
        }
        if (one_in(thread, 1000))
            assert_invariants(thread->domain);
    }
}

static void send_on_one_key(struct thread *thread, shoal_channel *channel)
{
    for (uint64_t i = 0; i < MESSAGES; i++) {
        shoal_message message = message_saying(thread, (uint64_t)thread->index * MESSAGES + i);

        assert_ok(one_in(thread, 2)
                      ? shoal_channel_send(channel, &message, PATIENCE)
                      : shoal_rendezvous_send(rendezvous, "key", 3, &message, PATIENCE));
    }
}

static void receive_on_one_key(struct thread *thread, shoal_channel *channel)
{
    uint64_t least[PAIRS] = {0};

    for (uint64_t i = 0; i < MESSAGES; i++) {
        shoal_message message;
        uint64_t value;

        assert_ok(one_in(thread, 2)
                      ? shoal_channel_recv(channel, PATIENCE, &message)
                      : shoal_rendezvous_recv(rendezvous, "key", 3, PATIENCE, &message));
        value = consume_message(&message);
        assert_that(value / MESSAGES < PAIRS && value >= least[value / MESSAGES]);
        assert_that(count_up(&arrivals[value], 1) == 0);
        least[value / MESSAGES] = value + 1;
    }
}

static void share_one_key(struct thread *thread)
{
    shoal_channel *channel;

    assert_ok(shoal_rendezvous_resolve(rendezvous, "key", 3, &channel));
    (thread->index < PAIRS ? send_on_one_key : receive_on_one_key)(thread, channel);
    shoal_channel_close(channel);
}

static void hammer(shoal_domain *domain, const shoal_rendezvous_options *options,
                   void (*body)(struct thread *thread))
{
    assert_ok(shoal_rendezvous_open(domain, "rendezvous", options, &rendezvous));
    run_threads(domain, 2 * PAIRS, body);
    assert_int_equal(stats_of(domain).tensors, 0);
    shoal_rendezvous_close(rendezvous);
}

static void fresh_keys_compete_for_channels(void **state)
{
    hammer(*state, SHOAL_OPTIONS(rendezvous, .channels = PAIRS - 1, .depth = 2), use_fresh_keys);
}

static void fresh_keys_run_far_ahead(void **state)
{
    hammer(*state, SHOAL_OPTIONS(rendezvous, .wait = SHOAL_WAIT_SLEEP), use_fresh_keys);
}

static void one_key_serves_many(void **state)
{
    hammer(*state, SHOAL_OPTIONS(rendezvous, .channels = 2, .depth = 4), share_one_key);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(fresh_keys_compete_for_channels),
        domain_test(fresh_keys_run_far_ahead),
        domain_test(one_key_serves_many),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
