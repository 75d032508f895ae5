/*
 * A rendezvous is a FIFO for each key, of which only so many can have messages at once. With a tiny
 * pool, channels change keys all the time, under resolved handles too.
 */
#include <string.h>

#include "tests/property/property.h"

#define MOST_KEYS 24

struct key {
    uint8_t bytes[SHOAL_MAX_KEY];
    size_t size;
    shoal_channel *channel;
    struct fifo queued;
};

static struct {
    shoal_domain *domain;
    shoal_rendezvous *rendezvous;
    uint32_t channels, depth, occupied;
    uint16_t keys_made;
    struct key keys[MOST_KEYS];
} model;

/* Keys are mostly zeros, so that many are prefixes of others. Each has a size or an end of its own.
 */
static void renew(struct key *key)
{
    size_t index = (size_t)(key - model.keys);

    shoal_channel_close(key->channel);
    *key = (struct key){.size = 1 + index};
    if (one_in(4))
        return;
    key->size = one_in(8) ? SHOAL_MAX_KEY : 2 + draw_size(SHOAL_MAX_KEY - 2);
    model.keys_made++;
    memcpy(key->bytes + key->size - 2, &model.keys_made, 2);
}

static bool has_tensor(uint64_t value)
{
    return value % 3;
}

static void send_to(struct key *key)
{
    uint64_t value = draw(UINT64_MAX);
    shoal_message message = {.tag = value, .is_dead = value % 5 == 0};
    bool fits =
        key->queued.length ? key->queued.length < model.depth : model.occupied < model.channels;

    if (has_tensor(value))
        message.tensor = tensor_of(model.domain, value);
    assert_status(key->channel && !one_in(4)
                      ? shoal_channel_send(key->channel, &message, 0)
                      : shoal_rendezvous_send(model.rendezvous, key->bytes, key->size, &message, 0),
                  fits ? SHOAL_OK : SHOAL_FULL);
    if (has_tensor(value) && fits)
        assert_stale(message.tensor);
    else if (has_tensor(value))
        consume_tensor(message.tensor, value);
    if (fits) {
        model.occupied += !key->queued.length;
        fifo_push(&key->queued, value);
    }
}

static void receive_from(struct key *key)
{
    shoal_message message;
    uint64_t value;

    assert_status(key->channel && !one_in(4)
                      ? shoal_channel_recv(key->channel, 0, &message)
                      : shoal_rendezvous_recv(model.rendezvous, key->bytes, key->size, 0, &message),
                  key->queued.length ? SHOAL_OK : SHOAL_EMPTY);
    if (!key->queued.length)
        return;
    value = fifo_pop(&key->queued);
    model.occupied -= !key->queued.length;
    assert_int_equal(message.tag, value);
    assert_int_equal(message.is_dead, value % 5 == 0);
    assert_int_equal(message.sender, shoal_domain_self(model.domain));
    assert_false(message.has_lease);
    if (has_tensor(value))
        consume_tensor(message.tensor, value);
    else
        assert_memory_equal(&message.tensor, &(shoal_tensor){0}, sizeof(shoal_tensor));
}

static void resolve(struct key *key)
{
    shoal_channel_close(key->channel);
    assert_ok(shoal_rendezvous_resolve(model.rendezvous, key->bytes, key->size, &key->channel));
}

static void exercise(shoal_domain *domain)
{
    size_t count = 1 + draw_size(MOST_KEYS - 1);

    memset(&model, 0, sizeof(model));
    model.domain = domain;
    model.channels = (uint32_t)draw_size(6);
    model.depth = (uint32_t)draw_size(8);
    assert_ok(shoal_rendezvous_open(
        domain, "rendezvous",
        SHOAL_OPTIONS(rendezvous, .channels = model.channels, .depth = model.depth),
        &model.rendezvous));
    for (size_t i = 0; i < count; i++)
        renew(&model.keys[i]);
    for (int step = 0; step < 5000; step++) {
        struct key *key = &model.keys[draw(count)];

        if (one_in(16))
            resolve(key);
        else if (!key->queued.length && one_in(8))
            renew(key);
        else if (draw(100) < (step / 500 % 2 ? 60U : 35U))
            send_to(key);
        else
            receive_from(key);
    }
    assert_invariants(domain);
    assert_ok(shoal_domain_delete(domain, "rendezvous"));
    shoal_rendezvous_close(model.rendezvous);
    for (size_t i = 0; i < count; i++)
        shoal_channel_close(model.keys[i].channel);
}

static void keys_match_the_model(void **state)
{
    for_each_seed(*state, 100, exercise);
}

int main(void)
{
    const struct CMUnitTest tests[] = {property_test(keys_match_the_model)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
