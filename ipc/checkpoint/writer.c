/*
 * The caller copies and hashes into one buffer while the kernel writes the others. Hashing the copy
 * rather than the source keeps a file valid even if someone writes to a variable during a save.
 */
#include "ipc/checkpoint/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#define STAGING_BYTES (2 * MiB)
/* Small enough to be hashed while the copy is still in the cache. */
#define SLICE_BYTES (64 * KiB)

static int wait_for_completion(struct io_uring *ring, struct io_uring_cqe *completion)
{
    struct io_uring_cqe *entry;
    int rc;

    while ((rc = io_uring_wait_cqe(ring, &entry)) == -EINTR)
        continue;
    if (rc)
        return rc;
    *completion = *entry;
    io_uring_cqe_seen(ring, entry);
    return 0;
}

/* A seccomp filter may allow the ring to be set up, and refuse only its use. */
static bool ring_works(struct io_uring *ring)
{
    struct io_uring_cqe completion;

    io_uring_prep_nop(io_uring_get_sqe(ring));
    return io_uring_submit(ring) == 1 && !wait_for_completion(ring, &completion) && !completion.res;
}

static bool set_direct_io(int fd, bool on)
{
    return !fcntl(fd, F_SETFL, on ? O_DIRECT : 0);
}

/* Finds a full disk before any work is done. Writes that extend a file would also take turns. */
static int reserve(int fd, uint64_t size)
{
    while (fallocate(fd, 0, 0, (off_t)size)) {
        if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
            return fail_errno(errno, "cannot reserve %s", size_text(size).text);
        if (errno != EINTR)
            break;
    }
    return 0;
}

int writer_open(struct writer *writer, int fd, uint64_t size, bool io_uring, bool direct_io)
{
    *writer = (struct writer){.fd = fd};
    if (!(writer->memory = aligned_alloc(STAGING_BYTES, WRITER_DEPTH * STAGING_BYTES)))
        return fail_no_heap();
    madvise(writer->memory, WRITER_DEPTH * STAGING_BYTES, MADV_HUGEPAGE);
    for (size_t i = 0; i < WRITER_DEPTH; i++)
        writer->buffers[i].bytes = writer->memory + i * STAGING_BYTES;
    writer->has_ring = io_uring && !io_uring_queue_init(WRITER_DEPTH, &writer->ring, 0);
    writer->io_uring = writer->has_ring && ring_works(&writer->ring);
    writer->direct_io = direct_io && set_direct_io(fd, true);
    return reserve(fd, align_up(size, WRITER_ALIGNMENT));
}

static int write_now(struct writer *writer, struct staging *buffer)
{
    while (buffer->written < buffer->filled) {
        ssize_t done =
            pwrite(writer->fd, buffer->bytes + buffer->written, buffer->filled - buffer->written,
                   (off_t)(buffer->offset + buffer->written));
        int error = done < 0 ? errno : EIO;

        if (done > 0)
            buffer->written += (size_t)done;
        else if (error == EINVAL && writer->direct_io && set_direct_io(writer->fd, false))
            writer->direct_io = false;
        else if (error != EINTR)
            return fail_errno(error, "cannot write at offset %" PRIu64,
                              buffer->offset + buffer->written);
    }
    return 0;
}

/* Starts on what is left of a buffer. */
static int submit(struct writer *writer, struct staging *buffer)
{
    if (writer->io_uring && buffer->written < buffer->filled) {
        struct io_uring_sqe *entry = io_uring_get_sqe(&writer->ring);

        io_uring_prep_write(entry, writer->fd, buffer->bytes + buffer->written,
                            (unsigned)(buffer->filled - buffer->written),
                            buffer->offset + buffer->written);
        io_uring_sqe_set_data(entry, buffer);
        /* An entry that was refused stays in the queue, so nothing may be submitted after it. */
        writer->io_uring = buffer->in_flight = io_uring_submit(&writer->ring) == 1;
    }
    return buffer->in_flight ? 0 : write_now(writer, buffer);
}

static int reap(struct writer *writer)
{
    struct io_uring_cqe completion;
    struct staging *buffer;
    int rc = wait_for_completion(&writer->ring, &completion);

    if (rc)
        return fail_errno(-rc, "cannot wait for io_uring");
    buffer = io_uring_cqe_get_data(&completion);
    buffer->in_flight = false;
    /* After a failure, pwrite() tells whether the ring, O_DIRECT or the disk is to blame. */
    if (completion.res > 0)
        buffer->written += (size_t)completion.res;
    else
        writer->io_uring = false;
    return submit(writer, buffer);
}

static int await(struct writer *writer, struct staging *buffer)
{
    int rc = 0;

    while (!rc && buffer->in_flight)
        rc = reap(writer);
    return rc;
}

/* Sends the current buffer off, and makes the next one ready to be filled. */
static int flush(struct writer *writer)
{
    struct staging *buffer = &writer->buffers[writer->current];
    size_t padded = align_up(buffer->filled, WRITER_ALIGNMENT);
    int rc;

    if (!padded)
        return 0;
    memset(buffer->bytes + buffer->filled, 0, padded - buffer->filled);
    buffer->filled = padded;
    buffer->offset = writer->offset;
    writer->offset += padded;
    if ((rc = submit(writer, buffer)))
        return rc;
    writer->current = (writer->current + 1) % WRITER_DEPTH;
    buffer = &writer->buffers[writer->current];
    if ((rc = await(writer, buffer)))
        return rc;
    buffer->filled = buffer->written = 0;
    return 0;
}

int writer_seek(struct writer *writer, uint64_t offset)
{
    int rc = flush(writer);

    writer->offset = offset;
    return rc;
}

int writer_append(struct writer *writer, const void *data, size_t size, uint64_t *checksum)
{
    XXH3_state_t hash;
    int rc;

    XXH3_INITSTATE(&hash);
    XXH3_64bits_reset(&hash);
    for (size_t done = 0, slice; done < size; done += slice) {
        struct staging *buffer = &writer->buffers[writer->current];
        uint8_t *copy = buffer->bytes + buffer->filled;

        slice = min_u64(min_u64(size - done, SLICE_BYTES), STAGING_BYTES - buffer->filled);
        memcpy(copy, (const uint8_t *)data + done, slice);
        XXH3_64bits_update(&hash, copy, slice);
        buffer->filled += slice;
        if (buffer->filled == STAGING_BYTES && (rc = flush(writer)))
            return rc;
    }
    if (checksum)
        *checksum = XXH3_64bits_digest(&hash);
    return 0;
}

int writer_finish(struct writer *writer, uint64_t size)
{
    int rc = flush(writer);

    for (size_t i = 0; !rc && i < WRITER_DEPTH; i++)
        rc = await(writer, &writer->buffers[i]);
    if (rc)
        return rc;
    if (TEMP_FAILURE_RETRY(ftruncate(writer->fd, (off_t)size)))
        return fail_errno(errno, "cannot set the file's size");
    if (TEMP_FAILURE_RETRY(fsync(writer->fd)))
        return fail_errno(errno, "cannot sync the file");
    return 0;
}

void writer_close(struct writer *writer)
{
    struct io_uring_cqe completion;

    /* After a failure the kernel may still be reading the buffers. */
    for (size_t i = 0; i < WRITER_DEPTH; i++)
        if (writer->buffers[i].in_flight)
            wait_for_completion(&writer->ring, &completion);
    if (writer->has_ring)
        io_uring_queue_exit(&writer->ring);
    free(writer->memory);
}
