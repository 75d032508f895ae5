#include "bench/rivals/atomic_queue_cells.h"

#include <atomic_queue/atomic_queue.h>

#include <new>

/* Spreading neighbours over cache lines is turned off: with two cores it only moves more lines. */
using Queue = atomic_queue::AtomicQueue<uint64_t, 65536, 0, false>;

size_t atomic_queue_bytes(void)
{
    return sizeof(Queue);
}

void atomic_queue_create(void *queue)
{
    new (queue) Queue;
}

void atomic_queue_push(void *queue, uint64_t number)
{
    static_cast<Queue *>(queue)->push(number);
}

uint64_t atomic_queue_pop(void *queue)
{
    return static_cast<Queue *>(queue)->pop();
}

bool atomic_queue_try_push(void *queue, uint64_t number)
{
    return static_cast<Queue *>(queue)->try_push(number);
}

bool atomic_queue_try_pop(void *queue, uint64_t *number)
{
    return static_cast<Queue *>(queue)->try_pop(*number);
}
