/*
 * Reads are synchronous. One that was still in flight when its process was killed could land in
 * memory that recovery has by then given to someone else.
 */
#include "ipc/checkpoint/file/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* Small enough to be hashed while it is still in the cache. */
#define READ_BYTES (256 * KiB)

int read_exactly(int fd, uint64_t offset, size_t size, void *data)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (uint8_t *)data + done, size - done, (off_t)(offset + done));

        if (got > 0)
            done += (size_t)got;
        else if (!got)
            return fail(SHOAL_ERR_CORRUPT, "the file is cut short");
        else if (errno != EINTR)
            return fail_errno(errno, "cannot read at offset %" PRIu64, offset + done);
    }
    return 0;
}

static int name_to_record(const void *name, const void *record)
{
    return strcmp(name, ((const struct record *)record)->name);
}

const struct record *checkpoint_find(const shoal_checkpoint *checkpoint, const char *name)
{
    const struct manifest *manifest = &checkpoint->manifest;

    if (!manifest->record_count)
        return NULL;
    return bsearch(name, manifest->records, manifest->record_count, sizeof(struct record),
                   name_to_record);
}

int checkpoint_read(const shoal_checkpoint *checkpoint, const struct file_tensor *tensor,
                    void *data)
{
    uint64_t start = checkpoint->data_offset + tensor->offset;
    size_t size = tensor->info.bytes;
    uint8_t *scratch = NULL;
    XXH3_state_t hash;
    int rc = 0;

    if (!data && size && !(scratch = malloc(min_u64(size, READ_BYTES))))
        return fail_no_heap();
    XXH3_INITSTATE(&hash);
    XXH3_64bits_reset(&hash);
    for (size_t done = 0; !rc && done < size; done += READ_BYTES) {
        uint8_t *slice = data ? (uint8_t *)data + done : scratch;
        size_t bytes = min_u64(size - done, READ_BYTES);

        if (!(rc = read_exactly(checkpoint->fd, start + done, bytes, slice)))
            XXH3_64bits_update(&hash, slice, bytes);
    }
    free(scratch);
    if (rc)
        return fail_within(rc, "tensor '%s'", tensor->key);
    if (!checkpoint->foreign && XXH3_64bits_digest(&hash) != tensor->checksum)
        return fail(SHOAL_ERR_CORRUPT, "tensor '%s' is damaged: its checksum does not match",
                    tensor->key);
    return 0;
}

int checkpoint_copy(const shoal_checkpoint *checkpoint, const struct file_tensor *tensor,
                    uint64_t offset, size_t size, void *data)
{
    int rc;

    if (offset > tensor->info.bytes || size > tensor->info.bytes - offset)
        return fail(SHOAL_ERR_CORRUPT, "tensor '%s' is too small", tensor->key);
    rc =
        read_exactly(checkpoint->fd, checkpoint->data_offset + tensor->offset + offset, size, data);
    return rc ? fail_within(rc, "tensor '%s'", tensor->key) : 0;
}

int checkpoint_verify(const shoal_checkpoint *checkpoint)
{
    int rc = 0;

    for (size_t i = 0; !rc && i < checkpoint->manifest.tensor_count; i++)
        rc = checkpoint_read(checkpoint, checkpoint->manifest.tensors[i], NULL);
    return rc;
}
