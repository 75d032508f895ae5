/* An optimizer's parameters and its count of updates, as the part "optimizer" of any record. */
#pragma once

#include <shoal/optimizer.h>

#include "ipc/checkpoint/kinds.h"

/* Adds no part if there is no optimizer. */
int plan_optimizer(struct plan *plan, const shoal_optimizer *optimizer, uint64_t updates);

/* Gives a resolved one, or none if none was saved or the restore wants only weights. */
int source_optimizer(const struct source *source, shoal_optimizer *optimizer, uint64_t *updates);

/*
 * Whether the saved slots go into an object that has `present`: only if both have an optimizer.
 * SHOAL_ERR_MISMATCH if those are of different kinds.
 */
int optimizer_carries_over(const struct source *source, const shoal_optimizer *saved,
                           const shoal_optimizer *present, bool *carries);
