/* A small data set in the sandbox, which a perceptron can learn, and runs of shoal-train on it. */
#pragma once

#include "tests/cli/program.h"

#define IDX_UBYTE 0x08
#define IDX_SHORT 0x0b
#define IDX_INT 0x0c
#define IDX_FLOAT 0x0d
#define IDX_DOUBLE 0x0e

/* Seven batches, the last of them short, so that 2, 3 and 4 trainers have an uneven last step. */
#define TRAIN_SAMPLES 801
#define TEST_SAMPLES 200

#define TRAIN_IMAGES "data/train-images-idx3-ubyte"
#define TRAIN_LABELS "data/train-labels-idx1-ubyte"
#define TEST_IMAGES "data/t10k-images-idx3-ubyte"
#define TEST_LABELS "data/t10k-labels-idx1-ubyte"

/* Images of 5 by `columns` pixels, in 3 classes that take turns. */
void write_images(const char *name, int type, uint32_t count, uint32_t columns, uint64_t seed);
void write_labels(const char *name, int type, uint32_t count);

/* A sandbox with the four files above. */
#define data_test(f) cmocka_unit_test_setup_teardown(f, data_setup, sandbox_teardown)
int data_setup(void **state);

#define TRAIN SHOAL_TRAIN, "--data=data"

struct result {
    char line[64];
    double accuracy;
};

/* Waits for the program to succeed, and parses its last line. */
struct result finish_training(void);
#define train(...) (program_start(TRAIN, __VA_ARGS__), finish_training())

void assert_same(struct result a, struct result b);
void assert_different(struct result a, struct result b);

/* The latest process of that name, among those that have been announced so far. */
pid_t pid_of(const char *name);
pid_t await_worker(const char *name);
void kill_worker(const char *name);

/* Runs a shell command in the sandbox. */
void shell(const char *command);
