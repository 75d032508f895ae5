/*
 * What a worker can do inside a node. The victim has taken "pass", which reads the submitter's
 * tensor and a buffer of the slot, and gives both back as outputs. The survivor has a worker too.
 */
#include "ipc/executor/worker.h"
#include "tests/crash/props.h"
#include "tests/ipc/executor/fixture.h"

#define GIVEN 7
#define BUFFERED 8
#define REASON "the victim's reason"

static shoal_executor *executor;
static shoal_pool *pool;
static shoal_worker *worker;
static const shoal_task *task;
static shoal_binding bindings[3];
static shoal_run run;
static bool under_way;

static int fill(const shoal_task *each)
{
    stamp(each->outputs[0].data, SMALL, BUFFERED);
    return 0;
}

static int pass(const shoal_task *each)
{
    for (size_t i = 0; i < 2; i++) {
        shoal_tensor tensor;

        assert_ok(shoal_task_retain_input(each, i, &tensor));
        assert_ok(shoal_task_set_output(each, i, tensor));
        release_stamped(tensor, i ? BUFFERED : GIVEN);
    }
    return 0;
}

static void join(struct trial *trial)
{
    squatters_warm(trial);
    executor = open_executor(trial->domain,
                             SHOAL_OPTIONS(executor, .max_active = 1, .max_queued = SHOAL_NO_QUEUE,
                                           .max_workers = 2, .max_bindings = 3));
    assert_ok(shoal_worker_open(executor, NULL, &worker));
    assert_ok(shoal_worker_register(worker, "fill", fill, NULL));
    assert_ok(shoal_worker_register(worker, "pass", pass, NULL));
}

/* Leaves "pass" ready. */
static void start_run(struct trial *trial)
{
    bindings[0] = (shoal_binding){"x", stamped_tensor(trial->domain, SMALL, GIVEN)};
    bindings[1] = (shoal_binding){.name = "same"};
    bindings[2] = (shoal_binding){.name = "copy"};
    assert_ok(shoal_pool_submit(pool, bindings, 3, SHOAL_OPTIONS(run, .trace = true), 0, &run));
    under_way = true;
    task = take(worker, "fill");
    assert_ok(shoal_task_finish(task, fill(task)));
}

/* Returns the run's status. */
static int finish_run(void)
{
    shoal_run_result result = {.size = sizeof(result)};
    int status;

    drain(worker);
    status = shoal_pool_wait(pool, run, 0, &result);
    assert_that(result.trace && strstr(result.trace, "\"fill\""));
    free(result.trace);
    release_stamped(bindings[0].tensor, GIVEN);
    if (!status) {
        release_stamped(bindings[1].tensor, GIVEN);
        release_stamped(bindings[2].tensor, BUFFERED);
    }
    under_way = false;
    return status;
}

static void set_up(struct trial *trial)
{
    shoal_graph *graph = new_graph(true);

    join(trial);
    TENSOR(graph, "buffer", .dtype = SHOAL_UINT8, .ndim = 1, .shape = {SMALL});
    NODE(graph, "fill", WRITES("buffer"));
    NODE(graph, "pass", READS("x", "buffer"), WRITES("same", "copy"), .idempotent = true);
    pool = pool_of(executor, "graph", graph, 1, trial->variant);
    /* This leaves a longer reason in the record, none of which may show in the victim's. */
    start_run(trial);
    task = take(worker, "pass");
    assert_ok(shoal_task_finish(task, shoal_task_fail(task, -1, "an earlier run's, and longer")));
    assert_status(finish_run(), SHOAL_ERR_ABORTED);
    start_run(trial);
}

static void join_and_take(struct trial *trial)
{
    join(trial);
    task = take(worker, "pass");
}

static void leave(struct trial *trial)
{
    (void)trial;
    shoal_worker_close(worker);
    shoal_executor_close(executor);
}

static void finish_and_leave(struct trial *trial)
{
    assert_ok(shoal_task_finish(task, 0));
    leave(trial);
}

static void pass_on(struct trial *trial)
{
    (void)trial;
    assert_ok(pass(task));
}

static void serve(struct trial *trial)
{
    (void)trial;
    drain(worker);
}

static void fail_node(struct trial *trial)
{
    (void)trial;
    shoal_task_fail(task, SHOAL_ERR_CORRUPT, REASON);
}

static void take_too_late(struct trial *trial)
{
    join_and_take(trial);
    store_relaxed(&worker->flow.record->deadline, 1);
}

static void notice_deadline(struct trial *trial)
{
    (void)trial;
    assert_that(shoal_task_cancelled(task));
}

static void close_worker(struct trial *trial)
{
    (void)trial;
    shoal_worker_close(worker);
    worker = NULL;
}

static void abandon(struct trial *trial)
{
    assert_ok(shoal_pool_abandon(pool, run));
    release_stamped(bindings[0].tensor, GIVEN);
    under_way = false;
    squatters_move_in(trial);
}

/* The only seat and slot must be free again. */
static void run_again(struct trial *trial)
{
    assert_that(!counts(executor).active && !counts(executor).uncollected);
    squatters_move_out(trial);
    start_run(trial);
    assert_ok(finish_run());
}

static int succeeds(struct trial *trial)
{
    squatters_move_in(trial);
    if (under_way)
        assert_ok(finish_run());
    run_again(trial);
    return 0;
}

/* 1 if the failure counted. Its reason is whole, or said to be missing. */
static int has_failed(struct trial *trial)
{
    int status = finish_run();

    if (status) {
        const char *reason = strrchr(shoal_last_error(), ':');

        assert_status(status, SHOAL_ERR_CORRUPT);
        if (strcmp(reason, ": " REASON) != 0 &&
            (trial->mode == CRASH_STOP || !strstr(reason, "no reason")))
            fail_msg("%s\n", shoal_last_error());
    }
    run_again(trial);
    return status != 0;
}

static int is_too_late(struct trial *trial)
{
    assert_status(finish_run(), SHOAL_ERR_DEADLINE);
    run_again(trial);
    return 0;
}

static void clean_up(struct trial *trial)
{
    shoal_pool_close(pool);
    leave(trial);
    assert_ok(shoal_domain_delete(trial->domain, "executor"));
}

static void add(const char *name, struct crash_case subject)
{
    subject.set_up = set_up;
    subject.meanwhile = subject.meanwhile ? subject.meanwhile : squatters_move_in;
    subject.verdict = subject.verdict ? subject.verdict : succeeds;
    subject.no_outcome = subject.verdict != has_failed;
    subject.clean_up = clean_up;
    crash_add(&subject, "task/%s", name);
}

CRASH_CASES
{
    static const shoal_pool_options copying = {.size = sizeof(copying),
                                               .copy_between_workers = true};
    const struct crash_script passes = {join_and_take, pass_on, finish_and_leave};

    add("retain-and-set-output", (struct crash_case){.victim = passes});
    add("retain-beside-abandon", (struct crash_case){.victim = passes, .meanwhile = abandon});
    add("copy-and-trace-beside-abandon", (struct crash_case){.victim = {join, serve, leave},
                                                             .meanwhile = abandon,
                                                             .variant = &copying});
    add("fail", (struct crash_case){.victim = {join_and_take, fail_node, finish_and_leave},
                                    .verdict = has_failed});
    add("notice-deadline",
        (struct crash_case){.victim = {take_too_late, notice_deadline, finish_and_leave},
                            .verdict = is_too_late});
    add("close-worker", (struct crash_case){.victim = {join_and_take, close_worker, leave}});
}
