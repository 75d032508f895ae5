/* Making, joining, describing and checking a work queue. */
#include "ipc/workqueue/workqueue.h"

#include <stdlib.h>

#include "ipc/workqueue/appended.h"
#include "ipc/workqueue/works.h"
#include "shm/base/clock.h"
#include "shm/base/options.h"

#define DEFAULT_MAX_LEASES 4096
#define DEFAULT_APPEND_CAPACITY 1024
#define DEFAULT_APPEND_SIZE 1024
#define ROOM_ASIDE 4096

static int check_limit(const char *option, uint64_t value, uint64_t limit)
{
    if (value <= limit)
        return 0;
    return fail(SHOAL_ERR_LIMIT, "a work queue's %s is at most %" PRIu64 ", not %" PRIu64, option,
                limit, value);
}

static int check_options(const shoal_workqueue_options *options)
{
    int rc;

    if (!options->works && (options->work_sizes || options->record_counts))
        return fail(SHOAL_ERR_INVALID, "work_sizes and record_counts need works to go with them");
    if (!options->appendable && (options->append_capacity || options->append_size))
        return fail(SHOAL_ERR_INVALID, "append_capacity and append_size need `appendable` set");
    if (options->appendable && options->num_epochs == SHOAL_ENDLESS)
        return fail(SHOAL_ERR_INVALID, "an endless work queue cannot be appendable: appended items "
                                       "follow the last epoch");
    if ((rc = check_limit("count", options->count, POSITION_MASK)) ||
        (rc = check_limit("max_leases", options->max_leases, SHOAL_MAX_LEASES)) ||
        (rc = check_limit("max_attempts", options->max_attempts, PEER_MASK)) ||
        (rc =
             check_limit("append_capacity", options->append_capacity, SHOAL_MAX_APPEND_CAPACITY)) ||
        (rc = check_limit("append_size", options->append_size, SHOAL_MAX_APPEND_SIZE)))
        return rc;
    for (uint64_t i = 0; options->works && i < options->count; i++)
        if (!options->works[i])
            return fail(SHOAL_ERR_INVALID, "work %" PRIu64 " of the list is NULL", i);
    return options_check_modes(options->mode, options->wait);
}

static uint32_t or_default(uint32_t value, uint32_t by_default)
{
    return value ? value : by_default;
}

int workqueue_plan(const char *name, const shoal_workqueue_options *options,
                   struct workqueue_config *config)
{
    uint32_t max_leases = or_default(options->max_leases, DEFAULT_MAX_LEASES);
    int rc = check_options(options);

    if (rc)
        return rc;
    *config = (struct workqueue_config){
        .num_epochs = max_u64(options->num_epochs, 1),
        .seed = options->shuffle ? options->seed : 0,
        .shuffle = options->shuffle,
        .window = options->window,
        .max_leases = max_leases,
        .cell_count = (uint32_t)min_u64(max_leases + (options->max_attempts ? ROOM_ASIDE : 0),
                                        SHOAL_MAX_LEASES),
        .max_attempts = options->max_attempts,
    };
    if (options->appendable) {
        config->append_capacity = or_default(options->append_capacity, DEFAULT_APPEND_CAPACITY);
        config->append_size = or_default(options->append_size, DEFAULT_APPEND_SIZE);
    }
    works_measure(options, config);
    if (!config->count && !options->appendable && options->count)
        return fail(SHOAL_ERR_INVALID, "work queue '%s' would be empty: no work has any records",
                    name);
    if (!config->count && !options->appendable)
        return fail(SHOAL_ERR_INVALID,
                    "work queue '%s' does not exist, and creating it needs a count", name);
    config->total = workqueue_total(config->count, config->num_epochs);
    if (config->total == SHOAL_MAX_POSITIONS)
        return fail(SHOAL_ERR_LIMIT,
                    "%" PRIu64 " items over %" PRIu64 " epochs reach a work queue's limit of 2^48",
                    config->count, config->num_epochs);
    return 0;
}

int workqueue_build(struct object *queue, const shoal_workqueue_options *options)
{
    struct workqueue_header *header;
    struct workqueue_config config;
    int rc;

    if ((rc = workqueue_plan(queue->name, options, &config)) ||
        (rc = object_allocate(queue, workqueue_layout(&config).end, (shoal_placement){0})))
        return rc;
    header = queue->body;
    header->config = config;
    atomic_store(&header->first_appended, config.total);
    store_relaxed(&header->began, clock_now());
    works_store(header, options);
    return 0;
}

static int compare(const struct object *queue, const shoal_workqueue_options *asked)
{
    const struct workqueue_config *config = config_of(queue);
    int rc;

    if ((rc = works_match(queue, asked)) ||
        (rc = object_match(queue, "num_epochs", asked->num_epochs, config->num_epochs)) ||
        (rc = object_match(queue, "shuffle", asked->shuffle, config->shuffle)) ||
        (config->shuffle && (rc = object_match(queue, "seed", asked->seed, config->seed))) ||
        (rc = object_match(queue, "window", asked->window, config->window)) ||
        (rc = object_match(queue, "max_leases", asked->max_leases, config->max_leases)) ||
        (rc = object_match(queue, "max_attempts", asked->max_attempts, config->max_attempts)) ||
        (rc = object_match(queue, "appendable", asked->appendable, config->append_capacity > 0)) ||
        (rc = object_match(queue, "append_size", asked->append_size, config->append_size)))
        return rc;
    return object_match(queue, "append_capacity", asked->append_capacity, config->append_capacity);
}

static int attach(void *handle, const struct opening *opening)
{
    shoal_workqueue_options *options = opening->options;
    shoal_workqueue *queue = handle;
    int rc = check_options(options);
    bool creating;

    if (rc)
        return rc;
    queue->wait = options->wait;
    queue->never_wait_for_end = options->never_wait_for_end;
    rc =
        object_open(opening->domain, &workqueue_kind, opening->name, options->mode, &queue->object);
    if (rc < 0)
        return rc;
    creating = rc == OBJECT_CLAIMED;
    if ((rc = creating ? workqueue_build(&queue->object, options)
                       : compare(&queue->object, options)) ||
        (rc = returned_init(&queue->returned, config_of(&queue->object))))
        return rc;
    if (creating)
        object_publish(&queue->object);
    return 0;
}

static void close_handle(void *handle)
{
    shoal_workqueue_close(handle);
}

int shoal_workqueue_open(shoal_domain *domain, const char *name,
                         const shoal_workqueue_options *options, shoal_workqueue **queue)
{
    static const struct handle_type type = {sizeof(shoal_workqueue), SIZES(*options), attach,
                                            close_handle};

    return handle_open(&type, (struct opening){.domain = domain, .name = name}, options, queue);
}

void shoal_workqueue_close(shoal_workqueue *queue)
{
    if (!queue)
        return;
    object_close(&queue->object);
    returned_free(&queue->returned);
    free(queue);
}

static shoal_workqueue_info summarise(const struct workqueue_config *config,
                                      struct lease_survey survey, struct tail tail)
{
    uint64_t handed_out =
        min_u64(survey.front.position, config->total) + survey.front.head - config->total;

    return (shoal_workqueue_info){
        .count = config->count,
        .num_epochs = config->num_epochs,
        .waiting = config->num_epochs == SHOAL_ENDLESS
                       ? SHOAL_ENDLESS
                       : tail.position - handed_out + survey.returned,
        .leased = survey.outstanding - survey.returned,
        .acknowledged = handed_out - survey.outstanding - survey.set_aside,
        .set_aside = survey.set_aside,
        .appended = tail.position - config->total,
        .max_attempts = config->max_attempts,
        .read_size = works_read_size(config),
        .sealed = tail.sealed,
    };
}

int shoal_workqueue_describe(shoal_workqueue *queue, shoal_workqueue_info *out)
{
    struct lease_survey survey;
    shoal_workqueue_info info;
    struct tail tail;
    int rc = object_enter(queue);

    if (rc)
        return rc;
    do {
        survey = leases_survey(&queue->object);
        tail = appended_tail(queue->object.body, survey.front);
    } while (!front_holds(queue->object.body, survey.front));
    info = summarise(config_of(&queue->object), survey, tail);
    return report_write(out, &info);
}

static int recover(const struct object *queue, shoal_peer dead)
{
    leases_recover(queue, dead);
    appended_recover(queue->body, dead);
    return 0;
}

/* Copies the config, for observers. If true, every region that it describes can be read. */
static bool read_config(const struct object *queue, struct workqueue_config *config)
{
    if (queue->size < sizeof(struct workqueue_header))
        return false;
    *config = *config_of(queue);
    return config->append_capacity <= SHOAL_MAX_APPEND_CAPACITY &&
           config->append_size <= SHOAL_MAX_APPEND_SIZE && config->work_count <= queue->size &&
           config->work_bytes <= queue->size && config->prefix_size <= queue->size &&
           workqueue_layout(config).end <= queue->size && config->max_leases &&
           config->max_leases <= config->cell_count &&
           leases_used(queue->body) <= config->cell_count &&
           config->total == workqueue_total(config->count, config->num_epochs) &&
           (config->append_capacity || front_read(queue->body).head == config->total);
}

static void check(const struct object *queue, struct checker *checker)
{
    struct workqueue_config config;

    if (!read_config(queue, &config)) {
        check_fail(checker, queue->id.generation, "work queue '%s' has a damaged header",
                   queue->name);
        return;
    }
    leases_check(queue, &config, checker);
    appended_check(queue, &config, checker);
    works_check(queue, &config, checker);
}

/* At the mean pace, since two looks may well see no item end, if each takes minutes. */
static void describe_time_left(const struct workqueue_header *header,
                               const shoal_workqueue_info *info, struct description *out)
{
    uint64_t began = load_relaxed(&header->began), before = load_relaxed(&header->done_before);
    uint64_t now = clock_now();
    double left;

    if (!info->sealed || info->waiting == SHOAL_ENDLESS || info->acknowledged <= before ||
        now < began)
        return;
    left = (double)(now - began) * (double)(info->waiting + info->leased) /
           (double)(info->acknowledged - before);
    figure_add(out, "left", SHOAL_FIGURE_NANOSECONDS, left < 0x1p63 ? (uint64_t)left : INT64_MAX);
}

static void describe(const struct object *queue, struct description *out)
{
    struct workqueue_config config;
    struct lease_survey survey;
    shoal_workqueue_info info;

    if (!read_config(queue, &config))
        return;
    survey = leases_peek(queue, &config, front_read(queue->body));
    info = summarise(&config, survey, appended_peek_tail(queue->body, &config, survey.front));
    if ((survey.front.stamp & STAMP_RESTORING) || !front_holds(queue->body, survey.front)) {
        figure_level(out, "restoring", 1);
        return;
    }
    figure_total(out, "acknowledged", info.acknowledged);
    if (info.waiting != SHOAL_ENDLESS)
        figure_level(out, "remaining", info.waiting + info.leased);
    figure_level(out, "leased", info.leased);
    figure_peer(out, "oldest_holder", survey.oldest_holder);
    if (config.count)
        figure_level(out, "epoch", min_u64(survey.oldest / config.count, config.num_epochs - 1));
    figure_level(out, "returned", survey.returned);
    figure_level(out, "set_aside", info.set_aside);
    figure_level(out, "unsealed", !info.sealed);
    describe_time_left(queue->body, &info, out);
}

const struct object_kind workqueue_kind = {
    .id = KIND_WORKQUEUE,
    .name = "work queue",
    .layout = sizeof(struct workqueue_header) + sizeof(struct lease_cell) +
              sizeof(struct append_buffer) + sizeof(struct work_entry),
    .recover = recover,
    .check = check,
    .describe = describe,
};
