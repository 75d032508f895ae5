/* oneTBB's flow graph behind a C interface. A process builds one graph. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In one thread. `lightweight` is the policy that runs a successor without making a task of it. */
void onetbb_build_chain(bool lightweight);

/* In two threads, of which the second is pinned to `cpu`. */
void onetbb_build_wide(int cpu);

/* Returns how many nodes ran. */
uint64_t onetbb_run(uint64_t runs);

#ifdef __cplusplus
}
#endif
