/* The host's topology, read once. */
#pragma once

#include <shoal/numa.h>

#include "shm/base/compiler.h"

/* A placement once resolved: a node that the process may allocate on, or this. */
#define PLACE_INTERLEAVED SHOAL_MAX_NODES
#define PLACE_COUNT (SHOAL_MAX_NODES + 1)

/* The only node with memory that the process may use, or -1 if there are several. */
extern int numa_sole_node;

/* Must have been called before the rest. */
void numa_init(void);

/* Returns a place, or a negative status. */
int numa_resolve(shoal_placement placement);

/* Sets the policy for pages that do not exist yet. False if the kernel refused. */
bool numa_apply(void *address, size_t size, int place);
