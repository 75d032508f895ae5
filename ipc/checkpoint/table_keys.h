/* Puts the keys of a table's records, which have been checked, into a table. */
#pragma once

#include "ipc/checkpoint/kinds.h"

/* `values` has a bit for each of the table's values that the records have too. */
int table_load_keys(const struct source *whole, const struct object *table, uint32_t values);
