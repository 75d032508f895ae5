/*
 * Changes to a table's keys, under its partitions' locks.
 *
 * A key is admitted by adding it and then erasing its count, and erased the other way round. A
 * death in between leaves a count beside a key that has a row, where nothing looks at it.
 */
#include "ipc/store/table/table.h"

#include <string.h>

#include "shm/lock.h"

#define BUCKETS_AHEAD 8

int edit_begin(const struct object *table, uint32_t partition, uint64_t timeout, struct edit *edit)
{
    struct table_body *body = table->body;
    struct partition *part = &body->partitions[partition];
    int rc;

    /* The caller is in the middle of a batch, which could not simply be repeated. */
    while ((rc = lock_acquire(table->domain, &part->lock, "a partition of a table", timeout)) ==
           SHOAL_INTERRUPTED)
        continue;
    if (rc < 0)
        return timeout ? fail_within(rc, "table '%s'", table->name) : rc;
    *edit = (struct edit){
        table, &part->keys, waiting_of(body, partition), &part->lock,
        .editor = {table->heap, &body->writers, &body->tracking, .placement = part->placement}};
    if (rc == LOCK_INHERITED) {
        keyset_repair(&edit->editor, edit->keys);
        if (edit->waiting)
            keyset_repair(&edit->editor, edit->waiting);
        editor_finish(&edit->editor);
    }
    return 0;
}

void edit_end(struct edit *edit)
{
    editor_finish(&edit->editor);
    lock_release(edit->lock);
}

static void prefetch_bucket(const struct edit *edit, int64_t key)
{
    const struct index *index = &edit->keys->index;
    uint32_t buckets = (uint32_t)load_relaxed(&index->shape);

    if (buckets)
        prefetch_for_write(
            bucket_at(edit->editor.heap->data, index, home_bucket(key_hash(key), buckets)));
}

static int edit_partition(const struct object *table, uint32_t partition, const int64_t *keys,
                          const uint16_t *which, size_t count, key_action *act, void *context)
{
    struct edit edit;
    int rc = edit_begin(table, partition, table->domain->timeout, &edit);

    if (rc)
        return rc;
    for (size_t n = 0; n < min_u64(count, BUCKETS_AHEAD); n++)
        prefetch_bucket(&edit, keys[which[n]]);
    for (size_t n = 0; !rc && n < count; n++) {
        if (n + BUCKETS_AHEAD < count)
            prefetch_bucket(&edit, keys[which[n + BUCKETS_AHEAD]]);
        rc = act(&edit, which[n], index_find(table->heap->data, &edit.keys->index, keys[which[n]]),
                 context);
    }
    edit_end(&edit);
    return rc;
}

int edit_each(const struct object *table, const int64_t *keys, const uint16_t *which, size_t count,
              key_action *act, void *context)
{
    const struct table_body *body = table->body;
    uint16_t ends[SHOAL_MAX_SHARDS + 1], homes[TABLE_BLOCK], sorted[TABLE_BLOCK];
    uint32_t partitions = body->partition_count;
    int rc = 0;

    if (!count)
        return 0;
    memset(sorted, 0, count * sizeof(*sorted)); /* analysers cannot tell that the sort fills it */
    memset(ends, 0, (partitions + 1) * sizeof(*ends));
    for (size_t n = 0; n < count; n++) {
        homes[n] = (uint16_t)partition_of(body, key_hash(keys[which ? which[n] : n]));
        ends[homes[n] + 1]++;
    }
    for (uint32_t partition = 1; partition < partitions; partition++)
        ends[partition] += ends[partition - 1];
    for (size_t n = 0; n < count; n++)
        sorted[ends[homes[n]]++] = which ? which[n] : (uint16_t)n;

    /* Batches start at different partitions, so that they do not queue behind each other. */
    for (uint32_t turn = 0; !rc && turn < partitions; turn++) {
        uint32_t partition = (homes[0] + turn) % partitions;
        uint32_t first = partition ? ends[partition - 1] : 0;

        if (first < ends[partition])
            rc = edit_partition(table, partition, keys, sorted + first, ends[partition] - first,
                                act, context);
    }
    return rc;
}

static int take_row(struct edit *edit, struct keyset *set, uint32_t *row)
{
    int rc = keyset_take_row(&edit->editor, set, row);

    return rc ? fail_within(rc, "table '%s' cannot grow", edit->table->name) : 0;
}

int edit_take_row(struct edit *edit, int64_t key, uint32_t given, uint32_t *row)
{
    const struct table_body *body = edit->table->body;
    int rc = take_row(edit, edit->keys, row);

    for (uint32_t value = 0; !rc && value < load_relaxed(&edit->keys->value_count); value++) {
        const struct format *format = &body->formats[value];

        if (!(given >> value & 1))
            filler_row(&format->filler, key, format->dtype,
                       value_at(edit->editor.heap->data, edit->keys, value, *row), format->width);
    }
    return rc;
}

static void forget_count(struct edit *edit, int64_t key)
{
    uint32_t row;

    if (edit->waiting &&
        (row = index_find(edit->editor.heap->data, &edit->waiting->index, key).row))
        keyset_erase(&edit->editor, edit->waiting, row);
}

struct found edit_add(struct edit *edit, uint32_t row, int64_t key, uint64_t step)
{
    struct found found = keyset_add(&edit->editor, edit->keys, row, key, (uint32_t)step);

    forget_count(edit, key);
    return found;
}

bool edit_erase(struct edit *edit, int64_t key, struct found found)
{
    forget_count(edit, key);
    if (found.row)
        keyset_erase(&edit->editor, edit->keys, found.row);
    return found.row;
}

int edit_find_waiting(struct edit *edit, int64_t key, uint64_t step, struct found *found)
{
    uint8_t *data = edit->editor.heap->data;
    uint32_t row;
    int rc;

    if ((*found = index_find(data, &edit->waiting->index, key)).row)
        return 0;
    if ((rc = take_row(edit, edit->waiting, &row)))
        return rc;
    *(uint32_t *)value_at(data, edit->waiting, 0, row) = 0;
    *found = keyset_add(&edit->editor, edit->waiting, row, key, (uint32_t)step);
    return 0;
}
