/* The graphs that Shoal and its rival both run. An iteration is one run. */
#pragma once

#include <stdint.h>
#include <time.h>

#define CHAIN_NODES 1000
#define WIDE_NODES 256 /* between a node that starts them and one that joins them */
#define WIDE_NODE_NANOSECONDS 20000

static inline void wide_node_work(void)
{
    struct timespec began, now;

    clock_gettime(CLOCK_MONOTONIC, &began);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - began.tv_sec) * 1000000000 + now.tv_nsec - began.tv_nsec <
           WIDE_NODE_NANOSECONDS);
}
