/* Which absent keys are let in. */
#pragma once

#include <shoal/table.h>

#include "shm/base/error.h"

/* Plain data, in the table's body. Its Bloom counters or sorted black list lie elsewhere there. */
struct admission {
    shoal_admission options; /* with the defaults filled in, and no pointer */
    uint64_t cells;          /* counters, or listed keys */
    uint32_t cell_bytes;
    uint32_t hashes;
};

enum verdict {
    REFUSED,
    ADMITTED,
    TO_BE_COUNTED, /* by exact admission, under the partition's lock */
};

int admission_resolve(const shoal_admission *asked, struct admission *admission);

static inline uint64_t admission_bytes(const struct admission *admission)
{
    return admission->cells * admission->cell_bytes;
}

/* `cells` start as zeros. */
void admission_fill(const struct admission *admission, const shoal_admission *asked, void *cells);

/* Counts a lookup of an absent key, with no lock. A count of 0 only asks. */
enum verdict admission_judge(const struct admission *admission, void *cells, int64_t key,
                             uint32_t count);

void admission_forget(const struct admission *admission, void *cells);

/* Raises each of the counters from `first` on to at least the one in `from`. */
void admission_merge(const struct admission *admission, void *cells, uint64_t first, uint64_t count,
                     const void *from);
