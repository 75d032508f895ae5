/*
 * Where memory lies and where threads run. All of it stays within what the process is allowed.
 */
#ifndef SHOAL_NUMA_H
#define SHOAL_NUMA_H

#include <shoal/core.h>

/* Nodes are numbered as the kernel numbers them, below this limit. */
#define SHOAL_MAX_NODES 64

typedef enum shoal_placement_policy {
    SHOAL_PLACE_LOCAL = 0,   /* on the node where the calling thread runs */
    SHOAL_PLACE_NODE,        /* on `node` */
    SHOAL_PLACE_INTERLEAVED, /* page by page over all allowed nodes */
} shoal_placement_policy;

/*
 * A node that has no memory, or that the cpuset forbids, stands for the nearest one that will do,
 * and a full node spills to the others. Where the kernel refuses placement altogether, memory is
 * handed out all the same and counted in shoal_domain_stats.unplaced_bytes.
 */
typedef struct shoal_placement {
    shoal_placement_policy policy;
    int node;
} shoal_placement;

/* One more than the highest node number. A kernel without NUMA has one node. */
SHOAL_API int shoal_numa_node_count(void);

/* The node on which the calling thread runs now. */
SHOAL_API int shoal_numa_current_node(void);

/*
 * Lists the CPUs of `node`, or of all nodes if it is -1, that the process was allowed when the
 * library was loaded. `count` may come out larger than `room`; only that many are written.
 */
SHOAL_API int shoal_numa_cpus(int node, size_t room, int *cpus, size_t *count);

/* The node that holds the page at `address`, which must be readable. */
SHOAL_API int shoal_numa_node_of(const void *address, int *node);

/* Confine the calling thread to the allowed CPUs of a node, or to one CPU. */
SHOAL_API int shoal_numa_pin_node(int node);
SHOAL_API int shoal_numa_pin_cpu(int cpu);

#endif
