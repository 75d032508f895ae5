/* All of xxHash once more, for AVX2. The state and the results are the same in every form. */
#if defined(__x86_64__)
#include <immintrin.h>
#include <string.h>

#define XXH_VECTOR XXH_AVX2
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#else
#pragma GCC target("avx2")
#endif
#endif

#include "ipc/checkpoint/file/checksum.h"

void checksum_add_avx2(XXH3_state_t *state, const void *bytes, size_t size)
{
    XXH3_64bits_update(state, bytes, size);
}

#if defined(__x86_64__) && defined(__clang__)
#pragma clang attribute pop
#endif
