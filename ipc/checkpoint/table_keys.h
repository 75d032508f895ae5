/* Puts the keys of a table's records, which have been checked, into a table. */
#pragma once

#include "ipc/checkpoint/kinds.h"

struct key_loading {
    uint32_t values; /* a bit for each of the table's that the records have too */
    bool steps;      /* without them, every key counts as used just now */
};

int table_load_keys(const struct source *whole, const struct object *table,
                    struct key_loading what);
