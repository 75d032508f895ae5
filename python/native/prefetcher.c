/* A work queue's prefetcher. Its resource keeps the queue's. */
#include "services.h"

static PyObject *prefetcher_open(UNUSED PyObject *type, PyObject *args)
{
    static const struct field no_fields[] = {{0}};
    shoal_prefetcher *prefetcher = NULL;
    struct resource *resource;
    uint64_t depth = 0;
    OPENING(opening);

    if (!opening_begin_in(&opening, &workqueue_service, args, no_fields, NULL) ||
        !read_number(PyDict_GetItemString(opening.options, "depth"), "depth", UINT32_MAX, &depth))
        return NULL;
    opening.call.status =
        shoal_prefetcher_open(opening.call.resource->raw, (uint32_t)depth, &prefetcher);
    if (!(resource = opening_finish(&opening, &prefetcher_service, prefetcher)))
        return NULL;
    resource->keeps = Py_NewRef((PyObject *)opening.call.resource);
    resource->lone_ends = 1;
    return (PyObject *)resource;
}

static shoal_prefetcher *begin(struct call *call, PyObject *self)
{
    shoal_prefetcher *prefetcher = call_begin(call, self, &prefetcher_service);

    return prefetcher && call_claim(call, 1) ? prefetcher : NULL;
}

static PyObject *lease_or_none(int status, int none, const shoal_lease *lease)
{
    if (status == none)
        Py_RETURN_NONE;
    return status ? raise_status(status) : lease_fields_new(lease);
}

static PyObject *prefetcher_take(PyObject *self, PyObject *argument)
{
    CALL(call);
    shoal_prefetcher *prefetcher = begin(&call, self);
    shoal_lease lease = {0};
    uint64_t timeout;

    if (!prefetcher || !read_timeout(argument, &timeout))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_prefetcher_take(prefetcher, call.slice, &lease);
    return lease_or_none(call.status, SHOAL_END, &lease);
}

static PyObject *prefetcher_peek(PyObject *self, PyObject *argument)
{
    CALL(call);
    shoal_prefetcher *prefetcher = begin(&call, self);
    shoal_lease lease = {0};
    uint64_t skip = 0;

    if (!prefetcher || !read_number(argument, "skip", UINT32_MAX, &skip))
        return NULL;
    call.status = shoal_prefetcher_peek(prefetcher, (uint32_t)skip, &lease);
    return lease_or_none(call.status, SHOAL_EMPTY, &lease);
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", prefetcher_open),
    {"_take", prefetcher_take, METH_O, NULL},
    {"_peek", prefetcher_peek, METH_O, NULL},
    {0},
};

static void close_prefetcher(void *raw)
{
    shoal_prefetcher_close(raw);
}

const struct service prefetcher_service = {
    "shoal._native.Prefetcher",
    close_prefetcher,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
