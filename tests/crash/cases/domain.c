/* Creating, joining and leaving a domain, with each backing. */
#include <unistd.h>

#include "tests/crash/props.h"

#define KEEPSAKE 1

static int status;
static shoal_tensor last_view;

static void open_domain(struct trial *trial)
{
    status = crash_open(trial, SHOAL_CREATE_OR_JOIN);
}

static void must_open(struct trial *trial)
{
    if (!trial->domain)
        assert_ok(crash_open(trial, SHOAL_CREATE_OR_JOIN));
}

static void post_keepsake(struct trial *trial)
{
    post(trial, stamped_tensor(trial->domain, SMALL, KEEPSAKE));
}

/* The tensor shows whether the survivor is in the same domain. */
static void finish_opening(struct trial *trial)
{
    assert_ok(status);
    post_keepsake(trial);
}

static void try_opening(struct trial *trial)
{
    int rc = trial->domain ? 0 : crash_open(trial, SHOAL_CREATE_OR_JOIN);

    if (rc != SHOAL_TIMED_OUT || trial->mode != CRASH_STOP)
        assert_ok(rc);
}

static int meet_victim(struct trial *trial)
{
    shoal_tensor tensor;

    must_open(trial);
    assert_that(stats_of(trial->domain).peers == 1U + (trial->mode == CRASH_STOP));
    if (trial->mode == CRASH_STOP)
        release_stamped(collect(trial), KEEPSAKE);
    assert_that(!try_collect(trial, &tensor));
    return 0;
}

static void leave_remains(struct trial *trial)
{
    pid_t child = fork();

    if (!child) {
        must_open(trial);
        post_keepsake(trial);
        _exit(0);
    }
    child_join(child);
}

static void pass_through(struct trial *trial)
{
    squatters_warm(trial);
    shoal_domain_close(trial->domain);
}

/* Nobody who comes or goes holds a joiner up. */
static void receive_guest(struct trial *trial)
{
    crash_dismiss(crash_invite(trial, pass_through, NULL));
}

/* A dead peer that the victim will find when it joins. */
static void lose_guest(struct trial *trial)
{
    crash_dismiss(crash_invite(trial, squatters_move_in, NULL));
}

static void settle_in(struct trial *trial)
{
    must_open(trial);
    post_keepsake(trial);
}

static void close_domain(struct trial *trial)
{
    shoal_domain_close(trial->domain);
}

static void keep_last_view(struct trial *trial)
{
    settle_in(trial);
    last_view = stamped_tensor(trial->domain, SMALL, 0);
    shoal_domain_close(trial->domain);
}

static void drop_last_view(struct trial *trial)
{
    (void)trial;
    shoal_tensor_release(last_view);
}

static int find_keepsake(struct trial *trial)
{
    squatters_move_in(trial);
    release_stamped(collect(trial), KEEPSAKE);
    squatters_move_out(trial);
    assert_that(stats_of(trial->domain).peers == 1);
    return 0;
}

/* Only one who came while the victim was still attached can have kept the contents alive. */
static int find_all_or_nothing(struct trial *trial)
{
    bool came_in_time = trial->domain && trial->mode == CRASH_STOP;
    shoal_tensor tensor;

    must_open(trial);
    if (came_in_time && stats_of(trial->domain).objects)
        return find_keepsake(trial);
    assert_that(!try_collect(trial, &tensor));
    return 0;
}

static const struct {
    const char *name;
    struct crash_case subject;
} cases[] = {
    {"create",
     {.start = START_NO_DOMAIN,
      .victim = {NULL, open_domain, finish_opening},
      .meanwhile = try_opening,
      .verdict = meet_victim}},
    {"create-over-remains",
     {.start = START_NO_DOMAIN,
      .set_up = leave_remains,
      .victim = {NULL, open_domain, finish_opening},
      .meanwhile = try_opening,
      .verdict = meet_victim}},
    {"join",
     {.start = START_SURVIVOR_JOINED,
      .victim = {NULL, open_domain, finish_opening},
      .meanwhile = receive_guest,
      .verdict = meet_victim}},
    {"join-after-death",
     {.start = START_SURVIVOR_JOINED,
      .stage = lose_guest,
      .victim = {NULL, open_domain, finish_opening},
      .verdict = meet_victim}},
    {"close", {.victim = {settle_in, close_domain, NULL}, .verdict = find_keepsake}},
    {"close-by-last-view",
     {.victim = {keep_last_view, drop_last_view, NULL}, .verdict = find_keepsake}},
    {"close-last-peer",
     {.start = START_NO_DOMAIN,
      .victim = {settle_in, close_domain, NULL},
      .meanwhile = try_opening,
      .verdict = find_all_or_nothing}},
};

CRASH_CASES
{
    for (int file_backed = 0; file_backed < 2; file_backed++) {
        for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
            struct crash_case subject = cases[i].subject;

            subject.file_backed = file_backed;
            subject.clean_up = delete_post;
            subject.no_outcome = true;
            crash_add(&subject, "domain/%s/%s", file_backed ? "file" : "memfd", cases[i].name);
        }
    }
}
