/*
 * An open checkpoint, and the reading of its tensors. No read is ever in flight into the caller's
 * memory when its process is killed, so that memory may lie in a domain. Errors name the tensor,
 * and leave the path out unless they say otherwise.
 */
#pragma once

#include "ipc/checkpoint/file/manifest.h"

/* A tensor, and where it is. */
struct entry {
    const shoal_checkpoint *file;
    const struct record *record;
    const struct part *part;
};

struct shoal_checkpoint {
    int fd;
    char *path;
    uint64_t bytes;
    uint64_t data_offset;
    struct manifest manifest; /* records in the order of their names */
    shoal_checkpoint *base;   /* of a delta: the rest of the chain, open and of the right saves */
    shoal_checkpoint *shard;  /* of a foreign set: its other files */
    struct entry *entries;    /* of this file, or of the whole set, by name and part */
    size_t entry_count;
    bool foreign;     /* it has no checksums */
    uint32_t skipped; /* damaged checkpoints that were passed over for this one */
    char *damage;     /* what is wrong with the newest of those */
};

/* SHOAL_ERR_CORRUPT if the file ends first. */
int read_exactly(int fd, uint64_t offset, size_t size, void *data);

/* In this one file; NULL if it has none. If the record is a delta, `base` has one of its kind. */
const struct record *checkpoint_find(const shoal_checkpoint *checkpoint, const char *name);

/*
 * Reads a tensor and verifies it in one pass, so a damaged one is found only after it has landed.
 * With a NULL `data` it only verifies, and leaves the bytes in the page cache for a second pass.
 */
int checkpoint_read(const shoal_checkpoint *checkpoint, const struct file_tensor *tensor,
                    void *data);

/* Where a tensor goes, or NULL only to verify it. It is asked while the disk reads on. */
typedef void *tensor_placer(void *context, struct file_tensor *tensor);

/* The same for `count` of `manifest.tensors`, past the page cache if they are large. */
int checkpoint_read_run(const shoal_checkpoint *checkpoint, size_t first, size_t count,
                        tensor_placer *place, void *context);

/* Some bytes of a tensor that has been verified; they are not checked again. */
int checkpoint_copy(const shoal_checkpoint *checkpoint, const struct file_tensor *tensor,
                    uint64_t offset, size_t size, void *data);

/* Verifies every tensor of this one file. shoal_checkpoint_verify() does the chain. */
int checkpoint_verify(const shoal_checkpoint *checkpoint);

/*
 * Opens the highest step up to `step` for which `use` returns 0, passing over those that are
 * damaged: where opening or `use` gives SHOAL_ERR_CORRUPT. It notes them in `skipped` and `damage`.
 * If all are damaged, that is the error, with the newest one's message; never SHOAL_ERR_NOT_FOUND.
 */
int checkpoint_open_usable(const char *directory, uint64_t step,
                           int (*use)(shoal_checkpoint *checkpoint, void *context), void *context,
                           shoal_checkpoint **checkpoint);
