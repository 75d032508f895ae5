#include "ipc/store/rows.h"

#if defined(__x86_64__)
#define VECTOR_BYTES 64
#define VECTOR_TARGET TARGET_AVX512
#include "ipc/store/kernels/all.h"

const struct row_kernels rows_avx512 = ROW_KERNELS;
#endif
