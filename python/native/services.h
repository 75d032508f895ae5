/* Each service has a file here, a line in this list, and a Python subclass in shoal/. */
#pragma once

#include "handle.h"

#include <shoal/workqueue.h>

#define EACH_SERVICE(X) \
    X(channel)          \
    X(checkpoint)       \
    X(domain)           \
    X(executor)         \
    X(group)            \
    X(poller)           \
    X(pool)             \
    X(predictor)        \
    X(prefetcher)       \
    X(registry)         \
    X(rendezvous)       \
    X(ring)             \
    X(scopes)           \
    X(server)           \
    X(table)            \
    X(save)             \
    X(variable)         \
    X(worker)           \
    X(workqueue)

#define DECLARE_SERVICE(name) extern const struct service name##_service;
EACH_SERVICE(DECLARE_SERVICE)

/* Between a lease and the fields of a shoal.Lease. */
PyObject *lease_fields_new(const shoal_lease *lease);
bool read_lease(PyObject *argument, shoal_lease *lease);
