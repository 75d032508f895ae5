/* The keys, rows and checks of the table benchmarks, for Shoal and its rival alike. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define TABLE_KEYS (4 << 20)
#define TABLE_BATCH 4096
#define ROW_FLOATS 16

enum popularity {
    UNIFORM,
    ZIPF, /* the nth key is drawn in proportion to 1/n */
};

#ifdef __cplusplus
extern "C" {
#endif

/* Each takes a batch. */
struct embeddings {
    void (*create)(void);
    void (*insert)(const int64_t *keys, const float *rows);
    void (*lookup)(const int64_t *keys, float *rows);
    uint64_t (*size)(void);
    void (*destroy)(void);
};

extern const struct embeddings libcuckoo_embeddings;

#ifdef __cplusplus
}
#else
#include "bench/bench.h"

/* TABLE_KEYS, or fewer under --quick. */
uint64_t embeddings_keys(void);

/* Creates the table and inserts the first `keys` keys. */
void embeddings_fill(const struct embeddings *table, uint64_t keys);

/* Draws more lookups than any cache holds. The match's variant is their popularity. */
void embeddings_draw(const struct worker *worker);
void embeddings_look_up(const struct embeddings *table, uint64_t batches);

/* Times embeddings_fill() alone. */
void embeddings_insert(const struct embeddings *table, struct worker *worker, uint64_t times);
#endif
