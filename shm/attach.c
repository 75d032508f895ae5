#include "shm/attach.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/base/file.h"
#include "shm/namefile.h"
#include "shm/peer.h"
#include "shm/segment.h"

#ifndef MFD_NOEXEC_SEAL
#define MFD_NOEXEC_SEAL 8U
#endif

#define NOBODY_THERE 3

void attach_drop_name(shoal_domain *domain)
{
    uint32_t own = domain->self != 0;

    if (!domain->name_lock)
        return;
    /* Unlock first, count second: of two who leave at once, the later then finds neither. */
    file_unanchor(&domain->name_lock);
    if (domain->file_backed || peer_count_alive(domain, own + 1) == own)
        namefile_remove(domain);
}

void attach_undo(shoal_domain *domain)
{
    file_unanchor(&domain->lifeline);
    domain->self = 0;
    attach_drop_name(domain);
    segment_unmap(domain);
    if (domain->fd >= 0)
        close(domain->fd);
    domain->fd = -1;
}

/* Maps the domain that the name file leads to, if someone lives there. */
static int reach(shoal_domain *domain, int name_fd)
{
    int rc;

    domain->fd = namefile_reach(domain, name_fd);
    if (domain->fd < 0)
        return errno != ESRCH
                   ? fail_errno(errno, "domain '%s': cannot open it through /proc", domain->name)
                   : NOBODY_THERE;
    rc = segment_attach(domain);
    if (rc == SEGMENT_UNFINISHED || (!rc && !peer_count_alive(domain, 1))) {
        attach_undo(domain);
        return NOBODY_THERE;
    }
    return rc;
}

static int become_peer(shoal_domain *domain, int name_fd, enum namefile_lock lock, bool creating)
{
    int rc = peer_join(domain);

    if (rc || (rc = domain->services->attach(domain, creating)))
        return rc;
    if (creating)
        segment_publish(domain);
    return namefile_enlist(domain, name_fd, lock);
}

static int open_memfd(const shoal_domain *domain)
{
    char label[SHOAL_MAX_DOMAIN_NAME + sizeof("shoal:")];
    int fd;

    (void)snprintf(label, sizeof(label), "shoal:%s", domain->name);
    /* vm.memfd_noexec can demand the seal, and before Linux 6.3 there is none. */
    fd = memfd_create(label, MFD_CLOEXEC | MFD_NOEXEC_SEAL);
    if (fd < 0 && errno == EINVAL)
        fd = memfd_create(label, MFD_CLOEXEC);
    if (fd >= 0)
        fchmod(fd, 0600);
    return file_off_stdio(fd);
}

static int create(shoal_domain *domain, int name_fd, uint64_t capacity)
{
    int rc;

    domain->fd = domain->file_backed ? namefile_reach(domain, name_fd) : open_memfd(domain);
    if (domain->fd < 0)
        rc = fail_errno(errno, "domain '%s': cannot create its segment", domain->name);
    else if (!(rc = segment_create(domain, capacity)))
        rc = become_peer(domain, name_fd, NAMEFILE_EXCLUSIVE, true);
    if (rc)
        unlink(domain->path);
    else if (!domain->file_backed)
        namefile_sweep(domain);
    return rc;
}

/* A leftover is replaced and not reused: a forked child of the old job may still have it mapped. */
static int start_afresh(shoal_domain *domain, int name_fd, const shoal_domain_options *options)
{
    int rc;

    if (options->mode != SHOAL_JOIN && lseek(name_fd, 0, SEEK_END) == 0)
        return create(domain, name_fd, options->capacity);
    rc = namefile_discard(domain, name_fd);
    return rc ? rc : ATTACH_AGAIN;
}

static int fail_unreachable(const shoal_domain *domain, int status)
{
    if (domain->file_backed)
        return fail(status, "domain '%s' is locked by a process that is stopped while opening it",
                    domain->name);
    return fail(
        status,
        "domain '%s' is in use, but none of its peers can be reached through /proc; if they "
        "are in another PID namespace or not dumpable, use a file-backed name such as "
        "/dev/shm/%s",
        domain->name, domain->name);
}

static int observe(shoal_domain *domain, int name_fd)
{
    int rc = reach(domain, name_fd);

    if (rc != NOBODY_THERE)
        return rc;
    return namefile_in_use(name_fd) ? fail_unreachable(domain, ATTACH_LATER)
                                    : namefile_absent(domain->name);
}

static int join_or_create(shoal_domain *domain, int name_fd, const shoal_domain_options *options)
{
    int lock = namefile_lock(domain, name_fd);
    int rc;

    if (lock < 0)
        return lock;
    if (lock == NAMEFILE_BUSY)
        return fail(ATTACH_LATER,
                    "domain '%s': timed out waiting for a process that is creating or removing it, "
                    "and may be stopped; it has %s open",
                    domain->name, domain->path);
    rc = lock == NAMEFILE_EXCLUSIVE && domain->file_backed ? NOBODY_THERE : reach(domain, name_fd);
    if (rc == NOBODY_THERE)
        return lock == NAMEFILE_EXCLUSIVE ? start_afresh(domain, name_fd, options)
                                          : fail_unreachable(domain, ATTACH_LATER);
    if (rc)
        return rc;
    if (options->mode == SHOAL_CREATE)
        return fail(SHOAL_ERR_EXISTS, "domain '%s' exists; join it or use another name",
                    domain->name);
    return become_peer(domain, name_fd, (enum namefile_lock)lock, false);
}

int attach_once(shoal_domain *domain, const shoal_domain_options *options)
{
    int name_fd = namefile_open(domain, options->mode != SHOAL_JOIN);
    int rc;

    if (name_fd < 0)
        return name_fd;
    rc = domain->observer ? observe(domain, name_fd) : join_or_create(domain, name_fd, options);
    if (!rc) {
        close(name_fd);
        return 0;
    }
    namefile_close(name_fd);
    attach_undo(domain);
    return rc;
}
