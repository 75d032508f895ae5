/* Labelled images for training and for testing, from a folder of four IDX files. */
#pragma once

#include "idx.h"

#define MAX_PIXELS (1 << 18) /* in one image, over all its channels */
#define MAX_CLASSES (1 << 16)

struct split {
    struct idx images, labels;
};

struct dataset {
    struct split train, test;
    size_t pixels, classes;
    float mean, scale;    /* bring the training pixels to mean 0 and variance 1 */
    uint64_t fingerprint; /* of the training data */
};

/*
 * `where` is a folder or, if that holds several sets, the folder and the prefix of one, as in
 * gzip/emnist-digits. Exits with a message if the files are missing, unsound or at odds.
 */
void dataset_load(const char *where, struct dataset *data);
void dataset_free(struct dataset *data);

/* `out` may be `pixels`. */
void dataset_normalise(const struct dataset *data, const float *pixels, size_t count, float *out);

/* Writes a sample as pixels + 1 floats: the image, normalised, and then its label. */
void dataset_sample(const struct dataset *data, const struct split *split, size_t index,
                    float *sample);

/* Several of those, one after the other. It is faster where they are scattered. */
void dataset_gather(const struct dataset *data, const struct split *split, const uint64_t *indices,
                    size_t count, float *samples);
