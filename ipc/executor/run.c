/*
 * Records and admission.
 *
 *     FREE -> FILLING -> QUEUED <-> STARTING -> ACTIVE -> ENDING -> DONE -> (REAPING) -> FREE
 *                |          +---------------------^--------^
 *                +--------------------------------+
 *
 * Whatever takes several steps is done in a phase that names its actor, who alone may then touch
 * the record. So a stopped actor holds up that run only, and a rescuer swaps itself in for a dead
 * one. A submission commits when it leaves FILLING, and a run ends when it turns DONE.
 *
 * Invariants: a token names a run that is neither FREE nor DONE, and the record says which token,
 * having said so before it tried for it. An ACTIVE run has a seat and a slot, and a QUEUED one has
 * a place. The first error stays, as its word changes once in a generation.
 *
 * A death leaves:
 *   - FILLING or REAPING: the rescuer frees the record and its tokens.
 *   - STARTING: the rescuer gives back the seat and the slot, and the run is queued again.
 *   - ENDING: the rescuer ends it, from the beginning.
 *   - a run that it owned: that is cancelled, and reaped by whoever ends it.
 *   - a step that was to follow another, such as admitting the next run. Recovery takes them all.
 */
#include "ipc/executor/run.h"

#include "ipc/executor/flow.h"
#include "shm/base/clock.h"

static shoal_peer self_of(const struct executor *executor)
{
    return executor->object->domain->self;
}

static uint32_t find_free(token *tokens, uint32_t count)
{
    uint32_t index = 0;

    while (index < count && atomic_load(&tokens[index]))
        index++;
    return index;
}

/* The lowest, so that the same few slots stay warm. */
static bool token_take(token *tokens, uint32_t count, run_ref run, _Atomic uint32_t *which)
{
    for (uint32_t index; (index = find_free(tokens, count)) < count;) {
        store_relaxed(which, index);
        if (cas64(&tokens[index], 0, run))
            return true;
    }
    return false;
}

static void token_drop(token *tokens, uint32_t count, run_ref run, _Atomic uint32_t *which)
{
    uint32_t index = load_relaxed(which);

    if (index < count && atomic_load(&tokens[index]) == run)
        cas64(&tokens[index], run, 0);
}

static bool has_seat(const struct executor *executor)
{
    return find_free(executor->seats, executor->config.max_active) < executor->config.max_active;
}

static bool has_slot(const struct pool *pool)
{
    return find_free(pool->slots, pool->config.slots) < pool->config.slots;
}

/* `pool` is NULL if it has been deleted. */
static void leave_seat(const struct executor *executor, const struct pool *pool, run_ref run)
{
    struct record *record = record_of(executor, run);

    if (pool)
        token_drop(pool->slots, pool->config.slots, run, &record->slot);
    token_drop(executor->seats, executor->config.max_active, run, &record->seat);
}

static void leave_place(const struct executor *executor, run_ref run)
{
    token_drop(executor->places, executor->config.max_queued, run,
               &record_of(executor, run)->place);
}

static void announce_room(const struct executor *executor)
{
    event_signal(&executor->header->room);
    if (unlikely(atomic_load(&executor->header->closed)))
        event_wake(&executor->header->news);
}

bool run_fail(const struct executor *executor, run_ref run, enum cause cause, int status,
              uint32_t node)
{
    return cas64(&record_of(executor, run)->error, no_error(run),
                 no_error(run) | (uint64_t)cause << 32 | (uint64_t)-status << NODE_BITS |
                     (node & NODE_MASK));
}

bool run_expire(const struct executor *executor, run_ref run, uint32_t node)
{
    uint64_t deadline = load_relaxed(&record_of(executor, run)->deadline);

    return deadline && clock_now() >= deadline &&
           run_fail(executor, run, CAUSE_DEADLINE, SHOAL_ERR_DEADLINE, node);
}

run_ref run_claim(const struct executor *executor, uint32_t start)
{
    for (uint32_t step = 0; step < executor->record_count; step++) {
        uint32_t index = (start + step) % executor->record_count;
        struct record *record = record_at(executor, index);
        uint64_t state = atomic_load(&record->state);
        run_ref run = run_in(index, state + (UINT64_C(1) << GENERATION_SHIFT));

        if (state_phase(state) != RUN_FREE ||
            !cas64(&record->state, state, run_state(run, self_of(executor), RUN_FILLING)))
            continue;
        store_relaxed(&record->error, no_error(run));
        store_relaxed(&record->owner, owner_word(run, self_of(executor)));
        return run;
    }
    return 0;
}

void run_free(const struct executor *executor, run_ref run)
{
    struct record *record = record_of(executor, run);

    for (uint32_t i = load_relaxed(&record->binding_count); i--;) {
        hold_ref made = load_relaxed(&record->bindings[i].made);

        if (ref_number(made))
            hold_discard(executor->object->heap, made);
    }
    store_relaxed(&record->pool, 0);
    atomic_store(&record->state, run_state(run, 0, RUN_FREE));
    announce_room(executor);
}

/* Makes the caller the actor of a record that is still in `state`. */
static bool take_over(const struct executor *executor, run_ref run, uint64_t state,
                      enum phase phase)
{
    return cas64(&record_of(executor, run)->state, state, run_state(run, self_of(executor), phase));
}

/* The ender stores DONE and then looks at the owner; one who gives up does the reverse. */
static void reap_if_given_up(const struct executor *executor, run_ref run)
{
    if (atomic_load(&record_of(executor, run)->owner) == owner_word(run, 0) &&
        take_over(executor, run, run_state(run, 0, RUN_DONE), RUN_REAPING))
        run_free(executor, run);
}

static void finish_ending(const struct executor *executor, const struct pool *pool, run_ref run)
{
    struct record *record = record_of(executor, run);
    uint32_t slot = load_relaxed(&record->slot);

    if (pool && slot < pool->config.slots && atomic_load(&pool->slots[slot]) == run)
        for (uint32_t i = 0; i < pool->plan.count.passing_buffers; i++) {
            hold_ref hold = load_relaxed(&buffers_of(pool, slot)[i].hold);

            if (hold)
                hold_discard(executor->object->heap, hold);
        }
    run_fail(executor, run, CAUSE_SUCCESS, 0, NONE);
    if (error_status(atomic_load(&record->error)))
        atomic_fetch_add(&executor->header->failed, 1);
    store_relaxed(&record->end_order, atomic_fetch_add(&executor->header->done, 1));
    leave_seat(executor, pool, run);
    leave_place(executor, run);
    atomic_store(&record->state, run_state(run, 0, RUN_DONE));
    event_signal(&record->ended);
    announce_room(executor);
    reap_if_given_up(executor, run);
}

void run_end(const struct executor *executor, const struct pool *pool, run_ref run)
{
    if (take_over(executor, run, run_state(run, 0, RUN_ACTIVE), RUN_ENDING))
        finish_ending(executor, pool, run);
}

static void end_if_queued(const struct executor *executor, run_ref run)
{
    if (take_over(executor, run, run_state(run, 0, RUN_QUEUED), RUN_ENDING))
        finish_ending(executor, NULL, run);
}

/* For the record's actor. One that fails must call runs_admit(), having perhaps been in the way. */
static bool start(const struct pool *pool, run_ref run)
{
    const struct executor *executor = pool->executor;
    struct record *record = record_of(executor, run);
    struct flow flow;

    if (!has_slot(pool) ||
        !token_take(executor->seats, executor->config.max_active, run, &record->seat) ||
        !token_take(pool->slots, pool->config.slots, run, &record->slot)) {
        leave_seat(executor, pool, run);
        return false;
    }
    flow = flow_begin(pool, run, load_relaxed(&record->slot));
    store_relaxed(&record->epoch, flow.epoch);
    run_expire(executor, run, NONE);
    atomic_store(&record->state, run_state(run, 0, RUN_ACTIVE));
    leave_place(executor, run);
    flow_start(&flow);
    return true;
}

static bool queue_is_empty(const struct executor *executor)
{
    return atomic_load(&executor->header->enqueued) == atomic_load(&executor->header->drained);
}

static void enqueue(const struct executor *executor, run_ref run)
{
    atomic_store(&record_of(executor, run)->state, run_state(run, 0, RUN_QUEUED));
    atomic_fetch_add(&executor->header->enqueued, 1);
}

bool run_launch(const struct pool *pool, run_ref run)
{
    const struct executor *executor = pool->executor;
    bool launched = queue_is_empty(executor) && start(pool, run);

    if (!launched) {
        runs_admit(executor);
        launched = token_take(executor->places, executor->config.max_queued, run,
                              &record_of(executor, run)->place);
        if (launched)
            enqueue(executor, run);
        else /* those in the queue may all be waiting for other pools */
            launched = start(pool, run);
    }
    runs_admit(executor);
    return launched;
}

/* The best of the queued runs so far, whose pool is pinned. */
struct choice {
    run_ref run;
    int64_t rank;
    uint64_t id;
    uint64_t full_pool; /* the last that was found to have no slot */
    struct pinned_pool pools[2], *pinned;
};

static void consider(const struct executor *executor, run_ref run, struct choice *best)
{
    const struct record *record = record_of(executor, run);
    struct pinned_pool *spare = &best->pools[best->pinned == best->pools];
    uint64_t key = load_relaxed(&record->pool), id = load_relaxed(&record->id);
    int64_t rank = load_relaxed(&record->rank);
    int rc;

    if (key == best->full_pool ||
        (best->run && (rank > best->rank || (rank == best->rank && id > best->id))))
        return;
    if (!best->pinned || object_key(&best->pinned->object) != key) {
        if ((rc = pool_pin(executor, key, spare)) == SHOAL_ERR_NOT_FOUND) {
            run_fail(executor, run, CAUSE_POOL_DELETED, rc, NONE);
            end_if_queued(executor, run);
        }
        if (rc)
            return;
        if (!has_slot(&spare->pool)) {
            best->full_pool = key;
            object_unpin(&spare->object);
            return;
        }
        if (best->pinned)
            object_unpin(&best->pinned->object);
        best->pinned = spare;
    }
    best->run = run;
    best->rank = rank;
    best->id = id;
}

/* Ends the queued runs that have failed on the way. False if no place is taken. */
static bool choose(const struct executor *executor, bool closed, struct choice *best)
{
    bool any = false;

    for (uint32_t place = 0; place < executor->config.max_queued; place++) {
        run_ref run = atomic_load(&executor->places[place]);

        any |= run != 0;
        if (!run || atomic_load(&record_of(executor, run)->state) != run_state(run, 0, RUN_QUEUED))
            continue;
        if (closed)
            run_fail(executor, run, CAUSE_SHUTDOWN, SHOAL_ERR_ABORTED, NONE);
        if (run_has_failed(record_of(executor, run), run))
            end_if_queued(executor, run);
        else
            consider(executor, run, best);
    }
    return any;
}

/* Whoever queues a run and whoever frees a token both come here after it, so one sees the other. */
void runs_admit(const struct executor *executor)
{
    struct executor_header *header = executor->header;

    while (!queue_is_empty(executor)) {
        uint64_t drained = atomic_load(&header->drained), enqueued = atomic_load(&header->enqueued);
        bool closed = atomic_load(&header->closed);
        struct choice best;

        best.run = best.full_pool = 0;
        best.pinned = NULL;
        if (!closed && !has_seat(executor))
            return;
        if (!choose(executor, closed, &best))
            cas64(&header->drained, drained, enqueued);
        if (!best.pinned)
            return;
        if (take_over(executor, best.run, run_state(best.run, 0, RUN_QUEUED), RUN_STARTING) &&
            !start(&best.pinned->pool, best.run)) {
            enqueue(executor, best.run);
            if (run_has_failed(record_of(executor, best.run), best.run))
                end_if_queued(executor, best.run);
        }
        object_unpin(&best.pinned->object);
        event_signal(&header->room);
    }
}

/* Finishes or undoes what `dead` was doing as the actor. */
static void inherit(const struct executor *executor, const struct pool *pool, run_ref run,
                    uint64_t state)
{
    enum phase phase = state_phase(state) == RUN_FILLING ? RUN_REAPING : state_phase(state);

    if (!take_over(executor, run, state, phase))
        return;
    if (phase == RUN_ENDING) {
        finish_ending(executor, pool, run);
        return;
    }
    leave_seat(executor, pool, run);
    if (phase == RUN_STARTING) {
        enqueue(executor, run);
    } else {
        leave_place(executor, run);
        run_free(executor, run);
    }
}

static void mend(const struct executor *executor, const struct pool *pool, run_ref run,
                 shoal_peer dead)
{
    struct record *record = record_of(executor, run);
    uint32_t slot = atomic_load(&record->slot), epoch = atomic_load(&record->epoch);

    /* What was read counts only if the run has been active all along. */
    if (atomic_load(&record->state) != run_state(run, 0, RUN_ACTIVE))
        return;
    leave_place(executor, run);
    if (pool) {
        struct flow flow = flow_in(pool, run, slot, epoch);

        flow_mend(&flow, dead);
    } else {
        run_fail(executor, run, CAUSE_POOL_DELETED, SHOAL_ERR_NOT_FOUND, NONE);
        run_end(executor, NULL, run);
    }
}

static bool is_orphaned(uint64_t state, shoal_peer dead)
{
    return dead && state_actor(state) == dead;
}

/* `state` was read before the pool was found, which is NULL if deleted. `dead` may be 0. */
static void settle(const struct executor *executor, const struct pool *pool, run_ref run,
                   uint64_t state, shoal_peer dead)
{
    if (is_orphaned(state, dead))
        inherit(executor, pool, run, state);
    else if (state == run_state(run, 0, RUN_ACTIVE))
        mend(executor, pool, run, dead);
    if (run_has_failed(record_of(executor, run), run))
        end_if_queued(executor, run);
    reap_if_given_up(executor, run);
}

void run_settle(const struct pool *pool, run_ref run)
{
    const struct executor *executor = pool->executor;
    uint64_t state = atomic_load(&record_of(executor, run)->state);

    settle(executor, object_is_deleted(pool->object) ? NULL : pool, run, state, 0);
    runs_admit(executor);
}

static int pin_and_settle(const struct executor *executor, run_ref run, shoal_peer dead)
{
    struct record *record = record_of(executor, run);
    uint64_t state = atomic_load(&record->state);
    struct pinned_pool pinned;
    int rc = SHOAL_ERR_NOT_FOUND;

    if (generation_in(state) != run_generation(run))
        return 0;
    if (is_orphaned(state, dead) || state_phase(state) == RUN_ACTIVE)
        rc = pool_pin(executor, atomic_load(&record->pool), &pinned);
    if (rc && rc != SHOAL_ERR_NOT_FOUND)
        return rc;
    settle(executor, rc ? NULL : &pinned.pool, run, state, dead);
    if (!rc)
        object_unpin(&pinned.object);
    return 0;
}

static void disown(const struct executor *executor, run_ref run, shoal_peer submitter)
{
    run_fail(executor, run, CAUSE_CANCELLED, SHOAL_CANCELLED, NONE);
    cas64(&record_of(executor, run)->owner, owner_word(run, submitter), owner_word(run, 0));
}

void run_give_up(const struct pool *pool, run_ref run, shoal_peer submitter)
{
    disown(pool->executor, run, submitter);
    run_settle(pool, run);
}

static int settle_all(const struct executor *executor, shoal_peer dead)
{
    int result = 0;

    for (uint32_t index = 0; index < executor->record_count; index++) {
        struct record *record = record_at(executor, index);
        uint64_t state = atomic_load(&record->state);
        run_ref run = run_in(index, state);
        int rc;

        if (state_phase(state) == RUN_FREE)
            continue;
        if (dead && atomic_load(&record->owner) == owner_word(run, dead))
            disown(executor, run, dead);
        if ((rc = pin_and_settle(executor, run, dead)))
            result = rc;
        event_signal(&record->ended);
    }
    return result;
}

void runs_settle(const struct executor *executor)
{
    settle_all(executor, 0);
    runs_admit(executor);
}

int runs_recover(const struct executor *executor, shoal_peer dead)
{
    int rc = settle_all(executor, dead);

    atomic_fetch_add(&executor->header->enqueued, 1);
    runs_admit(executor);
    announce_room(executor);
    return rc;
}

bool runs_are_under_way(const struct executor *executor, uint64_t pool_key)
{
    for (uint32_t index = 0; index < executor->record_count; index++) {
        const struct record *record = record_at(executor, index);
        enum phase phase = state_phase(atomic_load(&record->state));

        if (phase != RUN_FREE && phase < RUN_DONE &&
            (!pool_key || atomic_load(&record->pool) == pool_key))
            return true;
    }
    return false;
}
