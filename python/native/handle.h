/*
 * Handles, and the calls made on them.
 *
 * A resource owns one handle of the library, and closes it when its last reference goes. A Python
 * handle, each call in progress, and whatever was made from the resource have one each. So close()
 * only drops a reference, nothing is closed under a call, and a domain is closed after everything
 * in it. A forked child never closes a resource: its handle asks `_join()` for a new one.
 *
 *     CALL(call);
 *     shoal_ring *ring = call_begin(&call, self, &ring_service);
 *
 *     if (!ring)
 *         return NULL;
 *     WAITING(&call, timeout, TRY_FIRST)
 *         call.status = shoal_ring_push(ring, record, size, call.slice);
 *     return none_or_raise(call.status);
 */
#pragma once

#include "arguments.h"

/* A kind of handle, which becomes a subclass of Handle. module.c lists them. */
struct service {
    const char *type_name;
    void (*close)(void *raw);
    PyType_Slot *slots;
};

struct resource {
    PyObject ob_base;
    void *raw;
    uint64_t process; /* `this_process`, when it was opened */
    const struct service *service;
    struct resource *domain;      /* NULL in a domain's own */
    PyObject *keeps;              /* anything else that must outlive `raw` */
    size_t item_size, most_items; /* the service's to use */
    unsigned lone_ends;           /* a bit for each end that one thread at a time may use */
    unsigned busy_ends;
    PyObject *weak_references;
};

struct handle {
    PyObject ob_base;
    struct resource *resource; /* NULL once it is closed */
};

/* Changes in the child at each fork(). */
extern uint64_t this_process;

extern PyTypeObject *handle_type, *resource_type;
bool handle_set_up(PyObject *module);

/* Takes `raw` over, even if it fails. */
struct resource *resource_new(const struct service *service, void *raw, struct resource *domain);

struct call {
    struct handle *handle;
    struct resource *resource;
    unsigned ends;
    int status;
    uint64_t slice; /* the timeout to give the library */

    enum {
        TRY_FIRST,
        TRIED,
        RELEASE_FIRST,
        RELEASED,
        BLOCK_FIRST,
        BLOCKED
    } phase;
    uint64_t timeout, deadline;
    PyThreadState *thread;
};

static inline void call_end(struct call *call)
{
    if (!call->resource)
        return;
    call->resource->busy_ends &= ~call->ends;
    Py_DECREF(call->resource);
}

#define CALL(name) SCOPED(call_end) struct call name = {0}

/* The resource of this process. The reference is borrowed. Any service will do if that is NULL. */
struct resource *handle_resource(PyObject *self, const struct service *service);

/* Returns the library's handle, which stays open until the call goes out of scope. */
static inline void *call_begin(struct call *call, PyObject *self, const struct service *service)
{
    struct resource *resource = ((struct handle *)self)->resource;

    if (unlikely(!resource || resource->process != this_process || resource->service != service) &&
        !(resource = handle_resource(self, service)))
        return NULL;
    Py_INCREF((PyObject *)resource);
    call->handle = (struct handle *)self;
    call->resource = resource;
    return resource->raw;
}

/* Keeps other threads from those of `ends` that are the resource's lone ends. */
static inline bool call_claim(struct call *call, unsigned ends)
{
    if (unlikely(call->resource->busy_ends & ends))
        return raise_as(SHOAL_ERR_BUSY, "%R is in use by another thread, and takes one at a time",
                        call->handle);
    call->ends = ends & call->resource->lone_ends;
    call->resource->busy_ends |= call->ends;
    return true;
}

/*
 * A signal that comes while a waiter is awake, or to another thread, does not end its wait. Nor
 * does close(). This is the longest that they go unnoticed.
 */
#define LONGEST_SLICE SHOAL_MILLISECONDS(100)

bool wait_slowly(struct call *call);

static inline bool wait_next(struct call *call)
{
    if (call->phase == TRY_FIRST) {
        call->phase = TRIED;
        call->slice = 0;
        return true;
    }
    return (call->phase != TRIED || call->status) && wait_slowly(call);
}

/*
 * Repeats a statement, which sets call->status, while the library asks to wait. It runs without the
 * GIL, except once if `first` is TRY_FIRST and not RELEASE_FIRST. A signal handler's exception, or
 * the closing of the handle, ends it with STATUS_RAISED.
 */
#define WAITING(call, limit, first) \
    for ((call)->timeout = (limit), (call)->phase = (first); wait_next(call);)

/* The same, for what takes no timeout: it is repeated only after a signal. */
#define BLOCKING(call) WAITING(call, SHOAL_FOREVER, BLOCK_FIRST)

/* A call of `_open(domain, name, options)`, which a service of named objects has. */
struct opening {
    struct call call; /* on the domain */
    shoal_domain *domain;
    const char *name; /* NULL for None */
    PyObject *options;
    PyObject *encoded;
};

void opening_end(struct opening *opening);
#define OPENING(name) SCOPED(opening_end) struct opening name = {0}

bool opening_begin(struct opening *opening, PyObject *args, const struct field *fields,
                   void *options);

/* The same in an object, such as an executor, whose handle is then `call.resource->raw`. */
bool opening_begin_in(struct opening *opening, const struct service *parent, PyObject *args,
                      const struct field *fields, void *options);

/* Raises if the call's status says so. */
struct resource *opening_finish(struct opening *opening, const struct service *service, void *raw);
