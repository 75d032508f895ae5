/*
 * The functions of graph.c's nodes, and the workers that run them. A worker keeps nothing between
 * nodes, so when one is killed, its successor runs that node again and gets the same bits.
 */
#include <string.h>

#include "pipeline.h"

/* A pass's first input is its micro-batch. Its other tensors have room for a whole one. */
static size_t samples_in(const shoal_task *task)
{
    return task->inputs[0].shape[0];
}

static int hidden_forward(const shoal_task *task)
{
    const struct job *job = task->context;

    network_hidden(job->data, job->model.weights, task->inputs[0].data, job->data->pixels + 1,
                   samples_in(task), task->outputs[0].data);
    return 0;
}

static int output_forward(const shoal_task *task)
{
    const struct job *job = task->context;
    float *scores = task->outputs[0].data;

    network_scores(job->data, job->model.weights, task->inputs[1].data, samples_in(task), scores);
    network_loss(job->data, task->inputs[0].data, samples_in(task), scores, task->outputs[1].data);
    return 0;
}

static int output_backward(const shoal_task *task)
{
    const struct job *job = task->context;

    network_output_backward(job->data, job->model.weights, task->inputs[1].data,
                            task->inputs[2].data, samples_in(task), task->outputs[0].data,
                            task->outputs[1].data);
    return 0;
}

static int hidden_backward(const shoal_task *task)
{
    const struct job *job = task->context;

    network_hidden_backward(job->data, task->inputs[0].data, task->inputs[1].data, samples_in(task),
                            task->outputs[0].data);
    return 0;
}

/* In the order of the micro-batches, whichever was ready first. */
static int sum(const shoal_task *task)
{
    float *restrict total = task->outputs[0].data;
    size_t count = task->outputs[0].bytes / sizeof(float);

    memcpy(total, task->inputs[0].data, task->outputs[0].bytes);
    for (size_t input = 1; input < task->input_count; input++) {
        const float *restrict term = task->inputs[input].data;

        for (size_t i = 0; i < count; i++)
            total[i] += term[i];
    }
    return 0;
}

static struct model layer_in_variables(const struct job *job, struct span span)
{
    const struct model *all = &job->model;

    return (struct model){all->weights + span.first, all->mean + span.first,
                          all->variance + span.first, false};
}

static struct model layer_in_tensor(float *rows, struct span span)
{
    return (struct model){rows, rows + span.count, rows + 2 * span.count, false};
}

static void copy_layer(struct model to, struct model from, struct span span)
{
    memcpy(to.weights, from.weights, span.count * sizeof(float));
    memcpy(to.mean, from.mean, span.count * sizeof(float));
    memcpy(to.variance, from.variance, span.count * sizeof(float));
}

/* An update in place could not be repeated after a kill. So this one works on a copy... */
static int adam(const shoal_task *task)
{
    const struct job *job = task->context;
    struct span span = layer_span(job->data, task->argument);
    struct model next = layer_in_tensor(task->outputs[0].data, span);

    copy_layer(next, layer_in_variables(job, span), span);
    network_update(&next, task->inputs[0].data, task->inputs[1].data, task->tag,
                   job->flags->trainers, 0, span.count);
    return 0;
}

/* ...and this one puts the copy in place, as often as it takes. */
static int commit(const shoal_task *task)
{
    const struct job *job = task->context;
    struct span span = layer_span(job->data, task->argument);

    copy_layer(layer_in_variables(job, span), layer_in_tensor(task->inputs[0].data, span), span);
    return 0;
}

struct function {
    const char *name;
    shoal_function *run;
};

static void serve(const struct job *job, const struct function *functions)
{
    shoal_executor *executor;
    shoal_worker *worker;
    int status;

    check(shoal_executor_open(job->domain, EXECUTOR, NULL, &executor));
    check(shoal_worker_open(executor, NULL, &worker));
    for (; functions->name; functions++)
        check(shoal_worker_register(worker, functions->name, functions->run, (void *)job));
    while ((status = shoal_worker_serve(worker, SHOAL_FOREVER)) != SHOAL_END)
        if (status != SHOAL_INTERRUPTED)
            check(status);
    shoal_worker_close(worker);
    shoal_executor_close(executor);
}

void stage_hidden(const struct job *job, unsigned number)
{
    (void)number;
    serve(job, (struct function[]){
                   {"hidden forward", hidden_forward}, {"hidden backward", hidden_backward}, {0}});
}

void stage_output(const struct job *job, unsigned number)
{
    (void)number;
    serve(job, (struct function[]){
                   {"output forward", output_forward}, {"output backward", output_backward}, {0}});
}

void stage_update(const struct job *job, unsigned number)
{
    (void)number;
    serve(job, (struct function[]){{"sum", sum}, {"adam", adam}, {"commit", commit}, {0}});
}
