/* shoal-train: runs the job of job.c, and runs it again from its checkpoint if a trainer dies. */
#include <err.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#include "ranks.h"

static void report(const struct job *job)
{
    printf("test_accuracy=%.4f weights=%016" PRIx64 "\n",
           network_test_accuracy(job->data, job->model.weights),
           network_hash(job->data, job->model.weights));
    if (ferror(stdout))
        errx(1, "cannot write the result to standard output");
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
    workers_start(job);
    while (state == WORKERS_BUSY)
        state = ranks_agree(workers_watch(job));
    if (state == WORKERS_TERMINATED)
        save_and_end(job);
    workers_stop();
    workers_allow_termination();
    if (!leads) {
        job_close(job);
    } else if (state == WORKERS_DONE) {
        report(job);
        ranks_mark_finished();
    }
}

int main(int argc, char **argv)
{
    struct flags flags;
    struct dataset data;
    struct job job = {.flags = &flags, .data = &data};

    setlinebuf(stdout);
    setlinebuf(stderr);
    flags_parse(argc, argv, &flags);
    dataset_load(flags.data, &data);
    network_setup(&data);
    ranks_open(&flags);
    if (flags.rank == 0 && !ranks_finished())
        printf("%zu training and %zu test images of %zu pixels, %zu classes, %zu weights\n",
               data.train.images.rows, data.test.images.rows, data.pixels, data.classes,
               network_size(&data));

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
