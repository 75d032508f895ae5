#include <stdio.h>

#include "tests/threads/threads.h"

#define THREADS 4
#define VARIABLES 500
#define LENGTH 32

static _Atomic uint64_t initializations, creations, deletions;

static int fill(const shoal_shard *shard, void *value)
{
    count_up(&initializations, 1);
    for (int i = 0; i < LENGTH; i++)
        ((int32_t *)shard->view.data)[i] = *(int32_t *)value;
    return 0;
}

static void open_every_variable(struct thread *thread)
{
    for (int32_t value = 1; value <= VARIABLES; value++) {
        shoal_variable *variable;
        shoal_tensor_info view;
        char name[16];

        snprintf(name, sizeof(name), "v%d", value);
        assert_ok(
            shoal_variable_open(thread->domain, name,
                                SHOAL_OPTIONS(variable, .dtype = SHOAL_INT32, .ndim = 1,
                                              .shape = {LENGTH}, .fill = fill, .context = &value),
                                &variable));
        assert_ok(shoal_variable_view(variable, &view));
        for (int i = 0; i < LENGTH; i++)
            assert_that(((int32_t *)view.data)[i] == value);
        shoal_variable_close(variable);
    }
}

static void a_variable_is_initialised_once(void **state)
{
    run_threads(*state, THREADS, open_every_variable);
    assert_int_equal(initializations, VARIABLES);
    assert_int_equal(stats_of(*state).objects, VARIABLES);
}

static void use_ring(struct thread *thread, shoal_ring *ring)
{
    shoal_tensor tensor;

    for (uint64_t left = draw(thread, 4); left; left--)
        if (shoal_ring_send(ring, tensor = tensor_saying(thread->domain, left), 0))
            consume_tensor(tensor);
    if (!shoal_ring_recv(ring, 0, &tensor))
        consume_tensor(tensor);
}

static void create_use_and_delete(struct thread *thread)
{
    for (int step = 0; step < 5000; step++) {
        const char *name = one_in(thread, 2) ? "a" : "b";
        shoal_open_mode mode = one_in(thread, 2) ? SHOAL_CREATE : SHOAL_JOIN;
        shoal_ring *ring = NULL;
        int rc = shoal_ring_open(thread->domain, name,
                                 SHOAL_OPTIONS(ring, .mode = mode, .capacity = 4), &ring);

        assert_that(!rc || rc == (mode == SHOAL_CREATE ? SHOAL_ERR_EXISTS : SHOAL_ERR_NOT_FOUND));
        count_up(&creations, !rc && mode == SHOAL_CREATE);
        if (one_in(thread, 3))
            count_up(&deletions, !shoal_domain_delete(thread->domain, name));
        if (ring)
            use_ring(thread, ring);
        shoal_ring_close(ring);
        if (one_in(thread, 500))
            assert_invariants(thread->domain);
    }
}

static void objects_are_deleted_under_their_users(void **state)
{
    run_threads(*state, THREADS, create_use_and_delete);
    deletions += !shoal_domain_delete(*state, "a");
    deletions += !shoal_domain_delete(*state, "b");
    assert_int_equal(creations, deletions);
    assert_ok(shoal_arena_trim(*state));
    assert_int_equal(stats_of(*state).used_bytes, 0);
}

/* Attachments have mappings of their own, but share the process's tables. */
static void come_and_go(struct thread *thread)
{
    for (int step = 0; step < 40; step++) {
        const char *name = one_in(thread, 2) ? "test" : "passing";
        shoal_domain *domain;
        shoal_tensor tensor;

        assert_ok(shoal_domain_open(name, SHOAL_OPTIONS(domain, .capacity = 64 * MiB), &domain));
        tensor = tensor_saying(domain, 7);
        consume_tensor(tensor_saying(thread->domain, 8));
        if (one_in(thread, 2)) {
            shoal_domain_close(domain);
            assert_that(consume_tensor(tensor) == 7);
        } else {
            assert_that(consume_tensor(tensor) == 7);
            shoal_domain_close(domain);
        }
    }
}

static void domains_are_opened_and_closed_at_once(void **state)
{
    run_threads(*state, THREADS, come_and_go);
    assert_int_equal(stats_of(*state).peers, 1);
    assert_int_equal(stats_of(*state).tensors, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_variable_is_initialised_once),
        domain_test(objects_are_deleted_under_their_users),
        domain_test(domains_are_opened_and_closed_at_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
