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

int source_refuse_unknown(const struct source *source, const char *what)
{
    return fail(SHOAL_ERR_VERSION, "'%s' has a kind of %s that Shoal %s lacks; use a newer Shoal",
                source->name, what, shoal_version());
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

static void release_tensors(const struct load *load, const struct source *source)
{
    for (size_t i = 0; source->tensors && i < source->record->part_count; i++)
        if (source->tensors[i])
            hold_release(heap_of(load->domain), source->tensors[i]);
    free(source->tensors);
}

static bool will_keep(const struct target *target, const struct part *part)
{
    return target->fate == MISSING && target->saved->keeps &&
           target->saved->keeps(target->sources, part->name);
}

static const struct part *part_of(const struct file_tensor *tensor)
{
    return (const void *)((const char *)tensor - offsetof(struct part, tensor));
}

/* A tensor's `source` is free while reading, and names its target. Adds the room that is needed. */
static int mark_wanted(struct target *target, uint64_t *room)
{
    struct source *whole = target->sources;

    if (target->fate == MISSING && target->saved->keeps &&
        !(whole->tensors = calloc(whole->record->part_count + 1, sizeof(*whole->tensors))))
        return fail_no_heap();
    for (const struct source *source = whole; target->fate != SPARED && source;
         source = source->next)
        for (size_t i = 0; i < source->record->part_count; i++) {
            struct part *part = &source->record->parts[i];

            part->tensor.source = target;
            *room += will_keep(target, part) ? 0 : stage_room(&part->tensor);
        }
    return 0;
}

/* Nobody else sees a new tensor until its object is made. If it has no room, create() will say. */
static void *place(void *context, struct file_tensor *tensor)
{
    const struct load *load = context;
    const struct source *whole = ((struct target *)tensor->source)->sources;
    shoal_tensor_info *info = &tensor->info;
    shoal_tensor made;
    hold_ref *hold;

    if (info->data)
        return info->data;
    hold = &whole->tensors[part_of(tensor) - whole->record->parts];
    if (!shoal_tensor_alloc(load->domain, info->dtype, info->ndim, info->shape,
                            SHOAL_OPTIONS(tensor, .placement = load->options->placement), &made) &&
        !tensor_ref(heap_of(load->domain), made, hold))
        info->data = hold_data(heap_of(load->domain), *hold);
    return info->data;
}

static bool finds_place(struct load *load, struct file_tensor *tensor)
{
    return tensor->source && (will_keep(tensor->source, part_of(tensor)) ||
                              (tensor->info.data = stage_take(&load->stage, tensor)));
}

/*
 * Verifies each run of wanted tensors, in memory of their own or else in the stage. What has
 * neither stays in the page cache, from where it is read again.
 */
static int stage_file(struct load *load, shoal_checkpoint *file)
{
    struct file_tensor **tensors = file->manifest.tensors;
    size_t count = file->manifest.tensor_count;
    int rc = 0;

    for (size_t first = 0, end; !rc && first < count; first = end + 1) {
        for (end = first; end < count && finds_place(load, tensors[end]);)
            end++;
        rc = checkpoint_read_run(file, first, end - first, place, load);
        if (!rc && end < count && tensors[end]->source)
            rc = checkpoint_read(file, tensors[end], NULL);
    }
    return rc;
}

static int stage_chain(struct load *load, shoal_checkpoint *checkpoint)
{
    uint64_t room = 0;
    int rc;

    for (struct target *target = load->targets; target->saved; target++)
        if ((rc = mark_wanted(target, &room)))
            return rc;
    stage_open(&load->stage, load->domain, room);
    for (shoal_checkpoint *file = checkpoint; file; file = file->base)
        if ((rc = stage_file(load, file)))
            return file == checkpoint ? rc : fail_within(rc, "its base '%s'", file->path);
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

#define NOTED_WORDS ARRAY_SIZE(((struct overwrite *)NULL)->objects)

static uint64_t *word_of(uint64_t *noted, struct name_id id)
{
    return &noted[id.index / 64 % NOTED_WORDS];
}

static uint64_t bit_of(struct name_id id)
{
    return UINT64_C(1) << id.index % 64;
}

static void note_present(const struct load *load, uint64_t *noted)
{
    for (const struct target *target = load->targets; target->saved; target++)
        if (target->fate == PRESENT)
            *word_of(noted, target->object.id) |= bit_of(target->object.id);
}

void load_note_overwrite(const struct load *load, bool afresh)
{
    uint64_t *noted = journal_of(load->domain)->overwrite.objects;

    if (afresh)
        memset(noted, 0, min_u64(names_count(load->domain) / 64 + 1, NOTED_WORDS) * sizeof(*noted));
    note_present(load, noted);
}

int load_check_overwrite(const struct load *load)
{
    uint64_t *noted = journal_of(load->domain)->overwrite.objects, own[NOTED_WORDS] = {0};
    struct object object;
    int rc = SHOAL_END;

    note_present(load, own);
    for (const struct saved_kind *const *saved = saved_kinds; *saved && rc == SHOAL_END; saved++)
        for (uint32_t index = 0;
             !(rc = object_pin_next(load->domain, (*saved)->kind, &index, &object));) {
            object_unpin(&object);
            if (*word_of(noted, object.id) & ~*word_of(own, object.id) & bit_of(object.id))
                return fail(SHOAL_ERR_TORN,
                            "a restore from elsewhere was cut short, and this one would not mend "
                            "'%s'; repeat that one, or delete the object",
                            object.name);
        }
    return rc == SHOAL_END ? 0 : rc;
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
    stage_close(&load->stage);
    *load = (struct load){.domain = load->domain, .options = load->options};
}
