/* A work queue is saved as its options, its list of works, and all that is not acknowledged. */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/kinds.h"
#include "ipc/workqueue/progress.h"
#include "ipc/workqueue/works.h"

/* The words of the state, in the order of the file. */
struct state {
    uint64_t count; /* of works, before slicing */
    uint64_t num_epochs;
    uint64_t seed;
    uint64_t shuffle;
    uint64_t window;
    uint64_t max_leases;
    uint64_t cursor;
    uint64_t total;
    uint64_t num_slices;
    uint64_t max_attempts;
    uint64_t append_capacity;
    uint64_t append_size;
    uint64_t appended_taken;
    uint64_t sealed;
};

_Static_assert(sizeof(struct pending_item) == 5 * sizeof(uint64_t),
               "the file has these as they are");

enum {
    STATE,
    PENDING,
    APPENDED,
    SIZES,
    RECORDS,
    WORKS,
    PREFIX,
    PARTS
};

/* Each is rows of words, or else bytes. Those with no rows are left out of the file. */
static const struct {
    const char *name;
    size_t row;
} parts[PARTS] = {
    [STATE] = {"state", sizeof(struct state)},
    [PENDING] = {"pending", sizeof(struct pending_item)},
    [APPENDED] = {"appended", 1},
    [SIZES] = {"sizes", sizeof(uint64_t)},
    [RECORDS] = {"records", sizeof(uint64_t)},
    [WORKS] = {"works", 1},
    [PREFIX] = {"prefix", 1},
};

static shoal_dtype dtype_of(int which)
{
    return parts[which].row == 1 ? SHOAL_UINT8 : SHOAL_INT64;
}

static shoal_tensor_info describe_part(int which, const void *data, size_t rows)
{
    size_t row = parts[which].row;

    return (shoal_tensor_info){
        .data = (void *)data,
        .dtype = dtype_of(which),
        .ndim = 1,
        .shape = {(int64_t)(row == 1 ? rows : rows * row / sizeof(uint64_t))}};
}

static int add_copy(struct plan *plan, int which, const void *data, size_t rows)
{
    shoal_tensor_info info = describe_part(which, data, rows);

    return rows ? plan_copy(plan, parts[which].name, &info) : 0;
}

static int add_text(struct plan *plan, int which, const char *text, size_t bytes)
{
    shoal_tensor_info info = describe_part(which, NULL, bytes);
    int rc;

    if (!bytes)
        return 0;
    return (rc = plan_shared(plan, parts[which].name, &info)) ? rc : plan_range(plan, text, bytes);
}

static int add_column(struct plan *plan, int which, size_t rows)
{
    shoal_tensor_info info = describe_part(which, NULL, rows);

    return rows ? plan_rows(plan, parts[which].name, &info) : 0;
}

static int add_progress(struct plan *plan, const struct workqueue_config *config,
                        const struct workqueue_progress *progress)
{
    struct state state = {
        .count = config->work_count ? config->work_count : config->count,
        .num_epochs = config->num_epochs,
        .seed = config->seed,
        .shuffle = config->shuffle,
        .window = config->window,
        .max_leases = config->max_leases,
        .cursor = progress->cursor,
        .total = progress->total,
        .num_slices = config->num_slices,
        .max_attempts = config->max_attempts,
        .append_capacity = config->append_capacity,
        .append_size = config->append_size,
        .appended_taken = progress->appended_taken,
        .sealed = progress->sealed,
    };
    int rc;

    if ((rc = add_copy(plan, STATE, &state, 1)) ||
        (rc = add_copy(plan, PENDING, progress->pending, progress->pending_count)))
        return rc;
    return add_copy(plan, APPENDED, progress->texts, progress->text_bytes);
}

/* The list never changes, so it is taken from where it lies. fill() relies on this order. */
static int add_works(struct plan *plan, const struct object *queue)
{
    const struct workqueue_config *config = config_of(queue);
    struct works works = works_of(queue->body, config);
    int rc;

    if ((rc = add_column(plan, SIZES, config->work_count)) ||
        (rc = add_column(plan, RECORDS, config->num_slices ? config->work_count : 0)) ||
        (rc = add_text(plan, WORKS, works.bytes, config->work_bytes)))
        return rc;
    return add_text(plan, PREFIX, works.prefix, config->prefix_size);
}

static void fill(const struct object *queue, const void *notes, uint32_t part, uint64_t first,
                 uint64_t count, void *to)
{
    const struct work_entry *entries = works_of(queue->body, config_of(queue)).entries + first;
    uint64_t *words = to;

    (void)notes;
    for (uint64_t i = 0; i < count; i++)
        words[i] = part ? entries[i].records : entries[i].size;
}

static int plan_queue(const struct object *queue, struct plan *plan)
{
    struct workqueue_progress progress;
    int rc;

    if ((rc = add_works(plan, queue)) || (rc = workqueue_save(queue, &progress)))
        return rc;
    rc = add_progress(plan, config_of(queue), &progress);
    free(progress.pending);
    free(progress.texts);
    return rc;
}

static uint64_t estimate(const struct object *queue)
{
    return config_of(queue)->work_bytes + config_of(queue)->work_count * sizeof(uint64_t);
}

/* A record, read into memory. The options and the progress point into the rest. */
struct loaded {
    void *data[PARTS]; /* each is followed by a NUL */
    size_t rows[PARTS];
    const char **works;
    shoal_workqueue_options options;
    struct workqueue_progress progress;
};

static int refuse(const struct source *source, const char *what)
{
    return fail(SHOAL_ERR_CORRUPT, "work queue '%s' has %s", source->name, what);
}

static int load_part(const struct source *source, int which, struct loaded *loaded)
{
    const shoal_tensor_info *tensor = source_find(source, parts[which].name);
    size_t bytes = tensor ? tensor->bytes : 0;

    /* A later version may add words. */
    if (which == STATE)
        bytes = min_u64(bytes, sizeof(struct state));
    if (tensor && (tensor->dtype != dtype_of(which) || bytes % parts[which].row))
        return refuse(source, "the wrong tensors");
    if (!(loaded->data[which] = calloc(1, bytes + 1)))
        return fail_no_heap();
    loaded->rows[which] = bytes / parts[which].row;
    return tensor ? source_read(source, parts[which].name, 0, bytes, loaded->data[which]) : 0;
}

static int load_state(const struct source *source, struct loaded *loaded)
{
    const struct state *state = loaded->data[STATE];

    if (loaded->rows[STATE] != 1)
        return refuse(source, "the wrong tensors");
    if ((state->shuffle | state->sealed) > 1 || !state->num_epochs ||
        (state->window | state->max_leases | state->max_attempts | state->append_capacity |
         state->append_size) > UINT32_MAX)
        return refuse(source, "impossible options");
    loaded->options = (shoal_workqueue_options){
        .count = state->count,
        .num_epochs = state->num_epochs,
        .seed = state->seed,
        .shuffle = state->shuffle,
        .window = (uint32_t)state->window,
        .max_leases = (uint32_t)state->max_leases,
        .max_attempts = (uint32_t)state->max_attempts,
        .prefix = loaded->data[PREFIX],
        .num_slices = state->num_slices,
        .appendable = state->append_capacity > 0,
        .append_capacity = (uint32_t)state->append_capacity,
        .append_size = (uint32_t)state->append_size,
    };
    loaded->progress = (struct workqueue_progress){
        .total = state->total,
        .cursor = state->cursor,
        .appended_taken = state->appended_taken,
        .sealed = state->sealed,
        .pending = loaded->data[PENDING],
        .pending_count = loaded->rows[PENDING],
        .texts = loaded->data[APPENDED],
        .text_bytes = loaded->rows[APPENDED],
    };
    return 0;
}

static int load_works(const struct source *source, struct loaded *loaded)
{
    const size_t *sizes = loaded->data[SIZES];
    size_t count = loaded->rows[SIZES], offset = 0;

    _Static_assert(sizeof(*sizes) == sizeof(uint64_t), "the sizes are used as they were read");
    if (!count)
        return 0;
    if (count != loaded->options.count ||
        loaded->rows[RECORDS] != (loaded->options.num_slices ? count : 0))
        return refuse(source, "a damaged list of works");
    if (!(loaded->works = (const char **)malloc(count * sizeof(*loaded->works))))
        return fail_no_heap();
    for (size_t i = 0; i < count; offset += sizes[i++]) {
        if (sizes[i] > loaded->rows[WORKS] - offset)
            return refuse(source, "a damaged list of works");
        loaded->works[i] = (const char *)loaded->data[WORKS] + offset;
    }
    loaded->options.works = loaded->works;
    loaded->options.work_sizes = sizes;
    loaded->options.record_counts = loaded->rows[RECORDS] ? loaded->data[RECORDS] : NULL;
    return 0;
}

/* `loaded` comes zeroed, and is to be unloaded in any case. */
static int load(const struct source *source, struct loaded *loaded)
{
    int rc = 0;

    for (int which = 0; !rc && which < PARTS; which++)
        rc = load_part(source, which, loaded);
    if (rc || (rc = load_state(source, loaded)) || (rc = load_works(source, loaded)))
        return rc;
    return workqueue_verify(source->name, &loaded->options, &loaded->progress);
}

static void unload(struct loaded *loaded)
{
    for (int which = 0; which < PARTS; which++)
        free(loaded->data[which]);
    free((void *)loaded->works);
}

/* Leaves the progress that the queue is to go on from. */
static int fit(const struct source *source, const struct object *queue, struct loaded *loaded)
{
    int rc = workqueue_continues(queue, &loaded->options);

    if (!rc)
        return workqueue_has_room(queue, &loaded->progress);
    if (!source->options->restart_changed_queues)
        return fail(rc, "%s; set restart_changed_queues to start it afresh", shoal_last_error());
    loaded->progress = (struct workqueue_progress){0};
    return 0;
}

static int check(const struct source *source, const struct object *queue)
{
    struct loaded loaded = {0};
    int rc = load(source, &loaded);

    if (!rc && queue)
        rc = fit(source, queue, &loaded);
    unload(&loaded);
    return rc;
}

static int create(const struct source *source, shoal_domain *domain)
{
    struct loaded loaded = {0};
    int rc = load(source, &loaded);

    if (!rc)
        rc = workqueue_recreate(domain, source->name, &loaded.options, &loaded.progress);
    unload(&loaded);
    return rc;
}

static int overwrite(const struct source *source, const struct object *queue)
{
    struct loaded loaded = {0};
    int rc = load(source, &loaded);

    if (!rc && !(rc = fit(source, queue, &loaded)))
        rc = workqueue_restore(queue, &loaded.progress);
    unload(&loaded);
    return rc;
}

const struct saved_kind saved_workqueue = {
    .name = "workqueue",
    .kind = &workqueue_kind,
    .estimate = estimate,
    .plan = plan_queue,
    .fill = fill,
    .check = check,
    .create = create,
    .overwrite = overwrite,
};
