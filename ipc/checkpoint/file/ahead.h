/* Reads a range of a file ahead of its user, past the page cache, into a few private buffers. */
#pragma once

#include <liburing.h>

#include "shm/base/compiler.h"

/*
 * More than a processor's cache holds. A buffer that is still cached when its turn comes again must
 * be taken back line by line, which halved the speed of a virtual disk.
 */
#define AHEAD_DEPTH 12
#define AHEAD_CHUNK (4 * MiB)
/* For less, setting up costs more than it saves. */
#define AHEAD_MIN_BYTES (16 * MiB)

struct ahead {
    int fd;
    struct io_uring ring;
    uint8_t *memory;
    uint64_t start, end; /* chunks are counted from `start` */
    uint64_t submitted;
    bool broken;
    bool in_flight[AHEAD_DEPTH];
    int32_t results[AHEAD_DEPTH];
};

/* False, with nothing to close, where plain reads are better or all that is allowed. */
bool ahead_open(struct ahead *ahead, int fd, uint64_t start, uint64_t end);

/*
 * The bytes at `offset`, which only rises, until the next call. `*size` may be made smaller. NULL
 * if they did not arrive: a plain read will then tell why.
 */
const uint8_t *ahead_get(struct ahead *ahead, uint64_t offset, size_t *size);

void ahead_close(struct ahead *ahead);
