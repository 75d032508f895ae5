/*
 * Finds a batch of keys with no lock. A key costs two cache misses in a row: its bucket, and then
 * its entry and values. So keys go through three stages in groups, and the misses of a group
 * overlap. A prefetch that misses the TLB holds up what follows it, so a group's are issued back to
 * back.
 */
#pragma once

#include "ipc/store/table/layout.h"

#define PROBE_GROUP 32
#define PROBE_CELLS (1 + OPTIMIZER_MAX_SLOTS)

/* The processor follows on by itself in a longer row. */
#define PREFETCHED_BYTES (8 * CACHE_LINE)

struct probe {
    struct keyset *keys;
    const struct bucket *bucket;
    uint64_t hash;
    struct found found;
    void *cells[PROBE_CELLS]; /* the row's, in the values that were asked for */
};

/* What the caller will use of each row. */
struct probing {
    uint8_t *data;
    struct table_body *body;
    uint32_t value_count;
    uint32_t values[PROBE_CELLS];
    bool for_write;
    bool for_marking;
};

/* `found.row` is NO_ROW if the key is absent. */
typedef void probe_visit(struct probe *probe, size_t i, void *context);

HOT_INLINE void probe_start(const struct probing *probing, int64_t key, struct probe *probe)
{
    static const struct bucket empty;
    uint32_t buckets;

    probe->hash = key_hash(key);
    probe->keys = &probing->body->partitions[partition_of(probing->body, probe->hash)].keys;
    buckets = (uint32_t)load_acquire(&probe->keys->index.shape); /* pairs with reshape() */
    probe->bucket = likely(buckets) ? bucket_at(probing->data, &probe->keys->index,
                                                home_bucket(probe->hash, buckets))
                                    : &empty;
}

HOT_INLINE void probe_aim(const struct probing *probing, struct probe *probe)
{
    for (uint32_t n = 0; n < probing->value_count; n++)
        probe->cells[n] =
            value_at(probing->data, probe->keys, probing->values[n], probe->found.row);
}

/* Takes the first slot with the key's tag, which is nearly always the right one. */
HOT_INLINE void probe_guess(const struct probing *probing, struct probe *probe)
{
    uint32_t slots = slots_tagged(probe->bucket, hash_tag(probe->hash));

    probe->found.row = NO_ROW;
    if (likely(slots)) {
        probe->found.row = load_acquire(&probe->bucket->rows[__builtin_ctz(slots)]); /* index.c */
        probe->found.entry = entry_at(probing->data, &probe->keys->index, probe->found.row);
        probe_aim(probing, probe);
    } else {
        /* Null, and harmless, unless the bucket spills. */
        __builtin_prefetch(next_of(probing->data, &probe->keys->index, probe->bucket));
    }
}

HOT_INLINE void prefetch_cells(const struct probing *probing, const struct probe *group,
                               size_t count, uint32_t n)
{
    uint32_t bytes = probing->body->formats[probing->values[n]].bytes;
    /* A cell that is no multiple of a line may begin anywhere in one. */
    uint32_t reach = bytes % CACHE_LINE && CACHE_LINE % bytes ? bytes + CACHE_LINE - 1 : bytes;

    for (uint32_t offset = 0; offset < min_u64(reach, PREFETCHED_BYTES); offset += CACHE_LINE) {
        uint32_t within = (uint32_t)min_u64(offset, bytes - 1);

        for (const struct probe *probe = group; probe < group + count; probe++) {
            if (!probe->found.row)
                continue;
            if (probing->for_write)
                prefetch_for_write((const uint8_t *)probe->cells[n] + within);
            else
                __builtin_prefetch((const uint8_t *)probe->cells[n] + within);
        }
    }
}

HOT_INLINE void probe_confirm(const struct probing *probing, int64_t key, struct probe *probe)
{
    if (likely(probe->found.row && entry_matches(&probe->found, key) && found_holds(probe->found)))
        return;
    probe->found = index_find(probing->data, &probe->keys->index, key);
    if (probe->found.row)
        probe_aim(probing, probe);
}

HOT_INLINE void probe_each(const struct probing *probing, const int64_t *keys, size_t count,
                           probe_visit *visit, void *context)
{
    struct probe groups[3][PROBE_GROUP];

    for (size_t lead = 0; lead < count + 2 * PROBE_GROUP; lead += PROBE_GROUP) {
        struct probe *group = groups[lead / PROBE_GROUP % 3];
        size_t first = lead, size = first < count ? min_u64(count - first, PROBE_GROUP) : 0;

        for (size_t i = 0; i < size; i++)
            probe_start(probing, keys[first + i], &group[i]);
        for (size_t i = 0; i < size; i++)
            __builtin_prefetch(group[i].bucket);

        group = groups[(lead / PROBE_GROUP + 1) % 3];
        first = lead - 2 * PROBE_GROUP;
        size = first < count ? min_u64(count - first, PROBE_GROUP) : 0;
        for (size_t i = 0; i < size; i++) {
            probe_confirm(probing, keys[first + i], &group[i]);
            visit(&group[i], first + i, context);
        }

        group = groups[(lead / PROBE_GROUP + 2) % 3];
        first = lead - PROBE_GROUP;
        size = first < count ? min_u64(count - first, PROBE_GROUP) : 0;
        for (size_t i = 0; i < size; i++)
            probe_guess(probing, &group[i]);
        for (size_t i = 0; i < size; i++)
            if (group[i].found.row)
                __builtin_prefetch(group[i].found.entry);
        for (uint32_t n = 0; n < probing->value_count; n++)
            prefetch_cells(probing, group, size, n);
        for (size_t i = 0; probing->for_marking && i < size; i++)
            if (group[i].found.row)
                __builtin_prefetch(mark_at(probing->data, group[i].keys, group[i].found.row));
    }
}

/* Records a use of the row, for eviction by steps. It may be another key's by now, which is
 * harmless. */
HOT_INLINE void row_touch(uint8_t *data, const struct table_body *body, const struct keyset *set,
                          struct found found, uint64_t step)
{
    while (body->eviction.steps_to_live) {
        uint32_t last = load_relaxed(&found.entry->step);

        if ((int32_t)((uint32_t)step - last) <= 0)
            break;
        keyset_mark(data, set, found.row, tracking_mark(load_relaxed(&body->tracking.cuts)));
        /* A plain store by one who was stopped here would take the step back, and doom the key. */
        if (likely(cas32(&found.entry->step, last, (uint32_t)step)))
            break;
    }
}
