/* Items as records on a ring of variable length. Each is as long as its tensor would be. */
#pragma once

#include "tests/soak/item.h"

bool item_push_bytes(shoal_ring *ring, uint64_t item);

/* Returns the status. A damaged item is received as 0. */
int item_pop_bytes(shoal_ring *ring, const char *where, uint64_t *item);
