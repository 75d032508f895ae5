/* Messages whose tag is also the pattern of their tensor, under keys that are strings. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "shm/base/clock.h"
#include "tests/support/support.h"

#define KEY(text) text, strlen(text)

static inline shoal_rendezvous *open_rendezvous(shoal_domain *domain, uint32_t channels,
                                                uint32_t depth)
{
    shoal_rendezvous *rendezvous;

    assert_ok(shoal_rendezvous_open(domain, "rv",
                                    SHOAL_OPTIONS(rendezvous, .channels = channels, .depth = depth),
                                    &rendezvous));
    return rendezvous;
}

static inline shoal_channel *resolve(shoal_rendezvous *rendezvous, const char *key)
{
    shoal_channel *channel;

    assert_ok(shoal_rendezvous_resolve(rendezvous, KEY(key), &channel));
    return channel;
}

static inline shoal_message make_message(shoal_domain *domain, uint64_t value)
{
    return (shoal_message){.tensor = patterned_tensor(domain, 100, value), .tag = value};
}

static inline void send_value(shoal_domain *domain, shoal_rendezvous *rendezvous, const char *key,
                              uint64_t value)
{
    shoal_message message = make_message(domain, value);

    assert_ok(shoal_rendezvous_send(rendezvous, KEY(key), &message, PATIENCE));
}

static inline uint64_t consume(const shoal_message *message)
{
    assert_that(!message->is_dead && tensor_has_pattern(message->tensor, message->tag));
    assert_ok(shoal_tensor_release(message->tensor));
    return message->tag;
}

static inline uint64_t receive_value(shoal_rendezvous *rendezvous, const char *key)
{
    shoal_message message;

    assert_ok(shoal_rendezvous_recv(rendezvous, KEY(key), PATIENCE, &message));
    return consume(&message);
}

static inline int try_receive(shoal_rendezvous *rendezvous, const char *key)
{
    return shoal_rendezvous_recv(rendezvous, KEY(key), 0, &(shoal_message){0});
}

static inline int try_send_bare(shoal_rendezvous *rendezvous, const char *key)
{
    return shoal_rendezvous_send(rendezvous, KEY(key), &(shoal_message){0}, 0);
}
