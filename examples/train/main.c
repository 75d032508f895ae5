/* shoal-train: runs the job of job.c, and runs it again from its checkpoint if a trainer dies. */
#include <err.h>
#include <inttypes.h>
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

/* A trainer may die halfway through an update, so each attempt starts in a domain of its own. */
static void attempt(const struct flags *flags, const struct dataset *data)
{
    struct job job = {.flags = flags, .data = data};
    char name[SHOAL_MAX_DOMAIN_NAME + 1] = "";
    enum workers_state state = WORKERS_BUSY;

    if (flags->rank == 0) {
        job_open(&job, NULL);
        job_resume(&job);
        snprintf(name, sizeof(name), "%s", shoal_domain_name(job.domain));
    }
    if (ranks_share(name, sizeof(name))) {
        if (flags->rank != 0)
            job_open(&job, name);
        workers_start(&job);
        while (state == WORKERS_BUSY)
            state = ranks_agree(workers_watch(&job));
        workers_stop();
    }
    if (state == WORKERS_DONE && flags->rank == 0) {
        report(&job);
        ranks_mark_finished();
    }
    if (job.domain)
        job_close(&job);
}

int main(int argc, char **argv)
{
    struct flags flags;
    struct dataset data;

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
            attempt(&flags, &data);
        ranks_part();
    }
    ranks_close();
    dataset_free(&data);
    return 0;
}
