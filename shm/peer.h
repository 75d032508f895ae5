/* Who is attached, who has died, and who cleans up. */
#pragma once

#include "shm/domain.h"

/* A shoal_peer is a slot and the low bits of a generation, and leaves two bits of a word spare. */
#define PEER_BITS 30
#define PEER_MASK ((UINT32_C(1) << PEER_BITS) - 1)

static inline uint32_t peer_slot(shoal_peer peer)
{
    return peer % PEER_SLOTS;
}

static inline uint32_t peer_slots_used(const shoal_domain *domain)
{
    return atomic_load(&domain->segment->peers.slots_used);
}

int peer_join(shoal_domain *domain);
COLD int peer_refuse_crowd(const shoal_domain *domain);

/* Gives back what the caller holds. What it cannot, others will, once the lifeline is gone. */
void peer_leave(shoal_domain *domain);

/* The peer in a slot, dead or alive; 0 if there is none. */
shoal_peer peer_in_slot(const shoal_domain *domain, uint32_t slot);

/* Alive, or dead and not yet recovered. No system call. */
static inline bool peer_registered(const shoal_domain *domain, shoal_peer peer)
{
    return peer && peer_in_slot(domain, peer_slot(peer)) == peer;
}

/* Asks the kernel. */
bool peer_alive(const shoal_domain *domain, shoal_peer peer);

/* As peer_alive(), but recovers a peer that it finds dead. Never waits for long. */
bool peer_probe(shoal_domain *domain, shoal_peer peer);

/* Recovers every dead peer. Nonzero if some of that must be tried again later. */
int peer_sweep(shoal_domain *domain);

/* Stops counting at `enough`. */
uint32_t peer_count_alive(const shoal_domain *domain, uint32_t enough);

/* Whether its pid leads, in this process's /proc, to one that has the segment open. */
bool peer_is_visible(const shoal_domain *domain, shoal_peer peer);

/* For messages. The pid is 0 once the slot has been vacated. */
struct culprit peer_describe(const shoal_domain *domain, shoal_peer peer);
