/* An open checkpoint file. */
#pragma once

#include "ipc/checkpoint/manifest.h"

struct shoal_checkpoint {
    int fd;
    char *path;
    uint64_t bytes;
    uint64_t data_offset;
    struct manifest manifest;
};

/* Reads a tensor and verifies it; with a NULL `data`, only verifies. Errors leave the path out. */
int checkpoint_read(const shoal_checkpoint *checkpoint, const struct file_tensor *tensor,
                    void *data);

/* The same for every tensor. */
int checkpoint_verify(const shoal_checkpoint *checkpoint);
