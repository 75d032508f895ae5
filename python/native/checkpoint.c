/* An open checkpoint, or another program's safetensors file. Its resource has no domain. */
#include <shoal/checkpoint.h>

#include "array.h"
#include "services.h"

/* For calls that read the disk, and take no timeout. */
#define WITHOUT_GIL(status, call)                    \
    do {                                             \
        PyThreadState *thread = PyEval_SaveThread(); \
        (status) = (call);                           \
        PyEval_RestoreThread(thread);                \
    } while (0)

static PyObject *checkpoint_list(UNUSED PyObject *type, PyObject *args)
{
    uint64_t *steps = NULL;
    size_t room = 0, count = 0;
    PyObject *list = NULL;
    const char *path;
    int status;

    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    for (;;) {
        WITHOUT_GIL(status, shoal_checkpoint_list(path, room, steps, &count));
        if (status || count <= room)
            break;
        PyMem_Free(steps);
        if (!(steps = PyMem_Calloc(room = count, sizeof(*steps))))
            return PyErr_NoMemory();
    }
    list = status ? raise_status(status) : PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && steps && i < count; i++) {
        PyObject *step = PyLong_FromUnsignedLongLong(steps[i]);

        if (!step || PyList_SetItem(list, (Py_ssize_t)i, step))
            Py_CLEAR(list);
    }
    PyMem_Free(steps);
    return list;
}

static PyObject *opened(int status, shoal_checkpoint *checkpoint)
{
    return status ? raise_status(status) : resource_new(&checkpoint_service, checkpoint, NULL);
}

static PyObject *checkpoint_open(UNUSED PyObject *type, PyObject *args)
{
    shoal_checkpoint *checkpoint = NULL;
    uint64_t step = SHOAL_NEWEST;
    const char *path;
    PyObject *wanted;
    int whole, status;

    if (!PyArg_ParseTuple(args, "yOp", &path, &wanted, &whole) ||
        !read_number(wanted, "step", SHOAL_MAX_STEP, &step))
        return NULL;
    WITHOUT_GIL(status, (whole ? shoal_checkpoint_open_whole : shoal_checkpoint_open)(path, step,
                                                                                      &checkpoint));
    return opened(status, checkpoint);
}

static PyObject *checkpoint_open_file(UNUSED PyObject *type, PyObject *args)
{
    shoal_checkpoint *checkpoint = NULL;
    const char *path;
    int status;

    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    WITHOUT_GIL(status, shoal_checkpoint_open_file(path, &checkpoint));
    return opened(status, checkpoint);
}

/* Takes the item over. */
static void append(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *metadata_new(const shoal_checkpoint_info *info)
{
    PyObject *pairs = PyList_New(0);

    for (size_t i = 0; pairs && i < info->metadata_count; i++)
        append(&pairs, Py_BuildValue("yy", info->metadata[i].key, info->metadata[i].value));
    return pairs;
}

static PyObject *bases_new(shoal_checkpoint_info info)
{
    PyObject *steps = PyList_New(0);

    while (steps && info.base && !shoal_checkpoint_describe(info.base, &info))
        append(&steps, PyLong_FromUnsignedLongLong(info.step));
    return steps;
}

static PyObject *entries_new(shoal_checkpoint *checkpoint)
{
    shoal_checkpoint_entry entry = {.size = sizeof(entry)};
    PyObject *entries = PyList_New(0);

    for (uint64_t i = 0; entries && !shoal_checkpoint_entry_at(checkpoint, i, &entry); i++) {
        shoal_tensor_info info = {.ndim = entry.ndim};

        memcpy(info.shape, entry.shape, sizeof(info.shape));
        append(&entries, Py_BuildValue("yyssONN", entry.name, entry.part, entry.kind, entry.key,
                                       dtypes[entry.dtype].name, shape_new(&info),
                                       PyBool_FromLong(entry.delta)));
    }
    return entries;
}

static PyObject *checkpoint_describe(PyObject *self, UNUSED PyObject *nothing)
{
    shoal_checkpoint_info info = {.size = sizeof(info)};
    CALL(call);
    shoal_checkpoint *checkpoint = call_begin(&call, self, &checkpoint_service);

    if (!checkpoint)
        return NULL;
    if ((call.status = shoal_checkpoint_describe(checkpoint, &info)))
        return raise_status(call.status);
    return Py_BuildValue("{s:y, s:K, s:d, s:K, s:K, s:y, s:N, s:N, s:N}", "path", info.path,
                         "bytes", (unsigned long long)info.bytes, "time", (double)info.time / 1e9,
                         "step", (unsigned long long)info.step, "id", (unsigned long long)info.id,
                         "damage", info.damage, "bases", bases_new(info), "metadata",
                         metadata_new(&info), "entries", entries_new(checkpoint));
}

static PyObject *checkpoint_verify(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_checkpoint *checkpoint = call_begin(&call, self, &checkpoint_service);

    if (!checkpoint)
        return NULL;
    WITHOUT_GIL(call.status, shoal_checkpoint_verify(checkpoint));
    return none_or_raise(call.status);
}

static PyObject *checkpoint_read(PyObject *self, PyObject *args)
{
    shoal_checkpoint_entry entry = {.size = sizeof(entry)};
    const shoal_tensor_info *info;
    const char *name, *part;
    PyObject *out;
    ARRAY(array);
    CALL(call);
    shoal_checkpoint *checkpoint = call_begin(&call, self, &checkpoint_service);

    if (!checkpoint || !PyArg_ParseTuple(args, "yyO", &name, &part, &out))
        return NULL;
    if ((call.status = shoal_checkpoint_lookup(checkpoint, name, part, &entry)))
        return raise_status(call.status);
    if (!array_borrow(&array, out, TO_WRITE))
        return NULL;
    info = &array.info;
    if (info->dtype != entry.dtype)
        return raise_as(SHOAL_ERR_DTYPE, "tensor '%s' is %U, and `out` is %U", entry.key,
                        dtypes[entry.dtype].name, dtypes[info->dtype].name);
    if (!array.contiguous || info->ndim != entry.ndim ||
        memcmp(info->shape, entry.shape, (size_t)entry.ndim * sizeof(*entry.shape)))
        return raise_as(SHOAL_ERR_SHAPE, "`out` must be contiguous, with the shape of tensor '%s'",
                        entry.key);
    WITHOUT_GIL(call.status,
                shoal_checkpoint_read(checkpoint, name, part, info->bytes, info->data));
    return none_or_raise(call.status);
}

static PyObject *checkpoint_import(PyObject *self, PyObject *args)
{
    static const struct field fields[] = {
        FIELD(shoal_import_options, placement),
        FIELD(shoal_import_options, not_saved),
        {0},
    };
    shoal_import_options options = {.size = sizeof(options)};
    PyObject *handle, *dict;
    shoal_domain *domain;
    CALL(on_domain);
    CALL(call);
    shoal_checkpoint *checkpoint = call_begin(&call, self, &checkpoint_service);

    if (!checkpoint ||
        !PyArg_ParseTuple(args, "O!yO!", handle_type, &handle, &options.prefix, &PyDict_Type,
                          &dict) ||
        !read_options(dict, fields, &options) ||
        !(domain = call_begin(&on_domain, handle, &domain_service)))
        return NULL;
    WITHOUT_GIL(call.status, shoal_checkpoint_import(domain, checkpoint, &options));
    return none_or_raise(call.status);
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_list", checkpoint_list),
    STATIC_METHOD("_open", checkpoint_open),
    STATIC_METHOD("_open_file", checkpoint_open_file),
    {"_describe", checkpoint_describe, METH_NOARGS, NULL},
    {"_read", checkpoint_read, METH_VARARGS, NULL},
    {"_import", checkpoint_import, METH_VARARGS, NULL},
    {"verify", checkpoint_verify, METH_NOARGS,
     "verify($self, /)\n--\n\nReads all the data. `CorruptError` names the file and the tensor."},
    {0},
};

static void close_checkpoint(void *raw)
{
    shoal_checkpoint_close(raw);
}

const struct service checkpoint_service = {
    "shoal._native.Checkpoint",
    close_checkpoint,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
