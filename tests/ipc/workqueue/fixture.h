/* What the work queue's tests share. */
#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/compiler.h"
#include "tests/support/support.h"

#define LIST(...)                                \
    .works = (const char *const[]){__VA_ARGS__}, \
    .count = ARRAY_SIZE(((const char *const[]){__VA_ARGS__}))

#define try_open(domain, queue, ...) \
    shoal_workqueue_open(domain, "work", SHOAL_OPTIONS(workqueue, __VA_ARGS__), queue)
#define open_queue(domain, ...) open_with(domain, SHOAL_OPTIONS(workqueue, __VA_ARGS__))

static inline shoal_workqueue *open_with(shoal_domain *domain,
                                         const shoal_workqueue_options *options)
{
    shoal_workqueue *queue = NULL;

    assert_ok(shoal_workqueue_open(domain, "work", options, &queue));
    return queue;
}

/* For children. */
static inline shoal_workqueue *join_queue(void)
{
    return open_queue(join_test_domain(), .mode = SHOAL_JOIN);
}

static inline void delete_queue(shoal_domain *domain, shoal_workqueue *queue)
{
    assert_invariants(domain);
    shoal_workqueue_close(queue);
    assert_ok(shoal_domain_delete(domain, "work"));
}

static inline shoal_workqueue_info info_of(shoal_workqueue *queue)
{
    shoal_workqueue_info info = {.size = sizeof(info)};

    assert_ok(shoal_workqueue_describe(queue, &info));
    return info;
}

static inline shoal_lease take(shoal_workqueue *queue)
{
    shoal_lease lease;

    assert_ok(shoal_workqueue_take(queue, PATIENCE, &lease));
    return lease;
}

static inline void ack(shoal_workqueue *queue, shoal_lease lease)
{
    assert_ok(shoal_workqueue_ack(queue, &lease));
}

static inline void release(shoal_workqueue *queue, shoal_lease lease)
{
    assert_ok(shoal_workqueue_release(queue, &lease));
}

static inline void append(shoal_workqueue *queue, const char *work)
{
    assert_ok(shoal_workqueue_append(queue, work, strlen(work), PATIENCE));
}

/* What a take that does not wait gives. */
static inline int poll_queue(shoal_workqueue *queue)
{
    shoal_lease lease;

    return shoal_workqueue_take(queue, 0, &lease);
}

/* Valid until the next call. */
static inline const char *text_of(shoal_workqueue *queue, shoal_lease lease)
{
    static char text[2048];

    assert_ok(shoal_workqueue_read(queue, &lease, sizeof(text), text, NULL));
    return text;
}

/* Finishes all that can be taken, which must be these items, with spaces between, and `status`. */
static inline void assert_yields(shoal_workqueue *queue, const char *items, int status)
{
    char seen[4096] = "";
    shoal_lease lease;
    size_t length = 0;
    int rc;

    while (!(rc = shoal_workqueue_take(queue, 0, &lease))) {
        length += (size_t)snprintf(seen + length, sizeof(seen) - length, "%s%s", length ? " " : "",
                                   text_of(queue, lease));
        assert_that(length < sizeof(seen));
        ack(queue, lease);
    }
    assert_string_equal(seen, items);
    assert_status(rc, status);
}
