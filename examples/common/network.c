#include "network.h"

#include <cblas.h>
#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "stream.h"
#include "vectorised.h"

#define LEARNING_RATE 0.002
#define HALF_RATE_SAMPLES 200000.0 /* the rate has halved after this many samples */
#define MEAN_DECAY 0.9F
#define VARIANCE_DECAY 0.999F
#define UPDATE_BLOCK 256

/* A dense layer: `outputs` rows of `inputs` weights at `offset`, and then the biases. */
struct layer {
    size_t inputs, outputs, offset;
};

/* One batch's activations, and the loss's derivatives by them. */
static struct {
    float hidden[BATCH_SIZE * HIDDEN], hidden_error[BATCH_SIZE * HIDDEN];
    float *scores, *samples;
} scratch;

static size_t biases_of(struct layer layer)
{
    return layer.offset + layer.inputs * layer.outputs;
}

static struct layer hidden_layer(const struct dataset *data)
{
    return (struct layer){data->pixels, HIDDEN, 0};
}

static struct layer output_layer(const struct dataset *data)
{
    return (struct layer){HIDDEN, data->classes, biases_of(hidden_layer(data)) + HIDDEN};
}

size_t network_hidden_size(const struct dataset *data)
{
    return output_layer(data).offset;
}

size_t network_size(const struct dataset *data)
{
    return biases_of(output_layer(data)) + data->classes;
}

void network_setup(const struct dataset *data)
{
    openblas_set_num_threads(1);
    scratch.scores = calloc(BATCH_SIZE * data->classes, sizeof(float));
    scratch.samples = calloc(BATCH_SIZE * (data->pixels + 1), sizeof(float));
    if (!scratch.scores || !scratch.samples)
        err(1, "cannot allocate a batch");
}

static void randomize(struct layer layer, uint64_t seed, float *weights)
{
    double bound = sqrt(1.0 / (double)layer.inputs);

    for (uint64_t i = layer.offset; i < biases_of(layer) + layer.outputs; i++)
        weights[i] = (float)(((double)XXH64(&i, sizeof(i), seed) / 0x1p63 - 1) * bound);
}

void network_randomize(const struct dataset *data, uint64_t seed, float *weights)
{
    randomize(hidden_layer(data), seed, weights);
    randomize(output_layer(data), seed, weights);
}

/* The rows of `in` lie `stride` floats apart. */
static void apply(struct layer layer, const float *weights, const float *in, size_t stride,
                  size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * layer.outputs, weights + biases_of(layer), layer.outputs * sizeof(float));
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, count, layer.outputs, layer.inputs, 1, in,
                stride, weights + layer.offset, layer.inputs, 1, out, layer.outputs);
}

/* `gradient` is the layer's own part. */
static void differentiate(struct layer layer, const float *in, size_t stride, const float *error,
                          size_t count, float *gradient)
{
    float *biases = gradient + layer.inputs * layer.outputs;

    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, layer.outputs, layer.inputs, count, 1,
                error, layer.outputs, in, stride, 0, gradient, layer.inputs);
    memset(biases, 0, layer.outputs * sizeof(float));
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < layer.outputs; j++)
            biases[j] += error[i * layer.outputs + j];
}

void network_hidden(const struct dataset *data, const float *weights, const float *images,
                    size_t stride, size_t count, float *hidden)
{
    apply(hidden_layer(data), weights, images, stride, count, hidden);
    for (size_t i = 0; i < count * HIDDEN; i++)
        hidden[i] = hidden[i] > 0 ? hidden[i] : 0;
}

void network_scores(const struct dataset *data, const float *weights, const float *hidden,
                    size_t count, float *scores)
{
    apply(output_layer(data), weights, hidden, HIDDEN, count, scores);
}

static void forward(const struct dataset *data, const float *weights, const float *samples,
                    size_t count)
{
    network_hidden(data, weights, samples, data->pixels + 1, count, scratch.hidden);
    network_scores(data, weights, scratch.hidden, count, scratch.scores);
}

static size_t label_of(const struct dataset *data, const float *samples, size_t i)
{
    return (size_t)samples[i * (data->pixels + 1) + data->pixels];
}

size_t network_best_class(const float *scores, size_t classes)
{
    size_t best = 0;

    for (size_t i = 1; i < classes; i++)
        if (scores[i] > scores[best])
            best = i;
    return best;
}

/* Processors are slow on subnormal numbers, towards which unused values decay. */
static float flush(float value)
{
    return fabsf(value) < 1e-15F ? 0 : value;
}

/* Returns one sample's loss, and replaces its scores with the loss's derivative by them. */
static float cross_entropy(float *scores, size_t classes, size_t label)
{
    float top = scores[network_best_class(scores, classes)], margin = top - scores[label], sum = 0;

    for (size_t i = 0; i < classes; i++)
        sum += scores[i] = expf(scores[i] - top);
    for (size_t i = 0; i < classes; i++)
        scores[i] = flush(scores[i] / sum);
    scores[label] -= 1;
    return margin + logf(sum);
}

void network_loss(const struct dataset *data, const float *samples, size_t count, float *scores,
                  float *totals)
{
    totals[TOTAL_SAMPLES] = (float)count;
    totals[TOTAL_LOSS] = 0;
    for (size_t i = 0; i < count; i++)
        totals[TOTAL_LOSS] +=
            cross_entropy(scores + i * data->classes, data->classes, label_of(data, samples, i));
}

void network_output_backward(const struct dataset *data, const float *weights, const float *hidden,
                             const float *error, size_t count, float *gradient, float *hidden_error)
{
    struct layer output = output_layer(data);

    differentiate(output, hidden, HIDDEN, error, count, gradient);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, count, HIDDEN, data->classes, 1, error,
                data->classes, weights + output.offset, HIDDEN, 0, hidden_error, HIDDEN);
    for (size_t i = 0; i < count * HIDDEN; i++)
        hidden_error[i] = hidden[i] > 0 ? hidden_error[i] : 0;
}

void network_hidden_backward(const struct dataset *data, const float *samples,
                             const float *hidden_error, size_t count, float *gradient)
{
    differentiate(hidden_layer(data), samples, data->pixels + 1, hidden_error, count, gradient);
}

void network_gradient(const struct dataset *data, const float *weights, const float *samples,
                      size_t count, float *gradient)
{
    forward(data, weights, samples, count);
    network_loss(data, samples, count, scratch.scores, gradient + network_size(data));
    network_output_backward(data, weights, scratch.hidden, scratch.scores, count,
                            gradient + network_hidden_size(data), scratch.hidden_error);
    network_hidden_backward(data, samples, scratch.hidden_error, count, gradient);
}

/* It does not depend on the number of epochs, so a run that is extended matches a longer one. */
static float learning_rate(uint64_t step, unsigned trainers)
{
    double t = (double)step + 1, age = t * trainers * BATCH_SIZE / HALF_RATE_SAMPLES;
    double unbias = sqrt(1 - pow(VARIANCE_DECAY, t)) / (1 - pow(MEAN_DECAY, t));

    return (float)(LEARNING_RATE / (1 + age * age) * unbias);
}

VECTORISED static void adam(float *restrict weights, float *restrict mean, float *restrict variance,
                            const float *restrict gradient, size_t count, float per_sample,
                            float rate)
{
    for (size_t i = 0; i < count; i++) {
        float slope = flush(gradient[i] * per_sample);

        mean[i] = flush(MEAN_DECAY * mean[i] + (1 - MEAN_DECAY) * slope);
        variance[i] = flush(VARIANCE_DECAY * variance[i] + (1 - VARIANCE_DECAY) * slope * slope);
        weights[i] -= rate * mean[i] / (sqrtf(variance[i]) + 1e-7F);
    }
}

void network_update(const struct model *model, const float *gradient, const float *totals,
                    uint64_t step, unsigned trainers, size_t begin, size_t end)
{
    float per_sample = 1 / totals[TOTAL_SAMPLES], rate = learning_rate(step, trainers);
    float block[UPDATE_BLOCK];
    size_t at = begin;

    for (; model->shared && at + UPDATE_BLOCK <= end; at += UPDATE_BLOCK) {
        memcpy(block, model->weights + at, sizeof(block));
        adam(block, model->mean + at, model->variance + at, gradient + at, UPDATE_BLOCK, per_sample,
             rate);
        stream_floats(model->weights + at, block, UPDATE_BLOCK);
    }
    adam(model->weights + at, model->mean + at, model->variance + at, gradient + at, end - at,
         per_sample, rate);
    stream_end();
}

double network_test_accuracy(const struct dataset *data, const float *weights)
{
    size_t total = data->test.images.rows, right = 0;

    for (size_t first = 0; first < total; first += BATCH_SIZE) {
        size_t count = total - first < BATCH_SIZE ? total - first : BATCH_SIZE;

        for (size_t i = 0; i < count; i++)
            dataset_sample(data, &data->test, first + i, scratch.samples + i * (data->pixels + 1));
        forward(data, weights, scratch.samples, count);
        for (size_t i = 0; i < count; i++)
            right += network_best_class(scratch.scores + i * data->classes, data->classes) ==
                     label_of(data, scratch.samples, i);
    }
    return (double)right / (double)total;
}

uint64_t network_hash(const struct dataset *data, const float *weights)
{
    return XXH3_64bits(weights, network_size(data) * sizeof(float));
}
