#include "idx.h"

#include <err.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "vectorised.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define CACHE_LINE 64
#define MOST_PREFETCHED 2048 /* by then the processor has seen the pattern */

enum {
    IDX_UBYTE = 0x08,
    IDX_BYTE = 0x09,
    IDX_SHORT = 0x0b,
    IDX_INT,
    IDX_FLOAT,
    IDX_DOUBLE
};

static size_t element_size(int type)
{
    static const uint8_t sizes[256] = {[IDX_UBYTE] = 1, [IDX_BYTE] = 1,  [IDX_SHORT] = 2,
                                       [IDX_INT] = 4,   [IDX_FLOAT] = 4, [IDX_DOUBLE] = 8};

    return sizes[type];
}

static uint64_t big_endian(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

/* Gives fewer bytes than asked for only at the end of a sound file. */
static size_t read_some(gzFile file, const char *path, void *buffer, size_t size)
{
    size_t got = gzfread(buffer, 1, size, file);
    int error;
    const char *path_and_cause = gzerror(file, &error);

    if (error == Z_BUF_ERROR)
        errx(1, "%s: cut short: the gzip stream has no end", path);
    if (error)
        errx(1, "%s%s", path_and_cause, error == Z_DATA_ERROR ? ": the gzip data is damaged" : "");
    return got;
}

static void read_header(gzFile file, struct idx *idx)
{
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    uint8_t magic[4], word[4];

    if (read_some(file, idx->path, magic, 4) < 4)
        errx(1, "%s: cut short: there is no IDX header", idx->path);
    if (magic[0] || magic[1] || !element_size(magic[2]) || !magic[3])
        errx(1, "%s: not an IDX file: it starts with %02x %02x %02x %02x", idx->path, magic[0],
             magic[1], magic[2], magic[3]);
    idx->type = magic[2];
    idx->bytes = element_size(idx->type);
    idx->width = 1;
    for (int i = 0; i < magic[3]; i++) {
        size_t length;

        if (read_some(file, idx->path, word, 4) < 4)
            errx(1, "%s: cut short inside the header", idx->path);
        length = big_endian(word, 4);
        if (!length)
            errx(1, "%s: empty: dimension %d is 0", idx->path, i + 1);
        if (length > memory / idx->bytes)
            errx(1, "%s: the header claims more data than this machine has memory", idx->path);
        idx->bytes *= length;
        if (i == 0)
            idx->rows = length;
        else
            idx->width *= length;
    }
}

void idx_read(char *path, struct idx *idx)
{
    gzFile file = gzopen(path, "rbe");
    uint8_t extra;
    size_t got;

    if (!file)
        err(1, "%s", path);
    *idx = (struct idx){.path = path};
    read_header(file, idx);
    /* Rows are read in random order, and in small pages each would miss the TLB. */
    idx->data = aligned_alloc(HUGE_PAGE, (idx->bytes / HUGE_PAGE + 1) * HUGE_PAGE);
    if (!idx->data)
        err(1, "%s: %zu bytes", path, idx->bytes);
    madvise(idx->data, idx->bytes, MADV_HUGEPAGE);
    got = read_some(file, path, idx->data, idx->bytes);
    if (got < idx->bytes)
        errx(1, "%s: cut short: it has %zu of %zu bytes of data", path, got, idx->bytes);
    /* Reaching the end is also what makes zlib compare the checksum. */
    if (read_some(file, path, &extra, 1))
        errx(1, "%s: longer than the %zu bytes of data that its header claims", path, idx->bytes);
    gzclose(file);
}

void idx_free(struct idx *idx)
{
    free(idx->path);
    free(idx->data);
}

static float to_float(int type, uint64_t bits)
{
    union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    union {
        uint64_t bits;
        double value;
    } wide = {bits};

    switch (type) {
    case IDX_BYTE:
        return (int8_t)bits;
    case IDX_SHORT:
        return (int16_t)bits;
    case IDX_INT:
        return (float)(int32_t)bits;
    case IDX_FLOAT:
        return narrow.value;
    default:
        return (float)wide.value;
    }
}

void idx_prefetch(const struct idx *idx, size_t row)
{
    size_t bytes = idx->width * element_size(idx->type);

    for (size_t i = 0; i < bytes && i < MOST_PREFETCHED; i += CACHE_LINE)
        __builtin_prefetch(idx->data + row * bytes + i);
}

VECTORISED static void widen_bytes(const uint8_t *restrict bytes, size_t count,
                                   float *restrict values)
{
    for (size_t i = 0; i < count; i++)
        values[i] = bytes[i];
}

void idx_row(const struct idx *idx, size_t row, float *values)
{
    size_t size = element_size(idx->type);
    const uint8_t *data = idx->data + row * idx->width * size;

    if (idx->type == IDX_UBYTE)
        widen_bytes(data, idx->width, values);
    else
        for (size_t i = 0; i < idx->width; i++)
            values[i] = to_float(idx->type, big_endian(data + i * size, size));
}
