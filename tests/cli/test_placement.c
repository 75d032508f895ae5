/* The launcher's choice of CPUs, on machines that this one is not. */
#include "cli/launch/placement.h"
#include "tests/support/support.h"

static struct topology topology;
static struct gpus gpus;

/* Numbered as Linux often does: nodes alternate, and second threads come after all first ones. */
static void build_machine(int nodes, int cores, int threads)
{
    topology.count = 0;
    for (int cpu = 0; cpu < cores * threads; cpu++)
        topology.cpus[topology.count++] = (struct cpu){cpu % cores % nodes, cpu % cores, cpu};
    topology_sort(&topology);
}

static uint64_t cpus_of(int rank, int ranks)
{
    uint64_t mask = 0;
    cpu_set_t cpus;
    int nodes[64];

    topology_choose_nodes(&topology, &gpus, ranks, nodes);
    topology_place(&topology, nodes, rank, ranks, &cpus);
    for (int cpu = 0; cpu < 64; cpu++)
        mask |= (uint64_t)(CPU_ISSET(cpu, &cpus) != 0) << cpu;
    return mask;
}

static void ranks_spread_over_nodes_and_then_cores(void **state)
{
    (void)state;
    build_machine(2, 4, 2);
    assert_int_equal(cpus_of(0, 2), 0x55);
    assert_int_equal(cpus_of(1, 2), 0xaa);
    assert_int_equal(cpus_of(0, 4), 0x11);
    assert_int_equal(cpus_of(1, 4), 0x44);
    assert_int_equal(cpus_of(2, 4), 0x22);
    assert_int_equal(cpus_of(3, 4), 0x88);
}

static void any_number_of_ranks_is_placed_evenly(void **state)
{
    const uint64_t even_cpus = 0x555;

    (void)state;
    build_machine(2, 6, 2);
    for (int ranks = 2; ranks <= 40; ranks++) {
        int load[12] = {0};

        for (int rank = 0; rank < ranks; rank++) {
            uint64_t mask = cpus_of(rank, ranks);

            assert_that(mask && (!(mask & even_cpus) || !(mask & ~even_cpus)));
            for (int cpu = 0; cpu < 12; cpu++)
                load[cpu] += (int)(mask >> cpu & 1);
        }
        for (int cpu = 0; cpu < 12; cpu++)
            assert_in_range(load[cpu], 1, (ranks + 11) / 12);
    }
}

static void a_small_node_gets_fewer_ranks(void **state)
{
    (void)state;
    topology = (struct topology){{{0, 0, 0}, {3, 1, 1}, {3, 2, 2}, {3, 3, 3}}, 4};
    for (int rank = 0; rank < 4; rank++)
        assert_int_equal(cpus_of(rank, 4), 1 << rank);
}

static void ranks_go_to_their_gpus_nodes(void **state)
{
    (void)state;
    build_machine(2, 4, 2);
    gpus = (struct gpus){{{.node = 1}, {.node = 0}, {.node = 1}}, 3};
    assert_int_equal(cpus_of(0, 3), 0x22);
    assert_int_equal(cpus_of(1, 3), 0x55);
    assert_int_equal(cpus_of(2, 3), 0x88);
    assert_int_equal(cpus_of(4, 5), 0x44);

    /* A node that is unknown, or has no allowed CPU, leaves the usual choice. */
    gpus = (struct gpus){{{.node = -1}, {.node = 5}}, 2};
    assert_int_equal(cpus_of(0, 2), 0x55);
    assert_int_equal(cpus_of(1, 2), 0xaa);
    gpus.count = 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_spread_over_nodes_and_then_cores),
        cmocka_unit_test(any_number_of_ranks_is_placed_evenly),
        cmocka_unit_test(a_small_node_gets_fewer_ranks),
        cmocka_unit_test(ranks_go_to_their_gpus_nodes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
