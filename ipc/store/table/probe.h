/*
 * Finds a batch of keys with no lock. A key costs two cache misses in a row, its bucket and then
 * its entry and values, so three stages run some keys apart and the misses of many keys overlap.
 */
#pragma once

#include "ipc/store/table/layout.h"

#define PROBE_AHEAD 16
#define PROBES_UNDER_WAY (4 * PROBE_AHEAD)

struct probe {
    struct keyset *keys;
    const struct bucket *bucket;
    uint64_t hash;
    struct found found;
    void *cells[1 + OPTIMIZER_MAX_SLOTS]; /* for the caller */
};

/* Sets `cells` for the row in `found`, and prefetches them. The row may yet prove the wrong one. */
typedef void probe_aim(struct probe *probe, void *context);

/* `found.row` is NO_ROW if the key is absent. Otherwise the row is its, and has been aimed at. */
typedef void probe_visit(struct probe *probe, size_t i, void *context);

HOT_INLINE void prefetch_cell(const void *cell, uint32_t bytes, bool for_write)
{
    const uint8_t *line = (const uint8_t *)((uintptr_t)cell & -CACHE_LINE); // NOLINT(*-int-to-ptr)
    /* The processor follows on by itself in a longer row. */
    const uint8_t *end = (const uint8_t *)cell + min_u64(bytes, 8 * CACHE_LINE);

    do
        for_write ? prefetch_for_write(line) : __builtin_prefetch(line);
    while ((line += CACHE_LINE) < end);
}

HOT_INLINE void probe_start(uint8_t *data, struct table_body *body, int64_t key,
                            struct probe *probe)
{
    uint32_t buckets;

    probe->hash = key_hash(key);
    probe->keys = &body->partitions[partition_of(body, probe->hash)].keys;
    probe->bucket = NULL;
    /* Pairs with reshape(). */
    if (likely(buckets = (uint32_t)load_acquire(&probe->keys->index.shape))) {
        probe->bucket =
            column_at(data, &probe->keys->index.buckets, home_bucket(probe->hash, buckets));
        __builtin_prefetch(probe->bucket);
    }
}

/* Takes the first slot with the key's tag, which is nearly always the right one. */
HOT_INLINE bool probe_guess(uint8_t *data, struct probe *probe)
{
    uint32_t slots = likely(probe->bucket) ? slots_tagged(probe->bucket, hash_tag(probe->hash)) : 0;

    probe->found.row = NO_ROW;
    if (unlikely(!slots))
        return false;
    probe->found.row = load_acquire(&probe->bucket->rows[__builtin_ctz(slots)]); /* see index.c */
    probe->found.entry = entry_at(data, &probe->keys->index, probe->found.row);
    __builtin_prefetch(probe->found.entry);
    return true;
}

HOT_INLINE void probe_each(const struct object *table, const int64_t *keys, size_t count,
                           probe_aim *aim, probe_visit *visit, void *context)
{
    struct probe probes[PROBES_UNDER_WAY], *probe;
    uint8_t *data = table->heap->data;

    for (size_t lead = 0, i; lead < count + 2 * PROBE_AHEAD; lead++) {
        if (lead < count)
            probe_start(data, table->body, keys[lead], &probes[lead % PROBES_UNDER_WAY]);
        if ((i = lead - PROBE_AHEAD) < count &&
            probe_guess(data, probe = &probes[i % PROBES_UNDER_WAY]))
            aim(probe, context);
        if ((i = lead - 2 * PROBE_AHEAD) >= count)
            continue;
        probe = &probes[i % PROBES_UNDER_WAY];
        if (unlikely(!probe->found.row || !entry_matches(&probe->found, keys[i]) ||
                     !found_holds(probe->found))) {
            probe->found = index_find(data, &probe->keys->index, keys[i]);
            if (probe->found.row)
                aim(probe, context);
        }
        visit(probe, i, context);
    }
}

/* Records a use of the row, for eviction by steps. It may be another key's by now, which is
 * harmless. */
HOT_INLINE void row_touch(uint8_t *data, const struct table_body *body, const struct keyset *set,
                          struct found found, uint64_t step)
{
    if (body->eviction.steps_to_live &&
        (int32_t)((uint32_t)step - load_relaxed(&found.entry->step)) > 0) {
        keyset_mark(data, set, found.row, tracking_mark(load_relaxed(&body->tracking.cuts)));
        store_relaxed(&found.entry->step, (uint32_t)step);
    }
}
