#include <shoal/ring.h>

#include "message.h"
#include "services.h"

enum {
    WRITING_END = 1,
    READING_END = 2
};

/* As a resource's item_size, which is otherwise the size of a record. */
#define ANY_LENGTH SIZE_MAX

/* Copying more than this is done without the GIL. */
#define LONG_RECORD (256 * 1024)

static const char *const kinds[] = {"", "mpmc", "spsc", "broadcast", NULL};

static const struct field option_fields[] = {
    CHOICE_FIELD(shoal_ring_options, mode, open_modes),
    CHOICE_FIELD(shoal_ring_options, wait, wait_modes),
    CHOICE_FIELD(shoal_ring_options, kind, kinds),
    FIELD(shoal_ring_options, capacity),
    FIELD(shoal_ring_options, record_size),
    FIELD(shoal_ring_options, writers),
    FIELD(shoal_ring_options, placement),
    FIELD(shoal_ring_options, variable_length),
    FIELD(shoal_ring_options, lossy),
    FIELD(shoal_ring_options, readers),
    {0},
};

static const struct field info_fields[] = {
    CHOICE_FIELD(shoal_ring_info, kind, kinds),
    FIELD(shoal_ring_info, capacity),
    FIELD(shoal_ring_info, record_size),
    FIELD(shoal_ring_info, length),
    FIELD(shoal_ring_info, variable_length),
    FIELD(shoal_ring_info, lossy),
    FIELD(shoal_ring_info, readers),
    FIELD(shoal_ring_info, subscribers),
    {0},
};

static PyObject *ring_open(UNUSED PyObject *type, PyObject *args)
{
    shoal_ring_options options = {.size = sizeof(options)};
    shoal_ring_info info = {.size = sizeof(info)};
    struct resource *resource;
    shoal_ring *ring = NULL;
    OPENING(opening);

    if (!opening_begin(&opening, args, option_fields, &options))
        return NULL;
    BLOCKING(&opening.call)
        opening.call.status = shoal_ring_open(opening.domain, opening.name, &options, &ring);
    if (!(resource = opening_finish(&opening, &ring_service, ring)))
        return NULL;
    shoal_ring_describe(ring, &info);
    resource->item_size = info.variable_length ? ANY_LENGTH : info.record_size;
    resource->most_items = info.capacity;
    resource->lone_ends = info.kind == SHOAL_RING_MPMC ? 0 : WRITING_END | READING_END;
    return (PyObject *)resource;
}

static inline shoal_ring *begin(struct call *call, PyObject *self, unsigned end)
{
    shoal_ring *ring = call_begin(call, self, &ring_service);

    return ring && call_claim(call, end) ? ring : NULL;
}

static PyObject *ring_send(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                           PyObject *kwnames)
{
    static const struct signature signature = {"send", 1, 2, {"value", "timeout", "share", "copy"}};
    PyObject *given[4] = {0}, *result;
    struct tensor *tensor;
    shoal_ring *ring;
    uint64_t timeout;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_timeout(given[1], &timeout) || !(ring = begin(&call, self, WRITING_END)) ||
        !(tensor = message_pack(call.resource->domain, given[0], given[2], given[3])))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_ring_send(ring, tensor->raw, call.slice);
    result = none_or_raise(call.status);
    message_settle(tensor, !call.status);
    return result;
}

static PyObject *ring_recv(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                           PyObject *kwnames)
{
    static const struct signature signature = {"recv", 0, 1, {"timeout"}};
    PyObject *given[1] = {0};
    shoal_tensor raw = {0};
    shoal_ring *ring;
    uint64_t timeout;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_timeout(given[0], &timeout) || !(ring = begin(&call, self, READING_END)))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_ring_recv(ring, call.slice, &raw);
    return call.status ? raise_status(call.status) : message_unpack(call.resource->domain, raw);
}

static PyObject *ring_push(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                           PyObject *kwnames)
{
    static const struct signature signature = {"push", 1, 2, {"record", "timeout"}};
    SCOPED(PyBuffer_Release) Py_buffer record = {0};
    PyObject *given[2] = {0};
    shoal_ring *ring;
    uint64_t timeout;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_timeout(given[1], &timeout) || PyObject_GetBuffer(given[0], &record, PyBUF_SIMPLE) ||
        !(ring = begin(&call, self, WRITING_END)))
        return NULL;
    WAITING(&call, timeout, record.len < LONG_RECORD ? TRY_FIRST : RELEASE_FIRST)
        call.status = (call.resource->item_size == ANY_LENGTH
                           ? shoal_ring_push_bytes
                           : shoal_ring_push)(ring, record.buf, (size_t)record.len, call.slice);
    return none_or_raise(call.status);
}

static PyObject *pop_fixed(struct call *call, uint64_t timeout)
{
    size_t size = call->resource->item_size;
    OWNED *record = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    char *bytes = record ? PyBytes_AsString(record) : NULL;

    if (!bytes)
        return NULL;
    WAITING(call, timeout, size < LONG_RECORD ? TRY_FIRST : RELEASE_FIRST)
        call->status = shoal_ring_pop(call->resource->raw, size, call->slice, bytes);
    return call->status ? raise_status(call->status) : Py_NewRef(record);
}

/* Another reader may take the record whose size was reported, so the next may not fit either. */
static PyObject *pop_any_length(struct call *call, uint64_t timeout)
{
    size_t size = 256, room;

    for (;;) {
        OWNED *record = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(room = size));
        char *bytes = record ? PyBytes_AsString(record) : NULL;

        if (!bytes)
            return NULL;
        WAITING(call, timeout, room < LONG_RECORD ? TRY_FIRST : RELEASE_FIRST)
            call->status =
                shoal_ring_pop_bytes(call->resource->raw, room, call->slice, bytes, &size);
        if (!call->status)
            return size == room ? Py_NewRef(record)
                                : PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
        if (call->status != SHOAL_ERR_MISMATCH || size <= room)
            return raise_status(call->status);
    }
}

static PyObject *ring_pop(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                          PyObject *kwnames)
{
    static const struct signature signature = {"pop", 0, 1, {"timeout"}};
    PyObject *given[1] = {0};
    uint64_t timeout;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_timeout(given[0], &timeout) || !begin(&call, self, READING_END))
        return NULL;
    return (call.resource->item_size == ANY_LENGTH ? pop_any_length : pop_fixed)(&call, timeout);
}

/* 0, which the library refuses, unless records have one size. */
static size_t fixed_size(const struct call *call)
{
    return call->resource->item_size == ANY_LENGTH ? 0 : call->resource->item_size;
}

static size_t burst_length(const struct call *call, size_t wanted)
{
    return wanted < call->resource->most_items ? wanted : call->resource->most_items;
}

static PyObject *ring_push_burst(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                 PyObject *kwnames)
{
    static const struct signature signature = {"push_burst", 1, 2, {"records", "timeout"}};
    SCOPED(PyBuffer_Release) Py_buffer records = {0};
    size_t size, count, pushed = 0;
    PyObject *given[2] = {0};
    shoal_ring *ring;
    uint64_t timeout;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_timeout(given[1], &timeout) || PyObject_GetBuffer(given[0], &records, PyBUF_SIMPLE) ||
        !(ring = begin(&call, self, WRITING_END)))
        return NULL;
    size = fixed_size(&call);
    count = size ? (size_t)records.len / size : 0;
    if (size && count * size != (size_t)records.len)
        return raise_as(SHOAL_ERR_MISMATCH, "%R: %zd bytes are not whole records of %zu", self,
                        records.len, size);
    WAITING(&call, timeout, records.len < LONG_RECORD ? TRY_FIRST : RELEASE_FIRST)
        call.status = shoal_ring_push_burst(ring, records.buf, size, count, call.slice, &pushed);
    return call.status ? raise_status(call.status) : PyLong_FromSize_t(pushed);
}

/* Begins a call of (count, timeout) on the reading end. */
static shoal_ring *begin_burst(struct call *call, PyObject *self, PyObject *const given[2],
                               size_t *count, uint64_t *timeout)
{
    shoal_ring *ring;

    if (!read_count(given[0], count) || !read_timeout(given[1], timeout) ||
        !(ring = begin(call, self, READING_END)))
        return NULL;
    *count = burst_length(call, *count);
    return ring;
}

static PyObject *ring_pop_burst(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                PyObject *kwnames)
{
    static const struct signature signature = {"pop_burst", 1, 2, {"count", "timeout"}};
    size_t size, count, popped = 0;
    PyObject *given[2] = {0};
    OWNED *records = NULL;
    shoal_ring *ring;
    uint64_t timeout;
    char *bytes;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !(ring = begin_burst(&call, self, given, &count, &timeout)) ||
        !(bytes = scratch_new(count, size = fixed_size(&call), &records)))
        return NULL;
    WAITING(&call, timeout, count * size < LONG_RECORD ? TRY_FIRST : RELEASE_FIRST)
        call.status = shoal_ring_pop_burst(ring, size, count, call.slice, bytes, &popped);
    if (call.status)
        return raise_status(call.status);
    return popped == count ? Py_NewRef(records)
                           : PyBytes_FromStringAndSize(bytes, (Py_ssize_t)(popped * size));
}

static PyObject *ring_send_burst(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                 PyObject *kwnames)
{
    static const struct signature signature = {
        "send_burst", 1, 2, {"values", "timeout", "share", "copy"}};
    PyObject *given[4] = {0}, *result = NULL;
    size_t count, packed = 0, sent = 0;
    OWNED *values = NULL;
    OWNED *tensors_owner = NULL;
    OWNED *raws_owner = NULL;
    struct tensor **tensors;
    shoal_tensor *raws;
    shoal_ring *ring;
    uint64_t timeout;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_timeout(given[1], &timeout) || !(values = PySequence_Tuple(given[0])) ||
        !(ring = begin(&call, self, WRITING_END)))
        return NULL;
    count = burst_length(&call, (size_t)PyTuple_Size(values));
    if (!(tensors = scratch_new(count, sizeof(struct tensor *), &tensors_owner)) ||
        !(raws = scratch_new(count, sizeof(*raws), &raws_owner)))
        return NULL;
    for (; packed < count; packed++) {
        PyObject *value = PyTuple_GetItem(values, (Py_ssize_t)packed);

        if (!(tensors[packed] = message_pack(call.resource->domain, value, given[2], given[3])))
            break;
        raws[packed] = tensors[packed]->raw;
    }
    if (packed == count) {
        WAITING(&call, timeout, TRY_FIRST)
            call.status = shoal_ring_send_burst(ring, raws, count, call.slice, &sent);
        result = call.status ? raise_status(call.status) : PyLong_FromSize_t(sent);
    }
    for (size_t i = 0; i < packed; i++)
        message_settle(tensors[i], i < sent);
    return result;
}

/* To raise for one value would lose the others, so its exception stands in for it. */
static PyObject *unpack_burst(struct resource *domain, const shoal_tensor *raws, size_t count)
{
    PyObject *values = PyList_New((Py_ssize_t)count);

    for (size_t i = 0; i < count; i++) {
        PyObject *value;

        if (!values) {
            shoal_tensor_release(raws[i]);
            continue;
        }
        if (!(value = message_unpack(domain, raws[i])) && PyErr_ExceptionMatches(PyExc_Exception))
            value = exception_take();
        if (!value || PyList_SetItem(values, (Py_ssize_t)i, value))
            Py_CLEAR(values);
    }
    return values;
}

static PyObject *ring_recv_burst(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                 PyObject *kwnames)
{
    static const struct signature signature = {"recv_burst", 1, 2, {"count", "timeout"}};
    size_t count, received = 0;
    PyObject *given[2] = {0};
    OWNED *owner = NULL;
    shoal_tensor *raws;
    shoal_ring *ring;
    uint64_t timeout;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !(ring = begin_burst(&call, self, given, &count, &timeout)) ||
        !(raws = scratch_new(count, sizeof(*raws), &owner)))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_ring_recv_burst(ring, count, call.slice, raws, &received);
    return call.status ? raise_status(call.status)
                       : unpack_burst(call.resource->domain, raws, received);
}

static PyObject *ring_subscribe(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_ring *ring = begin(&call, self, READING_END);

    return ring ? none_or_raise(shoal_ring_subscribe(ring)) : NULL;
}

static PyObject *ring_unsubscribe(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_ring *ring = begin(&call, self, READING_END);

    return ring ? none_or_raise(shoal_ring_unsubscribe(ring)) : NULL;
}

static PyObject *ring_lost(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_ring *ring = begin(&call, self, READING_END);
    uint64_t count;
    int status;

    if (!ring)
        return NULL;
    status = shoal_ring_lost(ring, &count);
    return status ? raise_status(status) : PyLong_FromUnsignedLongLong(count);
}

static PyObject *ring_info(PyObject *self, UNUSED PyObject *nothing)
{
    shoal_ring_info info = {.size = sizeof(info)};
    CALL(call);
    shoal_ring *ring = call_begin(&call, self, &ring_service);
    int status;

    if (!ring)
        return NULL;
    status = shoal_ring_describe(ring, &info);
    return status ? raise_status(status) : report_new(info_fields, &info);
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", ring_open),
    FAST_METHOD("send", ring_send,
                "send($self, value, timeout=None, *, share=False, copy=False)\n--\n\n"
                "Queues a value, waiting for room.\n\n"
                "A Tensor is moved, unless `share` has both sides see the same bytes, or `copy`\n"
                "sends a copy. Any other array is copied once, and arrives as a Tensor. Anything\n"
                "else is pickled, with the arrays inside it copied once, and arrives as itself."),
    FAST_METHOD("recv", ring_recv,
                "recv($self, timeout=None)\n--\n\nTakes the oldest value, waiting for one."),
    FAST_METHOD("push", ring_push,
                "push($self, record, timeout=None)\n--\n\n"
                "Queues a byte string on a ring of records, waiting for room."),
    FAST_METHOD("pop", ring_pop,
                "pop($self, timeout=None)\n--\n\nTakes the oldest record, waiting for one."),
    FAST_METHOD("send_burst", ring_send_burst,
                "send_burst($self, values, timeout=None, *, share=False, copy=False)\n--\n\n"
                "Waits for room for one value, sends as many as fit, and returns how many.\n\n"
                "The rest stay the caller's. If one is bad, none is sent."),
    FAST_METHOD("recv_burst", ring_recv_burst,
                "recv_burst($self, count, timeout=None)\n--\n\n"
                "Waits for one value, and takes a list of up to `count`.\n\n"
                "One that cannot be unpickled comes as its exception."),
    FAST_METHOD("push_burst", ring_push_burst,
                "push_burst($self, records, timeout=None)\n--\n\n"
                "As send_burst(), for records of a fixed size that lie end to end in one buffer."),
    FAST_METHOD("pop_burst", ring_pop_burst,
                "pop_burst($self, count, timeout=None)\n--\n\n"
                "Waits for one record of a fixed size, and takes up to `count`, end to end."),
    {"subscribe", ring_subscribe, METH_NOARGS,
     "subscribe($self)\n--\n\n"
     "Reads a broadcast ring from now on, as the first recv() or pop() would."},
    {"unsubscribe", ring_unsubscribe, METH_NOARGS,
     "unsubscribe($self)\n--\n\nStops reading a broadcast ring."},
    {"lost", ring_lost, METH_NOARGS,
     "lost($self)\n--\n\nHow many items this reader of a lossy ring has lost since it last asked."},
    {"_info", ring_info, METH_NOARGS, NULL},
    {0},
};

static void close_ring(void *raw)
{
    shoal_ring_close(raw);
}

const struct service ring_service = {
    "shoal._native.Ring",
    close_ring,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
