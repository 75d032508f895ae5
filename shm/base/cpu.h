/* What this processor can do, for code that is chosen at run time. */
#pragma once

#include "shm/base/compiler.h"

/* Within an architecture, later ones are faster. */
enum isa {
    ISA_SCALAR,
    ISA_AVX2,
    ISA_AVX512,
    ISA_NEON,
    ISA_COUNT,
};

/* For functions that may be called only where cpu_has() says so. */
#define TARGET_AVX2 __attribute__((target("avx2,f16c")))
#define TARGET_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))

bool cpu_has(enum isa isa);
enum isa cpu_best_isa(void);

/*
 * A host program may flush subnormals to zero or round another way, thread by thread. Arithmetic
 * between float_mode_enter() and float_mode_leave() follows IEEE 754's defaults all the same.
 */
#if defined(__x86_64__)
#define FLOAT_MODE_DEFAULT 0x1f80U
#define FLOAT_MODE_FLAGS 0x3fU /* record exceptions, and change no result */
#define float_mode_get() __builtin_ia32_stmxcsr()
#define float_mode_set(mode) __builtin_ia32_ldmxcsr(mode)
#elif defined(__aarch64__)
#define FLOAT_MODE_DEFAULT 0U
#define FLOAT_MODE_FLAGS 0U

HOT_INLINE uint32_t float_mode_get(void)
{
    uint64_t mode;

    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return (uint32_t)mode;
}

HOT_INLINE void float_mode_set(uint32_t mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode) : "memory");
}
#else
#error "Shoal runs on x86-64 and arm64"
#endif

HOT_INLINE uint32_t float_mode_enter(void)
{
    uint32_t mode = float_mode_get();

    if (unlikely((mode & ~FLOAT_MODE_FLAGS) != FLOAT_MODE_DEFAULT))
        float_mode_set(FLOAT_MODE_DEFAULT);
    return mode;
}

HOT_INLINE void float_mode_leave(uint32_t mode)
{
    if (unlikely((mode & ~FLOAT_MODE_FLAGS) != FLOAT_MODE_DEFAULT))
        float_mode_set(mode);
}
