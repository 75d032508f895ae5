#include "ipc/checkpoint/load.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/journal.h"
#include "ipc/checkpoint/outline.h"
#include "shm/base/copy.h"

enum fate {
    MISSING,
    CREATED,
    PRESENT, /* and to be overwritten */
    SPARED,
};

struct target {
    struct source *sources; /* the whole record, then its deltas */
    size_t source_count;
    const struct saved_kind *saved;
    struct object object;
    enum fate fate;
};

const shoal_tensor_info *source_find(const struct source *source, const char *part)
{
    const struct file_tensor *tensor = record_find(source->record, part);

    return tensor ? &tensor->info : NULL;
}

const char *source_part(const struct source *source, size_t number)
{
    return number < source->record->part_count ? source->record->parts[number].name : NULL;
}

hold_ref source_tensor(const struct source *source, const char *part)
{
    for (size_t i = 0; source->tensors && i < source->record->part_count; i++)
        if (!strcmp(source->record->parts[i].name, part))
            return source->tensors[i];
    return 0;
}

int source_read(const struct source *source, const char *part, uint64_t offset, uint64_t bytes,
                void *to)
{
    const struct file_tensor *tensor = record_find(source->record, part);
    const uint8_t *from;

    if (!tensor || offset > tensor->info.bytes || bytes > tensor->info.bytes - offset)
        return fail(SHOAL_ERR_CORRUPT, "part '%s' of '%s' is missing or too short", part,
                    source->name);
    if (!bytes)
        return 0;
    if (!tensor->info.data)
        return checkpoint_copy(source->checkpoint, tensor, offset, bytes, to);
    from = (const uint8_t *)tensor->info.data + offset;
    if (from != to)
        (bytes < COPY_FITS_CACHE ? memcpy : copy_past_cache)(to, from, bytes);
    return 0;
}

static const struct saved_kind *find_kind(const char *name)
{
    const struct saved_kind *const *saved = saved_kinds;

    while (*saved && strcmp((*saved)->name, name))
        saved++;
    return *saved;
}

static int trace_sources(const struct load *load, const shoal_checkpoint *checkpoint,
                         const struct record *record, struct target *target)
{
    struct source chain[SHOAL_MAX_CHAIN];
    size_t count = 0;

    for (;; checkpoint = checkpoint->base, record = checkpoint_find(checkpoint, record->name)) {
        chain[count++] = (struct source){.name = record->name,
                                         .options = load->options,
                                         .checkpoint = checkpoint,
                                         .record = record};
        if (!checkpoint || !record->delta)
            break;
    }
    if (count > 1 && !target->saved->has_deltas)
        return fail(SHOAL_ERR_CORRUPT, "'%s' is a %s, and cannot be a delta", record->name,
                    record->kind);
    if (!(target->sources = malloc(count * sizeof(*chain))))
        return fail_no_heap();
    for (size_t i = 0; i < count; i++) {
        target->sources[i] = chain[count - 1 - i];
        target->sources[i].next = i + 1 < count ? &target->sources[i + 1] : NULL;
    }
    target->source_count = count;
    return 0;
}

static int find_object(const struct load *load, struct target *target)
{
    int rc = object_open(load->domain, target->saved->kind, target->sources->name, SHOAL_JOIN,
                         &target->object);

    target->fate = !rc ? PRESENT : load->options->existing_only ? SPARED : MISSING;
    return rc == SHOAL_ERR_NOT_FOUND ? 0 : rc;
}

static int add_target(struct load *load, const shoal_checkpoint *checkpoint,
                      const struct record *record)
{
    struct target *target = &load->targets[load->target_count];
    int rc;

    if (!strcmp(record->kind, USER_TENSOR) || !request_covers(load->options->scope, record->name))
        return 0;
    if (!(target->saved = find_kind(record->kind)))
        return fail(SHOAL_ERR_VERSION, "'%s' is a %s, which Shoal %s cannot restore", record->name,
                    record->kind, shoal_version());
    if ((rc = trace_sources(load, checkpoint, record, target)))
        return rc;
    load->target_count++;
    return find_object(load, target);
}

/* A tensor's `source` is free while reading. */
static void mark_wanted(struct target *target)
{
    for (size_t i = 0; target->fate != SPARED && i < target->source_count; i++)
        for (size_t part = 0; part < target->sources[i].record->part_count; part++)
            target->sources[i].record->parts[part].tensor.source = target;
}

/* Nobody else sees these until the object is made. One that has no room is left to create(). */
static int make_tensors(const struct load *load, struct target *target)
{
    const shoal_tensor_options *options =
        SHOAL_OPTIONS(tensor, .placement = load->options->placement);
    struct source *source = target->sources;

    if (target->fate != MISSING || !target->saved->keeps)
        return 0;
    if (!(source->tensors = calloc(source->record->part_count + 1, sizeof(*source->tensors))))
        return fail_no_heap();
    for (size_t i = 0; i < source->record->part_count; i++) {
        struct part *part = &source->record->parts[i];
        shoal_tensor_info *info = &part->tensor.info;
        shoal_tensor tensor;

        if (target->saved->keeps(source, part->name) &&
            !shoal_tensor_alloc(load->domain, info->dtype, info->ndim, info->shape, options,
                                &tensor) &&
            !tensor_ref(heap_of(load->domain), tensor, &source->tensors[i]))
            info->data = hold_data(heap_of(load->domain), source->tensors[i]);
    }
    return 0;
}

static void release_tensors(const struct load *load, const struct source *source)
{
    for (size_t i = 0; source->tensors && i < source->record->part_count; i++)
        if (source->tensors[i])
            hold_release(heap_of(load->domain), source->tensors[i]);
    free(source->tensors);
}

static int land(void *context, const struct file_tensor *tensor, uint64_t offset, size_t size,
                const void *bytes)
{
    (void)context;
    memcpy((uint8_t *)tensor->info.data + offset, bytes, size);
    return 0;
}

static bool fits_stage(const struct file_tensor *tensor, uint64_t room)
{
    return room && tensor->source && !tensor->info.data &&
           tensor->offset + tensor->info.bytes <= room;
}

/*
 * Verifies each run of wanted tensors, in memory of their own or else in the stage. What has
 * neither stays in the page cache, from where it is read again; new private memory costs as much as
 * that.
 */
static int stage_file(shoal_checkpoint *file, uint8_t *image, uint64_t room)
{
    struct file_tensor **tensors = file->manifest.tensors;
    size_t count = file->manifest.tensor_count;
    int rc = 0;

    for (size_t first = 0, end = 0; !rc && first < count; first = end) {
        if (tensors[first]->info.data) {
            while (end < count && tensors[end]->info.data)
                end++;
            rc = checkpoint_scan(file, first, end - first, land, NULL);
        } else if (fits_stage(tensors[first], room)) {
            for (; end < count && fits_stage(tensors[end], room); end++)
                tensors[end]->info.data = image + tensors[end]->offset;
            rc = checkpoint_read_image(file, first, end - first, image);
        } else if (tensors[end++]->source) {
            rc = checkpoint_read(file, tensors[first], NULL);
        }
    }
    return rc;
}

static int stage_chain(struct load *load, shoal_checkpoint *checkpoint)
{
    struct snapshot *stage = &load->stage;
    uint64_t used = 0;
    int rc;

    if (!atomic_load(&journal_of(load->domain)->kept.serial))
        snapshot_join_to_write(load->domain, stage);
    for (struct target *target = load->targets; target->saved; target++) {
        mark_wanted(target);
        if ((rc = make_tensors(load, target)))
            return rc;
    }
    for (shoal_checkpoint *file = checkpoint; file; file = file->base) {
        if ((rc = stage_file(file, stage->data ? stage->data + used : NULL, stage->size - used)))
            return file == checkpoint ? rc : fail_within(rc, "its base '%s'", file->path);
        used = min_u64(used + align_up(file->bytes - file->data_offset, LAYOUT_PAGE), stage->size);
    }
    return 0;
}

static int check(struct target *target)
{
    int rc;

    if (target->fate == SPARED)
        return 0;
    rc = target->saved->check(target->sources, target->fate == PRESENT ? &target->object : NULL);
    if (rc == LEFT_OUT)
        target->fate = SPARED;
    return rc < 0 ? rc : 0;
}

int load_prepare(struct load *load, shoal_checkpoint *checkpoint, const struct manifest *manifest)
{
    int rc = 0;

    if (!(load->targets = calloc(manifest->record_count + 1, sizeof(*load->targets))))
        return fail_no_heap();
    for (size_t i = 0; !rc && i < manifest->record_count; i++)
        rc = add_target(load, checkpoint, &manifest->records[i]);
    if (!rc && checkpoint)
        rc = stage_chain(load, checkpoint);
    for (struct target *target = load->targets; !rc && target->saved; target++)
        rc = check(target);
    return rc;
}

static int create(const struct load *load, struct target *target)
{
    int rc = 0;

    while (!rc && target->fate == MISSING) {
        rc = target->saved->create(target->sources, load->domain);
        if (!rc)
            target->fate = CREATED;
        else if (rc == SHOAL_ERR_EXISTS && !(rc = find_object(load, target)))
            rc = check(target);
    }
    return rc;
}

static int create_missing(const struct load *load)
{
    struct target *targets = load->targets;
    int rc = 0;

    for (const struct saved_kind *const *saved = saved_kinds; *saved; saved++)
        for (size_t i = 0; !rc && i < load->target_count; i++)
            if (targets[i].saved == *saved)
                rc = create(load, &targets[i]);
    for (size_t i = 0; rc && i < load->target_count; i++)
        if (targets[i].fate == CREATED)
            shoal_domain_delete(load->domain, targets[i].sources->name);
    return rc;
}

int load_apply(struct load *load)
{
    const struct target *targets = load->targets;
    int rc = create_missing(load);

    if (rc)
        return rc;
    load->overwriting = true;
    for (const struct saved_kind *const *saved = saved_kinds; *saved; saved++)
        for (size_t i = 0; i < load->target_count; i++)
            if (targets[i].saved == *saved && targets[i].fate == PRESENT &&
                (rc = (*saved)->overwrite(targets[i].sources, &targets[i].object)))
                return fail_within(rc, "the domain is left partly restored");
    for (size_t i = 0; i < load->target_count; i++)
        load->objects += targets[i].fate != SPARED;
    return 0;
}

void load_clear(struct load *load)
{
    for (size_t i = 0; i < load->target_count; i++) {
        object_close(&load->targets[i].object);
        release_tensors(load, load->targets[i].sources);
        free(load->targets[i].sources);
    }
    free(load->targets);
    snapshot_close(&load->stage);
    *load = (struct load){.domain = load->domain, .options = load->options};
}
