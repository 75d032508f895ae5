/* From the caller's batches and bags to lookups, and to updates of distinct keys. */
#include <math.h>
#include <string.h>

#include "ipc/store/distinct.h"
#include "ipc/store/table/table.h"
#include "shm/base/options.h"

static uint32_t width_of(const shoal_table *table)
{
    return ((const struct table_body *)table->object.body)->formats[table->value].width;
}

static int apply_distinct(shoal_table *table, struct distinct *distinct, uint64_t step)
{
    int rc = table_update(table, distinct->keys, distinct->rows, distinct->count, step);

    distinct_end(&table->distinct, distinct);
    return rc;
}

int shoal_table_apply(shoal_table *table, const int64_t *keys, size_t count, const float *gradients,
                      size_t length, uint64_t step)
{
    struct distinct *distinct;
    int rc;

    if ((rc = table_check_batch(table, keys, count, gradients, length, SHOAL_ERR_INVALID)) ||
        (rc = distinct_begin(&table->distinct, count, width_of(table), &distinct)))
        return rc;
    for (size_t i = 0; i < count; i++)
        distinct_add(distinct, keys[i], gradients + i * distinct->width, 1);
    return apply_distinct(table, distinct, step);
}

static size_t bag_end(const shoal_bags *bags, size_t bag)
{
    return bag + 1 < bags->count ? (size_t)bags->offsets[bag + 1] : bags->key_count;
}

static int check_bags(const shoal_bags *bags)
{
    bool tiled = bags->combiner == SHOAL_POOL_TILE;

    if ((unsigned)bags->combiner > SHOAL_POOL_TILE)
        return fail(SHOAL_ERR_INVALID, "%d is not a shoal_combiner", (int)bags->combiner);
    if (tiled != !!bags->tiles)
        return fail(SHOAL_ERR_INVALID, "`tiles` is set for SHOAL_POOL_TILE, and for no other");
    if (max_u64(bags->key_count, max_u64(bags->count, bags->tiles)) > SHOAL_MAX_BATCH_KEYS)
        return fail(SHOAL_ERR_LIMIT, "a call takes at most 2^30 keys, bags and tiles");
    if ((bags->key_count && !bags->keys) || (bags->count && !bags->offsets))
        return fail(SHOAL_ERR_INVALID, "the bags' keys or offsets are NULL");
    if (bags->count ? bags->offsets[0] != 0 : bags->key_count != 0)
        return fail(SHOAL_ERR_INVALID, "the first key is in no bag; offsets start at 0");
    for (size_t bag = 0; bag < bags->count; bag++) {
        size_t first = (size_t)bags->offsets[bag], end = bag_end(bags, bag);

        if (end < first || end > bags->key_count)
            return fail(SHOAL_ERR_INVALID,
                        "bag %zu runs from %zu to %td, and offsets must ascend within the %zu keys",
                        bag, first, (ptrdiff_t)end, bags->key_count);
        if (tiled && end - first > bags->tiles)
            return fail(SHOAL_ERR_SHAPE, "bag %zu has %zu keys, but there are %zu tiles", bag,
                        end - first, bags->tiles);
    }
    return 0;
}

static int read_bags(const shoal_table *table, const shoal_bags *given, const float *rows,
                     size_t length, int mismatch, shoal_bags *bags)
{
    int rc = object_enter(table);
    size_t width;

    if (rc || (rc = options_read(bags, given)))
        return rc;
    if (!given || (length && !rows))
        return fail_null(given ? "rows" : "bags");
    if ((rc = check_bags(bags)))
        return fail_within(rc, "table '%s'", table->object.name);
    width = width_of(table) * max_u64(bags->tiles, 1);
    if (length % width || length / width != bags->count)
        return fail(mismatch, "table '%s': %zu bags take [%zu, %zu] floats, but there are %zu",
                    table->object.name, bags->count, bags->count, width, length);
    return 0;
}

/* Goes through the keys in order, with each one's factor and its place in the pooled rows. */
struct walk {
    const shoal_bags *bags;
    size_t width;
    size_t next_bag, first, end;
    float scale;
};

static float bag_scale(const shoal_bags *bags, size_t first, size_t end)
{
    bool squares = bags->combiner == SHOAL_POOL_SQRTN;
    double total = bags->weights ? 0 : (double)(end - first);

    if (!squares && bags->combiner != SHOAL_POOL_MEAN)
        return 1;
    for (size_t i = first; bags->weights && i < end; i++)
        total += squares ? (double)bags->weights[i] * bags->weights[i] : bags->weights[i];
    return total ? (float)(1 / (squares ? sqrt(total) : total)) : 0;
}

static size_t walk_to(struct walk *walk, size_t i, float *factor)
{
    const shoal_bags *bags = walk->bags;

    while (i >= walk->end) {
        walk->first = walk->end;
        walk->end = bag_end(bags, walk->next_bag++);
        walk->scale = bag_scale(bags, walk->first, walk->end);
    }
    *factor = bags->weights ? walk->scale * bags->weights[i] : walk->scale;
    return walk->width * (bags->tiles ? (walk->next_bag - 1) * bags->tiles + i - walk->first
                                      : walk->next_bag - 1);
}

int shoal_table_pool(shoal_table *table, const shoal_bags *given_bags,
                     const shoal_lookup_options *given, size_t length, float *rows)
{
    alignas(CACHE_LINE) float found[SHOAL_MAX_ROW];
    shoal_lookup_options options;
    struct gate_pass pass;
    struct walk walk;
    shoal_bags bags;
    int rc;

    if ((rc = read_bags(table, given_bags, rows, length, SHOAL_ERR_SHAPE, &bags)) ||
        (rc = lookup_begin(table, given, &options, &pass)))
        return rc;
    walk = (struct walk){.bags = &bags, .width = width_of(table)};
    if (length)
        memset(rows, 0, length * sizeof(*rows));
    for (size_t first = 0, count; !rc && first < bags.key_count; first += count) {
        count = min_u64(bags.key_count - first, SHOAL_MAX_ROW / walk.width);
        rc = table_lookup(table, bags.keys + first, count, &options, found);
        options.counts = options.counts ? options.counts + count : NULL;
        for (size_t i = 0; !rc && i < count; i++) {
            float factor, *row = rows + walk_to(&walk, first + i, &factor);

            row_kernels->add_scaled(row, factor, found + i * walk.width, SHOAL_FLOAT32, walk.width);
        }
    }
    lookup_end(&options, &pass);
    return rc;
}

int shoal_table_apply_pooled(shoal_table *table, const shoal_bags *given, const float *gradients,
                             size_t length, uint64_t step)
{
    struct distinct *distinct;
    struct walk walk;
    shoal_bags bags;
    int rc;

    if ((rc = read_bags(table, given, gradients, length, SHOAL_ERR_INVALID, &bags)) ||
        (rc = distinct_begin(&table->distinct, bags.key_count, width_of(table), &distinct)))
        return rc;
    walk = (struct walk){.bags = &bags, .width = distinct->width};
    for (size_t i = 0; i < bags.key_count; i++) {
        float factor;
        const float *row = gradients + walk_to(&walk, i, &factor);

        distinct_add(distinct, bags.keys[i], row, factor);
    }
    return apply_distinct(table, distinct, step);
}
