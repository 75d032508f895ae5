/* A checkpoint's variables into the store, through its public calls. */
#include <shoal/store.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/file/reader.h"
#include "ipc/store/variable.h"
#include "shm/base/options.h"

#define PIECE_BYTES (256 * KiB)

struct target {
    const struct entry *entry;
    char *name;
    shoal_variable *variable;
    bool created;
    char *failure; /* of fill(), whose message the store replaces */
};

static int fill(const shoal_shard *whole, void *context)
{
    struct target *target = context;
    int rc = checkpoint_read(target->entry->file, &target->entry->part->tensor, whole->view.data);

    target->created = !rc;
    if (rc)
        target->failure = strdup(shoal_last_error());
    return rc;
}

static int open_target(struct target *target, shoal_domain *domain, shoal_open_mode mode,
                       const shoal_import_options *asked)
{
    shoal_variable_options options = variable_options_like(&target->entry->part->tensor.info);
    int rc;

    options.mode = mode;
    options.fill = fill;
    options.context = target;
    options.placement = asked->placement;
    options.not_saved = asked->not_saved;
    rc = shoal_variable_open(domain, target->name, &options, &target->variable);
    return rc && target->failure ? fail(rc, "%s", target->failure) : rc;
}

static int find_targets(const shoal_checkpoint *checkpoint, shoal_domain *domain,
                        const shoal_import_options *options, struct target *targets, size_t *count)
{
    for (size_t i = 0; i < checkpoint->entry_count; i++) {
        const struct entry *entry = &checkpoint->entries[i];
        struct target *target = &targets[*count];
        int rc;

        if (strcmp(entry->record->kind, "variable") || *entry->part->name || entry->record->delta)
            continue;
        if (asprintf(&target->name, "%s%s", options->prefix ? options->prefix : "",
                     entry->record->name) < 0)
            return fail_no_heap();
        ++*count;
        target->entry = entry;
        rc = open_target(target, domain, SHOAL_JOIN, options);
        if (rc && rc != SHOAL_ERR_NOT_FOUND)
            return fail_within(rc, "tensor '%s'", entry->record->name);
    }
    return 0;
}

/* All that can be taken back. */
static int prepare(struct target *targets, size_t count, shoal_domain *domain,
                   const shoal_import_options *options)
{
    int rc = 0;

    for (struct target *target = targets; !rc && target < targets + count; target++) {
        const struct entry *entry = target->entry;

        if (!target->variable)
            rc = open_target(target, domain, SHOAL_CREATE_OR_JOIN, options);
        if (!rc && !target->created && !entry->file->foreign)
            rc = checkpoint_read(entry->file, &entry->part->tensor, NULL);
    }
    for (size_t i = 0; rc && i < count; i++)
        if (targets[i].created && targets[i].variable)
            shoal_domain_delete(domain, targets[i].name);
    return rc;
}

/* Piece by piece, since the variable may be partitioned. */
static int overwrite(const struct target *target, void *piece)
{
    const struct file_tensor *tensor = &target->entry->part->tensor;
    size_t element = shoal_dtype_size(tensor->info.dtype);

    for (uint64_t done = 0; done < tensor->info.bytes; done += PIECE_BYTES) {
        size_t size = min_u64(tensor->info.bytes - done, PIECE_BYTES);
        int rc;

        if ((rc = checkpoint_copy(target->entry->file, tensor, done, size, piece)) ||
            (rc = shoal_variable_write(target->variable, done / element, size / element, piece)))
            return fail_within(rc, "the variables are left partly written");
    }
    return 0;
}

int shoal_checkpoint_import(shoal_domain *domain, shoal_checkpoint *checkpoint,
                            const shoal_import_options *options)
{
    shoal_import_options asked;
    struct target *targets;
    size_t count = 0;
    void *piece;
    int rc;

    if ((rc = domain_enter(domain)) || (rc = options_read(&asked, options)))
        return rc;
    if (!checkpoint)
        return fail_null("checkpoint");
    targets = calloc(checkpoint->entry_count + 1, sizeof(*targets));
    piece = malloc(PIECE_BYTES);
    if (!targets || !piece)
        rc = fail_no_heap();
    else if (!(rc = find_targets(checkpoint, domain, &asked, targets, &count)))
        rc = prepare(targets, count, domain, &asked);
    for (size_t i = 0; i < count; i++) {
        if (!rc && !targets[i].created)
            rc = overwrite(&targets[i], piece);
        shoal_variable_close(targets[i].variable);
        free(targets[i].failure);
        free(targets[i].name);
    }
    free(targets);
    free(piece);
    return rc ? fail_within(rc, "importing '%s'", checkpoint->path) : 0;
}
