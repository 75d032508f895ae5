/* The driver gathers each step's micro-batches, runs the graph on them, and acknowledges them. */
#include <err.h>

#include "pipeline.h"
#include "progress.h"

struct driver {
    const struct job *job;
    shoal_executor *executor;
    shoal_pool *pool;
    shoal_tensor totals;
    shoal_tensor no_batch; /* of no samples, for a step that is short of micro-batches */
    struct label ports[MAX_MICRO_BATCHES];
};

static void driver_open(struct driver *driver, const struct job *job)
{
    shoal_graph *graph = graph_build(job->data, job->flags->trainers);

    driver->job = job;
    check(shoal_executor_open(job->domain, EXECUTOR, NULL, &driver->executor));
    /* A run waits while a stage's only worker is being replaced. */
    check(shoal_pool_create(driver->executor, POOL, graph, 1,
                            SHOAL_OPTIONS(pool, .wait_for_workers = true), &driver->pool));
    shoal_graph_close(graph);
    check(shoal_tensor_alloc(job->domain, SHOAL_FLOAT32, 1, (int64_t[]){TOTALS}, NULL,
                             &driver->totals));
    check(shoal_tensor_alloc(job->domain, SHOAL_FLOAT32, 2, (int64_t[]){0, job->data->pixels + 1},
                             NULL, &driver->no_batch));
    for (unsigned i = 0; i < job->flags->trainers; i++)
        driver->ports[i] = label(BATCH_PORT, i);
}

static void driver_close(struct driver *driver)
{
    check(shoal_executor_shutdown(driver->executor, SHOAL_FOREVER));
    check(shoal_tensor_release(driver->no_batch));
    check(shoal_tensor_release(driver->totals));
    shoal_pool_close(driver->pool);
    shoal_executor_close(driver->executor);
}

/* Returns the run's timeline if `trace`. */
static char *train_step(const struct driver *driver, uint64_t step, bool trace)
{
    const struct job *job = driver->job;
    unsigned count = job->flags->trainers;
    shoal_binding bindings[MAX_MICRO_BATCHES + 1];
    shoal_message batches[MAX_MICRO_BATCHES] = {0};
    shoal_run_result result = {.size = sizeof(result)};

    /* The workers write only during a run, so the driver's step covers them too. */
    check(shoal_step_begin(job->domain, step + 1, NULL, SHOAL_FOREVER));
    for (unsigned i = 0; i < count; i++) {
        bool received = job_receive(job, step, i, &batches[i]);

        bindings[i] =
            (shoal_binding){driver->ports[i].text, received ? batches[i].tensor : driver->no_batch};
    }
    bindings[count] = (shoal_binding){TOTALS_PORT, driver->totals};
    /* Not check(): a death fails a run only if one node keeps killing its workers. */
    if (shoal_pool_run(driver->pool, bindings, count + 1,
                       SHOAL_OPTIONS(run, .tag = step, .trace = trace), SHOAL_FOREVER, &result))
        errx(1, "%s", shoal_last_error());

    for (unsigned i = 0; i < count && batches[i].has_lease; i++) {
        check(shoal_tensor_release(batches[i].tensor));
        check(shoal_workqueue_ack(job->queue, &batches[i].lease));
    }
    *job->steps_done = step + 1;
    job_save_if_due(job, step + 1);
    check(shoal_step_end(job->domain));
    return result.trace;
}

char *driver_train(const struct job *job, bool trace)
{
    struct progress progress = progress_start(job->steps, job->flags->epochs);
    uint64_t end = job->steps * job->flags->epochs;
    struct driver driver;
    char *timeline = NULL;

    driver_open(&driver, job);
    for (uint64_t step = *job->steps_done; step < end; step++) {
        /* The last step but one is warm, and unlike the last has all its micro-batches. */
        if (trace && !timeline && step + 2 >= end)
            timeline = train_step(&driver, step, true);
        else
            train_step(&driver, step, false);
        progress_show(&progress, step + 1, shoal_tensor_data(driver.totals));
    }
    check(shoal_save_flush(job->domain, SHOAL_FOREVER));
    driver_close(&driver);
    return timeline;
}
