#pragma once

#include <stdlib.h>

static inline int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

/* Sorts at least one value, and interpolates between the two nearest to `fraction` of the way. */
static inline double quantile(double *values, size_t count, double fraction)
{
    double place = fraction * (double)(count - 1);
    size_t below = (size_t)place, above = below + 1 < count ? below + 1 : below;

    qsort(values, count, sizeof(*values), compare_doubles);
    return values[below] + (values[above] - values[below]) * (place - (double)below);
}
