/*
 * Recovery itself. The dead peer had something of every kind, and its rescuer is killed or stopped.
 * Meanwhile the survivor does the recovery again, and a newcomer takes the dead peer's slot.
 */
#include "shm/peer.h"
#include "tests/crash/props.h"

#define ITEMS 4
#define WIDE_WORDS 4
#define WRITERS 1
#define KEY "key"

enum stamp {
    SHARED = 1,
    IN_MPMC,
    IN_SPSC,
    IN_CHANNEL,
    PRIVATE,
    LAST_WORD,
    NEWCOMER = 0x100,
};

enum name {
    MPMC,
    SPSC,
    WIDE,
    WORK,
    KEYS,
    DOOMED
};

static const char *const names[] = {"mpmc", "spsc", "wide", "work", "keys", "doomed"};

static shoal_ring *mpmc, *spsc, *wide, *doomed;
static shoal_workqueue *queue;
static shoal_rendezvous *rendezvous;
static shoal_tensor shared, kept[2];
static shoal_message message;
static shoal_lease lease;
static struct guest newcomer;
static int status;

struct notes {
    shoal_peer dead;
};

static void open_all(struct trial *trial)
{
    shoal_domain *domain = trial->domain;

    assert_ok(shoal_ring_open(domain, names[MPMC], SHOAL_OPTIONS(ring, .capacity = 4), &mpmc));
    assert_ok(shoal_ring_open(domain, names[SPSC],
                              SHOAL_OPTIONS(ring, .kind = SHOAL_RING_SPSC, .capacity = 2), &spsc));
    assert_ok(shoal_ring_open(
        domain, names[WIDE],
        SHOAL_OPTIONS(ring, .capacity = 2, .record_size = 8 * WIDE_WORDS, .writers = WRITERS),
        &wide));
    assert_ok(shoal_workqueue_open(
        domain, names[WORK], SHOAL_OPTIONS(workqueue, .count = ITEMS, .max_leases = 4), &queue));
    assert_ok(shoal_rendezvous_open(
        domain, names[KEYS], SHOAL_OPTIONS(rendezvous, .channels = 2, .depth = 2), &rendezvous));
}

static void set_up(struct trial *trial)
{
    open_all(trial);
    assert_ok(
        shoal_ring_open(trial->domain, names[DOOMED], SHOAL_OPTIONS(ring, .capacity = 2), &doomed));
    shoal_ring_close(doomed);
}

/* Things that are queued, things that are held, and a lease of each sort. */
static void settle_in(struct trial *trial, uint64_t base)
{
    shoal_domain *domain = trial->domain;

    assert_ok(shoal_ring_send(spsc, stamped_tensor(domain, SMALL, base + IN_SPSC), 0));
    kept[0] = stamped_tensor(domain, SMALL, base + PRIVATE);
    kept[1] = stamped_tensor(domain, LARGE, base + PRIVATE);
    assert_ok(shoal_workqueue_take(queue, 0, &lease));
}

static void live(struct trial *trial)
{
    shoal_tensor another;

    ((struct notes *)trial->notes)->dead = shoal_domain_self(trial->domain);
    open_all(trial);
    settle_in(trial, 0);
    shared = stamped_tensor(trial->domain, SMALL, SHARED);
    assert_ok(shoal_tensor_retain(shared, &another));
    assert_ok(shoal_ring_send(mpmc, another, 0));
    assert_ok(shoal_ring_send(mpmc, stamped_tensor(trial->domain, SMALL, IN_MPMC), 0));
    message = (shoal_message){stamped_tensor(trial->domain, SMALL, IN_CHANNEL), .has_lease = true};
    assert_ok(shoal_workqueue_take(queue, 0, &message.lease));
    assert_ok(shoal_rendezvous_send(rendezvous, KEY, sizeof(KEY), &message, 0));
    stamp_tensor(kept[0], LAST_WORD);
    assert_ok(shoal_ring_open(trial->domain, names[DOOMED], NULL, &doomed));
    assert_ok(shoal_ring_send(doomed, stamped_tensor(trial->domain, SMALL, PRIVATE), 0));
}

static void send_last_word(struct trial *trial)
{
    (void)trial;
    status = shoal_ring_send(mpmc, kept[0], 0);
}

static void delete_doomed(struct trial *trial)
{
    status = shoal_domain_delete(trial->domain, names[DOOMED]);
}

static void stage(struct trial *trial)
{
    (void)trial;
    assert_ok(shoal_ring_recv(mpmc, 0, &shared));
}

static void rescue(struct trial *trial)
{
    status = shoal_domain_recover(trial->domain);
}

static void finish(struct trial *trial)
{
    (void)trial;
    assert_ok(status);
}

static void arrive(struct trial *trial)
{
    shoal_peer dead = ((struct notes *)trial->notes)->dead, self = shoal_domain_self(trial->domain);

    assert_that(peer_slot(self) == peer_slot(dead));
    open_all(trial);
    settle_in(trial, NEWCOMER);
}

/* All that it has must still be its own, the end of the ring included. */
static void leave(struct trial *trial)
{
    shoal_ring *other;

    assert_ok(shoal_ring_open(trial->domain, names[SPSC], NULL, &other));
    assert_status(shoal_ring_send(other, kept[0], 0), SHOAL_ERR_BUSY);
    release_stamped(kept[0], NEWCOMER + PRIVATE);
    release_stamped(kept[1], NEWCOMER + PRIVATE);
    assert_ok(shoal_workqueue_release(queue, &lease));
}

static void meanwhile(struct trial *trial)
{
    if (crash_got_lock(trial, shoal_domain_recover(trial->domain)) &&
        crash_got_lock(trial, shoal_arena_trim(trial->domain)))
        newcomer = crash_invite(trial, arrive, leave);
}

static void expect_tensor(shoal_ring *ring, uint64_t number)
{
    shoal_tensor tensor;

    assert_ok(shoal_ring_recv(ring, 0, &tensor));
    release_stamped(tensor, number);
}

static void judge_rings(void)
{
    uint64_t record[WIDE_WORDS];
    shoal_tensor tensor;

    expect_tensor(mpmc, IN_MPMC);
    if (!shoal_ring_recv(mpmc, 0, &tensor))
        release_stamped(tensor, LAST_WORD);
    assert_status(shoal_ring_recv(mpmc, 0, &tensor), SHOAL_EMPTY);
    expect_tensor(spsc, IN_SPSC);
    if (newcomer.pid)
        expect_tensor(spsc, NEWCOMER + IN_SPSC);
    assert_status(shoal_ring_recv(spsc, 0, &tensor), SHOAL_EMPTY);
    if (!shoal_ring_pop(wide, sizeof(record), 0, record))
        assert_that(read_stamp(record, sizeof(record)) == LAST_WORD);
}

static void judge_leases(void)
{
    unsigned done;

    assert_ok(shoal_rendezvous_recv(rendezvous, KEY, sizeof(KEY), 0, &message));
    release_stamped(message.tensor, IN_CHANNEL);
    assert_ok(shoal_workqueue_ack(queue, &message.lease));
    done = 1U << message.lease.item;
    for (int i = 1; i < ITEMS; i++) {
        assert_ok(shoal_workqueue_take(queue, 0, &lease));
        assert_ok(shoal_workqueue_ack(queue, &lease));
        done |= 1U << lease.item;
    }
    assert_that(done == (1U << ITEMS) - 1);
    assert_status(shoal_workqueue_take(queue, 0, &lease), SHOAL_END);
}

static int verdict(struct trial *trial)
{
    squatters_warm(trial);
    if (newcomer.pid)
        crash_dismiss(newcomer);
    release_stamped(shared, SHARED);
    judge_rings();
    judge_leases();
    delete_doomed(trial);
    if (status != SHOAL_ERR_NOT_FOUND)
        assert_ok(status);
    return 0;
}

static void push_last_word(struct trial *trial)
{
    uint64_t record[WIDE_WORDS];

    (void)trial;
    stamp(record, sizeof(record), LAST_WORD);
    status = shoal_ring_push(wide, record, sizeof(record), 0);
}

static void clean_up(struct trial *trial)
{
    shoal_ring_close(mpmc);
    shoal_ring_close(spsc);
    shoal_ring_close(wide);
    shoal_workqueue_close(queue);
    shoal_rendezvous_close(rendezvous);
    for (size_t i = 0; i < DOOMED; i++)
        assert_ok(shoal_domain_delete(trial->domain, names[i]));
}

CRASH_CASES
{
    struct crash_case subject = {.set_up = set_up,
                                 .victim = {NULL, rescue, finish},
                                 .stage = stage,
                                 .meanwhile = meanwhile,
                                 .verdict = verdict,
                                 .clean_up = clean_up,
                                 .no_outcome = true,
                                 .company = COMPANY_DEAD,
                                 .companion = {live, send_last_word, NULL}};

    crash_add(&subject, "recovery/of-a-sender");
    subject.companion.operate = push_last_word;
    crash_add(&subject, "recovery/of-a-wide-pusher");
    subject.companion.operate = delete_doomed;
    crash_add(&subject, "recovery/of-a-deleter");
}
