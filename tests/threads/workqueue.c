#include <sched.h>
#include <string.h>

#include "shm/base/clock.h"
#include "tests/threads/threads.h"

#define THREADS 4
#define COUNT 5000
#define EPOCHS 3

static shoal_workqueue *queue;
static shoal_rendezvous *post;

/* Plain memory, written by whoever holds the lease, and read by whoever is told the end. */
static struct record {
    uint64_t attempts;
    uint64_t acknowledgements;
} records[EPOCHS][COUNT];

static struct record *record_of(const shoal_lease *lease)
{
    assert_that(lease->epoch < EPOCHS && lease->item < COUNT);
    return &records[lease->epoch][lease->item];
}

static void deal_with(struct thread *thread, const shoal_lease *lease)
{
    shoal_message message = {.lease = *lease, .has_lease = true};
    struct record *record = record_of(lease);

    assert_that(record->attempts == lease->attempt && !record->acknowledgements);
    if (one_in(thread, 3) && !shoal_rendezvous_send(post, "k", 1, &message, 0))
        return;
    if (one_in(thread, 4)) {
        assert_ok(shoal_workqueue_release(queue, lease));
        return;
    }
    record->acknowledgements++;
    assert_ok(shoal_workqueue_ack(queue, lease));
}

static void look_on(struct thread *thread)
{
    shoal_workqueue_info info = {.size = sizeof(info)};

    assert_ok(shoal_workqueue_describe(queue, &info));
    assert_that(info.waiting + info.leased + info.acknowledged == (uint64_t)EPOCHS * COUNT);
    assert_invariants(thread->domain);
}

/* Leases belong to the process, so a thread is told DRAINED while another has the last ones. */
static void work(struct thread *thread)
{
    uint64_t deadline = clock_now() + 4 * PATIENCE;
    shoal_message message;
    shoal_lease lease;

    for (int rc = 0; rc != SHOAL_END;) {
        assert_that(clock_now() < deadline);
        if (one_in(thread, 2) && !shoal_rendezvous_recv(post, "k", 1, 0, &message)) {
            deal_with(thread, &message.lease);
        } else if (!(rc =
                         shoal_workqueue_take(queue, draw(thread, 2) * 20 * MICROSECOND, &lease))) {
            record_of(&lease)->attempts++;
            deal_with(thread, &lease);
        } else {
            assert_that(rc == SHOAL_END || rc == SHOAL_DRAINED || rc == SHOAL_EMPTY ||
                        rc == SHOAL_TIMED_OUT);
            sched_yield();
        }
        if (one_in(thread, 1000))
            look_on(thread);
    }
    for (size_t i = 0; i < (size_t)EPOCHS * COUNT; i++)
        assert_that(records[i / COUNT][i % COUNT].acknowledgements == 1);
}

static void hammer(shoal_domain *domain, uint32_t window, uint32_t max_leases)
{
    memset(records, 0, sizeof(records));
    assert_ok(shoal_workqueue_open(domain, "work",
                                   SHOAL_OPTIONS(workqueue, .count = COUNT, .num_epochs = EPOCHS,
                                                 .shuffle = true, .window = window,
                                                 .max_leases = max_leases),
                                   &queue));
    assert_ok(shoal_rendezvous_open(domain, "post", SHOAL_OPTIONS(rendezvous, .depth = 4), &post));
    run_threads(domain, THREADS, work);
    shoal_rendezvous_close(post);
    shoal_workqueue_close(queue);
}

static void each_item_is_acknowledged_once(void **state)
{
    hammer(*state, 0, 0);
}

static void the_same_within_a_window(void **state)
{
    hammer(*state, 8, 0);
}

static void the_same_with_few_leases(void **state)
{
    hammer(*state, 0, THREADS - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(each_item_is_acknowledged_once),
        domain_test(the_same_within_a_window),
        domain_test(the_same_with_few_leases),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
