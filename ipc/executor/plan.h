/*
 * A plan is a valid graph as indices, in the form that a pool keeps in shared memory.
 *
 * Nodes are in topological order. Two more follow them, which do no work: the sink, whose parents
 * are the nodes without children, and the root, whose children are those without parents.
 */
#pragma once

#include "ipc/executor/graph.h"

struct node {
    uint64_t argument;
    uint32_t name; /* in the text */
    uint32_t trade;
    struct list parents, children;
    struct list inputs, outputs;
    bool idempotent;
};

struct port {
    struct type type;
    uint32_t name;
    uint32_t writer; /* NONE for an input */
    struct list readers;
    uint32_t binding; /* NONE for an intermediate */
    uint32_t buffer;  /* in a slot; NONE for an input */
};

struct trade {
    uint64_t hash; /* of the function's name */
    uint32_t name;
    uint32_t replicas;
    struct list workers; /* two links to an id */
    uint32_t first_node;
    uint32_t node_count;
    /* Its ready queue's cells, which the pool fills in. */
    uint64_t first_cell, cell_mask;
};

struct plan_counts {
    uint32_t nodes, ports, trades, links, text;
    uint32_t buffers;
    uint32_t passing_buffers; /* the first so many: one for each tensor of run-time shape */
    uint32_t most_ports;      /* of one node */
    struct list bindings;     /* their ports: inputs, then outputs */
};

struct plan {
    struct plan_counts count;
    struct node *nodes;
    struct port *ports;
    struct trade *trades;
    uint64_t *buffer_bytes;
    uint32_t *links;
    char *text;
    uint64_t swept; /* nodes and edges that plan_answer() has gone over in its passes */
};

static inline uint32_t plan_sink(const struct plan *plan)
{
    return plan->count.nodes;
}

static inline uint32_t plan_root(const struct plan *plan)
{
    return plan->count.nodes + 1;
}

static inline const char *node_name(const struct plan *plan, uint32_t node)
{
    return plan->text + plan->nodes[node].name;
}

static inline const char *function_of(const struct plan *plan, uint32_t node)
{
    return plan->text + plan->trades[plan->nodes[node].trade].name;
}

static inline const struct port *bound_port(const struct plan *plan, uint32_t binding)
{
    return &plan->ports[plan->links[plan->count.bindings.first + binding]];
}

/* Validates. The plan must be freed whatever the result. */
int plan_make(const shoal_graph *graph, struct plan *plan);
void plan_free(struct plan *plan);

/*
 * Gives each tensor that a node writes a buffer. With `by_consumer`, only tensors whose first
 * readers are of one trade share one.
 */
int plan_buffers(struct plan *plan, bool by_consumer);

enum answer {
    ANSWER_OPEN, /* too costly to find out; but the one precedes the other in the plan */
    ANSWER_YES,
    ANSWER_NO,
};

/* Whether one node is a proper ancestor of another. */
struct question {
    uint32_t ancestor, node;
    uint32_t subject; /* the asker's */
    enum answer answer;
};

/* Of the whole graph, in one call. So nothing stays open in a graph of 64 times as many nodes. */
#define MOST_SWEEPS 256

/* May reorder the questions. */
int plan_answer(struct plan *plan, struct question *questions, size_t count);
