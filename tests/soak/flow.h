/*
 * A flow is a FIFO container in which each item goes to exactly one receiver. The activity says how
 * to send and receive, and this keeps the books.
 *
 * An item may be missing only if its sender was killed inside the send, or if a process was killed
 * inside a receive on that flow, in the same round and after the item was sent. Such a receive
 * excuses no more items than it asked for.
 */
#pragma once

#include "tests/soak/item.h"

#define MAX_BURST 8

struct flow {
    const char *name;
    uint32_t capacity;
    uint32_t burst; /* the most items that one call may move */
    /* Both return how many items they moved. A damaged item is received as 0. */
    size_t (*send)(struct flow *flow, const uint64_t *items, size_t count);
    size_t (*receive)(struct flow *flow, size_t count, uint64_t *items);

    uint32_t id;
    uint64_t newest[MAX_WORKERS + 1]; /* by sender, what this process has received */
};

void flows_setup(void);
void flow_register(struct flow *flow);

/* Sends or receives. True if an item arrived. */
bool flow_step(struct flow *flow);
void flow_drain(struct flow *flow);
/* An empty flow must have room for its whole capacity. Leaves it empty. */
void flow_check_room(struct flow *flow);

/* Notes what the dead worker of this seat was receiving. */
void flows_excuse(uint32_t seat);

struct flow_totals {
    uint64_t delivered;
    uint64_t excused; /* missing, with a kill to account for each */
};

/* Once every flow is drained: finds the missing items, and forgets the round's excuses. */
void flows_settle(struct flow_totals *totals);
