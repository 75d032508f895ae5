/* The process between the launcher and one rank; launch.h says why it is there. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/common.h"
#include "cli/launch/launch.h"

enum {
    STREAMS = 2
}; /* standard output and standard error */

static _Noreturn void give_up(const struct rank *rank, const char *what, int error)
{
    complain("rank %d: cannot %s: %s", rank->number, what, strerror(error));
    _exit(EXIT_FAILURE);
}

/*
 * Has the kernel kill the caller's process group when either end of the pipe is closed for good.
 * Only the keeper keeps them past the exec, so this holds even if the launcher dies with it.
 */
static void die_with_pipe(const int ends[2])
{
    for (int i = 0; i < 2; i++) {
        fcntl(ends[i], F_SETOWN, -getpid());
        fcntl(ends[i], F_SETSIG, SIGKILL);
        fcntl(ends[i], F_SETFL, O_ASYNC);
    }
}

static _Noreturn void become_rank(const struct launch *launch, struct rank *rank,
                                  const struct relay *relays)
{
    if (launch->pin && sched_setaffinity(0, sizeof(rank->cpus), &rank->cpus))
        complain("rank %d runs unpinned: %s", rank->number, strerror(errno));
    if (rank->number != 0 && !freopen("/dev/null", "r", stdin))
        give_up(rank, "open /dev/null", errno);
    for (int i = 0; launch->prefix && i < STREAMS; i++)
        dup2(relays[i].pipe[1], relays[i].output);
    set_rank_environment(launch, rank->number);
    sigprocmask(SIG_SETMASK, &launch->original_mask, NULL);

    execvp(launch->command[0], launch->command);
    rank->start_error = errno;
    _exit(errno == ENOENT ? 127 : 126);
}

/* Passes signals on to the rank's process group until the rank ends, and returns its status. */
static int attend(const struct launch *launch, pid_t pid)
{
    sigset_t awaited = launch->forwarded;

    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGNAL_KILL_RANK);
    for (;;) {
        int number = sigwaitinfo(&awaited, NULL), status;

        if (number == SIGCHLD) {
            for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
                if (ended == pid)
                    return status;
        } else if (number == SIGNAL_KILL_RANK) {
            killpg(pid, SIGKILL);
            kill(pid, SIGKILL);
        } else if (number > 0) {
            killpg(pid, number);
        }
    }
}

/* Whoever reads the output may never take it, and then the keeper must still be able to die. */
static void finish_output(const struct relay *relays, pid_t launcher)
{
    sigset_t fatal;

    sigemptyset(&fatal);
    sigaddset(&fatal, SIGNAL_KILL_RANK);
    /* An order to kill the rank may have crossed with its end. */
    sigtimedwait(&fatal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_UNBLOCK, &fatal, NULL);
    follow_parent(launcher, SIGKILL);
    for (int i = 0; i < STREAMS; i++)
        pthread_join(relays[i].thread, NULL);
}

static _Noreturn void keep(const struct launch *launch, struct rank *rank, pid_t launcher)
{
    struct relay relays[STREAMS];
    pid_t keeper = getpid(), pid;
    char name[16];
    int error, lifeline[2];

    follow_parent(launcher, SIGNAL_KILL_RANK);
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    snprintf(name, sizeof(name), "keeper-%d", rank->number);
    prctl(PR_SET_NAME, name);

    for (int i = 0; launch->prefix && i < STREAMS; i++) {
        relays[i] = (struct relay){
            .output = STDOUT_FILENO + i, .rank = rank->number, .lock = launch->output_lock};
        if (pipe2(relays[i].pipe, O_CLOEXEC))
            give_up(rank, "make a pipe", errno);
    }
    if (pipe2(lifeline, O_CLOEXEC))
        give_up(rank, "make a pipe", errno);
    pid = fork();
    if (pid < 0)
        give_up(rank, "start a process", errno);
    if (pid == 0) {
        follow_parent(keeper, SIGKILL);
        setpgid(0, 0);
        die_with_pipe(lifeline);
        become_rank(launch, rank, relays);
    }
    setpgid(pid, pid); /* as the rank does, since either may run first */
    for (int i = 0; launch->prefix && i < STREAMS; i++)
        if ((error = relay_start(&relays[i])))
            give_up(rank, "start a thread", error);

    rank->status = attend(launch, pid);
    rank->ended_at = nanoseconds_now();
    sweep_descendants(NULL, 0);
    if (launch->prefix)
        finish_output(relays, launcher);
    _exit(EXIT_SUCCESS);
}

bool keeper_start(const struct launch *launch, struct rank *rank)
{
    pid_t launcher = getpid(), pid;
    sigset_t all, before;

    rank->start_error = 0;
    rank->ended_at = 0;
    /* A keeper only ever takes signals by asking for them. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid = fork();
    if (pid == 0)
        keep(launch, rank, launcher);
    sigprocmask(SIG_SETMASK, &before, NULL);
    rank->keeper = pid > 0 ? pid : 0;
    return pid > 0;
}
