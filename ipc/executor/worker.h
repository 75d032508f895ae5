/* What a worker keeps for itself. */
#pragma once

#include "ipc/executor/executor.h"
#include "ipc/executor/flow.h"
#include "shm/numa.h"

struct function {
    char *name;
    uint64_t hash;
    shoal_function *call;
    void *context;
};

/* A worker's part in one trade. */
struct duty {
    const struct function *function; /* NULL if it has none */
    uint32_t turn;                   /* among the replicas */
    shoal_placement placement;       /* of the tensors that the trade reads */
    bool suits[PLACE_COUNT];         /* where such a tensor may stay, once it is there */
};

/* A worker's part in one pool. */
struct post {
    struct object object;
    struct pool pool;
    struct duty *duties;
    bool *can_run;
    struct post *next;
};

/* A queue that the worker takes from. */
struct lane {
    struct post *post;
    uint32_t trade;
};

struct shoal_worker {
    shoal_task task; /* first, so that a task leads to its worker */
    shoal_executor executor;
    struct member *member;
    _Atomic uint64_t topic; /* workers with the same lanes share it, and a bell */
    _Atomic bool stopped;
    int32_t pid;

    struct function functions[SHOAL_MAX_FUNCTIONS];
    uint32_t function_count;

    /* As of this number of the roster. */
    uint64_t roster;
    struct post *posts;
    struct lane *lanes;
    size_t lane_count, next_lane;

    /* The task in hand. */
    enum {
        WORKER_IDLE,
        WORKER_SERVING,
        WORKER_LENDING, /* to the caller of shoal_worker_take() */
    } mode;
    struct post *post;
    struct flow flow;
    uint32_t node;
    const struct function *function;
    bool has_deadline, is_traced;
    bool furnished; /* the rest is in use */
    shoal_tensor_info *views;
    hold_ref *holds; /* beside `views` */
    hold_ref spans;
    int trouble; /* the last failure of a call on the task, and its message */
    char trouble_text[REASON_SIZE];
};

/* Brings the posts and the lanes up to date with the roster. */
int posts_refresh(shoal_worker *worker);
void posts_close(shoal_worker *worker);

const struct function *worker_function(const shoal_worker *worker, const char *name, uint64_t hash);

/* Gives the task its tensors and starts its span. Nonzero if it has failed the run instead. */
int task_furnish(shoal_worker *worker);

/* Undoes that. With `ran`, it first makes sure that every output has been given memory. */
void task_clear(shoal_worker *worker, bool ran);

/* Fails the run for a function's result. */
COLD void task_report(shoal_worker *worker, int status);

/* Once a node is done: frees the tensors of run-time shape that it was the last to read. */
void task_free_inputs(const struct flow *flow, uint32_t node);
