/* What a reader of the results needs to know of the machine. */
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/bench/bench.h"
#include "cli/common.h"
#include "cli/launch/placement.h"

/* Not every architecture gives one. */
static void read_processor_name(struct host *host)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    char line[256];

    if (!file)
        return;
    while (fgets(line, sizeof(line), file))
        if (sscanf(line, "model name : %127[ -~]", host->processor) == 1)
            break;
    fclose(file);
}

void host_describe(const struct plan *plan, struct host *host)
{
    static struct topology topology;
    struct utsname names;

    uname(&names);
    snprintf(host->system, sizeof(host->system), "%s %s", names.sysname, names.release);
    snprintf(host->processor, sizeof(host->processor), "%s", names.machine);
    read_processor_name(host);
    snprintf(host->date, sizeof(host->date), "%s", date_text().text);
    getloadavg(&host->load, 1);
    host->cpus = (int)sysconf(_SC_NPROCESSORS_ONLN);
    host->nodes = shoal_numa_node_count();
    topology_read(&topology);
    for (const struct cpu *cpu = topology.cpus; cpu < topology.cpus + topology.count; cpu++)
        for (int rank = 0; rank < 2; rank++)
            if (cpu->number == plan->pair[rank])
                host->pair_nodes[rank] = cpu->node;
}
