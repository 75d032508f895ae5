/*
 * Reads are synchronous. One that was still in flight when its process was killed could land in
 * memory that recovery has by then given to someone else.
 */
#include "ipc/checkpoint/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "ipc/checkpoint/directory.h"
#include "ipc/checkpoint/header.h"
#include "shm/base/options.h"

/* Small enough to be hashed while it is still in the cache. */
#define READ_BYTES (256 * KiB)

static int read_exactly(int fd, uint64_t offset, size_t size, void *data)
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
    if (XXH3_64bits_digest(&hash) != tensor->checksum)
        return fail(SHOAL_ERR_CORRUPT, "tensor '%s' is damaged: its checksum does not match",
                    tensor->key);
    return 0;
}

int checkpoint_verify(const shoal_checkpoint *checkpoint)
{
    int rc = 0;

    for (size_t i = 0; !rc && i < checkpoint->manifest.tensor_count; i++)
        rc = checkpoint_read(checkpoint, checkpoint->manifest.tensors[i], NULL);
    return rc;
}

static int read_header(shoal_checkpoint *checkpoint)
{
    char lead[HEADER_LEAD_BYTES];
    struct header header;
    int rc;

    if ((rc = read_exactly(checkpoint->fd, 0, min_u64(sizeof(lead), checkpoint->bytes), lead)) ||
        (rc = header_measure(lead, checkpoint->bytes, &header.size)))
        return rc;
    if (!(header.bytes = malloc(header.size)))
        return fail_no_heap();
    checkpoint->data_offset = header.size;
    if (!(rc = read_exactly(checkpoint->fd, 0, header.size, header.bytes)))
        rc = header_decode(header, checkpoint->bytes - header.size, &checkpoint->manifest);
    free(header.bytes);
    return rc;
}

static int load(shoal_checkpoint *checkpoint, uint64_t step)
{
    struct stat status;
    int rc;

    if (fstat(checkpoint->fd, &status))
        return fail_errno(errno, "cannot stat it");
    if (!S_ISREG(status.st_mode))
        return fail(SHOAL_ERR_CORRUPT, "it is not a regular file");
    checkpoint->bytes = (uint64_t)status.st_size;
    posix_fadvise(checkpoint->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    if ((rc = read_header(checkpoint)))
        return rc;
    if (checkpoint->manifest.step != step)
        return fail(SHOAL_ERR_CORRUPT, "it holds step %" PRIu64 ", and should be called %s",
                    checkpoint->manifest.step,
                    checkpoint_file_name(checkpoint->manifest.step).text);
    return 0;
}

static int open_file(shoal_checkpoint *checkpoint, const char *directory, uint64_t step)
{
    char *path;
    int rc;

    if ((rc = directory_open_step(directory, &step, &checkpoint->fd)))
        return fail_within(rc, "looking for a checkpoint in '%s'", directory);
    if (asprintf(&path, "%s/%s", directory, checkpoint_file_name(step).text) < 0)
        return fail_no_heap();
    checkpoint->path = path;
    if ((rc = load(checkpoint, step)))
        return fail_within(rc, "checkpoint '%s'", path);
    return 0;
}

int shoal_checkpoint_open(const char *directory, uint64_t step, shoal_checkpoint **checkpoint)
{
    shoal_checkpoint *opened;
    int rc;

    if (!checkpoint)
        return fail_null("checkpoint");
    if ((rc = directory_check_path(directory)))
        return rc;
    if (!(opened = calloc(1, sizeof(*opened))))
        return fail_no_heap();
    opened->fd = -1;
    if ((rc = open_file(opened, directory, step))) {
        shoal_checkpoint_close(opened);
        return rc;
    }
    *checkpoint = opened;
    return 0;
}

void shoal_checkpoint_close(shoal_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    if (checkpoint->fd >= 0)
        close(checkpoint->fd);
    manifest_free(&checkpoint->manifest);
    free(checkpoint->path);
    free(checkpoint);
}

int shoal_checkpoint_describe(shoal_checkpoint *checkpoint, shoal_checkpoint_info *info)
{
    shoal_checkpoint_info whole;

    if (!checkpoint)
        return fail_null("checkpoint");
    whole = (shoal_checkpoint_info){
        .step = checkpoint->manifest.step,
        .path = checkpoint->path,
        .bytes = checkpoint->bytes,
        .objects = checkpoint->manifest.record_count,
        .metadata = checkpoint->manifest.metadata,
        .metadata_count = checkpoint->manifest.metadata_count,
    };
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
    int rc;

    if (!checkpoint)
        return fail_null("checkpoint");
    rc = checkpoint_verify(checkpoint);
    return rc ? fail_within(rc, "checkpoint '%s'", checkpoint->path) : 0;
}
