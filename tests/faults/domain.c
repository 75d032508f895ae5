/* Domains, tensors, steps, and the recovery of a dead peer. */
#include <unistd.h>

#include "shm/namefile.h"
#include "tests/faults/sweep.h"

#define SMALL_DOMAIN(...) SHOAL_OPTIONS(domain, .capacity = 256 * MiB, __VA_ARGS__)

static void count_name(const char *name, void *count)
{
    (void)name;
    ++*(int *)count;
}

static int list_names(int *count)
{
    *count = 0;
    return shoal_domain_list(count_name, count);
}

static void open_thrice(const char *name)
{
    shoal_domain *creator, *joiner, *observer;

    must(shoal_domain_open(name, SMALL_DOMAIN(.mode = SHOAL_CREATE), &creator));
    name = shoal_domain_name(creator);
    must(shoal_domain_open(name, SMALL_DOMAIN(.mode = SHOAL_JOIN), &joiner));
    must(shoal_domain_open(name, SMALL_DOMAIN(.observe = true), &observer));
    assert_int_equal(stats_of(observer).peers, 2);
    assert_invariants(observer);
    exposed(shoal_domain_close(observer));
    exposed(shoal_domain_close(creator));
    assert_int_equal(stats_of(joiner).peers, 1);
    exposed(shoal_domain_close(joiner));
}

static void a_plain_name(shoal_domain *domain)
{
    int count;

    (void)domain;
    must(list_names(&count));
    assert_int_equal(count, 1);
    open_thrice(NULL);
    shoal_domain_close(join_test_domain());
}

static void a_file(shoal_domain *domain)
{
    (void)domain;
    open_thrice(sandbox_path("segment"));
}

static void open_and_vanish(void *name)
{
    shoal_domain *domain;

    assert_ok(shoal_domain_open(name, SMALL_DOMAIN(.mode = SHOAL_CREATE), &domain));
    _exit(0);
}

static void what_a_killed_job_left(shoal_domain *domain)
{
    child_join(child_start(open_and_vanish, (void *)sandbox_path("segment")));
    child_join(child_start(open_and_vanish, (void *)"job"));
    must(shoal_domain_remove(sandbox_path("segment"), false, NULL));
    assert_int_not_equal(access(sandbox_path("segment"), F_OK), 0);
    must(shoal_domain_open("job", SMALL_DOMAIN(.mode = SHOAL_CREATE), &domain));
    shoal_domain_close(domain);
}

/* Nobody has the lock on a listing once the peer that put it back has left. */
static void a_listing_that_nobody_has_locked(shoal_domain *domain)
{
    shoal_domain *other = join_test_domain();

    assert_ok(unlink(sandbox_path("test.shoal")));
    namefile_republish(other);
    shoal_domain_close(other);
    must(shoal_domain_open("another", SMALL_DOMAIN(.mode = SHOAL_CREATE), &other));
    shoal_domain_close(other);
    must(shoal_domain_open("test", NULL, &other));
    assert_int_equal(stats_of(domain).peers, 2);
    shoal_domain_close(other);
}

static void tensors(shoal_domain *domain)
{
    shoal_tensor small = fallible_tensor(domain, 100, 1), large, another;

    must(shoal_arena_reserve(domain, 2 * MiB, NULL));
    large = fallible_tensor(domain, 3 * MiB, 2);
    must(shoal_tensor_retain(small, &another));
    consume(small, 1);
    consume(another, 1);
    consume(large, 2);
    must(shoal_arena_trim(domain));
}

static void steps(shoal_domain *domain)
{
    shoal_step_stats stats = {.size = sizeof(stats)};

    must(shoal_step_begin(domain, 1, NULL, PATIENCE));
    consume(fallible_tensor(domain, 100, 1), 1);
    must(shoal_step_end(domain));
    must(shoal_step_stat(domain, &stats));
    assert_that(stats.participants == 1 && stats.highest_step == 1 && !stats.torn);
    must(shoal_step_withdraw(domain));
}

static void send_take_and_vanish(void *unused)
{
    shoal_domain *domain = join_test_domain();
    shoal_workqueue *queue;
    shoal_lease lease;
    shoal_ring *ring;

    (void)unused;
    assert_ok(shoal_ring_open(domain, "ring", NULL, &ring));
    assert_ok(shoal_ring_send(ring, patterned_tensor(domain, 100, 1), 0));
    assert_ok(shoal_workqueue_open(domain, "work", SHOAL_OPTIONS(workqueue, .count = 1), &queue));
    assert_ok(shoal_workqueue_take(queue, 0, &lease));
    patterned_tensor(domain, 100, 2);
    _exit(0);
}

static void ignore_peer(const shoal_peer_info *peer, void *context)
{
    (void)peer, (void)context;
}

static void ignore_object(const shoal_object_info *object, void *context)
{
    (void)object, (void)context;
}

static void a_dead_peer(shoal_domain *domain)
{
    shoal_workqueue *queue;
    shoal_tensor tensor;
    shoal_lease lease;
    shoal_ring *ring;

    child_join(child_start(send_take_and_vanish, NULL));
    must(shoal_domain_list_peers(domain, ignore_peer, NULL));
    must(shoal_domain_list_objects(domain, ignore_object, NULL));
    must(shoal_domain_check(domain, NULL, NULL));
    must(shoal_domain_recover(domain));
    assert_ok(shoal_domain_recover(domain)); /* a peer that cannot be probed counts as alive */
    must(shoal_ring_open(domain, "ring", NULL, &ring));
    must(shoal_ring_recv(ring, 0, &tensor));
    consume(tensor, 1);
    must(shoal_workqueue_open(domain, "work", NULL, &queue));
    must(shoal_workqueue_take(queue, 0, &lease));
    assert_int_equal(lease.attempt, 2);
    must(shoal_workqueue_ack(queue, &lease));
    shoal_workqueue_close(queue);
    shoal_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fault_test(a_plain_name),
        fault_test(a_file),
        fault_test(what_a_killed_job_left),
        fault_test(a_listing_that_nobody_has_locked),
        fault_test(tensors),
        fault_test(steps),
        fault_test(a_dead_peer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
