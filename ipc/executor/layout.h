/*
 * What an executor and its pools keep in shared memory. Each is a named object.
 *
 *     executor    header | seats | places | members | records
 *     pool        header | plan | queues | their cells | slots | node words | buffers
 *
 * A record describes one run from submission to collection (run.c). To be active a run needs one
 * of the executor's seats and one of its pool's slots, and to be queued one of the places. Each of
 * those is a token: a word that is 0 or names the run. A slot has a word for each node (flow.c) and
 * the buffers of the intermediates (task.c). Members are the workers (roster.c), and find ready
 * nodes through the queues (ready.h).
 */
#pragma once

#include <shoal/executor.h>

#include "ipc/executor/plan.h"
#include "ipc/object.h"

extern const struct object_kind executor_kind, pool_kind;

/* Generations of records and epochs of slots. */
#define LIFE_BITS 28
#define LIFE_MASK ((UINT32_C(1) << LIFE_BITS) - 1)

/* One life of one record: {generation:32, index + 1:32}. */
typedef uint64_t run_ref;

typedef _Atomic run_ref token;

struct executor_config {
    uint32_t max_active, max_queued, max_workers, max_bindings, aging;
};

struct executor_header {
    struct executor_config config;
    _Atomic bool closed;
    _Atomic uint64_t roster; /* rises after each change of workers, functions or pools */
    struct event news;       /* of that, and of the end of a shutdown */

    alignas(LINE_PAIR) _Atomic uint64_t submissions;
    _Atomic uint64_t refused;

    /* No run is queued while these are equal. */
    alignas(LINE_PAIR) _Atomic uint64_t enqueued;
    _Atomic uint64_t drained;
    struct event room; /* a record or a token has come free */

    alignas(LINE_PAIR) _Atomic uint64_t done;
    _Atomic uint64_t failed, retries, copied_bytes;
    _Atomic uint64_t last_probe;
};

struct member {
    alignas(LINE_PAIR) _Atomic uint32_t peer; /* 0: vacant */
    _Atomic uint32_t function_count;
    _Atomic uint64_t id;
    _Atomic int32_t place;
    _Atomic uint64_t functions[SHOAL_MAX_FUNCTIONS]; /* hashes of their names */
};

#define REASON_SIZE 384

/* Besides 0, for an output that is left out, and a ref to the submitter's tensor. */
#define GIVE_ME_ONE 1

struct record_binding {
    _Atomic hold_ref given;
    _Atomic hold_ref made; /* a hold that the record contains; until then, the run's generation */
};

struct record {
    alignas(LINE_PAIR) _Atomic uint64_t state; /* {generation:28, actor:32, phase:4} */
    _Atomic uint64_t owner;                    /* {generation:32, submitter:32}; 0 once given up */
    struct event ended;
    _Atomic uint64_t end_order;
    _Atomic uint32_t seat, place, slot; /* the tokens that it last tried for */
    _Atomic uint32_t epoch;             /* of the slot */

    /* Workers read these at each node, and as a rule nobody writes them meanwhile. */
    alignas(LINE_PAIR) _Atomic uint64_t error; /* {generation:28, cause:4, status:8, node:24} */
    _Atomic uint64_t pool;                     /* see object_key() */
    _Atomic uint64_t id, tag, deadline;
    _Atomic int64_t rank; /* in the queue */
    _Atomic hold_ref spans;
    _Atomic uint32_t binding_count;

    char reason[REASON_SIZE]; /* written by the worker that set the error */
    struct record_binding bindings[];
};

/* When and where a node of a traced run ran. */
struct span {
    uint64_t began, ended, worker;
    int32_t pid;
    uint32_t member, attempt;
};

/* An executor as one process sees it. */
struct executor {
    const struct object *object;
    struct executor_header *header;
    struct executor_config config;
    token *seats, *places;
    struct member *members;
    char *records;
    uint64_t record_size;
    uint32_t record_count;
};

enum gate {
    GATE_OPEN,
    GATE_CLOSING,
    GATE_CLOSED,
    GATE_STEP = 4,
};

struct pool_config {
    struct plan_counts count;
    uint64_t executor; /* see object_key() */
    uint64_t cell_count;
    uint32_t slots;
    bool wait_for_workers, copy_between_workers, copy_within_workers;
};

struct pool_header {
    struct pool_config config;
    _Atomic uint64_t gate;   /* see shoal_pool_delete() */
    _Atomic uint64_t served; /* the roster that was last seen to serve every node */
    _Atomic bool announced;  /* the roster's number has risen since it was published */
};

struct queue {
    alignas(LINE_PAIR) _Atomic uint64_t tail;
    _Atomic uint64_t head_seen;
    struct event filled;

    alignas(LINE_PAIR) _Atomic uint64_t head;
    _Atomic uint64_t missed, made_good;
    _Atomic uint64_t served; /* {roster:63, whether some worker has the trade:1} */
};

struct buffer_cell {
    _Atomic hold_ref hold;
    _Atomic uint64_t writer; /* which worker */
};

/* A pool as one process sees it. */
struct pool {
    const struct object *object;
    const struct executor *executor;
    struct pool_header *header;
    struct pool_config config;
    struct plan plan;
    struct queue *queues;
    _Atomic uint64_t *cells;
    token *slots;
    _Atomic uint64_t *words;
    uint64_t words_per_slot;
    struct buffer_cell *buffers;
};

/* Names one life of an object, and is never 0. */
static inline uint64_t object_key(const struct object *object)
{
    return (uint64_t)object->id.generation << 32 | (object->id.index + 1);
}

/* False if the object is too small for what its header says, which only an observer can find. */
bool executor_view(const struct object *object, struct executor *executor);
bool pool_view(const struct object *object, const struct executor *executor, struct pool *pool);

uint64_t executor_size(const struct executor_config *config);
uint64_t pool_size(const struct pool_config *config);

/* A pool for the length of one call. */
struct pinned_pool {
    struct pool pool;
    struct object object;
};

/* SHOAL_ERR_NOT_FOUND, with no message, if it has been deleted. */
int pool_pin(const struct executor *executor, uint64_t key, struct pinned_pool *pinned);

/* The same for the executor's next pool from entry `*index` on, which it moves past that. */
int pool_pin_next(const struct executor *executor, uint32_t *index, struct pinned_pool *pinned);

static inline struct record *record_at(const struct executor *executor, uint32_t index)
{
    return (struct record *)(executor->records + index * executor->record_size);
}

static inline struct buffer_cell *buffers_of(const struct pool *pool, uint32_t slot)
{
    return pool->buffers + (uint64_t)slot * pool->config.count.buffers;
}
