/*
 * Runs one of the patterns in this folder's headers under Relacy's weak memory model.
 *
 *     orders PATTERN            must pass
 *     orders PATTERN WEAKENING  must fail
 */
#include <iostream>
#include <string_view>

#include "tests/models/queues.hpp"
#include "tests/models/readers.hpp"
#include "tests/models/sleeping.hpp"

namespace
{

/* Relacy draws each schedule from the number of its iteration, so every run is the same. */
constexpr rl::iteration_t ITERATIONS = 200000;

template <typename Pattern> rl::test_result_e simulate()
{
    rl::test_params params;

    params.iteration_count = ITERATIONS;
    rl::simulate<Pattern>(params);
    return params.test_result;
}

struct pattern {
    std::string_view name;
    rl::test_result_e (*run)();
};

constexpr pattern PATTERNS[] = {
    {"spsc", simulate<spsc_records>},       {"mpmc", simulate<mpmc_records<1>>},
    {"poppers", simulate<mpmc_records<2>>}, {"hints", simulate<mpmc_hints>},
    {"holds", simulate<hold_reuse>},        {"lock", simulate<lock_turns>},
    {"entry", simulate<directory_entry>},   {"bucket", simulate<bucket_lookup>},
    {"event", simulate<event_naps>},        {"baton", simulate<baton_passes>},
};

bool is_a_fault_of_order(rl::test_result_e result)
{
    return result == rl::test_result_data_race || result == rl::test_result_user_assert_failed ||
           result == rl::test_result_deadlock;
}

} // namespace

int main(int argc, char **argv)
{
    weakening = argc > 2 ? argv[2] : "";
    for (const pattern &pattern : PATTERNS) {
        if (argc < 2 || pattern.name != argv[1])
            continue;
        rl::test_result_e result = pattern.run();

        std::cout << pattern.name << ' ' << weakening << ": " << rl::test_result_str(result)
                  << '\n';
        return weakening.empty() ? result != rl::test_result_success : !is_a_fault_of_order(result);
    }
    std::cerr << "usage: orders PATTERN [WEAKENING]\n";
    return 2;
}
