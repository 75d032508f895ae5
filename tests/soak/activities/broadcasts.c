/*
 * Broadcast rings. The item at each position follows from the position, whoever writes it, so every
 * reader can account for all that was pushed since it joined: as received, or as reported lost.
 */
#include <inttypes.h>

#include "ipc/ring/spsc.h"
#include "tests/soak/bytes.h"

#define CAPACITY 8
#define READERS 4
#define WIDE 100
#define MAY_SEND (MAY(SHOAL_FULL) | MAY_WAIT)
#define MAY_RECEIVE (MAY(SHOAL_EMPTY) | MAY_WAIT)

static struct feed {
    const char *name;
    shoal_ring_options options;
    shoal_ring *ring;
    bool subscribed;
    uint64_t next, latest; /* the reader's position lies between these */
} feeds[] = {
    {"broadcast-wide", .options = {.record_size = WIDE}},
    {"broadcast-tensors", .options = {.record_size = 0}},
    {"broadcast-bytes", .options = {.record_size = WIDE, .variable_length = true}},
    {"lossy-wide", .options = {.lossy = true, .record_size = WIDE}},
    {"lossy-tensors", .options = {.lossy = true}},
    {"lossy-bytes", .options = {.lossy = true, .record_size = WIDE, .variable_length = true}},
};

static bool open_feed(struct feed *feed)
{
    shoal_ring_options options = feed->options;

    options.kind = SHOAL_RING_BROADCAST;
    options.capacity = CAPACITY;
    options.readers = READERS;
    return feed->ring ||
           !CALL(shoal_ring_open(self.domain, feed->name, &options, &feed->ring), MAY_ALLOCATE);
}

static void close_feed(struct feed *feed)
{
    CALL_VOID(shoal_ring_close(feed->ring));
    feed->ring = NULL;
    feed->subscribed = false;
}

static uint64_t tail_of(const struct feed *feed)
{
    return atomic_load(&feed->ring->view.header->tail);
}

static bool send_tensor(shoal_ring *ring, uint64_t item)
{
    shoal_tensor tensor;

    if (item_to_tensor(item, &tensor))
        return false;
    if (!CALL(shoal_ring_send(ring, tensor, draw_timeout()), MAY_SEND))
        return true;
    CALL(shoal_tensor_release(tensor), 0);
    return false;
}

/* Takes the end as a first push would, since the item depends on where it stands. */
static bool write_next(const struct feed *feed)
{
    shoal_ring *ring = feed->ring;
    struct ring_header *header = ring->view.header;
    uint8_t record[WIDE];
    uint64_t item;

    if (!ring->producer.claimed &&
        CALL(spsc_claim(ring, &ring->producer, &header->producer, &header->tail, "writer"),
             MAY(SHOAL_ERR_BUSY)))
        return false;
    item = item_make(0, (uint64_t)(feed - feeds + 1) << 32 | tail_of(feed));
    if (feed->options.variable_length)
        return item_push_bytes(ring, item);
    if (!feed->options.record_size)
        return send_tensor(ring, item);
    payload_write(record, WIDE, item);
    return !CALL(shoal_ring_push(ring, record, WIDE, draw_timeout()), MAY_SEND);
}

static int pop_item(const struct feed *feed, uint64_t *item)
{
    uint8_t record[WIDE];
    shoal_tensor tensor;
    int rc;

    if (feed->options.variable_length)
        return item_pop_bytes(feed->ring, feed->name, item);
    if (feed->options.record_size) {
        if (!(rc = CALL(shoal_ring_pop(feed->ring, WIDE, draw_timeout(), record), MAY_RECEIVE)))
            *item = payload_read(record, WIDE, feed->name);
    } else if (!(rc = CALL(shoal_ring_recv(feed->ring, draw_timeout(), &tensor), MAY_RECEIVE))) {
        *item = item_from_tensor(tensor, feed->name);
        pocket_keep(tensor, *item);
    }
    return rc;
}

static bool subscribe(struct feed *feed)
{
    feed->next = tail_of(feed);
    feed->subscribed = !CALL(shoal_ring_subscribe(feed->ring), MAY(SHOAL_ERR_LIMIT));
    feed->latest = tail_of(feed);
    return feed->subscribed;
}

static bool read_next(struct feed *feed)
{
    uint64_t tail = tail_of(feed), item = 0, lost = 0, position;
    int rc = pop_item(feed, &item);

    CALL(shoal_ring_lost(feed->ring, &lost), 0);
    if (lost && !feed->options.lossy)
        found(LOST, lost, "%s: a reader was overtaken", feed->name);
    feed->next += lost;
    feed->latest += lost;
    if (rc == SHOAL_EMPTY && feed->latest < tail && !lost)
        found(LOST, tail - feed->latest, "%s: a reader is behind, and finds nothing", feed->name);
    if (rc)
        return false;
    position = item ? (uint32_t)item : feed->latest;
    if (position < feed->next)
        found(DUPLICATED, 1, "%s: position %" PRIu64 " came again", feed->name, position);
    if (position > feed->latest)
        found(LOST, position - feed->latest, "%s: a gap before %" PRIu64, feed->name, position);
    feed->next = feed->latest = position + 1;
    return true;
}

static bool step(void)
{
    static struct feed *feed;

    /* A reader that turns to other work holds the writer back, so most leave first. */
    if (feed && one_in(32)) {
        if (!one_in(4))
            close_feed(feed);
        feed = NULL;
    }
    if (!feed)
        feed = &feeds[draw(ARRAY_SIZE(feeds))];
    if (!open_feed(feed))
        return false;
    if (one_in(64) && !CALL(shoal_ring_unsubscribe(feed->ring), 0))
        feed->subscribed = false;
    if (one_in(2))
        return (feed->subscribed || subscribe(feed)) && read_next(feed);
    for (uint64_t count = one_in(8) ? 2 * CAPACITY : 1; count && write_next(feed); count--)
        continue;
    return false;
}

static void rest(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(feeds); i++)
        close_feed(&feeds[i]);
}

/* Every seat must be vacant. The count of tensors that follows shows any that the ring has kept. */
static void audit(void)
{
    for (struct feed *feed = feeds; feed < feeds + ARRAY_SIZE(feeds); feed++) {
        shoal_ring_info info = {0};
        uint32_t written = 0, read = 0;

        assert_that(open_feed(feed));
        CALL(shoal_ring_describe(feed->ring, &info), 0);
        if (info.subscribers)
            found(ERRORS, 1, "%s: %u readers are left", feed->name, info.subscribers);
        if (one_in(2) || !subscribe(feed))
            continue;
        while (written <= CAPACITY && write_next(feed))
            written++;
        while (read <= CAPACITY && read_next(feed))
            read++;
        if (written != CAPACITY + (uint32_t)feed->options.lossy || read != CAPACITY)
            found(ERRORS, 1, "%s: it took %u items and gave %u", feed->name, written, read);
    }
}

static void remove_feeds(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(feeds); i++)
        delete_object(feeds[i].name);
}

const struct activity broadcast_activity = {"broadcasts", 5, NULL, step, rest, audit, remove_feeds};
