/*
 * Placement and pinning, as the guest's kernel reports them for every page. boot.sh and init.c make
 * the machines, which all have four CPUs:
 *
 *     two-nodes    CPUs 0 and 1 on node 0, and CPUs 2 and 3 on node 1
 *     memoryless   CPU 3 is on a node 2 instead, which has no memory and is nearest to node 1
 *     cpuset       two nodes, but CPU 1 and the memory of node 0 are forbidden
 */
#include <numaif.h>
#include <sched.h>
#include <string.h>

#include "ipc/object.h"
#include "tests/ipc/executor/fixture.h"

#define PAGE 4096
#define CPUS 4
#define FORBIDDEN (-1)
#define SPREAD (-1) /* as a node: half the pages on each */

static const struct machine {
    const char *name;
    int nodes;
    int node_of_cpu[CPUS];
    int memory_for[3]; /* the node that stands for each */
    int interleaved;
} machines[] =
    {
        {"two-nodes", 2, {0, 0, 1, 1}, {0, 1}, SPREAD},
        {"memoryless", 3, {0, 0, 1, 2}, {0, 1, 1}, SPREAD},
        {"cpuset", 2, {0, FORBIDDEN, 1, 1}, {1, 1}, 1},
},
  *machine;

static const int64_t sizes[] = {64, 100 * KiB, MiB, 5 * MiB};

static shoal_placement on(int node)
{
    return (shoal_placement){SHOAL_PLACE_NODE, node};
}

static const shoal_placement local = {.policy = SHOAL_PLACE_LOCAL};
static const shoal_placement interleaved = {.policy = SHOAL_PLACE_INTERLEAVED};

static int node_of_page(const volatile uint8_t *address)
{
    void *page = (void *)((uintptr_t)address / PAGE * PAGE);
    int node = -1, said = -1;

    (void)*address;
    assert_that(move_pages(0, 1, &page, NULL, &node, 0) == 0);
    assert_in_range(node, 0, 1);
    assert_ok(shoal_numa_node_of(page, &said));
    assert_int_equal(said, node);
    return node;
}

static void assert_placed(const void *data, size_t bytes, int node)
{
    size_t pages[2] = {0};

    for (size_t offset = 0; offset < bytes; offset += PAGE)
        pages[node_of_page((const uint8_t *)data + offset)]++;
    if (node == SPREAD ? max_u64(pages[0], pages[1]) - min_u64(pages[0], pages[1]) > 1
                       : pages[!node])
        fail_msg("%zu bytes for node %d have %zu pages on node 0 and %zu on node 1\n", bytes, node,
                 pages[0], pages[1]);
}

static shoal_tensor allocate(shoal_domain *domain, int64_t bytes, shoal_placement placement)
{
    shoal_tensor tensor;

    assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &bytes,
                                 SHOAL_OPTIONS(tensor, .placement = placement), &tensor));
    return tensor;
}

/* Each tensor is released, so a later call is tempted by warm memory on the wrong node. */
static void assert_tensors_placed(shoal_domain *domain, shoal_placement placement, int node)
{
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        shoal_tensor tensor = allocate(domain, sizes[i], placement);

        assert_placed(shoal_tensor_data(tensor), (size_t)sizes[i], node);
        assert_ok(shoal_tensor_release(tensor));
    }
    assert_int_equal(stats_of(domain).unplaced_bytes, 0);
}

static unsigned cpus_of(int node)
{
    unsigned cpus = 0;

    for (int cpu = 0; cpu < CPUS; cpu++)
        if (machine->node_of_cpu[cpu] != FORBIDDEN &&
            (node < 0 || machine->node_of_cpu[cpu] == node))
            cpus |= 1U << cpu;
    return cpus;
}

static unsigned affinity(void)
{
    unsigned cpus = 0;
    cpu_set_t set;

    assert_that(sched_getaffinity(0, sizeof(set), &set) == 0);
    for (int cpu = 0; cpu < CPUS; cpu++)
        cpus |= CPU_ISSET(cpu, &set) ? 1U << cpu : 0;
    return cpus;
}

static void the_topology_is_reported(void **state)
{
    int cpus[CPUS];
    size_t count;

    (void)state;
    assert_int_equal(shoal_numa_node_count(), machine->nodes);
    for (int node = -1; node < machine->nodes; node++) {
        unsigned listed = 0;

        assert_ok(shoal_numa_cpus(node, CPUS, cpus, &count));
        assert_in_range(count, 1, CPUS);
        for (size_t i = 0; i < count; i++)
            listed |= 1U << cpus[i];
        assert_int_equal(listed, cpus_of(node));
    }
    assert_error(shoal_numa_cpus(machine->nodes, CPUS, cpus, &count), SHOAL_ERR_INVALID,
                 "no NUMA node");
}

static void threads_are_pinned(void **state)
{
    (void)state;
    for (int cpu = 0; cpu <= CPUS; cpu++) {
        unsigned before = affinity();

        if (cpu == CPUS || machine->node_of_cpu[cpu] == FORBIDDEN) {
            assert_error(shoal_numa_pin_cpu(cpu), SHOAL_ERR_INVALID, "may use");
            assert_int_equal(affinity(), before);
            continue;
        }
        assert_ok(shoal_numa_pin_cpu(cpu));
        assert_int_equal(affinity(), 1U << cpu);
        assert_int_equal(shoal_numa_current_node(), machine->node_of_cpu[cpu]);
    }
    for (int node = 0; node < machine->nodes; node++) {
        assert_ok(shoal_numa_pin_node(node));
        assert_int_equal(affinity(), cpus_of(node));
        assert_int_equal(shoal_numa_current_node(), node);
    }
    assert_error(shoal_numa_pin_node(machine->nodes), SHOAL_ERR_INVALID, "no NUMA node");
}

static void tensors_follow_the_thread(void **state)
{
    for (int turn = 0; turn < 2 * machine->nodes; turn++) {
        assert_ok(shoal_numa_pin_node(turn % machine->nodes));
        assert_tensors_placed(*state, local, machine->memory_for[turn % machine->nodes]);
    }
}

static void tensors_go_where_they_are_told(void **state)
{
    shoal_tensor tensor;

    for (int here = 0; here < machine->nodes; here++) {
        assert_ok(shoal_numa_pin_node(here));
        for (int node = 0; node < machine->nodes; node++)
            assert_tensors_placed(*state, on(node), machine->memory_for[node]);
        assert_tensors_placed(*state, interleaved, machine->interleaved);
    }
    assert_error(shoal_tensor_alloc(*state, SHOAL_UINT8, 1, sizes,
                                    SHOAL_OPTIONS(tensor, .placement = on(machine->nodes)),
                                    &tensor),
                 SHOAL_ERR_INVALID, "no NUMA node");
}

/* The whole capacity goes round, so each placement must take over the pages of the last. */
static void reused_memory_moves(void **state)
{
    static const int64_t fillers[] = {MiB, 4 * MiB};
    const shoal_placement placements[] = {on(0), on(1), interleaved, on(0)};
    const int nodes[] = {machine->memory_for[0], 1, machine->interleaved, machine->memory_for[0]};
    const uint64_t capacity = 8 * MiB;
    shoal_tensor tensors[8];
    shoal_domain *domain;

    (void)state;
    assert_ok(shoal_domain_open(
        NULL, SHOAL_OPTIONS(domain, .capacity = capacity, .warm_bytes = capacity), &domain));
    for (size_t turn = 0; turn < ARRAY_SIZE(fillers) * ARRAY_SIZE(nodes); turn++) {
        size_t bytes = (size_t)fillers[turn / ARRAY_SIZE(nodes)], which = turn % ARRAY_SIZE(nodes);

        for (size_t i = 0; i < capacity / bytes; i++) {
            tensors[i] = allocate(domain, (int64_t)bytes, placements[which]);
            assert_placed(shoal_tensor_data(tensors[i]), bytes, nodes[which]);
        }
        for (size_t i = 0; i < capacity / bytes; i++)
            assert_ok(shoal_tensor_release(tensors[i]));
    }
    shoal_domain_close(domain);
}

static void reserved_memory_serves_only_its_node(void **state)
{
    uint64_t reserved;

    assert_ok(shoal_numa_pin_node(0));
    assert_ok(shoal_arena_reserve(*state, 16 * MiB, SHOAL_OPTIONS(tensor, .placement = on(1))));
    reserved = stats_of(*state).used_bytes;
    assert_int_equal(reserved, 16 * MiB);
    assert_tensors_placed(*state, on(1), 1);
    assert_int_equal(stats_of(*state).used_bytes, reserved);
    assert_tensors_placed(*state, local, machine->memory_for[0]);
    assert_tensors_placed(*state, interleaved, machine->interleaved);
}

/* Every handle begins with its struct object. */
static void assert_object_placed(const void *handle, int node)
{
    const struct object *object = handle;

    assert_placed(object->body, object->size, node);
}

static void assert_objects_placed(shoal_domain *domain, shoal_placement placement, int node)
{
    shoal_rendezvous *rendezvous;
    shoal_variable *variable;
    shoal_tensor_info view;
    shoal_ring *ring;

    for (int sort = 0; sort < 4; sort++) {
        assert_ok(shoal_ring_open(
            domain, "ring",
            SHOAL_OPTIONS(ring, .kind = sort % 2 ? SHOAL_RING_SPSC : SHOAL_RING_MPMC,
                          .capacity = sort / 2 ? 32768 : 256, .record_size = 64,
                          .placement = placement),
            &ring));
        assert_object_placed(ring, node);
        shoal_ring_close(ring);
        assert_ok(shoal_domain_delete(domain, "ring"));
    }
    assert_ok(shoal_rendezvous_open(
        domain, "rendezvous", SHOAL_OPTIONS(rendezvous, .channels = 16, .placement = placement),
        &rendezvous));
    assert_object_placed(rendezvous, node);
    shoal_rendezvous_close(rendezvous);
    assert_ok(shoal_domain_delete(domain, "rendezvous"));

    assert_ok(shoal_variable_open(
        domain, "variable",
        SHOAL_OPTIONS(variable, .ndim = 1, .shape = {100000}, .placement = placement), &variable));
    assert_ok(shoal_variable_view(variable, &view));
    assert_placed(view.data, view.bytes, node);
    shoal_variable_close(variable);
    assert_ok(shoal_domain_delete(domain, "variable"));
}

static void shards_go_round_the_nodes_that_have_cpus(void **state)
{
    const shoal_partitioner five = {.kind = SHOAL_PARTITION_FIXED, .shards = 5};
    shoal_variable *parts[2];
    int nodes[CPUS], count = 0;

    for (int cpu = 0; cpu < CPUS; cpu++)
        if (machine->node_of_cpu[cpu] != FORBIDDEN &&
            (!count || nodes[count - 1] != machine->node_of_cpu[cpu]))
            nodes[count++] = machine->node_of_cpu[cpu];
    assert_that(count);
    assert_ok(
        shoal_variable_open(*state, "variable",
                            SHOAL_OPTIONS(variable, .ndim = 1, .shape = {500000},
                                          .partitioner = five, .optimizer.kind = SHOAL_ADAGRAD),
                            &parts[0]));
    assert_ok(shoal_variable_slot(parts[0], "accumulator", &parts[1]));
    for (size_t part = 0; part < ARRAY_SIZE(parts); part++) {
        for (int i = 0; i < five.shards; i++) {
            shoal_shard shard = {.size = sizeof(shard)};

            assert_ok(shoal_variable_shard(parts[part], i, &shard));
            assert_placed(shard.view.data, shard.view.bytes, machine->memory_for[nodes[i % count]]);
        }
        shoal_variable_close(parts[part]);
    }
}

static void rings_and_other_objects_are_placed(void **state)
{
    for (int node = 0; node < machine->nodes; node++) {
        assert_ok(shoal_numa_pin_node(node));
        assert_objects_placed(*state, local, machine->memory_for[node]);
        assert_objects_placed(*state, on(!node), machine->memory_for[!node]);
    }
    assert_objects_placed(*state, interleaved, machine->interleaved);
}

static void write_from_node_zero(void *argument)
{
    shoal_domain *domain = join_test_domain();
    shoal_tensor tensor;
    shoal_ring *ring;

    (void)argument;
    assert_ok(shoal_numa_pin_node(0));
    assert_ok(shoal_ring_open(domain, "ring", NULL, &ring));
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        assert_ok(shoal_ring_recv(ring, 0, &tensor));
        memset(shoal_tensor_data(tensor), 1, (size_t)sizes[i]);
        assert_placed(shoal_tensor_data(tensor), (size_t)sizes[i], 1);
        assert_ok(shoal_tensor_release(tensor));
    }
    assert_tensors_placed(domain, local, machine->memory_for[0]);
}

static void the_first_touch_does_not_decide(void **state)
{
    shoal_ring *ring;

    assert_ok(shoal_numa_pin_node(1));
    assert_ok(shoal_ring_open(*state, "ring", NULL, &ring));
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        assert_ok(shoal_ring_send(ring, allocate(*state, sizes[i], local), 0));
    child_join(child_start(write_from_node_zero, NULL));
    assert_ok(shoal_domain_recover(*state));
    assert_tensors_placed(*state, local, 1);
    shoal_ring_close(ring);
}

static void a_file_is_placed_too(void **state)
{
    shoal_domain *domain;

    (void)state;
    assert_ok(shoal_numa_pin_node(0));
    assert_ok(shoal_domain_open(sandbox_path("file"), NULL, &domain));
    assert_tensors_placed(domain, on(1), 1);
    assert_tensors_placed(domain, local, machine->memory_for[0]);
    assert_tensors_placed(domain, interleaved, machine->interleaved);
    shoal_domain_close(domain);
}

/* Each node has 384 MiB. */
static void a_full_node_spills(void **state)
{
    const size_t bytes = 400 * MiB;
    size_t units[2] = {0};
    shoal_domain *domain;
    shoal_tensor tensor;

    (void)state;
    assert_ok(shoal_domain_open(NULL, SHOAL_OPTIONS(domain, .capacity = bytes), &domain));
    tensor = allocate(domain, (int64_t)bytes, on(1));
    for (size_t offset = 0; offset < bytes; offset += MiB)
        units[node_of_page((uint8_t *)shoal_tensor_data(tensor) + offset)]++;
    assert_that(units[0] > 0 && units[1] > units[0]);
    assert_ok(shoal_tensor_release(tensor));
    shoal_domain_close(domain);
}

/* The reader moves, and a slot's buffer has to follow it. */
static void intermediates_lie_where_their_reader_is(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_worker *writer = open_worker(executor, 1), *reader;
    shoal_graph *graph = new_graph(true);
    const shoal_task *task;
    shoal_pool *pool;

    TENSOR(graph, "declared", FLOATS(100 * KiB));
    NODE(graph, "write", .function = "sum", WRITES("declared", "open"));
    NODE(graph, "read", READS("declared", "open"));
    pool = pool_of(executor, "pair", graph, 1, NULL);
    for (int node = 0; node < machine->nodes; node++) {
        shoal_run run;

        assert_ok(
            shoal_worker_open(executor, SHOAL_OPTIONS(worker, .placement = on(node)), &reader));
        assert_ok(shoal_worker_register(reader, "read", NULL, NULL));
        run = submit(pool, NULL);
        task = take(writer, "write");
        assert_ok(shoal_task_alloc(task, 1, SHOAL_FLOAT32, 1, &(int64_t){MiB}));
        assert_ok(shoal_task_finish(task, sum(task)));
        task = take(reader, "read");
        for (size_t i = 0; i < 2; i++)
            assert_placed(task->inputs[i].data, task->inputs[i].bytes, machine->memory_for[node]);
        assert_ok(shoal_task_finish(task, 0));
        assert_ok(shoal_pool_wait(pool, run, 0, NULL));
        shoal_worker_close(reader);
    }
    shoal_worker_close(writer);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

/* Each of them can write and read, so each would have the buffer on its own node. */
static void workers_on_two_nodes_leave_a_buffer_where_it_is(void **state)
{
    shoal_executor *executor = open_executor(*state, NULL);
    shoal_graph *graph = new_graph(true);
    shoal_worker *workers[2];
    void *buffer = NULL;
    shoal_pool *pool;

    for (int node = 0; node < 2; node++) {
        assert_ok(shoal_numa_pin_node(node));
        workers[node] = open_worker(executor, 0);
    }
    TENSOR(graph, "declared", FLOATS(KiB));
    NODE(graph, "write", .function = "sum", WRITES("declared"));
    NODE(graph, "read", .function = "sum", READS("declared"));
    pool = pool_of(executor, "pair", graph, 1, NULL);
    for (int turn = 0; turn < 4; turn++) {
        shoal_run run = submit(pool, NULL);
        const shoal_task *task = take(workers[turn % 2], "write");

        assert_that(!buffer || task->outputs[0].data == buffer);
        buffer = task->outputs[0].data;
        assert_ok(shoal_task_finish(task, sum(task)));
        drain(workers[turn % 2]);
        assert_ok(shoal_pool_wait(pool, run, 0, NULL));
    }
    for (int node = 0; node < 2; node++)
        shoal_worker_close(workers[node]);
    shoal_pool_close(pool);
    close_executor(*state, executor);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_topology_is_reported),
        cmocka_unit_test(threads_are_pinned),
        domain_test(tensors_follow_the_thread),
        domain_test(tensors_go_where_they_are_told),
        sandbox_test(reused_memory_moves),
        domain_test(reserved_memory_serves_only_its_node),
        domain_test(rings_and_other_objects_are_placed),
        domain_test(shards_go_round_the_nodes_that_have_cpus),
        domain_test(the_first_touch_does_not_decide),
        sandbox_test(a_file_is_placed_too),
        domain_test(intermediates_lie_where_their_reader_is),
        domain_test(workers_on_two_nodes_leave_a_buffer_where_it_is),
    };
    const struct CMUnitTest once[] = {sandbox_test(a_full_node_spills)};

    for (size_t i = 0; i < ARRAY_SIZE(machines); i++)
        if (argc == 2 && !strcmp(argv[1], machines[i].name))
            machine = &machines[i];
    if (!machine) {
        print_error("this program is only for the guest that boot.sh starts\n");
        return 2;
    }
    return cmocka_run_group_tests(tests, NULL, NULL) ||
           (machine == machines && cmocka_run_group_tests(once, NULL, NULL));
}
