/* Who counts as alive, and what becomes of the others. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shm/lock.h"
#include "tests/support/confine.h"

struct scene {
    turn_t turn;
    _Atomic shoal_peer peer;
};

static void hold_a_tensor(struct scene *scene, shoal_domain *domain)
{
    patterned_tensor(domain, 5 * MiB, 1);
    scene->peer = shoal_domain_self(domain);
}

static void join_and_park(void *argument)
{
    struct scene *scene = argument;

    hold_a_tensor(scene, join_test_domain());
    turn_pass(&scene->turn, 1);
    child_park();
}

static pid_t start_peer(void (*body)(void *), struct scene **scene)
{
    pid_t child = child_start(body, *scene = shared_memory(sizeof(**scene)));

    turn_await(&(*scene)->turn, 1);
    return child;
}

static void assert_alive(shoal_domain *domain, shoal_peer peer)
{
    assert_ok(shoal_domain_recover(domain));
    assert_true(shoal_domain_peer_alive(domain, peer));
    assert_int_equal(stats_of(domain).tensors, 1);
}

static void assert_dead(shoal_domain *domain, shoal_peer peer)
{
    assert_false(shoal_domain_peer_alive(domain, peer));
    assert_ok(shoal_domain_recover(domain));
    assert_int_equal(stats_of(domain).used_bytes, 0);
    assert_int_equal(stats_of(domain).recoveries, 1);
}

static void a_stopped_peer_is_alive_and_a_zombie_is_not(void **state)
{
    struct scene *scene;
    pid_t child = start_peer(join_and_park, &scene);
    siginfo_t info;

    child_stop(child);
    assert_alive(*state, scene->peer);
    assert_int_equal(kill(child, SIGKILL), 0);
    assert_int_equal(waitid(P_PID, (id_t)child, &info, WEXITED | WNOWAIT), 0);
    assert_dead(*state, scene->peer);
}

static void a_joiner_recovers_the_dead_and_is_not_taken_for_them(void **state)
{
    struct scene *scene;
    shoal_domain *joiners[2];

    child_kill(start_peer(join_and_park, &scene));
    joiners[0] = join_test_domain();
    assert_int_equal(stats_of(*state).used_bytes, 0);
    /* This one gets the dead peer's slot. */
    joiners[1] = join_test_domain();
    assert_dead(*state, scene->peer);
    shoal_domain_close(joiners[0]);
    shoal_domain_close(joiners[1]);
}

static void *join_from_a_thread(void *scene)
{
    hold_a_tensor(scene, join_test_domain());
    return NULL;
}

static void outlive_the_thread_and_the_descriptors(void *argument)
{
    struct scene *scene = argument;
    pthread_t thread;

    assert_that(!pthread_create(&thread, NULL, join_from_a_thread, scene));
    assert_that(!pthread_join(thread, NULL));
    closefrom(3);
    turn_pass(&scene->turn, 1);
    child_park();
}

static void a_peer_lives_as_long_as_its_address_space(void **state)
{
    struct scene *scene;
    pid_t child = start_peer(outlive_the_thread_and_the_descriptors, &scene);

    assert_alive(*state, scene->peer);
    child_kill(child);
    assert_dead(*state, scene->peer);
}

static void join_and_fork(void *argument)
{
    struct scene *scene = argument;

    hold_a_tensor(scene, join_test_domain());
    if (!fork()) {
        turn_pass(&scene->turn, 1);
        turn_await(&scene->turn, 2);
        turn_pass(&scene->turn, 3);
        _exit(0);
    }
    child_park();
}

static void a_forked_child_does_not_keep_its_parent_alive(void **state)
{
    struct scene *scene;

    child_kill(start_peer(join_and_fork, &scene));
    assert_dead(*state, scene->peer);
    turn_pass(&scene->turn, 2);
    turn_await(&scene->turn, 3);
}

struct inheritance {
    shoal_domain *domain;
    shoal_ring *ring;
    shoal_tensor tensor;
    const uint8_t *data;
    uint8_t first_byte;
};

static void use_inherited_handles(void *argument)
{
    const struct inheritance *parent = argument;
    shoal_domain *own = join_test_domain();
    shoal_tensor tensor;
    shoal_ring *ring;

    assert_error(shoal_tensor_alloc(parent->domain, SHOAL_UINT8, 0, NULL, NULL, &tensor),
                 SHOAL_ERR_FORKED, "open the domain itself");
    assert_status(shoal_ring_open(parent->domain, "ring", NULL, &ring), SHOAL_ERR_FORKED);
    assert_status(shoal_ring_push(parent->ring, &(uint64_t){2}, 8, 0), SHOAL_ERR_FORKED);
    assert_status(shoal_tensor_retain(parent->tensor, &tensor), SHOAL_ERR_FORKED);
    assert_that(!shoal_tensor_data(parent->tensor));
    assert_ok(shoal_tensor_release(parent->tensor));
    shoal_ring_close(parent->ring);
    shoal_domain_close(parent->domain);
    assert_that(parent->data[0] == parent->first_byte);
    /* An arena that came through fork() would hand the parent's memory out again. */
    for (int i = 0; i < 100; i++)
        patterned_tensor(own, 1000, 2);
}

static void inherited_handles_give_an_error_and_harm_nothing(void **state)
{
    struct inheritance parent = {*state, NULL, patterned_tensor(*state, 1000, 1), NULL, 0};
    shoal_ring_info info = {.size = sizeof(info)};

    parent.data = shoal_tensor_data(parent.tensor);
    parent.first_byte = parent.data[0];
    assert_ok(shoal_ring_open(*state, "ring",
                              SHOAL_OPTIONS(ring, .kind = SHOAL_RING_SPSC, .record_size = 8),
                              &parent.ring));
    assert_ok(shoal_ring_push(parent.ring, &(uint64_t){1}, 8, 0));
    child_join(child_start(use_inherited_handles, &parent));
    assert_ok(shoal_ring_push(parent.ring, &(uint64_t){3}, 8, 0));
    assert_ok(shoal_ring_describe(parent.ring, &info));
    assert_int_equal(info.length, 2);
    assert_true(tensor_has_pattern(parent.tensor, 1));
    assert_ok(shoal_tensor_release(parent.tensor));
    shoal_ring_close(parent.ring);
}

static void a_closed_peer_stays_until_its_last_tensor_goes(void **state)
{
    shoal_domain *domain = join_test_domain();
    shoal_tensor first = patterned_tensor(domain, 100, 1), second;
    shoal_peer peer = shoal_domain_self(domain);
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, "ring", NULL, &ring));
    shoal_domain_close(domain);
    assert_ok(shoal_ring_send(ring, first, 0));
    assert_ok(shoal_ring_recv(ring, 0, &first));
    shoal_ring_close(ring);
    assert_ok(shoal_tensor_retain(first, &second));
    assert_ok(shoal_tensor_release(first));
    assert_true(shoal_domain_peer_alive(*state, peer));
    assert_true(tensor_has_pattern(second, 1));
    assert_ok(shoal_tensor_release(second));
    assert_false(shoal_domain_peer_alive(*state, peer));
    assert_error(shoal_tensor_release(second), SHOAL_ERR_STALE, "has been closed");
}

static void join_from_another_namespace(void *argument)
{
    struct scene *scene = argument;
    shoal_domain *domain;

    assert_error(shoal_domain_open("test", SHOAL_OPTIONS(domain, .timeout = SHOAL_MILLISECONDS(30)),
                                   &domain),
                 SHOAL_TIMED_OUT, "use a file-backed name");
    assert_ok(shoal_domain_open(sandbox_path("segment"), NULL, &domain));
    assert_that(shoal_domain_peer_alive(domain, scene->peer));
    hold_a_tensor(scene, domain);
    turn_pass(&scene->turn, 1);
    turn_await(&scene->turn, 2);
}

static void enter_a_namespace(void *argument)
{
    struct scene *scene = argument;

    confine_pids(join_from_another_namespace, scene);
}

static void try_a_namespace(void *unused)
{
    confine_pids(free, unused);
}

static void peers_in_other_pid_namespaces_are_told_apart(void **state)
{
    struct scene *scene = shared_memory(sizeof(*scene));
    shoal_domain *domain;
    pid_t child;

    child_join(child_start(try_a_namespace, NULL));
    assert_ok(shoal_domain_open(sandbox_path("segment"), NULL, &domain));
    scene->peer = shoal_domain_self(domain);
    child = child_start(enter_a_namespace, scene);
    turn_await(&scene->turn, 1);
    assert_alive(domain, scene->peer);
    /* It exits without closing. */
    turn_pass(&scene->turn, 2);
    child_join(child);
    assert_dead(domain, scene->peer);
    assert_int_equal(stats_of(*state).peers, 1);
    shoal_domain_close(domain);
}

static void take_the_lock_and_park(void *argument)
{
    struct scene *scene = argument;
    shoal_domain *domain = join_test_domain();

    assert_ok(lock_acquire(domain, &domain->segment->names.lock, "a lock", 0));
    turn_pass(&scene->turn, 1);
    child_park();
}

static void a_lock_names_a_stopped_holder_and_outlives_a_dead_one(void **state)
{
    shoal_domain *domain = *state;
    struct lock *lock = &domain->segment->names.lock;
    struct scene *scene;
    pid_t child = start_peer(take_the_lock_and_park, &scene);
    char pid[32];

    child_stop(child);
    (void)snprintf(pid, sizeof(pid), "pid %d ", child);
    assert_error(lock_acquire(domain, lock, "a lock", SHOAL_MILLISECONDS(20)), SHOAL_TIMED_OUT,
                 pid);
    child_kill(child);
    assert_int_equal(lock_acquire(domain, lock, "a lock", PATIENCE), LOCK_INHERITED);
    lock_release(lock);
    assert_ok(lock_acquire(domain, lock, "a lock", 0));
    lock_release(lock);
}

#define PER_CHILD 50

static void join_many_times(void *turn)
{
    for (int i = 0; i < PER_CHILD; i++)
        join_test_domain();
    ++*(turn_t *)turn;
    child_park();
}

static void the_limit_of_peers_is_reached_and_recovered_from(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    shoal_domain *own[PER_CHILD - 1], *another;
    pid_t children[SHOAL_MAX_PEERS / PER_CHILD - 1];

    for (size_t i = 0; i < ARRAY_SIZE(children); i++)
        children[i] = child_start(join_many_times, turn);
    turn_await(turn, ARRAY_SIZE(children));
    for (size_t i = 0; i < ARRAY_SIZE(own); i++)
        own[i] = join_test_domain();
    assert_int_equal(stats_of(*state).peers, SHOAL_MAX_PEERS);
    assert_error(shoal_domain_open("test", NULL, &another), SHOAL_ERR_LIMIT, "1000 peers");
    for (size_t i = 0; i < ARRAY_SIZE(children); i++)
        child_kill(children[i]);
    shoal_domain_close(join_test_domain());
    assert_int_equal(stats_of(*state).recoveries, ARRAY_SIZE(children) * PER_CHILD);
    for (size_t i = 0; i < ARRAY_SIZE(own); i++)
        shoal_domain_close(own[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_stopped_peer_is_alive_and_a_zombie_is_not),
        domain_test(a_joiner_recovers_the_dead_and_is_not_taken_for_them),
        domain_test(a_peer_lives_as_long_as_its_address_space),
        domain_test(a_forked_child_does_not_keep_its_parent_alive),
        domain_test(inherited_handles_give_an_error_and_harm_nothing),
        domain_test(a_closed_peer_stays_until_its_last_tensor_goes),
        domain_test(peers_in_other_pid_namespaces_are_told_apart),
        domain_test(a_lock_names_a_stopped_holder_and_outlives_a_dead_one),
        domain_test(the_limit_of_peers_is_reached_and_recovered_from),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
