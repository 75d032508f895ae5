/* A peer's jemalloc arenas, one for each place. Everything here needs heap->mutex. */
#pragma once

#include "alloc/extent.h"

/* From arena_alloc(): give it another unit and ask again. */
#define ARENA_HUNGRY 1

/* `size` is a size class under 2 MiB. Offsets are from the start of the data. */
int arena_alloc(struct heap *heap, int place, uint32_t size, uint64_t *offset);
void arena_free(struct heap *heap, int place, uint32_t size, uint64_t offset);

/* The unit is the caller's and has pages. */
int arena_feed(struct heap *heap, int place, uint32_t unit);

/* Frees the units that hold nothing. Needs the heap's lock too. */
void arenas_shed(struct heap *heap);

/* Forgets everything, without touching the segment. */
void arenas_destroy(struct heap *heap);
