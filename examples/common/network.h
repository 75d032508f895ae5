/*
 * A perceptron with one hidden layer, trained by Adam. Its weights, its gradient and each of Adam's
 * two moments are flat arrays of network_size() floats, which the caller owns.
 */
#pragma once

#include <stdbool.h>

#include "dataset.h"

#define BATCH_SIZE 128
#define HIDDEN 256
#define FLOATS_IN_LINE 16

/* The totals that follow the gradient in its array, so that one sum over trainers covers all. */
enum {
    TOTAL_LOSS,
    TOTAL_SAMPLES,
    TOTALS
};

struct model {
    float *weights, *mean, *variance;
    bool shared; /* other processors read the weights between updates */
};

size_t network_size(const struct dataset *data);
/* The hidden layer's part of those arrays. The output layer's follows it. */
size_t network_hidden_size(const struct dataset *data);

/* Also confines OpenBLAS to the calling thread; call it once, before any fork. */
void network_setup(const struct dataset *data);

void network_randomize(const struct dataset *data, uint64_t seed, float *weights);

/* The forward pass, stage by stage, for `count` normalised images that lie `stride` floats apart.
 */
void network_hidden(const struct dataset *data, const float *weights, const float *images,
                    size_t stride, size_t count, float *hidden);
void network_scores(const struct dataset *data, const float *weights, const float *hidden,
                    size_t count, float *scores);
size_t network_best_class(const float *scores, size_t classes);

/*
 * The backward pass, stage by stage, for `count` samples from dataset_sample(). The first replaces
 * the scores with their error. Each of the others writes its own layer's part of the gradient.
 */
void network_loss(const struct dataset *data, const float *samples, size_t count, float *scores,
                  float *totals);
void network_output_backward(const struct dataset *data, const float *weights, const float *hidden,
                             const float *error, size_t count, float *gradient,
                             float *hidden_error);
void network_hidden_backward(const struct dataset *data, const float *samples,
                             const float *hidden_error, size_t count, float *gradient);

/* Both passes: the gradient and the totals, summed over at most BATCH_SIZE samples. */
void network_gradient(const struct dataset *data, const float *weights, const float *samples,
                      size_t count, float *gradient);

/* Applies step number `step`, counted from 0, to the weights from `begin` up to `end`. */
void network_update(const struct model *model, const float *gradient, const float *totals,
                    uint64_t step, unsigned trainers, size_t begin, size_t end);

double network_test_accuracy(const struct dataset *data, const float *weights);
uint64_t network_hash(const struct dataset *data, const float *weights);
