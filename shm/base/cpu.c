#include "shm/base/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* Older compilers' __builtin_cpu_supports() does not know it. */
static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;

    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

bool cpu_has(enum isa isa)
{
    __builtin_cpu_init();
    if (isa == ISA_AVX2)
        return __builtin_cpu_supports("avx2") && has_f16c();
    if (isa == ISA_AVX512)
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return isa == ISA_SCALAR;
}
#else
bool cpu_has(enum isa isa)
{
    return isa == ISA_SCALAR || isa == ISA_NEON;
}
#endif

enum isa cpu_best_isa(void)
{
    enum isa isa = ISA_COUNT - 1;

    while (!cpu_has(isa))
        isa--;
    return isa;
}
