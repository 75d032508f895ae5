/*
 * Loaders build batches and trainers learn from them, all in one domain:
 *
 *     work queue --lease--> loader --batch and lease--> trainer --all-reduce--> shared weights
 *
 * A work item is one batch of one epoch. Batch b goes to trainer b % trainers, in step b / trainers
 * of its epoch, whichever loader builds it and whenever. So no race or death changes the result.
 *
 * An epoch's last batch may be short, and its last step may have no batch for some trainers. Those
 * add zeros, and every step's gradient is the mean over the samples that the step really has.
 */
#include "job.h"

#include <string.h>

#include "progress.h"

/* The rendezvous key of a batch. */
struct key {
    uint64_t step, rank;
};

static int randomize(const shoal_shard *shard, void *context)
{
    const struct job *job = context;

    network_randomize(job->data, job->flags->seed, shard->view.data);
    return 0;
}

/* The first process to open a variable creates it; the others get the same memory. */
static void *open_variable(struct job *job, int index, const char *name, shoal_dtype dtype,
                           size_t count, shoal_variable_filler *fill)
{
    shoal_tensor_info view;

    check(shoal_variable_open(job->domain, name,
                              SHOAL_OPTIONS(variable, .dtype = dtype, .ndim = 1, .shape = {count},
                                            .initializer.kind = fill ? 0 : SHOAL_INIT_ZEROS,
                                            .fill = fill, .context = job),
                              &job->variables[index]));
    check(shoal_variable_view(job->variables[index], &view));
    return view.data;
}

void job_open(struct job *job, const char *name)
{
    const struct flags *flags = job->flags;
    size_t size = network_size(job->data);

    job->batches = (job->data->train.images.rows + BATCH_SIZE - 1) / BATCH_SIZE;
    job->steps = (job->batches + flags->trainers - 1) / flags->trainers;

    check(shoal_domain_open(name, NULL, &job->domain));
    /*
     * Loaders stay at most four steps ahead; a window of less than one step would deadlock. They
     * share the trainers' cores, so neither spins while it waits for the other.
     */
    check(shoal_workqueue_open(
        job->domain, "work",
        SHOAL_OPTIONS(workqueue, .count = job->batches, .num_epochs = flags->epochs,
                      .window = 4 * flags->trainers, .wait = SHOAL_WAIT_SLEEP),
        &job->queue));
    check(shoal_rendezvous_open(job->domain, "batches",
                                SHOAL_OPTIONS(rendezvous, .wait = SHOAL_WAIT_SLEEP),
                                &job->rendezvous));
    job->model.weights = open_variable(job, 0, "weights", SHOAL_FLOAT32, size, randomize);
    job->model.mean = open_variable(job, 1, "adam/mean", SHOAL_FLOAT32, size, NULL);
    job->model.variance = open_variable(job, 2, "adam/variance", SHOAL_FLOAT32, size, NULL);
    job->model.shared = flags->trainers > 1;
    job->steps_done = open_variable(job, 3, "steps_done", SHOAL_UINT64, 1, NULL);
}

void job_close(struct job *job)
{
    for (size_t i = 0; i < sizeof(job->variables) / sizeof(job->variables[0]); i++)
        shoal_variable_close(job->variables[i]);
    shoal_rendezvous_close(job->rendezvous);
    shoal_workqueue_close(job->queue);
    shoal_domain_close(job->domain);
    job->domain = NULL;
}

/* Writes the samples straight into shared memory. Each epoch has its own order. */
static shoal_tensor build_batch(const struct job *job, const shoal_lease *lease)
{
    const struct dataset *data = job->data;
    uint64_t total = data->train.images.rows, first = lease->position * BATCH_SIZE;
    int64_t shape[] = {total - first < BATCH_SIZE ? total - first : BATCH_SIZE, data->pixels + 1};
    uint64_t indices[BATCH_SIZE];
    shoal_tensor batch;

    for (int64_t i = 0; i < shape[0]; i++)
        indices[i] = shoal_workqueue_shuffle(job->flags->seed, lease->epoch, total, first + i);
    check(shoal_tensor_alloc(job->domain, SHOAL_FLOAT32, 2, shape, NULL, &batch));
    dataset_gather(data, &data->train, indices, shape[0], shoal_tensor_data(batch));
    return batch;
}

/* If a loader dies before its send, its lease goes back to the queue and its tensor is freed. */
void job_load(const struct job *job)
{
    unsigned trainers = job->flags->trainers;
    shoal_lease lease;
    int status;

    while ((status = shoal_workqueue_take(job->queue, SHOAL_FOREVER, &lease)) != SHOAL_END) {
        check(status);

        struct key key = {.step = lease.epoch * job->steps + lease.position / trainers,
                          .rank = lease.position % trainers};
        shoal_message message = {
            .tensor = build_batch(job, &lease), .lease = lease, .has_lease = true};

        check(shoal_rendezvous_send(job->rendezvous, &key, sizeof(key), &message, SHOAL_FOREVER));
    }
}

bool job_receive(const struct job *job, uint64_t step, unsigned rank, shoal_message *message)
{
    struct key key = {step, rank};

    if (step % job->steps * job->flags->trainers + rank >= job->batches)
        return false;
    check(shoal_rendezvous_recv(job->rendezvous, &key, sizeof(key), SHOAL_FOREVER, message));
    return true;
}

/* Each share begins at a cache line. */
static size_t share_start(size_t size, unsigned rank, unsigned trainers)
{
    return rank == trainers ? size : size / FLOATS_IN_LINE * rank / trainers * FLOATS_IN_LINE;
}

static void train_step(const struct job *job, shoal_group *group, struct key key, shoal_tensor sums)
{
    float *gradient = shoal_tensor_data(sums);
    unsigned trainers = job->flags->trainers;
    size_t size = network_size(job->data);
    shoal_message message = {0};
    shoal_tensor_info batch;

    /* A checkpoint has all of a step, its update and its acknowledgement, or none of it. */
    check(shoal_step_begin(job->domain, key.step + 1, NULL, SHOAL_FOREVER));
    if (job_receive(job, key.step, key.rank, &message)) {
        check(shoal_tensor_describe(message.tensor, &batch));
        network_gradient(job->data, job->model.weights, batch.data, batch.shape[0], gradient);
        check(shoal_tensor_release(message.tensor));
    } else {
        memset(gradient, 0, (size + TOTALS) * sizeof(float));
    }

    /* Nobody leaves the all-reduce before all have entered it, and so have read the weights. */
    check(shoal_group_allreduce_tensor(group, sums, SHOAL_SUM, SHOAL_FOREVER));
    network_update(&job->model, gradient, gradient + size, key.step, trainers,
                   share_start(size, key.rank, trainers),
                   share_start(size, key.rank + 1, trainers));
    if (message.has_lease)
        check(shoal_workqueue_ack(job->queue, &message.lease));
    /* Nobody can pass this step before rank 0 has reached the barrier, so it asks in time. */
    if (key.rank == 0) {
        *job->steps_done = key.step + 1;
        job_save_if_due(job, key.step + 1);
    }
    check(shoal_group_barrier(group, SHOAL_FOREVER));
    check(shoal_step_end(job->domain));
}

void job_train(const struct job *job, unsigned rank)
{
    int64_t length = network_size(job->data) + TOTALS;
    struct progress progress = progress_start(job->steps, job->flags->epochs);
    shoal_group *group;
    shoal_tensor tensor;
    float *gradient;

    /* One locality, so that the order of the sum does not depend on where trainers are pinned. */
    check(shoal_group_open(job->domain, "trainers", rank, job->flags->trainers,
                           SHOAL_OPTIONS(group, .locality = 1), &group));
    /* In a tensor, the gradient is reduced where it lies. */
    check(shoal_tensor_alloc(job->domain, SHOAL_FLOAT32, 1, &length, NULL, &tensor));
    gradient = shoal_tensor_data(tensor);

    for (uint64_t step = *job->steps_done; step < job->steps * job->flags->epochs; step++) {
        train_step(job, group, (struct key){step, rank}, tensor);
        if (rank == 0)
            progress_show(&progress, step + 1, gradient + length - TOTALS);
    }
    if (rank == 0)
        check(shoal_save_flush(job->domain, SHOAL_FOREVER));
    shoal_group_close(group);
    check(shoal_tensor_release(tensor));
}
