#include "base.h"

PyObject *import_get(struct import *import)
{
    OWNED *module = NULL;

    if (unlikely(!import->object) && (module = PyImport_ImportModule(import->module)))
        import->object = PyObject_GetAttrString(module, import->name);
    return import->object;
}

void instance_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);

    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

PyTypeObject *type_add(PyObject *module, PyType_Spec *spec, PyTypeObject *base)
{
    PyObject *type = PyType_FromSpecWithBases(spec, (PyObject *)base);

    if (type && PyModule_AddType(module, (PyTypeObject *)type))
        Py_CLEAR(type);
    return (PyTypeObject *)type;
}

void *scratch_new(size_t count, size_t size, PyObject **owner)
{
    *owner = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(count * size));
    return *owner ? PyBytes_AsString(*owner) : NULL;
}
