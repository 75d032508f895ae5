/* One checkpoint on its way into a domain: read, verified and checked, and then applied. */
#pragma once

#include "ipc/checkpoint/file/reader.h"
#include "ipc/checkpoint/kinds.h"
#include "ipc/checkpoint/stage.h"

/* Zeroed but for the first two, it is empty. */
struct load {
    shoal_domain *domain;
    const shoal_restore_options *options;
    struct target *targets;
    size_t target_count;
    struct stage stage;
    uint64_t objects; /* that load_apply() restored */
    bool overwriting; /* it has begun to */
};

/*
 * With the turn. Changes no object. `checkpoint` is NULL if the manifest's tensors are in memory.
 * Both must last until load_clear(), which is needed even if this fails.
 */
int load_prepare(struct load *load, shoal_checkpoint *checkpoint, const struct manifest *manifest);

/* After load_prepare(): notes in the journal which objects load_apply() will overwrite. */
void load_note_overwrite(const struct load *load, bool afresh);

/* SHOAL_ERR_TORN unless it will overwrite every object that has been noted. */
int load_check_overwrite(const struct load *load);

/* Under a cut. A failure leaves the domain as it was, unless `overwriting` is set. */
int load_apply(struct load *load);

void load_clear(struct load *load);
