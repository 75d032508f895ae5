/*
 * Finds a batch of keys with no lock. A key costs two cache misses in a row: its bucket, and then
 * its entry and values. So keys go through three stages in groups, and the misses of a group
 * overlap. The first two stages only guess, and the third checks the guess or searches properly.
 */
#pragma once

#include "ipc/numeric/prefetch.h"
#include "ipc/store/table/layout.h"

#define PROBE_GROUP 32
#define PROBE_CELLS (1 + OPTIMIZER_MAX_SLOTS)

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
    uint32_t reaches[PROBE_CELLS]; /* see prefetch_reach() */
    bool for_marking;
};

HOT_INLINE void probing_add(struct probing *probing, uint32_t value)
{
    probing->values[probing->value_count] = value;
    probing->reaches[probing->value_count++] = prefetch_reach(probing->body->formats[value].bytes);
}

/* `found.row` is NO_ROW if the key is absent. */
typedef void probe_visit(const struct probe *probe, size_t i, void *context);

HOT_INLINE void probe_start(uint8_t *data, struct partition *partitions, uint32_t partition_count,
                            int64_t key, struct probe *probe)
{
    static const struct bucket empty;
    uint64_t hash = key_hash(key);
    struct keyset *keys = &partitions[partition_among(partition_count, hash)].keys;
    uint32_t buckets = (uint32_t)load_acquire(&keys->index.shape); /* pairs with reshape() */
    const struct bucket *bucket =
        likely(buckets) ? bucket_at(data, &keys->index, home_bucket(hash, buckets)) : &empty;

    probe->hash = hash;
    probe->keys = keys;
    probe->bucket = bucket;
    prefetch_far(bucket);
}

/* Takes the first of `slots` for the key's, and asks for its memory. */
HOT_INLINE void probe_aim(const struct probing *probing, struct probe *probe,
                          const struct bucket *bucket, uint32_t slots)
{
    const struct keyset *keys = probe->keys;
    uint32_t row = load_acquire(&bucket->rows[__builtin_ctz(slots)]); /* pairs with fill_slot() */
    struct entry *entry = entry_at(probing->data, &keys->index, row);

    probe->found.row = row;
    probe->found.entry = entry;
    prefetch_far(entry);
    for (uint32_t n = 0; n < probing->value_count; n++) {
        void *cell = value_at(probing->data, keys, probing->values[n], row);

        probe->cells[n] = cell;
        prefetch_row(cell, probing->reaches[n]);
    }
    if (unlikely(probing->for_marking))
        prefetch_far(mark_at(probing->data, keys, row));
}

/* True if the key may be in a spill, which has been asked for, and is worth another guess. */
HOT_INLINE bool probe_guess(const struct probing *probing, struct probe *probe)
{
    // NOLINTNEXTLINE(*.Assign): a group has the same size at each stage
    const struct bucket *bucket = probe->bucket;
    uint32_t slots = slots_tagged(bucket, hash_tag(probe->hash));

    if (unlikely(!slots)) {
        probe->found.row = NO_ROW;
        probe->bucket = next_of(probing->data, &probe->keys->index, bucket);
        prefetch_far(probe->bucket);
        return probe->bucket;
    }
    /* One key in 40 shares its tag. If the guess is wrong, the search finds the other row cached.
     */
    do
        probe_aim(probing, probe, bucket, slots);
    while (unlikely(slots &= slots - 1));
    return false;
}

HOT_INLINE void probe_confirm(const struct probing *probing, int64_t key, struct probe *probe)
{
    // NOLINTNEXTLINE(*.Branch): as above
    if (likely(probe->found.row && entry_matches(&probe->found, key) && found_holds(probe->found)))
        return;
    probe->found = index_find(probing->data, &probe->keys->index, key);
    for (uint32_t n = 0; probe->found.row && n < probing->value_count; n++)
        probe->cells[n] =
            value_at(probing->data, probe->keys, probing->values[n], probe->found.row);
}

/* How many keys the group that starts at `first` has. Before the first group, `first` wraps. */
HOT_INLINE size_t group_size(size_t first, size_t count)
{
    return first < count ? min_u64(count - first, PROBE_GROUP) : 0;
}

HOT_INLINE void probe_each(const struct probing *probing, const int64_t *keys, size_t count,
                           probe_visit *visit, void *context)
{
    struct probe groups[3][PROBE_GROUP], *started = groups[0], *guessed = groups[1],
                                         *visited = groups[2], *spare;
    uint32_t partition_count = probing->body->partition_count, spilled = 0;

    _Static_assert(PROBE_GROUP <= 32, "`spilled` has a bit for each key of a group");
    for (size_t lead = 0; lead < count + 2 * PROBE_GROUP; lead += PROBE_GROUP) {
        size_t first = lead - 2 * PROBE_GROUP;

        for (size_t i = 0, size = group_size(lead, count); i < size; i++)
            probe_start(probing->data, probing->body->partitions, partition_count, keys[lead + i],
                        &started[i]);
        for (; spilled; spilled &= spilled - 1)
            probe_guess(probing, &visited[__builtin_ctz(spilled)]);
        for (size_t i = 0, size = group_size(lead - PROBE_GROUP, count); i < size; i++)
            if (probe_guess(probing, &guessed[i]))
                spilled |= 1U << i;
        for (size_t i = 0, size = group_size(first, count); i < size; i++) {
            probe_confirm(probing, keys[first + i], &visited[i]);
            visit(&visited[i], first + i, context);
        }
        spare = visited;
        visited = guessed;
        guessed = started;
        started = spare;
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
