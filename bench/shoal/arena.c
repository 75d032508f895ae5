/* One process allocates a tensor and releases it, over and over. */
#include "bench/shoal/common.h"

static shoal_domain *domain;

static void setup(struct worker *worker)
{
    (void)worker;
    domain = open_domain();
}

static void run(struct worker *worker, uint64_t times)
{
    int64_t bytes = (int64_t)worker->match->bytes;
    bool written = worker->match->variant == WRITTEN;
    shoal_tensor tensor;

    while (worker->rank == 0 && times--) {
        check(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &bytes, NULL, &tensor));
        if (written)
            block_write(first_word(tensor), (size_t)bytes, times);
        check(shoal_tensor_release(tensor));
    }
}

const struct contender arena = {.setup = setup, .run = run};
