#include "bench/runner/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/mailbox.h"
#include "bench/runner/statistics.h"
#include "shm/base/clock.h"

#define MAX_ARGUMENTS 96

/* Latency also depends on a line's address, so the probe takes the median over several. */
#define PROBE_LINES 9
#define PROBE_TRIPS 32

struct shared_file {
    char for_contender[SHARED_BYTES];
    alignas(LINE_PAIR) _Atomic uint64_t arrivals;
    struct mailbox probes[PROBE_LINES][2];
};

static const struct contender *contender;
static struct shared_file *shared;
static int runner = -1;

void bench_fail(const char *format, ...)
{
    struct reply reply = {0};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reply.error, sizeof(reply.error), format, arguments);
    va_end(arguments);
    if (runner < 0)
        fprintf(stderr, "shoal-bench: %s\n", reply.error);
    else
        send(runner, &reply, sizeof(reply), MSG_NOSIGNAL);
    _exit(1);
}

long must(long result, const char *what)
{
    if (result < 0)
        bench_fail("%s: %s", what, strerror(errno));
    return result;
}

/* One of the numbers on a kernel file's first line, or `otherwise` if there is no such file. */
static uint64_t number_in(const char *path, int field, uint64_t otherwise)
{
    FILE *file = fopen(path, "re");
    char line[128], *rest = line;
    uint64_t number = otherwise;

    if (!file)
        return otherwise;
    if (fgets(line, sizeof(line), file))
        for (int i = 0; i <= field; i++)
            number = strtoull(rest, &rest, 10);
    fclose(file);
    return number;
}

static uint64_t time_denied_a_core(void)
{
    return number_in("/proc/self/schedstat", 1, 0);
}

/* A core is known by the first of its CPUs. */
static uint64_t core_of(int cpu)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
             cpu);
    return number_in(path, 0, cpu);
}

bool choose_cpus(int cpus[2])
{
    cpu_set_t allowed;
    int found = 0;

    if (sched_getaffinity(0, sizeof(allowed), &allowed))
        return false;
    for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed) && (found == 0 || core_of(cpu) != core_of(cpus[0])))
            cpus[found++] = cpu;
    return found == 2;
}

static void pin(int rank)
{
    cpu_set_t only;
    int cpus[2];

    if (!choose_cpus(cpus))
        bench_fail("rank %d was started with fewer than two cores", rank);
    CPU_ZERO(&only);
    CPU_SET(cpus[rank % 2], &only);
    must(sched_setaffinity(0, sizeof(only), &only), "sched_setaffinity");
}

static void connect_to_runner(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = SOCKET_FILE};
    int fd = must(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket");

    must(connect(fd, (struct sockaddr *)&address, sizeof(address)), "connecting to the runner");
    runner = fd;
}

void *room_for_huge_pages(size_t bytes)
{
    void *room = mmap(NULL, bytes + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    must(room == MAP_FAILED ? -1 : 0, "mmap");
    return (void *)align_up((uintptr_t)room, HUGE_PAGE);
}

static void map_shared_file(void)
{
    int fd = must(open(SHARED_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600), "opening shared memory");

    must(fallocate(fd, 0, 0, sizeof(*shared)), "reserving shared memory");
    shared = mmap(room_for_huge_pages(sizeof(*shared)), sizeof(*shared), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0);
    must(shared == MAP_FAILED ? -1 : 0, "mapping shared memory");
    close(fd);
}

static void meet(const struct worker *worker, bool sleeps)
{
    static uint64_t everyone;
    int processes = match_processes(worker->match);

    everyone += processes;
    atomic_fetch_add(&shared->arrivals, 1);
    while (atomic_load(&shared->arrivals) < everyone) {
        if (sleeps)
            usleep(100);
        else if (processes > 2)
            sched_yield();
        else
            cpu_relax();
    }
}

void worker_meet(const struct worker *worker)
{
    meet(worker, false);
}

/*
 * Shoal's memory is in huge pages where that works, so a rival's is too. Ranks take turns, and the
 * others sleep, since the call waits for a kernel thread on every core.
 */
static void make_shared_memory_huge(const struct worker *worker)
{
    for (int rank = 0; rank < match_processes(worker->match); rank++) {
        meet(worker, true);
        if (rank == worker->rank)
            madvise(shared, SHARED_BYTES, MADV_COLLAPSE);
    }
    meet(worker, true);
}

/* Times a cache line's round trip between the two cores, in nanoseconds. */
static double probe(const struct worker *worker)
{
    static uint64_t number;
    double times[PROBE_LINES];

    worker_meet(worker);
    if (worker->rank > 1)
        return 0;
    for (int line = 0; line < PROBE_LINES; line++) {
        struct mailbox *pair = shared->probes[line];
        uint64_t began = clock_now();

        for (int trip = 0; trip < PROBE_TRIPS; trip++) {
            number++;
            if (worker->rank == 0)
                mailbox_post(&pair[0], number);
            mailbox_await(&pair[!worker->rank], number);
            if (worker->rank == 1)
                mailbox_post(&pair[1], number);
        }
        times[line] = (double)(clock_now() - began) / PROBE_TRIPS;
    }
    return worker->rank == 0 ? quantile(times, PROBE_LINES, 0.5) : 0;
}

/* The workers probe for themselves, because a virtual CPU that sleeps may wake somewhere else. */
static struct reply play_round(struct worker *worker, uint64_t iterations)
{
    struct reply reply = {.probes[0] = probe(worker)};
    uint64_t denied = time_denied_a_core();

    worker_meet(worker);
    worker->ended = 0;
    worker->began = clock_now();
    contender->run(worker, iterations);
    reply.ended = worker->ended ? worker->ended : clock_now();
    reply.began = worker->began;
    reply.balance = worker->balance;
    memcpy(reply.tail, worker->tail, sizeof(reply.tail));
    reply.denied = contender->delegates ? 0 : time_denied_a_core() - denied;
    reply.probes[1] = probe(worker);
    worker->done += iterations;
    return reply;
}

static noreturn void serve(const struct match *match, int rank)
{
    struct worker worker = {.match = match, .rank = rank};
    struct reply reply = {0};
    uint64_t iterations;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    connect_to_runner();
    pin(rank);
    map_shared_file();
    make_shared_memory_huge(&worker);
    worker.shared = shared->for_contender;
    contender->setup(&worker);
    while (send(runner, &reply, sizeof(reply), MSG_NOSIGNAL) > 0 &&
           recv(runner, &iterations, sizeof(iterations), 0) > 0)
        reply = play_round(&worker, iterations);
    _exit(0);
}

void launch_workers(const struct match *match)
{
    for (int rank = 0; rank < match_processes(match); rank++)
        if (must(fork(), "fork") == 0)
            serve(match, rank);
}

void launch_program(const char *const *arguments, int output)
{
    if (must(fork(), "fork"))
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    must(dup2(output, STDOUT_FILENO), "dup2");
    must(dup2(output, STDERR_FILENO), "dup2");
    execvp(arguments[0], (char *const *)arguments);
    bench_fail("cannot run %s: %s", arguments[0], strerror(errno));
}

void launch_workers_through(const struct match *match, const char *const *starter,
                            const char *rank_variable)
{
    char program[PATH_MAX] = "", index[24];
    const char *tail[] = {program, WORKER_FLAG, index, rank_variable, NULL};
    const char *arguments[MAX_ARGUMENTS + ARRAY_SIZE(tail)];
    size_t count = 0;

    must(readlink("/proc/self/exe", program, sizeof(program) - 1), "/proc/self/exe");
    snprintf(index, sizeof(index), "%td", match - matches);
    for (; starter[count]; count++) {
        if (count == MAX_ARGUMENTS)
            bench_fail("%s has more than %d arguments", starter[0], MAX_ARGUMENTS);
        arguments[count] = starter[count];
    }
    memcpy(arguments + count, tail, sizeof(tail));
    launch_program(arguments, STDERR_FILENO);
}

void worker_main(char **arguments)
{
    const char *rank = arguments[0] && arguments[1] ? getenv(arguments[1]) : NULL;
    size_t index = rank ? strtoul(arguments[0], NULL, 10) : match_count;

    if (index >= match_count || !matches[index].rival)
        bench_fail(WORKER_FLAG " is only for the processes that shoal-bench starts");
    contender = matches[index].rival;
    serve(&matches[index], (int)strtol(rank, NULL, 10));
}

void launcher_main(const struct match *match, const struct contender *served, int runner_socket)
{
    int status;

    contender = served;
    runner = runner_socket;
    must(dup2(must(open("/dev/null", O_RDONLY | O_CLOEXEC), "/dev/null"), STDIN_FILENO), "dup2");
    if (contender->launch)
        contender->launch(match);
    else
        launch_workers(match);

    pid_t pid = must(wait(&status), "wait");
    if (WIFSIGNALED(status))
        bench_fail("process %d ended: %s", pid, strsignal(WTERMSIG(status)));
    bench_fail("process %d exited with status %d", pid, WEXITSTATUS(status));
}
