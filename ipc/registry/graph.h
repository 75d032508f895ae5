/* A graph as a predictor: a request's tensors become the bindings of one run of a pool. */
#pragma once

#include "ipc/registry/layout.h"

struct graph_predictor {
    shoal_pool *pool;
    /* The request's inputs, then the constants, then the outputs. Only constants have tensors. */
    shoal_binding *ports;
    size_t inputs, constants, outputs;
    /* By slot. */
    shoal_binding *bindings;
    shoal_run *runs;
};

/* For a zeroed predictor, which stays so if the options have no pool. */
int graph_open(struct graph_predictor *graph, const shoal_registry *registry,
               const shoal_server_options *options);
void graph_close(struct graph_predictor *graph);

/* Starts the call's run, or fails the call. False if there is no room and it may not wait. */
bool graph_start(struct graph_predictor *graph, uint32_t slot, shoal_call *call, bool may_wait,
                 uint64_t deadline);

/* Waits for a run that was started, and gives the call its outputs or its failure. */
void graph_finish(struct graph_predictor *graph, uint32_t slot, shoal_call *call,
                  uint64_t deadline);
