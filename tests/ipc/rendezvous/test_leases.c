/* A lease that travels with a message. */
#include <stdatomic.h>
#include <stdlib.h>

#include "ipc/workqueue/progress.h"
#include "tests/support/support.h"

struct job {
    shoal_domain *domain;
    shoal_workqueue *queue;
    shoal_rendezvous *batches;
};

static struct job open_job(shoal_domain *domain, uint64_t count)
{
    struct job job = {.domain = domain};

    assert_ok(
        shoal_workqueue_open(domain, "work", SHOAL_OPTIONS(workqueue, .count = count), &job.queue));
    assert_ok(shoal_rendezvous_open(
        domain, "batches", SHOAL_OPTIONS(rendezvous, .channels = 8, .depth = 1), &job.batches));
    return job;
}

static void close_job(struct job job)
{
    shoal_rendezvous_close(job.batches);
    shoal_workqueue_close(job.queue);
}

static int load_one(struct job job, uint64_t timeout)
{
    shoal_message message = {.has_lease = true};
    int rc = shoal_workqueue_take(job.queue, timeout, &message.lease);

    if (rc)
        return rc;
    message.tensor = patterned_tensor(job.domain, 1000, message.lease.item);
    assert_ok(shoal_rendezvous_send(job.batches, &message.lease.item, sizeof(uint64_t), &message,
                                    PATIENCE));
    assert_status(shoal_workqueue_ack(job.queue, &message.lease), SHOAL_ERR_STALE);
    return 0;
}

static shoal_lease receive_one(struct job job, uint64_t item)
{
    shoal_message message;

    assert_ok(shoal_rendezvous_recv(job.batches, &item, sizeof(item), PATIENCE, &message));
    assert_that(message.has_lease && message.lease.item == item);
    assert_that(tensor_has_pattern(message.tensor, item));
    assert_ok(shoal_tensor_release(message.tensor));
    return message.lease;
}

static void load_all(void *unused)
{
    struct job job = open_job(join_test_domain(), 0);
    int rc;

    (void)unused;
    while (!(rc = load_one(job, PATIENCE)))
        continue;
    assert_status(rc, SHOAL_END);
}

static void loaders_take_and_the_trainer_acknowledges(void **state)
{
    struct job job;
    pid_t loaders[3];

    assert_ok(shoal_workqueue_open(
        *state, "work", SHOAL_OPTIONS(workqueue, .count = 5000, .window = 6), &job.queue));
    shoal_workqueue_close(job.queue);
    job = open_job(*state, 0);
    for (size_t i = 0; i < 3; i++)
        loaders[i] = child_start(load_all, NULL);
    for (uint64_t item = 0; item < 5000; item++) {
        shoal_lease lease = receive_one(job, item);

        assert_int_equal(lease.attempt, 1);
        assert_ok(shoal_workqueue_ack(job.queue, &lease));
    }
    for (size_t i = 0; i < 3; i++)
        child_join(loaders[i]);
    close_job(job);
}

static void load_and_park(void *turn)
{
    assert_ok(load_one(open_job(join_test_domain(), 0), 0));
    turn_pass(turn, 1);
    child_park();
}

static void receive_and_park(void *turn)
{
    receive_one(open_job(join_test_domain(), 0), 0);
    turn_pass(turn, 2);
    child_park();
}

static void only_the_receivers_death_gives_the_item_back(void **state)
{
    struct job job = open_job(*state, 1);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(load_and_park, turn);
    shoal_lease lease;

    turn_await(turn, 1);
    child_kill(child);
    assert_ok(shoal_domain_recover(*state));
    assert_status(shoal_workqueue_take(job.queue, SHOAL_MILLISECONDS(20), &lease), SHOAL_TIMED_OUT);

    child = child_start(receive_and_park, turn);
    turn_await(turn, 2);
    assert_status(shoal_workqueue_take(job.queue, 0, &lease), SHOAL_EMPTY);
    child_kill(child);
    assert_ok(shoal_workqueue_take(job.queue, PATIENCE, &lease));
    assert_int_equal(lease.attempt, 2);
    assert_ok(shoal_workqueue_ack(job.queue, &lease));
    close_job(job);
}

static void a_failed_send_leaves_the_lease_with_the_sender(void **state)
{
    struct job job = open_job(*state, 1);
    shoal_message message = {0};

    assert_ok(shoal_rendezvous_send(job.batches, "k", 1, &message, 0));
    assert_ok(shoal_workqueue_take(job.queue, 0, &message.lease));
    message.has_lease = true;
    assert_status(shoal_rendezvous_send(job.batches, "k", 1, &message, 0), SHOAL_FULL);
    assert_ok(shoal_workqueue_ack(job.queue, &message.lease));
    assert_error(shoal_rendezvous_send(job.batches, "other", 5, &message, 0), SHOAL_ERR_STALE,
                 "lease is stale");
    assert_status(shoal_rendezvous_recv(job.batches, "other", 5, 0, &message), SHOAL_EMPTY);
    close_job(job);
}

static void a_discarded_message_gives_the_item_back(void **state)
{
    struct job job = open_job(*state, 1);
    shoal_lease lease;

    assert_ok(load_one(job, 0));
    assert_ok(shoal_domain_delete(*state, "batches"));
    assert_ok(shoal_workqueue_take(job.queue, PATIENCE, &lease));
    assert_int_equal(lease.attempt, 2);
    close_job(job);
}

static void a_receiver_gives_a_lease_back_without_its_queue(void **state)
{
    struct job job = open_job(*state, 1);
    shoal_lease lease;

    assert_ok(load_one(job, 0));
    lease = receive_one(job, 0);
    assert_ok(shoal_lease_release(*state, &lease));
    assert_status(shoal_lease_release(*state, &lease), SHOAL_ERR_STALE);
    assert_status(shoal_lease_release(*state, NULL), SHOAL_ERR_INVALID);
    assert_status(shoal_lease_release(NULL, &lease), SHOAL_ERR_INVALID);
    assert_ok(shoal_workqueue_take(job.queue, 0, &lease));
    assert_int_equal(lease.attempt, 2);
    assert_ok(shoal_domain_delete(*state, "work"));
    assert_status(shoal_lease_release(*state, &lease), SHOAL_ERR_STALE);
    close_job(job);
}

static void a_restore_drops_the_messages_of_older_leases(void **state)
{
    struct job job = open_job(*state, 2);
    struct workqueue_progress progress;
    shoal_message message;
    struct object queue;
    shoal_lease lease;

    assert_ok(load_one(job, 0));
    assert_ok(object_open(*state, &workqueue_kind, "work", SHOAL_JOIN, &queue));
    assert_ok(workqueue_save(&queue, &progress));
    assert_ok(workqueue_restore(&queue, &progress));
    free(progress.pending);
    object_close(&queue);

    assert_status(shoal_rendezvous_recv(job.batches, &(uint64_t){0}, 8, 0, &message), SHOAL_EMPTY);
    assert_int_equal(stats_of(*state).tensors, 0);
    assert_ok(load_one(job, 0));
    lease = receive_one(job, 0);
    assert_ok(shoal_workqueue_ack(job.queue, &lease));
    close_job(job);
}

static void a_receive_that_cannot_reach_the_queue_consumes_nothing(void **state)
{
    struct job job = open_job(*state, 1);
    static hold_ref pins[SHOAL_MAX_HOLDS];
    size_t count = 0;
    struct object queue;
    shoal_lease lease;

    assert_ok(load_one(job, 0));
    assert_ok(object_open(*state, &workqueue_kind, "work", SHOAL_JOIN, &queue));
    while (!hold_retain(queue.heap, queue.pin, &pins[count]))
        count++;
    assert_status(shoal_rendezvous_recv(job.batches, &(uint64_t){0}, 8, 0, &(shoal_message){0}),
                  SHOAL_ERR_LIMIT);
    while (count)
        hold_release(queue.heap, pins[--count]);
    lease = receive_one(job, 0);
    assert_int_equal(lease.attempt, 1);
    object_close(&queue);
    close_job(job);
}

static void a_message_goes_with_its_leases_queue(void **state)
{
    struct job job = open_job(*state, 1);

    assert_ok(load_one(job, 0));
    assert_ok(shoal_domain_delete(*state, "work"));
    assert_status(shoal_rendezvous_recv(job.batches, &(uint64_t){0}, 8, 0, &(shoal_message){0}),
                  SHOAL_EMPTY);
    assert_int_equal(stats_of(*state).tensors, 0);
    close_job(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(loaders_take_and_the_trainer_acknowledges),
        domain_test(only_the_receivers_death_gives_the_item_back),
        domain_test(a_failed_send_leaves_the_lease_with_the_sender),
        domain_test(a_discarded_message_gives_the_item_back),
        domain_test(a_receiver_gives_a_lease_back_without_its_queue),
        domain_test(a_restore_drops_the_messages_of_older_leases),
        domain_test(a_receive_that_cannot_reach_the_queue_consumes_nothing),
        domain_test(a_message_goes_with_its_leases_queue),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
