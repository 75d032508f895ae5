#pragma once

#include "shm/base/compiler.h"

/* XXH3. */
uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);

/* A bijection in which every input bit affects every output bit. Stored data depends on it. */
static inline uint64_t hash_mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

static inline uint64_t hash_combine(uint64_t hash, uint64_t word)
{
    return hash_mix(hash + UINT64_C(0x9e3779b97f4a7c15)) ^ word;
}

/* For names and seeds that must differ between runs. */
int random_u64(uint64_t *value);
