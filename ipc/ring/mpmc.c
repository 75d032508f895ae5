/*
 * The MPMC ring. A tensor's ref or a record of up to 8 bytes is a cell's payload, and cells.h has
 * the protocol. A wider record is written into a buffer first, and the payload is the buffer's
 * number.
 *
 * Layout: capacity + writers buffers, each a word and a record. The word is FREE, WRITING by a
 * peer, or QUEUED at a position, and a buffer whose position has been popped is as good as free. So
 * poppers never write to a buffer: they copy the record out and then swap the cell, and if the
 * buffer was reused under them, that swap fails.
 *
 * Invariant: the buffer of a FULL cell is WRITING, or QUEUED at that cell's position.
 *
 * Push and pop commit on the cell. A pusher's death leaves its buffer WRITING, published or not;
 * recovery looks for it in the cells, and makes it QUEUED or FREE.
 */
#include "ipc/ring/mpmc.h"

/* Buffers come free in the order of their positions, so the first one tried is nearly always. */
HOT_INLINE bool claim_buffer(const shoal_ring *ring, uint64_t position, uint64_t *number)
{
    const struct ring_view *view = &ring->view;

    *number = position % view->buffer_count;
    for (uint64_t tries = view->buffer_count; tries; tries--) {
        _Atomic uint64_t *buffer = buffer_at(view, *number);
        uint64_t word = load_acquire(buffer); /* pairs with the end of push_wide() */
        bool is_free = (word & 3) == BUFFER_QUEUED
                           ? cells_look(&view->cells, word >> 2).position > word >> 2
                           : word == BUFFER_FREE;

        if (is_free && cas64(buffer, word, buffer_word(ring->object.heap->self, BUFFER_WRITING)))
            return true;
        *number = *number + 1 == view->buffer_count ? 0 : *number + 1;
    }
    return false;
}

/* A caller that only polls would otherwise never get back the buffers of the dead. */
static COLD bool free_a_dead_writers_buffer(const shoal_ring *ring)
{
    for (uint64_t number = 0; number < ring->view.buffer_count; number++) {
        uint64_t word = atomic_load(buffer_at(&ring->view, number));

        if ((word & 3) == BUFFER_WRITING &&
            !peer_probe(ring->object.domain, (shoal_peer)(word >> 2)) &&
            atomic_load(buffer_at(&ring->view, number)) != word)
            return true;
    }
    return false;
}

/* False if the ring is full. `heap` is given if payloads can be refs. */
HOT_INLINE bool push_word(shoal_ring *ring, uint64_t payload, const struct heap *heap,
                          uint64_t *position)
{
    const struct cells *cells = &ring->view.cells;

    *position = load_acquire(&ring->producer.position); /* pairs with cells_advance() */
    for (;;) {
        struct sighting seen = cells_find_tail(cells, *position);

        if (unlikely(sighting_state(&seen) == CELL_FULL)) {
            *position = seen.position + cells->mask + 1;
            if (heap && cell_clear_if_taken(cells, heap, &seen))
                continue;
            store_release(&ring->producer.position, *position);
            return false;
        }
        *position = seen.position;
        if (likely(cell_fill(&seen, payload))) {
            cells_advance(&ring->producer.position, cells->tail_hint, *position);
            return true;
        }
    }
}

bool mpmc_claim_buffer(const shoal_ring *ring, uint64_t position, uint64_t *number)
{
    while (!claim_buffer(ring, position, number))
        if (!free_a_dead_writers_buffer(ring))
            return false;
    return true;
}

bool mpmc_publish(shoal_ring *ring, uint64_t payload, uint64_t *position)
{
    return push_word(ring, payload, ring->object.heap, position);
}

static bool push_wide(shoal_ring *ring, const void *record)
{
    const struct ring_view *view = &ring->view;
    struct sighting tail = cells_find_tail(&view->cells, load_acquire(&ring->producer.position));
    uint64_t number, position;
    bool pushed;

    if (sighting_state(&tail) == CELL_FULL)
        return false;
    if (unlikely(!claim_buffer(ring, tail.position, &number)) &&
        !mpmc_claim_buffer(ring, tail.position, &number))
        return false;
    write_record(buffer_at(view, number) + 1, record, ring->record_size);
    pushed = push_word(ring, number, NULL, &position);
    store_release(buffer_at(view, number),
                  pushed ? buffer_word(position, BUFFER_QUEUED) : BUFFER_FREE);
    return pushed;
}

HOT_INLINE bool push_record(shoal_ring *ring, const uint8_t *record)
{
    uint64_t payload = 0, position;

    if (ring->record_size > sizeof(payload))
        return push_wide(ring, record);
    if (likely(ring->record_size == sizeof(payload)))
        memcpy(&payload, record, sizeof(payload));
    else
        for (size_t i = 0; i < ring->record_size; i++)
            payload |= (uint64_t)record[i] << 8 * i;
    return push_word(ring, payload, NULL, &position);
}

HOT_INLINE bool pop_record(shoal_ring *ring, uint8_t *record)
{
    const struct ring_view *view = &ring->view;
    struct sighting seen;

    do {
        if (!mpmc_find_item(ring, &seen))
            return false;
        if (likely(ring->record_size == sizeof(seen.payload)))
            memcpy(record, &seen.payload, sizeof(seen.payload));
        else if (ring->record_size > sizeof(seen.payload))
            read_record(record, buffer_at(view, seen.payload) + 1, ring->record_size);
        else
            for (size_t i = 0; i < ring->record_size; i++)
                record[i] = (uint8_t)(seen.payload >> 8 * i);
    } while (unlikely(!cell_clear(&view->cells, &seen)));
    cells_advance(&ring->consumer.position, view->cells.head_hint, seen.position);
    return true;
}

HOT_INLINE bool pop_tensor(shoal_ring *ring, shoal_tensor *tensor)
{
    struct heap *heap = ring->object.heap;
    struct sighting seen;
    hold_ref taken;

    do {
        if (!mpmc_find_item(ring, &seen))
            return false;
    } while (unlikely(!(taken = cell_take(&ring->view.cells, heap, &seen))));
    cells_advance(&ring->consumer.position, ring->view.cells.head_hint, seen.position);
    *tensor = tensor_handle(heap, taken);
    return true;
}

NOINLINE int mpmc_await_room(shoal_ring *ring, struct waiter *waiter)
{
    return object_wait(&ring->object, waiter, &ring->view.header->writable,
                       (struct wait_reason){SHOAL_FULL, "room", 0});
}

NOINLINE int mpmc_await_item(shoal_ring *ring, struct waiter *waiter)
{
    return object_wait(&ring->object, waiter, &ring->view.header->readable,
                       (struct wait_reason){SHOAL_EMPTY, "an item", 0});
}

void mpmc_end_wait_for_room(shoal_ring *ring, const struct waiter *waiter)
{
    struct sighting tail;

    if (!wait_leave(waiter))
        return;
    tail = cells_find_tail(&ring->view.cells, load_acquire(&ring->producer.position));
    if (sighting_state(&tail) != CELL_FULL)
        wait_pass_baton(waiter);
}

void mpmc_end_wait_for_item(shoal_ring *ring, const struct waiter *waiter)
{
    struct sighting head;

    if (wait_leave(waiter) && mpmc_find_item(ring, &head))
        wait_pass_baton(waiter);
}

static NOINLINE int push_waiting(shoal_ring *ring, const void *record, uint64_t count,
                                 uint64_t timeout)
{
    struct waiter waiter = mpmc_waiter(ring, timeout);
    int rc;

    ring_pace(ring, &ring->producer, count, timeout);
    while (!(rc = mpmc_await_room(ring, &waiter)) && !push_record(ring, record))
        continue;
    mpmc_end_wait_for_room(ring, &waiter);
    return rc;
}

static NOINLINE int pop_waiting(shoal_ring *ring, void *record, uint64_t count, uint64_t timeout)
{
    struct waiter waiter = mpmc_waiter(ring, timeout);
    int rc;

    ring_pace(ring, &ring->consumer, count, timeout);
    while (!(rc = mpmc_await_item(ring, &waiter)) && !pop_record(ring, record))
        continue;
    mpmc_end_wait_for_item(ring, &waiter);
    return rc;
}

int64_t mpmc_push(shoal_ring *ring, const void *records, uint64_t count, uint64_t timeout)
{
    uint64_t pushed = 1;
    int rc;

    if (unlikely(!push_record(ring, records)) && (rc = push_waiting(ring, records, count, timeout)))
        return rc;
    while (pushed < count &&
           push_record(ring, (const uint8_t *)records + pushed * ring->record_size))
        pushed++;
    event_signal(&ring->view.header->readable);
    return (int64_t)pushed;
}

int64_t mpmc_pop(shoal_ring *ring, void *records, uint64_t count, uint64_t timeout)
{
    uint64_t popped = 1;
    int rc;

    if (unlikely(!pop_record(ring, records)) && (rc = pop_waiting(ring, records, count, timeout)))
        return rc;
    while (popped < count && pop_record(ring, (uint8_t *)records + popped * ring->record_size))
        popped++;
    event_signal(&ring->view.header->writable);
    return (int64_t)popped;
}

static NOINLINE int send_waiting(shoal_ring *ring, hold_ref ref, uint64_t timeout)
{
    struct waiter waiter = mpmc_waiter(ring, timeout);
    uint64_t position;
    int rc;

    while (!(rc = mpmc_await_room(ring, &waiter)) && !mpmc_publish(ring, ref, &position))
        continue;
    mpmc_end_wait_for_room(ring, &waiter);
    if (rc)
        hold_withdraw(ring->object.heap, ref);
    return rc;
}

static int send_one(shoal_ring *ring, shoal_tensor tensor, uint64_t timeout)
{
    struct heap *heap = ring->object.heap;
    uint64_t position;
    hold_ref ref;
    int rc = tensor_offer(heap, tensor, &ref);

    return rc || push_word(ring, ref, heap, &position) ? rc : send_waiting(ring, ref, timeout);
}

int64_t mpmc_send(shoal_ring *ring, const shoal_tensor *tensors, uint64_t count, uint64_t timeout)
{
    uint64_t sent = 1;
    int rc = send_one(ring, tensors[0], timeout);

    if (rc)
        return rc;
    while (sent < count && !send_one(ring, tensors[sent], 0))
        sent++;
    event_signal(&ring->view.header->readable);
    return (int64_t)sent;
}

static NOINLINE int recv_waiting(shoal_ring *ring, shoal_tensor *tensor, uint64_t timeout)
{
    struct waiter waiter = mpmc_waiter(ring, timeout);
    int rc;

    while (!(rc = mpmc_await_item(ring, &waiter)) && !pop_tensor(ring, tensor))
        continue;
    mpmc_end_wait_for_item(ring, &waiter);
    return rc;
}

int64_t mpmc_recv(shoal_ring *ring, shoal_tensor *tensors, uint64_t count, uint64_t timeout)
{
    uint64_t received = 1;
    int rc;

    if (!pop_tensor(ring, tensors) && (rc = recv_waiting(ring, tensors, timeout)))
        return rc;
    while (received < count && pop_tensor(ring, tensors + received))
        received++;
    event_signal(&ring->view.header->writable);
    return (int64_t)received;
}

struct buffer_search {
    uint64_t number;
    uint64_t word; /* what it should be */
};

static void match_buffer(const struct sighting *seen, void *context)
{
    struct buffer_search *search = context;

    if (seen->payload == search->number)
        search->word = buffer_word(seen->position, BUFFER_QUEUED);
}

void mpmc_recover(const struct ring_view *view, shoal_peer dead)
{
    for (uint64_t number = 0; number < view->buffer_count; number++) {
        struct buffer_search search = {number, BUFFER_FREE};

        if (atomic_load(buffer_at(view, number)) != buffer_word(dead, BUFFER_WRITING))
            continue;
        cells_each_full(&view->cells, match_buffer, &search);
        cas64(buffer_at(view, number), buffer_word(dead, BUFFER_WRITING), search.word);
    }
}

struct buffer_check {
    const struct ring_view *view;
    const struct object *object;
    struct checker *checker;
};

static void check_buffer(const struct sighting *seen, void *context)
{
    const struct buffer_check *check = context;
    uint64_t word = seen->payload < check->view->buffer_count
                        ? atomic_load(buffer_at(check->view, seen->payload))
                        : BUFFER_FREE;

    if (check->view->geometry.variable_length && payload_is_ref(seen->payload))
        return;
    if ((word & 3) != BUFFER_WRITING && word != buffer_word(seen->position, BUFFER_QUEUED))
        check_fail(check->checker, word, "record %" PRIu64 " of ring '%s' has lost its buffer",
                   seen->position, check->object->name);
}

void mpmc_check(const struct ring_view *view, const struct object *object, struct checker *checker)
{
    cells_check(&view->cells, object, checker);
    if (view->buffer_count)
        cells_each_full(&view->cells, check_buffer, &(struct buffer_check){view, object, checker});
    for (uint64_t number = 0; number < view->buffer_count; number++) {
        uint64_t word = atomic_load(buffer_at(view, number));

        if ((word & 3) == BUFFER_WRITING &&
            !peer_registered(object->domain, (shoal_peer)(word >> 2)))
            check_fail(checker, word, "a buffer of ring '%s' belongs to a peer that is gone",
                       object->name);
    }
}
