/* Shapes as options give them: `ndim` may be 0 or SHOAL_SCALAR, and a dimension SHOAL_ANY_SIZE. */
#pragma once

#include <shoal/store.h>

static inline int shape_rank(int ndim)
{
    return ndim == SHOAL_SCALAR ? 0 : ndim;
}

/* The message does not name the object. */
int shape_check(int ndim, const int64_t *shape);

/* Whether it is enough to create something with. */
bool shape_is_known(int ndim, const int64_t *shape);

/* Whether an object's own rank and shape are what a joiner asks for. */
bool shape_matches(int rank, const int64_t *shape, int asked_ndim, const int64_t *asked);

/* For messages: shape_text(2, shape).text is "3, ?". */
struct shape_text {
    char text[SHOAL_MAX_DIMS * sizeof("-9223372036854775808, ")];
};
struct shape_text shape_text(int rank, const int64_t *shape);
