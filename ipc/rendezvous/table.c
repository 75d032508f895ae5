#include "ipc/rendezvous/table.h"

#include <string.h>

/* With every channel listed, about one new key in 10^8 finds its bucket full, and empties a way. */
#define BUCKETS_PER_CHANNEL 8
#define WAYS 6

/*
 * A sender goes round all the channels, so that keys which come back keep theirs. But where keys
 * serve once, that only drags the whole table through the cache. So on finding such a channel it
 * stays for a while within a small group.
 */
#define GROUP 16
#define STAYS 512

/* A bucket as it was at one moment, if its version is the same afterwards. */
union listing {
    uint64_t words[2];
    struct {
        uint32_t version;
        uint16_t ways[WAYS];
    };
};

static uint64_t bucket_count(struct table_geometry geometry)
{
    return next_power_of_two((uint64_t)geometry.channels * BUCKETS_PER_CHANNEL);
}

static uint64_t stride_of(struct table_geometry geometry)
{
    uint64_t cells = next_power_of_two(geometry.depth);

    return align_up(sizeof(struct channel) + cells * sizeof(struct cell), CACHE_LINE);
}

uint64_t table_size(struct table_geometry geometry)
{
    return sizeof(struct table_header) + bucket_count(geometry) * sizeof(struct bucket) +
           geometry.channels * stride_of(geometry);
}

bool table_view(const struct object *object, struct table *table)
{
    table->header = object->body;
    table->geometry = table->header->geometry;
    if (!table->geometry.channels || table->geometry.channels > SHOAL_MAX_CHANNELS ||
        !table->geometry.depth || table_size(table->geometry) > object->size)
        return false;
    table->buckets = (struct bucket *)(table->header + 1);
    table->bucket_mask = bucket_count(table->geometry) - 1;
    table->channels = (uint8_t *)(table->buckets + table->bucket_mask + 1);
    table->stride = stride_of(table->geometry);
    table->cell_mask = next_power_of_two(table->geometry.depth) - 1;
    return true;
}

static struct channel *channel_at(const struct table *table, uint32_t index)
{
    return (struct channel *)(table->channels + index * table->stride);
}

static uint16_t way_of(const struct table *table, const struct channel *channel)
{
    return (uint16_t)((uint64_t)((const uint8_t *)channel - table->channels) / table->stride + 1);
}

static struct cells cells_of(const struct table *table, struct channel *channel)
{
    return (struct cells){channel->cells, table->cell_mask, &channel->tail_hint,
                          &channel->head_hint};
}

static size_t words_in(uint64_t size)
{
    return (size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
}

void key_make(const struct table *table, const void *bytes, size_t size, struct key *key)
{
    key->size = size;
    if (size) {
        key->words[words_in(size) - 1] = 0;
        memcpy(key->words, bytes, size);
    }
    key->hash = hash_bytes(key->words, size, table->geometry.seed);
}

bool key_equal(const struct key *one, const struct key *other)
{
    return one->hash == other->hash && one->size == other->size &&
           !memcmp(one->words, other->words, one->size);
}

static struct bucket *bucket_of(const struct table *table, uint64_t hash)
{
    return &table->buckets[hash & table->bucket_mask];
}

/* Acquires the keys of the listed channels from list(). */
static union listing read_bucket(const struct bucket *bucket)
{
    uint64_t first = load_acquire(&bucket->words[0]);

    return (union listing){{first, load_acquire(&bucket->words[1])}};
}

static int find_way(const union listing *listing, uint16_t way)
{
    for (int i = 0; i < WAYS; i++)
        if (listing->ways[i] == way)
            return i;
    return -1;
}

static bool set_way(struct bucket *bucket, const union listing *old, int index, uint16_t way)
{
    union listing changed = *old;

    changed.version++;
    changed.ways[index] = way;
    return cas128(bucket->words, old->words[0], old->words[1], changed.words[0], changed.words[1]);
}

static bool has_key(const struct channel *channel, const struct key *key)
{
    if (load_relaxed(&channel->hash) != key->hash || load_relaxed(&channel->key_size) != key->size)
        return false;
    for (size_t i = 0; i < words_in(key->size); i++)
        if (load_relaxed(&channel->key[i]) != key->words[i])
            return false;
    return true;
}

static void bind_to(const struct table *table, struct channel *channel, struct binding *binding)
{
    /* Acquired, so that the cells before it are seen cleared; pairs with rekey(). */
    uint64_t start = load_acquire(&channel->start);

    binding->channel = channel;
    binding->generation = (uint32_t)(load_relaxed(&channel->state) >> 32);
    binding->cells = cells_of(table, channel);
    store_relaxed(&binding->tail, start);
    store_relaxed(&binding->head, start);
}

/* Also gives the state of the bucket for which the answer holds. */
static bool look_up(const struct table *table, const struct key *key, struct binding *binding,
                    union listing *listing)
{
    const struct bucket *bucket = bucket_of(table, key->hash);

    do {
        *listing = read_bucket(bucket);
        binding->channel = NULL;
        for (int i = 0; i < WAYS && !binding->channel; i++) {
            uint32_t index = listing->ways[i] - 1U;

            if (index < table->geometry.channels && has_key(channel_at(table, index), key))
                bind_to(table, channel_at(table, index), binding);
        }
        fence_acquire(); /* pairs with rekey() */
    } while (load_relaxed(&bucket->words[0]) != listing->words[0]);
    return binding->channel;
}

bool table_find(const struct table *table, const struct key *key, struct binding *binding)
{
    union listing listing;

    return look_up(table, key, binding, &listing);
}

/* Of a channel that was sealed in this generation, and so stays sealed for the rest of it. */
static void unlist(const struct table *table, struct channel *channel, uint32_t generation,
                   uint64_t hash)
{
    struct bucket *bucket = bucket_of(table, hash);

    for (;;) {
        union listing listing = read_bucket(bucket);
        int index = find_way(&listing, way_of(table, channel));

        if (atomic_load(&channel->state) >> 32 != generation)
            return;
        if (index < 0 ? load_relaxed(&bucket->words[0]) == listing.words[0]
                      : set_way(bucket, &listing, index, 0))
            return;
    }
}

void table_unbind(const struct table *table, const struct key *key, struct binding *binding)
{
    unlist(table, binding->channel, binding->generation, key->hash);
    binding->channel = NULL;
}

/* False if it has a message. */
static bool find_open_end(const struct cells *cells, const struct heap *heap, uint64_t start,
                          struct sighting *seen)
{
    do
        *seen = cells_find_head(cells, start);
    while (sighting_state(seen) == CELL_FULL && cell_clear_if_taken(cells, heap, seen));
    return sighting_state(seen) != CELL_FULL;
}

static void disown(const struct table *table, struct channel *channel)
{
    /* Pairs with the next owner's swap. */
    store_release(&channel->state, load_relaxed(&channel->state) >> 32 << 32);
    event_signal(&table->header->room);
}

/* Owns and seals a channel, if it is empty and its key has had at most `most_messages`. */
static bool seize(const struct table *table, const struct heap *heap, struct channel *channel,
                  uint64_t most_messages, struct sighting *seal)
{
    struct cells cells = cells_of(table, channel);
    uint64_t state = load_acquire(&channel->state), start = load_acquire(&channel->start);

    if ((shoal_peer)state || !find_open_end(&cells, heap, start, seal) ||
        seal->position - start > most_messages ||
        !cas64(&channel->state, state, state | heap->self))
        return false;
    /* The generation is the same, so a seal that a dead owner left is still there. */
    if (sighting_state(seal) != CELL_SEALED && !cell_seal(seal)) {
        disown(table, channel);
        return false;
    }
    seal->control |= CELL_SEALED;
    return true;
}

static void rekey(const struct table *table, struct channel *channel, const struct sighting *seal,
                  const struct key *key)
{
    struct cells cells = cells_of(table, channel);
    uint64_t state = load_relaxed(&channel->state);

    unlist(table, channel, (uint32_t)(state >> 32), load_relaxed(&channel->hash));
    fence_release(); /* a lookup that reads any of this sees its bucket changed */
    store_relaxed(&channel->state, state + (UINT64_C(1) << 32));
    store_relaxed(&channel->hash, key->hash);
    store_relaxed(&channel->key_size, key->size);
    for (size_t i = 0; i < words_in(key->size); i++)
        store_relaxed(&channel->key[i], key->words[i]);
    cell_clear(&cells, seal);
    store_release(&channel->start, seal->position + 1); /* pairs with bind_to() and seize() */
}

static uint32_t next_in_group(uint32_t index, uint32_t step)
{
    return index / GROUP * GROUP + (index + step) % GROUP;
}

/* Goes round the hand's group, for a channel whose key was used at most once. */
static struct channel *seize_nearby(const struct table *table, const struct heap *heap,
                                    struct hand *hand, struct sighting *seal)
{
    uint32_t last = load_relaxed(&hand->index), stays = load_relaxed(&hand->stays);

    if (!stays)
        return NULL;
    for (uint32_t step = 1; stays > 1 && step <= GROUP; step++) {
        uint32_t index = next_in_group(last, step);

        if (index < table->geometry.channels &&
            seize(table, heap, channel_at(table, index), 1, seal)) {
            store_relaxed(&hand->index, index);
            store_relaxed(&hand->stays, stays - 1);
            return channel_at(table, index);
        }
    }
    store_relaxed(&hand->index, last | (GROUP - 1));
    store_relaxed(&hand->stays, 0);
    return NULL;
}

/* A full bucket must give up one of its own; otherwise any channel will do. */
static struct channel *seize_any(const struct table *table, const struct heap *heap,
                                 const union listing *listing, struct hand *hand,
                                 struct sighting *seal)
{
    uint32_t count = table->geometry.channels, index;
    struct channel *channel;

    if (find_way(listing, 0) < 0) {
        for (int i = 0; i < WAYS; i++)
            if (seize(table, heap, channel_at(table, listing->ways[i] - 1U), UINT64_MAX, seal))
                return channel_at(table, listing->ways[i] - 1U);
        return NULL;
    }
    if ((channel = seize_nearby(table, heap, hand, seal)))
        return channel;
    index = load_relaxed(&hand->index);
    for (uint32_t tries = 0; tries < count; tries++) {
        index = index + 1 < count ? index + 1 : 0;
        channel = channel_at(table, index);
        if (seize(table, heap, channel, UINT64_MAX, seal)) {
            store_relaxed(&hand->index, index);
            if (seal->position - load_relaxed(&channel->start) == 1)
                store_relaxed(&hand->stays, STAYS);
            return channel;
        }
    }
    return NULL;
}

/* False if another channel has got the key meanwhile, or the bucket is full. */
static bool list(const struct table *table, struct channel *channel, const struct key *key,
                 struct binding *binding)
{
    union listing listing;
    int index;

    do {
        if (look_up(table, key, binding, &listing) || (index = find_way(&listing, 0)) < 0)
            return false;
    } while (!set_way(bucket_of(table, key->hash), &listing, index, way_of(table, channel)));
    bind_to(table, channel, binding);
    return true;
}

static void free_from(struct channel *channel, shoal_peer dead)
{
    uint64_t state = atomic_load(&channel->state);

    if ((shoal_peer)state == dead)
        cas64(&channel->state, state, state - dead);
}

/* A sender that never waits does no chores, and must still get a dead owner's channel. */
static COLD bool free_from_the_dead(const struct table *table, const struct heap *heap)
{
    bool freed = false;

    for (uint32_t index = 0; index < table->geometry.channels; index++) {
        shoal_peer owner = (shoal_peer)load_relaxed(&channel_at(table, index)->state);

        if (owner && !peer_alive(heap->domain, owner)) {
            free_from(channel_at(table, index), owner);
            freed = true;
        }
    }
    return freed;
}

bool table_find_or_add(const struct table *table, const struct heap *heap, const struct key *key,
                       struct hand *hand, struct binding *binding)
{
    union listing listing;

    while (!look_up(table, key, binding, &listing)) {
        struct sighting seal;
        struct channel *channel = seize_any(table, heap, &listing, hand, &seal);

        if (!channel) {
            if (!free_from_the_dead(table, heap))
                return false;
            continue;
        }
        rekey(table, channel, &seal, key);
        if ((binding->owned = list(table, channel, key, binding)))
            break;
        disown(table, channel);
    }
    return true;
}

void table_disown(const struct table *table, struct binding *binding)
{
    disown(table, binding->channel);
    binding->owned = false;
}

void table_prefetch(const struct table *table, const struct hand *hand)
{
    uint32_t last = load_relaxed(&hand->index);
    uint32_t index = load_relaxed(&hand->stays) > 1 ? next_in_group(last, 1) : last + 1;
    struct channel *channel = channel_at(table, index < table->geometry.channels ? index : 0);

    prefetch_for_write(channel);
    prefetch_for_write(&channel->cells[(load_relaxed(&channel->start) + 1) & table->cell_mask]);
    prefetch_for_write(bucket_of(table, load_relaxed(&channel->hash)));
}

bool table_has_spare(const struct table *table, const struct heap *heap)
{
    for (uint32_t index = 0; index < table->geometry.channels; index++) {
        struct channel *channel = channel_at(table, index);
        struct cells cells = cells_of(table, channel);
        struct sighting seen;

        if (!(shoal_peer)load_acquire(&channel->state) &&
            find_open_end(&cells, heap, load_acquire(&channel->start), &seen))
            return true;
    }
    return false;
}

void table_each_message(const struct table *table, const struct object *object, hold_visitor *visit,
                        void *context)
{
    for (uint32_t index = 0; index < table->geometry.channels; index++) {
        struct cells cells = cells_of(table, channel_at(table, index));

        cells_each_hold(&cells, object, visit, context);
    }
}

void table_recover(const struct table *table, shoal_peer dead)
{
    for (uint32_t index = 0; index < table->geometry.channels; index++)
        free_from(channel_at(table, index), dead);
    event_signal(&table->header->room);
}

static bool is_found_by_its_key(const struct table *table, const struct channel *channel)
{
    struct key key = {load_relaxed(&channel->hash),
                      min_u64(load_relaxed(&channel->key_size), SHOAL_MAX_KEY),
                      {0}};
    struct binding binding;

    for (size_t i = 0; i < words_in(key.size); i++)
        key.words[i] = load_relaxed(&channel->key[i]);
    return key.hash == hash_bytes(key.words, key.size, table->geometry.seed) &&
           table_find(table, &key, &binding) && binding.channel == channel;
}

/* The head itself may have been taken and not yet cleared, which makes room for one more. */
static bool is_too_deep(const struct table *table, const struct cells *cells,
                        const struct sighting *head)
{
    uint64_t position = head->position + table->geometry.depth + 1;
    struct sighting beyond = cells_look(cells, position);

    return beyond.position == position && sighting_state(&beyond) == CELL_FULL;
}

static void check_channel(const struct table *table, uint32_t index, const struct object *object,
                          struct checker *checker)
{
    struct channel *channel = channel_at(table, index);
    struct cells cells = cells_of(table, channel);
    uint64_t state = atomic_load(&channel->state);
    struct sighting head = cells_look(&cells, cells_peek(&cells).head);

    cells_check(&cells, object, checker);
    if ((shoal_peer)state && !peer_registered(object->domain, (shoal_peer)state))
        check_fail(checker, state, "channel %u of rendezvous '%s' belongs to a peer that is gone",
                   index, object->name);
    if (is_too_deep(table, &cells, &head))
        check_fail(checker, head.control, "channel %u of rendezvous '%s' is over its depth", index,
                   object->name);
    if (sighting_state(&head) == CELL_FULL && !is_found_by_its_key(table, channel))
        check_fail(checker, hash_combine(state, head.control),
                   "channel %u of rendezvous '%s' has messages that its key does not lead to",
                   index, object->name);
}

void table_check(const struct table *table, const struct object *object, struct checker *checker)
{
    for (uint32_t index = 0; index < table->geometry.channels; index++)
        check_channel(table, index, object, checker);
}

/* A key that was used for one message, as a step's is, is not worth a line once that has gone. */
static void describe_channel(const struct table *table, uint32_t index, struct description *out)
{
    struct channel *channel = channel_at(table, index);
    struct cells cells = cells_of(table, channel);
    uint64_t state = atomic_load(&channel->state), start = load_acquire(&channel->start);
    uint64_t size = min_u64(load_relaxed(&channel->key_size), SHOAL_MAX_KEY), key[KEY_WORDS];
    struct cells_span span = cells_peek(&cells);

    words_read(key, channel->key, words_in(size));
    if ((shoal_peer)state || atomic_load(&channel->state) != state || span.head < start ||
        (!span.length && span.head - start < 2))
        return;
    figure_part(out, "channel", key, size, state | index);
    figure_level(out, "depth", span.length);
    figure_level(out, "capacity", table->geometry.depth);
    figure_total(out, "sent", span.head + span.length - start);
    figure_total(out, "received", span.head - start);
}

void table_describe_channels(const struct table *table, struct description *out)
{
    uint64_t queued = 0, received = 0, busy = 0;

    for (uint32_t index = 0; index < table->geometry.channels; index++) {
        struct channel *channel = channel_at(table, index);
        struct cells cells = cells_of(table, channel);
        struct cells_span span = cells_peek(&cells);

        queued += span.length;
        busy += span.length != 0;
        /* Each change of key has skipped a position. */
        received += span.head - min_u64(atomic_load(&channel->state) >> 32, span.head);
    }
    figure_level(out, "queued", queued);
    figure_total(out, "sent", received + queued);
    figure_total(out, "received", received);
    figure_level(out, "busy_channels", busy);
    figure_level(out, "aborted", atomic_load(&table->header->aborted) != 0);
    for (uint32_t index = 0; index < table->geometry.channels; index++)
        describe_channel(table, index, out);
}
