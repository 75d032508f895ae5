/* The MPMC ring, on cells.h. */
#pragma once

#include "ipc/ring/ring.h"

/* Bytes before the record in a buffer. */
#define BUFFER_HEADER 8

/* `count` is at least 1. Each returns how many it moved, or a status. */
int64_t mpmc_push(shoal_ring *ring, const void *records, uint64_t count, uint64_t timeout);
int64_t mpmc_pop(shoal_ring *ring, void *records, uint64_t count, uint64_t timeout);
int64_t mpmc_send(shoal_ring *ring, const shoal_tensor *tensors, uint64_t count, uint64_t timeout);
int64_t mpmc_recv(shoal_ring *ring, shoal_tensor *tensors, uint64_t count, uint64_t timeout);

void mpmc_recover(const struct ring_view *view, shoal_peer dead);
void mpmc_check(const struct ring_view *view, const struct object *object, struct checker *checker);
