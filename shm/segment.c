#include "shm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "shm/base/hash.h"
#include "shm/base/host.h"
#include "shm/numa.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define MAX_CAPACITY (16384 * GiB)

static uint64_t fingerprint(const shoal_domain *domain)
{
    return hash_combine(hash_combine(sizeof(struct segment), sizeof(struct name_entry)),
                        domain->services->fingerprint());
}

static uint64_t size_for(const shoal_domain *domain, uint64_t capacity)
{
    return layout_area_offset(capacity) + domain->services->area_size(capacity);
}

static uint64_t soft_limit(int resource)
{
    struct rlimit limit;

    return getrlimit(resource, &limit) ? UINT64_MAX : limit.rlim_cur;
}

static uint64_t default_capacity(const shoal_domain *domain)
{
    /* Half of a limited address space is left to the program. */
    uint64_t largest = min_u64(soft_limit(RLIMIT_AS) / 2, soft_limit(RLIMIT_FSIZE));
    uint64_t units = clamp_u64(host_memory_limit(), HUGE_PAGE, MAX_CAPACITY) / HUGE_PAGE;

    while (units > 1 && size_for(domain, units * HUGE_PAGE) > largest)
        units = units * 3 / 4;
    return units * HUGE_PAGE;
}

/*
 * After mlockall(MCL_FUTURE) a new mapping is filled, or refused for its size. So map one page,
 * unlock it, and let that grow.
 */
static uint8_t *map_unlocked(int fd, uint64_t offset, int protection, uint64_t size, void *address)
{
    size_t page = (size_t)getpagesize();
    void *seed = mmap(NULL, page, protection, fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd,
                      (off_t)offset);
    void *grown;

    if (seed == MAP_FAILED)
        return NULL;
    munlock(seed, page);
    grown = mremap(seed, page, size, MREMAP_MAYMOVE | (address ? MREMAP_FIXED : 0), address);
    if (grown != MAP_FAILED)
        return grown;
    munmap(seed, page);
    return NULL;
}

static int map_segment(shoal_domain *domain)
{
    int protection = domain->observer ? PROT_READ : PROT_READ | PROT_WRITE;
    uint8_t *room = map_unlocked(-1, 0, PROT_NONE, domain->size + HUGE_PAGE, NULL);
    /* Huge pages need the address to be aligned as the offset is. */
    size_t slack = -(uintptr_t)room % HUGE_PAGE;
    uint8_t *base =
        room ? map_unlocked(domain->fd, 0, protection, domain->size, room + slack) : NULL;

    if (!base) {
        int rc = fail_errno(errno,
                            "domain '%s': its capacity of %s needs %s of address space; raise "
                            "ulimit -v or create it with a smaller capacity",
                            domain->name, size_text(domain->capacity).text,
                            size_text(domain->size).text);

        if (room)
            munmap(room, domain->size + HUGE_PAGE);
        return rc;
    }
    if (slack)
        munmap(room, slack);
    munmap(base + domain->size, HUGE_PAGE - slack);
    /* A core dump would allocate every hole. */
    madvise(base, domain->size, MADV_DONTDUMP);
    domain->segment = (struct segment *)base;
    return 0;
}

void segment_unmap(shoal_domain *domain)
{
    if (domain->segment)
        munmap(domain->segment, domain->size);
    domain->segment = NULL;
}

static int fail_no_room(const shoal_domain *domain, uint64_t needed, uint64_t available,
                        const char *where)
{
    return fail(SHOAL_ERR_NO_MEMORY,
                "domain '%s': needs %" PRIu64 " more bytes (%s), and %s has %" PRIu64
                " free (%s); release tensors or make room",
                domain->name, needed, size_text(needed).text, where, available,
                size_text(available).text);
}

static uint64_t file_system_free(const shoal_domain *domain)
{
    struct statvfs fs;

    if (!domain->file_backed || fstatvfs(domain->fd, &fs) || !fs.f_blocks)
        return UINT64_MAX;
    return (uint64_t)fs.f_bavail * fs.f_frsize;
}

static int fail_reserve(const shoal_domain *domain, int number, uint64_t size)
{
    if (number == ENOSPC && domain->file_backed)
        return fail_no_room(domain, size, file_system_free(domain), "its file system");
    if (number == EOPNOTSUPP)
        return fail_errno(number, "domain '%s' must be on a tmpfs, or wherever fallocate() works",
                          domain->name);
    return fail_errno(number, "domain '%s': cannot reserve %s", domain->name, size_text(size).text);
}

int segment_reserve(shoal_domain *domain, uint64_t offset, uint64_t size)
{
    while (fallocate(domain->fd, 0, (off_t)offset, (off_t)size))
        if (errno != EINTR)
            return fail_reserve(domain, errno, size);
    return 0;
}

static int note_inode(shoal_domain *domain, struct stat *status)
{
    if (fstat(domain->fd, status))
        return fail_errno(errno, "domain '%s': fstat", domain->name);
    domain->device = status->st_dev;
    domain->inode = status->st_ino;
    return 0;
}

int segment_create(shoal_domain *domain, uint64_t capacity)
{
    struct identity identity = {
        .magic = SEGMENT_MAGIC,
        .layout_version = LAYOUT_VERSION,
        .fingerprint = fingerprint(domain),
    };
    struct stat status;
    int rc;

    if (capacity > MAX_CAPACITY)
        return fail(SHOAL_ERR_LIMIT, "domain '%s': a capacity of %s is over the limit of %s",
                    domain->name, size_text(capacity).text, size_text(MAX_CAPACITY).text);
    identity.capacity = capacity ? align_up(capacity, HUGE_PAGE) : default_capacity(domain);
    identity.size = size_for(domain, identity.capacity);
    /* Going on would raise SIGXFSZ. */
    if (identity.size > soft_limit(RLIMIT_FSIZE))
        return fail(SHOAL_ERR_LIMIT,
                    "domain '%s': its capacity of %s needs a sparse file of %s; raise ulimit -f or "
                    "ask for a smaller capacity",
                    domain->name, size_text(identity.capacity).text, size_text(identity.size).text);
    if ((rc = random_u64(&identity.run_id)) || (rc = note_inode(domain, &status)))
        return rc;
    domain->capacity = identity.capacity;
    domain->size = identity.size;

    /* The magic goes in first, so that whatever a kill leaves is either empty or known as ours. */
    if (pwrite(domain->fd, &identity, sizeof(identity), 0) < 0 ||
        ftruncate(domain->fd, (off_t)identity.size))
        return fail_reserve(domain, errno, layout_names_offset());
    rc = segment_reserve(domain, 0, layout_names_offset());
    return rc ? rc : map_segment(domain);
}

void segment_publish(shoal_domain *domain)
{
    /* Joiners read this with pread(), after the name file's lock or listing has told them to. */
    in_program_order();
    domain->segment->identity.published = 1;
}

int segment_attach(shoal_domain *domain)
{
    struct identity identity = {0};
    struct stat status;
    int rc;

    if ((rc = note_inode(domain, &status)))
        return rc;
    if (pread(domain->fd, &identity, sizeof(identity), 0) < 0)
        return fail_errno(errno, "domain '%s': cannot read it", domain->name);
    if (status.st_size && identity.magic != SEGMENT_MAGIC)
        return fail(SHOAL_ERR_DENIED,
                    "domain '%s': the file is not a Shoal domain; use another name", domain->name);
    if (!identity.published)
        return SEGMENT_UNFINISHED;
    if (identity.layout_version != LAYOUT_VERSION || identity.fingerprint != fingerprint(domain))
        return fail(SHOAL_ERR_VERSION,
                    "domain '%s' has layout version %u (fingerprint %016" PRIx64
                    "), and this library has layout version %u (fingerprint %016" PRIx64
                    "); run all peers with the same Shoal",
                    domain->name, identity.layout_version, identity.fingerprint, LAYOUT_VERSION,
                    fingerprint(domain));
    if (identity.capacity > MAX_CAPACITY || identity.size != size_for(domain, identity.capacity) ||
        identity.size != (uint64_t)status.st_size)
        return fail(SHOAL_ERR_CORRUPT, "domain '%s': its file has been cut or overwritten",
                    domain->name);
    domain->capacity = identity.capacity;
    domain->size = identity.size;
    return map_segment(domain);
}

int segment_grow_table(shoal_domain *domain, struct table_extent *table, uint64_t offset,
                       uint64_t size)
{
    uint64_t reserved = load_relaxed(&table->reserved);
    int rc;

    if (size <= reserved)
        return 0;
    size = align_up(size, LAYOUT_PAGE);
    if ((rc = segment_reserve(domain, offset + reserved, size - reserved)))
        return rc;
    /* If this fails or is never reached, someone merely reserves the same pages again. */
    cas64(&table->reserved, reserved, size);
    return 0;
}

static bool is_on_tmpfs(const shoal_domain *domain)
{
    struct statfs fs;

    return !domain->file_backed || (!fstatfs(domain->fd, &fs) && fs.f_type == TMPFS_MAGIC);
}

/*
 * On a tmpfs the policy belongs to the file, and elsewhere it is ignored. It is set through a new
 * mapping: the kernel passes over a policy that a mapping already has, even if another peer has
 * since changed the file's, and each change of policy would split the segment's mapping.
 */
bool segment_place(shoal_domain *domain, uint64_t offset, uint64_t size, int place)
{
    void *window =
        is_on_tmpfs(domain) ? map_unlocked(domain->fd, offset, PROT_NONE, size, NULL) : NULL;
    bool placed = window && numa_apply(window, size, place);

    if (window)
        munmap(window, size);
    return placed;
}

/*
 * Collapsing a range with one page in it is several times faster than allocating small pages. It
 * works with transparent huge pages switched off, and allocates on that page's node.
 */
static bool collapse(shoal_domain *domain, uint64_t offset)
{
    /* With larger pages a huge one is larger too, and collapsing less succeeds in doing nothing. */
    if (getpagesize() != 4 * KiB || fallocate(domain->fd, 0, (off_t)offset, 1))
        return false;
    *(volatile uint8_t *)domain_at(domain, offset) = 0;
    return !madvise(domain_at(domain, offset), HUGE_PAGE, MADV_COLLAPSE);
}

int segment_reserve_huge(shoal_domain *domain, uint64_t offset, bool try_huge)
{
    bool huge = try_huge && collapse(domain, offset);
    /* Only this promises pages. Over a huge one it has nothing to do. */
    int rc = segment_reserve(domain, offset, HUGE_PAGE);

    return rc ? rc : huge;
}

int segment_check_room(shoal_domain *domain, uint64_t size)
{
    /* Asking the host means reading several files, so one answer is good for a small share of it.
     */
    static _Atomic int64_t credit;
    uint64_t available = file_system_free(domain);

    if (size > available)
        return fail_no_room(domain, size, available, "its file system");
    if (atomic_fetch_sub(&credit, (int64_t)size) >= (int64_t)size)
        return 0;
    available = host_memory_available();
    if (size > available)
        return fail_no_room(domain, size, available, "the host or the process's cgroup");
    atomic_store(&credit, (int64_t)min_u64((available - size) / 64, 256 * MiB));
    return 0;
}

void segment_populate(shoal_domain *domain, uint64_t offset, uint64_t size)
{
    madvise(domain_at(domain, offset), size, MADV_POPULATE_WRITE);
}

void segment_punch(shoal_domain *domain, uint64_t offset, uint64_t size)
{
    fallocate(domain->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}
