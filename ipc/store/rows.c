#include "ipc/store/rows.h"

const struct row_kernels *row_kernels = &rows_portable;

const struct row_kernels *row_kernels_for(enum isa isa)
{
    /* On arm64 the portable kernels are NEON's. */
    static const struct row_kernels *const wider[ISA_COUNT] = {
#if defined(__x86_64__)
        [ISA_AVX2] = &rows_avx2,
        [ISA_AVX512] = &rows_avx512,
#endif
        [ISA_SCALAR] = NULL,
    };

    return wider[isa] ? wider[isa] : &rows_portable;
}

__attribute__((constructor)) static void choose_kernels(void)
{
    row_kernels = row_kernels_for(cpu_best_isa());
}
