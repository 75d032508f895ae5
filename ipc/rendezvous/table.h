/*
 * The table of channels in a rendezvous.
 *
 * Layout: a fixed pool of channels, each a key and a queue of holds (ipc/ring/cells.h), and eight
 * times as many buckets. A bucket lists up to six channels beside a version, in 16 bytes that are
 * swapped as one. A channel stays listed when it runs empty; a sender that needs one for a new key
 * takes an empty one over:
 *
 *     own it -> seal its queue -> unlist it -> bump its generation -> write the key -> unseal
 *            -> list it -> push -> disown it
 *
 * Owning keeps out only other takers-over, and lasts over the push, so that two senders cannot take
 * one channel from each other for ever. The seal makes any push that is under way fail, and
 * whoever meets a seal unlists the channel and looks again, so nobody waits for the owner.
 *
 * Invariants: no two listed channels have one key. A channel with a message is listed under its
 * key. Key and generation change only while it is sealed and unlisted. So a lookup is good if its
 * bucket has not changed meanwhile, and a cell is of that key if the generation is the same after
 * reading it.
 *
 * A key comes into being at the swap on its bucket. Every state along the way is one from which the
 * next owner can start, so all that a death leaves to recover is the owner's name.
 */
#pragma once

#include <shoal/rendezvous.h>

#include "ipc/rendezvous/abort.h"
#include "ipc/ring/cells.h"

#define KEY_WORDS (SHOAL_MAX_KEY / sizeof(uint64_t))
#define ARRIVAL_EVENTS 64

struct table_geometry {
    uint32_t channels;
    uint32_t depth; /* a queue has this many cells, rounded up to a power of two */
    uint64_t seed;  /* of the hash */
};

struct table_header {
    alignas(LINE_PAIR) struct table_geometry geometry;
    _Atomic uint64_t aborted; /* see abort.c */
    _Atomic hold_ref blank;   /* a message without a tensor is one more hold on this block */
    bool anonymous;
    struct event room;
    struct event arrivals[ARRIVAL_EVENTS]; /* by a key's hash, so that it need not have a channel */
    alignas(CACHE_LINE) _Atomic uint64_t joins; /* see anonymous.c */
    struct abort_notices notices;
};

struct bucket {
    alignas(16) _Atomic uint64_t words[2]; /* {version:32, six times channel + 1:16} */
};

struct channel {
    alignas(CACHE_LINE) _Atomic uint64_t state; /* {generation:32, owner:32} */
    _Atomic uint64_t start;                     /* the queue's position when it got this key */
    _Atomic uint64_t hash;
    _Atomic uint64_t key_size;
    _Atomic uint64_t key[KEY_WORDS];
    alignas(CACHE_LINE) _Atomic uint64_t tail_hint;
    _Atomic uint64_t head_hint;
    alignas(CACHE_LINE) struct cell cells[];
};

/* A process's view. */
struct table {
    struct table_header *header;
    struct table_geometry geometry;
    struct bucket *buckets;
    uint64_t bucket_mask;
    uint8_t *channels;
    uint64_t stride;
    uint64_t cell_mask;
};

struct key {
    uint64_t hash;
    uint64_t size;
    uint64_t words[KEY_WORDS]; /* as many as it takes, the last padded with zeros */
};

/* One life of one channel. */
struct binding {
    struct channel *channel; /* NULL: the key must be looked up */
    uint32_t generation;
    bool owned; /* by the caller, who has just given it this key */
    struct cells cells;
    _Atomic uint64_t tail, head;
};

/* Where a sender looks for a channel. Threads that share it may overwrite each other's. */
struct hand {
    _Atomic uint32_t index; /* of the last that it took */
    _Atomic uint32_t stays; /* how many more it may take near there */
};

uint64_t table_size(struct table_geometry geometry);

/* False if the body is not what its header says. */
bool table_view(const struct object *object, struct table *table);

void key_make(const struct table *table, const void *bytes, size_t size, struct key *key);

bool table_find(const struct table *table, const struct key *key, struct binding *binding);

/*
 * False if every channel that could serve has messages. `hand` is where to look first. The binding
 * may come out owned: try one push, and then call table_disown().
 */
bool table_find_or_add(const struct table *table, const struct heap *heap, const struct key *key,
                       struct hand *hand, struct binding *binding);

void table_disown(const struct table *table, struct binding *binding);

/* Fetches what the next new key will have to write, while its sender has time. */
void table_prefetch(const struct table *table, const struct hand *hand);

/* Whether a key that has no channel could get one. */
bool table_has_spare(const struct table *table, const struct heap *heap);

COLD void table_unbind(const struct table *table, const struct key *key, struct binding *binding);

/* Whether a cell that was just read is the key's. If not, the binding is dropped. */
HOT_INLINE bool binding_confirm(const struct table *table, const struct key *key,
                                struct binding *binding, const struct sighting *seen)
{
    /* The cell was acquired, and a new key's cells come after the new generation. */
    if (likely(load_relaxed(&binding->channel->state) >> 32 == binding->generation &&
               sighting_state(seen) != CELL_SEALED))
        return true;
    table_unbind(table, key, binding);
    return false;
}

static inline struct event *table_arrival(const struct table *table, const struct key *key)
{
    return &table->header->arrivals[(key->hash >> 32) % ARRIVAL_EVENTS];
}

bool key_equal(const struct key *one, const struct key *other);

void table_each_message(const struct table *table, const struct object *object, hold_visitor *visit,
                        void *context);
void table_recover(const struct table *table, shoal_peer dead);
void table_describe_channels(const struct table *table, struct description *out);
void table_check(const struct table *table, const struct object *object, struct checker *checker);
