/* The plain way to lease work: a robust mutex, spun on, round a counter and a table of leases. */
#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "bench/work.h"

#define LEASES 4096
#define PAUSES 512

struct lease {
    uint64_t item;
    int holder; /* 0 if the entry is free */
};

static struct queue {
    pthread_mutex_t mutex;
    uint64_t next, acknowledged;
    struct lease leases[LEASES];
} * queue;

static int self;

static void setup(struct worker *worker)
{
    pthread_mutexattr_t attributes;

    queue = worker->shared;
    self = worker->rank + 1;
    if (worker->rank == 0) {
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&queue->mutex, &attributes);
    }
}

static void lock(void)
{
    int error;

    while ((error = pthread_mutex_trylock(&queue->mutex)) == EBUSY)
        cpu_back_off(PAUSES);
    if (error)
        bench_fail("pthread_mutex_trylock: %s", strerror(error));
}

static uint64_t take_and_ack(void)
{
    lock();
    uint64_t item = queue->next++, place = item % LEASES;
    while (queue->leases[place].holder)
        place = (place + 1) % LEASES;
    queue->leases[place] = (struct lease){item, self};
    pthread_mutex_unlock(&queue->mutex);

    lock();
    expect(queue->leases[place].item, item);
    expect(queue->leases[place].holder, self);
    queue->leases[place].holder = 0;
    queue->acknowledged++;
    pthread_mutex_unlock(&queue->mutex);
    return item;
}

static void run(struct worker *worker, uint64_t items)
{
    share_work(worker, items, take_and_ack);
}

const struct contender mutex_workqueue = {.setup = setup, .run = run};
