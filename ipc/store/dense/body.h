/*
 * A dense variable is one named object, however many shards it has.
 *
 * Layout: the body describes the variable, and publishes one hold on each of its pieces. A piece is
 * a tensor: one shard of one plane, which is the data or a slot of the optimizer.
 *
 * Invariants: the description and the pieces' holds never change once the object is published, and
 * those holds can be taken until it is deleted. Every handle has holds of its own, so its views
 * outlast deletion.
 *
 * Creation allocates and initialises every piece, offers their holds, stores them in the body, and
 * commits at object_publish(). If the creator dies before that, its holds end with it and the name
 * is free again; if it dies after, recovery finds the holds through each_hold() and keeps them.
 *
 * Updates are written in place and have no commit point. One that dies leaves some elements
 * changed, and perhaps `turn` held, which the next writer inherits. versions.c has the rest.
 */
#pragma once

#include "ipc/step/gate.h"
#include "ipc/store/dense/layout.h"
#include "ipc/store/optimizer.h"
#include "ipc/store/variable.h"

#define MAX_PLANES (1 + OPTIMIZER_MAX_SLOTS)

/* Readers are ordered after the creator by the directory entry, which is published last. */
struct variable_body {
    struct layout layout;
    uint8_t saved, trainable, same_node;
    struct optimizer_state optimizer;
    struct lock turn; /* for atomic updates, and for publishing */
    alignas(LINE_PAIR) _Atomic uint64_t version;
    _Atomic hold_ref versions[2];
    struct event published;
    _Atomic hold_ref pieces[]; /* plane by plane, then zeros */
};

struct piece {
    hold_ref hold;
    char *data;
};

struct plane {
    struct layout layout;
    struct piece *pieces; /* one for each shard */
};

struct shoal_variable {
    struct object object;
    uint64_t timeout;
    bool is_part; /* the handle shows one shard or one slot, as its only plane */
    uint32_t plane_count;
    struct plane planes[MAX_PLANES];
    _Atomic(struct distinct *) room; /* for summing repeated rows */
};

static inline struct variable_body *body_of(const shoal_variable *variable)
{
    return variable->object.body;
}

HOT_INLINE void *run_data(const struct plane *plane, struct run run)
{
    return plane->pieces[run.shard].data + run.offset * plane->layout.size;
}

/* The layout of each plane. Returns how many there are. */
uint32_t plane_layouts(const struct layout *data, const shoal_optimizer *optimizer,
                       struct layout layouts[MAX_PLANES]);

/* Gives the handle one more plane, whose pieces are yet to be held. */
int handle_add_plane(shoal_variable *variable, const struct layout *layout);

/* Holds every piece, or one shard's data. SHOAL_ERR_NOT_FOUND if the variable has been deleted. */
int handle_hold_all(shoal_variable *variable);
int handle_hold_shard(shoal_variable *variable, uint32_t shard);

/* Releases the pieces and closes the object, so that the handle can attach again. */
void handle_let_go(shoal_variable *variable);

/* For a hold of the body's that cannot be retained. */
COLD int refuse_lost_data(const struct object *object);

/* The first step of calls that need the variable itself, and not one of its shards or slots. */
int enter_whole(const shoal_variable *variable, const char *call);

/* What a writer holds: a pass for the gate, and the turn if it asked or the optimizer is atomic. */
struct writing {
    struct gate_pass pass;
    struct lock *turn;
};

int writing_begin(const shoal_variable *variable, bool alone, struct writing *writing);
void writing_end(const struct writing *writing);

/* SHOAL_ERR_INVALID unless each id is a row and the pointers will do. */
int rows_check(const shoal_variable *variable, const int64_t *ids, size_t count, const void *rows);

/* For the holder of the turn. */
void versions_drop_spare(const struct object *object);
int versions_recover(const struct object *object, shoal_peer dead);

/* Makes a claimed object into the variable. `options` have been through their scope. */
int variable_build(shoal_variable *variable, const shoal_variable_options *options,
                   const struct variable_loader *loader);
