/* The server's side of a request: batch.c chooses what to take, and call.c takes it and replies. */
#pragma once

#include "ipc/registry/graph.h"
#include "ipc/registry/registry.h"

/* What the server keeps for one slot, from taking it until the reply. */
struct taken {
    shoal_call call;
    shoal_model model;
    shoal_server *server;
    _Atomic bool unanswered;
    bool served; /* shoal_server_serve() will reply */
    int status;
};

struct shoal_server {
    shoal_registry registry;
    shoal_entry_id id;
    shoal_server_options options;
    struct taken *taken; /* by slot */
    struct graph_predictor graph;
};

static inline uint32_t call_slot(const struct taken *taken)
{
    return (uint32_t)(taken - taken->server->taken);
}

static inline _Atomic uint64_t *bitmap_word(const shoal_server *server, uint32_t index)
{
    return &entry_bitmap(&server->registry, server->id)[index / 64];
}

int batch_take(shoal_server *server, uint64_t timeout, size_t room, shoal_call **calls,
               size_t *count);

/*
 * Takes a slot that was seen QUEUED in `state`. NULL if another thread was first, or if the request
 * could not be started and has been answered.
 */
shoal_call *call_start(shoal_server *server, uint32_t index, uint64_t state);
int call_answer(shoal_server *server, struct taken *taken);

/* Releases the tensors of a call that will get no answer. */
void call_drop(struct taken *taken);
