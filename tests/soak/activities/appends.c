/*
 * A new appendable work queue every round, with a short list in front and a cap on attempts. Items
 * are taken singly, in bursts and through a prefetcher, and someone may seal it.
 *
 * The books have a byte for each work. One that was accepted must in the end have been acknowledged
 * once or be set aside, unless its appender or its last holder was killed in the middle of the
 * call.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/soak/soak.h"

#define QUEUE "appends"
#define MOST_WORKS 60000
#define LISTED 2
#define BURST 3
#define TEXT_SIZE 64
#define MAY_TAKE (MAY(SHOAL_EMPTY) | MAY(SHOAL_DRAINED) | MAY(SHOAL_END) | MAY_WAIT)

enum mark {
    OFFERED = 1,
    ACCEPTED = 2,
    REFUSED = 4,
    ACKNOWLEDGING = 8,
    ACKNOWLEDGED = 16,
};

static struct books {
    _Atomic uint64_t appends;
    _Atomic uint8_t marks[MOST_WORKS];
} * books;
static shoal_workqueue *queue;
static shoal_prefetcher *prefetcher;

/* Of many lengths, and each byte depends on the number. */
static const char *spell(uint64_t number, char *text)
{
    snprintf(text, TEXT_SIZE, "%" PRIu64 " %0*" PRIx64, number, (int)(number % 50),
             hash_mix(number));
    return text;
}

static bool open_queue(void)
{
    uint64_t random = hash_combine(ledger->seed, ledger->round);
    char texts[LISTED][TEXT_SIZE];
    shoal_workqueue_options options = {
        .works = (const char *[]){spell(0, texts[0]), spell(1, texts[1])},
        .count = LISTED,
        .appendable = true,
        .append_size = TEXT_SIZE,
    };

    options.append_capacity = 1 + (uint32_t)random_below(&random, 20);
    options.max_leases = 8 + (uint32_t)random_below(&random, 60);
    options.max_attempts = (uint32_t)random_below(&random, 4);
    return queue || !CALL(shoal_workqueue_open(self.domain, QUEUE, &options, &queue), MAY_ALLOCATE);
}

static void append(void)
{
    uint64_t number = LISTED + books->appends++;
    char text[TEXT_SIZE];
    int rc;

    if (number >= MOST_WORKS)
        return;
    books->marks[number] |= OFFERED;
    spell(number, text);
    rc = CALL(shoal_workqueue_append(queue, text, strlen(text), draw_timeout()),
              MAY(SHOAL_FULL) | MAY(SHOAL_ERR_INVALID) | MAY_WAIT);
    books->marks[number] |= rc ? REFUSED : ACCEPTED;
}

/* NULL if the item is damaged. */
static _Atomic uint8_t *marks_of(const shoal_lease *lease)
{
    char text[TEXT_SIZE + 1] = "", wanted[TEXT_SIZE];
    uint64_t number;

    CALL(shoal_workqueue_read(queue, lease, sizeof(text), text, NULL), 0);
    number = strtoull(text, NULL, 10);
    if (number < MOST_WORKS && !strcmp(text, spell(number, wanted)))
        return &books->marks[number];
    found(CORRUPTED, 1, "appends: an item reads '%s'", text);
    return NULL;
}

static void acknowledge(const shoal_lease *lease)
{
    _Atomic uint8_t *marks = marks_of(lease);

    if (marks)
        *marks |= ACKNOWLEDGING;
    if (!CALL(shoal_workqueue_ack(queue, lease), 0) && marks &&
        (atomic_fetch_or(marks, ACKNOWLEDGED) & ACKNOWLEDGED))
        found(DUPLICATED, 1, "appends: item %" PRIu64 " was acknowledged twice", lease->item);
}

static size_t take(shoal_lease *leases)
{
    size_t taken = 0;

    if (one_in(2)) {
        CALL(shoal_workqueue_take_burst(queue, 1 + draw(BURST), draw_timeout(), leases, &taken),
             MAY_TAKE);
        return taken;
    }
    if (!prefetcher && CALL(shoal_prefetcher_open(queue, 2, &prefetcher), 0))
        return 0;
    return !CALL(shoal_prefetcher_take(prefetcher, draw_timeout(), leases), MAY_TAKE);
}

/* Others may be doing the same with the same item. */
static void retry_set_aside(void)
{
    shoal_lease lease;
    size_t listed = 0;

    CALL(shoal_workqueue_list_set_aside(queue, 1, &lease, &listed), 0);
    if (listed)
        CALL(shoal_workqueue_release(queue, &lease), MAY(SHOAL_ERR_STALE));
}

static void setup(void)
{
    books = shared_memory(sizeof(*books));
}

static bool step(void)
{
    shoal_lease leases[BURST];
    size_t taken;

    if (!open_queue())
        return false;
    for (uint64_t appends = draw(4); appends; appends--)
        append();
    if (one_in(10))
        retry_set_aside();
    if (one_in(5000))
        CALL(shoal_workqueue_seal(queue), 0);
    taken = take(leases);
    if (one_in(8))
        CALL(shoal_workqueue_release_burst(queue, leases, taken), 0);
    else
        for (size_t i = 0; i < taken; i++)
            acknowledge(&leases[i]);
    return taken;
}

static void rest(void)
{
    CALL_VOID(shoal_prefetcher_close(prefetcher));
    CALL_VOID(shoal_workqueue_close(queue));
    prefetcher = NULL;
    queue = NULL;
}

static void settle_books(void)
{
    for (uint64_t number = 0; number < min_u64(LISTED + books->appends, MOST_WORKS); number++) {
        uint8_t marks = atomic_exchange(&books->marks[number], 0);

        if (number < LISTED)
            marks |= OFFERED | ACCEPTED;
        if ((marks & ACCEPTED) && !(marks & ACKNOWLEDGING))
            found(LOST, 1, "appends: nobody acknowledged work %" PRIu64, number);
        if ((marks & ACKNOWLEDGING) && (marks & (OFFERED | REFUSED)) != OFFERED)
            found(DUPLICATED, 1, "appends: work %" PRIu64 " was never accepted", number);
    }
    books->appends = 0;
}

static void audit(void)
{
    shoal_workqueue_info info = {.size = sizeof(info)};
    shoal_lease lease;
    size_t listed;
    int rc;

    assert_that(open_queue());
    CALL(shoal_workqueue_seal(queue), 0);
    while (!(rc = CALL(shoal_workqueue_take(queue, 0, &lease), MAY_TAKE)))
        acknowledge(&lease);
    for (int left = SHOAL_MAX_LEASES;
         left && !CALL(shoal_workqueue_list_set_aside(queue, 1, &lease, &listed), 0) && listed;
         left--)
        acknowledge(&lease);
    CALL(shoal_workqueue_describe(queue, &info), 0);
    if (rc != SHOAL_END || info.acknowledged != LISTED + info.appended)
        found(STALLS, 1,
              "appends: take gives '%s', with %" PRIu64 " waiting and %" PRIu64 " leased",
              shoal_status_name(rc), info.waiting, info.leased);
    settle_books();
    delete_object(QUEUE);
}

const struct activity append_activity = {"appends", 4, setup, step, rest, audit, NULL};
