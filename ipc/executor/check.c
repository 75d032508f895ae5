/* The invariants of executors and pools. Each is read in the order that makes it hold while they
 * run. */
#include "ipc/executor/executor.h"
#include "ipc/executor/flow.h"

static void check_tokens(const struct executor *executor, token *tokens, uint32_t count,
                         const char *what, struct checker *checker)
{
    for (uint32_t index = 0; index < count; index++) {
        run_ref run = atomic_load(&tokens[index]);
        uint64_t state = 0;

        if (!run)
            continue;
        if (run_index(run) < executor->record_count)
            state = atomic_load(&record_of(executor, run)->state);
        if ((generation_in(state) != run_generation(run) || state_phase(state) == RUN_FREE ||
             state_phase(state) == RUN_DONE) &&
            atomic_load(&tokens[index]) == run)
            check_fail(checker, run, "executor '%s': %s %u is kept for a run that is over",
                       executor->object->name, what, index);
    }
}

static bool has_token(token *tokens, uint32_t count, const _Atomic uint32_t *which, run_ref run)
{
    uint32_t index = atomic_load(which);

    return index < count && atomic_load(&tokens[index]) == run;
}

static const char *record_fault(const struct executor *executor, run_ref run, uint64_t state)
{
    const struct record *record = record_of(executor, run);
    const shoal_domain *domain = executor->object->domain;
    shoal_peer owner = (shoal_peer)atomic_load(&record->owner);
    enum phase phase = state_phase(state);

    if (phase >= RUN_PHASES)
        return "is in no known phase";
    if (state_actor(state) && !peer_registered(domain, state_actor(state)))
        return "is in the hands of a peer that is gone";
    if (phase == RUN_FREE || phase == RUN_FILLING || phase == RUN_REAPING)
        return NULL;
    if (owner && !peer_registered(domain, owner))
        return "belongs to a peer that is gone";
    if (generation_in(atomic_load(&record->error)) != run_generation(run))
        return "has another run's error";
    if (phase == RUN_QUEUED &&
        !has_token(executor->places, executor->config.max_queued, &record->place, run))
        return "is queued without a place";
    if (phase == RUN_ACTIVE &&
        !has_token(executor->seats, executor->config.max_active, &record->seat, run))
        return "is active without a seat";
    return NULL;
}

void executor_check(const struct object *object, struct checker *checker)
{
    struct executor executor;

    if (!executor_view(object, &executor)) {
        check_fail(checker, object->size, "executor '%s' is too small for its limits",
                   object->name);
        return;
    }
    check_tokens(&executor, executor.seats, executor.config.max_active, "seat", checker);
    check_tokens(&executor, executor.places, executor.config.max_queued, "place", checker);
    for (uint32_t index = 0; index < executor.config.max_workers; index++) {
        shoal_peer peer = atomic_load(&executor.members[index].peer) & PEER_MASK;

        if (peer && !peer_registered(object->domain, peer))
            check_fail(checker, peer, "executor '%s': worker %u is a peer that is gone",
                       object->name, index);
    }
    for (uint32_t index = 0; index < executor.record_count; index++) {
        const struct record *record = record_at(&executor, index);
        uint64_t state = atomic_load(&record->state);
        const char *fault = record_fault(&executor, run_in(index, state), state);

        if (fault && atomic_load(&record->state) == state)
            check_fail(checker, state, "executor '%s': record %u %s", object->name, index, fault);
    }
}

static const char *node_fault(const struct pool *pool, _Atomic uint64_t *words, uint32_t node,
                              uint64_t word, uint32_t last_epoch, bool in_use)
{
    struct list parents = pool->plan.nodes[node].parents;
    uint32_t epoch = (last_epoch + 1) & LIFE_MASK, finished;

    if (word == node_word(last_epoch, 0, NODE_DONE))
        return NULL;
    if (!in_use || generation_in(word) != epoch)
        return "is of no run";
    if (node_state(word) == NODE_RUNNING &&
        !peer_registered(pool->object->domain, node_value(word)))
        return "is run by a peer that is gone";
    finished = node_state(word) == NODE_WAITING ? node_value(word) : parents.count;
    if (finished > parents.count ||
        (uint64_t)parents.first + parents.count > pool->plan.count.links)
        return "has lost count of its parents";
    parents.count = finished;
    for_each_in(pool->plan.links, parents, link) {
        uint32_t parent = *link;
        uint64_t above = parent < node ? atomic_load(&words[parent]) : 0;

        /* The parent may still be RUNNING in the middle of flow_step(). */
        if (above != node_word(epoch, 0, NODE_DONE) &&
            (node_state(above) != NODE_RUNNING || node_state(word) != NODE_RUNNING ||
             node_value(above) != node_value(word)))
            return "has not waited for a parent";
    }
    return NULL;
}

static void check_slot(const struct pool *pool, uint32_t slot, struct checker *checker)
{
    _Atomic uint64_t *words = words_of(pool, slot), *sink = &words[plan_sink(&pool->plan)];
    run_ref run = atomic_load(&pool->slots[slot]);
    uint64_t end = atomic_load(sink);
    uint32_t last_epoch = (generation_in(end) - (node_state(end) != NODE_DONE)) & LIFE_MASK;

    for (uint32_t node = 0; node <= pool->plan.count.nodes; node++) {
        uint64_t word = atomic_load(&words[node]);
        const char *fault = node_fault(pool, words, node, word, last_epoch, run);

        if (fault && atomic_load(sink) == end && atomic_load(&pool->slots[slot]) == run) {
            check_fail(checker, word, "pool '%s': node %u of slot %u %s", pool->object->name, node,
                       slot, fault);
            return;
        }
    }
}

void pool_check(const struct object *object, struct checker *checker)
{
    struct pool pool;

    if (!pool_view(object, NULL, &pool)) {
        check_fail(checker, object->size, "pool '%s' is too small for its graph", object->name);
        return;
    }
    for (uint32_t slot = 0; slot < pool.config.slots; slot++)
        check_slot(&pool, slot, checker);
    for (uint32_t trade = 0; trade < pool.plan.count.trades; trade++) {
        uint64_t head = atomic_load(&pool.queues[trade].head);
        uint64_t tail = atomic_load(&pool.queues[trade].tail);

        /* The head can pass a hint whose pusher has not yet moved the tail. */
        if (head > tail + 1 ||
            tail > atomic_load(&pool.queues[trade].head) + pool.plan.trades[trade].cell_mask + 1)
            check_fail(checker, head, "pool '%s': queue %u has its ends out of step", object->name,
                       trade);
    }
}
