#include "dataset.h"

#include <dirent.h>
#include <err.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "vectorised.h"

#define ROWS_AHEAD 4

/* What follows the prefix in a file's name, as in train-images-idx3-ubyte.gz. */
#define FILE_PATTERN "%s-%s[-.]idx[0-9]-+([a-z])?(.gz)"

struct folder {
    char path[PATH_MAX];
    char prefix[NAME_MAX + 1];
    struct dirent **entries; /* sorted, so a plain file comes before its gzipped copy */
    int count;
};

static bool is_folder(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool matches(const char *name, const char *split, const char *content)
{
    char pattern[96];

    snprintf(pattern, sizeof(pattern), FILE_PATTERN, split, content);
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

/* The length of the prefix of one of a set's files, or -1 for another file. */
static int prefix_length(const char *name)
{
    /* macOS leaves ._NAME beside each file that it copies. */
    if (name[0] == '.')
        return -1;
    for (int i = 0; name[i]; i++)
        if (matches(name + i, "@(train|t10k|test)", "@(images|labels)"))
            return i;
    return -1;
}

/* Finds the one prefix that is `wanted`, apart from its separator; NULL wants any. */
static bool choose_prefix(struct folder *folder, const char *wanted)
{
    const char *first = NULL;

    for (int i = 0; i < folder->count; i++) {
        const char *name = folder->entries[i]->d_name;
        int length = prefix_length(name);

        if (length < 0)
            continue;
        if (wanted && (strncmp(name, wanted, strlen(wanted)) || length - strlen(wanted) > 1))
            continue;
        if (first && (strlen(folder->prefix) != (size_t)length || strncmp(first, name, length)))
            errx(1, "%s: holds several sets (%s, %s); choose one, as in --data %s/%.*s",
                 folder->path, first, name, folder->path, length ? length : prefix_length(first),
                 length ? name : first);
        first = name;
        snprintf(folder->prefix, sizeof(folder->prefix), "%.*s", length, name);
    }
    return first;
}

static void open_folder(const char *where, struct folder *folder)
{
    bool has_prefix = !is_folder(where);
    char copy[PATH_MAX];

    snprintf(copy, sizeof(copy), "%s", where);
    snprintf(folder->path, sizeof(folder->path), "%s", has_prefix ? dirname(copy) : where);
    snprintf(copy, sizeof(copy), "%s", where);
    folder->count = scandir(folder->path, &folder->entries, NULL, alphasort);
    if (folder->count < 0)
        err(1, "%s", where);
    if (!choose_prefix(folder, has_prefix ? basename(copy) : NULL) && has_prefix)
        errx(1, "%s: no such folder", where);
}

static void close_folder(struct folder *folder)
{
    for (int i = 0; i < folder->count; i++)
        free(folder->entries[i]);
    free(folder->entries);
}

static char *find_file(const struct folder *folder, bool train, const char *content)
{
    size_t skip = strlen(folder->prefix);
    char *path;

    for (int i = 0; i < folder->count; i++) {
        const char *name = folder->entries[i]->d_name;

        if (strncmp(name, folder->prefix, skip) ||
            !matches(name + skip, train ? "train" : "@(t10k|test)", content))
            continue;
        if (asprintf(&path, "%s/%s", folder->path, name) < 0)
            err(1, "%s", name);
        if (!is_folder(path))
            return path;
        free(path);
    }
    errx(1, "%s/%s%s-%s-idx%d-ubyte: no such file, with or without .gz", folder->path,
         folder->prefix, train ? "train" : "t10k", content, strcmp(content, "images") ? 1 : 3);
}

static void read_split(const struct folder *folder, bool train, struct split *split)
{
    const struct idx *images = &split->images, *labels = &split->labels;

    idx_read(find_file(folder, train, "images"), &split->images);
    idx_read(find_file(folder, train, "labels"), &split->labels);
    if (images->width == 1)
        errx(1, "%s: not images: it has one number for each sample", images->path);
    if (images->width > MAX_PIXELS)
        errx(1, "%s: images have %zu pixels, and the limit is %d", images->path, images->width,
             MAX_PIXELS);
    if (labels->width != 1)
        errx(1, "%s: not labels: it has %zu numbers for each sample", labels->path, labels->width);
    if (labels->rows != images->rows)
        errx(1, "%s has %zu labels, but %s has %zu images", labels->path, labels->rows,
             images->path, images->rows);
}

static size_t count_classes(const struct idx *labels)
{
    float label, highest = 0;

    for (size_t i = 0; i < labels->rows; i++) {
        idx_row(labels, i, &label);
        if (!(label >= 0 && label < MAX_CLASSES && label == floorf(label)))
            errx(1, "%s: label %zu is %g, not a whole number from 0 to %d", labels->path, i, label,
                 MAX_CLASSES - 1);
        highest = fmaxf(highest, label);
    }
    return (size_t)highest + 1;
}

struct spread {
    double mean, variance;
};

static struct spread measure(const struct idx *images)
{
    static float row[MAX_PIXELS];
    double count = (double)images->rows * (double)images->width, sum = 0, squares = 0;

    for (size_t i = 0; i < images->rows; i++) {
        idx_row(images, i, row);
        for (size_t j = 0; j < images->width; j++) {
            sum += row[j];
            squares += (double)row[j] * row[j];
        }
        if (!isfinite(sum))
            errx(1, "%s: image %zu has a pixel that is not a finite number", images->path, i);
    }
    return (struct spread){sum / count, squares / count - (sum / count) * (sum / count)};
}

void dataset_load(const char *where, struct dataset *data)
{
    const struct idx *images = &data->train.images, *labels = &data->train.labels;
    struct folder folder = {0};
    struct spread spread;
    size_t test_classes;

    open_folder(where, &folder);
    read_split(&folder, true, &data->train);
    read_split(&folder, false, &data->test);
    close_folder(&folder);

    data->pixels = images->width;
    if (data->test.images.width != data->pixels)
        errx(1, "%s has images of %zu pixels, but %s has images of %zu", data->test.images.path,
             data->test.images.width, images->path, data->pixels);
    data->classes = count_classes(labels);
    test_classes = count_classes(&data->test.labels);
    if (test_classes > data->classes)
        errx(1, "%s has the label %zu, but the highest in %s is %zu", data->test.labels.path,
             test_classes - 1, labels->path, data->classes - 1);

    measure(&data->test.images); /* for its check */
    spread = measure(images);
    data->mean = (float)spread.mean;
    data->scale = spread.variance > 0 ? (float)(1 / sqrt(spread.variance)) : 1;
    data->fingerprint =
        XXH3_64bits_withSeed(images->data, images->bytes, XXH3_64bits(labels->data, labels->bytes));
}

void dataset_free(struct dataset *data)
{
    idx_free(&data->train.images);
    idx_free(&data->train.labels);
    idx_free(&data->test.images);
    idx_free(&data->test.labels);
}

VECTORISED static void rescale(const float *in, size_t count, float mean, float scale, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (in[i] - mean) * scale;
}

void dataset_normalise(const struct dataset *data, const float *pixels, size_t count, float *out)
{
    rescale(pixels, count, data->mean, data->scale, out);
}

void dataset_sample(const struct dataset *data, const struct split *split, size_t index,
                    float *sample)
{
    idx_row(&split->images, index, sample);
    dataset_normalise(data, sample, data->pixels, sample);
    idx_row(&split->labels, index, &sample[data->pixels]);
}

void dataset_gather(const struct dataset *data, const struct split *split, const uint64_t *indices,
                    size_t count, float *samples)
{
    for (size_t i = 0; i < count; i++) {
        if (i + ROWS_AHEAD < count) {
            idx_prefetch(&split->images, indices[i + ROWS_AHEAD]);
            idx_prefetch(&split->labels, indices[i + ROWS_AHEAD]);
        }
        dataset_sample(data, split, indices[i], samples + i * (data->pixels + 1));
    }
}
