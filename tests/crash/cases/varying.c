/* Records that vary in length, on SPSC and MPMC rings. Every other one spills. */
#include <string.h>

#include "tests/crash/queue.h"

static void *open_ring(struct trial *trial)
{
    bool spsc = queue_kind_of(trial)->one_at_each_end;
    shoal_ring *ring;

    /* A spill from a warm cache takes no lock, and lands where the squatters will. */
    squatters_warm(trial);
    assert_ok(shoal_ring_open(trial->domain, QUEUE_NAME,
                              SHOAL_OPTIONS(ring, .kind = spsc ? SHOAL_RING_SPSC : SHOAL_RING_MPMC,
                                            .capacity = QUEUE_CAPACITY, .record_size = QUEUE_WIDE,
                                            .writers = 3, .variable_length = true),
                              &ring));
    return ring;
}

static void close_ring(void *ring)
{
    shoal_ring_close(ring);
}

/* A long record has the item at both of its ends. */
static int push(void *ring, const struct cargo *cargo, bool spill)
{
    static uint8_t record[SMALL];

    memcpy(record, cargo->records, QUEUE_WIDE);
    memcpy(record + SMALL - QUEUE_WIDE, cargo->records, QUEUE_WIDE);
    return shoal_ring_push_bytes(ring, record, spill ? SMALL : QUEUE_WIDE, 0);
}

static int push_spilling_odd(void *ring, struct cargo *cargo)
{
    return push(ring, cargo, cargo->records[0] % 2);
}

static int push_spilling_even(void *ring, struct cargo *cargo)
{
    return push(ring, cargo, cargo->records[0] % 2 == 0);
}

static int pop(void *ring, struct cargo *cargo)
{
    uint8_t record[SMALL];
    size_t size;
    int rc = shoal_ring_pop_bytes(ring, SMALL, 0, record, &size);

    if (rc)
        return rc;
    assert_that(size == SMALL || size == QUEUE_WIDE);
    assert_that(!memcmp(record, record + size - QUEUE_WIDE, QUEUE_WIDE));
    memcpy(cargo->records, record, QUEUE_WIDE);
    return 0;
}

static const struct queue_scene any_ring[] = {
    {"push-wrapping", .victim.way = QUEUE_PUSH, .passed = 5, .queued = 1, .work = NUDGE},
    {"push-nearly-full", .victim.way = QUEUE_PUSH, .queued = 3},
    {"pop-last", .victim.way = QUEUE_POP, .queued = 1},
    {"pop-full", .victim.way = QUEUE_POP, .passed = 3, .queued = 4, .work = LAP_AND_DRAIN},
    {"push-beside-paused-pop", .victim.way = QUEUE_PUSH, .queued = 3, .company = COMPANY_PAUSED,
     .companion.way = QUEUE_POP},
};

static const struct queue_scene mpmc_only[] = {
    {"pop-beside-paused-pop", .victim.way = QUEUE_POP, .queued = 2, .company = COMPANY_PAUSED,
     .companion.way = QUEUE_POP},
};

#define RING(push, spsc)                                                                       \
    {                                                                                          \
        open_ring, close_ring, push, pop, .record_size = QUEUE_WIDE, .one_at_each_end = (spsc) \
    }

static const struct {
    const char *prefix;
    struct queue_kind kind;
} rings[] = {
    {"varying/mpmc-odd", RING(push_spilling_odd, false)},
    {"varying/mpmc-even", RING(push_spilling_even, false)},
    {"varying/spsc-odd", RING(push_spilling_odd, true)},
    {"varying/spsc-even", RING(push_spilling_even, true)},
};

CRASH_CASES
{
    for (size_t i = 0; i < ARRAY_SIZE(rings); i++) {
        queue_add_cases(rings[i].prefix, &rings[i].kind, any_ring, ARRAY_SIZE(any_ring));
        if (!rings[i].kind.one_at_each_end)
            queue_add_cases(rings[i].prefix, &rings[i].kind, mpmc_only, ARRAY_SIZE(mpmc_only));
    }
}
