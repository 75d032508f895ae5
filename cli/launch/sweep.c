/*
 * A subreaper inherits the children of each descendant that dies. So killing its own children over
 * and over reaches every descendant, and never a stranger: a child's pid cannot be reused before
 * its parent has reaped it.
 */
#include <dirent.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/launch/launch.h"

static bool has_child(idtype_t type, pid_t pid)
{
    siginfo_t info;

    return waitid(type, pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

/* The launcher spares its keepers, and what its shell left to it, as with `> >(tee log)`. */
static bool is_spared(pid_t pid, const struct rank *ranks, int count)
{
    for (int i = 0; i < count; i++)
        if (ranks[i].keeper == pid)
            return true;
    return ranks && getsid(pid) == getsid(0);
}

/* Returns whether there were any. */
static bool kill_children(const struct rank *ranks, int count)
{
    DIR *processes = opendir("/proc");
    bool found = false;

    if (!processes)
        return false;
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        if (pid > 0 && has_child(P_PID, pid) && !is_spared(pid, ranks, count) &&
            kill(pid, SIGKILL) == 0) {
            waitpid(pid, NULL, __WALL);
            found = true;
        }
    }
    closedir(processes);
    return found;
}

void sweep_descendants(const struct rank *ranks, int count)
{
    while (has_child(P_ALL, 0) && kill_children(ranks, count))
        continue;
}
