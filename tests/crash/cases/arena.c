/* Allocation, and the calls that move memory between a peer and the domain. */
#include "tests/crash/props.h"

enum {
    KEEPSAKE = 1,
    FRESH,
    RIVAL,
};

struct scene {
    const char *name;
    crash_hook *operate;
    size_t bytes;
    size_t warmed; /* a tensor of this size has been allocated and released before */
    bool virgin;   /* the victim has allocated nothing at all */
    bool lock_free;
    uint64_t warm_bytes;
    enum crash_company company;
};

static const struct scene *scene;
static struct {
    shoal_tensor tensor;
    int status;
} results[CRASH_ROLES];
static shoal_tensor rivals[2];

static void set_up(struct trial *trial)
{
    scene = trial->variant;
    squatters_warm(trial);
    post(trial, stamped_tensor(trial->domain, SMALL, KEEPSAKE));
    release_stamped(collect(trial), KEEPSAKE);
}

/* A tensor of the victim's outlives it, so its memory cannot simply all go back. */
static void prepare(struct trial *trial)
{
    if (!scene->virgin && trial->role == VICTIM)
        post(trial, stamped_tensor(trial->domain, SMALL, KEEPSAKE));
    if (scene->warmed)
        release_stamped(stamped_tensor(trial->domain, scene->warmed, FRESH), FRESH);
}

static void allocate(struct trial *trial)
{
    results[trial->role].status =
        try_alloc(trial->domain, scene->bytes, &results[trial->role].tensor);
}

static void reserve(struct trial *trial)
{
    results[trial->role].status = shoal_arena_reserve(trial->domain, scene->bytes, NULL);
}

static void trim(struct trial *trial)
{
    results[trial->role].status = shoal_arena_trim(trial->domain);
}

static void finish(struct trial *trial)
{
    shoal_tensor tensor = results[trial->role].tensor;

    /* Two at once, the one may have waited in vain for the other. */
    if (scene->lock_free || !scene->company || results[trial->role].status != SHOAL_TIMED_OUT)
        assert_ok(results[trial->role].status);
    if (tensor.opaque[0]) {
        stamp_tensor(tensor, FRESH);
        release_stamped(tensor, FRESH);
    }
}

/* A new small size refills the cache, and a large one takes units, perhaps the victim's. */
static void allocate_rivals(struct trial *trial, bool may_wait)
{
    static const size_t sizes[ARRAY_SIZE(rivals)] = {16 * KiB, LARGE};

    for (size_t i = 0; i < ARRAY_SIZE(rivals); i++) {
        int rc = rivals[i].opaque[0] ? 0 : try_alloc(trial->domain, sizes[i], &rivals[i]);

        if (may_wait && !crash_got_lock(trial, rc))
            return;
        assert_ok(rc);
        stamp_tensor(rivals[i], RIVAL);
    }
}

static void meanwhile(struct trial *trial)
{
    squatters_move_in(trial);
    allocate_rivals(trial, !scene->lock_free);
}

static int verdict(struct trial *trial)
{
    for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
        assert_that(!rivals[i].opaque[0] || read_tensor(rivals[i]) == RIVAL);
    allocate_rivals(trial, false);
    squatters_warm(trial);
    if (!scene->virgin)
        release_stamped(collect(trial), KEEPSAKE);
    for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
        release_stamped(rivals[i], RIVAL);
    squatters_move_out(trial);
    return 0;
}

static const struct scene scenes[] = {
    {"alloc-warm", allocate, SMALL, .warmed = SMALL, .lock_free = true},
    {"alloc-warm-beside-thread", allocate, SMALL, .warmed = SMALL, .lock_free = true,
     .company = COMPANY_THREAD},
    {"alloc-warm-large", allocate, LARGE, .warmed = LARGE, .lock_free = true},
    {"alloc-first", allocate, SMALL, .virgin = true},
    {"alloc-refill", allocate, .bytes = 4 * KiB},
    {"alloc-refill-growing", allocate, .bytes = 1792 * KiB},
    {"alloc-large", allocate, .bytes = 2 * LARGE},
    {"alloc-large-over-warm-limit", allocate, 2 * LARGE, .warmed = LARGE, .warm_bytes = 1},
    {"alloc-large-after-dead-alloc", allocate, LARGE, .virgin = true, .company = COMPANY_DEAD},
    {"reserve", reserve, .bytes = 2 * LARGE},
    {"trim-small", trim, .warmed = 1792 * KiB},
    {"trim-large", trim, .warmed = 2 * LARGE},
};

CRASH_CASES
{
    for (const struct scene *each = scenes; each < scenes + ARRAY_SIZE(scenes); each++)
        crash_add(&(struct crash_case){.set_up = set_up,
                                       .victim = {prepare, each->operate, finish},
                                       .meanwhile = meanwhile,
                                       .verdict = verdict,
                                       .clean_up = delete_post,
                                       .no_outcome = true,
                                       .variant = each,
                                       .company = each->company,
                                       .companion = {prepare, each->operate, finish},
                                       .warm_bytes = each->warm_bytes},
                  "arena/%s", each->name);
}
