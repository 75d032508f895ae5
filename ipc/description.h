/* The figures that a kind gives of one of its objects, gathered until they are known to be good. */
#pragma once

#include <shoal/observe.h>

#include "shm/base/compiler.h"

/* Zeroed, it is empty. */
struct description {
    struct described *lines;
    size_t count, room;
    bool failed; /* for want of memory */
};

/* Names and kinds are literals. */
void figure_add(struct description *out, const char *name, shoal_figure_type type, uint64_t value);
PRINTF(3, 4) void figure_text(struct description *out, const char *name, const char *format, ...);

/* The figures that follow are of this part. `life` tells it from others that had its label. */
void figure_part(struct description *out, const char *kind, const void *label, size_t size,
                 uint64_t life);

static inline void figure_level(struct description *out, const char *name, uint64_t value)
{
    figure_add(out, name, SHOAL_FIGURE_LEVEL, value);
}

static inline void figure_total(struct description *out, const char *name, uint64_t value)
{
    figure_add(out, name, SHOAL_FIGURE_TOTAL, value);
}

static inline void figure_peer(struct description *out, const char *name, shoal_peer peer)
{
    if (peer)
        figure_add(out, name, SHOAL_FIGURE_PEER, peer);
}

/* Visits `object` with its figures, and then each of its parts. */
void description_deliver(struct description *description, shoal_object_info object,
                         void (*visit)(const shoal_object_info *object, void *context),
                         void *context);
