/* Serves the newest checkpoint. Step N is version 1.N.0 of the predictor. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "serve.h"

#define LOOK_INTERVAL SHOAL_MILLISECONDS(50)

struct service {
    const struct process *process;
    shoal_registry *registry;
    shoal_pool *pool;
    shoal_server *server;
    uint64_t newest; /* the highest step that has been tried */
};

/* Returns what is wrong with the checkpoint, or NULL. */
static const char *read_weights(const struct process *process, uint64_t step, shoal_tensor weights)
{
    const char *problem = NULL, *trained_on;
    shoal_checkpoint *checkpoint;
    char ours[24];

    if (shoal_checkpoint_open(process->flags->checkpoint, step, &checkpoint))
        return shoal_last_error();
    /* The pixels are normalised as those of the training set were. */
    snprintf(ours, sizeof(ours), "%" PRIu64, process->data->fingerprint);
    if (!(trained_on = shoal_checkpoint_metadata(checkpoint, "data set")))
        problem = "not a checkpoint of shoal-train";
    else if (strcmp(trained_on, ours))
        problem = "trained on another data set; give the same --data";
    else if (shoal_checkpoint_read(checkpoint, "weights", NULL,
                                   network_size(process->data) * sizeof(float),
                                   shoal_tensor_data(weights)))
        problem = shoal_last_error();
    shoal_checkpoint_close(checkpoint);
    return problem;
}

/* New requests go to the higher version already, so this answers only those that are left. */
static void retire(shoal_server *server)
{
    int status;

    check(shoal_server_unregister(server));
    while ((status = shoal_server_serve(server, 0)) != SHOAL_END)
        check(status);
    shoal_server_close(server);
}

static void swap_in(struct service *service, uint64_t step, shoal_tensor weights)
{
    shoal_binding constant = {"weights", weights};
    shoal_server *old = service->server;
    char version[32];

    snprintf(version, sizeof(version), "1.%" PRIu64 ".0", step);
    check(shoal_server_open(service->registry, PREDICTOR, version,
                            SHOAL_OPTIONS(server, .modality = SHOAL_MODALITY_IMAGE_CLASSIFICATION,
                                          .max_batch = IN_FLIGHT, .pool = service->pool,
                                          .constants = &constant, .constant_count = 1),
                            &service->server));
    if (old)
        retire(old);
    printf("serving " PREDICTOR " %s in domain %s\n", version,
           shoal_domain_name(service->process->domain));
}

/* A checkpoint that cannot be used is reported once, and the last good one stays in service. */
static bool try_step(struct service *service, uint64_t step)
{
    const struct process *process = service->process;
    int64_t size = (int64_t)network_size(process->data);
    shoal_tensor weights;
    const char *problem;

    check(shoal_tensor_alloc(process->domain, SHOAL_FLOAT32, 1, &size, NULL, &weights));
    if ((problem = read_weights(process, step, weights)))
        warnx("%s: passing over step %" PRIu64 ": %s", process->flags->checkpoint, step, problem);
    else
        swap_in(service, step, weights);
    check(shoal_tensor_release(weights));
    return !problem;
}

static void look_for_newer(struct service *service)
{
    const char *directory = service->process->flags->checkpoint;
    uint64_t steps[16], tried = service->newest;
    size_t room = sizeof(steps) / sizeof(steps[0]), count = 0;
    int status = shoal_checkpoint_list(directory, room, steps, &count);

    if (!service->server)
        check(status);
    for (size_t i = 0; i < count && i < room && (steps[i] > tried || !service->server); i++) {
        service->newest = steps[0];
        if (try_step(service, steps[i]))
            return;
    }
    if (!service->server)
        errx(1, "%s: no checkpoint to serve; shoal-train --checkpoint saves them", directory);
}

void server_run(const struct process *process)
{
    struct service service = {.process = process};
    shoal_executor *executor;

    check(shoal_registry_open(process->domain, REGISTRY, NULL, &service.registry));
    check(shoal_executor_open(process->domain, EXECUTOR, NULL, &executor));
    check(shoal_pool_open(executor, POOL, &service.pool));
    for (;;) {
        look_for_newer(&service);
        for (double until = seconds_now() + LOOK_INTERVAL / 1e9; seconds_now() < until;) {
            int status = shoal_server_serve(service.server, LOOK_INTERVAL);

            if (status != SHOAL_TIMED_OUT && status != SHOAL_INTERRUPTED)
                check(status);
        }
    }
}
