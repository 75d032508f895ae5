/* The side of a contender's processes, and what passes between them and the runner. */
#pragma once

#include <sys/mman.h>

#include "bench/bench.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE (2 * MiB)

#define MAX_PROCESSES 16
#define MESSAGE_BYTES 400

/* In the scratch folder. Over the socket the runner sends iteration counts and gets replies. */
#define SOCKET_FILE "socket"
#define SHARED_FILE "shared"

/* The first argument of a worker that another program starts. */
#define WORKER_FLAG "--as-worker"

struct reply {
    uint64_t began, ended, balance;
    uint64_t denied;  /* nanoseconds for which it was ready to run and had no core */
    double probes[2]; /* the cores' round trip in ns, before and after; only from rank 0 */
    double tail[TAIL_QUANTILES];
    char error[MESSAGE_BYTES];
};

/* The first two CPUs that this process may use and that are not threads of one core. */
bool choose_cpus(int cpus[2]);

/* Runs in the scratch folder, starts a contender's processes, and reports the first that ends. */
noreturn void launcher_main(const struct match *match, const struct contender *contender,
                            int runner);

/* `arguments` are those that launch_workers_through() put after WORKER_FLAG. */
noreturn void worker_main(char **arguments);

/* Addresses, with no memory behind them, that start where a huge page can. */
void *room_for_huge_pages(size_t bytes);
