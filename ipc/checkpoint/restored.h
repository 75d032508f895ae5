/* What a restore hands back: the step, and private copies of the caller's own data. */
#pragma once

#include <shoal/save.h>

#include "ipc/checkpoint/file/manifest.h"

/*
 * `checkpoint` is NULL if the manifest's tensors are in memory, and the manifest is NULL if there
 * is only the step. The tensors are verified as they are read.
 */
int restored_make(const shoal_checkpoint *checkpoint, const struct manifest *manifest,
                  uint64_t step, bool with_tensors, shoal_restored **made);
