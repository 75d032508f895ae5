/* Leases inside one process: finishing them, bursts, the window, attempts and prefetching. */
#include "tests/ipc/workqueue/fixture.h"

#include "ipc/workqueue/workqueue.h"

static void returned_work_comes_first_and_oldest_first(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 5);
    shoal_lease leases[] = {take(queue), take(queue), take(queue)}, again;

    release(queue, leases[2]);
    release(queue, leases[0]);
    assert_int_equal(info_of(queue).waiting, 4);
    assert_int_equal(info_of(queue).leased, 1);
    again = take(queue);
    assert_that(again.item == 0 && again.attempt == 2);
    assert_status(shoal_workqueue_ack(queue, &leases[0]), SHOAL_ERR_STALE);
    assert_status(shoal_workqueue_release(queue, &leases[0]), SHOAL_ERR_STALE);
    ack(queue, again);
    assert_status(shoal_workqueue_ack(queue, &again), SHOAL_ERR_STALE);
    assert_yields(queue, "2 3 4", SHOAL_DRAINED);
    assert_status(shoal_workqueue_take(queue, SHOAL_FOREVER, &again), SHOAL_DRAINED);
    ack(queue, leases[1]);
    assert_status(poll_queue(queue), SHOAL_END);
    shoal_workqueue_close(queue);
}

/* Two handles take in turn, so that each one's list of the returned is half stale. */
static void the_most_leases_come_back_in_order(void **state)
{
    static shoal_lease leases[SHOAL_MAX_LEASES];
    const uint64_t count = SHOAL_MAX_LEASES;
    shoal_workqueue *first = open_queue(*state, .count = count, .max_leases = count);
    shoal_workqueue *second = open_queue(*state, .mode = SHOAL_JOIN);

    for (uint64_t i = 0; i < count; i++)
        leases[i] = take(first);
    assert_ok(shoal_workqueue_release_burst(first, leases + 1, count - 1));
    for (uint64_t i = 1; i < count; i++) {
        assert_int_equal(take(i % 2 ? first : second).item, i);
        if (i == count / 2) {
            release(first, leases[0]);
            assert_int_equal(take(second).item, 0);
        }
    }
    assert_status(poll_queue(first), SHOAL_DRAINED);
    shoal_workqueue_close(first);
    shoal_workqueue_close(second);
}

static void the_oldest_comes_first_whichever_cell_it_is_in(void **state)
{
    enum {
        LEASES = 200,
        ITEMS = 2000
    };
    shoal_workqueue *queue = open_queue(*state, .count = ITEMS, .max_leases = LEASES);
    shoal_lease leases[LEASES];
    uint64_t seed = 1, last = 0;

    for (uint64_t i = 0; i < ITEMS; i++) {
        uint64_t which = i < LEASES ? i : random_below(&seed, LEASES);

        if (i >= LEASES)
            ack(queue, leases[which]);
        leases[which] = take(queue);
    }
    assert_ok(shoal_workqueue_release_burst(queue, leases, LEASES));
    for (int i = 0; i < LEASES; i++) {
        uint64_t item;

        queue->returned.in_use = i % 7 == 3; /* as if by another thread */
        item = take(queue).item;
        assert_that(!i || item > last);
        last = item;
    }
    shoal_workqueue_close(queue);
}

/* The two swaps of ride.c, with nothing in between. */
static void board_and_turn_back(void *turn)
{
    struct lease_cell *cell = ((struct workqueue_header *)join_queue()->object.body)->cells;
    const uint64_t held = cell->control, message = make_ref(2, 77);
    const uint64_t riding = lease_control(control_ticket(held), 1, LEASE_RIDING);

    turn_pass(turn, 1);
    while (cas128(&cell->control, held, 1, riding, message))
        cas128(&cell->control, riding, message, held, 1);
}

static void a_lease_that_turns_back_is_never_read_half_way(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 2);
    turn_t *started = shared_memory(sizeof(*started));
    pid_t child;

    take(queue);
    take(queue);
    child = child_start(board_and_turn_back, started);
    turn_await(started, 1);
    for (int i = 0; i < 1000000; i++) {
        struct lease_view lease = lease_read(queue->object.body, 0);

        assert_that(lease_attempts(&lease) == 1);
    }
    child_kill(child);
    shoal_workqueue_close(queue);
}

static void a_lease_from_elsewhere_is_refused(void **state)
{
    shoal_workqueue *other, *queue = open_queue(*state, .count = 1);
    shoal_lease lease = take(queue);
    char text[8];

    assert_ok(shoal_workqueue_open(*state, "other", SHOAL_OPTIONS(workqueue, .count = 1), &other));
    take(other);
    assert_error(shoal_workqueue_ack(other, &lease), SHOAL_ERR_INVALID, "not taken from this");
    assert_status(shoal_workqueue_read(other, &lease, sizeof(text), text, NULL), SHOAL_ERR_INVALID);
    assert_status(shoal_workqueue_ack(queue, &(shoal_lease){0}), SHOAL_ERR_INVALID);
    assert_status(shoal_workqueue_ack(queue, NULL), SHOAL_ERR_INVALID);
    assert_status(shoal_workqueue_take(queue, 0, NULL), SHOAL_ERR_INVALID);
    assert_status(shoal_workqueue_take(NULL, 0, &lease), SHOAL_ERR_INVALID);
    ack(queue, lease);
    shoal_workqueue_close(other);
    shoal_workqueue_close(queue);
}

static void a_long_lease_delays_nobody(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 10000, .max_leases = 2);
    shoal_lease kept = take(queue), second = take(queue);

    assert_status(poll_queue(queue), SHOAL_EMPTY);
    ack(queue, second);
    for (int i = 2; i < 10000; i++)
        ack(queue, take(queue));
    ack(queue, kept);
    assert_status(poll_queue(queue), SHOAL_END);
    shoal_workqueue_close(queue);
}

static void a_window_follows_the_oldest_lease(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 8, .window = 3);
    shoal_lease first = take(queue), second = take(queue);

    assert_yields(queue, "2", SHOAL_EMPTY);
    ack(queue, first);
    assert_yields(queue, "3", SHOAL_EMPTY);
    release(queue, second);
    assert_yields(queue, "1 4 5 6 7", SHOAL_END);
    shoal_workqueue_close(queue);
}

static size_t take_burst(shoal_workqueue *queue, size_t count, shoal_lease *leases)
{
    size_t taken = 0;

    assert_ok(shoal_workqueue_take_burst(queue, count, 0, leases, &taken));
    return taken;
}

static void bursts_move_as_many_as_they_can(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 10);
    shoal_lease leases[8];
    size_t taken;

    assert_int_equal(take_burst(queue, 4, leases), 4);
    assert_ok(shoal_workqueue_release_burst(queue, leases + 2, 2));
    assert_ok(shoal_workqueue_ack_burst(queue, leases, 2));
    assert_int_equal(take_burst(queue, 5, leases), 5);
    for (uint64_t i = 0; i < 5; i++)
        assert_int_equal(leases[i].item, 2 + i);
    ack(queue, leases[1]);
    assert_status(shoal_workqueue_ack_burst(queue, leases, 5), SHOAL_ERR_STALE);
    assert_int_equal(info_of(queue).acknowledged, 7);
    assert_status(shoal_workqueue_take_burst(queue, 0, 0, leases, &taken), SHOAL_ERR_INVALID);
    assert_int_equal(take_burst(queue, 8, leases), 3);
    assert_status(shoal_workqueue_take_burst(queue, 8, 0, leases + 3, &taken), SHOAL_DRAINED);
    assert_ok(shoal_workqueue_ack_burst(queue, leases, 3));
    assert_status(shoal_workqueue_take_burst(queue, 8, 0, leases, &taken), SHOAL_END);
    shoal_workqueue_close(queue);
}

static shoal_lease only_set_aside(shoal_workqueue *queue)
{
    shoal_lease leases[2];
    size_t listed;

    assert_ok(shoal_workqueue_list_set_aside(queue, 2, leases, &listed));
    assert_int_equal(listed, 1);
    assert_int_equal(info_of(queue).set_aside, 1);
    return leases[0];
}

static void a_poisonous_item_is_set_aside(void **state)
{
    shoal_workqueue *queue =
        open_queue(*state, LIST("bad", "b", "c"), .max_attempts = 3, .max_leases = 1, .window = 1);
    shoal_lease lease;

    for (uint64_t attempt = 1; attempt <= 3; attempt++) {
        lease = take(queue);
        assert_that(lease.item == 0 && lease.attempt == attempt);
        release(queue, lease);
    }
    /* It takes neither the one lease nor the window, which both still hold. */
    lease = take(queue);
    assert_status(poll_queue(queue), SHOAL_EMPTY);
    ack(queue, lease);
    assert_yields(queue, "c", SHOAL_END);
    lease = only_set_aside(queue);
    assert_string_equal(text_of(queue, lease), "bad");
    assert_int_equal(lease.attempt, 3);
    assert_int_equal(info_of(queue).acknowledged, 2);

    release(queue, lease);
    for (uint64_t attempt = 1; attempt <= 3; attempt++) {
        lease = take(queue);
        assert_int_equal(lease.attempt, attempt);
        release(queue, lease);
    }
    ack(queue, only_set_aside(queue));
    assert_int_equal(info_of(queue).set_aside, 0);
    assert_status(poll_queue(queue), SHOAL_END);
    shoal_workqueue_close(queue);
}

static void an_item_that_is_tried_again_takes_the_window_back(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 6, .max_attempts = 1, .window = 2);
    shoal_lease lease;

    release(queue, take(queue));
    ack(queue, take(queue));
    ack(queue, take(queue));
    release(queue, only_set_aside(queue));
    lease = take(queue);
    assert_int_equal(lease.item, 0);
    assert_status(poll_queue(queue), SHOAL_EMPTY);
    ack(queue, lease);
    assert_yields(queue, "3 4 5", SHOAL_END);
    shoal_workqueue_close(queue);
}

static void too_much_poison_is_an_error_that_loses_nothing(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 4099, .max_attempts = 1, .max_leases = 2);
    shoal_lease lease;
    size_t listed;

    for (int i = 0; i < 4098; i++)
        release(queue, take(queue));
    assert_error(shoal_workqueue_take(queue, PATIENCE, &lease), SHOAL_ERR_LIMIT,
                 "limit of 4098 items set aside");
    assert_ok(shoal_workqueue_list_set_aside(queue, 1, &lease, &listed));
    ack(queue, lease);
    assert_yields(queue, "4098", SHOAL_END);
    shoal_workqueue_close(queue);
}

static void poison_in_a_burst_takes_no_others_with_it(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 20, .max_attempts = 2);
    shoal_lease leases[8];
    size_t taken;
    int rc;

    while (!(rc = shoal_workqueue_take_burst(queue, 8, 0, leases, &taken))) {
        bool poisoned = false;

        for (size_t i = 0; i < taken; i++)
            poisoned |= leases[i].item == 3;
        assert_ok(poisoned ? shoal_workqueue_release_burst(queue, leases, taken)
                           : shoal_workqueue_ack_burst(queue, leases, taken));
    }
    assert_status(rc, SHOAL_END);
    assert_int_equal(only_set_aside(queue).item, 3);
    shoal_workqueue_close(queue);
}

static void a_prefetcher_shows_what_comes_next(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("a", "b", "c", "d", "e"));
    shoal_prefetcher *prefetcher;
    shoal_lease lease, ahead;

    assert_status(shoal_prefetcher_open(queue, 0, &prefetcher), SHOAL_ERR_INVALID);
    assert_ok(shoal_prefetcher_open(queue, 2, &prefetcher));
    for (uint32_t i = 0; i < 5; i++) {
        uint32_t held = (uint32_t)min_u64(2, 4 - i);

        assert_ok(shoal_prefetcher_take(prefetcher, 0, &lease));
        assert_that(lease.item == i && lease.attempt == 1);
        assert_int_equal(info_of(queue).leased, 1 + held);
        for (uint32_t skip = 0; skip < held; skip++) {
            assert_ok(shoal_prefetcher_peek(prefetcher, skip, &ahead));
            assert_int_equal(text_of(queue, ahead)[0], 'b' + i + skip);
        }
        assert_status(shoal_prefetcher_peek(prefetcher, held, &ahead), SHOAL_EMPTY);
        ack(queue, lease);
    }
    assert_status(shoal_prefetcher_take(prefetcher, SHOAL_FOREVER, &lease), SHOAL_END);
    shoal_prefetcher_close(prefetcher);
    shoal_workqueue_close(queue);
}

static void what_was_only_prefetched_goes_back_unattempted(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 6, .max_attempts = 1);
    shoal_prefetcher *prefetcher;
    shoal_lease lease;

    assert_ok(shoal_prefetcher_open(queue, 3, &prefetcher));
    assert_ok(shoal_prefetcher_take(prefetcher, 0, &lease));
    ack(queue, lease);
    assert_ok(shoal_prefetcher_take(prefetcher, 0, &lease));
    release(queue, lease);
    shoal_prefetcher_close(prefetcher);
    assert_int_equal(only_set_aside(queue).item, 1);
    lease = take(queue);
    assert_that(lease.item == 2 && lease.attempt == 1);
    assert_yields(queue, "3 4 5", SHOAL_DRAINED);
    shoal_workqueue_close(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(returned_work_comes_first_and_oldest_first),
        domain_test(the_most_leases_come_back_in_order),
        domain_test(the_oldest_comes_first_whichever_cell_it_is_in),
        domain_test(a_lease_that_turns_back_is_never_read_half_way),
        domain_test(a_lease_from_elsewhere_is_refused),
        domain_test(a_long_lease_delays_nobody),
        domain_test(a_window_follows_the_oldest_lease),
        domain_test(bursts_move_as_many_as_they_can),
        domain_test(a_poisonous_item_is_set_aside),
        domain_test(an_item_that_is_tried_again_takes_the_window_back),
        domain_test(too_much_poison_is_an_error_that_loses_nothing),
        domain_test(poison_in_a_burst_takes_no_others_with_it),
        domain_test(a_prefetcher_shows_what_comes_next),
        domain_test(what_was_only_prefetched_goes_back_unattempted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
