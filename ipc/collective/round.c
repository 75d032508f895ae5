/* Taking a call through its rounds. group.h has the protocol. */
#include "ipc/collective/group.h"

#include <stdio.h>

#include "shm/base/clock.h"

const char *operation_name(enum operation operation)
{
    static const char *const names[OP_COUNT] = {
        [OP_REFUSED] = "a refused call", [OP_BARRIER] = "barrier",
        [OP_BROADCAST] = "broadcast",    [OP_REDUCE] = "reduce",
        [OP_ALLREDUCE] = "allreduce",    [OP_REDUCE_SCATTER] = "reduce_scatter",
        [OP_GATHER] = "gather",          [OP_ALLGATHER] = "allgather",
        [OP_SCATTER] = "scatter",        [OP_ALLTOALL] = "alltoall",
    };

    return names[operation];
}

static const char *reduction_name(shoal_reduction reduction)
{
    static const char *const names[] = {
        [SHOAL_SUM] = "sum",   [SHOAL_PRODUCT] = "product", [SHOAL_MIN] = "min",
        [SHOAL_MAX] = "max",   [SHOAL_MEAN] = "mean",       [SHOAL_BIT_AND] = "and",
        [SHOAL_BIT_OR] = "or", [SHOAL_BIT_XOR] = "xor",
    };

    return names[reduction];
}

static int differ(const shoal_group *group, uint32_t rank, const char *what, const char *theirs,
                  const char *ours)
{
    return fail(SHOAL_ERR_MISMATCH,
                "group '%s': the ranks disagree on the %s: rank %u has %s, but rank %u has %s",
                group->object.name, what, rank, theirs, group->rank, ours);
}

static int numbers_differ(const shoal_group *group, uint32_t rank, const char *what,
                          uint64_t theirs, uint64_t ours)
{
    char texts[2][24];

    snprintf(texts[0], sizeof(texts[0]), "%" PRIu64, theirs);
    snprintf(texts[1], sizeof(texts[1]), "%" PRIu64, ours);
    return differ(group, rank, what, texts[0], texts[1]);
}

static COLD int report_mismatch(const shoal_group *group, uint32_t rank,
                                const struct message *message)
{
    union signature theirs = message->signature, ours = group->call.signature;

    if (theirs.operation == OP_REFUSED)
        return fail(SHOAL_ERR_MISMATCH,
                    "group '%s': rank %u passed bad arguments; its own error says which",
                    group->object.name, rank);
    if (theirs.operation != ours.operation)
        return differ(group, rank, "operation", operation_name(theirs.operation),
                      operation_name(ours.operation));
    if (theirs.dtype != ours.dtype)
        return differ(group, rank, "dtype", shoal_dtype_name(theirs.dtype),
                      shoal_dtype_name(ours.dtype));
    if (theirs.reduction != ours.reduction)
        return differ(group, rank, "reduction", reduction_name(theirs.reduction),
                      reduction_name(ours.reduction));
    if (theirs.root != ours.root)
        return numbers_differ(group, rank, "root", theirs.root, ours.root);
    return numbers_differ(group, rank, "count", message->count, group->call.count);
}

HOT_INLINE int check_agreement(const shoal_group *group)
{
    const struct call *call = &group->call;

    if (unlikely(call->signature.operation == OP_REFUSED))
        return 0;
    for (uint32_t rank = 0; rank < group->size; rank++) {
        const struct message *message = message_of(group, rank, group->round);

        if (rank != group->rank && unlikely(message->signature.word != call->signature.word ||
                                            message->count != call->count))
            return error_negative(report_mismatch(group, rank, message));
    }
    return 0;
}

HOT_INLINE void post(shoal_group *group)
{
    uint32_t round = ++group->round;

    /* Pairs with the acquire in has_posted(). */
    store_release(&message_of(group, group->rank, round)->round, round);
    event_signal(&group->header->seats[group->rank].posted);
}

HOT_INLINE bool has_posted(const shoal_group *group, uint32_t rank)
{
    return load_acquire(&message_of(group, rank, group->round)->round) == group->round;
}

int group_report_loss(const shoal_group *group)
{
    uint32_t loss = atomic_load(&group->header->loss), rank = loss_rank(loss);

    return fail(SHOAL_ERR_PEER_DIED,
                "group '%s': rank %u (pid %d) has %s; close the group and open it again",
                group->object.name, rank,
                occupant_pid(atomic_load(&group->header->seats[rank].occupant)),
                loss_cause(loss) == LOSS_DIED ? "died" : "left");
}

/* Timeouts keep a literal and format nothing, so each rank has its own. */
#define TEN(tens)                                                                             \
    "rank " tens "0", "rank " tens "1", "rank " tens "2", "rank " tens "3", "rank " tens "4", \
        "rank " tens "5", "rank " tens "6", "rank " tens "7", "rank " tens "8", "rank " tens "9"
#define FIFTY(a, b, c, d, e) TEN(#a), TEN(#b), TEN(#c), TEN(#d), TEN(#e)

static const char rank_names[][sizeof("rank 255")] = {
    FIFTY(, 1, 2, 3, 4),       FIFTY(5, 6, 7, 8, 9),      FIFTY(10, 11, 12, 13, 14),
    FIFTY(15, 16, 17, 18, 19), FIFTY(20, 21, 22, 23, 24), TEN("25"),
};

_Static_assert(ARRAY_SIZE(rank_names) >= SHOAL_MAX_RANKS, "every rank has a name");

static NOINLINE int pause_slowly(shoal_group *group, uint32_t rank, struct waiter *waiter)
{
    struct seat *seat = &group->header->seats[rank];
    struct wait_reason reason = {SHOAL_TIMED_OUT, rank_names[rank],
                                 occupant_peer(load_relaxed(&seat->occupant))};
    int rc = 0;

    /* Pairs with end_group(): a rank that left after its last call has seen every post of it. */
    if (!load_acquire(&group->header->loss))
        rc = object_wait(&group->object, waiter, &seat->posted, reason);
    if (rc == WAIT_PROBE)
        group_probe(group);
    if (load_acquire(&group->header->loss) && !has_posted(group, rank))
        return group_report_loss(group);
    return rc < 0 && !has_posted(group, rank) ? rc : 0;
}

HOT_INLINE int await_round(shoal_group *group, struct waiter *waiter)
{
    for (uint32_t rank = 0; rank < group->size; rank++) {
        while (rank != group->rank && !has_posted(group, rank)) {
            int rc = likely(waiter->spins) ? wait_pause(waiter, NULL)
                                           : pause_slowly(group, rank, waiter);

            if (unlikely(rc < 0))
                return rc;
        }
    }
    return 0;
}

/* A wait that spins afresh, and ends when the one before it would have. */
static void renew(struct waiter *waiter)
{
    uint64_t timeout = waiter->timeout;
    _Atomic uint64_t *last_probe = waiter->last_probe;

    if (waiter->deadline && timeout != SHOAL_FOREVER)
        timeout = waiter->deadline - min_u64(clock_now(), waiter->deadline);
    *waiter = waiter_for(waiter->domain, waiter->mode, timeout);
    waiter->last_probe = last_probe;
}

void call_begin(shoal_group *group)
{
    struct message *message = message_of(group, group->rank, group->round + 1);

    group->call.rounds = 1;
    group->call.rounds_done = 0;
    group->unfinished = true;
    /* The others are polling the message's line, so it is written last, and all at once. */
    transfer_begin(group);
    message->signature = group->call.signature;
    message->count = group->call.count;
    post(group);
}

int call_continue(shoal_group *group, uint64_t timeout)
{
    struct waiter waiter = waiter_for(group->object.domain, group->wait, timeout);
    struct call *call = &group->call;
    int rc;

    waiter.last_probe = &group->last_probe;
    for (;;) {
        if ((rc = await_round(group, &waiter)) < 0)
            break;
        prefetch_for_write(message_of(group, group->rank, group->round + 1));
        if (unlikely(!group->topology.node_count))
            group_learn_topology(group);
        if (call->rounds_done++ == 0 && (rc = check_agreement(group)) < 0)
            break;
        transfer_advance(group);
        if (call->rounds_done == call->rounds)
            break;
        post(group);
        renew(&waiter);
    }
    group->unfinished = rc < 0 && rc != SHOAL_ERR_MISMATCH;
    return rc;
}
