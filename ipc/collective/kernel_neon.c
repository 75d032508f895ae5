#include "ipc/collective/kernel.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_TARGET
#include "ipc/collective/kernel_vector.h"

VECTOR_INLINE vector float16_widen(vector_half half)
{
    return (vector)vcvt_f32_f16((float16x4_t)half);
}

VECTOR_INLINE vector_half float16_narrow(vector wide)
{
    return (vector_half)vcvt_f16_f32((float32x4_t)wide);
}

VECTOR_TARGET size_t fold_neon(const struct fold *fold)
{
    return fold_vectors(fold);
}
#endif
