/* atomic_queue in shared memory. With gcc, its calls are inlined when the program is linked. */
#include <sched.h>

#include "bench/rivals/atomic_queue_cells.h"
#include "bench/work.h"

static void *queue;

static void setup(struct worker *worker)
{
    if (atomic_queue_bytes() > SHARED_BYTES)
        bench_fail("the queue does not fit in shared memory");
    queue = worker->shared;
    if (worker->rank == 0)
        atomic_queue_create(queue);
}

static void push(uint64_t number)
{
    atomic_queue_push(queue, number);
}

static uint64_t pop(void)
{
    return atomic_queue_pop(queue);
}

static void push_or_yield(uint64_t number)
{
    while (!atomic_queue_try_push(queue, number))
        sched_yield();
}

static uint64_t pop_or_yield(void)
{
    uint64_t number;

    while (!atomic_queue_try_pop(queue, &number))
        sched_yield();
    return number;
}

/*
 * The calls that spin are the faster, but need a core each. Where cores are shared, the queue also
 * loses its order: a process that is held up for a whole lap is overtaken at its cell.
 */
static void run(struct worker *worker, uint64_t records)
{
    if (match_processes(worker->match) == 2)
        many_to_many(worker, records, true, push, pop);
    else
        many_to_many(worker, records, false, push_or_yield, pop_or_yield);
}

const struct contender atomic_queue_mpmc = {.setup = setup, .run = run};
