/*
 * Contenders written in Python. A worker starts bench/python/ID.py, and for each round writes it a
 * line with the iterations and reads one with the clock's readings. harness.py is the other end.
 */
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/bench.h"
#include "bench/rivals/network.h"
#include "bench/runner/worker.h"
#include "bench/state.h"

static int cpus[2];
static FILE *script;

static void launch(const struct match *match)
{
    choose_cpus(cpus);
    enter_private_network();
    setenv("GLOO_SOCKET_IFNAME", "lo", 1);
    launch_workers(match);
}

static void launch_with_disk(const struct match *match)
{
    choose_cpus(cpus);
    disk_launch(match);
}

/* iceoryx2 cannot keep its memory in the scratch folder, so it puts that name before its files'. */
static void sweep(void)
{
    char folder[PATH_MAX], pattern[PATH_MAX + 2];
    glob_t found;

    if (!getcwd(folder, sizeof(folder)))
        return;
    snprintf(pattern, sizeof(pattern), "%s-*", folder);
    if (glob(pattern, 0, NULL, &found))
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
}

static void await_script(struct worker *worker)
{
    char line[MESSAGE_BYTES], *end;

    if (!fgets(line, sizeof(line), script))
        bench_fail("%s.py has failed; it runs under `./dev bench`", worker->match->id);
    worker->began = strtoull(line, &end, 10);
    worker->ended = strtoull(end, NULL, 10);
}

static void start_script(struct worker *worker, const char *side)
{
    const struct match *match = worker->match;
    const char *python = getenv("SHOAL_PYTHON");
    char path[PATH_MAX], numbers[128];
    int ends[2];

    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "socketpair");
    int inherited = must(dup(ends[1]), "dup");
    snprintf(path, sizeof(path), SCRIPTS "/%s.py", match->id);
    snprintf(numbers, sizeof(numbers), "%d %d %d %zu %d %d %d", inherited, worker->rank,
             match_processes(match), match->bytes, match->items, cpus[0], cpus[1]);
    launch_program(
        (const char *[]){python ? python : "python3", path, side, match->label, numbers, NULL},
        STDERR_FILENO);
    close(inherited);
    close(ends[1]);
    if (!(script = fdopen(ends[0], "r")))
        bench_fail("cannot read from %s", path);
    await_script(worker);
}

static void run_script(struct worker *worker, uint64_t iterations)
{
    dprintf(fileno(script), "%" PRIu64 "\n", iterations);
    await_script(worker);
}

/* Rank 1 only sleeps, which leaves its core to whatever the script starts. */
static void start_alone(struct worker *worker, const char *side)
{
    if (worker->rank == 0) {
        must(sem_init(worker->shared, 1, 0), "sem_init");
        start_script(worker, side);
    }
}

static void run_alone(struct worker *worker, uint64_t iterations)
{
    struct worker *times = (struct worker *)((sem_t *)worker->shared + 1);

    if (worker->rank == 0) {
        run_script(worker, iterations);
        *times = *worker;
        must(sem_post(worker->shared), "sem_post");
    } else {
        must(sem_wait(worker->shared), "sem_wait");
        worker->began = times->began;
        worker->ended = times->ended;
    }
}

static void shoal_alone(struct worker *worker)
{
    start_alone(worker, "shoal");
}

static void rival_alone(struct worker *worker)
{
    start_alone(worker, worker->match->rival_name);
}

static void shoal_rank(struct worker *worker)
{
    start_script(worker, "shoal");
}

static void rival_rank(struct worker *worker)
{
    start_script(worker, worker->match->rival_name);
}

const struct contender python_shoal = {
    .delegates = true, .launch = launch, .setup = shoal_alone, .run = run_alone};
const struct contender python_rival = {
    .delegates = true, .launch = launch, .setup = rival_alone, .run = run_alone};
const struct contender python_shoal_ranks = {
    .delegates = true, .launch = launch, .setup = shoal_rank, .run = run_script};
const struct contender python_rival_ranks = {
    .delegates = true, .launch = launch, .setup = rival_rank, .run = run_script, .sweep = sweep};
const struct contender python_shoal_disk = {.delegates = true,
                                            .launch = launch_with_disk,
                                            .setup = shoal_alone,
                                            .run = run_alone,
                                            .sweep = disk_sweep};
const struct contender python_rival_disk = {.delegates = true,
                                            .launch = launch_with_disk,
                                            .setup = rival_alone,
                                            .run = run_alone,
                                            .sweep = disk_sweep};
