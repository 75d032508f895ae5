/*
 * The data goes out chunk by chunk, and each is hashed while the disk works on those before it. The
 * header holds the checksums, so it is written last, into the room that was left for it.
 */
#include "ipc/checkpoint/file/write.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/checkpoint/file/checksum.h"
#include "ipc/checkpoint/file/header.h"
#include "ipc/checkpoint/file/open.h"
#include "ipc/checkpoint/file/retention.h"
#include "ipc/checkpoint/file/writer.h"
#include "shm/base/clock.h"
#include "shm/base/hash.h"

/* Small enough to be hashed while the copy is still in the cache. */
#define SLICE_BYTES (256 * KiB)

struct stream {
    XXH3_state_t hash; /* of the current tensor so far */
    const struct write_request *request;
    struct manifest *manifest;
    struct writer writer;
    uint64_t data_offset, data_bytes;
    uint64_t position; /* in the data */
    size_t tensor;
};

static int fetch(const struct write_request *request, const struct file_tensor *tensor,
                 uint64_t offset, size_t size, uint8_t *into)
{
    if (tensor->info.data) {
        memcpy(into, (const uint8_t *)tensor->info.data + offset, size);
        return 0;
    }
    if (!request->pull)
        return fail(SHOAL_ERR_INVALID, "tensor '%s' has no data", tensor->key);
    return request->pull(request->context, tensor, offset, size, into);
}

/* Hashes the data up to `end`: of the image, or after copying it into `buffer`. */
static int advance(struct stream *stream, uint64_t end, uint8_t *buffer)
{
    const uint8_t *image = stream->request->image;
    uint64_t start = stream->position;

    for (; stream->tensor < stream->manifest->tensor_count; stream->tensor++) {
        struct file_tensor *tensor = stream->manifest->tensors[stream->tensor];
        uint64_t tensor_end = tensor->offset + tensor->info.bytes;

        while (stream->position < min_u64(tensor_end, end)) {
            uint64_t at = stream->position;
            size_t size = min_u64(min_u64(tensor_end, end) - at, SLICE_BYTES);
            uint8_t *copy = buffer ? buffer + (at - start) : NULL;
            int rc = copy ? fetch(stream->request, tensor, at - tensor->offset, size, copy) : 0;

            if (rc)
                return rc;
            checksum_add(&stream->hash, copy ? copy : image + at, size);
            stream->position += size;
        }
        if (tensor_end > end)
            break;
        tensor->checksum = XXH3_64bits_digest(&stream->hash);
        XXH3_64bits_reset(&stream->hash);
    }
    return 0;
}

static int report(const struct stream *stream)
{
    const struct write_request *request = stream->request;
    const struct write_progress progress = {
        .taken = stream->position,
        .written = min_u64(stream->writer.written, stream->data_bytes),
        .total = stream->data_bytes,
    };

    return request->progress ? request->progress(request->context, progress) : 0;
}

static int write_chunk(struct stream *stream, size_t size)
{
    const uint8_t *image = stream->request->image;
    size_t padded = align_up(size, IMAGE_ALIGNMENT);
    uint64_t at = stream->position;
    uint8_t *buffer;
    int rc;

    if (image) {
        rc = writer_send(&stream->writer, image + at, padded, stream->data_offset + at);
        return rc ? rc : advance(stream, at + size, NULL);
    }
    if ((rc = writer_buffer(&stream->writer, &buffer)) || (rc = advance(stream, at + size, buffer)))
        return rc;
    memset(buffer + size, 0, padded - size);
    return writer_send(&stream->writer, buffer, padded, stream->data_offset + at);
}

static int write_data(struct stream *stream)
{
    int rc;

    XXH3_INITSTATE(&stream->hash);
    XXH3_64bits_reset(&stream->hash);
    rc = advance(stream, 0, NULL); /* in case every tensor is empty */
    while (!rc && stream->position < stream->data_bytes)
        if (!(rc = write_chunk(stream,
                               min_u64(stream->data_bytes - stream->position, WRITER_CHUNK))))
            rc = report(stream);
    return rc;
}

static int write_stream(struct stream *stream, struct header *header)
{
    int rc;

    if ((rc = write_data(stream)) ||
        (rc = header_encode(stream->manifest, IMAGE_ALIGNMENT, header)) ||
        (rc = writer_drain(&stream->writer)) || (rc = report(stream)) ||
        (rc = writer_send(&stream->writer, header->bytes, header->size, 0)))
        return rc;
    return writer_finish(&stream->writer, stream->data_offset + stream->data_bytes);
}

static int write_file(int fd, struct manifest *manifest, const struct write_request *request,
                      struct write_result *result)
{
    struct stream stream = {.request = request, .manifest = manifest};
    struct header header = {0};
    int rc;

    for (size_t i = 0; i < manifest->tensor_count; i++)
        stream.data_bytes += manifest->tensors[i]->info.bytes;
    if ((rc = safetensors_check_layout(manifest->tensors, manifest->tensor_count,
                                       stream.data_bytes)) ||
        (rc = header_measure(manifest, IMAGE_ALIGNMENT, &stream.data_offset)))
        return rc;
    result->bytes = stream.data_offset + stream.data_bytes;
    rc = writer_open(&stream.writer, fd, result->bytes, !request->no_io_uring,
                     !request->no_direct_io);
    if (!rc)
        rc = write_stream(&stream, &header);
    result->io_uring = stream.writer.io_uring;
    result->direct_io = stream.writer.direct_io;
    writer_close(&stream.writer);
    free(header.bytes);
    return rc;
}

/* Fills in the bases of a delta on `base`, if all of them are there. */
static int descend(int directory, struct checkpoint_ref base, uint32_t max_chain,
                   struct lineage *lineage)
{
    struct lineage found;
    int rc;

    if (base.step >= lineage->self.step)
        return fail(SHOAL_ERR_STALE, "a delta's step must be higher than its base's");
    if ((rc = lineage_find(directory, base, &found)))
        return rc;
    if (found.base_count + 2 > max_chain)
        return fail(SHOAL_ERR_STALE, "the chain already has %zu files", found.base_count + 1);
    lineage->bases[0] = base;
    memcpy(lineage->bases + 1, found.bases, found.base_count * sizeof(base));
    lineage->base_count = found.base_count + 1;
    for (size_t i = 1; !rc && i < lineage->base_count; i++)
        rc = lineage_find(directory, lineage->bases[i], &found);
    return rc;
}

bool checkpoint_can_extend(const char *directory, struct checkpoint_ref base, uint64_t step,
                           uint32_t max_chain)
{
    struct lineage lineage = {.self.step = step};
    int opened, rc;

    if (!base.id || directory_open(directory, &opened))
        return false;
    rc = descend(opened, base,
                 max_chain && max_chain < SHOAL_MAX_CHAIN ? max_chain : SHOAL_MAX_CHAIN, &lineage);
    close(opened);
    return !rc;
}

static int identify(int directory, struct manifest *manifest, const struct write_request *request)
{
    struct lineage *lineage = &manifest->lineage;
    int rc;

    if (request->step > SHOAL_MAX_STEP)
        return fail(SHOAL_ERR_INVALID, "a step is at most %" PRIu64, SHOAL_MAX_STEP);
    for (size_t i = 0; i < manifest->record_count; i++)
        if (manifest->records[i].delta && !request->base.id)
            return fail(SHOAL_ERR_INVALID, "'%s' is a delta on no base", manifest->records[i].name);
    *lineage = (struct lineage){.self.step = request->step, .time = clock_read(CLOCK_REALTIME)};
    while (!lineage->self.id)
        if ((rc = random_u64(&lineage->self.id)))
            return rc;
    rc = request->base.id ? descend(directory, request->base, SHOAL_MAX_CHAIN, lineage) : 0;
    if (rc == SHOAL_ERR_NO_MEMORY || rc == SHOAL_ERR_LIMIT || rc == SHOAL_ERR_SYSTEM)
        return rc;
    return rc ? fail_within(SHOAL_ERR_STALE, "cannot save a delta; save in full") : 0;
}

int checkpoint_write(struct draft *draft, struct manifest *manifest,
                     const struct write_request *request, struct write_result *result)
{
    int rc;

    *result = (struct write_result){0};
    if ((rc = identify(draft->directory, manifest, request)) ||
        (rc = write_file(draft->fd, manifest, request, result)) ||
        (rc = retention_spare_base(draft->directory, request->step)) ||
        (rc = draft_commit(draft, request->step)))
        return rc;
    result->saved = manifest->lineage.self;
    result->chain = (uint32_t)manifest->lineage.base_count + 1;
    rc = retention_apply(draft->directory, request->step, request->keep, request->remove_later,
                         &result->later);
    return rc ? fail_within(rc, "the new checkpoint is durable, but old ones remain") : 0;
}
