/* One key as a queue, while other keys take its channel over. cases/workqueue.c sends leases. */
#include <stdlib.h>

#include "tests/crash/queue.h"

#define CHANNELS 3
#define KEY "a key of three words"

struct handle {
    shoal_rendezvous *rendezvous;
    shoal_channel *channel;
};

/* Lodgers have keys that count up, and these are the ones with a message queued. */
static uint64_t first_lodger = 1, next_lodger = 1;

static void *open_rendezvous(struct trial *trial)
{
    struct handle *handle = calloc(1, sizeof(*handle));

    assert_that(handle != NULL);
    assert_ok(shoal_rendezvous_open(
        trial->domain, QUEUE_NAME,
        SHOAL_OPTIONS(rendezvous, .channels = CHANNELS, .depth = QUEUE_CAPACITY),
        &handle->rendezvous));
    assert_ok(shoal_rendezvous_resolve(handle->rendezvous, KEY, sizeof(KEY), &handle->channel));
    return handle;
}

/* A message without a tensor takes a block too, which is lock-free only from a warm cache. */
static void *open_and_warm(struct trial *trial)
{
    static bool warm[CRASH_ROLES];
    struct handle *handle = open_rendezvous(trial);
    shoal_message message = {0};

    for (uint64_t i = 0; i < 2 * QUEUE_CAPACITY && !warm[trial->role]; i++)
        assert_ok(shoal_rendezvous_send(handle->rendezvous, &"ab"[i % 2], 1, &message, 0));
    for (uint64_t i = 0; i < 2 * QUEUE_CAPACITY && !warm[trial->role]; i++)
        assert_ok(shoal_rendezvous_recv(handle->rendezvous, &"ab"[i % 2], 1, 0, &message));
    warm[trial->role] = true;
    return handle;
}

static void close_rendezvous(void *opened)
{
    struct handle *handle = opened;

    shoal_channel_close(handle->channel);
    shoal_rendezvous_close(handle->rendezvous);
    free(handle);
}

static shoal_message pack(const struct cargo *cargo)
{
    return (shoal_message){.tensor = cargo->tensors[0], .tag = cargo->records[0]};
}

static int unpack(int status, const shoal_message *message, struct cargo *cargo)
{
    cargo->tensors[0] = message->tensor;
    cargo->records[0] = message->tag;
    return status;
}

static int send_by_key(void *handle, struct cargo *cargo)
{
    shoal_message message = pack(cargo);

    return shoal_rendezvous_send(((struct handle *)handle)->rendezvous, KEY, sizeof(KEY), &message,
                                 0);
}

static int recv_by_key(void *handle, struct cargo *cargo)
{
    shoal_message message = {0};
    int rc =
        shoal_rendezvous_recv(((struct handle *)handle)->rendezvous, KEY, sizeof(KEY), 0, &message);

    return unpack(rc, &message, cargo);
}

static int send_resolved(void *handle, struct cargo *cargo)
{
    shoal_message message = pack(cargo);

    return shoal_channel_send(((struct handle *)handle)->channel, &message, 0);
}

static int recv_resolved(void *handle, struct cargo *cargo)
{
    shoal_message message = {0};
    int rc = shoal_channel_recv(((struct handle *)handle)->channel, 0, &message);

    return unpack(rc, &message, cargo);
}

static void sublet(struct trial *trial, void *handle, bool alone)
{
    shoal_message message = {0};
    int rc;

    do {
        message.tensor = stamped_tensor(trial->domain, SMALL, next_lodger);
        rc = shoal_rendezvous_send(((struct handle *)handle)->rendezvous, &next_lodger,
                                   sizeof(next_lodger), &message, 0);
        next_lodger += !rc;
    } while (!rc);
    assert_status(rc, SHOAL_FULL);
    release_stamped(message.tensor, next_lodger);
    /* Each of the other two parties may be in the middle of taking a channel over. */
    assert_that(next_lodger - first_lodger >= (alone ? CHANNELS : CHANNELS - 2));
}

static void evict(void *handle)
{
    shoal_rendezvous *rendezvous = ((struct handle *)handle)->rendezvous;
    shoal_message message;

    for (; first_lodger < next_lodger; first_lodger++) {
        assert_ok(shoal_rendezvous_recv(rendezvous, &first_lodger, sizeof(uint64_t), 0, &message));
        release_stamped(message.tensor, first_lodger);
        assert_status(
            shoal_rendezvous_recv(rendezvous, &first_lodger, sizeof(uint64_t), 0, &message),
            SHOAL_EMPTY);
    }
}

/* Every channel is left empty under another key, so the next send must retire one. */
static void *open_after_lodgers(struct trial *trial)
{
    void *handle = open_rendezvous(trial);

    if (trial->role == SURVIVOR && !trial->victim) {
        sublet(trial, handle, true);
        evict(handle);
    }
    return handle;
}

static const struct queue_scene steady[] = {
    {"send-empty", .victim.way = QUEUE_PUSH, .work = LAP_AND_DRAIN},
    {"send-nearly-full", .victim.way = QUEUE_PUSH, .passed = 2, .queued = 3},
    {"recv-last", .victim.way = QUEUE_POP, .queued = 1, .work = LAP_AND_DRAIN},
    {"recv-full", .victim.way = QUEUE_POP, .passed = 3, .queued = 4},
};

static const struct queue_scene in_company[] = {
    {"recv-beside-paused-recv", .victim.way = QUEUE_POP, .queued = 2, .company = COMPANY_PAUSED,
     .companion.way = QUEUE_POP},
    {"send-beside-thread-receiving", .victim.way = QUEUE_PUSH, .queued = 1, .work = LAP_AND_DRAIN,
     .company = COMPANY_THREAD, .companion.way = QUEUE_POP},
};

static const struct queue_scene fresh[] = {
    {"send", .victim.way = QUEUE_PUSH, .cold = true},
    {"send-while-others-fill-the-table", .victim.way = QUEUE_PUSH, .cold = true,
     .work = LAP_AND_DRAIN},
};

static const struct queue_scene fresh_in_company[] = {
    {"send-beside-paused-send", .victim.way = QUEUE_PUSH, .cold = true, .work = NUDGE,
     .company = COMPANY_PAUSED, .companion.way = QUEUE_PUSH},
};

CRASH_CASES
{
    static const struct queue_kind keyed = {open_rendezvous, close_rendezvous, send_by_key,
                                            recv_by_key,     .sublet = sublet, evict};
    static struct queue_kind resolved, bare, retiring;

    resolved = bare = retiring = keyed;
    resolved.push = send_resolved;
    resolved.pop = recv_resolved;
    bare.open = open_and_warm;
    bare.record_size = sizeof(uint64_t);
    retiring.open = open_after_lodgers;

    queue_add_cases("rendezvous/keyed", &keyed, steady, ARRAY_SIZE(steady));
    queue_add_cases("rendezvous/keyed", &keyed, in_company, ARRAY_SIZE(in_company));
    queue_add_cases("rendezvous/resolved", &resolved, steady, ARRAY_SIZE(steady));
    queue_add_cases("rendezvous/no-tensor", &bare, steady, ARRAY_SIZE(steady));
    queue_add_cases("rendezvous/fresh-key", &keyed, fresh, ARRAY_SIZE(fresh));
    queue_add_cases("rendezvous/retiring", &retiring, fresh, ARRAY_SIZE(fresh));
    queue_add_cases("rendezvous/retiring", &retiring, fresh_in_company,
                    ARRAY_SIZE(fresh_in_company));
}
