/* Copying the state into the snapshot, shared out among all who wait for it. */
#pragma once

#include "ipc/checkpoint/outline.h"
#include "ipc/checkpoint/snapshot.h"

/* Under the cut. Returns when every tensor of the outline is at its offset in the snapshot. */
int pieces_copy(const struct outline *outline, const struct snapshot *snapshot, uint64_t timeout);

/* The gate's helper. */
bool pieces_help(shoal_domain *domain);
