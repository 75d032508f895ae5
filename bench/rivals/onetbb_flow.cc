#include "bench/rivals/onetbb_flow.h"

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>
#include <sched.h>

#include "bench/dag.h"

namespace
{

namespace flow = tbb::flow;
using flow::continue_msg;

/* They last as long as the process. */
tbb::task_arena *arena;
flow::graph *graph;
flow::receiver<continue_msg> *entry;

struct alignas(128) counter {
    uint64_t calls;
} counters[2];

class pinner : public tbb::task_scheduler_observer
{
  public:
    explicit pinner(int cpu) : tbb::task_scheduler_observer(*arena), cpu_(cpu)
    {
        observe(true);
    }

    void on_scheduler_entry(bool is_worker) override
    {
        cpu_set_t only;

        CPU_ZERO(&only);
        CPU_SET(cpu_, &only);
        if (is_worker && sched_getcpu() != cpu_)
            sched_setaffinity(0, sizeof(only), &only);
    }

  private:
    int cpu_;
};

void begin(int threads)
{
    /* The default follows the process's affinity, which is one core. */
    static tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);

    arena = new tbb::task_arena(threads);
    arena->execute([] { graph = new flow::graph; });
}

template <typename... policy> void add_chain()
{
    using node = flow::continue_node<continue_msg, policy...>;
    node *last = nullptr;

    for (int i = 0; i < CHAIN_NODES; i++) {
        auto *next = new node(*graph, [](const continue_msg &) noexcept { counters[0].calls++; });

        if (last)
            flow::make_edge(*last, *next);
        else
            entry = next;
        last = next;
    }
}

void count()
{
    counters[tbb::this_task_arena::current_thread_index()].calls++;
}

} // namespace

void onetbb_build_chain(bool lightweight)
{
    begin(1);
    if (lightweight)
        add_chain<flow::lightweight>();
    else
        add_chain<>();
}

void onetbb_build_wide(int cpu)
{
    using node = flow::continue_node<continue_msg>;

    begin(2);
    static pinner pins(cpu);
    auto *fork = new node(*graph, [](const continue_msg &) { count(); });
    auto *join = new node(*graph, [](const continue_msg &) { count(); });
    for (int i = 0; i < WIDE_NODES; i++) {
        auto *middle = new node(*graph, [](const continue_msg &) {
            wide_node_work();
            count();
        });

        flow::make_edge(*fork, *middle);
        flow::make_edge(*middle, *join);
    }
    entry = fork;
}

uint64_t onetbb_run(uint64_t runs)
{
    counters[0].calls = counters[1].calls = 0;
    arena->execute([runs] {
        for (uint64_t i = 0; i < runs; i++) {
            entry->try_put(continue_msg());
            graph->wait_for_all();
        }
    });
    return counters[0].calls + counters[1].calls;
}
