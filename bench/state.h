/* What the checkpoint benchmarks share: how much state there is, and a folder on a real disk. */
#pragma once

#include "bench/bench.h"

/* The runner passes --state and --disk to the workers in these. */
#define STATE_VARIABLE "SHOAL_BENCH_STATE_MIB"
#define DISK_VARIABLE "SHOAL_BENCH_DISK"
#define DEFAULT_STATE_MIB "1024"
#define QUICK_STATE_MIB "32"
#define DEFAULT_DISK "/var/tmp"

/* The state is made of tensors of this size. */
#define TENSOR_BYTES (16 * MiB)

size_t state_bytes(void);

/* Fills memory with words that differ from place to place, and from seed to seed. */
void state_fill(void *data, size_t bytes, uint64_t seed);

/* Fails unless a word in each page is as state_fill() left it. Then spoils those words. */
void state_check_and_spoil(void *data, size_t bytes, uint64_t seed);

/* A contender's `launch` and `sweep`, which make and remove the folder. */
void disk_launch(const struct match *match);
void disk_sweep(void);
const char *disk_folder(void);

/* Drops a file, which has been synced, from the page cache. */
void disk_forget(const char *path);

/*
 * Ends a round in every rank, and makes its time the longest `nanoseconds`. A rank that is early
 * sleeps, since spinning would keep the kernel's writers from its core.
 */
void round_took(struct worker *worker, uint64_t nanoseconds);
