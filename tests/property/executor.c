/*
 * Random graphs, with random failures, against a sequential evaluation. Each graph runs under a
 * seeded schedule of workers in this process, and then on processes that die in random nodes.
 */
#include <signal.h>
#include <sys/wait.h>

#include "shm/base/hash.h"
#include "tests/ipc/executor/fixture.h"
#include "tests/property/property.h"

#define MOST_NODES 40
#define RUNS 6
#define WORKERS 3

enum fate {
    SUCCEEDS,
    FAILS,
    KILLS, /* its first worker */
};

/* Node i writes tensor i, and may read those of its ancestors. */
struct model {
    uint32_t count;
    struct {
        uint64_t ancestors, reads; /* a bit for each node */
        int64_t length;
        bool idempotent, declared, output;
        char name[12];
    } nodes[MOST_NODES];
    uint8_t fates[RUNS][MOST_NODES];
    _Atomic uint32_t calls[RUNS][MOST_NODES];
    _Atomic uint64_t finished[RUNS];
};

static struct model *model;

static uint64_t bit(uint32_t node)
{
    return UINT64_C(1) << node;
}

static uint64_t digest(uint64_t hash, const uint64_t *words, int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        hash = hash_combine(hash, words[i]);
    return hash;
}

static void spread(uint64_t hash, uint64_t *words, int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        words[i] = hash_mix(hash + (uint64_t)i);
}

static uint64_t seed_of(uint64_t run, uint64_t node)
{
    return run * MOST_NODES + node;
}

static void evaluate(uint32_t run, uint64_t values[MOST_NODES][32])
{
    for (uint32_t node = 0; node < model->count; node++) {
        uint64_t hash = seed_of(run, node);

        for (uint32_t read = 0; read < node; read++)
            if (model->nodes[node].reads & bit(read))
                hash = digest(hash, values[read], model->nodes[read].length);
        spread(hash, values[node], model->nodes[node].length);
    }
}

/* Scribbles first and reads last, so that a buffer shared too early shows. */
static void begin_node(const shoal_task *task)
{
    uint64_t ancestors = model->nodes[task->argument].ancestors;

    assert_that((atomic_load(&model->finished[task->tag]) & ancestors) == ancestors);
    assert_that(atomic_fetch_add(&model->calls[task->tag][task->argument], 1) == task->attempt);
    assert_ok(shoal_task_alloc(task, 0, SHOAL_UINT64, 1, &model->nodes[task->argument].length));
    memset(task->outputs[0].data, 0xff, task->outputs[0].bytes);
}

static bool kills(const shoal_task *task)
{
    return model->fates[task->tag][task->argument] == KILLS && !task->attempt;
}

static int end_node(const shoal_task *task)
{
    uint64_t hash = seed_of(task->tag, task->argument);

    if (model->fates[task->tag][task->argument] == FAILS)
        return SHOAL_ERR_CORRUPT;
    for (size_t i = 0; i < task->input_count; i++)
        hash = digest(hash, task->inputs[i].data, task->inputs[i].shape[0]);
    spread(hash, task->outputs[0].data, task->outputs[0].shape[0]);
    atomic_fetch_or(&model->finished[task->tag], bit((uint32_t)task->argument));
    return 0;
}

static int whole_node(const shoal_task *task)
{
    begin_node(task);
    if (kills(task))
        (void)raise(SIGKILL);
    return end_node(task);
}

static void add_node(shoal_graph *graph, uint32_t node, uint64_t reach)
{
    const char *after[5] = {0}, *inputs[MOST_NODES + 1] = {0};
    const uint64_t worker = draw(WORKERS);
    bool pinned = one_in(3);
    size_t reads = 0;

    (void)snprintf(model->nodes[node].name, sizeof(model->nodes->name), "%u", node);
    for (uint64_t i = node && !one_in(8) ? draw_size(4) : 0; i--;) {
        uint32_t parent = node - 1 - (uint32_t)draw(min_u64(node, reach));

        after[i] = model->nodes[parent].name;
        model->nodes[node].ancestors |= model->nodes[parent].ancestors | bit(parent);
    }
    for (uint32_t read = 0; read < node; read++) {
        if ((model->nodes[node].ancestors & bit(read)) && one_in(node - read)) {
            model->nodes[node].reads |= bit(read);
            inputs[reads++] = model->nodes[read].name;
        }
    }
    model->nodes[node].length = (int64_t)draw(33);
    model->nodes[node].idempotent = !one_in(4);
    model->nodes[node].declared = !one_in(4);
    model->nodes[node].output = one_in(5) || node == model->count - 1;
    TENSOR(graph, model->nodes[node].name, .dtype = SHOAL_UINT64, .ndim = 1,
           .shape = {model->nodes[node].declared ? model->nodes[node].length : SHOAL_ANY_SIZE},
           .output = model->nodes[node].output);
    NODE(graph, model->nodes[node].name, .function = "node", .after = after, .inputs = inputs,
         WRITES(model->nodes[node].name), .argument = node,
         .idempotent = model->nodes[node].idempotent, .workers = pinned ? &worker : NULL,
         .worker_count = pinned);
}

static shoal_pool *random_pool(shoal_executor *executor)
{
    shoal_graph *graph = new_graph(false);
    uint64_t reach = draw_size(MOST_NODES);

    memset(model, 0, sizeof(*model));
    model->count = 1 + (uint32_t)draw(MOST_NODES);
    for (uint32_t node = 0; node < model->count; node++)
        add_node(graph, node, reach);
    for (uint32_t run = 0; run < RUNS; run++)
        for (uint64_t faults = draw(3); faults--;)
            model->fates[run][draw(model->count)] = one_in(2) ? FAILS : KILLS;
    return pool_of(executor, "random", graph, 1 + (uint32_t)draw(3),
                   SHOAL_OPTIONS(pool, .wait_for_workers = true, .copy_between_workers = one_in(4),
                                 .copy_within_workers = one_in(4)));
}

struct submitted {
    shoal_run run;
    shoal_binding bindings[MOST_NODES];
    size_t count;
};

static void submit_run(shoal_domain *domain, shoal_pool *pool, uint32_t run,
                       struct submitted *submitted)
{
    submitted->count = 0;
    for (uint32_t node = 0; node < model->count; node++) {
        shoal_binding *binding = &submitted->bindings[submitted->count];

        if (!model->nodes[node].output || one_in(5))
            continue;
        *binding = (shoal_binding){.name = model->nodes[node].name};
        if (one_in(2))
            assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT64, 1, &model->nodes[node].length, NULL,
                                         &binding->tensor));
        submitted->count++;
    }
    assert_ok(shoal_pool_submit(pool, submitted->bindings, submitted->count,
                                SHOAL_OPTIONS(run, .tag = run), 0, &submitted->run));
}

static int fated_status(uint32_t run, uint32_t node)
{
    if (model->fates[run][node] == KILLS && !model->nodes[node].idempotent)
        return SHOAL_ERR_PEER_DIED;
    return model->fates[run][node] == FAILS ? SHOAL_ERR_CORRUPT : 0;
}

static uint32_t number_of(const char *name)
{
    return (uint32_t)strtoul(name, NULL, 10);
}

static void compare(uint32_t run, int status, const shoal_run_result *result)
{
    uint64_t values[MOST_NODES][32];

    evaluate(run, values);
    if (status)
        assert_status(status, fated_status(run, number_of(result->node)));
    for (uint32_t node = 0; node < model->count; node++) {
        uint32_t calls = atomic_load(&model->calls[run][node]);
        uint32_t most = 1 + (model->fates[run][node] == KILLS && model->nodes[node].idempotent);

        assert_that(status ? calls <= most : calls == most && !fated_status(run, node));
    }
    for (size_t i = 0; i < result->binding_count; i++) {
        uint32_t node = number_of(result->bindings[i].name);
        shoal_tensor_info info;

        if (!status) {
            assert_ok(shoal_tensor_describe(result->bindings[i].tensor, &info));
            assert_that(info.shape[0] == model->nodes[node].length &&
                        !memcmp(info.data, values[node], info.bytes));
        }
        assert_ok(shoal_tensor_release(result->bindings[i].tensor));
    }
}

/* `step` lets the workers do something, and returns how long a run may then be waited for. */
static void run_all(shoal_domain *domain, shoal_executor *executor,
                    uint64_t (*step)(shoal_executor *))
{
    static struct submitted submitted[RUNS];
    shoal_pool *pool = random_pool(executor);

    for (uint32_t run = 0; run < RUNS; run++)
        submit_run(domain, pool, run, &submitted[run]);
    for (uint32_t run = 0; run < RUNS; run++) {
        shoal_run_result result = {.size = sizeof(result)};
        int status, steps = 0;

        do
            assert_that(steps++ < 20000);
        while ((status = shoal_pool_wait(pool, submitted[run].run, step(executor), &result)) ==
               SHOAL_TIMED_OUT);
        compare(run, status, &result);
    }
    shoal_pool_close(pool);
}

static shoal_worker *worker_with_node(shoal_executor *executor, uint64_t id)
{
    shoal_worker *worker = open_worker(executor, id);

    assert_ok(shoal_worker_register(worker, "node", whole_node, NULL));
    return worker;
}

static shoal_worker *workers[WORKERS];
static const shoal_task *tasks[WORKERS];

static uint64_t step_one_worker(shoal_executor *executor)
{
    uint64_t id = draw(WORKERS);

    if (!workers[id]) {
        workers[id] = worker_with_node(executor, id);
    } else if (!tasks[id]) {
        if (!shoal_worker_take(workers[id], 0, &tasks[id]))
            begin_node(tasks[id]);
    } else if (kills(tasks[id])) {
        shoal_worker_close(workers[id]);
        workers[id] = NULL;
        tasks[id] = NULL;
    } else {
        assert_ok(shoal_task_finish(tasks[id], end_node(tasks[id])));
        tasks[id] = NULL;
    }
    return 0;
}

static void under_a_seeded_schedule(shoal_domain *domain)
{
    shoal_executor *executor =
        open_executor(domain, SHOAL_OPTIONS(executor, .max_active = 2, .max_queued = RUNS));

    run_all(domain, executor, step_one_worker);
    for (size_t id = 0; id < WORKERS; id++) {
        shoal_worker_close(workers[id]);
        workers[id] = NULL;
    }
    close_executor(domain, executor);
}

static pid_t processes[WORKERS];

static void serve(void *id)
{
    shoal_worker *worker =
        worker_with_node(open_executor(join_test_domain(), NULL), *(uint64_t *)id);

    assert_status(shoal_worker_serve(worker, SHOAL_FOREVER), SHOAL_END);
}

/* False if it is still running. */
static bool reap(uint64_t id, int flags)
{
    siginfo_t info = {0};

    assert_int_equal(waitid(P_PID, (id_t)processes[id], &info, WEXITED | WNOWAIT | flags), 0);
    if (info.si_pid && info.si_code == CLD_KILLED && info.si_status == SIGKILL)
        child_kill(processes[id]);
    else if (info.si_pid)
        child_join(processes[id]);
    return info.si_pid;
}

static uint64_t replace_the_dead(shoal_executor *executor)
{
    (void)executor;
    for (uint64_t id = 0; id < WORKERS; id++)
        if (!processes[id] || reap(id, WNOHANG))
            processes[id] = child_start(serve, &id);
    return SHOAL_MILLISECONDS(2);
}

static void on_processes(shoal_domain *domain)
{
    shoal_executor *executor =
        open_executor(domain, SHOAL_OPTIONS(executor, .max_active = 3, .max_queued = RUNS));

    run_all(domain, executor, replace_the_dead);
    assert_ok(shoal_executor_shutdown(executor, PATIENCE));
    for (uint64_t id = 0; id < WORKERS; id++) {
        reap(id, 0);
        processes[id] = 0;
    }
    assert_ok(shoal_domain_recover(domain));
    close_executor(domain, executor);
}

static void graphs_match_the_model_under_a_seeded_schedule(void **state)
{
    model = shared_memory(sizeof(*model));
    for_each_seed(*state, 300, under_a_seeded_schedule);
}

static void graphs_match_the_model_on_processes_that_die(void **state)
{
    model = shared_memory(sizeof(*model));
    for_each_seed(*state, 20, on_processes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        property_test(graphs_match_the_model_under_a_seeded_schedule),
        property_test(graphs_match_the_model_on_processes_that_die),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
