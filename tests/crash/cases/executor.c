/*
 * Workers, submitters and rescuers of one graph, which has a chain, a fork and a join, a tensor of
 * run-time shape and an output that a worker makes:
 *
 *     a -> b -> c -> e
 *            -> d ->
 */
#include "tests/crash/props.h"
#include "tests/ipc/executor/fixture.h"

#define NODES 5
#define SLOTS 2
#define QUEUED 2
#define LAPS 9 /* enough to go round the ready queue */

struct variant {
    bool idempotent;
    int runs; /* that the survivor submits before the operation */
};

/* A run's input is also where its nodes count their calls. */
struct job {
    shoal_binding bindings[2];
    shoal_run run;
    uint64_t number;
    bool open;
};

static shoal_executor *executor;
static shoal_pool *pool, *spare;
static shoal_worker *worker;
static struct job jobs[SLOTS + QUEUED];
static uint64_t next_number = 1;
static int status;

static const struct variant *variant_of(const struct trial *trial)
{
    return trial->variant;
}

/* Each node adds up the first words of its inputs. */
static int node(const shoal_task *task)
{
    uint64_t *calls = task->inputs[0].data, total = task->tag;
    int rc = task->output_count ? shoal_task_alloc(task, 0, SHOAL_UINT8, 1, &(int64_t){SMALL}) : 0;

    calls[task->argument]++;
    for (size_t i = 1; i < task->input_count; i++)
        total += *(uint64_t *)task->inputs[i].data;
    if (!rc && task->output_count)
        *(uint64_t *)task->outputs[0].data = total;
    return rc;
}

static shoal_graph *make_graph(bool idempotent)
{
    shoal_graph *graph = new_graph(true);

    TENSOR(graph, "kept", .dtype = SHOAL_UINT8, .ndim = 1, .shape = {SMALL});
#define ADD(name, number, ...) \
    NODE(graph, name, .function = "node", .argument = number, .idempotent = idempotent, __VA_ARGS__)
    ADD("a", 0, READS("calls"));
    ADD("b", 1, READS("calls"), AFTER("a"), WRITES("passing"));
    ADD("c", 2, READS("calls", "passing"), WRITES("kept"));
    ADD("d", 3, READS("calls"), AFTER("b"));
    ADD("e", 4, READS("calls", "kept"), AFTER("d"), WRITES("y"));
    return graph;
}

static void open_own_worker(struct trial *trial)
{
    (void)trial;
    assert_ok(shoal_worker_open(executor, NULL, &worker));
    assert_ok(shoal_worker_register(worker, "node", node, NULL));
}

static void close_own_worker(struct trial *trial)
{
    (void)trial;
    shoal_worker_close(worker);
}

static void make_job(const struct trial *trial, struct job *job)
{
    *job = (struct job){{{"calls", stamped_tensor(trial->domain, SMALL, 0)}, {.name = "y"}},
                        .number = next_number++};
    memset(shoal_tensor_data(job->bindings[0].tensor), 0, SMALL);
}

static void submit_job(struct job *job)
{
    status = shoal_pool_submit(pool, job->bindings, 2, SHOAL_OPTIONS(run, .tag = job->number), 0,
                               &job->run);
    job->open = !status;
}

static void start_job(const struct trial *trial, struct job *job)
{
    make_job(trial, job);
    submit_job(job);
    assert_ok(status);
}

/* `may_die`: the run may have had a node in a worker that was killed. */
static void judge_job(const struct trial *trial, struct job *job, int result, bool may_die)
{
    const uint64_t *calls = shoal_tensor_data(job->bindings[0].tensor);
    bool retries = may_die && variant_of(trial)->idempotent;
    uint64_t total = 0;

    if (result && !(result == SHOAL_ERR_PEER_DIED && may_die && !retries))
        assert_ok(result);
    for (size_t i = 0; i < NODES; total += calls[i++])
        assert_that(calls[i] <= 1U + retries && (result || calls[i]));
    assert_that(total <= NODES + 1);
    assert_that(result ||
                *(uint64_t *)shoal_tensor_data(job->bindings[1].tensor) == 3 * job->number);
    assert_ok(shoal_tensor_release(job->bindings[0].tensor));
    assert_ok(shoal_tensor_release(job->bindings[1].tensor));
    job->open = false;
}

/* Returns how many are still under way. */
static int collect_jobs(const struct trial *trial, bool may_die)
{
    int left = 0;

    drain(worker);
    for (struct job *job = jobs; job < jobs + ARRAY_SIZE(jobs); job++) {
        int result = job->open ? shoal_pool_wait(pool, job->run, 0, NULL) : SHOAL_TIMED_OUT;

        if (result != SHOAL_TIMED_OUT)
            judge_job(trial, job, result, may_die);
        left += job->open;
    }
    return left;
}

/* Uses every slot, seat and place, so it fails if one has leaked. It also warms the caller up. */
static void fill_and_empty(const struct trial *trial)
{
    for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
        start_job(trial, &jobs[i]);
    assert_that(counts(executor).active == SLOTS && counts(executor).queued == QUEUED);
    assert_that(!collect_jobs(trial, false));
}

static void set_up(struct trial *trial)
{
    squatters_warm(trial);
    executor = open_executor(trial->domain,
                             SHOAL_OPTIONS(executor, .max_active = SLOTS, .max_queued = QUEUED,
                                           .max_workers = 3, .max_bindings = 2));
    pool = pool_of(executor, "graph", make_graph(variant_of(trial)->idempotent), SLOTS, NULL);
    open_own_worker(trial);
    fill_and_empty(trial);
}

static void join(struct trial *trial)
{
    memset(jobs, 0, sizeof(jobs));
    executor = open_executor(trial->domain, NULL);
    assert_ok(shoal_pool_open(executor, "graph", &pool));
}

static void join_as_worker(struct trial *trial)
{
    squatters_warm(trial);
    join(trial);
    open_own_worker(trial);
    fill_and_empty(trial);
}

static void join_without_worker(struct trial *trial)
{
    join(trial);
    worker = NULL;
}

static void leave(struct trial *trial)
{
    close_own_worker(trial);
    shoal_pool_close(spare);
    shoal_pool_close(pool);
    shoal_executor_close(executor);
}

static void submit_runs(struct trial *trial)
{
    for (int i = 0; i < variant_of(trial)->runs; i++)
        start_job(trial, &jobs[i]);
}

/* The victim can hold up one run, and with it one slot. Others go through the rest. */
static void lap(struct trial *trial)
{
    assert_that(collect_jobs(trial, trial->mode != CRASH_STOP) <= 1);
    for (int i = 0; i < LAPS; i++) {
        struct job job;

        start_job(trial, &job);
        drain(worker);
        judge_job(trial, &job, shoal_pool_wait(pool, job.run, 0, NULL), false);
    }
    squatters_move_in(trial);
}

static int settle(struct trial *trial, bool may_die)
{
    squatters_move_in(trial);
    assert_that(!collect_jobs(trial, may_die));
    assert_that(!counts(executor).active && !counts(executor).queued &&
                !counts(executor).uncollected);
    assert_that(counts(executor).workers == 1);
    squatters_move_out(trial);
    fill_and_empty(trial);
    return 0;
}

static int nothing_fails(struct trial *trial)
{
    return settle(trial, false);
}

static int a_node_may_die(struct trial *trial)
{
    return settle(trial, trial->mode != CRASH_STOP);
}

static void clean_up(struct trial *trial)
{
    leave(trial);
    assert_ok(shoal_domain_delete(trial->domain, "executor"));
}

static void run_one_node(struct trial *trial)
{
    const shoal_task *task;

    status = shoal_worker_take(worker, 0, &task);
    /* The survivor may have run everything while the victim was stopped. */
    if (status == SHOAL_EMPTY && trial->mode == CRASH_STOP && trial->role == VICTIM)
        return;
    assert_ok(status);
    assert_ok(shoal_task_finish(task, node(task)));
}

static void serve(struct trial *trial)
{
    (void)trial;
    status = shoal_worker_serve(worker, 0);
}

static void after_serving(struct trial *trial)
{
    assert_status(status, SHOAL_EMPTY);
    leave(trial);
}

/* Leaves the first run's last node at the head of the queue, with a run waiting for its slot. */
static void stage_a_last_node(struct trial *trial)
{
    start_job(trial, &jobs[0]);
    for (int i = 1; i < NODES; i++)
        run_one_node(trial);
    for (int i = 1; i <= SLOTS; i++)
        start_job(trial, &jobs[i]);
}

static void prepare_job(struct trial *trial)
{
    join_as_worker(trial);
    make_job(trial, &jobs[0]);
}

static void submit_own(struct trial *trial)
{
    (void)trial;
    submit_job(&jobs[0]);
}

static void after_submitting(struct trial *trial)
{
    assert_ok(status);
    assert_that(!collect_jobs(trial, false));
    leave(trial);
}

static void prepare_started_job(struct trial *trial)
{
    join_as_worker(trial);
    start_job(trial, &jobs[0]);
    run_one_node(trial);
    run_one_node(trial);
}

static void abandon_own(struct trial *trial)
{
    (void)trial;
    status = shoal_pool_abandon(pool, jobs[0].run);
}

static void after_abandoning(struct trial *trial)
{
    assert_ok(status);
    assert_ok(shoal_tensor_release(jobs[0].bindings[0].tensor));
    leave(trial);
}

static void cancel_own(struct trial *trial)
{
    (void)trial;
    assert_ok(shoal_pool_cancel(pool, jobs[0].run));
}

/* The survivor may have finished it first. */
static void after_cancelling(struct trial *trial)
{
    if ((status = shoal_pool_wait(pool, jobs[0].run, 0, NULL)) == SHOAL_CANCELLED)
        assert_ok(shoal_tensor_release(jobs[0].bindings[0].tensor));
    else
        judge_job(trial, &jobs[0], status, false);
    leave(trial);
}

static void prepare_queued_job(struct trial *trial)
{
    join_without_worker(trial);
    start_job(trial, &jobs[0]);
    assert_that(counts(executor).queued == 1);
}

static void set_up_full(struct trial *trial)
{
    set_up(trial);
    submit_runs(trial);
}

static void stage_nothing(struct trial *trial)
{
    (void)trial;
}

static shoal_poller *poller;

static void note_end(int result, const shoal_run_result *run, void *trial)
{
    (void)run;
    judge_job(trial, &jobs[0], result, false);
}

static void prepare_poller(struct trial *trial)
{
    prepare_job(trial);
    poller = open_poller(trial->domain);
}

static void submit_async(struct trial *trial)
{
    jobs[0].open = true;
    assert_ok(shoal_pool_run_async(pool, jobs[0].bindings, 2,
                                   SHOAL_OPTIONS(run, .tag = jobs[0].number), poller, note_end,
                                   trial, NULL));
}

static void prepare_callback(struct trial *trial)
{
    prepare_poller(trial);
    submit_async(trial);
    drain(worker);
}

static void poll_once(struct trial *trial)
{
    (void)trial;
    status = shoal_poll(poller, 0, 0, NULL, NULL);
}

static void after_async(struct trial *trial)
{
    drain(worker);
    poll_once(trial);
    assert_that(!jobs[0].open);
    shoal_poller_close(poller);
    leave(trial);
}

static void prepare_ended_job(struct trial *trial)
{
    prepare_started_job(trial);
    drain(worker);
}

static void collect_own(struct trial *trial)
{
    (void)trial;
    status = shoal_pool_wait(pool, jobs[0].run, 0, NULL);
}

static void after_collecting(struct trial *trial)
{
    judge_job(trial, &jobs[0], status, false);
    leave(trial);
}

static void join_and_part(struct trial *trial)
{
    open_own_worker(trial);
    close_own_worker(trial);
    worker = NULL;
}

/* It dies in a node of the survivor's run, with a run of its own under way. */
static void take_a_node_and_submit(struct trial *trial)
{
    join(trial);
    open_own_worker(trial);
    take(worker, "a");
    start_job(trial, &jobs[0]);
}

static void stage_a_death(struct trial *trial)
{
    submit_runs(trial);
    crash_dismiss(crash_invite(trial, take_a_node_and_submit, NULL));
}

static void recover(struct trial *trial)
{
    status = shoal_domain_recover(trial->domain);
}

static void recover_too(struct trial *trial)
{
    crash_got_lock(trial, shoal_domain_recover(trial->domain));
    assert_that(collect_jobs(trial, true) <= 1);
    lap(trial);
}

static int one_has_died(struct trial *trial)
{
    return settle(trial, true);
}

static shoal_graph *spare_graph;

static void prepare_graph(struct trial *trial)
{
    join_without_worker(trial);
    spare_graph = new_graph(false);
    NODE(spare_graph, "only", .function = "sum");
}

static void create_spare(struct trial *trial)
{
    (void)trial;
    status = shoal_pool_create(executor, "spare", spare_graph, 1, NULL, &spare);
}

static void after_success(struct trial *trial)
{
    assert_ok(status);
    shoal_graph_close(spare_graph);
    leave(trial);
}

/* 1 if the pool is there, and the survivor's worker has found it. */
static int spare_exists(struct trial *trial)
{
    int rc;

    shoal_pool_close(spare);
    spare = NULL;
    nothing_fails(trial);
    if ((rc = shoal_pool_open(executor, "spare", &spare)) == SHOAL_ERR_NOT_FOUND)
        return 0;
    assert_ok(rc);
    jobs[0].run = submit(spare, NULL);
    drain(worker);
    assert_ok(shoal_pool_wait(spare, jobs[0].run, 0, NULL));
    return 1;
}

static void set_up_for_spare(struct trial *trial)
{
    set_up(trial);
    assert_ok(shoal_worker_register(worker, "sum", sum, NULL));
    drain(worker);
}

static void make_spare(struct trial *trial)
{
    (void)trial;
    spare = trivial_pool(executor, "spare", 1);
}

static void delete_spare(struct trial *trial)
{
    (void)trial;
    status = shoal_pool_delete(executor, "spare");
}

/* A run that is accepted must not lose its pool. */
static void use_spare(struct trial *trial)
{
    shoal_run run;
    int rc = shoal_pool_submit(spare, NULL, 0, NULL, 0, &run);

    if (rc != SHOAL_ERR_NOT_FOUND) {
        assert_ok(rc);
        drain(worker);
        assert_ok(shoal_pool_wait(spare, run, 0, NULL));
    }
    lap(trial);
}

static int spare_is_gone(struct trial *trial)
{
    return !spare_exists(trial);
}

static void shut_down(struct trial *trial)
{
    (void)trial;
    status = shoal_executor_shutdown(executor, 0);
}

/* The active runs finish either way. 1 if the queued one was refused. */
static int is_shut_down(struct trial *trial)
{
    int served = shoal_worker_serve(worker, 0);

    for (int i = 0; i < variant_of(trial)->runs; i++) {
        int result = shoal_pool_wait(pool, jobs[i].run, 0, NULL);

        if (served == SHOAL_END && i == SLOTS) {
            assert_status(result, SHOAL_ERR_ABORTED);
            assert_ok(shoal_tensor_release(jobs[i].bindings[0].tensor));
        } else {
            judge_job(trial, &jobs[i], result, false);
        }
    }
    return served == SHOAL_END;
}

static void add(const char *name, struct crash_case subject, const struct variant *variant)
{
    subject.set_up = subject.set_up ? subject.set_up : set_up;
    subject.stage = subject.stage ? subject.stage : submit_runs;
    subject.clean_up = clean_up;
    subject.variant = variant;
    crash_add(&subject, "executor/%s", name);
}

CRASH_CASES
{
    static const struct variant alone = {0}, one = {false, 1}, retried = {true, 1};
    static const struct variant full = {false, SLOTS}, queued = {true, SLOTS + 1};
    const struct crash_case serving = {.victim = {join_as_worker, serve, after_serving},
                                       .meanwhile = lap,
                                       .verdict = a_node_may_die,
                                       .no_outcome = true};
    const struct crash_case recovering = {.victim = {join_without_worker, recover, leave},
                                          .stage = stage_a_death,
                                          .meanwhile = recover_too,
                                          .verdict = one_has_died,
                                          .no_outcome = true};
    struct crash_case harmless = {.meanwhile = lap, .verdict = nothing_fails, .no_outcome = true};

    add("serve", serving, &one);
    add("serve-and-retry", serving, &retried);
    add("end-and-admit",
        (struct crash_case){.victim = {join_as_worker, run_one_node, leave},
                            .stage = stage_a_last_node,
                            .meanwhile = lap,
                            .verdict = a_node_may_die,
                            .no_outcome = true},
        &retried);
    add("recover", recovering, &one);
    add("recover-and-retry", recovering, &retried);
    harmless.victim = (struct crash_script){prepare_job, submit_own, after_submitting};
    add("submit", harmless, &alone);
    add("submit-to-queue", harmless, &full);
    harmless.victim = (struct crash_script){prepare_started_job, abandon_own, after_abandoning};
    add("abandon", harmless, &full);
    harmless.victim = (struct crash_script){prepare_ended_job, collect_own, after_collecting};
    add("collect", harmless, &alone);
    harmless.victim = (struct crash_script){join_without_worker, join_and_part, leave};
    add("join-and-leave", harmless, &one);
    harmless.victim = (struct crash_script){prepare_started_job, cancel_own, after_cancelling};
    add("cancel", harmless, &full);
    harmless.victim = (struct crash_script){prepare_poller, submit_async, after_async};
    add("submit-async", harmless, &alone);
    harmless.victim = (struct crash_script){prepare_callback, poll_once, after_async};
    add("call-back", harmless, &alone);
    harmless.victim = (struct crash_script){prepare_queued_job, cancel_own, after_cancelling};
    harmless.set_up = set_up_full;
    harmless.stage = stage_nothing;
    add("cancel-queued", harmless, &full);
    add("create-pool",
        (struct crash_case){.set_up = set_up_for_spare,
                            .victim = {prepare_graph, create_spare, after_success},
                            .meanwhile = lap,
                            .verdict = spare_exists},
        &alone);
    add("delete-pool",
        (struct crash_case){.set_up = set_up_for_spare,
                            .victim = {join_without_worker, delete_spare, after_success},
                            .stage = make_spare,
                            .meanwhile = use_spare,
                            .verdict = spare_is_gone},
        &alone);
    add("shut-down",
        (struct crash_case){.victim = {join_without_worker, shut_down, leave},
                            .verdict = is_shut_down},
        &queued);
}
