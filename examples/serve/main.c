/* Starts the processes of serve.h, and replaces a worker or a server that is killed. */
#include <err.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>

#include "arguments.h"
#include "children.h"
#include "serve.h"

#define MAX_DEATHS_A_SECOND 10 /* of one child; more mean that it cannot run at all */

static const struct usage usage = {
    "shoal-serve",
    "Serves the newest checkpoint of shoal-train as a graph over worker processes, and classifies\n"
    "the test set through the registry. A newer checkpoint takes over as soon as it is saved, and\n"
    "a killed worker or server is replaced. Neither fails a request.",
    "shoal-serve --checkpoint ckpt --domain demo --passes 0 &\n"
    "         shoal-serve --domain demo"};

/* One for each child, by its number. */
static struct role {
    void (*run)(const struct process *process);
    struct process process;
    time_t died_at;
    int deaths; /* in that second */
} roles[STAGES * MAX_WORKERS + 2];

static const char *domain_name;
static sigset_t awaited;

static void parse(int argc, char **argv, struct flags *flags)
{
    const struct flag all[] = {
        {"--data", "DIR", "the data set of the training", .text = &flags->data},
        {"--checkpoint", "DIR", "where shoal-train saves; without it, only be a client of --domain",
         .text = &flags->checkpoint},
        {"--domain", "NAME", "the name by which clients can join (default: a new one)",
         .text = &flags->domain},
        {"--workers", "N", "processes for each of the three stages", .number = &flags->workers, 1,
         MAX_WORKERS},
        {"--passes", "N", "times to classify the test set; 0 serves until interrupted",
         .number = &flags->passes, 0, UINT64_MAX},
        {0},
    };

    *flags = (struct flags){.data = DEFAULT_DATA, .workers = 2, .passes = 1};
    arguments_parse(argc, argv, &usage, all);
    if (!flags->checkpoint && !(flags->domain && flags->passes))
        errx(2, "give --checkpoint to serve, or --domain and at least one pass to be a client");
}

static void join_and_run(void (*run)(const struct process *), struct process process,
                         const char *domain)
{
    check(shoal_domain_open(domain, SHOAL_OPTIONS(domain, .mode = SHOAL_JOIN), &process.domain));
    run(&process);
    shoal_domain_close(process.domain);
}

static void play(const struct child *child)
{
    sigprocmask(SIG_UNBLOCK, &awaited, NULL);
    join_and_run(roles[child->number].run, roles[child->number].process, domain_name);
}

static struct child cast(void (*run)(const struct process *), struct process process)
{
    static unsigned count;

    roles[count] = (struct role){.run = run, .process = process};
    return (struct child){.run = play, .number = count++};
}

static void start_all(struct process process)
{
    for (process.stage = 0; process.stage < STAGES; process.stage++)
        for (unsigned i = 0; i < process.flags->workers; i++)
            children_add(cast(stages_work, process), "%s-%u", stage_names[process.stage], i);
    children_add(cast(server_run, process), "server");
    if (process.flags->passes)
        children_add(cast(client_run, process), "client");
}

/* Returns the program's exit status, or -1 if the child has been replaced. */
static int mourn(struct child *child, int status)
{
    struct role *role = &roles[child->number];

    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    role->deaths = role->died_at == time(NULL) ? role->deaths + 1 : 1;
    role->died_at = time(NULL);
    if (role->run == client_run || role->deaths == MAX_DEATHS_A_SECOND) {
        warnx("%s died (%s): giving up", child->name, strsignal(WTERMSIG(status)));
        return 1;
    }
    child_replace(child, status);
    return -1;
}

static int supervise(void)
{
    int number, status;

    while (!sigwait(&awaited, &number) && number == SIGCHLD)
        for (struct child *child; (child = children_reap(&status));)
            if ((status = mourn(child, status)) >= 0)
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

    check(shoal_domain_open(process.flags->domain, SHOAL_OPTIONS(domain, .mode = SHOAL_CREATE),
                            &domain));
    domain_name = shoal_domain_name(domain);
    network_setup(process.data);
    stages_create_pool(domain, process.data);
    start_all(process);
    status = supervise();
    children_stop();
    shoal_domain_close(domain);
    return status;
}

int main(int argc, char **argv)
{
    struct flags flags;
    struct dataset data;
    struct process process = {.flags = &flags, .data = &data};
    int status = 0;

    output_open();
    parse(argc, argv, &flags);
    dataset_load(flags.data, &data);
    if (flags.checkpoint)
        status = serve(process);
    else
        join_and_run(client_run, process, flags.domain);
    dataset_free(&data);
    return status;
}
