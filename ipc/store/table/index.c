/*
 * The index of one partition: linear hashing, so that it grows by one bucket at a time, in place,
 * and never has an old copy for readers to be waited out of.
 *
 * Layout: a bucket has twelve slots, each a tag and the number of a row, and heads a chain of
 * spills when it overflows. Keys are not in the index but in the rows' entries, which decide: a
 * slot is a hint, and one that is stale or repeated misleads nobody.
 *
 * Invariant, after every single store: each live row has a slot in the chain of its home bucket. So
 * a reader never waits for a writer that is stopped. A row changes slots by gaining the new one
 * first; then `shape` changes, and only then does it lose the old. A reader that finds nothing
 * looks again if `shape` has changed. A spill is likewise unlinked before, and reused after, such a
 * change.
 *
 * A split fills the new bucket and commits by raising the count in `shape`. A death leaves slots
 * that are stale or repeated, and spills that are in no chain and not free; index_repair() clears
 * both away.
 */
#include "ipc/store/table/index.h"

/* Keys for each bucket. One that is next to be split has up to twice as many. */
#define LOAD 6
#define ONE_MOVE (UINT64_C(1) << 32)

void index_init(struct index *index)
{
    column_init(&index->buckets, sizeof(struct bucket));
    column_init(&index->entries, sizeof(struct entry));
    column_init(&index->spills, sizeof(struct bucket));
}

static uint32_t bucket_count(const struct index *index)
{
    return (uint32_t)load_relaxed(&index->shape);
}

typedef struct bucket *bucket_link;

#define for_each_link(link, data, index, head) \
    for (bucket_link link = (head); link; (link) = next_of(data, index, link))

static struct bucket *home_of(uint8_t *data, const struct index *index, int64_t key)
{
    return bucket_at(data, index, home_bucket(key_hash(key), bucket_count(index)));
}

static bool search(uint8_t *data, const struct index *index, const struct bucket *bucket,
                   int64_t key, struct found *found)
{
    for_each_slot(slot, slots_tagged(bucket, hash_tag(key_hash(key))))
    {
        found->row = load_acquire(&bucket->rows[slot]); /* pairs with fill_slot() */
        found->entry = entry_at(data, index, found->row);
        while (entry_matches(found, key))
            if (found_holds(*found))
                return true;
    }
    return false;
}

struct found index_find(uint8_t *data, const struct index *index, int64_t key)
{
    /* These pair with reshape(). */
    for (uint64_t shape; (uint32_t)(shape = load_acquire(&index->shape));) {
        struct bucket *link = bucket_at(data, index, home_bucket(key_hash(key), (uint32_t)shape));
        struct found found;

        do {
            if (search(data, index, link, key, &found))
                return found;
            link = next_of(data, index, link);
        } while (link && load_acquire(&index->shape) == shape);
        if (load_acquire(&index->shape) == shape)
            break;
    }
    return (struct found){NO_ROW, 0, NULL};
}

/* Every later store to a bucket is a release, so whoever sees one of them sees this. */
static void reshape(struct index *index, uint64_t change)
{
    store_release(&index->shape, load_relaxed(&index->shape) + change);
}

static void link_to(struct bucket *bucket, uint32_t spill)
{
    store_release(&bucket->next, spill);
}

static uint64_t tag_of(const struct bucket *bucket, uint32_t slot)
{
    return (uint8_t)(slot < 8 ? load_relaxed(&bucket->low_tags) >> 8 * slot
                              : load_relaxed(&bucket->high_tags) >> 8 * (slot - 8));
}

static void set_tag(struct bucket *bucket, uint32_t slot, uint64_t tag)
{
    uint64_t change = (tag ^ tag_of(bucket, slot)) << 8 * (slot % 8);

    if (slot < 8)
        store_release(&bucket->low_tags, load_relaxed(&bucket->low_tags) ^ change);
    else
        store_release(&bucket->high_tags, load_relaxed(&bucket->high_tags) ^ (uint32_t)change);
}

static bool fill_slot(struct bucket *bucket, uint64_t tag, uint32_t row)
{
    uint32_t empty = slots_tagged(bucket, 0), slot;

    if (!empty)
        return false;
    slot = (uint32_t)__builtin_ctz(empty);
    store_release(&bucket->rows[slot], row);
    set_tag(bucket, slot, tag);
    return true;
}

static void clear_bucket(struct bucket *bucket)
{
    store_release(&bucket->low_tags, 0);
    store_release(&bucket->high_tags, 0);
    link_to(bucket, 0);
}

static uint32_t take_spill(uint8_t *data, struct index *index)
{
    uint32_t spill = load_relaxed(&index->free_spill), count = load_relaxed(&index->spill_count);

    if (spill)
        store_relaxed(&index->free_spill, load_relaxed(&spill_at(data, index, spill)->next));
    else
        spill = ++count;
    clear_bucket(spill_at(data, index, spill));
    store_release(&index->spill_count, count); /* a repair reads every spill that is counted */
    return spill;
}

static void free_spill(uint8_t *data, struct index *index, uint32_t spill)
{
    link_to(spill_at(data, index, spill), load_relaxed(&index->free_spill));
    store_relaxed(&index->free_spill, spill);
}

static void add_to_chain(uint8_t *data, struct index *index, struct bucket *link, uint64_t tag,
                         uint32_t row)
{
    for (; !fill_slot(link, tag, row); link = next_of(data, index, link))
        if (!load_relaxed(&link->next))
            link_to(link, take_spill(data, index));
}

void index_add(uint8_t *data, struct index *index, int64_t key, uint32_t row)
{
    add_to_chain(data, index, home_of(data, index, key), hash_tag(key_hash(key)), row);
}

/* Moves what it can from the end of a chain to empty slots nearer its head. */
static void shorten(uint8_t *data, struct index *index, struct bucket *head)
{
    while (load_relaxed(&head->next)) {
        struct bucket *before = head, *last = next_of(data, index, head), *link = head;
        uint32_t spill;

        for (; load_relaxed(&last->next); last = next_of(data, index, last))
            before = last;
        for_each_slot(slot, slots_used(last))
        {
            while (link != last &&
                   !fill_slot(link, tag_of(last, slot), load_relaxed(&last->rows[slot])))
                link = next_of(data, index, link);
            if (link == last)
                return;
            reshape(index, ONE_MOVE);
            set_tag(last, slot, 0);
        }
        spill = load_relaxed(&before->next);
        link_to(before, 0);
        reshape(index, ONE_MOVE);
        free_spill(data, index, spill);
    }
}

void index_remove(uint8_t *data, struct index *index, int64_t key, uint32_t row)
{
    struct bucket *head = home_of(data, index, key);

    for_each_link(link, data, index, head) for_each_slot(
        slot, slots_tagged(link, hash_tag(key_hash(key)))) if (load_relaxed(&link->rows[slot]) ==
                                                               row) set_tag(link, slot, 0);
    shorten(data, index, head);
}

static struct entry *entry_in(uint8_t *data, const struct index *index, const struct bucket *bucket,
                              uint32_t slot)
{
    return entry_at(data, index, load_relaxed(&bucket->rows[slot]));
}

static bool belongs_in(const struct entry *entry, uint32_t number, uint32_t buckets)
{
    return (load_relaxed(&entry->state) & ENTRY_LIVE) &&
           home_bucket(key_hash((int64_t)load_relaxed(&entry->key)), buckets) == number;
}

static void drop_strangers(uint8_t *data, struct index *index, uint32_t number)
{
    for_each_link(link, data, index, bucket_at(data, index, number))
        for_each_slot(slot, slots_used(link)) if (!belongs_in(entry_in(data, index, link, slot),
                                                              number, bucket_count(index)))
            set_tag(link, slot, 0);
}

/* The bucket that gives up keys when bucket `fresh` is added. */
static uint32_t parent_of(uint32_t fresh)
{
    return fresh - (1U << top_bit(fresh));
}

static int reserve_spills(struct heap *heap, struct index *index, uint32_t more,
                          shoal_placement placement)
{
    return column_reserve(heap, &index->spills, (uint64_t)load_relaxed(&index->spill_count) + more,
                          placement);
}

static int split(struct heap *heap, struct index *index, uint32_t fresh, shoal_placement placement)
{
    uint8_t *data = heap->data;
    struct bucket *from = bucket_at(data, index, parent_of(fresh)), *to;
    uint32_t links = 0;
    int rc;

    for_each_link(link, data, index, from) links++;
    if ((rc = reserve_spills(heap, index, links, placement)))
        return rc;
    clear_bucket(to = bucket_at(data, index, fresh));
    for_each_link(link, data, index, from) for_each_slot(
        slot, slots_used(link)) if (belongs_in(entry_in(data, index, link, slot), fresh, fresh + 1))
        add_to_chain(data, index, to, tag_of(link, slot), load_relaxed(&link->rows[slot]));
    reshape(index, 1);
    drop_strangers(data, index, parent_of(fresh));
    shorten(data, index, from);

    /* The next split is a few inserts away, and needs these keys. */
    from = bucket_at(data, index, parent_of(fresh + 1));
    for_each_slot(slot, slots_used(from)) __builtin_prefetch(entry_in(data, index, from, slot));
    return 0;
}

int index_prepare(struct heap *heap, struct index *index, uint32_t keys, shoal_placement placement)
{
    uint32_t buckets = bucket_count(index);
    int rc;

    if (keys > (uint64_t)buckets * LOAD) {
        if ((rc = column_reserve(heap, &index->buckets, buckets + UINT64_C(1), placement)) ||
            (buckets && (rc = split(heap, index, buckets, placement))))
            return rc;
        if (!buckets) {
            clear_bucket(bucket_at(heap->data, index, 0));
            reshape(index, 1);
        }
    }
    return reserve_spills(heap, index, 1, placement);
}

/* Whether a link before `last` has a slot for the row. */
static bool listed_before(uint8_t *data, const struct index *index, struct bucket *link,
                          const struct bucket *last, uint32_t row)
{
    for (; link != last; link = next_of(data, index, link))
        for_each_slot(slot,
                      slots_used(link)) if (load_relaxed(&link->rows[slot]) == row) return true;
    return false;
}

/* Once every chain has been shortened, a spill in use is in the chain of any key that it lists. */
static bool spill_is_linked(uint8_t *data, const struct index *index, const struct bucket *spill)
{
    uint32_t used = slots_used(spill);
    uint64_t key;

    if (!used)
        return false;
    key = load_relaxed(&entry_in(data, index, spill, (uint32_t)__builtin_ctz(used))->key);
    for_each_link(link, data, index,
                  home_of(data, index, (int64_t)key)) if (link == spill) return true;
    return false;
}

void index_repair(uint8_t *data, struct index *index)
{
    /* For a move that the dead had begun. */
    reshape(index, ONE_MOVE);
    for (uint32_t number = 0; number < bucket_count(index); number++) {
        struct bucket *head = bucket_at(data, index, number);

        drop_strangers(data, index, number);
        for_each_link(link, data, index, next_of(data, index, head)) for_each_slot(
            slot, slots_used(link)) if (listed_before(data, index, head, link,
                                                      load_relaxed(&link->rows[slot])))
            set_tag(link, slot, 0);
        shorten(data, index, head);
    }
    store_relaxed(&index->free_spill, 0);
    for (uint32_t spill = load_relaxed(&index->spill_count); spill; spill--)
        if (!spill_is_linked(data, index, spill_at(data, index, spill)))
            free_spill(data, index, spill);
}
