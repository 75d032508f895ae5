/* A lock that survives its holder. */
#pragma once

#include "shm/domain.h"

/* Whom a lock's word names, or 0 if it is free. */
static inline shoal_peer lock_holder(uint64_t word)
{
    return (shoal_peer)word;
}

/* From lock_acquire(): the caller has the lock, and the holder before it died inside. */
#define LOCK_INHERITED 1

/*
 * `what` is a literal that a timeout quotes, such as "the arena's lock". A timeout of 0 leaves the
 * thread's message alone. Not recursive.
 */
int lock_acquire(shoal_domain *domain, struct lock *lock, const char *what, uint64_t timeout);
void lock_release(struct lock *lock);

/*
 * For readers that take no lock: 0 while it is held, and otherwise a value that changes with each
 * acquisition. What was read between two equal, nonzero values is consistent.
 */
uint64_t lock_version(struct lock *lock);
