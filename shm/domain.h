/* One process's attachment to a domain. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "shm/layout.h"

struct checker;

/* What the layers above do for a domain. They hand this down at open. */
struct domain_services {
    uint64_t (*fingerprint)(void);
    uint64_t (*area_size)(uint64_t capacity);
    /* Sets up the process's own state, and reserves the fixed part of a new area. */
    int (*attach)(shoal_domain *domain, bool creating);
    void (*detach)(shoal_domain *domain);
    /* The user closes the domain's own handle, which still works. */
    void (*closing)(shoal_domain *domain);
    /* The last handle is closed. Calls domain_ref() for whatever else keeps the process a peer. */
    void (*linger)(shoal_domain *domain);
    /* Returns what `peer` held. May run many times, also at once. Nonzero: come back later. */
    int (*recover)(shoal_domain *domain, shoal_peer peer);
    /* Work that someone had to leave undone. Waiters call it now and then. */
    void (*tend)(shoal_domain *domain);
    void (*check)(shoal_domain *domain, struct checker *checker);
    void (*stat)(shoal_domain *domain, shoal_domain_stats *stats);
};

struct shoal_domain {
    /* Unique in the process, with `index` in the low bits; 0 unless the process is a peer. */
    alignas(CACHE_LINE) _Atomic uint64_t serial;
    shoal_peer self;
    uint32_t index;
    bool in_use;
    bool forked;
    bool observer;
    _Atomic bool closed;    /* by the user; other handles may remain */
    _Atomic bool lingering; /* no handle remains, and `refs` counts tensors */
    struct segment *segment;
    const struct domain_services *services;
    uint64_t size;
    uint64_t capacity;
    uint64_t warm_bytes; /* as the options gave it */
    uint64_t timeout;
    char *name;

    _Atomic uint64_t refs;
    int fd; /* of the segment; carries no lock */
    uint64_t device, inode;
    void *lifeline; /* the mapping that keeps this peer's lock */

    bool file_backed;
    char *path;      /* of the name file, or of the segment if that is a file */
    void *name_lock; /* the mapping that keeps the shared lock on it */
    uint64_t name_inode;
    _Atomic uint64_t last_chores;
};

/* Static, so that a stale tensor handle finds a wrong serial instead of freed memory. */
extern shoal_domain domain_table[SHOAL_MAX_DOMAINS];

int domain_open(const char *name, const shoal_domain_options *given,
                const struct domain_services *services, shoal_domain **opened);

/* Dropping the last reference leaves the domain. */
void domain_ref(shoal_domain *domain, uint64_t count);
void domain_unref(shoal_domain *domain);

/* Says why a handle cannot be used. */
COLD int domain_refuse(const shoal_domain *domain);

/* The first step of each public call that needs the caller to be a peer. */
HOT_INLINE int domain_enter(const shoal_domain *domain)
{
    if (unlikely(!domain || !load_relaxed(&domain->serial) || load_relaxed(&domain->closed)))
        return error_negative(domain_refuse(domain));
    return 0;
}

/* The same for calls that observers may make too. */
static inline int domain_enter_to_read(const shoal_domain *domain)
{
    return domain && domain->observer && !domain->forked ? 0 : domain_enter(domain);
}

static inline void *domain_at(const shoal_domain *domain, uint64_t offset)
{
    return (uint8_t *)domain->segment + offset;
}

/* What waiters do for everyone: look for deaths, and put a deleted name file back. Rate-limited. */
void domain_tend(shoal_domain *domain, uint64_t now);
