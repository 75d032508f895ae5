/* A save describes the domain's objects in a manifest, and then writes that out as a draft. */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/file/header.h"
#include "ipc/checkpoint/file/write.h"
#include "ipc/checkpoint/kinds.h"
#include "shm/base/options.h"

#define DEFAULT_TIMEOUT SHOAL_SECONDS(600)

struct save {
    shoal_save_options options;
    struct manifest manifest;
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

static int plan(struct save *save, shoal_domain *domain)
{
    struct manifest *manifest = &save->manifest;
    uint64_t data_bytes;
    size_t header_bytes;
    int rc = add_metadata(manifest, save->options.metadata, save->options.metadata_count);

    for (const struct saved_kind *const *saved = saved_kinds; !rc && *saved; saved++)
        rc = add_objects(manifest, *saved, domain);
    if (rc || (rc = manifest_lay_out(manifest, &data_bytes)))
        return rc;
    return header_measure(manifest, IMAGE_ALIGNMENT, &header_bytes);
}

static int write_checkpoint(struct save *save, const char *directory, uint64_t step)
{
    const shoal_save_options *options = &save->options;
    const struct write_request request = {
        .step = step,
        .keep = options->keep,
        .no_io_uring = options->no_io_uring,
        .no_direct_io = options->no_direct_io,
    };
    struct write_result written = {0};
    struct draft draft;
    int rc = draft_open(&draft, directory, options->timeout ? options->timeout : DEFAULT_TIMEOUT);

    if (!rc)
        rc = checkpoint_write(&draft, &save->manifest, &request, &written);
    draft_close(&draft);
    save->result = (shoal_save_result){
        .bytes = written.bytes,
        .objects = save->manifest.record_count,
        .io_uring = written.io_uring,
        .direct_io = written.direct_io,
    };
    return rc;
}

int shoal_checkpoint_save(shoal_domain *domain, const char *directory, uint64_t step,
                          const shoal_save_options *options, shoal_save_result *result)
{
    struct save save = {0};
    int rc;

    if ((rc = domain_enter(domain)) || (rc = directory_check_path(directory)) ||
        (rc = options_read(&save.options, options)))
        return rc;
    if (step == SHOAL_NEWEST)
        return fail(SHOAL_ERR_INVALID, "SHOAL_NEWEST is no step to save");
    if (!(rc = plan(&save, domain)))
        rc = write_checkpoint(&save, directory, step);
    manifest_free(&save.manifest);
    if (rc)
        return fail_within(rc, "saving step %" PRIu64 " in '%s'", step, directory);
    return result ? report_write(result, &save.result) : 0;
}
