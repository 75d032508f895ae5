#include "ipc/checkpoint/file/manifest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/file/escape.h"

/* Room for one more item, in an array whose capacity is its count rounded up to a power of two. */
static void *grow(void *items, size_t count, size_t item_size)
{
    if (count && !is_power_of_two(count))
        return items;
    return reallocarray(items, count ? 2 * count : 1, item_size);
}

struct record *manifest_add_record(struct manifest *manifest, const char *name, const char *kind)
{
    struct record *record = grow(manifest->records, manifest->record_count, sizeof(*record));

    if (!record)
        return NULL;
    manifest->records = record;
    record += manifest->record_count++;
    *record = (struct record){.name = strdup(name), .kind = strdup(kind)};
    return record->name && record->kind ? record : NULL;
}

static char *tensor_key(const char *object, const char *part)
{
    char *name = percent_encode(object);
    char *suffix = percent_encode(part);
    char *key;

    if (!name || !suffix || asprintf(&key, "%s%s%s", name, *part ? PART_SEPARATOR : "", suffix) < 0)
        key = NULL;
    free(suffix);
    free(name);
    return key;
}

struct part *record_add_part(struct record *record, const char *name)
{
    struct part *part = grow(record->parts, record->part_count, sizeof(*part));

    if (!part)
        return NULL;
    record->parts = part;
    part += record->part_count++;
    *part = (struct part){.name = strdup(name), .tensor.key = tensor_key(record->name, name)};
    return part->name && part->tensor.key ? part : NULL;
}

int manifest_add_metadata(struct manifest *manifest, const char *key, const char *value)
{
    shoal_metadata *pair = grow(manifest->metadata, manifest->metadata_count, sizeof(*pair));

    if (!pair)
        return fail_no_heap();
    manifest->metadata = pair;
    pair += manifest->metadata_count++;
    *pair = (shoal_metadata){strdup(key), strdup(value)};
    return pair->key && pair->value ? 0 : fail_no_heap();
}

void manifest_drop_record(struct manifest *manifest)
{
    struct record *record = &manifest->records[--manifest->record_count];

    for (size_t i = 0; i < record->part_count; i++) {
        struct part *part = &record->parts[i];

        shoal_tensor_release(part->hold);
        free(part->copy);
        free(part->tensor.key);
        free(part->name);
    }
    free(record->parts);
    free(record->kind);
    free(record->name);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const struct record *)left)->name, ((const struct record *)right)->name);
}

int manifest_sort_records(struct manifest *manifest)
{
    struct record *records = manifest->records;

    if (records)
        qsort(records, manifest->record_count, sizeof(*records), by_name);
    for (size_t i = 1; records && i < manifest->record_count; i++)
        if (!by_name(&records[i - 1], &records[i]))
            return fail(SHOAL_ERR_CORRUPT, "two objects are called '%s'", records[i].name);
    return 0;
}

int manifest_list_tensors(struct manifest *manifest)
{
    size_t count = 0;

    for (size_t i = 0; i < manifest->record_count; i++)
        count += manifest->records[i].part_count;
    free(manifest->tensors);
    manifest->tensor_count = 0;
    if (!(manifest->tensors = calloc(count + 1, sizeof(struct file_tensor *))))
        return fail_no_heap();
    for (size_t i = 0; i < manifest->record_count; i++)
        for (size_t j = 0; j < manifest->records[i].part_count; j++)
            manifest->tensors[manifest->tensor_count++] = &manifest->records[i].parts[j].tensor;
    return 0;
}

const struct file_tensor *record_find(const struct record *record, const char *part)
{
    for (size_t i = 0; i < record->part_count; i++)
        if (!strcmp(record->parts[i].name, part))
            return &record->parts[i].tensor;
    return NULL;
}

void manifest_free(struct manifest *manifest)
{
    while (manifest->record_count)
        manifest_drop_record(manifest);
    for (size_t i = 0; i < manifest->metadata_count; i++) {
        free((char *)manifest->metadata[i].key);
        free((char *)manifest->metadata[i].value);
    }
    free(manifest->metadata);
    free(manifest->records);
    free(manifest->tensors);
}
