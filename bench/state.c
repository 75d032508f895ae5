#include "bench/state.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "bench/runner/team.h"
#include "shm/base/hash.h"

#define FOLDER_VARIABLE "SHOAL_BENCH_FOLDER"
#define PAGE_WORDS 512

static const char *setting(const char *name)
{
    const char *value = getenv(name);

    if (!value)
        bench_fail("%s is not set", name);
    return value;
}

size_t state_bytes(void)
{
    return align_up(strtoull(setting(STATE_VARIABLE), NULL, 10) * MiB, TENSOR_BYTES);
}

void state_fill(void *data, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i < bytes / sizeof(uint64_t); i++)
        ((uint64_t *)data)[i] = hash_mix(seed << 40 | i);
}

void state_check_and_spoil(void *data, size_t bytes, uint64_t seed)
{
    uint64_t *words = data;

    for (size_t i = 0; i < bytes / sizeof(*words); i += PAGE_WORDS) {
        if (words[i] != hash_mix(seed << 40 | i))
            bench_fail("what was read is not what was written");
        words[i]++;
    }
}

/* The keeper is the launcher's parent, and is who sweeps. */
static const char *folder_of(pid_t keeper)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/shoal-bench.%d", setting(DISK_VARIABLE), keeper);
    return path;
}

void disk_launch(const struct match *match)
{
    const char *folder = folder_of(getppid());
    struct statfs system;

    must(mkdir(folder, 0700), folder);
    must(statfs(folder, &system), folder);
    if (system.f_type == TMPFS_MAGIC)
        bench_fail("%s is in memory; give --disk a folder on a disk", folder);
    must(setenv(FOLDER_VARIABLE, folder, 1), "setenv");
    launch_workers(match);
}

void disk_sweep(void)
{
    remove_folder(folder_of(getpid()));
}

const char *disk_folder(void)
{
    return setting(FOLDER_VARIABLE);
}

void disk_forget(const char *path)
{
    int fd = must(open(path, O_RDONLY | O_CLOEXEC), path);

    if (posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED))
        bench_fail("cannot drop %s from the page cache", path);
    close(fd);
}

void round_took(struct worker *worker, uint64_t nanoseconds)
{
    _Atomic uint64_t *arrivals = (_Atomic uint64_t *)((char *)worker->shared + SHARED_BYTES) - 1;
    uint64_t ranks = match_processes(worker->match);
    uint64_t everyone = (atomic_fetch_add(arrivals, 1) / ranks + 1) * ranks;

    while (atomic_load(arrivals) < everyone)
        usleep(2000);
    worker->began = 1;
    worker->ended = 1 + nanoseconds;
}
