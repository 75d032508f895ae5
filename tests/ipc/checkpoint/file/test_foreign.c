/* Safetensors files and sharded sets that other programs wrote, and their way into the store. */
#include "tests/ipc/checkpoint/file/fixture.h"

#define MODEL sandbox_path("model.safetensors")
#define INDEX sandbox_path("set/model.safetensors.index.json")
#define ENTRY(key, dtype, shape, offsets) \
    "\"" key "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static int try_open(const char *path)
{
    shoal_checkpoint *checkpoint = NULL;
    int rc = shoal_checkpoint_open_file(path, &checkpoint);

    shoal_checkpoint_close(checkpoint);
    return rc;
}

static void assert_reads(shoal_checkpoint *checkpoint, const char *name, const char *bytes)
{
    char got[32] = "";

    assert_ok(shoal_checkpoint_read(checkpoint, name, NULL, strlen(bytes), got));
    assert_string_equal(got, bytes);
}

static void ordinary_variations_are_read(void **state)
{
    static const char *const headers[] = {
        "{" ENTRY("w#%41", "I16", "2,1", "1,5") "," ENTRY("b", "U8", "", "0,1") "}",
        "{\"__metadata__\":null," ENTRY("b", "BOOL", "1", "0,1") "," ENTRY("w#%41", "F32", "1",
                                                                           "1,5") "}  ",
        " {\r\n\t" ENTRY("", "F64", "0,3",
                         "1,1") ", \"b\": {\"data_offsets\": [0, 1], \"more\": 1, "
                                "\"shape\": [1], \"dtype\": \"I8\"}," ENTRY("w\\u0023%41", "BF16",
                                                                            "2", "1,5") "}\n",
        "{" ENTRY("b", "F8_E4M3", "1", "0,1") "," ENTRY(
            "w#%41", "U32", "1", "1,5") ",\"__metadata__\":{\"format\":\"pt\"}}",
    };
    shoal_checkpoint *checkpoint = NULL;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(headers); i++) {
        shoal_checkpoint_close(checkpoint);
        write_foreign(MODEL, headers[i], "12345", 5);
        assert_ok(shoal_checkpoint_open_file(i % 2 ? MODEL : sandbox_path(""), &checkpoint));
        assert_true(info_of(checkpoint).foreign);
        assert_reads(checkpoint, "b", "1");
        assert_reads(checkpoint, "w#%41", "2345");
        assert_ok(shoal_checkpoint_verify(checkpoint));
    }
    assert_string_equal(shoal_checkpoint_metadata(checkpoint, "format"), "pt");
    shoal_checkpoint_close(checkpoint);
}

static void bad_files_are_refused(void **state)
{
    static const char pointer[] = "version https://git-lfs.example/spec/v1\noid sha256:0\nsize 1\n";
    const struct {
        const char *header;
        int status;
        const char *words;
    } cases[] = {
        {"[]", SHOAL_ERR_CORRUPT, "not a JSON object"},
        {"", SHOAL_ERR_CORRUPT, "cannot parse the header"},
        {"{}", SHOAL_ERR_CORRUPT, "4 stray bytes"},
        {"{" ENTRY("a", "U8", "5", "0,5") "}", SHOAL_ERR_CORRUPT, "cut short in tensor 'a'"},
        {"{" ENTRY("a", "U8", "4", "0,4") "," ENTRY("b", "U8", "1", "3,4") "}", SHOAL_ERR_CORRUPT,
         "overlaps"},
        {"{" ENTRY("a", "F32", "4611686018427387905", "0,4") "}", SHOAL_ERR_CORRUPT,
         "impossible shape"},
        {"{" ENTRY("a", "F4", "8", "0,4") "}", SHOAL_ERR_DTYPE, "tensor 'a' has the dtype 'F4'"},
        {"{" ENTRY("a", "U8", "1,1,1,1,1,1,1,1,4", "0,4") "}", SHOAL_ERR_LIMIT,
         "over 8 dimensions"},
    };

    (void)state;
    assert_error(try_open(MODEL), SHOAL_ERR_NOT_FOUND, "model.safetensors");
    assert_error(try_open(sandbox_path("")), SHOAL_ERR_NOT_FOUND, "no .safetensors file");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        write_foreign(MODEL, cases[i].header, "1234", 4);
        assert_error(try_open(MODEL), cases[i].status, cases[i].words);
    }
    write_file(MODEL, pointer, sizeof(pointer) - 1);
    assert_error(try_open(MODEL), SHOAL_ERR_CORRUPT, "no safetensors file");
    write_file(sandbox_path("other.safetensors"), "", 0);
    assert_error(try_open(sandbox_path("")), SHOAL_ERR_INVALID, "name the one to open");
}

static void write_index(const char *text)
{
    write_file(INDEX, text, strlen(text));
}

/* One shard is a link, as in a cache of downloads. */
static void write_set(void)
{
    assert_ok(mkdir(sandbox_path("set"), 0700));
    write_foreign(sandbox_path("set/one.safetensors"),
                  "{" ENTRY("z", "I16", "2,1", "0,4") "," ENTRY("a", "U8", "2", "4,6") "}",
                  "zzZZaa", 6);
    write_foreign(MODEL, "{" ENTRY("m", "U8", "3", "0,3") "}", "mmm", 3);
    assert_ok(symlink(MODEL, sandbox_path("set/two.safetensors")));
    write_index(
        "\xef\xbb\xbf{\"metadata\": {\"total_size\": 9},\r\n\"weight_map\": {\"z\": "
        "\"one.safetensors\", \"m\": \"two.safetensors\", \"a\": \"one.safetensors\"}}\r\n");
}

static void a_sharded_set_is_one_checkpoint(void **state)
{
    shoal_checkpoint_entry entry = {.size = sizeof(entry)};
    shoal_checkpoint *checkpoint;

    (void)state;
    write_set();
    assert_ok(shoal_checkpoint_open_file(sandbox_path("set"), &checkpoint));
    assert_int_equal(info_of(checkpoint).tensors, 3);
    assert_string_equal(shoal_checkpoint_metadata(checkpoint, "total_size"), "9");
    assert_ok(shoal_checkpoint_entry_at(checkpoint, 1, &entry));
    assert_string_equal(entry.name, "m");
    assert_reads(checkpoint, "z", "zzZZ");
    assert_reads(checkpoint, "m", "mmm");
    assert_reads(checkpoint, "a", "aa");
    assert_ok(shoal_checkpoint_verify(checkpoint));
    shoal_checkpoint_close(checkpoint);
}

static void bad_indexes_are_refused(void **state)
{
    const char *const cases[][2] = {
        {"\"../model.safetensors\"", "outside"},
        {"\"x/../../model.safetensors\"", "outside"},
        {"\"..\"", "outside"},
        {"\"\"", "outside"},
        {"\"three.safetensors\"", "shard 'three.safetensors': cannot open"},
        {"\"one.safetensors\"", "tensor 'm' is not in shard 'one.safetensors'"},
        {"\"model.safetensors.index.json\"", "no safetensors file"},
        {"\".\"", "not a regular file"},
        {"7", "names no file for tensor 'm'"},
    };
    size_t descriptors = count_descriptors();
    char text[400];

    (void)state;
    write_set();
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        sprintf(text, "{\"weight_map\": {\"a\": \"one.safetensors\", \"m\": %s}}", cases[i][0]);
        write_index(text);
        assert_error(try_open(INDEX), SHOAL_ERR_CORRUPT, cases[i][1]);
    }
    snprintf(text, sizeof(text), "{\"weight_map\": {\"m\": \"%s\"}}", MODEL);
    write_index(text);
    assert_error(try_open(INDEX), SHOAL_ERR_CORRUPT, "outside");
    write_index("{\"weight_map\": {\n  \"a\": \"one.safetensors\",\n}}");
    assert_error(try_open(INDEX), SHOAL_ERR_CORRUPT, "line 3 of the index");
    write_index("{}");
    assert_error(try_open(INDEX), SHOAL_ERR_CORRUPT, "no 'weight_map'");
    assert_int_equal(count_descriptors(), descriptors);
}

static void a_checkpoint_opened_by_path_is_still_verified(void **state)
{
    shoal_checkpoint *checkpoint;

    (void)state;
    save(2, 2, .base = save(1, 1));
    assert_ok(rename(file_of(2), sandbox_path("saved/best")));
    assert_ok(shoal_checkpoint_open_file(sandbox_path("saved/best"), &checkpoint));
    assert_that(!info_of(checkpoint).foreign && info_of(checkpoint).step == 2);
    assert_int_equal(seeds_of(checkpoint), 21);
    flip_bit(sandbox_path("saved/best"), IMAGE_ALIGNMENT, 0);
    assert_error(shoal_checkpoint_verify(checkpoint), SHOAL_ERR_CORRUPT, "tensor 'a' is damaged");
    shoal_checkpoint_close(checkpoint);
}

static int import(shoal_domain *domain, const char *path, const shoal_import_options *options)
{
    shoal_checkpoint *checkpoint;
    int rc;

    assert_ok(shoal_checkpoint_open_file(path, &checkpoint));
    rc = shoal_checkpoint_import(domain, checkpoint, options);
    shoal_checkpoint_close(checkpoint);
    return rc;
}

static shoal_variable_info assert_holds(shoal_domain *domain, const char *name, const void *bytes)
{
    shoal_variable_info info = {.size = sizeof(info)};
    shoal_variable *variable;
    char *got;

    assert_ok(
        shoal_variable_open(domain, name, SHOAL_OPTIONS(variable, .mode = SHOAL_JOIN), &variable));
    assert_ok(shoal_variable_describe(variable, &info));
    got = malloc(info.elements * shoal_dtype_size(info.dtype));
    assert_ok(shoal_variable_read(variable, 0, info.elements, got));
    assert_memory_equal(got, bytes, info.elements * shoal_dtype_size(info.dtype));
    shoal_variable_close(variable);
    free(got);
    return info;
}

static void create(shoal_domain *domain, const char *name, const shoal_variable_options *options)
{
    shoal_variable *variable;

    assert_ok(shoal_variable_open(domain, name, options, &variable));
    shoal_variable_close(variable);
}

static void a_set_is_imported_as_variables(void **state)
{
    write_set();
    create(*state, "m/z",
           SHOAL_OPTIONS(variable, .dtype = SHOAL_INT16, .ndim = 2, .shape = {2, 1},
                         .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 2}));
    assert_ok(import(*state, INDEX, SHOAL_OPTIONS(import, .prefix = "m/", .not_saved = true)));
    assert_int_equal(assert_holds(*state, "m/z", "zzZZ").shards, 2);
    assert_false(assert_holds(*state, "m/m", "mmm").saved);
    assert_int_equal(assert_holds(*state, "m/a", "aa").dtype, SHOAL_UINT8);
}

static void a_large_variable_is_overwritten_unless_damaged(void **state)
{
    const size_t bytes = MiB + 3;
    uint8_t *wanted = seeded_bytes(2, bytes);

    for (uint64_t step = 1; step <= 3; step++)
        save_sample((struct sample){{.step = step}, step, bytes});
    flip_bit(file_of(3), IMAGE_ALIGNMENT + bytes - 1, 0);
    assert_error(import(*state, file_of(3), NULL), SHOAL_ERR_CORRUPT, "tensor 'a' is damaged");
    assert_int_equal(stats_of(*state).objects, 0);
    assert_ok(import(*state, file_of(1), NULL));
    assert_ok(import(*state, file_of(2), NULL));
    assert_error(import(*state, file_of(3), NULL), SHOAL_ERR_CORRUPT, "tensor 'a' is damaged");
    assert_holds(*state, "a", wanted);
    assert_int_equal(stats_of(*state).objects, 1);
    free(wanted);
}

static void an_import_that_does_not_fit_changes_nothing(void **state)
{
    const char *huge = "{" ENTRY("a", "U8", "2", "0,2") "," ENTRY("b", "U8", "1", "2,3") "," ENTRY(
        "c", "U8", "1073741824", "3,1073741827") "}";

    write_set();
    create(*state, "a", SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {2}));
    create(*state, "z", SHOAL_OPTIONS(variable, .dtype = SHOAL_INT16, .ndim = 1, .shape = {2}));
    assert_error(import(*state, INDEX, NULL), SHOAL_ERR_SHAPE, "'z'");
    write_foreign(MODEL, huge, "123", 3);
    assert_ok(truncate(MODEL, (off_t)(8 + strlen(huge) + 3 + GiB)));
    assert_status(import(*state, MODEL, NULL), SHOAL_ERR_NO_MEMORY);
    assert_holds(*state, "a", "\0");
    assert_int_equal(stats_of(*state).objects, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(ordinary_variations_are_read),
        sandbox_test(bad_files_are_refused),
        sandbox_test(a_sharded_set_is_one_checkpoint),
        sandbox_test(bad_indexes_are_refused),
        sandbox_test(a_checkpoint_opened_by_path_is_still_verified),
        domain_test(a_set_is_imported_as_variables),
        domain_test(a_large_variable_is_overwritten_unless_damaged),
        domain_test(an_import_that_does_not_fit_changes_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
