/* Streams bytes into a file through a few staging buffers, with several writes in flight. */
#pragma once

#include <liburing.h>

#include "shm/base/error.h"

/* What O_DIRECT asks of addresses, lengths and offsets. */
#define WRITER_ALIGNMENT 4096
#define WRITER_DEPTH 8

struct staging {
    uint8_t *bytes;
    uint64_t offset; /* in the file */
    size_t filled;
    size_t written;
    bool in_flight;
};

struct writer {
    int fd;
    bool io_uring; /* these two are cleared when the kernel refuses */
    bool direct_io;
    bool has_ring;
    struct io_uring ring;
    uint8_t *memory;
    struct staging buffers[WRITER_DEPTH];
    size_t current;
    uint64_t offset; /* of the current buffer */
};

/* Reserves `size` bytes in an empty file. The caller closes the writer even if this fails. */
int writer_open(struct writer *writer, int fd, uint64_t size, bool io_uring, bool direct_io);

/* Pads what has been appended with zeros to the alignment, and goes on at an aligned offset. */
int writer_seek(struct writer *writer, uint64_t offset);

/* The checksum, unless NULL, is XXH3 of the bytes that went to the file. */
int writer_append(struct writer *writer, const void *data, size_t size, uint64_t *checksum);

/* Completes every write, cuts the file to `size`, and makes it durable. */
int writer_finish(struct writer *writer, uint64_t size);

/* Leaves the file open. */
void writer_close(struct writer *writer);
