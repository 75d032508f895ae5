#include "shm/base/host.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shm/base/compiler.h"

#define TEXT_SIZE 4096
#define UNKNOWN UINT64_MAX

/* The two versions of the memory controller differ only in their names. */
static const struct controller {
    const char *marker; /* before the process's path in /proc/self/cgroup */
    const char *mount;
    const char *limit;
    const char *usage;
    const char *cache[2]; /* in memory.stat */
} controllers[] = {
    {"\n0::",
     "/sys/fs/cgroup",
     "memory.max",
     "memory.current",
     {"\nactive_file ", "\ninactive_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"\ntotal_active_file ", "\ntotal_inactive_file "}},
};

/* The text starts with a newline, so that every line does. A missing file reads as empty. */
static void read_text(const char *folder, const char *file, char text[TEXT_SIZE])
{
    char path[PATH_MAX + 32];
    ssize_t length = 0;
    int fd;

    (void)snprintf(path, sizeof(path), "%s/%s", folder, file);
    fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        length = read(fd, text + 1, TEXT_SIZE - 2);
        close(fd);
    }
    text[0] = '\n';
    text[length > 0 ? length + 1 : 1] = '\0';
}

static uint64_t read_number(const char *folder, const char *file, const char *label,
                            uint64_t otherwise)
{
    char text[TEXT_SIZE], *start, *end;
    uint64_t number;

    read_text(folder, file, text);
    start = strstr(text, label);
    if (!start)
        return otherwise;
    start += strlen(label);
    number = strtoull(start, &end, 10);
    return end == start ? otherwise : number;
}

static uint64_t meminfo(const char *label)
{
    return read_number("/proc", "meminfo", label, UNKNOWN / KiB) * KiB;
}

static uint64_t usage_without_cache(const struct controller *controller, const char *folder)
{
    uint64_t usage = read_number(folder, controller->usage, "\n", 0);

    for (size_t i = 0; i < ARRAY_SIZE(controller->cache); i++)
        usage -= min_u64(usage, read_number(folder, "memory.stat", controller->cache[i], 0));
    return usage;
}

/*
 * The least of `bound` and what each group from the process's up to the root allows. In a container
 * only the last may exist.
 */
static uint64_t apply_cgroups(uint64_t bound, bool less_usage)
{
    char groups[TEXT_SIZE], folder[PATH_MAX];

    read_text("/proc/self", "cgroup", groups);
    for (size_t i = 0; i < ARRAY_SIZE(controllers); i++) {
        const struct controller *controller = &controllers[i];
        const char *path = strstr(groups, controller->marker);

        if (!path)
            continue;
        path += strlen(controller->marker);
        (void)snprintf(folder, sizeof(folder), "%s%.*s", controller->mount,
                       (int)strcspn(path, "\n"), path);
        for (; strlen(folder) >= strlen(controller->mount); *strrchr(folder, '/') = '\0') {
            uint64_t limit = read_number(folder, controller->limit, "\n", UNKNOWN);

            /* Version 1 spells "no limit" as a number near 2^63. */
            if (limit >= UNKNOWN / 4)
                continue;
            if (less_usage)
                limit -= min_u64(limit, usage_without_cache(controller, folder));
            bound = min_u64(bound, limit);
        }
    }
    return bound;
}

uint64_t host_memory_limit(void)
{
    return apply_cgroups(meminfo("\nMemTotal:"), false);
}

uint64_t host_memory_available(void)
{
    return apply_cgroups(meminfo("\nMemAvailable:"), true);
}
