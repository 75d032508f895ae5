/*
 * Records that vary in length, on each kind of ring.
 *
 * Layout: an item is one word. A word of 2^32 or more is the ref of a raw block that has the record
 * and knows its length. A smaller one is, in an SPSC or broadcast slot, the length of the record
 * that follows it; in an MPMC cell it is the number of a buffer, which has such a length and
 * record. So both sorts pass through one sequence of positions, and keep their order.
 *
 * Invariant: a record stays in the ring if it has at most record_size bytes, and else it spills.
 *
 * A short record commits as the ring's records do, and a spilled one as its tensors do: the push at
 * the tail or the cell, and the pop on the hold, or at a broadcast reader's seat. A pop learns the
 * length before that, and so can refuse. A pusher's death leaves a block that is HELD or OFFERED,
 * which recovery frees unless it finds it in the ring. A popper's leaves a block that it held, and
 * perhaps a ref that is no longer takeable, which the next to meet it passes over.
 */
#include "ipc/ring/varying.h"

#include "alloc/check.h"
#include "ipc/ring/broadcast.h"
#include "ipc/ring/mpmc.h"
#include "ipc/ring/spsc.h"

/* Besides 0 and a status: the item was another's, or was overwritten, so look again. */
#define AGAIN BROADCAST_OVERTAKEN

struct parcel {
    const void *record;
    size_t size;
    hold_ref block; /* offered, once it has spilled */
};

struct landing {
    void *record;
    size_t room;
    size_t size;
};

static bool spills(const shoal_ring *ring, const struct parcel *parcel)
{
    return parcel->size > ring->view.geometry.record_size;
}

static int spill(shoal_ring *ring, struct parcel *parcel)
{
    struct heap *heap = ring->object.heap;
    int rc = raw_alloc(heap, parcel->size, ring->placement, &parcel->block);

    if (rc == SHOAL_INTERRUPTED)
        return rc;
    if (rc)
        return fail(rc, "ring '%s' cannot spill a record of %s: %s", ring->object.name,
                    size_text(parcel->size).text, shoal_last_error());
    memcpy(hold_data(heap, parcel->block), parcel->record, parcel->size);
    hold_offer(heap, parcel->block);
    return 0;
}

/* `may_race` if a popper can be reading the slot. */
static void write_inline(_Atomic uint64_t *slot, const struct parcel *parcel, bool may_race)
{
    store_release(slot, parcel->size); /* for each_hold(), which looks at the head after it */
    if (may_race)
        write_record(slot + 1, parcel->record, parcel->size);
    else if (parcel->size)
        memcpy((void *)(slot + 1), parcel->record, parcel->size);
}

/* Copies the record if it fits. With `may_race` the length can be any word, a ref too. */
static void read_inline(const shoal_ring *ring, const _Atomic uint64_t *slot, uint64_t length,
                        struct landing *landing, bool may_race)
{
    landing->size = min_u64(length, ring->view.geometry.record_size);
    if (!landing->size || landing->size > landing->room)
        return;
    if (may_race)
        read_record(landing->record, slot + 1, landing->size);
    else
        memcpy(landing->record, (const void *)(slot + 1), landing->size);
}

static bool fits(const struct landing *landing)
{
    return landing->size <= landing->room;
}

/* Reads the length of a block that may go at any moment. False if it has. */
static bool measure_block(const struct heap *heap, hold_ref ref, struct landing *landing)
{
    landing->size = tensor_bytes(heap, ref);
    fence_acquire(); /* pairs with the swap that claims the block for its next use */
    return hold_is_takeable(heap, ref);
}

static int unload(struct heap *heap, hold_ref mine, const struct landing *landing)
{
    memcpy(landing->record, hold_data(heap, mine), landing->size);
    hold_release(heap, mine);
    return 0;
}

/* Deleting a ring discards its blocks, and the records beyond must not come out of turn. */
static int block_is_gone(const shoal_ring *ring)
{
    return object_is_deleted(&ring->object) ? object_refuse_deleted(&ring->object) : AGAIN;
}

/* Pops a spilled record that goes to one receiver only, but leaves its slot or cell alone. */
static int take_block(shoal_ring *ring, hold_ref ref, struct landing *landing, hold_ref *mine)
{
    if (!measure_block(ring->object.heap, ref, landing))
        return block_is_gone(ring);
    if (!fits(landing))
        return SHOAL_ERR_MISMATCH;
    return (*mine = hold_take(ring->object.heap, ref)) ? 0 : block_is_gone(ring);
}

static int push_spsc(shoal_ring *ring, struct parcel *parcel, uint64_t timeout)
{
    int rc = spsc_ready(&ring->producer) ? 0 : spsc_await_room(ring, 1, timeout);
    _Atomic uint64_t *slot = (_Atomic uint64_t *)spsc_slot(ring, &ring->producer, 0);

    if (rc || (spills(ring, parcel) && (rc = spill(ring, parcel))))
        return rc;
    if (parcel->block)
        store_release(slot, parcel->block);
    else
        write_inline(slot, parcel, false);
    spsc_commit_push(ring, 1);
    return 0;
}

static int pop_spsc(shoal_ring *ring, struct landing *landing, uint64_t timeout)
{
    hold_ref mine = 0;
    int rc;

    do {
        _Atomic uint64_t *slot;
        uint64_t word;

        if (!spsc_ready(&ring->consumer) && (rc = spsc_await_item(ring, 1, timeout)))
            return rc;
        slot = (_Atomic uint64_t *)spsc_slot(ring, &ring->consumer, 0);
        if (payload_is_ref(word = load_relaxed(slot))) {
            rc = take_block(ring, word, landing, &mine);
        } else {
            read_inline(ring, slot, word, landing, false);
            rc = fits(landing) ? 0 : SHOAL_ERR_MISMATCH;
        }
        if (rc < 0)
            return rc;
        spsc_commit_pop(ring, 1);
    } while (rc == AGAIN);
    return mine ? unload(ring->object.heap, mine, landing) : 0;
}

/* Looks for room first, so that a full ring costs no copy. */
static int try_push_mpmc(shoal_ring *ring, struct parcel *parcel)
{
    const struct ring_view *view = &ring->view;
    uint64_t position = load_acquire(&ring->producer.position), number;
    struct sighting tail = cells_find_tail(&view->cells, position);
    bool pushed;
    int rc;

    for (; sighting_state(&tail) == CELL_FULL; tail = cells_find_tail(&view->cells, position))
        if (!cell_clear_if_taken(&view->cells, ring->object.heap, &tail))
            return SHOAL_FULL;
    if (spills(ring, parcel)) {
        if (!parcel->block && (rc = spill(ring, parcel)))
            return rc;
        return mpmc_publish(ring, parcel->block, &position) ? 0 : SHOAL_FULL;
    }
    if (!mpmc_claim_buffer(ring, tail.position, &number))
        return SHOAL_FULL;
    write_inline(buffer_at(view, number) + 1, parcel, true);
    pushed = mpmc_publish(ring, number, &position);
    store_release(buffer_at(view, number),
                  pushed ? buffer_word(position, BUFFER_QUEUED) : BUFFER_FREE);
    return pushed ? 0 : SHOAL_FULL;
}

static int push_mpmc(shoal_ring *ring, struct parcel *parcel, uint64_t timeout)
{
    struct waiter waiter = mpmc_waiter(ring, timeout);
    int rc;

    while ((rc = try_push_mpmc(ring, parcel)) == SHOAL_FULL &&
           !(rc = mpmc_await_room(ring, &waiter)))
        continue;
    mpmc_end_wait_for_room(ring, &waiter);
    if (!rc)
        event_signal(&ring->view.header->readable);
    else if (parcel->block)
        hold_discard(ring->object.heap, parcel->block);
    return rc;
}

static int pop_cell(shoal_ring *ring, const struct sighting *seen, struct landing *landing,
                    hold_ref *mine)
{
    const struct ring_view *view = &ring->view;
    const _Atomic uint64_t *slot;
    int rc;

    if (!sighting_holds(seen))
        return AGAIN;
    if (payload_is_ref(seen->payload)) {
        if ((rc = take_block(ring, seen->payload, landing, mine)) >= 0)
            cell_clear(&view->cells, seen);
        return rc;
    }
    slot = buffer_at(view, seen->payload) + 1;
    read_inline(ring, slot, load_acquire(slot), landing, true);
    if (!fits(landing))
        return sighting_holds(seen) ? SHOAL_ERR_MISMATCH : AGAIN;
    return cell_clear(&view->cells, seen) ? 0 : AGAIN;
}

static int pop_mpmc(shoal_ring *ring, struct landing *landing, uint64_t timeout)
{
    struct waiter waiter = mpmc_waiter(ring, timeout);
    struct sighting seen;
    hold_ref mine = 0;
    int rc;

    do {
        for (rc = 0; !rc && !mpmc_find_item(ring, &seen);)
            rc = mpmc_await_item(ring, &waiter);
    } while (!rc && (rc = pop_cell(ring, &seen, landing, &mine)) == AGAIN);
    mpmc_end_wait_for_item(ring, &waiter);
    if (rc)
        return rc;
    cells_advance(&ring->consumer.position, ring->view.cells.head_hint, seen.position);
    event_signal(&ring->view.header->writable);
    return mine ? unload(ring->object.heap, mine, landing) : 0;
}

static int push_broadcast(shoal_ring *ring, struct parcel *parcel, uint64_t timeout)
{
    void *slot;
    int rc = broadcast_begin_push(ring, timeout, &slot);

    if (rc || (spills(ring, parcel) && (rc = spill(ring, parcel))))
        return rc;
    if (parcel->block) {
        broadcast_publish(ring, slot, parcel->block);
    } else {
        write_inline(slot, parcel, ring->view.geometry.lossy);
        spsc_commit_push(ring, 1);
    }
    return 0;
}

static int pop_slot(shoal_ring *ring, struct landing *landing)
{
    const _Atomic uint64_t *slot =
        broadcast_slot(&ring->view, load_relaxed(&ring->consumer.position));
    uint64_t word = load_relaxed(slot);
    hold_ref mine;
    int rc;

    if (!payload_is_ref(word))
        read_inline(ring, slot, word, landing, ring->view.geometry.lossy);
    if (!broadcast_intact(ring))
        return AGAIN;
    if (payload_is_ref(word) && !measure_block(ring->object.heap, word, landing))
        return broadcast_intact(ring) ? object_refuse_deleted(&ring->object) : AGAIN;
    if (!fits(landing))
        return SHOAL_ERR_MISMATCH;
    if (payload_is_ref(word))
        return (rc = broadcast_take(ring, word, &mine)) ? rc
                                                        : unload(ring->object.heap, mine, landing);
    reader_advance(ring, 1);
    return 0;
}

static int pop_broadcast(shoal_ring *ring, struct landing *landing, uint64_t timeout)
{
    struct reading reading = {.timeout = timeout};
    int rc;

    while (!(rc = broadcast_await_item(ring, &reading)) && (rc = pop_slot(ring, landing)) == AGAIN)
        continue;
    return rc;
}

static int enter(const shoal_ring *ring, const void *record, size_t size)
{
    int rc = object_enter(ring);

    if (rc)
        return rc;
    if (unlikely(!ring->view.geometry.variable_length))
        return fail(
            SHOAL_ERR_KIND,
            "ring '%s' carries %s; create it with `variable_length` for records of any length",
            ring->object.name, ring->record_size ? "records of one size" : "tensors");
    if (unlikely(size && !record))
        return fail(SHOAL_ERR_INVALID, "ring '%s': the record is NULL", ring->object.name);
    return 0;
}

int shoal_ring_push_bytes(shoal_ring *ring, const void *record, size_t size, uint64_t timeout)
{
    struct parcel parcel = {record, size, 0};
    int rc = enter(ring, record, size);

    if (rc)
        return rc;
    if (unlikely(size > SHOAL_MAX_RECORD_LENGTH))
        return fail(SHOAL_ERR_LIMIT,
                    "ring '%s': a record is at most %u bytes, not %zu; send a tensor instead",
                    ring->object.name, SHOAL_MAX_RECORD_LENGTH, size);
    if (ring_is_broadcast(&ring->view))
        return push_broadcast(ring, &parcel, timeout);
    return ring_is_spsc(&ring->view) ? push_spsc(ring, &parcel, timeout)
                                     : push_mpmc(ring, &parcel, timeout);
}

int shoal_ring_pop_bytes(shoal_ring *ring, size_t room, uint64_t timeout, void *record,
                         size_t *size)
{
    struct landing landing = {record, room, 0};
    int rc = size ? enter(ring, record, room) : fail_null("the output");

    if (rc)
        return rc;
    if (ring_is_broadcast(&ring->view))
        rc = pop_broadcast(ring, &landing, timeout);
    else if (ring_is_spsc(&ring->view))
        rc = pop_spsc(ring, &landing, timeout);
    else
        rc = pop_mpmc(ring, &landing, timeout);
    if (!rc || rc == SHOAL_ERR_MISMATCH)
        *size = landing.size;
    if (unlikely(rc == SHOAL_ERR_MISMATCH))
        return fail(rc, "the next record of ring '%s' needs %zu bytes, and the buffer has %zu",
                    ring->object.name, landing.size, room);
    return rc;
}

struct spill_filter {
    hold_visitor *visit;
    void *context;
};

static void visit_if_spilled(const struct object *object, hold_ref ref, void *context)
{
    const struct spill_filter *filter = context;

    if (payload_is_ref(ref))
        filter->visit(object, ref, filter->context);
}

void varying_each_hold(const struct ring_view *view, const struct object *object,
                       hold_visitor *visit, void *context)
{
    ring_each_word(view, object, visit_if_spilled, &(struct spill_filter){visit, context});
}

struct length_check {
    const struct ring_view *view;
    struct checker *checker;
};

static void check_item(const struct object *object, uint64_t word, void *context)
{
    const struct length_check *check = context;
    const struct ring_view *view = check->view;
    bool sound;

    /* The census and mpmc_check() report a ref or a number that is out of range. */
    if (payload_is_ref(word))
        sound = !ref_is_in_range(object->heap, word) ||
                (hold_is_raw(object->heap, word) &&
                 tensor_bytes(object->heap, word) > view->geometry.record_size) ||
                !hold_is_takeable(object->heap, word);
    else if (view->buffer_count)
        sound = word >= view->buffer_count ||
                atomic_load(buffer_at(view, word) + 1) <= view->geometry.record_size;
    else
        sound = word <= view->geometry.record_size;
    if (!sound)
        check_fail(check->checker, word, "a record of ring '%s' has a length that is out of place",
                   object->name);
}

void varying_check(const struct ring_view *view, const struct object *object,
                   struct checker *checker)
{
    ring_each_word(view, object, check_item, &(struct length_check){view, checker});
}
