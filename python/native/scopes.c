/* A stack of scopes. It is a capsule and no resource, since a forked child goes on using it. */
#include "store.h"

#define STACK "shoal.scopes"

static void destroy(PyObject *capsule)
{
    shoal_scope_stack_close(PyCapsule_GetPointer(capsule, STACK));
}

static PyObject *scopes_create(UNUSED PyObject *type, UNUSED PyObject *args)
{
    shoal_scope_stack *stack;
    PyObject *capsule;
    int status = shoal_scope_stack_create(&stack);

    if (status)
        return raise_status(status);
    if (!(capsule = PyCapsule_New(stack, STACK, destroy)))
        shoal_scope_stack_close(stack);
    return capsule;
}

static PyObject *scope_report(const shoal_scope *scope)
{
    OWNED *report =
        Py_BuildValue("{sO}", "dtype", scope->dtype ? dtypes[scope->dtype].name : Py_None);

    if (!report || !report_add(report, "name", PyUnicode_DecodeFSDefault(scope->name)) ||
        !report_add(report, "initializer", report_new(initializer_fields, &scope->initializer)) ||
        !report_add(report, "partitioner", report_new(partitioner_fields, &scope->partitioner)))
        return NULL;
    return Py_NewRef(report);
}

/* Goes to the options' "scope" unless they have a "name". */
static PyObject *scopes_enter(UNUSED PyObject *type, PyObject *args)
{
    shoal_scope_options options = {.size = sizeof(options)};
    PyObject *capsule, *dict;
    shoal_scope saved, *scope;
    shoal_scope_stack *stack;
    OWNED *encoded = NULL;
    const char *name = NULL;
    int unique, status;

    if (!PyArg_ParseTuple(args, "OO!p", &capsule, &PyDict_Type, &dict, &unique) ||
        !(stack = PyCapsule_GetPointer(capsule, STACK)) || !read_scope(dict, &saved) ||
        !read_name(PyDict_GetItemString(dict, "name"), &encoded, &name) ||
        !read_dtype(PyDict_GetItemString(dict, "dtype"), &options.dtype) ||
        !read_nested(dict, "initializer", initializer_fields, &options.initializer) ||
        !read_nested(dict, "partitioner", partitioner_fields, &options.partitioner))
        return NULL;
    options.saved = name ? NULL : &saved;
    *(unique ? &options.default_name : &options.name) = name;
    status = shoal_scope_enter(stack, &options, &scope);
    return status ? raise_status(status) : scope_report(scope);
}

static PyObject *scopes_leave(UNUSED PyObject *type, PyObject *args)
{
    shoal_scope_stack *stack;
    PyObject *capsule;

    if (!PyArg_ParseTuple(args, "O", &capsule) || !(stack = PyCapsule_GetPointer(capsule, STACK)))
        return NULL;
    return none_or_raise(shoal_scope_leave(stack, shoal_scope_current(stack)));
}

static PyMethodDef methods[] = {
    STATIC_METHOD("create", scopes_create),
    STATIC_METHOD("enter", scopes_enter),
    STATIC_METHOD("leave", scopes_leave),
    {0},
};

const struct service scopes_service = {
    "shoal._native.Scopes",
    NULL,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
