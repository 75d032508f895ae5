/*
 * An appendable work queue: an item that was accepted is done exactly once and whole, or is set
 * aside, whoever dies while it is appended, taken, prefetched, set aside or restored.
 */
#include <string.h>

#include "ipc/workqueue/progress.h"
#include "tests/crash/props.h"

#define CAPACITY 3
#define WORDS 3
#define LAPS (CAPACITY + SPARE_BUFFERS + 1) /* items that reuse every slot and buffer */
#define MOST_ITEMS 128

/* An item is known by the number stamped on it. The others use their role as theirs. */
#define FIRST_OF_SURVIVOR CRASH_ROLES

struct notes {
    uint8_t accepted[MOST_ITEMS];
    uint8_t done[MOST_ITEMS];
    bool in_doubt[MOST_ITEMS]; /* in a call that has not been heard of since */
    int made;
    int failures; /* attempts that had ended when items were done */
    int set_aside;
    bool sealed; /* as the survivor found it */
};

struct scene {
    const char *name;
    crash_hook *prepare;
    crash_hook *operate;
    int (*outcome)(void);
    int queued; /* by the survivor, before */
    uint32_t max_attempts;
    enum crash_company company;
    crash_hook *companion_prepare;
    crash_hook *companion_operate;
};

static const struct scene *scene;
static struct notes *notes;
static shoal_workqueue *queue;
static struct party {
    uint64_t work[WORDS];
    shoal_lease leases[2];
    size_t lease_count;
    shoal_prefetcher *prefetcher;
    int status;
} parties[CRASH_ROLES];

static void open_queue(struct trial *trial)
{
    assert_ok(shoal_workqueue_open(
        trial->domain, "work",
        SHOAL_OPTIONS(workqueue, .appendable = true, .max_leases = 5, .append_capacity = CAPACITY,
                      .append_size = WORDS * sizeof(uint64_t), .max_attempts = scene->max_attempts),
        &queue));
}

static uint64_t number_of(const shoal_lease *lease)
{
    uint64_t work[WORDS + 1], number;
    size_t length;

    assert_ok(shoal_workqueue_read(queue, lease, sizeof(work), (char *)work, &length));
    assert_that(length == WORDS * sizeof(uint64_t));
    number = read_stamp(work, length);
    assert_that(number < MOST_ITEMS);
    return number;
}

static void acknowledge(const shoal_lease *lease)
{
    notes->done[number_of(lease)]++;
    assert_ok(shoal_workqueue_ack(queue, lease));
}

static void append(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_workqueue_append(queue, party->work, sizeof(party->work), 0);
}

static void seal(struct trial *trial)
{
    parties[trial->role].status = shoal_workqueue_seal(queue);
}

static void take(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_workqueue_take(queue, 0, party->leases);
    party->lease_count = !party->status;
}

static void take_burst(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_workqueue_take_burst(queue, 2, 0, party->leases, &party->lease_count);
}

static void take_prefetched(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_prefetcher_take(party->prefetcher, 0, party->leases);
    party->lease_count = !party->status;
}

static void release(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    party->status = shoal_workqueue_release(queue, party->leases);
    party->lease_count = 0;
}

static void write_work(struct trial *trial)
{
    stamp(parties[trial->role].work, sizeof(parties->work), trial->role);
    notes->in_doubt[trial->role] = true;
}

static void hold_lease(struct trial *trial)
{
    take(trial);
    assert_ok(parties[trial->role].status);
}

static void hold_one_ahead(struct trial *trial)
{
    struct party *party = &parties[trial->role];

    assert_ok(shoal_prefetcher_open(queue, 1, &party->prefetcher));
    take_prefetched(trial);
    assert_ok(party->status);
    acknowledge(party->leases);
}

/* Releasing this lease gives the item its attempts anew. */
static void find_set_aside(struct trial *trial)
{
    size_t listed;

    hold_lease(trial);
    release(trial);
    assert_ok(shoal_workqueue_list_set_aside(queue, 1, parties[trial->role].leases, &listed));
    assert_that(listed == 1);
}

static int survivor_append(struct trial *trial)
{
    uint64_t number = FIRST_OF_SURVIVOR + (uint64_t)notes->made++;

    assert_that(number < MOST_ITEMS);
    stamp(parties[SURVIVOR].work, sizeof(parties->work), number);
    append(trial);
    notes->accepted[number] = !parties[SURVIVOR].status;
    return parties[SURVIVOR].status;
}

static int work_off(void)
{
    shoal_lease lease;
    int status;

    while (!(status = shoal_workqueue_take(queue, 0, &lease))) {
        notes->failures += (int)lease.attempt - 1;
        acknowledge(&lease);
    }
    return status;
}

static void set_up(struct trial *trial)
{
    scene = trial->variant;
    notes = trial->notes;
    open_queue(trial);
    for (int i = 0; i < scene->queued; i++)
        assert_ok(survivor_append(trial));
}

static void prepare(struct trial *trial)
{
    crash_hook *hook = trial->role == VICTIM ? scene->prepare : scene->companion_prepare;

    open_queue(trial);
    if (hook)
        hook(trial);
}

static void finish(struct trial *trial)
{
    struct party *party = &parties[trial->role];
    crash_hook *call = trial->role == VICTIM ? scene->operate : scene->companion_operate;
    bool may_be_sealed = scene->operate == seal || scene->companion_operate == seal;

    if (call == append) {
        assert_that(!party->status || party->status == SHOAL_FULL ||
                    (party->status == SHOAL_ERR_INVALID && may_be_sealed));
        notes->accepted[trial->role] = !party->status;
        notes->in_doubt[trial->role] = false;
    } else if (call == seal || call == release || party->status != SHOAL_EMPTY) {
        assert_ok(party->status);
    }
    while (party->lease_count)
        acknowledge(&party->leases[--party->lease_count]);
    shoal_prefetcher_close(party->prefetcher);
}

/* Nothing but a seal may get in its way. It leaves an item where the victim had its eye. */
static void lap(struct trial *trial)
{
    for (int i = 0; i < LAPS; i++) {
        int taking = work_off(), appending = survivor_append(trial);

        if (appending == SHOAL_ERR_INVALID)
            return;
        assert_status(taking, SHOAL_EMPTY);
        assert_ok(appending);
    }
}

static int verdict(struct trial *trial)
{
    shoal_workqueue_info info = {.size = sizeof(info)};
    shoal_lease aside;
    uint64_t done = 0;
    size_t listed;

    (void)trial;
    assert_ok(shoal_workqueue_describe(queue, &info));
    notes->sealed = info.sealed;
    assert_ok(shoal_workqueue_seal(queue));
    assert_status(work_off(), SHOAL_END);
    while (!shoal_workqueue_list_set_aside(queue, 1, &aside, &listed) && listed) {
        notes->set_aside++;
        acknowledge(&aside);
    }
    for (int item = 0; item < MOST_ITEMS; item++) {
        if (notes->done[item] != notes->accepted[item] &&
            !(notes->done[item] == 1 && notes->in_doubt[item]))
            fail_msg("item %d was done %d times\n", item, notes->done[item]);
        done += notes->done[item];
    }
    assert_ok(shoal_workqueue_describe(queue, &info));
    assert_that(info.appended == done && info.acknowledged == done && !info.waiting);
    return scene->outcome ? scene->outcome() : 0;
}

static void clean_up(struct trial *trial)
{
    shoal_workqueue_close(queue);
    assert_ok(shoal_domain_delete(trial->domain, "work"));
}

static int appended(void)
{
    return notes->done[VICTIM];
}

static int sealed(void)
{
    return notes->sealed;
}

static int attempted(void)
{
    return notes->failures + notes->set_aside;
}

static int retried(void)
{
    return !notes->set_aside;
}

/* What a restore brings: a leased item, one that is set aside, and a full ring. */
#define RESTORED (2 + CAPACITY)
#define FIRST_RESTORED (MOST_ITEMS - RESTORED)

static uint64_t texts[RESTORED][WORDS];
static struct pending_item pending[RESTORED];

static void write_checkpoint(struct trial *trial)
{
    (void)trial;
    for (uint64_t i = 0; i < RESTORED; i++) {
        stamp(texts[i], sizeof(*texts), FIRST_RESTORED + i);
        pending[i] = (struct pending_item){i, 0, i == 1, i * sizeof(*texts), sizeof(*texts)};
    }
}

static void restore(struct trial *trial)
{
    struct workqueue_progress saved = {.appended_taken = 2,
                                       .pending = pending,
                                       .pending_count = RESTORED,
                                       .texts = (char *)texts,
                                       .text_bytes = sizeof(texts)};

    parties[trial->role].status = workqueue_restore((const struct object *)queue, &saved);
}

static void expect_restored_items(void)
{
    memset(notes->accepted, 0, MOST_ITEMS);
    memset(notes->accepted + FIRST_RESTORED, 1, RESTORED);
}

static void roll_back(struct trial *trial)
{
    write_checkpoint(trial);
    restore(trial);
    assert_ok(parties[SURVIVOR].status);
    expect_restored_items();
    work_off();
}

static void try_appending(struct trial *trial)
{
    int status = survivor_append(trial);

    if (status != SHOAL_FULL && (status != SHOAL_ERR_PEER_DIED || trial->mode == CRASH_STOP))
        assert_ok(status);
}

/* An append that a restore follows is dropped by it, so the item stays in doubt. */
static void expect_success(struct trial *trial)
{
    assert_ok(parties[trial->role].status);
}

/* 0: as before; 1: cut short, and then repeated; 2: restored. */
static int judge_restore(struct trial *trial)
{
    int status = work_off();
    bool restored = notes->done[FIRST_RESTORED];

    if (status == SHOAL_ERR_PEER_DIED) {
        assert_status(shoal_workqueue_seal(queue), SHOAL_ERR_PEER_DIED);
        roll_back(trial);
    } else if (restored) {
        expect_restored_items();
    }
    verdict(trial);
    return status == SHOAL_ERR_PEER_DIED ? 1 : 2 * restored;
}

static const struct scene scenes[] = {
    {"append-first", write_work, append, appended, .queued = 0},
    {"append-last-place", write_work, append, appended, .queued = CAPACITY - 1},
    {"append-beside-paused-append", write_work, append, appended, .company = COMPANY_PAUSED,
     .companion_prepare = write_work, .companion_operate = append},
    {"append-after-dead-append", write_work, append, appended, .company = COMPANY_DEAD,
     .companion_prepare = write_work, .companion_operate = append},
    {"append-beside-paused-take", write_work, append, .queued = CAPACITY, .company = COMPANY_PAUSED,
     .companion_operate = take},
    {"append-beside-paused-seal", write_work, append, .company = COMPANY_PAUSED,
     .companion_operate = seal},
    {"seal", NULL, seal, sealed, .queued = CAPACITY},
    {"take", NULL, take, attempted, .queued = CAPACITY},
    {"take-burst", NULL, take_burst, attempted, .queued = CAPACITY},
    {"take-prefetched", hold_one_ahead, take_prefetched, attempted, .queued = CAPACITY},
    {"take-last-attempt", NULL, take, attempted, .queued = 1, .max_attempts = 1},
    {"set-aside", hold_lease, release, .queued = 1, .max_attempts = 1},
    {"retry-set-aside", find_set_aside, release, retried, .queued = 1, .max_attempts = 1},
};

static void add_restores(void)
{
    static const struct scene restoring = {.prepare = write_checkpoint, .queued = 2};
    static const struct scene appending = {.prepare = write_work, .queued = 1};
    struct crash_case subject = {.set_up = set_up,
                                 .victim = {prepare, restore, expect_success},
                                 .meanwhile = try_appending,
                                 .verdict = judge_restore,
                                 .clean_up = clean_up,
                                 .variant = &restoring};

    crash_add(&subject, "append/restore");
    subject.victim.operate = append;
    subject.meanwhile = roll_back;
    subject.verdict = verdict;
    subject.no_outcome = true;
    subject.variant = &appending;
    crash_add(&subject, "append/append-across-restore");
}

CRASH_CASES
{
    for (const struct scene *each = scenes; each < scenes + ARRAY_SIZE(scenes); each++)
        crash_add(&(struct crash_case){.set_up = set_up,
                                       .victim = {prepare, each->operate, finish},
                                       .meanwhile = lap,
                                       .verdict = verdict,
                                       .clean_up = clean_up,
                                       .no_outcome = !each->outcome,
                                       .variant = each,
                                       .company = each->company,
                                       .companion = {prepare, each->companion_operate, finish}},
                  "append/%s", each->name);
    add_restores();
}
