/* shoal bench as a user runs it. No time is judged; test_samples.c has the arithmetic. */
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/compiler.h"
#include "tests/cli/program.h"

#define BRIEFLY SHOAL, "bench", "--seconds", "0.002"
#define ENDLESSLY SHOAL, "bench", "--seconds", "1000", "--wait", "sleep", "--report", "report.html"

static int cpus[2];
static size_t cpu_count;

static json_t *parse_output(void)
{
    json_t *all = json_loads(program.output, 0, NULL);

    assert_non_null(all);
    return all;
}

static double number(const json_t *object, const char *key)
{
    assert_true(json_is_number(json_object_get(object, key)));
    return json_number_value(json_object_get(object, key));
}

static bool is(const json_t *row, const char *transport)
{
    return strcmp(json_string_value(json_object_get(row, "transport")), transport) == 0;
}

static void assert_percentiles_rise(const json_t *row)
{
    static const char *const names[] = {"p50", "p90", "p99", "p99.9", "p99.99"};
    static const double least_trips[] = {1, 10, 100, 1000, 10000};
    const json_t *times = json_object_get(row, "round_trip_ns");
    double below = 1;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (number(row, "trips") < least_trips[i]) {
            assert_true(json_is_null(json_object_get(times, names[i])));
        } else {
            assert_true(number(times, names[i]) >= below);
            below = number(times, names[i]);
        }
    }
    assert_true(number(times, "max") >= below && number(times, "max") >= number(times, "mean"));
}

static void assert_only_errors_remain(void)
{
    assert_int_equal(count_entries(sandbox_path("")), 1);
}

static void every_transport_carries_every_byte(void **state)
{
    json_t *all, *row;
    size_t i;

    (void)state;
    assert_exit(program_run(BRIEFLY, "--json", "--touch", "--wait=sleep", "--sizes=1025K,8,1001,8"),
                0, " 67%  Sleeping waits, 1025 KiB");
    all = parse_output();
    /* No ring has records of over 1 MiB. */
    assert_int_equal(json_array_size(json_object_get(all, "results")), 6 + 6 + 5);
    json_array_foreach(json_object_get(all, "results"), i, row) {
        assert_int_equal(number(row, "bytes"), i < 6 ? 8 : i < 12 ? 1001 : 1025 * KiB);
        assert_percentiles_rise(row);
        if (is(row, "mailbox"))
            assert_true(json_is_null(json_object_get(row, "messages_per_second")));
        else
            assert_float_equal(number(row, "bytes_per_second") / number(row, "messages_per_second"),
                               number(row, "bytes"), 1);
    }
    json_decref(all);
    assert_only_errors_remain();
}

static void a_fixed_rate_counts_every_trip_that_was_due(void **state)
{
    json_t *all, *row;
    size_t i;

    (void)state;
    assert_exit(program_run(BRIEFLY, "--json", "-q", "--rate=1e8", "--wait=adaptive", "--sizes=4K"),
                0, "");
    assert_string_equal(program.errors, "");
    all = parse_output();
    assert_int_equal(json_array_size(json_object_get(all, "results")), 3);
    json_array_foreach(json_object_get(all, "results"), i, row) {
        assert_int_equal(number(row, "trips"), 200000);
        assert_percentiles_rise(row);
        /* Nothing touched a tensor's bytes. */
        assert_int_equal(json_is_null(json_object_get(row, "bytes_per_second")), !is(row, "ring"));
    }
    json_decref(all);
}

static void the_table_and_the_report_have_each_row(void **state)
{
    (void)state;
    if (cpu_count < 2)
        skip();
    assert_exit(program_run(BRIEFLY, "--sizes=8", "--rate=1", "--report=report.html"), 0, "");
    assert_printed("Spinning waits\n    SIZE TRANSPORT       p50");
    assert_printed("\nSleeping waits\n");
    assert_int_equal(count_occurrences(program.output, "\n     8 B "), 12);
    assert_exit(program_run("cat", "report.html"), 0, "");
    assert_int_equal(count_occurrences(program.output, "<polyline "), 12);
    assert_int_equal(count_occurrences(program.output, "<tr><td>"), 12);
    assert_printed("</html>\n");
    assert_null(strstr(program.output, "nan,"));
    assert_null(strstr(program.output, ",nan"));
    assert_null(strstr(program.output, "//"));
}

static void hog(void *cpu)
{
    assert_ok(shoal_numa_pin_cpu(*(int *)cpu));
    for (;;)
        continue;
}

static void a_rival_for_the_cpu_is_reported(void **state)
{
    char list[32];

    (void)state;
    if (cpu_count < 2)
        skip();
    snprintf(list, sizeof(list), "%d,%d", cpus[0], cpus[1]);
    child_start(hog, &cpus[1]);
    program_start(SHOAL, "bench", "ring", "--sizes=8", "--wait=spin", "--cpus", list);
    assert_exit(program_collect(), 0, "");
    assert_printed("\nOther work took up to ");
}

static void the_matrix_has_the_chosen_cpus(void **state)
{
    json_t *all;
    double there, back;
    int first, second;
    char list[32];

    (void)state;
    if (cpu_count < 2)
        skip();
    snprintf(list, sizeof(list), "%d,%d", cpus[1], cpus[0]);
    assert_exit(program_run(BRIEFLY, "--only-matrix", "--json", "--cpus", list), 0, "Core to core");
    all = parse_output();
    assert_int_equal(json_unpack(all, "{s[!] s{s[ii!] s[[nF!][Fn!]!]}}", "results", "matrix",
                                 "cpus", &first, &second, "round_trip_ns", &there, &back),
                     0);
    assert_true(first == cpus[1] && second == cpus[0] && there > 0 && there == back);
    json_decref(all);
}

static void on_one_cpu_it_only_sleeps(void **state)
{
    char cpu[16];

    (void)state;
    snprintf(cpu, sizeof(cpu), "%d", cpus[0]);
    assert_exit(program_run(BRIEFLY, "--cpus", cpu, "--sizes=8", "--memory-node=0", "tensor"), 0,
                "");
    assert_printed("memory on node 0");
    assert_int_equal(count_occurrences(program.output, " waits\n"), 1);
    assert_exit(program_run(BRIEFLY, "--cpus", cpu, "--wait=spin"), 2, "spinning needs two CPUs");
    assert_exit(program_run(BRIEFLY, "--cpus", cpu, "--matrix"), 2, "at least two CPUs");
}

static void nodes_choose_the_cpus(void **state)
{
    char words[64];

    (void)state;
    assert_exit(program_run(BRIEFLY, "--nodes=0,0", "--sizes=8", "--wait=sleep", "pipe"), 0, "");
    assert_int_equal(count_occurrences(program.output, " (node 0)"), 2);
    snprintf(words, sizeof(words), "--cpus=%d", cpus[0]);
    assert_exit(program_run(BRIEFLY, "--nodes=0,0", words), 2, "exclude each other");
}

static void mistakes_are_refused_before_the_run(void **state)
{
    static const char *const mistakes[][2] = {
        {"--sizes=4", "not '4'"},
        {"--sizes=2G", "not '2G'"},
        {"--sizes=8,", "not ''"},
        {"--sizes=-8", "not '-8'"},
        {"--sizes=17179869185G", "not '17179869185G'"},
        {"--sizes=8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24", "at most 16"},
        {"--wait=nap", "not 'nap'"},
        {"--rate=nan", "--rate must be"},
        {"--seconds=0", "--seconds must be"},
        {"--cpus=99999", "CPU 99999 does not exist"},
        {"--cpus=1-0", "not '1-0'"},
        {"--nodes=0,64", "--nodes takes"},
        {"--memory-node=64", "--memory-node must be"},
        {"--report=missing/report.html", "No such file"},
        {"--report=.", "Is a directory"},
        {"pigeon", "not 'pigeon'"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++)
        assert_exit(program_run(BRIEFLY, mistakes[i][0]), 2, mistakes[i][1]);
    assert_exit(program_run(BRIEFLY, "ring", "--sizes=2M"), 2, "at most 1M");
    assert_exit(program_run(BRIEFLY, "pipe", "--sizes=8", "--wait=sleep", "--report=/dev/full"), 1,
                "No space");
}

static pid_t first_child(pid_t pid)
{
    char name[64];

    snprintf(name, sizeof(name), "task/%d/children", pid);
    await_process(pid, name, " ");
    return (pid_t)strtol(process_file(pid, name), NULL, 10);
}

/* Returns a measuring process, by which time the domain exists. */
static pid_t start_endless_run(void)
{
    pid_t worker;

    program_start(ENDLESSLY);
    worker = first_child(first_child(program.pid));
    await_process(worker, "status", "SigBlk:\t0000000000000000");
    assert_int_equal(count_entries(sandbox_path("")), 2);
    return worker;
}

static void an_interrupt_leaves_nothing(void **state)
{
    (void)state;
    start_endless_run();
    assert_that(kill(-program.pid, SIGINT) == 0);
    assert_int_equal(program_finish(), -SIGINT);
    assert_only_errors_remain();
}

static void a_kill_leaves_nothing(void **state)
{
    (void)state;
    for (int whole_group = 0; whole_group < 2; whole_group++) {
        start_endless_run();
        program_kill(whole_group ? -program.pid : program.pid);
        assert_only_errors_remain();
    }
}

static void a_workers_death_is_reported(void **state)
{
    (void)state;
    assert_that(kill(start_endless_run(), SIGKILL) == 0);
    assert_exit(program_finish(), 1, "a measuring process died: Killed");
    assert_only_errors_remain();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(every_transport_carries_every_byte),
        sandbox_test(a_fixed_rate_counts_every_trip_that_was_due),
        sandbox_test(the_table_and_the_report_have_each_row),
        sandbox_test(a_rival_for_the_cpu_is_reported),
        sandbox_test(the_matrix_has_the_chosen_cpus),
        sandbox_test(on_one_cpu_it_only_sleeps),
        sandbox_test(nodes_choose_the_cpus),
        sandbox_test(mistakes_are_refused_before_the_run),
        sandbox_test(an_interrupt_leaves_nothing),
        sandbox_test(a_kill_leaves_nothing),
        sandbox_test(a_workers_death_is_reported),
    };

    require_program(SHOAL);
    shoal_numa_cpus(-1, ARRAY_SIZE(cpus), cpus, &cpu_count);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
