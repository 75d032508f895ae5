#include "dtype.h"

struct dtype dtypes[DTYPE_LIMIT] = {
    [SHOAL_BOOL] = {"?", DL_BOOL, NULL},
    [SHOAL_INT8] = {"b", DL_INT, NULL},
    [SHOAL_INT16] = {"h", DL_INT, NULL},
    [SHOAL_INT32] = {"i", DL_INT, NULL},
    [SHOAL_INT64] = {"l", DL_INT, NULL},
    [SHOAL_UINT8] = {"B", DL_UINT, NULL},
    [SHOAL_UINT16] = {"H", DL_UINT, NULL},
    [SHOAL_UINT32] = {"I", DL_UINT, NULL},
    [SHOAL_UINT64] = {"L", DL_UINT, NULL},
    [SHOAL_FLOAT16] = {"e", DL_FLOAT, NULL},
    [SHOAL_BFLOAT16] = {NULL, DL_BFLOAT, NULL},
    [SHOAL_FLOAT32] = {"f", DL_FLOAT, NULL},
    [SHOAL_FLOAT64] = {"d", DL_FLOAT, NULL},
    [SHOAL_FLOAT8_E4M3FN] = {NULL, DL_FLOAT8_E4M3FN, NULL},
    [SHOAL_FLOAT8_E5M2] = {NULL, DL_FLOAT8_E5M2, NULL},
};

_Static_assert(sizeof(long) == 8, "the formats of the 64-bit integers");

PyObject *dtype_names;

/* From each name, and each other spelling met so far, to its number. */
static PyObject *known;

bool dtype_set_up(void)
{
    if (!(known = PyDict_New()) || !(dtype_names = PyTuple_New(DTYPE_LIMIT - 1)))
        return false;
    for (shoal_dtype dtype = 1; dtype < DTYPE_LIMIT; dtype++) {
        OWNED *number = PyLong_FromLong(dtype);
        PyObject *name = PyUnicode_InternFromString(shoal_dtype_name(dtype));

        if (!name || !number || PyTuple_SetItem(dtype_names, dtype - 1, name) ||
            PyDict_SetItem(known, name, number))
            return false;
        dtypes[dtype].name = name;
    }
    return true;
}

static PyObject *learn(PyObject *spelling)
{
    static struct import name_of = {"shoal._types", "dtype_name", NULL};
    OWNED *name = NULL;
    PyObject *number;

    if (!import_get(&name_of) ||
        !(name = PyObject_CallFunctionObjArgs(name_of.object, spelling, NULL)))
        return NULL;
    if (!(number = PyDict_GetItem(known, name)))
        return raise_as(SHOAL_ERR_DTYPE, "a tensor cannot hold %U; the dtypes are %R", name,
                        dtype_names);
    return PyDict_SetItem(known, spelling, number) ? NULL : number;
}

bool read_dtype(PyObject *argument, shoal_dtype *dtype)
{
    PyObject *number;

    if (!argument || argument == Py_None)
        return true;
    if (unlikely(!(number = PyDict_GetItemWithError(known, argument)))) {
        PyErr_Clear();
        if (!(number = learn(argument)))
            return false;
    }
    *dtype = (shoal_dtype)PyLong_AsLong(number);
    return true;
}

shoal_dtype dtype_of_code(int code, size_t bits)
{
    for (shoal_dtype dtype = 1; dtype < DTYPE_LIMIT; dtype++)
        if ((int)dtypes[dtype].code == code && shoal_dtype_size(dtype) * 8 == bits)
            return dtype;
    return 0;
}

shoal_dtype dtype_of_format(const char *format, size_t size)
{
    if (*format == '@' || *format == '=' || *format == '<')
        format++;
    if (!format[0] || format[1])
        return 0;
    if (strchr("efd", *format))
        return dtype_of_code(DL_FLOAT, size * 8);
    if (strchr("bhilqn", *format))
        return dtype_of_code(DL_INT, size * 8);
    if (strchr("BHILQNc", *format))
        return dtype_of_code(DL_UINT, size * 8);
    return *format == '?' ? dtype_of_code(DL_BOOL, size * 8) : 0;
}
