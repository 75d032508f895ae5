/* From a key to the number of its row. index.c has the protocol. */
#pragma once

#include "ipc/store/table/column.h"

#define BUCKET_SLOTS 12
#define ALL_SLOTS ((1U << BUCKET_SLOTS) - 1)

/* Rows are numbered from 1. */
#define NO_ROW 0U

enum entry_bits {
    ENTRY_LIVE = 1,
    ENTRY_STAGED = 2, /* the row's values are to be read from row 0 */
    ENTRY_CHANGE = 4, /* the rest of the word counts changes of state */
};

/* Whose a row is. */
struct entry {
    _Atomic uint64_t key; /* of a free row: see keyset.c */
    _Atomic uint32_t state;
    _Atomic uint32_t step; /* the low bits of the step at which it was last used */
};

struct bucket {
    _Atomic uint64_t low_tags; /* a byte for each slot; 0: empty */
    _Atomic uint32_t high_tags;
    _Atomic uint32_t next; /* a spill; they are numbered from 1 */
    _Atomic uint32_t rows[BUCKET_SLOTS];
};

_Static_assert(sizeof(struct bucket) == CACHE_LINE, "a probe reads one line");

struct index {
    struct column buckets;
    struct column entries;
    struct column spills;
    alignas(LINE_PAIR) _Atomic uint64_t shape; /* {moves:32, buckets:32} */
    alignas(LINE_PAIR) _Atomic uint32_t spill_count;
    _Atomic uint32_t free_spill;
};

/* A live row, and its state when it was found. */
struct found {
    uint32_t row;
    uint32_t state;
    struct entry *entry;
};

/* The top bits choose a partition, the next byte is the tag, and the low ones choose a bucket. */
HOT_INLINE uint64_t key_hash(int64_t key)
{
    return hash_mix((uint64_t)key);
}

HOT_INLINE uint64_t hash_tag(uint64_t hash)
{
    uint64_t tag = (uint8_t)(hash >> 32);

    return tag + !tag;
}

/* `buckets` is at least 1. */
HOT_INLINE uint32_t home_bucket(uint64_t hash, uint32_t buckets)
{
    uint32_t mask = (2U << top_bit(buckets)) - 1, number = (uint32_t)hash & mask;
    uint32_t unsplit = number & mask >> 1;

    /* A conditional move: a branch would go either way at random. */
    return __builtin_expect_with_probability(number < buckets, 1, 0.5) ? number : unsplit;
}

/* A bit for each slot that has this tag. The loads pair with set_tag(). */
HOT_INLINE uint32_t slots_tagged(const struct bucket *bucket, uint64_t tag)
{
    typedef uint64_t words __attribute__((vector_size(16)));
    typedef char bytes __attribute__((vector_size(16)));
    words tags = {load_acquire(&bucket->low_tags), load_acquire(&bucket->high_tags)};
    bytes equal = (bytes)((bytes)tags == (char)tag);

#if defined(__x86_64__)
    return (uint32_t)__builtin_ia32_pmovmskb128(equal) & ALL_SLOTS;
#else
    /* The product gathers the top bit of each byte in the top byte. */
    tags = ((words)equal & UINT64_C(0x8080808080808080)) * UINT64_C(0x0002040810204081) >> 56;
    return (uint32_t)(tags[0] | tags[1] << 8) & ALL_SLOTS;
#endif
}

#define for_each_slot(slot, slots)                                                              \
    for (uint32_t left_ = (slots), slot; left_ && ((slot) = (uint32_t)__builtin_ctz(left_), 1); \
         left_ &= left_ - 1)

HOT_INLINE uint32_t slots_used(const struct bucket *bucket)
{
    return slots_tagged(bucket, 0) ^ ALL_SLOTS;
}

HOT_INLINE struct entry *entry_at(uint8_t *data, const struct index *index, uint32_t row)
{
    return column_at_fixed(data, &index->entries, row, sizeof(struct entry));
}

HOT_INLINE struct bucket *bucket_at(uint8_t *data, const struct index *index, uint32_t number)
{
    return column_at_fixed(data, &index->buckets, number, sizeof(struct bucket));
}

HOT_INLINE struct bucket *spill_at(uint8_t *data, const struct index *index, uint32_t number)
{
    return number ? column_at_fixed(data, &index->spills, number - 1, sizeof(struct bucket)) : NULL;
}

/* Pairs with link_to(). */
HOT_INLINE struct bucket *next_of(uint8_t *data, const struct index *index,
                                  const struct bucket *bucket)
{
    return spill_at(data, index, load_acquire(&bucket->next));
}

/* Whether all that was read of the row since it was found is its key's. Pairs with keyset.c. */
HOT_INLINE bool found_holds(struct found found)
{
    fence_acquire();
    return load_relaxed(&found.entry->state) == found.state;
}

/* Whether the row seems to be the key's; found_holds() confirms it. Pairs with keyset_add(). */
HOT_INLINE bool entry_matches(struct found *found, int64_t key)
{
    found->state = load_acquire(&found->entry->state);
    return (found->state & ENTRY_LIVE) && load_relaxed(&found->entry->key) == (uint64_t)key;
}

void index_init(struct index *index);

/* Takes no lock. NO_ROW means that the key was absent at some moment of the call. */
struct found index_find(uint8_t *data, const struct index *index, int64_t key);

/* The rest is for the holder of the partition's lock. */

/* Makes sure that index_add() cannot fail, and splits a bucket if `keys` calls for it. */
int index_prepare(struct heap *heap, struct index *index, uint32_t keys, shoal_placement placement);
void index_add(uint8_t *data, struct index *index, int64_t key, uint32_t row);
void index_remove(uint8_t *data, struct index *index, int64_t key, uint32_t row);
void index_repair(uint8_t *data, struct index *index);
