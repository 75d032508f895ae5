/*
 * One process's end of a transport, both ways. A message starts with a 64-bit number, which is
 * always written and read. The rest is its payload.
 */
#pragma once

#include <shoal/rendezvous.h>
#include <shoal/ring.h>

#include "cli/bench/bench.h"
#include "cli/bench/pair.h"

struct link {
    const struct transport *transport;
    const struct side *side;
    size_t size;
    shoal_wait_mode wait;
    bool touch;
    shoal_tensor_options memory;
    uint64_t sent, received; /* the last numbers */

    void *buffer; /* private, for a transport that copies */
    union {
        shoal_ring *ring;
        shoal_channel *channel;
        void *mailbox;
        int fd;
    } out, in;
};

struct transport {
    const char *name, *summary;
    size_t max_size;
    bool is_shoal;
    bool copies; /* so the bytes move even if the payload is untouched */
    bool queues; /* so it can carry a stream */
    void (*open)(struct link *link);
    void (*send)(struct link *link, uint64_t number);
    uint64_t (*receive)(struct link *link);
};

extern const struct transport transports[TRANSPORTS];
