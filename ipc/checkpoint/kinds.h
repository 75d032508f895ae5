/*
 * What a checkpoint needs from each kind of object that it holds.
 *
 * An object is saved as a record of tensors, its parts. Under the cut, plan() lists them, and says
 * for each where its bytes come from: a copy made now, ranges of the domain's memory, or fill().
 * From then until the last byte has been taken, nobody gets past gate_enter() for the object.
 */
#pragma once

#include <shoal/save.h>

#include "ipc/object.h"

/* From plan() and check(): checkpoints leave this object alone. */
#define LEFT_OUT 1

struct outline;
struct record;

/* One object, on its way into a checkpoint. */
struct plan {
    /* Rises with each of the domain's saves, from 1. */
    uint64_t serial;
    /*
     * 0, or the serial of the last save that became durable. The kind may then hold only what has
     * changed since that save's cut, and sets `delta` if so. It must not if the object was not in
     * that save. No restore has run since.
     */
    uint64_t since;
    bool evict;
    bool delta;
    struct outline *outline;
};

/*
 * Parts are numbered from 0 in the order of these calls. The one called "" has the object's own
 * name in the file. Only the dtype, ndim and shape of `like` count, and its data where that is
 * said.
 */

/* A small part, copied from `like->data` now. */
int plan_copy(struct plan *plan, const char *part, const shoal_tensor_info *like);

/* A part that fill() makes, in rows: the slices of its first dimension. */
int plan_rows(struct plan *plan, const char *part, const shoal_tensor_info *like);

/* The same, but fill() is asked for single elements as its rows. */
int plan_elements(struct plan *plan, const char *part, const shoal_tensor_info *like);

/*
 * A part that lies in the domain: the ranges that follow, end to end. They are in the object's
 * body, or in tensors that plan_hold() has been given.
 */
int plan_shared(struct plan *plan, const char *part, const shoal_tensor_info *like);
int plan_range(struct plan *plan, const void *data, uint64_t bytes);

/* Releases the tensor when the save has done with it, or at once if it fails. */
int plan_hold(struct plan *plan, shoal_tensor tensor);

/*
 * Zeroed room for what fill() needs to know, such as which rows were chosen; once for each object.
 * Other processes get a copy, so it holds no pointers. NULL if malloc fails.
 */
void *plan_notes(struct plan *plan, size_t bytes);

/* One record of a checkpoint, on its way into a domain, from a file or from the snapshot. */
struct source {
    const char *name;
    const shoal_restore_options *options;
    /* The kind is given a whole record. These are the deltas to apply after it, in order. */
    const struct source *next;
    const shoal_checkpoint *checkpoint;
    const struct record *record;
    hold_ref *tensors; /* see source_tensor() */
};

/* A part's dtype, shape and size, or NULL if there is no such part. Do not use `data`. */
const shoal_tensor_info *source_find(const struct source *source, const char *part);

/* The name of the part with this number, or NULL after the last. */
const char *source_part(const struct source *source, size_t number);

/* Copies bytes of a part, which have been verified. SHOAL_ERR_CORRUPT if it has no such bytes. */
int source_read(const struct source *source, const char *part, uint64_t offset, uint64_t bytes,
                void *to);

/* SHOAL_ERR_VERSION: a newer Shoal has saved a kind of optimizer, say, that is unknown here. */
COLD int source_refuse_unknown(const struct source *source, const char *what);

/* The tensor that a part has been read into, or 0. source_read() of it to there copies nothing. */
hold_ref source_tensor(const struct source *source, const char *part);

/* All of these but fill() run in one thread, which gate_enter() lets through. */
struct saved_kind {
    const char *name; /* in the file */
    const struct object_kind *kind;
    bool has_views; /* it can be written without passing the gate */
    bool has_deltas;

    /* About how many bytes plan() would list, and rather fewer. There is no cut. */
    uint64_t (*estimate)(const struct object *object);
    /* The object has its name, and is pinned until the save ends, but may be deleted meanwhile. */
    int (*plan)(const struct object *object, struct plan *plan);
    /*
     * Writes rows [first, first + count) of a part to `to`, which is aligned to an element. Any
     * peer may be asked for any rows, in any order and more than once, and may be killed meanwhile:
     * it only reads shared state. The object is pinned, and has no name. NULL without plan_rows().
     */
    void (*fill)(const struct object *object, const void *notes, uint32_t part, uint64_t first,
                 uint64_t count, void *to);

    /*
     * Whether create() could keep this part as it is, which is then read into a tensor of its own
     * and not copied again. Nothing has been verified yet. May be NULL.
     */
    bool (*keeps)(const struct source *source, const char *part);
    /* Whether the records make sense, and fit `object` unless that is NULL. Changes nothing. */
    int (*check)(const struct source *source, const struct object *object);
    /* Makes the object, contents and all, or nothing. SHOAL_ERR_EXISTS if another was first. */
    int (*create)(const struct source *source, shoal_domain *domain);
    /* Replaces the contents, or adds to them if options->merge. After a kill it is repeated. */
    int (*overwrite)(const struct source *source, const struct object *object);
};

extern const struct saved_kind saved_variable;
extern const struct saved_kind saved_table;
extern const struct saved_kind saved_workqueue;

/* Ends with NULL. */
extern const struct saved_kind *const saved_kinds[];
