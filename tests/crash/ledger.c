#include "tests/crash/ledger.h"

#include <inttypes.h>

/* An item is {sender + 1, its place among that sender's}. */
#define SENDER_SHIFT 16

uint64_t ledger_next(const struct ledger *ledger, enum crash_role sender, uint32_t ahead)
{
    uint32_t place = ledger->roles[sender].sent + ahead;

    assert_that(place < LEDGER_ITEMS);
    return (uint64_t)(sender + 1) << SENDER_SHIFT | place;
}

void ledger_will_send(struct ledger *ledger, enum crash_role sender, uint32_t count)
{
    ledger->roles[sender].sending = count;
}

void ledger_sent(struct ledger *ledger, enum crash_role sender, uint32_t count)
{
    struct account_of_role *account = &ledger->roles[sender];

    assert_that(count <= account->sending);
    account->sent += count;
    account->sending = 0;
    if (account->reached > account->sent)
        fail_msg("an item was delivered, though its sender was told that it had not been sent\n");
}

void ledger_will_take(struct ledger *ledger, enum crash_role taker, uint32_t count)
{
    ledger->roles[taker].taking = count;
    for (int sender = 0; sender < CRASH_ROLES; sender++)
        ledger->roles[taker].floor[sender] = ledger->roles[sender].reached;
}

static void enter_item(struct ledger *ledger, struct account_of_role *taker, uint64_t item)
{
    uint64_t sender = (item >> SENDER_SHIFT) - 1;
    uint32_t place = item & ((1 << SENDER_SHIFT) - 1);
    struct account_of_role *source = &ledger->roles[sender % CRASH_ROLES];

    if (sender >= CRASH_ROLES || place >= source->sent + source->sending)
        fail_msg("item %#" PRIx64 " was never sent\n", item);
    if (source->taken[place])
        fail_msg("item %#" PRIx64 " was delivered twice\n", item);
    if (place < taker->floor[sender])
        fail_msg("item %#" PRIx64 " was overtaken by a later one\n", item);
    source->taken[place] = true;
    taker->floor[sender] = place + 1;
    source->reached = max_u64(source->reached, place + 1);
}

void ledger_took(struct ledger *ledger, enum crash_role taker, const uint64_t *items,
                 uint32_t count)
{
    assert_that(count <= ledger->roles[taker].taking);
    for (uint32_t i = 0; i < count; i++)
        enter_item(ledger, &ledger->roles[taker], items[i]);
    ledger->roles[taker].taking = 0;
}

int ledger_close(const struct ledger *ledger)
{
    uint32_t lost = 0, excused = 0, unreported = 0;

    for (int role = 0; role < CRASH_ROLES; role++) {
        const struct account_of_role *account = &ledger->roles[role];
        uint32_t known = max_u64(account->sent, account->reached);

        for (uint32_t place = 0; place < known; place++)
            lost += !account->taken[place];
        unreported += known - account->sent;
        excused += account->taking;
    }
    if (lost > excused)
        fail_msg("%u items are lost, and killed receivers were taking %u\n", lost, excused);
    return (int)(lost + unreported);
}
