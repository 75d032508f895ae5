/*
 * An executor runs graphs over worker processes. Workers register functions by name, and join and
 * leave at any time. A pool is one graph with slots for several runs at once, and any process may
 * submit runs to it. Whoever finishes a node releases its children; there is no coordinator.
 *
 * Submitting, handing a node over and collecting a run are lock-free. A worker that dies in a node
 * fails that run, unless the node is idempotent. A dead submitter's runs are cancelled.
 */
#ifndef SHOAL_EXECUTOR_H
#define SHOAL_EXECUTOR_H

#include <shoal/graph.h>
#include <shoal/poll.h>

#define SHOAL_MAX_RUNS 4096       /* active, queued, and slots in a pool: each */
#define SHOAL_MAX_WORKERS 1024    /* of one executor */
#define SHOAL_MAX_FUNCTIONS 256   /* of one worker */
#define SHOAL_MAX_BINDINGS 4096   /* inputs and outputs of one graph */
#define SHOAL_MAX_ATTEMPTS 8      /* at an idempotent node, in one run */
#define SHOAL_NO_QUEUE UINT32_MAX /* as max_queued: a run starts at once or is refused */

typedef struct shoal_executor shoal_executor;

typedef struct shoal_executor_options {
    size_t size;
    shoal_open_mode mode;
    shoal_wait_mode wait;  /* of this handle, and the pools and workers opened through it */
    uint32_t max_active;   /* runs, over all pools; 48 by default */
    uint32_t max_queued;   /* runs that wait for their turn; 100 by default */
    uint32_t max_workers;  /* 64 by default */
    uint32_t max_bindings; /* inputs and outputs of a graph; 64 by default */
    /* A queued run gains one level of priority for this many later submissions; 256 by default. */
    uint32_t aging;
} shoal_executor_options;

SHOAL_API int shoal_executor_open(shoal_domain *domain, const char *name,
                                  const shoal_executor_options *options, shoal_executor **executor);

/* Pools and workers opened through the handle stay usable. */
SHOAL_API void shoal_executor_close(shoal_executor *executor);

/*
 * For every process, and for good: refuses new and queued runs with SHOAL_ERR_ABORTED, and waits
 * until the active ones have ended. Workers then get SHOAL_END. It may be repeated, and called from
 * a callback. shoal_domain_delete() removes an executor with its pools.
 */
SHOAL_API int shoal_executor_shutdown(shoal_executor *executor, uint64_t timeout);

/* A kill can leave one of the totals off by one. */
typedef struct shoal_executor_stats {
    size_t size; /* set by the caller */
    uint64_t workers;
    uint64_t active;
    uint64_t queued;
    uint64_t uncollected; /* ended, and waiting for their submitters */
    uint64_t done;        /* runs that have ended so far, well or not */
    uint64_t failed;      /* of those; cancelled ones included */
    uint64_t refused;
    uint64_t retries;      /* of idempotent nodes */
    uint64_t copied_bytes; /* see shoal_pool_options */
} shoal_executor_stats;

SHOAL_API int shoal_executor_stat(shoal_executor *executor, shoal_executor_stats *stats);

/* Pools */

typedef struct shoal_pool shoal_pool;

typedef struct shoal_pool_options {
    size_t size;
    /* A node that no worker can run waits for one to join. By default its run fails. */
    bool wait_for_workers;
    /*
     * By default a node reads an intermediate where it was written. These give it a copy of what
     * another worker wrote (no P2P), and of what its own worker wrote (no resident tensors).
     */
    bool copy_between_workers;
    bool copy_within_workers;
} shoal_pool_options;

/*
 * Validates the graph, and makes `slots` slots for its runs. A slot gets its buffers in its first
 * run and keeps them. The pool is the domain's object "EXECUTOR/NAME", and lasts until it is
 * deleted. A name that is taken is SHOAL_ERR_EXISTS.
 */
SHOAL_API int shoal_pool_create(shoal_executor *executor, const char *name,
                                const shoal_graph *graph, uint32_t slots,
                                const shoal_pool_options *options, shoal_pool **pool);
SHOAL_API int shoal_pool_open(shoal_executor *executor, const char *name, shoal_pool **pool);

/* Abandons the runs that were submitted and not waited for. Asynchronous runs go on. */
SHOAL_API void shoal_pool_close(shoal_pool *pool);

/* SHOAL_ERR_BUSY while it has runs queued or active. An unknown name is no error. */
SHOAL_API int shoal_pool_delete(shoal_executor *executor, const char *name);

/* Waits until every node has a worker. A timeout names a node that has none. */
SHOAL_API int shoal_pool_await_workers(shoal_pool *pool, uint64_t timeout);

/*
 * The graph's inputs and then its outputs, each in the order of first mention; SHOAL_END after the
 * last. The caller sets port->size. The name is valid until the handle is closed.
 */
SHOAL_API int shoal_pool_port(shoal_pool *pool, size_t index, const char **name,
                              shoal_port_options *port);

/* Runs */

/*
 * Every input needs a tensor. An output with a tensor is written in place; one with a zeroed handle
 * gets a new tensor if the run succeeds, which the caller releases; one that is left out is
 * dropped. Nothing is copied, and the caller keeps its handles. Names that the graph lacks are
 * ignored.
 */
typedef struct shoal_binding {
    const char *name;
    shoal_tensor tensor;
} shoal_binding;

typedef struct shoal_run_options {
    size_t size;
    uint64_t tag;      /* passed to every node, and back in the result */
    uint64_t deadline; /* nanoseconds from now, after which no node starts: SHOAL_ERR_DEADLINE */
    int32_t priority;  /* among queued runs the lowest goes first, and ties go in order */
    bool trace;        /* record when and where each node runs */
} shoal_run_options;

/* Passed by value. An executor numbers its submissions from 1. */
typedef struct shoal_run {
    uint64_t id;
    uint64_t opaque;
} shoal_run;

typedef struct shoal_run_result {
    size_t size; /* set by the caller */
    uint64_t id;
    uint64_t tag;
    const char *node; /* that failed, or NULL; valid while the pool's handle is */
    shoal_binding *bindings;
    size_t binding_count;
    char *trace; /* if asked for: JSON in the Chrome trace format, to be freed with free() */
} shoal_run_result;

/*
 * Starts or queues a run, waiting up to `timeout` for room (SHOAL_FULL if that is 0). The array of
 * bindings must last until the run is collected by shoal_pool_wait() or abandoned.
 */
SHOAL_API int shoal_pool_submit(shoal_pool *pool, shoal_binding *bindings, size_t count,
                                const shoal_run_options *options, uint64_t timeout, shoal_run *run);

/*
 * After SHOAL_TIMED_OUT and SHOAL_INTERRUPTED the run goes on, and the call may be repeated.
 * Otherwise it returns the run's first error, or 0, and fills in `result`, which may be NULL. No
 * node of the run is running by then. One thread at a time may wait for a run.
 */
SHOAL_API int shoal_pool_wait(shoal_pool *pool, shoal_run run, uint64_t timeout,
                              shoal_run_result *result);

/*
 * No further node starts, and when those that are running have finished, the run ends with
 * SHOAL_CANCELLED. Cancelling a run that has ended does nothing.
 */
SHOAL_API int shoal_pool_cancel(shoal_pool *pool, shoal_run run);

/* Cancels a submitted run and forgets it. A running node may still write to the bound outputs. */
SHOAL_API int shoal_pool_abandon(shoal_pool *pool, shoal_run run);

/* Submits and waits. If the wait times out or is interrupted, the run is abandoned. */
SHOAL_API int shoal_pool_run(shoal_pool *pool, shoal_binding *bindings, size_t count,
                             const shoal_run_options *options, uint64_t timeout,
                             shoal_run_result *result);

/* `status` is what shoal_pool_wait() would have returned, and shoal_last_error() goes with it. */
typedef void shoal_run_callback(int status, const shoal_run_result *result, void *context);

/*
 * Submits without waiting. If this succeeds, `done` is called exactly once, inside shoal_poll(),
 * in the order that runs ended. A refusal comes that way too: SHOAL_FULL, SHOAL_ERR_ABORTED after a
 * shutdown, or what is wrong with the bindings. Closing the poller abandons the run. `run` may be
 * NULL, and is good for shoal_pool_cancel().
 */
SHOAL_API int shoal_pool_run_async(shoal_pool *pool, shoal_binding *bindings, size_t count,
                                   const shoal_run_options *options, shoal_poller *poller,
                                   shoal_run_callback *done, void *context, shoal_run *run);

/* Workers */

/* One for each thread that runs nodes. Only shoal_worker_stop() may be called from another. */
typedef struct shoal_worker shoal_worker;

/* One node of one run. It belongs to the library, and is valid until the node is finished. */
typedef struct shoal_task {
    const char *node;
    const char *function; /* as it was registered */
    void *context;        /* the same */
    uint64_t argument;    /* the node's */
    uint64_t run_id;
    uint64_t tag; /* the run's */
    uint32_t replica;
    uint32_t attempt; /* 0, unless a worker has died in this node */
    size_t input_count, output_count;
    /* In the order that the node lists them. An output that has no memory yet is zeroed. */
    const shoal_tensor_info *inputs, *outputs;
} shoal_task;

/*
 * Returns 0, or fails the run: with the same status if it is a SHOAL_ERR_ one, and otherwise with
 * SHOAL_ERR_ABORTED.
 */
typedef int shoal_function(const shoal_task *task);

typedef struct shoal_worker_options {
    size_t size;
    uint64_t id; /* by which nodes can ask for it; several workers may share one */
    /* Where the tensors that it reads should lie. By default, the node on which it is opened. */
    shoal_placement placement;
} shoal_worker_options;

SHOAL_API int shoal_worker_open(shoal_executor *executor, const shoal_worker_options *options,
                                shoal_worker **worker);

/* An unfinished task is treated as if its worker had died. */
SHOAL_API void shoal_worker_close(shoal_worker *worker);

/* `function` may be NULL for a worker that only calls shoal_worker_take(). */
SHOAL_API int shoal_worker_register(shoal_worker *worker, const char *name,
                                    shoal_function *function, void *context);

/*
 * Runs nodes until the timeout is over (SHOAL_TIMED_OUT), or with a timeout of 0 until none is
 * ready (SHOAL_EMPTY); or until SHOAL_END, SHOAL_CANCELLED or SHOAL_INTERRUPTED. It looks at the
 * time between nodes, to within a few milliseconds, and holds no node when it returns.
 */
SHOAL_API int shoal_worker_serve(shoal_worker *worker, uint64_t timeout);

/* Takes a node for the caller to run and finish. Results as above. One task at a time. */
SHOAL_API int shoal_worker_take(shoal_worker *worker, uint64_t timeout, const shoal_task **task);

/* `status` is what a shoal_function would return. */
SHOAL_API int shoal_task_finish(const shoal_task *task, int status);

/* The two calls that take nodes give SHOAL_CANCELLED from now on. Safe in a signal handler. */
SHOAL_API void shoal_worker_stop(shoal_worker *worker);

/*
 * A handle to an input, for the caller to keep past the node or to pass on, and then release. An
 * input in a buffer of the slot is copied, since later runs write there.
 */
SHOAL_API int shoal_task_retain_input(const shoal_task *task, size_t input, shoal_tensor *tensor);

/* Gives memory to an output whose shape was not declared, and fills in task->outputs[output]. */
SHOAL_API int shoal_task_alloc(const shoal_task *task, size_t output, shoal_dtype dtype, int ndim,
                               const int64_t *shape);

/*
 * The same with an existing tensor, whose handle the caller keeps. It is copied only if the output
 * has memory already.
 */
SHOAL_API int shoal_task_set_output(const shoal_task *task, size_t output, shoal_tensor tensor);

/* Says why the node fails, for the submitter's shoal_last_error(). Returns `status`. */
SHOAL_API int shoal_task_fail(const shoal_task *task, int status, const char *reason);

/* Whether the run has failed, been cancelled or passed its deadline. For long functions. */
SHOAL_API bool shoal_task_cancelled(const shoal_task *task);

#endif
