/*
 * A group of ranks.
 *
 *     struct group_header | a seat for each rank | two stages for each rank
 *
 * Rounds. Every collective is a series of rounds, numbered from 1 over the life of the group. In a
 * round each rank does some work, posts the round's number in its seat, and waits until all have.
 * What a rank writes before posting round n, it writes in its message and its stage of n's parity.
 * The others read that after waiting for n and before posting n + 1, and nobody writes there
 * again before waiting for n + 1. The first round of a call carries its signature, so all ranks see
 * a disagreement in the same round, and stay in step.
 *
 * Invariants. A seat is taken once and never given back. Only its occupant writes its messages, and
 * others write its buffers only while they hold the tensor. No rank is more than one round ahead of
 * another.
 *
 * Commit points. Joining is one compare-and-swap on a seat, posting is one store, and ending the
 * group is one compare-and-swap on `loss`. The builder is seated before the name is published, so
 * no group is ever empty.
 *
 * Deaths. Before taking a seat, a process leaves no trace. After it, whoever notices the death ends
 * the group; nothing is repaired, because a group that has ended is never used again. Rounds that
 * all have posted can still be finished. Whoever closes such a group or finds it under its name
 * deletes it, and the next to open the name builds another, while old handles pin the old one. So a
 * rank that was stopped all along can resume and disturb nothing.
 */
#pragma once

#include "ipc/collective/kernel.h"
#include "ipc/object.h"

enum operation {
    OP_REFUSED, /* stands in for a call with bad arguments */
    OP_BARRIER,
    OP_BROADCAST,
    OP_REDUCE,
    OP_ALLREDUCE,
    OP_REDUCE_SCATTER,
    OP_GATHER,
    OP_ALLGATHER,
    OP_SCATTER,
    OP_ALLTOALL,
    OP_COUNT,
};

/* What the ranks must agree on, beside the count. A field that an operation lacks is 0. */
union signature {
    struct {
        uint8_t operation, dtype, reduction, root;
    };
    uint32_t word;
};

_Static_assert(SHOAL_MAX_RANKS <= 256, "a rank fits in a byte");

/* Where a rank's buffers lie in the segment. */
struct offer {
    uint64_t input, output;
    hold_ref tensor; /* if the others may write to it */
    bool in_arena;
};

struct message {
    alignas(LINE_PAIR) _Atomic uint32_t round;
    union signature signature;
    uint64_t count;
    union {
        uint8_t data[CACHE_LINE - 16]; /* the smallest inputs */
        struct offer offer;            /* for large ones */
        bool holding;                  /* in the second round of PATH_SHARED */
    };
};

struct seat {
    struct message messages[2];
    alignas(LINE_PAIR) _Atomic uint64_t occupant; /* {pid:22, node:12, peer:30}; 0: vacant */
    struct event posted;
};

static inline shoal_peer occupant_peer(uint64_t occupant)
{
    return occupant & PEER_MASK;
}

static inline uint32_t occupant_node(uint64_t occupant)
{
    return occupant >> PEER_BITS & 0xfff;
}

static inline int occupant_pid(uint64_t occupant)
{
    return (int)(occupant >> (PEER_BITS + 12));
}

/* Small enough that what one round reads and writes stays in a core's own cache. */
#define STAGE_BYTES (128 * KiB)

struct stage {
    uint8_t inputs[STAGE_BYTES];
    uint8_t partials[STAGE_BYTES]; /* reductions over one node */
    uint8_t result[STAGE_BYTES / 2];
};

enum loss_cause {
    LOSS_DIED = 1,
    LOSS_LEFT,
};

struct group_header {
    alignas(LINE_PAIR) uint32_t size;
    _Atomic uint32_t loss; /* {rank:30, cause:2}; 0 until the group ends */
    struct seat seats[];
};

static inline uint32_t loss_rank(uint32_t loss)
{
    return loss >> 2;
}

static inline enum loss_cause loss_cause(uint32_t loss)
{
    return (enum loss_cause)(loss & 3);
}

/* The ranks sorted by node, and the nodes by their lowest rank. */
struct topology {
    uint32_t node_count; /* 0 until all ranks have been seen */
    uint32_t own_node;
    uint32_t own_index; /* among that node's ranks */
    uint16_t starts[SHOAL_MAX_RANKS + 1];
    uint8_t ranks[SHOAL_MAX_RANKS];
};

enum path {
    PATH_SMALL,  /* one round: every rank reads all that it needs of the others' copies */
    PATH_STAGED, /* piece by piece through the stages */
    PATH_DIRECT, /* piece by piece from the others' own buffers */
    PATH_SHARED, /* each rank reduces one slice of all the tensors, and writes it to all */
};

/* One collective, and how far it has come. A buffer that this rank does not use is NULL. */
struct call {
    union signature signature;
    uint64_t count;
    const uint8_t *input;
    uint8_t *output;
    hold_ref tensor; /* that both are, if the caller has named it */
    uint64_t block;  /* in bytes */
    uint32_t input_blocks, output_blocks;

    /* See transfer.c. */
    enum path path;
    bool sliced, by_node;
    uint64_t stride, pieces;
    uint64_t rounds; /* that it takes; 1 until the first is over */
    uint64_t rounds_done;
};

struct shoal_group {
    struct object object;
    struct group_header *header;
    struct stage *stages;
    uint32_t rank, size;
    uint32_t round; /* the last that this rank has posted */
    enum isa isa;
    shoal_wait_mode wait;
    bool unfinished; /* `call` has posted a round, and has yet to see the others' */
    struct call call;
    _Atomic uint64_t last_probe;
    const uint8_t *sources[SHOAL_MAX_RANKS]; /* of the fold under way */
    struct offer offers[SHOAL_MAX_RANKS];    /* of the call under way */
    hold_ref holds[SHOAL_MAX_RANKS];         /* on the tensors of PATH_SHARED */
    uint32_t hold_count;
    struct topology topology;
};

HOT_INLINE struct message *message_of(const shoal_group *group, uint32_t rank, uint32_t round)
{
    return &group->header->seats[rank].messages[round % 2];
}

/* Two ranks trade stages, so that each writes the lines that it has just read into its cache. */
HOT_INLINE struct stage *stage_of(const shoal_group *group, uint32_t rank, uint32_t round)
{
    if (group->size == 2)
        rank ^= round / 2 % 2;
    return &group->stages[2 * rank + round % 2];
}

/* group.c */

/* Ends the group if one of its ranks has died. Asks the kernel. */
void group_probe(shoal_group *group);

/* Once every seat is taken. */
void group_learn_topology(shoal_group *group);

/* round.c */

/* Runs group->call from wherever it has come to. */
int call_continue(shoal_group *group, uint64_t timeout);

/* Posts the first round of group->call. */
void call_begin(shoal_group *group);

COLD int group_report_loss(const shoal_group *group);
const char *operation_name(enum operation operation);

/* transfer.c */

/* The work before a call's first round, and that after each of its rounds. */
void transfer_begin(shoal_group *group);
void transfer_advance(shoal_group *group);

void transfer_release_holds(shoal_group *group);
