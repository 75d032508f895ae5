/* Where a restore keeps verified data until it may change the objects. */
#pragma once

#include "ipc/checkpoint/snapshot.h"

/* Zeroed, it has no room. */
struct stage {
    struct snapshot snapshot;
    uint64_t snapshot_used;
    uint8_t *scratch;
    uint64_t scratch_size, scratch_used;
};

/* The room that a tensor takes. */
static inline uint64_t stage_room(const struct file_tensor *tensor)
{
    return align_up(tensor->info.bytes, CACHE_LINE);
}

/* With the turn. Finds as much of `bytes` as can be spared, which may be nothing. */
void stage_open(struct stage *stage, shoal_domain *domain, uint64_t bytes);

/* NULL if it does not fit. */
void *stage_take(struct stage *stage, const struct file_tensor *tensor);

void stage_close(struct stage *stage);
