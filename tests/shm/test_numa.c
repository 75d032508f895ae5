/* What one node can show. tests/qemu has the machines with more. */
#include <errno.h>
#include <sched.h>
#include <sys/syscall.h>

#include "shm/base/compiler.h"
#include "tests/support/confine.h"

static void pin_everywhere(void *unused)
{
    int cpus[CPU_SETSIZE];
    cpu_set_t allowed;
    size_t count;

    (void)unused;
    assert_that(!sched_getaffinity(0, sizeof(allowed), &allowed));
    assert_ok(shoal_numa_cpus(-1, CPU_SETSIZE, cpus, &count));
    assert_that(count == (size_t)CPU_COUNT(&allowed));
    for (size_t i = 0; i < count; i++) {
        assert_ok(shoal_numa_pin_cpu(cpus[i]));
        assert_that(sched_getcpu() == cpus[i]);
    }
    assert_ok(shoal_numa_pin_node(shoal_numa_current_node()));
    assert_ok(shoal_numa_cpus(shoal_numa_current_node(), 0, NULL, &count));
    assert_that(!sched_getaffinity(0, sizeof(allowed), &allowed));
    assert_that(count == (size_t)CPU_COUNT(&allowed));

    assert_error(shoal_numa_pin_cpu(-1), SHOAL_ERR_INVALID, "CPU -1");
    assert_error(shoal_numa_pin_cpu(INT32_MAX), SHOAL_ERR_INVALID, "may use");
    assert_error(shoal_numa_pin_node(shoal_numa_node_count()), SHOAL_ERR_INVALID, "no NUMA node");
}

static void a_thread_is_pinned_within_what_is_allowed(void **state)
{
    (void)state;
    child_join(child_start(pin_everywhere, NULL));
}

static int place(shoal_domain *domain, shoal_placement placement, shoal_tensor *tensor)
{
    return shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &(int64_t){4 * MiB},
                              SHOAL_OPTIONS(tensor, .placement = placement, .zeroed = true),
                              tensor);
}

static void a_tensor_lies_on_the_node_asked_for(void **state)
{
    int here = shoal_numa_current_node(), node;
    shoal_tensor tensor;

    assert_error(place(*state, (shoal_placement){SHOAL_PLACE_NODE, 99}, &tensor), SHOAL_ERR_INVALID,
                 "no NUMA node 99");
    assert_error(place(*state, (shoal_placement){9, 0}, &tensor), SHOAL_ERR_INVALID, "policy");
    if (shoal_numa_node_of(&here, &node))
        skip();
    assert_ok(place(*state, (shoal_placement){SHOAL_PLACE_NODE, node}, &tensor));
    assert_ok(shoal_numa_node_of(shoal_tensor_data(tensor), &here));
    assert_int_equal(here, node);
    assert_int_equal(stats_of(*state).unplaced_bytes, 0);
    assert_ok(shoal_tensor_release(tensor));
}

static void allocate_without_mbind(void *number)
{
    shoal_domain *domain;
    shoal_tensor tensor;

    confine_refuse(SYS_mbind, *(int *)number);
    confine_refuse(SYS_get_mempolicy, *(int *)number);
    domain = join_test_domain();
    assert_ok(place(domain, (shoal_placement){SHOAL_PLACE_INTERLEAVED, 0}, &tensor));
    assert_that(stats_of(domain).unplaced_bytes == 4 * MiB);
}

static void a_refused_mbind_is_survived_and_counted(void **state)
{
    (void)state;
    child_join(child_start(allocate_without_mbind, &(int){EPERM}));
    child_join(child_start(allocate_without_mbind, &(int){ENOSYS}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_thread_is_pinned_within_what_is_allowed),
        domain_test(a_tensor_lies_on_the_node_asked_for),
        domain_test(a_refused_mbind_is_survived_and_counted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
