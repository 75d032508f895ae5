#include "children.h"

#include <err.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static struct child children[MAX_CHILDREN];
static size_t count;
static volatile pid_t parent;

static void start(struct child *child)
{
    pid_t pid = fork();

    if (pid < 0)
        err(1, "cannot start %s", child->name);
    if (pid > 0) {
        child->pid = pid;
        printf("started %s pid=%d\n", child->name, pid);
        return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    prctl(PR_SET_NAME, child->name);
    child->run(child);
    _exit(0);
}

void children_add(struct child child, const char *name, ...)
{
    va_list arguments;

    va_start(arguments, name);
    vsnprintf(child.name, sizeof(child.name), name, arguments);
    va_end(arguments);
    if (count == MAX_CHILDREN)
        errx(1, "cannot start %s: the limit is %d processes", child.name, MAX_CHILDREN);
    parent = getpid();
    /* If it came ignored, there would be nothing to reap. Later, this would drop one that is due.
     */
    if (!count)
        signal(SIGCHLD, SIG_DFL);
    children[count] = child;
    start(&children[count++]);
}

struct child *children_reap(int *status)
{
    for (struct child *child = children; child < children + count; child++) {
        if (child->pid && waitpid(child->pid, status, WNOHANG) > 0) {
            child->pid = 0;
            return child;
        }
    }
    return NULL;
}

void child_replace(struct child *child, int status)
{
    warnx("%s died (%s): replacing it", child->name, strsignal(WTERMSIG(status)));
    start(child);
}

unsigned children_running(const void *role)
{
    unsigned running = 0;

    for (size_t i = 0; i < count; i++)
        running += children[i].pid && children[i].role == role;
    return running;
}

/* The last first, as those tend to depend on the others, and would report their deaths. */
void children_stop(void)
{
    for (; count && getpid() == parent; count--) {
        pid_t pid = children[count - 1].pid;

        children[count - 1].pid = 0;
        if (pid > 0 && kill(pid, SIGKILL) == 0)
            waitpid(pid, NULL, 0);
    }
}
