#include "workers.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "progress.h"

#define MAX_FRUITLESS_DEATHS 10

struct worker {
    char name[24];
    const struct role *role;
    unsigned number;
    volatile pid_t pid; /* 0 once it has ended */
};

static struct worker workers[2 * MAX_WORKERS];
static size_t worker_count;
static char domain_name[SHOAL_MAX_DOMAIN_NAME + 1];
static bool in_worker;

void workers_stop(void)
{
    for (size_t i = 0; i < worker_count; i++) {
        pid_t pid = workers[i].pid;

        workers[i].pid = 0;
        if (pid > 0 && kill(pid, SIGKILL) == 0)
            waitpid(pid, NULL, 0);
    }
    worker_count = 0;
}

/* Dying would do, as the kernel kills the workers then; this way they are gone first. */
static void interrupt(int number)
{
    if (!in_worker)
        workers_stop();
    signal(number, SIG_DFL);
    raise(number);
    _exit(128 + number); /* a container's first process ignores that */
}

static void catch_signal(int number)
{
    struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_NODEFER};

    sigaction(number, &action, NULL);
}

static void mask_termination(int how)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(how, &signals, NULL);
}

void workers_allow_termination(void)
{
    mask_termination(SIG_UNBLOCK);
}

static bool is_terminated(void)
{
    sigset_t pending;

    return sigpending(&pending) == 0 && sigismember(&pending, SIGTERM);
}

static _Noreturn void work(const struct worker *worker, const struct job *parents_job)
{
    struct job job = {.flags = parents_job->flags, .data = parents_job->data};

    in_worker = true;
    /* If a trainer goes, the parent will hear why, and start all of them again. */
    check_leaves_deaths_to_parent();
    /* The data set is shared by inheritance, but handles are not: each process opens its own. */
    job_open(&job, domain_name);
    worker->role->run(&job, worker->number);
    job_close(&job);
    _exit(0);
}

static void start(struct worker *worker, const struct job *job)
{
    pid_t pid = process_fork(worker->name);

    if (pid == 0)
        work(worker, job);
    worker->pid = pid;
    printf("started %s pid=%d\n", worker->name, pid);
}

void workers_add(const struct job *job, const struct role *role, unsigned number)
{
    struct worker *worker = &workers[worker_count++];

    *worker = (struct worker){.role = role, .number = number};
    snprintf(worker->name, sizeof(worker->name), "%s-%u", role->name, number);
    start(worker, job);
}

static void load(const struct job *job, unsigned number)
{
    (void)number;
    job_load(job);
}

void workers_start(const struct job *job)
{
    static const struct role loader = {"loader", load, .trains = false};
    const struct flags *flags = job->flags;

    snprintf(domain_name, sizeof(domain_name), "%s", shoal_domain_name(job->domain));
    signal(SIGCHLD, SIG_DFL);
    catch_signal(SIGINT);
    catch_signal(SIGTERM);
    /* The workers inherit this, and so go on to the save even if the whole group is signalled. */
    if (flags->checkpoint)
        mask_termination(SIG_BLOCK);
    for (unsigned i = 0; i < flags->loaders; i++)
        workers_add(job, &loader, flags->rank * flags->loaders + i);
}

/* Returns if the job should go on without this worker. */
static void mourn(const struct worker *worker, int status, const struct job *job)
{
    static uint64_t step_of_last_death;
    static int fruitless;
    uint64_t step = *job->steps_done;

    progress_clear();
    fruitless = step > step_of_last_death ? 1 : fruitless + 1;
    step_of_last_death = step;
    if (WIFEXITED(status)) {
        workers_stop();
        errx(1, "%s failed", worker->name);
    }
    if (fruitless == MAX_FRUITLESS_DEATHS) {
        workers_stop();
        errx(1, "%s died (%s): giving up after %d deaths without progress", worker->name,
             strsignal(WTERMSIG(status)), fruitless);
    }
    warnx("%s died (%s): %s", worker->name, strsignal(WTERMSIG(status)),
          !worker->role->trains    ? "replacing it"
          : job->flags->checkpoint ? "going back to the last checkpoint"
                                   : "starting over, as there is no --checkpoint");
}

enum workers_state workers_watch(const struct job *job)
{
    enum workers_state state = WORKERS_DONE;

    usleep(20000);
    for (struct worker *worker = workers; worker < workers + worker_count; worker++) {
        int status = 0;

        if (worker->pid && waitpid(worker->pid, &status, WNOHANG) > 0)
            worker->pid = 0;
        if (status) {
            mourn(worker, status, job);
            if (worker->role->trains)
                return WORKERS_LOST_TRAINER;
            start(worker, job);
        }
        if (worker->role->trains && worker->pid)
            state = WORKERS_BUSY;
    }
    return is_terminated() ? WORKERS_TERMINATED : state;
}
