/*
 * The peer table.
 *
 * Layout: a slot is vacant (generation 0) or names one attachment. Generations are drawn from one
 * counter, and a peer is alive exactly while the kernel shows a lock on the segment's byte of that
 * number. No two processes ever ask for the same byte, so a slow joiner cannot make the dead look
 * alive. The lock is anchored to the address space: it ends when no thread can run any more, and
 * not when a thread exits, a child is forked or the process is stopped.
 *
 * Invariant: whatever names a peer in shared memory names one that is in its slot, or is a hint, or
 * is a lock word, which the next taker inherits.
 *
 * Joining takes the lock and then commits by swapping the generation into a vacant slot. A death
 * before that leaves nothing. Recovery commits by swapping it out again, after the layers above
 * have returned everything; each of their steps can be repeated, so any number of rescuers may work
 * at once and any of them may die. Leaving is recovering oneself.
 */
#include "shm/peer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/base/file.h"
#include "shm/doze.h"
#include "shm/names.h"

static struct peer_slot *slot_at(const shoal_domain *domain, uint32_t slot)
{
    return &domain->segment->peers.slots[slot];
}

static shoal_peer make_peer(uint64_t generation, uint32_t slot)
{
    return generation ? (shoal_peer)(generation << PEER_SLOT_BITS | slot) & PEER_MASK : 0;
}

shoal_peer peer_in_slot(const shoal_domain *domain, uint32_t slot)
{
    return make_peer(atomic_load(&slot_at(domain, slot)->generation), slot);
}

static uint64_t draw_generation(struct peer_table *table)
{
    uint64_t generation;

    do
        generation = atomic_fetch_add(&table->generations, 1) + 1;
    while (!make_peer(generation, 0));
    return generation;
}

static int tie_lifeline(shoal_domain *domain, uint64_t generation)
{
    int fd = file_reopen(domain->fd, O_RDWR);
    int number = fd < 0 ? errno : file_lock(fd, generation, F_WRLCK);

    if (!number && !(domain->lifeline = file_anchor(fd)))
        number = errno;
    if (fd >= 0)
        close(fd);
    if (number)
        return fail_errno(number, "domain '%s': cannot take a peer's lock through /proc",
                          domain->name);
    return 0;
}

static void introduce(shoal_domain *domain, struct peer_slot *slot)
{
    uint64_t command[2] = {0};

    prctl(PR_GET_NAME, command);
    store_relaxed(&slot->command[0], command[0]);
    store_relaxed(&slot->command[1], command[1]);
    store_relaxed(&slot->fd, domain->fd);
    store_relaxed(&slot->pid, getpid());
}

int peer_join(shoal_domain *domain)
{
    struct peer_table *table = &domain->segment->peers;
    uint64_t generation = draw_generation(table);
    int rc = tie_lifeline(domain, generation);

    if (rc)
        return rc;
    for (uint32_t slot = 0; slot < PEER_SLOTS; slot++) {
        /* A slot that is taken was counted first, so the count has reached this one. */
        if (atomic_load(&table->slots[slot].generation))
            continue;
        cas32(&table->slots_used, slot, slot + 1);
        if (cas64(&table->slots[slot].generation, 0, generation)) {
            domain->self = make_peer(generation, slot);
            introduce(domain, &table->slots[slot]);
            return 0;
        }
    }
    return peer_refuse_crowd(domain);
}

int peer_refuse_crowd(const shoal_domain *domain)
{
    return fail(SHOAL_ERR_LIMIT, "domain '%s' has its limit of %d peers", domain->name,
                SHOAL_MAX_PEERS);
}

/* A program that has closed our descriptor and reused its number must not make everyone dead. */
static bool fd_is_the_segment(const shoal_domain *domain)
{
    struct stat status;

    return !fstat(domain->fd, &status) && status.st_dev == domain->device &&
           status.st_ino == domain->inode;
}

bool peer_alive(const shoal_domain *domain, shoal_peer peer)
{
    uint64_t generation = atomic_load(&slot_at(domain, peer_slot(peer))->generation);

    if (!peer || make_peer(generation, peer_slot(peer)) != peer)
        return false;
    return peer == domain->self || file_is_locked(domain->fd, generation) ||
           !fd_is_the_segment(domain);
}

static int recover(shoal_domain *domain, shoal_peer peer)
{
    struct peer_slot *slot = slot_at(domain, peer_slot(peer));
    uint64_t generation = atomic_load(&slot->generation);
    int rc;

    if (!peer || make_peer(generation, peer_slot(peer)) != peer)
        return 0;
    names_recover(domain, peer);
    if ((rc = domain->services->recover(domain, peer)))
        return rc;
    if (!cas64(&slot->generation, generation, 0))
        return 0;
    if (peer == domain->self) {
        doze_rouse(domain, peer, NO_OBJECT);
    } else {
        atomic_fetch_add(&domain->segment->peers.recoveries, 1);
        doze_rouse_all(domain); /* it may have owed anyone a wake */
    }
    return 0;
}

void peer_leave(shoal_domain *domain)
{
    recover(domain, domain->self);
}

bool peer_probe(shoal_domain *domain, shoal_peer peer)
{
    if (peer_alive(domain, peer))
        return true;
    recover(domain, peer);
    return false;
}

int peer_sweep(shoal_domain *domain)
{
    int result = 0;

    for (uint32_t slot = 0; slot < peer_slots_used(domain); slot++) {
        shoal_peer peer = peer_in_slot(domain, slot);
        int rc = !peer || peer_alive(domain, peer) ? 0 : recover(domain, peer);

        result = rc ? rc : result;
    }
    return result;
}

uint32_t peer_count_alive(const shoal_domain *domain, uint32_t enough)
{
    uint32_t count = 0;

    for (uint32_t slot = 0; slot < peer_slots_used(domain) && count < enough; slot++)
        count += peer_alive(domain, peer_in_slot(domain, slot));
    return count;
}

bool peer_is_visible(const shoal_domain *domain, shoal_peer peer)
{
    struct peer_slot *slot = slot_at(domain, peer_slot(peer));
    struct stat status;
    char path[48];

    (void)snprintf(path, sizeof(path), "/proc/%d/fd/%d", load_relaxed(&slot->pid),
                   load_relaxed(&slot->fd));
    return !stat(path, &status) && status.st_dev == domain->device &&
           status.st_ino == domain->inode;
}

struct culprit peer_describe(const shoal_domain *domain, shoal_peer peer)
{
    struct peer_slot *slot = slot_at(domain, peer_slot(peer));
    uint64_t command[2] = {load_relaxed(&slot->command[0]), load_relaxed(&slot->command[1])};
    struct culprit culprit = {.pid = load_relaxed(&slot->pid)};

    memcpy(culprit.command, command, sizeof(culprit.command) - 1);
    return peer_registered(domain, peer) ? culprit : (struct culprit){0};
}
