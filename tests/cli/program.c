#include "tests/cli/program.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shm/base/clock.h"

struct program program;

static int output_pipe[2] = {-1, -1};
static size_t output_length, output_seen;

void require_program(const char *path)
{
    if (access(path, X_OK) == 0)
        return;
    printf("skipped: %s was not built\n", path);
    exit(77);
}

static void read_text(const char *path, char *text, size_t room)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, room - 1);

    text[length > 0 ? length : 0] = '\0';
    if (fd >= 0)
        close(fd);
}

static void read_errors(void)
{
    read_text(sandbox_path("stderr"), program.errors, sizeof(program.errors));
}

static void show_output(void)
{
    size_t shown = min_u64(output_length, 2000);

    read_errors();
    fprintf(stderr, "-- output:\n%s\n-- errors:\n%s\n", program.output + output_length - shown,
            program.errors);
}

static void execute(void *argument)
{
    char **arguments = argument;

    assert_that(setpgid(0, 0) == 0);
    assert_that(freopen("/dev/null", "r", stdin) && freopen(sandbox_path("stderr"), "w", stderr));
    assert_that(dup2(output_pipe[1], STDOUT_FILENO) >= 0 && chdir(sandbox_path("")) == 0);
    /* Whoever started the tests may have ignored some of these. */
    for (int number = SIGHUP; number <= SIGTERM; number++)
        signal(number, SIG_DFL);
    execvp(arguments[0], arguments);
    fail_msg("cannot run %s: %s\n", arguments[0], strerror(errno));
}

void program_start_array(const char *const *arguments)
{
    /* Whatever the program leaves behind becomes this process's child, and so can be counted. */
    assert_that(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    if (output_pipe[0] >= 0)
        close(output_pipe[0]);
    assert_that(pipe2(output_pipe, O_CLOEXEC) == 0);
    assert_that(fcntl(output_pipe[0], F_SETPIPE_SZ, 1) > 0);
    output_length = output_seen = 0;
    program.output[0] = program.errors[0] = '\0';
    program.pid = child_start(execute, (void *)arguments);
    close(output_pipe[1]);
}

/* Returns false at the end of the output. */
static bool read_output(size_t size)
{
    struct pollfd ready = {.fd = output_pipe[0], .events = POLLIN};
    ssize_t got;

    if (poll(&ready, 1, PATIENCE / SHOAL_MILLISECONDS(1)) != 1) {
        show_output();
        fail_msg("the program has gone quiet\n");
    }
    assert_that(output_length + size < sizeof(program.output));
    got = read(output_pipe[0], program.output + output_length, size);
    assert_that(got >= 0);
    output_length += got;
    program.output[output_length] = '\0';
    return got;
}

bool program_await_or_end(const char *words)
{
    const char *found;

    while (!(found = strstr(program.output + output_seen, words)) ||
           !strchr(found + strlen(words) - 1, '\n'))
        if (!read_output(1))
            return false;
    output_seen = found + strlen(words) - program.output;
    return true;
}

const char *program_await(const char *words)
{
    if (!program_await_or_end(words)) {
        show_output();
        fail_msg("the program never printed '%s'\n", words);
    }
    return program.output + output_seen;
}

int program_await_number(const char *words)
{
    return (int)strtol(program_await(words), NULL, 10);
}

static void wait_a_moment(uint64_t deadline, const char *for_what)
{
    if (clock_now() > deadline) {
        show_output();
        fail_msg("waited in vain for %s\n", for_what);
    }
    usleep(500);
}

static void collect_status(void)
{
    uint64_t deadline = clock_now() + PATIENCE;
    siginfo_t info = {0};

    while (waitid(P_PID, program.pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && !info.si_pid)
        wait_a_moment(deadline, "the program to end");
    program.status = info.si_code == CLD_EXITED ? info.si_status : -info.si_status;
    child_kill(program.pid);
    read_errors();
}

static void assert_dead_or_ours(const char *name, void *context)
{
    shoal_domain *domain;

    (void)context;
    if (strncmp(name, "test", 4))
        assert_status(shoal_domain_open(name, SHOAL_OPTIONS(domain, .observe = true), &domain),
                      SHOAL_ERR_NOT_FOUND);
}

int program_collect(void)
{
    while (read_output(4096))
        continue;
    collect_status();
    return program.status;
}

int program_finish(void)
{
    program_collect();
    if (waitpid(-1, NULL, WNOHANG) >= 0) {
        show_output();
        fail_msg("the program left a process behind\n");
    }
    assert_ok(shoal_domain_list(assert_dead_or_ours, NULL));
    return program.status;
}

void program_kill(pid_t victim)
{
    uint64_t deadline = clock_now() + PATIENCE;

    assert_that(kill(victim, SIGKILL) == 0);
    collect_status();
    while (waitpid(-1, NULL, WNOHANG) >= 0)
        wait_a_moment(deadline, "the orphans to end");
    while (read_output(4096))
        continue;
    assert_ok(shoal_domain_list(assert_dead_or_ours, NULL));
}

void expect_exit(int status, int wanted, const char *words, const char *file, int line)
{
    if (status == wanted && strstr(program.errors, words))
        return;
    show_output();
    print_error("status %d; wanted %d, and '%s' among the errors\n", status, wanted, words);
    fail_here(file, line);
}

int count_occurrences(const char *text, const char *words)
{
    int count = 0;

    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

const char *process_file(pid_t pid, const char *name)
{
    static char text[8192];
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    read_text(path, text, sizeof(text));
    return text;
}

void await_process(pid_t pid, const char *name, const char *words)
{
    uint64_t deadline = clock_now() + PATIENCE;

    while (!strstr(process_file(pid, name), words))
        wait_a_moment(deadline, words);
}
