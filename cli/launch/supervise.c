/* The launcher's loop: starts the ranks, and answers their deaths and its own signals. */
#include <errno.h>
#include <shoal/core.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/common.h"
#include "cli/launch/launch.h"

/*
 * Survivors can learn of a death, and fail for it, before its keeper hears of it. So a rank that
 * was struck down counts as having failed this much earlier than it was seen to.
 */
#define HEAD_START SHOAL_MILLISECONDS(100)

struct supervisor {
    struct launch *launch;
    struct rank *ranks;
    int running;

    bool final;        /* nothing will be restarted */
    bool interrupted;  /* by a signal from outside */
    bool stopping;     /* the ranks have been asked to end */
    uint64_t deadline; /* when they will be killed; 0 for never */
    sigset_t sent;     /* what the launcher sent of its own accord */

    int result; /* of the first failure that no restart made up for */
    uint64_t failed_at;
};

static void signal_ranks(const struct supervisor *self, int number)
{
    for (int i = 0; i < self->launch->ranks; i++)
        if (self->ranks[i].keeper)
            kill(self->ranks[i].keeper, number);
}

static void kill_ranks(struct supervisor *self)
{
    sigaddset(&self->sent, SIGKILL);
    signal_ranks(self, SIGNAL_KILL_RANK);
    /* A keeper that is stuck on its output takes a second telling. */
    self->deadline = nanoseconds_now() + SHOAL_SECONDS(1);
}

static void start_grace(struct supervisor *self)
{
    /* A rank that is stopped cannot act on the signal that asks it to end. */
    signal_ranks(self, SIGCONT);
    if (!self->stopping)
        self->deadline = nanoseconds_now() + SHOAL_SECONDS(self->launch->grace);
    self->stopping = true;
}

static void stop_ranks(struct supervisor *self)
{
    if (self->stopping)
        return;
    sigaddset(&self->sent, SIGTERM);
    signal_ranks(self, SIGTERM);
    start_grace(self);
}

static void abandon(struct supervisor *self, const char *what)
{
    complain("cannot %s: %s", what, strerror(errno));
    self->result = EXIT_FAILURE;
    self->failed_at = 0;
    self->final = true;
    stop_ranks(self);
}

static void start_rank(struct supervisor *self, struct rank *rank)
{
    if (keeper_start(self->launch, rank))
        self->running++;
    else
        abandon(self, "start a process");
}

static void start_group(struct supervisor *self)
{
    *self = (struct supervisor){.launch = self->launch, .ranks = self->ranks};
    sigemptyset(&self->sent);
    self->launch->port = find_free_port();
    if (self->launch->port < 0)
        abandon(self, "find a free port for MASTER_PORT");
    for (int i = 0; i < self->launch->ranks && !self->final; i++)
        start_rank(self, &self->ranks[i]);
}

static void note_failure(struct supervisor *self, const struct rank *rank)
{
    int number = WIFSIGNALED(rank->status) ? WTERMSIG(rank->status) : 0;
    int result = number ? 128 + number : WEXITSTATUS(rank->status);
    /* A program raises these two itself, often on finding another gone. */
    bool struck = number && number != SIGABRT && number != SIGPIPE;
    uint64_t when = rank->ended_at - (struck ? HEAD_START : 0);

    if (self->result && (when >= self->failed_at || (number && sigismember(&self->sent, number))))
        return;
    self->failed_at = when;
    if (result == self->result)
        return;
    self->result = result;
    if (rank->start_error)
        complain("cannot run '%s': %s", self->launch->command[0], strerror(rank->start_error));
    else if (!number)
        complain("rank %d exited with status %d", rank->number, self->result);
    else if (!self->interrupted)
        complain("rank %d was killed by signal %d (%s)", rank->number, number, strsignal(number));
}

static void handle_failure(struct supervisor *self, struct rank *rank)
{
    struct launch *launch = self->launch;

    note_failure(self, rank);
    if (self->stopping)
        return;
    if (launch->restarts == launch->max_restarts || rank->start_error) {
        self->final = true;
        stop_ranks(self);
        return;
    }
    launch->restarts++;
    complain("restarting %s (%d of %d)", launch->restart_group ? "all ranks" : "it",
             launch->restarts, launch->max_restarts);
    if (launch->restart_group) {
        stop_ranks(self);
    } else {
        self->result = 0;
        start_rank(self, rank);
    }
}

static void handle_exit(struct supervisor *self, struct rank *rank, int keeper_status)
{
    rank->keeper = 0;
    self->running--;
    if (keeper_status)
        sweep_descendants(self->ranks, self->launch->ranks);
    if (!rank->ended_at) {
        rank->status = keeper_status;
        rank->ended_at = nanoseconds_now();
    }
    if (rank->status)
        handle_failure(self, rank);
}

static void reap(struct supervisor *self)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (int i = 0; i < self->launch->ranks; i++)
            if (self->ranks[i].keeper == pid)
                handle_exit(self, &self->ranks[i], status);
}

static void handle_signal(struct supervisor *self, int number)
{
    signal_ranks(self, number);
    if (number == SIGTSTP) {
        raise(SIGSTOP);
    } else if (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM) {
        /* Only a second Ctrl-C is impatience: timeout(1), for one, sends its signal twice. */
        if (self->interrupted && number == SIGINT)
            kill_ranks(self);
        self->interrupted = self->final = true;
        start_grace(self);
    }
}

static void await_event(struct supervisor *self, const sigset_t *awaited)
{
    uint64_t now = nanoseconds_now(), left = self->deadline > now ? self->deadline - now : 0;
    struct timespec timeout = {(time_t)(left / SHOAL_SECONDS(1)), (long)(left % SHOAL_SECONDS(1))};
    int number = sigtimedwait(awaited, NULL, self->deadline ? &timeout : NULL);

    if (number == SIGCHLD)
        reap(self);
    else if (number > 0)
        handle_signal(self, number);
    else if (errno == EAGAIN)
        kill_ranks(self);
}

static void take_signals(struct launch *launch, sigset_t *awaited)
{
    static const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                  SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH};
    sigset_t blocked;

    sigemptyset(&launch->forwarded);
    for (size_t i = 0; i < sizeof(numbers) / sizeof(numbers[0]); i++) {
        struct sigaction action;

        /* Under nohup, a hangup must not end the job. */
        sigaction(numbers[i], NULL, &action);
        if (numbers[i] != SIGHUP || action.sa_handler != SIG_IGN)
            sigaddset(&launch->forwarded, numbers[i]);
    }
    signal(SIGCHLD, SIG_DFL);
    *awaited = launch->forwarded;
    sigaddset(awaited, SIGCHLD);
    blocked = *awaited;
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, &launch->original_mask);
}

int supervise(struct launch *launch, struct rank *ranks)
{
    struct supervisor self = {.launch = launch, .ranks = ranks};
    sigset_t awaited;

    take_signals(launch, &awaited);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    do {
        start_group(&self);
        while (self.running)
            await_event(&self, &awaited);
    } while (self.result && !self.final);
    return self.result;
}
