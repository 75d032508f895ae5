/* A permutation that is computed place by place. Checkpoints depend on every detail of it. */
#include <shoal/workqueue.h>

#include "shm/base/hash.h"

/* A Feistel network is far from uniform on a few bits, so up to here cards are really dealt. */
#define FEW 32
#define ROUNDS 10

static uint64_t draw(uint64_t key, uint64_t round, uint64_t input)
{
    return hash_mix(key + (round << 32 | input) * UINT64_C(0x9e3779b97f4a7c15));
}

static uint64_t deal(uint64_t key, uint64_t count, uint64_t position)
{
    uint8_t deck[FEW];
    uint8_t card = 0;

    for (uint8_t i = 0; i < FEW; i++)
        deck[i] = i;
    for (uint64_t i = 0; i <= position; i++) {
        uint64_t other = i + draw(key, i, 0) % (count - i);

        card = deck[other];
        deck[other] = deck[i];
    }
    return card;
}

/* A bijection on numbers of `bits` bits: each round changes one half by a hash of the other. */
static uint64_t encipher(uint64_t key, unsigned bits, uint64_t number)
{
    unsigned low_bits = bits / 2;
    uint64_t low_mask = (UINT64_C(1) << low_bits) - 1;
    uint64_t high_mask = (UINT64_C(1) << (bits - low_bits)) - 1;
    uint64_t low = number & low_mask, high = number >> low_bits;

    for (uint64_t round = 0; round < ROUNDS; round += 2) {
        low = (low + draw(key, round, high)) & low_mask;
        high = (high + draw(key, round + 1, low)) & high_mask;
    }
    return high << low_bits | low;
}

uint64_t shoal_workqueue_shuffle(uint64_t seed, uint64_t epoch, uint64_t count, uint64_t position)
{
    uint64_t key = hash_mix(hash_combine(seed, epoch));

    if (position >= count)
        return position;
    if (count <= FEW)
        return deal(key, count, position);
    /* Going on round a cycle until it is back in range keeps it a bijection; under two steps, on
     * average. */
    do
        position = encipher(key, 64 - (unsigned)__builtin_clzll(count - 1), position);
    while (position >= count);
    return position;
}
