/* What a save is to hold, and where each byte of it comes from. It is private to the saver. */
#pragma once

#include "ipc/checkpoint/file/manifest.h"
#include "ipc/checkpoint/kinds.h"

/* The kind of record that holds one of the caller's own tensors. */
#define USER_TENSOR "tensor"

/* An object that is in the save. */
struct subject {
    struct subject *next;
    struct object object;
    uint32_t kind; /* its place in saved_kinds */
    uint32_t part_count;
    void *notes;
    size_t note_bytes;
};

struct range {
    const uint8_t *data;
    uint64_t bytes;
};

enum origin_sort {
    FROM_PRIVATE, /* the tensor's info.data, which other peers cannot see */
    FROM_RANGES,
    FROM_ROWS,
    FROM_SNAPSHOT, /* it is there already, at the tensor's offset */
};

/* Each tensor's `source`. */
struct origin {
    struct origin *next;
    enum origin_sort sort;
    struct subject *subject; /* NULL for one of the caller's tensors */
    uint32_t part;
    uint64_t row_bytes;
    bool borrowed; /* FROM_PRIVATE, and not a copy */
    struct range *ranges;
    size_t range_count;
};

/* Zeroed, it is empty. */
struct outline {
    struct manifest manifest;
    struct subject *subjects; /* the newest first, as are the origins */
    struct origin *origins;
    struct record *record; /* that is being planned */
    shoal_tensor *holds;
    size_t hold_count;
    uint64_t object_count;
    uint64_t front; /* the bytes that are FROM_SNAPSHOT, which come first */
    uint64_t bytes;
    bool has_delta;
};

/* Adds one of the caller's tensors. For FROM_SNAPSHOT its size is a multiple of 8. */
int outline_add_tensor(struct outline *outline, const shoal_named_tensor *tensor,
                       enum origin_sort sort, bool borrowed);

/* Under the cut: plans each object in the scope with a copy of `plan`, and lays the data out. */
int outline_add_objects(struct outline *outline, shoal_domain *domain, const char *scope,
                        struct plan plan);

/* Lets go of the tensors that plan_hold() was given. */
void outline_drop_holds(struct outline *outline);
void outline_free(struct outline *outline);
