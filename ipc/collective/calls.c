/* The public collectives: checking their arguments, and starting or continuing a call. */
#include "ipc/collective/group.h"

/* In bytes. More than any address space holds, and far from overflow when times the ranks. */
#define MAX_BLOCK (UINT64_C(1) << 52)

/* How an operation uses one of its buffers. */
enum buffer_use {
    ONE_BLOCK = 0,
    MANY_BLOCKS = 1, /* one for each rank */
    ROOT_ONLY = 2,
};

struct arguments {
    enum operation operation;
    unsigned input_use, output_use;
    bool reduces;
    const void *input;
    size_t count;
    shoal_dtype dtype;
    shoal_reduction reduction;
    int root;
    void *output;
};

#define bad_argument(status, group, arguments, format, ...)       \
    fail(status, "group '%s': %s: " format, (group)->object.name, \
         operation_name((arguments)->operation), __VA_ARGS__)

/* Returns the size of an element. */
HOT_INLINE int check_values(const shoal_group *group, const struct arguments *arguments)
{
    shoal_dtype dtype = arguments->dtype;
    size_t size = arguments->reduces ? reducible_size(dtype) : shoal_dtype_size(dtype);

    if (unlikely(!size && !shoal_dtype_size(dtype)))
        return bad_argument(SHOAL_ERR_DTYPE, group, arguments, "%d is not a dtype", (int)dtype);
    if (unlikely(!size))
        return bad_argument(SHOAL_ERR_DTYPE, group, arguments,
                            "cannot reduce %s; use float16, bfloat16, float32, float64, a signed "
                            "integer or uint8",
                            shoal_dtype_name(dtype));
    if (unlikely(arguments->reduces &&
                 (arguments->reduction < SHOAL_SUM || arguments->reduction > SHOAL_BIT_XOR)))
        return bad_argument(SHOAL_ERR_INVALID, group, arguments, "%d is not a reduction",
                            (int)arguments->reduction);
    if (unlikely(is_bitwise(arguments->reduction) && !is_integer(dtype)))
        return bad_argument(SHOAL_ERR_DTYPE, group, arguments,
                            "a bitwise reduction takes integers, not %s", shoal_dtype_name(dtype));
    if (unlikely((uint32_t)arguments->root >= group->size))
        return bad_argument(SHOAL_ERR_INVALID, group, arguments,
                            "the root is %d, but the ranks are 0 to %u", arguments->root,
                            group->size - 1);
    if (unlikely(arguments->count > MAX_BLOCK || arguments->count * size > MAX_BLOCK))
        return bad_argument(SHOAL_ERR_LIMIT, group, arguments,
                            "%zu elements are more than memory can hold", arguments->count);
    return (int)size;
}

HOT_INLINE bool overlap_is_allowed(const shoal_group *group, const struct call *call)
{
    uintptr_t input = (uintptr_t)call->input, output = (uintptr_t)call->output;
    uint64_t own = group->rank * call->block;

    if (input + call->input_blocks * call->block <= output ||
        output + call->output_blocks * call->block <= input)
        return true;
    if (call->input_blocks == call->output_blocks)
        return input == output;
    return call->input_blocks > 1 ? output == input + own : input == output + own;
}

/* Fills in what `call` has from the caller. */
HOT_INLINE int describe_call(const shoal_group *group, const struct arguments *arguments,
                             struct call *call)
{
    bool is_root = (uint32_t)arguments->root == group->rank;
    bool reads = arguments->count && (is_root || !(arguments->input_use & ROOT_ONLY));
    bool writes = arguments->count && (is_root || !(arguments->output_use & ROOT_ONLY));
    int size = arguments->operation == OP_BARRIER ? 0 : check_values(group, arguments);

    if (unlikely(size < 0))
        return size;
    call->signature = (union signature){
        {arguments->operation, arguments->dtype, arguments->reduction, arguments->root}};
    call->count = arguments->count;
    call->input = reads ? arguments->input : NULL;
    call->output = writes ? arguments->output : NULL;
    call->block = arguments->count * size;
    call->input_blocks = arguments->input_use & MANY_BLOCKS ? group->size : 1;
    call->output_blocks = arguments->output_use & MANY_BLOCKS ? group->size : 1;
    if (unlikely((reads && !call->input) || (writes && !call->output)))
        return bad_argument(SHOAL_ERR_INVALID, group, arguments, "the %s is NULL",
                            reads && !call->input ? "input" : "output");
    if (unlikely(reads && writes && !overlap_is_allowed(group, call)))
        return bad_argument(SHOAL_ERR_INVALID, group, arguments, "%s",
                            "the input and the output overlap, but not as they do in place");
    return 0;
}

/* The others must not hang, nor match their call with this rank's next. It waits for them then. */
static COLD int refuse(shoal_group *group, int status)
{
    group->call = (struct call){.signature.operation = OP_REFUSED};
    call_begin(group);
    return status;
}

static COLD int repeat(shoal_group *group, const struct arguments *arguments, hold_ref tensor,
                       uint64_t timeout)
{
    const struct call *first = &group->call;
    struct call again;

    if (describe_call(group, arguments, &again) == 0 &&
        again.signature.word == first->signature.word && again.count == first->count &&
        again.input == first->input && again.output == first->output && tensor == first->tensor)
        return call_continue(group, timeout);
    if (atomic_load(&group->header->loss))
        return group_report_loss(group);
    return bad_argument(SHOAL_ERR_INVALID, group, arguments,
                        "an earlier %s is unfinished; repeat it with the same arguments, or close "
                        "the group",
                        operation_name(first->signature.operation));
}

HOT_INLINE int run_entered(shoal_group *group, struct arguments arguments, hold_ref tensor,
                           uint64_t timeout)
{
    int rc;

    if (unlikely(group->unfinished)) {
        struct arguments copy = arguments; /* so that only this path keeps them in memory */

        if (group->call.signature.operation != OP_REFUSED)
            return repeat(group, &copy, tensor, timeout);
        if ((rc = call_continue(group, timeout)) < 0)
            return rc;
    }
    if (unlikely((rc = describe_call(group, &arguments, &group->call)) < 0))
        return refuse(group, rc);
    group->call.tensor = tensor;
    call_begin(group);
    return call_continue(group, timeout);
}

HOT_INLINE int run(shoal_group *group, struct arguments arguments, uint64_t timeout)
{
    int rc = object_enter(group);

    return unlikely(rc < 0) ? rc : run_entered(group, arguments, 0, timeout);
}

static COLD int refuse_tensor(shoal_group *group, shoal_tensor tensor, uint64_t timeout)
{
    int rc;

    if (group->unfinished && group->call.signature.operation == OP_REFUSED &&
        (rc = call_continue(group, timeout)) < 0)
        return rc;
    rc = tensor_refuse(group->object.domain, tensor);
    return group->unfinished ? rc : refuse(group, rc);
}

int shoal_group_barrier(shoal_group *group, uint64_t timeout)
{
    return run(group, (struct arguments){.operation = OP_BARRIER}, timeout);
}

int shoal_group_broadcast(shoal_group *group, void *buffer, size_t count, shoal_dtype dtype,
                          int root, uint64_t timeout)
{
    struct arguments arguments = {OP_BROADCAST, ROOT_ONLY, ONE_BLOCK, false, buffer,
                                  count,        dtype,     0,         root,  buffer};

    return run(group, arguments, timeout);
}

int shoal_group_allreduce(shoal_group *group, const void *input, size_t count, shoal_dtype dtype,
                          shoal_reduction reduction, uint64_t timeout, void *output)
{
    struct arguments arguments = {OP_ALLREDUCE, ONE_BLOCK, ONE_BLOCK, true, input,
                                  count,        dtype,     reduction, 0,    output};

    return run(group, arguments, timeout);
}

int shoal_group_allreduce_tensor(shoal_group *group, shoal_tensor tensor, shoal_reduction reduction,
                                 uint64_t timeout)
{
    struct arguments arguments = {
        .operation = OP_ALLREDUCE, .reduces = true, .reduction = reduction};
    const struct heap *heap;
    hold_ref ref;
    int rc = object_enter(group);

    if (unlikely(rc < 0))
        return rc;
    heap = group->object.heap;
    if (unlikely(tensor_ref(heap, tensor, &ref)))
        return refuse_tensor(group, tensor, timeout);
    arguments.input = arguments.output = hold_data(heap, ref);
    arguments.dtype = load_relaxed(&descriptor_of(heap, ref)->dtype);
    arguments.count = tensor_bytes(heap, ref) >> __builtin_ctzl(shoal_dtype_size(arguments.dtype));
    return run_entered(group, arguments, ref, timeout);
}

int shoal_group_reduce(shoal_group *group, const void *input, size_t count, shoal_dtype dtype,
                       shoal_reduction reduction, int root, uint64_t timeout, void *output)
{
    struct arguments arguments = {OP_REDUCE, ONE_BLOCK, ROOT_ONLY, true, input,
                                  count,     dtype,     reduction, root, output};

    return run(group, arguments, timeout);
}

int shoal_group_reduce_scatter(shoal_group *group, const void *input, size_t count,
                               shoal_dtype dtype, shoal_reduction reduction, uint64_t timeout,
                               void *output)
{
    struct arguments arguments = {
        OP_REDUCE_SCATTER, MANY_BLOCKS, ONE_BLOCK, true, input, count, dtype, reduction, 0, output};

    return run(group, arguments, timeout);
}

int shoal_group_allgather(shoal_group *group, const void *input, size_t count, shoal_dtype dtype,
                          uint64_t timeout, void *output)
{
    struct arguments arguments = {OP_ALLGATHER, ONE_BLOCK, MANY_BLOCKS, false, input,
                                  count,        dtype,     0,           0,     output};

    return run(group, arguments, timeout);
}

int shoal_group_gather(shoal_group *group, const void *input, size_t count, shoal_dtype dtype,
                       int root, uint64_t timeout, void *output)
{
    struct arguments arguments = {
        OP_GATHER, ONE_BLOCK, MANY_BLOCKS | ROOT_ONLY, false, input, count, dtype, 0, root, output};

    return run(group, arguments, timeout);
}

int shoal_group_scatter(shoal_group *group, const void *input, size_t count, shoal_dtype dtype,
                        int root, uint64_t timeout, void *output)
{
    struct arguments arguments = {
        OP_SCATTER, MANY_BLOCKS | ROOT_ONLY, ONE_BLOCK, false, input, count, dtype, 0, root,
        output};

    return run(group, arguments, timeout);
}

int shoal_group_alltoall(shoal_group *group, const void *input, size_t count, shoal_dtype dtype,
                         uint64_t timeout, void *output)
{
    struct arguments arguments = {OP_ALLTOALL, MANY_BLOCKS, MANY_BLOCKS, false, input,
                                  count,       dtype,       0,           0,     output};

    return run(group, arguments, timeout);
}
