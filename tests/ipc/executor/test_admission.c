/* Limits, queues, shutdown and pools. The first cases follow Glow's host manager (Apache-2.0). */
#include <unistd.h>

#include "tests/ipc/executor/fixture.h"

/* One process is submitter and worker, so nothing happens between the test's steps. */
struct scene {
    shoal_domain *domain;
    shoal_executor *executor;
    shoal_worker *worker;
    shoal_pool *pool;
    shoal_poller *poller;
    struct log log;
};

static void begin(struct scene *scene, shoal_domain *domain, const shoal_executor_options *options,
                  uint32_t slots)
{
    *scene = (struct scene){.domain = domain, .executor = open_executor(domain, options)};
    scene->worker = open_worker(scene->executor, 0);
    scene->pool = trivial_pool(scene->executor, "trivial", slots);
    scene->poller = open_poller(domain);
}

static void end(struct scene *scene)
{
    shoal_poller_close(scene->poller);
    shoal_pool_close(scene->pool);
    shoal_worker_close(scene->worker);
    close_executor(scene->domain, scene->executor);
}

static shoal_run post(struct scene *scene, uint64_t tag, int32_t priority)
{
    shoal_run run;

    assert_ok(shoal_pool_run_async(scene->pool, NULL, 0,
                                   SHOAL_OPTIONS(run, .tag = tag, .priority = priority),
                                   scene->poller, write_log, &scene->log, &run));
    return run;
}

static void assert_order(struct scene *scene, const char *tags)
{
    drain(scene->worker);
    assert_int_equal(scene->log.count, 0);
    poll_for(scene->poller, &scene->log, strlen(tags));
    for (size_t i = 0; tags[i]; i++) {
        assert_ok(scene->log.entries[i].status);
        assert_int_equal(scene->log.entries[i].tag, tags[i]);
    }
    scene->log.count = 0;
}

static void the_lowest_priority_goes_first_and_ties_in_order(void **state)
{
    struct scene scene;

    begin(&scene, *state, SHOAL_OPTIONS(executor, .max_active = 1), 4);
    post(&scene, 'A', 0);
    post(&scene, 'B', 1);
    post(&scene, 'C', 0);
    assert_int_equal(counts(scene.executor).active, 1);
    assert_int_equal(counts(scene.executor).queued, 2);
    assert_order(&scene, "ACB");
    post(&scene, 'A', INT32_MAX);
    post(&scene, 'B', 5);
    post(&scene, 'C', 5);
    post(&scene, 'D', INT32_MIN);
    post(&scene, 'E', 5);
    assert_order(&scene, "ADBCE");
    end(&scene);
}

static void a_waiting_run_ages(void **state)
{
    struct scene scene;

    begin(&scene, *state, SHOAL_OPTIONS(executor, .max_active = 1, .aging = 2), 1);
    for (const char *tag = "ABCDEFG"; *tag; tag++)
        post(&scene, *tag, *tag == 'B' ? 2 : 0);
    assert_order(&scene, "ACDEBFG");
    end(&scene);
}

static void each_of_a_hundred_submissions_is_run_or_refused(void **state)
{
    bool seen[101] = {0};
    struct scene scene;
    size_t ran = 0;

    begin(&scene, *state, SHOAL_OPTIONS(executor, .max_active = 1, .max_queued = 1), 4);
    for (uint64_t i = 1; i <= 100; i++)
        assert_int_equal(post(&scene, i, 0).id, i);
    drain(scene.worker);
    poll_for(scene.poller, &scene.log, 100);
    for (size_t i = 0; i < 100; i++) {
        assert_false(seen[scene.log.entries[i].id]);
        seen[scene.log.entries[i].id] = true;
        assert_int_equal(scene.log.entries[i].status,
                         scene.log.entries[i].id <= 2 ? 0 : SHOAL_FULL);
        ran += !scene.log.entries[i].status;
    }
    assert_int_equal(ran, 2);
    assert_int_equal(counts(scene.executor).refused, 98);
    end(&scene);
}

static void an_exhausted_pool_is_named_and_holds_up_no_other(void **state)
{
    struct scene scene;
    shoal_pool *other;
    shoal_run run;

    begin(&scene, *state, SHOAL_OPTIONS(executor, .max_queued = 1), 1);
    other = trivial_pool(scene.executor, "other", 1);
    post(&scene, 'A', 0);
    post(&scene, 'B', 0);
    assert_error(shoal_pool_submit(scene.pool, NULL, 0, NULL, 0, &run), SHOAL_FULL,
                 "pool 'executor/trivial' has no room for a run: its 1 slots");
    assert_error(shoal_pool_run(scene.pool, NULL, 0, NULL, SHOAL_MILLISECONDS(1), NULL),
                 SHOAL_TIMED_OUT, "no room");
    assert_status(
        shoal_pool_run(scene.pool, NULL, 0, SHOAL_OPTIONS(run, .deadline = 1000), PATIENCE, NULL),
        SHOAL_ERR_DEADLINE);
    run = submit(other, NULL);
    assert_int_equal(counts(scene.executor).active, 2);
    assert_order(&scene, "AB");
    assert_ok(shoal_pool_wait(other, run, 0, NULL));
    shoal_pool_close(other);
    end(&scene);
}

static void without_a_queue_a_run_starts_or_is_refused(void **state)
{
    struct scene scene;
    shoal_run run;

    begin(&scene, *state, SHOAL_OPTIONS(executor, .max_queued = SHOAL_NO_QUEUE), 2);
    post(&scene, 'A', 0);
    post(&scene, 'B', 0);
    assert_status(shoal_pool_submit(scene.pool, NULL, 0, NULL, 0, &run), SHOAL_FULL);
    assert_order(&scene, "AB");
    end(&scene);
}

static void uncollected_runs_hold_up_only_their_submitter(void **state)
{
    struct scene scene;
    shoal_pool *second;
    shoal_run run;

    begin(&scene, *state, SHOAL_OPTIONS(executor, .max_active = 1, .max_queued = 1), 1);
    assert_ok(shoal_pool_open(scene.executor, "trivial", &second));
    submit(second, NULL);
    submit(second, NULL);
    drain(scene.worker);
    assert_error(shoal_pool_submit(second, NULL, 0, NULL, 0, &run), SHOAL_FULL, "uncollected");
    assert_int_equal(counts(scene.executor).uncollected, 2);
    post(&scene, 'A', 0);
    post(&scene, 'B', 0);
    assert_order(&scene, "AB");
    shoal_pool_close(second);
    end(&scene);
}

static void cancelling_works_at_every_stage(void **state)
{
    const shoal_task *task;
    struct scene scene;
    shoal_run runs[4];

    begin(&scene, *state, NULL, 2);
    runs[0] = submit(scene.pool, NULL);
    drain(scene.worker);
    for (size_t i = 1; i < 4; i++)
        runs[i] = submit(scene.pool, NULL);
    task = take(scene.worker, "only");
    for (size_t i = 4; i--;)
        assert_ok(shoal_pool_cancel(scene.pool, runs[i]));
    assert_ok(shoal_pool_wait(scene.pool, runs[0], 0, NULL));
    assert_status(shoal_pool_wait(scene.pool, runs[1], 0, NULL), SHOAL_TIMED_OUT);
    assert_status(shoal_pool_wait(scene.pool, runs[2], 0, NULL), SHOAL_CANCELLED);
    assert_status(shoal_pool_wait(scene.pool, runs[3], 0, NULL), SHOAL_CANCELLED);
    assert_ok(shoal_task_finish(task, 0));
    assert_status(shoal_pool_wait(scene.pool, runs[1], 0, NULL), SHOAL_CANCELLED);
    assert_idle(scene.worker);
    post(&scene, 'A', 0);
    for (size_t i = 0; i < 4; i++)
        assert_ok(shoal_pool_cancel(scene.pool, runs[i]));
    assert_order(&scene, "A");
    end(&scene);
}

static void a_deadline_ends_a_run_whoever_notices(void **state)
{
    const shoal_run_options *soon = SHOAL_OPTIONS(run, .deadline = SHOAL_MILLISECONDS(2));
    struct scene scene;
    shoal_run run;

    begin(&scene, *state, NULL, 1);
    assert_error(shoal_pool_run(scene.pool, NULL, 0, soon, PATIENCE, NULL), SHOAL_ERR_DEADLINE,
                 "deadline");
    run = submit(scene.pool, soon);
    usleep(3000);
    assert_idle(scene.worker);
    assert_int_equal(counts(scene.executor).uncollected, 1);
    assert_status(shoal_pool_wait(scene.pool, run, 0, NULL), SHOAL_ERR_DEADLINE);

    run = submit(scene.pool, SHOAL_OPTIONS(run, .deadline = SHOAL_FOREVER));
    assert_ok(
        shoal_pool_run_async(scene.pool, NULL, 0, soon, scene.poller, write_log, &scene.log, NULL));
    poll_for(scene.poller, &scene.log, 1);
    assert_status(scene.log.entries[0].status, SHOAL_ERR_DEADLINE);
    drain(scene.worker);
    assert_ok(shoal_pool_wait(scene.pool, run, 0, NULL));
    end(&scene);
}

static void shutdown_drains_the_active_and_refuses_the_rest(void **state)
{
    struct scene scene;
    shoal_pool *empty;

    begin(&scene, *state, NULL, 1);
    empty = pool_of(scene.executor, "empty", new_graph(false), 1, NULL);
    post(&scene, 'A', 0);
    post(&scene, 'B', 0);
    assert_error(shoal_executor_shutdown(scene.executor, SHOAL_MILLISECONDS(1)), SHOAL_TIMED_OUT,
                 "active runs");
    post(&scene, 'C', 0);
    assert_error(shoal_pool_run(empty, NULL, 0, NULL, PATIENCE, NULL), SHOAL_ERR_ABORTED,
                 "shut down");
    assert_status(shoal_worker_serve(scene.worker, SHOAL_FOREVER), SHOAL_END);
    assert_ok(shoal_executor_shutdown(scene.executor, 0));
    poll_for(scene.poller, &scene.log, 3);
    for (size_t i = 0; i < 3; i++) {
        bool active = scene.log.entries[i].tag == 'A';

        assert_int_equal(scene.log.entries[i].status, active ? 0 : SHOAL_ERR_ABORTED);
        assert_that(active ||
                    strstr(scene.log.entries[i].message, "'executor' has been shut down"));
    }
    shoal_pool_close(empty);
    end(&scene);
}

static void go_on_or_shut_down(int status, const shoal_run_result *result, void *context)
{
    struct scene *scene = context;

    write_log(status, result, &scene->log);
    if (scene->log.count < 5) {
        assert_ok(shoal_pool_run_async(scene->pool, NULL, 0, NULL, scene->poller,
                                       go_on_or_shut_down, scene, NULL));
        return;
    }
    assert_ok(shoal_executor_shutdown(scene->executor, PATIENCE));
    shoal_pool_close(scene->pool);
    scene->pool = NULL;
}

static void a_callback_may_submit_shut_down_and_close(void **state)
{
    struct scene scene;
    pid_t worker;

    begin(&scene, *state, SHOAL_OPTIONS(executor, .max_active = 1, .max_queued = SHOAL_NO_QUEUE),
          1);
    worker = start_worker(1);
    assert_ok(shoal_pool_run_async(scene.pool, NULL, 0, NULL, scene.poller, go_on_or_shut_down,
                                   &scene, NULL));
    poll_for(scene.poller, &scene.log, 5);
    for (size_t i = 0; i < 5; i++)
        assert_ok(scene.log.entries[i].status);
    child_join(worker);
    end(&scene);
}

static void closing_the_poller_completes_each_run_once(void **state)
{
    struct scene scene;

    begin(&scene, *state, NULL, 1);
    post(&scene, 'A', 0);
    drain(scene.worker);
    assert_error(shoal_pool_wait(scene.pool, post(&scene, 'B', 0), 0, NULL), SHOAL_ERR_INVALID,
                 "callback");
    post(&scene, 'C', 0);
    shoal_pool_close(scene.pool);
    shoal_poller_close(scene.poller);
    scene.pool = NULL;
    scene.poller = NULL;
    assert_int_equal(scene.log.count, 3);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(scene.log.entries[i].status, i ? SHOAL_CANCELLED : 0);
    assert_idle(scene.worker);
    end(&scene);
}

static void pools_come_and_go(void **state)
{
    shoal_graph *graph = new_graph(false);
    shoal_executor *joined;
    struct scene scene;
    shoal_pool *pool;

    begin(&scene, *state, SHOAL_OPTIONS(executor, .max_bindings = 1), 1);
    assert_error(
        shoal_executor_open(*state, "executor", SHOAL_OPTIONS(executor, .max_active = 3), &joined),
        SHOAL_ERR_MISMATCH, "max_active 48");
    assert_error(
        shoal_executor_open(*state, "large", SHOAL_OPTIONS(executor, .max_queued = 4097), &joined),
        SHOAL_ERR_LIMIT, "max_queued");
    assert_error(shoal_pool_create(scene.executor, "trivial", graph, 1, NULL, &pool),
                 SHOAL_ERR_EXISTS, "'trivial'");
    assert_error(shoal_pool_create(scene.executor, "none", graph, 0, NULL, &pool),
                 SHOAL_ERR_INVALID, "slots");
    assert_error(shoal_pool_open(scene.executor, "none", &pool), SHOAL_ERR_NOT_FOUND,
                 "no pool 'none'");
    assert_ok(shoal_pool_delete(scene.executor, "none"));
    NODE(graph, "a", READS("x"), WRITES("y"));
    assert_error(shoal_pool_create(scene.executor, "two", graph, 1, NULL, &pool), SHOAL_ERR_LIMIT,
                 "max_bindings");
    shoal_graph_close(graph);

    post(&scene, 'A', 0);
    assert_error(shoal_pool_delete(scene.executor, "trivial"), SHOAL_ERR_BUSY, "trivial");
    post(&scene, 'B', 0);
    drain(scene.worker);
    assert_ok(shoal_pool_delete(scene.executor, "trivial"));
    assert_order(&scene, "AB");
    assert_error(shoal_pool_run(scene.pool, NULL, 0, NULL, 0, NULL), SHOAL_ERR_NOT_FOUND,
                 "deleted");
    shoal_pool_close(scene.pool);
    scene.pool = trivial_pool(scene.executor, "trivial", 1);
    post(&scene, 'C', 0);
    assert_order(&scene, "C");
    end(&scene);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(the_lowest_priority_goes_first_and_ties_in_order),
        domain_test(a_waiting_run_ages),
        domain_test(each_of_a_hundred_submissions_is_run_or_refused),
        domain_test(an_exhausted_pool_is_named_and_holds_up_no_other),
        domain_test(without_a_queue_a_run_starts_or_is_refused),
        domain_test(uncollected_runs_hold_up_only_their_submitter),
        domain_test(cancelling_works_at_every_stage),
        domain_test(a_deadline_ends_a_run_whoever_notices),
        domain_test(shutdown_drains_the_active_and_refuses_the_rest),
        domain_test(a_callback_may_submit_shut_down_and_close),
        domain_test(closing_the_poller_completes_each_run_once),
        domain_test(pools_come_and_go),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
