/* A graph as its builder has it: names as numbers, and nothing resolved or checked yet. */
#pragma once

#include <shoal/graph.h>

#include "shm/base/error.h"

#define NONE UINT32_MAX

/* Numbers strings of bytes in the order that they are first met. */
struct symbols {
    char *text; /* each followed by a NUL */
    uint32_t *starts, *buckets;
    size_t count, text_size;
    size_t text_room, start_room, bucket_count;
};

static inline const char *symbol_text(const struct symbols *symbols, uint32_t number)
{
    return symbols->text + symbols->starts[number];
}

/* Part of an array of numbers. */
struct list {
    uint32_t first, count;
};

#define for_each_in(links, list, item)                                                         \
    for (const uint32_t *(item) = (links) + (list).first, *item##_end = (item) + (list).count; \
         (item) < item##_end; (item)++)

/* What is declared of a tensor. */
struct type {
    int64_t shape[SHOAL_MAX_DIMS];
    uint64_t bytes; /* if it is whole */
    uint8_t dtype;  /* 0: any */
    int ndim;       /* -1: any */
    bool whole;     /* nothing is left open */
};

/* As options give it. */
static inline int type_ndim(const struct type *type)
{
    return type->ndim < 0 ? 0 : (type->ndim ? type->ndim : SHOAL_SCALAR);
}

struct draft_node {
    bool defined; /* and not merely named as a parent */
    bool idempotent;
    uint32_t trade;
    struct list after, inputs, outputs;
    uint64_t argument;
};

struct draft_tensor {
    struct type type;
    bool declared, output;
};

/*
 * Nodes of one trade can be run by the same workers. Its symbol is the function's name, a NUL,
 * this struct, and the workers' ids.
 */
struct trade_key {
    uint32_t replicas;
    uint32_t node; /* if it has replicas, which each node goes round by itself */
    uint32_t worker_count;
};

struct shoal_graph {
    bool infer_edges;
    struct symbols node_names, tensor_names, trades;
    struct draft_node *nodes;
    struct draft_tensor *tensors;
    uint32_t *links;
    size_t link_count, worker_count;
    size_t node_room, tensor_room, link_room;
};

/* Returns where the ids begin, which is not aligned. */
const char *trade_read(const shoal_graph *graph, uint32_t trade, struct trade_key *key);

/* `what` is, say, "a node". */
int name_check(const char *what, const char *name);

/* SHOAL_ERR_DTYPE or SHOAL_ERR_SHAPE, naming the tensor, unless it fits the declaration. */
int type_admit(const struct type *type, const char *name, const shoal_tensor_info *info);
