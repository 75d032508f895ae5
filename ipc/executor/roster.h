/* Which workers there are, and what they can run. */
#pragma once

#include "ipc/executor/layout.h"

int roster_join(const struct executor *executor, uint64_t id, int place, struct member **joined);
void roster_register(const struct executor *executor, struct member *member, uint64_t hash);
void roster_leave(const struct executor *executor, struct member *member);
void roster_recover(const struct executor *executor, shoal_peer dead);

/* Has every worker look at the pools again, and everyone at who serves what. */
void roster_announce(const struct executor *executor);

/* Recovers the workers that have died. */
void roster_probe(const struct executor *executor);

/* Whether a trade allows a worker of this id. */
bool trade_allows(const struct plan *plan, const struct trade *trade, uint64_t id);

/* The next worker that has the trade, or NULL. With `after` NULL, the first. */
const struct member *roster_find(const struct pool *pool, uint32_t trade,
                                 const struct member *after);

/* These remember their answers for as long as the roster stays the same. */
bool trade_is_served(const struct pool *pool, uint32_t trade);
uint32_t pool_unserved_node(const struct pool *pool); /* or NONE */
