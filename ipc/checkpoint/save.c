/* A save describes the domain's objects in a manifest, and then writes that out as a draft. */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/directory.h"
#include "ipc/checkpoint/header.h"
#include "ipc/checkpoint/kinds.h"
#include "ipc/checkpoint/writer.h"
#include "shm/base/options.h"

#define DEFAULT_TIMEOUT SHOAL_SECONDS(600)

struct save {
    shoal_save_options options;
    struct manifest manifest;
    uint64_t data_offset;
    shoal_save_result result;
};

static int add_metadata(struct manifest *manifest, const shoal_metadata *pairs, size_t count)
{
    size_t bytes = 0;
    int rc;

    for (size_t i = 0; i < count; i++) {
        if (!pairs || !pairs[i].key || !pairs[i].value)
            return fail(SHOAL_ERR_INVALID, "pair %zu of the metadata is NULL, or half of it", i);
        bytes += strlen(pairs[i].key) + strlen(pairs[i].value);
        if (bytes > SHOAL_MAX_METADATA)
            return fail(SHOAL_ERR_LIMIT, "the metadata is over %s; put large values in variables",
                        size_text(SHOAL_MAX_METADATA).text);
        if ((rc = manifest_add_metadata(manifest, pairs[i].key, pairs[i].value)))
            return rc;
    }
    return 0;
}

static int add_object(struct manifest *manifest, const struct saved_kind *saved,
                      const struct object *object)
{
    struct record *record = manifest_add_record(manifest, object->name, saved->name);
    int rc = record ? saved->save(object, record) : fail_no_heap();

    if (rc != LEFT_OUT)
        return rc;
    manifest_drop_record(manifest);
    return 0;
}

static int add_objects(struct manifest *manifest, const struct saved_kind *saved,
                       shoal_domain *domain)
{
    for (uint32_t index = 0; index < names_count(domain); index++) {
        struct object object;
        int rc = object_pin(domain, saved->kind, index, &object);

        if (rc == SHOAL_ERR_NOT_FOUND)
            continue;
        if (rc)
            return rc;
        if (object_read_name(&object))
            rc = add_object(manifest, saved, &object);
        object_unpin(&object);
        if (rc)
            return rc;
    }
    return 0;
}

/* Settles what goes where. The header is made once just for its size, before the checksums exist.
 */
static int plan(struct save *save, shoal_domain *domain)
{
    struct manifest *manifest = &save->manifest;
    struct header header;
    uint64_t data_bytes;
    int rc = add_metadata(manifest, save->options.metadata, save->options.metadata_count);

    for (const struct saved_kind *const *saved = saved_kinds; !rc && *saved; saved++)
        rc = add_objects(manifest, *saved, domain);
    if (rc || (rc = manifest_list_tensors(manifest)))
        return rc;
    data_bytes = safetensors_lay_out(manifest->tensors, manifest->tensor_count);
    if ((rc = header_encode(manifest, WRITER_ALIGNMENT, &header)))
        return rc;
    free(header.bytes);
    save->data_offset = header.size;
    save->result.bytes = header.size + data_bytes;
    save->result.objects = manifest->record_count;
    return 0;
}

static int write_data(struct save *save, struct writer *writer)
{
    int rc = writer_seek(writer, save->data_offset);

    for (size_t i = 0; !rc && i < save->manifest.tensor_count; i++) {
        struct file_tensor *tensor = save->manifest.tensors[i];

        rc = writer_append(writer, tensor->info.data, tensor->info.bytes, &tensor->checksum);
    }
    return rc;
}

static int write_header(const struct save *save, struct writer *writer)
{
    struct header header;
    int rc;

    if ((rc = writer_seek(writer, 0)) ||
        (rc = header_encode(&save->manifest, WRITER_ALIGNMENT, &header)))
        return rc;
    rc = writer_append(writer, header.bytes, header.size, NULL);
    free(header.bytes);
    return rc;
}

static int write_file(struct save *save, int fd)
{
    struct writer writer;
    int rc = writer_open(&writer, fd, save->result.bytes, !save->options.no_io_uring,
                         !save->options.no_direct_io);

    if (!rc && !(rc = write_data(save, &writer)) && !(rc = write_header(save, &writer)))
        rc = writer_finish(&writer, save->result.bytes);
    save->result.io_uring = writer.io_uring;
    save->result.direct_io = writer.direct_io;
    writer_close(&writer);
    return rc;
}

static int write_checkpoint(struct save *save, const char *directory)
{
    const shoal_save_options *options = &save->options;
    uint64_t step = save->manifest.step;
    struct draft draft;
    int rc = draft_open(&draft, directory, options->timeout ? options->timeout : DEFAULT_TIMEOUT);

    if (!rc && !(rc = write_file(save, draft.fd)))
        rc = draft_commit(&draft, step);
    if (!rc && options->keep && (rc = draft_prune(&draft, step, options->keep)))
        rc = fail_within(rc, "the new checkpoint is durable, but older ones remain");
    draft_close(&draft);
    return rc;
}

int shoal_checkpoint_save(shoal_domain *domain, const char *directory, uint64_t step,
                          const shoal_save_options *options, shoal_save_result *result)
{
    struct save save = {.manifest.step = step};
    int rc;

    if ((rc = domain_enter(domain)) || (rc = directory_check_path(directory)) ||
        (rc = options_read(&save.options, options)))
        return rc;
    if (step == SHOAL_NEWEST)
        return fail(SHOAL_ERR_INVALID, "SHOAL_NEWEST is no step to save");
    if (!(rc = plan(&save, domain)))
        rc = write_checkpoint(&save, directory);
    manifest_free(&save.manifest);
    if (rc)
        return fail_within(rc, "saving step %" PRIu64 " in '%s'", step, directory);
    return result ? report_write(result, &save.result) : 0;
}
