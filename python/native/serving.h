/* What the executor and the registry share: calls that stay under way, and functions that fail. */
#pragma once

#include "message.h"
#include "store.h"

/* Leaves `text` alone if `dict` lacks the key, or has None. It lasts as long as those bytes. */
bool read_text(PyObject *dict, const char *key, const char **text);

/* A graph from the description that shoal/_graph.py makes. */
struct shoal_graph *graph_build(PyObject *description);

/*
 * A ticket is the resource of a run or a request, which keeps that of its pool or predictor. This
 * holds one until `held` goes out of scope, and with `alone` keeps other threads from waiting too.
 */
void *ticket_begin(struct call *held, const struct call *owner, PyObject *ticket,
                   const struct service *service, bool alone);

/* Whether a wait with this status has left its run or request under way. */
bool wait_is_unfinished(int status);

/* A tuple of values from `count` tensors, which it takes over. A zeroed one gives None. */
PyObject *values_new(struct resource *domain, const shoal_tensor *tensors, size_t count);

struct failure {
    int status;
    char text[512];
};

/* What the other side is told of an exception. It never raises. */
struct failure failure_of(PyObject *exception);

/* True, or false after raising `exception` again if it is one that ends a loop, as Ctrl-C does. */
bool exception_is_contained(PyObject *exception);
