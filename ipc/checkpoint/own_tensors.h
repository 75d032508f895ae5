/* The tensors that the caller of a save brings, from any memory. */
#pragma once

#include "ipc/checkpoint/saver.h"

/* Adds a hash of their names to `*terms`, on which callers that join a save must agree. */
int own_tensors_check(const shoal_save_options *options, uint64_t *terms);

/* With the turn: puts them in an empty outline, and copies them unless the save is in place. */
int own_tensors_add(struct saver *saver);
