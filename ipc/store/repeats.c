#include "ipc/store/repeats.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/store/rows.h"
#include "shm/base/error.h"
#include "shm/base/hash.h"

/* Numbers the distinct ids, through a hash table of positions in the batch, counted from 1. */
static size_t number_ids(const int64_t *ids, size_t count, uint32_t *table, size_t mask,
                         uint32_t *numbers)
{
    uint32_t distinct = 0;

    for (size_t i = 0; i < count; i++) {
        size_t at = hash_mix((uint64_t)ids[i]) & mask;

        while (table[at] && ids[table[at] - 1] != ids[i])
            at = (at + 1) & mask;
        numbers[i] = table[at] ? numbers[table[at] - 1] : distinct++;
        table[at] = (uint32_t)i + 1;
    }
    return distinct;
}

static void add_up(const int64_t *ids, const uint32_t *numbers, size_t count,
                   const float *gradients, size_t width, const struct summed *summed)
{
    float *const sums = (float *)(summed->rows + summed->count), *unused = sums;

    for (size_t i = 0, seen = 0; i < count; i++) {
        struct distinct *row = &summed->rows[numbers[i]];

        if (numbers[i] == seen) {
            *row = (struct distinct){ids[i], gradients + i * width};
            seen++;
            continue;
        }
        if ((uintptr_t)row->gradient - (uintptr_t)sums >= (uintptr_t)unused - (uintptr_t)sums) {
            row->gradient = memcpy(unused, row->gradient, width * sizeof(float));
            unused += width;
        }
        row_kernels->add_scaled((float *)row->gradient, 1, gradients + i * width, SHOAL_FLOAT32,
                                width);
    }
}

int summed_make(const int64_t *ids, size_t count, const float *gradients, size_t width,
                struct summed *summed)
{
    const size_t buckets = next_power_of_two(2 * count);
    uint32_t *table;
    size_t repeated;

    if (count > INT32_MAX)
        return fail(SHOAL_ERR_LIMIT, "a batch has at most %d rows, not %zu", INT32_MAX, count);
    if (!(table = calloc(buckets + count, sizeof(*table))))
        return fail_no_heap();
    summed->count = number_ids(ids, count, table, buckets - 1, table + buckets);
    repeated = min_u64(summed->count, count - summed->count);
    summed->rows =
        malloc(summed->count * sizeof(*summed->rows) + repeated * width * sizeof(float) + 1);
    if (summed->rows)
        add_up(ids, table + buckets, count, gradients, width, summed);
    free(table);
    return summed->rows ? 0 : fail_no_heap();
}

void summed_free(struct summed *summed)
{
    free(summed->rows);
}
