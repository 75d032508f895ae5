#include "ipc/collective/kernel.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_TARGET TARGET_AVX2
#include "ipc/collective/kernel_vector.h"

VECTOR_INLINE vector float16_widen(vector_half half)
{
    return (vector)_mm256_cvtph_ps((__m128i)half);
}

VECTOR_INLINE vector_half float16_narrow(vector wide)
{
    return (vector_half)_mm256_cvtps_ph((__m256)wide, _MM_FROUND_TO_NEAREST_INT);
}

VECTOR_TARGET size_t fold_avx2(const struct fold *fold)
{
    return fold_vectors(fold);
}
#endif
