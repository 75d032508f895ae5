#include <stdlib.h>

#include "services.h"

static const struct field option_fields[] = {
    CHOICE_FIELD(shoal_workqueue_options, mode, open_modes),
    CHOICE_FIELD(shoal_workqueue_options, wait, wait_modes),
    FIELD(shoal_workqueue_options, count),
    FIELD(shoal_workqueue_options, num_epochs),
    FIELD(shoal_workqueue_options, seed),
    FIELD(shoal_workqueue_options, shuffle),
    FIELD(shoal_workqueue_options, never_wait_for_end),
    FIELD(shoal_workqueue_options, window),
    FIELD(shoal_workqueue_options, max_leases),
    FIELD(shoal_workqueue_options, max_attempts),
    FIELD(shoal_workqueue_options, num_slices),
    FIELD(shoal_workqueue_options, appendable),
    FIELD(shoal_workqueue_options, append_capacity),
    FIELD(shoal_workqueue_options, append_size),
    {0},
};

static const struct field info_fields[] = {
    FIELD(shoal_workqueue_info, count),        FIELD(shoal_workqueue_info, num_epochs),
    FIELD(shoal_workqueue_info, waiting),      FIELD(shoal_workqueue_info, leased),
    FIELD(shoal_workqueue_info, acknowledged), FIELD(shoal_workqueue_info, set_aside),
    FIELD(shoal_workqueue_info, appended),     FIELD(shoal_workqueue_info, max_attempts),
    FIELD(shoal_workqueue_info, sealed),       {0},
};

PyObject *lease_fields_new(const shoal_lease *lease)
{
    return Py_BuildValue("y#kkkk", lease, (Py_ssize_t)sizeof(*lease), lease->item, lease->epoch,
                         lease->position, lease->attempt);
}

static PyObject *leases_new(const shoal_lease *leases, size_t count)
{
    OWNED *list = PyList_New(0);

    for (size_t i = 0; list && i < count; i++) {
        OWNED *fields = lease_fields_new(&leases[i]);

        if (!fields || PyList_Append(list, fields))
            return NULL;
    }
    return Py_XNewRef(list);
}

bool read_lease(PyObject *argument, shoal_lease *lease)
{
    OWNED *raw = PyObject_GetAttrString(argument, "_raw");

    if (!raw || !PyBytes_Check(raw) || PyBytes_Size(raw) != sizeof(*lease)) {
        PyErr_Clear();
        return PyErr_Format(PyExc_TypeError, "%R is not a lease", argument);
    }
    memcpy(lease, PyBytes_AsString(raw), sizeof(*lease));
    return true;
}

static bool has_an_entry_each(PyObject *tuple, const char *name, uint64_t count)
{
    return (PyTuple_Check(tuple) && (uint64_t)PyTuple_Size(tuple) == count) ||
           raise_as(SHOAL_ERR_INVALID, "%s needs an entry for each of the %zu works", name,
                    (size_t)count);
}

static bool read_works(PyObject *tuple, shoal_workqueue_options *options, PyObject **owner)
{
    size_t *sizes;
    char **works;

    if (!tuple)
        return true;
    if (!has_an_entry_each(tuple, "works", options->count) ||
        !(works = scratch_new(options->count, sizeof(*works) + sizeof(*sizes), owner)))
        return false;
    sizes = (size_t *)(works + options->count);
    for (Py_ssize_t i = 0; i < (Py_ssize_t)options->count; i++)
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, i), &works[i], (Py_ssize_t *)&sizes[i]))
            return false;
    options->works = (const char *const *)works;
    options->work_sizes = sizes;
    return true;
}

static bool read_record_counts(PyObject *tuple, shoal_workqueue_options *options, PyObject **owner)
{
    uint64_t *counts;

    if (!tuple)
        return true;
    if (!has_an_entry_each(tuple, "record_counts", options->count) ||
        !(counts = scratch_new(options->count, sizeof(*counts), owner)))
        return false;
    for (Py_ssize_t i = 0; i < (Py_ssize_t)options->count; i++)
        if (!read_number(PyTuple_GetItem(tuple, i), "a record count", UINT64_MAX, &counts[i]))
            return false;
    options->record_counts = counts;
    return true;
}

static PyObject *queue_open(UNUSED PyObject *type, PyObject *args)
{
    shoal_workqueue_options options = {.size = sizeof(options)};
    shoal_workqueue_info info = {.size = sizeof(info)};
    shoal_workqueue *queue = NULL;
    struct resource *resource;
    OWNED *works = NULL;
    OWNED *counts = NULL;
    PyObject *prefix;
    OPENING(opening);

    if (!opening_begin(&opening, args, option_fields, &options) ||
        !read_works(PyDict_GetItemString(opening.options, "works"), &options, &works) ||
        !read_record_counts(PyDict_GetItemString(opening.options, "record_counts"), &options,
                            &counts))
        return NULL;
    prefix = PyDict_GetItemString(opening.options, "prefix");
    if (is_given(prefix) && !PyArg_Parse(prefix, "y", &options.prefix))
        return NULL;
    BLOCKING(&opening.call)
        opening.call.status = shoal_workqueue_open(opening.domain, opening.name, &options, &queue);
    if (!(resource = opening_finish(&opening, &workqueue_service, queue)))
        return NULL;
    shoal_workqueue_describe(queue, &info);
    resource->item_size = info.read_size;
    return (PyObject *)resource;
}

static PyObject *queue_take(PyObject *self, PyObject *argument)
{
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);
    shoal_lease lease = {0};
    uint64_t timeout;

    if (!queue || !read_timeout(argument, &timeout))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_workqueue_take(queue, call.slice, &lease);
    if (call.status == SHOAL_END)
        Py_RETURN_NONE;
    return call.status ? raise_status(call.status) : lease_fields_new(&lease);
}

static PyObject *finish(PyObject *self, PyObject *argument,
                        int (*function)(shoal_workqueue *, const shoal_lease *))
{
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);
    shoal_lease lease;

    return queue && read_lease(argument, &lease) ? none_or_raise(function(queue, &lease)) : NULL;
}

static PyObject *queue_ack(PyObject *self, PyObject *argument)
{
    return finish(self, argument, shoal_workqueue_ack);
}

static PyObject *queue_release(PyObject *self, PyObject *argument)
{
    return finish(self, argument, shoal_workqueue_release);
}

static PyObject *queue_take_burst(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);
    PyObject *wanted, *seconds;
    size_t count, taken = 0;
    OWNED *owner = NULL;
    shoal_lease *leases;
    uint64_t timeout;

    if (!queue || !PyArg_ParseTuple(args, "OO", &wanted, &seconds) || !read_count(wanted, &count) ||
        !read_timeout(seconds, &timeout))
        return NULL;
    count = count < SHOAL_MAX_LEASES ? count : SHOAL_MAX_LEASES;
    if (!(leases = scratch_new(count, sizeof(*leases), &owner)))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_workqueue_take_burst(queue, count, call.slice, leases, &taken);
    return call.status && call.status != SHOAL_END ? raise_status(call.status)
                                                   : leases_new(leases, taken);
}

static PyObject *finish_burst(PyObject *self, PyObject *argument,
                              int (*function)(shoal_workqueue *, const shoal_lease *, size_t))
{
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);
    OWNED *given = queue ? PySequence_Tuple(argument) : NULL;
    OWNED *owner = NULL;
    shoal_lease *leases;
    Py_ssize_t count;

    if (!given ||
        !(leases = scratch_new((size_t)(count = PyTuple_Size(given)), sizeof(*leases), &owner)))
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_lease(PyTuple_GetItem(given, i), &leases[i]))
            return NULL;
    return none_or_raise(function(queue, leases, (size_t)count));
}

static PyObject *queue_ack_burst(PyObject *self, PyObject *argument)
{
    return finish_burst(self, argument, shoal_workqueue_ack_burst);
}

static PyObject *queue_release_burst(PyObject *self, PyObject *argument)
{
    return finish_burst(self, argument, shoal_workqueue_release_burst);
}

static PyObject *give_back(UNUSED PyObject *type, PyObject *args)
{
    struct resource *domain;
    PyObject *argument;
    shoal_lease lease;

    if (!PyArg_ParseTuple(args, "O!O", resource_type, &domain, &argument) ||
        !read_lease(argument, &lease))
        return NULL;
    if (domain->service != &domain_service)
        return raise_as(SHOAL_ERR_KIND, "a %s is not a domain", domain->service->type_name);
    return none_or_raise(shoal_lease_release(domain->raw, &lease));
}

static PyObject *queue_read(PyObject *self, PyObject *argument)
{
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);
    shoal_lease lease;
    PyObject *item;
    size_t length;
    char *text;
    int status;

    if (!queue || !read_lease(argument, &lease))
        return NULL;
    if (!(text = PyMem_Malloc(call.resource->item_size)))
        return PyErr_NoMemory();
    status = shoal_workqueue_read(queue, &lease, call.resource->item_size, text, &length);
    item = status ? raise_status(status) : PyBytes_FromStringAndSize(text, (Py_ssize_t)length);
    PyMem_Free(text);
    return item;
}

static PyObject *queue_slice(PyObject *self, PyObject *argument)
{
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);
    shoal_lease lease;
    shoal_slice slice;
    int status;

    if (!queue || !read_lease(argument, &lease))
        return NULL;
    status = shoal_workqueue_slice(queue, &lease, &slice);
    return status ? raise_status(status) : Py_BuildValue("kkk", slice.work, slice.start, slice.end);
}

static PyObject *queue_append(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);
    PyObject *seconds;
    uint64_t timeout;
    const char *work;
    Py_ssize_t size;

    if (!queue || !PyArg_ParseTuple(args, "y#O", &work, &size, &seconds) ||
        !read_timeout(seconds, &timeout))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_workqueue_append(queue, work, (size_t)size, call.slice);
    return none_or_raise(call.status);
}

static PyObject *queue_seal(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);

    return queue ? none_or_raise(shoal_workqueue_seal(queue)) : NULL;
}

static PyObject *queue_set_aside(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);
    OWNED *owner = NULL;
    shoal_lease *leases;
    size_t count;
    int status;

    if (!queue || !(leases = scratch_new(SHOAL_MAX_LEASES, sizeof(*leases), &owner)))
        return NULL;
    status = shoal_workqueue_list_set_aside(queue, SHOAL_MAX_LEASES, leases, &count);
    return status ? raise_status(status) : leases_new(leases, count);
}

static PyObject *queue_info(PyObject *self, UNUSED PyObject *nothing)
{
    shoal_workqueue_info info = {.size = sizeof(info)};
    CALL(call);
    shoal_workqueue *queue = call_begin(&call, self, &workqueue_service);
    int status;

    if (!queue)
        return NULL;
    status = shoal_workqueue_describe(queue, &info);
    return status ? raise_status(status) : report_new(info_fields, &info);
}

static PyObject *load_list(UNUSED PyObject *type, PyObject *args)
{
    const char *path, **works = NULL;
    struct call call = {0};
    uint64_t count = 0;
    PyObject *list;

    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    BLOCKING(&call)
        call.status = shoal_workqueue_load_list(path, &works, &count);
    if (call.status)
        return raise_status(call.status);
    list = PyList_New(0);
    for (uint64_t i = 0; list && i < count; i++) {
        OWNED *work = PyBytes_FromString(works[i]);

        if (!work || PyList_Append(list, work))
            Py_CLEAR(list);
    }
    free((void *)works);
    return list;
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", queue_open),
    STATIC_METHOD("_load_list", load_list),
    STATIC_METHOD("_give_back", give_back),
    {"ack", queue_ack, METH_O, "ack($self, lease, /)\n--\n\nMarks a lease's item done."},
    {"release", queue_release, METH_O,
     "release($self, lease, /)\n--\n\nGives an item back, to be handed out before any new one."},
    {"release_burst", queue_release_burst, METH_O,
     "release_burst($self, leases, /)\n--\n\n"
     "Gives back every lease that is good, and then raises if any was not."},
    {"read", queue_read, METH_O, "read($self, lease, /)\n--\n\nThe bytes of a lease's item."},
    {"seal", queue_seal, METH_NOARGS,
     "seal($self)\n--\n\nCloses the queue to appends, for everyone, so that it can end."},
    {"_take", queue_take, METH_O, NULL},
    {"_take_burst", queue_take_burst, METH_VARARGS, NULL},
    {"_ack_burst", queue_ack_burst, METH_O, NULL},
    {"_slice", queue_slice, METH_O, NULL},
    {"_append", queue_append, METH_VARARGS, NULL},
    {"_set_aside", queue_set_aside, METH_NOARGS, NULL},
    {"_info", queue_info, METH_NOARGS, NULL},
    {0},
};

static void close_queue(void *raw)
{
    shoal_workqueue_close(raw);
}

const struct service workqueue_service = {
    "shoal._native.WorkQueue",
    close_queue,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
