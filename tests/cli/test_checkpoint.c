/* shoal checkpoint. */
#include <jansson.h>

#include "tests/cli/program.h"
#include "tests/ipc/checkpoint/file/fixture.h"

#define checkpoint(...) program_run(SHOAL, "checkpoint", __VA_ARGS__)

/* `format` and the rest are those of json_unpack(). Strings last until the next call. */
#define assert_json(...) assert_ok(json_unpack(output_json(), __VA_ARGS__))

static json_t *output_json(void)
{
    static json_t *parsed;

    json_decref(parsed);
    return parsed = json_loads(program.output, 0, NULL);
}

static void save_three(void)
{
    save(20, 2, .base = save(10, 1));
    save(30, 3);
}

static void list_shows_each_step_and_its_base(void **state)
{
    json_int_t first, second, base, bytes;

    (void)state;
    save_three();
    assert_exit(checkpoint("list", FOLDER), 0, "");
    assert_printed("KIND\n        10     4.2K       2  20");
    assert_printed("Z  delta on 10\n        30 ");
    assert_int_equal(count_occurrences(program.output, "  full\n"), 2);
    assert_exit(checkpoint("--json", "list", FOLDER), 0, "");
    assert_json("[{s:I, s:[!]}, {s:I, s:[I!], s:I}, {}!]", "step", &first, "bases", "step", &second,
                "bases", &base, "bytes", &bytes);
    assert_that(first == 10 && second == 20 && base == 10 && bytes == 4096 + 2 * SMALL);
    flip_bit(file_of(30), 200, 0);
    assert_exit(checkpoint("list", FOLDER), 1, "");
    assert_printed("delta on 10\n        30  checkpoint '");
}

static void show_has_the_tensors_and_keeps_names_as_text(void **state)
{
    const char *name, *key, *value;
    struct manifest manifest = {0};

    (void)state;
    save_three();
    assert_exit(checkpoint("show", FOLDER, "--step", "20"), 0, "");
    assert_printed(", a delta on 10\nseed = 2\n");
    assert_printed("table      uint8         [100]");
    assert_printed("b#rows (changes only)\n");
    add_seeded(manifest_add_record(&manifest, "\"\x1b[2J\xff", "variable"), "", SHOAL_FLOAT32, 3,
               1);
    assert_ok(manifest_add_metadata(&manifest, "note", "a\nb"));
    lay_out(&manifest);
    assert_ok(write_manifest(FOLDER, &manifest, &(struct write_request){.step = 40}, NULL));
    manifest_free(&manifest);
    assert_exit(checkpoint("show", FOLDER), 0, "");
    assert_printed("note = a\\x0ab\n");
    assert_printed("\"\\x1b[2J%FF\n");
    assert_exit(checkpoint("show", FOLDER, "--json"), 0, "");
    assert_json("{s:{s:s}, s:[{s:s, s:s}!]}", "metadata", "note", &value, "tensors", "name", &name,
                "key", &key);
    assert_string_equal(value, "a\nb");
    assert_string_equal(name, "\"\\x1b[2J\\xff");
    assert_string_equal(key, "\"\x1b[2J%FF");
}

static void verify_names_the_damage_and_all_that_it_spoils(void **state)
{
    const char *error;
    int ok[3];

    (void)state;
    save_three();
    assert_exit(checkpoint("verify", FOLDER), 0, "");
    assert_string_equal(program.output, "step 10: ok\nstep 20: ok\nstep 30: ok\n");
    flip_bit(file_of(10), 4096, 0);
    assert_exit(checkpoint("verify", FOLDER), 1, "");
    assert_int_equal(count_occurrences(program.output, "10.safetensors': tensor 'a' is damaged"),
                     2);
    assert_exit(checkpoint("verify", "--json", FOLDER), 1, "");
    assert_json("[{s:b}, {s:b, s:s}, {s:b}!]", "ok", &ok[0], "ok", &ok[1], "error", &error, "ok",
                &ok[2]);
    assert_that(!ok[0] && !ok[1] && ok[2] && strstr(error, "tensor 'a'"));
    assert_exit(checkpoint("verify", "--step=30", FOLDER), 0, "");
    assert_exit(checkpoint("verify", file_of(20)), 1, "");
}

static void foreign_files_are_shown_and_not_called_verified(void **state)
{
    (void)state;
    write_foreign(sandbox_path("model.safetensors"),
                  "{\"w\":{\"dtype\":\"F16\",\"shape\":[1,2],\"data_offsets\":[0,4]}}", "1234", 4);
    assert_exit(checkpoint("show", sandbox_path("")), 0, "");
    assert_printed("float16       [1, 2]");
    assert_exit(checkpoint("list", sandbox_path("model.safetensors")), 0, "");
    assert_printed(" foreign\n");
    assert_exit(checkpoint("verify", sandbox_path("")), 0, "");
    assert_printed("no checksums");
}

static void nothing_to_verify_is_not_success(void **state)
{
    (void)state;
    assert_exit(checkpoint("verify", FOLDER), 2, "no such directory");
    assert_ok(mkdir(FOLDER, 0700));
    assert_exit(checkpoint("verify", FOLDER), 2, "no checkpoint");
    assert_exit(checkpoint("show", FOLDER), 2, "there is none");
    assert_exit(checkpoint("list", "--json", FOLDER), 0, "");
    assert_json("[!]");
    assert_exit(checkpoint("verify", "--step", "5", FOLDER), 2, "");
    assert_printed("no checkpoint of step 5");
    assert_exit(checkpoint("verify", "--step", "-1", FOLDER), 2, "whole number");
    assert_exit(checkpoint("frob", FOLDER), 2, "list, show or verify");
    assert_exit(checkpoint("list"), 2, "--help");
    assert_exit(checkpoint("--help"), 0, "");
    assert_printed("example: shoal checkpoint");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(list_shows_each_step_and_its_base),
        sandbox_test(show_has_the_tensors_and_keeps_names_as_text),
        sandbox_test(verify_names_the_damage_and_all_that_it_spoils),
        sandbox_test(foreign_files_are_shown_and_not_called_verified),
        sandbox_test(nothing_to_verify_is_not_success),
    };

    require_program(SHOAL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
