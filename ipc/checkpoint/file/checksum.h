/* xxHash chooses its instructions as it is compiled, and this makes the choice at run time. */
#pragma once

#include <xxhash.h>

/* Only for checksum_add(). */
void checksum_add_avx2(XXH3_state_t *state, const void *bytes, size_t size);

static inline void checksum_add(XXH3_state_t *state, const void *bytes, size_t size)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) {
        checksum_add_avx2(state, bytes, size);
        return;
    }
#endif
    XXH3_64bits_update(state, bytes, size);
}
