#include <pthread.h>
#include <time.h>

#include "services.h"

#include <structmember.h> /* after Python.h */

uint64_t this_process;
PyTypeObject *handle_type, *resource_type;

struct resource *resource_new(const struct service *service, void *raw, struct resource *domain)
{
    struct resource *resource = (struct resource *)PyType_GenericAlloc(resource_type, 0);

    if (!resource) {
        service->close(raw);
        return NULL;
    }
    resource->raw = raw;
    resource->process = this_process;
    resource->service = service;
    resource->domain = (struct resource *)Py_XNewRef((PyObject *)domain);
    return resource;
}

static void resource_dealloc(PyObject *self)
{
    struct resource *resource = (struct resource *)self;

    PyObject_ClearWeakRefs(self);
    if (resource->process == this_process)
        resource->service->close(resource->raw);
    Py_XDECREF(resource->keeps);
    Py_XDECREF((PyObject *)resource->domain);
    instance_free(self);
}

static void *refuse_closed(struct handle *handle)
{
    OWNED *kind = PyType_GetName(Py_TYPE((PyObject *)handle));
    OWNED *name = kind ? PyObject_GetAttrString((PyObject *)handle, "name") : NULL;

    return name ? raise_as(STATUS_CLOSED, "%U %R has been closed", kind, name) : NULL;
}

static bool attach(struct handle *handle, PyObject *resource)
{
    PyObject *old = (PyObject *)handle->resource;

    if (!Py_IS_TYPE(resource, resource_type))
        return PyErr_Format(PyExc_TypeError, "%R is not a resource", resource);
    handle->resource = (struct resource *)Py_NewRef(resource);
    Py_XDECREF(old);
    return true;
}

static PyObject *handle_attach(PyObject *self, PyObject *resource)
{
    return attach((struct handle *)self, resource) ? Py_NewRef(Py_None) : NULL;
}

static bool is_inherited(const struct handle *handle)
{
    return handle->resource && handle->resource->process != this_process;
}

/* Other threads run meanwhile, and may close the handle or get there first. */
static bool rejoin(PyObject *self)
{
    OWNED *resource = PyObject_CallMethod(self, "_join", NULL);

    if (!resource || !is_inherited((struct handle *)self))
        return resource;
    return attach((struct handle *)self, resource);
}

struct resource *handle_resource(PyObject *self, const struct service *service)
{
    struct handle *handle = (struct handle *)self;

    if (is_inherited(handle) && !rejoin(self))
        return NULL;
    if (!handle->resource)
        return refuse_closed(handle);
    if (service && handle->resource->service != service)
        return raise_as(SHOAL_ERR_KIND, "%R is not a %s", self, service->type_name);
    return handle->resource;
}

static PyObject *handle_live(PyObject *self, UNUSED PyObject *nothing)
{
    return Py_XNewRef((PyObject *)handle_resource(self, NULL));
}

static PyObject *handle_check_open(PyObject *self, UNUSED PyObject *nothing)
{
    struct handle *handle = (struct handle *)self;

    return handle->resource ? Py_NewRef(Py_None) : refuse_closed(handle);
}

static PyObject *handle_close(PyObject *self, UNUSED PyObject *nothing)
{
    Py_CLEAR(((struct handle *)self)->resource);
    Py_RETURN_NONE;
}

static PyObject *handle_closed(PyObject *self, UNUSED void *closure)
{
    return PyBool_FromLong(!((struct handle *)self)->resource);
}

static void handle_dealloc(PyObject *self)
{
    Py_CLEAR(((struct handle *)self)->resource);
    instance_free(self);
}

static uint64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return SHOAL_SECONDS(now.tv_sec) + (uint64_t)now.tv_nsec;
}

static bool asks_to_wait(const struct call *call)
{
    if (call->status == SHOAL_INTERRUPTED)
        return true;
    return call->phase != BLOCKED && call->timeout &&
           (call->status == SHOAL_EMPTY || call->status == SHOAL_FULL ||
            call->status == SHOAL_TIMED_OUT);
}

/* What is left of the timeout, but at least enough for the library to say whom it waited for. */
static uint64_t time_left(const struct call *call)
{
    uint64_t now;

    if (!call->timeout || call->timeout == SHOAL_FOREVER)
        return call->timeout;
    now = clock_now();
    return now < call->deadline ? call->deadline - now : 1;
}

static bool may_go_on(struct call *call)
{
    if (call->status == SHOAL_TIMED_OUT && time_left(call) == 1)
        return false;
    call->status = STATUS_RAISED;
    if (PyErr_CheckSignals())
        return false;
    return !call->handle || call->handle->resource || refuse_closed(call->handle);
}

bool wait_slowly(struct call *call)
{
    bool is_first = call->phase == RELEASE_FIRST || call->phase == BLOCK_FIRST;
    uint64_t left = call->timeout;

    if (call->phase == RELEASED || call->phase == BLOCKED) {
        PyEval_RestoreThread(call->thread);
        if (!asks_to_wait(call) || !may_go_on(call))
            return false;
        left = time_left(call);
    } else if (is_first || asks_to_wait(call)) {
        call->phase = call->phase == BLOCK_FIRST ? BLOCKED : RELEASED;
        if (left != SHOAL_FOREVER)
            call->deadline = clock_now() + left;
    } else {
        return false;
    }
    call->slice = left < LONGEST_SLICE ? left : LONGEST_SLICE;
    call->thread = PyEval_SaveThread();
    return true;
}

static struct resource *domain_of(struct resource *resource)
{
    return resource->domain ? resource->domain : resource;
}

bool opening_begin(struct opening *opening, PyObject *args, const struct field *fields,
                   void *options)
{
    return opening_begin_in(opening, &domain_service, args, fields, options);
}

bool opening_begin_in(struct opening *opening, const struct service *parent, PyObject *args,
                      const struct field *fields, void *options)
{
    PyObject *domain, *name;

    if (!PyArg_ParseTuple(args, "O!OO!", resource_type, &domain, &name, &PyDict_Type,
                          &opening->options))
        return false;
    opening->call.resource = (struct resource *)Py_NewRef(domain);
    if (opening->call.resource->service != parent)
        return raise_as(SHOAL_ERR_KIND, "it is opened in a %s", parent->type_name);
    opening->domain = domain_of(opening->call.resource)->raw;
    if (name != Py_None) {
        if (!PyUnicode_FSConverter(name, &opening->encoded))
            return false;
        opening->name = PyBytes_AsString(opening->encoded);
    }
    return read_options(opening->options, fields, options);
}

struct resource *opening_finish(struct opening *opening, const struct service *service, void *raw)
{
    if (opening->call.status)
        return raise_status(opening->call.status);
    return resource_new(service, raw, domain_of(opening->call.resource));
}

void opening_end(struct opening *opening)
{
    Py_XDECREF(opening->encoded);
    call_end(&opening->call);
}

static void count_fork(void)
{
    this_process++;
}

bool handle_set_up(PyObject *module)
{
    static PyMemberDef resource_members[] = {
        {"__weaklistoffset__", T_PYSSIZET, offsetof(struct resource, weak_references), READONLY,
         NULL},
        {0},
    };
    static PyType_Slot resource_slots[] = {
        {Py_tp_dealloc, resource_dealloc},
        {Py_tp_members, resource_members},
        {0},
    };
    static PyType_Spec resource_spec = {"shoal._native.Resource", sizeof(struct resource), 0,
                                        Py_TPFLAGS_DISALLOW_INSTANTIATION, resource_slots};
    static PyMethodDef methods[] = {
        {"close", handle_close, METH_NOARGS,
         "close($self)\n--\n\n"
         "Closes the handle. Other threads that wait on it get ClosedError. It may be repeated."},
        {"_attach", handle_attach, METH_O, NULL},
        {"_live", handle_live, METH_NOARGS, NULL},
        {"_check_open", handle_check_open, METH_NOARGS, NULL},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"closed", handle_closed, NULL, "Whether the handle has been closed.", NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, handle_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0},
    };
    static PyType_Spec spec = {"shoal._native.Handle", sizeof(struct handle), 0,
                               Py_TPFLAGS_BASETYPE, slots};

    if (pthread_atfork(NULL, NULL, count_fork))
        return PyErr_NoMemory();
    return (resource_type = type_add(module, &resource_spec, NULL)) &&
           (handle_type = type_add(module, &spec, NULL));
}
