/*
 *     command -- keeper -- two workers
 *
 * A domain's name file is removed by the last peer to leave in good order, and that is the keeper.
 * It has a process group of its own, so it outlives a SIGKILL of the command's. The workers return
 * to the command's group, and so stop and continue with it.
 */
#include "cli/bench/pair.h"

#include <errno.h>
#include <shoal/numa.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/common.h"

struct job {
    const int *cpus;
    void (*work)(const struct side *side, void *context);
    void *context;
    pid_t command, group;
    sigset_t signal_mask;
    int pipes[2][2], sockets[2];
};

static struct failure {
    atomic_bool taken;
    char message[1024];
} * failure;

static volatile pid_t keeper;

__attribute__((format(printf, 1, 2))) static void note_failure(const char *format, ...)
{
    va_list arguments;

    if (atomic_exchange(&failure->taken, true))
        return;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof(failure->message), format, arguments);
    va_end(arguments);
}

void pair_fail(const char *format, ...)
{
    char message[sizeof(failure->message)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    note_failure("%s", message);
    _exit(EXIT_FAILURE);
}

static pid_t start_worker(const struct job *job, int rank, const char *domain_name)
{
    struct side side = {.rank = rank,
                        .pipe_in = job->pipes[!rank][0],
                        .pipe_out = job->pipes[rank][1],
                        .socket = job->sockets[rank]};
    pid_t parent = getpid(), pid = fork();

    if (pid < 0)
        note_failure("cannot start a process: %s", strerror(errno));
    if (pid)
        return pid;
    follow_parent(parent, SIGKILL);
    setpgid(0, job->group);
    sigprocmask(SIG_SETMASK, &job->signal_mask, NULL);
    pair_check(shoal_numa_pin_cpu(job->cpus[rank]));
    pair_check(
        shoal_domain_open(domain_name, SHOAL_OPTIONS(domain, .mode = SHOAL_JOIN), &side.domain));
    job->work(&side, job->context);
    _exit(EXIT_SUCCESS);
}

/* Returns once both have ended, one has failed, or the command is gone. Zeroes those it reaps. */
static void watch(pid_t workers[2])
{
    sigset_t awaited;
    int status;

    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    while (!failure->message[0] && (workers[0] || workers[1])) {
        if (sigwaitinfo(&awaited, NULL) == SIGTERM)
            note_failure("the measurement was terminated");
        for (int rank = 0; rank < 2; rank++) {
            if (!workers[rank] || waitpid(workers[rank], &status, WNOHANG) <= 0)
                continue;
            workers[rank] = 0;
            if (status) {
                note_failure("a measuring process died: %s",
                             WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
                return;
            }
        }
    }
}

/* All signals are blocked. */
static _Noreturn void keep(struct job *job)
{
    shoal_domain *domain;
    pid_t workers[2];

    setpgid(0, 0);
    follow_parent(job->command, SIGTERM);
    if (pipe(job->pipes[0]) || pipe(job->pipes[1]) ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, job->sockets))
        pair_fail("cannot create pipes and sockets: %s", strerror(errno));
    pair_check(shoal_domain_open(NULL, NULL, &domain));
    for (int rank = 0; rank < 2; rank++)
        workers[rank] = start_worker(job, rank, shoal_domain_name(domain));
    watch(workers);
    for (int rank = 0; rank < 2; rank++)
        if (workers[rank] > 0 && kill(workers[rank], SIGKILL) == 0)
            waitpid(workers[rank], NULL, 0);
    shoal_domain_close(domain);
    _exit(EXIT_SUCCESS);
}

/* Dying would do; this way all is gone by the time that the shell hears of it. */
static void interrupt(int number)
{
    if (keeper > 0 && kill(keeper, SIGTERM) == 0)
        waitpid(keeper, NULL, 0);
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_unless_ignored(int number)
{
    if (signal(number, interrupt) == SIG_IGN)
        signal(number, SIG_IGN);
}

void pair_run(const int cpus[2], void (*work)(const struct side *side, void *context),
              void *context)
{
    struct job job = {
        .cpus = cpus, .work = work, .context = context, .command = getpid(), .group = getpgrp()};
    sigset_t all;
    int status = 0;

    if (!failure)
        failure = shared_memory(sizeof(*failure));
    signal(SIGCHLD, SIG_DFL);
    catch_unless_ignored(SIGINT);
    catch_unless_ignored(SIGTERM);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &job.signal_mask);
    keeper = fork();
    if (keeper == 0)
        keep(&job);
    if (keeper < 0)
        note_failure("cannot start a process: %s", strerror(errno));
    sigprocmask(SIG_SETMASK, &job.signal_mask, NULL);
    if (keeper > 0)
        waitpid(keeper, &status, 0);
    keeper = 0;
    if (status)
        note_failure("the process that keeps the domain died");
    if (atomic_load(&failure->taken)) {
        if (isatty(STDERR_FILENO))
            fputs(CLEAR_LINE, stderr);
        complain("%s", failure->message);
        exit(EXIT_FAILURE);
    }
}
