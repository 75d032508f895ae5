/* Finding the leases that have come back, oldest first. */
#pragma once

#include "ipc/workqueue/leases.h"

/*
 * A handle's list of the RETURNED cells, so that taking many does not cost a pass over all cells
 * for each. It is private and only a hint: the cells decide.
 */
struct returned {
    atomic_bool in_use; /* by a thread; others do without */
    uint32_t count, room;
    uint64_t returns;  /* the header's count, just before the list was made */
    uint64_t *entries; /* {position:48, cell:16}, in a heap with the least on top */
};

int returned_init(struct returned *list, const struct workqueue_config *config);
void returned_free(struct returned *list);

HOT_INLINE bool has_returns(const struct workqueue_header *header)
{
    return atomic_load(&header->returns) != load_relaxed(&header->returns_seen);
}

/* The oldest of the RETURNED cells, for the caller to try to take. False if there is none. */
bool returned_next(struct returned *list, struct workqueue_header *header,
                   struct lease_view *lease);
