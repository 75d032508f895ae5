/* What users ask of an open checkpoint. */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/file/reader.h"
#include "shm/base/options.h"

int shoal_checkpoint_describe(shoal_checkpoint *checkpoint, shoal_checkpoint_info *info)
{
    const struct manifest *manifest;
    shoal_checkpoint_info whole;

    if (!checkpoint)
        return fail_null("checkpoint");
    manifest = &checkpoint->manifest;
    whole = (shoal_checkpoint_info){
        .step = manifest->lineage.self.step,
        .path = checkpoint->path,
        .objects = checkpoint->foreign ? checkpoint->entry_count : manifest->record_count,
        .metadata = manifest->metadata,
        .metadata_count = manifest->metadata_count,
        .tensors = checkpoint->entry_count,
        .id = manifest->lineage.self.id,
        .time = manifest->lineage.time,
        .base = checkpoint->base,
        .foreign = checkpoint->foreign,
        .skipped = checkpoint->skipped,
        .damage = checkpoint->damage,
    };
    for (const shoal_checkpoint *file = checkpoint; file; file = file->shard)
        whole.bytes += file->bytes;
    return report_write(info, &whole);
}

const char *shoal_checkpoint_metadata(shoal_checkpoint *checkpoint, const char *key)
{
    for (size_t i = 0; checkpoint && key && i < checkpoint->manifest.metadata_count; i++)
        if (!strcmp(checkpoint->manifest.metadata[i].key, key))
            return checkpoint->manifest.metadata[i].value;
    return NULL;
}

int shoal_checkpoint_verify(shoal_checkpoint *checkpoint)
{
    if (!checkpoint)
        return fail_null("checkpoint");
    for (const shoal_checkpoint *file = checkpoint; file;
         file = file->base ? file->base : file->shard) {
        int rc = checkpoint_verify(file);

        if (rc)
            return fail_within(rc, "checkpoint '%s'", file->path);
    }
    return 0;
}

static int describe_entry(const struct entry *found, shoal_checkpoint_entry *entry)
{
    const struct file_tensor *tensor = &found->part->tensor;
    shoal_checkpoint_entry whole = {
        .name = found->record->name,
        .part = found->part->name,
        .kind = found->record->kind,
        .key = tensor->key,
        .delta = found->record->delta,
        .dtype = tensor->info.dtype,
        .ndim = tensor->info.ndim,
        .bytes = tensor->info.bytes,
    };

    memcpy(whole.shape, tensor->info.shape, sizeof(whole.shape));
    return report_write(entry, &whole);
}

int shoal_checkpoint_entry_at(shoal_checkpoint *checkpoint, uint64_t index,
                              shoal_checkpoint_entry *entry)
{
    if (!checkpoint)
        return fail_null("checkpoint");
    if (index >= checkpoint->entry_count)
        return fail(SHOAL_ERR_NOT_FOUND, "checkpoint '%s' has only %zu tensors", checkpoint->path,
                    checkpoint->entry_count);
    return describe_entry(&checkpoint->entries[index], entry);
}

struct wanted {
    const char *name, *part;
};

static int wanted_to_entry(const void *left, const void *right)
{
    const struct wanted *wanted = left;
    const struct entry *entry = right;
    int order = strcmp(wanted->name, entry->record->name);

    return order ? order : strcmp(wanted->part, entry->part->name);
}

static int look_up(const shoal_checkpoint *checkpoint, const char *name, const char *part,
                   const struct entry **found)
{
    const struct wanted wanted = {name, part ? part : ""};

    if (!checkpoint || !name)
        return fail(SHOAL_ERR_INVALID, "the checkpoint or the tensor's name is NULL");
    *found = bsearch(&wanted, checkpoint->entries, checkpoint->entry_count, sizeof(**found),
                     wanted_to_entry);
    if (*found)
        return 0;
    if (checkpoint_find(checkpoint, name))
        return fail(SHOAL_ERR_NOT_FOUND, "in checkpoint '%s', %s '%s' has no part '%s'",
                    checkpoint->path, checkpoint_find(checkpoint, name)->kind, name, wanted.part);
    return fail(SHOAL_ERR_NOT_FOUND, "checkpoint '%s' has no tensor '%s'", checkpoint->path, name);
}

int shoal_checkpoint_lookup(shoal_checkpoint *checkpoint, const char *name, const char *part,
                            shoal_checkpoint_entry *entry)
{
    const struct entry *found;
    int rc = look_up(checkpoint, name, part, &found);

    return rc ? rc : describe_entry(found, entry);
}

int shoal_checkpoint_read(shoal_checkpoint *checkpoint, const char *name, const char *part,
                          size_t bytes, void *data)
{
    const struct file_tensor *tensor;
    const struct entry *found;
    int rc = look_up(checkpoint, name, part, &found);

    if (rc)
        return rc;
    if (bytes && !data)
        return fail_null("data");
    tensor = &found->part->tensor;
    if (bytes != tensor->info.bytes)
        rc = fail(SHOAL_ERR_SHAPE, "tensor '%s' has %zu bytes, not %zu", tensor->key,
                  tensor->info.bytes, bytes);
    else
        rc = checkpoint_read(found->file, tensor, data);
    return rc ? fail_within(rc, "checkpoint '%s'", found->file->path) : 0;
}
