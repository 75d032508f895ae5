/* A rendezvous with a single channel, of a depth that is no power of two. */
#include "tests/crash/props.h"

#define NAME "single"
#define DEPTH 3

static shoal_rendezvous *rendezvous;
static shoal_message message;
static int status;

static void join(struct trial *trial)
{
    assert_ok(shoal_rendezvous_open(trial->domain, NAME,
                                    SHOAL_OPTIONS(rendezvous, .channels = 1, .depth = DEPTH),
                                    &rendezvous));
}

static int send_tag(const char *key, uint64_t tag)
{
    return shoal_rendezvous_send(rendezvous, key, 1, &(shoal_message){.tag = tag}, 0);
}

static int drain(const char *key)
{
    int count = 0, rc;

    for (; !(rc = shoal_rendezvous_recv(rendezvous, key, 1, 0, &message)); count++)
        if (message.tensor.opaque[0])
            release_stamped(message.tensor, message.tag);
    assert_status(rc, SHOAL_EMPTY);
    return count;
}

static void send_one(struct trial *trial)
{
    (void)trial;
    status = send_tag("v", 0);
}

static void leave(struct trial *trial)
{
    (void)trial;
    if (status)
        assert_status(status, SHOAL_FULL);
    if (message.tensor.opaque[0])
        release_stamped(message.tensor, message.tag);
    shoal_rendezvous_close(rendezvous);
}

/* Without a wait or a recovery, a dead sender's channel serves another key. */
static void take_the_channel_over(struct trial *trial)
{
    *(int *)trial->notes = drain("v");
    if (trial->mode == CRASH_STOP)
        return;
    assert_ok(send_tag("s", 0));
    assert_that(drain("s") == 1);
}

static int count_arrivals(struct trial *trial)
{
    return *(int *)trial->notes + drain("v");
}

static void nearly_fill(struct trial *trial)
{
    join(trial);
    for (int i = 1; i < DEPTH; i++)
        assert_ok(send_tag("v", 0));
}

static void fill(struct trial *trial)
{
    (void)trial;
    while (!send_tag("v", 0))
        continue;
}

static int check_depth(struct trial *trial)
{
    fill(trial);
    assert_that(drain("v") == DEPTH);
    return 0;
}

static void queue_tensor(struct trial *trial)
{
    shoal_message queued = {.tensor = stamped_tensor(trial->domain, SMALL, 7), .tag = 7};

    join(trial);
    assert_ok(shoal_rendezvous_send(rendezvous, "v", 1, &queued, 0));
}

static void join_warm(struct trial *trial)
{
    squatters_warm(trial);
    join(trial);
}

static void receive_copy(struct trial *trial)
{
    (void)trial;
    status = shoal_rendezvous_recv_with(rendezvous, "v", 1, SHOAL_OPTIONS(recv, .copy = true), 0,
                                        &message);
}

static int count_departures(struct trial *trial)
{
    return 1 - count_arrivals(trial);
}

static void clean_up(struct trial *trial)
{
    shoal_rendezvous_close(rendezvous);
    assert_ok(shoal_domain_delete(trial->domain, NAME));
}

CRASH_CASES
{
    crash_add(&(struct crash_case){.set_up = join,
                                   .victim = {join, send_one, leave},
                                   .meanwhile = take_the_channel_over,
                                   .verdict = count_arrivals,
                                   .clean_up = clean_up},
              "channel/send-on-the-only-one");
    crash_add(&(struct crash_case){.set_up = nearly_fill,
                                   .victim = {join, send_one, leave},
                                   .meanwhile = fill,
                                   .verdict = check_depth,
                                   .clean_up = clean_up,
                                   .no_outcome = true},
              "channel/send-at-the-depth");
    crash_add(&(struct crash_case){.set_up = queue_tensor,
                                   .victim = {join_warm, receive_copy, leave},
                                   .verdict = count_departures,
                                   .clean_up = clean_up},
              "channel/recv-a-copy");
}
