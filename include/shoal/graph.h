/*
 * A graph says which functions run in which order, and which tensors pass between them. It is
 * private to the process that builds it, until shoal_pool_create() hands a copy to an executor.
 *
 * Edges give order, and data flows because nodes name the same tensor. A tensor that no node writes
 * is an input of the graph, one that no node reads is an output, and the rest are intermediates.
 * Names are UTF-8, of 1 to SHOAL_MAX_NAME bytes. A graph belongs to one thread at a time.
 */
#ifndef SHOAL_GRAPH_H
#define SHOAL_GRAPH_H

#include <shoal/store.h>

#define SHOAL_MAX_GRAPH_NODES 4000000  /* and as many tensors */
#define SHOAL_MAX_GRAPH_LINKS 64000000 /* parents, inputs, outputs and workers of all nodes */
#define SHOAL_MAX_REPLICAS 256

/* A list of names that ends with NULL: SHOAL_NAMES("alpha", "beta"). */
#ifndef __cplusplus
#define SHOAL_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#endif

typedef struct shoal_graph shoal_graph;

typedef struct shoal_graph_options {
    size_t size;
    /* Orders each reader after its writer. Otherwise a reader that is not so ordered is an error.
     */
    bool infer_edges;
} shoal_graph_options;

/* Everything is copied. The lists end with NULL, and may name what is added later. */
typedef struct shoal_node_options {
    size_t size;
    const char *function; /* as workers register it; by default the node's own name */
    const char *const *after;
    const char *const *inputs;
    const char *const *outputs;
    /* The ids of the workers that may run it; by default, any that has the function. */
    const uint64_t *workers;
    size_t worker_count;
    uint64_t argument; /* passed to the function */
    /*
     * Each worker goes round this many copies of the function: NAME, NAME_replicated1, and so on.
     * NAME stands in for a copy that the worker has not registered.
     */
    uint32_t replicas;
    bool idempotent; /* if its worker dies, another may run it again */
} shoal_node_options;

/*
 * A tensor with a dtype and a whole shape has its memory before its writer starts. Otherwise, and
 * if it is never declared, the writer calls shoal_task_alloc() or shoal_task_set_output(). Whatever
 * is declared is checked, in bindings too.
 */
typedef struct shoal_port_options {
    size_t size;
    shoal_dtype dtype;             /* left out, any */
    int ndim;                      /* left out, any; or SHOAL_SCALAR */
    int64_t shape[SHOAL_MAX_DIMS]; /* a dimension may be SHOAL_ANY_SIZE */
    bool output;                   /* of the graph, though nodes read it too */
} shoal_port_options;

SHOAL_API int shoal_graph_create(const shoal_graph_options *options, shoal_graph **graph);
SHOAL_API void shoal_graph_close(shoal_graph *graph);

/* A call that fails leaves the graph as it was. */
SHOAL_API int shoal_graph_add_node(shoal_graph *graph, const char *name,
                                   const shoal_node_options *options);
SHOAL_API int shoal_graph_add_tensor(shoal_graph *graph, const char *name,
                                     const shoal_port_options *options);

/*
 * SHOAL_ERR_INVALID, naming the node, for a cycle, an unknown parent, a tensor with two writers, or
 * a reader that is not ordered after its writer. shoal_pool_create() does this too. It takes linear
 * time: if over 16,384 nodes are too tangled to prove each reader's order, their edges are
 * inferred.
 */
SHOAL_API int shoal_graph_validate(const shoal_graph *graph);

/* The graph in Graphviz's language, valid or not. The caller frees the text with free(). */
SHOAL_API int shoal_graph_to_dot(const shoal_graph *graph, char **text);

#endif
