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

/* The same for `count` of `manifest.tensors`, each to its offset in `image`; faster than one by
 * one. */
int checkpoint_read_image(const shoal_checkpoint *checkpoint, size_t first, size_t count,
                          void *image);

/* Gets consecutive bytes of a tensor, whose checksum is compared only after the last. */
typedef int read_consumer(void *context, const struct file_tensor *tensor, uint64_t offset,
                          size_t size, const void *bytes);

/* The same, for a consumer that puts the bytes wherever it likes. NULL only verifies. */
int checkpoint_scan(const shoal_checkpoint *checkpoint, size_t first, size_t count,
                    read_consumer *consume, void *context);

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
