/*
 * Shows that the harness can fail. This is the usual multi-producer ring: a producer reserves a
 * position, writes, and publishes once those before it have. One that dies or stops between the
 * two leaves all the others waiting.
 */
#include "tests/crash/crash.h"

#define CELLS 8
#define LONG_ENOUGH 1000

struct naive_ring {
    _Atomic uint64_t reserved;
    _Atomic uint64_t published;
    uint64_t cells[CELLS];
};

static NOINLINE bool naive_push(struct naive_ring *ring, uint64_t value)
{
    uint64_t position = atomic_fetch_add(&ring->reserved, 1);

    ring->cells[position % CELLS] = value;
    for (int spins = 0; atomic_load(&ring->published) != position; spins++)
        if (spins == LONG_ENOUGH)
            return false;
    atomic_store(&ring->published, position + 1);
    return true;
}

static void push(struct trial *trial)
{
    if (!naive_push(trial->notes, 1 + trial->role))
        fail_msg("the ring is wedged\n");
}

static int push_again(struct trial *trial)
{
    push(trial);
    return 0;
}

CRASH_CASES
{
    crash_add(
        &(struct crash_case){
            .victim.operate = push, .meanwhile = push, .verdict = push_again, .broken = true},
        "wedge/reserve-then-publish");
}
