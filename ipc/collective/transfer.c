/*
 * What a collective does between its rounds.
 *
 * A small call takes one round: each rank copies its input out, and then works out all of its own
 * output. A large one spends its first round saying where its buffers are, and then goes piece by
 * piece. A piece has a share for each rank, or just one if all get the same bytes. An all-reduce or
 * a reduce is `sliced` into shares, so that each rank reduces one and the others fetch the result.
 * A piece goes through these phases, one to a round, with the next piece a round behind it:
 *
 *     stage      copy the input out, unless the others can read it where it is
 *     condense   reduce within each node, if there are several
 *     deliver    reduce or copy one's own share into the output
 *     collect    fetch the others' results, if the call is sliced
 *
 * A rank that dies or gives up may have its buffers reused while others still read them. So nobody
 * writes to another's buffer, and a direct call ends with two more rounds. The first says "I have
 * read all I need", and the second "my buffers were intact until you all had".
 *
 * An all-reduce of named tensors is the exception, and has no pieces. In its second round the ranks
 * say that they hold each other's tensors, which then cannot be reused. In the third they say that
 * they have written their slices into all of them.
 */
#include "ipc/collective/group.h"

#include <string.h>

/* The most that a rank reads in a small call. It leaves room in a stage for widened partials. */
#define SMALL_BYTES (STAGE_BYTES / 2)

/*
 * A direct call with one phase needs no pieces. But a dead rank's pages may have gone back to the
 * system, and reading them brings in blank ones, so a reader stops after this much.
 */
#define DIRECT_STRIDE (4 * STAGE_BYTES)

/* An output up to this size is likely to be in a cache still when the caller reads it. */
#define CACHED_BYTES (16 * MiB)

/* One share of one piece. */
struct share {
    uint32_t index;
    uint64_t start; /* in its block */
    uint64_t bytes;
};

HOT_INLINE struct share share_of(const shoal_group *group, uint64_t piece, uint32_t index)
{
    const struct call *call = &group->call;
    uint64_t start = (call->sliced ? piece * group->size + index : piece) * call->stride;

    start = min_u64(start, call->block);
    return (struct share){index, start, min_u64(call->stride, call->block - start)};
}

HOT_INLINE uint32_t share_count(const shoal_group *group)
{
    return group->call.sliced ? group->size : group->call.input_blocks;
}

HOT_INLINE uint64_t input_offset(const struct call *call, struct share share)
{
    return (call->sliced ? 0 : share.index * call->block) + share.start;
}

HOT_INLINE uint8_t *input_copy(const shoal_group *group, uint32_t rank, uint32_t round)
{
    struct message *message = message_of(group, rank, round);

    if (group->call.input_blocks * group->call.block <= sizeof(message->data))
        return message->data;
    return stage_of(group, rank, round)->inputs;
}

/* Where this rank reads a share of another's input, in the round after that was staged. */
HOT_INLINE const uint8_t *input_of(const shoal_group *group, uint32_t rank, struct share share)
{
    const struct call *call = &group->call;

    if (rank == group->rank)
        return call->input + input_offset(call, share);
    if (call->path >= PATH_DIRECT)
        return domain_at(group->object.domain,
                         group->offers[rank].input + input_offset(call, share));
    return input_copy(group, rank, group->round) + share.index * call->stride;
}

HOT_INLINE void copy(uint8_t *to, const uint8_t *from, size_t bytes)
{
    if (to != from)
        memcpy(to, from, bytes);
}

/* An exact mean of integers has no order, and no partials that would fit. */
HOT_INLINE bool reduces_by_node(const shoal_group *group)
{
    union signature signature = group->call.signature;
    uint32_t nodes = group->topology.node_count;

    return nodes > 1 && nodes < group->size && signature.reduction &&
           !(signature.reduction == SHOAL_MEAN && is_integer(signature.dtype));
}

/* The bytes that the partial results of so many bytes of input take. */
static uint64_t widened(const struct call *call, uint64_t bytes)
{
    return accumulator_of(call->signature.dtype) == call->signature.dtype ? bytes : 2 * bytes;
}

/* A fold of group->sources that gives a share's final result. */
HOT_INLINE struct fold fold_for(const shoal_group *group, struct share share, uint8_t *output)
{
    union signature signature = group->call.signature;

    return (struct fold){
        .sources = group->sources,
        .source_count = group->size,
        .divisor = group->size,
        .reduction = signature.reduction,
        .from = signature.dtype,
        .to = signature.dtype,
        .count = share.bytes >> __builtin_ctzl(reducible_size(signature.dtype)),
        .output = output,
    };
}

static uint32_t node_size(const struct topology *topology, uint32_t node)
{
    return topology->starts[node + 1] - topology->starts[node];
}

static void reduce_node(shoal_group *group, uint32_t node, struct share share, uint8_t *partial)
{
    const uint8_t *ranks = &group->topology.ranks[group->topology.starts[node]];
    struct fold fold = fold_for(group, share, partial);

    fold.source_count = node_size(&group->topology, node);
    fold.to = accumulator_of(fold.from);
    if (fold.reduction == SHOAL_MEAN)
        fold.reduction = SHOAL_SUM;
    for (uint32_t i = 0; i < fold.source_count; i++)
        group->sources[i] = input_of(group, ranks[i], share);
    fold_run(group->isa, &fold);
}

/* A node's ranks take the shares in turn. A small call leaves all of it to the reader. */
static uint8_t *partial_of(const shoal_group *group, uint32_t node, uint32_t index, uint32_t round)
{
    const struct topology *topology = &group->topology;
    uint64_t stride = widened(&group->call, group->call.stride);
    uint32_t ranks = node_size(topology, node);
    uint32_t rank = topology->ranks[topology->starts[node] + index % ranks];

    if (group->call.path == PATH_SMALL)
        return stage_of(group, group->rank, round)->partials + node * stride;
    return stage_of(group, rank, round)->partials + index / ranks * stride;
}

static void reduce_partials(shoal_group *group, struct share share, uint8_t *output)
{
    struct fold fold = fold_for(group, share, output);

    fold.source_count = group->topology.node_count;
    fold.from = accumulator_of(fold.to);
    if (group->call.path == PATH_SMALL)
        for (uint32_t node = 0; node < fold.source_count; node++)
            reduce_node(group, node, share, partial_of(group, node, share.index, group->round));
    for (uint32_t node = 0; node < fold.source_count; node++)
        group->sources[node] = partial_of(group, node, share.index, group->round);
    fold_run(group->isa, &fold);
}

HOT_INLINE void reduce(shoal_group *group, struct share share, const uint8_t *upcoming,
                       uint8_t *output)
{
    struct fold fold = fold_for(group, share, output);

    if (unlikely(group->call.by_node)) {
        reduce_partials(group, share, output);
        return;
    }
    fold.upcoming = upcoming;
    for (uint32_t rank = 0; rank < group->size; rank++)
        group->sources[rank] = input_of(group, rank, share);
    fold_run(group->isa, &fold);
}

static void stage(shoal_group *group, uint64_t piece)
{
    const struct call *call = &group->call;
    uint8_t *inputs = stage_of(group, group->rank, group->round + 1)->inputs;
    uint32_t count = share_count(group);

    for (uint32_t index = 0; index < count; index++) {
        struct share share = share_of(group, piece, index);

        if (count == 1 || index != group->rank || call->by_node)
            memcpy(inputs + index * call->stride, call->input + input_offset(call, share),
                   share.bytes);
    }
}

static void condense(shoal_group *group, uint64_t piece)
{
    uint32_t node = group->topology.own_node, step = node_size(&group->topology, node);

    for (uint32_t index = group->topology.own_index; index < group->size; index += step)
        reduce_node(group, node, share_of(group, piece, index),
                    partial_of(group, node, index, group->round + 1));
}

/* What stage() copies next. Fetching it from memory overlaps with fetching from the other cores. */
HOT_INLINE const uint8_t *next_to_stage(const shoal_group *group, uint64_t piece)
{
    const struct call *call = &group->call;

    if (call->path != PATH_STAGED || call->input_blocks > 1 || piece + 1 == call->pieces)
        return NULL;
    return call->input + share_of(group, piece + 1, 0).start;
}

HOT_INLINE void deliver_whole(shoal_group *group, uint64_t piece)
{
    const struct call *call = &group->call;
    struct share share = share_of(group, piece, call->input_blocks > 1 ? group->rank : 0);
    uint8_t *output = call->output + share.start;

    if (call->signature.reduction)
        reduce(group, share, next_to_stage(group, piece), output);
    else if (call->output_blocks == 1)
        copy(output, input_of(group, call->signature.root, share), share.bytes);
    else
        for (uint32_t rank = 0; rank < group->size; rank++)
            copy(output + rank * call->block, input_of(group, rank, share), share.bytes);
}

/*
 * Whether the others fetch a rank's results from its output, rather than from a copy in its stage.
 * Fetching takes the lines out of the owner's cache, which costs more than the copy unless they
 * would not have stayed there anyway.
 */
static bool results_in_output(const struct call *call)
{
    return call->path == PATH_DIRECT && call->signature.operation == OP_ALLREDUCE &&
           call->block > CACHED_BYTES;
}

static void deliver_slice(shoal_group *group, uint64_t piece)
{
    const struct call *call = &group->call;
    struct share share = share_of(group, piece, group->rank);
    uint8_t *result = stage_of(group, group->rank, group->round + 1)->result;

    reduce(group, share, NULL, call->output ? call->output + share.start : result);
    if (call->output && call->signature.operation == OP_ALLREDUCE && !results_in_output(call))
        memcpy(result, call->output + share.start, share.bytes);
}

static void collect(shoal_group *group, uint64_t piece)
{
    const struct call *call = &group->call;

    for (uint32_t rank = 0; rank < group->size; rank++) {
        struct share share = share_of(group, piece, rank);
        const uint8_t *result = stage_of(group, rank, group->round)->result;

        if (results_in_output(call))
            result = domain_at(group->object.domain, group->offers[rank].output + share.start);
        if (rank != group->rank)
            copy(call->output + share.start, result, share.bytes);
    }
}

/* Takes each piece that is under way through its next phase. */
static void run_phases(shoal_group *group, uint64_t piece)
{
    const struct call *call = &group->call;
    const uint64_t newest = piece;

    /* Until the pipeline is full, `piece` wraps, and is then no less than `pieces`. */
    piece -= call->path == PATH_STAGED;
    if (call->by_node) {
        if (piece < call->pieces)
            condense(group, piece);
        piece--;
    }
    if (piece < call->pieces && call->sliced)
        deliver_slice(group, piece);
    else if (piece < call->pieces && call->output)
        deliver_whole(group, piece);
    piece--;
    if (piece < call->pieces && call->sliced && call->output)
        collect(group, piece);
    if (call->path == PATH_STAGED && newest < call->pieces && call->input)
        stage(group, newest);
}

static bool lies_in_arena(const struct heap *heap, const uint8_t *buffer, uint64_t bytes)
{
    uint64_t size = heap->max_units * UNIT_SIZE, offset = (uintptr_t)buffer - (uintptr_t)heap->data;

    return !buffer || (offset < size && bytes <= size - offset);
}

static struct offer make_offer(const shoal_group *group)
{
    const struct call *call = &group->call;
    const struct heap *heap = group->object.heap;

    /* An all-to-all in place would overwrite blocks that the others have yet to read. */
    if (!lies_in_arena(heap, call->input, call->input_blocks * call->block) ||
        !lies_in_arena(heap, call->output, call->output_blocks * call->block) ||
        (call->signature.operation == OP_ALLTOALL && call->input == call->output))
        return (struct offer){.in_arena = false};
    return (struct offer){call->input ? heap_offset_of(heap, call->input) : 0,
                          call->output ? heap_offset_of(heap, call->output) : 0, call->tensor,
                          true};
}

/*
 * The path for buffers in the domain that nobody holds for the reader. Those of a dead rank may
 * have gone back to the system, and reading them again from a full tmpfs would raise SIGBUS.
 */
static enum path unheld_path(const shoal_group *group)
{
    return group->object.domain->file_backed ? PATH_STAGED : PATH_DIRECT;
}

/* Every rank comes to the same choice, since it sees the same offers. */
static void choose_path(shoal_group *group)
{
    struct call *call = &group->call;

    call->by_node = reduces_by_node(group);
    call->path = call->by_node ? unheld_path(group) : PATH_SHARED;
    for (uint32_t rank = 0; rank < group->size; rank++) {
        group->offers[rank] = message_of(group, rank, group->round)->offer;
        if (!group->offers[rank].in_arena)
            call->path = PATH_STAGED;
        else if (!group->offers[rank].tensor && call->path == PATH_SHARED)
            call->path = unheld_path(group);
    }
}

static void plan_pieces(shoal_group *group)
{
    struct call *call = &group->call;
    uint64_t piece_bytes;
    uint32_t parts;

    /* Two ranks read as much unsliced, but only copies are safe from being overwritten. */
    call->sliced = call->signature.reduction && call->input_blocks == 1 &&
                   group->size > (call->path == PATH_STAGED ? 2 : 1);

    /* An unsliced reduction has two pieces of its input in the cache, beside the stages. */
    parts = (uint32_t)max_u64(share_count(group), call->signature.reduction ? 2 : 1);
    call->stride = STAGE_BYTES / parts / (call->by_node ? widened(call, 1) : 1);
    call->stride -= call->stride % CACHE_LINE;
    if (call->sliced)
        call->stride = min_u64(call->stride, align_up(call->block / group->size, CACHE_LINE));
    else if (call->path == PATH_DIRECT && !call->by_node)
        call->stride = DIRECT_STRIDE;

    piece_bytes = call->sliced ? call->stride * group->size : call->stride;
    call->pieces = (call->block + piece_bytes - 1) / piece_bytes;
    call->rounds =
        call->pieces + call->by_node + call->sliced + (call->path == PATH_STAGED ? 1 : 2);
}

/* False if a tensor has gone, or the domain is out of holds. */
static bool take_holds(shoal_group *group)
{
    for (uint32_t rank = 0; rank < group->size; rank++) {
        if (rank == group->rank)
            continue;
        if (hold_retain(group->object.heap, group->offers[rank].tensor,
                        &group->holds[group->hold_count]))
            return false;
        group->hold_count++;
    }
    return true;
}

void transfer_release_holds(shoal_group *group)
{
    while (group->hold_count)
        hold_release(group->object.heap, group->holds[--group->hold_count]);
}

static bool all_are_holding(const shoal_group *group)
{
    for (uint32_t rank = 0; rank < group->size; rank++)
        if (!message_of(group, rank, group->round)->holding)
            return false;
    return true;
}

static void reduce_for_all(shoal_group *group)
{
    struct call *call = &group->call;
    struct share share;
    struct fold fold;

    call->sliced = true;
    call->stride = align_up((call->block + group->size - 1) / group->size, LINE_PAIR);
    share = share_of(group, 0, group->rank);
    fold = fold_for(group, share, call->output + share.start);
    fold.write_back = true;
    for (uint32_t rank = 0; rank < group->size; rank++)
        group->sources[rank] = input_of(group, rank, share);
    fold_run(group->isa, &fold);
}

/* If some rank cannot hold the tensors, the call starts over as a plain one. */
static void advance_shared(shoal_group *group)
{
    struct call *call = &group->call;

    if (call->rounds_done == 1) {
        call->rounds = 3;
        message_of(group, group->rank, group->round + 1)->holding = take_holds(group);
    } else if (call->rounds_done == 2) {
        if (all_are_holding(group)) {
            reduce_for_all(group);
        } else {
            call->path = unheld_path(group);
            call->rounds_done = 1;
        }
        transfer_release_holds(group);
    }
}

void transfer_begin(shoal_group *group)
{
    struct call *call = &group->call;
    uint32_t round = group->round + 1;

    if (call->block * group->size > SMALL_BYTES) {
        call->path = PATH_STAGED;
        message_of(group, group->rank, round)->offer = make_offer(group);
        return;
    }
    call->path = PATH_SMALL;
    call->sliced = false;
    call->stride = call->block;
    if (call->input)
        memcpy(input_copy(group, group->rank, round), call->input,
               call->input_blocks * call->block);
}

void transfer_advance(shoal_group *group)
{
    struct call *call = &group->call;

    if (call->path == PATH_SMALL) {
        call->by_node = reduces_by_node(group);
        if (call->output)
            deliver_whole(group, 0);
        return;
    }
    if (call->rounds_done == 1)
        choose_path(group);
    if (call->path == PATH_SHARED)
        advance_shared(group);
    if (call->path == PATH_SHARED)
        return;
    if (call->rounds_done == 1)
        plan_pieces(group);
    run_phases(group, call->rounds_done - 1);
}
