/*
 * Threads that share one domain handle see every byte at one address, which lets ThreadSanitizer
 * check Shoal's orderings. So that only Shoal orders them, the tests write payloads as plain memory
 * and keep their own counts with relaxed atomics.
 */
#pragma once

#include "shm/base/compiler.h"
#include "tests/support/support.h"

#define MOST_THREADS 8

struct thread {
    shoal_domain *domain;
    unsigned index;
    uint64_t random;
};

/* Starts the threads together and joins them. An assertion that fails in one aborts the program. */
void run_threads(shoal_domain *domain, unsigned count, void (*body)(struct thread *thread));

static inline uint64_t draw(struct thread *thread, uint64_t bound)
{
    return random_below(&thread->random, bound);
}

static inline bool one_in(struct thread *thread, uint64_t n)
{
    return !draw(thread, n);
}

/* Returns the old value. */
static inline uint64_t count_up(_Atomic uint64_t *counter, uint64_t amount)
{
    return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

/* A tensor that says `value`, and the check that reads it back, scribbles on it and releases it. */
shoal_tensor tensor_saying(shoal_domain *domain, uint64_t value);
uint64_t consume_tensor(shoal_tensor tensor);
