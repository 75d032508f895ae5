/* What one node can show. tests/qemu has the machines with more. */
#include <errno.h>
#include <linux/magic.h>
#include <numaif.h>
#include <sched.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "shm/domain.h"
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

static int policy_of(const void *address)
{
    int policy;

    assert_ok((int)get_mempolicy(&policy, NULL, 0, (void *)address, MPOL_F_ADDR));
    return policy;
}

/* The kernel passes over an mbind() that asks for what the same mapping was given last time. */
static void a_unit_is_placed_again_after_another_peer_has_had_it(void **state)
{
    shoal_domain *domain = *state, *other;
    unsigned long nodes;
    shoal_tensor tensor;
    uint8_t *data;
    int node = 0;

    if (shoal_numa_node_of(&node, &node))
        skip();
    assert_ok(place(domain, (shoal_placement){SHOAL_PLACE_NODE, node}, &tensor));
    data = shoal_tensor_data(tensor);
    assert_int_equal(policy_of(data), MPOL_PREFERRED);
    assert_ok(shoal_tensor_release(tensor));
    assert_ok(shoal_arena_trim(domain));

    other = join_test_domain();
    nodes = 1UL << node;
    assert_ok((int)mbind(domain_at(other, (uint64_t)(data - (uint8_t *)domain->segment)), 4 * MiB,
                         MPOL_INTERLEAVE, &nodes, SHOAL_MAX_NODES + 1, 0));
    shoal_domain_close(other);
    assert_int_equal(policy_of(data), MPOL_INTERLEAVE);

    assert_ok(place(domain, (shoal_placement){SHOAL_PLACE_NODE, node}, &tensor));
    assert_ptr_equal(shoal_tensor_data(tensor), data);
    assert_int_equal(policy_of(data), MPOL_PREFERRED);
    assert_ok(shoal_tensor_release(tensor));
}

/* On any file system but a tmpfs, mbind() succeeds and places nothing. */
static void a_file_on_a_disk_counts_as_unplaced(void **state)
{
    shoal_domain *domain;
    shoal_tensor tensor;
    struct statfs fs;

    (void)state;
    if (statfs(sandbox_path(""), &fs) || fs.f_type == TMPFS_MAGIC)
        skip();
    assert_ok(shoal_domain_open(sandbox_path("segment"), NULL, &domain));
    assert_ok(place(domain, (shoal_placement){SHOAL_PLACE_LOCAL, 0}, &tensor));
    assert_int_equal(stats_of(domain).unplaced_bytes, 4 * MiB);
    assert_ok(shoal_tensor_release(tensor));
    shoal_domain_close(domain);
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
        domain_test(a_unit_is_placed_again_after_another_peer_has_had_it),
        sandbox_test(a_file_on_a_disk_counts_as_unplaced),
        domain_test(a_refused_mbind_is_survived_and_counted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
