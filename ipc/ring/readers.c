/*
 * The readers of a broadcast ring, and the head that follows them.
 *
 * Layout: a seat for each reader, in a line of its own, names its peer and the next position that
 * it will read. The head is where the ring's holds begin. Anyone may sweep: read the tail, then the
 * seats, discard the holds before the least of those, and raise the head. In a lossy ring a sweep
 * also passes whatever is more than the capacity behind the tail.
 *
 * Invariants: no seat is ahead of the tail. Every hold before the head has been taken, and the head
 * never falls. Unless the ring is lossy, the head is not ahead of a reader that has joined.
 *
 * Joining commits with the swap that takes a seat, and the reader starts from a tail that it reads
 * after that. So a sweep either sees the seat, or stops at a tail that is no later. Leaving commits
 * at the store that vacates the seat. Whoever may have been the last in the way of a hold sweeps,
 * after a fence, so that of two who move at once at least one sees both.
 *
 * A death leaves a seat, which recovery vacates, and perhaps a sweep not begun or not finished.
 * Discarding can be repeated, and recovery ends with a sweep.
 */
#include "ipc/ring/readers.h"

static struct ring_seat *seats_end(const struct ring_view *view)
{
    return view->seats + min_u64(atomic_load(&view->header->seats_used), view->geometry.readers);
}

void broadcast_each_ref(const struct ring_view *view, uint64_t end, const struct object *object,
                        hold_visitor *visit, void *context)
{
    uint64_t head = load_acquire(&view->header->head);

    for (uint64_t at = head; at < end && at - head < broadcast_slot_count(view); at++) {
        uint64_t word = load_acquire(broadcast_slot(view, at));

        /* Once the head has passed, the slot may have a later ref, even an unpublished one. */
        if (load_acquire(&view->header->head) <= at)
            visit(object, word, context);
    }
}

/* Acquires the readers' use of the slots that they have passed. */
struct survey readers_survey(const struct ring_view *view)
{
    uint64_t tail = atomic_load(&view->header->tail);
    struct survey survey = {tail, tail, 0};

    for (struct ring_seat *seat = view->seats; seat < seats_end(view); seat++) {
        shoal_peer owner = (shoal_peer)atomic_load(&seat->owner);
        uint64_t position = atomic_load(&seat->position);

        if (owner && position < survey.slowest)
            survey = (struct survey){tail, position, owner};
    }
    return survey;
}

static void discard(const struct object *object, uint64_t word, void *context)
{
    (void)context;
    if (payload_is_ref(word))
        hold_discard(object->heap, word);
}

struct survey readers_sweep(const struct ring_view *view, const struct object *object)
{
    struct survey survey;
    uint64_t head, goal;

    fence_full(); /* pairs with itself, and with the swap in take_seat() */
    survey = readers_survey(view);
    goal = survey.slowest;
    if (view->geometry.lossy)
        goal = max_u64(goal, broadcast_oldest(view, survey.tail));
    if (ring_has_holds(view))
        broadcast_each_ref(view, goal, object, discard, NULL);
    head = atomic_load(&view->header->head);
    while (head < goal && !atomic_compare_exchange_weak(&view->header->head, &head, goal))
        continue;
    return survey;
}

/* After a seat has changed other than by a pop. */
static void make_way(const struct ring_view *view, const struct object *object)
{
    readers_sweep(view, object);
    event_signal(&view->header->writable);
}

static struct ring_seat *take_seat(const struct ring_view *view, shoal_peer self)
{
    for (uint32_t index = 0; index < view->geometry.readers; index++) {
        struct ring_seat *seat = &view->seats[index];

        cas32(&view->header->seats_used, index, index + 1);
        /* The position comes with the seat, or a stale one would hold the writer back. */
        while (!atomic_load(&seat->owner))
            if (cas128(&seat->owner, 0, atomic_load(&seat->position), self,
                       atomic_load(&view->header->tail)))
                return seat;
    }
    return NULL;
}

int reader_join(shoal_ring *ring)
{
    const struct ring_view *view = &ring->view;
    struct ring_seat *seat;
    bool evicted = true;

    while (!(seat = take_seat(view, ring->object.heap->self))) {
        if (!evicted)
            return fail(SHOAL_ERR_LIMIT,
                        "ring '%s' has its limit of %u readers; unsubscribe one, or create it with "
                        "more `readers`",
                        ring->object.name, view->geometry.readers);
        evicted = readers_probe(ring, UINT64_MAX);
    }
    ring->consumer.limit = atomic_load(&view->header->tail);
    store_relaxed(&ring->consumer.position, ring->consumer.limit);
    store_release(&seat->position, ring->consumer.limit);
    ring->seat = seat;
    make_way(view, &ring->object);
    return 0;
}

void reader_leave(shoal_ring *ring)
{
    if (!ring->seat)
        return;
    atomic_store(&ring->seat->owner, 0);
    ring->seat = NULL;
    ring->consumer.limit = load_relaxed(&ring->consumer.position);
    ring->consumer.begun = 0;
    make_way(&ring->view, &ring->object);
}

void readers_evict(const struct ring_view *view, const struct object *object, shoal_peer dead)
{
    for (struct ring_seat *seat = view->seats; seat < seats_end(view); seat++)
        if (atomic_load(&seat->owner) == dead)
            cas64(&seat->owner, dead, 0);
    make_way(view, object);
}

bool readers_probe(const shoal_ring *ring, uint64_t position)
{
    bool evicted = false;

    for (struct ring_seat *seat = ring->view.seats; seat < seats_end(&ring->view); seat++) {
        shoal_peer owner = (shoal_peer)atomic_load(&seat->owner);

        if (!owner || atomic_load(&seat->position) > position ||
            peer_probe(ring->object.domain, owner))
            continue;
        /* Recovery may have had to stop short, and it passes over a ring that is deleted. */
        readers_evict(&ring->view, &ring->object, owner);
        evicted = true;
    }
    return evicted;
}

uint32_t readers_count(const struct ring_view *view)
{
    uint32_t count = 0;

    for (struct ring_seat *seat = view->seats; seat < seats_end(view); seat++)
        count += atomic_load(&seat->owner) != 0;
    return count;
}

void readers_check(const struct ring_view *view, const struct object *object,
                   struct checker *checker)
{
    for (uint32_t index = 0; index < view->geometry.readers; index++) {
        shoal_peer owner = (shoal_peer)atomic_load(&view->seats[index].owner);
        uint64_t position = atomic_load(&view->seats[index].position);
        const char *fault = NULL;

        if (!owner)
            continue;
        if (!peer_registered(object->domain, owner))
            fault = "is a peer that is gone";
        else if (position > atomic_load(&view->header->tail))
            fault = "is ahead of the writer";
        else if (&view->seats[index] >= seats_end(view))
            fault = "is hidden from the writer";
        if (fault)
            check_fail(checker, hash_combine(owner, position), "reader %u of ring '%s' %s", index,
                       object->name, fault);
    }
}

static int enter_broadcast(const shoal_ring *ring)
{
    int rc = object_enter(ring);

    if (!rc && !ring_is_broadcast(&ring->view))
        return fail(SHOAL_ERR_KIND, "ring '%s' is not a broadcast ring, and so has no readers",
                    ring->object.name);
    return rc;
}

int shoal_ring_subscribe(shoal_ring *ring)
{
    int rc = enter_broadcast(ring);

    if (!rc && object_is_deleted(&ring->object))
        return object_refuse_deleted(&ring->object);
    return rc || ring->seat ? rc : reader_join(ring);
}

int shoal_ring_unsubscribe(shoal_ring *ring)
{
    int rc = enter_broadcast(ring);

    if (!rc)
        reader_leave(ring);
    return rc;
}

int shoal_ring_lost(shoal_ring *ring, uint64_t *count)
{
    int rc = count ? object_enter(ring) : fail_null("the output");

    if (rc)
        return rc;
    *count = ring->lost;
    if (ring->lost)
        ring->lost = 0;
    return 0;
}
