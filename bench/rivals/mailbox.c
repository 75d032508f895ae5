/* A round trip with no queue at all: one cache line each way. */
#include "bench/mailbox.h"
#include "bench/work.h"

static struct mailbox *outgoing, *incoming;

static void setup(struct worker *worker)
{
    struct mailbox *pair = worker->shared;

    outgoing = &pair[worker->rank];
    incoming = &pair[!worker->rank];
}

static void post(uint64_t number)
{
    mailbox_post(outgoing, number);
}

static uint64_t await(uint64_t expected)
{
    return mailbox_await(incoming, expected);
}

static void run(struct worker *worker, uint64_t trips)
{
    ping_pong(worker, trips, post, await);
}

const struct contender mailbox_rtt = {.setup = setup, .run = run};
