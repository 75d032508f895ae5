/*
 * Writes a manifest and its tensors as one checkpoint. It needs no domain, and any thread may do
 * it:
 *
 *     manifest_add_record(), record_add_part() ... manifest_list_tensors(), safetensors_lay_out()
 *     draft_open(), checkpoint_write(), draft_close()
 */
#pragma once

#include "ipc/checkpoint/file/directory.h"
#include "ipc/checkpoint/file/manifest.h"

/* What O_DIRECT asks of addresses, lengths and offsets. */
#define IMAGE_ALIGNMENT 4096

/* Counted in the data, which is taken in the order of the tensors' offsets. */
struct write_progress {
    uint64_t taken; /* below this offset the source is no longer needed, unless it is an image */
    uint64_t written;
    uint64_t total;
};

struct write_request {
    uint64_t step;
    /* With an id, this is a delta on that save. SHOAL_ERR_STALE unless checkpoint_can_extend(). */
    struct checkpoint_ref base;

    /*
     * Each tensor at its offset, which goes to the disk with no copy, and must not change
     * meanwhile. It is aligned to IMAGE_ALIGNMENT, and can be read up to the next multiple of that.
     */
    const void *image;
    /*
     * Without an image the data passes through 32 MiB of buffers, and what was copied is what is
     * hashed. It comes from a tensor's `info.data`, or where that is NULL from pull(), which is
     * asked for consecutive ranges. They end at whole elements, but not at whole rows.
     */
    int (*pull)(void *context, const struct file_tensor *tensor, uint64_t offset, size_t size,
                void *into);
    /* Optional, and called every few MiB. A negative status from either callback ends the save. */
    int (*progress)(void *context, struct write_progress progress);
    void *context;

    uint32_t keep;     /* how many checkpoints up to this step stay, with their bases; 0 is all */
    bool remove_later; /* higher steps are a future that was rolled back, and go */
    bool no_io_uring;
    bool no_direct_io;
};

struct write_result {
    struct checkpoint_ref saved; /* has an id once it is durable, even if retention then fails */
    uint32_t chain;              /* files that a restore reads: 1 for a full save */
    uint32_t later;              /* higher steps that remain, which SHOAL_NEWEST will prefer */
    uint64_t bytes;              /* of the file */
    bool io_uring;               /* false if it was refused or not wanted */
    bool direct_io;
};

/*
 * Returns once the checkpoint is durable and retention is done. The tensors are listed, and their
 * offsets are those of safetensors_lay_out() or any others that leave no hole.
 */
int checkpoint_write(struct draft *draft, struct manifest *manifest,
                     const struct write_request *request, struct write_result *result);

/*
 * Whether `step` can be a delta on `base`: that very save and its own bases are in the directory,
 * its step is lower, and the chain would have at most `max_chain` files (0 for SHOAL_MAX_CHAIN).
 * It reads only headers. The answer holds for as long as the caller has a draft open there.
 */
bool checkpoint_can_extend(const char *directory, struct checkpoint_ref base, uint64_t step,
                           uint32_t max_chain);
