/* Short ways to say things to a table. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/compiler.h"
#include "tests/support/support.h"

#define KEYS(...) (const int64_t[]){__VA_ARGS__}, ARRAY_SIZE(((const int64_t[]){__VA_ARGS__}))
#define FLOATS(...) (const float[]){__VA_ARGS__}, ARRAY_SIZE(((const float[]){__VA_ARGS__}))
#define ROWS_OF(width, ...) SHOAL_OPTIONS(table, .ndim = 1, .shape = {width}, __VA_ARGS__)
#define ZEROS .initializer = {.kind = SHOAL_INIT_ZEROS}
#define ONES .initializer = {.kind = SHOAL_INIT_ONES}
#define READ_ONLY SHOAL_OPTIONS(lookup, .read_only = true)

static inline shoal_table *open_table(shoal_domain *domain, const char *name,
                                      const shoal_table_options *options)
{
    shoal_table *table;

    assert_ok(shoal_table_open(domain, name, options, &table));
    return table;
}

static inline shoal_table_info info_of(shoal_table *table)
{
    shoal_table_info info = {.size = sizeof(info)};

    assert_ok(shoal_table_describe(table, &info));
    return info;
}

static inline void assert_floats(const float *got, const float *wanted, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!(fabsf(got[i] - wanted[i]) <= 2e-6F * fmaxf(1, fabsf(wanted[i]))))
            fail_msg("float %zu is %.9g, not %.9g\n", i, got[i], wanted[i]);
}

static inline void assert_rows(shoal_table *table, const shoal_lookup_options *options,
                               const int64_t *keys, size_t count, const float *wanted,
                               size_t length)
{
    float rows[64];

    assert_ok(shoal_table_lookup(table, keys, count, options, length, rows));
    assert_floats(rows, wanted, length);
}

static inline bool has_key(shoal_table *table, int64_t key)
{
    bool present;

    assert_ok(shoal_table_contains(table, &key, 1, &present));
    return present;
}

/* Keys `first` to `first + count`, each with its own number, plus `extra`, all through its row. */
static inline int try_numbered(shoal_table *table, int64_t first, size_t count, float extra)
{
    size_t width = info_of(table).width;
    int64_t *keys = malloc(count * sizeof(*keys));
    float *rows = malloc(count * width * sizeof(*rows));
    int rc;

    for (size_t i = 0; i < count; i++) {
        keys[i] = first + (int64_t)i;
        for (size_t column = 0; column < width; column++)
            rows[i * width + column] = (float)keys[i] + extra;
    }
    rc = shoal_table_scatter(table, SHOAL_SCATTER_SET, keys, count, rows, count * width);
    free(keys);
    free(rows);
    return rc;
}

#define set_numbered(table, first, count) assert_ok(try_numbered(table, first, count, 0))

static inline uint64_t erase_numbered(shoal_table *table, int64_t first, size_t count)
{
    int64_t *keys = malloc(count * sizeof(*keys));
    uint64_t erased;

    for (size_t i = 0; i < count; i++)
        keys[i] = first + (int64_t)i;
    assert_ok(shoal_table_erase(table, keys, count, &erased));
    free(keys);
    return erased;
}
