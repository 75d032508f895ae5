/* The row kernels for one instruction set; see ipc/numeric/vector.h. */
#pragma once

#include "ipc/store/kernels/draw.h"
#include "ipc/store/kernels/update.h"

#ifdef VECTOR_BYTES

VECTOR_TARGET static void widen(float *to, const void *from, shoal_dtype dtype, size_t count)
{
    EACH_VECTOR(count, store(SHOAL_FLOAT32, to, at, n, load(dtype, from, at, n)));
}

VECTOR_TARGET static void narrow(void *to, shoal_dtype dtype, const float *from, size_t count)
{
    EACH_VECTOR(count, store(dtype, to, at, n, load(SHOAL_FLOAT32, from, at, n)));
}

VECTOR_TARGET static void add_scaled(float *y, float a, const void *x, shoal_dtype dtype,
                                     size_t count)
{
    EACH_VECTOR(count, store(SHOAL_FLOAT32, y, at, n,
                             load(SHOAL_FLOAT32, y, at, n) + a * load(dtype, x, at, n)));
}

#define ROW_KERNELS                                              \
    {                                                            \
        widen, narrow, add_scaled, sum_squares, draw, update_all \
    }

#endif
