/*
 * shoal-pipeline: the job of shoal-train, with the network cut into stages over worker processes.
 *
 *     work queue --> loaders --rendezvous--> driver --run--> hidden <--> output --> update
 *
 * A step is one run of a graph (graph.c) with a branch for each micro-batch, so the stages
 * (stages.c) work on different micro-batches at once. The driver (driver.c) submits the runs and
 * asks for checkpoints. Loaders, variables and checkpoints are those of ../train, and a micro-batch
 * stands where a trainer's batch does there.
 */
#pragma once

#include "job.h"

#define EXECUTOR "executor"
#define POOL "step"

#define MAX_MICRO_BATCHES 16
#define MAX_STAGE_WORKERS 16

/* The graph's inputs, labelled for each micro-batch, and its output. */
#define BATCH_PORT "batch"
#define TOTALS_PORT "totals"

/* The name of one micro-batch's node or tensor, such as "batch 2". */
struct label {
    char text[40];
};

struct label label(const char *what, unsigned micro_batch);

/* The argument of the nodes that update a layer. */
enum {
    HIDDEN_LAYER,
    OUTPUT_LAYER
};

/* Where a layer lies in the weights and in Adam's moments. */
struct span {
    size_t first, count;
};

struct span layer_span(const struct dataset *data, uint64_t layer);

shoal_graph *graph_build(const struct dataset *data, unsigned micro_batches);

void stage_hidden(const struct job *job, unsigned number);
void stage_output(const struct job *job, unsigned number);
void stage_update(const struct job *job, unsigned number);

/* Trains to the end. Returns one step's timeline if `trace`, for free(), or else NULL. */
char *driver_train(const struct job *job, bool trace);
