/* The life of a run's record, and admission; run.c has the protocol. */
#pragma once

#include "ipc/executor/ready.h"

enum phase {
    RUN_FREE,
    RUN_FILLING, /* by its actor, as are the others that end in -ING */
    RUN_QUEUED,
    RUN_STARTING,
    RUN_ACTIVE,
    RUN_ENDING,
    RUN_DONE,
    RUN_REAPING,
    RUN_PHASES,
};

enum cause {
    CAUSE_NONE,
    CAUSE_SUCCESS, /* seals the word against a late cancellation */
    CAUSE_NODE,    /* the record has the reason */
    CAUSE_WORKER_DIED,
    CAUSE_UNSERVED,
    CAUSE_CANCELLED,
    CAUSE_DEADLINE,
    CAUSE_SHUTDOWN,
    CAUSE_POOL_DELETED,
};

#define GENERATION_SHIFT (64 - LIFE_BITS)

HOT_INLINE uint32_t generation_in(uint64_t state_or_error)
{
    return (uint32_t)(state_or_error >> GENERATION_SHIFT);
}

HOT_INLINE uint32_t run_generation(run_ref run)
{
    return (uint32_t)(run >> 32);
}

HOT_INLINE uint32_t run_index(run_ref run)
{
    return (uint32_t)run - 1;
}

HOT_INLINE run_ref run_in(uint32_t index, uint64_t state)
{
    return (uint64_t)generation_in(state) << 32 | (index + 1);
}

HOT_INLINE struct record *record_of(const struct executor *executor, run_ref run)
{
    return record_at(executor, run_index(run));
}

HOT_INLINE uint64_t run_state(run_ref run, shoal_peer actor, enum phase phase)
{
    return (uint64_t)run_generation(run) << GENERATION_SHIFT | (uint64_t)actor << 4 | phase;
}

HOT_INLINE enum phase state_phase(uint64_t state)
{
    return (enum phase)(state & 15);
}

HOT_INLINE shoal_peer state_actor(uint64_t state)
{
    return (shoal_peer)(state >> 4);
}

HOT_INLINE uint64_t owner_word(run_ref run, shoal_peer submitter)
{
    return (uint64_t)run_generation(run) << 32 | submitter;
}

/* The error word of a run to which nothing has happened. */
HOT_INLINE uint64_t no_error(run_ref run)
{
    return (uint64_t)run_generation(run) << GENERATION_SHIFT;
}

HOT_INLINE enum cause error_cause(uint64_t error)
{
    return (enum cause)(error >> 32 & 15);
}

HOT_INLINE int error_status(uint64_t error)
{
    return -(int)(error >> NODE_BITS & 255);
}

/* Also true once it has ended, however. */
HOT_INLINE bool run_has_failed(const struct record *record, run_ref run)
{
    return atomic_load(&record->error) != no_error(run);
}

HOT_INLINE bool run_is_done(const struct executor *executor, run_ref run)
{
    return atomic_load(&record_of(executor, run)->state) == run_state(run, 0, RUN_DONE);
}

/* Sets the run's error, if it is the first. `node` may be NONE. Follow it with run_settle(). */
bool run_fail(const struct executor *executor, run_ref run, enum cause cause, int status,
              uint32_t node);

/* run_fail() if its deadline has passed. */
bool run_expire(const struct executor *executor, run_ref run, uint32_t node);

/* Gives the caller a record to fill, looking from `start` on. 0 if none is free. */
run_ref run_claim(const struct executor *executor, uint32_t start);

/* Starts or queues a filled record. False, with the record still the caller's, if there is no room.
 */
bool run_launch(const struct pool *pool, run_ref run);

/* Ends an active run whose nodes are all done. Follow it with runs_admit(). */
void run_end(const struct executor *executor, const struct pool *pool, run_ref run);

/* Takes a run that has failed, been given up or lost its workers as far as it can go. */
void run_settle(const struct pool *pool, run_ref run);

/* The same for every run whose pool there is room to pin. */
void runs_settle(const struct executor *executor);

/* Cancels the run of `submitter`, and leaves it to whoever ends it. */
void run_give_up(const struct pool *pool, run_ref run, shoal_peer submitter);

/* Frees a record that is the caller's to fill, collect or reap. */
void run_free(const struct executor *executor, run_ref run);

/* Starts the queued runs that there is room for. */
void runs_admit(const struct executor *executor);

/* Whether any is between submission and its end: of one pool, or with a key of 0, of any. */
bool runs_are_under_way(const struct executor *executor, uint64_t pool_key);

/* Fails, having done the rest, if there is no room to pin the pool of some run. */
int runs_recover(const struct executor *executor, shoal_peer dead);
