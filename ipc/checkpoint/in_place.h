/* A save without a snapshot: the writer reads the objects, and their own writers wait at fences. */
#pragma once

#include "ipc/checkpoint/outline.h"

/* Zeroed, it can be ended. */
struct in_place {
    shoal_domain *domain;
    const struct manifest *manifest;
    size_t next;         /* the first tensor that has not been taken whole */
    size_t fenced;       /* tensors from there on that have a fence, */
    size_t fenced_views; /* and those of them that a step could write directly */
    uint8_t *row;
};

/*
 * Under the cut: raises the fences, and then opens the gate. `front` is where the tensors lie that
 * are FROM_SNAPSHOT.
 */
int in_place_begin(struct in_place *save, shoal_domain *domain, struct outline *outline,
                   uint8_t *front);

/* Copies bytes of a tensor that has no `info.data`. */
void in_place_pull(struct in_place *save, const struct file_tensor *tensor, uint64_t offset,
                   size_t size, uint8_t *into);

/* Lowers the fences of the tensors below `taken`. True once none is left. */
bool in_place_advance(struct in_place *save, uint64_t taken);

void in_place_end(struct in_place *save);
