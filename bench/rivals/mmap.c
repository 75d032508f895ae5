/*
 * Fresh shared memory for each block, as a program without an arena would get it. It is made huge
 * as Shoal's is, which is faster than faulting in small pages.
 */
#include <sys/mman.h>

#include "bench/runner/worker.h"
#include "bench/state.h"
#include "bench/work.h"
#include "shm/base/clock.h"

static char *block;

static void map_block(size_t bytes, int protection, int flags)
{
    void *mapped = mmap(block, bytes, protection, flags | MAP_ANONYMOUS | MAP_FIXED, -1, 0);

    must(mapped == MAP_FAILED ? -1 : 0, "mmap");
}

static void setup(struct worker *worker)
{
    block = room_for_huge_pages(worker->match->bytes);
}

static void run(struct worker *worker, uint64_t times)
{
    size_t bytes = worker->match->bytes;

    while (worker->rank == 0 && times--) {
        map_block(bytes, PROT_READ | PROT_WRITE, MAP_SHARED);
        /* The kernel collapses only where there is a page already. */
        for (size_t offset = 0; offset < bytes; offset += HUGE_PAGE)
            block[offset] = 0;
        if (madvise(block, bytes, MADV_COLLAPSE))
            madvise(block, bytes, MADV_POPULATE_WRITE);
        block_write(block, bytes, times);
        map_block(bytes, PROT_NONE, MAP_PRIVATE); /* frees the memory and keeps the address */
    }
    /* Rank 1 sleeps in here: collapsing waits for a kernel thread on its core. */
    round_took(worker, worker->rank == 0 ? clock_now() - worker->began : 0);
}

const struct contender mmap_arena = {.setup = setup, .run = run};
