#include "ipc/store/shape.h"

#include <stdio.h>
#include <string.h>

#include "shm/base/error.h"

int shape_check(int ndim, const int64_t *shape)
{
    if (ndim < SHOAL_SCALAR || ndim > SHOAL_MAX_DIMS)
        return fail(SHOAL_ERR_INVALID, "ndim is %d; give 1 to %d, or SHOAL_SCALAR", ndim,
                    SHOAL_MAX_DIMS);
    if (!ndim && shape[0])
        return fail(SHOAL_ERR_INVALID, "a shape is given without ndim");
    for (int i = 0; i < ndim; i++)
        if (shape[i] < SHOAL_ANY_SIZE)
            return fail(SHOAL_ERR_INVALID, "the shape [%s] is negative",
                        shape_text(ndim, shape).text);
    return 0;
}

bool shape_is_known(int ndim, const int64_t *shape)
{
    for (int i = 0; i < ndim; i++)
        if (shape[i] == SHOAL_ANY_SIZE)
            return false;
    return ndim != 0;
}

bool shape_matches(int rank, const int64_t *shape, int asked_ndim, const int64_t *asked)
{
    if (asked_ndim && shape_rank(asked_ndim) != rank)
        return false;
    for (int i = 0; i < asked_ndim; i++)
        if (asked[i] != SHOAL_ANY_SIZE && asked[i] != shape[i])
            return false;
    return true;
}

struct shape_text shape_text(int rank, const int64_t *shape)
{
    struct shape_text out = {""};
    char *end = out.text;

    for (int i = 0; i < rank; i++) {
        end = stpcpy(end, i ? ", " : "");
        end += shape[i] == SHOAL_ANY_SIZE ? sprintf(end, "?") : sprintf(end, "%" PRId64, shape[i]);
    }
    return out;
}
