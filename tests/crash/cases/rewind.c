/* Restoring a work queue: afterwards the work that is left is all of the old, or all of the new. */
#include "ipc/workqueue/progress.h"
#include "tests/crash/crash.h"

#define TOTAL 10

/* Sets of positions. */
#define ALL ((1U << TOTAL) - 1)
#define FROM(position) (ALL >> (position) << (position))
#define RESTORED (1U << 1 | 1U << 2 | FROM(4))

enum outcome {
    AS_BEFORE,
    CUT_SHORT,
    RESTORED_WHOLLY,
};

struct notes {
    unsigned done; /* since the operation began */
};

static shoal_workqueue *queue;
static shoal_lease leases[2];
static size_t lease_count;
static int status;

static int done_before(const struct trial *trial)
{
    return *(const int *)trial->variant;
}

static void open_queue(struct trial *trial)
{
    lease_count = 0;
    assert_ok(shoal_workqueue_open(
        trial->domain, "work", SHOAL_OPTIONS(workqueue, .count = TOTAL, .max_leases = 6), &queue));
}

static void restore(struct trial *trial)
{
    struct pending_item pending[] = {{.position = 1}, {.position = 2}};
    struct workqueue_progress saved = {
        .total = TOTAL, .cursor = 4, .pending = pending, .pending_count = ARRAY_SIZE(pending)};

    (void)trial;
    status = workqueue_restore((const struct object *)queue, &saved);
}

static void expect_success(struct trial *trial)
{
    (void)trial;
    assert_ok(status);
}

static void must_restore(struct trial *trial)
{
    restore(trial);
    assert_ok(status);
}

static void take(struct trial *trial)
{
    (void)trial;
    status = shoal_workqueue_take(queue, 0, &leases[lease_count]);
    lease_count += !status;
}

static void acknowledge_unless_void(struct trial *trial)
{
    struct notes *notes = trial->notes;

    while (lease_count) {
        const shoal_lease *lease = &leases[--lease_count];
        int rc = shoal_workqueue_ack(queue, lease);

        if (rc == SHOAL_ERR_STALE)
            continue;
        assert_ok(rc);
        assert_that(!(notes->done & 1U << lease->position));
        notes->done |= 1U << lease->position;
    }
}

/* The survivor keeps the lease on the first item that is not done. */
static void set_up(struct trial *trial)
{
    open_queue(trial);
    for (int i = 0; i <= done_before(trial); i++) {
        acknowledge_unless_void(trial);
        take(trial);
        assert_ok(status);
    }
    ((struct notes *)trial->notes)->done = 0;
}

static void try_taking(struct trial *trial)
{
    take(trial);
    if (status != SHOAL_EMPTY && (status != SHOAL_ERR_PEER_DIED || trial->mode == CRASH_STOP))
        assert_ok(status);
}

/* Returns the set of all that were done. */
static unsigned work_to_the_end(struct trial *trial)
{
    do {
        acknowledge_unless_void(trial);
        take(trial);
    } while (!status);
    return ((struct notes *)trial->notes)->done;
}

static int judge_restore(struct trial *trial)
{
    unsigned done = work_to_the_end(trial);
    enum outcome outcome = done == FROM(done_before(trial)) ? AS_BEFORE : RESTORED_WHOLLY;

    if (status == SHOAL_ERR_PEER_DIED) {
        outcome = CUT_SHORT;
        must_restore(trial);
        ((struct notes *)trial->notes)->done = 0;
        done = work_to_the_end(trial);
    }
    assert_status(status, SHOAL_END);
    assert_that(outcome == AS_BEFORE || done == RESTORED);
    assert_that(outcome == RESTORED_WHOLLY || trial->mode != CRASH_STOP);
    return outcome;
}

/* There is work left both before the restore and after it, so this is never the end. */
static void finish_take(struct trial *trial)
{
    if (status != SHOAL_EMPTY)
        assert_ok(status);
    acknowledge_unless_void(trial);
}

static int judge_take(struct trial *trial)
{
    unsigned done = work_to_the_end(trial);

    assert_status(status, SHOAL_END);
    assert_that(done == (trial->mode == CRASH_KILL ? FROM(done_before(trial)) : RESTORED));
    return 0;
}

static void clean_up(struct trial *trial)
{
    shoal_workqueue_close(queue);
    assert_ok(shoal_domain_delete(trial->domain, "work"));
}

CRASH_CASES
{
    static const int midway = 6, near_the_end = TOTAL - 1;
    struct crash_case subject = {.set_up = set_up,
                                 .victim = {open_queue, restore, expect_success},
                                 .meanwhile = try_taking,
                                 .verdict = judge_restore,
                                 .clean_up = clean_up,
                                 .variant = &midway};

    crash_add(&subject, "rewind/restore");
    subject.victim = (struct crash_script){open_queue, take, finish_take};
    subject.meanwhile = must_restore;
    subject.verdict = judge_take;
    subject.no_outcome = true;
    crash_add(&subject, "rewind/take-across-restore");
    subject.variant = &near_the_end;
    crash_add(&subject, "rewind/wait-for-end-across-restore");
}
