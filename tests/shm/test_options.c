/* Structs that start with their size, as a later release that has appended a field will see them.
 */
#include <string.h>

#include "shm/base/options.h"
#include "tests/support/support.h"

struct grown {
    size_t size;
    uint64_t first, appended;
};

static const struct sizes sizes = {sizeof(struct grown), offsetof(struct grown, appended)};

/* In each test, `appended` stands for whatever follows an old program's struct in its memory. */
static void an_old_program_gets_the_default_for_a_new_option(void **state)
{
    struct grown read;

    (void)state;
    for (size_t size = 0; size <= sizes.first; size += sizes.first) {
        assert_ok(options_copy(&read, &(struct grown){size, 1, 2}, sizes));
        assert_that(read.first == 1 && read.appended == 0);
    }
    assert_ok(options_copy(&read, &(struct grown){sizes.now, 1, 2}, sizes));
    assert_that(read.first == 1 && read.appended == 2);
}

static void a_report_ends_where_an_old_programs_struct_does(void **state)
{
    (void)state;
    for (size_t size = 0; size <= sizes.first; size += sizes.first) {
        struct grown report = {size, 0, 9};

        assert_ok(report_copy(&report, &(struct grown){0, 1, 2}, sizes));
        assert_that(report.size == sizes.first && report.first == 1 && report.appended == 9);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_old_program_gets_the_default_for_a_new_option),
        cmocka_unit_test(a_report_ends_where_an_old_programs_struct_does),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
