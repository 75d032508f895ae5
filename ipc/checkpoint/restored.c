#include "ipc/checkpoint/restored.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/file/reader.h"
#include "ipc/checkpoint/outline.h"

struct restored {
    shoal_restored public;
    struct manifest kept; /* owns the strings and the data */
    shoal_named_tensor tensors[];
};

static int add_tensor(struct restored *restored, const shoal_checkpoint *checkpoint,
                      const struct record *record)
{
    const struct file_tensor *tensor = record_find(record, "");
    shoal_named_tensor *out = &restored->tensors[restored->public.tensor_count];
    struct record *copy;
    struct part *part;

    if (!tensor)
        return fail(SHOAL_ERR_CORRUPT, "tensor '%s' has no data", record->name);
    if (!(copy = manifest_add_record(&restored->kept, record->name, USER_TENSOR)) ||
        !(part = record_add_part(copy, "")) ||
        !(part->copy = aligned_alloc(CACHE_LINE, align_up(tensor->info.bytes + 1, CACHE_LINE))))
        return fail_no_heap();
    *out = (shoal_named_tensor){copy->name, tensor->info};
    out->info.data = part->copy;
    restored->public.tensor_count++;
    if (checkpoint)
        return checkpoint_read(checkpoint, tensor, part->copy);
    memcpy(part->copy, tensor->info.data, tensor->info.bytes);
    return 0;
}

static int add_all(struct restored *restored, const shoal_checkpoint *checkpoint,
                   const struct manifest *manifest, bool with_tensors)
{
    int rc = 0;

    for (size_t i = 0; !rc && i < manifest->metadata_count; i++)
        rc = manifest_add_metadata(&restored->kept, manifest->metadata[i].key,
                                   manifest->metadata[i].value);
    for (size_t i = 0; !rc && with_tensors && i < manifest->record_count; i++)
        if (!strcmp(manifest->records[i].kind, USER_TENSOR))
            rc = add_tensor(restored, checkpoint, &manifest->records[i]);
    return rc;
}

int restored_make(const shoal_checkpoint *checkpoint, const struct manifest *manifest,
                  uint64_t step, bool with_tensors, shoal_restored **made)
{
    size_t most = manifest && with_tensors ? manifest->record_count : 0;
    struct restored *restored = calloc(1, sizeof(*restored) + most * sizeof(*restored->tensors));
    int rc;

    if (!restored)
        return fail_no_heap();
    if (manifest && (rc = add_all(restored, checkpoint, manifest, with_tensors))) {
        shoal_restored_free(&restored->public);
        return rc;
    }
    restored->public.step = step;
    restored->public.from_memory = manifest && !checkpoint;
    restored->public.metadata = restored->kept.metadata;
    restored->public.metadata_count = restored->kept.metadata_count;
    restored->public.tensors = restored->tensors;
    *made = &restored->public;
    return 0;
}

const char *shoal_restored_metadata(const shoal_restored *restored, const char *key)
{
    for (size_t i = 0; restored && key && i < restored->metadata_count; i++)
        if (!strcmp(restored->metadata[i].key, key))
            return restored->metadata[i].value;
    return NULL;
}

void shoal_restored_free(shoal_restored *restored)
{
    if (!restored)
        return;
    free((void *)restored->damage);
    manifest_free(&((struct restored *)restored)->kept);
    free(restored);
}
