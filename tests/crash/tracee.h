/* One thread of a child process, under ptrace. Between these calls it stands still. */
#pragma once

#include <sys/types.h>

#include "tests/crash/arch.h"

struct tracee {
    pid_t process; /* 0 once it is dead */
    pid_t thread;
    uintptr_t pc;
    int halts; /* that it has passed */
};

/* False where the system refuses ptrace, or cannot single-step. */
bool tracing_works(void);

/* For the thread itself: submits to the parent, and then waits for it at each TRACEE_HALT(). */
void tracee_submit(void);
#define TRACEE_HALT() __asm__ volatile(TRAP_ASSEMBLY ::: "memory")

/* Waits for the first halt. */
struct tracee tracee_adopt(pid_t process, pid_t thread);

uint64_t tracee_code(const struct tracee *tracee);

/* Runs one instruction. If that is denied access to memory, returns the address instead of 0. */
uintptr_t tracee_step(struct tracee *tracee);

/* Runs to the next time that it is at `address`. False if it came to a halt first. */
bool tracee_run_to(struct tracee *tracee, uintptr_t address);
void tracee_run_to_halt(struct tracee *tracee, int halt);

/* Runs until the next instruction is a halt, a system call, or one that is denied access. */
void tracee_run_to_event(struct tracee *tracee);

/* Has it call mprotect(), and leaves it where it was. */
void tracee_protect(struct tracee *tracee, uintptr_t start, uintptr_t end, int protection);

/* Kills the process and reaps it. `sibling` is its second traced thread, or NULL. */
void tracee_kill(struct tracee *tracee, struct tracee *sibling);
