/*
 * Admission that needs no lock: a black list, which never changes, or a counting Bloom filter.
 *
 * The filter is one array for the whole table, so it means the same with any number of partitions.
 * Each counter is raised by compare-and-swap, and saturates. A death leaves a lookup counted in
 * some of the key's counters only, which is as if it had not been counted and other keys had.
 * Checkpoints depend on counter_of().
 */
#include "ipc/store/table/admission.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/store/fields.h"
#include "shm/base/hash.h"

#define MAX_CELLS (UINT64_C(1) << 40)

static const char *const kind_names[] = {
    [SHOAL_ADMIT_ALL] = "admission of all keys", [SHOAL_ADMIT_EXACT] = "exact admission",
    [SHOAL_ADMIT_BLOOM] = "Bloom admission",     [SHOAL_ADMIT_UNLISTED] = "a black list",
    [SHOAL_ADMIT_NONE] = "admission of no keys",
};

static bool is_prime(uint64_t n)
{
    for (uint64_t factor = 2; factor * factor <= n; factor++)
        if (n % factor == 0)
            return false;
    return n > 1;
}

static int size_filter(struct admission *admission)
{
    shoal_admission *options = &admission->options;
    double cells;

    options->expected_keys = options->expected_keys ? options->expected_keys : 1U << 20;
    options->error_rate = options->error_rate ? options->error_rate : 0.01;
    cells = ceil(-log(options->error_rate) / (M_LN2 * M_LN2) * (double)options->expected_keys);
    if (cells > (double)MAX_CELLS)
        return fail(SHOAL_ERR_LIMIT, "a Bloom filter of %.0f counters passes the limit of 2^40",
                    cells);
    for (admission->cells = (uint64_t)cells; !is_prime(admission->cells);)
        admission->cells++;
    admission->hashes = (uint32_t)ceil(-log2(options->error_rate));
    admission->cell_bytes =
        options->threshold > UINT16_MAX ? 4 : 1 + (options->threshold > UINT8_MAX);
    return 0;
}

int admission_resolve(const shoal_admission *asked, struct admission *admission)
{
    const uint32_t bloom = KIND_BIT(SHOAL_ADMIT_BLOOM), listed = KIND_BIT(SHOAL_ADMIT_UNLISTED);
    const struct field fields[] = {
        {"threshold", bloom | KIND_BIT(SHOAL_ADMIT_EXACT), (double)asked->threshold, 0, UINT32_MAX},
        {"expected_keys", bloom, (double)asked->expected_keys, 0, INFINITY},
        {"error_rate", bloom, asked->error_rate ? asked->error_rate : 0, 0, 0.999},
        {"black_list_count", listed, (double)asked->black_list_count, 0, (double)MAX_CELLS},
    };
    int rc;

    if ((unsigned)asked->kind >= ARRAY_SIZE(kind_names))
        return fail(SHOAL_ERR_INVALID, "%d is not a shoal_admission_kind", (int)asked->kind);
    if ((rc = fields_check(kind_names[asked->kind], asked->kind, fields, ARRAY_SIZE(fields))) ||
        (rc = reserved_check("admission", asked->reserved, ARRAY_SIZE(asked->reserved))))
        return rc;
    if (asked->black_list_count && !asked->black_list)
        return fail(SHOAL_ERR_INVALID, "black_list_count is given without a black list");
    *admission = (struct admission){*asked, asked->black_list_count, sizeof(int64_t), 0};
    admission->options.black_list = NULL;
    return asked->kind == SHOAL_ADMIT_BLOOM ? size_filter(admission) : 0;
}

static int compare_keys(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

    return (a > b) - (a < b);
}

void admission_fill(const struct admission *admission, const shoal_admission *asked, void *cells)
{
    if (!asked->black_list_count)
        return;
    memcpy(cells, asked->black_list, admission_bytes(admission));
    qsort(cells, admission->cells, sizeof(int64_t), compare_keys);
}

static uint64_t counter_of(const struct admission *admission, int64_t key, uint32_t hash)
{
    uint64_t bits = hash_mix(hash_combine(hash, (uint64_t)key));

    return (uint64_t)(((unsigned __int128)bits * admission->cells) >> 64);
}

/* Adds `count` to a counter, takes it to at least `least`, and returns the result. */
static uint32_t raise_counter(const struct admission *admission, void *cells, uint64_t counter,
                              uint32_t count, uint32_t least)
{
    uint64_t byte = counter * admission->cell_bytes;
    _Atomic uint32_t *word = (_Atomic uint32_t *)cells + byte / 4;
    uint32_t shift = byte % 4 * 8, most = UINT32_MAX >> (32 - 8 * admission->cell_bytes);
    uint32_t old = load_relaxed(word), before, after;

    do {
        before = old >> shift & most;
        after = (uint32_t)clamp_u64((uint64_t)before + count, least, most);
    } while (after != before &&
             !atomic_compare_exchange_weak(word, &old, old + ((after - before) << shift)));
    return after;
}

static bool filter_admits(const struct admission *admission, void *cells, int64_t key,
                          uint32_t count)
{
    bool admits = true;

    for (uint32_t hash = 0; hash < admission->hashes; hash++)
        prefetch_for_write((uint8_t *)cells +
                           counter_of(admission, key, hash) * admission->cell_bytes);
    for (uint32_t hash = 0; hash < admission->hashes; hash++)
        admits &= raise_counter(admission, cells, counter_of(admission, key, hash), count, 0) >=
                  admission->options.threshold;
    return admits;
}

enum verdict admission_judge(const struct admission *admission, void *cells, int64_t key,
                             uint32_t count)
{
    switch (admission->options.kind) {
    case SHOAL_ADMIT_ALL:
        return ADMITTED;
    case SHOAL_ADMIT_EXACT:
        return count ? TO_BE_COUNTED : admission->options.threshold ? REFUSED : ADMITTED;
    case SHOAL_ADMIT_BLOOM:
        return (count || !admission->options.threshold) &&
               filter_admits(admission, cells, key, count);
    case SHOAL_ADMIT_UNLISTED:
        return !bsearch(&key, cells, admission->cells, sizeof(key), compare_keys);
    default:
        return REFUSED;
    }
}

void admission_forget(const struct admission *admission, void *cells)
{
    if (admission->hashes)
        for (uint64_t word = 0; word < (admission_bytes(admission) + 3) / 4; word++)
            store_relaxed((_Atomic uint32_t *)cells + word, 0);
}

void admission_merge(const struct admission *admission, void *cells, uint64_t first, uint64_t count,
                     const void *from)
{
    for (uint64_t i = 0; i < count; i++) {
        uint32_t least = 0;

        memcpy(&least, (const uint8_t *)from + i * admission->cell_bytes, admission->cell_bytes);
        raise_counter(admission, cells, first + i, 0, least);
    }
}
