/*
 * A keyset gives each of its keys a row, which never moves.
 *
 * Layout: columns, side by side. For each row there is an entry, with its key and state; its
 * values; and a mark, which is 0 if the row is free and otherwise says between which cuts it last
 * changed. Free rows queue through their entries' keys, as {era:32, next:32}. `erased` lists the
 * keys that have gone since the last cut. Row 0 is nobody's: an atomic update is staged there.
 *
 * Invariants: the entries up to `last_row` say which keys there are, and all else is derived. An
 * entry's state changes whenever its key does, or its values do atomically, so a reader that finds
 * the same state before and after has read that key's values.
 *
 *                  before the commit        commit               after it
 *     insert       values, key, index slot  the state is LIVE    the count
 *     erase        the list of erased keys  the state is not     index slot, queue, count
 *     update       row 0                    the state is STAGED  the row; then LIVE again
 *
 * Whoever inherits the lock from the dead completes a staged update, and derives the rest afresh. A
 * key that is listed as erased and is still there is marked as changed, which outweighs that.
 */
#include "ipc/store/table/keyset.h"

#include <string.h>

#define MAX_ROWS INT32_MAX

void keyset_init(struct keyset *set, uint32_t width)
{
    index_init(&set->index);
    column_init(&set->marks, 1);
    column_init(&set->values[0], width);
    column_init(&set->erased, sizeof(uint64_t));
    store_relaxed(&set->value_count, 1);
}

static uint8_t current_mark(const struct editor *editor)
{
    return tracking_mark(load_relaxed(&editor->tracking->cuts));
}

static uint32_t next_state(const struct entry *entry, uint32_t bits)
{
    return (load_relaxed(&entry->state) & ~(ENTRY_CHANGE - 1U)) + ENTRY_CHANGE + bits;
}

static int reserve(const struct editor *editor, struct column *column, uint32_t last)
{
    return column_reserve(editor->heap, column, last + UINT64_C(1), editor->placement);
}

int keyset_widen(struct editor *editor, struct keyset *set, uint32_t width)
{
    struct column *column = &set->values[load_relaxed(&set->value_count)];
    uint32_t last = load_relaxed(&set->last_row);

    column_init(column, width);
    return last ? reserve(editor, column, last) : 0;
}

/* The oldest free row, unless a writer may still be in it. */
static uint32_t reuse_row(struct editor *editor, struct keyset *set)
{
    uint32_t row = load_relaxed(&set->first_free);
    uint64_t link;

    if (!row)
        return NO_ROW;
    link = load_relaxed(&entry_at(editor->heap->data, &set->index, row)->key);
    if (!editor->horizon.eras)
        editor->horizon = writers_horizon(editor->heap->domain, editor->writers, false);
    if (!horizon_allows(editor->horizon, (uint32_t)(link >> 32)) &&
        column_capacity(&set->values[0]) <= load_relaxed(&set->last_row) + UINT64_C(1))
        editor->horizon = writers_horizon(editor->heap->domain, editor->writers, true);
    if (!horizon_allows(editor->horizon, (uint32_t)(link >> 32)))
        return NO_ROW;
    store_relaxed(&set->first_free, (uint32_t)link);
    fence_release(); /* pairs with found_holds(): who reads the new values sees the state change */
    return row;
}

static int add_row(const struct editor *editor, struct keyset *set, uint32_t *row)
{
    uint8_t *data = editor->heap->data;
    int rc;

    if ((*row = load_relaxed(&set->last_row) + 1) == MAX_ROWS)
        return fail(SHOAL_ERR_LIMIT, "a partition has its limit of %d keys", MAX_ROWS - 1);
    if ((rc = reserve(editor, &set->index.entries, *row)) ||
        (rc = reserve(editor, &set->marks, *row)))
        return rc;
    for (uint32_t value = 0; value < load_relaxed(&set->value_count); value++)
        if ((rc = reserve(editor, &set->values[value], *row)))
            return rc;
    store_relaxed(&entry_at(data, &set->index, *row)->state, 0);
    store_relaxed(mark_at(data, set, *row), 0);
    store_release(&set->last_row, *row); /* pairs with those who walk the rows without the lock */
    return 0;
}

int keyset_take_row(struct editor *editor, struct keyset *set, uint32_t *row)
{
    int rc =
        index_prepare(editor->heap, &set->index, load_relaxed(&set->keys) + 1, editor->placement);

    if (rc || (*row = reuse_row(editor, set)))
        return rc;
    return add_row(editor, set, row);
}

struct found keyset_add(struct editor *editor, struct keyset *set, uint32_t row, int64_t key,
                        uint32_t step)
{
    uint8_t *data = editor->heap->data;
    struct entry *entry = entry_at(data, &set->index, row);
    struct found found = {row, next_state(entry, ENTRY_LIVE), entry};

    store_relaxed(&entry->key, (uint64_t)key);
    store_relaxed(&entry->step, step);
    store_relaxed(mark_at(data, set, row), current_mark(editor));
    index_add(data, &set->index, key, row);
    store_release(&entry->state, found.state); /* pairs with entry_matches() */
    store_relaxed(&set->keys, load_relaxed(&set->keys) + 1);
    return found;
}

/* A list that would cost more than a whole save is given up, so that churn does not grow it. */
static void list_as_erased(const struct editor *editor, struct keyset *set, uint64_t key)
{
    uint32_t cuts = load_relaxed(&editor->tracking->cuts), count = keyset_erased(set, cuts);

    if (!load_relaxed(&editor->tracking->serial))
        return;
    if (count > load_relaxed(&set->last_row) / 4 + 64 || reserve(editor, &set->erased, count)) {
        atomic_store(&editor->tracking->serial, 0);
        return;
    }
    *(uint64_t *)column_at(editor->heap->data, &set->erased, count) = key;
    store_release(&set->erased_count, count + 1);
    store_release(&set->erased_after, cuts);
}

static void queue_row(struct editor *editor, struct keyset *set, uint32_t row)
{
    uint8_t *data = editor->heap->data;

    store_relaxed(mark_at(data, set, row), 0);
    /* Pairs with found_holds(): this is no key. */
    store_release(&entry_at(data, &set->index, row)->key, (uint64_t)writers_era(editor->writers)
                                                              << 32);
    if (load_relaxed(&set->first_free)) {
        _Atomic uint64_t *link = &entry_at(data, &set->index, load_relaxed(&set->last_free))->key;

        store_relaxed(link, load_relaxed(link) | row);
    } else {
        store_relaxed(&set->first_free, row);
    }
    store_relaxed(&set->last_free, row);
    editor->has_freed = true;
    editor->horizon.eras = 0;
}

void keyset_erase(struct editor *editor, struct keyset *set, uint32_t row)
{
    uint8_t *data = editor->heap->data;
    struct entry *entry = entry_at(data, &set->index, row);
    uint64_t key = load_relaxed(&entry->key);

    store_relaxed(mark_at(data, set, row), current_mark(editor));
    list_as_erased(editor, set, key);
    atomic_store(&entry->state, next_state(entry, 0)); /* before the era is read: see writers.c */
    index_remove(data, &set->index, (int64_t)key, row);
    queue_row(editor, set, row);
    store_relaxed(&set->keys, load_relaxed(&set->keys) - 1);
}

void editor_finish(struct editor *editor)
{
    if (editor->has_freed)
        writers_advance(editor->writers);
    editor->has_freed = false;
    editor->horizon.eras = 0;
}

/* The fence pairs with found_holds(), for a reader of `to` under an earlier state. */
static void copy_values(uint8_t *data, struct keyset *set, uint32_t to, uint32_t from)
{
    fence_release();
    for (uint32_t value = 0; value < load_relaxed(&set->value_count); value++)
        memcpy(value_at(data, set, value, to), value_at(data, set, value, from),
               set->values[value].width);
}

void keyset_stage(uint8_t *data, struct keyset *set, uint32_t row)
{
    copy_values(data, set, 0, row);
}

/* These stores pair with entry_matches(). */
static void unstage(uint8_t *data, struct keyset *set, uint32_t row, struct entry *entry)
{
    copy_values(data, set, row, 0);
    store_release(&entry->state, next_state(entry, ENTRY_LIVE));
}

void keyset_commit(uint8_t *data, struct keyset *set, struct found found)
{
    store_release(&found.entry->state, next_state(found.entry, ENTRY_LIVE | ENTRY_STAGED));
    unstage(data, set, found.row, found.entry);
}

void keyset_repair(struct editor *editor, struct keyset *set)
{
    uint8_t *data = editor->heap->data;
    uint32_t keys = 0;

    fence_full(); /* as in keyset_erase() */
    index_repair(data, &set->index);
    store_relaxed(&set->first_free, NO_ROW);
    for (uint32_t row = 1; row <= load_relaxed(&set->last_row); row++) {
        struct entry *entry = entry_at(data, &set->index, row);
        uint32_t state = load_relaxed(&entry->state);

        if (state & ENTRY_STAGED)
            unstage(data, set, row, entry);
        if (state & ENTRY_LIVE)
            keys++;
        else
            queue_row(editor, set, row);
    }
    store_relaxed(&set->keys, keys);
}

static const struct column *column_numbered(const struct keyset *set, uint32_t number)
{
    const struct column *fixed[] = {&set->index.buckets, &set->index.entries, &set->index.spills,
                                    &set->marks, &set->erased};

    if (number < ARRAY_SIZE(fixed))
        return fixed[number];
    number -= ARRAY_SIZE(fixed);
    return number < MAX_VALUES ? &set->values[number] : NULL;
}

void keyset_each_hold(const struct object *table, const struct keyset *set, hold_visitor *visit,
                      void *context)
{
    const struct column *column;

    for (uint32_t number = 0; (column = column_numbered(set, number)); number++)
        column_each_hold(table, column, visit, context);
}

uint64_t keyset_bytes(const struct keyset *set)
{
    const struct column *column;
    uint64_t bytes = 0;

    for (uint32_t number = 0; (column = column_numbered(set, number)); number++)
        bytes += column_bytes(column);
    return bytes;
}
