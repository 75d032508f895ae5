#pragma once

#include "shm/base/compiler.h"

/* A whole that is smaller than this is better left in the cache. */
#define COPY_FITS_CACHE (2 * MiB)

/*
 * memcpy() for a part of something far larger than the cache, which memcpy() would take for a small
 * copy. The stores are ordered before whatever the caller stores next.
 */
void *copy_past_cache(void *to, const void *from, size_t size);
