/*
 * Checkpoints: a domain's variables and work queues at one step, as one .safetensors file.
 *
 * A save is committed by a rename. Whenever it fails or is killed, each checkpoint in the directory
 * is whole. Every byte of a file is under a checksum. docs/checkpoints.md has the format.
 */
#ifndef SHOAL_CHECKPOINT_H
#define SHOAL_CHECKPOINT_H

#include <shoal/domain.h>
#include <shoal/numa.h>

#define SHOAL_NEWEST UINT64_MAX       /* as a step to open or restore: the highest one there */
#define SHOAL_MAX_METADATA (1U << 20) /* bytes in all the keys and values of one checkpoint */

/* An open checkpoint file. It belongs to no domain, and a forked child may use it. */
typedef struct shoal_checkpoint shoal_checkpoint;

/* Any bytes but NUL. A key appears once. */
typedef struct shoal_metadata {
    const char *key;
    const char *value;
} shoal_metadata;

typedef struct shoal_save_options {
    size_t size;
    const shoal_metadata *metadata;
    size_t metadata_count;
    /* Afterwards keep this many checkpoints up to this step, and remove older ones; 0 keeps all. */
    uint32_t keep;
    bool no_io_uring;  /* do not even try it: for sandboxes that kill rather than refuse */
    bool no_direct_io; /* write through the page cache */
    /* How long to wait for another save into the same directory. The default is 10 minutes. */
    uint64_t timeout;
} shoal_save_options;

typedef struct shoal_save_result {
    size_t size;    /* set by the caller */
    uint64_t bytes; /* of the file */
    uint64_t objects;
    bool io_uring;  /* false if it was refused or not wanted, and pwrite() did the work */
    bool direct_io; /* false if O_DIRECT was refused or not wanted */
} shoal_save_result;

/*
 * Returns once the checkpoint is durable. One process calls it, and until then nobody may write to
 * a saved variable or acknowledge work: put a barrier on each side. Others may go on taking work;
 * what is unacknowledged is handed out again after a restore.
 *
 * The directory is created if need be. Saving a step again replaces it atomically. `result` may be
 * NULL.
 */
SHOAL_API int shoal_checkpoint_save(shoal_domain *domain, const char *directory, uint64_t step,
                                    const shoal_save_options *options, shoal_save_result *result);

typedef struct shoal_restore_options {
    size_t size;
    shoal_placement placement; /* of the variables that have to be created */
    /* A work queue with another list, seed or slicing starts afresh, instead of being an error. */
    bool restart_changed_queues;
} shoal_restore_options;

/*
 * Verifies the whole checkpoint and that it fits the domain, and only then changes anything. It
 * writes in place, so views stay valid, creates the objects that are missing, voids all leases on
 * the saved queues, and leaves other objects alone. One process calls it, while nobody uses the
 * variables. If it is killed, they are partly restored until someone repeats it.
 *
 * SHOAL_ERR_NOT_FOUND if there is no such checkpoint or directory. Unless `restored` is NULL, it
 * gets the open checkpoint, for its step and metadata.
 */
SHOAL_API int shoal_checkpoint_restore(shoal_domain *domain, const char *directory, uint64_t step,
                                       const shoal_restore_options *options,
                                       shoal_checkpoint **restored);

/* Reads and verifies the header alone. It stays readable if the file is replaced or removed. */
SHOAL_API int shoal_checkpoint_open(const char *directory, uint64_t step,
                                    shoal_checkpoint **checkpoint);
SHOAL_API void shoal_checkpoint_close(shoal_checkpoint *checkpoint);

/* The pointers are valid until the checkpoint is closed. */
typedef struct shoal_checkpoint_info {
    size_t size; /* set by the caller */
    uint64_t step;
    const char *path;
    uint64_t bytes;
    uint64_t objects;
    const shoal_metadata *metadata; /* in the order in which they were saved */
    size_t metadata_count;
} shoal_checkpoint_info;

SHOAL_API int shoal_checkpoint_describe(shoal_checkpoint *checkpoint, shoal_checkpoint_info *info);

/* The value that was saved under `key`, or NULL. */
SHOAL_API const char *shoal_checkpoint_metadata(shoal_checkpoint *checkpoint, const char *key);

/* Reads all the data. SHOAL_ERR_CORRUPT names the file and the first tensor that is damaged. */
SHOAL_API int shoal_checkpoint_verify(shoal_checkpoint *checkpoint);

#endif
