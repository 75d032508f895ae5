/*
 * A key that a later delta erases is passed over, rather than added and erased, so that a merge
 * leaves the table's own row for it alone.
 */
#include "ipc/checkpoint/table_keys.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/saved_table.h"

#define BATCH_BYTES (4 * MiB)

/* In an open hash table. Records are numbered from 0, and only deltas erase. */
struct erasure {
    int64_t key;
    uint32_t last_record;
};

struct loader {
    const struct object *table;
    bool waiting, has_steps;
    uint32_t given;
    struct erasure *erasures;
    uint64_t erasure_mask;
    size_t room; /* keys in a batch */
    int64_t keys[TABLE_BLOCK];
    uint32_t steps[TABLE_BLOCK];
    uint8_t *values[MAX_VALUES];
};

static struct erasure *erasure_of(const struct loader *loader, int64_t key)
{
    uint64_t slot = key_hash(key) & loader->erasure_mask;

    while (loader->erasures[slot].last_record && loader->erasures[slot].key != key)
        slot = (slot + 1) & loader->erasure_mask;
    return &loader->erasures[slot];
}

static uint64_t count_keys(const struct source *source, const char *part)
{
    const shoal_tensor_info *info = source_find(source, part);

    return info ? info->bytes / sizeof(int64_t) : 0;
}

static int read_erasures(struct loader *loader, const struct source *whole)
{
    const char *part = keyset_parts[loader->waiting].erased;
    uint64_t total = 0;
    uint32_t record = 1;
    int rc = 0;

    for (const struct source *source = whole->next; source; source = source->next)
        total += count_keys(source, part);
    loader->erasure_mask = next_power_of_two(2 * total + 1) - 1;
    if (!(loader->erasures = calloc(loader->erasure_mask + 1, sizeof(struct erasure))))
        return fail_no_heap();
    for (const struct source *source = whole->next; source; source = source->next, record++) {
        total = count_keys(source, part);
        for (uint64_t first = 0, count; !rc && first < total; first += count) {
            count = min_u64(total - first, TABLE_BLOCK);
            rc = source_read(source, part, first * sizeof(int64_t), count * sizeof(int64_t),
                             loader->keys);
            for (size_t i = 0; !rc && i < count; i++)
                *erasure_of(loader, loader->keys[i]) = (struct erasure){loader->keys[i], record};
        }
    }
    return rc;
}

static void copy_in(const struct loader *loader, const struct keyset *set, uint32_t row, size_t i)
{
    for (uint32_t value = 0; loader->given >> value; value++)
        if (loader->given >> value & 1)
            memcpy(value_at(loader->table->heap->data, set, value, row),
                   loader->values[value] + i * set->values[value].width, set->values[value].width);
}

static int put_row(struct edit *edit, size_t i, struct found found, void *context)
{
    const struct loader *loader = context;
    uint8_t *data = loader->table->heap->data;
    uint32_t row;
    int rc;

    if (found.row) {
        keyset_stage(data, edit->keys, found.row);
        copy_in(loader, edit->keys, 0, i);
        keyset_commit(data, edit->keys, found);
        store_relaxed(&found.entry->step, loader->steps[i]);
        return 0;
    }
    if ((rc = edit_take_row(edit, loader->keys[i], loader->given, &row)))
        return rc;
    copy_in(loader, edit->keys, row, i);
    edit_add(edit, row, loader->keys[i], loader->steps[i]);
    return 0;
}

static int put_count(struct edit *edit, size_t i, struct found found, void *context)
{
    const struct loader *loader = context;
    int rc;

    if (found.row)
        return 0;
    if ((rc = edit_find_waiting(edit, loader->keys[i], 0, &found)))
        return rc;
    copy_in(loader, edit->waiting, found.row, i);
    store_relaxed(&found.entry->step, loader->steps[i]);
    return 0;
}

static uint32_t bytes_of(const struct loader *loader, uint32_t value)
{
    const struct table_body *body = loader->table->body;

    if (!(loader->given >> value & 1))
        return 0;
    return loader->waiting ? sizeof(uint32_t) : body->formats[value].bytes;
}

static int read_batch(struct loader *loader, const struct source *source, uint64_t first,
                      size_t count)
{
    const struct keyset_parts *parts = &keyset_parts[loader->waiting];
    const struct table_body *body = loader->table->body;
    int rc = source_read(source, parts->keys, first * sizeof(int64_t), count * sizeof(int64_t),
                         loader->keys);

    for (uint32_t value = 0; !rc && value < MAX_VALUES; value++) {
        uint64_t bytes = bytes_of(loader, value);

        if (bytes)
            rc = source_read(source,
                             value ? values_part(body->formats[value].name).text : parts->values,
                             first * bytes, count * bytes, loader->values[value]);
    }
    if (!rc && loader->has_steps && source_find(source, parts->steps))
        return source_read(source, parts->steps, first * sizeof(uint32_t), count * sizeof(uint32_t),
                           loader->steps);
    for (size_t i = 0; i < count; i++)
        loader->steps[i] = (uint32_t)table_step(body);
    return rc;
}

static int load_record(struct loader *loader, const struct source *source, uint32_t record)
{
    uint64_t total = count_keys(source, keyset_parts[loader->waiting].keys);
    uint16_t which[TABLE_BLOCK];
    int rc = 0;

    for (uint64_t first = 0, count; !rc && first < total; first += count) {
        size_t kept = 0;

        count = min_u64(total - first, loader->room);
        if ((rc = read_batch(loader, source, first, count)))
            break;
        for (size_t i = 0; i < count; i++)
            if (erasure_of(loader, loader->keys[i])->last_record <= record)
                which[kept++] = (uint16_t)i;
        rc = edit_each(loader->table, loader->keys, which, kept,
                       loader->waiting ? put_count : put_row, loader);
    }
    return rc;
}

static int load_keyset(const struct source *source, const struct object *table, bool waiting,
                       struct key_loading what)
{
    struct loader loader = {.table = table,
                            .waiting = waiting,
                            .has_steps = what.steps,
                            .given = waiting ? 1 : what.values};
    uint64_t bytes = bytes_of(&loader, 0);
    int rc;

    for (uint32_t value = 1; value < MAX_VALUES; value++)
        bytes += bytes_of(&loader, value);
    loader.room = min_u64(BATCH_BYTES / max_u64(bytes, 1), TABLE_BLOCK);
    if (!(loader.values[0] = malloc(BATCH_BYTES)))
        return fail_no_heap();
    for (uint32_t value = 1; value < MAX_VALUES; value++)
        loader.values[value] =
            loader.values[value - 1] + loader.room * bytes_of(&loader, value - 1);
    rc = read_erasures(&loader, source);
    for (uint32_t record = 0; !rc && source; source = source->next)
        rc = load_record(&loader, source, record++);
    free(loader.erasures);
    free(loader.values[0]);
    return rc;
}

int table_load_keys(const struct source *whole, const struct object *table, struct key_loading what)
{
    int rc = load_keyset(whole, table, false, what);

    return rc || !counts_exactly(table->body) ? rc : load_keyset(whole, table, true, what);
}
