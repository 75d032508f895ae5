/* Pushers that die while they write wide records do not keep the ring's buffers from a poller. */
#include "tests/crash/props.h"

#define WORDS 4

static shoal_ring *ring;
static uint64_t records[CRASH_ROLES][WORDS];
static int statuses[CRASH_ROLES];

/* Two buffers, which the victim and its second thread can take between them. */
static void prepare(struct trial *trial)
{
    stamp(records[trial->role], sizeof(*records), trial->role);
    if (trial->role != COMPANION)
        assert_ok(shoal_ring_open(
            trial->domain, "ring",
            SHOAL_OPTIONS(ring, .capacity = 1, .writers = 1, .record_size = sizeof(*records)),
            &ring));
}

static void push(struct trial *trial)
{
    statuses[trial->role] = shoal_ring_push(ring, records[trial->role], sizeof(*records), 0);
}

static int pop_any(void)
{
    uint64_t record[WORDS];
    int rc = shoal_ring_pop(ring, sizeof(record), 0, record);

    if (rc)
        assert_status(rc, SHOAL_EMPTY);
    else
        assert_that(read_stamp(record, sizeof(record)) < CRASH_ROLES);
    return !rc;
}

static int pass_one_through(struct trial *trial)
{
    int found = pop_any();

    push(trial);
    assert_ok(statuses[SURVIVOR]);
    assert_that(pop_any());
    return found;
}

/* Stopped writers beyond `writers` may make it look full. */
static void meanwhile(struct trial *trial)
{
    if (trial->mode != CRASH_STOP)
        pass_one_through(trial);
}

static void clean_up(struct trial *trial)
{
    shoal_ring_close(ring);
    assert_ok(shoal_domain_delete(trial->domain, "ring"));
}

CRASH_CASES
{
    crash_add(&(struct crash_case){.set_up = prepare,
                                   .victim = {prepare, push, NULL},
                                   .meanwhile = meanwhile,
                                   .verdict = pass_one_through,
                                   .clean_up = clean_up,
                                   .company = COMPANY_THREAD,
                                   .companion = {prepare, push, NULL},
                                   .no_outcome = true},
              "buffers/all-writers-killed");
}
