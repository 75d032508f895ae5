/* Workers that are real processes, and are killed and stopped. The first case is DeepRec's. */
#include <time.h>
#include <unistd.h>

#include "shm/base/clock.h"
#include "tests/ipc/workqueue/fixture.h"

#define MANY 20000

struct tally {
    turn_t turn;
    _Atomic uint32_t done[MANY];
};

static void work_to_the_end(void *argument)
{
    shoal_workqueue *queue = join_queue();
    struct tally *tally = argument;
    shoal_lease lease;
    int rc;

    while (!(rc = shoal_workqueue_take(queue, PATIENCE, &lease))) {
        tally->done[lease.item]++;
        ack(queue, lease);
    }
    assert_status(rc, SHOAL_END);
}

static void two_workers_see_each_item_once_an_epoch(void **state)
{
    for (uint64_t count = 6; count; count = count < MANY ? MANY : 0) {
        shoal_workqueue *queue =
            open_queue(*state, .count = count, .num_epochs = 3, .shuffle = true);
        struct tally *tally = shared_memory(sizeof(*tally));
        pid_t other = child_start(work_to_the_end, tally);

        child_join(child_start(work_to_the_end, tally));
        child_join(other);
        for (uint64_t item = 0; item < count; item++)
            assert_int_equal(tally->done[item], 3);
        delete_queue(*state, queue);
    }
}

/* Starts on one item, with two more prefetched, and acknowledges it on turn 2. */
static void hold_three(void *turn)
{
    shoal_workqueue *queue = join_queue();
    shoal_prefetcher *prefetcher;
    shoal_lease lease;

    assert_ok(shoal_prefetcher_open(queue, 2, &prefetcher));
    assert_ok(shoal_prefetcher_take(prefetcher, PATIENCE, &lease));
    turn_pass(turn, 1);
    turn_await(turn, 2);
    ack(queue, lease);
    shoal_prefetcher_close(prefetcher);
}

static pid_t start_holder(turn_t **turn)
{
    pid_t holder = child_start(hold_three, *turn = shared_memory(sizeof(**turn)));

    turn_await(*turn, 1);
    return holder;
}

static void the_leases_of_the_killed_come_back(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("a", "b"), .appendable = true);
    turn_t *turn;
    pid_t holder;

    append(queue, "c");
    assert_ok(shoal_workqueue_seal(queue));
    holder = start_holder(&turn);
    assert_status(poll_queue(queue), SHOAL_EMPTY);
    child_kill(holder);
    for (int i = 0; i < 3; i++) {
        shoal_lease lease = take(queue);

        assert_int_equal(text_of(queue, lease)[0], 'a' + i);
        assert_int_equal(lease.attempt, i ? 1 : 2);
        ack(queue, lease);
    }
    assert_status(poll_queue(queue), SHOAL_END);
    shoal_workqueue_close(queue);
}

static void the_stopped_keep_their_leases_and_are_named(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 6);
    shoal_workqueue *rank = open_queue(*state, .never_wait_for_end = true);
    turn_t *turn;
    pid_t holder = start_holder(&turn);
    shoal_lease lease;
    char pid[16];

    child_stop(holder);
    assert_yields(queue, "3 4 5", SHOAL_EMPTY);
    snprintf(pid, sizeof(pid), "%d", holder);
    assert_error(shoal_workqueue_take(queue, SHOAL_MILLISECONDS(30), &lease), SHOAL_TIMED_OUT, pid);
    assert_status(shoal_workqueue_take(rank, SHOAL_FOREVER, &lease), SHOAL_DRAINED);
    child_continue(holder);
    turn_pass(turn, 2);
    child_join(holder);
    assert_yields(queue, "1 2", SHOAL_END);
    shoal_workqueue_close(rank);
    shoal_workqueue_close(queue);
}

static void an_item_that_kills_its_workers_is_set_aside_alone(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("poison", "b", "c"), .max_attempts = 2);
    struct tally *tally = shared_memory(sizeof(*tally));
    shoal_lease aside[3];
    size_t listed;
    turn_t *turn;

    child_kill(start_holder(&turn));
    child_kill(start_holder(&turn));
    child_join(child_start(work_to_the_end, tally));
    assert_that(tally->done[0] == 0 && tally->done[1] == 1 && tally->done[2] == 1);
    assert_ok(shoal_workqueue_list_set_aside(queue, 3, aside, &listed));
    assert_int_equal(listed, 1);
    assert_string_equal(text_of(queue, aside[0]), "poison");
    shoal_workqueue_close(queue);
}

/* Its leases all leave on messages, and it never has to wait. */
static void a_busy_loader_notices_a_death(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = UINT64_C(1) << 40);
    uint64_t deadline = clock_now() + PATIENCE;
    shoal_rendezvous *batches;
    shoal_message message;
    turn_t *turn;

    assert_ok(shoal_rendezvous_open(*state, "batches", NULL, &batches));
    child_kill(start_holder(&turn));
    do {
        assert_that(clock_now() < deadline);
        message = (shoal_message){.has_lease = true, .lease = take(queue)};
        assert_ok(shoal_rendezvous_send(batches, "k", 1, &message, 0));
        assert_ok(shoal_rendezvous_recv(batches, "k", 1, 0, &message));
        ack(queue, message.lease);
    } while (message.lease.item);
    shoal_rendezvous_close(batches);
    shoal_workqueue_close(queue);
}

static void wait_for_the_end(void *unused)
{
    shoal_lease lease;

    (void)unused;
    assert_status(shoal_workqueue_take(join_queue(), PATIENCE, &lease), SHOAL_END);
}

static void wait_for_room(void *unused)
{
    (void)unused;
    assert_error(shoal_workqueue_append(join_queue(), "b", 1, PATIENCE), SHOAL_ERR_INVALID,
                 "sealed");
}

static uint64_t cpu_time(pid_t process)
{
    struct timespec time;
    clockid_t clock;

    assert_that(!clock_getcpuclockid(process, &clock) && !clock_gettime(clock, &time));
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static pid_t start_idler(void (*body)(void *))
{
    pid_t waiter = child_start(body, NULL);
    uint64_t start, used;

    child_await_sleep(waiter);
    /* The start of a wait looks for deaths eagerly, and is a small part of an idle minute. */
    sleep(2);
    start = clock_now();
    used = cpu_time(waiter);
    sleep(1);
    used = cpu_time(waiter) - used;
    print_message("an idle waiter used %.2f%% of a core\n",
                  100.0 * (double)used / (double)(clock_now() - start));
    assert_that(used < (clock_now() - start) / 100);
    return waiter;
}

static void waiters_are_idle_until_they_are_woken(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .appendable = true, .append_capacity = 1);
    shoal_lease lease;
    pid_t waiter;

    append(queue, "a");
    waiter = start_idler(wait_for_room);
    assert_ok(shoal_workqueue_seal(queue));
    child_join(waiter);
    lease = take(queue);
    waiter = start_idler(wait_for_the_end);
    ack(queue, lease);
    child_join(waiter);
    shoal_workqueue_close(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(two_workers_see_each_item_once_an_epoch),
        domain_test(the_leases_of_the_killed_come_back),
        domain_test(the_stopped_keep_their_leases_and_are_named),
        domain_test(an_item_that_kills_its_workers_is_set_aside_alone),
        domain_test(a_busy_loader_notices_a_death),
        domain_test(waiters_are_idle_until_they_are_woken),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
