#include "ipc/ring/spsc.h"

/* Reading a position also acquires it from an end that closed: see spsc_give_up_ends(). */
int spsc_claim(shoal_ring *ring, struct ring_end *end, _Atomic shoal_peer *owner,
               _Atomic uint64_t *position, const char *role)
{
    shoal_domain *domain = ring->object.domain;
    shoal_peer holder;

    do {
        holder = atomic_load(owner);
        if (holder && peer_probe(domain, holder))
            return fail(SHOAL_ERR_BUSY,
                        "ring '%s' already has a %s, in pid %d; close that handle%s",
                        ring->object.name, role, peer_describe(domain, holder).pid,
                        ring_is_spsc(&ring->view) ? ", or use an MPMC ring" : " first");
    } while (!cas32(owner, holder, domain->self));
    end->limit = load_acquire(position);
    store_relaxed(&end->position, end->limit);
    end->claimed = true;
    return 0;
}

void spsc_give_up_ends(shoal_ring *ring)
{
    if (ring->producer.claimed)
        atomic_store(&ring->view.header->producer, 0);
    if (ring->consumer.claimed)
        atomic_store(&ring->view.header->consumer, 0);
}

/* Acquires the slots that the other end wrote or read before spsc_move(). */
HOT_INLINE uint64_t look(struct ring_end *end, _Atomic uint64_t *other, uint64_t lead)
{
    end->limit = load_acquire(other) + lead;
    return spsc_ready(end);
}

int spsc_await_room(shoal_ring *ring, uint64_t count, uint64_t timeout)
{
    struct ring_header *header = ring->view.header;
    struct waiter waiter = waiter_for(ring->object.domain, ring->wait, timeout);
    struct ring_end *end = &ring->producer;
    int rc = end->claimed ? 0 : spsc_claim(ring, end, &header->producer, &header->tail, "producer");

    if (!spsc_ready(end))
        ring_pace(ring, end, count, timeout);
    while (!rc && !look(end, &header->head, ring->view.mask + 1))
        rc = object_wait(&ring->object, &waiter, &header->writable,
                         (struct wait_reason){SHOAL_FULL, "room", load_relaxed(&header->consumer)});
    return rc;
}

int spsc_await_item(shoal_ring *ring, uint64_t count, uint64_t timeout)
{
    struct ring_header *header = ring->view.header;
    struct waiter waiter = waiter_for(ring->object.domain, ring->wait, timeout);
    struct ring_end *end = &ring->consumer;
    int rc = end->claimed ? 0 : spsc_claim(ring, end, &header->consumer, &header->head, "consumer");

    if (!spsc_ready(end))
        ring_pace(ring, end, count, timeout);
    while (!rc) {
        /* So that the slot's line comes over beside the tail's, and not after it. */
        __builtin_prefetch(spsc_slot(ring, end, 0));
        if (look(end, &header->tail, 0))
            break;
        rc = object_wait(
            &ring->object, &waiter, &header->readable,
            (struct wait_reason){SHOAL_EMPTY, "an item", load_relaxed(&header->producer)});
    }
    return rc;
}

/* How many of `count` the producer can push, waiting for the first. */
static int64_t room_for(shoal_ring *ring, uint64_t count, uint64_t timeout)
{
    int rc = spsc_ready(&ring->producer) < count ? spsc_await_room(ring, count, timeout) : 0;

    return rc ? rc : (int64_t)min_u64(count, spsc_ready(&ring->producer));
}

static int64_t items_for(shoal_ring *ring, uint64_t count, uint64_t timeout)
{
    int rc = spsc_ready(&ring->consumer) < count ? spsc_await_item(ring, count, timeout) : 0;

    return rc ? rc : (int64_t)min_u64(count, spsc_ready(&ring->consumer));
}

/* Of `count` slots from an end's position, the bytes that come before the ring wraps. */
static size_t bytes_before_wrap(const shoal_ring *ring, const struct ring_end *end, uint64_t count)
{
    uint64_t index = load_relaxed(&end->position) & ring->view.mask;

    return min_u64(count, ring->view.mask + 1 - index) * ring->view.stride;
}

int64_t spsc_push(shoal_ring *ring, const void *records, uint64_t count, uint64_t timeout)
{
    int64_t moved = room_for(ring, count, timeout);
    size_t first, all;

    if (moved < 0)
        return moved;
    all = (uint64_t)moved * ring->view.stride;
    first = bytes_before_wrap(ring, &ring->producer, (uint64_t)moved);
    copy_record(spsc_slot(ring, &ring->producer, 0), records, first);
    if (first < all)
        memcpy(ring->view.slots, (const uint8_t *)records + first, all - first);
    spsc_commit_push(ring, (uint64_t)moved);
    return moved;
}

int64_t spsc_pop(shoal_ring *ring, void *records, uint64_t count, uint64_t timeout)
{
    int64_t moved = items_for(ring, count, timeout);
    size_t first, all;

    if (moved < 0)
        return moved;
    all = (uint64_t)moved * ring->view.stride;
    first = bytes_before_wrap(ring, &ring->consumer, (uint64_t)moved);
    copy_record(records, spsc_slot(ring, &ring->consumer, 0), first);
    if (first < all)
        memcpy((uint8_t *)records + first, ring->view.slots, all - first);
    spsc_commit_pop(ring, (uint64_t)moved);
    return moved;
}

/* Atomic, as recovery and the checker read these slots too. */
static _Atomic hold_ref *ref_slot(const struct ring_view *view, uint64_t position)
{
    return (_Atomic hold_ref *)view->slots + (position & view->mask);
}

int64_t spsc_send(shoal_ring *ring, const shoal_tensor *tensors, uint64_t count, uint64_t timeout)
{
    int64_t room, sent = 0;
    hold_ref ref;
    /* A bad handle is refused at once, and not after a wait. */
    int rc = tensor_ref(ring->object.heap, tensors[0], &ref);

    if (unlikely(rc))
        return rc;
    if (unlikely((room = room_for(ring, count, timeout)) < 0))
        return room;
    for (; sent < room && !(rc = tensor_offer(ring->object.heap, tensors[sent], &ref)); sent++) {
        /* Released for spsc_each_hold(), which looks at the head after it. */
        store_release(ref_slot(&ring->view, load_relaxed(&ring->producer.position)), ref);
        spsc_commit_push(ring, 1);
    }
    return sent ? sent : rc;
}

int64_t spsc_recv(shoal_ring *ring, shoal_tensor *tensors, uint64_t count, uint64_t timeout)
{
    struct heap *heap = ring->object.heap;
    int64_t received = 0, ready;

    while (!received) {
        if ((ready = items_for(ring, count, timeout)) < 0)
            return ready;
        while (ready--) {
            hold_ref taken = tensor_take(
                heap, load_relaxed(ref_slot(&ring->view, load_relaxed(&ring->consumer.position))));

            if (likely(taken))
                tensors[received++] = tensor_handle(heap, taken);
            spsc_commit_pop(ring, 1);
        }
    }
    return received;
}

uint64_t spsc_length(const struct ring_view *view)
{
    uint64_t head = load_acquire(&view->header->head);

    return min_u64(load_acquire(&view->header->tail) - head, view->mask + 1);
}

void spsc_each_hold(const struct ring_view *view, const struct object *object, hold_visitor *visit,
                    void *context)
{
    uint64_t tail = load_acquire(&view->header->tail), head = load_acquire(&view->header->head);

    for (uint64_t position = head; position < tail && position - head <= view->mask; position++) {
        hold_ref ref = load_acquire(
            (_Atomic hold_ref *)(view->slots + (position & view->mask) * view->stride));

        /* Once the head has passed, the slot may have a ref that is not published yet. */
        if (load_acquire(&view->header->head) <= position)
            visit(object, ref, context);
    }
}

void spsc_recover(const struct ring_view *view, shoal_peer dead)
{
    cas32(&view->header->producer, dead, 0);
    cas32(&view->header->consumer, dead, 0);
}

void spsc_check(const struct ring_view *view, const struct object *object, struct checker *checker)
{
    uint64_t head = load_acquire(&view->header->head), tail = load_acquire(&view->header->tail);
    shoal_peer ends[] = {atomic_load(&view->header->producer),
                         atomic_load(&view->header->consumer)};

    if (tail - head > view->mask + 1)
        check_fail(checker, head, "ring '%s' has its head at %" PRIu64 " and its tail at %" PRIu64,
                   object->name, head, tail);
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        if (ends[i] && !peer_registered(object->domain, ends[i]))
            check_fail(checker, ends[i], "an end of ring '%s' belongs to a peer that is gone",
                       object->name);
}
