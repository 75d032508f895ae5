/* Concurrency Kit's rings, inlined from its header, with records stored in the cells. */
#include <ck_ring.h>
#include <sched.h>

#include "bench/work.h"

#define CELLS 16384
#define PAUSES 512

/* One MPMC producer and consumer do best when they nearly take turns, which doubles their rate. */
#define TURN_CELLS 65536
#define TURN_PAUSES 32768

struct small {
    uint64_t words[1];
};

struct large {
    uint64_t words[MAX_RECORD_WORDS];
};

CK_RING_PROTOTYPE(small, small)
CK_RING_PROTOTYPE(large, large)

static struct queue {
    struct ck_ring ring;
    alignas(LINE_PAIR) union {
        struct small small[TURN_CELLS];
        struct large large[CELLS];
    };
} * queue;

static bool cores_are_shared;

static void open_ring(const struct worker *worker, unsigned cells)
{
    _Static_assert(sizeof(*queue) <= SHARED_BYTES, "the ring fits in shared memory");
    queue = worker->shared;
    if (worker->rank == 0)
        ck_ring_init(&queue->ring, cells);
}

static void setup_spsc(struct worker *worker)
{
    open_ring(worker, CELLS);
}

HOT_INLINE void stream(const struct worker *worker, uint64_t records, size_t words)
{
    struct queue *q = queue;
    uint64_t end = worker->done + records;
    struct small small;
    struct large large;
    uint64_t *record = words == 1 ? small.words : large.words;

    if (worker->rank == 0) {
        for (uint64_t sequence = worker->done; sequence < end; sequence++) {
            record_write(record, words, sequence);
            while (!(words == 1 ? ck_ring_enqueue_spsc_small(&q->ring, q->small, &small)
                                : ck_ring_enqueue_spsc_large(&q->ring, q->large, &large)))
                cpu_back_off(PAUSES);
        }
    } else {
        for (uint64_t sequence = worker->done; sequence < end; sequence++) {
            while (!(words == 1 ? ck_ring_dequeue_spsc_small(&q->ring, q->small, &small)
                                : ck_ring_dequeue_spsc_large(&q->ring, q->large, &large)))
                cpu_back_off(PAUSES);
            record_check(record, words, sequence);
        }
    }
}

static void run_spsc(struct worker *worker, uint64_t records)
{
    with_record_words(worker, records, stream);
}

static void setup_mpmc(struct worker *worker)
{
    cores_are_shared = match_processes(worker->match) > 2;
    open_ring(worker, cores_are_shared ? CELLS : TURN_CELLS);
}

static void wait_for_other_side(void)
{
    if (cores_are_shared)
        sched_yield();
    else
        cpu_back_off(TURN_PAUSES);
}

static void push(uint64_t number)
{
    struct small record = {{number}};

    while (!ck_ring_enqueue_mpmc_small(&queue->ring, queue->small, &record))
        wait_for_other_side();
}

static uint64_t pop(void)
{
    struct small record;

    while (!ck_ring_dequeue_mpmc_small(&queue->ring, queue->small, &record))
        wait_for_other_side();
    return record.words[0];
}

static void run_mpmc(struct worker *worker, uint64_t records)
{
    many_to_many(worker, records, true, push, pop);
}

const struct contender ck_spsc = {.setup = setup_spsc, .run = run_spsc};
const struct contender ck_mpmc = {.setup = setup_mpmc, .run = run_mpmc};
