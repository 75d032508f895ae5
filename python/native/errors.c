#include "errors.h"

#include <stdarg.h>

static PyObject *exception_for(int status)
{
    static struct import table = {"shoal._errors", "BY_STATUS", NULL};
    static struct import base = {"shoal._errors", "Error", NULL};
    OWNED *key = PyLong_FromLong(status);
    PyObject *found;

    if (!key || !import_get(&table))
        return NULL;
    found = PyDict_GetItem(table.object, key);
    return found ? found : import_get(&base);
}

void *raise_as(int status, const char *format, ...)
{
    PyObject *exception = exception_for(status);
    va_list arguments;

    if (exception) {
        va_start(arguments, format);
        PyErr_FormatV(exception, format, arguments);
        va_end(arguments);
    }
    return NULL;
}

PyObject *text_new(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

void *raise_status(int status)
{
    bool has_message = status == SHOAL_TIMED_OUT || status <= SHOAL_ERR_INVALID;
    OWNED *text = NULL;

    if (status != STATUS_RAISED)
        text = text_new(has_message ? shoal_last_error() : shoal_status_name(status));
    return text ? raise_as(status, "%U", text) : NULL;
}

PyObject *exception_take(void)
{
    OWNED *type = NULL;
    OWNED *traceback = NULL;
    PyObject *exception;

    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback)
        PyException_SetTraceback(exception, traceback);
    return exception;
}
