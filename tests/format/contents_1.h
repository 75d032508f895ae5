/*
 * What the checkpoints in 1/ hold. Shoal 1.0 wrote them, through make_1.c.
 *
 * NEVER REGENERATE THOSE FILES, and change no value here. Users have files like them: if test_1.c
 * fails, it is the library that is wrong. A new format gets a new folder.
 *
 *     base-ID    step 10 as it was first saved: the tables, in full
 *     step 11    a delta on that
 *     step 12    a delta on step 11, with everything else
 *     step 10    saved again, with the scope "dtype/bool"
 */
#pragma once

#include <stdio.h>
#include <string.h>

#include "shm/base/compiler.h"
#include "tests/support/support.h"

#define FIRST_STEP 10
#define SAVES 3
#define MOST_BYTES 48

static const shoal_metadata metadata[] = {
    {"model", "golden"}, {"", ""}, {"shoal.manifest", "\"{}\n%41#"}, {"\xff", "\xc3\xa9\x80"}};

static const struct plain {
    const char *name;
    shoal_variable_options options;
    size_t bytes;
} plains[] = {
    {"dtype/bool", {.dtype = SHOAL_BOOL, .ndim = 2, .shape = {2, 3}}, 6},
    {"dtype/i8", {.dtype = SHOAL_INT8, .ndim = 2, .shape = {2, 3}}, 6},
    {"dtype/i16", {.dtype = SHOAL_INT16, .ndim = 2, .shape = {2, 3}}, 12},
    {"dtype/i32", {.dtype = SHOAL_INT32, .ndim = 2, .shape = {2, 3}}, 24},
    {"dtype/i64", {.dtype = SHOAL_INT64, .ndim = 2, .shape = {2, 3}}, 48},
    {"dtype/u8", {.dtype = SHOAL_UINT8, .ndim = 2, .shape = {2, 3}}, 6},
    {"dtype/u16", {.dtype = SHOAL_UINT16, .ndim = 2, .shape = {2, 3}}, 12},
    {"dtype/u32", {.dtype = SHOAL_UINT32, .ndim = 2, .shape = {2, 3}}, 24},
    {"dtype/u64", {.dtype = SHOAL_UINT64, .ndim = 2, .shape = {2, 3}}, 48},
    {"dtype/f16", {.dtype = SHOAL_FLOAT16, .ndim = 2, .shape = {2, 3}}, 12},
    {"dtype/bf16", {.dtype = SHOAL_BFLOAT16, .ndim = 2, .shape = {2, 3}}, 12},
    {"dtype/f32", {.dtype = SHOAL_FLOAT32, .ndim = 2, .shape = {2, 3}}, 24},
    {"dtype/f64", {.dtype = SHOAL_FLOAT64, .ndim = 2, .shape = {2, 3}}, 48},
    {"dtype/e4m3", {.dtype = SHOAL_FLOAT8_E4M3FN, .ndim = 2, .shape = {2, 3}}, 6},
    {"dtype/e5m2", {.dtype = SHOAL_FLOAT8_E5M2, .ndim = 2, .shape = {2, 3}}, 6},
    {"scalar", {.dtype = SHOAL_INT32, .ndim = SHOAL_SCALAR, .not_trainable = true}, 4},
    {"empty", {.dtype = SHOAL_INT32, .ndim = 2, .shape = {0, 3}}, 0},
    {"deep", {.dtype = SHOAL_UINT8, .ndim = 8, .shape = {1, 2, 1, 3, 1, 2, 1, 2}}, 24},
    {"shards/rows",
     {.dtype = SHOAL_INT16,
      .ndim = 2,
      .shape = {7, 3},
      .partitioner = {SHOAL_PARTITION_FIXED, .shards = 3}},
     42},
    {"shards/mod",
     {.dtype = SHOAL_INT16,
      .ndim = 2,
      .shape = {7, 3},
      .partitioner = {SHOAL_PARTITION_FIXED, .shards = 4, .by_mod = true}},
     42},
    {"shards/columns",
     {.dtype = SHOAL_INT16,
      .ndim = 2,
      .shape = {7, 3},
      .partitioner = {SHOAL_PARTITION_FIXED, .axis = 1, .shards = 2, .same_node = true}},
     42},
    {"__metadata__", {.dtype = SHOAL_UINT8, .ndim = 1, .shape = {3}}, 3},
    {"scalar#traits", {.dtype = SHOAL_UINT8, .ndim = 1, .shape = {3}}, 3},
    {"100%41 \"\\\n", {.dtype = SHOAL_UINT8, .ndim = 1, .shape = {3}}, 3},
    {"../\xe6\x9d\x83\xe9\x87\x8d", {.dtype = SHOAL_UINT8, .ndim = 1, .shape = {3}}, 3},
    {"\xc3\xa9\xff", {.dtype = SHOAL_UINT8, .ndim = 1, .shape = {3}}, 3},
};

static inline void plain_bytes(size_t number, uint8_t bytes[MOST_BYTES])
{
    for (size_t i = 0; i < MOST_BYTES; i++)
        bytes[i] = (uint8_t)(number ? 37 * number + 11 * i : i % 2);
}

/* Variables of 2 x 3 floats, named after their kind. The nth has had n + 1 updates. */
static const struct trained {
    shoal_optimizer optimizer;
    const char *name, *slots[3];
} traineds[] = {
    {{SHOAL_SGD, .atomic = true, .learning_rate = SHOAL_ZERO}, "sgd", {NULL}},
    {{SHOAL_MOMENTUM, .nesterov = true, .learning_rate = 0.02, .momentum = 0.8},
     "momentum",
     {"momentum"}},
    {{SHOAL_ADAGRAD, .learning_rate = 0.03, .initial_accumulator = 0.2, .epsilon = 1e-7},
     "adagrad",
     {"accumulator"}},
    {{SHOAL_ADAGRAD_DECAY, .learning_rate = 0.04, .initial_accumulator = 0.3, .decay_rate = 0.7,
      .decay_steps = 123},
     "adagrad_decay",
     {"accumulator", "decays"}},
    {{SHOAL_ADAM, .learning_rate = 0.05, .beta1 = 0.6, .beta2 = 0.95, .epsilon = 1e-6},
     "adam",
     {"m", "v"}},
    {{SHOAL_ADAM_ASYNC, .rmsprop = true, .learning_rate = 0.06, .beta1 = 0.5, .beta2 = 0.9,
      .epsilon = 1e-5},
     "adam_async",
     {"m", "v"}},
    {{SHOAL_ADAMW, .learning_rate = 0.07, .beta1 = 0.4, .beta2 = 0.85, .epsilon = 1e-4,
      .weight_decay = 0.125},
     "adamw",
     {"m", "v"}},
    {{SHOAL_FTRL, .learning_rate = 0.08, .initial_accumulator = 0.4, .learning_rate_power = -0.25,
      .l1 = 0.001, .l2 = 0.002},
     "ftrl",
     {"accumulator", "linear"}},
    {{SHOAL_GROUP_FTRL, .learning_rate = 0.09, .initial_accumulator = 0.5,
      .learning_rate_power = -0.5, .l1 = 0.003, .l2 = 0.004},
     "group_ftrl",
     {"accumulator", "linear"}},
};

#define ELEMENTS 6

/* Exact in every type of row. Plane 0 is the weights, and the slots follow. */
static inline void values_of(size_t object, size_t plane, size_t version, float values[ELEMENTS])
{
    for (size_t i = 0; i < ELEMENTS; i++)
        values[i] = (float)((19 * object + 53 * plane + 7 * version + i) % 251) / 4;
}

static const int64_t black_list[] = {9, -9, 1000};

/* Each table with an optimizer has had one update, in step 1. */
static const struct table {
    const char *name;
    shoal_table_options options;
    size_t width;
    const char *slots[4];
} tables[] = {
    {"table/all",
     {.dtype = SHOAL_FLOAT32,
      .ndim = 2,
      .shape = {2, 3},
      .optimizer = {SHOAL_ADAM, .learning_rate = 0.05, .beta1 = 0.6, .beta2 = 0.9, .epsilon = 1e-6},
      .initializer = {SHOAL_INIT_NORMAL, .seed = 0xfedcba9876543211, .mean = 2, .stddev = 0.5}},
     6,
     {"m", "v", "own#%"}},
    {"table/exact",
     {.dtype = SHOAL_FLOAT16,
      .ndim = 1,
      .shape = {4},
      .partitioner = {SHOAL_PARTITION_FIXED, .shards = 3},
      .initializer = {SHOAL_INIT_UNIFORM, .seed = 2, .low = -3, .high = 5},
      .admission = {SHOAL_ADMIT_EXACT, .threshold = 5},
      .eviction = {.steps_to_live = 10},
      .default_value = -7},
     4,
     {NULL}},
    {"table/bloom8",
     {.dtype = SHOAL_BFLOAT16,
      .ndim = 1,
      .shape = {3},
      .atomic = true,
      .optimizer = {SHOAL_ADAGRAD, .atomic = true, .learning_rate = 0.5,
                    .initial_accumulator = 0.25},
      .admission = {SHOAL_ADMIT_BLOOM, 4, 30, .error_rate = 0.02},
      .eviction = {.l2_threshold = 0.75}},
     3,
     {"accumulator"}},
    {"table/bloom16",
     {.dtype = SHOAL_FLOAT32,
      .ndim = 1,
      .shape = {2},
      .initializer = {SHOAL_INIT_VARIANCE_SCALING, SHOAL_FAN_OUT, SHOAL_INIT_UNIFORM, .scale = 3},
      .admission = {SHOAL_ADMIT_BLOOM, 300, 10, .error_rate = 0.01}},
     2,
     {NULL}},
    {"table/bloom32",
     {.dtype = SHOAL_FLOAT32,
      .ndim = 1,
      .shape = {2},
      .initializer = {.kind = SHOAL_INIT_GLOROT_NORMAL},
      .admission = {SHOAL_ADMIT_BLOOM, 70000, 10, .error_rate = 0.125}},
     2,
     {NULL}},
    {"table/unlisted",
     {.dtype = SHOAL_FLOAT32,
      .ndim = SHOAL_SCALAR,
      .not_trainable = true,
      .initializer = {SHOAL_INIT_CONSTANT, .value = 1.5},
      .admission = {SHOAL_ADMIT_UNLISTED, .black_list = black_list, .black_list_count = 3}},
     1,
     {NULL}},
    {"table/none",
     {.dtype = SHOAL_FLOAT32,
      .ndim = 1,
      .shape = {1},
      .admission = {.kind = SHOAL_ADMIT_NONE},
      .default_value = 0.5F},
     1,
     {NULL}},
};

static const int64_t keys[] = {INT64_MIN, -1, 0, 1, INT64_C(1) << 40, INT64_MAX, 77};

#define KEYS ARRAY_SIZE(keys)
#define GONE (-1)

/* At each save, the one before which each key was last written. */
static const int written[SAVES][KEYS] = {
    {0, 0, 0, 0, 0, 0, GONE},
    {0, GONE, GONE, 1, 0, 0, 1},
    {2, GONE, 2, 1, GONE, 0, 1},
};

/* Of a row, and also the step in which it was last used. */
static inline size_t version_of(int save, size_t key)
{
    return 2 + KEYS * (size_t)save + key;
}

/* From step 11 on, these lack one lookup and two of being admitted. */
#define NEARLY_IN 500
#define FURTHER_OFF 501

/* Not in any table. The tensor "drawn" has the first row that each gave it in Shoal 1.0. */
#define DRAWN_KEY 600

/*
 * Of the first five items of these, the third is leased and the fifth released; the others are
 * acknowledged. The tensor "orders" has their first ORDERED items, as Shoal 1.0 shuffled them.
 */
static const struct queue {
    const char *name;
    shoal_workqueue_options options;
} queues[] = {
    {"work/many",
     {.count = 40, .num_epochs = 2, .seed = UINT64_MAX - 1, .shuffle = true, .max_leases = 50}},
    {"work/endless",
     {.count = 7, .num_epochs = SHOAL_ENDLESS, .seed = 3, .shuffle = true, .window = 20}},
};

#define ORDERED 80

/*
 * Its items are two slices of "a\0b", "" and two slices of "c". The second is set aside, and the
 * fourth has been released once. "x", "y\0y" and "zz" were appended: the first is acknowledged and
 * the second leased. It is sealed.
 */
static const shoal_workqueue_options files_options = {
    .size = sizeof(files_options),
    .count = 3,
    .works = (const char *const[]){"a\0b", "", "c"},
    .work_sizes = (const size_t[]){3, 0, 1},
    .prefix = "in/",
    .num_slices = 2,
    .record_counts = (const uint64_t[]){10, SHOAL_UNKNOWN_RECORDS, 4},
    .max_attempts = 3,
    .appendable = true,
    .append_capacity = 8,
    .append_size = 24,
};

static const uint8_t odd_tensor[] = {1, 2, 3, 254, 255};
