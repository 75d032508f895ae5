#include "ipc/collective/kernel.h"

#if defined(__x86_64__)
#define VECTOR_BYTES 32
#define VECTOR_TARGET TARGET_AVX2
#include "ipc/collective/kernel_vector.h"

VECTOR_TARGET size_t fold_avx2(const struct fold *fold)
{
    return fold_vectors(fold);
}
#endif
