/* Damaged, foreign and malformed files are refused by name, and change nothing. */
#include <fcntl.h>
#include <unistd.h>

#include "ipc/checkpoint/header.h"
#include "shm/base/hash.h"
#include "tests/ipc/checkpoint/fixture.h"

#define HEADER_BYTES 4096
#define TENSOR_BYTES 100

/* Step 1 holds "a" and "b", which then move on. */
static struct contents save_two(shoal_domain *domain)
{
    struct contents file;

    fill(domain, "a", TENSOR_BYTES, 1);
    fill(domain, "b", TENSOR_BYTES, 2);
    assert_ok(save_step(domain, 1));
    fill(domain, "a", TENSOR_BYTES, 11);
    fill(domain, "b", TENSOR_BYTES, 12);
    file = read_file(file_of(1));
    assert_that(file.size == HEADER_BYTES + 2 * TENSOR_BYTES);
    return file;
}

static void assert_refused(shoal_domain *domain, int status, const char *words)
{
    assert_error(restore_step(domain, SHOAL_NEWEST), status, words);
    assert_that(strstr(shoal_last_error(), file_of(1)));
    assert_that(holds(domain, "a", 11) && holds(domain, "b", 12));
}

static const char *place_of(size_t offset)
{
    if (offset < HEADER_BYTES)
        return "header";
    return offset < HEADER_BYTES + TENSOR_BYTES ? "tensor 'a'" : "tensor 'b'";
}

static void every_flipped_bit_is_caught(void **state)
{
    struct contents file = save_two(*state);
    int fd = open(file_of(1), O_WRONLY);

    assert_that(fd >= 0);
    for (size_t offset = 0; offset < file.size; offset++) {
        for (int bit = 0; bit < 8; bit++) {
            char flipped = (char)(file.bytes[offset] ^ 1 << bit);

            assert_that(pwrite(fd, &flipped, 1, (off_t)offset) == 1);
            assert_refused(*state, SHOAL_ERR_CORRUPT, place_of(offset));
        }
        assert_that(pwrite(fd, file.bytes + offset, 1, (off_t)offset) == 1);
    }
    assert_ok(restore_step(*state, 1));
    close(fd);
    free(file.bytes);
}

static void every_cut_is_caught(void **state)
{
    struct contents file = save_two(*state);

    assert_ok(truncate(file_of(1), (off_t)file.size + 3));
    assert_refused(*state, SHOAL_ERR_CORRUPT, "3 stray bytes");
    for (size_t size = file.size; size--;) {
        assert_ok(truncate(file_of(1), (off_t)size));
        assert_refused(*state, SHOAL_ERR_CORRUPT, place_of(size));
        assert_non_null(strstr(shoal_last_error(), "cut short"));
    }
    free(file.bytes);
}

static void verify_reads_what_open_does_not(void **state)
{
    shoal_checkpoint *checkpoint;
    struct contents file;

    fill(*state, "large", 3 * MiB + 5, 1);
    assert_ok(save_step(*state, 1));
    file = read_file(file_of(1));
    file.bytes[file.size - 1] ^= 1;
    write_file(file_of(1), file.bytes, file.size);
    assert_ok(shoal_checkpoint_open(FOLDER, 1, &checkpoint));
    assert_error(shoal_checkpoint_verify(checkpoint), SHOAL_ERR_CORRUPT,
                 ".safetensors': tensor 'large' is damaged");
    assert_ok(truncate(file_of(1), MiB));
    assert_error(shoal_checkpoint_verify(checkpoint), SHOAL_ERR_CORRUPT,
                 "'large': the file is cut");
    shoal_checkpoint_close(checkpoint);
    free(file.bytes);
}

static void what_is_no_checkpoint_is_refused(void **state)
{
    static const char foreign[] =
        "\x38\0\0\0\0\0\0\0{\"a\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}   x";

    free(save_two(*state).bytes);
    assert_ok(save_step(*state, 2));
    assert_ok(rename(file_of(2), file_of(1)));
    assert_refused(*state, SHOAL_ERR_CORRUPT, "holds step 2");
    write_file(file_of(1), foreign, sizeof(foreign) - 1);
    assert_refused(*state, SHOAL_ERR_CORRUPT, "Shoal did not write it");
    assert_ok(unlink(file_of(1)));
    assert_ok(mkfifo(file_of(1), 0600));
    assert_refused(*state, SHOAL_ERR_CORRUPT, "not a regular file");
    assert_ok(unlink(file_of(1)));
    assert_ok(symlink("nothing", file_of(1)));
    assert_error(restore_step(*state, SHOAL_NEWEST), SHOAL_ERR_CORRUPT, "link to nothing");
}

/* Edits the header and makes its checksum right again, as a faulty writer would. */
static void forge(struct contents file, const char *from, const char *to)
{
    const char *json = file.bytes + LENGTH_BYTES;
    const char *found = strstr(json, from);
    char *forged = malloc(file.size + strlen(to)), *end;
    char digits[CHECKSUM_DIGITS + 1];
    uint64_t length = HEADER_BYTES - LENGTH_BYTES + strlen(to) - strlen(from);

    assert_that(found && forged);
    end = mempcpy(forged, &length, LENGTH_BYTES);
    end = mempcpy(end, json, (size_t)(found - json));
    end = mempcpy(end, to, strlen(to));
    found += strlen(from);
    end = mempcpy(end, found, (size_t)(file.bytes + file.size - found));
    sprintf(digits, "%016" PRIx64,
            hash_bytes(forged + HEADER_LEAD_BYTES, LENGTH_BYTES + length - HEADER_LEAD_BYTES,
                       hash_bytes(forged, CHECKSUM_OFFSET, 0)));
    memcpy(forged + CHECKSUM_OFFSET, digits, CHECKSUM_DIGITS);
    write_file(file_of(1), forged, (size_t)(end - forged));
    free(forged);
}

static void malformed_headers_are_refused(void **state)
{
    static char deep[100000];
    const struct {
        const char *from, *to, *words;
    } cases[] = {
        {"[100,200]", "[99,199]", "tensor 'b' overlaps tensor 'a'"},
        {"[100,200]", "[101,201]", "hole before tensor 'b'"},
        {"[100,200]", "[200,100]", "tensor 'b' takes 100 bytes"},
        {"[100,200]", "[-100,0]", "tensor 'b' takes 100 bytes"},
        {"[100,200]", "[100,9223372036854775807]", "tensor 'b' takes 100 bytes"},
        {"[100,200]", "[9223372036854775707,9223372036854775807]", "hole"},
        {"[100,200]", "[100,18446744073709551816]", "too big"},
        {"[100,200]", "[100]", "tensor 'b' lacks"},
        {"[100]", "[4611686018427387929,4]", "tensor 'a' has an impossible shape"},
        {"[100]", "[-10,-10]", "impossible shape"},
        {"[100]", "[100.0]", "impossible shape"},
        {"[100]", "[1,1,1,1,1,1,1,1,100]", "impossible shape"},
        {"[100]", deep, "depth"},
        {"\"U8\"", "\"U7\"", "unknown dtype 'U7'"},
        {",\"b\":", ",\"a\":", "duplicate"},
        {",\"b\":", ",\"c\":", "tensor 'b' lacks"},
        {",\"b\":", ",\"c\":{},\"b\":", "not those of its objects"},
        {"\"shoal.objects\"", "\"other\"", "no list of objects"},
        {"\\\"parts\\\"", "\\\"other\\\"", "object 'a' lacks"},
        {"\\\"a\\\"", "\\\"\\\"", "name is empty"},
        {"\"shoal.step\":\"1\"", "\"shoal.step\":\"-1\"", "no number for 'shoal.step'"},
        {"\"shoal.step\"", "\"user.k\":1,\"shoal.step\"", "'k' is not a string"},
    };
    struct contents file = save_two(*state);

    memset(deep, '[', sizeof(deep) - 1);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        forge(file, cases[i].from, cases[i].to);
        assert_refused(*state, SHOAL_ERR_CORRUPT, cases[i].words);
    }
    forge(file, "\\\"variable\\\"", "\\\"workqueue\\\"");
    assert_ok(shoal_domain_delete(*state, "a"));
    assert_error(restore_step(*state, 1), SHOAL_ERR_CORRUPT, "'a' has the wrong tensors");
    free(file.bytes);
}

static void newer_formats_are_told_from_damage(void **state)
{
    struct contents file = save_two(*state);

    forge(file, "\"shoal.format\":\"1\"", "\"shoal.format\":\"2\"");
    assert_refused(*state, SHOAL_ERR_VERSION, "it has format 2");
    forge(file, "\\\"variable\\\"", "\\\"novelty\\\"");
    assert_refused(*state, SHOAL_ERR_VERSION, "'a' is a novelty");
    forge(file, "\"shoal.step\"", "\"shoal.extra\":\"ignored\",\"shoal.step\"");
    assert_ok(restore_step(*state, 1));
    assert_true(holds(*state, "a", 1));
    free(file.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(every_flipped_bit_is_caught),
        domain_test(every_cut_is_caught),
        domain_test(verify_reads_what_open_does_not),
        domain_test(what_is_no_checkpoint_is_refused),
        domain_test(malformed_headers_are_refused),
        domain_test(newer_formats_are_told_from_damage),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
