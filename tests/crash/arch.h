/* All that the harness knows about processors. `code` is the eight bytes at an instruction. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/user.h>

#if defined(__x86_64__)

#define TRAP_ASSEMBLY "int3"
#define TRAP_CODE UINT64_C(0xcc)
#define TRAP_SIZE 1
#define TRAP_OVERSHOOT 1 /* how far past a trap the program counter stands afterwards */
#define SYSCALL_ASSEMBLY "syscall"
#define SYSCALL_CODE UINT64_C(0x050f)
#define SYSCALL_SIZE 2
#define PROGRAM_COUNTER rip

static inline void arch_load_syscall(struct user_regs_struct *registers, long number,
                                     const uint64_t arguments[3])
{
    registers->orig_rax = -1; /* not a call to be restarted */
    registers->rax = number;
    registers->rdi = arguments[0];
    registers->rsi = arguments[1];
    registers->rdx = arguments[2];
}

static inline long arch_syscall_result(const struct user_regs_struct *registers)
{
    return (long)registers->rax;
}

/* From the entry of a system call that is being skipped, back to before its instruction. */
static inline void arch_undo_syscall(struct user_regs_struct *registers)
{
    registers->rax = registers->orig_rax;
    registers->orig_rax = -1;
    registers->rip -= SYSCALL_SIZE;
}

/* The size of an instruction that a single step leaves unfinished: a prefix, REX and an opcode. */
static inline unsigned arch_repeating_size(uint64_t code)
{
    return (code >> 8 & 0xf0) == 0x40 ? 3 : 2;
}

static inline bool arch_can_step(void)
{
    return true;
}

#elif defined(__aarch64__)

#define TRAP_ASSEMBLY "brk #0"
#define TRAP_CODE UINT64_C(0xd4200000)
#define TRAP_SIZE 4
#define TRAP_OVERSHOOT 0
#define SYSCALL_ASSEMBLY "svc #0"
#define SYSCALL_CODE UINT64_C(0xd4000001)
#define SYSCALL_SIZE 4
#define PROGRAM_COUNTER pc

static inline void arch_load_syscall(struct user_regs_struct *registers, long number,
                                     const uint64_t arguments[3])
{
    registers->regs[8] = number;
    for (int i = 0; i < 3; i++)
        registers->regs[i] = arguments[i];
}

static inline long arch_syscall_result(const struct user_regs_struct *registers)
{
    return (long)registers->regs[0];
}

static inline void arch_undo_syscall(struct user_regs_struct *registers)
{
    registers->pc -= SYSCALL_SIZE;
}

static inline unsigned arch_repeating_size(uint64_t code)
{
    (void)code;
    return 4;
}

/* Without these, atomics are loops on an exclusive monitor, which each step clears. */
static inline bool arch_can_step(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ATOMICS;
}

#endif

static inline uint64_t code_mask(unsigned size)
{
    return (UINT64_C(1) << 8 * size) - 1;
}

static inline bool code_is_trap(uint64_t code)
{
    return (code & code_mask(TRAP_SIZE)) == TRAP_CODE;
}

static inline bool code_is_syscall(uint64_t code)
{
    return (code & code_mask(SYSCALL_SIZE)) == SYSCALL_CODE;
}
