/* Runs that end in a callback. A handle keeps the calls that it has made, to use them again. */
#include <stdio.h>
#include <stdlib.h>

#include "ipc/executor/executor.h"
#include "ipc/poll/job.h"
#include "shm/base/clock.h"

struct async_call {
    struct job job;
    shoal_pool *pool;
    shoal_run_callback *done;
    void *context;
    struct submission submission;
    int status; /* if it has no run to collect */
    char message[512];
    struct async_call *next;
};

void async_calls_free(struct async_call *calls)
{
    for (struct async_call *next; calls; calls = next) {
        next = calls->next;
        free(calls);
    }
}

static struct async_call *call_take(shoal_pool *pool)
{
    struct async_call *call;

    pthread_mutex_lock(&pool->mutex);
    if ((call = pool->spare_calls))
        pool->spare_calls = call->next;
    pthread_mutex_unlock(&pool->mutex);
    if (call || (call = malloc(sizeof(*call))))
        atomic_fetch_add(&pool->users, 1);
    return call;
}

static void call_put_back(shoal_pool *pool, struct async_call *call)
{
    pthread_mutex_lock(&pool->mutex);
    call->next = pool->spare_calls;
    pool->spare_calls = call;
    pthread_mutex_unlock(&pool->mutex);
    pool_let_go(pool);
}

static void keep_status(struct async_call *call, int status)
{
    call->status = status;
    (void)snprintf(call->message, sizeof(call->message), "%s", cause_of(status));
}

static bool is_over(struct job *job, const struct event *bell)
{
    struct async_call *call = (struct async_call *)job;
    const struct executor *executor = &call->pool->executor.view;
    run_ref run = call->submission.run.opaque;

    if (call->status)
        return true;
    if (bell) {
        event_watch(executor->object->domain, &record_of(executor, run)->ended, bell);
        if (clock_due(&executor->header->last_probe, clock_now(), 3 * MILLISECOND))
            executor_probe(executor);
    }
    pool_tend(call->pool, run);
    if (!run_is_done(executor, run))
        return object_is_deleted(executor->object);
    job->order = load_relaxed(&record_of(executor, run)->end_order);
    return true;
}

static void complete(struct job *job)
{
    struct async_call *call = (struct async_call *)job;
    const struct submission *submission = &call->submission;
    shoal_run_result result = {.size = sizeof(result),
                               .id = submission->run.id,
                               .tag = submission->options.tag,
                               .bindings = submission->bindings,
                               .binding_count = submission->count};
    shoal_pool *pool = call->pool;
    int status;

    if (call->status) {
        status = fail(call->status, "%s", call->message);
    } else if (run_is_done(&pool->executor.view, submission->run.opaque)) {
        status = pool_collect(pool, submission->run.opaque, true, &result);
    } else {
        pool_abandon(pool, submission->run.opaque);
        status = object_is_deleted(&pool->executor.object)
                     ? object_refuse_deleted(&pool->executor.object)
                     : fail(SHOAL_CANCELLED, "pool '%s': the poller of run %" PRIu64 " was closed",
                            pool->object.name, result.id);
    }
    call->done(status, &result, call->context);
    call_put_back(pool, call);
}

int shoal_pool_run_async(shoal_pool *pool, shoal_binding *bindings, size_t count,
                         const shoal_run_options *options, shoal_poller *poller,
                         shoal_run_callback *done, void *context, shoal_run *run)
{
    struct submission submission;
    struct async_call *call;
    int rc = done ? submission_read(pool, bindings, count, options, &submission)
                  : fail_null("the callback");

    if (rc || (rc = poller_enter_with(poller, pool)))
        return rc;
    if (!(call = call_take(pool)))
        return fail_no_heap();
    submission.retain = submission.asynchronous = true;
    call->status = 0;
    if ((rc = pool_submit(pool, &submission, 0)))
        keep_status(call, rc);
    call->job = (struct job){.is_over = is_over, .complete = complete, .order = UINT64_MAX};
    call->pool = pool;
    call->done = done;
    call->context = context;
    call->submission = submission;
    if (run)
        *run = submission.run;
    poller_add_job(poller, &call->job);
    return 0;
}
