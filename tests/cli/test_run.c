/* shoal run, with shell scripts and this program itself as the ranks. */
#include <limits.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/cli/program.h"

#define SCRIPT(text) "--", "sh", "-c", (text)

/* A rank with a child, and a grandchild that has left its session and lost its parent. */
#define FAMILY "sleep 600 & (setsid sleep 600 &); echo ready $PPID; "

static char self[PATH_MAX];

static int number_from(const char *variable)
{
    const char *text = getenv(variable);

    return text ? (int)strtol(text, NULL, 10) : -1;
}

static void await_ready(int ranks)
{
    for (int i = 0; i < ranks; i++)
        program_await("ready");
}

static void ranks_get_the_variables_of_torchrun(void **state)
{
    static const char *const for_all[] = {
        "\nWORLD_SIZE=3\n",
        "\nLOCAL_WORLD_SIZE=3\n",
        "\nROLE_WORLD_SIZE=3\n",
        "\nGROUP_RANK=0\n",
        "\nGROUP_WORLD_SIZE=1\n",
        "\nROLE_NAME=default\n",
        "\nMASTER_ADDR=127.0.0.1\n",
        "\nSHOAL_DOMAIN=job\n",
        "\nTORCHELASTIC_RUN_ID=job\n",
        "\nTORCHELASTIC_RESTART_COUNT=0\n",
        "\nTORCHELASTIC_MAX_RESTARTS=4\n",
        "\nTORCHELASTIC_USE_AGENT_STORE=False\n",
        "\nOMP_NUM_THREADS=7\n",
    };

    (void)state;
    assert_exit(program_run("env", "OMP_NUM_THREADS=7", "RANK=9", SHOAL, "run", "-n", "3",
                            "--domain=job", "--max-restarts=4",
                            SCRIPT("env | grep -E '^(.*RANK|.*SIZE|ROLE|MASTER|SHOAL|TORCH|OMP)' |"
                                   "(echo rank $RANK $LOCAL_RANK $ROLE_RANK; cat) >$RANK; "
                                   "cat $RANK")),
                0, "");
    for (size_t i = 0; i < sizeof(for_all) / sizeof(for_all[0]); i++)
        assert_int_equal(count_occurrences(program.output, for_all[i]), 3);
    assert_printed("rank 0 0 0\n");
    assert_printed("rank 1 1 1\n");
    assert_printed("rank 2 2 2\n");
}

static int rank_binds_the_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(number_from("MASTER_PORT")),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    return fd < 0 || !address.sin_port || bind(fd, (struct sockaddr *)&address, sizeof(address));
}

static void each_launch_has_a_free_port_and_its_own_domain(void **state)
{
    char first[256];

    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n1", self, "bind"), 0, "");
    assert_exit(program_run(SHOAL, "run", "-n1", "printenv", "SHOAL_DOMAIN"), 0, "");
    snprintf(first, sizeof(first), "%.255s", program.output);
    assert_exit(program_run(SHOAL, "run", "-n1", "printenv", "SHOAL_DOMAIN"), 0, "");
    assert_string_not_equal(first, program.output);
}

/* The only rank leaves a record and kills itself; its replacement must find the record. */
static int rank_leaves_a_record(void)
{
    uint64_t record = 42;
    shoal_domain *domain;
    shoal_ring *ring;

    if (shoal_domain_open(getenv("SHOAL_DOMAIN"), SHOAL_OPTIONS(domain, .mode = SHOAL_JOIN),
                          &domain) ||
        shoal_ring_open(domain, "ring", SHOAL_OPTIONS(ring, .record_size = 8), &ring))
        return 1;
    if (number_from("TORCHELASTIC_RESTART_COUNT") == 0 && !shoal_ring_push(ring, &record, 8, 0))
        raise(SIGKILL);
    record = 0;
    if (!shoal_ring_pop(ring, 8, 0, &record))
        printf("found %d\n", (int)record);
    shoal_ring_close(ring);
    shoal_domain_close(domain);
    return 0;
}

static void the_domain_outlives_its_ranks(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n1", "--max-restarts=1", self, "record"), 0,
                "rank 0 was killed by signal 9");
    assert_printed("found 42\n");
}

static void the_launcher_sets_the_capacity(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n1", "--capacity=96M", SHOAL, "ls"), 0, "");
    assert_printed(" 96.0M  ");
    assert_exit(program_run(SHOAL, "run", "-n1", "--capacity=lots", "true"), 2, "not 'lots'");
    assert_exit(program_run(SHOAL, "run", "-n1", "--capacity=999T", "true"), 1, "capacity");
}

/* Each of our CPUs must be allowed to `expected` ranks, and no other CPU to any. */
static void assert_load(const char *option, int ranks, int expected)
{
    int load[CPU_SETSIZE] = {0};
    cpu_set_t ours, theirs;
    char count[16];

    snprintf(count, sizeof(count), "%d", ranks);
    program_start(SHOAL, "run", "-n", count, option, SCRIPT("echo ready $$; exec sleep 600"));
    for (int i = 0; i < ranks; i++) {
        assert_that(!sched_getaffinity(program_await_number("ready"), sizeof(theirs), &theirs));
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            load[cpu] += CPU_ISSET(cpu, &theirs) != 0;
    }
    program_kill(program.pid);
    assert_that(!sched_getaffinity(0, sizeof(ours), &ours));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        assert_int_equal(load[cpu], CPU_ISSET(cpu, &ours) ? expected : 0);
}

static void ranks_are_pinned_within_the_allowed_cpus(void **state)
{
    cpu_set_t all, few;

    (void)state;
    assert_that(!sched_getaffinity(0, sizeof(all), &all));
    CPU_ZERO(&few);
    for (int cpu = CPU_SETSIZE - 1; cpu >= 0 && CPU_COUNT(&few) < 4; cpu--) {
        if (!CPU_ISSET(cpu, &all))
            continue;
        CPU_SET(cpu, &few);
        assert_that(!sched_setaffinity(0, sizeof(few), &few));
        assert_load("--grace=1", CPU_COUNT(&few), 1);
        assert_load("--grace=1", 3 * CPU_COUNT(&few), 3);
        assert_load("--no-pin", 3, 3);
    }
    assert_that(!sched_setaffinity(0, sizeof(all), &all));
}

static void pinning_to_gpus_needs_one(void **state)
{
    (void)state;
    assert_exit(
        program_run("env", "CUDA_VISIBLE_DEVICES=", SHOAL, "run", "-n1", "--pin-to-gpu", "true"), 1,
        "GPU");
    assert_exit(program_run(SHOAL, "run", "-n1", "--pin-to-gpu", "--no-pin", "true"), 2, "exclude");
}

static void prefixes_keep_lines_whole(void **state)
{
    char line[9016];

    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n3", "--prefix",
                            SCRIPT("for i in 1 2 3 4 5; do printf %04000d 0; printf %05000d 0; "
                                   "echo; done; echo oops >&2; printf 'a\\rb\\r\\n\\nend'")),
                0, "[2] oops\n");
    for (int rank = 0; rank < 3; rank++) {
        snprintf(line, sizeof(line), "[%d] %09000d\n", rank, 0);
        assert_int_equal(count_occurrences(program.output, line), 5);
    }
    assert_printed("[1] a\r");
    assert_printed("[1] b\r\n");
    assert_printed("[1] \n");
    assert_printed("[1] end\n");
    assert_that(!strstr(program.output, "oops"));

    assert_exit(program_run(SHOAL, "run", "-n1", "--prefix", SCRIPT("printf %070000d 0")), 0, "");
    assert_int_equal(strlen(program.output), 70000 + 2 * strlen("[0] \n"));
}

static void a_closed_pipe_reaches_the_ranks(void **state)
{
    (void)state;
    assert_exit(program_run("sh", "-c", "\"$0\" run -n2 --prefix yes | head -n1", SHOAL), 0,
                "Broken pipe");
    assert_printed("] y\n");
}

static void only_rank_0_reads_the_input(void **state)
{
    (void)state;
    assert_exit(program_run("sh", "-c", "echo hello | \"$0\" run -n4 --prefix cat", SHOAL), 0, "");
    assert_string_equal(program.output, "[0] hello\n");
}

static void the_first_failure_stops_the_rest_and_gives_the_status(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n3",
                            SCRIPT("if [ $RANK = 2 ]; then until [ -e up ]; do sleep 0.01; done; "
                                   "exit 7; fi; [ $RANK = 0 ] || { trap 'exit 9' TERM; : >up; }; "
                                   "sleep 600 & wait")),
                7, "rank 2 exited with status 7");
    assert_int_equal(count_occurrences(program.errors, "shoal:"), 1);
    assert_exit(
        program_run(SHOAL, "run", "-n2", SCRIPT("[ $RANK = 0 ] || kill -9 $$; exec sleep 600")),
        137, "rank 1 was killed by signal 9");
}

/* Stopping the launcher hides the order of the two ends from it, as a busy machine would. */
static void the_earlier_failure_counts_whichever_is_seen_first(void **state)
{
    pid_t keepers[2];

    (void)state;
    program_start(SHOAL, "run", "-n2",
                  SCRIPT("[ $RANK = 0 ] || until [ -e up ]; do sleep 0.01; done; "
                         "echo ready $PPID; : >up; "
                         "until [ -e go$RANK ]; do sleep 0.01; done; exit $((5 + RANK))"));
    keepers[0] = program_await_number("ready");
    keepers[1] = program_await_number("ready");
    child_stop(program.pid);
    for (int rank = 1; rank >= 0; rank--) {
        assert_that(symlink("up", sandbox_path(rank ? "go1" : "go0")) == 0);
        await_process(keepers[rank], "status", "Z (zombie)");
    }
    child_continue(program.pid);
    assert_exit(program_finish(), 6, "rank 1 exited with status 6");
}

static void a_rank_that_succeeds_early_stops_nobody(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n2",
                            SCRIPT("[ $RANK = 0 ] && exec ln -s /proc/$PPID first; "
                                   "until [ -L first ] && ! [ -e first ]; do sleep 0.01; done; "
                                   "echo last")),
                0, "");
    assert_printed("last\n");
}

static void a_rank_that_will_not_end_is_killed(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n2", "--grace=0",
                            SCRIPT("trap '' TERM; [ $RANK = 0 ] && : >up && exec sleep 600; "
                                   "until [ -e up ]; do sleep 0.01; done; exit 3")),
                3, "rank 1 exited");

    program_start(SHOAL, "run", "-n1", "--grace=600",
                  SCRIPT("trap 'echo no' INT; echo ready; while :; do sleep 600 & wait; done"));
    await_ready(1);
    kill(program.pid, SIGINT);
    program_await("no");
    kill(program.pid, SIGINT);
    assert_exit(program_finish(), 137, "");
}

static void a_stopped_rank_gets_its_chance_to_end(void **state)
{
    pid_t rank;

    (void)state;
    program_start(SHOAL, "run", "-n1", "--grace=5",
                  SCRIPT("trap 'exit 0' TERM; echo ready $$; kill -STOP $$; exit 1"));
    rank = program_await_number("ready");
    await_process(rank, "status", "T (stopped)");
    kill(program.pid, SIGTERM);
    assert_exit(program_finish(), 0, "");
}

/* The launcher's complaint about the first attempt must not land in the domain. */
static void closed_standard_streams_do_no_harm(void **state)
{
    (void)state;
    assert_exit(program_run("sh", "-c", "exec \"$@\" <&- 2>&-", "sh", SHOAL, "run", "-n1",
                            "--max-restarts=1", self, "record"),
                0, "");
    assert_printed("found 42\n");
    assert_exit(program_run("sh", "-c", "exec \"$@\" <&- >&-", "sh", SHOAL, "run", "-n1",
                            "--prefix", SCRIPT("echo unheard && echo heard >&2")),
                0, "[0] heard\n");
}

static void one_rank_is_restarted_up_to_the_limit(void **state)
{
    static const char script[] =
        "echo start $RANK $TORCHELASTIC_RESTART_COUNT; "
        "if [ $RANK = 0 ]; then : >up; until [ -e done ]; do sleep 0.01; done; exit; fi; "
        "until [ -e up ]; do sleep 0.01; done; "
        "[ $TORCHELASTIC_RESTART_COUNT = 2 ] || exit $((5 + TORCHELASTIC_RESTART_COUNT)); : >done";

    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n2", "--max-restarts=1", SCRIPT(script)), 6, "1 of 1");
    assert_exit(program_run(SHOAL, "run", "-n2", "--max-restarts=2", SCRIPT(script)), 0, "2 of 2");
    assert_int_equal(count_occurrences(program.output, "start 0"), 1);
    assert_int_equal(count_occurrences(program.output, "start 1"), 3);
}

static void the_group_is_restarted_on_request(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n3", "--max-restarts=1", "--restart-group",
                            SCRIPT("[ $TORCHELASTIC_RESTART_COUNT = 1 ] && exec echo again; "
                                   "[ $RANK = 1 ] && exit 4; exec sleep 600")),
                0, "restarting all ranks (1 of 1)");
    assert_int_equal(count_occurrences(program.output, "again"), 3);
}

static void a_restart_first_ends_what_the_rank_left(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n1", "--max-restarts=1",
                            SCRIPT("[ -L old ] && exec test ! -e old; "
                                   "(setsid sleep 600 & ln -s /proc/$! old); exit 1")),
                0, "restarting it");
}

static void signals_are_forwarded(void **state)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGTERM};

    (void)state;
    program_start(SHOAL, "run", "-n2", "--max-restarts=5",
                  SCRIPT("trap '' USR1; sleep 600 & trap 'echo usr1' USR1; "
                         "trap 'echo saved; exit 0' TERM; echo ready; while :; do wait; done"));
    await_ready(2);
    kill(program.pid, SIGUSR1);
    program_await("usr1");
    program_await("usr1");
    kill(program.pid, SIGTERM);
    assert_exit(program_finish(), 0, "");
    assert_int_equal(count_occurrences(program.output, "saved"), 2);

    for (int i = 0; i < 3; i++) {
        program_start(SHOAL, "run", "-n2", "--max-restarts=5", SCRIPT(FAMILY "exec sleep 600"));
        await_ready(2);
        killpg(program.pid, endings[i]);
        assert_exit(program_finish(), 128 + endings[i], "");
        assert_int_equal(count_occurrences(program.output, "ready"), 2);
    }
}

static void the_job_stops_and_continues_as_one(void **state)
{
    pid_t rank;

    (void)state;
    program_start(SHOAL, "run", "-n1", SCRIPT("echo ready $$; exec sleep 600"));
    rank = program_await_number("ready");
    kill(program.pid, SIGTSTP);
    await_process(rank, "status", "T (stopped)");
    await_process(program.pid, "status", "T (stopped)");
    kill(program.pid, SIGCONT);
    await_process(rank, "status", "S (sleeping)");
    program_kill(program.pid);
}

static void nothing_outlives_the_launcher(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n2", "--prefix", SCRIPT(FAMILY)), 0, "");

    program_start(SHOAL, "run", "-n3", SCRIPT(FAMILY "exec sleep 600"));
    await_ready(3);
    program_kill(program.pid);

    /* The whole process group, while the keepers wait for room in the pipe. */
    program_start(SHOAL, "run", "-n2", "--prefix", SCRIPT(FAMILY "exec yes"));
    program_await("] y");
    program_kill(-program.pid);
}

static void a_killed_keeper_is_a_killed_rank(void **state)
{
    (void)state;
    program_start(SHOAL, "run", "-n2", SCRIPT(FAMILY "exec sleep 600"));
    await_ready(1);
    kill(program_await_number("ready"), SIGKILL);
    assert_exit(program_finish(), 137, "killed by signal 9");
}

static void a_ranks_children_die_though_nobody_is_left_to_kill_them(void **state)
{
    pid_t keeper;

    (void)state;
    program_start(SHOAL, "run", "-n1", SCRIPT("sleep 600 & echo ready $PPID; exec sleep 600"));
    keeper = program_await_number("ready");
    assert_that(!kill(program.pid, SIGSTOP));
    await_process(program.pid, "status", "stopped");
    assert_that(!kill(keeper, SIGKILL));
    program_kill(program.pid);
}

static void a_command_that_cannot_run_is_named_once(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "-n3", "--max-restarts=9", "./no\nsuch"), 127,
                "cannot run './no\\x0asuch': No such file");
    assert_int_equal(count_occurrences(program.errors, "\n"), 1);
    assert_exit(program_run(SHOAL, "run", "-n1", "/dev/null"), 126, "Permission denied");
}

static void mistakes_are_refused(void **state)
{
    (void)state;
    assert_exit(program_run(SHOAL, "run", "true"), 2, "needs -n");
    assert_exit(program_run(SHOAL, "run", "-n2", "--"), 2, "needs a command");
    assert_exit(program_run(SHOAL, "run", "-n0", "true"), 2, "from 1 to 999, not '0'");
    assert_exit(program_run(SHOAL, "run", "-n99999999999999999999", "true"), 2, "from 1 to 999");
    assert_exit(program_run(SHOAL, "run", "-n2x", "true"), 2, "not '2x'");
    assert_exit(program_run(SHOAL, "run", "-n1", "--max-restarts=-1", "true"), 2, "--max-restarts");
    assert_exit(program_run(SHOAL, "run", "-n1", "--bogus", "true"), 2, "--bogus");
    assert_exit(program_run(SHOAL, "run", "-n1", "--domain=test", "true"), 1, "test");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(ranks_get_the_variables_of_torchrun),
        sandbox_test(each_launch_has_a_free_port_and_its_own_domain),
        sandbox_test(the_domain_outlives_its_ranks),
        sandbox_test(the_launcher_sets_the_capacity),
        sandbox_test(ranks_are_pinned_within_the_allowed_cpus),
        sandbox_test(pinning_to_gpus_needs_one),
        sandbox_test(prefixes_keep_lines_whole),
        sandbox_test(a_closed_pipe_reaches_the_ranks),
        sandbox_test(only_rank_0_reads_the_input),
        sandbox_test(the_first_failure_stops_the_rest_and_gives_the_status),
        sandbox_test(the_earlier_failure_counts_whichever_is_seen_first),
        sandbox_test(a_rank_that_succeeds_early_stops_nobody),
        sandbox_test(a_rank_that_will_not_end_is_killed),
        sandbox_test(a_stopped_rank_gets_its_chance_to_end),
        sandbox_test(closed_standard_streams_do_no_harm),
        sandbox_test(one_rank_is_restarted_up_to_the_limit),
        sandbox_test(the_group_is_restarted_on_request),
        sandbox_test(a_restart_first_ends_what_the_rank_left),
        sandbox_test(signals_are_forwarded),
        sandbox_test(the_job_stops_and_continues_as_one),
        sandbox_test(nothing_outlives_the_launcher),
        sandbox_test(a_killed_keeper_is_a_killed_rank),
        sandbox_test(a_ranks_children_die_though_nobody_is_left_to_kill_them),
        sandbox_test(a_command_that_cannot_run_is_named_once),
        domain_test(mistakes_are_refused),
    };

    if (argc > 1)
        return strcmp(argv[1], "bind") == 0 ? rank_binds_the_port() : rank_leaves_a_record();
    require_program(SHOAL);
    if (!realpath("/proc/self/exe", self))
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
