/* The life of a process's attachment: open, fork, close, and the chores in between. */
#include "shm/domain.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/attach.h"
#include "shm/base/clock.h"
#include "shm/base/hash.h"
#include "shm/base/options.h"
#include "shm/namefile.h"
#include "shm/names.h"
#include "shm/numa.h"
#include "shm/peer.h"

#define DEFAULT_TIMEOUT (10 * SECOND)
#define SWEEP_INTERVAL (250 * MILLISECOND)
#define CHORE_INTERVAL (500 * MILLISECOND)
#define LONGEST_RETRY (20 * MILLISECOND)

shoal_domain domain_table[SHOAL_MAX_DOMAINS];

/*
 * Guards the table, and keeps fork() out while a descriptor that carries a lock is open: the child
 * would keep a dead parent looking alive. Never held across a wait or a call into the allocator.
 */
static pthread_mutex_t fork_guard = PTHREAD_MUTEX_INITIALIZER;
static uint64_t attachments;

static void guard_enter(void)
{
    pthread_mutex_lock(&fork_guard);
}

static void guard_leave(void)
{
    pthread_mutex_unlock(&fork_guard);
}

/* The child keeps the mappings, so that views stay valid, and never uses these slots again. */
static void disown_after_fork(void)
{
    for (shoal_domain *domain = domain_table; domain < domain_table + SHOAL_MAX_DOMAINS; domain++) {
        if (!domain->in_use || domain->forked)
            continue;
        domain->forked = true;
        store_relaxed(&domain->serial, 0);
        if (domain->fd >= 0)
            close(domain->fd);
        domain->fd = -1;
    }
    guard_leave();
}

/* Not at first use: a fork() that another thread has begun passes over a handler added since. */
AT_LOAD static void watch_forks(void)
{
    pthread_atfork(guard_enter, guard_leave, disown_after_fork);
}

/* A job that exits without closing must not leave its file, which may be all of its memory. */
__attribute__((destructor)) static void remove_names_at_exit(void)
{
    if (pthread_mutex_trylock(&fork_guard))
        return;
    for (shoal_domain *domain = domain_table; domain < domain_table + SHOAL_MAX_DOMAINS; domain++)
        if (load_relaxed(&domain->serial))
            attach_drop_name(domain);
    guard_leave();
}

static shoal_domain *take_slot(void)
{
    shoal_domain *domain = NULL;

    guard_enter();
    for (uint32_t index = 0; index < SHOAL_MAX_DOMAINS && !domain; index++) {
        if (domain_table[index].in_use)
            continue;
        domain = &domain_table[index];
        *domain = (shoal_domain){.index = index, .in_use = true, .fd = -1, .refs = 1};
    }
    guard_leave();
    return domain;
}

static void free_slot(shoal_domain *domain)
{
    guard_enter();
    attach_undo(domain);
    free(domain->name);
    free(domain->path);
    domain->name = domain->path = NULL;
    domain->observer = domain->in_use = false;
    guard_leave();
}

static int locate(shoal_domain *domain, const char *name, shoal_domain_options *options)
{
    char unique[32];
    uint64_t random;
    int rc;

    if (name)
        return namefile_locate(domain, name, options->mode != SHOAL_JOIN);
    if (options->mode == SHOAL_JOIN)
        return fail(SHOAL_ERR_INVALID, "joining a domain needs its name");
    if ((rc = random_u64(&random)))
        return rc;
    (void)snprintf(unique, sizeof(unique), "job-%016" PRIx64, random);
    options->mode = SHOAL_CREATE;
    return namefile_locate(domain, unique, true);
}

static int attach(shoal_domain *domain, const shoal_domain_options *options)
{
    uint64_t deadline = clock_deadline(clock_now(), domain->timeout);

    for (uint64_t span = 100 * MICROSECOND;; span = min_u64(2 * span, LONGEST_RETRY)) {
        struct timespec pause;
        uint64_t now;
        int rc;

        guard_enter();
        do
            rc = attach_once(domain, options);
        while (rc == ATTACH_AGAIN);
        if (!rc && !domain->observer)
            store_relaxed(&domain->serial, ++attachments * SHOAL_MAX_DOMAINS + domain->index);
        guard_leave();
        if (rc != ATTACH_LATER)
            return rc;
        if ((now = clock_now()) >= deadline)
            return SHOAL_TIMED_OUT;
        /* At random, or two openers could keep each other from the exclusive lock. */
        pause = clock_timespec(hash_mix(now) % span);
        if (nanosleep(&pause, NULL))
            return SHOAL_INTERRUPTED;
    }
}

static void leave(shoal_domain *domain)
{
    if (!domain->observer)
        peer_leave(domain);
    store_relaxed(&domain->serial, 0);
    domain->services->detach(domain);
    free_slot(domain);
}

static int settle_in(shoal_domain *domain)
{
    if (domain->observer)
        return domain->services->attach(domain, false);
    peer_sweep(domain);
    if (peer_slot(domain->self) >= SHOAL_MAX_PEERS &&
        peer_count_alive(domain, SHOAL_MAX_PEERS + 1) > SHOAL_MAX_PEERS)
        return peer_refuse_crowd(domain);
    return 0;
}

int domain_open(const char *name, const shoal_domain_options *given,
                const struct domain_services *services, shoal_domain **opened)
{
    shoal_domain_options options;
    shoal_domain *domain;
    int rc;

    if (!opened)
        return fail(SHOAL_ERR_INVALID, "shoal_domain_open: the output is NULL");
    if ((rc = options_read(&options, given)) ||
        (rc = options_check_modes(options.mode, SHOAL_WAIT_ADAPTIVE)))
        return rc;
    if (options.observe && options.mode == SHOAL_CREATE)
        return fail(SHOAL_ERR_INVALID, "an observer cannot create a domain");
    if (options.observe)
        options.mode = SHOAL_JOIN;

    numa_init();
    if (!(domain = take_slot()))
        return fail(SHOAL_ERR_LIMIT, "the process has its limit of %d domains open or inherited",
                    SHOAL_MAX_DOMAINS);
    domain->services = services;
    domain->observer = options.observe;
    domain->timeout = options.timeout ? options.timeout : DEFAULT_TIMEOUT;
    domain->warm_bytes = options.warm_bytes;
    if ((rc = locate(domain, name, &options)) || (rc = attach(domain, &options))) {
        free_slot(domain);
        return rc;
    }
    if ((rc = settle_in(domain))) {
        leave(domain);
        return rc;
    }
    *opened = domain;
    return 0;
}

void domain_ref(shoal_domain *domain, uint64_t count)
{
    atomic_fetch_add(&domain->refs, count);
}

void domain_unref(shoal_domain *domain)
{
    if (atomic_fetch_sub(&domain->refs, 1) != 1)
        return;
    if (!domain->observer && !load_relaxed(&domain->lingering)) {
        /* Tensors are counted only from here on, which keeps a shared counter off their path. */
        domain_ref(domain, 1);
        domain->services->linger(domain);
        atomic_store(&domain->lingering, true);
        if (atomic_fetch_sub(&domain->refs, 1) != 1)
            return;
    }
    leave(domain);
}

void shoal_domain_close(shoal_domain *domain)
{
    if (!domain || !domain->in_use || domain->forked || atomic_load(&domain->closed))
        return;
    if (!domain->observer)
        domain->services->closing(domain);
    if (!atomic_exchange(&domain->closed, true))
        domain_unref(domain);
}

int shoal_domain_remove(const char *name, bool dry_run, uint64_t *bytes)
{
    shoal_domain domain = {.observer = dry_run};
    uint64_t size = 0;
    int rc;

    if (!name)
        return fail_null("the name");
    if (!(rc = namefile_locate(&domain, name, false))) {
        guard_enter();
        rc = namefile_remove_dead(&domain, &size);
        guard_leave();
    }
    free(domain.name);
    free(domain.path);
    if (!rc && bytes)
        *bytes = size;
    return rc;
}

int domain_refuse(const shoal_domain *domain)
{
    if (!domain)
        return fail(SHOAL_ERR_INVALID, "the domain is NULL");
    if (domain->forked)
        return fail(SHOAL_ERR_FORKED,
                    "domain '%s': this handle was inherited through fork(); the child must open "
                    "the domain itself",
                    domain->name ? domain->name : "");
    if (domain->observer)
        return fail(SHOAL_ERR_INVALID, "domain '%s' was opened only to observe", domain->name);
    return fail(SHOAL_ERR_STALE, "the domain has been closed");
}

void domain_tend(shoal_domain *domain, uint64_t now)
{
    if (clock_due(&domain->segment->peers.last_sweep, now, SWEEP_INTERVAL))
        peer_sweep(domain);
    if (!clock_due(&domain->last_chores, now, CHORE_INTERVAL))
        return;
    domain->services->tend(domain);
    if (!pthread_mutex_trylock(&fork_guard)) {
        namefile_republish(domain);
        guard_leave();
    }
}

const char *shoal_domain_name(const shoal_domain *domain)
{
    return domain && domain->name ? domain->name : "";
}

shoal_peer shoal_domain_self(const shoal_domain *domain)
{
    return domain && !domain->forked ? domain->self : 0;
}

bool shoal_domain_peer_alive(shoal_domain *domain, shoal_peer peer)
{
    return !domain_enter_to_read(domain) && peer_alive(domain, peer);
}

int shoal_domain_recover(shoal_domain *domain)
{
    uint64_t deadline;
    int rc = domain_enter(domain);

    if (rc)
        return rc;
    /* A sweep waits only briefly for a lock, and then leaves the rest for the next. */
    deadline = clock_deadline(clock_now(), domain->timeout);
    while ((rc = peer_sweep(domain)) == SHOAL_TIMED_OUT && clock_now() < deadline)
        continue;
    domain->services->tend(domain);
    return rc;
}

int shoal_domain_stat(shoal_domain *domain, shoal_domain_stats *out)
{
    shoal_domain_stats stats = {0};
    struct stat status;
    int rc = domain_enter_to_read(domain);

    if (rc)
        return rc;
    stats.capacity = domain->capacity;
    stats.resident_bytes = fstat(domain->fd, &status) ? 0 : (uint64_t)status.st_blocks * 512;
    stats.peers = peer_count_alive(domain, PEER_SLOTS);
    stats.recoveries = load_relaxed(&domain->segment->peers.recoveries);
    for (uint32_t index = 0, count = names_count(domain); index < count; index++)
        stats.objects += name_phase(load_relaxed(&name_entry(domain, index)->state)) == NAME_LIVE;
    domain->services->stat(domain, &stats);
    return report_write(out, &stats);
}
