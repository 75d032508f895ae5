/* Aborting a rendezvous, and sending and receiving while another does. */
#include <string.h>

#include "tests/crash/props.h"

#define NAME "aborted"
#define QUEUED 2

static const char *const texts[CRASH_ROLES] = {"the survivor's reason", "the victim's",
                                               "that of the companion"};

static struct party {
    shoal_rendezvous *rendezvous;
    shoal_message message;
    int status;
} parties[CRASH_ROLES];

/* The code of the abort that the survivor has seen, which must stay. */
static int standing;

static void join(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    assert_ok(shoal_rendezvous_open(trial->domain, NAME,
                                    SHOAL_OPTIONS(rendezvous, .channels = 2, .depth = QUEUED + 1),
                                    &party->rendezvous));
}

static void join_with_tensor(struct trial *trial)
{
    join(trial);
    parties[trial->role].message.tensor = stamped_tensor(trial->domain, SMALL, 0);
}

static void set_up(struct trial *trial)
{
    join(trial);
    for (int i = 0; i < QUEUED; i++) {
        shoal_message message = {.tensor = stamped_tensor(trial->domain, SMALL, 0)};

        assert_ok(shoal_rendezvous_send(parties[SURVIVOR].rendezvous, "k", 1, &message, 0));
    }
}

static void abort_it(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status =
        shoal_rendezvous_abort(party->rendezvous, (int)trial->role + 1, texts[trial->role]);
}

static void send_one(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    if (!(party->status = shoal_rendezvous_send(party->rendezvous, "k", 1, &party->message, 0)))
        party->message.tensor = (shoal_tensor){0};
}

static void receive_one(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_rendezvous_recv(party->rendezvous, "k", 1, 0, &party->message);
}

static void finish(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    if (party->status)
        assert_status(party->status, SHOAL_ERR_ABORTED);
    if (party->message.tensor.opaque[0])
        release_stamped(party->message.tensor, 0);
    shoal_rendezvous_close(party->rendezvous);
}

/* An abort is whole or absent, never changes, and lets nothing through. */
static bool is_aborted(void)
{
    shoal_rendezvous *rendezvous = parties[SURVIVOR].rendezvous;
    shoal_abort_info info = {.size = sizeof(info)};
    shoal_message message = {0};

    assert_ok(shoal_rendezvous_status(rendezvous, &info));
    assert_that(!standing || info.code == standing);
    if (!(standing = info.code))
        return false;
    assert_that(info.code <= CRASH_ROLES && !strcmp(info.text, texts[info.code - 1]));
    assert_status(shoal_rendezvous_recv(rendezvous, "k", 1, 0, &message), SHOAL_ERR_ABORTED);
    assert_status(shoal_rendezvous_send(rendezvous, "j", 1, &message, 0), SHOAL_ERR_ABORTED);
    return true;
}

static void abort_meanwhile(struct trial *trial)
{
    is_aborted();
    abort_it(trial);
    assert_ok(parties[SURVIVOR].status);
    assert_that(is_aborted());
}

static void look_meanwhile(struct trial *trial)
{
    (void)trial;
    is_aborted();
}

/* The harness sees to it that an aborted one has kept no tensor. */
static int verdict(struct trial *trial)
{
    if (is_aborted())
        return 1;
    for (int i = 0; i < QUEUED; i++) {
        receive_one(trial);
        assert_ok(parties[SURVIVOR].status);
        release_stamped(parties[SURVIVOR].message.tensor, 0);
    }
    return 0;
}

/* With the abort made by the survivor, there is none if the victim is killed outright. */
static int abort_and_judge(struct trial *trial)
{
    if (trial->mode == CRASH_KILL)
        abort_meanwhile(trial);
    assert_that(is_aborted());
    return 0;
}

static void clean_up(struct trial *trial)
{
    shoal_rendezvous_close(parties[SURVIVOR].rendezvous);
    assert_ok(shoal_domain_delete(trial->domain, NAME));
}

static void add_beside_abort(const char *name, struct crash_script victim)
{
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = victim,
                                   .meanwhile = abort_meanwhile,
                                   .verdict = abort_and_judge,
                                   .clean_up = clean_up,
                                   .no_outcome = true},
              "abort/%s", name);
}

CRASH_CASES
{
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = {join, abort_it, finish},
                                   .meanwhile = look_meanwhile,
                                   .verdict = verdict,
                                   .clean_up = clean_up},
              "abort/alone");
    add_beside_abort("beside-abort", (struct crash_script){join, abort_it, finish});
    add_beside_abort("beside-send", (struct crash_script){join_with_tensor, send_one, finish});
    add_beside_abort("beside-recv", (struct crash_script){join, receive_one, finish});
}
