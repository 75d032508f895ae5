#include "arguments.h"

#include <stdio.h>

const char *const open_modes[] = {"create_or_join", "create", "join", NULL};
const char *const wait_modes[] = {"adaptive", "spin", "sleep", NULL};

static int find_name(PyObject *text, const char *const *names)
{
    for (int i = 0; PyUnicode_Check(text) && names[i]; i++)
        if (*names[i] && !PyUnicode_CompareWithASCIIString(text, names[i]))
            return i;
    return -1;
}

bool sort_slowly(const struct signature *signature, PyObject *const *args, Py_ssize_t nargs,
                 PyObject *kwnames, PyObject **sorted)
{
    if (nargs > signature->positional)
        return PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments, not %zd",
                            signature->function, signature->positional, nargs);
    for (Py_ssize_t i = 0; i < nargs; i++)
        sorted[i] = args[i];
    for (Py_ssize_t i = 0, count = kwnames ? PyTuple_Size(kwnames) : 0; i < count; i++) {
        PyObject *name = PyTuple_GetItem(kwnames, i);
        int place = find_name(name, signature->names);

        if (place < 0 || sorted[place])
            return PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", signature->function,
                                place < 0 ? "an unexpected keyword" : "multiple values for", name);
        sorted[place] = args[nargs + i];
    }
    for (int i = 0; i < signature->required; i++)
        if (!sorted[i])
            return PyErr_Format(PyExc_TypeError, "%s() is missing its argument '%s'",
                                signature->function, signature->names[i]);
    return true;
}

bool read_number(PyObject *argument, const char *name, uint64_t most, uint64_t *number)
{
    OWNED *integer = NULL;
    uint64_t value;

    if (!is_given(argument))
        return true;
    if (!PyIndex_Check(argument))
        return PyErr_Format(PyExc_TypeError, "%s must be an integer, not %R", name, argument);
    if (!(integer = PyNumber_Index(argument)))
        return false;
    value = PyLong_AsUnsignedLongLong(integer);
    if (value > most || (value == UINT64_MAX && PyErr_Occurred())) {
        PyErr_Clear();
        return raise_as(SHOAL_ERR_INVALID, "%s must be from 0 to %llu, not %R", name,
                        (unsigned long long)most, argument);
    }
    *number = value;
    return true;
}

bool read_count(PyObject *argument, size_t *count)
{
    Py_ssize_t number = PyNumber_AsSsize_t(argument, NULL);

    *count = (size_t)number;
    return number > 0 || (!PyErr_Occurred() &&
                          raise_as(SHOAL_ERR_INVALID, "count must be 1 or more, not %R", argument));
}

bool read_seconds(PyObject *argument, uint64_t *nanoseconds)
{
    double seconds;

    if (!is_given(argument))
        return true;
    if ((seconds = PyFloat_AsDouble(argument)) == -1 && PyErr_Occurred())
        return false;
    if (!(seconds >= 0))
        return raise_as(SHOAL_ERR_INVALID, "a timeout is None, or 0 or more seconds, not %R",
                        argument);
    /* Rounded up, since 0 has a meaning of its own. */
    *nanoseconds = seconds < 1e9 ? (uint64_t)(seconds * 1e9) + (seconds > 0) : SHOAL_FOREVER;
    return true;
}

bool read_choice(PyObject *argument, const char *name, const char *const *choices, int *choice)
{
    char offered[256] = "";
    int found;

    if (!is_given(argument))
        return true;
    if ((found = find_name(argument, choices)) >= 0) {
        *choice = found;
        return true;
    }
    for (size_t length = 0; *choices; choices++, length = strlen(offered))
        if (**choices)
            snprintf(offered + length, sizeof(offered) - length, "%s'%s'", length ? ", " : "",
                     *choices);
    return raise_as(SHOAL_ERR_INVALID, "%s must be one of %s, not %R", name, offered, argument);
}

bool read_placement(PyObject *argument, shoal_placement *placement)
{
    static const char *const policies[] = {"local", "", "interleaved", NULL};
    int policy = SHOAL_PLACE_NODE;
    uint64_t node = 0;

    if (!is_given(argument))
        return true;
    if (PyUnicode_Check(argument) ? !read_choice(argument, "placement", policies, &policy)
                                  : !read_number(argument, "placement", INT_MAX, &node))
        return false;
    *placement = (shoal_placement){(shoal_placement_policy)policy, (int)node};
    return true;
}

static bool read_dimension(PyObject *argument, int64_t *dimension)
{
    int overflow;

    *dimension = PyLong_AsLongLongAndOverflow(argument, &overflow);
    if (unlikely(overflow))
        return raise_as(SHOAL_ERR_SHAPE, "%R is too large for a dimension", argument);
    return likely(*dimension != -1) || !PyErr_Occurred();
}

bool read_shape(PyObject *argument, int *ndim, int64_t shape[SHOAL_MAX_DIMS])
{
    OWNED *tuple = NULL;
    Py_ssize_t count;

    if (PyLong_CheckExact(argument) || !PySequence_Check(argument)) {
        *ndim = 1;
        return read_dimension(argument, shape);
    }
    if (!(tuple = PySequence_Tuple(argument)))
        return false;
    if ((count = PyTuple_Size(tuple)) > SHOAL_MAX_DIMS)
        return raise_as(SHOAL_ERR_SHAPE, "a tensor has at most %d dimensions, not %zd",
                        SHOAL_MAX_DIMS, count);
    *ndim = (int)count;
    for (int i = 0; i < *ndim; i++)
        if (!read_dimension(PyTuple_GetItem(tuple, i), &shape[i]))
            return false;
    return true;
}

bool read_key(PyObject *argument, const char **key, size_t *size)
{
    Py_ssize_t length = 0;

    if (PyUnicode_CheckExact(argument) || PyUnicode_Check(argument)) {
        *key = PyUnicode_AsUTF8AndSize(argument, &length);
    } else if (PyBytes_Check(argument)) {
        *key = PyBytes_AsString(argument);
        length = PyBytes_Size(argument);
    } else {
        return PyErr_Format(PyExc_TypeError, "a key must be str or bytes, not %R",
                            Py_TYPE(argument));
    }
    *size = (size_t)length;
    return *key;
}

static bool read_field(PyObject *argument, const struct field *field, void *member)
{
    uint64_t number = 0;

    switch (field->type) {
    case FIELD_BOOL:
        return read_flag(argument, member);
    case FIELD_U32:
        if (!read_number(argument, field->name, UINT32_MAX, &number))
            return false;
        *(uint32_t *)member = (uint32_t)number;
        return true;
    case FIELD_U64:
        return read_number(argument, field->name, UINT64_MAX, member);
    case FIELD_INT:
        if (!read_number(argument, field->name, INT_MAX, &number))
            return false;
        *(int *)member = (int)number;
        return true;
    case FIELD_FLOAT:
        *(float *)member = (float)PyFloat_AsDouble(argument);
        return !PyErr_Occurred();
    case FIELD_DOUBLE:
        *(double *)member = PyFloat_AsDouble(argument);
        return !PyErr_Occurred();
    case FIELD_PLACEMENT:
        return read_placement(argument, member);
    case FIELD_SECONDS:
        return read_seconds(argument, member);
    default:
        return read_choice(argument, field->name, field->choices, member);
    }
}

bool read_options(PyObject *dict, const struct field *fields, void *options)
{
    for (const struct field *field = fields; field->name; field++) {
        PyObject *argument = PyDict_GetItemString(dict, field->name);

        if (is_given(argument) && !read_field(argument, field, (char *)options + field->offset))
            return false;
    }
    return true;
}

static PyObject *field_value(const struct field *field, const void *member)
{
    switch (field->type) {
    case FIELD_BOOL:
        return PyBool_FromLong(*(const bool *)member);
    case FIELD_U32:
        return PyLong_FromUnsignedLong(*(const uint32_t *)member);
    case FIELD_U64:
        return PyLong_FromUnsignedLongLong(*(const uint64_t *)member);
    case FIELD_INT:
        return PyLong_FromLong(*(const int *)member);
    case FIELD_FLOAT:
        return PyFloat_FromDouble(*(const float *)member);
    case FIELD_DOUBLE:
        return PyFloat_FromDouble(*(const double *)member);
    case FIELD_SECONDS:
        return PyFloat_FromDouble((double)*(const uint64_t *)member / 1e9);
    case FIELD_CHOICE:
        return PyUnicode_FromString(field->choices[*(const int *)member]);
    default:
        return PyErr_Format(PyExc_SystemError, "%s cannot be reported", field->name);
    }
}

PyObject *report_new(const struct field *fields, const void *report)
{
    OWNED *dict = PyDict_New();

    for (const struct field *field = fields; dict && field->name; field++) {
        OWNED *value = field_value(field, (const char *)report + field->offset);

        if (!value || PyDict_SetItemString(dict, field->name, value))
            return NULL;
    }
    return Py_XNewRef(dict);
}
