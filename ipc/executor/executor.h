/* Handles of executors and pools. */
#pragma once

#include "ipc/executor/run.h"
#include "shm/base/clock.h"

struct shoal_executor {
    struct object object;
    struct executor view;
    shoal_wait_mode wait;
};

/* What the submitter keeps of a run, under the index of its record. */
struct ticket {
    _Atomic run_ref run; /* 0: not in use */
    shoal_binding *bindings;
    size_t binding_count;
    bool retained; /* the record's refs are holds of its own, and not the caller's handles */
    bool asynchronous;
};

struct shoal_pool {
    struct object object;
    struct pool view;
    shoal_executor executor;
    struct ticket *tickets;
    _Atomic uint32_t outstanding; /* tickets in use */
    _Atomic uint32_t last_freed;
    _Atomic uint32_t users; /* the handle, and each asynchronous call */
    pthread_mutex_t mutex;  /* over `spare_calls` */
    struct async_call *spare_calls;
};

/* A second handle in the caller's memory, closed with object_close(). */
int executor_duplicate(const shoal_executor *executor, shoal_executor *copy);

/* Works for observers too. `stats->size` is left 0. */
void executor_count(const struct executor *executor, shoal_executor_stats *stats);

COLD int executor_refuse_closed(const shoal_executor *executor);

/* When a timeout ends, for a call that waits more than once; 0 for one that needs no clock. */
static inline uint64_t end_of(uint64_t timeout)
{
    return timeout && timeout != SHOAL_FOREVER ? clock_deadline(clock_now(), timeout) : 0;
}

static inline uint64_t time_left(uint64_t timeout, uint64_t end)
{
    return end ? end - min_u64(clock_now(), end - 1) : timeout;
}

/* A wait that a worker's death can end. */
static inline struct waiter executor_waiter(const shoal_executor *executor, uint64_t timeout)
{
    struct waiter waiter = waiter_for(executor->object.domain, executor->wait, timeout);

    waiter.last_probe = &executor->view.header->last_probe;
    return waiter;
}

/* For WAIT_PROBE: deals with dead workers, and with what a stopped peer was about to do. */
void executor_probe(const struct executor *executor);

void executor_check(const struct object *object, struct checker *checker);
void pool_check(const struct object *object, struct checker *checker);
void executor_describe(const struct object *object, struct description *out);
void pool_describe(const struct object *object, struct description *out);

/* For a submitter that has put the pool's key in its record: keeps the pool from being deleted. */
int pool_pass_gate(const shoal_pool *pool);
void pool_let_go(shoal_pool *pool);

/* Says that no worker can run the node, and yields the status. */
COLD int pool_refuse_unserved(const shoal_pool *pool, uint32_t node, int status);

struct submission {
    shoal_binding *bindings;
    size_t count;
    shoal_run_options options;
    bool retain; /* the caller may release its handles before it collects the run */
    bool asynchronous;
    shoal_run run; /* its id is set even if it is refused */
};

/* Checks the arguments that all ways to submit have. */
int submission_read(shoal_pool *pool, shoal_binding *bindings, size_t count,
                    const shoal_run_options *options, struct submission *submission);
int pool_submit(shoal_pool *pool, struct submission *submission, uint64_t timeout);

/* Releases what the ticket holds, and then the ticket. The record is still the caller's. */
void ticket_close(shoal_pool *pool, run_ref run);

/* Fills in the bindings that asked for new tensors. */
int pool_take_outputs(shoal_pool *pool, run_ref run);

/* What a waiter does for its run now and then. */
void pool_tend(shoal_pool *pool, run_ref run);

/* Of a run that is done. Returns its status. */
int pool_collect(shoal_pool *pool, run_ref run, bool with_trace, shoal_run_result *result);
void pool_abandon(shoal_pool *pool, run_ref run);

void async_calls_free(struct async_call *calls);

/* NULL if there is no memory for it. */
char *trace_to_json(const struct plan *plan, const struct span *spans, uint64_t run_id);
