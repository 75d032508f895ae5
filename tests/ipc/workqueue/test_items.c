/* Lists, epochs, slices and joining. The cases about lists and slices follow DeepRec's WorkQueue.
 */
#include "tests/ipc/workqueue/fixture.h"

#define UNKNOWN SHOAL_UNKNOWN_RECORDS
#define RECORDS(...) .record_counts = ((const uint64_t[]){__VA_ARGS__})

static void epochs_follow_each_other_and_then_it_ends(void **state)
{
    shoal_workqueue *queue =
        open_queue(*state, LIST("to", "be", "or", "not", "to", "be"), .num_epochs = 3);

    assert_int_equal(info_of(queue).count, 6);
    assert_int_equal(info_of(queue).waiting, 18);
    assert_yields(queue, "to be or not to be to be or not to be to be or not to be", SHOAL_END);
    assert_status(poll_queue(queue), SHOAL_END);
    assert_int_equal(info_of(queue).acknowledged, 18);
    assert_int_equal(info_of(queue).waiting, 0);
    shoal_workqueue_close(queue);

    /* Opening it again does not refill it. */
    queue = open_queue(*state, LIST("to", "be", "or", "not", "to", "be"), .num_epochs = 3);
    assert_status(poll_queue(queue), SHOAL_END);
    shoal_workqueue_close(queue);
}

static void the_next_epoch_does_not_wait_for_the_last(void **state)
{
    shoal_workqueue *queue =
        open_queue(*state, .count = 5, .num_epochs = 3, .shuffle = true, .seed = 9);

    for (uint64_t i = 0; i < 15; i++) {
        shoal_lease lease = take(queue);

        assert_int_equal(lease.epoch, i / 5);
        assert_int_equal(lease.position, i % 5);
        assert_int_equal(lease.item, shoal_workqueue_shuffle(9, i / 5, 5, i % 5));
        assert_int_equal(lease.attempt, 1);
    }
    assert_int_equal(info_of(queue).leased, 15);
    shoal_workqueue_close(queue);
}

static void works_are_bytes_kept_as_given(void **state)
{
    char mine[] = " a\n";
    const char *works[] = {mine, "", "x\0y", "\xff\xfe", "a,b"};
    const size_t sizes[] = {3, 0, 3, 2, 3};
    shoal_workqueue *queue =
        open_queue(*state, .works = works, .work_sizes = sizes, .count = 5, .prefix = "d/");

    mine[1] = '!';
    works[0] = " a\n";
    for (size_t i = 0; i < 5; i++) {
        shoal_lease lease = take(queue);
        char text[6];
        size_t length;

        assert_int_equal(info_of(queue).read_size, sizeof(text));
        assert_ok(shoal_workqueue_read(queue, &lease, sizeof(text), text, &length));
        assert_int_equal(length, 2 + sizes[i]);
        assert_memory_equal(text, "d/", 2);
        assert_that(!memcmp(text + 2, works[i], sizes[i]) && !text[length]);
        memset(text, '#', sizeof(text));
        assert_error(shoal_workqueue_read(queue, &lease, length, text, NULL), SHOAL_ERR_LIMIT,
                     "needs a buffer of");
        assert_int_equal(text[length], '#');
        ack(queue, lease);
        assert_status(shoal_workqueue_read(queue, &lease, sizeof(text), text, NULL),
                      SHOAL_ERR_STALE);
    }
    shoal_workqueue_close(queue);
}

static void a_bare_count_reads_as_numbers(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 3, .prefix = "shard-");

    assert_yields(queue, "shard-0 shard-1 shard-2", SHOAL_END);
    shoal_workqueue_close(queue);
}

static void slices_are_written_as_ranges(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("a", "b", "c", "d"), .num_slices = 5);

    assert_yields(queue, "a b c d", SHOAL_END);
    delete_queue(*state, queue);

    queue = open_queue(*state, LIST("none", "a", "void", "b", "whole", "c", "nil"), .prefix = "d/",
                       .num_slices = 3, RECORDS(0, 10, 0, 100, UNKNOWN, 2, 0));
    assert_int_equal(info_of(queue).count, 9);
    assert_yields(queue,
                  "d/a?start=0&end=4 d/a?start=4&end=7 d/a?start=7&end=10 "
                  "d/b?start=0&end=34 d/b?start=34&end=67 d/b?start=67&end=100 "
                  "d/whole d/c?start=0&end=1 d/c?start=1&end=2",
                  SHOAL_END);
    delete_queue(*state, queue);

    queue = open_queue(*state, LIST("a"), RECORDS(10));
    assert_yields(queue, "a", SHOAL_END);
    shoal_workqueue_close(queue);
}

static void slices_cover_a_work_evenly(void **state)
{
    static const uint64_t cases[][2] = {
        {100, 4}, {10, 3}, {3, 5}, {19, 10}, {1, 1}, {7, 1}, {UINT64_MAX - 1, 7},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        uint64_t records = cases[i][0], slices = min_u64(records, cases[i][1]), end = 0;
        shoal_workqueue *queue = open_queue(*state, LIST("first", "second"), RECORDS(1, records),
                                            .num_slices = cases[i][1]);

        assert_int_equal(info_of(queue).count, 1 + slices);
        ack(queue, take(queue));
        for (uint64_t nth = 0; nth < slices; nth++) {
            shoal_lease lease = take(queue);
            shoal_slice slice;

            assert_ok(shoal_workqueue_slice(queue, &lease, &slice));
            assert_int_equal(slice.work, 1);
            assert_int_equal(slice.start, end);
            assert_int_equal(slice.end - slice.start, records / slices + (nth < records % slices));
            assert_that(strlen(text_of(queue, lease)) < info_of(queue).read_size);
            end = slice.end;
        }
        assert_int_equal(end, records);
        delete_queue(*state, queue);
    }
}

static void slicing_comes_before_shuffling(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("a", "b"), RECORDS(50, 50), .num_slices = 50,
                                        .shuffle = true, .seed = 3);

    for (uint64_t i = 0; i < 100; i++) {
        uint64_t item = shoal_workqueue_shuffle(3, 0, 100, i);
        char wanted[32];

        snprintf(wanted, sizeof(wanted), "%c?start=%" PRIu64 "&end=%" PRIu64, item < 50 ? 'a' : 'b',
                 item % 50, item % 50 + 1);
        assert_string_equal(text_of(queue, take(queue)), wanted);
    }
    shoal_workqueue_close(queue);
}

static void endless_epochs_go_on(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("a", "b", "c"), .num_epochs = SHOAL_ENDLESS);

    for (uint64_t i = 0; i < 30000; i++) {
        shoal_lease lease = take(queue);

        assert_that(lease.epoch == i / 3 && lease.item == i % 3);
        ack(queue, lease);
    }
    assert_int_equal(info_of(queue).num_epochs, SHOAL_ENDLESS);
    assert_int_equal(info_of(queue).waiting, SHOAL_ENDLESS);
    assert_int_equal(info_of(queue).acknowledged, 30000);
    shoal_workqueue_close(queue);
}

static void joining_names_the_difference(void **state)
{
    shoal_workqueue *joined,
        *queue = open_queue(*state, LIST("a", "b"), RECORDS(4, 6), .num_slices = 2, .prefix = "d/",
                            .num_epochs = 2, .shuffle = true, .seed = 7, .max_attempts = 3);

#define assert_differs(words, ...) \
    assert_error(try_open(*state, &joined, __VA_ARGS__), SHOAL_ERR_MISMATCH, words)
    assert_differs("has 'a' as work 0, but the given list has 'b'", LIST("b", "a"));
    assert_differs("has 'a' as work 0, but the given list has 'a,b'", LIST("a,b"));
    assert_differs("list of 2 works, but the given list has 3", LIST("a", "b", "c"));
    assert_differs("list of 2 works, but the given list has 1", LIST("a"));
    assert_differs("count of 6 for work 1, but the given list has 7", LIST("a", "b"),
                   RECORDS(4, 7));
    assert_differs("count 2, not 4", .count = 4);
    assert_differs("num_slices 2, not 3", .num_slices = 3);
    assert_differs("prefix 'd/', not 'e/'", .prefix = "e/");
    assert_differs("prefix 'd/', not ''", .prefix = "");
    assert_differs("num_epochs 2, not 5", .num_epochs = 5);
    assert_differs("seed 7, not 8", .seed = 8);
    assert_differs("window 0, not 4", .window = 4);
    assert_differs("max_leases 4096, not 4", .max_leases = 4);
    assert_differs("max_attempts 3, not 4", .max_attempts = 4);
    assert_differs("appendable 0, not 1", .appendable = true);
    assert_status(try_open(*state, &joined, .mode = SHOAL_CREATE, .count = 1), SHOAL_ERR_EXISTS);

    joined = open_queue(*state, .mode = SHOAL_JOIN);
    assert_that(!strncmp(text_of(joined, take(joined)), "d/", 2));
    assert_int_equal(info_of(queue).leased, 1);
    shoal_workqueue_close(joined);
    delete_queue(*state, queue);

    queue = open_queue(*state, .count = 2);
    assert_differs("list of 0 works, but the given list has 2", LIST("a", "b"));
    assert_differs("shuffle 0, not 1", .shuffle = true);
    shoal_workqueue_close(queue);
}

static void a_difference_far_into_a_work_is_quoted(void **state)
{
    char ours[3000], theirs[sizeof(ours)];
    shoal_workqueue *joined, *queue;

    snprintf(ours, sizeof(ours), "%2500sleft", "");
    snprintf(theirs, sizeof(theirs), "%2500sright", "");
    queue = open_queue(*state, LIST(ours));
    assert_differs(" left' as work 0", LIST(theirs));
    assert_differs(" right'", LIST(theirs));
    shoal_workqueue_close(queue);
}

static void bad_options_are_refused_and_leave_nothing(void **state)
{
    shoal_workqueue *queue;

#define assert_refused(status, words, ...) \
    assert_error(try_open(*state, &queue, __VA_ARGS__), status, words)
    assert_refused(SHOAL_ERR_INVALID, "needs a count", .count = 0);
    assert_refused(SHOAL_ERR_INVALID, "needs a count", .works = (const char *[]){"a"});
    assert_refused(SHOAL_ERR_INVALID, "work 1 of the list is NULL", LIST("a", NULL));
    assert_refused(SHOAL_ERR_INVALID, "need works", .count = 1, RECORDS(1));
    assert_refused(SHOAL_ERR_INVALID, "no work has any records", LIST("a"), RECORDS(0),
                   .num_slices = 2);
    assert_refused(SHOAL_ERR_INVALID, "endless", .count = 1, .num_epochs = SHOAL_ENDLESS,
                   .appendable = true);
    assert_refused(SHOAL_ERR_INVALID, "appendable", .count = 1, .append_size = 8);
    assert_refused(SHOAL_ERR_LIMIT, "2^48", .count = 1U << 24, .num_epochs = 1U << 24);
    assert_refused(SHOAL_ERR_LIMIT, "2^48", .count = 4, .num_epochs = UINT64_C(1) << 62);
    assert_refused(SHOAL_ERR_LIMIT, "2^48", LIST("a", "b"), .num_slices = UINT64_MAX,
                   RECORDS(UINT64_MAX - 1, 3));
    assert_refused(SHOAL_ERR_LIMIT, "max_leases", .count = 1, .max_leases = SHOAL_MAX_LEASES + 1);
    assert_refused(SHOAL_ERR_LIMIT, "append_size", .appendable = true, .append_size = UINT32_MAX);
    assert_refused(SHOAL_ERR_NO_MEMORY, "work queue 'work'", .appendable = true,
                   .append_size = SHOAL_MAX_APPEND_SIZE);
    assert_refused(SHOAL_ERR_NOT_FOUND, "work", .mode = SHOAL_JOIN);
    assert_int_equal(stats_of(*state).objects, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(epochs_follow_each_other_and_then_it_ends),
        domain_test(the_next_epoch_does_not_wait_for_the_last),
        domain_test(works_are_bytes_kept_as_given),
        domain_test(a_bare_count_reads_as_numbers),
        domain_test(slices_are_written_as_ranges),
        domain_test(slices_cover_a_work_evenly),
        domain_test(slicing_comes_before_shuffling),
        domain_test(endless_epochs_go_on),
        domain_test(joining_names_the_difference),
        domain_test(a_difference_far_into_a_work_is_quoted),
        domain_test(bad_options_are_refused_and_leave_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
