/* Structs of numbers of which each kind uses a few: initializers and optimizers. */
#pragma once

#include "shm/base/error.h"

#define KIND_BIT(kind) (1U << (kind))

struct field {
    const char *name;
    uint32_t kinds; /* that use it */
    double value;
    double least, most; /* allowed */
};

/*
 * A field that is set for a kind that ignores it is a mistake, as is one out of range. `what` is
 * the kind's name.
 */
int fields_check(const char *what, uint32_t kind, const struct field *fields, size_t count);

/* Room that a later release may use. */
int reserved_check(const char *what, const uint64_t *reserved, size_t count);
