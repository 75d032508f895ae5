/* What is written, from each kind of source, is the documented file and reads back the same. */
#include <jansson.h>
#include <xxhash.h>

#include "ipc/checkpoint/file/checksum.h"
#include "tests/ipc/checkpoint/file/fixture.h"

static void lay_out_and_write(struct manifest *manifest, uint64_t step)
{
    lay_out(manifest);
    assert_ok(write_manifest(FOLDER, manifest, &(struct write_request){.step = step}, NULL));
}

static void the_file_is_as_documented(void **state)
{
    struct manifest manifest = {0};
    json_int_t format, step, time;
    uint64_t length, total = 0;
    json_t *root, *whole, *bases;
    const char *text, *id;
    struct contents file;
    char digits[17];

    (void)state;
    for (shoal_dtype dtype = SHOAL_BOOL; dtype <= SHOAL_FLOAT8_E5M2; dtype++)
        add_seeded(manifest_add_record(&manifest, shoal_dtype_name(dtype), "variable"), "", dtype,
                   7, dtype);
    lay_out_and_write(&manifest, 12);
    file = read_file(sandbox_path("saved/step-0000000012.safetensors"));
    memcpy(&length, file.bytes, 8);
    assert_int_equal((8 + length) % 4096, 0);
    sprintf(digits, "%016" PRIx64,
            XXH3_64bits_withSeed(file.bytes + 59, length + 8 - 59, XXH3_64bits(file.bytes, 43)));
    assert_memory_equal(file.bytes + 43, digits, 16);
    root = json_loadb(file.bytes + 8, length, 0, NULL);
    assert_ok(json_unpack(root, "{s:{s:s}}", "__metadata__", "shoal.manifest", &text));
    whole = json_loads(text, 0, NULL);
    assert_ok(json_unpack(whole, "{s:I, s:I, s:s, s:I, s:o}", "format", &format, "step", &step,
                          "id", &id, "time", &time, "bases", &bases));
    assert_that(format == 1 && step == 12 && strlen(id) == 16 && time > 0 &&
                !json_array_size(bases));
    for (size_t i = 0; i < manifest.record_count; i++) {
        const shoal_tensor_info *info = &manifest.records[i].parts->tensor.info;
        const char *name = manifest.records[i].name, *checksum;
        json_int_t begin, end;

        assert_ok(json_unpack(root, "{s:{s:[II]}}", name, "data_offsets", &begin, &end));
        assert_int_equal(end - begin, info->bytes);
        assert_int_equal(begin % (json_int_t)shoal_dtype_size(info->dtype), 0);
        assert_memory_equal(file.bytes + 8 + length + begin, info->data, info->bytes);
        assert_ok(json_unpack(whole, "{s:{s:{s:{s:s}}}}", "objects", name, "parts", "", &checksum));
        assert_int_equal(strtoull(checksum, NULL, 16), XXH3_64bits(info->data, info->bytes));
        total += info->bytes;
    }
    assert_int_equal(file.size, 8 + length + total);
    json_decref(whole);
    json_decref(root);
    free(file.bytes);
    manifest_free(&manifest);
}

/* A writer and a reader on one host would agree on a wrong checksum. */
static void checksums_do_not_depend_on_the_processor(void **state)
{
    uint8_t *bytes = seeded_bytes(1, 65 * KiB);
    uint64_t seed = 1;

    (void)state;
    for (int trial = 0; trial < 2000; trial++) {
        const uint8_t *start = bytes + random_below(&seed, KiB);
        size_t size = random_below(&seed, trial % 2 ? 64 * KiB : 2 * KiB);
        XXH3_state_t hash;

        XXH3_INITSTATE(&hash);
        XXH3_64bits_reset(&hash);
        for (size_t done = 0, piece; done < size; done += piece) {
            piece = 1 + random_below(&seed, size - done);
            checksum_add(&hash, start + done, piece);
        }
        assert_int_equal(XXH3_64bits_digest(&hash), XXH3_64bits(start, size));
    }
    free(bytes);
}

static void random_name(uint64_t *seed, char *name, size_t index)
{
    static const char tricky[] = "%#\"\\/._5F2\xc3\xa9";
    size_t length = 1 + random_below(seed, index % 10 ? 8 : SHOAL_MAX_NAME - 4);

    for (size_t i = 0; i < length; i++)
        name[i] = (char)(index % 2 ? tricky[random_below(seed, sizeof(tricky) - 1)]
                                   : 1 + (int)random_below(seed, 255));
    sprintf(name + length, "%04zu", index);
}

static void any_name_survives_and_is_no_path(void **state)
{
    static char names[600][SHOAL_MAX_NAME + 1] = {
        "__metadata__", "%5F_metadata__", "../../outside", "/",  ".",   "\xff\xfe",       "%FF%FE",
        "权重",         "\xed\xa0\x80",   "%00",           "q#", "q#q", "shoal.manifest", "q",
    };
    struct manifest manifest = {0};
    shoal_checkpoint *checkpoint;
    uint64_t seed = 1;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        struct record *record;

        if (!*names[i])
            random_name(&seed, names[i], i);
        record = manifest_add_record(&manifest, names[i], "variable");
        add_seeded(record, "", SHOAL_INT16, 5, i);
        add_seeded(record, names[i], SHOAL_INT16, 5, i + 1);
        assert_ok(manifest_add_metadata(&manifest, names[i], names[i / 2]));
    }
    lay_out_and_write(&manifest, 1);
    assert_int_equal(count_entries(FOLDER), 1);
    assert_ok(shoal_checkpoint_open(FOLDER, 1, &checkpoint));
    assert_int_equal(info_of(checkpoint).tensors, 2 * ARRAY_SIZE(names));
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        assert_seeded(checkpoint, names[i], NULL, i);
        assert_seeded(checkpoint, names[i], names[i], i + 1);
        assert_string_equal(info_of(checkpoint).metadata[i].key, names[i]);
        assert_string_equal(shoal_checkpoint_metadata(checkpoint, names[i]), names[i / 2]);
    }
    shoal_checkpoint_close(checkpoint);
    manifest_free(&manifest);
}

static void what_could_not_be_read_is_not_written(void **state)
{
    const char *const cases[][2] = {{"a", "called 'a'"}, {"", "1 to 255 bytes"}};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct manifest manifest = {0};

        add_seeded(manifest_add_record(&manifest, "a", "table"), "rows", SHOAL_INT8, 1, 1);
        add_seeded(manifest_add_record(&manifest, cases[i][0], "tensor"), "", SHOAL_INT8, 1, 1);
        lay_out(&manifest);
        assert_error(write_manifest(FOLDER, &manifest, &(struct write_request){0}, NULL),
                     SHOAL_ERR_INVALID, cases[i][1]);
        assert_int_equal(count_entries(FOLDER), 0);
        manifest_free(&manifest);
    }
}

static void none_and_very_many_tensors_survive(void **state)
{
    const size_t counts[] = {0, 1, 20000};
    char name[32];

    (void)state;
    for (size_t step = 0; step < ARRAY_SIZE(counts); step++) {
        struct manifest manifest = {0};
        shoal_checkpoint *checkpoint;

        for (size_t i = 0; i < counts[step]; i++) {
            sprintf(name, "v%zu", i);
            add_seeded(manifest_add_record(&manifest, name, "variable"), "", SHOAL_INT32, i % 100,
                       i);
        }
        lay_out_and_write(&manifest, step);
        assert_ok(shoal_checkpoint_open(FOLDER, step, &checkpoint));
        assert_int_equal(info_of(checkpoint).tensors, counts[step]);
        assert_ok(shoal_checkpoint_verify(checkpoint));
        for (size_t i = 0; i < counts[step]; i++)
            assert_seeded(checkpoint, manifest.records[i].name, NULL, i);
        shoal_checkpoint_close(checkpoint);
        manifest_free(&manifest);
    }
}

static void a_header_over_the_cap_is_refused(void **state)
{
    struct manifest manifest = {0};
    char name[SHOAL_MAX_NAME + 1];

    (void)state;
    if (!getenv("SHOAL_TEST_FULL"))
        skip();
    memset(name, '%', SHOAL_MAX_NAME);
    for (unsigned i = 0; i < 65000; i++) {
        sprintf(name + SHOAL_MAX_NAME - 5, "%05u", i);
        add_seeded(manifest_add_record(&manifest, name, "variable"), "", SHOAL_INT8, 1, i);
    }
    lay_out(&manifest);
    assert_error(write_manifest(FOLDER, &manifest, &(struct write_request){0}, NULL),
                 SHOAL_ERR_LIMIT, "too many tensors");
    assert_int_equal(count_entries(FOLDER), 0);
    manifest_free(&manifest);
}

/* Sizes that end before, at and after the ends of chunks, and wrap around the buffers. */
static const size_t elements[] = {0, 1, MiB / 4 - 1, 0, MiB / 4, 5 * MiB + 3, 4097, 0};

static uint64_t add_assortment(struct manifest *manifest)
{
    for (size_t i = 0; i < ARRAY_SIZE(elements); i++)
        add_seeded(manifest_add_record(manifest, (char[]){(char)('a' + i), 0}, "variable"), "",
                   i < 6 ? SHOAL_INT64 : SHOAL_INT8, elements[i], i);
    return lay_out(manifest);
}

static void assert_assortment(void)
{
    shoal_checkpoint *checkpoint;

    assert_ok(shoal_checkpoint_open(FOLDER, 1, &checkpoint));
    for (size_t i = 0; i < ARRAY_SIZE(elements); i++)
        assert_seeded(checkpoint, (char[]){(char)('a' + i), 0}, NULL, i);
    shoal_checkpoint_close(checkpoint);
}

struct watcher {
    struct write_progress last;
    uint64_t pulled;
    uint64_t fail_at;
    int reports;
};

static int watch(void *context, struct write_progress progress)
{
    struct watcher *watcher = context;

    assert_that(progress.taken >= watcher->last.taken && progress.written >= watcher->last.written);
    assert_that(progress.written <= progress.taken &&
                progress.taken - progress.written <= 32 * MiB);
    watcher->last = progress;
    watcher->reports++;
    return 0;
}

static int pull(void *context, const struct file_tensor *tensor, uint64_t offset, size_t size,
                void *into)
{
    struct watcher *watcher = context;

    assert_int_equal(tensor->offset + offset, watcher->pulled);
    assert_int_equal(size % shoal_dtype_size(tensor->info.dtype), 0);
    if (watcher->fail_at && watcher->pulled >= watcher->fail_at)
        return SHOAL_CANCELLED;
    memcpy(into, (const char *)tensor->source + offset, size);
    watcher->pulled += size;
    return 0;
}

static void *at_its_offset(void *image, struct file_tensor *tensor)
{
    return (char *)image + tensor->offset;
}

static void an_image_is_written_and_read_as_it_is(void **state)
{
    struct manifest manifest = {0};
    uint64_t bytes = add_assortment(&manifest);
    char *image = aligned_alloc(IMAGE_ALIGNMENT, align_up(bytes, IMAGE_ALIGNMENT));
    char *again = calloc(1, bytes);
    struct watcher watcher = {0};
    const struct write_request request = {
        .step = 1, .image = image, .progress = watch, .context = &watcher};
    shoal_checkpoint *checkpoint;

    (void)state;
    assert_that(image && again);
    for (size_t i = 0; i < manifest.tensor_count; i++) {
        struct file_tensor *tensor = manifest.tensors[i];

        memcpy(image + tensor->offset, tensor->info.data, tensor->info.bytes);
        tensor->info.data = NULL;
    }
    assert_ok(write_manifest(FOLDER, &manifest, &request, NULL));
    assert_that(watcher.reports > 10 && watcher.last.written == bytes &&
                watcher.last.total == bytes);
    assert_ok(shoal_checkpoint_open(FOLDER, 1, &checkpoint));
    assert_ok(checkpoint_read_run(checkpoint, 3, ARRAY_SIZE(elements) - 3, at_its_offset, again));
    assert_ok(checkpoint_read_run(checkpoint, 0, 3, at_its_offset, again));
    assert_that(!memcmp(again, image, bytes));
    assert_assortment();
    shoal_checkpoint_close(checkpoint);
    manifest_free(&manifest);
    free(again);
    free(image);
}

static void bytes_are_pulled_in_order_and_a_source_may_fail(void **state)
{
    struct manifest manifest = {0};
    uint64_t bytes = add_assortment(&manifest);
    struct watcher watcher = {.fail_at = 9 * MiB};
    const struct write_request request = {
        .step = 1, .pull = pull, .progress = watch, .context = &watcher};

    (void)state;
    for (size_t i = 0; i < manifest.tensor_count; i++) {
        manifest.tensors[i]->source = manifest.tensors[i]->info.data;
        manifest.tensors[i]->info.data = NULL;
    }
    assert_status(write_manifest(FOLDER, &manifest, &request, NULL), SHOAL_CANCELLED);
    assert_int_equal(count_entries(FOLDER), 0);
    watcher = (struct watcher){0};
    assert_ok(write_manifest(FOLDER, &manifest, &request, NULL));
    assert_that(watcher.pulled == bytes && watcher.last.taken == bytes &&
                watcher.last.written == bytes);
    assert_assortment();
    manifest_free(&manifest);
}

static void tensors_are_listed_and_read_by_name(void **state)
{
    shoal_checkpoint_entry entry = {.size = sizeof(entry)};
    size_t descriptors = count_descriptors();
    shoal_checkpoint *checkpoint;
    uint8_t data[SMALL];

    (void)state;
    save(2, 2, .base = save(1, 1));
    assert_ok(shoal_checkpoint_open(FOLDER, SHOAL_NEWEST, &checkpoint));
    assert_ok(shoal_checkpoint_entry_at(checkpoint, 0, &entry));
    assert_that(!strcmp(entry.name, "a") && !*entry.part && !strcmp(entry.kind, "variable"));
    assert_that(!entry.delta && entry.dtype == SHOAL_UINT8 && entry.ndim == 1 &&
                entry.shape[0] == SMALL);
    assert_ok(shoal_checkpoint_entry_at(checkpoint, 1, &entry));
    assert_that(!strcmp(entry.key, "b#rows") && entry.delta && entry.bytes == SMALL);
    assert_error(shoal_checkpoint_entry_at(checkpoint, 2, &entry), SHOAL_ERR_NOT_FOUND, "only 2");
    assert_error(shoal_checkpoint_lookup(checkpoint, "c", NULL, &entry), SHOAL_ERR_NOT_FOUND,
                 "no tensor 'c'");
    assert_error(shoal_checkpoint_read(checkpoint, "b", NULL, SMALL, data), SHOAL_ERR_NOT_FOUND,
                 "table 'b' has no part ''");
    assert_error(shoal_checkpoint_read(checkpoint, "a", NULL, SMALL - 1, data), SHOAL_ERR_SHAPE,
                 "100 bytes, not 99");
    assert_status(shoal_checkpoint_read(checkpoint, "a", NULL, SMALL, NULL), SHOAL_ERR_INVALID);
    assert_status(shoal_checkpoint_read(NULL, "a", NULL, SMALL, data), SHOAL_ERR_INVALID);
    /* What is open outlives retention. */
    save(3, 3, .keep = 1);
    assert_census(" 3:3 ");
    assert_int_equal(seeds_of(checkpoint), 21);
    shoal_checkpoint_close(checkpoint);
    assert_int_equal(count_descriptors(), descriptors);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(the_file_is_as_documented),
        sandbox_test(checksums_do_not_depend_on_the_processor),
        sandbox_test(any_name_survives_and_is_no_path),
        sandbox_test(what_could_not_be_read_is_not_written),
        sandbox_test(none_and_very_many_tensors_survive),
        sandbox_test(a_header_over_the_cap_is_refused),
        sandbox_test(an_image_is_written_and_read_as_it_is),
        sandbox_test(bytes_are_pulled_in_order_and_a_source_may_fail),
        sandbox_test(tensors_are_listed_and_read_by_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
