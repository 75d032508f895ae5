/* What the tests of dense variables share. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/compiler.h"
#include "tests/support/support.h"

#define OPTIONS(...) SHOAL_OPTIONS(variable, __VA_ARGS__)
#define INIT(name, ...) ((shoal_initializer){.kind = SHOAL_INIT_##name, __VA_ARGS__})
#define CUT(name, ...) ((shoal_partitioner){.kind = SHOAL_PARTITION_##name, __VA_ARGS__})

#define assert_near(got, wanted, error) expect_near(got, wanted, error, #got, __LINE__)

static inline void expect_near(double got, double wanted, double error, const char *what, int line)
{
    if (isnan(got) || fabs(got - wanted) > error)
        fail_msg("line %d: %s is %.9g, not %.9g within %g\n", line, what, got, wanted, error);
}

static inline shoal_variable *open_variable(shoal_domain *domain, const char *name,
                                            const shoal_variable_options *options)
{
    shoal_variable *variable = NULL;

    assert_ok(shoal_variable_open(domain, name, options, &variable));
    return variable;
}

static inline int try_open(shoal_domain *domain, const char *name,
                           const shoal_variable_options *options)
{
    shoal_variable *variable = NULL;
    int rc = shoal_variable_open(domain, name, options, &variable);

    assert_that(!rc == !!variable);
    shoal_variable_close(variable);
    return rc;
}

static inline shoal_tensor_info view_of(shoal_variable *variable)
{
    shoal_tensor_info view;

    assert_ok(shoal_variable_view(variable, &view));
    return view;
}

static inline shoal_variable_info info_of(shoal_variable *variable)
{
    shoal_variable_info info = {.size = sizeof(info)};

    assert_ok(shoal_variable_describe(variable, &info));
    return info;
}

static inline shoal_shard shard_of(shoal_variable *variable, int index)
{
    shoal_shard shard = {.size = sizeof(shard)};

    assert_ok(shoal_variable_shard(variable, index, &shard));
    return shard;
}

/* A copy of the whole. The last few stay valid. */
static inline void *contents_of(shoal_variable *variable)
{
    static void *copies[16];
    static size_t next;
    shoal_variable_info info = info_of(variable);
    void *copy = malloc(info.elements * shoal_dtype_size(info.dtype) + 1);

    free(copies[next]);
    copies[next] = copy;
    next = (next + 1) % ARRAY_SIZE(copies);
    assert_ok(shoal_variable_read(variable, 0, info.elements, copy));
    return copy;
}

static inline void drop(shoal_domain *domain, shoal_variable *variable)
{
    assert_ok(shoal_domain_delete(domain, info_of(variable).name));
    shoal_variable_close(variable);
}

/* What a variable made with these options starts as. */
static inline void *first_values(shoal_domain *domain, const char *name,
                                 const shoal_variable_options *options)
{
    shoal_variable *variable = open_variable(domain, name, options);
    void *values = contents_of(variable);

    drop(domain, variable);
    return values;
}

/* Evenly within 1 of 0. */
static inline float random_float(uint64_t *seed)
{
    return (float)random_below(seed, 1 << 24) * 0x1p-23F - 1;
}
