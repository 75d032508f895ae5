#include "ipc/collective/kernel.h"

#if defined(__x86_64__)
#define VECTOR_BYTES 64
#define VECTOR_TARGET TARGET_AVX512
#include "ipc/collective/kernel_vector.h"

VECTOR_TARGET size_t fold_avx512(const struct fold *fold)
{
    return fold_vectors(fold);
}
#endif
