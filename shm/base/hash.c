#include "shm/base/hash.h"

#include <errno.h>
#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "shm/base/error.h"

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

int random_u64(uint64_t *value)
{
    return getentropy(value, sizeof(*value)) ? fail_errno(errno, "getentropy") : 0;
}
