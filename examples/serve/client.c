/* Classifies the test set, with a few requests under way at a time. Any failed request ends it. */
#include <stdio.h>
#include <string.h>

#include "serve.h"

#define PATIENCE SHOAL_SECONDS(60)

/* One pass over the test set. */
struct pass {
    const struct process *process;
    shoal_predictor *predictor;
    shoal_request requests[IN_FLIGHT];
    size_t right;
    char version[SHOAL_MAX_PREDICTOR_VERSION + 1]; /* that answered, or "mixed" */
};

static size_t rows_of(const struct dataset *data, size_t batch)
{
    size_t left = data->test.images.rows - batch * BATCH_SIZE;

    return left < BATCH_SIZE ? left : BATCH_SIZE;
}

/* The pixels are written straight into shared memory, where the first worker reads them. */
static void ask(struct pass *pass, size_t batch)
{
    const struct dataset *data = pass->process->data;
    int64_t shape[] = {(int64_t)rows_of(data, batch), (int64_t)data->pixels};
    shoal_tensor images;
    float *pixels;

    check(shoal_tensor_alloc(pass->process->domain, SHOAL_FLOAT32, 2, shape, NULL, &images));
    pixels = shoal_tensor_data(images);
    for (int64_t i = 0; i < shape[0]; i++)
        idx_row(&data->test.images, batch * BATCH_SIZE + i, pixels + i * shape[1]);
    check(shoal_predictor_submit(pass->predictor, &images, 1, PATIENCE,
                                 &pass->requests[batch % IN_FLIGHT]));
    check(shoal_tensor_release(images));
}

static void mark(struct pass *pass, size_t batch)
{
    const struct dataset *data = pass->process->data;
    shoal_prediction prediction;
    const int32_t *classes;
    float label;
    int status;

    do
        status = shoal_predictor_wait(pass->predictor, pass->requests[batch % IN_FLIGHT], PATIENCE,
                                      &prediction);
    while (status == SHOAL_INTERRUPTED);
    check(status);
    classes = shoal_tensor_data(prediction.outputs[0]);
    for (size_t i = 0; i < rows_of(data, batch); i++) {
        idx_row(&data->test.labels, batch * BATCH_SIZE + i, &label);
        pass->right += classes[i] == (int32_t)label;
    }
    check(shoal_tensor_release(prediction.outputs[0]));
    snprintf(pass->version, sizeof(pass->version), "%s",
             batch && strcmp(pass->version, prediction.version) ? "mixed" : prediction.version);
}

static void classify(const struct process *process, shoal_predictor *predictor)
{
    size_t total = process->data->test.images.rows, batches = (total + BATCH_SIZE - 1) / BATCH_SIZE;
    struct pass pass = {.process = process, .predictor = predictor};

    for (size_t asked = 0, marked = 0; marked < batches; marked++) {
        for (; asked < batches && asked < marked + IN_FLIGHT; asked++)
            ask(&pass, asked);
        mark(&pass, marked);
    }
    printf("test_accuracy=%.4f version=%s\n", (double)pass.right / (double)total, pass.version);
    output_check();
}

void client_run(const struct process *process)
{
    shoal_predictor *predictor;
    shoal_registry *registry;

    check(shoal_registry_open(process->domain, REGISTRY, NULL, &registry));
    check(shoal_predictor_open(registry, PREDICTOR, "^1",
                               SHOAL_OPTIONS(predictor, .wait_for_server = true), &predictor));
    for (uint64_t i = 0; i < process->flags->passes; i++)
        classify(process, predictor);
    shoal_predictor_close(predictor);
    shoal_registry_close(registry);
}
