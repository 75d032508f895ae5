/* shoal itself, shoal ls and shoal check. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/heap.h"
#include "tests/cli/program.h"

static void help_and_version(void **state)
{
    static const char *const commands[] = {"run", "ls", "check", "bench"};
    char version[32];

    (void)state;
    snprintf(version, sizeof(version), "shoal %s\n", shoal_version());
    assert_exit(program_run(SHOAL, "--version"), 0, "");
    assert_string_equal(program.output, version);
    assert_exit(program_run(SHOAL, "--help"), 0, "");
    assert_printed("example: shoal run");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        assert_exit(program_run(SHOAL, commands[i], "--help"), 0, "");
        assert_printed("example: shoal ");
        assert_exit(program_run(SHOAL, commands[i], "--bogus"), 2, "--help");
    }
    assert_exit(program_run(SHOAL), 2, "usage:");
    assert_exit(program_run(SHOAL, "frob"), 2, "unknown command 'frob'");
    assert_exit(program_run("sh", "-c", "\"$0\" --help >/dev/full", SHOAL), 1, "cannot write");
}

static void ls_shows_what_a_domain_holds(void **state)
{
    shoal_tensor tensor = patterned_tensor(*state, 8 * MiB, 1);
    shoal_ring *ring;

    assert_ok(shoal_ring_open(*state, "ring", NULL, &ring));
    assert_exit(program_run(SHOAL, "ls"), 0, "");
    assert_printed("NAME\n    1       1       1 ");
    assert_printed(" 256.0M  test\n");
    assert_int_equal(count_occurrences(program.output, "\n"), 2);
    shoal_ring_close(ring);
    assert_ok(shoal_tensor_release(tensor));
}

static void open_and_die(void *name)
{
    shoal_domain *domain;

    assert_ok(shoal_domain_open(name, NULL, &domain));
}

static void ls_leaves_out_dead_domains(void **state)
{
    (void)state;
    child_join(child_start(open_and_die, (char[]){"dead"}));
    assert_exit(program_run(SHOAL, "ls"), 0, "");
    assert_int_equal(count_occurrences(program.output, "\n"), 1);
    assert_exit(program_run(SHOAL, "ls", "dead"), 1, "dead");
    assert_exit(program_run(SHOAL, "check", "dead"), 2, "dead");
    assert_exit(program_run(SHOAL, "check"), 2, "no domain is live");
}

static void a_file_backed_domain_is_found_by_its_path(void **state)
{
    shoal_domain *domain;

    (void)state;
    assert_ok(shoal_domain_open(sandbox_path("test-file"), NULL, &domain));
    assert_exit(program_run(SHOAL, "ls", sandbox_path("test-file")), 0, "");
    assert_printed("/test-file\n");
    assert_exit(program_run(SHOAL, "check", sandbox_path("test-file")), 0, "");
    shoal_domain_close(domain);
}

static void names_stay_text(void **state)
{
    const char *name = "test\n\033[2J \xc2\x9b \xff caf\xc3\xa9";
    const char *shown = "test\\x0a\\x1b[2J \\xc2\\x9b \\xff caf\xc3\xa9";
    shoal_domain *domain;

    (void)state;
    assert_ok(shoal_domain_open(name, NULL, &domain));
    assert_exit(program_run("env", "LC_ALL=C.UTF-8", SHOAL, "ls"), 0, "");
    assert_printed(shown);
    assert_exit(program_run("env", "LC_ALL=C.UTF-8", SHOAL, "check", name), 0, "");
    assert_printed(shown);
    shoal_domain_close(domain);
    assert_exit(program_run(SHOAL, "check", name), 2, "test");
    assert_that(!strchr(program.errors, '\033') && count_occurrences(program.errors, "\n") == 1);
}

static void check_passes_a_sound_domain(void **state)
{
    assert_exit(program_run(SHOAL, "check", "test"), 0, "");
    assert_string_equal(program.output, "test: ok\n");
    assert_int_equal(stats_of(*state).recoveries, 0);
    assert_exit(program_run(SHOAL, "check"), 0, "");
    assert_string_equal(program.output, "test: ok\n");
    assert_exit(program_run(SHOAL, "check", "test", "test"), 2, "one domain");
}

static void check_reports_a_violation(void **state)
{
    struct heap *heap = heap_of(*state);

    heap->header->used_units++;
    assert_exit(program_run(SHOAL, "check", "test"), 1, "");
    assert_printed("units are used");
    heap->header->used_units--;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(help_and_version),
        domain_test(ls_shows_what_a_domain_holds),
        sandbox_test(ls_leaves_out_dead_domains),
        sandbox_test(a_file_backed_domain_is_found_by_its_path),
        sandbox_test(names_stay_text),
        domain_test(check_passes_a_sound_domain),
        domain_test(check_reports_a_violation),
    };

    require_program(SHOAL);
    unsetenv("SHOAL_DOMAIN");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
