/*
 * A table's body:
 *
 *     struct table_body | partitions | their waiting keys, with exact admission | admission's cells
 *
 * Keys are hashed to partitions, each a keyset under a lock. A key that exact admission has counted
 * and not yet admitted is in a second keyset under the same lock, where its row is the count. All
 * that grows is in columns, whose blocks the body holds and lends to the handles.
 *
 * Invariants: what comes before `lock` never changes once the table is published, nor does a
 * value's format once `declared` counts it. slots.c and keyset.c say what a death in each change
 * leaves.
 */
#pragma once

#include "ipc/store/initializer.h"
#include "ipc/store/optimizer.h"
#include "ipc/store/table/admission.h"
#include "ipc/store/table/keyset.h"

/* The rows proper, or a slot. */
struct format {
    char name[SHOAL_MAX_SLOT_NAME + 1];
    shoal_dtype dtype;
    int ndim;
    int64_t shape[SHOAL_MAX_DIMS];
    uint32_t width;
    uint32_t bytes;
    shoal_initializer initializer;
    struct filler filler;
};

/* Changes in one store. */
struct declared {
    uint8_t values;
    bool has_optimizer;
    uint8_t first_slot, slot_count; /* the optimizer's values */
};

struct partition {
    struct lock lock;
    struct keyset keys;
    shoal_placement placement;
};

struct table_body {
    uint32_t partition_count;
    bool atomic, saved, trainable;
    float default_value;
    shoal_partitioner partitioner;
    shoal_placement placement;
    shoal_eviction eviction;
    struct admission admission;

    struct lock lock; /* over declaring */
    alignas(LINE_PAIR) _Atomic struct declared declared;
    _Atomic uint32_t ready_values; /* that every partition has */
    struct tracking tracking;
    struct format formats[MAX_VALUES];
    struct optimizer_state optimizer;
    alignas(LINE_PAIR) _Atomic uint64_t step;
    struct writers writers;
    struct partition partitions[];
};

static inline bool counts_exactly(const struct table_body *body)
{
    return body->admission.options.kind == SHOAL_ADMIT_EXACT;
}

static inline uint64_t cells_offset(uint32_t partitions, bool exact)
{
    return sizeof(struct table_body) +
           partitions * (sizeof(struct partition) + (exact ? sizeof(struct keyset) : 0));
}

/* NULL without exact admission. */
static inline struct keyset *waiting_of(struct table_body *body, uint32_t partition)
{
    if (!counts_exactly(body))
        return NULL;
    return (struct keyset *)&body->partitions[body->partition_count] + partition;
}

static inline void *cells_of(struct table_body *body)
{
    return (uint8_t *)body + cells_offset(body->partition_count, counts_exactly(body));
}

HOT_INLINE uint32_t partition_among(uint32_t count, uint64_t hash)
{
    return (uint32_t)(((hash >> 40) * count) >> 24);
}

HOT_INLINE uint32_t partition_of(const struct table_body *body, uint64_t hash)
{
    return partition_among(body->partition_count, hash);
}

/* Pairs with declare(). */
static inline struct declared declared_of(const struct table_body *body)
{
    return load_acquire(&body->declared);
}

/* How many values the optimizer needs. A slot that comes later may have found no room. */
static inline uint32_t optimizer_values(struct declared declared)
{
    return declared.slot_count ? (uint32_t)declared.first_slot + declared.slot_count : 1;
}

/* Pairs with table_require(). */
static inline uint32_t ready_values(const struct table_body *body)
{
    return load_acquire(&body->ready_values);
}

static inline bool optimizer_is_ready(const struct table_body *body)
{
    struct declared declared = declared_of(body);

    return declared.has_optimizer && ready_values(body) >= optimizer_values(declared);
}

static inline uint64_t table_step(const struct table_body *body)
{
    uint64_t step = load_relaxed(&body->step);

    return step || !declared_of(body).has_optimizer ? step : load_relaxed(&body->optimizer.updates);
}

/* The step of a call that gave this one. */
static inline uint64_t table_note_step(struct table_body *body, uint64_t step)
{
    uint64_t highest = load_relaxed(&body->step);

    while (highest < step && !atomic_compare_exchange_weak(&body->step, &highest, step))
        continue;
    return step ? step : table_step(body);
}
