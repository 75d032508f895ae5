/*
 * Racing updates write to rows that they have found without a lock, and a key can be erased under
 * them. That update is then lost with the key, which is harmless as long as the row has no new one.
 *
 * Layout: a counter of eras, and seats. A writer puts the era and its name in a seat for the length
 * of a batch. A freed row remembers the era, which is then advanced.
 *
 * Invariant: a row is reused only when its era is over and no seat has that era or an earlier one.
 * All these accesses are sequentially consistent, so a writer with a later era, or one that sat
 * down after the seats were read, finds the row already free.
 *
 * A stopped writer stops nobody: the table takes new rows meanwhile. A dead one's seat is cleared
 * by recovery, or by whoever would otherwise have to grow the table.
 */
#include "ipc/store/table/writers.h"

static shoal_peer sitter(uint64_t seat)
{
    return (shoal_peer)seat;
}

static void use_lines(struct writers *writers, uint32_t lines)
{
    uint32_t used = atomic_load(&writers->lines_used);

    while (used < lines && !atomic_compare_exchange_weak(&writers->lines_used, &used, lines))
        continue;
}

/* Each peer starts at a line of its own. */
static _Atomic uint64_t *claim_seat(struct writers *writers, shoal_peer self)
{
    for (size_t i = 0; i < ARRAY_SIZE(writers->seats); i++) {
        size_t seat = (peer_slot(self) * SEATS_PER_LINE + i) % ARRAY_SIZE(writers->seats);

        if (load_relaxed(&writers->seats[seat]))
            continue;
        use_lines(writers, (uint32_t)(seat / SEATS_PER_LINE + 1));
        if (cas64(&writers->seats[seat], 0, (uint64_t)atomic_load(&writers->era) << 32 | self)) {
            fence_full(); /* the searches that follow only acquire */
            return &writers->seats[seat];
        }
    }
    return NULL;
}

int writer_sit(const struct object *table, struct writers *writers, _Atomic uint64_t **seat)
{
    struct waiter waiter = waiter_for(table->domain, SHOAL_WAIT_ADAPTIVE, table->domain->timeout);
    struct wait_reason reason = {SHOAL_TIMED_OUT, "one of its 1,024 writers to finish", 0};
    int rc;

    while (!(*seat = claim_seat(writers, table->domain->self)))
        if ((rc = object_wait(table, &waiter, &writers->vacated, reason)) < 0)
            return rc;
    return 0;
}

void writer_rise(struct writers *writers, _Atomic uint64_t *seat)
{
    /* Pairs with writers_horizon(): the writes to rows are done. */
    store_release(seat, 0);
    event_signal(&writers->vacated);
}

uint32_t writers_era(const struct writers *writers)
{
    return atomic_load(&writers->era);
}

void writers_advance(struct writers *writers)
{
    atomic_fetch_add(&writers->era, 1);
}

struct horizon writers_horizon(const shoal_domain *domain, struct writers *writers, bool probe)
{
    for (;;) {
        struct horizon horizon = {atomic_load(&writers->era), 1};
        size_t seats = atomic_load(&writers->lines_used) * SEATS_PER_LINE;
        shoal_peer oldest = 0;

        for (size_t i = 0; i < seats; i++) {
            uint64_t seat = atomic_load(&writers->seats[i]);
            /* Negative for one that has sat down in a later era. */
            int32_t age = (int32_t)(horizon.now - (uint32_t)(seat >> 32));

            if (seat && age >= (int64_t)horizon.eras) {
                horizon.eras = (uint32_t)age + 1;
                oldest = sitter(seat);
            }
        }
        if (!probe || !oldest || peer_alive(domain, oldest))
            return horizon;
        writers_recover(writers, oldest);
    }
}

void writers_recover(struct writers *writers, shoal_peer dead)
{
    for (size_t i = 0, seats = atomic_load(&writers->lines_used) * SEATS_PER_LINE; i < seats; i++) {
        uint64_t seat = atomic_load(&writers->seats[i]);

        if (sitter(seat) == dead && cas64(&writers->seats[i], seat, 0))
            event_signal(&writers->vacated);
    }
}
