#include <string.h>

#include "bench/shoal/common.h"

/* A fresh key is these 16 bytes, so that no formatting is timed. */
struct key {
    char name[8];
    uint64_t step;
};

static shoal_domain *domain;
static shoal_rendezvous *table;
static shoal_channel *outgoing, *incoming;
static int64_t tensor_bytes;

static void setup(struct worker *worker)
{
    domain = open_domain();
    tensor_bytes = (int64_t)worker->match->bytes;
    check(shoal_rendezvous_open(domain, "rendezvous", NULL, &table));
}

static shoal_channel *resolve(const char *key)
{
    shoal_channel *channel;

    check(shoal_rendezvous_resolve(table, key, strlen(key), &channel));
    return channel;
}

static void setup_resolved(struct worker *worker)
{
    setup(worker);
    outgoing = resolve(name_from(worker->rank));
    incoming = resolve(name_from(!worker->rank));
}

static void send_resolved(uint64_t number)
{
    shoal_message message = {.tensor = wrap_number(domain, tensor_bytes, number)};

    check(shoal_channel_send(outgoing, &message, SHOAL_FOREVER));
}

static uint64_t receive_resolved(uint64_t expected)
{
    shoal_message message;

    (void)expected;
    check(shoal_channel_recv(incoming, SHOAL_FOREVER, &message));
    return unwrap_number(message.tensor);
}

static void run_resolved(struct worker *worker, uint64_t trips)
{
    ping_pong(worker, trips, send_resolved, receive_resolved);
}

static void send_fresh(uint64_t number)
{
    struct key key = {"layer0", number};
    shoal_message message = {.tensor = wrap_number(domain, tensor_bytes, number)};

    check(shoal_rendezvous_send(table, &key, sizeof(key), &message, SHOAL_FOREVER));
}

static uint64_t receive_fresh(uint64_t expected)
{
    struct key key = {"layer0", expected};
    shoal_message message;

    check(shoal_rendezvous_recv(table, &key, sizeof(key), SHOAL_FOREVER, &message));
    return unwrap_number(message.tensor);
}

static void run_fresh(struct worker *worker, uint64_t trips)
{
    ping_pong(worker, trips, send_fresh, receive_fresh);
}

const struct contender rendezvous = {.setup = setup_resolved, .run = run_resolved};
const struct contender rendezvous_fresh = {.setup = setup, .run = run_fresh};
