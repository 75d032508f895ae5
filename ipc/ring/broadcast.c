/*
 * The broadcast ring: an SPSC ring's producer, and any number of consumers (readers.c).
 *
 * Layout: capacity + 1 slots and a tail that only the writer moves. The last `capacity` positions
 * before the tail can be read, and the one slot left over is where the writer works. In a lossy
 * ring the tail is also a sequence lock: a reader copies, looks at the tail again, and starts over
 * further on if it has been overtaken. The ring has one hold on a tensor, from which each reader
 * retains its own, and which the sweep that follows the last reader discards.
 *
 * Invariants: head <= tail <= head + capacity, and the slots between them are written. A lossy ring
 * may be one further ahead, or any distance if its items are never holds. The head passes a hold
 * before its slot is written again.
 *
 * A push commits at the store to the tail; in a lossy ring that same store drops the oldest item. A
 * pop commits at the store to the reader's seat. A writer's death leaves a half-written slot that
 * nobody reads, and perhaps an offered hold that is in no container; its successor claims the end
 * and reads the tail. A reader's death leaves its seat and its own holds, and concerns no other.
 */
#include "ipc/ring/broadcast.h"

#include "ipc/ring/spsc.h"
#include "shm/base/clock.h"

#define WATCH_INTERVAL (3 * MILLISECOND)
#define WATCHED_BACKLOG 2 /* one item behind is where every reader is after a push */
/* A reader that is overtaken more often in one pop gives up half of its backlog each time. */
#define PATIENT_TRIES 3

/*
 * A dead reader keeps tensors alive long before it is in the writer's way, and in a lossy ring it
 * never is. So the kernel is asked about those that are so far `behind`, if the slowest has
 * not moved for a while.
 */
static void watch(shoal_ring *ring, struct survey survey, uint64_t behind)
{
    if (survey.tail - survey.slowest >= behind &&
        clock_due(&ring->last_watch, clock_now(), WATCH_INTERVAL) &&
        atomic_exchange(&ring->slowest_was, survey.slowest) == survey.slowest)
        readers_probe(ring, survey.tail - behind);
}

/* Sweeps, and works out from that how far the writer may go. */
static struct survey look(shoal_ring *ring)
{
    const struct ring_view *view = &ring->view;
    struct survey survey = readers_sweep(view, &ring->object);
    uint64_t head = load_acquire(&view->header->head); /* pairs with another's sweep */

    if (!view->geometry.lossy)
        ring->producer.limit = head + view->mask + 1;
    else
        ring->producer.limit = (ring_has_holds(view) ? head : survey.tail) + view->mask + 2;
    return survey;
}

static NOINLINE int await_room(shoal_ring *ring, uint64_t count, uint64_t timeout)
{
    struct ring_header *header = ring->view.header;
    struct waiter waiter = waiter_for(ring->object.domain, ring->wait, timeout);
    struct ring_end *end = &ring->producer;
    int rc = end->claimed ? 0 : spsc_claim(ring, end, &header->producer, &header->tail, "writer");

    waiter.last_probe = &ring->last_probe;
    if (!ring->view.geometry.lossy && !spsc_ready(end))
        ring_pace(ring, end, count, timeout);
    while (rc >= 0) {
        struct survey survey = look(ring);

        if (ring->view.geometry.lossy)
            watch(ring, survey, WATCHED_BACKLOG);
        if (spsc_ready(end))
            return 0;
        rc = object_wait(&ring->object, &waiter, &header->writable,
                         (struct wait_reason){SHOAL_FULL, "a slow reader", survey.laggard});
        if (rc == WAIT_PROBE)
            readers_probe(ring, broadcast_oldest(&ring->view, survey.tail));
    }
    return rc;
}

/* How many of `count` the writer can push, waiting for the first. */
HOT_INLINE int64_t room_for(shoal_ring *ring, uint64_t count, uint64_t timeout)
{
    int rc = unlikely(spsc_ready(&ring->producer) < count) ? await_room(ring, count, timeout) : 0;

    fence_release(); /* whoever sees a slot change also sees the tail that overtook it */
    return rc ? rc : (int64_t)min_u64(count, spsc_ready(&ring->producer));
}

HOT_INLINE _Atomic uint64_t *slot_of(const shoal_ring *ring, const struct ring_end *end)
{
    return broadcast_slot(&ring->view, load_relaxed(&end->position));
}

HOT_INLINE _Atomic uint64_t *next_slot(const struct ring_view *view, _Atomic uint64_t *slot)
{
    uint8_t *next = (uint8_t *)slot + view->stride;
    uint8_t *end = view->slots + broadcast_slot_count(view) * view->stride;

    return (_Atomic uint64_t *)(next == end ? view->slots : next);
}

int broadcast_begin_push(shoal_ring *ring, uint64_t timeout, void **slot)
{
    int64_t room = room_for(ring, 1, timeout);

    if (room < 0)
        return (int)room;
    if (ring->record_size)
        ring->producer.begun = next_position(&ring->producer);
    *slot = (void *)slot_of(ring, &ring->producer);
    return 0;
}

/* Only one slot is spare, so each record is committed before the next is written. */
static int64_t push_lossily(shoal_ring *ring, const uint8_t *records, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        int64_t room = room_for(ring, 1, 0);

        if (room < 0)
            return room;
        write_record(slot_of(ring, &ring->producer), records + i * ring->record_size,
                     ring->record_size);
        spsc_commit_push(ring, 1);
    }
    return (int64_t)count;
}

int64_t broadcast_push(shoal_ring *ring, const void *records, uint64_t count, uint64_t timeout)
{
    size_t size = ring->record_size;
    _Atomic uint64_t *slot;
    int64_t moved;

    if (ring->view.geometry.lossy)
        return push_lossily(ring, records, count);
    if ((moved = room_for(ring, count, timeout)) < 0)
        return moved;
    slot = slot_of(ring, &ring->producer);
    for (size_t i = 0; i < (size_t)moved; i++, slot = next_slot(&ring->view, slot))
        copy_record((void *)slot, (const uint8_t *)records + i * size, size);
    spsc_commit_push(ring, (uint64_t)moved);
    return moved;
}

void broadcast_publish(shoal_ring *ring, _Atomic uint64_t *slot, hold_ref offered)
{
    store_release(slot, offered); /* for broadcast_each_ref(), which looks at the head after it */
    spsc_commit_push(ring, 1);
    /* There may be no reader to free it. */
    watch(ring, look(ring), WATCHED_BACKLOG);
}

static int send_one(shoal_ring *ring, shoal_tensor tensor, uint64_t timeout)
{
    hold_ref ref;
    void *slot;
    /* A bad handle is refused at once, and not after a wait. */
    int rc = tensor_ref(ring->object.heap, tensor, &ref);

    if (rc || (rc = broadcast_begin_push(ring, timeout, &slot)) ||
        (rc = tensor_offer(ring->object.heap, tensor, &ref)))
        return rc;
    broadcast_publish(ring, slot, ref);
    return 0;
}

int64_t broadcast_send(shoal_ring *ring, const shoal_tensor *tensors, uint64_t count,
                       uint64_t timeout)
{
    uint64_t sent = 1;
    int rc = send_one(ring, tensors[0], timeout);

    if (rc)
        return rc;
    while (sent < count && !send_one(ring, tensors[sent], 0))
        sent++;
    return (int64_t)sent;
}

/* Moves a lossy reader up, so that it has no more than `keep` items before it. */
static void catch_up(shoal_ring *ring, uint64_t keep)
{
    uint64_t backlog = spsc_ready(&ring->consumer);

    if (likely(backlog <= keep))
        return;
    ring->lost += backlog - keep;
    reader_advance(ring, backlog - keep);
    if (ring_has_holds(&ring->view))
        readers_sweep(&ring->view, &ring->object);
}

/* The writer may outrun every copy, and the pop must still end. */
static NOINLINE int give_ground(shoal_ring *ring, struct reading *reading)
{
    uint64_t keep = spsc_ready(&ring->consumer) / 2, now;

    catch_up(ring, max_u64(keep, 1));
    if (keep)
        return 0;
    if (!reading->timeout)
        return SHOAL_EMPTY;
    now = clock_now();
    if (!reading->deadline)
        reading->deadline = clock_deadline(now, reading->timeout);
    if (now < reading->deadline)
        return 0;
    error_timed_out(ring_kind.name, ring->object.name, "a record that is not overwritten at once",
                    NULL);
    return SHOAL_TIMED_OUT;
}

/* Acquires the slots that the writer wrote before spsc_move(). */
HOT_INLINE uint64_t look_for_items(shoal_ring *ring)
{
    ring->consumer.limit = load_acquire(&ring->view.header->tail);
    return spsc_ready(&ring->consumer);
}

static NOINLINE int await_tail(shoal_ring *ring, uint64_t count, uint64_t timeout)
{
    struct ring_header *header = ring->view.header;
    struct waiter waiter = waiter_for(ring->object.domain, ring->wait, timeout);
    int rc = ring->seat ? 0 : reader_join(ring);
    const void *slot = (const void *)slot_of(ring, &ring->consumer);

    if (!spsc_ready(&ring->consumer))
        ring_pace(ring, &ring->consumer, count, timeout);
    while (!rc) {
        /* So that the slot's line comes over beside the tail's, and not after it. */
        __builtin_prefetch(slot);
        if (look_for_items(ring))
            break;
        rc = object_wait(
            &ring->object, &waiter, &header->readable,
            (struct wait_reason){SHOAL_EMPTY, "an item", load_relaxed(&header->producer)});
    }
    return rc;
}

HOT_INLINE int await_items(shoal_ring *ring, uint64_t wanted, struct reading *reading)
{
    int rc;

    if (!ring->view.geometry.lossy)
        return spsc_ready(&ring->consumer) < wanted ? await_tail(ring, wanted, reading->timeout)
                                                    : 0;
    if ((!ring->seat || !look_for_items(ring)) && (rc = await_tail(ring, wanted, reading->timeout)))
        return rc;
    catch_up(ring, ring->view.mask + 1);
    if (likely(++reading->tries <= PATIENT_TRIES))
        return 0;
    return give_ground(ring, reading);
}

int broadcast_await_item(shoal_ring *ring, struct reading *reading)
{
    return await_items(ring, 1, reading);
}

int broadcast_begin_pop(shoal_ring *ring, uint64_t timeout, const void **slot)
{
    int rc;

    if (ring->view.geometry.lossy)
        return fail(
            SHOAL_ERR_KIND,
            "ring '%s' is lossy, so a record could change while it is read in place; pop it",
            ring->object.name);
    if ((rc = await_items(ring, 1, &(struct reading){.timeout = timeout})))
        return rc;
    ring->consumer.begun = next_position(&ring->consumer);
    *slot = (const void *)slot_of(ring, &ring->consumer);
    return 0;
}

int64_t broadcast_pop(shoal_ring *ring, void *records, uint64_t count, uint64_t timeout)
{
    struct reading reading = {.timeout = timeout};
    size_t size = ring->record_size;
    uint64_t moved;

    do {
        int rc = await_items(ring, count, &reading);
        _Atomic uint64_t *slot = slot_of(ring, &ring->consumer);

        if (rc)
            return rc;
        moved = min_u64(count, spsc_ready(&ring->consumer));
        for (size_t i = 0; i < moved; i++, slot = next_slot(&ring->view, slot))
            if (ring->view.geometry.lossy)
                read_record((uint8_t *)records + i * size, slot, size);
            else
                copy_record((uint8_t *)records + i * size, (const void *)slot, size);
    } while (unlikely(!broadcast_intact(ring)));
    reader_advance(ring, moved);
    return (int64_t)moved;
}

int broadcast_take(shoal_ring *ring, hold_ref ref, hold_ref *mine)
{
    int rc = hold_retain(ring->object.heap, ref, mine);

    /* Nothing else ends the ring's hold before this reader has passed it. */
    if (rc == SHOAL_ERR_STALE)
        return broadcast_intact(ring) ? object_refuse_deleted(&ring->object) : BROADCAST_OVERTAKEN;
    if (rc)
        return rc;
    reader_advance(ring, 1);
    readers_sweep(&ring->view, &ring->object);
    return 0;
}

static int receive_one(shoal_ring *ring, uint64_t timeout, shoal_tensor *tensor)
{
    struct reading reading = {.timeout = timeout};
    hold_ref ref, mine;
    int rc;

    do {
        if ((rc = await_items(ring, 1, &reading)))
            return rc;
        ref = load_relaxed(slot_of(ring, &ring->consumer));
        rc = broadcast_intact(ring) ? broadcast_take(ring, ref, &mine) : BROADCAST_OVERTAKEN;
    } while (unlikely(rc == BROADCAST_OVERTAKEN));
    if (!rc)
        *tensor = tensor_handle(ring->object.heap, mine);
    return rc;
}

/* A burst has no gap in it, so it ends where the reader is overtaken. */
int64_t broadcast_recv(shoal_ring *ring, shoal_tensor *tensors, uint64_t count, uint64_t timeout)
{
    uint64_t received = 1;
    int rc = receive_one(ring, timeout, tensors);

    if (rc)
        return rc;
    while (received < count && (spsc_ready(&ring->consumer) || look_for_items(ring))) {
        hold_ref ref = load_relaxed(slot_of(ring, &ring->consumer)), mine;

        if (!broadcast_intact(ring) || broadcast_take(ring, ref, &mine))
            break;
        tensors[received++] = tensor_handle(ring->object.heap, mine);
    }
    return (int64_t)received;
}

bool broadcast_can_read(const shoal_ring *ring)
{
    const struct ring_seat *seat = ring->seat;

    return seat && atomic_load(&seat->position) < atomic_load(&ring->view.header->tail);
}

bool broadcast_can_write(shoal_ring *ring)
{
    const struct ring_view *view = &ring->view;

    if (view->geometry.lossy)
        return true;
    watch(ring, readers_survey(view), view->mask + 1);
    return broadcast_length(view) <= view->mask;
}

uint64_t broadcast_length(const struct ring_view *view)
{
    struct survey survey = readers_survey(view);

    return min_u64(survey.tail - survey.slowest, view->mask + 1);
}

void broadcast_each_hold(const struct ring_view *view, const struct object *object,
                         hold_visitor *visit, void *context)
{
    broadcast_each_ref(view, load_acquire(&view->header->tail), object, visit, context);
}

void broadcast_recover(const struct ring_view *view, const struct object *object, shoal_peer dead)
{
    cas32(&view->header->producer, dead, 0);
    readers_evict(view, object, dead);
}

void broadcast_check(const struct ring_view *view, const struct object *object,
                     struct checker *checker)
{
    uint64_t head = load_acquire(&view->header->head), tail = load_acquire(&view->header->tail);
    shoal_peer writer = atomic_load(&view->header->producer);
    bool bounded = !view->geometry.lossy || ring_has_holds(view);

    if (head > tail || (bounded && tail - head > view->mask + 1 + view->geometry.lossy))
        check_fail(checker, head, "ring '%s' has its head at %" PRIu64 " and its tail at %" PRIu64,
                   object->name, head, tail);
    if (writer && !peer_registered(object->domain, writer))
        check_fail(checker, writer, "the writer of ring '%s' is a peer that is gone", object->name);
    readers_check(view, object, checker);
}
