#include "ipc/store/rows.h"

#if defined(__x86_64__)
#define VECTOR_BYTES 32
#define VECTOR_TARGET TARGET_AVX2
#include "ipc/store/kernels/all.h"

const struct row_kernels rows_avx2 = ROW_KERNELS;
#endif
