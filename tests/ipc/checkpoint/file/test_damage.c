/* Damaged and malformed checkpoints are refused by name. */
#include "ipc/checkpoint/file/header.h"
#include "tests/ipc/checkpoint/file/fixture.h"

#define HEADER_BYTES 4096
#define FILE_BYTES (HEADER_BYTES + 2 * SMALL)

/* Step 2 is refused, for what is wrong with the file of `culprit`. */
static void assert_refused(uint64_t culprit, int status, const char *words)
{
    assert_error(check_step(SHOAL_NEWEST), status, words);
    assert_that(strstr(shoal_last_error(), checkpoint_file_name(culprit).text));
}

static const char *place_of(size_t offset)
{
    if (offset < HEADER_BYTES)
        return "header";
    return offset < HEADER_BYTES + SMALL ? "tensor 'a'" : "tensor 'b#rows'";
}

static void every_flipped_bit_is_caught(void **state)
{
    shoal_checkpoint *checkpoint;

    (void)state;
    save(2, 2, .base = save(1, 1));
    for (uint64_t step = 1; step <= 2; step++) {
        for (size_t offset = 0; offset < FILE_BYTES; offset++) {
            /* Of the base, one bit in each byte. */
            for (int bit = (int)(offset % 8), left = step == 2 ? 8 : 1; left--;
                 bit = (bit + 1) % 8) {
                flip_bit(file_of(step), offset, bit);
                assert_refused(step, SHOAL_ERR_CORRUPT, place_of(offset));
                /* Nor does it pass for a foreign file. */
                if (offset < HEADER_LEAD_BYTES)
                    assert_that(shoal_checkpoint_open_file(file_of(step), &checkpoint) < 0);
                flip_bit(file_of(step), offset, bit);
            }
        }
    }
    assert_census(" 2:21 1:1 ");
}

static void every_cut_is_caught(void **state)
{
    (void)state;
    for (uint64_t step = 1; step <= 2; step++) {
        save(2, 2, .base = save(1, 1));
        assert_ok(truncate(file_of(step), FILE_BYTES + 3));
        assert_refused(step, SHOAL_ERR_CORRUPT, "3 stray bytes");
        for (size_t size = FILE_BYTES; size--;) {
            assert_ok(truncate(file_of(step), (off_t)size));
            assert_refused(step, SHOAL_ERR_CORRUPT, place_of(size));
            assert_non_null(strstr(shoal_last_error(), "cut short"));
        }
    }
}

static void forget_cached_pages(const char *path)
{
    int fd = open(path, O_RDONLY);

    assert_that(!fsync(fd) && !posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) && !close(fd));
}

/* Large enough to be read past the page cache. */
static void verify_reads_what_open_does_not(void **state)
{
    const size_t bytes = 17 * MiB + 5;
    shoal_checkpoint *checkpoint;

    (void)state;
    save_sample((struct sample){.bytes = bytes});
    assert_ok(shoal_checkpoint_open(FOLDER, 0, &checkpoint));
    for (size_t offset = 0; offset < bytes; offset += bytes / 4) {
        flip_bit(file_of(0), HEADER_BYTES + offset, 3);
        forget_cached_pages(file_of(0));
        assert_error(shoal_checkpoint_verify(checkpoint), SHOAL_ERR_CORRUPT,
                     ".safetensors': tensor 'a' is damaged");
        flip_bit(file_of(0), HEADER_BYTES + offset, 3);
    }
    assert_ok(shoal_checkpoint_verify(checkpoint));
    assert_ok(truncate(file_of(0), 3 * MiB + 77));
    assert_error(shoal_checkpoint_verify(checkpoint), SHOAL_ERR_CORRUPT, "'a': the file is cut");
    shoal_checkpoint_close(checkpoint);
}

static void the_newest_whole_one_is_found_and_the_damage_told(void **state)
{
    shoal_checkpoint *checkpoint;

    (void)state;
    assert_status(shoal_checkpoint_open_whole(FOLDER, SHOAL_NEWEST, &checkpoint),
                  SHOAL_ERR_NOT_FOUND);
    save(0, 1);
    save(3, 3, .base = save(2, 2));
    save(4, 4);
    assert_ok(shoal_checkpoint_open_whole(FOLDER, SHOAL_NEWEST, &checkpoint));
    assert_that(info_of(checkpoint).step == 4 && !info_of(checkpoint).skipped &&
                !info_of(checkpoint).damage);
    shoal_checkpoint_close(checkpoint);
    assert_ok(truncate(file_of(4), 10));
    flip_bit(file_of(2), HEADER_BYTES, 0);
    assert_ok(shoal_checkpoint_open_whole(FOLDER, SHOAL_NEWEST, &checkpoint));
    assert_that(seeds_of(checkpoint) == 1 && info_of(checkpoint).skipped == 3);
    assert_non_null(strstr(info_of(checkpoint).damage, "04.safetensors': the header is cut short"));
    shoal_checkpoint_close(checkpoint);
    flip_bit(file_of(0), HEADER_BYTES, 0);
    assert_error(shoal_checkpoint_open_whole(FOLDER, 3, &checkpoint), SHOAL_ERR_CORRUPT,
                 "02.safetensors': tensor 'a' is damaged");
    assert_ok(unlink(file_of(0)));
    assert_error(shoal_checkpoint_open_whole(FOLDER, SHOAL_NEWEST, &checkpoint), SHOAL_ERR_CORRUPT,
                 "no older checkpoint is whole");
}

static void what_is_no_checkpoint_is_refused(void **state)
{
    (void)state;
    save(1, 1);
    assert_ok(rename(file_of(1), file_of(2)));
    assert_refused(2, SHOAL_ERR_CORRUPT, "holds step 1");
    write_foreign(file_of(2), "{\"a\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}",
                  "x", 1);
    assert_refused(2, SHOAL_ERR_CORRUPT, "Shoal did not write it");
    assert_ok(unlink(file_of(2)));
    assert_ok(mkfifo(file_of(2), 0600));
    assert_refused(2, SHOAL_ERR_CORRUPT, "not a regular file");
    assert_ok(unlink(file_of(2)));
    assert_ok(symlink("nothing", file_of(2)));
    assert_refused(2, SHOAL_ERR_CORRUPT, "link to nothing");
    save(2, 2);
    assert_census(" 2:2 ");
}

/* Edits step 2's header and makes its checksum right again, as a faulty writer would. */
static void forge(struct contents file, const char *from, const char *to)
{
    const char *json = file.bytes + LENGTH_BYTES;
    const char *found = strstr(json, from);
    char *forged = malloc(file.size + strlen(to)), *end;
    uint64_t length = HEADER_BYTES - LENGTH_BYTES + strlen(to) - strlen(from);

    assert_that(found && forged);
    end = mempcpy(forged, &length, LENGTH_BYTES);
    end = mempcpy(end, json, (size_t)(found - json));
    end = mempcpy(end, to, strlen(to));
    found += strlen(from);
    end = mempcpy(end, found, (size_t)(file.bytes + file.size - found));
    header_seal((struct header){forged, LENGTH_BYTES + length});
    write_file(file_of(2), forged, (size_t)(end - forged));
    free(forged);
}

/* A string within the manifest, which is itself a string. */
#define Q(text) "\\\"" text "\\\""

static void malformed_headers_are_refused(void **state)
{
    static char deep[100000];
    const struct {
        const char *from, *to, *words;
    } cases[] = {
        {"[100,200]", "[99,199]", "tensor 'b#rows' overlaps tensor 'a'"},
        {"[100,200]", "[101,201]", "hole before tensor 'b#rows'"},
        {"[100,200]", "[200,100]", "takes 100 bytes"},
        {"[100,200]", "[-100,0]", "takes 100 bytes"},
        {"[100,200]", "[100,9223372036854775807]", "takes 100 bytes"},
        {"[100,200]", "[9223372036854775707,9223372036854775807]", "hole"},
        {"[100,200]", "[100,18446744073709551816]", "too big"},
        {"[100,200]", "[100]", "tensor 'b#rows' lacks"},
        {"[100]", "[4611686018427387929,4]", "tensor 'a' has an impossible shape"},
        {"[100]", "[-10,-10]", "impossible shape"},
        {"[100]", "[100.0]", "impossible shape"},
        {"[100]", deep, "depth"},
        {Q("table"), deep, "depth"},
        {",\"b#rows\":", ",\"a\":", "duplicate"},
        {",\"b#rows\":", ",\"c\":", "tensor 'b#rows' lacks"},
        {",\"b#rows\":", ",\"c\":{},\"b#rows\":", "not those of its objects"},
        {"\"shoal.manifest\"", "\"other\"", "no manifest"},
        {"\"user.seed\"", "\"user.k\":1,\"user.seed\"", "'k' is not a string"},
        {Q("objects"), Q("other"), "no list of objects"},
        {Q("parts"), Q("other"), "object 'a' lacks"},
        {Q("a"), Q(""), "name is empty"},
        {Q("a") ":", Q("%61") ":{" Q("kind") ":" Q("x") "," Q("parts") ":{}}," Q("a") ":",
         "two objects are called 'a'"},
        {Q("rows") ":\\\"", Q("rows") ":\\\"0", "has no checksum"},
        {Q("format"), Q("other"), "no format"},
        {Q("step") ":2", Q("step") ":-2", "lacks a step"},
        {Q("step") ":1", Q("step") ":2", "not ever earlier"},
        {Q("step") ":1", Q("step") ":" Q("../1"), "not ever earlier"},
        {"}],", "},{" Q("step") ":0," Q("id") ":" Q("0000000000000001") "}],", "disagree"},
        {Q("table"), Q("variable"), "'b' is a delta on something that no base has"},
    };
    struct contents file;

    (void)state;
    save(2, 2, .base = save(1, 1));
    file = read_file(file_of(2));
    memset(deep, '[', sizeof(deep) - 1);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        forge(file, cases[i].from, cases[i].to);
        assert_refused(2, SHOAL_ERR_CORRUPT, cases[i].words);
    }
    free(file.bytes);
}

static void newer_formats_are_told_from_damage_and_spared(void **state)
{
    shoal_checkpoint *checkpoint;
    struct contents file;

    (void)state;
    save(2, 2, .base = save(1, 1));
    file = read_file(file_of(2));
    forge(file, Q("time"), Q("novelty") ":[]," Q("time"));
    assert_census(" 2:21 1:1 ");
    forge(file, Q("format") ":1", Q("format") ":2");
    assert_refused(2, SHOAL_ERR_VERSION, "it has format 2");
    assert_status(shoal_checkpoint_open_whole(FOLDER, SHOAL_NEWEST, &checkpoint),
                  SHOAL_ERR_VERSION);
    /* Retention cannot tell what it needs. */
    save(3, 3, .keep = 1);
    save(4, 4, .keep = 1);
    assert_that(count_entries(FOLDER) == 3 && access(file_of(3), F_OK));
    free(file.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(every_flipped_bit_is_caught),
        sandbox_test(every_cut_is_caught),
        sandbox_test(verify_reads_what_open_does_not),
        sandbox_test(the_newest_whole_one_is_found_and_the_damage_told),
        sandbox_test(what_is_no_checkpoint_is_refused),
        sandbox_test(malformed_headers_are_refused),
        sandbox_test(newer_formats_are_told_from_damage_and_spared),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
