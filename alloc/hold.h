/* Holds: who keeps a tensor alive. alloc/hold.c has the protocol. */
#pragma once

#include "alloc/heap.h"
#include "shm/peer.h"

/* One life of one hold: {number:32, version:32}. 0 is none. This is what containers store. */
typedef uint64_t hold_ref;

enum hold_state {
    HOLD_NONE,
    HOLD_HELD,    /* by the peer */
    HOLD_OFFERED, /* by the peer, which may have published it in a container */
    HOLD_QUEUED,  /* by a container, whose sender is gone */
};

HOT_INLINE uint64_t hold_word(uint32_t version, shoal_peer peer, enum hold_state state)
{
    return (uint64_t)version << 32 | (uint64_t)peer << 2 | state;
}

HOT_INLINE uint32_t word_version(uint64_t word)
{
    return (uint32_t)(word >> 32);
}

HOT_INLINE shoal_peer word_peer(uint64_t word)
{
    return (uint32_t)word >> 2;
}

HOT_INLINE enum hold_state word_state(uint64_t word)
{
    return (enum hold_state)(word & 3);
}

HOT_INLINE hold_ref make_ref(uint32_t number, uint32_t version)
{
    return (uint64_t)number << 32 | version;
}

HOT_INLINE uint32_t ref_number(hold_ref ref)
{
    return (uint32_t)(ref >> 32);
}

HOT_INLINE uint32_t ref_version(hold_ref ref)
{
    return (uint32_t)ref;
}

/* Holds are numbered by cache line, so a descriptor has the even number of its first hold. */
#define FIRST_DESCRIPTOR 2U
#define DESCRIPTOR_STEP 2U

HOT_INLINE struct hold *hold_at(const struct heap *heap, uint32_t number)
{
    return (struct hold *)(heap->holds + (size_t)number * CACHE_LINE);
}

HOT_INLINE struct descriptor *descriptor_at(const struct heap *heap, uint32_t number)
{
    return (struct descriptor *)hold_at(heap, number);
}

HOT_INLINE struct extra_hold *extra_at(const struct heap *heap, uint32_t number)
{
    return (struct extra_hold *)hold_at(heap, number);
}

/* These pair with the stores that raise the counts: what is below them has pages. */
static inline uint32_t descriptors_end(const struct heap *heap)
{
    return FIRST_DESCRIPTOR + DESCRIPTOR_STEP * load_acquire(&heap->header->descriptor_count);
}

static inline uint32_t extras_end(const struct heap *heap)
{
    return heap->first_extra + load_acquire(&heap->header->extra_count);
}

#define for_each_descriptor(heap, number)                                                   \
    for (uint32_t number = FIRST_DESCRIPTOR, end_ = descriptors_end(heap); (number) < end_; \
         (number) += DESCRIPTOR_STEP)

#define SHARED 1U /* in a descriptor's `sharing` */

/* A descriptor's holds form a list that starts with its own number and ends with 0. */
static inline uint32_t hold_next(const struct heap *heap, uint32_t number)
{
    if (number < heap->first_extra)
        return atomic_load(&descriptor_at(heap, number)->extras);
    return (uint32_t)load_relaxed(&extra_at(heap, number)->link);
}

#define for_each_hold(heap, descriptor, number) \
    for (uint32_t number = (descriptor); number; (number) = hold_next(heap, number))

/* Whether a block has no tensor in it, given its first hold's word, which is read first. */
HOT_INLINE bool block_is_idle(const struct descriptor *descriptor, uint64_t word)
{
    return word_state(word) == HOLD_NONE && !(atomic_load(&descriptor->sharing) & SHARED);
}

/* Takes the first hold of an idle block, if it is still `word`. Returns 0 if not. */
HOT_INLINE hold_ref hold_claim_at(const struct heap *heap, struct hold *hold, uint32_t number,
                                  uint64_t word)
{
    uint32_t version = word_version(word) + 1;

    if (unlikely(!cas64(&hold->word, word, hold_word(version, heap->self, HOLD_HELD))))
        return 0;
    return make_ref(number, version);
}

HOT_INLINE hold_ref hold_claim(const struct heap *heap, uint32_t number, uint64_t word)
{
    return hold_claim_at(heap, hold_at(heap, number), number, word);
}

/* Ends a hold that is still `word`, and no more; see hold_release(). */
HOT_INLINE bool hold_end(struct hold *hold, uint64_t word)
{
    return cas64(&hold->word, word, hold_word(word_version(word) + 1, 0, HOLD_NONE));
}

/* The number of the descriptor that a hold belongs to. */
HOT_INLINE uint32_t hold_descriptor(const struct heap *heap, uint32_t number)
{
    if (likely(number < heap->first_extra))
        return number;
    return (uint32_t)(load_relaxed(&extra_at(heap, number)->link) >> 32);
}

HOT_INLINE struct descriptor *descriptor_of(const struct heap *heap, hold_ref ref)
{
    return descriptor_at(heap, hold_descriptor(heap, ref_number(ref)));
}

HOT_INLINE void *hold_data(const struct heap *heap, hold_ref ref)
{
    return heap->data + load_relaxed(&descriptor_of(heap, ref)->offset);
}

HOT_INLINE struct note *hold_note(const struct heap *heap, hold_ref ref)
{
    return &hold_at(heap, ref_number(ref))->note;
}

HOT_INLINE bool hold_is_mine(const struct heap *heap, hold_ref ref)
{
    return load_relaxed(&hold_at(heap, ref_number(ref))->word) ==
           hold_word(ref_version(ref), heap->self, HOLD_HELD);
}

/* The step before publishing `ref` in a container. False if the caller does not hold it. */
HOT_INLINE bool hold_offer(const struct heap *heap, hold_ref ref)
{
    return cas64(&hold_at(heap, ref_number(ref))->word,
                 hold_word(ref_version(ref), heap->self, HOLD_HELD),
                 hold_word(ref_version(ref), heap->self, HOLD_OFFERED));
}

/* Undoes an offer that was never published. */
static inline void hold_withdraw(const struct heap *heap, hold_ref ref)
{
    cas64(&hold_at(heap, ref_number(ref))->word,
          hold_word(ref_version(ref), heap->self, HOLD_OFFERED),
          hold_word(ref_version(ref), heap->self, HOLD_HELD));
}

HOT_INLINE bool word_is_takeable(uint64_t word, hold_ref ref)
{
    return word_version(word) == ref_version(ref) && word_state(word) >= HOLD_OFFERED;
}

/* False once someone has taken it, and then for good. */
static inline bool hold_is_takeable(const struct heap *heap, hold_ref ref)
{
    return word_is_takeable(atomic_load(&hold_at(heap, ref_number(ref))->word), ref);
}

/* Commits a receive: makes a published hold the caller's. Returns 0 if someone else was first. */
HOT_INLINE hold_ref hold_take(const struct heap *heap, hold_ref ref)
{
    struct hold *hold = hold_at(heap, ref_number(ref));
    uint32_t version = ref_version(ref) + 1;
    uint64_t word = load_relaxed(&hold->word);

    /* The sender's writes are ordered by the container, whose cell the caller has acquired. */
    while (word_is_takeable(word, ref))
        if (atomic_compare_exchange_strong(&hold->word, &word,
                                           hold_word(version, heap->self, HOLD_HELD)))
            return make_ref(ref_number(ref), version);
    return 0;
}

/* Whether a published hold is still waiting, or is with the one who took it from there. */
bool hold_is_under_way(const struct heap *heap, hold_ref ref);

/*
 * Makes a new hold from `source`, which may be anyone's and may go at any moment: then the result
 * is SHOAL_ERR_STALE, with no message.
 */
int hold_retain(struct heap *heap, hold_ref source, hold_ref *ref);

/* Ends one of the caller's holds. False if it was not the caller's. */
bool hold_release(struct heap *heap, hold_ref ref);

/* The rest of a release, once hold_end() has ended a hold of this descriptor. */
void hold_ended(struct heap *heap, uint32_t descriptor);

/* Takes a published hold, unless someone has, and releases it. */
void hold_discard(struct heap *heap, hold_ref ref);

/* Recovery's first step, for each hold found in a container: it is not to die with its sender. */
void hold_settle(const struct heap *heap, hold_ref ref, shoal_peer dead);

/* Ends the holds that name the peer: those HELD at any time, those OFFERED after the step above. */
void holds_recover(struct heap *heap, shoal_peer dead, enum hold_state up_to);

uint64_t holds_count_mine(const struct heap *heap);
