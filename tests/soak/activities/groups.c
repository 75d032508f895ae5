/*
 * Groups that form from whoever comes, break at each death, and form again. What a rank calls and
 * passes follows from how many calls its group has finished, so each can check its result alone.
 */
#include "tests/soak/soak.h"

#define MOST_RANKS 3
#define MOST_ELEMENTS 40000

enum operation {
    ALLREDUCE,
    ALLGATHER,
    BROADCAST,
    BARRIER,
    OPERATION_COUNT,
};

static const char *const names[MOST_RANKS + 1] = {[2] = "pair", [3] = "trio"};

static struct member {
    shoal_group *group;
    int rank, ranks;
    uint64_t finished;
    bool under_way; /* the call timed out, and is to be repeated */
    shoal_tensor tensor;
    int64_t *input, *output;
} member;

static int64_t private_buffer[(1 + MOST_RANKS) * MOST_ELEMENTS];

static enum operation next_operation(void)
{
    return (enum operation)(member.finished % OPERATION_COUNT);
}

static size_t next_count(void)
{
    uint64_t random = hash_mix(hash_combine(ledger->round, member.finished));

    return 1 + (random >> 8) % (random % 16 ? 100 : MOST_ELEMENTS);
}

static int next_root(void)
{
    return (int)(member.finished % (uint64_t)member.ranks);
}

static int64_t element(int rank, size_t index)
{
    return (int64_t)((member.finished + 1) * 1000003 + index) << 8 * rank;
}

static void leave(void)
{
    CALL_VOID(shoal_group_close(member.group));
    CALL(shoal_tensor_release(member.tensor), 0);
    member = (struct member){0};
}

/* Buffers in a tensor are read in place by the other ranks, even as their owner is killed. */
static void choose_buffers(void)
{
    int64_t length = ARRAY_SIZE(private_buffer);

    member.input = private_buffer;
    if (!one_in(4) &&
        !CALL(shoal_tensor_alloc(self.domain, SHOAL_INT64, 1, &length, NULL, &member.tensor),
              MAY_ALLOCATE))
        member.input = shoal_tensor_data(member.tensor);
    member.output = member.input + MOST_ELEMENTS;
}

static bool join(void)
{
    member.ranks = 2 + (int)draw(MOST_RANKS - 1);
    member.rank = (int)draw((uint64_t)member.ranks);
    if (CALL(shoal_group_open(self.domain, names[member.ranks], member.rank, member.ranks, NULL,
                              &member.group),
             MAY_ALLOCATE | MAY(SHOAL_ERR_BUSY)))
        return false;
    choose_buffers();
    return true;
}

static int call_next(size_t count, uint64_t timeout)
{
    switch (next_operation()) {
    case ALLREDUCE:
        return shoal_group_allreduce(member.group, member.input, count, SHOAL_INT64, SHOAL_SUM,
                                     timeout, member.output);
    case ALLGATHER:
        return shoal_group_allgather(member.group, member.input, count, SHOAL_INT64, timeout,
                                     member.output);
    case BROADCAST:
        return shoal_group_broadcast(member.group, member.input, count, SHOAL_INT64, next_root(),
                                     timeout);
    default:
        return shoal_group_barrier(member.group, timeout);
    }
}

static bool is_right(size_t count, size_t index)
{
    int64_t sum = 0;

    for (int rank = 0; rank < member.ranks; rank++) {
        sum += element(rank, index);
        if (next_operation() == ALLGATHER &&
            member.output[(size_t)rank * count + index] != element(rank, index))
            return false;
    }
    if (next_operation() == ALLREDUCE && member.output[index] != sum)
        return false;
    return member.input[index] ==
           element(next_operation() == BROADCAST ? next_root() : member.rank, index);
}

static void check_result(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!is_right(count, i)) {
            found(CORRUPTED, 1, "%s: operation %d has a wrong element %zu of %zu",
                  names[member.ranks], next_operation(), i, count);
            return;
        }
    }
}

static bool step(void)
{
    size_t count;
    int rc;

    if (!member.group && !join())
        return false;
    count = next_count();
    for (size_t i = 0; i < count && !member.under_way; i++)
        member.input[i] = element(member.rank, i);
    rc = CALL(call_next(count, one_in(8) ? draw(200 * MICROSECOND) : 0),
              MAY_WAIT | MAY(SHOAL_ERR_PEER_DIED));
    member.under_way = rc;
    if (!rc) {
        check_result(count);
        member.finished++;
    }
    if ((rc && !(MAY(rc) & MAY_WAIT)) || one_in(512))
        leave();
    return !rc;
}

/* A group whose ranks have all been killed stays until someone meets it. */
static void remove_groups(void)
{
    for (int ranks = 2; ranks <= MOST_RANKS; ranks++)
        delete_object(names[ranks]);
}

const struct activity group_activity = {
    .name = "groups", .weight = 4, .step = step, .rest = leave, .remove = remove_groups};
