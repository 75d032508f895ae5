#include "ipc/collective/kernel.h"

#if defined(__aarch64__)
#define VECTOR_BYTES 16
#define VECTOR_TARGET
#include "ipc/collective/kernel_vector.h"

VECTOR_TARGET size_t fold_neon(const struct fold *fold)
{
    return fold_vectors(fold);
}
#endif
