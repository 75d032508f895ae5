/* Which CPUs each rank of a launch gets. */
#pragma once

#include <sched.h>
#include <stddef.h>

#include "cli/launch/gpu.h"

struct cpu {
    int node, core, number;
};

struct topology {
    struct cpu cpus[CPU_SETSIZE];
    size_t count;
};

/* The CPUs that this process is allowed. */
void topology_read(struct topology *topology);

/* Puts each node's CPUs together, and within it each core's. */
void topology_sort(struct topology *topology);

/*
 * Nodes get runs of consecutive ranks, in proportion to their CPUs. But where there are `gpus`, the
 * ranks take them in turn, and each goes to its GPU's node if that has a CPU. The topology is
 * sorted.
 */
void topology_choose_nodes(const struct topology *topology, const struct gpus *gpus, int ranks,
                           int *nodes);

/* A node's ranks divide its CPUs among them, and share only if there are too few. */
void topology_place(const struct topology *topology, const int *nodes, int rank, int ranks,
                    cpu_set_t *cpus);
