/*
 * Dense variables, as a checkpoint needs them. A variable is made of planes: 0 is its data, and the
 * others are its optimizer's slots. Each reads as one tensor in row-major order, whatever the
 * shards. Nothing here passes the gate.
 */
#pragma once

#include <shoal/store.h>

#include "ipc/object.h"
#include "ipc/store/optimizer.h"

extern const struct object_kind variable_kind;

bool variable_is_saved(const struct object *variable);

/* A handle on a pinned variable, to be closed. SHOAL_ERR_NOT_FOUND if it has been deleted. */
int variable_adopt(const struct object *object, shoal_variable **variable);

/* `first` and `count` are in elements, and within the plane. */
void variable_copy_out(const shoal_variable *variable, uint32_t plane, uint64_t first,
                       uint64_t count, void *to);
void variable_copy_in(const shoal_variable *variable, uint32_t plane, uint64_t first,
                      uint64_t count, const void *from);

/* For a variable that has an optimizer. */
int variable_set_progress(const shoal_variable *variable, double learning_rate, uint64_t updates);

struct variable_loader {
    /* Must fill the data in. The slots that were not given have their initial values. */
    int (*load)(shoal_variable *variable, void *context);
    void *context;
    /* For the data and each slot, 0 or a tensor that it shares, if that has its dtype and shape. */
    hold_ref given[1 + OPTIMIZER_MAX_SLOTS];
};

/* Creates a variable that nobody sees until `load` has returned, or gives SHOAL_ERR_EXISTS. */
int variable_create(shoal_domain *domain, const char *name, const shoal_variable_options *options,
                    const struct variable_loader *loader);

/* Options that ask for exactly the dtype and shape of `like`. */
shoal_variable_options variable_options_like(const shoal_tensor_info *like);

/* What a joiner with these options would be told. `asker` is, say, "the caller". */
int variable_match(const struct object *variable, const shoal_variable_options *options,
                   const char *asker);
