#include "ipc/executor/layout.h"

/* Hands out the parts of a body in turn. With no body, it only adds up their sizes. */
struct carver {
    char *body;
    uint64_t used, room;
};

static void *carve(struct carver *carver, uint64_t count, uint64_t size)
{
    uint64_t start = carver->used;

    /* No true count comes near this bound, which keeps a damaged one from overflowing. */
    carver->used += align_up(min_u64(count, UINT64_C(1) << 40) * size, LINE_PAIR);
    return carver->used <= carver->room ? carver->body + start : NULL;
}

static void carve_executor(struct carver *carver, struct executor *executor)
{
    const struct executor_config *config = &executor->config;

    /* Twice what can be under way, so that runs which are not collected hold nobody else up. */
    executor->record_count = 2 * (config->max_active + config->max_queued);
    executor->record_size =
        align_up(sizeof(struct record) + min_u64(config->max_bindings, SHOAL_MAX_BINDINGS) *
                                             sizeof(struct record_binding),
                 LINE_PAIR);
    executor->header = carve(carver, 1, sizeof(struct executor_header));
    executor->seats = carve(carver, config->max_active, sizeof(token));
    executor->places = carve(carver, config->max_queued, sizeof(token));
    executor->members = carve(carver, config->max_workers, sizeof(struct member));
    executor->records = carve(carver, executor->record_count, executor->record_size);
}

static void carve_pool(struct carver *carver, struct pool *pool)
{
    const struct pool_config *config = &pool->config;
    struct plan_counts count = config->count;
    uint64_t slots = min_u64(config->slots, SHOAL_MAX_RUNS);

    pool->words_per_slot = align_up((uint64_t)count.nodes + 1, LINE_PAIR / sizeof(uint64_t));
    pool->header = carve(carver, 1, sizeof(struct pool_header));
    pool->plan.count = count;
    pool->plan.nodes = carve(carver, (uint64_t)count.nodes + 2, sizeof(struct node));
    pool->plan.ports = carve(carver, count.ports, sizeof(struct port));
    pool->plan.trades = carve(carver, count.trades, sizeof(struct trade));
    pool->plan.buffer_bytes = carve(carver, count.buffers, sizeof(uint64_t));
    pool->plan.links = carve(carver, count.links, sizeof(uint32_t));
    pool->plan.text = carve(carver, count.text, 1);
    pool->queues = carve(carver, count.trades, sizeof(struct queue));
    pool->cells = carve(carver, config->cell_count, sizeof(uint64_t));
    pool->slots = carve(carver, slots, sizeof(token));
    pool->words = carve(carver, slots * pool->words_per_slot, sizeof(uint64_t));
    pool->buffers = carve(carver, slots * count.buffers, sizeof(struct buffer_cell));
}

uint64_t executor_size(const struct executor_config *config)
{
    struct carver carver = {0};

    carve_executor(&carver, &(struct executor){.config = *config});
    return carver.used;
}

uint64_t pool_size(const struct pool_config *config)
{
    struct carver carver = {0};

    carve_pool(&carver, &(struct pool){.config = *config});
    return carver.used;
}

_Static_assert(sizeof(struct pool_config) <= LINE_PAIR, "every body has room for its config");

bool executor_view(const struct object *object, struct executor *executor)
{
    struct carver carver = {object->body, 0, object->size};

    executor->object = object;
    executor->config = *(const struct executor_config *)object->body;
    in_program_order(); /* the copy is what counts from here */
    carve_executor(&carver, executor);
    return carver.used <= object->size && executor->config.max_bindings <= SHOAL_MAX_BINDINGS;
}

bool pool_view(const struct object *object, const struct executor *executor, struct pool *pool)
{
    struct carver carver = {object->body, 0, object->size};

    pool->object = object;
    pool->executor = executor;
    pool->config = *(const struct pool_config *)object->body;
    in_program_order();
    carve_pool(&carver, pool);
    return carver.used <= object->size && pool->config.slots <= SHOAL_MAX_RUNS;
}

static int pin_entry(const struct executor *executor, uint32_t index, struct pinned_pool *pinned)
{
    int rc = object_pin(executor->object->domain, &pool_kind, index, &pinned->object);

    if (rc)
        return rc;
    if (pool_view(&pinned->object, executor, &pinned->pool) &&
        pinned->pool.config.executor == object_key(executor->object))
        return 0;
    object_unpin(&pinned->object);
    return SHOAL_ERR_NOT_FOUND;
}

int pool_pin(const struct executor *executor, uint64_t key, struct pinned_pool *pinned)
{
    int rc = pin_entry(executor, (uint32_t)key - 1, pinned);

    if (rc || object_key(&pinned->object) == key)
        return rc;
    object_unpin(&pinned->object);
    return SHOAL_ERR_NOT_FOUND;
}

int pool_pin_next(const struct executor *executor, uint32_t *index, struct pinned_pool *pinned)
{
    int rc = SHOAL_ERR_NOT_FOUND;

    while (rc == SHOAL_ERR_NOT_FOUND && *index < names_count(executor->object->domain))
        rc = pin_entry(executor, (*index)++, pinned);
    return rc;
}
