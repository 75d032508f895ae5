#include "tests/threads/threads.h"

#define THREADS 4

static shoal_ring *exchange;
static shoal_tensor common;
static _Atomic uint64_t successes;

/* A few words, spread over the tensor, all say its size. */
static shoal_tensor make(struct thread *thread)
{
    uint64_t most = one_in(thread, 100) ? MiB : one_in(thread, 10) ? 16 * KiB : 64;
    int64_t length = 1 + (int64_t)draw(thread, most);
    bool zeroed = one_in(thread, 8);
    shoal_tensor tensor;
    int64_t *words;

    assert_ok(shoal_tensor_alloc(thread->domain, SHOAL_INT64, 1, &length,
                                 SHOAL_OPTIONS(tensor, .zeroed = zeroed), &tensor));
    words = shoal_tensor_data(tensor);
    for (int64_t i = 0; i < length; i += 1 + length / 16) {
        assert_that(!zeroed || !words[i]);
        words[i] = length;
    }
    return tensor;
}

static void read_and_release(shoal_tensor tensor)
{
    shoal_tensor_info info;

    assert_ok(shoal_tensor_describe(tensor, &info));
    for (int64_t i = 0; i < info.shape[0]; i += 1 + info.shape[0] / 16)
        assert_that(((const int64_t *)info.data)[i] == info.shape[0]);
    assert_ok(shoal_tensor_release(tensor));
}

static void offer_another_hold(shoal_tensor tensor)
{
    shoal_tensor another;
    int rc;

    assert_ok(shoal_tensor_retain(tensor, &another));
    if ((rc = shoal_ring_send(exchange, another, 0))) {
        assert_status(rc, SHOAL_FULL);
        read_and_release(another);
    }
}

static void do_a_chore(struct thread *thread)
{
    switch (draw(thread, 5)) {
    case 0:
        assert_ok(shoal_arena_trim(thread->domain));
        break;
    case 1:
        assert_ok(shoal_arena_reserve(thread->domain, 2 * MiB, NULL));
        break;
    case 2:
        assert_ok(shoal_domain_recover(thread->domain));
        break;
    case 3:
        assert_that(stats_of(thread->domain).peers == 1);
        break;
    default:
        assert_invariants(thread->domain);
    }
}

/* Readers in several threads must all be ordered before the block's next use. */
static void churn(struct thread *thread)
{
    for (int step = 0; step < 3000; step++) {
        shoal_tensor tensor;

        if (one_in(thread, 3) || shoal_ring_recv(exchange, 0, &tensor))
            tensor = make(thread);
        for (uint64_t holds = draw(thread, 3); holds; holds--)
            offer_another_hold(tensor);
        read_and_release(tensor);
        if (one_in(thread, 200))
            do_a_chore(thread);
    }
}

static void assert_all_is_free(shoal_domain *domain)
{
    assert_ok(shoal_arena_trim(domain));
    assert_int_equal(stats_of(domain).tensors, 0);
    assert_int_equal(stats_of(domain).used_bytes, 0);
}

/* Each wave of threads meets the tensors and the warm caches that the last one left. */
static void holds_pass_between_threads(void **state)
{
    assert_ok(shoal_ring_open(*state, "exchange", SHOAL_OPTIONS(ring, .capacity = 8), &exchange));
    for (int wave = 0; wave < 5; wave++)
        run_threads(*state, THREADS, churn);
    shoal_ring_close(exchange);
    assert_ok(shoal_domain_delete(*state, "exchange"));
    assert_all_is_free(*state);
}

static void retain_the_common_one(struct thread *thread)
{
    shoal_tensor holds[50];

    for (int step = 0; step < 500; step++) {
        size_t count = 1 + draw(thread, ARRAY_SIZE(holds));

        for (size_t i = 0; i < count; i++)
            assert_ok(shoal_tensor_retain(i ? holds[i - 1] : common, &holds[i]));
        for (size_t i = 0; i < count; i++) {
            assert_that(tensor_has_pattern(holds[i], 1));
            assert_ok(shoal_tensor_release(holds[i]));
        }
    }
}

static void one_handle_is_retained_by_all(void **state)
{
    common = patterned_tensor(*state, 16, 1);
    run_threads(*state, THREADS, retain_the_common_one);
    assert_int_equal(stats_of(*state).tensors, 1);
    assert_ok(shoal_tensor_release(common));
    assert_all_is_free(*state);
}

static shoal_tensor contested[2000];

static void release_each(struct thread *thread)
{
    (void)thread;
    for (size_t i = 0; i < ARRAY_SIZE(contested); i++) {
        int rc = shoal_tensor_release(contested[i]);

        assert_that(rc == SHOAL_OK || rc == SHOAL_ERR_STALE);
        count_up(&successes, !rc);
    }
}

static void one_of_racing_releases_succeeds(void **state)
{
    for (size_t i = 0; i < ARRAY_SIZE(contested); i++)
        contested[i] = tensor_saying(*state, i);
    run_threads(*state, THREADS, release_each);
    assert_int_equal(successes, ARRAY_SIZE(contested));
    assert_all_is_free(*state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(holds_pass_between_threads),
        domain_test(one_handle_is_retained_by_all),
        domain_test(one_of_racing_releases_succeeds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
