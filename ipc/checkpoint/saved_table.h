/*
 * A table's record. Its keys are in no order and say nothing of partitions, so they can be restored
 * into any. saved_table.c writes it, and restored_table.c reads it.
 */
#pragma once

#include "ipc/checkpoint/saved_optimizer.h"
#include "ipc/store/table/table.h"

#define TRAITS_PART "traits"
#define SETTINGS_PART "settings"
#define BLOOM_PART "bloom"
#define BLACK_LIST_PART "black_list"
#define SLOT_PREFIX "slot."

/* These three are in the order of the file. */
struct table_traits {
    uint64_t partitions, spread, atomic, not_trainable;
    uint64_t admission, threshold, expected_keys, steps_to_live, step;
};

struct table_settings {
    double error_rate, l2_threshold, default_value;
};

struct initializer_numbers {
    double kind, fan, distribution, seed_high, seed_low, value, low, high, mean, stddev, scale;
};

/* The parts of the keys that have rows, and then of those that wait for admission. */
static const struct keyset_parts {
    const char *values, *keys, *steps, *erased;
} keyset_parts[] = {
    {"", "keys", "steps", "erased"},
    {"waiting.counts", "waiting.keys", "waiting.steps", "waiting.erased"},
};

struct part_name {
    char text[sizeof("initializer.") + SHOAL_MAX_SLOT_NAME];
};

/* `slot` is empty for the rows proper. */
struct part_name values_part(const char *slot);
struct part_name initializer_part(const char *slot);

int table_record_check(const struct source *source, const struct object *table);
int table_record_create(const struct source *source, shoal_domain *domain);
int table_record_overwrite(const struct source *source, const struct object *table);
