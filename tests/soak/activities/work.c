/*
 * A new work queue every round. Its leases are acknowledged, released, or sent with a message.
 *
 * The books have a word for each position. An item must never be handed out while a live process
 * has it or once it is acknowledged, and in the end it must be acknowledged, or have been in the
 * middle of that when its last holder was killed.
 */
#include <inttypes.h>

#include "tests/soak/item.h"

#define QUEUE "work"
#define POST "work-post"
#define MOST_ITEMS 4000
#define EPOCHS 3
#define MOST_HELD 4
#define MAY_TAKE \
    (MAY(SHOAL_EMPTY) | MAY(SHOAL_FULL) | MAY(SHOAL_DRAINED) | MAY(SHOAL_END) | MAY_WAIT)

enum standing {
    LOOSE,
    HELD,
    ACKNOWLEDGING,
    ACKNOWLEDGED,
};

static _Atomic uint64_t *books; /* {attempt:30, peer:32, standing:2} */
static shoal_workqueue_options options;
static shoal_workqueue *queue;
static shoal_rendezvous *post;
static shoal_lease held[MOST_HELD];
static size_t held_count;

static bool open_queue(void)
{
    uint64_t random = hash_combine(ledger->seed, ledger->round);

    if (queue)
        return true;
    options = (shoal_workqueue_options){.size = sizeof(options), .num_epochs = EPOCHS};
    options.seed = random;
    options.shuffle = true;
    options.count = 1 + random_below(&random, random_below(&random, 4) ? MOST_ITEMS : 50);
    options.window = random_below(&random, 2) ? 0 : 4 + (uint32_t)random_below(&random, 200);
    options.max_leases = 4 + (uint32_t)random_below(&random, 40);
    if (!post &&
        CALL(shoal_rendezvous_open(self.domain, POST,
                                   SHOAL_OPTIONS(rendezvous, .channels = 2, .depth = 4), &post),
             MAY_ALLOCATE))
        return false;
    return !CALL(shoal_workqueue_open(self.domain, QUEUE, &options, &queue), MAY_ALLOCATE);
}

static uint64_t place_of(const shoal_lease *lease)
{
    return lease->epoch * options.count + lease->position;
}

static uint64_t write_down(const shoal_lease *lease, enum standing standing)
{
    uint64_t peer = shoal_domain_self(self.domain);

    return atomic_exchange(&books[place_of(lease)], lease->attempt << 34 | peer << 2 | standing);
}

static void accept_lease(const shoal_lease *lease)
{
    uint64_t old;

    if (lease->epoch >= EPOCHS || lease->position >= options.count ||
        lease->item !=
            shoal_workqueue_shuffle(options.seed, lease->epoch, options.count, lease->position)) {
        found(CORRUPTED, 1, "work: a lease has the wrong item");
        return;
    }
    old = write_down(lease, HELD);
    if ((old & 3) == ACKNOWLEDGED ||
        ((old & 3) != LOOSE && shoal_domain_peer_alive(self.domain, (shoal_peer)(old >> 2))))
        found(DUPLICATED, 1, "work: position %" PRIu64 " was handed out while %s", place_of(lease),
              (old & 3) == ACKNOWLEDGED ? "acknowledged" : "a live process had it");
    else if (lease->attempt < max_u64(old >> 34, 1))
        found(CORRUPTED, 1, "work: the attempts of position %" PRIu64 " fell", place_of(lease));
    held[held_count++] = *lease;
}

static int take(void)
{
    shoal_lease lease;
    int rc = CALL(shoal_workqueue_take(queue, draw_timeout(), &lease), MAY_TAKE);

    if (!rc)
        accept_lease(&lease);
    return rc;
}

static shoal_lease pick(void)
{
    size_t index = draw(held_count);
    shoal_lease lease = held[index];

    held[index] = held[--held_count];
    return lease;
}

static void acknowledge(void)
{
    shoal_lease lease = pick();

    write_down(&lease, ACKNOWLEDGING);
    if (!CALL(shoal_workqueue_ack(queue, &lease), 0) &&
        (write_down(&lease, ACKNOWLEDGED) & 3) != ACKNOWLEDGING)
        found(DUPLICATED, 1, "work: position %" PRIu64 " had two holders", place_of(&lease));
    if (one_in(16) && !CALL(shoal_workqueue_ack(queue, &lease), MAY(SHOAL_ERR_STALE)))
        found(DUPLICATED, 1, "work: position %" PRIu64 " took a second ack", place_of(&lease));
}

static void release(void)
{
    shoal_lease lease = pick();

    write_down(&lease, sabotaged(SABOTAGE_REPEAT_WORK) ? ACKNOWLEDGED : LOOSE);
    if (sabotaged(SABOTAGE_LOSE_WORK))
        CALL(shoal_workqueue_ack(queue, &lease), 0);
    else
        CALL(one_in(4) ? shoal_lease_release(self.domain, &lease)
                       : shoal_workqueue_release(queue, &lease),
             0);
}

static void send_lease(void)
{
    shoal_message message = {.has_lease = true, .tag = one_in(2) ? item_mint() : 0};

    if (message.tag && item_to_shared_tensor(message.tag, &message.tensor))
        return;
    message.lease = pick();
    write_down(&message.lease, LOOSE);
    if (CALL(shoal_rendezvous_send(post, "k", 1, &message, draw_timeout()),
             MAY(SHOAL_FULL) | MAY_WAIT | MAY_ALLOCATE)) {
        accept_lease(&message.lease);
        CALL(shoal_tensor_release(message.tensor), 0);
    }
}

static bool receive_lease(void)
{
    shoal_message message;

    if (CALL(shoal_rendezvous_recv(post, "k", 1, draw_timeout(), &message),
             MAY(SHOAL_EMPTY) | MAY_WAIT))
        return false;
    if (!message.has_lease ||
        (message.tag && item_from_tensor(message.tensor, POST) != message.tag))
        found(CORRUPTED, 1, "work: a message lost its lease or its tensor");
    if (message.has_lease)
        accept_lease(&message.lease);
    pocket_keep(message.tensor, message.tag);
    return true;
}

static void setup(void)
{
    books = shared_memory(sizeof(*books) * EPOCHS * MOST_ITEMS);
}

static bool step(void)
{
    if (!open_queue())
        return false;
    if (held_count <= draw(MOST_HELD)) {
        if (one_in(4))
            receive_lease();
        else
            take();
    } else if (one_in(4)) {
        send_lease();
    } else if (one_in(3)) {
        release();
    } else {
        acknowledge();
        return true;
    }
    return false;
}

static void rest(void)
{
    while (held_count)
        release();
    CALL_VOID(shoal_workqueue_close(queue));
    CALL_VOID(shoal_rendezvous_close(post));
    queue = NULL;
    post = NULL;
}

static int finish_the_work(void)
{
    int rc = 0;

    while (receive_lease() && held_count)
        acknowledge();
    for (uint64_t left = EPOCHS * options.count + 1; left && !(rc = take()) && held_count; left--)
        acknowledge();
    return rc;
}

static void audit(void)
{
    shoal_workqueue_info info = {.size = sizeof(info)};
    int rc;

    assert_that(open_queue());
    rc = finish_the_work();
    CALL(shoal_workqueue_describe(queue, &info), 0);
    if (rc != SHOAL_END || info.acknowledged != EPOCHS * options.count)
        found(STALLS, 1, "work: take gives '%s', with %" PRIu64 " waiting and %" PRIu64 " leased",
              shoal_status_name(rc), info.waiting, info.leased);
    for (uint64_t place = 0; place < EPOCHS * options.count; place++)
        if ((atomic_exchange(&books[place], 0) & 3) < ACKNOWLEDGING)
            found(LOST, 1, "work: nobody acknowledged position %" PRIu64, place);
    delete_object(QUEUE);
}

static void remove_post(void)
{
    delete_object(POST);
}

const struct activity work_activity = {"work", 5, setup, step, rest, audit, remove_post};
