#include "program.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <shoal/core.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static bool parent_handles_deaths;

uint64_t argument_number(const char *what, const char *text, uint64_t low, uint64_t high)
{
    char *end;
    uint64_t value;

    errno = 0;
    value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || value < low || value > high)
        errx(2, "%s must be a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", what, low,
             high, text);
    return value;
}

const char *argument_folder(const char *what, const char *text)
{
    if (!*text)
        errx(2, "%s needs a folder, not an empty name", what);
    return text;
}

pid_t process_fork(const char *name)
{
    pid_t parent = getpid(), pid = fork();

    if (pid < 0)
        err(1, "cannot start %s", name);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    prctl(PR_SET_NAME, name);
    return 0;
}

void check(int status)
{
    while ((status == SHOAL_ERR_PEER_DIED || status == SHOAL_ERR_TORN) && parent_handles_deaths)
        pause();
    if (status != SHOAL_OK)
        errx(1, "%s", shoal_last_error());
}

void check_leaves_deaths_to_parent(void)
{
    parent_handles_deaths = true;
}
