/* shoal stat and shoal top. */
#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <termios.h>
#include <unistd.h>

#include "shm/base/clock.h"
#include "tests/cli/program.h"

#define HOSTILE "a\"b\\c\n\033[2J\xc2\x9b}"

/* As program_run(), but the test may have children of its own. */
#define run(...) (program_start(__VA_ARGS__), program_collect())

static void await_stat_over(const char *interval, const char *words)
{
    for (uint64_t deadline = clock_now() + PATIENCE; clock_now() < deadline; usleep(50000)) {
        assert_exit(run(SHOAL, "stat", "-i", interval), 0, "");
        if (strstr(program.output, words))
            return;
    }
    fail_msg("'%s' never appeared in:\n%s\n", words, program.output);
}

static void await_stat(const char *words)
{
    await_stat_over("0", words);
}

static json_t *printed_json(void)
{
    json_t *tree = json_loads(program.output, 0, NULL);

    assert_non_null(tree);
    return tree;
}

static void assert_no_control_codes(void)
{
    for (const char *at = program.output; *at; at++)
        assert_that((unsigned char)*at >= ' ' || *at == '\n');
    assert_null(strstr(program.output, "\xc2\x9b"));
}

struct ranks {
    turn_t joined;
    bool crossed; /* each waits in a group of its own that the other is in */
};

static void be_rank(struct ranks *ranks, int rank)
{
    shoal_domain *domain = join_test_domain();
    shoal_group *groups[2];

    prctl(PR_SET_NAME, rank ? "second" : "first");
    assert_ok(shoal_group_open(domain, "a", rank, 2, NULL, &groups[0]));
    assert_ok(shoal_group_open(domain, "b", rank, 2, NULL, &groups[1]));
    if (rank)
        patterned_tensor(domain, 32 * MiB, 1);
    ranks->joined++;
    if (!rank || ranks->crossed)
        shoal_group_barrier(groups[rank], SHOAL_FOREVER);
    child_park();
}

static void be_first(void *ranks)
{
    be_rank(ranks, 0);
}

static void be_second(void *ranks)
{
    be_rank(ranks, 1);
}

static void it_names_the_stopped_peer_and_the_holder(void **state)
{
    struct ranks *ranks = shared_memory(sizeof(*ranks));
    pid_t first = child_start(be_first, ranks), second = child_start(be_second, ranks);
    char words[160];

    (void)state;
    turn_await(&ranks->joined, 2);
    snprintf(words, sizeof(words), "for pid %d (second), which sleeps outside Shoal.", second);
    await_stat(words);
    child_stop(second);
    snprintf(words, sizeof(words), "for pid %d (second), which is stopped: kill -CONT %d.", second,
             second);
    await_stat(words);
    assert_printed("\n! 1 peer has waited ");
    assert_printed("rank 1 in group 'a': pid ");
    snprintf(words, sizeof(words), "most memory: 32.0M pid %d (second), ", second);
    assert_printed(words);
    child_kill(first);
    snprintf(words, sizeof(words), "! pid %d (", first);
    await_stat(words);
    assert_printed("has died");
}

static void it_finds_a_deadlock(void **state)
{
    struct ranks *ranks = shared_memory(sizeof(*ranks));

    (void)state;
    ranks->crossed = true;
    child_start(be_first, ranks);
    child_start(be_second, ranks);
    await_stat("! These wait in a circle: pid ");
    assert_int_equal(count_occurrences(program.output, "\n!"), 1);
}

static void wait_for_a_misspelt_key(void *argument)
{
    shoal_rendezvous *rendezvous;
    shoal_message message;

    (void)argument;
    assert_ok(shoal_rendezvous_open(join_test_domain(), "mail", NULL, &rendezvous));
    assert_ok(shoal_rendezvous_send(rendezvous, "grad", 4, &(shoal_message){0}, 0));
    shoal_rendezvous_recv(rendezvous, "grads", 5, SHOAL_FOREVER, &message);
}

static void it_finds_a_standstill_that_names_nobody(void **state)
{
    char words[96];

    (void)state;
    snprintf(words, sizeof(words), "\n! No peer is at work; pid %d (",
             child_start(wait_for_a_misspelt_key, NULL));
    await_stat_over("0.2", words);
    assert_printed("s, for a message on key 'grads' in rendezvous 'mail'.");
}

static void work_on(void *turn)
{
    shoal_workqueue *queue;
    shoal_lease lease;

    assert_ok(shoal_workqueue_open(join_test_domain(), "work",
                                   SHOAL_OPTIONS(workqueue, .count = 1000000), &queue));
    for (turn_pass(turn, 1); !shoal_workqueue_take(queue, 0, &lease); usleep(200))
        assert_ok(shoal_workqueue_ack(queue, &lease));
}

static void two_looks_give_rates(void **state)
{
    double remaining = 0, rate = 0, interval = 0;
    turn_t *turn = shared_memory(sizeof(*turn));
    json_int_t done = 0;

    (void)state;
    child_start(work_on, turn);
    turn_await(turn, 1);
    for (uint64_t deadline = clock_now() + PATIENCE; !(rate > 0);) {
        json_t *tree;

        assert_that(clock_now() < deadline);
        assert_exit(run(SHOAL, "stat", "--json", "--interval", "0.1", "test"), 0, "");
        assert_that(!json_unpack(tree = printed_json(), "{s:F, s:[{s:{s:I, s:F}, s:{s:F}}]}",
                                 "interval_seconds", &interval, "objects", "figures",
                                 "acknowledged_total", &done, "remaining", &remaining, "rates",
                                 "acknowledged_total", &rate));
        json_decref(tree);
    }
    assert_int_equal(done + (json_int_t)remaining, 1000000);
    assert_that(interval >= 0.1 && rate * interval < (double)done + 0.5);
}

/* The queue began between these two times, and has done one item since. */
static void assert_time_left(uint64_t earliest, uint64_t latest, double remaining)
{
    double least = (double)(clock_now() - latest) / 1e9, left = 0;
    json_t *tree;

    assert_exit(run(SHOAL, "stat", "--json", "-i", "0"), 0, "");
    assert_that(!json_unpack(tree = printed_json(), "{s:[{s:{s:F}}]}", "objects", "figures",
                             "left_seconds", &left));
    json_decref(tree);
    assert_that(left >= remaining * least &&
                left <= remaining * (double)(clock_now() - earliest) / 1e9);
}

static void acknowledge_one(shoal_workqueue *queue)
{
    shoal_lease lease;

    assert_ok(shoal_workqueue_take(queue, 0, &lease));
    assert_ok(shoal_workqueue_ack(queue, &lease));
}

static void time_left_needs_no_item_to_end_during_the_look(void **state)
{
    uint64_t earliest = clock_now(), latest;
    shoal_workqueue *queue;
    shoal_lease lease;

    assert_ok(shoal_workqueue_open(*state, "work", SHOAL_OPTIONS(workqueue, .count = 100), &queue));
    latest = clock_now();
    acknowledge_one(queue);
    assert_time_left(earliest, latest, 99);
    await_stat("1% done, ");
    assert_printed(" left, acknowledged 1, ");

    /* What a restore brings was not done in this run. */
    assert_ok(shoal_workqueue_take(queue, 0, &lease));
    assert_ok(shoal_checkpoint_save(*state, sandbox_path("saved"), 1, NULL, NULL));
    earliest = clock_now();
    assert_ok(shoal_checkpoint_restore(*state, sandbox_path("saved"), 1, NULL, NULL));
    latest = clock_now();
    await_stat("1% done, acknowledged 1, ");
    acknowledge_one(queue);
    assert_time_left(earliest, latest, 98);
    shoal_workqueue_close(queue);
}

static void wait_under_a_hostile_name(void *argument)
{
    shoal_rendezvous *rendezvous;
    shoal_message message;

    (void)argument;
    prctl(PR_SET_NAME, ") R \n\033[2J\"\xff");
    assert_ok(shoal_rendezvous_open(join_test_domain(), HOSTILE, NULL, &rendezvous));
    assert_ok(shoal_rendezvous_send(rendezvous, "\0\xff", 2, &(shoal_message){0}, 0));
    for (int i = 0; i < 2; i++)
        assert_ok(
            shoal_rendezvous_send(rendezvous, HOSTILE, strlen(HOSTILE), &(shoal_message){0}, 0));
    shoal_rendezvous_recv(rendezvous, "\033k", 2, SHOAL_FOREVER, &message);
}

static void assert_prometheus_grammar(void)
{
    char *copy = strdup(program.output), *rest = copy, family[160] = "";
    regex_t series;

    assert_ok(regcomp(&series,
                      "^[a-z_]+\\{([a-z_]+=\"([^\"\\]|\\\\[\"\\n])*\",?)+\\} [0-9][0-9.e+-]*$",
                      REG_EXTENDED | REG_NOSUB));
    for (char *line; *(line = strsep(&rest, "\n"));) {
        if (sscanf(line, "# TYPE %150s", family) != 1) {
            if (regexec(&series, line, 0, NULL, 0) || strcspn(line, "{") != strlen(family) ||
                strncmp(line, family, strlen(family)))
                fail_msg("not a series of %s: %s\n", family, line);
            *strrchr(line, ' ') = '\0';
        }
        assert_int_equal(count_occurrences(program.output, line), 1);
    }
    regfree(&series);
    free(copy);
}

static void names_stay_text_in_every_output(void **state)
{
    const char *name;
    shoal_ring *ring;
    json_t *tree;

    child_start(wait_under_a_hostile_name, NULL);
    await_stat("a message on key '\\x1bk' in rendezvous 'a\"b\\c\\x0a\\x1b[2J\\xc2\\x9b}'");
    assert_printed(" waiting ");
    assert_printed("hex:00ff");
    assert_no_control_codes();
    for (int i = 0; i < 2; i++) {
        assert_ok(shoal_ring_open(*state, i ? "\xff" : "\\xff", NULL, &ring));
        shoal_ring_close(ring);
    }
    assert_exit(run("env", "LC_ALL=C.UTF-8", SHOAL, "top", "-n", "1"), 0, "");
    assert_no_control_codes();

    assert_exit(run(SHOAL, "stat", "--json", "-i", "0"), 0, "");
    assert_no_control_codes();
    assert_that(!json_unpack(tree = printed_json(), "{s:[{s:s}]}", "objects", "name", &name));
    assert_string_equal(name, HOSTILE);
    json_decref(tree);

    assert_exit(run(SHOAL, "stat", "--prometheus"), 0, "");
    assert_no_control_codes();
    assert_prometheus_grammar();
    assert_printed("# TYPE shoal_rendezvous_sent_total counter\nshoal_rendezvous_sent_total{domain="
                   "\"test\",name=\"a\\\"b\\\\c\\n\\\\x1b[2J\\\\xc2\\\\x9b}\"} 3\n");
    assert_int_equal(count_occurrences(program.output, "\nshoal_channel_depth{"), 1);
    assert_int_equal(count_occurrences(program.output, "\nshoal_ring_depth{"), 2);
}

static void the_domain_is_chosen_or_asked_for(void **state)
{
    shoal_domain *one, *other;

    (void)state;
    assert_exit(run(SHOAL, "stat"), 1, "no domain is live");
    assert_exit(run(SHOAL, "top", "absent"), 1, "there is no domain 'absent'");
    assert_ok(shoal_domain_open("test-1", NULL, &one));
    assert_ok(shoal_domain_open("test-2", NULL, &other));
    assert_exit(run(SHOAL, "stat"), 2, "2 domains are live");
    assert_exit(run("env", "SHOAL_DOMAIN=test-2", SHOAL, "stat", "-i", "0"), 0, "");
    assert_printed("test-2: peers 1, recoveries 0");
    assert_exit(run(SHOAL, "stat", "test-1", "test-2"), 2, "one domain");
    assert_exit(run(SHOAL, "stat", "--json", "--prometheus", "test-1"), 2, "exclude");
    assert_exit(run(SHOAL, "stat", "-i", "nan", "test-1"), 2, "--interval");
    assert_exit(run(SHOAL, "top", "-i", "0", "test-1"), 2, "--interval");
    assert_exit(run(SHOAL, "top", "-n", "0", "test-1"), 2, "--count");
    assert_exit(run(SHOAL, "top", "-n", "2", "-i", "0.05", "test-1"), 0, "");
    assert_int_equal(count_occurrences(program.output, "Z\ntest-1: peers 1"), 2);
    shoal_domain_close(one);
    shoal_domain_close(other);
}

static void top_keeps_nothing_and_ends_with_the_job(void **state)
{
    shoal_domain *domain;

    (void)state;
    assert_ok(shoal_domain_open("test", NULL, &domain));
    program_start(SHOAL, "top", "-i", "3600");
    program_await("COMMAND");
    assert_null(strstr(process_file(program.pid, "maps"), "memfd:shoal"));
    assert_int_equal(stats_of(domain).peers, 1);
    program_kill(program.pid);
    program_start(SHOAL, "top", "-i", "0.05");
    program_await("COMMAND");
    shoal_domain_close(domain);
    assert_exit(program_finish(), 0, "domain 'test' has ended");
}

static void top_on(void *terminal)
{
    int fd;

    assert_that(setsid() > 0 && (fd = open(terminal, O_RDWR)) >= 0);
    assert_that(dup2(fd, STDIN_FILENO) >= 0 && dup2(fd, STDOUT_FILENO) >= 0);
    signal(SIGTERM, SIG_DFL);
    execlp("env", "env", "TERM=xterm", SHOAL, "top", "-i", "3600", NULL);
}

static void await_on_screen(int master, const char *words)
{
    char seen[8192] = "";

    for (size_t length = 0; !strstr(seen, words); length++)
        assert_that(length + 1 < sizeof(seen) &&
                    poll(&(struct pollfd){master, POLLIN, 0}, 1, PATIENCE / MILLISECOND) == 1 &&
                    read(master, &seen[length], 1) == 1);
}

static bool echoes(int terminal)
{
    struct termios modes;

    return !tcgetattr(terminal, &modes) && (modes.c_lflag & ECHO);
}

static void top_scrolls_and_gives_the_terminal_back(void **state)
{
    int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), slave;

    (void)state;
    assert_that(master >= 0 && !grantpt(master) && !unlockpt(master));
    assert_that((slave = open(ptsname(master), O_RDWR | O_NOCTTY | O_CLOEXEC)) >= 0);
    assert_ok(ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = 4, .ws_col = 100}));
    for (int by_signal = 0; by_signal < 2; by_signal++) {
        pid_t top = child_start(top_on, ptsname(master));

        await_on_screen(master, "lines 1-3 of 4");
        assert_false(echoes(slave));
        assert_int_equal(write(master, "\033[Bj", 4), 4);
        await_on_screen(master, "lines 2-4 of 4");
        assert_that(by_signal ? !kill(top, SIGTERM) : write(master, "q", 1) == 1);
        await_on_screen(master, "\033[?1049l");
        await_process(top, "status", "zombie");
        assert_true(echoes(slave));
        (by_signal ? child_kill : child_join)(top);
    }
    close(slave);
    close(master);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(it_names_the_stopped_peer_and_the_holder),
        domain_test(it_finds_a_deadlock),
        domain_test(it_finds_a_standstill_that_names_nobody),
        domain_test(two_looks_give_rates),
        domain_test(time_left_needs_no_item_to_end_during_the_look),
        domain_test(names_stay_text_in_every_output),
        sandbox_test(the_domain_is_chosen_or_asked_for),
        sandbox_test(top_keeps_nothing_and_ends_with_the_job),
        domain_test(top_scrolls_and_gives_the_terminal_back),
    };

    require_program(SHOAL);
    unsetenv("SHOAL_DOMAIN");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
