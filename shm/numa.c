/*
 * libnuma gives the topology. Its wrappers for placement print and carry on when the kernel
 * refuses, so the system calls are made directly.
 */
#include "shm/numa.h"

#include <errno.h>
#include <numa.h>
#include <numaif.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "shm/base/error.h"

#define MAX_CPUS 8192
#define FORBIDDEN (-1)

static struct {
    int node_count;
    uint64_t present;                 /* nodes that exist */
    unsigned long usable;             /* nodes with memory that the process may use */
    uint8_t nearest[SHOAL_MAX_NODES]; /* usable node for each */
    int cpu_count;
    int16_t node_of_cpu[MAX_CPUS]; /* or FORBIDDEN */
} topology;

int numa_sole_node;

static bool has(uint64_t nodes, int node)
{
    return node >= 0 && node < SHOAL_MAX_NODES && (nodes >> node & 1);
}

static int nearest_usable(int node)
{
    int best = __builtin_ctzl(topology.usable);

    if (has(topology.usable, node))
        return node;
    for (int other = best + 1; other < topology.node_count; other++)
        if (has(topology.usable, other) && numa_distance(node, other) < numa_distance(node, best))
            best = other;
    return best;
}

static void read_nodes(void)
{
    for (int node = 0; node < SHOAL_MAX_NODES && node <= numa_max_node(); node++) {
        if (!numa_bitmask_isbitset(numa_nodes_ptr, node))
            continue;
        topology.node_count = node + 1;
        topology.present |= UINT64_C(1) << node;
        if (numa_bitmask_isbitset(numa_all_nodes_ptr, node) && numa_node_size64(node, NULL) > 0)
            topology.usable |= 1UL << node;
    }
}

static void read_topology(void)
{
    /* Without this folder libnuma would print warnings. */
    if (!access("/sys/devices/system/node", R_OK))
        read_nodes();
    if (!topology.usable) {
        topology.node_count = 1;
        topology.present = topology.usable = 1;
    }
    numa_sole_node = is_power_of_two(topology.usable) ? __builtin_ctzl(topology.usable) : -1;
    for (int node = 0; node < SHOAL_MAX_NODES; node++)
        topology.nearest[node] = (uint8_t)nearest_usable(node);

    for (int cpu = 0; cpu < MAX_CPUS && cpu < (int)numa_all_cpus_ptr->size; cpu++) {
        topology.node_of_cpu[cpu] = FORBIDDEN;
        if (!numa_bitmask_isbitset(numa_all_cpus_ptr, cpu))
            continue;
        topology.node_of_cpu[cpu] = (int16_t)(topology.node_count > 1 ? numa_node_of_cpu(cpu) : 0);
        topology.cpu_count = cpu + 1;
    }
}

void numa_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_topology);
}

int shoal_numa_node_count(void)
{
    numa_init();
    return topology.node_count;
}

int shoal_numa_current_node(void)
{
    unsigned cpu, node;

    return getcpu(&cpu, &node) || node >= SHOAL_MAX_NODES ? 0 : (int)node;
}

static int numa_local_place(void)
{
    return numa_sole_node >= 0 ? numa_sole_node : topology.nearest[shoal_numa_current_node()];
}

static int check_node(int node)
{
    if (!has(topology.present, node))
        return fail(SHOAL_ERR_INVALID, "there is no NUMA node %d; the highest here is %d", node,
                    topology.node_count - 1);
    return 0;
}

int numa_resolve(shoal_placement placement)
{
    switch (placement.policy) {
    case SHOAL_PLACE_LOCAL:
        return numa_local_place();
    case SHOAL_PLACE_NODE:
        return check_node(placement.node) ? SHOAL_ERR_INVALID : topology.nearest[placement.node];
    case SHOAL_PLACE_INTERLEAVED:
        return numa_sole_node >= 0 ? numa_sole_node : PLACE_INTERLEAVED;
    }
    return fail(SHOAL_ERR_INVALID, "%d is not a shoal_placement_policy", (int)placement.policy);
}

bool numa_apply(void *address, size_t size, int place)
{
    bool interleave = place == PLACE_INTERLEAVED;
    unsigned long nodes = interleave ? topology.usable : 1UL << place;

    /* Preferred and not bound: a full node would otherwise get the job killed. */
    return !mbind(address, size, interleave ? MPOL_INTERLEAVE : MPOL_PREFERRED, &nodes,
                  SHOAL_MAX_NODES + 1, 0);
}

int shoal_numa_node_of(const void *address, int *node)
{
    if (!node)
        return fail_null("node");
    if (get_mempolicy(node, NULL, 0, (void *)address, MPOL_F_NODE | MPOL_F_ADDR))
        return fail_errno(errno, "cannot ask which NUMA node holds %p", address);
    return 0;
}

static bool cpu_is_on(int cpu, int node)
{
    return topology.node_of_cpu[cpu] >= 0 && (node < 0 || topology.node_of_cpu[cpu] == node);
}

int shoal_numa_cpus(int node, size_t room, int *cpus, size_t *count)
{
    size_t found = 0;

    numa_init();
    if (!count || (room && !cpus))
        return fail_null("an output");
    if (node != -1 && check_node(node))
        return SHOAL_ERR_INVALID;
    for (int cpu = 0; cpu < topology.cpu_count; cpu++)
        if (cpu_is_on(cpu, node) && found++ < room)
            cpus[found - 1] = cpu;
    *count = found;
    return 0;
}

/* To the allowed CPUs in [first, end) that are on `node`. Returns how many, or a status. */
static int pin(int first, int end, int node)
{
    cpu_set_t set[MAX_CPUS / CPU_SETSIZE] = {0};
    int count = 0;

    for (int cpu = first; cpu < end; cpu++) {
        if (cpu_is_on(cpu, node)) {
            CPU_SET_S(cpu, sizeof(set), set);
            count++;
        }
    }
    if (count && sched_setaffinity(0, sizeof(set), set))
        return fail_errno(errno, "cannot pin the thread");
    return count;
}

int shoal_numa_pin_node(int node)
{
    int rc;

    numa_init();
    if ((rc = check_node(node)) || (rc = pin(0, topology.cpu_count, node)) < 0)
        return rc;
    return rc ? 0
              : fail(SHOAL_ERR_INVALID, "NUMA node %d has no CPU that the process may use", node);
}

int shoal_numa_pin_cpu(int cpu)
{
    int rc = 0;

    numa_init();
    if (cpu >= 0 && cpu < topology.cpu_count && (rc = pin(cpu, cpu + 1, -1)) < 0)
        return rc;
    return rc ? 0
              : fail(SHOAL_ERR_INVALID,
                     "CPU %d is not one that the process may use; shoal_numa_cpus() lists them",
                     cpu);
}
