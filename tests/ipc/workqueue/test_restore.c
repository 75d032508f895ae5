/* Work queues through checkpoints. The first cases follow DeepRec's WorkQueue. */
#include "ipc/workqueue/progress.h"
#include "tests/ipc/checkpoint/fixture.h"
#include "tests/ipc/workqueue/fixture.h"

static void only_what_was_acknowledged_is_done(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("a", "b", "c", "d"), .prefix = "old/");
    shoal_lease a = take(queue), b = take(queue);

    ack(queue, a);
    assert_ok(save_step(*state, 1));
    ack(queue, take(queue));
    assert_ok(restore_step(*state, 1));
    assert_status(shoal_workqueue_ack(queue, &b), SHOAL_ERR_STALE);
    assert_yields(queue, "old/b old/c old/d", SHOAL_END);
    delete_queue(*state, queue);

    /* A queue that is missing is made from the checkpoint. */
    assert_ok(restore_step(*state, 1));
    queue = open_queue(*state, LIST("a", "b", "c", "d"));
    assert_yields(queue, "old/b old/c old/d", SHOAL_END);
    delete_queue(*state, queue);

    queue = open_queue(*state, LIST("a", "b", "c", "d"), .prefix = "new/");
    assert_ok(restore_step(*state, 1));
    assert_yields(queue, "new/b new/c new/d", SHOAL_END);
    shoal_workqueue_close(queue);
}

static void more_epochs_continue(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("a", "b"));

    assert_yields(queue, "a b", SHOAL_END);
    assert_ok(save_step(*state, 1));
    delete_queue(*state, queue);

    queue = open_queue(*state, LIST("a", "b"), .num_epochs = 3);
    assert_ok(restore_step(*state, 1));
    assert_yields(queue, "a b a b", SHOAL_END);
    delete_queue(*state, queue);

    queue = open_queue(*state, LIST("a", "b"), .num_epochs = SHOAL_ENDLESS);
    assert_ok(restore_step(*state, 1));
    ack(queue, take(queue));
    assert_ok(save_step(*state, 2));
    delete_queue(*state, queue);
    assert_ok(restore_step(*state, 2));
    queue = open_queue(*state, .num_epochs = SHOAL_ENDLESS);
    assert_int_equal(info_of(queue).acknowledged, 3);
    assert_int_equal(take(queue).epoch, 1);
    shoal_workqueue_close(queue);
}

static void assert_starts_afresh_only_if_asked(shoal_domain *domain, const char *words,
                                               const shoal_workqueue_options *options)
{
    shoal_workqueue *queue = open_with(domain, options);
    shoal_lease lease = take(queue);

    assert_error(restore_step(domain, 1), SHOAL_ERR_MISMATCH, words);
    ack(queue, lease);
    assert_ok(shoal_checkpoint_restore(
        domain, FOLDER, 1,
        SHOAL_OPTIONS(restore, .roll_back = true, .restart_changed_queues = true), NULL));
    assert_int_equal(info_of(queue).acknowledged, 0);
    assert_int_equal(take(queue).item, lease.item);
    delete_queue(domain, queue);
}

static void another_list_seed_or_slicing_is_an_error(void **state)
{
    const shoal_workqueue_options saved =
        *SHOAL_OPTIONS(workqueue, LIST("a", "b"), .num_epochs = 2, .shuffle = true, .seed = 5,
                       .num_slices = 2, .record_counts = (const uint64_t[]){4, 6});
    shoal_workqueue *queue = open_with(*state, &saved);
    shoal_workqueue_options changed;

    ack(queue, take(queue));
    assert_ok(save_step(*state, 1));
    delete_queue(*state, queue);

#define assert_change(change, words) \
    (changed = saved, (change), assert_starts_afresh_only_if_asked(*state, words, &changed))
    assert_change((changed.works = (const char *[]){"b", "a"}), "saved list has 'a'");
    assert_change((changed.works = (const char *[]){"a,b"}, changed.count = 1), "has 'a,b'");
    assert_change(changed.count = 1, "list of 1 works, but the saved list has 2");
    assert_change((changed.works = NULL, changed.record_counts = NULL), "list of 0 works");
    assert_change((changed.record_counts = (const uint64_t[]){4, 7}), "7 for work 1");
    assert_change(changed.record_counts = NULL, "unknown");
    assert_change(changed.num_slices = 3, "num_slices 3, but was saved with 2");
    assert_change(changed.seed = 0, "seed 0, but was saved with 5");
    assert_change(changed.shuffle = false, "shuffle 0");
    assert_change(changed.num_epochs = 1, "num_epochs 1");
    assert_change(changed.appendable = true, "appendable 1");

    /* Asking costs a queue that has not changed nothing. */
    queue = open_with(*state, &saved);
    assert_ok(shoal_checkpoint_restore(
        *state, FOLDER, 1,
        SHOAL_OPTIONS(restore, .roll_back = true, .restart_changed_queues = true), NULL));
    assert_int_equal(info_of(queue).acknowledged, 1);
    shoal_workqueue_close(queue);
}

#define APPENDABLE LIST("a", "b"), .appendable = true, .max_attempts = 2

/* Leaves b leased, "poison" set aside, "held" leased, "failed" returned, and two in the ring. */
static void save_appended_work(shoal_domain *domain)
{
    shoal_workqueue *queue = open_queue(domain, APPENDABLE, .append_capacity = 6);
    static const char *const works[] = {"done", "poison", "held", "failed", "", "waiting"};

    for (size_t i = 0; i < ARRAY_SIZE(works); i++)
        append(queue, works[i]);
    ack(queue, take(queue));
    take(queue);
    ack(queue, take(queue));
    release(queue, take(queue));
    release(queue, take(queue));
    take(queue);
    release(queue, take(queue));
    assert_ok(save_step(domain, 1));
    append(queue, "later");
    assert_ok(shoal_workqueue_seal(queue));
    assert_ok(save_step(domain, 2));
    delete_queue(domain, queue);
}

static void assert_poison_is_aside(shoal_workqueue *queue)
{
    shoal_lease aside[2];
    size_t listed;

    assert_ok(shoal_workqueue_list_set_aside(queue, 2, aside, &listed));
    assert_that(listed == 1 && aside[0].attempt == 2 && aside[0].item == 3);
    assert_string_equal(text_of(queue, aside[0]), "poison");
}

static void appended_and_set_aside_work_survives(void **state)
{
    shoal_workqueue *queue;

    save_appended_work(*state);
    assert_ok(restore_step(*state, 2));
    queue = open_queue(*state, .mode = SHOAL_JOIN);
    assert_status(shoal_workqueue_append(queue, "x", 1, 0), SHOAL_ERR_INVALID);
    assert_yields(queue, "b held failed  waiting later", SHOAL_END);
    assert_poison_is_aside(queue);

    /* Going back opens it again, and an attempt that was under way at the save is not counted. */
    assert_ok(restore_step(*state, 1));
    append(queue, "new");
    for (int i = 0; i < 3; i++) {
        shoal_lease lease = take(queue);

        assert_int_equal(lease.attempt, i < 2 ? 1 : 2);
        ack(queue, lease);
    }
    assert_yields(queue, "waiting new", SHOAL_EMPTY);
    assert_poison_is_aside(queue);
    shoal_workqueue_close(queue);
}

static void more_epochs_go_before_the_appended_items_that_wait(void **state)
{
    shoal_workqueue *queue;

    save_appended_work(*state);
    queue = open_queue(*state, APPENDABLE, .num_epochs = 2, .append_capacity = 3, .window = 1);
    assert_ok(restore_step(*state, 2));
    assert_invariants(*state);
    assert_ok(save_step(*state, 3));
    assert_ok(restore_step(*state, 3));
    assert_int_equal(info_of(queue).waiting, 8);
    assert_int_equal(info_of(queue).acknowledged, 2);
    assert_yields(queue, "b held failed a b  waiting later", SHOAL_END);
    assert_poison_is_aside(queue);
    shoal_workqueue_close(queue);
}

static void the_window_holds_among_restored_appended_items(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .appendable = true, .window = 1);
    shoal_lease oldest;

    append(queue, "a");
    append(queue, "b");
    take(queue);
    assert_ok(save_step(*state, 1));
    assert_ok(restore_step(*state, 1));
    oldest = take(queue);
    assert_status(poll_queue(queue), SHOAL_EMPTY);
    ack(queue, oldest);
    assert_yields(queue, "b", SHOAL_EMPTY);
    shoal_workqueue_close(queue);
}

static void a_prefetched_item_is_saved_with_all_its_failures(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 2);
    shoal_lease first = take(queue), second = take(queue), lease;
    shoal_prefetcher *prefetcher;

    release(queue, first);
    release(queue, second);
    assert_ok(shoal_prefetcher_open(queue, 1, &prefetcher));
    assert_ok(shoal_prefetcher_take(prefetcher, 0, &lease));
    assert_ok(shoal_prefetcher_peek(prefetcher, 0, &lease));
    assert_int_equal(lease.attempt, 2);
    assert_ok(save_step(*state, 1));
    assert_ok(shoal_prefetcher_take(prefetcher, 0, &lease));
    assert_ok(save_step(*state, 2));
    shoal_prefetcher_close(prefetcher);
    for (uint64_t step = 1; step <= 2; step++) {
        assert_ok(restore_step(*state, step));
        assert_int_equal(take(queue).attempt, 2);
        assert_int_equal(take(queue).attempt, 2);
    }
    shoal_workqueue_close(queue);
}

static void a_queue_with_too_little_room_is_an_error(void **state)
{
    const shoal_workqueue_options *small[] = {
        SHOAL_OPTIONS(workqueue, APPENDABLE, .append_capacity = 2),
        SHOAL_OPTIONS(workqueue, APPENDABLE, .append_size = 6),
        SHOAL_OPTIONS(workqueue, LIST("a", "b"), .appendable = true, .max_leases = 3),
    };
    const char *remedies[] = {"its append_capacity", "its append_size", "its max_leases"};

    save_appended_work(*state);
    for (size_t i = 0; i < ARRAY_SIZE(small); i++) {
        shoal_workqueue *queue = open_with(*state, small[i]);

        assert_error(restore_step(*state, 2), SHOAL_ERR_MISMATCH, remedies[i]);
        assert_yields(queue, "a b", SHOAL_EMPTY);
        delete_queue(*state, queue);
    }
}

static void prefetched_work_is_saved_and_is_not_handed_out_twice(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 4);
    shoal_prefetcher *prefetcher;
    shoal_lease lease;

    assert_ok(shoal_prefetcher_open(queue, 8, &prefetcher));
    assert_ok(shoal_prefetcher_take(prefetcher, 0, &lease));
    assert_ok(save_step(*state, 0));
    assert_ok(restore_step(*state, 0));
    for (uint64_t item = 0; item < 4; item++) {
        assert_ok(shoal_prefetcher_take(prefetcher, 0, &lease));
        assert_that(lease.item == item && lease.attempt == 1);
        ack(queue, lease);
    }
    assert_status(shoal_prefetcher_take(prefetcher, 0, &lease), SHOAL_END);
    shoal_prefetcher_close(prefetcher);
    shoal_workqueue_close(queue);
}

#define JOB .count = 100, .num_epochs = 3, .shuffle = true, .seed = 11
#define SAVED_AT 140

/* Has a domain of its own, which ends with it. It leaves every 25th item unfinished. */
static void run_into_the_second_epoch(void *turn)
{
    shoal_domain *domain = fresh_domain(32 * MiB);
    shoal_workqueue *queue = open_queue(domain, JOB);

    for (int i = 0; i < SAVED_AT + 20; i++) {
        shoal_lease lease;

        if (i == SAVED_AT)
            assert_ok(save_step(domain, 1));
        lease = take(queue);
        if (i % 25)
            ack(queue, lease);
    }
    turn_pass(turn, 1);
    child_park();
}

static void a_job_killed_in_its_second_epoch_resumes_in_the_same_order(void **state)
{
    shoal_domain *other = fresh_domain(32 * MiB);
    shoal_workqueue *whole = open_queue(other, JOB), *resumed = open_queue(*state, JOB);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t job = child_start(run_into_the_second_epoch, turn);

    turn_await(turn, 1);
    child_kill(job);
    assert_ok(restore_step(*state, SHOAL_NEWEST));
    for (int i = 0; i < 300; i++) {
        shoal_lease wanted = take(whole), got;

        if (i < SAVED_AT && i % 25)
            continue;
        got = take(resumed);
        assert_that(got.item == wanted.item && got.epoch == wanted.epoch &&
                    got.position == wanted.position);
        ack(resumed, got);
    }
    assert_status(poll_queue(resumed), SHOAL_END);
    shoal_workqueue_close(resumed);
    shoal_workqueue_close(whole);
    shoal_domain_close(other);
}

/* Each item spells its own number. It never acknowledges a multiple of 1,000. */
static void churn(void *unused)
{
    shoal_workqueue *queue = join_queue();

    (void)unused;
    for (uint64_t i = 0;; i++) {
        char work[32];
        shoal_lease lease;

        snprintf(work, sizeof(work), "%" PRIu64, i);
        append(queue, work);
        if (i >= 3 && ((lease = take(queue)).item % 1000 || lease.item >= 20000))
            ack(queue, lease);
    }
}

static void saves_beside_appends_and_takes_lose_nothing(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .appendable = true, .append_capacity = 4);
    const struct object *object = (const struct object *)queue;
    pid_t worker = child_start(churn, NULL);

    for (int saves = 0; saves < 20000 || info_of(queue).appended < 200000; saves++) {
        uint64_t appended = info_of(queue).appended, kept = 0, queued = 0;
        struct workqueue_progress progress;

        assert_ok(workqueue_save(object, &progress));
        assert_ok(
            workqueue_verify("work", SHOAL_OPTIONS(workqueue, .appendable = true), &progress));
        for (size_t i = 0; i < progress.pending_count; i++) {
            const struct pending_item *item = &progress.pending[i];
            char work[32];

            assert_int_equal(snprintf(work, sizeof(work), "%" PRIu64, item->position), item->size);
            assert_memory_equal(progress.texts + item->offset, work, item->size);
            queued += item->position >= progress.appended_taken;
            kept += item->position < min_u64(progress.appended_taken, 20000) &&
                    item->position % 1000 == 0;
        }
        assert_int_equal(kept, (min_u64(progress.appended_taken, 20000) + 999) / 1000);
        assert_that(progress.appended_taken + queued >= appended);
        free(progress.pending);
        free(progress.texts);
    }
    child_kill(worker);
    shoal_workqueue_close(queue);
}

static void progress_that_contradicts_itself_is_corrupt(void **state)
{
    const shoal_workqueue_options *options =
        SHOAL_OPTIONS(workqueue, .count = 4, .appendable = true, .append_size = 2);
    const struct pending_item wrong[][2] = {
        {{.position = 1}, {.position = 1}},
        {{.position = 0}, {.position = 2}},
        {{.position = 0}, {.position = 6}},
        {{.position = 0}, {.position = 4, .size = 3}},
        {{.position = 0}, {.position = 4, .offset = 3, .size = 2}},
        {{.position = 0}, {.position = 1, .set_aside = 2}},
    };
    struct pending_item pending[2] = {{.position = 0}, {.position = 5, .offset = 2, .size = 2}};
    struct workqueue_progress progress = {.total = 4,
                                          .cursor = 2,
                                          .appended_taken = 1,
                                          .pending = pending,
                                          .pending_count = 2,
                                          .text_bytes = 4};

    (void)state;
    assert_ok(workqueue_verify("work", options, &progress));
    for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
        memcpy(pending, wrong[i], sizeof(pending));
        assert_status(workqueue_verify("work", options, &progress), SHOAL_ERR_CORRUPT);
    }
}

#define BILLION UINT64_C(1000000000)

/* Visits each epoch's end by a restore, as running through all of them would take an hour. */
static void a_billion_items_over_100_epochs_take_constant_memory(void **state)
{
    shoal_workqueue *queue = open_queue(*state, .count = 1);
    uint64_t for_one_item = ((const struct object *)queue)->size;
    shoal_save_result result = {.size = sizeof(result)};
    shoal_domain_stats before;

    delete_queue(*state, queue);
    queue = open_queue(*state, .count = BILLION, .num_epochs = 100, .shuffle = true, .seed = 2);
    assert_int_equal(((const struct object *)queue)->size, for_one_item);
    assert_int_equal(info_of(queue).waiting, 100 * BILLION);
    before = stats_of(*state);
    for (uint64_t epoch = 1; epoch <= 100; epoch++) {
        struct workqueue_progress progress = {.total = 100 * BILLION,
                                              .cursor = epoch * BILLION - 2000};

        assert_ok(workqueue_restore((const struct object *)queue, &progress));
        for (uint64_t i = progress.cursor; i < min_u64(epoch * BILLION + 2000, progress.total);
             i++) {
            shoal_lease lease = take(queue);

            assert_that(lease.epoch == i / BILLION && lease.position == i % BILLION);
            assert_that(lease.item ==
                        shoal_workqueue_shuffle(2, lease.epoch, BILLION, i % BILLION));
            ack(queue, lease);
        }
    }
    assert_status(poll_queue(queue), SHOAL_END);
    assert_int_equal(stats_of(*state).used_bytes, before.used_bytes);
    assert_ok(shoal_checkpoint_save(*state, FOLDER, 1, NULL, &result));
    assert_that(result.bytes < 16 * KiB);
    shoal_workqueue_close(queue);
}

static void an_endless_queue_says_when_its_positions_run_out(void **state)
{
    shoal_workqueue *queue = open_queue(*state, LIST("a"), .num_epochs = SHOAL_ENDLESS);

    assert_ok(workqueue_restore(
        (const struct object *)queue,
        &(struct workqueue_progress){.total = POSITION_MASK, .cursor = POSITION_MASK - 2}));
    assert_yields(queue, "a a", SHOAL_ERR_LIMIT);
    shoal_workqueue_close(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(only_what_was_acknowledged_is_done),
        domain_test(more_epochs_continue),
        domain_test(another_list_seed_or_slicing_is_an_error),
        domain_test(appended_and_set_aside_work_survives),
        domain_test(more_epochs_go_before_the_appended_items_that_wait),
        domain_test(the_window_holds_among_restored_appended_items),
        domain_test(a_prefetched_item_is_saved_with_all_its_failures),
        domain_test(a_queue_with_too_little_room_is_an_error),
        domain_test(prefetched_work_is_saved_and_is_not_handed_out_twice),
        domain_test(a_job_killed_in_its_second_epoch_resumes_in_the_same_order),
        domain_test(saves_beside_appends_and_takes_lose_nothing),
        cmocka_unit_test(progress_that_contradicts_itself_is_corrupt),
        domain_test(a_billion_items_over_100_epochs_take_constant_memory),
        domain_test(an_endless_queue_says_when_its_positions_run_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
