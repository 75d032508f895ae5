#include "tests/ipc/workqueue/fixture.h"

#define BOM "\xef\xbb\xbf"
#define file_with(literal) write_file(literal, sizeof(literal) - 1)

static const char *write_file(const char *bytes, size_t size)
{
    FILE *file = fopen(sandbox_path("list.txt"), "we");

    assert_that(file && fwrite(bytes, 1, size, file) == size && !fclose(file));
    return sandbox_path("list.txt");
}

/* `wanted` has a bar after each work. */
static void assert_list(const char *path, const char *wanted)
{
    char joined[256] = "";
    const char **works;
    uint64_t count;

    assert_ok(shoal_workqueue_load_list(path, &works, &count));
    for (uint64_t i = 0; i < count; i++)
        snprintf(joined + strlen(joined), sizeof(joined) - strlen(joined), "%s|", works[i]);
    free((void *)works);
    assert_string_equal(joined, wanted);
}

static void files_are_read_as_people_save_them(void **state)
{
    (void)state;
    assert_list(file_with("a\nb c\n"), "a|b c|");
    assert_list(file_with("a\nb c"), "a|b c|");
    assert_list(file_with("a\r\nb c\r\n"), "a|b c|");
    assert_list(file_with("a\rb c\r"), "a|b c|");
    assert_list(file_with(BOM "a\r\nb c"), "a|b c|");
    assert_list(file_with(BOM "\r\n  a \t\r\n \r\n\n" BOM "\tb c\n\n\n"), "a|b c|");
    assert_list(file_with("a\na\n# b\n\"c\",d\n"), "a|a|# b|\"c\",d|");
    /* Some of these end in bytes that are white space in Latin-1. */
    assert_list(file_with("数据/训练\r\nданных\r\nvoilà\r\nبيانات\r\n🐟"),
                "数据/训练|данных|voilà|بيانات|🐟|");
    assert_list(file_with("caf\xe9\n"), "caf\xe9|");
}

static void a_long_list_makes_a_queue(void **state)
{
    FILE *file = fopen(sandbox_path("long.txt"), "we");
    shoal_workqueue *queue;
    const char **works;
    uint64_t count;

    assert_non_null(file);
    for (int i = 0; i < 200000; i++)
        fprintf(file, "part-%d\r\n", i);
    fprintf(file, "%0100000d", 1);
    assert_that(!fclose(file));
    assert_ok(shoal_workqueue_load_list(sandbox_path("long.txt"), &works, &count));
    assert_that(count == 200001 && strlen(works[200000]) == 100000);
    queue = open_queue(*state, .works = works, .count = count);
    free((void *)works);
    for (int i = 0; i < 200000; i++) {
        shoal_lease lease = take(queue);

        assert_int_equal(strtol(text_of(queue, lease) + strlen("part-"), NULL, 10), i);
        ack(queue, lease);
    }
    shoal_workqueue_close(queue);
}

static void assert_refused(const char *path, int status, const char *words)
{
    const char **works;
    uint64_t count;

    assert_error(shoal_workqueue_load_list(path, &works, &count), status, words);
    assert_non_null(strstr(shoal_last_error(), path));
}

static void what_is_no_list_is_refused_by_name(void **state)
{
    (void)state;
    assert_refused(file_with(""), SHOAL_ERR_INVALID, "is empty");
    assert_refused(file_with(BOM " \r\n\n"), SHOAL_ERR_INVALID, "only blank lines");
    assert_refused(file_with("\xff\xfex\0\r\0\n\0"), SHOAL_ERR_INVALID, "save it as UTF-8");
    assert_refused(file_with("\xff\xfe\x70\x65"), SHOAL_ERR_INVALID, "save it as UTF-8");
    assert_refused(file_with("a\nb\0c\n"), SHOAL_ERR_INVALID, "not text");
    assert_refused(sandbox_path("missing.txt"), SHOAL_ERR_NOT_FOUND, "No such file");
    assert_refused(sandbox_path("."), SHOAL_ERR_SYSTEM, "Is a directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(files_are_read_as_people_save_them),
        domain_test(a_long_list_makes_a_queue),
        sandbox_test(what_is_no_list_is_refused_by_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
