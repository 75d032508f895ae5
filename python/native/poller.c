/* What shoal/_asyncio.py needs of a poller. */
#include <shoal/poll.h>

#include "services.h"

/* One handle in a poller. Its resource keeps those of both. */
struct watch {
    shoal_poller *poller;
    const void *handle;
    shoal_channel *channel; /* opened for the purpose, or NULL */
};

static void close_watch(void *raw)
{
    struct watch *watch = raw;

    if (watch->handle)
        shoal_poller_remove(watch->poller, watch->handle);
    shoal_channel_close(watch->channel);
    PyMem_Free(watch);
}

static const struct service watch_service = {"watch", close_watch, NULL};

static int add(struct watch *watch, const struct resource *target, PyObject *key, void *context)
{
    const char *bytes;
    size_t size;
    int status;

    watch->handle = target->raw;
    if (target->service == &ring_service)
        return shoal_poller_add_ring(watch->poller, target->raw, SHOAL_READABLE, context);
    if (target->service == &workqueue_service)
        return shoal_poller_add_workqueue(watch->poller, target->raw, context);
    /* A channel takes one thread at a time, and the poller has a thread of its own. */
    if (target->service == &channel_service)
        target = (const struct resource *)target->keeps;
    if (target->service != &rendezvous_service) {
        raise_as(SHOAL_ERR_KIND, "a %s cannot be awaited", target->service->type_name);
        return STATUS_RAISED;
    }
    if (!read_key(key, &bytes, &size))
        return STATUS_RAISED;
    if ((status = shoal_rendezvous_resolve(target->raw, bytes, size, &watch->channel)))
        return status;
    watch->handle = watch->channel;
    return shoal_poller_add_channel(watch->poller, watch->channel, SHOAL_READABLE, context);
}

static PyObject *poller_watch(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_poller *poller = call_begin(&call, self, &poller_service);
    struct resource *target, *resource;
    PyObject *handle, *key;
    OWNED *keeps = NULL;
    struct watch *watch;
    Py_ssize_t number;
    int status;

    if (!poller || !PyArg_ParseTuple(args, "O!On", handle_type, &handle, &key, &number) ||
        !(target = handle_resource(handle, NULL)) ||
        !(keeps = Py_BuildValue("ON", call.resource, Py_NewRef((PyObject *)target))))
        return NULL;
    if (!(watch = PyMem_Calloc(1, sizeof(*watch))))
        return PyErr_NoMemory();
    watch->poller = poller;
    if (!(resource = resource_new(&watch_service, watch, NULL)))
        return NULL;
    resource->keeps = Py_NewRef(keeps);
    if ((status = add(watch, target, key, (void *)number))) {
        raise_status(status);
        Py_CLEAR(resource);
    }
    return (PyObject *)resource;
}

static PyObject *poller_open(UNUSED PyObject *type, PyObject *args)
{
    static const struct field no_fields[] = {{0}};
    shoal_poller *poller = NULL;
    OPENING(opening);

    if (!opening_begin(&opening, args, no_fields, NULL))
        return NULL;
    opening.call.status = shoal_poller_open(opening.domain, NULL, &poller);
    return (PyObject *)opening_finish(&opening, &poller_service, poller);
}

static PyObject *poller_descriptor(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_poller *poller = call_begin(&call, self, &poller_service);
    int descriptor, status;

    if (!poller)
        return NULL;
    status = shoal_poller_descriptor(poller, &descriptor);
    return status ? raise_status(status) : PyLong_FromLong(descriptor);
}

static PyObject *poller_ready(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_poller *poller = call_begin(&call, self, &poller_service);
    shoal_poll_event events[64];
    OWNED *list = NULL;
    size_t count = 0;
    int status;

    if (!poller)
        return NULL;
    status = shoal_poll(poller, 0, ARRAY_SIZE(events), events, &count);
    if (status && status != SHOAL_EMPTY)
        return raise_status(status);
    list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) {
        OWNED *number = PyLong_FromVoidPtr(events[i].context);

        if (!number || PyList_Append(list, number))
            return NULL;
    }
    return Py_XNewRef(list);
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", poller_open),
    {"descriptor", poller_descriptor, METH_NOARGS, "What an event loop waits to read."},
    {"watch", poller_watch, METH_VARARGS,
     "Has ready() give `number` when the handle has something to take, while the result lives."},
    {"ready", poller_ready, METH_NOARGS, "The numbers of some of the watches that are ready."},
    {0},
};

static void close_poller(void *raw)
{
    shoal_poller_close(raw);
}

const struct service poller_service = {
    "shoal._native.Poller",
    close_poller,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
