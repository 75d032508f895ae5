/*
 * Reading checkpoints, and other programs' safetensors files, with no domain. save.h writes them.
 *
 * A checkpoint is one .safetensors file, every byte of which is under a checksum. A delta also
 * needs its bases, in the same directory. Readers take no lock, and a save never waits for one.
 * docs/checkpoints.md has the format.
 */
#ifndef SHOAL_CHECKPOINT_H
#define SHOAL_CHECKPOINT_H

#include <shoal/step.h>
#include <shoal/tensor.h>

#define SHOAL_NEWEST UINT64_MAX       /* as a step to open or restore: the highest one there */
#define SHOAL_MAX_METADATA (1U << 20) /* bytes in all the keys and values of one checkpoint */
#define SHOAL_MAX_CHAIN 32 /* files that one checkpoint may need: a full save, and deltas on it */

/* An open checkpoint. It belongs to no domain, and a forked child may use it. */
typedef struct shoal_checkpoint shoal_checkpoint;

/* Any bytes but NUL. A key appears once. */
typedef struct shoal_metadata {
    const char *key;
    const char *value;
} shoal_metadata;

/*
 * The steps in a directory, highest first, whole or not. `*count` is how many there are, even if
 * that is more than `room`.
 */
SHOAL_API int shoal_checkpoint_list(const char *directory, size_t room, uint64_t *steps,
                                    size_t *count);

/*
 * Reads and verifies the header alone, and those of a delta's bases. It stays readable if the files
 * are replaced or removed. SHOAL_ERR_NOT_FOUND if there is no such checkpoint or directory.
 */
SHOAL_API int shoal_checkpoint_open(const char *directory, uint64_t step,
                                    shoal_checkpoint **checkpoint);

/*
 * Opens the highest step up to `step` of which every byte verifies. Its description tells of those
 * that were passed over. SHOAL_ERR_CORRUPT if all are damaged.
 */
SHOAL_API int shoal_checkpoint_open_whole(const char *directory, uint64_t step,
                                          shoal_checkpoint **checkpoint);

/*
 * Opens a .safetensors file, whoever wrote it, or the .json index of a sharded set, or a folder
 * with just one of either. A foreign file's tensors are variables, and have no checksums.
 */
SHOAL_API int shoal_checkpoint_open_file(const char *path, shoal_checkpoint **checkpoint);

SHOAL_API void shoal_checkpoint_close(shoal_checkpoint *checkpoint);

/* The pointers are valid until the checkpoint is closed. */
typedef struct shoal_checkpoint_info {
    size_t size; /* set by the caller */
    uint64_t step;
    const char *path;
    uint64_t bytes; /* of the file or the shards, without the bases */
    uint64_t objects;
    const shoal_metadata *metadata; /* in the order in which they were saved */
    size_t metadata_count;
    uint64_t tensors;
    uint64_t id;            /* differs between two saves of one step */
    uint64_t time;          /* of the save, in nanoseconds since 1970 */
    shoal_checkpoint *base; /* of a delta, or NULL; it is closed with this one */
    bool foreign;           /* Shoal did not write it, so it has no step, id or time */
    uint32_t skipped;       /* newer checkpoints that were passed over as damaged */
    const char *damage;     /* what is wrong with the newest of those, or NULL */
} shoal_checkpoint_info;

SHOAL_API int shoal_checkpoint_describe(shoal_checkpoint *checkpoint, shoal_checkpoint_info *info);

/* The value that was saved under `key`, or NULL. */
SHOAL_API const char *shoal_checkpoint_metadata(shoal_checkpoint *checkpoint, const char *key);

/*
 * Reads all the data, that of the bases too. SHOAL_ERR_CORRUPT names the file and the first tensor
 * that is damaged.
 */
SHOAL_API int shoal_checkpoint_verify(shoal_checkpoint *checkpoint);

/* One tensor. The pointers are valid until the checkpoint is closed. */
typedef struct shoal_checkpoint_entry {
    size_t size;      /* set by the caller */
    const char *name; /* of the object that it belongs to */
    const char *part; /* of that object; "" for a variable's value */
    const char *kind; /* of that object, such as "variable" */
    const char *key;  /* under which other readers of safetensors find it */
    bool delta;       /* it holds only the changes since the base */
    shoal_dtype dtype;
    int ndim;
    int64_t shape[SHOAL_MAX_DIMS];
    uint64_t bytes;
} shoal_checkpoint_entry;

/* The tensors, from 0, in the order of their names and parts. */
SHOAL_API int shoal_checkpoint_entry_at(shoal_checkpoint *checkpoint, uint64_t index,
                                        shoal_checkpoint_entry *entry);

/* A NULL `part` is "". SHOAL_ERR_NOT_FOUND if there is no such tensor. */
SHOAL_API int shoal_checkpoint_lookup(shoal_checkpoint *checkpoint, const char *name,
                                      const char *part, shoal_checkpoint_entry *entry);

/*
 * Reads one tensor, of exactly `bytes`, into any memory and verifies it. After a failure that
 * memory may have been written to.
 */
SHOAL_API int shoal_checkpoint_read(shoal_checkpoint *checkpoint, const char *name,
                                    const char *part, size_t bytes, void *data);

typedef struct shoal_import_options {
    size_t size;
    const char *prefix;        /* put before each tensor's name */
    shoal_placement placement; /* of the variables that have to be created */
    bool not_saved;            /* checkpoints leave those out: for weights that stay frozen */
} shoal_import_options;

/*
 * Gives the domain a variable for each that the checkpoint has: this is how foreign weights get
 * into the store. One that exists is written in place, whatever its shards, and must have the same
 * dtype and shape. Nothing changes unless all fit and the checksums, if there are any, match.
 */
SHOAL_API int shoal_checkpoint_import(shoal_domain *domain, shoal_checkpoint *checkpoint,
                                      const shoal_import_options *options);

#endif
