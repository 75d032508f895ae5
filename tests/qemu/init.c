/* The guest's first process: it mounts what the test needs, runs it, and says how that went. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static void check(int failed, const char *what)
{
    if (failed) {
        perror(what);
        _exit(1);
    }
}

static void mount_at(const char *path, const char *type)
{
    mkdir(path, 0755);
    check(mount(type, path, type, 0, NULL), path);
}

static void write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY);

    check(fd < 0 || write(fd, text, strlen(text)) < 0 || close(fd), path);
}

static void enter_cpuset(void)
{
    mount_at("/cgroup", "cgroup2");
    write_file("/cgroup/cgroup.subtree_control", "+cpuset");
    check(mkdir("/cgroup/job", 0755), "/cgroup/job");
    write_file("/cgroup/job/cpuset.cpus", "0,2-3");
    write_file("/cgroup/job/cpuset.mems", "1");
    write_file("/cgroup/job/cgroup.procs", "0");
}

/* libnuma reads the topology as it is loaded, so all this comes before the exec. */
static void start_test(const char *machine)
{
    mount_at("/proc", "proc");
    mount_at("/sys", "sysfs");
    mount_at("/tmp", "tmpfs");
    if (!strcmp(machine, "cpuset"))
        enter_cpuset();
    check(execl("/test", "/test", machine, NULL), "/test");
}

int main(int argc, char **argv)
{
    int status = -1;
    pid_t child;

    if (getpid() != 1 || argc != 2) {
        fprintf(stderr, "this program is only for the guest that boot.sh starts\n");
        return 2;
    }
    if (!(child = fork()))
        start_test(argv[1]);
    waitpid(child, &status, 0);
    printf("\nguest: the test %s\n", status ? "failed" : "passed");
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    return reboot(RB_POWER_OFF);
}
