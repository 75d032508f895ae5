/*
 * Arithmetic on rows of floats, by the best instructions that the processor has. Every instruction
 * set gives the same bits. Nothing need be aligned beyond its type.
 */
#pragma once

#include <shoal/tensor.h>

#include "shm/base/cpu.h"

struct filler;
struct update;
struct update_row;

/* A `dtype` is one that is_row_dtype(). */
struct row_kernels {
    void (*widen)(float *to, const void *from, shoal_dtype dtype, size_t count);
    /* Rounds to the nearest even. */
    void (*narrow)(void *to, shoal_dtype dtype, const float *from, size_t count);
    /* y += a * x */
    void (*add_scaled)(float *y, float a, const void *x, shoal_dtype dtype, size_t count);
    float (*sum_squares)(const void *x, shoal_dtype dtype, size_t count);

    /* Behind filler_row() and update_rows(). */
    void (*draw)(const struct filler *filler, uint64_t stream, uint32_t first, size_t count,
                 shoal_dtype dtype, void *to);
    void (*update)(const struct update *update, const struct update_row *rows, size_t count,
                   size_t width);
};

/* Chosen when the library is loaded. */
extern const struct row_kernels *row_kernels;

/* `isa` is one that cpu_has(). */
const struct row_kernels *row_kernels_for(enum isa isa);

extern const struct row_kernels rows_portable, rows_avx2, rows_avx512;

static inline bool is_row_dtype(shoal_dtype dtype)
{
    return dtype == SHOAL_FLOAT32 || dtype == SHOAL_FLOAT16 || dtype == SHOAL_BFLOAT16;
}
