/*
 * A domain is the shared memory of one job. Each process that opens it is a peer, and its contents
 * last while at least one peer is attached. A peer may be killed at any instruction: whoever
 * notices returns what it held. A peer that is merely stopped is never taken for dead.
 *
 * Peers run as one user and trust each other. A program that calls mlockall() must do so before it
 * opens a domain, or pass MCL_ONFAULT; otherwise the kernel fills the whole sparse mapping.
 */
#ifndef SHOAL_DOMAIN_H
#define SHOAL_DOMAIN_H

#include <shoal/core.h>

#define SHOAL_MAX_PEERS 1000      /* in one domain */
#define SHOAL_MAX_DOMAINS 64      /* in one process, inherited ones included */
#define SHOAL_MAX_DOMAIN_NAME 200 /* bytes of a plain name */

typedef struct shoal_domain shoal_domain;

/* Names one attachment of one process. Never 0. */
typedef uint32_t shoal_peer;

typedef struct shoal_domain_options {
    size_t size;
    shoal_open_mode mode;
    /*
     * Look without taking part: only the calls marked "observers too" work. An observer changes
     * nothing and does not keep the domain alive. Implies SHOAL_JOIN.
     */
    bool observe;
    /*
     * A limit on the bytes of tensors and objects, not an allocation; rounded up to 2 MiB. The
     * default follows the memory of the host and the cgroup, and the process's limits. Only the
     * creator's value counts.
     */
    uint64_t capacity;
    /*
     * How much released memory this peer keeps ready for reuse, in tensors under 2 MiB and again
     * in larger ones. The default is a quarter of the capacity, and at most 2 GiB.
     */
    uint64_t warm_bytes;
    /*
     * How long opening, creating an object or growing the arena may wait for a peer that is
     * stopped in the middle of the same. The default is 10 seconds.
     */
    uint64_t timeout;
} shoal_domain_options;

/*
 * A plain name is backed by anonymous memory, which the kernel frees when the last peer goes, and
 * is found through a small file in $SHOAL_DIR (by default /tmp/shoal-UID). Its peers must see each
 * other in /proc. A name with a '/' is the path of a file, best on a tmpfs, and serves peers in
 * different containers. NULL draws a plain name that no other job has.
 */
SHOAL_API int shoal_domain_open(const char *name, const shoal_domain_options *options,
                                shoal_domain **domain);

/*
 * Object handles and tensors stay usable, and the process stays a peer, until the last of them is
 * closed or released. The call that closes the last handle, the domain's or an object's, must not
 * overlap another thread's call on one of the domain's tensors. NULL is ignored.
 */
SHOAL_API void shoal_domain_close(shoal_domain *domain);

/* The name by which others can join. Observers too. */
SHOAL_API const char *shoal_domain_name(const shoal_domain *domain);

/* The caller's identity in the domain; 0 for an observer. */
SHOAL_API shoal_peer shoal_domain_self(const shoal_domain *domain);

/* Asks the kernel whether a peer is still attached. Observers too. */
SHOAL_API bool shoal_domain_peer_alive(shoal_domain *domain, shoal_peer peer);

/*
 * Returns now whatever dead peers held. Waiters, joiners and failed allocations do this unasked.
 */
SHOAL_API int shoal_domain_recover(shoal_domain *domain);

/*
 * Frees the name of a ring, queue or other object, and drops what it contains. Open handles stay
 * safe to use: where they would wait, they get SHOAL_ERR_NOT_FOUND. The memory returns when the
 * last is closed.
 */
SHOAL_API int shoal_domain_delete(shoal_domain *domain, const char *name);

typedef struct shoal_domain_stats {
    size_t size; /* set by the caller */
    uint64_t capacity;
    uint64_t used_bytes;     /* of the capacity: tensors, objects, and memory kept warm by peers */
    uint64_t resident_bytes; /* what the kernel has allocated, bookkeeping included */
    uint64_t huge_bytes;     /* of used_bytes, in huge pages */
    uint64_t unplaced_bytes; /* of used_bytes, where the kernel refused NUMA placement */
    uint64_t tensors;        /* live ones; objects are not counted */
    uint64_t tensor_bytes;
    uint64_t objects;
    uint64_t peers;      /* alive */
    uint64_t recoveries; /* deaths dealt with so far */
} shoal_domain_stats;

/* Takes time in proportion to the number of tensors. Observers too. */
SHOAL_API int shoal_domain_stat(shoal_domain *domain, shoal_domain_stats *stats);

/*
 * Checks the invariants of every shared structure, while others go on working. A violation counts
 * if it is seen several times over with the words it was read from unchanged. Each is passed to
 * `report`, which may be NULL, and the result is then SHOAL_ERR_CORRUPT. Observers too.
 */
SHOAL_API int shoal_domain_check(shoal_domain *domain,
                                 void (*report)(const char *violation, void *context),
                                 void *context);

/*
 * Calls `visit` with each of this user's plain names, in no order. A killed job's name stays until
 * the next domain is created; opening it tells.
 */
SHOAL_API int shoal_domain_list(void (*visit)(const char *name, void *context), void *context);

/*
 * Removes the file that a killed job left under this name, and says in `bytes`, which may be NULL,
 * how much it took up. SHOAL_ERR_BUSY if the domain is in use, and SHOAL_ERR_DENIED if the file is
 * not a domain of this user's. With `dry_run` it gives the same answers and removes nothing.
 */
SHOAL_API int shoal_domain_remove(const char *name, bool dry_run, uint64_t *bytes);

#endif
