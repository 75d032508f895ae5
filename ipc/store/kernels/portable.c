/* SSE2 or NEON, which every processor of its architecture has. */
#define VECTOR_BYTES 16
#define VECTOR_TARGET
#include "ipc/store/kernels/all.h"

const struct row_kernels rows_portable = ROW_KERNELS;
