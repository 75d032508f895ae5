/* Starts the processes of serve.h, and replaces a worker or a server that is killed. */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "serve.h"

#define MAX_DEATHS_A_SECOND 10 /* of one child; more mean that it cannot run at all */

static struct child {
    char name[24];
    void (*run)(const struct process *process);
    struct process process;
    pid_t pid; /* 0 once it has ended */
    time_t died_at;
    int deaths; /* in that second */
} children[STAGES * MAX_WORKERS + 2], *children_end = children;

static const char *domain_name;
static sigset_t awaited;

static void join_and_run(void (*run)(const struct process *), struct process process,
                         const char *domain)
{
    check(shoal_domain_open(domain, SHOAL_OPTIONS(domain, .mode = SHOAL_JOIN), &process.domain));
    run(&process);
    shoal_domain_close(process.domain);
}

static void start(struct child *child)
{
    if ((child->pid = process_fork(child->name))) {
        printf("started %s pid=%d\n", child->name, child->pid);
        return;
    }
    sigprocmask(SIG_UNBLOCK, &awaited, NULL);
    join_and_run(child->run, child->process, domain_name);
    _exit(0);
}

static void add(const char *name, void (*run)(const struct process *), struct process process)
{
    struct child *child = children_end++;

    *child = (struct child){.run = run, .process = process};
    snprintf(child->name, sizeof(child->name), "%s", name);
    start(child);
}

static void start_all(struct process process)
{
    char name[24];

    for (process.stage = 0; process.stage < STAGES; process.stage++) {
        for (unsigned i = 0; i < process.flags->workers; i++) {
            snprintf(name, sizeof(name), "%s-%u", stage_names[process.stage], i);
            add(name, stages_work, process);
        }
    }
    add("server", server_run, process);
    if (process.flags->passes)
        add("client", client_run, process);
}

static void stop_all(void)
{
    for (const struct child *child = children_end; child-- > children;)
        if (child->pid && !kill(child->pid, SIGKILL))
            waitpid(child->pid, NULL, 0);
}

/* Returns the program's exit status, or -1 if the child has been replaced. */
static int mourn(struct child *child, int status)
{
    child->pid = 0;
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    child->deaths = child->died_at == time(NULL) ? child->deaths + 1 : 1;
    child->died_at = time(NULL);
    if (child->run == client_run || child->deaths == MAX_DEATHS_A_SECOND) {
        warnx("%s died (%s): giving up", child->name, strsignal(WTERMSIG(status)));
        return 1;
    }
    warnx("%s died (%s): replacing it", child->name, strsignal(WTERMSIG(status)));
    start(child);
    return -1;
}

static int supervise(void)
{
    int number, status;

    while (!sigwait(&awaited, &number) && number == SIGCHLD)
        for (struct child *child = children; child < children_end; child++)
            if (waitpid(child->pid, &status, WNOHANG) > 0 && (status = mourn(child, status)) >= 0)
                return status;
    return 128 + number;
}

/* This process stays attached, so that the domain lasts whichever of the others die. */
static int serve(struct process process)
{
    shoal_domain *domain;
    int status;

    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGINT);
    sigaddset(&awaited, SIGTERM);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    signal(SIGCHLD, SIG_DFL);

    check(shoal_domain_open(process.flags->domain, SHOAL_OPTIONS(domain, .mode = SHOAL_CREATE),
                            &domain));
    domain_name = shoal_domain_name(domain);
    network_setup(process.data);
    stages_create_pool(domain, process.data);
    start_all(process);
    status = supervise();
    stop_all();
    shoal_domain_close(domain);
    return status;
}

int main(int argc, char **argv)
{
    struct flags flags;
    struct dataset data;
    struct process process = {.flags = &flags, .data = &data};
    int status = 0;

    setlinebuf(stdout);
    setlinebuf(stderr);
    flags_parse(argc, argv, &flags);
    dataset_load(flags.data, &data);
    if (flags.checkpoint)
        status = serve(process);
    else
        join_and_run(client_run, process, flags.domain);
    dataset_free(&data);
    return status;
}
