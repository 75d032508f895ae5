/* The keys of one partition, and their rows. keyset.c has the protocol. */
#pragma once

#include <shoal/table.h>

#include "ipc/store/table/index.h"
#include "ipc/store/table/writers.h"

/* A key's values: its row proper, then its slots. */
#define MAX_VALUES (1 + SHOAL_MAX_SLOTS)

struct keyset {
    struct index index;
    struct column marks;
    struct column values[MAX_VALUES];
    struct column erased;
    alignas(LINE_PAIR) _Atomic uint32_t value_count; /* the columns that every live row has */
    /* These change with every insert. */
    alignas(LINE_PAIR) _Atomic uint32_t last_row;
    _Atomic uint32_t keys;
    _Atomic uint32_t first_free, last_free;
    _Atomic uint32_t erased_count;
    _Atomic uint32_t erased_after; /* the cut since which `erased` counts */
};

/* What an incremental save needs to know of the whole table. */
struct tracking {
    _Atomic uint32_t cuts;
    _Atomic uint64_t serial; /* of the save that cut last; 0 if the next must be whole */
};

/* The holder of a partition's lock, and what it needs to change a keyset. */
struct editor {
    struct heap *heap;
    struct writers *writers;
    struct tracking *tracking;
    shoal_placement placement;
    struct horizon horizon; /* worked out on first use */
    bool has_freed;
};

/* What rows that change before the next cut are marked with. Never 0. */
HOT_INLINE uint8_t tracking_mark(uint32_t cuts)
{
    return (uint8_t)(cuts % UINT8_MAX + 1);
}

HOT_INLINE _Atomic uint8_t *mark_at(uint8_t *data, const struct keyset *set, uint32_t row)
{
    return column_at_fixed(data, &set->marks, row, 1);
}

/* Before changing a row. It needs no lock, and leaves a row that has been freed meanwhile alone. */
HOT_INLINE void keyset_mark(uint8_t *data, const struct keyset *set, uint32_t row, uint8_t mark)
{
    _Atomic uint8_t *cell = mark_at(data, set, row);
    uint8_t old = load_relaxed(cell);

    if (unlikely(old != mark) && old)
        atomic_compare_exchange_strong(cell, &old, mark);
}

HOT_INLINE void *value_at(uint8_t *data, const struct keyset *set, uint32_t value, uint32_t row)
{
    return column_at(data, &set->values[value], row);
}

/* Where a reader finds the values of a row. */
HOT_INLINE uint32_t row_to_read(struct found found)
{
    return unlikely(found.state & ENTRY_STAGED) ? 0 : found.row;
}

static inline uint32_t keyset_erased(const struct keyset *set, uint32_t cuts)
{
    return load_relaxed(&set->erased_after) == cuts ? load_relaxed(&set->erased_count) : 0;
}

/* `width` is the bytes of a row proper. */
void keyset_init(struct keyset *set, uint32_t width);

/* The rest is for the holder of the lock, who calls editor_finish() before it lets go. */
void editor_finish(struct editor *editor);

/* Gives the next value column a cell for each row. The caller fills them in, and counts it. */
int keyset_widen(struct editor *editor, struct keyset *set, uint32_t width);

/* Takes a row for a new key. The caller fills its values in, and must then call keyset_add(). */
int keyset_take_row(struct editor *editor, struct keyset *set, uint32_t *row);
struct found keyset_add(struct editor *editor, struct keyset *set, uint32_t row, int64_t key,
                        uint32_t step);

void keyset_erase(struct editor *editor, struct keyset *set, uint32_t row);

/* To change a row all at once: stage it, change row 0, and commit. */
void keyset_stage(uint8_t *data, struct keyset *set, uint32_t row);
void keyset_commit(uint8_t *data, struct keyset *set, struct found found);

void keyset_repair(struct editor *editor, struct keyset *set);

void keyset_each_hold(const struct object *table, const struct keyset *set, hold_visitor *visit,
                      void *context);
uint64_t keyset_bytes(const struct keyset *set);
