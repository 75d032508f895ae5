/*
 * The first values of variables and of tables' rows.
 *
 *     .initializer = {.kind = SHOAL_INIT_NORMAL, .stddev = 0.02, .seed = 7}
 *
 * A value depends only on the seed, the object's full name, and the element's index or the row's
 * key and column: not on shards, on which process came first, or on the processor.
 */
#ifndef SHOAL_INITIALIZER_H
#define SHOAL_INITIALIZER_H

#include <shoal/core.h>

typedef enum shoal_initializer_kind {
    /* The scope's. Failing that: Glorot uniform for a floating-point variable, zeros for any other,
     * and truncated normal for a table. */
    SHOAL_INIT_DEFAULT = 0,
    SHOAL_INIT_ZEROS,
    SHOAL_INIT_ONES,
    SHOAL_INIT_CONSTANT,         /* value */
    SHOAL_INIT_UNIFORM,          /* low <= x < high; integers too */
    SHOAL_INIT_NORMAL,           /* mean, stddev */
    SHOAL_INIT_TRUNCATED_NORMAL, /* the same, within two stddev of the mean */
    SHOAL_INIT_VARIANCE_SCALING, /* a variance of scale / fan, from `distribution` */
    SHOAL_INIT_GLOROT_UNIFORM,   /* within sqrt(6 / (fan in + fan out)) */
    SHOAL_INIT_GLOROT_NORMAL,    /* truncated, with a variance of 2 / (fan in + fan out) */
    SHOAL_INIT_UNIT_SCALING,     /* within scale * sqrt(3 / all dimensions but the last) */
} shoal_initializer_kind;

/* The fans in and out are the last two dimensions, each times all those before them. */
typedef enum shoal_fan {
    SHOAL_FAN_IN = 0,
    SHOAL_FAN_OUT,
    SHOAL_FAN_MEAN,
} shoal_fan;

/* Plain data. A field that the kind does not use must be 0. */
typedef struct shoal_initializer {
    shoal_initializer_kind kind;
    shoal_fan fan;
    shoal_initializer_kind distribution; /* uniform, normal or, by default, truncated normal */
    uint64_t seed;                       /* if 0, the scope's */
    double value;
    double low, high; /* if both are 0, they are 0 and 1 */
    double mean;
    double stddev; /* 1 */
    double scale;  /* 1 */
    uint64_t reserved[4];
} shoal_initializer;

#endif
