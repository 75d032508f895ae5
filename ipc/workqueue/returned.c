#include "ipc/workqueue/returned.h"

#include <stdlib.h>

int returned_init(struct returned *list, const struct workqueue_config *config)
{
    list->room = config->cell_count;
    list->entries = malloc(list->room * sizeof(*list->entries));
    return list->entries ? 0 : fail_no_heap();
}

void returned_free(struct returned *list)
{
    free(list->entries);
}

/* Puts `entry` at `place`, or as far below it as it belongs. */
static void sink(struct returned *list, uint32_t place, uint64_t entry)
{
    for (uint32_t child; (child = 2 * place + 1) < list->count; place = child) {
        child += child + 1 < list->count && list->entries[child + 1] < list->entries[child];
        if (entry <= list->entries[child])
            break;
        list->entries[place] = list->entries[child];
    }
    list->entries[place] = entry;
}

/* The list has room for every cell, or else for the oldest alone. */
static void relist(struct returned *list, const struct workqueue_header *header)
{
    list->count = 0;
    for (uint32_t index = 0, used = leases_used(header); index < used; index++) {
        struct lease_view lease = lease_read(header, index);
        uint64_t entry = lease.position << 16 | index;

        if (control_state(lease.control) != LEASE_RETURNED)
            continue;
        if (list->count < list->room)
            list->entries[list->count++] = entry;
        else
            list->entries[0] = min_u64(list->entries[0], entry);
    }
    for (uint32_t place = list->count / 2; place--;)
        sink(list, place, list->entries[place]);
}

static bool next_in(struct returned *list, struct workqueue_header *header,
                    struct lease_view *lease)
{
    for (;;) {
        uint64_t returns = atomic_load(&header->returns), oldest;

        if (!list->count || list->returns != returns) {
            list->returns = returns;
            relist(list, header);
        }
        if (!list->count) {
            atomic_store(&header->returns_seen, returns);
            return false;
        }
        oldest = list->entries[0];
        sink(list, 0, list->entries[--list->count]);
        *lease = lease_read(header, (uint16_t)oldest);
        if (control_state(lease->control) == LEASE_RETURNED && lease->position == oldest >> 16)
            return true;
    }
}

bool returned_next(struct returned *list, struct workqueue_header *header, struct lease_view *lease)
{
    uint64_t oldest;
    bool found;

    /* Pairs with the release below. */
    if (atomic_exchange_explicit(&list->in_use, true, memory_order_acquire))
        return next_in(&(struct returned){.room = 1, .entries = &oldest}, header, lease);
    found = next_in(list, header, lease);
    store_release(&list->in_use, false);
    return found;
}
