#include <shoal/collective.h>

#include "array.h"
#include "services.h"

/* Up to this size, a collective is first tried with the GIL. */
#define SMALL_MESSAGE (64 * 1024)

static const char *const reductions[] = {"",     "sum", "product", "min", "max",
                                         "mean", "and", "or",      "xor", NULL};

static const struct field option_fields[] = {
    CHOICE_FIELD(shoal_group_options, wait, wait_modes),
    FIELD(shoal_group_options, locality),
    {0},
};

static PyObject *group_open(UNUSED PyObject *type, PyObject *args)
{
    shoal_group_options options = {.size = sizeof(options)};
    uint64_t rank = INT_MAX, size = 0;
    struct resource *resource;
    shoal_group *group = NULL;
    OPENING(opening);

    if (!opening_begin(&opening, args, option_fields, &options) ||
        !read_number(PyDict_GetItemString(opening.options, "rank"), "rank", INT_MAX, &rank) ||
        !read_number(PyDict_GetItemString(opening.options, "size"), "size", INT_MAX, &size))
        return NULL;
    BLOCKING(&opening.call)
        opening.call.status =
            shoal_group_open(opening.domain, opening.name, (int)rank, (int)size, &options, &group);
    if ((resource = opening_finish(&opening, &group_service, group)))
        resource->lone_ends = 1;
    return (PyObject *)resource;
}

enum operation {
    BARRIER,
    BROADCAST,
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    ALLGATHER,
    GATHER,
    SCATTER,
    ALLTOALL,
};

static const char *const operations[] = {"barrier",        "broadcast", "allreduce", "reduce",
                                         "reduce_scatter", "allgather", "gather",    "scatter",
                                         "alltoall",       NULL};

struct collective {
    enum operation operation;
    const void *input;
    void *output;
    shoal_tensor tensor; /* if it is not zeroed, it stands for both */
    size_t count;
    shoal_dtype dtype;
    int reduction, root;
    uint64_t timeout;
};

static int attempt(shoal_group *group, const struct collective *c, uint64_t timeout)
{
    shoal_reduction op = (shoal_reduction)c->reduction;

    switch (c->operation) {
    case BARRIER:
        return shoal_group_barrier(group, timeout);
    case BROADCAST:
        return shoal_group_broadcast(group, c->output, c->count, c->dtype, c->root, timeout);
    case ALLREDUCE:
        if (c->tensor.opaque[0])
            return shoal_group_allreduce_tensor(group, c->tensor, op, timeout);
        return shoal_group_allreduce(group, c->input, c->count, c->dtype, op, timeout, c->output);
    case REDUCE:
        return shoal_group_reduce(group, c->input, c->count, c->dtype, op, c->root, timeout,
                                  c->output);
    case REDUCE_SCATTER:
        return shoal_group_reduce_scatter(group, c->input, c->count, c->dtype, op, timeout,
                                          c->output);
    case ALLGATHER:
        return shoal_group_allgather(group, c->input, c->count, c->dtype, timeout, c->output);
    case GATHER:
        return shoal_group_gather(group, c->input, c->count, c->dtype, c->root, timeout, c->output);
    case SCATTER:
        return shoal_group_scatter(group, c->input, c->count, c->dtype, c->root, timeout,
                                   c->output);
    default:
        return shoal_group_alltoall(group, c->input, c->count, c->dtype, timeout, c->output);
    }
}

static PyObject *run(struct call *call, const struct collective *collective)
{
    bool is_small = collective->count * shoal_dtype_size(collective->dtype) <= SMALL_MESSAGE;

    WAITING(call, collective->timeout, is_small ? TRY_FIRST : RELEASE_FIRST)
        call->status = attempt(call->resource->raw, collective, call->slice);
    return none_or_raise(call->status);
}

static bool begin(struct call *call, PyObject *self)
{
    return call_begin(call, self, &group_service) && call_claim(call, 1);
}

/* How a method's arguments are laid out, and what it does with its arrays. */
enum argument {
    ARRAY_ARGUMENT,
    OUT,
    OP,
    ROOT,
    TIMEOUT,
    ARGUMENTS
};
enum use {
    ONE_BLOCK = 0,
    MANY_BLOCKS = 1,
    ROOT_ONLY = 2
};

static const struct form {
    struct signature signature;
    enum argument meanings[ARGUMENTS];
    unsigned input, output;
} forms[] = {
    [BARRIER] = {{"barrier", 0, 1, {"timeout"}}, {TIMEOUT}, 0, 0},
    [BROADCAST] = {{"broadcast", 1, 3, {"array", "root", "timeout"}},
                   {ARRAY_ARGUMENT, ROOT, TIMEOUT},
                   ONE_BLOCK,
                   ONE_BLOCK},
    [ALLREDUCE] = {{"allreduce", 1, 3, {"array", "op", "timeout", "out"}},
                   {ARRAY_ARGUMENT, OP, TIMEOUT, OUT},
                   ONE_BLOCK,
                   ONE_BLOCK},
    [REDUCE] = {{"reduce", 1, 4, {"array", "op", "root", "timeout", "out"}},
                {ARRAY_ARGUMENT, OP, ROOT, TIMEOUT, OUT},
                ONE_BLOCK,
                ROOT_ONLY},
    [REDUCE_SCATTER] = {{"reduce_scatter", 2, 4, {"array", "out", "op", "timeout"}},
                        {ARRAY_ARGUMENT, OUT, OP, TIMEOUT},
                        MANY_BLOCKS,
                        ONE_BLOCK},
    [ALLGATHER] = {{"allgather", 2, 3, {"array", "out", "timeout"}},
                   {ARRAY_ARGUMENT, OUT, TIMEOUT},
                   ONE_BLOCK,
                   MANY_BLOCKS},
    [GATHER] = {{"gather", 2, 4, {"array", "out", "root", "timeout"}},
                {ARRAY_ARGUMENT, OUT, ROOT, TIMEOUT},
                ONE_BLOCK,
                MANY_BLOCKS | ROOT_ONLY},
    [SCATTER] = {{"scatter", 2, 4, {"array", "out", "root", "timeout"}},
                 {ARRAY_ARGUMENT, OUT, ROOT, TIMEOUT},
                 MANY_BLOCKS | ROOT_ONLY,
                 ONE_BLOCK},
    [ALLTOALL] = {{"alltoall", 2, 3, {"array", "out", "timeout"}},
                  {ARRAY_ARGUMENT, OUT, TIMEOUT},
                  MANY_BLOCKS,
                  MANY_BLOCKS},
};

/* Borrows an array of `blocks` blocks. The first one sets the dtype and the count. */
static bool take_array(struct collective *collective, struct array *array, PyObject *object,
                       enum access access, size_t blocks)
{
    const char *name = operations[collective->operation];
    size_t size, elements;

    if (!array_borrow(array, object, access))
        return false;
    size = shoal_dtype_size(array->info.dtype);
    elements = array->info.bytes / size;
    if (!array->contiguous || (uintptr_t)array->info.data % size)
        return raise_as(SHOAL_ERR_SHAPE, "%s: the arrays must be contiguous and aligned", name);
    if (!collective->dtype) {
        collective->dtype = array->info.dtype;
        collective->count = elements / blocks;
    }
    if (array->info.dtype != collective->dtype)
        return raise_as(SHOAL_ERR_DTYPE, "%s: the array is %s, but out is %s", name,
                        shoal_dtype_name(collective->dtype), shoal_dtype_name(array->info.dtype));
    if (elements != collective->count * blocks)
        return raise_as(SHOAL_ERR_SHAPE, "%s: an array of %zu elements is not %zu blocks of %zu",
                        name, elements, blocks, collective->count);
    return true;
}

static bool take_arrays(const struct call *call, struct collective *collective,
                        PyObject *const *given, struct array *input, struct array *output)
{
    const struct form *form = &forms[collective->operation];
    shoal_group_info info = {.size = sizeof(info), .ranks = 1};
    bool reads, writes, in_place;

    if (form->input || form->output)
        shoal_group_describe(call->resource->raw, &info);
    reads = !(form->input & ROOT_ONLY) || info.rank == collective->root;
    writes = !(form->output & ROOT_ONLY) || info.rank == collective->root;
    in_place = writes && !is_given(given[OUT]) && !((form->input | form->output) & MANY_BLOCKS);
    if (reads &&
        !take_array(collective, input, given[ARRAY_ARGUMENT], in_place ? TO_WRITE : TO_READ,
                    form->input & MANY_BLOCKS ? (size_t)info.ranks : 1))
        return false;
    if (writes && !in_place &&
        !take_array(collective, output, given[OUT], TO_WRITE,
                    form->output & MANY_BLOCKS ? (size_t)info.ranks : 1))
        return false;
    collective->input = reads ? input->info.data : NULL;
    collective->output = !writes ? NULL : in_place ? input->info.data : output->info.data;
    if (in_place && input->tensor && tensor_is_native(input->tensor, call->resource->domain))
        collective->tensor = input->tensor->raw;
    return true;
}

/*
 * The other ranks would wait for a call whose arguments have raised, so this makes one that the
 * library refuses, which tells them. That first waits for them to have seen an earlier refusal.
 */
static PyObject *refuse(struct call *call, uint64_t timeout)
{
    OWNED *type = NULL;
    OWNED *value = NULL;
    OWNED *traceback = NULL;

    PyErr_Fetch(&type, &value, &traceback);
    WAITING(call, timeout, TRY_FIRST)
        call->status = shoal_group_broadcast(call->resource->raw, NULL, 0, 0, 0, call->slice);
    if (call->status == STATUS_RAISED || call->status == SHOAL_TIMED_OUT)
        return raise_status(call->status);
    PyErr_Restore(Py_XNewRef(type), Py_XNewRef(value), Py_XNewRef(traceback));
    return NULL;
}

static PyObject *collect(enum operation operation, PyObject *self, PyObject *const *args,
                         Py_ssize_t nargs, PyObject *kwnames)
{
    struct collective collective = {.operation = operation, .reduction = SHOAL_SUM};
    PyObject *sorted[ARGUMENTS] = {0}, *given[ARGUMENTS] = {0};
    const struct form *form = &forms[operation];
    uint64_t root = 0;
    CALL(call);
    ARRAY(input);
    ARRAY(output);

    if (!sort_arguments(&form->signature, args, nargs, kwnames, sorted) || !begin(&call, self))
        return NULL;
    for (int i = 0; form->signature.names[i]; i++)
        given[form->meanings[i]] = sorted[i];
    if (read_timeout(given[TIMEOUT], &collective.timeout) &&
        read_choice(given[OP], "op", reductions, &collective.reduction) &&
        read_number(given[ROOT], "root", INT_MAX, &root)) {
        collective.root = (int)root;
        if (operation == BARRIER || take_arrays(&call, &collective, given, &input, &output))
            return run(&call, &collective);
    }
    return refuse(&call, collective.timeout);
}

#define COLLECTIVE(name, operation)                                                        \
    static PyObject *group_##name(PyObject *self, PyObject *const *args, Py_ssize_t nargs, \
                                  PyObject *kwnames)                                       \
    {                                                                                      \
        return collect(operation, self, args, nargs, kwnames);                             \
    }

COLLECTIVE(barrier, BARRIER)
COLLECTIVE(broadcast, BROADCAST)
COLLECTIVE(allreduce, ALLREDUCE)
COLLECTIVE(reduce, REDUCE)
COLLECTIVE(reduce_scatter, REDUCE_SCATTER)
COLLECTIVE(allgather, ALLGATHER)
COLLECTIVE(gather, GATHER)
COLLECTIVE(scatter, SCATTER)
COLLECTIVE(alltoall, ALLTOALL)

static bool read_address(PyObject *argument, void **address)
{
    return (*address = PyLong_AsVoidPtr(argument)) || !PyErr_Occurred();
}

static PyObject *group_call(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                            PyObject *kwnames)
{
    static const struct signature signature = {
        "_call", 8, 8, {"operation", "input", "output", "count", "dtype", "op", "root", "timeout"}};
    struct collective collective = {.reduction = SHOAL_SUM};
    PyObject *given[8] = {0};
    int operation = BARRIER;
    uint64_t root = 0;
    void *input;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_choice(given[0], "operation", operations, &operation) ||
        !read_address(given[1], &input) || !read_address(given[2], &collective.output) ||
        !read_number(given[3], "count", INT64_MAX, &collective.count) ||
        !read_dtype(given[4], &collective.dtype) ||
        !read_choice(given[5], "op", reductions, &collective.reduction) ||
        !read_number(given[6], "root", INT_MAX, &root) ||
        !read_timeout(given[7], &collective.timeout) || !begin(&call, self))
        return NULL;
    collective.operation = (enum operation)operation;
    collective.input = input;
    collective.root = (int)root;
    return run(&call, &collective);
}

static bool describe(PyObject *self, shoal_group_info *info)
{
    CALL(call);
    shoal_group *group = call_begin(&call, self, &group_service);
    int status;

    if (!group)
        return false;
    *info = (shoal_group_info){.size = sizeof(*info)};
    return !(status = shoal_group_describe(group, info)) || raise_status(status);
}

static PyObject *group_lost_rank(PyObject *self, UNUSED void *closure)
{
    shoal_group_info info;

    if (!describe(self, &info))
        return NULL;
    return info.lost_rank < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(info.lost_rank);
}

static PyObject *group_lost_by_death(PyObject *self, UNUSED void *closure)
{
    shoal_group_info info;

    return describe(self, &info) ? PyBool_FromLong(info.lost_by_death) : NULL;
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", group_open),
    FAST_METHOD("barrier", group_barrier,
                "barrier($self, timeout=None)\n--\n\nWaits until every rank has called it."),
    FAST_METHOD("broadcast", group_broadcast,
                "broadcast($self, array, root=0, timeout=None)\n--\n\n"
                "Copies the root's array into everyone else's."),
    FAST_METHOD(
        "allreduce", group_allreduce,
        "allreduce($self, array, op='sum', timeout=None, *, out=None)\n--\n\n"
        "Combines everyone's array, in place or into `out`. All get the same bits.\n\n"
        "It is fastest in place on a Tensor, into which the other ranks then write. If that\n"
        "fails, a slow rank may still do so: release the tensor, and do not use it again."),
    FAST_METHOD("reduce", group_reduce,
                "reduce($self, array, op='sum', root=0, timeout=None, *, out=None)\n--\n\n"
                "As allreduce(), but only the root gets the result."),
    FAST_METHOD("reduce_scatter", group_reduce_scatter,
                "reduce_scatter($self, array, out, op='sum', timeout=None)\n--\n\n"
                "Rank r gets the combination of block r of everyone's array."),
    FAST_METHOD("allgather", group_allgather,
                "allgather($self, array, out, timeout=None)\n--\n\n"
                "Block r of everyone's `out` becomes rank r's array."),
    FAST_METHOD("gather", group_gather,
                "gather($self, array, out, root=0, timeout=None)\n--\n\n"
                "As allgather(), but only the root has an `out`."),
    FAST_METHOD("scatter", group_scatter,
                "scatter($self, array, out, root=0, timeout=None)\n--\n\n"
                "Rank r gets block r of the root's array."),
    FAST_METHOD("alltoall", group_alltoall,
                "alltoall($self, array, out, timeout=None)\n--\n\n"
                "Block r of rank s's array becomes block s of rank r's `out`."),
    FAST_METHOD("_call", group_call,
                "Any collective, on addresses that the caller vouches for. `count` is of a block."),
    {0},
};

static PyGetSetDef properties[] = {
    {"lost_rank", group_lost_rank, NULL, "The first rank known to have died or left, or None.",
     NULL},
    {"lost_by_death", group_lost_by_death, NULL, "Whether `lost_rank` died, and did not leave.",
     NULL},
    {0},
};

static void close_group(void *raw)
{
    shoal_group_close(raw);
}

const struct service group_service = {
    "shoal._native.Group",
    close_group,
    (PyType_Slot[]){{Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}},
};
