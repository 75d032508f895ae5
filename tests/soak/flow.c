#include "tests/soak/flow.h"

#include <inttypes.h>

#define MAX_FLOWS 256
#define MAX_EXCUSES 4096
#define ENTRIES 4096 /* in each seat: far more than can be queued and missing in a round */

enum item_state {
    ITEM_SETTLED, /* received, or never sent */
    ITEM_SENDING,
    ITEM_SENT,
};

struct entry {
    _Atomic uint64_t word; /* {serial, flow:8, state:2} */
    uint64_t deaths;       /* seen before the send began */
};

static struct account {
    alignas(LINE_PAIR) _Atomic uint32_t receiving; /* {flow, count:8} */
    _Atomic uint64_t delivered;
    struct entry entries[ENTRIES];
} * accounts;

static struct flow *flows[MAX_FLOWS];
static uint32_t flow_count;

/* The supervisor's, oldest first. */
static struct excuse {
    uint32_t flow;
    uint32_t items;
    uint64_t deaths;
} excuses[MAX_EXCUSES];
static size_t excuse_count;

void flows_setup(void)
{
    accounts = shared_memory((ledger->workers + 1) * sizeof(*accounts));
}

void flow_register(struct flow *flow)
{
    assert_that(flow_count < MAX_FLOWS && flow->burst <= MAX_BURST);
    flow->id = flow_count;
    flows[flow_count++] = flow;
}

static struct entry *entry_of(uint64_t item)
{
    return &accounts[item_seat(item)].entries[item_serial(item) % ENTRIES];
}

static uint64_t entry_word(const struct flow *flow, uint64_t item, enum item_state state)
{
    return (item_serial(item) * MAX_FLOWS + flow->id) << 2 | state;
}

static bool entry_move(const struct flow *flow, uint64_t item, enum item_state from,
                       enum item_state to)
{
    return cas64(&entry_of(item)->word, entry_word(flow, item, from), entry_word(flow, item, to));
}

/* 0 if every entry is taken, which the settlement will have something to say about. */
static uint64_t declare_send(const struct flow *flow)
{
    for (int tries = 0; tries < ENTRIES; tries++) {
        uint64_t item = item_mint();
        struct entry *entry = entry_of(item);

        if ((entry->word & 3) != ITEM_SETTLED)
            continue;
        entry->deaths = ledger->deaths;
        store_release(&entry->word, entry_word(flow, item, ITEM_SENDING));
        return item;
    }
    return 0;
}

static size_t send_items(struct flow *flow, size_t most)
{
    uint64_t items[MAX_BURST];
    size_t count = 0, sent;

    while (count < most && (items[count] = declare_send(flow)))
        count++;
    if (!count)
        return 0;
    sent = sabotaged(SABOTAGE_LOSE_ITEM) ? 1 : flow->send(flow, items, count);
    /* The first flow has records; a second tensor for one item would pass for a leak too. */
    if (sent == 1 && !flow->id && sabotaged(SABOTAGE_REPEAT_ITEM))
        flow->send(flow, items, 1);
    for (size_t i = 0; i < count; i++) {
        if (i < sent)
            entry_move(flow, items[i], ITEM_SENDING, ITEM_SENT);
        else if (!entry_move(flow, items[i], ITEM_SENDING, ITEM_SETTLED))
            found(DUPLICATED, 1, "%s: item %#" PRIx64 " arrived though its send failed", flow->name,
                  items[i]);
    }
    return sent;
}

static void record_arrival(struct flow *flow, uint64_t item)
{
    uint64_t *newest = &flow->newest[item_seat(item)];

    if (!entry_move(flow, item, ITEM_SENDING, ITEM_SETTLED) &&
        !entry_move(flow, item, ITEM_SENT, ITEM_SETTLED))
        found(DUPLICATED, 1, "%s: item %#" PRIx64 " arrived again, or was not sent here",
              flow->name, item);
    else if (item_serial(item) < *newest)
        found(CORRUPTED, 1, "%s: item %#" PRIx64 " arrived out of order", flow->name, item);
    else
        *newest = item_serial(item);
    accounts[self.index].delivered++;
}

static void declare_receive(const struct flow *flow, size_t count)
{
    atomic_store(&accounts[self.index].receiving, flow->id << 8 | (uint32_t)count);
}

static size_t receive_items(struct flow *flow, size_t most)
{
    uint64_t items[MAX_BURST];
    size_t count;

    declare_receive(flow, most);
    count = flow->receive(flow, most, items);
    declare_receive(flow, count);
    for (size_t i = 0; i < count; i++) {
        if (items[i])
            record_arrival(flow, items[i]);
        declare_receive(flow, count - i - 1);
    }
    return count;
}

bool flow_step(struct flow *flow)
{
    size_t count = one_in(4) ? 1 + draw(flow->burst) : 1;

    if (one_in(2))
        return receive_items(flow, count);
    send_items(flow, count);
    return false;
}

void flow_drain(struct flow *flow)
{
    for (uint32_t count = 0; receive_items(flow, 1);) {
        if (++count > flow->capacity) {
            found(ERRORS, 1, "%s: it had more than its capacity of %u", flow->name, flow->capacity);
            return;
        }
    }
}

void flow_check_room(struct flow *flow)
{
    uint32_t room = 0;

    while (room <= flow->capacity && send_items(flow, 1))
        room++;
    if (room != flow->capacity)
        found(ERRORS, 1, "%s: it is empty, and has room for %u items instead of %u", flow->name,
              room, flow->capacity);
    flow_drain(flow);
}

void flows_excuse(uint32_t seat)
{
    uint32_t receiving = atomic_exchange(&accounts[seat].receiving, 0);

    assert_that(excuse_count < MAX_EXCUSES);
    excuses[excuse_count++] = (struct excuse){receiving >> 8, receiving & 255, ledger->deaths};
}

/* Taking the oldest that fits leaves the most for other items. */
static bool use_excuse(uint32_t flow, uint64_t deaths)
{
    for (struct excuse *excuse = excuses; excuse < excuses + excuse_count; excuse++) {
        if (excuse->flow == flow && excuse->items && excuse->deaths >= deaths) {
            excuse->items--;
            return true;
        }
    }
    return false;
}

static void settle_entry(uint32_t seat, struct entry *entry, struct flow_totals *totals)
{
    uint64_t word = load_relaxed(&entry->word);
    uint32_t flow = (word >> 2) % MAX_FLOWS;

    if ((word & 3) == ITEM_SETTLED)
        return;
    /* The living rest between steps, so whoever left an item SENDING was killed. */
    if ((word & 3) == ITEM_SENDING || use_excuse(flow, entry->deaths))
        totals->excused++;
    else
        found(LOST, 1, "%s: item %#" PRIx64 " never arrived, and no kill accounts for it",
              flows[flow]->name, item_make(seat, (word >> 2) / MAX_FLOWS));
    entry->word = 0;
}

void flows_settle(struct flow_totals *totals)
{
    for (uint32_t seat = 0; seat <= ledger->workers; seat++) {
        totals->delivered += atomic_exchange(&accounts[seat].delivered, 0);
        for (size_t i = 0; i < ENTRIES; i++)
            settle_entry(seat, &accounts[seat].entries[i], totals);
    }
    excuse_count = 0;
}
