/* Keys that change every round, by name and resolved, with fewer channels than keys. */
#include <inttypes.h>

#include "tests/soak/flow.h"

#define NAME "rendezvous"
#define CHANNELS 4
#define DEPTH 2
#define MAY_SEND (MAY(SHOAL_FULL) | MAY_WAIT)
#define MAY_RECEIVE (MAY(SHOAL_EMPTY) | MAY_WAIT)

static shoal_rendezvous *rendezvous;

static struct key_flow {
    struct flow flow;
    size_t key_size;
    shoal_channel *channel;
} keys[] = {
    {{.name = "key 0"}, 9, NULL},  {{.name = "key 1"}, 9, NULL},
    {{.name = "key 2"}, 16, NULL}, {{.name = "key 3"}, 17, NULL},
    {{.name = "key 4"}, 70, NULL}, {{.name = "key 5"}, SHOAL_MAX_KEY, NULL},
};

struct key {
    uint64_t round;
    uint8_t rest[SHOAL_MAX_KEY - sizeof(uint64_t)];
};

static struct key key_of(const struct key_flow *k)
{
    struct key key = {.round = ledger->round};

    key.rest[k->key_size - sizeof(key.round) - 1] = (uint8_t)k->flow.id;
    return key;
}

static bool open_rendezvous(void)
{
    const shoal_rendezvous_options *options =
        SHOAL_OPTIONS(rendezvous, .channels = CHANNELS, .depth = DEPTH);

    return rendezvous ||
           !CALL(shoal_rendezvous_open(self.domain, NAME, options, &rendezvous), MAY_ALLOCATE);
}

static void close_channel(struct key_flow *k)
{
    CALL_VOID(shoal_channel_close(k->channel));
    k->channel = NULL;
}

static bool has_tensor(uint64_t item)
{
    return item_serial(item) % 4;
}

static size_t send_message(struct flow *flow, const uint64_t *items, size_t count)
{
    struct key_flow *k = (struct key_flow *)flow;
    shoal_message message = {.tag = items[0], .is_dead = item_serial(items[0]) % 3 == 0};
    struct key key = key_of(k);
    int rc;

    if (has_tensor(items[0]) && item_to_shared_tensor(items[0], &message.tensor))
        return 0;
    if (k->channel)
        rc =
            CALL(shoal_channel_send(k->channel, &message, draw_timeout()), MAY_SEND | MAY_ALLOCATE);
    else
        rc = CALL(shoal_rendezvous_send(rendezvous, &key, k->key_size, &message, draw_timeout()),
                  MAY_SEND | MAY_ALLOCATE);
    if (rc)
        CALL(shoal_tensor_release(message.tensor), 0);
    return rc ? 0 : count;
}

static size_t receive_message(struct flow *flow, size_t count, uint64_t *items)
{
    struct key_flow *k = (struct key_flow *)flow;
    struct key key = key_of(k);
    shoal_message message;
    uint64_t item;

    if (k->channel
            ? CALL(shoal_channel_recv(k->channel, draw_timeout(), &message), MAY_RECEIVE)
            : CALL(shoal_rendezvous_recv(rendezvous, &key, k->key_size, draw_timeout(), &message),
                   MAY_RECEIVE))
        return 0;
    item = payload_read(&message.tag, sizeof(message.tag), flow->name);
    if (message.has_lease || !message.sender || message.is_dead != (item_serial(item) % 3 == 0) ||
        (has_tensor(item) && item_from_tensor(message.tensor, flow->name) != item))
        found(CORRUPTED, 1, "%s: the message of item %#" PRIx64 " has changed", flow->name, item);
    pocket_keep(message.tensor, has_tensor(item) ? item : 0);
    items[0] = item;
    return count;
}

static void setup(void)
{
    for (struct key_flow *k = keys; k < keys + ARRAY_SIZE(keys); k++) {
        k->flow.capacity = DEPTH;
        k->flow.burst = 1;
        k->flow.send = send_message;
        k->flow.receive = receive_message;
        flow_register(&k->flow);
    }
}

static bool step(void)
{
    struct key_flow *k = &keys[draw(ARRAY_SIZE(keys))];
    struct key key = key_of(k);

    if (!open_rendezvous())
        return false;
    if (one_in(8)) {
        if (k->channel)
            close_channel(k);
        else
            CALL(shoal_rendezvous_resolve(rendezvous, &key, k->key_size, &k->channel), 0);
    }
    return flow_step(&k->flow);
}

static void rest(void)
{
    CALL_VOID(shoal_rendezvous_close(rendezvous));
    rendezvous = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        close_channel(&keys[i]);
}

static void check_every_channel_is_free(void)
{
    shoal_message message = {0};
    uint8_t sent = 0;

    while (sent < CHANNELS && !CALL(shoal_rendezvous_send(rendezvous, &sent, 1, &message, 0), 0))
        sent++;
    while (sent--)
        CALL(shoal_rendezvous_recv(rendezvous, &sent, 1, 0, &message), 0);
}

static void audit(void)
{
    assert_that(open_rendezvous());
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        flow_drain(&keys[i].flow);
    check_every_channel_is_free();
    flow_check_room(&keys[draw(ARRAY_SIZE(keys))].flow);
}

static void remove_rendezvous(void)
{
    delete_object(NAME);
}

const struct activity rendezvous_activity = {"rendezvous",     5, setup, step, rest, audit,
                                             remove_rendezvous};
