/*
 *     runner -- keeper -- launcher -- workers, and programs such as mpirun
 *
 * The keeper only waits for the runner's end of a socket, the lifeline, to close. Then it kills the
 * launcher's process group and removes the scratch folder. So a finished match, a failed one, and a
 * runner that is interrupted or killed all end in the same way.
 */
#include "bench/runner/team.h"

#include <errno.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCRATCH_TEMPLATE "/dev/shm/shoal-bench.XXXXXX"
#define PATIENCE_SECONDS 180
#define FIRST_FD 3

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};

static void handle_ending_signals(void (*handler)(int))
{
    for (size_t i = 0; i < ARRAY_SIZE(ending_signals); i++)
        sigaction(ending_signals[i], &(struct sigaction){.sa_handler = handler}, NULL);
}

static void reap_children(void)
{
    while (wait(NULL) > 0)
        continue;
}

static void stop_all_and_die(int number)
{
    close_range(FIRST_FD, ~0U, 0);
    reap_children();
    signal(number, SIG_DFL);
    raise(number);
}

void team_stop_all_on_signals(void)
{
    handle_ending_signals(stop_all_and_die);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    remove(path);
    return 0;
}

void remove_folder(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static noreturn void keep(const struct match *match, const struct contender *contender,
                          const char *scratch, int lifeline)
{
    sigset_t none;
    char byte;

    /* Signals are still blocked, and in a session of its own the terminal sends it none. */
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    close_range(FIRST_FD, lifeline - 1, 0);
    close_range(lifeline + 1, ~0U, 0);

    pid_t launcher = chdir(scratch) ? -1 : fork();
    if (launcher == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        handle_ending_signals(SIG_DFL);
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        setenv("TMPDIR", scratch, 1);
        setenv("SHOAL_DIR", scratch, 1);
        launcher_main(match, contender, lifeline);
    }
    if (launcher > 0) {
        setpgid(launcher, launcher);
        recv(lifeline, &byte, 1, 0);
        kill(-launcher, SIGKILL);
        reap_children();
        if (contender->sweep)
            contender->sweep();
    }
    remove_folder(scratch);
    _exit(0);
}

PRINTF(2, 3) static bool fail(struct team *team, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(team->error, sizeof(team->error), format, arguments);
    va_end(arguments);
    return false;
}

static int listen_in(const char *scratch)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/" SOCKET_FILE, scratch);
    if (fd >= 0 &&
        (bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, MAX_PROCESSES))) {
        close(fd);
        return -1;
    }
    return fd;
}

/* Gives the socket on which the workers will call, or -1. */
static int start_keeper(struct team *team, const struct match *match,
                        const struct contender *contender)
{
    char scratch[] = SCRATCH_TEMPLATE;
    int ends[2];

    if (!mkdtemp(scratch)) {
        fail(team, "cannot create " SCRATCH_TEMPLATE ": %s", strerror(errno));
        return -1;
    }
    int listener = listen_in(scratch);
    if (listener >= 0 && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
        team->keeper = fork();
        if (team->keeper == 0)
            keep(match, contender, scratch, ends[1]);
        close(ends[1]);
        team->lifeline = ends[0];
        if (team->keeper > 0)
            return listener;
        close(ends[0]);
    }
    fail(team, "cannot start its processes: %s", strerror(errno));
    if (listener >= 0)
        close(listener);
    remove_folder(scratch);
    return -1;
}

/* The launcher has spoken. A worker's own last words say more than its exit status does. */
static bool explain_failure(struct team *team)
{
    struct reply reply;

    for (int i = 0; i <= team->size; i++) {
        int fd = i < team->size ? team->workers[i] : team->lifeline;

        while (recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) > 0)
            if (reply.error[0])
                return fail(team, "%s", reply.error);
    }
    return fail(team, "its processes are gone");
}

/* Waits for something to read on `fd`, or with -1 only for the team to fail. */
static bool await(struct team *team, int fd)
{
    struct pollfd fds[] = {{.fd = fd, .events = POLLIN}, {.fd = team->lifeline, .events = POLLIN}};

    if (poll(fds, ARRAY_SIZE(fds), PATIENCE_SECONDS * 1000) <= 0)
        return fail(team, "no answer in %d seconds", PATIENCE_SECONDS);
    return fds[0].revents ? true : explain_failure(team);
}

static bool receive(struct team *team, int worker, struct reply *reply)
{
    if (!await(team, team->workers[worker]))
        return false;
    if (recv(team->workers[worker], reply, sizeof(*reply), 0) <= 0) {
        await(team, -1);
        return false;
    }
    return reply->error[0] ? fail(team, "%s", reply->error) : true;
}

static bool accept_workers(struct team *team, int listener, int processes)
{
    while (team->size < processes) {
        if (!await(team, listener))
            return false;
        team->workers[team->size] = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (team->workers[team->size] < 0)
            return fail(team, "accept: %s", strerror(errno));
        team->size++;
    }
    return true;
}

bool team_start(struct team *team, const struct match *match, const struct contender *contender)
{
    sigset_t all, before;
    struct reply ready;

    if (match_processes(match) > MAX_PROCESSES)
        return fail(team, "a contender has at most %d processes", MAX_PROCESSES);

    /* Until the keeper runs, nobody would remove the folder. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    int listener = start_keeper(team, match, contender);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (listener < 0)
        return false;

    bool started = accept_workers(team, listener, match_processes(match));
    close(listener);
    for (int i = 0; started && i < team->size; i++)
        started = receive(team, i, &ready);
    return started;
}

bool team_play(struct team *team, uint64_t iterations, struct round *round)
{
    uint64_t began = UINT64_MAX, ended = 0, balance = 0, denied = 0;
    struct reply reply = {0};

    for (int i = 0; i < team->size; i++)
        send(team->workers[i], &iterations, sizeof(iterations), MSG_NOSIGNAL);
    for (int i = 0; i < team->size; i++) {
        if (!receive(team, i, &reply))
            return false;
        began = min_u64(began, reply.began);
        ended = max_u64(ended, reply.ended);
        denied = max_u64(denied, reply.denied);
        balance += reply.balance;
        if (reply.probes[0] > 0)
            memcpy(round->probes, reply.probes, sizeof(round->probes));
        if (reply.tail[0] > 0)
            memcpy(round->tail, reply.tail, sizeof(round->tail));
    }
    round->nanoseconds = (double)(ended - began);
    round->denied = (double)denied;
    return balance ? fail(team, "what was received is not what was sent") : true;
}

void team_stop(struct team *team)
{
    if (team->keeper > 0) {
        close(team->lifeline);
        waitpid(team->keeper, NULL, 0);
    }
    for (int i = 0; i < team->size; i++)
        close(team->workers[i]);
    *team = (struct team){0};
}
