/* The executor as a named object; layout.h has the map of its parts. */
#include "ipc/executor/executor.h"

#include <stdlib.h>

#include "ipc/executor/roster.h"
#include "shm/base/options.h"

static int check_limit(const char *name, const char *option, uint32_t asked, uint32_t limit)
{
    if (asked <= limit)
        return 0;
    return fail(SHOAL_ERR_LIMIT, "executor '%s': %s may be at most %u, not %u", name, option, limit,
                asked);
}

static int check_options(const char *name, const shoal_executor_options *options)
{
    int rc;

    if ((rc = check_limit(name, "max_active", options->max_active, SHOAL_MAX_RUNS)) ||
        (options->max_queued != SHOAL_NO_QUEUE &&
         (rc = check_limit(name, "max_queued", options->max_queued, SHOAL_MAX_RUNS))) ||
        (rc = check_limit(name, "max_workers", options->max_workers, SHOAL_MAX_WORKERS)) ||
        (rc = check_limit(name, "max_bindings", options->max_bindings, SHOAL_MAX_BINDINGS)) ||
        (rc = check_limit(name, "aging", options->aging, INT32_MAX)))
        return rc;
    return options_check_modes(options->mode, options->wait);
}

static uint32_t or_default(uint32_t asked, uint32_t otherwise)
{
    return asked ? asked : otherwise;
}

static int build(struct object *object, const shoal_executor_options *options)
{
    struct executor_config config = {
        .max_active = or_default(options->max_active, 48),
        .max_queued =
            options->max_queued == SHOAL_NO_QUEUE ? 0 : or_default(options->max_queued, 100),
        .max_workers = or_default(options->max_workers, 64),
        .max_bindings = or_default(options->max_bindings, 64),
        .aging = or_default(options->aging, 256),
    };
    struct executor_header *header;
    int rc = object_allocate(object, executor_size(&config), (shoal_placement){0});

    if (rc)
        return rc;
    header = object->body;
    header->config = config;
    store_relaxed(&header->roster, 1); /* so that no zeroed answer counts as known */
    object_publish(object);
    return 0;
}

static int compare(const struct object *object, const shoal_executor_options *options)
{
    const struct executor_config *config = object->body;
    int rc;

    if ((rc = object_match(object, "max_active", options->max_active, config->max_active)) ||
        (rc = object_match(object, "max_queued", options->max_queued,
                           or_default(config->max_queued, SHOAL_NO_QUEUE))) ||
        (rc = object_match(object, "max_workers", options->max_workers, config->max_workers)) ||
        (rc = object_match(object, "max_bindings", options->max_bindings, config->max_bindings)))
        return rc;
    return object_match(object, "aging", options->aging, config->aging);
}

static int attach(void *handle, const struct opening *opening)
{
    const shoal_executor_options *options = opening->options;
    shoal_executor *executor = handle;
    int rc = opening->name ? check_options(opening->name, options) : fail_null("the name");

    if (rc)
        return rc;
    rc = object_open(opening->domain, &executor_kind, opening->name, options->mode,
                     &executor->object);
    if (rc == OBJECT_CLAIMED)
        rc = build(&executor->object, options);
    else if (!rc)
        rc = compare(&executor->object, options);
    if (rc)
        return rc;
    executor_view(&executor->object, &executor->view);
    executor->wait = options->wait;
    return 0;
}

static void close_handle(void *handle)
{
    shoal_executor_close(handle);
}

int shoal_executor_open(shoal_domain *domain, const char *name,
                        const shoal_executor_options *options, shoal_executor **executor)
{
    static const struct handle_type type = {sizeof(shoal_executor), SIZES(*options), attach,
                                            close_handle};

    return handle_open(&type, (struct opening){.domain = domain, .name = name}, options, executor);
}

void shoal_executor_close(shoal_executor *executor)
{
    if (executor)
        object_close(&executor->object);
    free(executor);
}

int executor_duplicate(const shoal_executor *executor, shoal_executor *copy)
{
    int rc = object_is_deleted(&executor->object)
                 ? object_refuse_deleted(&executor->object)
                 : object_duplicate(&executor->object, &copy->object);

    if (rc)
        return rc;
    copy->wait = executor->wait;
    executor_view(&copy->object, &copy->view);
    return 0;
}

int executor_refuse_closed(const shoal_executor *executor)
{
    return fail(SHOAL_ERR_ABORTED, "executor '%s' has been shut down", executor->object.name);
}

void executor_probe(const struct executor *executor)
{
    roster_probe(executor);
    runs_admit(executor);
}

int shoal_executor_shutdown(shoal_executor *executor, uint64_t timeout)
{
    struct executor_header *header;
    struct waiter waiter;
    int rc = object_enter(executor);

    if (rc)
        return rc;
    header = executor->view.header;
    /* A submitter claims a record and then looks at this, so one of us sees the other. */
    atomic_store(&header->closed, true);
    runs_admit(&executor->view);
    event_signal(&header->room);
    event_wake(&header->news);
    waiter = executor_waiter(executor, timeout);
    while (runs_are_under_way(&executor->view, 0)) {
        rc = object_wait(&executor->object, &waiter, &header->room,
                         (struct wait_reason){SHOAL_TIMED_OUT, "its active runs to end", 0});
        if (rc < 0)
            return rc;
        if (rc == WAIT_PROBE)
            executor_probe(&executor->view);
    }
    return 0;
}

void executor_count(const struct executor *executor, shoal_executor_stats *stats)
{
    const struct executor_header *header = executor->header;
    uint64_t in[16] = {0}; /* each phase */

    for (uint32_t index = 0; index < executor->record_count; index++)
        in[state_phase(atomic_load(&record_at(executor, index)->state))]++;
    *stats = (shoal_executor_stats){
        .active = in[RUN_ACTIVE],
        .queued = in[RUN_QUEUED] + in[RUN_STARTING],
        .uncollected = in[RUN_ENDING] + in[RUN_DONE],
        .failed = atomic_load(&header->failed),
        .done = atomic_load(&header->done),
        .refused = atomic_load(&header->refused),
        .retries = atomic_load(&header->retries),
        .copied_bytes = atomic_load(&header->copied_bytes),
    };
    for (uint32_t index = 0; index < executor->config.max_workers; index++)
        stats->workers += atomic_load(&executor->members[index].peer) != 0;
}

int shoal_executor_stat(shoal_executor *executor, shoal_executor_stats *stats)
{
    shoal_executor_stats counted;
    int rc = object_enter(executor);

    if (rc)
        return rc;
    executor_count(&executor->view, &counted);
    return report_write(stats, &counted);
}

static void each_hold(const struct object *object, hold_visitor *visit, void *context)
{
    struct executor executor;

    if (!executor_view(object, &executor))
        return;
    for (uint32_t index = 0; index < executor.record_count; index++) {
        const struct record *record = record_at(&executor, index);

        if (state_phase(atomic_load(&record->state)) < RUN_ACTIVE)
            continue;
        for (uint64_t i =
                 min_u64(load_relaxed(&record->binding_count), executor.config.max_bindings);
             i--;) {
            hold_ref made = atomic_load(&record->bindings[i].made);

            if (ref_number(made))
                visit(object, made, context);
        }
    }
}

static int recover(const struct object *object, shoal_peer dead)
{
    struct executor executor;

    executor_view(object, &executor);
    roster_recover(&executor, dead);
    return runs_recover(&executor, dead);
}

static void delete_pools(const struct object *object)
{
    struct executor executor;
    struct pinned_pool pinned;

    executor_view(object, &executor);
    for (uint32_t index = 0; !pool_pin_next(&executor, &index, &pinned);) {
        object_delete(&pinned.object);
        object_unpin(&pinned.object);
    }
    roster_announce(&executor);
}

const struct object_kind executor_kind = {
    .id = KIND_EXECUTOR,
    .name = "executor",
    .layout = sizeof(struct executor_header) + sizeof(struct member) + sizeof(struct record) +
              sizeof(struct span),
    .each_hold = each_hold,
    .recover = recover,
    .deleted = delete_pools,
    .check = executor_check,
    .describe = executor_describe,
};
