/*
 * Asynchronous reads land only in private buffers. One that was still in flight when its process
 * was killed could otherwise land in memory that recovery has by then given to someone else.
 */
#include "ipc/checkpoint/file/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/checkpoint/file/ahead.h"
#include "ipc/checkpoint/file/checksum.h"
#include "shm/base/copy.h"

/* Small enough to be hashed while it is still in the cache. */
#define SLICE_BYTES (128 * KiB)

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

/* One pass over tensors that follow each other in a file. */
struct pass {
    const shoal_checkpoint *file;
    struct ahead ahead;
    bool reads_ahead;
    uint8_t *scratch;
};

/* Up to `*size` bytes, wherever they could be had soonest; that may be `into`. */
static int fetch(struct pass *pass, uint64_t offset, uint8_t *into, size_t *size,
                 const uint8_t **bytes)
{
    if (pass->reads_ahead && (*bytes = ahead_get(&pass->ahead, offset, size)))
        return 0;
    if (!into && !pass->scratch && !(pass->scratch = aligned_alloc(CACHE_LINE, SLICE_BYTES)))
        return fail_no_heap();
    into = into ? into : pass->scratch;
    *bytes = into;
    return read_exactly(pass->file->fd, offset, *size, into);
}

static int read_tensor(struct pass *pass, const struct file_tensor *tensor, uint8_t *data)
{
    uint64_t start = pass->file->data_offset + tensor->offset;
    bool checked = !pass->file->foreign;
    XXH3_state_t hash;

    XXH3_INITSTATE(&hash);
    XXH3_64bits_reset(&hash);
    for (size_t done = 0, size; done < tensor->info.bytes; done += size) {
        uint8_t *into = data ? data + done : NULL;
        const uint8_t *bytes;
        int rc;

        size = min_u64(tensor->info.bytes - done, SLICE_BYTES);
        if ((rc = fetch(pass, start + done, into, &size, &bytes)))
            return fail_within(rc, "tensor '%s'", tensor->key);
        if (checked)
            checksum_add(&hash, bytes, size);
        if (into && into != bytes)
            copy_past_cache(into, bytes, size);
    }
    if (checked && XXH3_64bits_digest(&hash) != tensor->checksum)
        return fail(SHOAL_ERR_CORRUPT, "tensor '%s' is damaged: its checksum does not match",
                    tensor->key);
    return 0;
}

static void read_ahead(struct pass *pass, const struct file_tensor *first,
                       const struct file_tensor *last)
{
    uint64_t start = pass->file->data_offset;

    pass->reads_ahead = ahead_open(&pass->ahead, pass->file->fd, start + first->offset,
                                   start + last->offset + last->info.bytes);
}

static int end_pass(struct pass *pass, int status)
{
    if (pass->reads_ahead)
        ahead_close(&pass->ahead);
    free(pass->scratch);
    return status;
}

int checkpoint_read(const shoal_checkpoint *checkpoint, const struct file_tensor *tensor,
                    void *data)
{
    struct pass pass = {.file = checkpoint};

    if (data)
        read_ahead(&pass, tensor, tensor);
    return end_pass(&pass, read_tensor(&pass, tensor, data));
}

int checkpoint_read_run(const shoal_checkpoint *checkpoint, size_t first, size_t count,
                        tensor_placer *place, void *context)
{
    struct file_tensor **tensors = checkpoint->manifest.tensors;
    struct pass pass = {.file = checkpoint};
    int rc = 0;

    if (count)
        read_ahead(&pass, tensors[first], tensors[first + count - 1]);
    for (size_t i = first; !rc && i < first + count; i++)
        rc = read_tensor(&pass, tensors[i], place ? place(context, tensors[i]) : NULL);
    return end_pass(&pass, rc);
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
    return checkpoint_read_run(checkpoint, 0, checkpoint->manifest.tensor_count, NULL, NULL);
}
