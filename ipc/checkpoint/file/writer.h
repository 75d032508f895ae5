/* Keeps many writes to one file in flight, or makes them one by one where io_uring is refused. */
#pragma once

#include <liburing.h>

#include "ipc/checkpoint/file/write.h"

#define WRITER_DEPTH 16
#define WRITER_CHUNK (2 * MiB)

struct slot {
    uint8_t *buffer; /* its own, if one was ever asked for */
    const uint8_t *bytes;
    uint64_t offset; /* in the file */
    size_t size;
    size_t written;
    bool in_flight;
};

struct writer {
    int fd;
    bool io_uring; /* these two are cleared when the kernel refuses */
    bool direct_io;
    bool has_ring;
    struct io_uring ring;
    struct slot slots[WRITER_DEPTH];
    size_t next; /* never in flight between calls */
    uint64_t written;
};

/* Reserves `size` bytes in an empty file. The caller closes the writer even if this fails. */
int writer_open(struct writer *writer, int fd, uint64_t size, bool io_uring, bool direct_io);

/* WRITER_CHUNK bytes that the caller may fill and pass to the next writer_send(). */
int writer_buffer(struct writer *writer, uint8_t **buffer);

/* Starts a write. All three are multiples of IMAGE_ALIGNMENT, and the bytes outlast the writer. */
int writer_send(struct writer *writer, const void *bytes, size_t size, uint64_t offset);

/* Completes every write. */
int writer_drain(struct writer *writer);

/* The same, then cuts the file to `size`, and makes it durable. */
int writer_finish(struct writer *writer, uint64_t size);

/* Leaves the file open. */
void writer_close(struct writer *writer);
