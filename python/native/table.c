/* A table's resource has the elements of a row as its item_size. */
#include "store.h"

static const char *const admissions[] = {"all", "exact", "bloom", "unlisted", "none", NULL};
static const char *const scatters[] = {"set", "add", "subtract", "multiply", "divide", NULL};
static const char *const combiners[] = {"mean", "sum", "sqrtn", "tile", NULL};

static const struct field option_fields[] = {
    CHOICE_FIELD(shoal_table_options, mode, open_modes),
    FIELD(shoal_table_options, atomic),
    FIELD(shoal_table_options, default_value),
    FIELD(shoal_table_options, placement),
    FIELD(shoal_table_options, not_saved),
    FIELD(shoal_table_options, not_trainable),
    {0},
};

static const struct field slot_fields[] = {CHOICE_FIELD(shoal_slot_options, mode, open_modes), {0}};

static const struct field admission_fields[] = {
    CHOICE_FIELD(shoal_admission, kind, admissions),
    FIELD(shoal_admission, threshold),
    FIELD(shoal_admission, expected_keys),
    FIELD(shoal_admission, error_rate),
    {0},
};

static const struct field eviction_fields[] = {
    FIELD(shoal_eviction, steps_to_live),
    FIELD(shoal_eviction, l2_threshold),
    {0},
};

static const struct field info_fields[] = {
    FIELD(shoal_table_info, keys),
    FIELD(shoal_table_info, waiting_keys),
    FIELD(shoal_table_info, bytes),
    FIELD(shoal_table_info, step),
    FIELD(shoal_table_info, updates),
    FIELD(shoal_table_info, partitions),
    FIELD(shoal_table_info, default_value),
    FIELD(shoal_table_info, atomic),
    FIELD(shoal_table_info, trainable),
    FIELD(shoal_table_info, saved),
    {0},
};

static shoal_table *open_table(struct opening *opening, shoal_table_options options)
{
    PyObject *dict = opening->options, *listed = PyDict_GetItemString(dict, "black_list");
    shoal_table *table = NULL;
    shoal_scope scope;
    ARRAY(black_list);

    if (!read_layout(dict, &options.dtype, &options.ndim, options.shape) ||
        !read_scope(dict, &scope) ||
        !read_nested(dict, "initializer", initializer_fields, &options.initializer) ||
        !read_nested(dict, "optimizer", optimizer_fields, &options.optimizer) ||
        !read_nested(dict, "partitioner", partitioner_fields, &options.partitioner) ||
        !read_nested(dict, "admission", admission_fields, &options.admission) ||
        !read_options(dict, eviction_fields, &options.eviction) ||
        !borrow_elements(&black_list, listed ? listed : Py_None, TO_READ, SHOAL_INT64,
                         &options.admission.black_list_count))
        return NULL;
    options.scope = &scope;
    options.admission.black_list = black_list.info.data;
    BLOCKING(&opening->call)
        opening->call.status = shoal_table_open(opening->domain, opening->name, &options, &table);
    return opening->call.status ? raise_status(opening->call.status) : table;
}

/* The "slot" or the "child" of this name. Either is made as "part" says, and by default joined. */
static shoal_table *open_part(struct opening *opening, shoal_table *whole, PyObject *given,
                              bool is_slot)
{
    shoal_slot_options options = {.size = sizeof(options), .mode = SHOAL_JOIN};
    PyObject *dict = PyDict_GetItemString(opening->options, "part");
    shoal_table *part = NULL;
    OWNED *encoded = NULL;
    const char *name = NULL;

    if (!read_name(given, &encoded, &name) ||
        !read_nested(opening->options, "part", slot_fields, &options) ||
        (is_given(dict) &&
         !(read_layout(dict, &options.dtype, &options.ndim, options.shape) &&
           read_nested(dict, "initializer", initializer_fields, &options.initializer))))
        return NULL;
    BLOCKING(&opening->call)
        opening->call.status = is_slot ? shoal_table_slot(whole, name, &options, &part)
                                       : shoal_table_child(whole, name, options.mode, &part);
    return opening->call.status ? raise_status(opening->call.status) : part;
}

static PyObject *table_open(UNUSED PyObject *type, PyObject *args)
{
    shoal_table_options options = {.size = sizeof(options)};
    shoal_table_info info = {.size = sizeof(info)};
    struct resource *resource;
    shoal_table *table, *whole;
    PyObject *slot, *child;
    OPENING(opening);

    if (!opening_begin(&opening, args, option_fields, &options) ||
        !(table = whole = open_table(&opening, options)))
        return NULL;
    slot = PyDict_GetItemString(opening.options, "slot");
    child = PyDict_GetItemString(opening.options, "child");
    if (slot || child) {
        table = open_part(&opening, whole, slot ? slot : child, slot);
        shoal_table_close(whole);
    }
    if (!table || !(resource = opening_finish(&opening, &table_service, table)))
        return NULL;
    shoal_table_describe(table, &info);
    resource->item_size = info.width;
    return (PyObject *)resource;
}

static PyObject *slots_new(const shoal_table_info *info)
{
    PyObject *list = PyList_New(0);

    for (int i = 0; list && i < info->slot_count; i++)
        listing_add(&list, PyUnicode_DecodeFSDefault(info->slots[i]));
    return list;
}

static PyObject *info_report(const shoal_table_info *info)
{
    OWNED *report = report_new(info_fields, info);

    if (!report || !report_layout(report, info->dtype, info->ndim, info->shape) ||
        !report_add(report, "name", PyUnicode_DecodeFSDefault(info->name)) ||
        !report_add(report, "slot", PyUnicode_DecodeFSDefault(info->slot)) ||
        !report_add(report, "slots", slots_new(info)) ||
        !report_add(report, "optimizer", report_new(optimizer_fields, &info->optimizer)) ||
        !report_add(report, "admission", report_new(admission_fields, &info->admission)) ||
        !report_add(report, "eviction", report_new(eviction_fields, &info->eviction)))
        return NULL;
    return Py_NewRef(report);
}

static bool describe(PyObject *self, shoal_table_info *info)
{
    CALL(call);
    shoal_table *table = call_begin(&call, self, &table_service);

    info->size = sizeof(*info);
    return table &&
           (!(call.status = shoal_table_describe(table, info)) || raise_status(call.status));
}

static PyObject *table_info(PyObject *self, UNUSED PyObject *nothing)
{
    shoal_table_info info;

    return describe(self, &info) ? info_report(&info) : NULL;
}

static Py_ssize_t table_length(PyObject *self)
{
    shoal_table_info info;

    return describe(self, &info) ? (Py_ssize_t)info.keys : -1;
}

static void visit(const shoal_table_info *info, void *list)
{
    if (*(PyObject **)list)
        listing_add(list, info_report(info));
}

static PyObject *table_list(UNUSED PyObject *type, PyObject *args)
{
    OWNED *list = PyList_New(0);
    OPENING(opening);
    int status;

    if (!list || !opening_begin(&opening, args, (struct field[]){{0}}, NULL))
        return NULL;
    status = shoal_table_list(opening.domain, opening.name, visit, &list);
    return status ? raise_status(status) : Py_XNewRef(list);
}

/* The arrays of one call. The keys and their count are in `bags`, even if they form none. */
struct batch {
    struct call call;
    shoal_table *table;
    struct array keys, rows, offsets, weights, counts;
    size_t length;
    shoal_bags bags;
};

static void batch_end(struct batch *batch)
{
    array_return(&batch->keys);
    array_return(&batch->rows);
    array_return(&batch->offsets);
    array_return(&batch->weights);
    array_return(&batch->counts);
    call_end(&batch->call);
}

#define BATCH(name) SCOPED(batch_end) struct batch name = {.bags.size = sizeof(shoal_bags)}

static bool batch_begin(struct batch *batch, PyObject *self, PyObject *keys, PyObject *rows,
                        enum access access)
{
    if (!(batch->table = call_begin(&batch->call, self, &table_service)) ||
        !borrow_elements(&batch->keys, keys, TO_READ, SHOAL_INT64, &batch->bags.key_count))
        return false;
    batch->bags.keys = batch->keys.info.data;
    return borrow_elements(&batch->rows, rows, access, SHOAL_FLOAT32, &batch->length);
}

static bool borrow_for_each_key(const struct batch *batch, struct array *array, PyObject *object,
                                enum access access, shoal_dtype dtype, const char *what)
{
    size_t count;

    return borrow_elements(array, object, access, dtype, &count) &&
           (object == Py_None || count == batch->bags.key_count ||
            raise_as(SHOAL_ERR_SHAPE, "there are %zu keys, but %zu %s", batch->bags.key_count,
                     count, what));
}

/* None, or (offsets, weights, combiner, tiles). */
static bool read_bags(struct batch *batch, PyObject *given)
{
    PyObject *offsets, *weights, *combiner, *tiles;
    int choice = SHOAL_POOL_MEAN;

    if (given == Py_None)
        return true;
    if (!PyArg_ParseTuple(given, "OOOO", &offsets, &weights, &combiner, &tiles) ||
        !borrow_elements(&batch->offsets, offsets, TO_READ, SHOAL_INT64, &batch->bags.count) ||
        !borrow_for_each_key(batch, &batch->weights, weights, TO_READ, SHOAL_FLOAT32, "weights") ||
        !read_choice(combiner, "combiner", combiners, &choice))
        return false;
    batch->bags.offsets = batch->offsets.info.data;
    batch->bags.weights = batch->weights.info.data;
    batch->bags.combiner = (shoal_combiner)choice;
    return read_number(tiles, "tiles", SHOAL_MAX_BATCH_KEYS, &batch->bags.tiles);
}

static PyObject *table_lookup(PyObject *self, PyObject *args)
{
    shoal_lookup_options options = {.size = sizeof(options)};
    PyObject *keys, *rows, *bags, *read_only, *counts, *step;
    BATCH(batch);

    if (!PyArg_ParseTuple(args, "OOOOOO", &keys, &rows, &bags, &read_only, &counts, &step) ||
        !batch_begin(&batch, self, keys, rows, TO_WRITE) || !read_bags(&batch, bags) ||
        !read_flag(read_only, &options.read_only) ||
        !read_number(step, "step", UINT64_MAX, &options.step) ||
        !borrow_for_each_key(&batch, &batch.counts, counts, TO_READ, SHOAL_UINT32, "counts"))
        return NULL;
    options.counts = batch.counts.info.data;
    BLOCKING(&batch.call)
        batch.call.status =
            bags == Py_None ? shoal_table_lookup(batch.table, batch.bags.keys, batch.bags.key_count,
                                                 &options, batch.length, batch.rows.info.data)
                            : shoal_table_pool(batch.table, &batch.bags, &options, batch.length,
                                               batch.rows.info.data);
    return none_or_raise(batch.call.status);
}

static PyObject *table_apply(PyObject *self, PyObject *args)
{
    PyObject *keys, *rows, *bags, *given_step;
    uint64_t step = 0;
    BATCH(batch);

    if (!PyArg_ParseTuple(args, "OOOO", &keys, &rows, &bags, &given_step) ||
        !batch_begin(&batch, self, keys, rows, TO_READ) || !read_bags(&batch, bags) ||
        !read_number(given_step, "step", UINT64_MAX, &step))
        return NULL;
    BLOCKING(&batch.call)
        batch.call.status =
            bags == Py_None ? shoal_table_apply(batch.table, batch.bags.keys, batch.bags.key_count,
                                                batch.rows.info.data, batch.length, step)
                            : shoal_table_apply_pooled(batch.table, &batch.bags,
                                                       batch.rows.info.data, batch.length, step);
    return none_or_raise(batch.call.status);
}

static PyObject *table_scatter(PyObject *self, PyObject *args)
{
    int operation = SHOAL_SCATTER_SET;
    PyObject *keys, *rows, *op;
    BATCH(batch);

    if (!PyArg_ParseTuple(args, "OOO", &keys, &rows, &op) ||
        !read_choice(op, "op", scatters, &operation) ||
        !batch_begin(&batch, self, keys, rows, TO_READ))
        return NULL;
    BLOCKING(&batch.call)
        batch.call.status =
            shoal_table_scatter(batch.table, (shoal_scatter)operation, batch.bags.keys,
                                batch.bags.key_count, batch.rows.info.data, batch.length);
    return none_or_raise(batch.call.status);
}

static PyObject *table_contains(PyObject *self, PyObject *args)
{
    PyObject *keys, *answers;
    BATCH(batch);
    ARRAY(present);

    if (!PyArg_ParseTuple(args, "OO", &keys, &answers) ||
        !batch_begin(&batch, self, keys, Py_None, TO_READ) ||
        !borrow_for_each_key(&batch, &present, answers, TO_WRITE, SHOAL_BOOL, "answers"))
        return NULL;
    BLOCKING(&batch.call)
        batch.call.status = shoal_table_contains(batch.table, batch.bags.keys, batch.bags.key_count,
                                                 present.info.data);
    return none_or_raise(batch.call.status);
}

/* Returns the next cursor, and a count that is 0 at the end. */
static PyObject *table_snapshot(PyObject *self, PyObject *args)
{
    PyObject *given, *given_keys, *rows;
    uint64_t cursor = 0;
    size_t room, count = 0;
    BATCH(batch);
    ARRAY(keys);

    if (!PyArg_ParseTuple(args, "OOO", &given, &given_keys, &rows) ||
        !read_number(given, "cursor", UINT64_MAX, &cursor) ||
        !batch_begin(&batch, self, Py_None, rows, TO_WRITE) ||
        !borrow_elements(&keys, given_keys, TO_WRITE, SHOAL_INT64, &room))
        return NULL;
    if (rows != Py_None && batch.length != room * batch.call.resource->item_size)
        return raise_as(SHOAL_ERR_SHAPE, "%zu floats are not %zu rows", batch.length, room);
    BLOCKING(&batch.call)
        batch.call.status = shoal_table_snapshot(batch.table, &cursor, room, keys.info.data,
                                                 batch.rows.info.data, &count);
    if (batch.call.status && batch.call.status != SHOAL_END)
        return raise_status(batch.call.status);
    return Py_BuildValue("Kn", (unsigned long long)cursor, (Py_ssize_t)count);
}

static PyObject *table_erase(PyObject *self, PyObject *keys)
{
    uint64_t total = 0;
    BATCH(batch);

    if (!batch_begin(&batch, self, keys, Py_None, TO_READ))
        return NULL;
    BLOCKING(&batch.call) {
        uint64_t erased = 0;

        batch.call.status =
            shoal_table_erase(batch.table, batch.bags.keys, batch.bags.key_count, &erased);
        total += erased;
    }
    return batch.call.status ? raise_status(batch.call.status) : PyLong_FromUnsignedLongLong(total);
}

static PyObject *table_evict(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_table *table = call_begin(&call, self, &table_service);
    shoal_eviction rule = {0};
    uint64_t step = 0, total = 0;
    PyObject *dict, *given_step;
    bool has_rule;

    if (!table || !PyArg_ParseTuple(args, "O!O", &PyDict_Type, &dict, &given_step) ||
        !read_options(dict, eviction_fields, &rule) ||
        !read_number(given_step, "step", UINT64_MAX, &step))
        return NULL;
    has_rule = PyDict_Size(dict);
    BLOCKING(&call) {
        uint64_t erased = 0;

        call.status = shoal_table_evict(table, has_rule ? &rule : NULL, step, &erased);
        total += erased;
    }
    return call.status ? raise_status(call.status) : PyLong_FromUnsignedLongLong(total);
}

static PyObject *table_clear(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_table *table = call_begin(&call, self, &table_service);

    if (!table)
        return NULL;
    BLOCKING(&call)
        call.status = shoal_table_clear(table);
    return none_or_raise(call.status);
}

static PyObject *table_set_learning_rate(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_table *table = call_begin(&call, self, &table_service);
    double rate;

    if (!table || !PyArg_ParseTuple(args, "d", &rate))
        return NULL;
    BLOCKING(&call)
        call.status = shoal_table_set_learning_rate(table, rate);
    return none_or_raise(call.status);
}

#define LEAST_KEYS_FOR_A_THREAD 512

/* Of PyTorch's stable C interface. It fails only if `work` throws. */
typedef int32_t torch_parallel_for(int64_t begin, int64_t end, int64_t grain,
                                   void (*work)(int64_t begin, int64_t end, void *context),
                                   void *context);

struct job {
    void (*work)(size_t begin, size_t end, void *context);
    void *context;
};

static void do_job(int64_t begin, int64_t end, void *context)
{
    const struct job *job = context;

    job->work((size_t)begin, (size_t)end, job->context);
}

static void run_in_torch(size_t count, void (*work)(size_t begin, size_t end, void *context),
                         void *context, void *function)
{
    torch_parallel_for *run = (torch_parallel_for *)function;

    run(0, (int64_t)count, LEAST_KEYS_FOR_A_THREAD, do_job, &(struct job){work, context});
}

static PyObject *table_use_torch_threads(PyObject *self, PyObject *address)
{
    CALL(call);
    shoal_table *table = call_begin(&call, self, &table_service);
    void *function = table ? PyLong_AsVoidPtr(address) : NULL;

    if (!function)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    return none_or_raise(shoal_table_set_threads(table, run_in_torch, function));
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", table_open),
    STATIC_METHOD("_list", table_list),
    {"_info", table_info, METH_NOARGS, NULL},
    {"_lookup", table_lookup, METH_VARARGS, NULL},
    {"_apply", table_apply, METH_VARARGS, NULL},
    {"_use_torch_threads", table_use_torch_threads, METH_O, NULL},
    {"_scatter", table_scatter, METH_VARARGS, NULL},
    {"_contains", table_contains, METH_VARARGS, NULL},
    {"_snapshot", table_snapshot, METH_VARARGS, NULL},
    {"_erase", table_erase, METH_O, NULL},
    {"_evict", table_evict, METH_VARARGS, NULL},
    {"clear", table_clear, METH_NOARGS,
     "clear($self)\n--\n\nErases every key, and forgets what admission has counted."},
    {"set_learning_rate", table_set_learning_rate, METH_VARARGS,
     "set_learning_rate($self, lr, /)\n--\n\nSets it for every process, from its next update on."},
    {0},
};

static void close_table(void *raw)
{
    shoal_table_close(raw);
}

const struct service table_service = {
    "shoal._native.HashTable",
    close_table,
    (PyType_Slot[]){{Py_tp_methods, methods}, {Py_sq_length, table_length}, {0}},
};
