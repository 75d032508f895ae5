/*
 * The readers of checkpoints, foreign files and indexes. An input is up to three texts with form
 * feeds between: the files of steps 2 and 1, and an index. A file is "HEADER \v DATA", and is given
 * its length and a right checksum so that the parsers are reached; after a '!' it is taken as it
 * is.
 */
#undef NDEBUG
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/checkpoint/file/open.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *const names[] = {"step-0000000002.safetensors", "step-0000000001.safetensors",
                                    "index.json"};
static char folder[] = "/dev/shm/shoal-fuzz-XXXXXX";
static char paths[ARRAY_SIZE(names)][sizeof(folder) + 32];
static int fds[ARRAY_SIZE(names)];

__attribute__((constructor)) static void make_files(void)
{
    const char *made = mkdtemp(folder);

    assert(made);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        snprintf(paths[i], sizeof(paths[i]), "%s/%s", folder, names[i]);
        fds[i] = open(paths[i], O_WRONLY | O_CREAT, 0600);
    }
}

__attribute__((destructor)) static void remove_files(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        unlink(paths[i]);
    rmdir(folder);
}

static void put(int fd, const void *bytes, size_t size)
{
    int failed = ftruncate(fd, (off_t)size) || pwrite(fd, bytes, size, 0) != (ssize_t)size;

    assert(!failed);
}

static void put_framed(int fd, const uint8_t *text, size_t size)
{
    const uint8_t *mark = memchr(text, '\v', size);
    uint64_t length = mark ? (uint64_t)(mark - text) : size;
    struct header header = {malloc(LENGTH_BYTES + size), LENGTH_BYTES + length};
    size_t data_bytes = mark ? size - length - 1 : 0;

    assert(header.bytes);
    memcpy(mempcpy(header.bytes, &length, LENGTH_BYTES), text, length);
    memcpy(header.bytes + header.size, text + size - data_bytes, data_bytes);
    if (header_is_signed(header))
        header_seal(header);
    put(fd, header.bytes, header.size + data_bytes);
    free(header.bytes);
}

static void check_refusal(int rc)
{
    assert(rc == SHOAL_ERR_CORRUPT || rc == SHOAL_ERR_VERSION || rc == SHOAL_ERR_DTYPE ||
           rc == SHOAL_ERR_LIMIT || rc == SHOAL_ERR_SYSTEM);
    assert(strstr(shoal_last_error(), folder) && !strchr(shoal_last_error(), '\n'));
}

/* Whatever opens must lie within the input, and be found again by its name. */
static void read_all(shoal_checkpoint *checkpoint, size_t input_bytes)
{
    shoal_checkpoint_entry entry = {.size = sizeof(entry)}, again = entry;
    int verified = shoal_checkpoint_verify(checkpoint);
    uint64_t total = 0;

    assert(!verified || verified == SHOAL_ERR_CORRUPT);
    for (uint64_t i = 0; !shoal_checkpoint_entry_at(checkpoint, i, &entry); i++) {
        uint64_t bytes = shoal_dtype_size(entry.dtype);
        void *data;
        int rc;

        for (int dimension = 0; dimension < entry.ndim; dimension++)
            bytes *= (uint64_t)entry.shape[dimension];
        assert(bytes == entry.bytes && bytes <= input_bytes);
        total += bytes;
        rc = shoal_checkpoint_lookup(checkpoint, entry.name, entry.part, &again);
        assert(!rc && again.key == entry.key);
        data = malloc(bytes + 1);
        rc = shoal_checkpoint_read(checkpoint, entry.name, entry.part, bytes, data);
        assert(!rc || (rc == SHOAL_ERR_CORRUPT && verified));
        free(data);
    }
    assert(total <= 2 * input_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = data + size;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const uint8_t *feed = memchr(data, '\f', (size_t)(end - data));
        size_t length = (size_t)((feed ? feed : end) - data);

        if (i == ARRAY_SIZE(names) - 1)
            put(fds[i], data, length);
        else if (length && *data == '!')
            put(fds[i], data + 1, length - 1);
        else
            put_framed(fds[i], data, length);
        data = feed ? feed + 1 : end;
    }
    for (int way = 0; way < 3; way++) {
        shoal_checkpoint *checkpoint = NULL;
        int rc = way ? shoal_checkpoint_open_file(paths[way == 1 ? 0 : 2], &checkpoint)
                     : shoal_checkpoint_open(folder, SHOAL_NEWEST, &checkpoint);

        if (rc)
            check_refusal(rc);
        else
            read_all(checkpoint, size);
        shoal_checkpoint_close(checkpoint);
    }
    return 0;
}
