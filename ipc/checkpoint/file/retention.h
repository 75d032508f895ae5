/* Which files of a directory stay. The caller holds the directory's lock. */
#pragma once

#include "ipc/checkpoint/file/manifest.h"

/* Before `step` is saved again: gives its file a second name if a delta needs it. */
int retention_spare_base(int directory, uint64_t step);

/*
 * After `step` was committed: keeps the last `keep` checkpoints up to it, or all for 0, and the
 * higher steps unless `remove_later`, and the bases of those. `*later` counts the higher ones left.
 */
int retention_apply(int directory, uint64_t step, uint32_t keep, bool remove_later,
                    uint32_t *later);
