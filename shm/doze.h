/* Longer sleeps for a crowd of idle waiters. */
#pragma once

#include "shm/base/clock.h"
#include "shm/sleepers.h"

/* A sleep that is longer than this is a doze. */
#define LONGEST_NAP (100 * MILLISECOND)

/* When an idle waiter should next look: after LONGEST_NAP, or up to `most` in a crowd. */
uint64_t doze_take_turn(shoal_domain *domain, uint64_t now, uint64_t most);

/* If this has changed since before a waiter's last look, it must not doze. */
static inline uint64_t doze_rousings(const shoal_domain *domain)
{
    return atomic_load(&domain->segment->dozes.rousings);
}

/* Before each sleep in a record. `event` is NULL unless the sleep is a doze. */
void doze_note(shoal_domain *domain, const struct sleeper *sleeper, const struct event *event);

/* Has everyone who dozes look now. */
void doze_rouse_all(const shoal_domain *domain);

/* The same for those who may be waiting for `peer`, which can be 0, or on `object`. */
void doze_rouse(const shoal_domain *domain, shoal_peer peer, struct name_id object);
