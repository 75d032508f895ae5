/* What a checkpoint needs from each kind of object that it holds. */
#pragma once

#include "ipc/checkpoint/file/reader.h"
#include "ipc/object.h"

/* From save() and check(): checkpoints leave this object alone. */
#define LEFT_OUT 1

/* One record of a file, on its way into a domain. */
struct source {
    const shoal_checkpoint *checkpoint;
    const struct record *record;
    const shoal_restore_options *options;
};

struct saved_kind {
    const char *name; /* in the file */
    const struct object_kind *kind;
    /* Adds the object's parts to its record. They must stay valid after the object is unpinned. */
    int (*save)(const struct object *object, struct record *record);
    /* Whether the record makes sense, and fits `object` unless that is NULL. Changes nothing. */
    int (*check)(const struct source *source, const struct object *object);
    /* Makes the object, contents and all, or nothing. SHOAL_ERR_EXISTS if another was first. */
    int (*create)(const struct source *source, shoal_domain *domain);
    int (*overwrite)(const struct source *source, const struct object *object);
};

extern const struct saved_kind saved_variable;
extern const struct saved_kind saved_workqueue;

/* Ends with NULL. */
extern const struct saved_kind *const saved_kinds[];
