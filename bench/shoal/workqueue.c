#include "bench/shoal/common.h"

static shoal_workqueue *queue;

static void setup(struct worker *worker)
{
    (void)worker;
    check(shoal_workqueue_open(open_domain(), "work",
                               SHOAL_OPTIONS(workqueue, .count = UINT64_C(1) << 40), &queue));
}

static uint64_t take_and_ack(void)
{
    shoal_lease lease;

    check(shoal_workqueue_take(queue, SHOAL_FOREVER, &lease));
    check(shoal_workqueue_ack(queue, &lease));
    return lease.item;
}

static void run(struct worker *worker, uint64_t items)
{
    share_work(worker, items, take_and_ack);
}

const struct contender workqueue = {.setup = setup, .run = run};
