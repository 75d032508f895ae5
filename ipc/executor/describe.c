/* The figures of executors and pools. */
#include "ipc/executor/executor.h"

void executor_describe(const struct object *object, struct description *out)
{
    struct executor executor;
    shoal_executor_stats stats;

    if (!executor_view(object, &executor))
        return;
    executor_count(&executor, &stats);
    figure_level(out, "workers", stats.workers);
    figure_level(out, "active", stats.active);
    figure_level(out, "queued", stats.queued);
    figure_level(out, "uncollected", stats.uncollected);
    figure_total(out, "done", stats.done);
    figure_total(out, "failed", stats.failed);
    figure_total(out, "refused", stats.refused);
    figure_total(out, "retries", stats.retries);
}

void pool_describe(const struct object *object, struct description *out)
{
    struct pool pool;
    uint64_t active = 0;

    if (!pool_view(object, NULL, &pool))
        return;
    for (uint32_t slot = 0; slot < pool.config.slots; slot++)
        active += atomic_load(&pool.slots[slot]) != 0;
    figure_level(out, "active", active);
    figure_level(out, "slots", pool.config.slots);
    figure_level(out, "nodes", pool.plan.count.nodes);
}
