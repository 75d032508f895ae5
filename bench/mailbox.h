/* One bare cache line, written by one process and polled by another: the cost of the hardware. */
#pragma once

#include "shm/base/compiler.h"

struct mailbox {
    alignas(LINE_PAIR) _Atomic uint64_t number;
};

/* Numbers only rise. The number is the whole message, so nothing needs ordering. */
HOT_INLINE void mailbox_post(struct mailbox *mailbox, uint64_t number)
{
    store_relaxed(&mailbox->number, number);
}

HOT_INLINE uint64_t mailbox_await(struct mailbox *mailbox, uint64_t at_least)
{
    uint64_t number;

    while ((number = load_relaxed(&mailbox->number)) < at_least)
        cpu_relax();
    return number;
}
