/*
 * The file by which a domain is found.
 *
 * Layout: for a name with a '/', the segment itself. For a plain name, a listing in the user's name
 * directory: the memfd's device and inode, then a pid and a descriptor for each peer slot. A joiner
 * opens /proc/PID/fd/N of any of them. Entries may be stale; the inode tells.
 *
 * Invariant: every peer holds a shared lock on byte 0, so whoever gets the exclusive lock, and then
 * finds that the path still names that file, knows that it is alone. Only such a one creates a
 * domain or removes the file. After a cleaner has deleted a listing, peers lock the new one only as
 * each next waits, so the listing is consulted too before a name is taken for free.
 *
 * Creation commits when the exclusive lock turns into a shared one. A death at any point drops the
 * locks, and leaves a file that leads nowhere: the next opener starts afresh.
 *
 * Callers keep fork() out while a descriptor with a lock is open.
 */
#include "shm/namefile.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/base/file.h"
#include "shm/peer.h"

#define SUFFIX ".shoal"
#define NAME_BYTE 0                                /* peers' own bytes start at 1 */
#define LISTING_MAGIC UINT64_C(0x4d414e4c414f4853) /* "SHOALNAM" */

/* The same in every layout version, so that another version's domain is found and refused. */
struct listing {
    uint64_t magic;
    uint64_t device;
    uint64_t inode;
    struct holder {
        int32_t pid;
        int32_t fd;
    } holders[PEER_SLOTS];
};

static bool is_private_folder(const struct stat *status)
{
    return S_ISDIR(status->st_mode) && status->st_uid == geteuid() && !(status->st_mode & 022);
}

static int find_folder(bool may_create, char resolved[PATH_MAX])
{
    const char *chosen = secure_getenv("SHOAL_DIR");
    bool is_default = !chosen || !*chosen;
    char usual[32];
    const char *folder = is_default ? usual : chosen;
    struct stat status;

    (void)snprintf(usual, sizeof(usual), "/tmp/shoal-%u", geteuid());
    if (may_create && mkdir(folder, 0700) && errno != EEXIST)
        return fail_errno(errno, "cannot make the name directory %s (SHOAL_DIR chooses another)",
                          folder);
    /* Anyone can plant a link in /tmp; one that the user names is the user's business. */
    if (fstatat(AT_FDCWD, folder, &status, is_default ? AT_SYMLINK_NOFOLLOW : 0) ||
        !realpath(folder, resolved))
        return fail_errno(errno, "the name directory %s", folder);
    if (!is_private_folder(&status))
        return fail(SHOAL_ERR_DENIED,
                    "the name directory %s must be a directory of user %u that nobody else can "
                    "write to; mend that, or set SHOAL_DIR",
                    folder, geteuid());
    return 0;
}

/* Paths are made absolute, as the program may change its directory before it closes the domain. */
static int locate_file(shoal_domain *domain, const char *name)
{
    char folder[PATH_MAX] = "";

    if (name[0] != '/' && !getcwd(folder, sizeof(folder)))
        return fail_errno(errno, "domain '%s': getcwd", name);
    if (asprintf(&domain->path, "%s%s%s", folder, *folder ? "/" : "", name) < 0) {
        domain->path = NULL;
        return fail_no_heap();
    }
    domain->file_backed = true;
    domain->name = strdup(domain->path);
    return domain->name ? 0 : fail_no_heap();
}

int namefile_absent(const char *name)
{
    return fail(SHOAL_ERR_NOT_FOUND, "there is no domain '%s'; `shoal ls` lists those that exist",
                name);
}

int namefile_locate(shoal_domain *domain, const char *name, bool may_create)
{
    char folder[PATH_MAX];
    int rc;

    if (!*name)
        return fail(SHOAL_ERR_INVALID, "a domain's name cannot be empty; NULL draws a unique one");
    if (strchr(name, '/'))
        return locate_file(domain, name);
    if (strlen(name) > SHOAL_MAX_DOMAIN_NAME)
        return fail(SHOAL_ERR_LIMIT,
                    "the domain name '%.40s...' is longer than the limit of %d bytes", name,
                    SHOAL_MAX_DOMAIN_NAME);
    if ((rc = find_folder(may_create, folder)))
        return rc == SHOAL_ERR_NOT_FOUND && !may_create ? namefile_absent(name) : rc;
    if (asprintf(&domain->path, "%s/%s" SUFFIX, folder, name) < 0) {
        domain->path = NULL;
        return fail_no_heap();
    }
    domain->name = strdup(name);
    return domain->name ? 0 : fail_no_heap();
}

static bool is_private_file(const struct stat *status)
{
    return S_ISREG(status->st_mode) && status->st_uid == geteuid() && !(status->st_mode & 077) &&
           status->st_nlink <= 1;
}

/* O_NONBLOCK, because what was planted may be a FIFO. */
static int open_name(const char *path, int flags)
{
    return file_off_stdio(open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, 0600));
}

int namefile_open(const shoal_domain *domain, bool create)
{
    int fd = open_name(domain->path, domain->observer ? O_RDONLY : O_RDWR | (create ? O_CREAT : 0));
    struct stat status;
    int rc;

    if (fd < 0 && errno == ENOENT && !create)
        return namefile_absent(domain->name);
    if (fd < 0 && errno == ELOOP)
        return fail(SHOAL_ERR_DENIED, "domain '%s': %s is a symbolic link, which is not followed",
                    domain->name, domain->path);
    if (fd < 0)
        return fail_errno(errno, "domain '%s': cannot open %s", domain->name, domain->path);
    if (fstat(fd, &status))
        rc = fail_errno(errno, "domain '%s': cannot stat %s", domain->name, domain->path);
    else if (!is_private_file(&status))
        rc = fail(SHOAL_ERR_DENIED,
                  "domain '%s': %s is not a plain file of user %u with mode 0600 and one link; "
                  "remove it or use another name",
                  domain->name, domain->path, geteuid());
    else
        return fd;
    close(fd);
    return rc;
}

static bool path_names_inode(const char *path, const struct stat *opened)
{
    struct stat named;

    return !lstat(path, &named) && named.st_dev == opened->st_dev && named.st_ino == opened->st_ino;
}

static bool path_names(const char *path, int fd)
{
    struct stat opened;

    return !fstat(fd, &opened) && path_names_inode(path, &opened);
}

static bool lock_alone(const char *path, int fd)
{
    return !file_lock(fd, NAME_BYTE, F_WRLCK) && path_names(path, fd);
}

int namefile_lock(const shoal_domain *domain, int fd)
{
    int number;

    if (lock_alone(domain->path, fd))
        return NAMEFILE_EXCLUSIVE;
    number = file_lock(fd, NAME_BYTE, F_RDLCK);
    if (number && number != EAGAIN && number != EACCES)
        return fail_errno(number, "domain '%s': cannot lock %s", domain->name, domain->path);
    return !number && path_names(domain->path, fd) ? NAMEFILE_SHARED : NAMEFILE_BUSY;
}

bool namefile_in_use(int fd)
{
    return file_is_locked(fd, NAME_BYTE);
}

/* Unlocks first, since a child between vfork() and exec() may share the description. */
void namefile_close(int fd)
{
    file_lock(fd, NAME_BYTE, F_UNLCK);
    close(fd);
}

/* A path can be mistyped, and SHOAL_DIR may have the user's own files in it. */
static bool is_empty_or(int fd, uint64_t magic)
{
    uint64_t found = 0;

    errno = 0;
    return !pread(fd, &found, sizeof(found), 0) || found == magic;
}

static int check_is_ours(const shoal_domain *domain, int fd)
{
    if (is_empty_or(fd, domain->file_backed ? SEGMENT_MAGIC : LISTING_MAGIC))
        return 0;
    if (errno)
        return fail_errno(errno, "domain '%s': cannot read %s", domain->name, domain->path);
    return fail(SHOAL_ERR_DENIED, "domain '%s': %s is not Shoal's file; use another name",
                domain->name, domain->path);
}

int namefile_discard(const shoal_domain *domain, int fd)
{
    int rc = check_is_ours(domain, fd);

    if (rc)
        return rc;
    if (unlink(domain->path) && errno != ENOENT)
        return fail_errno(errno, "domain '%s': cannot remove %s", domain->name, domain->path);
    return 0;
}

/* Returns the number of holders, or -1 and errno. */
static ssize_t read_listing(int fd, struct listing *listing)
{
    const ssize_t start = offsetof(struct listing, holders);
    ssize_t size = pread(fd, listing, sizeof(*listing), 0);

    if (size < 0)
        return -1;
    if (size < start || listing->magic != LISTING_MAGIC)
        return 0;
    return (size - start) / (ssize_t)sizeof(struct holder);
}

/* The pid may be someone else's by now, and opening a device can do harm: look before opening. */
static int open_holder(const struct listing *listing, struct holder holder, int flags)
{
    char path[48];
    struct stat status;
    int peek, fd = -1;

    (void)snprintf(path, sizeof(path), "/proc/%d/fd/%d", holder.pid, holder.fd);
    peek = open(path, O_PATH | O_CLOEXEC);
    if (peek < 0)
        return -1;
    if (!fstat(peek, &status) && status.st_dev == listing->device &&
        status.st_ino == listing->inode)
        fd = file_reopen(peek, flags);
    close(peek);
    return fd;
}

/* A holder that cannot be tried for want of descriptors or memory may well be there. */
static int reach_listed(int fd, int flags)
{
    struct listing listing;
    ssize_t count = read_listing(fd, &listing);

    if (count < 0)
        return -1;
    for (ssize_t i = 0; i < count; i++) {
        int reached;

        errno = 0;
        reached = listing.holders[i].pid ? open_holder(&listing, listing.holders[i], flags) : -1;
        if (reached >= 0 || errno == EMFILE || errno == ENFILE || errno == ENOMEM)
            return reached;
    }
    errno = ESRCH;
    return -1;
}

int namefile_reach(const shoal_domain *domain, int fd)
{
    int flags = domain->observer ? O_RDONLY : O_RDWR;

    return domain->file_backed ? file_reopen(fd, flags) : reach_listed(fd, flags);
}

static bool write_whole(int fd, const void *bytes, size_t size, size_t offset)
{
    errno = ENOSPC; /* what a short write means */
    return pwrite(fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

static bool list_everyone(const shoal_domain *domain, int fd)
{
    const struct peer_table *peers = &domain->segment->peers;
    struct listing listing = {LISTING_MAGIC, domain->device, domain->inode, {{0}}};
    uint32_t count = peer_slots_used(domain);

    for (uint32_t i = 0; i < count; i++)
        listing.holders[i] =
            (struct holder){load_relaxed(&peers->slots[i].pid), load_relaxed(&peers->slots[i].fd)};
    return write_whole(fd, &listing, offsetof(struct listing, holders[count]), 0);
}

static bool list_self(const shoal_domain *domain, int fd)
{
    struct holder self = {getpid(), domain->fd};

    return write_whole(fd, &self, sizeof(self),
                       offsetof(struct listing, holders[peer_slot(domain->self)]));
}

int namefile_enlist(shoal_domain *domain, int fd, enum namefile_lock lock)
{
    struct stat status;
    void *anchor;

    if (!domain->file_backed &&
        !(lock == NAMEFILE_EXCLUSIVE ? list_everyone(domain, fd) : list_self(domain, fd)))
        return fail_errno(errno, "domain '%s': cannot write %s", domain->name, domain->path);
    if (fstat(fd, &status) || file_lock(fd, NAME_BYTE, F_RDLCK) || !(anchor = file_anchor(fd)))
        return fail_errno(errno, "domain '%s': cannot hold on to %s", domain->name, domain->path);
    file_unanchor(&domain->name_lock);
    domain->name_lock = anchor;
    domain->name_inode = status.st_ino;
    return 0;
}

static bool is_enlisted_file(const shoal_domain *domain)
{
    struct stat status;

    return !lstat(domain->path, &status) && status.st_ino == domain->name_inode;
}

static bool lists_domain(const shoal_domain *domain, int fd)
{
    struct listing listing;

    return read_listing(fd, &listing) > 0 && listing.device == domain->device &&
           listing.inode == domain->inode;
}

static bool leads_to(const shoal_domain *domain, int fd)
{
    return domain->file_backed ? path_names(domain->path, domain->fd) : lists_domain(domain, fd);
}

void namefile_remove(const shoal_domain *domain)
{
    int fd = open_name(domain->path, O_RDWR);

    if (fd < 0)
        return;
    if (lock_alone(domain->path, fd) && leads_to(domain, fd))
        unlink(domain->path);
    namefile_close(fd);
}

/* 0 if the listing leads nowhere, EAGAIN if it leads to a domain, or what kept us from knowing. */
static int try_listing(int fd)
{
    int reached = reach_listed(fd, O_RDONLY);

    if (reached < 0)
        return errno == ESRCH ? 0 : errno;
    close(reached);
    return EAGAIN;
}

static const char *folder_of(const shoal_domain *domain, char folder[PATH_MAX])
{
    (void)snprintf(folder, PATH_MAX, "%.*s", (int)(strrchr(domain->path, '/') - domain->path),
                   domain->path);
    return folder;
}

void namefile_republish(shoal_domain *domain)
{
    char folder[PATH_MAX];
    struct stat status;
    int fd, lock;

    if (domain->file_backed || is_enlisted_file(domain))
        return;
    /* The cleaner may have taken the directory too, and anyone may have made it again. */
    mkdir(folder_of(domain, folder), 0700);
    if (lstat(folder, &status) || !is_private_folder(&status) ||
        (fd = open_name(domain->path, O_RDWR | O_CREAT)) < 0)
        return;
    lock =
        !fstat(fd, &status) && is_private_file(&status) ? namefile_lock(domain, fd) : NAMEFILE_BUSY;
    /* If another domain has taken the name meanwhile, it keeps it. */
    if (lock > NAMEFILE_BUSY &&
        (lists_domain(domain, fd) || (lock == NAMEFILE_EXCLUSIVE && !try_listing(fd))) &&
        !namefile_enlist(domain, fd, (enum namefile_lock)lock))
        close(fd);
    else
        namefile_close(fd);
}

static int each_name(const char *folder, void (*visit)(const char *name, void *context),
                     void *context)
{
    DIR *stream = opendir(folder);
    struct dirent *entry;

    if (!stream)
        return fail_errno(errno, "cannot read the name directory %s", folder);
    while ((entry = readdir(stream))) {
        char *suffix = strrchr(entry->d_name, '.');

        if (suffix && suffix != entry->d_name && !strcmp(suffix, SUFFIX)) {
            *suffix = '\0';
            visit(entry->d_name, context);
        }
    }
    closedir(stream);
    return 0;
}

static void sweep_one(const char *name, void *folder)
{
    char path[PATH_MAX + NAME_MAX + sizeof(SUFFIX)];
    struct stat status;
    int fd;

    (void)snprintf(path, sizeof(path), "%s/%s" SUFFIX, (const char *)folder, name);
    if ((fd = open_name(path, O_RDWR)) < 0)
        return;
    if (!fstat(fd, &status) && is_private_file(&status) && lock_alone(path, fd) &&
        is_empty_or(fd, LISTING_MAGIC) && !try_listing(fd))
        unlink(path);
    namefile_close(fd);
}

void namefile_sweep(const shoal_domain *domain)
{
    char folder[PATH_MAX];

    folder_of(domain, folder);
    each_name(folder, sweep_one, folder);
}

static int remove_if_dead(const shoal_domain *domain, int fd, uint64_t *bytes)
{
    struct stat status;
    int number, rc;

    if (fstat(fd, &status))
        return fail_errno(errno, "domain '%s': cannot stat %s", domain->name, domain->path);
    /* An empty file outside the name directory could be anyone's. */
    if (domain->file_backed && !status.st_size)
        return fail(SHOAL_ERR_DENIED, "%s is not Shoal's file", domain->path);
    if ((rc = check_is_ours(domain, fd)))
        return rc;
    number = domain->observer ? file_test_lock(fd, NAME_BYTE) : file_lock(fd, NAME_BYTE, F_WRLCK);
    if (!number && !domain->file_backed)
        number = try_listing(fd);
    if (number && number != EAGAIN && number != EACCES)
        return fail_errno(number, "domain '%s': cannot tell whether it is in use", domain->name);
    if (number || !path_names_inode(domain->path, &status))
        return fail(SHOAL_ERR_BUSY, "domain '%s' is in use", domain->name);
    *bytes = (uint64_t)status.st_blocks * 512;
    return domain->observer ? 0 : namefile_discard(domain, fd);
}

int namefile_remove_dead(const shoal_domain *domain, uint64_t *bytes)
{
    int fd = namefile_open(domain, false), rc;

    if (fd < 0)
        return fd;
    rc = remove_if_dead(domain, fd, bytes);
    namefile_close(fd);
    return rc;
}

int shoal_domain_list(void (*visit)(const char *name, void *context), void *context)
{
    char folder[PATH_MAX];
    int rc;

    if (!visit)
        return fail_null("visit");
    if ((rc = find_folder(false, folder)))
        return rc == SHOAL_ERR_NOT_FOUND ? 0 : rc;
    return each_name(folder, visit, context);
}
