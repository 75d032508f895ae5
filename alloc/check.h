/* The allocator's invariants. */
#pragma once

#include "alloc/hold.h"
#include "shm/check.h"

/* In how many containers each hold has been found. */
struct census {
    const struct heap *heap;
    struct checker *checker;
    uint32_t descriptors_end, extras_end;
    uint8_t *found;
};

/* False if there is no memory for it; the checker has then been told. */
bool census_begin(struct census *census, const struct heap *heap, struct checker *checker);

/* Counts a ref found in the container called `where`. False unless it is sound and takeable. */
bool census_count(struct census *census, hold_ref ref, const char *where);

/* With all containers counted: checks holds, blocks and units, and frees the census. */
void census_finish(struct census *census);

/* Whether a word from shared memory that should be a ref can safely be looked up. */
bool ref_is_in_range(const struct heap *heap, hold_ref ref);

/* The memory of a block, as far as it is safe to read. NULL if the descriptor makes no sense. */
void *ref_memory(const struct heap *heap, hold_ref ref, uint64_t *size);
