/*
 * The books of a FIFO queue, kept in shared memory by all who use it. They show that nothing is
 * delivered twice, out of order or without having been sent, and that nothing is lost but what a
 * killed receiver was taking.
 */
#pragma once

#include "tests/crash/crash.h"

#define LEDGER_ITEMS 128 /* from one sender */

struct ledger {
    struct account_of_role {
        uint32_t sent;
        uint32_t sending; /* more, in a call that has not been heard of since */
        uint32_t taking;
        uint32_t floor[CRASH_ROLES]; /* for each sender, the earliest item that the call may get */
        uint32_t reached;            /* one more than the latest of its items to be taken */
        bool taken[LEDGER_ITEMS];
    } roles[CRASH_ROLES];
};

/* The number to stamp on the sender's next item, or on one that many places after it. */
uint64_t ledger_next(const struct ledger *ledger, enum crash_role sender, uint32_t ahead);

/* Before and after a call that may move `count` items. */
void ledger_will_send(struct ledger *ledger, enum crash_role sender, uint32_t count);
void ledger_sent(struct ledger *ledger, enum crash_role sender, uint32_t count);
void ledger_will_take(struct ledger *ledger, enum crash_role taker, uint32_t count);
void ledger_took(struct ledger *ledger, enum crash_role taker, const uint64_t *items,
                 uint32_t count);

/* Once the queue is drained. Returns how many items were moved by calls that never came back. */
int ledger_close(const struct ledger *ledger);
