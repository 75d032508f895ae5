/*
 * Runs a scenario once for every allocation and system call that it makes, failing that one. The
 * call of Shoal's that meets the failure must succeed all the same, or else name the cause, leave
 * the invariants true, and succeed when it is repeated. The scenario checks its own results. At its
 * end no memory, descriptor, mapping, tensor or hold may be left.
 */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "shm/base/compiler.h"
#include "tests/faults/inject.h"

/* It gets a new domain called "test", and closes what it opens. Objects are deleted for it. */
typedef void scenario(shoal_domain *domain);

#define fault_test(f) \
    ((struct CMUnitTest){#f, sweep, sandbox_setup, sweep_teardown, &(scenario *){f}})
void sweep(void **state);
int sweep_teardown(void **state);

/* Faults strike only inside these. The first is for a call with a status, the second for any. */
#define must(call)   \
    do               \
        sweep_arm(); \
    while (sweep_repeats(call, #call, __FILE__, __LINE__))
#define exposed(call) (sweep_arm(), call, (void)inject_pause())

void sweep_arm(void);
bool sweep_repeats(int status, const char *call, const char *file, int line);

/* patterned_tensor(), whose allocation is open to faults. */
shoal_tensor fallible_tensor(shoal_domain *domain, size_t bytes, uint64_t seed);

/* Checks the pattern, and releases the tensor. */
void consume(shoal_tensor tensor, uint64_t seed);
