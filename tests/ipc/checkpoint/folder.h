/* The folder that the checkpoint tests save into, and its files. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "ipc/checkpoint/file/directory.h"
#include "ipc/checkpoint/file/manifest.h"
#include "tests/support/support.h"

#define FOLDER sandbox_path("saved")

static inline const char *file_of(uint64_t step)
{
    char name[64];

    snprintf(name, sizeof(name), "saved/%s", checkpoint_file_name(step).text);
    return sandbox_path(name);
}

/* Makes a manifest ready to be written, and returns the bytes of its data. */
static inline uint64_t lay_out(struct manifest *manifest)
{
    assert_ok(manifest_list_tensors(manifest));
    return safetensors_lay_out(manifest->tensors, manifest->tensor_count);
}

struct contents {
    char *bytes; /* followed by a NUL */
    size_t size;
};

static inline struct contents read_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    struct contents contents;
    struct stat status;

    assert_that(file && !fstat(fileno(file), &status));
    contents = (struct contents){calloc(1, (size_t)status.st_size + 1), (size_t)status.st_size};
    assert_that(contents.bytes && fread(contents.bytes, 1, contents.size, file) == contents.size);
    fclose(file);
    return contents;
}

static inline void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");

    assert_that(file && fwrite(bytes, 1, size, file) == size && !fclose(file));
}
