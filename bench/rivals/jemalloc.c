/*
 * The distribution's jemalloc, with its thread cache. It can be neither opened late nor linked
 * without becoming every contender's malloc, so it is preloaded into these workers alone.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/work.h"

static void launch(const struct match *match)
{
    char rank_setting[32];
    const char *env[] = {"env", "LD_PRELOAD=" JEMALLOC, rank_setting, NULL};

    for (int rank = 0; rank < match_processes(match); rank++) {
        snprintf(rank_setting, sizeof(rank_setting), "RANK=%d", rank);
        launch_workers_through(match, env, "RANK");
    }
}

static void setup(struct worker *worker)
{
    int (*mallctl)(const char *, void *, size_t *, void *, size_t) = dlsym(RTLD_DEFAULT, "mallctl");
    bool cached = false;
    size_t size = sizeof(cached);

    (void)worker;
    if (!mallctl || mallctl("thread.tcache.enabled", &cached, &size, NULL, 0) || !cached)
        bench_fail("malloc is not jemalloc's, or has no thread cache");
}

static void run(struct worker *worker, uint64_t times)
{
    size_t bytes = worker->match->bytes;

    while (worker->rank == 0 && times--) {
        void *block = malloc(bytes);

        if (unlikely(!block))
            bench_fail("malloc gave nothing");
        __asm__ volatile("" : : "r"(block)); /* or the compiler drops the pair of calls */
        free(block);
    }
}

const struct contender jemalloc_arena = {.launch = launch, .setup = setup, .run = run};
