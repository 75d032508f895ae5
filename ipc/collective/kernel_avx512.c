#include "ipc/collective/kernel.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define VECTOR_BYTES 64
#define VECTOR_TARGET TARGET_AVX512
#include "ipc/collective/kernel_vector.h"

VECTOR_INLINE vector float16_widen(vector_half half)
{
    return (vector)_mm512_cvtph_ps((__m256i)half);
}

VECTOR_INLINE vector_half float16_narrow(vector wide)
{
    return (vector_half)_mm512_cvtps_ph((__m512)wide, _MM_FROUND_TO_NEAREST_INT);
}

VECTOR_TARGET size_t fold_avx512(const struct fold *fold)
{
    return fold_vectors(fold);
}
#endif
