/* Follows a child from one system call to the next, and can change what a call does. */
#pragma once

#include <elf.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/support.h"

struct call {
    pid_t child;
    long number;
    uint64_t arguments[6];
};

/* Forks a child that waits before the first system call of `body`. */
static inline struct call calls_start(void (*body)(void *argument), void *argument)
{
    pid_t child = fork();
    int status;

    if (!child) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0))
            _exit(CHILD_SKIPS);
        kill(getpid(), SIGSTOP);
        body(argument);
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFEXITED(status))
        skip();
    assert_ok((int)ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL));
    return (struct call){.child = child};
}

/* False if the child has exited instead, which must be with 0. */
static inline bool calls_resume(const struct call *call)
{
    int status;

    assert_ok((int)ptrace(PTRACE_SYSCALL, call->child, 0, 0));
    assert_int_equal(waitpid(call->child, &status, 0), call->child);
    assert_that(!status || (WIFSTOPPED(status) && WSTOPSIG(status) == (SIGTRAP | 0x80)));
    return status;
}

/* Stops before the next call. calls_resume() or calls_fail() then goes to the end of it. */
static inline void calls_enter(struct call *call)
{
    struct __ptrace_syscall_info info;

    assert_that(calls_resume(call));
    assert_that(ptrace(PTRACE_GET_SYSCALL_INFO, call->child, sizeof(info), &info) > 0);
    assert_int_equal(info.op, PTRACE_SYSCALL_INFO_ENTRY);
    call->number = (long)info.entry.nr;
    for (int i = 0; i < 6; i++)
        call->arguments[i] = info.entry.args[i];
}

#if defined(__x86_64__)
#define THIRD_ARGUMENT offsetof(struct user_regs_struct, rdx)
#define RESULT offsetof(struct user_regs_struct, rax)
#else
#define THIRD_ARGUMENT offsetof(struct user_regs_struct, regs[2])
#define RESULT offsetof(struct user_regs_struct, regs[0])
#endif

static inline void calls_set(const struct call *call, size_t where, long value)
{
    long registers[sizeof(struct user_regs_struct) / sizeof(long)];
    struct iovec all = {registers, sizeof(registers)};

    assert_ok((int)ptrace(PTRACE_GETREGSET, call->child, NT_PRSTATUS, &all));
    registers[where / sizeof(long)] = value;
    assert_ok((int)ptrace(PTRACE_SETREGSET, call->child, NT_PRSTATUS, &all));
}

/* The kernel skips the call, and the child sees this errno. */
static inline void calls_fail(const struct call *call, int error)
{
#if defined(__x86_64__)
    calls_set(call, offsetof(struct user_regs_struct, orig_rax), -1);
#else
    assert_ok((int)ptrace(PTRACE_SETREGSET, call->child, NT_ARM_SYSTEM_CALL,
                          &(struct iovec){&(int){-1}, sizeof(int)}));
#endif
    assert_that(calls_resume(call));
    calls_set(call, RESULT, -error);
}

/* The caller's code may count on the register, so it is put back. */
static inline void calls_shorten(const struct call *call, long size)
{
    calls_set(call, THIRD_ARGUMENT, size);
    assert_that(calls_resume(call));
    calls_set(call, THIRD_ARGUMENT, (long)call->arguments[2]);
}

static inline void calls_kill(const struct call *call)
{
    assert_ok(kill(call->child, SIGKILL));
    assert_int_equal(waitpid(call->child, NULL, 0), call->child);
}
