/* Dense variables, as a checkpoint needs them. */
#pragma once

#include <shoal/store.h>

#include "ipc/object.h"

extern const struct object_kind variable_kind;

bool variable_is_saved(const struct object *variable);

/*
 * Makes a hold of the caller's on the data, and a view that is valid as long as that is.
 * SHOAL_ERR_NOT_FOUND if the variable has been deleted.
 */
int variable_retain(const struct object *variable, shoal_tensor *data, shoal_tensor_info *view);

/* Options that ask for exactly the dtype and shape of `like`. */
shoal_variable_options variable_options_like(const shoal_tensor_info *like);

/* SHOAL_ERR_SHAPE or SHOAL_ERR_DTYPE unless they agree. `asker` is, say, "the caller". */
int variable_match(const struct object *variable, const shoal_variable_options *options,
                   const char *asker);
