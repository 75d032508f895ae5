/* The results for a program. docs/command.md has the fields. */
#include "cli/json.h"
#include "cli/bench/link.h"
#include "cli/common.h"

/* Jansson has no real for NAN. */
static json_t *figure(double value)
{
    json_t *real = json_real(value);

    return real ? real : json_null();
}

static json_t *result_json(const struct group *group, enum transport_id id)
{
    const struct result *result = &group->results[id];
    json_t *times = json_object();

    for (size_t i = 0; i < PERCENTILES; i++)
        put(times, percentiles[i].name, figure(result->percentiles[i]));
    put(times, "max", figure(result->max));
    put(times, "mean", figure(result->mean));
    return json_pack("{ss ss sI sI sI so so so}", "transport", transports[id].name, "wait",
                     wait_names[group->wait], "bytes", (json_int_t)group->size, "trips",
                     (json_int_t)result->samples, "unsent", (json_int_t)result->unsent,
                     "round_trip_ns", times, "messages_per_second",
                     figure(result->messages_per_second), "bytes_per_second",
                     figure(result->bytes_per_second));
}

static json_t *matrix_json(const struct plan *plan, const double *time)
{
    json_t *cpus = json_array(), *rows = json_array();

    for (size_t from = 0; from < plan->cpu_count; from++) {
        json_t *row = json_array();

        for (size_t to = 0; to < plan->cpu_count; to++)
            push(row, figure(*time++));
        push(rows, row);
        push(cpus, json_integer(plan->cpus[from]));
    }
    return json_pack("{so so}", "cpus", cpus, "round_trip_ns", rows);
}

static json_t *host_json(const struct host *host)
{
    return json_pack("{ss ss si si sf so sf}", "processor", host->processor, "system", host->system,
                     "cpus", host->cpus, "nodes", host->nodes, "load", host->load, "lost_share",
                     figure(host->lost_share), "clock_ns", host->clock_cost);
}

static json_t *settings_json(const struct plan *plan, const struct host *host)
{
    bool placed = plan->placement.policy == SHOAL_PLACE_NODE;

    return json_pack("{s[ii] s[ii] so? sb so? sf}", "cpus", plan->pair[0], plan->pair[1], "nodes",
                     host->pair_nodes[0], host->pair_nodes[1], "memory_node",
                     placed ? json_integer(plan->placement.node) : NULL, "touch", plan->touch,
                     "rate", plan->rate > 0 ? json_real(plan->rate) : NULL, "seconds",
                     plan->seconds);
}

void json_print(const struct plan *plan, const struct results *results)
{
    json_t *rows = json_array(), *all;

    for (size_t i = 0; i < results->group_count; i++)
        for (int id = 0; id < TRANSPORTS; id++)
            if (results->groups[i].results[id].samples)
                push(rows, result_json(&results->groups[i], id));
    all = allocated(json_pack("{ss ss so so so so?}", "version", shoal_version(), "time",
                              results->host.date, "host", host_json(&results->host), "settings",
                              settings_json(plan, &results->host), "results", rows, "matrix",
                              plan->cpu_count ? matrix_json(plan, results->matrix) : NULL));
    print_json(all);
    json_decref(all);
}
