#include "bench/runner/gbench.h"

#include <benchmark/benchmark.h>

#include <map>
#include <string>
#include <vector>

namespace
{

std::map<std::string, gbench> &registered()
{
    static std::map<std::string, gbench> benchmarks;
    return benchmarks;
}

/* The work happens in other processes, so it is handed over as one batch and timed there. */
void run_batch(benchmark::State &state, const gbench &entry)
{
    while (state.KeepRunningBatch(state.max_iterations))
        state.SetIterationTime(entry.run(entry.context, state.max_iterations));
}

struct Reporter : benchmark::BenchmarkReporter {
    bool ReportContext(const Context & /* context */) override
    {
        return true;
    }

    void ReportRuns(const std::vector<Run> &runs) override
    {
        if (runs.empty() || runs.front().run_type != Run::RT_Iteration)
            return;
        const gbench &entry = registered().at(runs.front().run_name.function_name);
        entry.finish(entry.context, static_cast<int>(runs.size()));
    }
};

} // namespace

void gbench_register(const gbench *benchmark)
{
    const gbench &entry = registered()[benchmark->name] = *benchmark;
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what it registers
    auto *family = benchmark::RegisterBenchmark(entry.name, run_batch, entry);

    family->UseManualTime()->Repetitions(entry.repetitions)->ReportAggregatesOnly(false);
    if (entry.min_seconds > 0)
        family->MinTime(entry.min_seconds);
    else
        family->Iterations(1);
}

void gbench_run(const char *filter)
{
    Reporter reporter;

    benchmark::RunSpecifiedBenchmarks(&reporter, filter);
}
