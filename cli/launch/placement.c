#include "cli/launch/placement.h"

#include <shoal/numa.h>
#include <stdio.h>
#include <stdlib.h>

/* A core is known by the lowest of its CPUs. */
static int core_of(int cpu)
{
    char path[96], list[32];
    FILE *file;

    snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
             cpu);
    file = fopen(path, "re");
    if (!file)
        return cpu;
    if (fgets(list, sizeof(list), file))
        cpu = (int)strtol(list, NULL, 10);
    fclose(file);
    return cpu;
}

void topology_read(struct topology *topology)
{
    int numbers[CPU_SETSIZE];
    size_t count;

    topology->count = 0;
    for (int node = 0; node < shoal_numa_node_count(); node++) {
        if (shoal_numa_cpus(node, CPU_SETSIZE, numbers, &count))
            continue;
        for (size_t i = 0; i < count && topology->count < CPU_SETSIZE; i++)
            topology->cpus[topology->count++] = (struct cpu){node, core_of(numbers[i]), numbers[i]};
    }
}

static int by_nearness(const void *left, const void *right)
{
    const struct cpu *a = left, *b = right;

    if (a->node != b->node)
        return a->node - b->node;
    return a->core != b->core ? a->core - b->core : a->number - b->number;
}

void topology_sort(struct topology *topology)
{
    qsort(topology->cpus, topology->count, sizeof(struct cpu), by_nearness);
}

static size_t cpus_on(const struct topology *topology, int node)
{
    size_t count = 0;

    for (size_t i = 0; i < topology->count; i++)
        count += topology->cpus[i].node == node;
    return count;
}

void topology_choose_nodes(const struct topology *topology, const struct gpus *gpus, int ranks,
                           int *nodes)
{
    for (int rank = 0; rank < ranks; rank++) {
        nodes[rank] = gpus->count ? gpus->gpus[rank % gpus->count].node : -1;
        if (!cpus_on(topology, nodes[rank]))
            nodes[rank] = topology->cpus[rank * topology->count / ranks].node;
    }
}

void topology_place(const struct topology *topology, const int *nodes, int rank, int ranks,
                    cpu_set_t *cpus)
{
    int node = nodes[rank];
    size_t first = 0, count = cpus_on(topology, node), place = 0, sharers = 1, begin, end;

    for (size_t i = 0; i < topology->count; i++)
        first += topology->cpus[i].node < node;
    for (int other = 0; other < ranks; other++) {
        if (other != rank && nodes[other] == node) {
            place += other < rank;
            sharers++;
        }
    }
    begin = first + place * count / sharers;
    end = first + (place + 1) * count / sharers;
    CPU_ZERO(cpus);
    do
        CPU_SET(topology->cpus[begin].number, cpus);
    while (++begin < end);
}
