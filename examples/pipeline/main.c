/* Starts the processes of pipeline.h, and starts them again from a checkpoint if the driver dies.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "children.h"
#include "pipeline.h"
#include "progress.h"
#include "workers.h"

static const struct usage usage = {
    "shoal-pipeline",
    "Trains the perceptron of shoal-train, cut into stages over worker processes. Kill any of\n"
    "them: the result depends only on the data, --seed, --micro-batches and --epochs.",
    "shoal-pipeline --checkpoint ckpt --graph step.dot --trace step.json"};

static struct {
    uint64_t workers;
    const char *graph, *trace;
} extra = {.workers = 2};

static void parse(int argc, char **argv, struct flags *flags)
{
    const struct flag own[] = {
        {"--workers", "N", "processes for each of the three stages", .number = &extra.workers, 1,
         MAX_STAGE_WORKERS},
        {"--micro-batches", "N", "batches of 128 samples in flight in a step",
         .number = &flags->trainers, 1, MAX_MICRO_BATCHES},
        {"--graph", "FILE", "write a step's graph there, for Graphviz", .text = &extra.graph},
        {"--trace", "FILE", "write the timeline of a late step there, for Perfetto",
         .text = &extra.trace},
        {0},
    };

    *flags = (struct flags){.trainers = 4, .trainers_name = "micro-batches"};
    flags_parse(argc, argv, &usage, own, flags);
}

static void write_text(const char *path, const char *text)
{
    FILE *file = file_open(path, "w");

    fputs(text, file);
    file_close(file, path);
}

static void write_graph(const struct job *job)
{
    shoal_graph *graph = graph_build(job->data, job->flags->trainers);
    char *text;

    check(shoal_graph_to_dot(graph, &text));
    write_text(extra.graph, text);
    free(text);
    shoal_graph_close(graph);
}

static void drive(const struct job *job, unsigned number)
{
    char *timeline = driver_train(job, extra.trace);

    (void)number;
    if (timeline)
        write_text(extra.trace, timeline);
    else if (extra.trace)
        warnx("no step was left to trace");
    free(timeline);
}

/* Each attempt has its own domain, so that nothing of a dead driver's last run can reach it. */
static bool attempt(struct job *job)
{
    static const struct role driver = {"driver", drive, .trains = true};
    static const struct role stages[] = {{.name = "hidden", .run = stage_hidden},
                                         {.name = "output", .run = stage_output},
                                         {.name = "update", .run = stage_update}};
    enum workers_state state = WORKERS_BUSY;

    job_open(job, NULL);
    job_resume(job);
    workers_start(job);
    for (size_t stage = 0; stage < sizeof(stages) / sizeof(stages[0]); stage++)
        for (unsigned i = 0; i < extra.workers; i++)
            workers_add(&stages[stage], i);
    workers_add(&driver, 0);

    while (state == WORKERS_BUSY)
        state = workers_watch(job);
    if (state == WORKERS_TERMINATED)
        job_save_now(job);
    children_stop();
    workers_allow_termination();
    if (state == WORKERS_DONE)
        progress_conclude(job->data, job->model.weights);
    job_close(job);
    return state == WORKERS_DONE;
}

int main(int argc, char **argv)
{
    struct flags flags;
    struct dataset data;
    struct job job = {.flags = &flags, .data = &data};

    output_open();
    parse(argc, argv, &flags);
    file_check(extra.trace);
    dataset_load(flags.data, &data);
    network_setup(&data);
    if (extra.graph)
        write_graph(&job);
    progress_introduce(&data);
    while (!attempt(&job))
        continue;
    dataset_free(&data);
    return 0;
}
