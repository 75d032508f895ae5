/* The memory that saves copy the state into, and from which a restore can take it back. */
#pragma once

#include "ipc/checkpoint/file/manifest.h"
#include "ipc/checkpoint/journal.h"
#include "ipc/object.h"

extern const struct object_kind snapshot_kind;

/* Zeroed, it is not open. */
struct snapshot {
    struct object object;
    uint8_t *data; /* aligned for O_DIRECT, as is the size */
    uint64_t size;
};

/* SHOAL_ERR_NOT_FOUND if the domain has none. */
int snapshot_join(shoal_domain *domain, struct snapshot *snapshot);
void snapshot_close(struct snapshot *snapshot);

/* The rest is for the holder of the turn, but for snapshot_find() and snapshot_describe(). */

/* SHOAL_ERR_NOT_FOUND unless there is one that nobody else can be writing. */
int snapshot_join_to_write(shoal_domain *domain, struct snapshot *snapshot);

/*
 * Opens it with room for `bytes`, of which the first `carried` stay as they are; what it held is
 * forgotten. If that fails and the snapshot is open, it still has those.
 */
int snapshot_reserve(shoal_domain *domain, struct snapshot *snapshot, uint64_t bytes,
                     uint64_t carried);

/* The room that snapshot_keep() needs after the data. */
uint64_t snapshot_catalog_bytes(const struct manifest *manifest);

/* Offers it to restores. `request` has the step of the cut. */
void snapshot_keep(const struct snapshot *snapshot, const struct manifest *manifest,
                   uint64_t data_bytes, uint64_t serial, struct request request);

static inline void snapshot_forget(shoal_domain *domain)
{
    atomic_store(&journal_of(domain)->kept.serial, 0);
    fence_release(); /* before any write to it; pairs with snapshot_still_holds() */
}

/* The serial of the save that is kept, if it holds what `wanted` asks for, and its step; or 0. */
uint64_t snapshot_find(shoal_domain *domain, struct request wanted, uint64_t *step);

/*
 * Opens that save, and fills in a manifest whose tensors point into it. SHOAL_ERR_NOT_FOUND if it
 * is kept no longer. Without the turn, ask snapshot_still_holds() after reading the tensors.
 */
int snapshot_describe(shoal_domain *domain, uint64_t serial, struct snapshot *snapshot,
                      struct manifest *manifest);

static inline bool snapshot_still_holds(shoal_domain *domain, uint64_t serial)
{
    fence_acquire(); /* pairs with snapshot_forget(), which comes before any write */
    return atomic_load(&journal_of(domain)->kept.serial) == serial;
}
