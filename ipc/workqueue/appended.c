/*
 * Appending to a work queue.
 *
 * Layout: a ring of capacity + 1 slots, a pool of buffers, and a text for each lease cell. Position
 * p lives in slot p mod (capacity + 1), which names p, the era and a buffer. The ring has no head
 * of its own, and slots are never cleared: an item leaves the ring when the cursor passes it.
 *
 * Invariants: the slots are filled in order from the cursor on, with at most `capacity` items and
 * then perhaps the seal, which nothing follows. A buffer is in use while it has a writer, or while
 * a slot that the cursor has not passed names it; each such slot has a buffer of its own.
 *
 * An append makes itself the writer of a buffer, fills it, commits with one 16-byte swap on the
 * slot at the tail, and gives up being the writer. Sealing is the same swap with no buffer, so an
 * append falls wholly before the seal or is refused; the extra slot is for it.
 *
 * A take copies the buffer into the text of its CLAIMED cell before it swaps the cursor, as in
 * leases.h. The buffer can be rewritten only once the cursor has moved, and then that swap fails.
 * From there the item lives in its cell, so a lease that is held for long keeps no slot or buffer.
 *
 * A restore rewrites every slot with the next era, which fails the swaps of appends under way.
 *
 * A death leaves a buffer with a writer, committed or not. Recovery just clears the writer.
 */
#include "ipc/workqueue/appended.h"

#include <string.h>

#include "ipc/workqueue/workqueue.h"

#define SLOT_SEALED UINT64_MAX

/* A process's view. */
struct ring {
    char *body;
    struct workqueue_layout at;
};

static struct ring ring_of(void *body, const struct workqueue_config *config)
{
    return (struct ring){body, workqueue_layout(config)};
}

static struct append_buffer *buffer_at(const struct ring *ring, uint64_t number)
{
    return (void *)(ring->body + ring->at.buffers + number * ring->at.buffer_size);
}

static struct text *buffer_text(const struct ring *ring, uint64_t number)
{
    return (void *)(buffer_at(ring, number) + 1);
}

static struct append_slot *slot_at(const struct ring *ring, uint64_t position)
{
    return (struct append_slot *)(ring->body + ring->at.slots) + position % ring->at.slot_count;
}

static uint64_t place_of(uint64_t stamp, uint64_t position)
{
    return (stamp & ~POSITION_MASK) | position;
}

/* A slot as it was at one moment. */
struct slot_view {
    uint64_t place;
    uint64_t content;
};

static struct slot_view slot_read(const struct ring *ring, uint64_t position)
{
    const struct append_slot *slot = slot_at(ring, position);
    struct slot_view seen;

    do {
        seen.place = atomic_load(&slot->place);
        seen.content = atomic_load(&slot->content);
    } while (atomic_load(&slot->place) != seen.place);
    return seen;
}

static bool slot_swap(const struct ring *ring, uint64_t position, struct slot_view seen,
                      struct slot_view wanted)
{
    return cas128(&slot_at(ring, position)->place, seen.place, seen.content, wanted.place,
                  wanted.content);
}

/* 0 unless the slot has this very position. */
static uint64_t content_at(const struct ring *ring, uint64_t stamp, uint64_t position)
{
    struct slot_view seen = slot_read(ring, position);

    return seen.place == place_of(stamp, position) ? seen.content : 0;
}

/* Acquires each word, so that a reader who sees a later writer's also sees that writer's claim. */
void text_read(const struct text *text, size_t size, char *bytes)
{
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t word = load_acquire(&text->words[done / sizeof(word)]);

        memcpy(bytes + done, &word, min_u64(size - done, sizeof(word)));
    }
}

/* Released for text_read(). */
void text_write(struct text *text, const char *bytes, size_t size)
{
    store_release(&text->size, size);
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t word = 0;

        memcpy(&word, bytes + done, min_u64(size - done, sizeof(word)));
        store_release(&text->words[done / sizeof(word)], word);
    }
}

struct text *appended_cell_text(struct workqueue_header *header, uint32_t cell)
{
    struct ring ring = ring_of(header, &header->config);

    return (void *)(ring.body + ring.at.texts + cell * ring.at.text_size);
}

const struct text *appended_find(struct workqueue_header *header, uint64_t stamp, uint64_t position)
{
    struct ring ring = ring_of(header, &header->config);
    uint64_t content = ring.at.slot_count ? content_at(&ring, stamp, position) : 0;

    return content && content != SLOT_SEALED ? buffer_text(&ring, content - 1) : NULL;
}

/* Ordered as text_read() and text_write() are. */
bool appended_copy_to_cell(struct workqueue_header *header, uint64_t stamp, uint64_t position,
                           uint32_t cell)
{
    const struct text *text = appended_find(header, stamp, position);
    struct text *copy = appended_cell_text(header, cell);
    size_t size;

    if (!text)
        return false;
    size = text_size(text, &header->config);
    store_release(&copy->size, size);
    for (size_t word = 0; word * sizeof(uint64_t) < size; word++)
        store_release(&copy->words[word], load_acquire(&text->words[word]));
    return true;
}

enum supply appended_supply(struct workqueue_header *header, struct front front)
{
    struct ring ring = ring_of(header, &header->config);
    uint64_t content =
        ring.at.slot_count ? content_at(&ring, front.stamp, front.head) : SLOT_SEALED;

    if (!content)
        return SUPPLY_AWAITED;
    return content == SLOT_SEALED ? SUPPLY_OVER : SUPPLY_READY;
}

/* `seen` gets the tail's slot. One that is laps ahead shows that all before it has been filled. */
static struct tail find_tail(const struct ring *ring, struct front front, struct slot_view *seen)
{
    uint64_t hint = atomic_load(&((struct workqueue_header *)ring->body)->tail_hint);
    uint64_t position = front.head;

    if (hint == place_of(front.stamp, hint & POSITION_MASK))
        position = max_u64(position, hint & POSITION_MASK);
    for (;;) {
        uint64_t filled;

        *seen = slot_read(ring, position);
        filled = seen->place & POSITION_MASK;
        if (!seen->content || seen->place != place_of(front.stamp, filled) || filled < position)
            return (struct tail){position, false};
        if (seen->content == SLOT_SEALED)
            return (struct tail){filled, true};
        position = filled + 1;
    }
}

struct tail appended_peek_tail(struct workqueue_header *header,
                               const struct workqueue_config *config, struct front front)
{
    struct ring ring = ring_of(header, config);
    struct slot_view seen;

    return ring.at.slot_count ? find_tail(&ring, front, &seen) : (struct tail){front.head, true};
}

static bool is_queued(const struct ring *ring, uint64_t number, struct front front)
{
    uint64_t position = atomic_load(&buffer_at(ring, number)->position);

    return position >= front.head && content_at(ring, front.stamp, position) == number + 1;
}

static void give_up_buffer(const struct ring *ring, uint64_t number)
{
    store_release(&buffer_at(ring, number)->writer, 0); /* for the next claim_buffer() */
}

/*
 * Buffers come free in the order of their positions, so the first one tried nearly always is. The
 * answer is good only if `front` still holds afterwards.
 */
static bool claim_buffer(const struct ring *ring, shoal_peer peer, struct front front,
                         uint64_t position, uint64_t *number)
{
    for (uint64_t step = 0; step < ring->at.buffer_count; step++) {
        *number = (position + step) % ring->at.buffer_count;
        if (is_queued(ring, *number, front) || !cas64(&buffer_at(ring, *number)->writer, 0, peer))
            continue;
        /* Another may have queued it in between, but now nobody can. */
        if (!is_queued(ring, *number, front))
            return true;
        give_up_buffer(ring, *number);
    }
    return false;
}

/* An append or a seal under way. */
struct offer {
    const shoal_workqueue *queue;
    struct ring ring;
    const char *work;
    size_t size;
    bool is_seal;
    uint64_t content; /* for an append, 0 while it has no buffer */
};

/* 0, SHOAL_FULL or TRY_AGAIN. */
static int fill_buffer(struct offer *offer, struct front front, uint64_t position)
{
    const struct object *queue = &offer->queue->object;
    uint64_t number;

    if (!claim_buffer(&offer->ring, queue->heap->self, front, position, &number))
        return SHOAL_FULL;
    if (!front_holds(queue->body, front)) {
        give_up_buffer(&offer->ring, number);
        return TRY_AGAIN;
    }
    text_write(buffer_text(&offer->ring, number), offer->work, offer->size);
    offer->content = number + 1;
    return 0;
}

static int offer_once(struct offer *offer)
{
    const struct object *queue = &offer->queue->object;
    struct workqueue_header *header = queue->body;
    struct front front = front_read(header);
    struct slot_view seen;
    struct tail tail;
    int rc;

    if (front.stamp & STAMP_RESTORING)
        return SHOAL_FULL;
    tail = find_tail(&offer->ring, front, &seen);
    if (!front_holds(header, front))
        return TRY_AGAIN;
    if (tail.sealed)
        return offer->is_seal
                   ? 0
                   : fail(SHOAL_ERR_INVALID, "work queue '%s' is sealed, and takes no more items",
                          queue->name);
    if (!offer->is_seal && tail.position == POSITION_MASK)
        return fail(SHOAL_ERR_LIMIT, "work queue '%s' has its limit of 2^48 items", queue->name);
    rc = tail.position - front.head >= header->config.append_capacity + offer->is_seal ? SHOAL_FULL
                                                                                       : 0;
    if (!rc && !offer->content)
        rc = fill_buffer(offer, front, tail.position);
    if (rc)
        return front_read(header).head == front.head ? rc : TRY_AGAIN;
    if (!offer->is_seal)
        store_release(&buffer_at(&offer->ring, offer->content - 1)->position, tail.position);
    if (!slot_swap(&offer->ring, tail.position, seen,
                   (struct slot_view){place_of(front.stamp, tail.position), offer->content}))
        return TRY_AGAIN;
    /* Released, so that whoever starts from there sees the slots before it filled. */
    store_release(&header->tail_hint, place_of(front.stamp, tail.position));
    /* A taker whose process has come by a lease while it slept is to be told SHOAL_DRAINED. */
    if (offer->is_seal)
        event_wake(&header->changed);
    else
        event_signal(&header->changed);
    return 0;
}

/* Keeps no buffer afterwards, so that those who wait cannot use the spare ones up. */
static int try_offer(struct offer *offer)
{
    int rc;

    while ((rc = offer_once(offer)) == TRY_AGAIN)
        continue;
    if (offer->content && !offer->is_seal) {
        give_up_buffer(&offer->ring, offer->content - 1);
        offer->content = 0;
    }
    return rc;
}

static void probe_writers(const struct object *queue)
{
    struct ring ring = ring_of(queue->body, config_of(queue));

    for (uint64_t number = 0; number < ring.at.buffer_count; number++) {
        shoal_peer writer = (shoal_peer)atomic_load(&buffer_at(&ring, number)->writer);

        if (writer)
            peer_probe(queue->domain, writer);
    }
}

static int offer_waiting(shoal_workqueue *queue, struct offer *offer, uint64_t timeout)
{
    struct workqueue_header *header = queue->object.body;
    struct waiter waiter = waiter_for(queue->object.domain, queue->wait, timeout);
    int rc;

    while ((rc = try_offer(offer)) == SHOAL_FULL) {
        struct wait_reason reason = {SHOAL_FULL, "room", 0};
        struct front front = front_read(header);
        uint64_t queued = appended_tail(header, front).position - front.head;

        if (front.stamp & STAMP_RESTORING) {
            reason.what = "a restore";
            if ((rc = workqueue_find_restorer(&queue->object, front, &reason.peer)))
                return rc;
        }
        /* No death makes room in a ring that is simply full. */
        waiter.last_probe = reason.peer || queued < header->config.append_capacity
                                ? &queue->last_writer_probe
                                : NULL;
        if ((rc = object_wait(&queue->object, &waiter, &header->room, reason)) < 0)
            return rc;
        if (rc == WAIT_PROBE && reason.peer)
            peer_probe(queue->object.domain, reason.peer);
        else if (rc == WAIT_PROBE)
            probe_writers(&queue->object);
    }
    return rc;
}

int shoal_workqueue_append(shoal_workqueue *queue, const void *work, size_t size, uint64_t timeout)
{
    const struct workqueue_config *config;
    int rc = work || !size ? object_enter(queue) : fail_null("the work");

    if (rc)
        return rc;
    config = config_of(&queue->object);
    if (!config->append_capacity)
        return fail(SHOAL_ERR_INVALID, "work queue '%s' was not created with `appendable` set",
                    queue->object.name);
    if (size > config->append_size)
        return fail(SHOAL_ERR_LIMIT,
                    "an item of %zu bytes is over the append_size of work queue '%s', %" PRIu64,
                    size, queue->object.name, config->append_size);
    return offer_waiting(queue,
                         &(struct offer){.queue = queue,
                                         .ring = ring_of(queue->object.body, config),
                                         .work = work,
                                         .size = size},
                         timeout);
}

/* It can have to wait only for a restore. */
int shoal_workqueue_seal(shoal_workqueue *queue)
{
    int rc = object_enter(queue);

    if (rc || !config_of(&queue->object)->append_capacity)
        return rc;
    return offer_waiting(
        queue,
        &(struct offer){.queue = queue,
                        .ring = ring_of(queue->object.body, config_of(&queue->object)),
                        .is_seal = true,
                        .content = SLOT_SEALED},
        queue->object.domain->timeout);
}

static void slot_force(const struct ring *ring, uint64_t position, struct slot_view wanted)
{
    while (!slot_swap(ring, position, slot_read(ring, position), wanted))
        continue;
}

void appended_wipe(struct workqueue_header *header, struct front front)
{
    struct ring ring = ring_of(header, &header->config);

    for (uint64_t index = 0; index < ring.at.slot_count; index++)
        slot_force(&ring, index, (struct slot_view){place_of(front.stamp, 0), 0});
    atomic_store(&header->tail_hint, place_of(front.stamp, 0));
}

bool appended_refill(const struct object *queue, struct front front, uint64_t position,
                     const char *bytes, size_t size)
{
    struct ring ring = ring_of(queue->body, config_of(queue));
    uint64_t number;

    if (!claim_buffer(&ring, queue->heap->self, front, position, &number))
        return false;
    text_write(buffer_text(&ring, number), bytes, size);
    atomic_store(&buffer_at(&ring, number)->position, position);
    slot_force(&ring, position, (struct slot_view){place_of(front.stamp, position), number + 1});
    give_up_buffer(&ring, number);
    return true;
}

void appended_reseal(struct workqueue_header *header, struct front front, uint64_t position)
{
    struct ring ring = ring_of(header, &header->config);

    if (ring.at.slot_count)
        slot_force(&ring, position,
                   (struct slot_view){place_of(front.stamp, position), SLOT_SEALED});
}

void appended_recover(struct workqueue_header *header, shoal_peer dead)
{
    struct ring ring = ring_of(header, &header->config);

    for (uint64_t number = 0; number < ring.at.buffer_count; number++)
        if (atomic_load(&buffer_at(&ring, number)->writer) == dead)
            cas64(&buffer_at(&ring, number)->writer, dead, 0);
    event_signal(&header->room);
}

/* `open`: everything from the cursor up to this position is an item. */
static const char *fault_in_slot(const struct ring *ring, const struct workqueue_config *config,
                                 uint64_t position, uint64_t content, bool open)
{
    if (content && !open)
        return "follows a gap or the seal";
    if (!content || content == SLOT_SEALED)
        return NULL;
    if (content > ring->at.buffer_count ||
        atomic_load(&buffer_at(ring, content - 1)->position) != position)
        return "has lost its buffer";
    if (atomic_load(&buffer_text(ring, content - 1)->size) > config->append_size)
        return "is too long";
    return NULL;
}

void appended_check(const struct object *queue, const struct workqueue_config *config,
                    struct checker *checker)
{
    struct ring ring = ring_of(queue->body, config);
    struct front front = front_read(queue->body);
    uint64_t end = front.head + (front.stamp & STAMP_RESTORING ? 0 : ring.at.slot_count);
    bool open = true;

    for (uint64_t position = front.head; position < end; position++) {
        uint64_t content = content_at(&ring, front.stamp, position);
        const char *fault = fault_in_slot(&ring, config, position, content, open);

        if (fault)
            check_fail(checker, front.stamp ^ content,
                       "appended item %" PRIu64 " of work queue '%s' %s", position - config->total,
                       queue->name, fault);
        open = open && content && content != SLOT_SEALED;
    }
    for (uint64_t number = 0; number < ring.at.buffer_count; number++) {
        uint64_t writer = atomic_load(&buffer_at(&ring, number)->writer);

        if (writer && !peer_registered(queue->domain, (shoal_peer)writer))
            check_fail(checker, writer,
                       "a buffer of work queue '%s' belongs to a peer that is gone", queue->name);
    }
}
