/* An initializer worked out for one object, and the values that it gives. */
#pragma once

#include <shoal/initializer.h>

#include "ipc/store/rows.h"
#include "shm/base/hash.h"

enum distribution {
    DRAW_CONSTANT,
    DRAW_UNIFORM,
    DRAW_NORMAL,
    DRAW_TRUNCATED,
};

/* Plain data, which may lie in shared memory. Zeroed, it gives zeros. */
struct filler {
    enum distribution distribution;
    uint64_t stream;     /* of the seed and the name */
    float offset, scale; /* a value is offset + scale * (a standard one) */
    float least, most;   /* the range, in values of the dtype, so that rounding stays inside it */
    double exact;        /* a constant or a lower limit, for the dtypes that a float cannot hold */
    uint64_t choices;    /* of a uniform integer */
};

/* Checks what can be checked without a shape. Messages here do not name the object. */
int initializer_check(const shoal_initializer *initializer);

/*
 * `otherwise` stands for SHOAL_INIT_DEFAULT. The shape gives the fans: it is that of the whole
 * variable, or of one row of a table.
 */
int filler_make(const shoal_initializer *initializer, shoal_initializer_kind otherwise,
                const char *name, shoal_dtype dtype, int ndim, const int64_t *shape,
                struct filler *filler);

HOT_INLINE uint64_t filler_stream(const struct filler *filler, uint64_t key)
{
    return hash_mix(filler->stream ^ hash_mix(key));
}

/* The row of `key`, in a dtype that is_row_dtype(). */
HOT_INLINE void filler_row(const struct filler *filler, int64_t key, shoal_dtype dtype, void *row,
                           size_t width)
{
    uint32_t mode = float_mode_enter();

    row_kernels->draw(filler, filler_stream(filler, (uint64_t)key), 0, width, dtype, row);
    float_mode_leave(mode);
}

/* The elements of a variable from index `first` on, in the dtype that the filler was made for. */
void filler_elements(const struct filler *filler, uint64_t first, uint64_t count, shoal_dtype dtype,
                     void *to);

static inline bool dtype_is_floating(shoal_dtype dtype)
{
    return dtype >= SHOAL_FLOAT16;
}
