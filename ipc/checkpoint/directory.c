/*
 * A directory holds step-N.safetensors for each checkpoint, and a .shoal-draft-X while one is being
 * written. Other files are never touched.
 *
 * A save locks the directory, removes old drafts, writes and syncs its own, and commits by renaming
 * it. It syncs the directory before it removes any older checkpoint. A death leaves at most a draft
 * and some checkpoints too many, and the kernel drops the lock.
 *
 * Each draft has a name of its own. So where the lock does not reach, as between the clients of
 * some network file systems, one save can make another fail, but cannot damage a checkpoint.
 */
#include "ipc/checkpoint/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/base/clock.h"
#include "shm/base/hash.h"

#define STEP_PREFIX "step-"
#define DRAFT_PREFIX ".shoal-draft-"
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define LOCK_POLL (2 * MILLISECOND)

struct file_name checkpoint_file_name(uint64_t step)
{
    struct file_name name;

    snprintf(name.text, sizeof(name.text), STEP_PREFIX "%010" PRIu64 ".safetensors", step);
    return name;
}

int directory_check_path(const char *directory)
{
    if (!directory || !*directory)
        return fail(SHOAL_ERR_INVALID, "the checkpoint directory is NULL or empty");
    return 0;
}

static uint64_t step_of(const struct dirent *entry)
{
    return strtoull(entry->d_name + strlen(STEP_PREFIX), NULL, 10);
}

static int is_checkpoint(const struct dirent *entry)
{
    return !strncmp(entry->d_name, STEP_PREFIX, strlen(STEP_PREFIX)) &&
           !strcmp(entry->d_name, checkpoint_file_name(step_of(entry)).text);
}

static int is_draft(const struct dirent *entry)
{
    return !strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX));
}

static int newest_first(const struct dirent **a, const struct dirent **b)
{
    return (step_of(*a) < step_of(*b)) - (step_of(*a) > step_of(*b));
}

struct listing {
    struct dirent **entries;
    int count;
};

static int list(int directory, int (*wanted)(const struct dirent *), struct listing *listing)
{
    listing->count = scandirat(directory, ".", &listing->entries, wanted,
                               wanted == is_checkpoint ? newest_first : NULL);
    return listing->count < 0 ? fail_errno(errno, "cannot list the directory") : 0;
}

static void listing_free(struct listing *listing)
{
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

static int find_newest(int directory, uint64_t *step)
{
    struct listing listing;
    int rc = list(directory, is_checkpoint, &listing);

    if (rc)
        return rc;
    if (listing.count)
        *step = step_of(listing.entries[0]);
    else
        rc = fail(SHOAL_ERR_NOT_FOUND, "there is none");
    listing_free(&listing);
    return rc;
}

static int open_step(int directory, uint64_t step, int *fd)
{
    struct file_name name = checkpoint_file_name(step);

    /* Without O_NONBLOCK, a FIFO of that name would hang the caller. */
    if ((*fd = openat(directory, name.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) >= 0)
        return 0;
    if (errno == ENOENT)
        return fail(SHOAL_ERR_NOT_FOUND, "there is none of step %" PRIu64, step);
    return fail_errno(errno, "cannot open %s", name.text);
}

/* A save may remove the newest between the listing and the opening, once there is a newer one. */
static int open_newest(int directory, uint64_t *step, int *fd)
{
    for (uint64_t missing = SHOAL_NEWEST;; missing = *step) {
        int rc = find_newest(directory, step);

        if (rc || (rc = open_step(directory, *step, fd)) != SHOAL_ERR_NOT_FOUND)
            return rc;
        if (*step == missing)
            return fail(SHOAL_ERR_CORRUPT, "%s is a link to nothing",
                        checkpoint_file_name(*step).text);
    }
}

static int open_directory(const char *path, int *directory)
{
    if ((*directory = open(path, DIRECTORY_FLAGS)) >= 0)
        return 0;
    if (errno == ENOENT)
        return fail(SHOAL_ERR_NOT_FOUND, "there is no such directory");
    if (errno == ENOTDIR)
        return fail(SHOAL_ERR_INVALID, "it is not a directory");
    return fail_errno(errno, "cannot open the directory");
}

int directory_open_step(const char *directory, uint64_t *step, int *fd)
{
    int opened;
    int rc = open_directory(directory, &opened);

    if (rc)
        return rc;
    rc = *step == SHOAL_NEWEST ? open_newest(opened, step, fd) : open_step(opened, *step, fd);
    close(opened);
    return rc;
}

/* EINVAL: this file system has no such thing as syncing a directory. */
static int sync_directory(int directory)
{
    if (TEMP_FAILURE_RETRY(fsync(directory)) && errno != EINVAL)
        return fail_errno(errno, "cannot sync the directory");
    return 0;
}

/* A new directory is durable only once its parent has been synced. */
static int make_directory(const char *path)
{
    char above[PATH_MAX + sizeof("/..")];
    int parent, rc;

    if (!access(path, F_OK))
        return 0;
    if (mkdir(path, 0777) && errno != EEXIST)
        return fail_errno(errno, "cannot create '%s'", path);
    snprintf(above, sizeof(above), "%s/..", path);
    if ((parent = open(above, DIRECTORY_FLAGS)) < 0)
        return fail_errno(errno, "cannot open '%s'", above);
    rc = sync_directory(parent);
    close(parent);
    return rc;
}

static int make_directories(const char *path)
{
    char *prefix = strdup(path);
    int rc = 0;

    if (!prefix)
        return fail_no_heap();
    for (char *slash = prefix; !rc && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        rc = make_directory(prefix);
        *slash = '/';
    }
    free(prefix);
    return rc ? rc : make_directory(path);
}

/* Any other failure means a file system without locks. */
static int lock_directory(int directory, uint64_t timeout)
{
    uint64_t deadline = clock_deadline(clock_now(), timeout);
    struct timespec pause = clock_timespec(LOCK_POLL);

    while (flock(directory, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        if (clock_now() >= deadline)
            return fail(SHOAL_TIMED_OUT, "timed out waiting for another save into the directory");
        if (nanosleep(&pause, NULL))
            return SHOAL_INTERRUPTED;
    }
    return 0;
}

/* A draft that cannot be removed, such as another user's, is no reason to lose this save. */
static int remove_old_drafts(int directory)
{
    struct listing listing;
    int rc = list(directory, is_draft, &listing);

    if (rc)
        return rc;
    for (int i = 0; i < listing.count; i++)
        unlinkat(directory, listing.entries[i]->d_name, 0);
    listing_free(&listing);
    return 0;
}

static int rename_draft(struct draft *draft, struct file_name name)
{
    if (renameat(draft->directory, draft->name.text, draft->directory, name.text))
        return fail_errno(errno, "a save is committed by renaming a file, and that fails here");
    draft->name = name;
    return 0;
}

/* It is renamed once while empty, so that a folder that cannot rename is refused before the work.
 */
static int create_draft(struct draft *draft)
{
    struct file_name first, second;
    uint64_t random;
    int rc = random_u64(&random);

    if (rc)
        return rc;
    snprintf(first.text, sizeof(first.text), DRAFT_PREFIX "%016" PRIx64 "-new", random);
    snprintf(second.text, sizeof(second.text), DRAFT_PREFIX "%016" PRIx64, random);
    draft->fd = openat(draft->directory, first.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (draft->fd < 0)
        return fail_errno(errno, "cannot create a file");
    draft->name = first;
    return rename_draft(draft, second);
}

int draft_open(struct draft *draft, const char *directory, uint64_t timeout)
{
    int rc;

    *draft = (struct draft){.directory = -1, .fd = -1};
    if ((rc = make_directories(directory)) || (rc = open_directory(directory, &draft->directory)) ||
        (rc = lock_directory(draft->directory, timeout)) ||
        (rc = remove_old_drafts(draft->directory)))
        return rc;
    return create_draft(draft);
}

int draft_commit(struct draft *draft, uint64_t step)
{
    int rc = rename_draft(draft, checkpoint_file_name(step));

    if (rc)
        return rc;
    draft->name.text[0] = '\0';
    return sync_directory(draft->directory);
}

int draft_prune(const struct draft *draft, uint64_t step, uint32_t keep)
{
    struct listing listing;
    uint32_t seen = 0;
    int rc = list(draft->directory, is_checkpoint, &listing);

    if (rc)
        return rc;
    for (int i = 0; i < listing.count; i++) {
        const struct dirent *entry = listing.entries[i];

        if (step_of(entry) <= step && ++seen > keep &&
            unlinkat(draft->directory, entry->d_name, 0) && errno != ENOENT)
            rc = fail_errno(errno, "cannot remove %s", entry->d_name);
    }
    listing_free(&listing);
    return rc;
}

void draft_close(struct draft *draft)
{
    if (draft->fd >= 0)
        close(draft->fd);
    if (draft->directory < 0)
        return;
    if (draft->name.text[0])
        unlinkat(draft->directory, draft->name.text, 0);
    /* Closing would leave the lock with a child that another thread has forked meanwhile. */
    flock(draft->directory, LOCK_UN);
    close(draft->directory);
}
