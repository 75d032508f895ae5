/* What many cases need: data that shows damage, and a way to hand a tensor to another party. */
#pragma once

#include "tests/crash/crash.h"

#define SMALL 256
#define LARGE (2 * MiB)

/* Marks memory, a multiple of 8 bytes, with a number. Reading it fails unless all of it agrees. */
void stamp(void *data, size_t bytes, uint64_t number);
uint64_t read_stamp(const void *data, size_t bytes);

int try_alloc(shoal_domain *domain, size_t bytes, shoal_tensor *tensor);
shoal_tensor stamped_tensor(shoal_domain *domain, size_t bytes, uint64_t number);
void stamp_tensor(shoal_tensor tensor, uint64_t number);
uint64_t read_tensor(shoal_tensor tensor);
void release_stamped(shoal_tensor tensor, uint64_t number);

/*
 * Tensors that take whatever blocks are free, so that one freed too early is overwritten, and that
 * show it if someone else is given theirs. squatters_warm() writes to all the blocks that the
 * thread keeps warm, and makes them so many that moving in takes no lock.
 */
void squatters_warm(struct trial *trial);
void squatters_move_in(struct trial *trial);
void squatters_move_out(struct trial *trial);

/* Through a ring, which the survivor deletes in the end. */
void post(struct trial *trial, shoal_tensor tensor);
shoal_tensor collect(struct trial *trial);
bool try_collect(struct trial *trial, shoal_tensor *tensor);
void delete_post(struct trial *trial);
