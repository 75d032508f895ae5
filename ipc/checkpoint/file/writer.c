#include "ipc/checkpoint/file/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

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
    writer->has_ring = io_uring && !io_uring_queue_init(WRITER_DEPTH, &writer->ring, 0);
    writer->io_uring = writer->has_ring && ring_works(&writer->ring);
    writer->direct_io = direct_io && set_direct_io(fd, true);
    return reserve(fd, align_up(size, IMAGE_ALIGNMENT));
}

/* Left to itself, the page cache would start on the disk only at the sync. */
static void note_written(struct writer *writer, struct slot *slot, size_t bytes)
{
    slot->written += bytes;
    writer->written += bytes;
    if (!writer->direct_io && slot->written == slot->size)
        sync_file_range(writer->fd, (off_t)slot->offset, (off_t)slot->size, SYNC_FILE_RANGE_WRITE);
}

static int write_now(struct writer *writer, struct slot *slot)
{
    while (slot->written < slot->size) {
        ssize_t done = pwrite(writer->fd, slot->bytes + slot->written, slot->size - slot->written,
                              (off_t)(slot->offset + slot->written));
        int error = done < 0 ? errno : EIO;

        if (done > 0)
            note_written(writer, slot, (size_t)done);
        else if (error == EINVAL && writer->direct_io && set_direct_io(writer->fd, false))
            writer->direct_io = false;
        else if (error != EINTR)
            return fail_errno(error, "cannot write at offset %" PRIu64,
                              slot->offset + slot->written);
    }
    return 0;
}

/* Starts on what is left of a slot. */
static int submit(struct writer *writer, struct slot *slot)
{
    if (writer->io_uring && slot->written < slot->size) {
        struct io_uring_sqe *entry = io_uring_get_sqe(&writer->ring);

        io_uring_prep_write(entry, writer->fd, slot->bytes + slot->written,
                            (unsigned)(slot->size - slot->written), slot->offset + slot->written);
        io_uring_sqe_set_data(entry, slot);
        /* An entry that was refused stays in the queue, so nothing may be submitted after it. */
        writer->io_uring = slot->in_flight = io_uring_submit(&writer->ring) == 1;
    }
    return slot->in_flight ? 0 : write_now(writer, slot);
}

static int reap(struct writer *writer)
{
    struct io_uring_cqe completion;
    struct slot *slot;
    int rc = wait_for_completion(&writer->ring, &completion);

    if (rc)
        return fail_errno(-rc, "cannot wait for io_uring");
    slot = io_uring_cqe_get_data(&completion);
    slot->in_flight = false;
    /* After a failure, pwrite() tells whether the ring, O_DIRECT or the disk is to blame. */
    if (completion.res > 0)
        note_written(writer, slot, (size_t)completion.res);
    else
        writer->io_uring = false;
    return submit(writer, slot);
}

static int await(struct writer *writer, struct slot *slot)
{
    int rc = 0;

    while (!rc && slot->in_flight)
        rc = reap(writer);
    return rc;
}

int writer_buffer(struct writer *writer, uint8_t **buffer)
{
    struct slot *slot = &writer->slots[writer->next];

    if (!slot->buffer) {
        if (!(slot->buffer = aligned_alloc(WRITER_CHUNK, WRITER_CHUNK)))
            return fail_no_heap();
        madvise(slot->buffer, WRITER_CHUNK, MADV_HUGEPAGE);
    }
    *buffer = slot->buffer;
    return 0;
}

int writer_send(struct writer *writer, const void *bytes, size_t size, uint64_t offset)
{
    struct slot *slot = &writer->slots[writer->next];
    int rc;

    *slot = (struct slot){.buffer = slot->buffer, .bytes = bytes, .size = size, .offset = offset};
    if ((rc = submit(writer, slot)) || !slot->in_flight)
        return rc;
    writer->next = (writer->next + 1) % WRITER_DEPTH;
    return await(writer, &writer->slots[writer->next]);
}

int writer_drain(struct writer *writer)
{
    int rc = 0;

    for (size_t i = 0; !rc && i < WRITER_DEPTH; i++)
        rc = await(writer, &writer->slots[i]);
    return rc;
}

int writer_finish(struct writer *writer, uint64_t size)
{
    int rc = writer_drain(writer);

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

    /* After a failure the kernel may still be reading the memory. */
    for (size_t i = 0; i < WRITER_DEPTH; i++)
        if (writer->slots[i].in_flight)
            wait_for_completion(&writer->ring, &completion);
    if (writer->has_ring)
        io_uring_queue_exit(&writer->ring);
    for (size_t i = 0; i < WRITER_DEPTH; i++)
        free(writer->slots[i].buffer);
}
