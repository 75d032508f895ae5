/* A registry's table. */
#include <shoal/registry.h>

#include "serving.h"

static PyObject *registry_open(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {
        CHOICE_FIELD(shoal_registry_options, mode, open_modes),
        CHOICE_FIELD(shoal_registry_options, wait, wait_modes),
        FIELD(shoal_registry_options, servers),
        FIELD(shoal_registry_options, requests),
        {0},
    };
    shoal_registry_options options = {.size = sizeof(options)};
    shoal_registry *registry = NULL;
    OPENING(opening);

    if (!opening_begin(&opening, args, fields, &options))
        return NULL;
    BLOCKING(&opening.call)
        opening.call.status =
            shoal_registry_open(opening.domain, opening.name, &options, &registry);
    return (PyObject *)opening_finish(&opening, &registry_service, registry);
}

static PyObject *entry_new(const shoal_entry *entry)
{
    static const struct field fields[] = {
        FIELD(shoal_entry, id),   FIELD(shoal_entry, owner),     FIELD(shoal_entry, pid),
        FIELD(shoal_entry, load), FIELD(shoal_entry, max_batch), {0},
    };
    OWNED *report = report_new(fields, entry);

    if (!report || !report_add(report, "canonical", text_new(entry->canonical)) ||
        !report_add(report, "name", text_new(entry->name)) ||
        !report_add(report, "version", text_new(entry->version)) ||
        !report_add(report, "modality", text_new(entry->modality)))
        return NULL;
    return Py_NewRef(report);
}

static void list_entry(const shoal_entry *entry, void *list)
{
    if (*(PyObject **)list)
        listing_add(list, entry_new(entry));
}

static PyObject *registry_entries(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_registry *registry = call_begin(&call, self, &registry_service);
    const char *name = NULL, *version = NULL;
    OWNED *list = NULL;
    PyObject *query;
    int status;

    if (!registry || !PyArg_ParseTuple(args, "O!", &PyDict_Type, &query) ||
        !read_text(query, "name", &name) || !read_text(query, "version", &version) ||
        !(list = PyList_New(0)))
        return NULL;
    status = name ? shoal_registry_lookup(registry, name, version, list_entry, &list)
                  : shoal_registry_list(registry, list_entry, &list);
    return list && status ? raise_status(status) : Py_XNewRef(list);
}

static PyObject *registry_resolve(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_registry *registry = call_begin(&call, self, &registry_service);
    const char *name = NULL, *constraint = NULL, *modality = NULL;
    shoal_entry entry = {.size = sizeof(entry)};
    PyObject *query, *seconds;
    uint64_t timeout;

    if (!registry || !PyArg_ParseTuple(args, "O!O", &PyDict_Type, &query, &seconds) ||
        !read_text(query, "name", &name) || !read_text(query, "constraint", &constraint) ||
        !read_text(query, "modality", &modality) || !read_timeout(seconds, &timeout))
        return NULL;
    WAITING(&call, timeout, RELEASE_FIRST)
        call.status =
            shoal_registry_resolve(registry, name, constraint, modality, call.slice, &entry);
    return call.status ? raise_status(call.status) : entry_new(&entry);
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", registry_open),
    {"_entries", registry_entries, METH_VARARGS, NULL},
    {"_resolve", registry_resolve, METH_VARARGS, NULL},
    {0},
};

static void close_registry(void *raw)
{
    shoal_registry_close(raw);
}

const struct service registry_service = {
    "shoal._native.Registry",
    close_registry,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
