/* The results for a terminal. */
#include <inttypes.h>
#include <math.h>

#include "cli/bench/link.h"
#include "cli/bench/text.h"

static void print_host(const struct host *host)
{
    printf("%s, %d CPUs, %s, load average %.2f\n", host->processor, host->cpus, host->system,
           host->load);
}

static void print_heading(shoal_wait_mode wait)
{
    printf("\n%s\n%8s %-10s", wait_text(wait), "SIZE", "TRANSPORT");
    for (size_t i = 0; i < PERCENTILES; i++)
        printf(" %8s", percentiles[i].name);
    printf(" %8s %8s %9s %9s\n", "MAX", "TRIPS", "STREAM", "BYTES");
}

static void print_row(size_t size, const char *name, const struct result *result)
{
    printf("%8s %-10s", size_text(size).chars, name);
    for (size_t i = 0; i < PERCENTILES; i++)
        printf(" %8s", time_text(result->percentiles[i]).chars);
    printf(" %8s %8" PRIu64 " %9s %9s%s\n", time_text(result->max).chars, result->samples,
           rate_text(result->messages_per_second).chars,
           bandwidth_text(result->bytes_per_second).chars,
           fell_behind(result) ? "  fell behind" : "");
}

void table_print_latest(const struct plan *plan, const struct results *results)
{
    size_t index = results->group_count - 1;
    const struct group *group = &results->groups[index];

    if (index == 0) {
        print_host(&results->host);
        printf("%s; payloads %s\n", cpus_text(plan, &results->host).chars, payload_text(plan));
        printf("Round trips %s; each includes %.0f ns for reading the clock\n",
               pace_text(plan).chars, results->host.clock_cost);
    }
    if (index % plan->size_count == 0)
        print_heading(group->wait);
    else
        putchar('\n');
    for (int id = 0; id < TRANSPORTS; id++)
        if (group->results[id].samples)
            print_row(group->size, transports[id].name, &group->results[id]);
    fflush(stdout);
}

void table_print_end(const struct plan *plan, const struct results *results)
{
    struct text warning = disturbance_text(&results->host);
    const double *time = results->matrix;

    if (*warning.chars)
        printf("\n%s\n", warning.chars);
    if (!plan->cpu_count)
        return;
    if (!results->group_count)
        print_host(&results->host);
    printf("\nCore to core: the median round trip of a cache line, in ns\n%4s", "CPU");
    for (size_t to = 0; to < plan->cpu_count; to++)
        printf(" %5d", plan->cpus[to]);
    for (size_t from = 0; from < plan->cpu_count; from++) {
        printf("\n%4d", plan->cpus[from]);
        for (size_t to = 0; to < plan->cpu_count; to++, time++) {
            if (isnan(*time))
                printf(" %5s", "-");
            else
                printf(" %5.0f", *time);
        }
    }
    putchar('\n');
}
