/*
 * A directory holds these, and other files are never touched:
 *
 *     step-N.safetensors    the checkpoint of step N
 *     base-ID.safetensors   a save whose step was saved again, kept while deltas need it
 *     .shoal-draft-X        a save that is being written
 *
 * A save locks the directory, removes old drafts, writes and syncs its own, and commits by renaming
 * it. It syncs the directory before it removes any checkpoint. A death leaves at most a draft and
 * some files too many, and the kernel drops the lock.
 *
 * Each draft has a name of its own. So where the lock does not reach, as between the clients of
 * some network file systems, one save can make another fail, but cannot damage a file.
 */
#include "ipc/checkpoint/file/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/base/clock.h"
#include "shm/base/file.h"
#include "shm/base/hash.h"

#define STEP_PREFIX "step-"
#define BASE_PREFIX "base-"
#define DRAFT_PREFIX ".shoal-draft-"
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define LOCK_POLL (2 * MILLISECOND)

struct file_name checkpoint_file_name(uint64_t step)
{
    struct file_name name;

    snprintf(name.text, sizeof(name.text), STEP_PREFIX "%010" PRIu64 ".safetensors", step);
    return name;
}

struct file_name base_file_name(uint64_t id)
{
    struct file_name name;

    snprintf(name.text, sizeof(name.text), BASE_PREFIX "%016" PRIx64 ".safetensors", id);
    return name;
}

int directory_check_path(const char *directory)
{
    if (!directory || !*directory)
        return fail(SHOAL_ERR_INVALID, "the checkpoint directory is NULL or empty");
    return 0;
}

int directory_open(const char *path, int *directory)
{
    if ((*directory = file_off_stdio(open(path, DIRECTORY_FLAGS))) >= 0)
        return 0;
    if (errno == ENOENT)
        return fail(SHOAL_ERR_NOT_FOUND, "there is no such directory");
    if (errno == ENOTDIR)
        return fail(SHOAL_ERR_INVALID, "it is not a directory");
    return fail_errno(errno, "cannot open the directory");
}

int directory_open_file(int directory, const char *name, int *fd)
{
    *fd = file_off_stdio(openat(directory, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    return *fd < 0 ? fail_errno(errno, "cannot open it") : 0;
}

/* EINVAL: this file system has no such thing as syncing a directory. */
int directory_sync(int directory)
{
    if (TEMP_FAILURE_RETRY(fsync(directory)) && errno != EINVAL)
        return fail_errno(errno, "cannot sync the directory");
    return 0;
}

/* A family of files that are named after a number. */
struct naming {
    const char *prefix;
    int radix;
    struct file_name (*name)(uint64_t number);
};

static struct file_name draft_file_name(uint64_t number)
{
    struct file_name name;

    snprintf(name.text, sizeof(name.text), DRAFT_PREFIX "%016" PRIx64, number);
    return name;
}

static int highest_first(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a < b) - (a > b);
}

static int list(int directory, struct naming naming, struct listing *listing)
{
    struct dirent **entries;
    int count = scandirat(directory, ".", &entries, NULL, NULL);

    *listing = (struct listing){0};
    if (count < 0)
        return fail_errno(errno, "cannot list the directory");
    listing->numbers = calloc((size_t)count + 1, sizeof(*listing->numbers));
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;

        if (listing->numbers && !strncmp(name, naming.prefix, strlen(naming.prefix))) {
            uint64_t number = strtoull(name + strlen(naming.prefix), NULL, naming.radix);

            if (!strcmp(name, naming.name(number).text))
                listing->numbers[listing->count++] = number;
        }
        free(entries[i]);
    }
    free(entries);
    if (!listing->numbers)
        return fail_no_heap();
    qsort(listing->numbers, listing->count, sizeof(*listing->numbers), highest_first);
    return 0;
}

int directory_list_steps(int directory, struct listing *steps)
{
    return list(directory, (struct naming){STEP_PREFIX, 10, checkpoint_file_name}, steps);
}

int directory_list_bases(int directory, struct listing *ids)
{
    return list(directory, (struct naming){BASE_PREFIX, 16, base_file_name}, ids);
}

static int make_directory(const char *path)
{
    if (access(path, F_OK) && mkdir(path, 0777) && errno != EEXIST && errno != ENOTDIR)
        return fail_errno(errno, "cannot create '%s'", path);
    return 0;
}

static int make_directories(const char *path)
{
    char *prefix;
    int rc = 0;

    if (!access(path, F_OK))
        return 0;
    if (!(prefix = strdup(path)))
        return fail_no_heap();
    for (char *slash = prefix; !rc && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        rc = make_directory(prefix);
        *slash = '/';
    }
    free(prefix);
    return rc ? rc : make_directory(path);
}

/* Up to the root of the file system, or to one that may not be read, and so is not new. */
static int sync_ancestors(int directory)
{
    struct stat below, above;
    int current = directory, rc = 0;

    if (fstat(directory, &below))
        return fail_errno(errno, "cannot stat the directory");
    for (bool more = true; more && !rc; below = above) {
        int parent = openat(current, "..", DIRECTORY_FLAGS);

        above = below;
        if ((parent < 0 || fstat(parent, &above)) && errno != EACCES)
            rc = fail_errno(errno, "cannot open a directory above");
        more = above.st_dev == below.st_dev && above.st_ino != below.st_ino;
        if (more && !rc)
            rc = directory_sync(parent);
        if (current != directory)
            close(current);
        current = parent;
    }
    if (current >= 0)
        close(current);
    return rc;
}

/*
 * A new directory is durable only once its parent has been synced. Whoever made it may have died
 * before that, or been `mkdir -p`, so the first save into it sees to it.
 */
static int secure_directory(int directory)
{
    struct listing steps;
    int rc = directory_list_steps(directory, &steps);

    if (!rc && !steps.count)
        rc = sync_ancestors(directory);
    free(steps.numbers);
    return rc;
}

/*
 * A child that was forked during a save would inherit the directory's lock, and keep it after the
 * saver's death. So it closes the descriptors of all drafts.
 */
static pthread_mutex_t drafts_guard = PTHREAD_MUTEX_INITIALIZER;
static struct draft *drafts;

static void guard_enter(void)
{
    pthread_mutex_lock(&drafts_guard);
}

static void guard_leave(void)
{
    pthread_mutex_unlock(&drafts_guard);
}

static void disown_after_fork(void)
{
    for (; drafts; drafts = drafts->next) {
        close(drafts->directory);
        if (drafts->fd >= 0)
            close(drafts->fd);
        drafts->directory = drafts->fd = -1;
    }
    guard_leave();
}

AT_LOAD static void watch_forks(void)
{
    pthread_atfork(guard_enter, guard_leave, disown_after_fork);
}

static int enter_directory(struct draft *draft, const char *path)
{
    int rc;

    guard_enter();
    if (!(rc = directory_open(path, &draft->directory))) {
        draft->next = drafts;
        drafts = draft;
    }
    guard_leave();
    return rc;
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
    struct listing old;
    int rc = list(directory, (struct naming){DRAFT_PREFIX, 16, draft_file_name}, &old);

    for (size_t i = 0; i < old.count; i++)
        unlinkat(directory, draft_file_name(old.numbers[i]).text, 0);
    free(old.numbers);
    return rc;
}

static int rename_draft(struct draft *draft, struct file_name name)
{
    if (renameat(draft->directory, draft->name.text, draft->directory, name.text))
        return fail_errno(errno, "a save is committed by renaming a file, and that fails here");
    draft->name = name;
    return 0;
}

/* It is renamed once while empty, so that a folder that cannot is refused before the work. */
static int create_draft(struct draft *draft)
{
    struct file_name name;
    uint64_t random;
    int rc = random_u64(&random);

    if (rc)
        return rc;
    name = draft_file_name(random);
    draft->fd = file_off_stdio(
        openat(draft->directory, name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (draft->fd < 0)
        return fail_errno(errno, "cannot create a file");
    draft->name = name;
    return rename_draft(draft, draft_file_name(~random));
}

int draft_open(struct draft *draft, const char *directory, uint64_t timeout)
{
    int rc;

    *draft = (struct draft){.directory = -1, .fd = -1};
    if ((rc = make_directories(directory)) || (rc = enter_directory(draft, directory)) ||
        (rc = lock_directory(draft->directory, timeout)) ||
        (rc = secure_directory(draft->directory)) || (rc = remove_old_drafts(draft->directory)))
        return rc;
    return create_draft(draft);
}

int draft_commit(struct draft *draft, uint64_t step)
{
    int rc = rename_draft(draft, checkpoint_file_name(step));

    if (rc)
        return rc;
    draft->name.text[0] = '\0';
    return directory_sync(draft->directory);
}

void draft_close(struct draft *draft)
{
    struct draft **link = &drafts;
    int fd = draft->fd;

    if (draft->directory < 0)
        return;
    if (draft->name.text[0])
        unlinkat(draft->directory, draft->name.text, 0);
    guard_enter();
    while (*link != draft)
        link = &(*link)->next;
    *link = draft->next;
    close(draft->directory);
    guard_leave();
    draft->directory = draft->fd = -1;
    if (fd >= 0)
        close(fd);
}
