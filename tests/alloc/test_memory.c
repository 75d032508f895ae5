/* When memory is taken, kept and given back, and what happens when there is none. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/base/compiler.h"
#include "shm/base/host.h"
#include "tests/support/confine.h"

static const size_t small_and_large[] = {256 * KiB, 4 * MiB};

struct pile {
    shoal_tensor tensors[1024];
    size_t count;
};

static int alloc_bytes(shoal_domain *domain, size_t bytes, shoal_tensor *tensor)
{
    return shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &(int64_t){(int64_t)bytes}, NULL, tensor);
}

/* Allocates and writes tensors up to a total, or until that fails. */
static int pile_up(struct pile *pile, shoal_domain *domain, size_t bytes, size_t total)
{
    int rc = 0;

    while (pile->count < total / bytes &&
           !(rc = alloc_bytes(domain, bytes, &pile->tensors[pile->count])))
        memset(shoal_tensor_data(pile->tensors[pile->count++]), 1, bytes);
    return rc;
}

static void pile_release(struct pile *pile)
{
    while (pile->count)
        assert_ok(shoal_tensor_release(pile->tensors[--pile->count]));
}

static shoal_domain *open_test(uint64_t capacity, uint64_t warm_bytes)
{
    shoal_domain *domain;

    assert_ok(shoal_domain_open(
        "test", SHOAL_OPTIONS(domain, .capacity = capacity, .warm_bytes = warm_bytes), &domain));
    return domain;
}

static void a_full_domain_says_so_and_all_of_it_can_be_reused(void **state)
{
    shoal_domain *domain = open_test(32 * MiB, UINT64_MAX);
    struct pile pile = {0};

    (void)state;
    /* Each size finds the whole capacity warm in the shape of the one before. */
    for (size_t bytes = 64 * KiB, round = 0; round < 14; round++) {
        assert_error(pile_up(&pile, domain, bytes, 64 * MiB), SHOAL_ERR_NO_MEMORY,
                     "free of a capacity of 32.0 MiB");
        assert_int_equal(pile.count * bytes, 32 * MiB);
        assert_in_range(stats_of(domain).resident_bytes, 32 * MiB, 33 * MiB);
        assert_invariants(domain);
        pile_release(&pile);
        bytes = bytes == 32 * MiB ? 64 * KiB : bytes * 2;
    }
    shoal_domain_close(domain);
}

static void idle_large_blocks_are_taken_over(void **state)
{
    shoal_domain *first = open_test(32 * MiB, UINT64_MAX), *second = join_test_domain();
    struct pile pile = {0};

    (void)state;
    for (int round = 0; round < 4; round++) {
        assert_ok(pile_up(&pile, round % 2 ? second : first, 8 * MiB, 32 * MiB));
        pile_release(&pile);
    }
    assert_invariants(first);
    shoal_domain_close(first);
    shoal_domain_close(second);
}

static void fill_and_wait(void *turn)
{
    shoal_domain *domain = open_test(0, UINT64_MAX);
    struct pile pile = {0};
    shoal_tensor tensor;
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, "ring", NULL, &ring));
    assert_status(pile_up(&pile, domain, 256 * KiB, 64 * MiB), SHOAL_ERR_NO_MEMORY);
    pile_release(&pile);
    turn_pass(turn, 1);
    assert_ok(shoal_ring_recv(ring, PATIENCE, &tensor));
}

static void a_waiting_peer_gives_up_its_warm_memory_when_asked(void **state)
{
    shoal_domain *domain = open_test(32 * MiB, 0);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(fill_and_wait, turn);
    shoal_tensor tensor;
    shoal_ring *ring;

    (void)state;
    turn_await(turn, 1);
    for (int tries = 0; alloc_bytes(domain, 16 * MiB, &tensor); tries++) {
        assert_true(tries < 3000);
        usleep(10000);
    }
    assert_ok(shoal_ring_open(domain, "ring", NULL, &ring));
    assert_ok(shoal_ring_send(ring, tensor, 0));
    child_join(child);
    shoal_ring_close(ring);
    shoal_domain_close(domain);
}

static void fill_and_park(void *turn)
{
    struct pile pile = {0};

    assert_ok(pile_up(&pile, join_test_domain(), 256 * KiB, 32 * MiB));
    turn_pass(turn, 1);
    child_park();
}

static void a_failing_allocation_recovers_the_dead(void **state)
{
    shoal_domain *domain = open_test(32 * MiB, 0);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(fill_and_park, turn);
    struct pile pile = {0};

    (void)state;
    turn_await(turn, 1);
    assert_status(pile_up(&pile, domain, 64, 64), SHOAL_ERR_NO_MEMORY);
    child_kill(child);
    assert_ok(pile_up(&pile, domain, 32 * MiB, 32 * MiB));
    pile_release(&pile);
    shoal_domain_close(domain);
}

static void pass_through(shoal_ring *from, shoal_ring *to, struct pile *pile)
{
    for (size_t i = 0; i < pile->count; i++) {
        assert_ok(shoal_ring_send(from, pile->tensors[i], 0));
        assert_ok(shoal_ring_recv(to, 0, &pile->tensors[i]));
    }
}

static void what_is_over_the_warm_cap_goes_back(void **state)
{
    shoal_domain *owner = open_test(0, 16 * MiB);
    struct pile pile = {0};
    shoal_ring *from, *to;

    assert_ok(shoal_ring_open(*state, "ring", NULL, &to));
    assert_ok(shoal_ring_open(owner, "ring", NULL, &from));
    for (size_t round = 0; round < 4; round++) {
        size_t bytes = small_and_large[round % 2];

        assert_ok(pile_up(&pile, owner, bytes, 128 * MiB));
        if (round >= 2)
            pass_through(from, to, &pile);
        pile_release(&pile);
        /* Small blocks that another peer released go when their owner next allocates. */
        if (round == 2) {
            assert_ok(pile_up(&pile, owner, bytes, bytes));
            pile_release(&pile);
        }
        assert_in_range(stats_of(owner).resident_bytes, 16 * MiB, 26 * MiB);
        assert_ok(shoal_arena_trim(owner));
        assert_in_range(stats_of(owner).resident_bytes, 0, 3 * MiB);
    }
    shoal_ring_close(from);
    shoal_ring_close(to);
    shoal_domain_close(owner);
}

static long faults_so_far(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
}

static long faults_in_writing(const struct pile *pile, size_t bytes)
{
    long before = faults_so_far();

    for (size_t i = 0; i < pile->count; i++)
        memset(shoal_tensor_data(pile->tensors[i]), 2, bytes);
    return faults_so_far() - before;
}

static void reserved_memory_costs_neither_side_a_page_fault(void **state)
{
    shoal_domain *receiver;
    shoal_ring *from, *to;
    struct pile pile = {0};

    skip_if_sanitized();
    receiver = join_test_domain();
    assert_ok(shoal_ring_open(*state, "ring", NULL, &from));
    assert_ok(shoal_ring_open(receiver, "ring", NULL, &to));
    for (size_t round = 0; round < 2; round++) {
        size_t bytes = small_and_large[round];
        uint64_t used;

        assert_ok(shoal_arena_reserve(*state, 32 * MiB, NULL));
        assert_ok(shoal_arena_reserve(receiver, 0, NULL));
        used = stats_of(*state).used_bytes;
        while (pile.count < 32 * MiB / bytes)
            assert_ok(alloc_bytes(*state, bytes, &pile.tensors[pile.count++]));
        assert_int_equal(stats_of(*state).used_bytes, used);
        assert_int_equal(faults_in_writing(&pile, bytes), 0);
        pass_through(from, to, &pile);
        assert_int_equal(faults_in_writing(&pile, bytes), 0);
        pile_release(&pile);
        assert_ok(shoal_arena_trim(*state));
        assert_int_equal(stats_of(*state).used_bytes, 2 * MiB);
    }
    assert_error(shoal_arena_reserve(*state, 256 * MiB, NULL), SHOAL_ERR_NO_MEMORY, "is full");
    assert_ok(shoal_arena_reserve(receiver, 8 * MiB, NULL));
    shoal_ring_close(to);
    shoal_domain_close(receiver);
    assert_int_equal(stats_of(*state).used_bytes, 2 * MiB);
    shoal_ring_close(from);
}

static void *allocate_once(void *domain)
{
    assert_ok(shoal_tensor_release(patterned_tensor(domain, 4 * MiB, 1)));
    return NULL;
}

static void a_new_thread_inherits_an_ended_threads_blocks(void **state)
{
    pthread_t thread;

    for (int i = 0; i < 10; i++)
        assert_true(!pthread_create(&thread, NULL, allocate_once, *state) &&
                    !pthread_join(thread, NULL));
    assert_int_equal(stats_of(*state).used_bytes, 4 * MiB);
}

static void churn_beside_long_lived_tensors_stays_bounded(void **state)
{
    struct pile kept = {0};
    shoal_tensor tensor;

    assert_ok(pile_up(&kept, *state, 64 * KiB, 32 * MiB));
    for (int i = 0; i < 100000; i++) {
        assert_ok(alloc_bytes(*state, 64 * KiB, &tensor));
        assert_ok(shoal_tensor_release(tensor));
    }
    assert_in_range(stats_of(*state).used_bytes, 32 * MiB, 40 * MiB);
    pile_release(&kept);
}

static void hold_a_gibibyte(void *unused)
{
    struct pile pile = {0};

    (void)unused;
    confine_tmpfs("/dev/shm", 64 * MiB);
    assert_ok(pile_up(&pile, open_test(0, 0), 64 * MiB, GiB));
    assert_that(count_entries("/dev/shm") == 0);
}

static void a_plain_name_is_not_bound_by_dev_shm(void **state)
{
    (void)state;
    child_join(child_start(hold_a_gibibyte, NULL));
}

static void fill_the_file_system(void)
{
    static const char page[4096];
    int fd = open(sandbox_path("tmpfs/filler"), O_WRONLY | O_CREAT, 0600);

    while (write(fd, page, sizeof(page)) > 0)
        continue;
    close(fd);
}

static void make_room(void)
{
    assert_that(!unlink(sandbox_path("tmpfs/filler")));
}

static void run_out_of_tmpfs(void *unused)
{
    shoal_tensor tensor, extra;
    struct pile pile = {0};
    shoal_domain *domain;
    shoal_ring *ring;

    (void)unused;
    assert_that(!mkdir(sandbox_path("tmpfs"), 0700));
    confine_tmpfs(sandbox_path("tmpfs"), 32 * MiB);
    fill_the_file_system();
    assert_error(shoal_domain_open(sandbox_path("tmpfs/job"), NULL, &domain), SHOAL_ERR_NO_MEMORY,
                 "its file system has 0 free");
    assert_that(count_entries(sandbox_path("tmpfs")) == 1);
    make_room();
    assert_ok(shoal_domain_open(sandbox_path("tmpfs/job"), NULL, &domain));
    tensor = patterned_tensor(domain, 1000, 1);

    /* Each table fails in its turn. */
    fill_the_file_system();
    assert_error(shoal_tensor_retain(tensor, &extra), SHOAL_ERR_NO_MEMORY,
                 "needs 65536 more bytes");
    assert_error(shoal_ring_open(domain, "ring", NULL, &ring), SHOAL_ERR_NO_MEMORY, "0 free");
    assert_error(pile_up(&pile, domain, 64, 64 * ARRAY_SIZE(pile.tensors)), SHOAL_ERR_NO_MEMORY,
                 "0 free");
    assert_invariants(domain);
    pile_release(&pile);
    make_room();

    for (size_t i = 0; i < 2; i++) {
        assert_error(pile_up(&pile, domain, small_and_large[i], 64 * MiB), SHOAL_ERR_NO_MEMORY,
                     "its file system has");
        assert_that(pile.count * small_and_large[i] >= 28 * MiB);
        assert_invariants(domain);
        pile_release(&pile);
    }
    assert_ok(shoal_ring_open(domain, "ring", NULL, &ring));
    assert_that(tensor_has_pattern(tensor, 1));
    assert_ok(shoal_arena_trim(domain));
    assert_that(stats_of(domain).resident_bytes < 5 * MiB);
}

static void a_full_tmpfs_fails_the_call_and_nothing_else(void **state)
{
    (void)state;
    child_join(child_start(run_out_of_tmpfs, NULL));
}

static void use_up_the_handles(void *turn)
{
    shoal_domain *domain = join_test_domain();
    shoal_tensor tensor, another;
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, "ring", NULL, &ring));
    assert_ok(shoal_ring_send(ring, patterned_tensor(domain, 64, 1), 0));
    do {
        tensor = patterned_tensor(domain, 64, 2);
        while (!shoal_tensor_retain(tensor, &another))
            continue;
    } while (!strstr(shoal_last_error(), "retained handles"));
    turn_pass(turn, 1);
    child_park();
}

static void recovery_needs_no_room_of_its_own(void **state)
{
    shoal_domain *domain = open_test(8 * MiB, 0);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(use_up_the_handles, turn);

    (void)state;
    turn_await(turn, 1);
    child_kill(child);
    assert_ok(shoal_domain_recover(domain));
    assert_int_equal(stats_of(domain).tensors, 1);
    assert_invariants(domain);
    shoal_domain_close(domain);
}

static void more_than_the_host_has_is_refused_before_it_is_touched(void **state)
{
    uint64_t too_much = 2 * host_memory_limit();
    shoal_domain *domain = open_test(2 * too_much, 0);
    shoal_tensor tensor;

    (void)state;
    assert_error(alloc_bytes(domain, too_much, &tensor), SHOAL_ERR_NO_MEMORY, "the host");
    assert_int_equal(stats_of(domain).used_bytes, 0);
    assert_invariants(domain);
    shoal_domain_close(domain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_full_domain_says_so_and_all_of_it_can_be_reused),
        sandbox_test(idle_large_blocks_are_taken_over),
        sandbox_test(a_waiting_peer_gives_up_its_warm_memory_when_asked),
        sandbox_test(a_failing_allocation_recovers_the_dead),
        domain_test(what_is_over_the_warm_cap_goes_back),
        domain_test(reserved_memory_costs_neither_side_a_page_fault),
        domain_test(a_new_thread_inherits_an_ended_threads_blocks),
        domain_test(churn_beside_long_lived_tensors_stays_bounded),
        sandbox_test(a_plain_name_is_not_bound_by_dev_shm),
        sandbox_test(a_full_tmpfs_fails_the_call_and_nothing_else),
        sandbox_test(recovery_needs_no_room_of_its_own),
        sandbox_test(more_than_the_host_has_is_refused_before_it_is_touched),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
