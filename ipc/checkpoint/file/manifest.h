/* What a checkpoint holds, apart from the data: a record of each object, made of tensors. */
#pragma once

#include <shoal/checkpoint.h>

#include "ipc/checkpoint/file/safetensors.h"

/* One tensor of an object. The part called "" has the object's own name as its key. */
struct part {
    char *name;
    struct file_tensor tensor;
    /* While saving, these may keep the data alive. The manifest releases and frees them. */
    shoal_tensor hold;
    void *copy;
};

struct record {
    char *name;
    char *kind;
    bool delta; /* the parts are changes to the record of this name in the base */
    struct part *parts;
    size_t part_count;
};

/* One save. A step can be saved again, but an id is drawn afresh each time, and is never 0. */
struct checkpoint_ref {
    uint64_t step;
    uint64_t id;
};

/* Which save a file is, and which others it needs. */
struct lineage {
    struct checkpoint_ref self;
    uint64_t time;                                    /* nanoseconds since 1970 */
    struct checkpoint_ref bases[SHOAL_MAX_CHAIN - 1]; /* steps descend, down to a full save */
    size_t base_count;
};

/*
 * Zeroed, it is empty. It owns all that it points to. A delta too has a record of every object, so
 * an object that it lacks was deleted.
 */
struct manifest {
    struct lineage lineage; /* filled in by writing or reading the file */
    struct record *records;
    size_t record_count;
    shoal_metadata *metadata;
    size_t metadata_count;
    /* From manifest_list_tensors(); then put in the order of the file. */
    struct file_tensor **tensors;
    size_t tensor_count;
};

/* What these add is valid until the next of its sort is added. NULL if malloc fails. */
struct record *manifest_add_record(struct manifest *manifest, const char *name, const char *kind);
struct part *record_add_part(struct record *record, const char *name);
int manifest_add_metadata(struct manifest *manifest, const char *key, const char *value);

/* Takes back the record that was added last. */
void manifest_drop_record(struct manifest *manifest);

/* Puts the records in the order of their names, and refuses a name that comes twice. */
int manifest_sort_records(struct manifest *manifest);

/* After the last record is added. */
int manifest_list_tensors(struct manifest *manifest);

/* NULL if the record has no such part. */
const struct file_tensor *record_find(const struct record *record, const char *part);

void manifest_free(struct manifest *manifest);
