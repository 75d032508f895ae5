/* Retain and release, while the tensor's other holds come and go. */
#include "tests/crash/props.h"

#define SUBJECT 7

enum owner {
    OWNER_SURVIVOR,
    OWNER_VICTIM,
    OWNER_GONE,
};

/* What the survivor does with a hold of its own. */
enum share {
    SHARE_NONE,
    SHARE_GIVEN_UP, /* before the operation */
    SHARE_RELEASED, /* during it */
    SHARE_MOVED,    /* during it: retains, and releases the source */
};

struct scene {
    const char *name;
    crash_hook *operate;
    enum owner owner;
    enum share share;
    int moves; /* of the survivor's hold before the operation, which decides where it lies */
    bool survivor_first; /* it has the hold inside the descriptor, which a scan meets first */
    bool large;
    uint64_t warm_bytes;
    enum crash_company company;
    crash_hook *companion;
};

static const struct scene *scene;
static struct party {
    shoal_tensor held, retained;
    int status;
} parties[CRASH_ROLES];

static void give_up(shoal_tensor *tensor)
{
    if (tensor->opaque[0])
        release_stamped(*tensor, SUBJECT);
    *tensor = (shoal_tensor){0};
}

/* Posts a hold for each party. The survivor collects last. */
static void allocate(struct trial *trial)
{
    shoal_tensor holds[CRASH_ROLES];
    int count = 1 + !!scene->share + !!scene->company;

    holds[0] = stamped_tensor(trial->domain, scene->large ? LARGE : SMALL, SUBJECT);
    for (int i = 1; i < count; i++)
        assert_ok(shoal_tensor_retain(holds[0], &holds[i]));
    for (int i = 0; i < count; i++)
        post(trial, holds[scene->survivor_first ? count - 1 - i : i]);
}

static void set_up(struct trial *trial)
{
    scene = trial->variant;
    squatters_warm(trial);
    if (scene->owner == OWNER_SURVIVOR)
        allocate(trial);
    if (scene->owner == OWNER_GONE) {
        crash_dismiss(crash_invite(trial, allocate, NULL));
        assert_ok(shoal_domain_recover(trial->domain));
    }
}

static void prepare(struct trial *trial)
{
    if (scene->owner == OWNER_VICTIM && trial->role == VICTIM)
        allocate(trial);
    parties[trial->role].held = collect(trial);
}

static void move_hold(void)
{
    struct party *survivor = &parties[SURVIVOR];
    shoal_tensor source = survivor->held;

    assert_ok(shoal_tensor_retain(source, &survivor->held));
    give_up(&source);
}

static void stage(struct trial *trial)
{
    if (scene->share)
        parties[SURVIVOR].held = collect(trial);
    for (int i = 0; i < scene->moves; i++)
        move_hold();
    if (scene->share == SHARE_GIVEN_UP)
        give_up(&parties[SURVIVOR].held);
}

static void retain(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_tensor_retain(party->held, &party->retained);
}

static void release(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_tensor_release(party->held);
    party->held = (shoal_tensor){0};
}

static void finish(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    assert_ok(party->status);
    give_up(&party->held);
    give_up(&party->retained);
}

static void meanwhile(struct trial *trial)
{
    if (scene->share == SHARE_RELEASED)
        give_up(&parties[SURVIVOR].held);
    if (scene->share == SHARE_MOVED)
        move_hold();
    squatters_move_in(trial);
}

static int verdict(struct trial *trial)
{
    squatters_move_out(trial);
    assert_that(stats_of(trial->domain).tensors == !!parties[SURVIVOR].held.opaque[0]);
    squatters_warm(trial);
    if (scene->large)
        release_stamped(stamped_tensor(trial->domain, LARGE, 0), 0);
    give_up(&parties[SURVIVOR].held);
    return 0;
}

static const struct scene scenes[] = {
    {"retain-sole", retain, .owner = OWNER_VICTIM},
    {"retain-beside-release", retain, .share = SHARE_RELEASED, .survivor_first = true},
    {"retain-beside-move", retain, .share = SHARE_MOVED, .moves = 1},
    {"retain-beside-paused-release", retain, .share = SHARE_RELEASED, .company = COMPANY_PAUSED,
     .companion = release},
    {"retain-beside-thread-retaining", retain, .share = SHARE_MOVED, .company = COMPANY_THREAD,
     .companion = retain},
    {"release-own", release, .owner = OWNER_VICTIM},
    {"release-sole", release, .owner = OWNER_SURVIVOR},
    {"release-large", release, .large = true},
    {"release-large-over-warm-limit", release, OWNER_VICTIM, .large = true, .warm_bytes = 1},
    {"release-last-holder", release, .share = SHARE_GIVEN_UP},
    {"release-beside-release", release, .share = SHARE_RELEASED},
    {"release-beside-move", release, .share = SHARE_MOVED},
    {"release-beside-move-from-first", release, .share = SHARE_MOVED, .survivor_first = true},
    {"release-beside-move-back", release, .share = SHARE_MOVED, .moves = 1},
    {"release-beside-paused-release", release, .company = COMPANY_PAUSED, .companion = release},
    {"release-beside-paused-retain", release, .company = COMPANY_PAUSED, .companion = retain},
    {"release-after-dead-release", release, .company = COMPANY_DEAD, .companion = release},
    {"release-of-gone-owner", release, .owner = OWNER_GONE},
    {"release-large-of-gone-owner", release, OWNER_GONE, .large = true},
    {"release-shared-of-gone-owner", release, OWNER_GONE, .share = SHARE_RELEASED},
};

CRASH_CASES
{
    for (const struct scene *each = scenes; each < scenes + ARRAY_SIZE(scenes); each++)
        crash_add(&(struct crash_case){.set_up = set_up,
                                       .victim = {prepare, each->operate, finish},
                                       .stage = stage,
                                       .meanwhile = meanwhile,
                                       .verdict = verdict,
                                       .clean_up = delete_post,
                                       .no_outcome = true,
                                       .variant = each,
                                       .company = each->company,
                                       .companion = {prepare, each->companion, finish},
                                       .warm_bytes = each->warm_bytes},
                  "hold/%s", each->name);
}
