#include "bench/rivals/network.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/bench.h"

static bool write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    if (fd < 0)
        return false;
    bool written = dprintf(fd, "%s", text) > 0;
    close(fd);
    return written;
}

static bool map_to_itself(const char *path, unsigned id)
{
    char line[32];

    snprintf(line, sizeof(line), "%u %u 1", id, id);
    return write_file(path, line);
}

static bool unshare_unprivileged(void)
{
    uid_t user = geteuid();
    gid_t group = getegid();

    return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
           write_file("/proc/self/setgroups", "deny") &&
           map_to_itself("/proc/self/uid_map", user) && map_to_itself("/proc/self/gid_map", group);
}

static bool raise_loopback(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    bool raised = ioctl(fd, SIOCSIFFLAGS, &request) == 0;
    close(fd);
    return raised;
}

static bool enter(void)
{
    return (unshare(CLONE_NEWNET) == 0 || unshare_unprivileged()) && raise_loopback();
}

bool enter_private_network(void)
{
    int status;

    /* Ubuntu allows the first step and refuses the rest, with no way back. So a child tries first.
     */
    pid_t scout = must(fork(), "fork");
    if (scout == 0)
        _exit(!enter());
    must(waitpid(scout, &status, 0), "waitpid");
    return status == 0 && enter();
}
