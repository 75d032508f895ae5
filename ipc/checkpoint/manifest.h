/* What a checkpoint holds, apart from the data: a record of each object, made of tensors. */
#pragma once

#include <shoal/checkpoint.h>

#include "ipc/checkpoint/safetensors.h"

/* One tensor of an object. The part called "" has the object's own name as its key. */
struct part {
    char *name;
    struct file_tensor tensor;
    /* While saving, what keeps the data alive. The manifest releases the one and frees the other.
     */
    shoal_tensor hold;
    void *copy;
};

struct record {
    char *name;
    char *kind;
    struct part *parts;
    size_t part_count;
};

/* Zeroed, it is empty. It owns all that it points to. */
struct manifest {
    uint64_t step;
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

/* After the last record is added. */
int manifest_list_tensors(struct manifest *manifest);

/* NULL if the record has no such part. */
const struct file_tensor *record_find(const struct record *record, const char *part);

void manifest_free(struct manifest *manifest);
