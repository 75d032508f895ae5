#include "ipc/checkpoint/file/ahead.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "ipc/checkpoint/file/scratch.h"
#include "ipc/checkpoint/file/write.h"
#include "shm/base/file.h"

#define MEMORY_BYTES (AHEAD_DEPTH * AHEAD_CHUNK)

static bool is_cached(int fd, uint64_t offset)
{
    size_t page = (size_t)getpagesize();
    void *mapped = mmap(NULL, page, PROT_READ, MAP_SHARED, fd, (off_t)(offset - offset % page));
    unsigned char resident = 0;

    if (mapped == MAP_FAILED)
        return false;
    mincore(mapped, page, &resident);
    munmap(mapped, page);
    return resident & 1;
}

bool ahead_open(struct ahead *ahead, int fd, uint64_t start, uint64_t end)
{
    /* A seccomp filter may kill for io_uring, and a reader has no options with which to say so. */
    if (end - start < AHEAD_MIN_BYTES || is_cached(fd, start + (end - start) / 2) ||
        prctl(PR_GET_SECCOMP) > 0)
        return false;
    *ahead = (struct ahead){
        .fd = file_reopen(fd, O_RDONLY | O_DIRECT),
        .start = start - start % IMAGE_ALIGNMENT,
        .end = align_up(end, IMAGE_ALIGNMENT),
    };
    if (ahead->fd < 0)
        return false;
    ahead->memory = scratch_map(MEMORY_BYTES);
    if (ahead->memory && !io_uring_queue_init(AHEAD_DEPTH, &ahead->ring, 0))
        return true;
    scratch_unmap(ahead->memory, MEMORY_BYTES);
    close(ahead->fd);
    return false;
}

static void submit(struct ahead *ahead, uint64_t chunk)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&ahead->ring);
    uint64_t offset = ahead->start + chunk * AHEAD_CHUNK;
    size_t slot = chunk % AHEAD_DEPTH;

    io_uring_prep_read(entry, ahead->fd, ahead->memory + slot * AHEAD_CHUNK,
                       (unsigned)min_u64(ahead->end - offset, AHEAD_CHUNK), offset);
    entry->user_data = slot;
    ahead->in_flight[slot] = io_uring_submit(&ahead->ring) == 1;
    ahead->broken = !ahead->in_flight[slot];
}

static bool await(struct ahead *ahead, size_t slot)
{
    while (ahead->in_flight[slot]) {
        struct io_uring_cqe *entry;
        int rc = io_uring_wait_cqe(&ahead->ring, &entry);

        if (rc == -EINTR)
            continue;
        if (rc)
            return false;
        ahead->in_flight[entry->user_data] = false;
        ahead->results[entry->user_data] = entry->res;
        io_uring_cqe_seen(&ahead->ring, entry);
    }
    return true;
}

const uint8_t *ahead_get(struct ahead *ahead, uint64_t offset, size_t *size)
{
    uint64_t chunk = (offset - ahead->start) / AHEAD_CHUNK;
    size_t within = (offset - ahead->start) % AHEAD_CHUNK, slot = chunk % AHEAD_DEPTH;

    while (!ahead->broken && ahead->submitted < chunk + AHEAD_DEPTH &&
           ahead->start + ahead->submitted * AHEAD_CHUNK < ahead->end)
        submit(ahead, ahead->submitted++);
    if (ahead->broken || !await(ahead, slot) || ahead->results[slot] <= (int32_t)within) {
        ahead->broken = true;
        return NULL;
    }
    *size = min_u64(*size, (size_t)ahead->results[slot] - within);
    return ahead->memory + slot * AHEAD_CHUNK + within;
}

/* A read that is still in flight keeps its pages, and nobody else is given them. */
void ahead_close(struct ahead *ahead)
{
    for (size_t slot = 0; slot < AHEAD_DEPTH; slot++)
        await(ahead, slot);
    io_uring_queue_exit(&ahead->ring);
    close(ahead->fd);
    scratch_unmap(ahead->memory, MEMORY_BYTES);
}
