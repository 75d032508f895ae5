/*
 * What every file of the extension starts from. Unless a comment says otherwise, a function is
 * called with the GIL, and false or NULL means that it has raised.
 */
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <shoal/tensor.h>
#include <string.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define UNUSED __attribute__((unused))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))

/* A variable that is passed to `function` when it goes out of scope. */
#define SCOPED(function) __attribute__((cleanup(function)))

static inline void drop_reference(PyObject **object)
{
    Py_XDECREF(*object);
}

#define OWNED SCOPED(drop_reference) PyObject

/* Rows of a method table, for functions of (self, args, nargs, kwnames) and (self, arg). */
#define FAST_METHOD(name, function, doc)                                                  \
    {                                                                                     \
        name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS, doc \
    }
#define STATIC_METHOD(name, function)                    \
    {                                                    \
        name, function, METH_VARARGS | METH_STATIC, NULL \
    }

/* A function of a Python module, which is imported when it is first needed. */
struct import {
    const char *module, *name;
    PyObject *object;
};

/* The reference is borrowed. */
PyObject *import_get(struct import *import);

/* Frees an instance of one of the extension's types, once its fields have been cleared. */
void instance_free(PyObject *self);

/* Makes a type that lasts for ever, and puts it in the module. `base` may be NULL. */
PyTypeObject *type_add(PyObject *module, PyType_Spec *spec, PyTypeObject *base);

/* Room for `count` things, which lasts as long as the new reference `owner`. */
void *scratch_new(size_t count, size_t size, PyObject **owner);
