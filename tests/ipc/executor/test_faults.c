/* Workers and submitters that are missing, killed or stopped, and damage that the checker finds. */
#include <poll.h>
#include <unistd.h>

#include "tests/ipc/executor/fixture.h"

#include "ipc/executor/executor.h"
#include "ipc/executor/flow.h"

/* The node "risky" is followed by "after". */
static shoal_pool *risky_pool(shoal_executor *executor, bool idempotent, bool wait_for_workers)
{
    shoal_graph *graph = new_graph(true);

    TENSOR(graph, "t", FLOATS(4));
    TENSOR(graph, "y", FLOATS(4));
    NODE(graph, "risky", .function = "sum", .argument = 5, .idempotent = idempotent, WRITES("t"));
    NODE(graph, "after", .function = "square", READS("t"), WRITES("y"));
    return pool_of(executor, "risky", graph, 2,
                   SHOAL_OPTIONS(pool, .wait_for_workers = wait_for_workers));
}

static void hold_a_node(void *turn)
{
    shoal_worker *worker = open_worker(open_executor(join_test_domain(), NULL), 9);

    turn_pass(turn, 1);
    take(worker, "risky");
    turn_pass(turn, 2);
    child_park();
}

/* Returns once a worker process is in the first node of a new run. */
static pid_t start_held_run(shoal_pool *pool, shoal_binding *output, shoal_run *run)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t worker = child_start(hold_a_node, (void *)turn);

    turn_await(turn, 1);
    *output = (shoal_binding){.name = "y"};
    assert_ok(shoal_pool_submit(pool, output, 1, NULL, 0, run));
    turn_await(turn, 2);
    return worker;
}

static void an_unknown_function_names_its_node(void **state)
{
    shoal_executor *executor = open_executor(*state, SHOAL_OPTIONS(executor, .max_workers = 1));
    shoal_worker *worker = open_worker(executor, 1), *extra;
    shoal_run_result result = {.size = sizeof(result)};
    shoal_graph *graph = new_graph(false);
    shoal_pool *pool;
    shoal_run run;

    assert_error(shoal_worker_open(executor, NULL, &extra), SHOAL_ERR_LIMIT, "max_workers");
    assert_error(shoal_worker_register(worker, "sum", sum, NULL), SHOAL_ERR_EXISTS, "'sum'");
    NODE(graph, "a", .function = "sum", ON(1));
    NODE(graph, "b", .function = "novel", AFTER("a"));
    pool = pool_of(executor, "pair", graph, 1, NULL);
    assert_error(shoal_pool_await_workers(pool, 0), SHOAL_TIMED_OUT,
                 "node 'b' needs function 'novel'");
    assert_error(shoal_pool_run(pool, NULL, 0, NULL, PATIENCE, &result), SHOAL_ERR_NOT_FOUND,
                 "node 'b' needs function 'novel', which no worker has registered");
    assert_string_equal(result.node, "b");
    assert_idle(worker);

    assert_ok(shoal_worker_register(worker, "novel", sum, NULL));
    run = submit(pool, NULL);
    assert_ok(shoal_task_finish(take(worker, "a"), 0));
    shoal_worker_close(worker);
    assert_error(shoal_pool_wait(pool, run, 0, NULL), SHOAL_ERR_NOT_FOUND, "node 'b'");

    worker = open_worker(executor, 2);
    assert_error(shoal_pool_run(pool, NULL, 0, NULL, PATIENCE, NULL), SHOAL_ERR_NOT_FOUND,
                 "node 'a' needs function 'sum', which no worker of its list");
    shoal_worker_close(worker);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void a_death_in_a_node_fails_the_run_and_frees_its_slot(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = risky_pool(executor, false, false);
    shoal_worker *other = open_worker(executor, 1);
    shoal_run_result result = {.size = sizeof(result)};
    shoal_binding output;
    shoal_run run;

    for (int again = 0; again < 3; again++) {
        child_kill(start_held_run(pool, &output, &run));
        assert_error(shoal_pool_wait(pool, run, PATIENCE, &result), SHOAL_ERR_PEER_DIED,
                     "node 'risky'");
        assert_string_equal(result.node, "risky");
        assert_false(output.tensor.opaque[0]);
        assert_idle(other);
    }
    assert_int_equal(counts(executor).workers, 1);
    shoal_worker_close(other);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void an_idempotent_node_is_retried_if_another_has_its_function(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = risky_pool(executor, true, false);
    const shoal_task *task;
    shoal_binding output;
    shoal_worker *other;
    shoal_run run;

    child_kill(start_held_run(pool, &output, &run));
    assert_error(shoal_pool_wait(pool, run, PATIENCE, NULL), SHOAL_ERR_PEER_DIED,
                 "node 'risky' needs function 'sum', which no worker has since one died");
    other = open_worker(executor, 1);
    child_kill(start_held_run(pool, &output, &run));
    assert_int_equal((task = take(other, "risky"))->attempt, 1);
    assert_ok(shoal_task_finish(task, sum(task)));
    drain(other);
    assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    assert_ramp(output.tensor, 4, 25, 0);
    shoal_worker_close(other);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void a_node_that_kills_every_worker_is_given_up(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = risky_pool(executor, true, true);
    shoal_run run = submit(pool, NULL);

    for (uint32_t attempt = 0; attempt < SHOAL_MAX_ATTEMPTS; attempt++) {
        shoal_worker *worker = open_worker(executor, attempt);

        assert_int_equal(take(worker, "risky")->attempt, attempt);
        shoal_worker_close(worker);
    }
    assert_error(shoal_pool_wait(pool, run, 0, NULL), SHOAL_ERR_PEER_DIED, "8 times");
    assert_int_equal(counts(executor).retries, SHOAL_MAX_ATTEMPTS - 1);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void a_stopped_worker_holds_up_its_own_run_and_is_named(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = risky_pool(executor, true, false);
    shoal_binding output;
    shoal_run run;
    pid_t stopped = start_held_run(pool, &output, &run), other = start_worker(1);
    char pid[32];

    child_stop(stopped);
    for (int i = 0; i < 100; i++)
        assert_ok(shoal_pool_run(pool, NULL, 0, NULL, PATIENCE, NULL));
    (void)snprintf(pid, sizeof(pid), "pid %d", stopped);
    assert_error(shoal_pool_wait(pool, run, SHOAL_MILLISECONDS(20), NULL), SHOAL_TIMED_OUT, pid);
    child_kill(stopped);
    assert_ok(shoal_executor_shutdown(executor, PATIENCE));
    assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    assert_ramp(output.tensor, 4, 25, 0);
    child_join(other);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void an_event_loop_learns_of_a_death(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = risky_pool(executor, false, true);
    shoal_poller *poller = open_poller(*state);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t worker = child_start(hold_a_node, (void *)turn);
    struct pollfd watched = {.events = POLLIN};
    struct log log = {0};

    assert_ok(shoal_poller_descriptor(poller, &watched.fd));
    assert_ok(shoal_pool_run_async(pool, NULL, 0, NULL, poller, write_log, &log, NULL));
    turn_await(turn, 2);
    child_kill(worker);
    while (!log.count) {
        assert_int_equal(poll(&watched, 1, 30000), 1);
        shoal_poll(poller, 0, 0, NULL, NULL);
    }
    assert_status(log.entries[0].status, SHOAL_ERR_PEER_DIED);
    assert_non_null(strstr(log.entries[0].message, "node 'risky'"));
    shoal_poller_close(poller);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void a_loop_that_only_polls_learns_of_a_death(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = risky_pool(executor, false, true);
    shoal_poller *poller = open_poller(*state);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t worker = child_start(hold_a_node, (void *)turn);
    struct log log = {0};

    assert_ok(shoal_pool_run_async(pool, NULL, 0, NULL, poller, write_log, &log, NULL));
    turn_await(turn, 2);
    child_kill(worker);
    for (uint64_t end = clock_now() + PATIENCE; !log.count; usleep(1000)) {
        assert_that(clock_now() < end);
        shoal_poll(poller, 0, 0, NULL, NULL);
    }
    assert_status(log.entries[0].status, SHOAL_ERR_PEER_DIED);
    shoal_poller_close(poller);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static hold_ref pins[SHOAL_MAX_HOLDS];

static size_t use_up_pins(const shoal_pool *pool)
{
    size_t count = 0;

    while (!hold_retain(pool->object.heap, pool->object.pin, &pins[count]))
        count++;
    return count;
}

static void release_pins(const shoal_pool *pool, size_t count)
{
    while (count--)
        assert_true(hold_release(pool->object.heap, pins[count]));
}

/* The executor's step is called by itself, as when there is room for the steps around it. */
static void recovery_that_cannot_pin_a_pool_is_put_off(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = risky_pool(executor, false, false);
    shoal_binding output;
    shoal_run run;
    pid_t worker = start_held_run(pool, &output, &run);
    shoal_peer dead = atomic_load(&executor->view.members[0].peer);
    size_t count = use_up_pins(pool);

    child_kill(worker);
    assert_status(executor_kind.recover(&executor->object, dead), SHOAL_ERR_LIMIT);
    release_pins(pool, count);
    assert_ok(shoal_domain_recover(*state));
    assert_error(shoal_pool_wait(pool, run, 0, NULL), SHOAL_ERR_PEER_DIED, "node 'risky'");
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void runs_end_when_there_is_no_room_for_a_pin(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = risky_pool(executor, false, false);
    shoal_worker *worker = open_worker(executor, 1);
    shoal_run held = submit(pool, NULL), run;
    size_t count;

    take(worker, "risky");
    count = use_up_pins(pool);
    assert_ok(shoal_pool_cancel(pool, run = submit(pool, NULL)));
    assert_status(shoal_pool_wait(pool, run, 0, NULL), SHOAL_CANCELLED);
    assert_ok(shoal_pool_abandon(pool, submit(pool, NULL)));
    assert_int_equal(counts(executor).active, 1);
    run = submit(pool, NULL);
    shoal_worker_close(worker);
    assert_status(shoal_pool_wait(pool, held, 0, NULL), SHOAL_ERR_PEER_DIED);
    assert_status(shoal_pool_wait(pool, run, 0, NULL), SHOAL_ERR_NOT_FOUND);
    release_pins(pool, count);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void a_stopped_creator_does_not_hide_its_pool_from_workers(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 1);
    shoal_pool *created, *opened;
    shoal_run run;

    assert_idle(worker);
    created = trivial_pool(executor, "new", 1);
    /* Back to just after it was published. */
    atomic_fetch_sub(&executor->view.header->roster, 1);
    atomic_store(&created->view.header->announced, false);
    assert_ok(shoal_pool_open(executor, "new", &opened));
    run = submit(opened, NULL);
    drain(worker);
    assert_ok(shoal_pool_wait(opened, run, 0, NULL));
    shoal_worker_close(worker);
    shoal_pool_close(opened);
    shoal_pool_close(created);
    close_executor(*state, executor);
}

static void submit_and_park(void *turn)
{
    shoal_domain *domain = join_test_domain();
    shoal_binding bindings[4][2];
    shoal_pool *pool;
    shoal_run run;

    assert_ok(shoal_pool_open(open_executor(domain, NULL), "copy", &pool));
    for (size_t i = 0; i < 4; i++) {
        bindings[i][0] = (shoal_binding){"x", ramp(domain, 64, 3)};
        bindings[i][1] = (shoal_binding){.name = "y"};
        assert_ok(shoal_pool_submit(pool, bindings[i], 2, NULL, 0, &run));
    }
    turn_pass(turn, 1);
    child_park();
}

/* Of its four runs one has ended, one is in a node, one is ready and one is queued. */
static void a_dead_submitters_runs_are_reclaimed(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *worker = open_worker(executor, 1);
    turn_t *turn = shared_memory(sizeof(*turn));
    shoal_graph *graph = new_graph(true);
    const shoal_task *task;
    shoal_pool *pool;
    pid_t submitter;

    TENSOR(graph, "y", FLOATS(64));
    NODE(graph, "copy", .function = "sum", READS("x"), WRITES("y"));
    pool = pool_of(executor, "copy", graph, 2, NULL);
    submitter = child_start(submit_and_park, (void *)turn);
    turn_await(turn, 1);
    assert_ok(shoal_task_finish(take(worker, "copy"), 0));
    task = take(worker, "copy");
    child_kill(submitter);
    assert_ok(shoal_domain_recover(*state));
    assert_int_equal(counts(executor).active, 1);
    assert_int_equal(counts(executor).queued + counts(executor).uncollected, 0);
    assert_int_equal(stats_of(*state).tensors, 2);
    assert_that(((float *)task->inputs[0].data)[63] == 66);
    assert_ok(shoal_task_finish(task, sum(task)));
    assert_idle(worker);
    shoal_worker_close(worker);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

static void deleting_by_name_ends_the_runs(void **state)
{
    for (const char *const *name = SHOAL_NAMES("executor/risky", "executor"); *name; name++) {
        shoal_executor *executor = open_executor(*state, NULL);
        shoal_worker *worker = open_worker(executor, 1);
        shoal_pool *pool = risky_pool(executor, false, false);
        shoal_run runs[] = {submit(pool, NULL), submit(pool, NULL), submit(pool, NULL)};
        const shoal_task *task = take(worker, "risky");

        assert_ok(shoal_domain_delete(*state, *name));
        for (size_t i = 0; i < 3; i++)
            assert_error(shoal_pool_wait(pool, runs[i], PATIENCE, NULL), SHOAL_ERR_NOT_FOUND,
                         "deleted");
        assert_ok(shoal_task_finish(task, sum(task)));
        assert_status(shoal_worker_serve(worker, 0),
                      strchr(*name, '/') ? SHOAL_EMPTY : SHOAL_ERR_NOT_FOUND);
        shoal_worker_close(worker);
        shoal_pool_close(pool);
        shoal_executor_close(executor);
    }
    assert_int_equal(stats_of(*state).objects, 0);
}

struct inheritance {
    shoal_pool *pool;
    shoal_worker *worker;
    const shoal_task *task;
};

static void use_inherited_handles(void *argument)
{
    const struct inheritance *handles = argument;

    assert_status(shoal_pool_run(handles->pool, NULL, 0, NULL, 0, NULL), SHOAL_ERR_FORKED);
    assert_status(shoal_worker_serve(handles->worker, 0), SHOAL_ERR_FORKED);
    assert_status(shoal_task_finish(handles->task, 0), SHOAL_ERR_FORKED);
    shoal_worker_close(handles->worker);
    shoal_pool_close(handles->pool);
}

static void a_forked_child_disturbs_nothing(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    struct inheritance handles = {trivial_pool(executor, "trivial", 1), open_worker(executor, 1),
                                  NULL};
    shoal_run run = submit(handles.pool, NULL);

    handles.task = take(handles.worker, "only");
    child_join(child_start(use_inherited_handles, &handles));
    assert_ok(shoal_task_finish(handles.task, 0));
    assert_ok(shoal_pool_wait(handles.pool, run, 0, NULL));
    shoal_worker_close(handles.worker);
    shoal_pool_close(handles.pool);
    close_executor(*state, executor);
}

static void find_words(const char *violation, void *words)
{
    if (*(const char **)words && strstr(violation, *(const char **)words))
        *(const char **)words = NULL;
}

static void assert_damage_found(shoal_domain *domain, _Atomic uint64_t *word, uint64_t damage,
                                const char *words)
{
    uint64_t sound = atomic_exchange(word, damage);

    assert_status(shoal_domain_check(domain, find_words, (void *)&words), SHOAL_ERR_CORRUPT);
    if (words)
        fail_msg("no violation says '%s'\n", words);
    atomic_store(word, sound);
}

static void the_checker_finds_damage(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_pool *pool = risky_pool(executor, false, true);
    run_ref run = submit(pool, NULL).opaque;
    const struct executor *view = &executor->view;
    _Atomic uint64_t *words = words_of(&pool->view, 0);

    assert_damage_found(*state, &view->seats[0], 0, "active without a seat");
    assert_damage_found(*state, &view->seats[1], run + 1, "seat 1 is kept for a run that is over");
    assert_damage_found(*state, &record_of(view, run)->owner, owner_word(run, 77),
                        "a peer that is gone");
    assert_damage_found(*state, &words[0], node_word(1, 77, NODE_RUNNING),
                        "run by a peer that is gone");
    assert_damage_found(*state, &words[1], node_word(1, 0, NODE_READY),
                        "has not waited for a parent");
    assert_damage_found(*state, words_of(&pool->view, 1), node_word(1, 0, NODE_READY),
                        "is of no run");
    assert_damage_found(*state, &pool->view.queues[0].head, 9, "out of step");
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(an_unknown_function_names_its_node),
        domain_test(a_death_in_a_node_fails_the_run_and_frees_its_slot),
        domain_test(an_idempotent_node_is_retried_if_another_has_its_function),
        domain_test(a_node_that_kills_every_worker_is_given_up),
        domain_test(a_stopped_worker_holds_up_its_own_run_and_is_named),
        domain_test(an_event_loop_learns_of_a_death),
        domain_test(a_loop_that_only_polls_learns_of_a_death),
        domain_test(recovery_that_cannot_pin_a_pool_is_put_off),
        domain_test(runs_end_when_there_is_no_room_for_a_pin),
        domain_test(a_stopped_creator_does_not_hide_its_pool_from_workers),
        domain_test(a_dead_submitters_runs_are_reclaimed),
        domain_test(deleting_by_name_ends_the_runs),
        domain_test(a_forked_child_disturbs_nothing),
        domain_test(the_checker_finds_damage),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
