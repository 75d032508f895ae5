/* Checkpoint files made with no domain, whose every byte follows from a seed in their metadata. */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/checkpoint/file/reader.h"
#include "ipc/checkpoint/file/write.h"
#include "shm/base/hash.h"
#include "tests/ipc/checkpoint/folder.h"

#define SMALL 100

static inline void flip_bit(const char *path, size_t offset, int bit)
{
    int fd = open(path, O_RDWR);
    uint8_t byte;

    assert_that(pread(fd, &byte, 1, (off_t)offset) == 1);
    byte ^= 1 << bit;
    assert_that(pwrite(fd, &byte, 1, (off_t)offset) == 1 && !close(fd));
}

/* A safetensors file as another program writes it. */
static inline void write_foreign(const char *path, const char *json, const void *data, size_t size)
{
    uint64_t length = strlen(json);
    FILE *file = fopen(path, "wb");

    assert_that(file && fwrite(&length, sizeof(length), 1, file) == 1 && fputs(json, file) >= 0 &&
                fwrite(data, 1, size, file) == size && !fclose(file));
}

/* The caller frees it. */
static inline uint8_t *seeded_bytes(uint64_t seed, size_t size)
{
    uint64_t *words = malloc(size + sizeof(*words));

    assert_that(words);
    for (size_t i = 0; i * sizeof(*words) < size; i++)
        words[i] = hash_mix((seed << 32) + i + 1);
    return (uint8_t *)words;
}

static inline struct part *add_seeded(struct record *record, const char *name, shoal_dtype dtype,
                                      size_t elements, uint64_t seed)
{
    size_t bytes = elements * shoal_dtype_size(dtype);
    struct part *part = record ? record_add_part(record, name) : NULL;

    assert_that(part);
    part->copy = seeded_bytes(seed, bytes);
    part->tensor.info = (shoal_tensor_info){part->copy, bytes, dtype, 1, {(int64_t)elements}};
    return part;
}

static inline void assert_seeded(shoal_checkpoint *checkpoint, const char *name, const char *part,
                                 uint64_t seed)
{
    shoal_checkpoint_entry entry = {.size = sizeof(entry)};
    uint8_t *wanted, *got;

    assert_ok(shoal_checkpoint_lookup(checkpoint, name, part, &entry));
    wanted = seeded_bytes(seed, entry.bytes);
    got = malloc(entry.bytes + 1);
    assert_ok(shoal_checkpoint_read(checkpoint, name, part, entry.bytes, got));
    assert_that(got && !memcmp(got, wanted, entry.bytes));
    free(got);
    free(wanted);
}

static inline shoal_checkpoint_info info_of(shoal_checkpoint *checkpoint)
{
    shoal_checkpoint_info info = {.size = sizeof(info)};

    assert_ok(shoal_checkpoint_describe(checkpoint, &info));
    return info;
}

static inline int write_manifest(const char *folder, struct manifest *manifest,
                                 const struct write_request *request, struct write_result *result)
{
    struct write_result unwanted;
    struct draft draft;
    int rc = draft_open(&draft, folder, PATIENCE);

    if (!rc)
        rc = checkpoint_write(&draft, manifest, request, result ? result : &unwanted);
    draft_close(&draft);
    return rc;
}

/* A variable "a" and a table "b", which is a delta if the request has a base. */
struct sample {
    struct write_request request;
    uint64_t seed;
    size_t bytes; /* of "a"; SMALL if 0 */
};

static inline int write_sample(const char *folder, struct sample sample,
                               struct write_result *result)
{
    struct manifest manifest = {0};
    char seed[24];
    int rc;

    sprintf(seed, "%" PRIu64, sample.seed);
    assert_ok(manifest_add_metadata(&manifest, "seed", seed));
    add_seeded(manifest_add_record(&manifest, "a", "variable"), "", SHOAL_UINT8,
               sample.bytes ? sample.bytes : SMALL, sample.seed);
    add_seeded(manifest_add_record(&manifest, "b", "table"), "rows", SHOAL_UINT8, SMALL,
               ~sample.seed);
    manifest.records[1].delta = sample.request.base.id;
    lay_out(&manifest);
    rc = write_manifest(folder, &manifest, &sample.request, result);
    manifest_free(&manifest);
    return rc;
}

/* Saves into FOLDER, with the other fields of the request, and returns which save that was. */
#define save(step_, seed_, ...) \
    save_sample((struct sample){.request = {.step = (step_), __VA_ARGS__}, .seed = (seed_)})

static inline struct checkpoint_ref save_sample(struct sample sample)
{
    struct write_result result = {0};

    assert_ok(write_sample(FOLDER, sample, &result));
    return result.saved;
}

/* Checks every byte of a sample and its bases, and returns their seeds as the digits of a number.
 */
static inline uint64_t seeds_of(shoal_checkpoint *checkpoint)
{
    uint64_t seeds = 0;

    assert_ok(shoal_checkpoint_verify(checkpoint));
    for (; checkpoint; checkpoint = info_of(checkpoint).base) {
        uint64_t seed = strtoull(shoal_checkpoint_metadata(checkpoint, "seed"), NULL, 10);

        assert_seeded(checkpoint, "a", NULL, seed);
        assert_seeded(checkpoint, "b", "rows", ~seed);
        seeds = 10 * seeds + seed;
    }
    return seeds;
}

static inline uint64_t seeds_at(const char *folder, uint64_t step)
{
    shoal_checkpoint *checkpoint;
    uint64_t seeds;

    assert_ok(shoal_checkpoint_open(folder, step, &checkpoint));
    seeds = seeds_of(checkpoint);
    shoal_checkpoint_close(checkpoint);
    return seeds;
}

/* All that a folder holds, as " STEP:SEEDS" for each, highest first, and then " ". */
struct census {
    char text[256];
};

static inline struct census take_census(const char *folder)
{
    struct census census = {" "};
    uint64_t steps[16];
    size_t count = 0;
    int rc = shoal_checkpoint_list(folder, ARRAY_SIZE(steps), steps, &count);

    assert_that((!rc || rc == SHOAL_ERR_NOT_FOUND) && count <= ARRAY_SIZE(steps));
    for (size_t i = 0; i < count; i++)
        sprintf(strchr(census.text, '\0'), "%" PRIu64 ":%" PRIu64 " ", steps[i],
                seeds_at(folder, steps[i]));
    return census;
}

#define assert_census(wanted) assert_string_equal(take_census(FOLDER).text, wanted)

/* Opens and verifies. */
static inline int check_step(uint64_t step)
{
    shoal_checkpoint *checkpoint = NULL;
    int rc = shoal_checkpoint_open(FOLDER, step, &checkpoint);

    if (!rc)
        rc = shoal_checkpoint_verify(checkpoint);
    shoal_checkpoint_close(checkpoint);
    return rc;
}
