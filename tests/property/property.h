/*
 * Property tests drive a structure and a simple sequential model with the same seeded operations,
 * and compare every result. SHOAL_TEST_SEED=N repeats one case alone.
 */
#pragma once

#include "shm/base/compiler.h"
#include "tests/support/support.h"

/*
 * Runs `body` with each of `cases` seeds, or ten times as many under SHOAL_TEST_FULL. After each
 * the invariants must hold, and no tensor or object may be left.
 */
void for_each_seed(shoal_domain *domain, uint64_t cases, void (*body)(shoal_domain *domain));

/* Names the seed if a case failed. */
int property_teardown(void **state);
#define property_test(f) cmocka_unit_test_setup_teardown(f, domain_setup, property_teardown)

uint64_t draw(uint64_t bound);

static inline bool one_in(uint64_t n)
{
    return !draw(n);
}

/* From 1 to `most`, with every magnitude about as likely. */
uint64_t draw_size(uint64_t most);

/* A queue of numbers, as the model of a FIFO. */
struct fifo {
    uint64_t values[256];
    size_t first, length;
};

void fifo_push(struct fifo *fifo, uint64_t value);
uint64_t fifo_pop(struct fifo *fifo);

/* A small tensor whose size and contents follow from `value`, and the check that releases it. */
shoal_tensor tensor_of(shoal_domain *domain, uint64_t value);
void consume_tensor(shoal_tensor tensor, uint64_t value);

void assert_stale(shoal_tensor tensor);
