/*
 * shoal bench. options.c makes a plan; measure.c carries it out in the two processes of pair.c,
 * over the transports of link.h; table.c, json.c and report.c show the results.
 */
#pragma once

#include <sched.h>
#include <shoal/numa.h>
#include <stdio.h>

#define MAX_SIZES 16
#define MAX_WAITS 3
#define MAX_MESSAGE (UINT64_C(1) << 30)

enum transport_id {
    RING,
    TENSOR,
    RENDEZVOUS,
    MAILBOX,
    PIPE,
    SOCKET,
    TRANSPORTS,
};

struct plan {
    bool transports[TRANSPORTS];
    size_t sizes[MAX_SIZES], size_count; /* ascending */
    shoal_wait_mode waits[MAX_WAITS];
    size_t wait_count;
    bool touch;
    double rate; /* round trips a second; 0 for back to back */
    double seconds;
    int pair[2];           /* the CPUs of the sender and the echo */
    int cpus[CPU_SETSIZE]; /* those of the matrix, if there is to be one */
    size_t cpu_count;
    shoal_placement placement;
    bool json, quiet;
    const char *report;
};

extern const char *const wait_names[MAX_WAITS];

void plan_parse(int argc, char **argv, struct plan *plan);

/* Those that the tables show, as arguments of samples_tail(). */
#define PERCENTILES 5
extern const struct percentile {
    const char *name;
    double one_in;
} percentiles[PERCENTILES];

/* Point i of a curve is the time that one in 10^(i / CURVE_STEPS) trips exceeds. */
#define CURVE_STEPS 10
#define CURVE_POINTS (6 * CURVE_STEPS + 1)

/* Times are nanoseconds. A figure that could not be measured is NAN. */
struct result {
    uint64_t samples; /* 0 if this transport had no part */
    uint64_t unsent;
    double percentiles[PERCENTILES], mean, max, curve[CURVE_POINTS];
    double messages_per_second, bytes_per_second;
};

/* The transports at one size and one way of waiting, which are measured in turns. */
struct group {
    shoal_wait_mode wait;
    size_t size;
    double off_cpu[2]; /* the share of the time for which each process did not run */
    struct result results[TRANSPORTS];
};

struct host {
    char processor[128], system[200], date[32];
    int cpus, nodes;
    int pair_nodes[2];
    double load;       /* the load average before the run */
    double lost_share; /* the most of its CPU that a spinning process lost to others; or NAN */
    double clock_cost; /* of one reading, which each sample includes */
};

struct results {
    struct host host;
    struct group groups[MAX_WAITS * MAX_SIZES]; /* by wait, and then by size */
    size_t group_count;
    double matrix[]; /* cpu_count rows of median round trips; NAN on the diagonal */
};

void host_describe(const struct plan *plan, struct host *host);

/* Whether the transport has a part in such a group. */
bool plan_includes(const struct plan *plan, enum transport_id id, shoal_wait_mode wait,
                   size_t size);

/* Exits with a message if it fails. Calls `finished` as each group ends. */
const struct results *measure(const struct plan *plan,
                              void (*finished)(const struct plan *, const struct results *));

void table_print_latest(const struct plan *plan, const struct results *results);
void table_print_end(const struct plan *plan, const struct results *results);
void json_print(const struct plan *plan, const struct results *results);
void report_print(FILE *out, const struct plan *plan, const struct results *results);
