/* shoal doctor: tries what a job would, and says what to do about whatever falls short. */
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/magic.h>
#include <shoal/domain.h>
#include <shoal/tensor.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "cli/common.h"

#define TRIAL_BYTES (2 << 20)

static const char help[] =
    "usage: shoal doctor [DIR]\n"
    "\n"
    "Checks the name directory, /proc, memory limits, huge pages, NUMA and io_uring, by making a\n"
    "small domain of its own, and says what to do about each finding. With DIR it also checks\n"
    "that directory as a place for checkpoints. Run it where the job runs: in the same container, "
    "say.\n"
    "\n"
    "It exits with 1 if a job would fail. What would only slow one down is a warning.\n"
    "\n"
    "example: shoal doctor checkpoints\n";

enum grade {
    GOOD,
    WARNING,
    FAILURE,
};

static enum grade worst;

/* `remedy` may be NULL. */
static __attribute__((format(printf, 4, 5))) void
report(enum grade grade, const char *subject, const char *remedy, const char *format, ...)
{
    static const char *const grades[] = {"ok", "warning", "FAILED"};
    char finding[2048], *shown;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(finding, sizeof(finding), format, arguments);
    va_end(arguments);
    shown = printable(finding);
    printf("%-8s %-15s %s\n", grades[grade], subject, shown);
    free(shown);
    if (remedy)
        printf("%24s -> %s\n", "", remedy);
    worst = grade > worst ? grade : worst;
}

/* The first line of a kernel setting, or "". It lasts until the next call. */
static const char *setting(const char *path)
{
    static char line[128];
    FILE *file = fopen(path, "re");

    if (!file || !fgets(line, sizeof(line), file))
        *line = '\0';
    if (file)
        fclose(file);
    line[strcspn(line, "\n")] = '\0';
    return line;
}

static void check_reach(shoal_domain *domain)
{
    shoal_domain *observer = NULL;

    if (shoal_domain_open(shoal_domain_name(domain),
                          SHOAL_OPTIONS(domain, .observe = true, .timeout = SHOAL_SECONDS(1)),
                          &observer))
        report(FAILURE, "/proc", "mount /proc for this PID namespace, or name domains by a path",
               "%s", shoal_last_error());
    else
        report(GOOD, "/proc", NULL, "a domain can be found by its name");
    shoal_domain_close(observer);
}

static bool is_limited(int resource)
{
    struct rlimit limit;

    return !getrlimit(resource, &limit) && limit.rlim_cur != RLIM_INFINITY;
}

static void check_memory(uint64_t capacity)
{
    const char *remedy =
        is_limited(RLIMIT_AS)      ? "raise ulimit -v: a domain maps about three times its capacity"
        : is_limited(RLIMIT_FSIZE) ? "raise ulimit -f: a domain is one large sparse file"
                                   : NULL;
    struct sysinfo host = {0};
    uint64_t total;

    sysinfo(&host);
    total = (uint64_t)host.totalram * host.mem_unit;
    if (capacity + TRIAL_BYTES >= total)
        report(GOOD, "memory", NULL, "a domain can grow to the host's %s", bytes_text(total).text);
    else if (remedy)
        report(WARNING, "memory", remedy, "a domain can grow to only %s of the host's %s",
               bytes_text(capacity).text, bytes_text(total).text);
    else
        report(GOOD, "memory", "for more, raise the container's limit; --shm-size plays no part",
               "the cgroup lets a domain grow to %s of the host's %s", bytes_text(capacity).text,
               bytes_text(total).text);
}

static void check_huge_pages(const shoal_domain_stats *stats)
{
    if (stats->huge_bytes)
        report(GOOD, "huge pages", NULL, "tensors get pages of 2 MiB");
    else if (strstr(setting("/sys/kernel/mm/transparent_hugepage/shmem_enabled"), "[deny]"))
        report(WARNING, "huge pages",
               "as root, write 'never' or 'advise' to "
               "/sys/kernel/mm/transparent_hugepage/shmem_enabled",
               "denied for shared memory, so first touches and random access are slower");
    else
        report(WARNING, "huge pages",
               "they need Linux 6.1 with transparent huge pages, and memory that is not fragmented",
               "none could be had, so first touches and random access are slower");
}

static void check_numa(const shoal_domain_stats *stats)
{
    int nodes = shoal_numa_node_count();

    if (nodes == 1)
        report(GOOD, "NUMA", NULL, "one node, so placement does not matter");
    else if (stats->unplaced_bytes)
        report(WARNING, "NUMA", "allow mbind(); in Docker, --cap-add SYS_NICE does",
               "%d nodes, but placement is refused, so memory lands where it is first touched",
               nodes);
    else
        report(GOOD, "NUMA", NULL, "%d nodes, and memory is placed as asked", nodes);
}

static void check_tensors(shoal_domain *domain)
{
    shoal_domain_stats stats = {.size = sizeof(stats)};
    shoal_tensor tensor;

    if (shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &(int64_t){TRIAL_BYTES}, NULL, &tensor)) {
        report(FAILURE, "memory", "free some, or raise the container's limit or the ulimits", "%s",
               shoal_last_error());
        return;
    }
    shoal_domain_stat(domain, &stats);
    shoal_tensor_release(tensor);
    check_memory(stats.capacity);
    check_huge_pages(&stats);
    check_numa(&stats);
}

static void ignore_name(const char *name, void *context)
{
    (void)name;
    (void)context;
}

static void check_domain(void)
{
    const char *chosen = getenv("SHOAL_DIR");
    shoal_domain *domain;

    if (shoal_domain_list(ignore_name, NULL)) {
        report(FAILURE, "name directory", "set SHOAL_DIR to a directory that only you can write to",
               "%s", shoal_last_error());
        return;
    }
    if (shoal_domain_open(NULL, NULL, &domain)) {
        report(FAILURE, "domain", "no job can start until this is mended", "%s",
               shoal_last_error());
        return;
    }
    if (chosen && *chosen)
        report(GOOD, "name directory", NULL, "%s is private and writable", chosen);
    else
        report(GOOD, "name directory", NULL, "/tmp/shoal-%u is private and writable", geteuid());
    check_reach(domain);
    check_tensors(domain);
    shoal_domain_close(domain);
}

static void check_io_uring(void)
{
    struct io_uring_params parameters = {0};
    int fd = (int)syscall(SYS_io_uring_setup, 8, &parameters), number = errno;
    const char *remedy = "allow the io_uring calls in the container's seccomp profile";

    if (fd >= 0) {
        close(fd);
        report(GOOD, "io_uring", NULL, "checkpoints can use it");
        return;
    }
    if (number == ENOMEM)
        remedy = "raise ulimit -l";
    else if (strtol(setting("/proc/sys/kernel/io_uring_disabled"), NULL, 10))
        remedy = "as root, sysctl kernel.io_uring_disabled=0";
    report(WARNING, "io_uring", remedy, "refused (%s), so checkpoints are written more slowly",
           strerror(number));
}

/* The trial file is unlinked at once. */
static void check_directory(const char *directory)
{
    struct statfs system;
    char *path;
    int fd;

    allocated(asprintf(&path, "%s/.shoal-doctor-XXXXXX", directory) < 0 ? NULL : path);
    if ((fd = mkstemp(path)) < 0 || unlink(path) || fstatfs(fd, &system))
        report(FAILURE, "checkpoints", "create the directory, or choose one that you can write to",
               "%s: %s", directory, strerror(errno));
    else if (system.f_type == TMPFS_MAGIC)
        report(WARNING, "checkpoints", "choose a directory on a disk",
               "%s is in memory, and will not outlast the host", directory);
    else if (fcntl(fd, F_SETFL, O_DIRECT))
        report(WARNING, "checkpoints", "prefer a local ext4 or XFS file system",
               "%s refuses O_DIRECT, so saves go through the page cache", directory);
    else
        report(GOOD, "checkpoints", NULL, "%s takes O_DIRECT, and has %s free", directory,
               bytes_text((uint64_t)system.f_bavail * (uint64_t)system.f_bsize).text);
    if (fd >= 0)
        close(fd);
    free(path);
}

int command_doctor(int argc, char **argv)
{
    int first = parse_help_only(argc, argv, help);

    if (argc - first > 1 || (first < argc && !*argv[first])) {
        complain("doctor takes one directory, or none");
        usage_error(argv[0]);
    }
    check_domain();
    check_io_uring();
    if (first < argc)
        check_directory(argv[first]);
    return worst == FAILURE ? EXIT_FAILURE : EXIT_SUCCESS;
}
