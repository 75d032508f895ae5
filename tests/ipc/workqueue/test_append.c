#include <pthread.h>

#include "tests/ipc/workqueue/fixture.h"

static void appended_items_follow_the_last_epoch(void **state)
{
    shoal_workqueue *queue =
        open_queue(*state, LIST("a", "b"), .num_epochs = 2, .prefix = "d/", .appendable = true);
    shoal_slice slice;
    shoal_lease lease;

    append(queue, "x");
    append(queue, "");
    assert_int_equal(info_of(queue).waiting, 6);
    assert_yields(queue, "d/a d/b d/a d/b d/x d/", SHOAL_EMPTY);
    assert_error(shoal_workqueue_take(queue, SHOAL_MILLISECONDS(2), &lease), SHOAL_TIMED_OUT,
                 "an append or the seal");
    append(queue, "y");
    assert_false(info_of(queue).sealed);
    assert_ok(shoal_workqueue_seal(queue));
    assert_ok(shoal_workqueue_seal(queue));
    assert_error(shoal_workqueue_append(queue, "z", 1, 0), SHOAL_ERR_INVALID, "sealed");

    lease = take(queue);
    assert_that(lease.item == 4 && lease.position == 2 && lease.epoch == 0);
    assert_ok(shoal_workqueue_slice(queue, &lease, &slice));
    assert_that(slice.work == 4 && slice.end == SHOAL_UNKNOWN_RECORDS);
    assert_status(poll_queue(queue), SHOAL_DRAINED);
    release(queue, lease);
    assert_yields(queue, "d/y", SHOAL_END);
    assert_true(info_of(queue).sealed);
    assert_int_equal(info_of(queue).appended, 3);
    assert_int_equal(info_of(queue).acknowledged, 7);
    shoal_workqueue_close(queue);
}

static void limits_are_kept(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 1);

    assert_error(shoal_workqueue_append(queue, "a", 1, 0), SHOAL_ERR_INVALID, "appendable");
    assert_ok(shoal_workqueue_seal(queue));
    delete_queue(*state, queue);

    queue = open_queue(*state, .appendable = true, .append_capacity = 3, .append_size = 5);
    assert_error(shoal_workqueue_append(queue, "sixsix", 6, 0), SHOAL_ERR_LIMIT, "append_size");
    assert_status(shoal_workqueue_append(queue, NULL, 1, 0), SHOAL_ERR_INVALID);
    append(queue, "fives");
    append(queue, "b");
    append(queue, "c");
    assert_status(shoal_workqueue_append(queue, "d", 1, 0), SHOAL_FULL);
    assert_error(shoal_workqueue_append(queue, "d", 1, SHOAL_MILLISECONDS(2)), SHOAL_TIMED_OUT,
                 "room");
    /* A full ring can still be sealed. */
    assert_ok(shoal_workqueue_seal(queue));
    assert_status(shoal_workqueue_append(queue, "d", 1, 0), SHOAL_ERR_INVALID);
    assert_yields(queue, "fives b c", SHOAL_END);
    shoal_workqueue_close(queue);
}

static void any_number_of_appends_pass_a_lease_in_constant_memory(void **state)
{
    shoal_workqueue *queue =
        open_queue(*state, .appendable = true, .append_capacity = 2, .max_attempts = 1);
    shoal_domain_stats before = stats_of(*state);
    shoal_lease kept, aside;
    size_t listed;

    append(queue, "kept");
    append(queue, "poison");
    kept = take(queue);
    release(queue, take(queue));
    for (int i = 0; i < 300000; i++) {
        shoal_lease lease;
        char work[40];

        snprintf(work, sizeof(work), "%*d", i % 30, i);
        append(queue, work);
        lease = take(queue);
        assert_that(!strcmp(text_of(queue, lease), work));
        ack(queue, lease);
    }
    assert_int_equal(stats_of(*state).used_bytes, before.used_bytes);
    assert_string_equal(text_of(queue, kept), "kept");
    assert_ok(shoal_workqueue_list_set_aside(queue, 1, &aside, &listed));
    assert_string_equal(text_of(queue, aside), "poison");
    shoal_workqueue_close(queue);
}

#define THREADS 3
#define EACH 20000

struct crowd {
    shoal_workqueue *queue;
    _Atomic int appenders;
    _Atomic int accepted;
    _Atomic uint8_t seen[THREADS][EACH];
};

/* The first to finish seals the queue under the others. */
static void *append_until_sealed(void *argument)
{
    struct crowd *crowd = argument;
    int self = crowd->appenders++, rc = 0;

    for (int i = 0; !rc && i < EACH; i++) {
        int work[] = {self, i, ~i, self ^ i};

        if (!(rc = shoal_workqueue_append(crowd->queue, work, sizeof(work), PATIENCE)))
            crowd->accepted++;
    }
    assert_that(!rc || rc == SHOAL_ERR_INVALID);
    assert_ok(shoal_workqueue_seal(crowd->queue));
    return NULL;
}

static void *take_until_end(void *argument)
{
    struct crowd *crowd = argument;
    int next[THREADS] = {0}, work[5], rc;
    shoal_lease lease;

    while ((rc = shoal_workqueue_take(crowd->queue, PATIENCE, &lease)) != SHOAL_END) {
        if (rc == SHOAL_DRAINED)
            continue;
        assert_ok(rc);
        assert_ok(shoal_workqueue_read(crowd->queue, &lease, sizeof(work), (char *)work, NULL));
        assert_that(work[2] == ~work[1] && work[3] == (work[0] ^ work[1]));
        assert_that(work[1] >= next[work[0]] && !crowd->seen[work[0]][work[1]]++);
        next[work[0]] = work[1] + 1;
        ack(crowd->queue, lease);
    }
    return NULL;
}

static void run_crowd(void *argument)
{
    struct crowd *crowd = argument;
    pthread_t threads[2 * THREADS];

    crowd->queue = join_queue();
    for (int i = 0; i < 2 * THREADS; i++)
        assert_that(!pthread_create(&threads[i], NULL,
                                    i < THREADS ? append_until_sealed : take_until_end, crowd));
    for (int i = 0; i < 2 * THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void threads_get_each_accepted_item_once_and_in_order(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .appendable = true, .append_capacity = 37);
    struct crowd *crowd = shared_memory(sizeof(*crowd));
    int seen = 0;

    child_join(child_start(run_crowd, crowd));
    for (int i = 0; i < THREADS * EACH; i++)
        seen += crowd->seen[i / EACH][i % EACH];
    assert_that(seen >= EACH);
    assert_int_equal(seen, crowd->accepted);
    assert_int_equal(seen, info_of(queue).acknowledged);
    shoal_workqueue_close(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(appended_items_follow_the_last_epoch),
        domain_test(limits_are_kept),
        domain_test(any_number_of_appends_pass_a_lease_in_constant_memory),
        domain_test(threads_get_each_accepted_item_once_and_in_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
