/* What the parts of a table, and its checkpoints, share. */
#pragma once

#include "ipc/step/gate.h"
#include "ipc/store/table/layout.h"

struct distinct;

struct threads {
    shoal_parallel_for *run; /* NULL: the calling thread is to do it all */
    void *context;
};

struct shoal_table {
    struct object object;
    uint32_t value; /* 0, or the slot that this handle is for */
    _Atomic(struct distinct *) distinct;
    pthread_mutex_t mutex; /* over `threads` */
    struct threads threads;
};

extern const struct object_kind table_kind;

/* table.c */

/* The first step of each public call. With a pass, the call may change the table. */
int table_enter(const shoal_table *table, struct gate_pass *pass);

/* Checks a batch of `count` keys against `length` floats, in rows of the handle's. */
int table_check_batch(const shoal_table *table, const int64_t *keys, size_t count,
                      const float *rows, size_t length, int mismatch);

/* Options that would make another table like this one. The black list is the body's own. */
shoal_table_options table_options_like(struct table_body *body);

/* Gives a claimed object the body of an empty table with no optimizer, and does not publish it. */
int table_build(struct object *table, const shoal_table_options *options);

/* slots.c */

/* `name` is what the values depend on. The caller has seen to the defaults of dtype and shape. */
int format_make(const shoal_slot_options *options, shoal_initializer_kind otherwise,
                const char *name, struct format *format);

/* SHOAL_ERR_SHAPE or SHOAL_ERR_DTYPE unless they agree. `asker` is, say, "the caller". */
int format_match(const struct object *table, const struct format *format,
                 const shoal_slot_options *options, const char *asker);

/* Options that ask for exactly this. */
shoal_slot_options format_options(const struct format *format);

/* The number of the value with this slot name, or 0. */
uint32_t table_find_slot(const struct table_body *body, const char *name);

/* These two need a pass, unless the table is not yet published. */
int table_open_slot(const struct object *table, const char *name, const shoal_slot_options *options,
                    uint32_t *value);
int table_adopt_optimizer(const struct object *table, const shoal_optimizer *asked);

/* Makes sure that every partition has the first `values` values. */
int table_require(const struct object *table, uint32_t values);

/* edit.c */

/* A locked partition. */
struct edit {
    const struct object *table;
    struct keyset *keys;
    struct keyset *waiting;
    struct lock *lock;
    struct editor editor;
};

/* Repairs whatever a dead holder left. With a timeout of 0 it leaves no message. */
int edit_begin(const struct object *table, uint32_t partition, uint64_t timeout, struct edit *edit);
void edit_end(struct edit *edit);

/* The most keys that edit_each() takes. */
#define TABLE_BLOCK 1024

/*
 * A large batch may go to the caller's threads, a wave at a time. They deal with the rows that are
 * simply there, and leave the rest to the calling thread, which takes those in their order. Its
 * pass and its writer's seat cover them, since it waits for them.
 */
#define TABLE_WAVE ((size_t)16 * TABLE_BLOCK)

static inline struct threads table_threads(shoal_table *table, size_t count)
{
    struct threads threads = {0};

    if (count >= (size_t)2 * TABLE_BLOCK) {
        pthread_mutex_lock(&table->mutex);
        threads = table->threads;
        pthread_mutex_unlock(&table->mutex);
    }
    return threads;
}

typedef int key_action(struct edit *edit, size_t i, struct found found, void *context);

/*
 * Calls `act` for each keys[which[n]], with its partition locked and the key's row, if it has one.
 * Keys of one partition come in order. `which` may be NULL, for the first `count` keys.
 */
int edit_each(const struct object *table, const int64_t *keys, const uint16_t *which, size_t count,
              key_action *act, void *context);

/*
 * Adding a key: take a row, which gets the initial values but for those in the mask `given`; change
 * it if need be; and add it.
 */
int edit_take_row(struct edit *edit, int64_t key, uint32_t given, uint32_t *row);
struct found edit_add(struct edit *edit, uint32_t row, int64_t key, uint64_t step);

/* Forgets the key's count too. True if it had a row. */
bool edit_erase(struct edit *edit, int64_t key, struct found found);

/* The row of a key that waits for admission, which is added with a count of 0 if it has none. */
int edit_find_waiting(struct edit *edit, int64_t key, uint64_t step, struct found *found);

/* lookup.c */

/* shoal_table_lookup() for one who has entered. `options->step` has been through table_note_step().
 */
int table_lookup(shoal_table *table, const int64_t *keys, size_t count,
                 const shoal_lookup_options *options, float *rows);

/* Reads the options, and enters as they require. */
int lookup_begin(const shoal_table *table, const shoal_lookup_options *given,
                 shoal_lookup_options *options, struct gate_pass *pass);
void lookup_end(const shoal_lookup_options *options, const struct gate_pass *pass);

/* update.c */

/* One update by the optimizer, of keys that are distinct. */
int table_update(shoal_table *table, const int64_t *keys, const float *const *gradients,
                 size_t count, uint64_t step);

/* erase.c */

int eviction_check(const shoal_eviction *rule);

/* For one who has a pass. */
int table_evict(const struct object *table, const shoal_eviction *rule, uint64_t step,
                uint64_t *erased);
int table_clear(const struct object *table);

/* check.c */

/*
 * Whether a body that may be anything has room for what it says that it has. `waiting` gets the
 * partitions' waiting keys, or NULL without exact admission.
 */
bool table_is_sound(const struct object *table, uint32_t *partitions,
                    const struct keyset **waiting);
void table_audit(const struct object *table, struct checker *checker);
