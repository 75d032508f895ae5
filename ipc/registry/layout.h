/*
 * A registry's shared memory.
 *
 *     header | entries | a bitmap of slots for each entry | slots | manifests
 *
 * An ENTRY is one registration. Its state is {generation, owner, phase}, and its card is read under
 * that word as under a sequence lock:
 *
 *     VACANT -> BUILDING -> LIVE -> DRAINING -> VACANT
 *
 * Registering commits at the swap to LIVE, and unregistering at the swap away from it. The owner's
 * close, or its recovery, makes it VACANT from any phase. The entry is then said to be gone.
 *
 * A SLOT is one request. Its state is {version, client, phase}, and every step is one swap:
 *
 *     FREE -> OWNED <-> QUEUED -> RUNNING -> DONE -> FREE
 *               ^                  |   |
 *               +------------------+   +-> ABANDONED -> FREE
 *              if its entry is gone       if its client gives up, or dies
 *
 * Only the client writes an OWNED slot, and only the server a RUNNING or ABANDONED one. So nobody
 * else frees or reroutes those until the entry is gone, and a stopped server cannot write into a
 * later request. A request commits at QUEUED, and a reply at DONE.
 *
 * Inputs stay the client's: the slot has their refs, from which the server makes holds of its own.
 * So a request can be sent again after a death. Outputs are offered, and a DONE slot is their
 * container until each has been taken.
 *
 * An entry's bitmap is its queue, and the number of bits its load. A client sets the bit after the
 * slot is QUEUED, and only the server clears it. A bit may be stale, so the server believes the
 * slot. Tickets give the order.
 *
 * Invariants: an entry that is not VACANT, and a slot that is neither FREE nor ABANDONED, names a
 * peer that has not been recovered. Manifests below the count never change, and no two have one
 * canonical name.
 *
 * A death leaves:
 *   - of a server: its entries. Recovery vacates them, and frees their ABANDONED slots. Each client
 *     sees that its entry is gone, and takes its own slot back to route it again.
 *   - of a client: its slots. Recovery drops the outputs of those that are DONE and frees them, but
 *     leaves one that is RUNNING to its server, as ABANDONED.
 *   - of one who adds a manifest: the lock, and part of a manifest beyond the count, which the next
 *     overwrites. Adding commits when the count rises.
 */
#pragma once

#include "ipc/object.h"
#include "ipc/registry/naming.h"

#define MAX_FAILURE_TEXT 255

struct registry_limits {
    uint32_t servers, requests, manifests;
};

struct registry_header {
    struct registry_limits limits;
    _Atomic uint32_t manifest_count;
    _Atomic uint64_t changes; /* rises after an entry turns LIVE, and around its leaving */
    struct event changed;
    struct event slot_freed;
    alignas(LINE_PAIR) _Atomic uint64_t tickets; /* drawn by registrations and by requests */
    struct lock manifest_lock;
};

enum entry_phase {
    ENTRY_VACANT,
    ENTRY_BUILDING,
    ENTRY_LIVE,
    ENTRY_DRAINING,
};

/* What a request needs comes first, and ends with the title's version. */
struct card {
    uint64_t max_delay;
    uint32_t max_batch;
    int32_t pid;
    struct title title;
    char modality[SHOAL_MAX_MODALITY + 1];
    uint64_t ticket;
};

#define CARD_WORDS (sizeof(struct card) / sizeof(uint64_t))
#define CARD_HEAD_WORDS (offsetof(struct card, title.name) / sizeof(uint64_t))

struct entry {
    alignas(LINE_PAIR) _Atomic uint64_t state; /* {generation:32, owner:30, phase:2} */
    struct event posted;
    _Atomic uint64_t card[CARD_WORDS];
};

enum slot_phase {
    SLOT_FREE,
    SLOT_OWNED,
    SLOT_QUEUED,
    SLOT_RUNNING,
    SLOT_DONE,
    SLOT_ABANDONED,
};

/* With one tensor each way, a round trip moves the first cache line alone. */
struct slot {
    alignas(LINE_PAIR) _Atomic uint64_t state; /* {version:31, client:30, phase:3} */
    _Atomic shoal_entry_id target;
    _Atomic uint64_t ticket;
    _Atomic uint64_t submitted; /* the time, if the target has a delay */
    _Atomic int32_t status;
    _Atomic uint32_t model; /* its manifest's index + 1; 0: none */
    _Atomic uint32_t input_count, output_count;
    struct {
        _Atomic hold_ref input, output;
    } tensors[SHOAL_MAX_PREDICT_TENSORS];
    struct event answered;
    char failure[MAX_FAILURE_TEXT + 1];
};

struct manifest {
    char canonical[2 * sizeof(struct canonical)];
    struct title title;
    /* These are empty for a framework. */
    char framework[SHOAL_MAX_PREDICTOR_NAME + 1];
    char constraint[SHOAL_MAX_CONSTRAINT + 1];
    char modality[SHOAL_MAX_MODALITY + 1];
};

/* A process's view. Servers and predictors begin with one of their own. */
struct shoal_registry {
    struct object object;
    shoal_wait_mode wait;
    struct registry_limits limits;
    uint32_t bitmap_words;
    struct registry_header *header;
    struct entry *entries;
    _Atomic uint64_t *bitmaps;
    struct slot *slots;
    struct manifest *manifests;
};

static inline uint64_t entry_state(uint32_t generation, shoal_peer owner, enum entry_phase phase)
{
    return (uint64_t)generation << 32 | (uint64_t)owner << 2 | phase;
}

static inline enum entry_phase entry_phase(uint64_t state)
{
    return (enum entry_phase)(state & 3);
}

static inline shoal_peer entry_owner(uint64_t state)
{
    return (uint32_t)state >> 2;
}

/* An id is {generation:32, index:32}. */
static inline shoal_entry_id entry_id(uint32_t index, uint64_t state)
{
    return (state & ~(uint64_t)UINT32_MAX) | index;
}

static inline struct entry *entry_at(const shoal_registry *registry, shoal_entry_id id)
{
    return &registry->entries[(uint32_t)id];
}

/* VACANT if that registration is gone, whatever has taken its place. */
static inline enum entry_phase entry_phase_of(const shoal_registry *registry, shoal_entry_id id)
{
    uint64_t state = atomic_load(&entry_at(registry, id)->state);

    return entry_id((uint32_t)id, state) == id ? entry_phase(state) : ENTRY_VACANT;
}

static inline uint64_t bitmap_stride(uint32_t words)
{
    return align_up(words, LINE_PAIR / sizeof(uint64_t));
}

static inline _Atomic uint64_t *entry_bitmap(const shoal_registry *registry, shoal_entry_id id)
{
    return registry->bitmaps + (uint32_t)id * bitmap_stride(registry->bitmap_words);
}

static inline uint64_t slot_bit(uint32_t index)
{
    return UINT64_C(1) << index % 64;
}

static inline enum slot_phase slot_phase(uint64_t state)
{
    return (enum slot_phase)(state & 7);
}

static inline shoal_peer slot_client(uint64_t state)
{
    return (state >> 3) & PEER_MASK;
}

/* The state after `state`. Every step bumps the version, so no state comes twice. */
static inline uint64_t slot_next(uint64_t state, shoal_peer client, enum slot_phase phase)
{
    return ((state >> 33) + 1) << 33 | (uint64_t)client << 3 | phase;
}

/* The same, for a step that leaves the client as it is. */
static inline uint64_t slot_step(uint64_t state, enum slot_phase phase)
{
    return slot_next(state, slot_client(state), phase);
}
