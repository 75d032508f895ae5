#include "shm/base/options.h"

#include <string.h>

#define LARGEST_STRUCT 4096

static int stated_size(const void *sized, size_t first, size_t *size)
{
    memcpy(size, sized, sizeof(*size));
    if (!*size)
        *size = first;
    if (*size < sizeof(size_t) || *size > LARGEST_STRUCT)
        return fail(SHOAL_ERR_INVALID,
                    "a struct gives its size as %zu; zero it, then set `size` to its sizeof",
                    *size);
    return 0;
}

int options_copy(void *out, const void *in, struct sizes sizes)
{
    size_t given;
    int rc;

    memset(out, 0, sizes.now);
    if (!in)
        return 0;
    if ((rc = stated_size(in, sizes.first, &given)))
        return rc;
    for (size_t i = sizes.now; i < given; i++)
        if (((const uint8_t *)in)[i])
            return fail(SHOAL_ERR_VERSION,
                        "an option is set that Shoal %s does not have; use a newer library",
                        shoal_version());
    memcpy(out, in, min_u64(given, sizes.now));
    return 0;
}

int report_copy(void *out, const void *in, struct sizes sizes)
{
    size_t room;
    int rc;

    if (!out)
        return fail(SHOAL_ERR_INVALID, "the struct to fill in is NULL");
    if ((rc = stated_size(out, sizes.first, &room)))
        return rc;
    memset(out, 0, room);
    memcpy(out, in, min_u64(room, sizes.now));
    memcpy(out, &room, sizeof(room));
    return 0;
}

int options_check_modes(shoal_open_mode open, shoal_wait_mode wait)
{
    if ((unsigned)open > SHOAL_JOIN)
        return fail(SHOAL_ERR_INVALID, "%d is not a shoal_open_mode", (int)open);
    if ((unsigned)wait > SHOAL_WAIT_SLEEP)
        return fail(SHOAL_ERR_INVALID, "%d is not a shoal_wait_mode", (int)wait);
    return 0;
}
