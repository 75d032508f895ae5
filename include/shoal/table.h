/*
 * Hash tables from any int64 key to a row of floats, for embeddings. A table starts empty, and
 * grows while every process of the domain reads and updates it.
 *
 * Finding a key takes no lock, waits for nobody, and never gives another key's row. Adding and
 * erasing keys lock one partition at a time, and wait for a stopped peer at most for the domain's
 * timeout. Updates race, as in Hogwild, unless the table is atomic.
 *
 * Calls take batches, and rows pass as float32 whatever the table stores. `length` counts those
 * floats. A call that fails or is killed half way has dealt with some of its keys, and leaves the
 * table whole. Once a table is deleted its calls give SHOAL_ERR_NOT_FOUND.
 */
#ifndef SHOAL_TABLE_H
#define SHOAL_TABLE_H

#include <shoal/store.h>

#define SHOAL_MAX_ROW 8192 /* elements */
#define SHOAL_MAX_SLOTS 8  /* the optimizer's included */
#define SHOAL_MAX_SLOT_NAME 31
#define SHOAL_MAX_BATCH_KEYS (1U << 30) /* keys in one call */

typedef struct shoal_table shoal_table;

/* Which absent keys a lookup adds. The others read as the default value, and are not updated. */
typedef enum shoal_admission_kind {
    SHOAL_ADMIT_ALL = 0,
    SHOAL_ADMIT_EXACT,    /* on the lookup that brings the key's count to `threshold` */
    SHOAL_ADMIT_BLOOM,    /* the same in fixed memory, and now and then too early */
    SHOAL_ADMIT_UNLISTED, /* all but those in `black_list` */
    SHOAL_ADMIT_NONE,
} shoal_admission_kind;

typedef struct shoal_admission {
    shoal_admission_kind kind;
    uint64_t threshold;     /* below 2^32 */
    uint64_t expected_keys; /* that a Bloom filter will see; 2^20 */
    double error_rate;      /* its share of early admissions by then; 0.01 */
    const int64_t *black_list;
    uint64_t black_list_count;
    uint64_t reserved[4];
} shoal_admission;

/* Which keys shoal_table_evict() erases. At most one is set. */
typedef struct shoal_eviction {
    uint64_t steps_to_live; /* those last used more than this many steps ago; below 2^31 */
    double l2_threshold;    /* those with 0.5 * sum(w^2) below this */
    uint64_t reserved[2];
} shoal_eviction;

/*
 *     SHOAL_OPTIONS(table, .ndim = 1, .shape = {16}, .optimizer = {.kind = SHOAL_ADAGRAD})
 */
typedef struct shoal_table_options {
    size_t size;
    shoal_open_mode mode;
    const shoal_scope *scope;

    /* When joining, each of these matches anything if it is left out. */
    shoal_dtype dtype; /* float32, float16 or bfloat16 */
    int ndim;          /* of one row; a shape is needed to create the table */
    int64_t shape[SHOAL_MAX_DIMS];
    /* Each partition has a lock and a NUMA node. With no partitioner there are 16, all `placement`.
     */
    shoal_partitioner partitioner;
    shoal_optimizer optimizer; /* a table that has none gets this one */
    /*
     * Each update of a row, slots included, happens wholly or not at all, for other writers, for
     * readers and under a kill. It takes the partition's lock. An atomic optimizer implies it.
     */
    bool atomic;

    /* The rest counts only for the process that creates the table. */
    shoal_initializer initializer;
    shoal_admission admission;
    shoal_eviction eviction;
    float default_value;
    shoal_placement placement;
    bool not_saved;
    bool not_trainable;
} shoal_table_options;

/* Joining fails as for a variable: SHOAL_ERR_KIND, SHAPE, DTYPE or MISMATCH. */
SHOAL_API int shoal_table_open(shoal_domain *domain, const char *name,
                               const shoal_table_options *options, shoal_table **table);
SHOAL_API void shoal_table_close(shoal_table *table);

/* Opens the table PARENT/NAME, which is created with its parent's options and none of its keys. */
SHOAL_API int shoal_table_child(shoal_table *parent, const char *name, shoal_open_mode mode,
                                shoal_table **child);

typedef struct shoal_slot_options {
    size_t size;
    shoal_open_mode mode; /* with SHOAL_CREATE, a name that is taken gets _1, _2... appended */
    shoal_dtype dtype;    /* float32 */
    int ndim;             /* left out, the shape is that of the table's rows */
    int64_t shape[SHOAL_MAX_DIMS];
    shoal_initializer initializer; /* zeros */
} shoal_slot_options;

/*
 * A slot is one more row for each of the table's keys; the optimizer keeps its state in some. The
 * result is another handle, to be closed, whose lookups, scatters and snapshots work on the slot.
 */
SHOAL_API int shoal_table_slot(shoal_table *table, const char *name,
                               const shoal_slot_options *options, shoal_table **slot);

typedef struct shoal_table_info {
    size_t size; /* set by the caller */
    char name[SHOAL_MAX_NAME + 1];
    char slot[SHOAL_MAX_SLOT_NAME + 1]; /* empty unless the handle is a slot's */
    shoal_dtype dtype;
    int ndim;
    int64_t shape[SHOAL_MAX_DIMS];
    uint64_t width; /* elements of a row */
    uint64_t keys;
    uint64_t waiting_keys; /* counted by exact admission, and not yet admitted */
    uint64_t bytes;        /* of the domain's memory */
    uint64_t step;         /* the highest that any call gave; if none has, `updates` */
    uint64_t updates;      /* by the optimizer */
    int partitions;
    int slot_count;
    char slots[SHOAL_MAX_SLOTS][SHOAL_MAX_SLOT_NAME + 1];
    shoal_optimizer optimizer; /* with its defaults filled in, and its present learning rate */
    shoal_admission admission; /* without the black list's keys */
    shoal_eviction eviction;
    uint64_t bloom_hashes;
    uint64_t bloom_counters;
    float default_value;
    bool atomic;
    bool trainable;
    bool saved;
} shoal_table_info;

SHOAL_API int shoal_table_describe(shoal_table *table, shoal_table_info *info);

/* Visits the tables beneath the scope of this name, or all if it is NULL, in no order. */
SHOAL_API int shoal_table_list(shoal_domain *domain, const char *scope,
                               void (*visit)(const shoal_table_info *info, void *context),
                               void *context);

typedef struct shoal_lookup_options {
    size_t size;
    bool read_only;         /* adds no key, counts nothing, and is no use of a key for eviction */
    const uint32_t *counts; /* for admission, one for each key; 1 each */
    uint64_t step;          /* the job's step, from 1, for eviction; with 0, the table's */
} shoal_lookup_options;

/* Adds the absent keys that are admitted. Their first rows depend only on the seed, name and key.
 */
SHOAL_API int shoal_table_lookup(shoal_table *table, const int64_t *keys, size_t count,
                                 const shoal_lookup_options *options, size_t length, float *rows);

SHOAL_API int shoal_table_contains(shoal_table *table, const int64_t *keys, size_t count,
                                   bool *present);

typedef enum shoal_scatter {
    SHOAL_SCATTER_SET = 0,
    SHOAL_SCATTER_ADD,
    SHOAL_SCATTER_SUBTRACT,
    SHOAL_SCATTER_MULTIPLY,
    SHOAL_SCATTER_DIVIDE,
} shoal_scatter;

/* Adds absent keys without asking admission. A repeated key gets each of its rows in turn. */
SHOAL_API int shoal_table_scatter(shoal_table *table, shoal_scatter operation, const int64_t *keys,
                                  size_t count, const float *rows, size_t length);

/*
 * One update by the table's optimizer. Gradients of the same key are summed first. An absent key is
 * added if a lookup would add it without counting, and is otherwise passed over. `step` is the
 * job's step, from 1; with 0 it is the number of this update.
 */
SHOAL_API int shoal_table_apply(shoal_table *table, const int64_t *keys, size_t count,
                                const float *gradients, size_t length, uint64_t step);

/* For every process, from its next update on. Here 0 means zero. */
SHOAL_API int shoal_table_set_learning_rate(shoal_table *table, double learning_rate);

/*
 * Calls `work` with `job` on any threads, for disjoint ranges that together make [0, count), and
 * waits for them all. `work` takes no lock, and cannot fail. A save waits for the loop, so the loop
 * must not wait for a thread that is in another of Shoal's calls: it can do the work itself.
 */
typedef void shoal_parallel_for(size_t count, void (*work)(size_t begin, size_t end, void *job),
                                void *job, void *context);

/*
 * Has this handle's large lookups and updates share their keys among threads of the caller's, with
 * the same results; NULL ends that. The loop is given `context`. Calls that are under way keep the
 * loop that they began with.
 */
SHOAL_API int shoal_table_set_threads(shoal_table *table, shoal_parallel_for *parallel_for,
                                      void *context);

/* How a bag's rows w, with weights a, become one. An empty bag gives zeros. */
typedef enum shoal_combiner {
    SHOAL_POOL_MEAN = 0, /* sum(a w) / sum(a) */
    SHOAL_POOL_SUM,
    SHOAL_POOL_SQRTN, /* sum(a w) / sqrt(sum(a^2)) */
    SHOAL_POOL_TILE,  /* each a w side by side, then zeros up to `tiles` rows */
} shoal_combiner;

typedef struct shoal_bags {
    size_t size;
    const int64_t *keys;
    size_t key_count;
    const int64_t *offsets; /* where each bag starts in `keys`; they ascend from 0 */
    size_t count;
    const float *weights; /* one for each key; 1 each */
    shoal_combiner combiner;
    size_t tiles;
} shoal_bags;

/* A lookup that gives one row for each bag, and the update from the gradients of those rows. */
SHOAL_API int shoal_table_pool(shoal_table *table, const shoal_bags *bags,
                               const shoal_lookup_options *options, size_t length, float *rows);
SHOAL_API int shoal_table_apply_pooled(shoal_table *table, const shoal_bags *bags,
                                       const float *gradients, size_t length, uint64_t step);

/*
 * Gives up to `room` keys and, unless `rows` is NULL, their rows, in no order. Start with a cursor
 * of 0, and go on until SHOAL_END. It takes no lock: a key that is there throughout comes once.
 */
SHOAL_API int shoal_table_snapshot(shoal_table *table, uint64_t *cursor, size_t room, int64_t *keys,
                                   float *rows, size_t *count);

/*
 * A key that is erased and comes back starts anew, in its slots too. Its row is reused; the table's
 * memory returns to the domain only when the table is deleted. `erased` may be NULL.
 */
SHOAL_API int shoal_table_erase(shoal_table *table, const int64_t *keys, size_t count,
                                uint64_t *erased);

/*
 * Erases by `rule`, or by the table's own if that is NULL. Only a table that was created with
 * steps_to_live records when keys are used. With a `step` of 0, it is the table's.
 */
SHOAL_API int shoal_table_evict(shoal_table *table, const shoal_eviction *rule, uint64_t step,
                                uint64_t *erased);

/* Erases every key, and forgets what admission has counted. */
SHOAL_API int shoal_table_clear(shoal_table *table);

#endif
