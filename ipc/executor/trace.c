/*
 * A run's timeline in the Chrome trace format: a track for each worker, and a slice for each node.
 * It has no displayTimeUnit, which some versions of Perfetto take for the unit of the numbers.
 */
#include "ipc/executor/executor.h"
#include "shm/base/json.h"

static double microseconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / 1000;
}

/* A node whose worker died has no end, and is shown as an instant. */
static json_t *slice(const struct plan *plan, uint32_t node, const struct span *span,
                     uint64_t run_id)
{
    bool finished = span->ended >= span->began;

    return json_pack("{ss ss ss sf sf si si s{ss sI si sb}}", "name", node_name(plan, node), "cat",
                     "node", "ph", "X", "ts", microseconds(span->began), "dur",
                     microseconds(finished ? span->ended - span->began : 0), "pid", span->pid,
                     "tid", span->member + 1, "args", "function", function_of(plan, node), "run",
                     (json_int_t)run_id, "attempt", span->attempt, "finished", finished);
}

static json_t *track(const struct span *span)
{
    return json_pack("{ss ss si si s{so}}", "name", "thread_name", "ph", "M", "pid", span->pid,
                     "tid", span->member + 1, "args", "name",
                     json_sprintf("worker %" PRIu64, span->worker));
}

char *trace_to_json(const struct plan *plan, const struct span *spans, uint64_t run_id)
{
    json_t *events = json_array();
    json_t *trace = json_pack("{so}", "traceEvents", events);
    int32_t named[SHOAL_MAX_WORKERS] = {0}; /* the pid of each member's latest track */
    bool failed = !trace;
    char *text;

    for (uint32_t node = 0; !failed && node < plan->count.nodes; node++) {
        const struct span *span = &spans[node];

        if (!span->began)
            continue;
        if (named[span->member] != span->pid)
            failed = json_array_append_new(events, track(span));
        named[span->member] = span->pid;
        failed |= json_array_append_new(events, slice(plan, node, span, run_id)) != 0;
    }
    text = failed ? NULL : dump_json(trace, JSON_COMPACT | JSON_REAL_PRECISION(16));
    json_decref(trace);
    return text;
}
