/*
 * The nodes of an active run.
 *
 * Layout: a word for each node of the slot, the sink included. It carries the slot's epoch, which
 * each run raises by one, so nothing is reset between runs: a word of the epoch before is a node
 * that waits, and a peer that was stopped in an earlier run can change no word.
 *
 *     (DONE, last epoch) -> WAITING -> READY <-> RUNNING (by P) -> DONE
 *
 * A count of finished parents cannot survive a kill. So a node is ready when its parents' words say
 * DONE, which anyone can work out at any time, and WAITING only remembers how far that has been
 * checked. Claiming commits with the swap to RUNNING, and finishing with the store of DONE.
 *
 * Nobody else can touch a node while its only parent is running. So a worker takes such a child
 * with a plain store, before it stores DONE for the parent; that first store is then the commit.
 *
 * Invariants: a node is past WAITING only if its parents have finished. The run ends when the sink
 * is DONE, and so when every node is. After an error, nodes go from READY to DONE without running.
 *
 * A death leaves a node RUNNING, which is retried or fails the run; or children not yet released,
 * or ready and in no queue. flow_mend() finds them all from the words.
 */
#include "ipc/executor/flow.h"

#include "ipc/executor/roster.h"

static shoal_peer self_in(const struct flow *flow)
{
    return flow->pool->object->domain->self;
}

HOT_INLINE void hint(const struct pool *pool, uint32_t slot, uint32_t node)
{
    ready_push(ready_of(pool, pool->plan.nodes[node].trade), slot, node);
}

/* True if this call has found all the node's parents done, and has set its word to `to`. */
HOT_INLINE bool release(const struct flow *flow, uint32_t node, uint64_t to)
{
    const struct plan *plan = &flow->pool->plan;
    struct list parents = plan->nodes[node].parents;

    for (;;) {
        uint64_t word = atomic_load(&flow->words[node]);
        uint32_t known = node_value(word), done = known;

        if (word != node_word((flow->epoch - 1) & LIFE_MASK, 0, NODE_DONE) &&
            word != node_word(flow->epoch, known, NODE_WAITING))
            return false;
        while (done < parents.count && flow_is_past(flow, plan->links[parents.first + done]))
            done++;
        if (done == parents.count) {
            if (cas64(&flow->words[node], word, to))
                return true;
        } else if (done == known ||
                   cas64(&flow->words[node], word, node_word(flow->epoch, done, NODE_WAITING))) {
            return false;
        }
    }
}

static void release_sink(const struct flow *flow)
{
    uint32_t sink = plan_sink(&flow->pool->plan);

    if (release(flow, sink, node_word(flow->epoch, 0, NODE_DONE)) || flow_is_past(flow, sink))
        run_end(flow->pool->executor, flow->pool, flow->run);
}

/* Keeps the first child that `can_run`, unless one is `kept` already. Returns the one that is. */
HOT_INLINE uint32_t release_children(const struct flow *flow, uint32_t node, const bool *can_run,
                                     uint32_t kept)
{
    const struct plan *plan = &flow->pool->plan;

    for_each_in(plan->links, plan->nodes[node].children, child) {
        if (*child == plan_sink(plan))
            release_sink(flow);
        else if (kept == NONE && can_run && can_run[plan->nodes[*child].trade])
            kept = release(flow, *child, node_word(flow->epoch, self_in(flow), NODE_RUNNING))
                       ? *child
                       : NONE;
        else if (release(flow, *child, node_word(flow->epoch, 0, NODE_READY)))
            hint(flow->pool, flow->slot, *child);
    }
    return kept;
}

/* Whoever sets the error mends afterwards, and whoever readies a node looks at the error after. */
static void mend_if_failed(const struct flow *flow)
{
    uint64_t error = atomic_load(&flow->record->error);

    if (unlikely(generation_in(error) == run_generation(flow->run) && error_status(error)))
        flow_mend(flow, 0);
}

void flow_start(const struct flow *flow)
{
    const struct pool *pool = flow->pool;

    if (unlikely(run_has_failed(flow->record, flow->run) ||
                 (!pool->config.wait_for_workers && pool_unserved_node(pool) != NONE))) {
        flow_mend(flow, 0);
        return;
    }
    release_children(flow, plan_root(&pool->plan), NULL, NONE);
    mend_if_failed(flow);
}

static COLD void make_good_misses(const struct pool *pool, uint32_t trade)
{
    struct queue *queue = &pool->queues[trade];
    uint64_t made_good = atomic_load(&queue->made_good), missed = atomic_load(&queue->missed);

    for (uint32_t slot = 0; slot < pool->config.slots; slot++) {
        if (!atomic_load(&pool->slots[slot]))
            continue;
        for (uint32_t node = pool->plan.trades[trade].first_node; node < pool->plan.count.nodes;
             node++)
            if (pool->plan.nodes[node].trade == trade &&
                node_state(atomic_load(&words_of(pool, slot)[node])) == NODE_READY)
                hint(pool, slot, node);
    }
    cas64(&queue->made_good, made_good, missed);
}

HOT_INLINE bool has_misses(const struct queue *queue)
{
    return unlikely(atomic_load(&queue->missed) != atomic_load(&queue->made_good));
}

uint32_t flow_claim(const struct pool *pool, uint32_t trade, struct flow *flow)
{
    struct ready ready = ready_of(pool, trade);

    for (;;) {
        uint64_t position, cell, word;
        _Atomic uint64_t *at;
        bool claimed;

        if (!ready_peek(ready, &position, &cell)) {
            if (!has_misses(ready.queue))
                return NONE;
            make_good_misses(pool, trade);
            continue;
        }
        at = &words_of(pool, hint_slot(cell))[cell & NODE_MASK];
        prefetch_for_write(at);
        word = atomic_load(at);
        claimed = node_state(word) == NODE_READY;
        if (claimed &&
            !cas64(at, word, word | node_word(0, pool->object->domain->self, NODE_RUNNING)))
            continue;
        ready_pass(ready, position);
        /* Once a lap as well, for a queue that is never empty. */
        if (!(position & ready.mask) && has_misses(ready.queue))
            make_good_misses(pool, trade);
        if (claimed) {
            *flow = flow_in(pool, atomic_load(&pool->slots[hint_slot(cell)]), hint_slot(cell),
                            generation_in(word));
            return cell & NODE_MASK;
        }
    }
}

uint32_t flow_finish(const struct flow *flow, uint32_t node, const bool *can_run)
{
    const struct plan *plan = &flow->pool->plan;
    struct list children = plan->nodes[node].children;
    uint32_t kept;

    /* Releases the node's outputs to whoever finds it done. */
    store_release(&flow->words[node], node_word(flow->epoch, 0, NODE_DONE));
    /* Of two parents that finish at once, one must see the other. */
    if (children.count > 1 || plan->nodes[plan->links[children.first]].parents.count > 1)
        fence_full();
    kept = release_children(flow, node, can_run, NONE);
    if (kept == NONE)
        mend_if_failed(flow);
    return kept;
}

/* Whether its worker had got to the first store of flow_step(). */
static bool has_stepped(const struct flow *flow, uint32_t node)
{
    const struct plan *plan = &flow->pool->plan;
    uint32_t child = plan->links[plan->nodes[node].children.first];

    return plan->nodes[child].parents.count == 1 &&
           generation_in(atomic_load(&flow->words[child])) == flow->epoch;
}

void flow_orphan(const struct flow *flow, uint32_t node, shoal_peer peer)
{
    const struct executor *executor = flow->pool->executor;
    uint64_t word = atomic_load(&flow->words[node]), to = node_word(flow->epoch, 0, NODE_DONE);

    if ((word & ~ATTEMPT_FIELD) != node_word(flow->epoch, peer, NODE_RUNNING))
        return;
    if (has_stepped(flow, node)) {
        cas64(&flow->words[node], word, to);
    } else if (flow->pool->plan.nodes[node].idempotent &&
               node_attempt(word) + 1 < SHOAL_MAX_ATTEMPTS) {
        to = ((word & ATTEMPT_FIELD) + ONE_ATTEMPT) | node_word(flow->epoch, 0, NODE_READY);
        if (cas64(&flow->words[node], word, to)) {
            hint(flow->pool, flow->slot, node);
            atomic_fetch_add(&executor->header->retries, 1);
        }
    } else {
        run_fail(executor, flow->run, CAUSE_WORKER_DIED, SHOAL_ERR_PEER_DIED, node);
        cas64(&flow->words[node], word, to);
    }
}

static void fail_if_unserved(const struct flow *flow, bool after_death)
{
    const struct pool *pool = flow->pool;

    if (pool->config.wait_for_workers || pool_unserved_node(pool) == NONE)
        return;
    for (uint32_t node = 0; node < pool->plan.count.nodes; node++) {
        /* In this order, or a node that its worker ran before leaving would count. */
        if (!trade_is_served(pool, pool->plan.nodes[node].trade)) {
            uint64_t word = atomic_load(&flow->words[node]);

            if (generation_in(word) == flow->epoch &&
                (node_state(word) == NODE_DONE || node_state(word) == NODE_RUNNING))
                continue;
            run_fail(pool->executor, flow->run, CAUSE_UNSERVED,
                     after_death ? SHOAL_ERR_PEER_DIED : SHOAL_ERR_NOT_FOUND, node);
            return;
        }
    }
}

/* In topological order, so one pass takes a failed run as far as its running nodes allow. */
static void sweep(const struct flow *flow, bool failed, bool hint_again)
{
    uint64_t done = node_word(flow->epoch, 0, NODE_DONE);
    uint64_t ready = node_word(flow->epoch, 0, NODE_READY);

    for (uint32_t node = 0; node < flow->pool->plan.count.nodes; node++) {
        bool released = release(flow, node, failed ? done : ready);
        uint64_t word = atomic_load(&flow->words[node]);

        if ((word & ~ATTEMPT_FIELD) != ready)
            continue;
        if (failed)
            cas64(&flow->words[node], word, done);
        else if (released || hint_again)
            hint(flow->pool, flow->slot, node);
    }
    release_sink(flow);
}

void flow_mend(const struct flow *flow, shoal_peer dead)
{
    for (uint32_t node = 0; dead && node < flow->pool->plan.count.nodes; node++)
        flow_orphan(flow, node, dead);
    fail_if_unserved(flow, dead && dead != self_in(flow));
    if (!run_has_failed(flow->record, flow->run))
        sweep(flow, false, dead);
    if (run_has_failed(flow->record, flow->run))
        sweep(flow, true, false);
}
