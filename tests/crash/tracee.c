#include "tests/crash/tracee.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/support.h"

#define SYSCALL_STOP (SIGTRAP | 0x80)

/* A forked child has this at the same address. */
extern const char lone_syscall[];
__asm__(".pushsection .text\n.balign 4\nlone_syscall: " SYSCALL_ASSEMBLY "\n.popsection");

static long request(const struct tracee *tracee, int what, uintptr_t address, uintptr_t data)
{
    long result;

    errno = 0;
    result = ptrace(what, tracee->thread, address, data);
    if (errno)
        fail_msg("ptrace request %d: %s\n", what, strerror(errno));
    return result;
}

static void move_registers(const struct tracee *tracee, int what,
                           struct user_regs_struct *registers)
{
    struct iovec vector = {registers, sizeof(*registers)};

    request(tracee, what, NT_PRSTATUS, (uintptr_t)&vector);
}

static struct user_regs_struct registers_of(const struct tracee *tracee)
{
    struct user_regs_struct registers = {0};

    move_registers(tracee, PTRACE_GETREGSET, &registers);
    return registers;
}

static void jump(struct tracee *tracee, uintptr_t address)
{
    struct user_regs_struct registers;

    if (tracee->pc == address)
        return;
    registers = registers_of(tracee);
    registers.PROGRAM_COUNTER = tracee->pc = address;
    move_registers(tracee, PTRACE_SETREGSET, &registers);
}

/* Returns the signal that it stopped with. */
static int await_stop(struct tracee *tracee)
{
    int status;

    assert_that(waitpid(tracee->thread, &status, __WALL) == tracee->thread);
    if (!WIFSTOPPED(status))
        fail_msg("the traced process ended by itself, with wait status %#x\n", status);
    tracee->pc = registers_of(tracee).PROGRAM_COUNTER;
    return WSTOPSIG(status);
}

static void expect_trap(int signal)
{
    if (signal != SIGTRAP)
        fail_msg("the traced process got a signal: %s\n", strsignal(signal));
}

/* Returns the address of the trap. */
static uintptr_t await_trap(struct tracee *tracee)
{
    expect_trap(await_stop(tracee));
    return tracee->pc - TRAP_OVERSHOOT;
}

static void pass_halt(struct tracee *tracee, uintptr_t trap)
{
    jump(tracee, trap + TRAP_SIZE);
    tracee->halts++;
}

bool tracing_works(void)
{
    pid_t child = fork();
    int status = 0;
    bool works;

    if (!child) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0)
            (void)raise(SIGSTOP);
        _exit(0);
    }
    assert_that(child > 0 && waitpid(child, &status, 0) == child);
    if (!WIFSTOPPED(status))
        return false;
    works = ptrace(PTRACE_SINGLESTEP, child, 0, 0) == 0;
    if (works && (waitpid(child, &status, 0) != child || !WIFSTOPPED(status)))
        return false;
    child_kill(child);
    return works && arch_can_step();
}

void tracee_submit(void)
{
    assert_that(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
}

struct tracee tracee_adopt(pid_t process, pid_t thread)
{
    struct tracee tracee = {.process = process, .thread = thread};

    pass_halt(&tracee, await_trap(&tracee));
    request(&tracee, PTRACE_SETOPTIONS, 0, PTRACE_O_TRACESYSGOOD);
    return tracee;
}

uint64_t tracee_code(const struct tracee *tracee)
{
    return request(tracee, PTRACE_PEEKTEXT, tracee->pc, 0);
}

uintptr_t tracee_step(struct tracee *tracee)
{
    siginfo_t cause = {0};
    int signal;

    request(tracee, PTRACE_SINGLESTEP, 0, 0);
    signal = await_stop(tracee);
    if (signal == SIGSEGV) {
        request(tracee, PTRACE_GETSIGINFO, 0, (uintptr_t)&cause);
        if (cause.si_code == SEGV_ACCERR)
            return (uintptr_t)cause.si_addr;
    }
    expect_trap(signal);
    return 0;
}

bool tracee_run_to(struct tracee *tracee, uintptr_t address)
{
    uint64_t code = request(tracee, PTRACE_PEEKTEXT, address, 0);
    uintptr_t trap;

    request(tracee, PTRACE_POKETEXT, address, (code & ~code_mask(TRAP_SIZE)) | TRAP_CODE);
    request(tracee, PTRACE_CONT, 0, 0);
    trap = await_trap(tracee);
    request(tracee, PTRACE_POKETEXT, address, code);
    if (trap == address)
        jump(tracee, address);
    else
        pass_halt(tracee, trap);
    return trap == address;
}

void tracee_run_to_halt(struct tracee *tracee, int halt)
{
    while (tracee->halts < halt) {
        request(tracee, PTRACE_CONT, 0, 0);
        pass_halt(tracee, await_trap(tracee));
    }
}

void tracee_run_to_event(struct tracee *tracee)
{
    struct user_regs_struct registers;
    int signal;

    request(tracee, PTRACE_SYSEMU, 0, 0);
    signal = await_stop(tracee);
    if (signal == SYSCALL_STOP) {
        registers = registers_of(tracee);
        arch_undo_syscall(&registers);
        move_registers(tracee, PTRACE_SETREGSET, &registers);
        assert_that(tracee_run_to(tracee, registers.PROGRAM_COUNTER));
    } else if (signal != SIGSEGV) {
        expect_trap(signal);
        jump(tracee, tracee->pc - TRAP_OVERSHOOT);
    }
}

void tracee_protect(struct tracee *tracee, uintptr_t start, uintptr_t end, int protection)
{
    struct user_regs_struct saved = registers_of(tracee), call = saved;

    arch_load_syscall(&call, SYS_mprotect, (uint64_t[]){start, end - start, protection});
    call.PROGRAM_COUNTER = (uintptr_t)lone_syscall;
    move_registers(tracee, PTRACE_SETREGSET, &call);
    assert_that(tracee_step(tracee) == 0);
    call = registers_of(tracee);
    assert_that(arch_syscall_result(&call) == 0);
    move_registers(tracee, PTRACE_SETREGSET, &saved);
    tracee->pc = saved.PROGRAM_COUNTER;
}

void tracee_kill(struct tracee *tracee, struct tracee *sibling)
{
    if (!tracee->process)
        return;
    if (sibling) {
        /* A process cannot be reaped before its traced threads are. */
        assert_that(kill(tracee->process, SIGKILL) == 0);
        assert_that(waitpid(sibling->thread, NULL, __WALL) == sibling->thread);
        sibling->process = 0;
    }
    child_kill(tracee->process);
    tracee->process = 0;
}
