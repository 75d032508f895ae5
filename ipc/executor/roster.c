/*
 * The table of workers. A worker joins by swapping its peer into a vacant member, and commits each
 * function with the store of their count. It leaves, or is recovered, by swapping its peer out.
 *
 * Invariant: the roster's number rises after every change. Whoever removes a worker then looks at
 * each active run, and whoever starts a run looks at the roster after making it active, so one of
 * the two notices a node that nobody can run. Every recovery raises the number, since the dead may
 * not have got that far.
 */
#include "ipc/executor/roster.h"

#include <string.h>

#define for_each_member(executor, member)                \
    for (struct member * (member) = (executor)->members; \
         (member) < (executor)->members + (executor)->config.max_workers; (member)++)

void roster_announce(const struct executor *executor)
{
    atomic_fetch_add(&executor->header->roster, 1);
    event_wake(&executor->header->news);
}

/* A member that is being taken over has its last owner's functions, which must not count. */
#define JOINING (UINT32_C(1) << PEER_BITS)

static struct member *claim_member(const struct executor *executor)
{
    for_each_member(executor, member)
        if (!atomic_load(&member->peer) &&
            cas32(&member->peer, 0, executor->object->domain->self | JOINING))
            return member;
    return NULL;
}

int roster_join(const struct executor *executor, uint64_t id, int place, struct member **joined)
{
    struct member *member = claim_member(executor);

    if (!member) {
        peer_sweep(executor->object->domain);
        if (!(member = claim_member(executor)))
            return fail(
                SHOAL_ERR_LIMIT,
                "executor '%s' has its limit of %u workers; create it with more max_workers",
                executor->object->name, executor->config.max_workers);
    }
    store_relaxed(&member->function_count, 0);
    store_relaxed(&member->id, id);
    store_relaxed(&member->place, place);
    atomic_store(&member->peer, executor->object->domain->self);
    *joined = member;
    return 0;
}

void roster_register(const struct executor *executor, struct member *member, uint64_t hash)
{
    uint32_t count = load_relaxed(&member->function_count);

    store_relaxed(&member->functions[count], hash);
    atomic_store(&member->function_count, count + 1);
    roster_announce(executor);
}

void roster_leave(const struct executor *executor, struct member *member)
{
    atomic_store(&member->peer, 0);
    roster_announce(executor);
}

void roster_recover(const struct executor *executor, shoal_peer dead)
{
    for_each_member(executor, member) {
        uint32_t peer = atomic_load(&member->peer);

        if ((peer & PEER_MASK) == dead)
            cas32(&member->peer, peer, 0);
    }
    roster_announce(executor);
}

void roster_probe(const struct executor *executor)
{
    for_each_member(executor, member) {
        shoal_peer peer = atomic_load(&member->peer) & PEER_MASK;

        if (peer)
            peer_probe(executor->object->domain, peer);
    }
}

bool trade_allows(const struct plan *plan, const struct trade *trade, uint64_t id)
{
    for (uint32_t i = 0; i < trade->workers.count; i += 2)
        if (!memcmp(&plan->links[trade->workers.first + i], &id, sizeof(id)))
            return true;
    return !trade->workers.count;
}

static bool has_trade(const struct member *member, const struct pool *pool, uint32_t number)
{
    const struct trade *trade = &pool->plan.trades[number];
    uint32_t peer = atomic_load(&member->peer);

    if (!peer || (peer & JOINING) || !trade_allows(&pool->plan, trade, load_relaxed(&member->id)))
        return false;
    for (uint32_t i = atomic_load(&member->function_count); i--;)
        if (load_relaxed(&member->functions[i]) == trade->hash)
            return true;
    return false;
}

const struct member *roster_find(const struct pool *pool, uint32_t trade,
                                 const struct member *after)
{
    const struct executor *executor = pool->executor;

    for (const struct member *member = after ? after + 1 : executor->members;
         member < executor->members + executor->config.max_workers; member++)
        if (has_trade(member, pool, trade))
            return member;
    return NULL;
}

bool trade_is_served(const struct pool *pool, uint32_t trade)
{
    _Atomic uint64_t *current = &pool->executor->header->roster,
                     *known = &pool->queues[trade].served;
    uint64_t roster = atomic_load(current), answer = load_relaxed(known);

    /* A search can miss both a worker that joins behind it and one that then leaves ahead of it. */
    while (answer >> 1 != roster) {
        answer = roster << 1 | (roster_find(pool, trade, NULL) != NULL);
        if ((roster = atomic_load(current)) == answer >> 1)
            store_relaxed(known, answer);
    }
    return answer & 1;
}

uint32_t pool_unserved_node(const struct pool *pool)
{
    uint64_t roster = atomic_load(&pool->executor->header->roster);

    if (likely(load_relaxed(&pool->header->served) == roster))
        return NONE;
    for (uint32_t trade = 0; trade < pool->plan.count.trades; trade++)
        if (!trade_is_served(pool, trade))
            return pool->plan.trades[trade].first_node;
    store_relaxed(&pool->header->served, roster);
    return NONE;
}
