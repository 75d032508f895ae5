#include <string.h>

#include "tests/crash/queue.h"

static void *open_ring(struct trial *trial)
{
    const struct queue_kind *kind = queue_kind_of(trial);
    shoal_ring *ring;

    assert_ok(shoal_ring_open(
        trial->domain, QUEUE_NAME,
        SHOAL_OPTIONS(ring, .kind = kind->one_at_each_end ? SHOAL_RING_SPSC : SHOAL_RING_MPMC,
                      .capacity = QUEUE_CAPACITY, .record_size = kind->record_size, .writers = 3),
        &ring));
    return ring;
}

static void close_ring(void *ring)
{
    shoal_ring_close(ring);
}

static int push(void *ring, struct cargo *cargo)
{
    if (!cargo->record_size)
        return shoal_ring_send(ring, cargo->tensors[0], 0);
    return shoal_ring_push(ring, cargo->records, cargo->record_size, 0);
}

static int pop(void *ring, struct cargo *cargo)
{
    if (!cargo->record_size)
        return shoal_ring_recv(ring, 0, cargo->tensors);
    return shoal_ring_pop(ring, cargo->record_size, 0, cargo->records);
}

static int push_burst(void *ring, struct cargo *cargo)
{
    if (!cargo->record_size)
        return shoal_ring_send_burst(ring, cargo->tensors, cargo->count, 0, &cargo->count);
    return shoal_ring_push_burst(ring, cargo->records, cargo->record_size, cargo->count, 0,
                                 &cargo->count);
}

static int pop_burst(void *ring, struct cargo *cargo)
{
    if (!cargo->record_size)
        return shoal_ring_recv_burst(ring, cargo->count, 0, cargo->tensors, &cargo->count);
    return shoal_ring_pop_burst(ring, cargo->record_size, cargo->count, 0, cargo->records,
                                &cargo->count);
}

static int push_in_place(void *ring, struct cargo *cargo)
{
    void *slot;
    int rc = shoal_ring_begin_push(ring, 0, &slot);

    if (rc)
        return rc;
    memcpy(slot, cargo->records, cargo->record_size);
    return shoal_ring_end_push(ring);
}

static int pop_in_place(void *ring, struct cargo *cargo)
{
    const void *slot;
    int rc = shoal_ring_begin_pop(ring, 0, &slot);

    if (rc)
        return rc;
    memcpy(cargo->records, slot, cargo->record_size);
    return shoal_ring_end_pop(ring);
}

#define PUSH_BURST                          \
    {                                       \
        QUEUE_PUSH, push_burst, QUEUE_BURST \
    }
#define POP_BURST                         \
    {                                     \
        QUEUE_POP, pop_burst, QUEUE_BURST \
    }

static const struct queue_scene any_ring[] = {
    {"push-empty", .victim.way = QUEUE_PUSH, .work = LAP_AND_DRAIN},
    {"push-wrapping", .victim.way = QUEUE_PUSH, .passed = 5, .queued = 1, .work = NUDGE},
    {"push-nearly-full", .victim.way = QUEUE_PUSH, .queued = 3},
    {"push-burst", PUSH_BURST, .passed = 1, .queued = 1, .work = LAP_AND_DRAIN},
    {"pop-last", .victim.way = QUEUE_POP, .queued = 1},
    {"pop-wrapping", .victim.way = QUEUE_POP, .passed = 7, .queued = 2, .work = NUDGE},
    {"pop-full", .victim.way = QUEUE_POP, .queued = 4, .work = LAP_AND_DRAIN},
    {"pop-burst", POP_BURST, .passed = 2, .queued = 3},
    {"push-beside-paused-pop", .victim.way = QUEUE_PUSH, .queued = 3, .company = COMPANY_PAUSED,
     .companion.way = QUEUE_POP},
    {"pop-beside-thread-pushing", .victim.way = QUEUE_POP, .queued = 1, .company = COMPANY_THREAD,
     .companion.way = QUEUE_PUSH},
};

static const struct queue_scene mpmc_only[] = {
    {"push-beside-paused-push", .victim.way = QUEUE_PUSH, .queued = 2, .work = NUDGE,
     .company = COMPANY_PAUSED, .companion.way = QUEUE_PUSH},
    {"pop-beside-paused-pop", .victim.way = QUEUE_POP, .queued = 2, .company = COMPANY_PAUSED,
     .companion.way = QUEUE_POP},
    {"push-beside-thread-pushing", .victim.way = QUEUE_PUSH, .work = LAP_AND_DRAIN,
     .company = COMPANY_THREAD, .companion.way = QUEUE_PUSH},
    {"pop-after-dead-pop", .victim.way = QUEUE_POP, .queued = 2, .work = NUDGE,
     .company = COMPANY_DEAD, .companion.way = QUEUE_POP},
};

static const struct queue_scene spsc_only[] = {
    {"claim-and-push", .victim.way = QUEUE_PUSH, .passed = 3, .queued = 2, .cold = true},
    {"claim-and-pop", .victim.way = QUEUE_POP, .passed = 3, .queued = 2, .cold = true},
    {"succeed-dead-producer", .victim.way = QUEUE_PUSH, .passed = 2, .queued = 1, .cold = true,
     .company = COMPANY_DEAD, .companion.way = QUEUE_PUSH},
    {"succeed-dead-consumer", .victim.way = QUEUE_POP, .passed = 3, .queued = 3, .cold = true,
     .company = COMPANY_DEAD, .companion.way = QUEUE_POP},
};

static const struct queue_scene in_place[] = {
    {"push-in-place", {QUEUE_PUSH, push_in_place, 1}, .passed = 1, .queued = 2},
    {"pop-in-place", {QUEUE_POP, pop_in_place, 1}, .passed = 3, .queued = 4},
};

#define RING(size, spsc)                                                                   \
    {                                                                                      \
        open_ring, close_ring, push, pop, .record_size = (size), .one_at_each_end = (spsc) \
    }

static const struct {
    const char *prefix;
    struct queue_kind kind;
} rings[] = {
    {"ring/mpmc-word", RING(8, false)},         {"ring/mpmc-wide", RING(QUEUE_WIDE, false)},
    {"ring/mpmc-tensor", RING(0, false)},       {"ring/spsc-word", RING(8, true)},
    {"ring/spsc-wide", RING(QUEUE_WIDE, true)}, {"ring/spsc-tensor", RING(0, true)},
};

CRASH_CASES
{
    for (size_t i = 0; i < ARRAY_SIZE(rings); i++) {
        const struct queue_kind *kind = &rings[i].kind;

        queue_add_cases(rings[i].prefix, kind, any_ring, ARRAY_SIZE(any_ring));
        if (kind->one_at_each_end)
            queue_add_cases(rings[i].prefix, kind, spsc_only, ARRAY_SIZE(spsc_only));
        else
            queue_add_cases(rings[i].prefix, kind, mpmc_only, ARRAY_SIZE(mpmc_only));
        if (kind->one_at_each_end && kind->record_size)
            queue_add_cases(rings[i].prefix, kind, in_place, ARRAY_SIZE(in_place));
    }
}
