/* The public calls that move items: each checks its arguments and picks the kind of ring. */
#include "ipc/ring/mpmc.h"
#include "ipc/ring/spsc.h"

static COLD int refuse(const shoal_ring *ring, bool tensors, size_t size)
{
    int rc = object_enter(ring);

    if (rc)
        return rc;
    if (tensors && ring->record_size)
        return fail(SHOAL_ERR_KIND, "ring '%s' carries records, not tensors", ring->object.name);
    if (!tensors && !ring->record_size)
        return fail(SHOAL_ERR_KIND,
                    "ring '%s' carries tensors; create it with a record_size to carry records",
                    ring->object.name);
    if (size != ring->record_size)
        return fail(SHOAL_ERR_MISMATCH, "ring '%s' carries records of %zu bytes, not %zu",
                    ring->object.name, ring->record_size, size);
    return fail(SHOAL_ERR_INVALID, "ring '%s': a pointer is NULL", ring->object.name);
}

/* A size of 0 stands for tensors. */
HOT_INLINE bool accepts(const shoal_ring *ring, size_t size, const void *items)
{
    return likely(ring && size == ring->record_size && items && !ring->object.domain->forked);
}

HOT_INLINE int status_of(int64_t moved)
{
    return moved < 0 ? (int)moved : 0;
}

static int report(int64_t moved, size_t *count)
{
    if (moved >= 0)
        *count = (size_t)moved;
    return status_of(moved);
}

static NOINLINE int push_slowly(shoal_ring *ring, const void *record, uint64_t timeout)
{
    return status_of(ring_is_spsc(&ring->view) ? spsc_push(ring, record, 1, timeout)
                                               : mpmc_push(ring, record, 1, timeout));
}

static NOINLINE int pop_slowly(shoal_ring *ring, void *record, uint64_t timeout)
{
    return status_of(ring_is_spsc(&ring->view) ? spsc_pop(ring, record, 1, timeout)
                                               : mpmc_pop(ring, record, 1, timeout));
}

int shoal_ring_push(shoal_ring *ring, const void *record, size_t size, uint64_t timeout)
{
    if (!accepts(ring, size, record) || !size)
        return refuse(ring, false, size);
    if (unlikely(!ring_is_spsc(&ring->view) || !spsc_ready(&ring->producer)))
        return push_slowly(ring, record, timeout);
    prefetch_for_write(spsc_upcoming(ring, &ring->producer));
    copy_record(spsc_slot(ring, &ring->producer, 0), record, size);
    spsc_commit_push(ring, 1);
    return 0;
}

int shoal_ring_pop(shoal_ring *ring, size_t size, uint64_t timeout, void *record)
{
    if (!accepts(ring, size, record) || !size)
        return refuse(ring, false, size);
    if (unlikely(!ring_is_spsc(&ring->view) || !spsc_ready(&ring->consumer)))
        return pop_slowly(ring, record, timeout);
    __builtin_prefetch(spsc_upcoming(ring, &ring->consumer));
    copy_record(record, spsc_slot(ring, &ring->consumer, 0), size);
    spsc_commit_pop(ring, 1);
    return 0;
}

int shoal_ring_push_burst(shoal_ring *ring, const void *records, size_t size, size_t count,
                          uint64_t timeout, size_t *pushed)
{
    if (!accepts(ring, size, records) || !size || !pushed)
        return refuse(ring, false, size);
    if (!count)
        return report(0, pushed);
    return report(ring_is_spsc(&ring->view) ? spsc_push(ring, records, count, timeout)
                                            : mpmc_push(ring, records, count, timeout),
                  pushed);
}

int shoal_ring_pop_burst(shoal_ring *ring, size_t size, size_t count, uint64_t timeout,
                         void *records, size_t *popped)
{
    if (!accepts(ring, size, records) || !size || !popped)
        return refuse(ring, false, size);
    if (!count)
        return report(0, popped);
    return report(ring_is_spsc(&ring->view) ? spsc_pop(ring, records, count, timeout)
                                            : mpmc_pop(ring, records, count, timeout),
                  popped);
}

static int enter_in_place(const shoal_ring *ring)
{
    int rc = object_enter(ring);

    if (!rc && unlikely(!ring_is_spsc(&ring->view) || !ring->record_size))
        return fail(SHOAL_ERR_KIND,
                    "ring '%s': only the records of an SPSC ring can be used in place",
                    ring->object.name);
    return rc;
}

static uint64_t next_position(const struct ring_end *end)
{
    return load_relaxed(&end->position) + 1;
}

static COLD int refuse_end(const shoal_ring *ring, const char *verb)
{
    return fail(SHOAL_ERR_INVALID,
                "ring '%s': shoal_ring_end_%s() needs shoal_ring_begin_%s() first",
                ring->object.name, verb, verb);
}

int shoal_ring_begin_push(shoal_ring *ring, uint64_t timeout, void **slot)
{
    int rc = slot ? enter_in_place(ring) : fail_null("the output");

    if (rc || (!spsc_ready(&ring->producer) && (rc = spsc_await_room(ring, 1, timeout))))
        return rc;
    ring->producer.begun = next_position(&ring->producer);
    *slot = spsc_slot(ring, &ring->producer, 0);
    return 0;
}

int shoal_ring_end_push(shoal_ring *ring)
{
    int rc = object_enter(ring);

    if (rc || ring->producer.begun != next_position(&ring->producer))
        return rc ? rc : refuse_end(ring, "push");
    spsc_commit_push(ring, 1);
    return 0;
}

int shoal_ring_begin_pop(shoal_ring *ring, uint64_t timeout, const void **slot)
{
    int rc = slot ? enter_in_place(ring) : fail_null("the output");

    if (rc || (!spsc_ready(&ring->consumer) && (rc = spsc_await_item(ring, 1, timeout))))
        return rc;
    ring->consumer.begun = next_position(&ring->consumer);
    *slot = spsc_slot(ring, &ring->consumer, 0);
    return 0;
}

int shoal_ring_end_pop(shoal_ring *ring)
{
    int rc = object_enter(ring);

    if (rc || ring->consumer.begun != next_position(&ring->consumer))
        return rc ? rc : refuse_end(ring, "pop");
    spsc_commit_pop(ring, 1);
    return 0;
}

int shoal_ring_send_burst(shoal_ring *ring, const shoal_tensor *tensors, size_t count,
                          uint64_t timeout, size_t *sent)
{
    if (!accepts(ring, 0, tensors) || !sent)
        return refuse(ring, true, 0);
    if (!count)
        return report(0, sent);
    return report(ring_is_spsc(&ring->view) ? spsc_send(ring, tensors, count, timeout)
                                            : mpmc_send(ring, tensors, count, timeout),
                  sent);
}

int shoal_ring_recv_burst(shoal_ring *ring, size_t count, uint64_t timeout, shoal_tensor *tensors,
                          size_t *received)
{
    if (!accepts(ring, 0, tensors) || !received)
        return refuse(ring, true, 0);
    if (!count)
        return report(0, received);
    return report(ring_is_spsc(&ring->view) ? spsc_recv(ring, tensors, count, timeout)
                                            : mpmc_recv(ring, tensors, count, timeout),
                  received);
}

int shoal_ring_send(shoal_ring *ring, shoal_tensor tensor, uint64_t timeout)
{
    size_t sent;

    return shoal_ring_send_burst(ring, &tensor, 1, timeout, &sent);
}

int shoal_ring_recv(shoal_ring *ring, uint64_t timeout, shoal_tensor *tensor)
{
    size_t received;

    return shoal_ring_recv_burst(ring, 1, timeout, tensor, &received);
}
