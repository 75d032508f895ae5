/* How many shards a partitioner makes, and which indices each has. */
#pragma once

#include <shoal/scope.h>

#include "shm/base/compiler.h"

/* Checks what can be checked without a shape. Messages here do not name the object. */
int partitioner_check(const shoal_partitioner *partitioner);

/*
 * The shards for an axis of `length`, each index of which takes `slice_bytes`. A table passes
 * UINT32_MAX for both, so that the partitioners that go by bytes give their cap.
 */
int partitioner_count(const shoal_partitioner *partitioner, uint64_t length, uint64_t slice_bytes,
                      uint32_t *shards);

/* Shards take the nodes that have CPUs for this process in turn, unless `asked` says otherwise. */
shoal_placement shard_placement(const shoal_partitioner *partitioner, shoal_placement asked,
                                uint32_t shard);
