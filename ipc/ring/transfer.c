/* The public calls that move items: each checks its arguments and picks the kind of ring. */
#include "ipc/ring/broadcast.h"
#include "ipc/ring/mpmc.h"
#include "ipc/ring/spsc.h"

#define BY_KIND(verb, ring, ...)                                                    \
    ((ring)->view.geometry.kind == SHOAL_RING_MPMC ? mpmc_##verb(ring, __VA_ARGS__) \
     : likely(ring_is_spsc(&(ring)->view))         ? spsc_##verb(ring, __VA_ARGS__) \
                                                   : broadcast_##verb(ring, __VA_ARGS__))

static COLD int refuse(const shoal_ring *ring, bool tensors, size_t size)
{
    int rc = object_enter(ring);

    if (rc)
        return rc;
    if (ring->view.geometry.variable_length)
        return fail(SHOAL_ERR_KIND,
                    "ring '%s' carries records of any length; use shoal_ring_push_bytes() and "
                    "shoal_ring_pop_bytes()",
                    ring->object.name);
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

HOT_INLINE bool accepts(const shoal_ring *ring, size_t size, const void *items)
{
    return likely(ring && size == ring->record_size && items && !ring->object.domain->forked);
}

HOT_INLINE bool accepts_tensors(const shoal_ring *ring, const void *tensors)
{
    return likely(ring && ring->carries_tensors && tensors && !ring->object.domain->forked);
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
    return status_of(BY_KIND(push, ring, record, 1, timeout));
}

static NOINLINE int pop_slowly(shoal_ring *ring, void *record, uint64_t timeout)
{
    return status_of(BY_KIND(pop, ring, record, 1, timeout));
}

static NOINLINE int push_any(shoal_ring *ring, const void *record, size_t size, uint64_t timeout)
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

static NOINLINE int pop_any(shoal_ring *ring, size_t size, uint64_t timeout, void *record)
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

/*
 * A record of one word takes so little time that a stack frame would show. So it has paths of its
 * own, which try once and call nothing that returns to them.
 */

static NOINLINE int wake(struct event *event)
{
    event_signal_slowly(event);
    return 0;
}

HOT_INLINE int signal_and_return(struct event *event)
{
    return unlikely(event_has_sleepers(event)) ? wake(event) : 0;
}

HOT_INLINE uint64_t *word_at(const shoal_ring *ring, uint64_t position)
{
    return (uint64_t *)ring->view.slots + (position & ring->view.mask);
}

#define WORDS_AHEAD (LOOKAHEAD_BYTES / sizeof(uint64_t))

HOT_INLINE bool push_spsc_word(shoal_ring *ring, uint64_t word)
{
    uint64_t position = load_relaxed(&ring->producer.position);

    if (likely(ring->producer.limit - position > WORDS_AHEAD))
        prefetch_for_write(word_at(ring, position + WORDS_AHEAD));
    else if (ring->producer.limit == position)
        return false;
    *word_at(ring, position) = word;
    spsc_move_to(&ring->producer, &ring->view.header->tail, position + 1);
    return true;
}

HOT_INLINE bool pop_spsc_word(shoal_ring *ring, void *record)
{
    uint64_t position = load_relaxed(&ring->consumer.position);

    if (likely(ring->consumer.limit - position > WORDS_AHEAD))
        __builtin_prefetch(word_at(ring, position + WORDS_AHEAD));
    else if (ring->consumer.limit == position)
        return false;
    memcpy(record, word_at(ring, position), sizeof(uint64_t));
    spsc_move_to(&ring->consumer, &ring->view.header->head, position + 1);
    return true;
}

/* The loads of the cursors pair with cells_advance(). */
static NOINLINE int push_mpmc_word(shoal_ring *ring, const void *record, uint64_t timeout)
{
    uint64_t position = load_acquire(&ring->producer.position), word;
    struct sighting seen = cells_look(&ring->view.cells, position);

    memcpy(&word, record, sizeof(word));
    if (unlikely(seen.position != position || sighting_state(&seen) != CELL_EMPTY ||
                 !cell_fill(&seen, word)))
        return push_slowly(ring, record, timeout);
    cells_advance(&ring->producer.position, ring->view.cells.tail_hint, position);
    return signal_and_return(&ring->view.header->readable);
}

static NOINLINE int pop_mpmc_word(shoal_ring *ring, void *record, uint64_t timeout)
{
    uint64_t position = load_acquire(&ring->consumer.position);
    struct sighting seen = cells_look(&ring->view.cells, position);

    if (unlikely(seen.position != position || sighting_state(&seen) != CELL_FULL ||
                 !cell_clear(&ring->view.cells, &seen)))
        return pop_slowly(ring, record, timeout);
    memcpy(record, &seen.payload, sizeof(seen.payload));
    cells_advance(&ring->consumer.position, ring->view.cells.head_hint, position);
    return signal_and_return(&ring->view.header->writable);
}

int shoal_ring_push(shoal_ring *ring, const void *record, size_t size, uint64_t timeout)
{
    if (likely(size == sizeof(uint64_t)) && accepts(ring, size, record)) {
        uint64_t word;

        memcpy(&word, record, sizeof(word));
        if (likely(ring_is_spsc(&ring->view) && push_spsc_word(ring, word)))
            return signal_and_return(&ring->view.header->readable);
        if (ring->view.geometry.kind == SHOAL_RING_MPMC)
            return push_mpmc_word(ring, record, timeout);
    }
    return push_any(ring, record, size, timeout);
}

int shoal_ring_pop(shoal_ring *ring, size_t size, uint64_t timeout, void *record)
{
    if (likely(size == sizeof(uint64_t)) && accepts(ring, size, record)) {
        if (likely(ring_is_spsc(&ring->view) && pop_spsc_word(ring, record)))
            return signal_and_return(&ring->view.header->writable);
        if (ring->view.geometry.kind == SHOAL_RING_MPMC)
            return pop_mpmc_word(ring, record, timeout);
    }
    return pop_any(ring, size, timeout, record);
}

int shoal_ring_push_burst(shoal_ring *ring, const void *records, size_t size, size_t count,
                          uint64_t timeout, size_t *pushed)
{
    if (!accepts(ring, size, records) || !size || !pushed)
        return refuse(ring, false, size);
    if (!count)
        return report(0, pushed);
    return report(BY_KIND(push, ring, records, count, timeout), pushed);
}

int shoal_ring_pop_burst(shoal_ring *ring, size_t size, size_t count, uint64_t timeout,
                         void *records, size_t *popped)
{
    if (!accepts(ring, size, records) || !size || !popped)
        return refuse(ring, false, size);
    if (!count)
        return report(0, popped);
    return report(BY_KIND(pop, ring, records, count, timeout), popped);
}

static int enter_in_place(const shoal_ring *ring)
{
    int rc = object_enter(ring);

    if (!rc && unlikely(ring->view.geometry.kind == SHOAL_RING_MPMC || !ring->record_size))
        return fail(SHOAL_ERR_KIND,
                    "ring '%s': only fixed-size records on an SPSC or broadcast ring can be "
                    "used in place",
                    ring->object.name);
    return rc;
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

    if (!rc && unlikely(ring_is_broadcast(&ring->view)))
        return broadcast_begin_push(ring, timeout, slot);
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

    if (!rc && unlikely(ring_is_broadcast(&ring->view)))
        return broadcast_begin_pop(ring, timeout, slot);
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
    if (unlikely(ring_is_broadcast(&ring->view)))
        reader_advance(ring, 1);
    else
        spsc_commit_pop(ring, 1);
    return 0;
}

int shoal_ring_send_burst(shoal_ring *ring, const shoal_tensor *tensors, size_t count,
                          uint64_t timeout, size_t *sent)
{
    if (!accepts_tensors(ring, tensors) || !sent)
        return refuse(ring, true, 0);
    if (!count)
        return report(0, sent);
    return report(BY_KIND(send, ring, tensors, count, timeout), sent);
}

int shoal_ring_recv_burst(shoal_ring *ring, size_t count, uint64_t timeout, shoal_tensor *tensors,
                          size_t *received)
{
    if (!accepts_tensors(ring, tensors) || !received)
        return refuse(ring, true, 0);
    if (!count)
        return report(0, received);
    return report(BY_KIND(recv, ring, tensors, count, timeout), received);
}

int shoal_ring_send(shoal_ring *ring, shoal_tensor tensor, uint64_t timeout)
{
    if (!accepts_tensors(ring, &tensor))
        return refuse(ring, true, 0);
    return status_of(BY_KIND(send, ring, &tensor, 1, timeout));
}

int shoal_ring_recv(shoal_ring *ring, uint64_t timeout, shoal_tensor *tensor)
{
    if (!accepts_tensors(ring, tensor))
        return refuse(ring, true, 0);
    return status_of(BY_KIND(recv, ring, tensor, 1, timeout));
}
