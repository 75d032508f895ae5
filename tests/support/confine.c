#include "tests/support/confine.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOBODY 65534

static void need(bool allowed, const char *what)
{
    if (allowed)
        return;
    perror(what);
    _exit(CHILD_SKIPS);
}

static bool write_text(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY);

    return fd >= 0 && write(fd, text, strlen(text)) > 0 && !close(fd);
}

static bool map_to_itself(const char *path, unsigned id)
{
    char line[64];

    (void)snprintf(line, sizeof(line), "%u %u 1", id, id);
    return write_text(path, line);
}

/* A user without the privilege has it inside a user namespace. */
static void enter_namespaces(int flags)
{
    unsigned user = geteuid(), group = getegid();

    need(!unshare(flags) ||
             (!unshare(flags | CLONE_NEWUSER) && write_text("/proc/self/setgroups", "deny") &&
              map_to_itself("/proc/self/uid_map", user) &&
              map_to_itself("/proc/self/gid_map", group)),
         "unshare");
    need(!mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "making mounts private");
}

void confine_tmpfs(const char *folder, size_t bytes)
{
    char options[64];

    enter_namespaces(CLONE_NEWNS);
    (void)snprintf(options, sizeof(options), "size=%zu,mode=0700", bytes);
    need(!mount("tmpfs", folder, "tmpfs", 0, options), "mounting a tmpfs");
}

struct call {
    void (*body)(void *argument);
    void *argument;
};

static void call_with_own_proc(void *argument)
{
    const struct call *call = argument;

    need(!mount("proc", "/proc", "proc", 0, NULL), "mounting /proc");
    call->body(call->argument);
}

void confine_pids(void (*body)(void *argument), void *argument)
{
    enter_namespaces(CLONE_NEWNS | CLONE_NEWPID);
    child_join(child_start(call_with_own_proc, &(struct call){body, argument}));
}

static void install_filter(struct sock_filter *rules, unsigned short count)
{
    need(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
             !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count, rules}),
         "seccomp");
}

void confine_refuse(long call, int number)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (unsigned)number),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    install_filter(rules, sizeof(rules) / sizeof(*rules));
}

/* The clock is allowed because on some hosts it is not in the vDSO. */
void confine_from_kernel(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    install_filter(rules, sizeof(rules) / sizeof(*rules));
}

void confine_to_nobody(void)
{
    need(geteuid() != NOBODY && !setgid(NOBODY) && !setuid(NOBODY), "changing user");
    /* As it would be had it been started as that user. */
    prctl(PR_SET_DUMPABLE, 1);
}
