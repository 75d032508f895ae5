/* A save in the background, and the other calls of save.h. */
#include <shoal/save.h>
#include <stdlib.h>

#include "array.h"
#include "services.h"
#include "step.h"

struct loan {
    struct array array;
    void *packed; /* a copy of one that is not contiguous */
};

struct save {
    shoal_save *raw;
    /* The caller's tensors, which a save in place goes on reading. */
    struct loan *loans;
    size_t loan_count;
};

static void end_loans(struct save *save)
{
    for (size_t i = 0; i < save->loan_count; i++) {
        array_return(&save->loans[i].array);
        PyMem_Free(save->loans[i].packed);
    }
    PyMem_Free(save->loans);
    save->loans = NULL;
    save->loan_count = 0;
}

/* Python keeps a save until it ends, unless Ctrl-C cuts the wait at exit short. */
static void close_save(void *raw)
{
    struct save *save = raw;

    if (save->raw && save->loan_count && shoal_save_wait(save->raw, 0, NULL) == SHOAL_TIMED_OUT) {
        shoal_save_cancel(save->raw);
        while (shoal_save_wait(save->raw, SHOAL_FOREVER, NULL) == SHOAL_INTERRUPTED)
            continue;
    }
    shoal_save_close(save->raw);
    end_loans(save);
    PyMem_Free(save);
}

/* For PyArg_ParseTuple(): bytes without a NUL, or None. */
static int optional_bytes(PyObject *argument, void *text)
{
    *(char **)text = NULL;
    return argument == Py_None || !PyBytes_AsStringAndSize(argument, text, NULL);
}

static void free_list(void *pointer)
{
    PyMem_Free(*(void **)pointer);
}

static bool read_metadata(PyObject *pairs, shoal_metadata **metadata, size_t *count)
{
    *count = (size_t)PyTuple_Size(pairs);
    if (!(*metadata = PyMem_Calloc(*count, sizeof(**metadata))))
        return PyErr_NoMemory();
    for (size_t i = 0; i < *count; i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, (Py_ssize_t)i), "yy", &(*metadata)[i].key,
                              &(*metadata)[i].value))
            return false;
    return true;
}

static bool borrow(struct loan *loan, PyObject *pair, shoal_named_tensor *tensor)
{
    PyObject *array;

    if (!PyArg_ParseTuple(pair, "yO", &tensor->name, &array) ||
        !array_borrow(&loan->array, array, TO_READ))
        return false;
    tensor->info = loan->array.info;
    if (loan->array.contiguous)
        return true;
    if (!(tensor->info.data = loan->packed = PyMem_Malloc(tensor->info.bytes)))
        return PyErr_NoMemory();
    return array_copy(&loan->array, loan->packed);
}

static bool read_tensors(PyObject *pairs, struct save *save, shoal_named_tensor **tensors)
{
    size_t count = (size_t)PyTuple_Size(pairs);

    if (!(*tensors = PyMem_Calloc(count, sizeof(**tensors))) ||
        !(save->loans = PyMem_Calloc(count, sizeof(*save->loans))))
        return PyErr_NoMemory();
    save->loan_count = count;
    for (size_t i = 0; i < count; i++)
        if (!borrow(&save->loans[i], PyTuple_GetItem(pairs, (Py_ssize_t)i), &(*tensors)[i]))
            return false;
    return true;
}

static PyObject *save_start(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {
        FIELD(shoal_save_options, keep),
        FIELD(shoal_save_options, max_deltas),
        FIELD(shoal_save_options, incremental),
        FIELD(shoal_save_options, in_place),
        FIELD(shoal_save_options, keep_in_memory),
        FIELD(shoal_save_options, evict),
        FIELD(shoal_save_options, accept_torn),
        FIELD(shoal_save_options, skip_if_busy),
        FIELD(shoal_save_options, remove_later),
        FIELD(shoal_save_options, no_io_uring),
        FIELD(shoal_save_options, no_direct_io),
        SECONDS_FIELD(shoal_save_options, timeout),
        {0},
    };
    shoal_save_options options = {.size = sizeof(options)};
    SCOPED(free_list) shoal_named_tensor *tensors = NULL;
    SCOPED(free_list) shoal_metadata *metadata = NULL;
    PyObject *handle, *number, *pairs, *arrays, *dict;
    uint64_t step = SHOAL_NEXT_BOUNDARY;
    OWNED *resource = NULL;
    const char *directory;
    shoal_domain *domain;
    struct save *save;
    CALL(call);

    if (!PyArg_ParseTuple(args, "OO&OO&O!O!O!", &handle, optional_bytes, &directory, &number,
                          optional_bytes, &options.scope, &PyTuple_Type, &pairs, &PyTuple_Type,
                          &arrays, &PyDict_Type, &dict) ||
        !read_number(number, "step", SHOAL_MAX_STEP, &step) ||
        !read_options(dict, fields, &options) || !(domain = domain_call_begin(&call, handle)))
        return NULL;
    if (!(save = PyMem_Calloc(1, sizeof(*save))))
        return PyErr_NoMemory();
    if (!(resource = (PyObject *)resource_new(&save_service, save, call.resource)) ||
        !read_metadata(pairs, &metadata, &options.metadata_count) ||
        !read_tensors(arrays, save, &tensors))
        return NULL;
    options.metadata = metadata;
    options.tensors = tensors;
    options.tensor_count = save->loan_count;
    BLOCKING(&call)
        call.status = shoal_save_start(domain, directory, step, &options, &save->raw);
    if (call.status)
        return raise_status(call.status);
    if (!options.in_place)
        end_loans(save);
    return Py_NewRef(resource);
}

/* Gives the result, and the exception if the save has failed. Running out of time is neither. */
static PyObject *save_wait(PyObject *self, PyObject *seconds)
{
    static const char *const phases[] = {"",     "waiting", "copying", "writing",
                                         "done", "failed",  NULL};
    static const struct field fields[] = {
        CHOICE_FIELD(shoal_save_result, phase, phases),
        FIELD(shoal_save_result, step),
        FIELD(shoal_save_result, objects),
        FIELD(shoal_save_result, bytes),
        FIELD(shoal_save_result, bytes_written),
        {"stall_time", offsetof(shoal_save_result, stall_ns), FIELD_SECONDS, NULL},
        {"write_time", offsetof(shoal_save_result, write_ns), FIELD_SECONDS, NULL},
        FIELD(shoal_save_result, deltas),
        FIELD(shoal_save_result, later),
        FIELD(shoal_save_result, joined),
        FIELD(shoal_save_result, in_place),
        FIELD(shoal_save_result, io_uring),
        FIELD(shoal_save_result, direct_io),
        {0},
    };
    shoal_save_result result = {.size = sizeof(result)};
    OWNED *kind = NULL, *error = NULL, *traceback = NULL;
    uint64_t timeout;
    CALL(call);
    struct save *save = call_begin(&call, self, &save_service);

    if (!save || !read_timeout(seconds, &timeout))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_save_wait(save->raw, call.slice, &result);
    if (call.status && call.status != SHOAL_TIMED_OUT) {
        raise_status(call.status);
        if (call.status == STATUS_RAISED || result.phase != SHOAL_SAVE_FAILED)
            return NULL;
        PyErr_Fetch(&kind, &error, &traceback);
        PyErr_NormalizeException(&kind, &error, &traceback);
    }
    return Py_BuildValue("NO", report_new(fields, &result), error ? error : Py_None);
}

static PyObject *save_cancel(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    struct save *save = call_begin(&call, self, &save_service);

    if (!save)
        return NULL;
    BLOCKING(&call)
        call.status = shoal_save_cancel(save->raw);
    return none_or_raise(call.status);
}

static PyObject *save_flush(UNUSED PyObject *type, PyObject *args)
{
    PyObject *handle, *seconds;
    shoal_domain *domain;
    uint64_t timeout;
    CALL(call);

    if (!PyArg_ParseTuple(args, "OO", &handle, &seconds) || !read_timeout(seconds, &timeout) ||
        !(domain = domain_call_begin(&call, handle)))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_save_flush(domain, call.slice);
    return none_or_raise(call.status);
}

static PyObject *save_fence(UNUSED PyObject *type, PyObject *args)
{
    PyObject *handle, *seconds;
    shoal_domain *domain;
    const char *name;
    uint64_t timeout;
    CALL(call);

    if (!PyArg_ParseTuple(args, "OO&O", &handle, optional_bytes, &name, &seconds) ||
        !read_timeout(seconds, &timeout) || !(domain = domain_call_begin(&call, handle)))
        return NULL;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_save_fence(domain, name, call.slice);
    return none_or_raise(call.status);
}

static PyObject *save_prepare(UNUSED PyObject *type, PyObject *args)
{
    PyObject *handle, *size;
    const char *directory;
    shoal_domain *domain;
    uint64_t bytes = 0;
    CALL(call);

    if (!PyArg_ParseTuple(args, "OO&O", &handle, optional_bytes, &directory, &size) ||
        !read_number(size, "size", UINT64_MAX, &bytes) ||
        !(domain = domain_call_begin(&call, handle)))
        return NULL;
    BLOCKING(&call)
        call.status = shoal_save_prepare(domain, directory, bytes);
    return none_or_raise(call.status);
}

static PyObject *save_trim(UNUSED PyObject *type, PyObject *args)
{
    shoal_domain *domain;
    PyObject *handle;
    CALL(call);

    if (!PyArg_ParseTuple(args, "O", &handle) || !(domain = domain_call_begin(&call, handle)))
        return NULL;
    BLOCKING(&call)
        call.status = shoal_save_trim(domain);
    return none_or_raise(call.status);
}

static PyObject *restored_metadata(const shoal_restored *restored)
{
    OWNED *pairs = PyList_New((Py_ssize_t)restored->metadata_count);

    for (size_t i = 0; pairs && i < restored->metadata_count; i++) {
        PyObject *pair =
            Py_BuildValue("yy", restored->metadata[i].key, restored->metadata[i].value);

        if (!pair || PyList_SetItem(pairs, (Py_ssize_t)i, pair))
            return NULL;
    }
    return Py_XNewRef(pairs);
}

static PyObject *restored_tensors(const shoal_restored *restored, struct resource *domain)
{
    OWNED *pairs = PyList_New((Py_ssize_t)restored->tensor_count);

    for (size_t i = 0; pairs && i < restored->tensor_count; i++) {
        const shoal_named_tensor *saved = &restored->tensors[i];
        struct array array = {.info = saved->info, .contiguous = true};
        struct tensor *tensor = tensor_alloc(domain, &saved->info, NULL);
        PyObject *pair = tensor ? Py_BuildValue("yN", saved->name, tensor) : NULL;

        if (!pair || PyList_SetItem(pairs, (Py_ssize_t)i, pair) ||
            !array_copy(&array, tensor->info.data))
            return NULL;
    }
    return Py_XNewRef(pairs);
}

static void free_restored(shoal_restored **restored)
{
    shoal_restored_free(*restored);
}

static PyObject *save_restore(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {
        FIELD(shoal_restore_options, placement),
        FIELD(shoal_restore_options, roll_back),
        FIELD(shoal_restore_options, allow_older),
        FIELD(shoal_restore_options, existing_only),
        FIELD(shoal_restore_options, weights_only),
        FIELD(shoal_restore_options, merge),
        FIELD(shoal_restore_options, from_disk),
        FIELD(shoal_restore_options, no_tensors),
        FIELD(shoal_restore_options, restart_changed_queues),
        SECONDS_FIELD(shoal_restore_options, timeout),
        {0},
    };
    shoal_restore_options options = {.size = sizeof(options)};
    SCOPED(free_restored) shoal_restored *restored = NULL;
    OWNED *metadata = NULL, *tensors = NULL;
    PyObject *handle, *number, *dict;
    uint64_t step = SHOAL_NEWEST;
    const char *directory;
    shoal_domain *domain;
    CALL(call);

    if (!PyArg_ParseTuple(args, "OO&OO&O!", &handle, optional_bytes, &directory, &number,
                          optional_bytes, &options.scope, &PyDict_Type, &dict) ||
        !read_number(number, "step", SHOAL_MAX_STEP, &step) ||
        !read_options(dict, fields, &options) || !(domain = domain_call_begin(&call, handle)))
        return NULL;
    BLOCKING(&call)
        call.status = shoal_checkpoint_restore(domain, directory, step, &options, &restored);
    if (call.status || !restored)
        return raise_status(call.status);
    if (!(metadata = restored_metadata(restored)) ||
        !(tensors = restored_tensors(restored, call.resource)))
        return NULL;
    return Py_BuildValue("{s:K, s:K, s:i, s:i, s:y, s:O, s:O}", "step",
                         (unsigned long long)restored->step, "objects",
                         (unsigned long long)restored->objects, "shared", restored->shared,
                         "from_memory", restored->from_memory, "damage", restored->damage,
                         "metadata", metadata, "tensors", tensors);
}

static void exit_failing(void)
{
    exit(EXIT_FAILURE); /* NOLINT(concurrency-mt-unsafe): the interpreter was about to */
}

/* An `atexit` function cannot set the status. This does, after all of them have run. */
static PyObject *fail_at_exit(UNUSED PyObject *type, UNUSED PyObject *args)
{
    if (Py_AtExit(exit_failing))
        return PyErr_Format(PyExc_RuntimeError, "the exit status cannot be set");
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    STATIC_METHOD("begin_step", step_begin),
    STATIC_METHOD("end_step", step_end),
    STATIC_METHOD("withdraw", step_withdraw),
    STATIC_METHOD("accept_torn", step_accept_torn),
    STATIC_METHOD("step_stats", step_stats),
    STATIC_METHOD("start", save_start),
    STATIC_METHOD("flush", save_flush),
    STATIC_METHOD("fence", save_fence),
    STATIC_METHOD("prepare", save_prepare),
    STATIC_METHOD("trim", save_trim),
    STATIC_METHOD("restore", save_restore),
    STATIC_METHOD("fail_at_exit", fail_at_exit),
    {"wait", save_wait, METH_O, NULL},
    {"cancel", save_cancel, METH_NOARGS, NULL},
    {0},
};

const struct service save_service = {
    "shoal._native.Save",
    close_save,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
