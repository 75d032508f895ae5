/* Reading rows: lookups, which may add keys, and snapshots. */
#include <string.h>

#include "ipc/store/table/probe.h"
#include "ipc/store/table/table.h"
#include "shm/base/options.h"

/* One block of a batch. */
struct lookup {
    uint8_t *data;
    struct table_body *body;
    uint32_t value, width, bytes;
    shoal_dtype dtype;
    bool read_only, touches;
    uint64_t step;
    const int64_t *keys;
    const uint32_t *counts;
    float *rows;
    size_t absent_count;
    uint16_t *absent; /* those that may have to be added */
};

static struct lookup lookup_for(const shoal_table *table)
{
    struct table_body *body = table->object.body;
    const struct format *format = &body->formats[table->value];

    return (struct lookup){
        table->object.heap->data, body, table->value, format->width, format->bytes,
        .dtype = format->dtype};
}

HOT_INLINE void copy_out(const struct lookup *lookup, const void *cell, size_t i)
{
    float *row = lookup->rows + i * lookup->width;

    /* A call would cost as much as the commonest of short rows does. */
    if (lookup->dtype == SHOAL_FLOAT32 && lookup->bytes == CACHE_LINE)
        memcpy(row, cell, CACHE_LINE);
    else if (lookup->dtype == SHOAL_FLOAT32)
        memcpy(row, cell, lookup->bytes);
    else
        row_kernels->widen(row, cell, lookup->dtype, lookup->width);
}

/* False if the row changed meanwhile. */
static bool read_row(const struct lookup *lookup, const struct keyset *set, struct found found,
                     size_t i)
{
    copy_out(lookup, value_at(lookup->data, set, lookup->value, row_to_read(found)), i);
    return found_holds(found);
}

static void give_default(const struct lookup *lookup, size_t i)
{
    float *row = lookup->rows + i * lookup->width, value = lookup->body->default_value;

    for (uint32_t column = 0; column < lookup->width; column++)
        row[column] = value;
}

static uint32_t count_of(const struct lookup *lookup, size_t i)
{
    return lookup->counts ? lookup->counts[i] : 1;
}

static NOINLINE void touch(const struct lookup *lookup, const struct keyset *set,
                           const struct found *found)
{
    row_touch(lookup->data, lookup->body, set, *found, lookup->step);
}

static NOINLINE void read_slowly(struct lookup *lookup, const struct keyset *set,
                                 struct found found, size_t i)
{
    struct table_body *body = lookup->body;

    while (found.row && !read_row(lookup, set, found, i))
        found = index_find(lookup->data, &set->index, lookup->keys[i]);
    if (found.row) {
        if (lookup->touches)
            touch(lookup, set, &found);
        return;
    }
    if (!lookup->read_only && admission_judge(&body->admission, cells_of(body), lookup->keys[i],
                                              count_of(lookup, i)) != REFUSED)
        lookup->absent[lookup->absent_count++] = (uint16_t)i;
    else
        give_default(lookup, i);
}

/* False unless the row was simply there, and stayed. */
HOT_INLINE bool read_in_place(const struct lookup *lookup, const struct probe *probe, size_t i)
{
    bool in_place = probe->found.row && !(probe->found.state & ENTRY_STAGED);

    if (likely(in_place))
        copy_out(lookup, probe->cells[0], i);
    if (unlikely(!in_place || !found_holds(probe->found)))
        return false;
    if (lookup->touches)
        touch(lookup, probe->keys, &probe->found);
    return true;
}

HOT_INLINE void visit(const struct probe *probe, size_t i, void *lookup)
{
    if (unlikely(!read_in_place(lookup, probe, i)))
        read_slowly(lookup, probe->keys, probe->found, i);
}

/* 1 if this lookup takes the key's count to the threshold. */
static int count_exactly(struct edit *edit, const struct lookup *lookup, size_t i)
{
    uint64_t threshold = lookup->body->admission.options.threshold;
    struct found found;
    uint32_t *count;
    int rc;

    if (count_of(lookup, i) >= threshold)
        return 1;
    if ((rc = edit_find_waiting(edit, lookup->keys[i], lookup->step, &found)))
        return rc;
    count = value_at(lookup->data, edit->waiting, 0, found.row);
    if ((uint64_t)*count + count_of(lookup, i) >= threshold)
        return 1;
    keyset_mark(lookup->data, edit->waiting, found.row,
                tracking_mark(load_relaxed(&lookup->body->tracking.cuts)));
    touch(lookup, edit->waiting, &found);
    *count += count_of(lookup, i);
    return 0;
}

static int admit(struct edit *edit, size_t i, struct found found, void *context)
{
    const struct lookup *lookup = context;
    uint32_t row;
    int rc;

    if (!found.row) {
        if (edit->waiting && (rc = count_exactly(edit, lookup, i)) <= 0) {
            give_default(lookup, i);
            return rc;
        }
        if ((rc = edit_take_row(edit, lookup->keys[i], 0, &row)))
            return rc;
        found = edit_add(edit, row, lookup->keys[i], lookup->step);
    }
    read_row(lookup, edit->keys, found, i);
    touch(lookup, edit->keys, &found);
    return 0;
}

struct wave {
    struct lookup lookup;
    const struct probing *probing;
    bool *left; /* for each key: whether the threads have left it */
};

HOT_INLINE void visit_or_leave(const struct probe *probe, size_t i, void *context)
{
    struct wave *part = context;

    if (unlikely(!read_in_place(&part->lookup, probe, i)))
        part->left[i] = true;
}

static void read_part(size_t begin, size_t end, void *wave)
{
    struct wave part = *(const struct wave *)wave;
    const struct probing probing = *part.probing;

    part.lookup.rows += begin * part.lookup.width;
    part.left += begin;
    probe_each(&probing, part.lookup.keys + begin, end - begin, visit_or_leave, &part);
}

static void read_left(struct lookup *lookup, const bool *left, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (left[i]) {
            int64_t key = lookup->keys[i];
            const struct keyset *set =
                &lookup->body->partitions[partition_of(lookup->body, key_hash(key))].keys;

            read_slowly(lookup, set, index_find(lookup->data, &set->index, key), i);
        }
}

int table_lookup(shoal_table *table, const int64_t *keys, size_t count,
                 const shoal_lookup_options *options, float *rows)
{
    struct lookup lookup = lookup_for(table);
    struct probing probing = {.data = lookup.data, .body = lookup.body};
    uint16_t absent[TABLE_BLOCK];
    bool left[TABLE_WAVE];
    struct threads threads = table_threads(table, count);
    int rc = 0;

    lookup.read_only = options->read_only;
    lookup.touches = !options->read_only && lookup.body->eviction.steps_to_live;
    lookup.step = options->step;
    lookup.absent = absent;
    probing.for_marking = lookup.touches;
    probing_add(&probing, lookup.value);
    for (size_t first = 0; !rc && first < count; first += TABLE_BLOCK) {
        size_t block = min_u64(count - first, TABLE_BLOCK), within = first % TABLE_WAVE;
        size_t wave = min_u64(count - first, TABLE_WAVE);

        lookup.keys = keys + first;
        lookup.counts = options->counts ? options->counts + first : NULL;
        lookup.rows = rows + first * lookup.width;
        lookup.absent_count = 0;
        if (threads.run && !within)
            threads.run(wave, read_part, &(struct wave){lookup, &probing, memset(left, 0, wave)},
                        threads.context);
        if (threads.run)
            read_left(&lookup, left + within, block);
        else
            probe_each(&probing, lookup.keys, block, visit, &lookup);
        rc = edit_each(&table->object, lookup.keys, absent, lookup.absent_count, admit, &lookup);
    }
    return rc;
}

int lookup_begin(const shoal_table *table, const shoal_lookup_options *given,
                 shoal_lookup_options *options, struct gate_pass *pass)
{
    int rc;

    if ((rc = options_read(options, given)) ||
        (rc = table_enter(table, options->read_only ? NULL : pass)))
        return rc;
    if (!options->read_only)
        options->step = table_note_step(table->object.body, options->step);
    return 0;
}

void lookup_end(const shoal_lookup_options *options, const struct gate_pass *pass)
{
    if (!options->read_only)
        gate_leave(pass);
}

int shoal_table_lookup(shoal_table *table, const int64_t *keys, size_t count,
                       const shoal_lookup_options *given, size_t length, float *rows)
{
    shoal_lookup_options options;
    struct gate_pass pass;
    int rc;

    if ((rc = table_check_batch(table, keys, count, rows, length, SHOAL_ERR_SHAPE)) ||
        (rc = lookup_begin(table, given, &options, &pass)))
        return rc;
    rc = table_lookup(table, keys, count, &options, rows);
    lookup_end(&options, &pass);
    return rc;
}

HOT_INLINE void note_presence(const struct probe *probe, size_t i, void *present)
{
    ((bool *)present)[i] = probe->found.row;
}

int shoal_table_contains(shoal_table *table, const int64_t *keys, size_t count, bool *present)
{
    int rc = table_enter(table, NULL);

    if (rc)
        return rc;
    if (count && (!keys || !present))
        return fail_null(keys ? "present" : "keys");
    probe_each(&(struct probing){.data = table->object.heap->data, .body = table->object.body},
               keys, count, note_presence, present);
    return 0;
}

/* False if the row is free. */
static bool snapshot_row(const struct lookup *lookup, const struct keyset *set, uint32_t row,
                         size_t i, int64_t *key)
{
    struct found found = {row, 0, entry_at(lookup->data, &set->index, row)};

    /* As entry_matches(). */
    while ((found.state = load_acquire(&found.entry->state)) & ENTRY_LIVE) {
        *key = (int64_t)load_relaxed(&found.entry->key);
        if (lookup->rows ? read_row(lookup, set, found, i) : found_holds(found))
            return true;
    }
    return false;
}

/* The cursor is {partition:32, last row seen:32}. */
int shoal_table_snapshot(shoal_table *table, uint64_t *cursor, size_t room, int64_t *keys,
                         float *rows, size_t *count)
{
    struct lookup lookup;
    size_t filled = 0;
    int rc = table_enter(table, NULL);

    if (rc)
        return rc;
    if (!cursor || !keys || !count)
        return fail_null(!cursor ? "cursor" : keys ? "count" : "keys");
    if (!room)
        return fail(SHOAL_ERR_INVALID, "table '%s': a snapshot needs room for at least one key",
                    table->object.name);
    lookup = lookup_for(table);
    lookup.rows = rows;
    while (filled < room && *cursor >> 32 < lookup.body->partition_count) {
        const struct keyset *set = &lookup.body->partitions[*cursor >> 32].keys;

        /* Pairs with add_row(). */
        if ((uint32_t)*cursor >= load_acquire(&set->last_row))
            *cursor = (*cursor | UINT32_MAX) + 1;
        else
            filled += snapshot_row(&lookup, set, (uint32_t)(*cursor += 1), filled, &keys[filled]);
    }
    *count = filled;
    return filled ? 0 : SHOAL_END;
}
