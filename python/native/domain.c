#include <shoal/observe.h>

#include "store.h"

static const struct field option_fields[] = {
    CHOICE_FIELD(shoal_domain_options, mode, open_modes),
    FIELD(shoal_domain_options, capacity),
    FIELD(shoal_domain_options, warm_bytes),
    SECONDS_FIELD(shoal_domain_options, timeout),
    {0},
};

static const struct field stats_fields[] = {
    FIELD(shoal_domain_stats, capacity),
    FIELD(shoal_domain_stats, used_bytes),
    FIELD(shoal_domain_stats, resident_bytes),
    FIELD(shoal_domain_stats, huge_bytes),
    FIELD(shoal_domain_stats, unplaced_bytes),
    FIELD(shoal_domain_stats, tensors),
    FIELD(shoal_domain_stats, tensor_bytes),
    FIELD(shoal_domain_stats, objects),
    FIELD(shoal_domain_stats, peers),
    FIELD(shoal_domain_stats, recoveries),
    {0},
};

/* A domain's resource keeps its name, which a tensor needs to be pickled. */
static PyObject *domain_open(UNUSED PyObject *type, PyObject *args)
{
    shoal_domain_options options = {.size = sizeof(options)};
    shoal_domain *domain = NULL;
    struct resource *resource;
    struct call call = {0};
    PyObject *name, *given;
    OWNED *encoded = NULL;
    const char *text;

    if (!PyArg_ParseTuple(args, "OO!", &name, &PyDict_Type, &given) ||
        (name != Py_None && !PyUnicode_FSConverter(name, &encoded)) ||
        !read_options(given, option_fields, &options))
        return NULL;
    text = encoded ? PyBytes_AsString(encoded) : NULL;
    BLOCKING(&call)
        call.status = shoal_domain_open(text, &options, &domain);
    if (call.status)
        return raise_status(call.status);
    if (!(resource = resource_new(&domain_service, domain, NULL)))
        return NULL;
    resource->keeps = text ? Py_NewRef(name) : PyUnicode_DecodeFSDefault(shoal_domain_name(domain));
    return Py_BuildValue("NO", resource, resource->keeps);
}

static PyObject *allocate(PyObject *self, PyObject *const given[3], bool zeroed)
{
    shoal_tensor_options options = {.size = sizeof(options), .zeroed = zeroed};
    shoal_tensor_info like;
    CALL(call);

    like.dtype = SHOAL_FLOAT32;
    if (!read_shape(given[0], &like.ndim, like.shape) || !read_dtype(given[1], &like.dtype) ||
        (given[2] && !read_placement(given[2], &options.placement)) ||
        !call_begin(&call, self, &domain_service))
        return NULL;
    return (PyObject *)tensor_alloc(call.resource, &like, zeroed || given[2] ? &options : NULL);
}

static PyObject *domain_empty(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                              PyObject *kwnames)
{
    static const struct signature signature = {"empty", 1, 2, {"shape", "dtype", "placement"}};
    PyObject *given[3] = {0};

    return sort_arguments(&signature, args, nargs, kwnames, given) ? allocate(self, given, false)
                                                                   : NULL;
}

static PyObject *domain_zeros(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                              PyObject *kwnames)
{
    static const struct signature signature = {"zeros", 1, 2, {"shape", "dtype", "placement"}};
    PyObject *given[3] = {0};

    return sort_arguments(&signature, args, nargs, kwnames, given) ? allocate(self, given, true)
                                                                   : NULL;
}

static PyObject *domain_tensor(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                               PyObject *kwnames)
{
    static const struct signature signature = {"tensor", 1, 1, {"array", "placement"}};
    shoal_tensor_options options = {.size = sizeof(options)};
    PyObject *given[2] = {0};
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_placement(given[1], &options.placement) || !call_begin(&call, self, &domain_service))
        return NULL;
    return (PyObject *)tensor_copy(call.resource, given[0], given[1] ? &options : NULL);
}

static PyObject *domain_peer(PyObject *self, UNUSED void *closure)
{
    CALL(call);
    shoal_domain *domain = call_begin(&call, self, &domain_service);

    return domain ? PyLong_FromUnsignedLong(shoal_domain_self(domain)) : NULL;
}

static PyObject *domain_peer_alive(PyObject *self, PyObject *argument)
{
    CALL(call);
    shoal_domain *domain = call_begin(&call, self, &domain_service);
    uint64_t peer = 0;

    if (!domain || !read_number(argument, "peer", UINT32_MAX, &peer))
        return NULL;
    return PyBool_FromLong(shoal_domain_peer_alive(domain, (shoal_peer)peer));
}

static PyObject *domain_delete(PyObject *self, PyObject *argument)
{
    CALL(call);
    shoal_domain *domain = call_begin(&call, self, &domain_service);
    OWNED *encoded = NULL;
    const char *name;

    if (!domain || !PyUnicode_FSConverter(argument, &encoded))
        return NULL;
    name = PyBytes_AsString(encoded);
    BLOCKING(&call)
        call.status = shoal_domain_delete(domain, name);
    return none_or_raise(call.status);
}

static PyObject *run(PyObject *self, int (*function)(shoal_domain *))
{
    CALL(call);
    shoal_domain *domain = call_begin(&call, self, &domain_service);

    if (!domain)
        return NULL;
    BLOCKING(&call)
        call.status = function(domain);
    return none_or_raise(call.status);
}

static PyObject *domain_recover(PyObject *self, UNUSED PyObject *nothing)
{
    return run(self, shoal_domain_recover);
}

static PyObject *domain_trim(PyObject *self, UNUSED PyObject *nothing)
{
    return run(self, shoal_arena_trim);
}

static int check(shoal_domain *domain)
{
    return shoal_domain_check(domain, NULL, NULL);
}

static PyObject *domain_check(PyObject *self, UNUSED PyObject *nothing)
{
    return run(self, check);
}

static PyObject *domain_stats(PyObject *self, UNUSED PyObject *nothing)
{
    shoal_domain_stats stats = {.size = sizeof(stats)};
    CALL(call);
    shoal_domain *domain = call_begin(&call, self, &domain_service);

    if (!domain)
        return NULL;
    BLOCKING(&call)
        call.status = shoal_domain_stat(domain, &stats);
    return call.status ? raise_status(call.status) : report_new(stats_fields, &stats);
}

static void list_peer(const shoal_peer_info *peer, void *list)
{
    static const struct field fields[] = {
        FIELD(shoal_peer_info, peer),
        FIELD(shoal_peer_info, pid),
        FIELD(shoal_peer_info, held_tensors),
        FIELD(shoal_peer_info, held_bytes),
        FIELD(shoal_peer_info, allocated_bytes),
        {0},
    };
    OWNED *report = NULL;

    if (!*(PyObject **)list || !peer->alive)
        return;
    report = report_new(fields, peer);
    listing_add(list, report && report_add(report, "command", text_new(peer->command))
                          ? Py_NewRef(report)
                          : NULL);
}

static void list_object(const shoal_object_info *object, void *list)
{
    if (*(PyObject **)list && *object->name && !object->part)
        listing_add(list, Py_BuildValue("{s:N, s:s, s:K}", "name",
                                        PyUnicode_DecodeFSDefault(object->name), "kind",
                                        object->kind, "bytes", (unsigned long long)object->bytes));
}

static PyObject *domain_peers(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_domain *domain = call_begin(&call, self, &domain_service);
    OWNED *list = domain ? PyList_New(0) : NULL;

    if (list && (call.status = shoal_domain_list_peers(domain, list_peer, &list)))
        return raise_status(call.status);
    return Py_XNewRef(list);
}

static PyObject *domain_objects(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_domain *domain = call_begin(&call, self, &domain_service);
    OWNED *list = domain ? PyList_New(0) : NULL;

    if (list && (call.status = shoal_domain_list_objects(domain, list_object, &list)))
        return raise_status(call.status);
    return Py_XNewRef(list);
}

static PyObject *domain_reserve(PyObject *self, PyObject *args)
{
    shoal_tensor_options options = {.size = sizeof(options)};
    CALL(call);
    shoal_domain *domain = call_begin(&call, self, &domain_service);
    PyObject *size, *placement;
    uint64_t bytes = 0;

    if (!domain || !PyArg_ParseTuple(args, "OO", &size, &placement) ||
        !read_number(size, "size", UINT64_MAX, &bytes) ||
        !read_placement(placement, &options.placement))
        return NULL;
    BLOCKING(&call)
        call.status = shoal_arena_reserve(domain, bytes, &options);
    return none_or_raise(call.status);
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", domain_open),
    FAST_METHOD("empty", domain_empty,
                "empty($self, shape, dtype='float32', *, placement=None)\n--\n\n"
                "A new tensor, whose contents are whatever was there.\n\n"
                "`placement` is a NUMA node, 'interleaved', or by default 'local'."),
    FAST_METHOD("zeros", domain_zeros,
                "zeros($self, shape, dtype='float32', *, placement=None)\n--\n\n"
                "A new tensor of zeros."),
    FAST_METHOD("tensor", domain_tensor,
                "tensor($self, array, *, placement=None)\n--\n\n"
                "A new tensor with a copy of an array, which need not be contiguous."),
    {"peer_alive", domain_peer_alive, METH_O,
     "peer_alive($self, peer, /)\n--\n\nAsks the kernel whether a peer is still attached."},
    {"delete", domain_delete, METH_O,
     "delete($self, name, /)\n--\n\n"
     "Frees an object's name, and drops what it contains. Its waiters get NotFoundError."},
    {"recover", domain_recover, METH_NOARGS,
     "recover($self)\n--\n\nReturns now whatever dead peers held. Waiters do this unasked."},
    {"trim", domain_trim, METH_NOARGS,
     "trim($self)\n--\n\nGives back the memory that this process has reserved or keeps warm."},
    {"check", domain_check, METH_NOARGS,
     "check($self)\n--\n\nRaises CorruptError unless the invariants of all shared structures "
     "hold."},
    {"_stats", domain_stats, METH_NOARGS, NULL},
    {"_list_peers", domain_peers, METH_NOARGS, NULL},
    {"_list_objects", domain_objects, METH_NOARGS, NULL},
    {"_reserve", domain_reserve, METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"peer", domain_peer, NULL, "This process's identity in the domain.", NULL},
    {0},
};

static void close_domain(void *raw)
{
    shoal_domain_close(raw);
}

const struct service domain_service = {
    "shoal._native.Domain",
    close_domain,
    (PyType_Slot[]){{Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}},
};
