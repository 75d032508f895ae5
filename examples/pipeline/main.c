/* Starts the processes of pipeline.h, and starts them again from a checkpoint if the driver dies.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "pipeline.h"
#include "progress.h"
#include "workers.h"

static const char help[] =
    "usage: shoal-pipeline [OPTIONS]\n"
    "\n"
    "Trains the perceptron of shoal-train, cut into stages over worker processes. Kill any of\n"
    "them: the result depends only on the data, --seed, --micro-batches and --epochs.\n"
    "\n"
    "  --micro-batches N batches of 128 samples in flight in a step, 1 to 16 (default 4)\n"
    "  --workers N       processes for each of the three stages, 1 to 16 (default 2)\n"
    "  --graph FILE      write a step's graph there, for Graphviz\n"
    "  --trace FILE      write the timeline of a late step there, for Perfetto\n" JOB_HELP "\n"
    "example: shoal-pipeline --checkpoint ckpt --graph step.dot --trace step.json\n";

static struct {
    unsigned workers;
    const char *graph, *trace;
} extra = {.workers = 2};

static void parse(int argc, char **argv, struct flags *flags)
{
    static const struct option options[] = {
        {"micro-batches", required_argument, NULL, 'm'},
        {"workers", required_argument, NULL, 'w'},
        {"graph", required_argument, NULL, 'g'},
        {"trace", required_argument, NULL, 't'},
        JOB_OPTIONS,
        {0},
    };
    int option;

    *flags = (struct flags){JOB_DEFAULTS, .trainers = 4, .trainers_name = "micro-batches"};
    while ((option = flags_next(argc, argv, options, flags))) {
        switch (option) {
        case 'm':
            flags->trainers = argument_number("--micro-batches", optarg, 1, MAX_MICRO_BATCHES);
            break;
        case 'w':
            extra.workers = argument_number("--workers", optarg, 1, MAX_STAGE_WORKERS);
            break;
        case 'g':
            extra.graph = optarg;
            break;
        case 't':
            extra.trace = optarg;
            break;
        default:
            fputs(help, stdout);
            exit(0);
        }
    }
}

static void write_text(const char *path, const char *mode, const char *text)
{
    FILE *file = fopen(path, mode);

    if (!file || fputs(text, file) < 0 || fclose(file))
        err(1, "cannot write '%s'", path);
}

static void write_graph(const struct job *job)
{
    shoal_graph *graph = graph_build(job->data, job->flags->trainers);
    char *text;

    check(shoal_graph_to_dot(graph, &text));
    write_text(extra.graph, "w", text);
    free(text);
    shoal_graph_close(graph);
}

static void drive(const struct job *job, unsigned number)
{
    char *timeline = driver_train(job, extra.trace);

    (void)number;
    if (timeline)
        write_text(extra.trace, "w", timeline);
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
            workers_add(job, &stages[stage], i);
    workers_add(job, &driver, 0);

    while (state == WORKERS_BUSY)
        state = workers_watch(job);
    if (state == WORKERS_TERMINATED)
        job_save_now(job);
    workers_stop();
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

    setlinebuf(stdout);
    setlinebuf(stderr);
    parse(argc, argv, &flags);
    /* A file that cannot be written is reported now, and not after training. */
    if (extra.trace)
        write_text(extra.trace, "a", "");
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
