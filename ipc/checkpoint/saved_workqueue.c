/* A work queue is saved as two vectors of int64: its state, and the positions still to be done. */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/kinds.h"
#include "ipc/workqueue/progress.h"

#define STATE_PART "state"
#define PENDING_PART "pending"

/* The words of the state, in the order of the file. */
struct state {
    uint64_t count;
    uint64_t num_epochs;
    uint64_t seed;
    uint64_t shuffle;
    uint64_t window;
    uint64_t max_leases;
    uint64_t cursor;
};

static int add_words(struct record *record, const char *name, const void *words, size_t bytes)
{
    struct part *part = record_add_part(record, name);

    if (!part || (bytes && !(part->copy = malloc(bytes))))
        return fail_no_heap();
    if (bytes)
        memcpy(part->copy, words, bytes);
    part->tensor.info = (shoal_tensor_info){
        .data = part->copy,
        .bytes = bytes,
        .dtype = SHOAL_INT64,
        .ndim = 1,
        .shape = {(int64_t)(bytes / sizeof(uint64_t))},
    };
    return 0;
}

static int save(const struct object *queue, struct record *record)
{
    struct workqueue_progress progress;
    struct state state;
    int rc = workqueue_save(queue, &progress);

    if (rc)
        return rc;
    state = (struct state){
        .count = progress.count,
        .num_epochs = progress.num_epochs,
        .seed = progress.seed,
        .shuffle = progress.shuffle,
        .window = progress.window,
        .max_leases = progress.max_leases,
        .cursor = progress.cursor,
    };
    if (!(rc = add_words(record, STATE_PART, &state, sizeof(state))))
        rc = add_words(record, PENDING_PART, progress.pending,
                       progress.pending_count * sizeof(*progress.pending));
    free(progress.pending);
    return rc;
}

static bool holds_words(const struct file_tensor *tensor, size_t least, size_t most)
{
    return tensor && tensor->info.dtype == SHOAL_INT64 &&
           tensor->info.bytes >= least * sizeof(uint64_t) &&
           tensor->info.bytes <= most * sizeof(uint64_t);
}

/* `progress` comes zeroed, and the caller frees its `pending` in any case. */
static int read_progress(const struct source *source, struct workqueue_progress *progress)
{
    const struct file_tensor *words = record_find(source->record, STATE_PART);
    const struct file_tensor *pending = record_find(source->record, PENDING_PART);
    const size_t state_words = sizeof(struct state) / sizeof(uint64_t);
    const char *name = source->record->name;
    struct state state;
    int rc;

    if (!holds_words(words, state_words, state_words) || !holds_words(pending, 0, SHOAL_MAX_LEASES))
        return fail(SHOAL_ERR_CORRUPT, "work queue '%s' has the wrong tensors", name);
    if ((rc = checkpoint_read(source->checkpoint, words, &state)))
        return rc;
    if (state.shuffle > 1 || state.window > UINT32_MAX || state.max_leases > UINT32_MAX)
        return fail(SHOAL_ERR_CORRUPT, "work queue '%s' has impossible options", name);
    *progress = (struct workqueue_progress){
        .count = state.count,
        .num_epochs = state.num_epochs,
        .seed = state.seed,
        .shuffle = state.shuffle,
        .window = (uint32_t)state.window,
        .max_leases = (uint32_t)state.max_leases,
        .cursor = state.cursor,
        .pending = malloc(pending->info.bytes + 1),
        .pending_count = pending->info.bytes / sizeof(uint64_t),
    };
    if (!progress->pending)
        return fail_no_heap();
    return checkpoint_read(source->checkpoint, pending, progress->pending);
}

static int check(const struct source *source, const struct object *queue)
{
    struct workqueue_progress progress = {0};
    int rc = read_progress(source, &progress);

    if (!rc && (rc = workqueue_verify(queue, &progress)) && !queue)
        rc = fail_within(rc, "work queue '%s'", source->record->name);
    free(progress.pending);
    return rc;
}

static int create_from(shoal_domain *domain, const char *name,
                       const struct workqueue_progress *progress)
{
    shoal_workqueue *queue;
    int rc = shoal_workqueue_open(
        domain, name,
        SHOAL_OPTIONS(workqueue, .mode = SHOAL_CREATE, .count = progress->count,
                      .num_epochs = progress->num_epochs, .seed = progress->seed,
                      .shuffle = progress->shuffle, .window = progress->window,
                      .max_leases = progress->max_leases),
        &queue);

    if (rc)
        return rc;
    /* A handle begins with its object. */
    if ((rc = workqueue_restore((const struct object *)queue, progress)))
        object_delete((const struct object *)queue);
    shoal_workqueue_close(queue);
    return rc;
}

static int create(const struct source *source, shoal_domain *domain)
{
    struct workqueue_progress progress = {0};
    int rc = read_progress(source, &progress);

    if (!rc)
        rc = create_from(domain, source->record->name, &progress);
    free(progress.pending);
    return rc;
}

static int overwrite(const struct source *source, const struct object *queue)
{
    struct workqueue_progress progress = {0};
    int rc = read_progress(source, &progress);

    if (!rc)
        rc = workqueue_restore(queue, &progress);
    free(progress.pending);
    return rc;
}

const struct saved_kind saved_workqueue = {
    .name = "workqueue",
    .kind = &workqueue_kind,
    .save = save,
    .check = check,
    .create = create,
    .overwrite = overwrite,
};
