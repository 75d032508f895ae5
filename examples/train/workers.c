#include "workers.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "children.h"
#include "progress.h"

#define MAX_FRUITLESS_DEATHS 10

static const struct job *parents_job;
static const struct role *training_role;
static char domain_name[SHOAL_MAX_DOMAIN_NAME + 1];

/* Dying would do, as the kernel kills the workers then; this way they are gone first. */
static void interrupt(int number)
{
    children_stop();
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

static void work(const struct child *worker)
{
    struct job job = {.flags = parents_job->flags, .data = parents_job->data};
    const struct role *role = worker->role;

    /* If a trainer goes, the parent will hear why, and start all of them again. */
    check_leaves_deaths_to_parent();
    /* The data set is shared by inheritance, but handles are not: each process opens its own. */
    job_open(&job, domain_name);
    role->run(&job, worker->number);
    job_close(&job);
}

void workers_add(const struct role *role, unsigned number)
{
    if (role->trains)
        training_role = role;
    children_add((struct child){.run = work, .role = role, .number = number}, "%s-%u", role->name,
                 number);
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

    parents_job = job;
    snprintf(domain_name, sizeof(domain_name), "%s", shoal_domain_name(job->domain));
    catch_signal(SIGINT);
    catch_signal(SIGTERM);
    /* The workers inherit this, and so go on to the save even if the whole group is signalled. */
    if (flags->checkpoint)
        mask_termination(SIG_BLOCK);
    for (unsigned i = 0; i < flags->loaders; i++)
        workers_add(&loader, flags->rank * flags->loaders + i);
}

/* Ends the program unless the job should go on without this worker. */
static void mourn(const struct child *worker, int status, const struct job *job)
{
    static uint64_t step_of_last_death;
    static int fruitless;
    uint64_t step = *job->steps_done;

    progress_clear();
    fruitless = step > step_of_last_death ? 1 : fruitless + 1;
    step_of_last_death = step;
    if (WIFEXITED(status)) {
        children_stop();
        errx(1, "%s failed", worker->name);
    }
    if (fruitless == MAX_FRUITLESS_DEATHS) {
        children_stop();
        errx(1, "%s died (%s): giving up after %d deaths without progress", worker->name,
             strsignal(WTERMSIG(status)), fruitless);
    }
}

enum workers_state workers_watch(const struct job *job)
{
    struct child *worker;
    int status;

    usleep(20000);
    while ((worker = children_reap(&status))) {
        if (!status)
            continue;
        mourn(worker, status, job);
        if (worker->role == training_role) {
            warnx("%s died (%s): %s", worker->name, strsignal(WTERMSIG(status)),
                  job->flags->checkpoint ? "going back to the last checkpoint"
                                         : "starting over, as there is no --checkpoint");
            return WORKERS_LOST_TRAINER;
        }
        child_replace(worker, status);
    }
    if (is_terminated())
        return WORKERS_TERMINATED;
    return children_running(training_role) ? WORKERS_BUSY : WORKERS_DONE;
}
