/* shoal-train: runs the job of job.c, and runs it again from its checkpoint if a trainer dies. */
#include <err.h>
#include <signal.h>
#include <stdlib.h>

#include "children.h"
#include "progress.h"
#include "ranks.h"

static const struct usage usage = {
    "shoal-train",
    "Trains a perceptron with loader and trainer processes that share memory through Shoal.\n"
    "Kill any of them: the result depends only on the data, --seed, --trainers and --epochs.\n"
    "Under `shoal run -n N`, each rank runs one trainer and --loaders loaders.",
    "shoal-train --trainers 2 --epochs 20 --checkpoint ckpt"};

static void parse(int argc, char **argv, struct flags *flags)
{
    const struct flag own[] = {{"--trainers", "N", "processes that compute gradients",
                                .number = &flags->trainers, 1, MAX_WORKERS},
                               {0}};
    const char *domain = getenv("SHOAL_DOMAIN"), *rank = getenv("RANK");
    const char *world_size = getenv("WORLD_SIZE");
    unsigned ranks = 0;

    *flags = (struct flags){.trainers = 2, .trainers_name = "trainers"};
    if (domain && rank && world_size) {
        flags->launch = domain;
        flags->trainers = ranks = argument_number("WORLD_SIZE", world_size, 1, MAX_WORKERS);
        flags->rank = argument_number("RANK", rank, 0, ranks - 1);
    }
    flags_parse(argc, argv, &usage, own, flags);
    if (ranks && flags->trainers != ranks)
        errx(2, "--trainers is %u, but each of the launcher's %u ranks is a trainer",
             (unsigned)flags->trainers, ranks);
}

/*
 * A trainer may die halfway through an update. Rank 0 then rolls the domain back, or if there is no
 * checkpoint yet, starts another.
 */
static void set_up(struct job *job)
{
    if (job->domain && job_roll_back(job))
        return;
    if (job->domain)
        job_close(job);
    job_open(job, NULL);
    job_resume(job);
}

/* Every rank's workers have to last until rank 0 has saved. */
static void save_and_end(const struct job *job)
{
    char done = 0;

    if (job->flags->rank == 0)
        job_save_now(job);
    ranks_share(&done, sizeof(done));
    raise(SIGTERM);
}

static void start_workers(const struct job *job)
{
    static const struct role trainer = {"trainer", job_train, .trains = true};

    workers_start(job);
    for (unsigned i = 0; i < job->flags->trainers; i++)
        if (!job->flags->launch || i == job->flags->rank)
            workers_add(&trainer, i);
}

static void attempt(struct job *job)
{
    char name[SHOAL_MAX_DOMAIN_NAME + 1] = "";
    enum workers_state state = WORKERS_BUSY;
    bool leads = job->flags->rank == 0;

    if (leads) {
        set_up(job);
        snprintf(name, sizeof(name), "%s", shoal_domain_name(job->domain));
    }
    if (!ranks_share(name, sizeof(name)))
        return;
    if (!leads)
        job_open(job, name);
    start_workers(job);
    while (state == WORKERS_BUSY)
        state = ranks_agree(workers_watch(job));
    if (state == WORKERS_TERMINATED)
        save_and_end(job);
    children_stop();
    workers_allow_termination();
    if (!leads) {
        job_close(job);
    } else if (state == WORKERS_DONE) {
        progress_conclude(job->data, job->model.weights);
        ranks_mark_finished();
    }
}

int main(int argc, char **argv)
{
    struct flags flags;
    struct dataset data;
    struct job job = {.flags = &flags, .data = &data};

    output_open();
    parse(argc, argv, &flags);
    dataset_load(flags.data, &data);
    network_setup(&data);
    ranks_open(&flags);
    if (flags.rank == 0 && !ranks_finished())
        progress_introduce(&data);

    while (!ranks_finished()) {
        if (ranks_meet())
            attempt(&job);
        ranks_part();
    }
    if (job.domain)
        job_close(&job);
    ranks_close();
    dataset_free(&data);
    return 0;
}
