/* The blocking receive: a short spin on its own, and then a place in the line. */
#include "ipc/rendezvous/line.h"

/* A reply that comes within this many looks, some microseconds, has cost no mutex. */
#define LOOKS_ALONE 256

static const shoal_recv_options no_options;

static int pause_for(const struct request *request, struct waiter *waiter)
{
    const shoal_rendezvous *rendezvous = request->rendezvous;
    const struct key *key = request->key;

    if (likely(waiter->spins))
        return wait_pause(waiter, NULL);
    return object_wait_slowly(
        &rendezvous->object, waiter, table_arrival(&rendezvous->table, key),
        (struct wait_reason){SHOAL_EMPTY, "a message", request->options->sender}, key->words,
        key->size);
}

static NOINLINE int wait_in_line(const struct request *request, struct waiter waiter)
{
    struct receive receive = {
        .request = *request,
        .wake = table_arrival(&request->rendezvous->table, request->key),
        .is_blocking = true,
        .thread = pthread_self(),
    };
    _Atomic uint64_t last_probe = 0;
    bool gave_up = false;
    int rc = 0;

    if (request->options->sender && waiter.timeout)
        waiter.last_probe = &last_probe;
    receive_begin(&receive);
    while (!gave_up && !receive_advance(&receive, rc == WAIT_PROBE || !waiter.timeout))
        gave_up = (rc = pause_for(request, &waiter)) < 0 && receive_cancel(&receive);
    if (wait_leave(&waiter) && rendezvous_can_receive(request->rendezvous, request->key))
        wait_pass_baton(&waiter);
    return gave_up ? rc : receive_result(&receive);
}

HOT_INLINE int receive_message(const struct request *request, uint64_t timeout)
{
    const shoal_rendezvous *rendezvous = request->rendezvous;
    const struct line *line = line_of(request->key);
    struct waiter waiter = waiter_for(rendezvous->object.domain, rendezvous->wait, timeout);
    int rc;

    waiter.topic = request->key->hash;
    if (!request->message)
        return fail(SHOAL_ERR_INVALID, "rendezvous '%s': the output is NULL",
                    rendezvous->object.name);
    for (unsigned looks = 0; likely(!load_relaxed(&line->length)); looks++) {
        if ((rc = take_message(request)) != SHOAL_EMPTY)
            return rc;
        /* Tokens and senders are seen to in the line, and nobody sleeps outside it. */
        if (request->options->token || request->options->sender || looks == LOOKS_ALONE ||
            wait_is_armed(&waiter))
            break;
        if ((rc = pause_for(request, &waiter)))
            return rc;
    }
    return wait_in_line(request, waiter);
}

static int receive_on_key(shoal_rendezvous *rendezvous, const void *bytes, size_t key_size,
                          const shoal_recv_options *options, uint64_t timeout,
                          shoal_message *message)
{
    struct binding binding = {0};
    struct key key;
    int rc = rendezvous_enter(rendezvous, bytes, key_size, &key);

    if (rc)
        return rc;
    return receive_message(&(struct request){rendezvous, &key, &binding, options, message},
                           timeout);
}

static int receive_on_channel(shoal_channel *channel, const shoal_recv_options *options,
                              uint64_t timeout, shoal_message *message)
{
    int rc = object_enter(channel);

    if (rc)
        return rc;
    return receive_message(
        &(struct request){&channel->rendezvous, &channel->key, &channel->binding, options, message},
        timeout);
}

int shoal_rendezvous_recv(shoal_rendezvous *rendezvous, const void *key, size_t key_size,
                          uint64_t timeout, shoal_message *message)
{
    return receive_on_key(rendezvous, key, key_size, &no_options, timeout, message);
}

int shoal_rendezvous_recv_with(shoal_rendezvous *rendezvous, const void *key, size_t key_size,
                               const shoal_recv_options *given, uint64_t timeout,
                               shoal_message *message)
{
    shoal_recv_options options;
    int rc = object_enter(rendezvous);

    if (rc || (rc = receive_read_options(&options, given)))
        return rc;
    return receive_on_key(rendezvous, key, key_size, &options, timeout, message);
}

int shoal_channel_recv(shoal_channel *channel, uint64_t timeout, shoal_message *message)
{
    return receive_on_channel(channel, &no_options, timeout, message);
}

int shoal_channel_recv_with(shoal_channel *channel, const shoal_recv_options *given,
                            uint64_t timeout, shoal_message *message)
{
    shoal_recv_options options;
    int rc = object_enter(channel);

    if (rc || (rc = receive_read_options(&options, given)))
        return rc;
    return receive_on_channel(channel, &options, timeout, message);
}
