/* An anonymous rendezvous lasts exactly as long as a live process has a handle on it. */
#include <stdio.h>

#include "tests/crash/props.h"

static const shoal_rendezvous_options small = {.size = sizeof(small), .channels = 1, .depth = 1};

static struct party {
    shoal_rendezvous *rendezvous;
    shoal_channel *channel;
    int status;
} parties[CRASH_ROLES];

static void create(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_rendezvous_open(trial->domain, NULL, &small, &party->rendezvous);
}

static void create_and_tell(struct trial *trial)
{
    struct party *party = &parties[trial->role];
    shoal_message message = {.tensor = stamped_tensor(trial->domain, SMALL, 1)};

    create(trial);
    assert_ok(party->status);
    assert_ok(shoal_rendezvous_send(party->rendezvous, "k", 1, &message, 0));
    (void)snprintf(trial->notes, CRASH_NOTES_SIZE, "%s", shoal_rendezvous_name(party->rendezvous));
}

static void join(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status =
        shoal_rendezvous_open(trial->domain, trial->notes,
                              SHOAL_OPTIONS(rendezvous, .mode = SHOAL_JOIN), &party->rendezvous);
}

static void resolve(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_rendezvous_resolve(party->rendezvous, "k", 1, &party->channel);
}

static void leave(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    shoal_channel_close(party->channel);
    shoal_rendezvous_close(party->rendezvous);
    *party = (struct party){0};
}

/* Whoever has got a handle finds the message still there. */
static void use_and_leave(struct trial *trial)
{
    struct party *party = &parties[trial->role];
    shoal_message message;

    if (party->status)
        assert_status(party->status, SHOAL_ERR_NOT_FOUND);
    if (party->rendezvous) {
        assert_ok(shoal_rendezvous_recv(party->rendezvous, "k", 1, 0, &message));
        release_stamped(message.tensor, 1);
    }
    leave(trial);
}

static int nothing_is_left(struct trial *trial)
{
    use_and_leave(trial);
    assert_that(stats_of(trial->domain).objects == 0);
    return 0;
}

static void add(const char *name, crash_hook *set_up, struct crash_script victim,
                crash_hook *meanwhile)
{
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = victim,
                                   .meanwhile = meanwhile,
                                   .verdict = nothing_is_left,
                                   .no_outcome = true},
              "anonymous/%s", name);
}

CRASH_CASES
{
    add("create", NULL, (struct crash_script){squatters_warm, create, leave}, NULL);
    add("close-last", NULL, (struct crash_script){create_and_tell, leave, NULL}, NULL);
    add("close-beside-join", NULL, (struct crash_script){create_and_tell, leave, NULL}, join);
    add("close-beside-close", create_and_tell, (struct crash_script){join, leave, NULL}, leave);
    add("join-beside-close", create_and_tell, (struct crash_script){NULL, join, use_and_leave},
        leave);
    add("resolve-beside-close", create_and_tell,
        (struct crash_script){join, resolve, use_and_leave}, leave);
}
