/* Structs that start with their size, and so can grow from one release to the next. */
#pragma once

#include "shm/base/error.h"
#include "shm/base/first_sizes.h"

struct sizes {
    uint32_t now, first;
};

/* Initialises a struct sizes for a public struct, or its type. */
#define SIZES(of)                  \
    {                              \
        sizeof(of), FIRST_SIZE(of) \
    }

int options_copy(void *out, const void *in, struct sizes sizes);
int report_copy(void *out, const void *in, struct sizes sizes);

/* Fills `*out` from the caller's options, which may be NULL, shorter or longer. */
#define options_read(out, in) options_copy(out, 1 ? (in) : (out), (struct sizes)SIZES(*(out)))

/* Writes as much of `*in` as the caller's struct has room for. */
#define report_write(out, in) report_copy(out, 1 ? (in) : (out), (struct sizes)SIZES(*(in)))

/* Checks the enums that the options of every object have. */
int options_check_modes(shoal_open_mode open, shoal_wait_mode wait);
