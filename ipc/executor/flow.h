/* How an active run moves through its nodes; flow.c has the protocol. */
#pragma once

#include "ipc/executor/run.h"

enum node_state {
    NODE_DONE,
    NODE_WAITING, /* the word's value is how many of its parents, in order, are known to be done */
    NODE_READY,
    NODE_RUNNING, /* the value is the peer */
};

/* {epoch:28, attempt:3, value:31, state:2} */
#define ATTEMPT_SHIFT 33
#define ONE_ATTEMPT (UINT64_C(1) << ATTEMPT_SHIFT)
#define ATTEMPT_FIELD ((SHOAL_MAX_ATTEMPTS - 1) * ONE_ATTEMPT)

HOT_INLINE uint64_t node_word(uint32_t epoch, uint32_t value, enum node_state state)
{
    return (uint64_t)epoch << GENERATION_SHIFT | (uint64_t)value << 2 | state;
}

HOT_INLINE enum node_state node_state(uint64_t word)
{
    return (enum node_state)(word & 3);
}

HOT_INLINE uint32_t node_value(uint64_t word)
{
    return (uint32_t)(word >> 2) & INT32_MAX;
}

HOT_INLINE uint32_t node_attempt(uint64_t word)
{
    return (uint32_t)((word & ATTEMPT_FIELD) >> ATTEMPT_SHIFT);
}

/* One run in its slot. It stays safe to use after the run has ended, and then changes nothing. */
struct flow {
    const struct pool *pool;
    struct record *record;
    _Atomic uint64_t *words;
    run_ref run;
    uint32_t slot, epoch;
};

HOT_INLINE _Atomic uint64_t *words_of(const struct pool *pool, uint32_t slot)
{
    return pool->words + slot * pool->words_per_slot;
}

HOT_INLINE struct flow flow_in(const struct pool *pool, run_ref run, uint32_t slot, uint32_t epoch)
{
    return (struct flow){pool, record_of(pool->executor, run), words_of(pool, slot), run, slot,
                         epoch};
}

/* For a run that has just taken the slot. */
static inline struct flow flow_begin(const struct pool *pool, run_ref run, uint32_t slot)
{
    uint32_t last = generation_in(atomic_load(&words_of(pool, slot)[plan_sink(&pool->plan)]));

    return flow_in(pool, run, slot, (last + 1) & LIFE_MASK);
}

HOT_INLINE bool flow_is_past(const struct flow *flow, uint32_t node)
{
    return atomic_load(&flow->words[node]) == node_word(flow->epoch, 0, NODE_DONE);
}

/* Releases the nodes that have no parent. Like all that follow, it may end the run. */
void flow_start(const struct flow *flow);

/* Claims the next ready node of a trade. Returns NONE if there is none. */
uint32_t flow_claim(const struct pool *pool, uint32_t trade, struct flow *flow);

/*
 * Finishes the caller's node. `can_run` says for each trade whether the caller would run a child
 * at once, and may be NULL. Returns the child that is now the caller's, or NONE.
 */
uint32_t flow_finish(const struct flow *flow, uint32_t node, const bool *can_run);

/* The same for the usual link of a chain, in two plain stores. NONE if it is not one. */
HOT_INLINE uint32_t flow_step(const struct flow *flow, const struct plan *plan, uint32_t node,
                              const bool *can_run, shoal_peer self)
{
    struct list children = plan->nodes[node].children;
    uint32_t child = plan->links[children.first];

    if (children.count != 1 || plan->nodes[child].parents.count != 1 || child == plan_sink(plan) ||
        !can_run[plan->nodes[child].trade])
        return NONE;
    /* Each releases the node's outputs to whoever next reads that word. */
    store_release(&flow->words[child], node_word(flow->epoch, self, NODE_RUNNING));
    store_release(&flow->words[node], node_word(flow->epoch, 0, NODE_DONE));
    return child;
}

/* Retries a node that `peer` has begun and will not finish, or fails the run. Mend it afterwards.
 */
void flow_orphan(const struct flow *flow, uint32_t node, shoal_peer peer);

/* Does all that is due, whoever was to do it. `dead`, which may be 0, will finish nothing. */
void flow_mend(const struct flow *flow, shoal_peer dead);
