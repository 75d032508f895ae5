#include "store.h"

static const char *const initializers[] = {"default",
                                           "zeros",
                                           "ones",
                                           "constant",
                                           "uniform",
                                           "normal",
                                           "truncated_normal",
                                           "variance_scaling",
                                           "glorot_uniform",
                                           "glorot_normal",
                                           "unit_scaling",
                                           NULL};
static const char *const fans[] = {"in", "out", "mean", NULL};
static const char *const optimizers[] = {"none",          "sgd",        "momentum",   "adagrad",
                                         "adagrad_decay", "adam",       "adam_async", "adamw",
                                         "ftrl",          "group_ftrl", NULL};
static const char *const partitioners[] = {"default",   "none",    "fixed",
                                           "axis_size", "min_max", NULL};

const struct field initializer_fields[] = {
    CHOICE_FIELD(shoal_initializer, kind, initializers),
    CHOICE_FIELD(shoal_initializer, fan, fans),
    CHOICE_FIELD(shoal_initializer, distribution, initializers),
    FIELD(shoal_initializer, seed),
    FIELD(shoal_initializer, value),
    FIELD(shoal_initializer, low),
    FIELD(shoal_initializer, high),
    FIELD(shoal_initializer, mean),
    FIELD(shoal_initializer, stddev),
    FIELD(shoal_initializer, scale),
    {0},
};

const struct field optimizer_fields[] = {
    CHOICE_FIELD(shoal_optimizer, kind, optimizers),
    FIELD(shoal_optimizer, atomic),
    FIELD(shoal_optimizer, nesterov),
    FIELD(shoal_optimizer, rmsprop),
    {.name = "lr", .offset = offsetof(shoal_optimizer, learning_rate), .type = FIELD_DOUBLE},
    FIELD(shoal_optimizer, momentum),
    FIELD(shoal_optimizer, initial_accumulator),
    FIELD(shoal_optimizer, beta1),
    FIELD(shoal_optimizer, beta2),
    FIELD(shoal_optimizer, epsilon),
    FIELD(shoal_optimizer, weight_decay),
    FIELD(shoal_optimizer, decay_rate),
    FIELD(shoal_optimizer, decay_steps),
    FIELD(shoal_optimizer, learning_rate_power),
    FIELD(shoal_optimizer, l1),
    FIELD(shoal_optimizer, l2),
    {0},
};

const struct field partitioner_fields[] = {
    CHOICE_FIELD(shoal_partitioner, kind, partitioners),
    FIELD(shoal_partitioner, axis),
    FIELD(shoal_partitioner, shards),
    FIELD(shoal_partitioner, by_mod),
    FIELD(shoal_partitioner, same_node),
    FIELD(shoal_partitioner, bytes),
    {0},
};

static bool find_dict(PyObject *dict, const char *key, PyObject **nested)
{
    *nested = PyDict_GetItemString(dict, key);
    return !is_given(*nested) || PyDict_Check(*nested) ||
           PyErr_Format(PyExc_TypeError, "%R is no %s", *nested, key);
}

bool read_nested(PyObject *dict, const char *key, const struct field *fields, void *member)
{
    PyObject *nested;

    return find_dict(dict, key, &nested) &&
           (!is_given(nested) || read_options(nested, fields, member));
}

bool read_layout(PyObject *dict, shoal_dtype *dtype, int *ndim, int64_t shape[SHOAL_MAX_DIMS])
{
    PyObject *given = PyDict_GetItemString(dict, "shape");

    if (is_given(given)) {
        if (!read_shape(given, ndim, shape))
            return false;
        if (!*ndim)
            *ndim = SHOAL_SCALAR;
    }
    return read_dtype(PyDict_GetItemString(dict, "dtype"), dtype);
}

bool read_name(PyObject *argument, PyObject **encoded, const char **name)
{
    if (!is_given(argument))
        return true;
    return PyUnicode_FSConverter(argument, encoded) && (*name = PyBytes_AsString(*encoded));
}

bool read_scope(PyObject *dict, shoal_scope *scope)
{
    OWNED *encoded = NULL;
    const char *name = "";
    PyObject *given;

    *scope = (shoal_scope){.size = sizeof(*scope)};
    if (!find_dict(dict, "scope", &given))
        return false;
    if (!is_given(given))
        return true;
    if (!read_name(PyDict_GetItemString(given, "name"), &encoded, &name))
        return false;
    /* The library refuses a name that has no end. */
    memcpy(scope->name, name, strnlen(name, sizeof(scope->name)));
    return read_dtype(PyDict_GetItemString(given, "dtype"), &scope->dtype) &&
           read_nested(given, "initializer", initializer_fields, &scope->initializer) &&
           read_nested(given, "partitioner", partitioner_fields, &scope->partitioner);
}

bool report_add(PyObject *report, const char *key, PyObject *value)
{
    OWNED *taken = value;

    return report && taken && !PyDict_SetItemString(report, key, taken);
}

bool report_layout(PyObject *report, shoal_dtype dtype, int ndim, const int64_t *shape)
{
    shoal_tensor_info info = {.ndim = ndim};

    memcpy(info.shape, shape, sizeof(info.shape));
    return report_add(report, "dtype", Py_NewRef(dtypes[dtype].name)) &&
           report_add(report, "shape", shape_new(&info));
}

bool borrow_elements(struct array *array, PyObject *object, enum access access, shoal_dtype dtype,
                     size_t *count)
{
    const size_t size = shoal_dtype_size(dtype);

    *count = 0;
    array->info.data = NULL;
    if (object == Py_None)
        return true;
    if (!array_borrow(array, object, access))
        return false;
    if (array->info.dtype != dtype)
        return raise_as(SHOAL_ERR_DTYPE, "the array is %s, and must be %s",
                        shoal_dtype_name(array->info.dtype), shoal_dtype_name(dtype));
    if (!array->contiguous || (uintptr_t)array->info.data % size)
        return raise_as(SHOAL_ERR_INVALID, "the array must be contiguous and aligned");
    *count = array->info.bytes / size;
    return true;
}

void listing_add(PyObject **list, PyObject *report)
{
    OWNED *taken = report;

    if (!taken || PyList_Append(*list, taken))
        Py_CLEAR(*list);
}
