#include "shm/base/options.h"

#include <string.h>

#define LARGEST_STRUCT 4096

/*
 * A size of 0 stands for the struct as it was first released, which is how each is today. Whoever
 * appends a field to a released struct must have this return the old size for it.
 */
static int stated_size(const void *sized, size_t ours, size_t *size)
{
    memcpy(size, sized, sizeof(*size));
    if (!*size)
        *size = ours;
    if (*size < sizeof(size_t) || *size > LARGEST_STRUCT)
        return fail(SHOAL_ERR_INVALID,
                    "a struct gives its size as %zu; zero it, then set `size` to its sizeof",
                    *size);
    return 0;
}

int options_copy(void *out, const void *in, size_t size)
{
    size_t given;
    int rc;

    memset(out, 0, size);
    if (!in)
        return 0;
    if ((rc = stated_size(in, size, &given)))
        return rc;
    for (size_t i = size; i < given; i++)
        if (((const uint8_t *)in)[i])
            return fail(SHOAL_ERR_VERSION,
                        "an option is set that Shoal %s does not have; use a newer library",
                        shoal_version());
    memcpy(out, in, min_u64(given, size));
    return 0;
}

int report_copy(void *out, const void *in, size_t size)
{
    size_t room;
    int rc;

    if (!out)
        return fail(SHOAL_ERR_INVALID, "the struct to fill in is NULL");
    if ((rc = stated_size(out, size, &room)))
        return rc;
    memset(out, 0, room);
    memcpy(out, in, min_u64(room, size));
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
