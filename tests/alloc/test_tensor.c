/* Shapes, handles and sharing. */
#include <stdlib.h>
#include <string.h>

#include "alloc/refill.h"
#include "tests/support/support.h"

static void every_dtype_and_rank(void **state)
{
    static const size_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 1, 1};
    static const int64_t shape[SHOAL_MAX_DIMS] = {3, 1, 2, 5, 1, 7, 2, 3};
    shoal_tensor_info info;
    shoal_tensor tensor;

    for (shoal_dtype dtype = SHOAL_BOOL; dtype <= SHOAL_FLOAT8_E5M2; dtype++) {
        size_t bytes = sizes[dtype];

        assert_string_not_equal(shoal_dtype_name(dtype), "unknown");
        for (int ndim = 0; ndim <= SHOAL_MAX_DIMS; ndim++) {
            bytes *= ndim ? (size_t)shape[ndim - 1] : 1;
            assert_ok(shoal_tensor_alloc(*state, dtype, ndim, shape, NULL, &tensor));
            assert_ok(shoal_tensor_describe(tensor, &info));
            assert_true(info.dtype == dtype && info.ndim == ndim && info.bytes == bytes);
            assert_memory_equal(info.shape, shape, (size_t)ndim * sizeof(*shape));
            assert_int_equal((uintptr_t)info.data % 64, 0);
            assert_ok(shoal_tensor_release(tensor));
        }
    }
    assert_ok(shoal_tensor_alloc(*state, SHOAL_INT32, 2, (int64_t[]){5, 0}, NULL, &tensor));
    assert_ok(shoal_tensor_describe(tensor, &info));
    assert_true(info.data && !info.bytes);
    assert_ok(shoal_tensor_release(tensor));
}

static int alloc_2d(shoal_domain *domain, int64_t rows, int64_t columns)
{
    shoal_tensor tensor;

    return shoal_tensor_alloc(domain, SHOAL_FLOAT32, 2, (int64_t[]){rows, columns}, NULL, &tensor);
}

static void bad_shapes_are_named(void **state)
{
    const int64_t shape[SHOAL_MAX_DIMS + 1] = {0};
    shoal_tensor tensor;

    assert_error(alloc_2d(*state, 3, -2), SHOAL_ERR_SHAPE, "dimension 1 of the shape is negative");
    assert_error(alloc_2d(*state, INT64_C(1) << 31, INT64_C(1) << 31), SHOAL_ERR_SHAPE, "limit");
    assert_error(alloc_2d(*state, 0, INT64_MAX), SHOAL_ERR_SHAPE, "limit");
    assert_error(alloc_2d(*state, 1 << 20, 1 << 20), SHOAL_ERR_NO_MEMORY, "whole capacity");
    assert_error(shoal_tensor_alloc(*state, SHOAL_BOOL, 9, shape, NULL, &tensor), SHOAL_ERR_SHAPE,
                 "not 9");
    assert_status(shoal_tensor_alloc(*state, SHOAL_BOOL, -1, shape, NULL, &tensor),
                  SHOAL_ERR_SHAPE);
    assert_status(shoal_tensor_alloc(*state, SHOAL_BOOL, 1, NULL, NULL, &tensor), SHOAL_ERR_SHAPE);
    assert_status(shoal_tensor_alloc(*state, 0, 1, shape, NULL, &tensor), SHOAL_ERR_DTYPE);
    assert_status(shoal_tensor_alloc(*state, 99, 1, shape, NULL, &tensor), SHOAL_ERR_DTYPE);
    assert_status(shoal_tensor_alloc(NULL, SHOAL_BOOL, 1, shape, NULL, &tensor), SHOAL_ERR_INVALID);
    assert_int_equal(stats_of(*state).used_bytes, 0);
}

/* The short path must not serve what the long one refuses. */
static void a_warm_block_hides_no_mistake(void **state)
{
    const int64_t ones[SHOAL_MAX_DIMS + 1] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    shoal_tensor tensor;

    assert_ok(shoal_tensor_release(patterned_tensor(*state, 4, 1)));
    assert_status(alloc_2d(*state, -1, -1), SHOAL_ERR_SHAPE);
    assert_status(alloc_2d(*state, 0, -1), SHOAL_ERR_SHAPE);
    assert_status(alloc_2d(*state, 1, (INT64_C(1) << 62) + 1), SHOAL_ERR_SHAPE);
    assert_status(shoal_tensor_alloc(*state, SHOAL_BOOL, 9, ones, NULL, &tensor), SHOAL_ERR_SHAPE);
    assert_status(shoal_tensor_alloc(*state, 0, 1, ones, NULL, &tensor), SHOAL_ERR_DTYPE);
    assert_status(shoal_tensor_alloc(*state, SHOAL_BOOL, 1, ones, NULL, NULL), SHOAL_ERR_INVALID);
    assert_int_equal(stats_of(*state).tensors, 0);
}

static int alloc_warm(shoal_domain *domain)
{
    shoal_tensor tensor;
    int rc = shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &(int64_t){100}, NULL, &tensor);

    return rc ? rc : shoal_tensor_release(tensor);
}

static void alloc_in_a_child(void *domain)
{
    assert_status(alloc_warm(domain), SHOAL_ERR_FORKED);
}

static void warm_blocks_outlast_no_trim_fork_or_close(void **state)
{
    (void)state;
    for (int life = 0; life < 2; life++) {
        shoal_domain *domain;
        shoal_tensor kept;

        assert_ok(shoal_domain_open("test", NULL, &domain));
        assert_ok(alloc_warm(domain));
        assert_ok(alloc_warm(domain));
        assert_ok(shoal_arena_trim(domain));
        assert_ok(shoal_tensor_release(patterned_tensor(domain, 64, 1))); /* in its descriptor */
        kept = patterned_tensor(domain, 100, 2);
        assert_ok(shoal_tensor_release(patterned_tensor(domain, 64, 3)));
        assert_true(tensor_has_pattern(kept, 2));
        assert_invariants(domain);

        assert_ok(alloc_warm(domain));
        child_join(child_start(alloc_in_a_child, domain));
        shoal_domain_close(domain);
        for (int block = 0; block < 2; block++)
            assert_status(alloc_warm(domain), SHOAL_ERR_STALE);
        assert_ok(shoal_tensor_release(kept));
    }
}

static void size_classes_are_tight_and_in_order(void **state)
{
    (void)state;
    assert_int_equal(size_class(LARGEST_BLOCK), SIZE_CLASSES - 1);
    assert_int_equal(size_class_bytes(size_class(LARGEST_SMALL)), LARGEST_SMALL);
    for (unsigned index = 0; index < SIZE_CLASSES - 1; index++) {
        assert_int_equal(size_class(size_class_bytes(index)), index);
        assert_int_equal(size_class(size_class_bytes(index) + 1), index + 1);
    }
}

static void a_stale_handle_does_not_reach_the_blocks_next_tensor(void **state)
{
    shoal_tensor old = patterned_tensor(*state, 4096, 1), fresh, copy;
    void *data = shoal_tensor_data(old);
    shoal_tensor_info info;

    assert_ok(shoal_tensor_release(old));
    fresh = patterned_tensor(*state, 4096, 2);
    assert_ptr_equal(shoal_tensor_data(fresh), data);
    assert_error(shoal_tensor_describe(old, &info), SHOAL_ERR_STALE, "stale");
    assert_status(shoal_tensor_retain(old, &copy), SHOAL_ERR_STALE);
    assert_status(shoal_tensor_release(old), SHOAL_ERR_STALE);
    assert_true(tensor_has_pattern(fresh, 2));
    assert_ok(shoal_tensor_release(fresh));

    assert_error(shoal_tensor_describe((shoal_tensor){0}, &info), SHOAL_ERR_INVALID, "zeroed");
    assert_ok(shoal_tensor_release((shoal_tensor){0}));
}

static void zeroed_clears_a_reused_block(void **state)
{
    for (int64_t bytes = 100; bytes < 20000000; bytes *= 100) {
        void *zeros = calloc(1, (size_t)bytes);
        shoal_tensor tensor;

        assert_ok(shoal_tensor_release(patterned_tensor(*state, (size_t)bytes, 1)));
        assert_ok(shoal_tensor_alloc(*state, SHOAL_UINT8, 1, &bytes,
                                     SHOAL_OPTIONS(tensor, .zeroed = true), &tensor));
        assert_memory_equal(shoal_tensor_data(tensor), zeros, (size_t)bytes);
        assert_ok(shoal_tensor_release(tensor));
        free(zeros);
    }
}

static void a_tensor_lives_until_the_last_of_its_limit_of_handles(void **state)
{
    static shoal_tensor handles[SHOAL_MAX_HOLDS];
    shoal_tensor other;

    handles[0] = patterned_tensor(*state, 1000, 1);
    for (size_t i = 1; i < SHOAL_MAX_HOLDS; i++)
        assert_ok(shoal_tensor_retain(handles[i / 2], &handles[i]));
    assert_error(shoal_tensor_retain(handles[0], &other), SHOAL_ERR_LIMIT, "65536 handles");
    assert_invariants(*state);
    for (size_t i = 0; i < SHOAL_MAX_HOLDS - 1; i++)
        assert_ok(shoal_tensor_release(handles[i]));

    other = patterned_tensor(*state, 1000, 2);
    assert_true(tensor_has_pattern(handles[SHOAL_MAX_HOLDS - 1], 1));
    assert_ok(shoal_tensor_release(handles[SHOAL_MAX_HOLDS - 1]));
    assert_ok(shoal_tensor_release(other));
    assert_int_equal(stats_of(*state).tensors, 0);
}

#define PEERS 256
#define EACH 400

static void send_half_and_park(void *turn)
{
    shoal_domain *domain = join_test_domain();
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, "ring", NULL, &ring));
    for (uint64_t i = 0; i < EACH; i++) {
        shoal_tensor tensor = patterned_tensor(domain, 64 + i, 64 + i);

        if (i % 2)
            assert_ok(shoal_ring_send(ring, tensor, 0));
    }
    ++*(turn_t *)turn;
    child_park();
}

static void hundreds_of_peers_with_a_hundred_thousand_tensors(void **state)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    shoal_tensor_info info;
    pid_t children[PEERS];
    shoal_domain *domain;
    shoal_tensor tensor;
    shoal_ring *ring;

    (void)state;
    assert_ok(shoal_domain_open("test", SHOAL_OPTIONS(domain, .capacity = GiB), &domain));
    assert_ok(
        shoal_ring_open(domain, "ring", SHOAL_OPTIONS(ring, .capacity = PEERS * EACH), &ring));
    for (size_t i = 0; i < PEERS; i++)
        children[i] = child_start(send_half_and_park, turn);
    turn_await(turn, PEERS);
    assert_int_equal(stats_of(domain).peers, PEERS + 1);
    assert_int_equal(stats_of(domain).tensors, PEERS * EACH);
    assert_invariants(domain);

    for (size_t i = 0; i < PEERS; i++)
        child_kill(children[i]);
    assert_ok(shoal_domain_recover(domain));
    assert_int_equal(stats_of(domain).tensors, PEERS * EACH / 2);
    assert_invariants(domain);
    while (!shoal_ring_recv(ring, 0, &tensor)) {
        assert_ok(shoal_tensor_describe(tensor, &info));
        assert_true(tensor_has_pattern(tensor, info.bytes));
        assert_ok(shoal_tensor_release(tensor));
    }
    /* The ring. */
    assert_int_equal(stats_of(domain).used_bytes, 4 * MiB);
    shoal_ring_close(ring);
    shoal_domain_close(domain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(every_dtype_and_rank),
        domain_test(bad_shapes_are_named),
        domain_test(a_warm_block_hides_no_mistake),
        sandbox_test(warm_blocks_outlast_no_trim_fork_or_close),
        cmocka_unit_test(size_classes_are_tight_and_in_order),
        domain_test(a_stale_handle_does_not_reach_the_blocks_next_tensor),
        domain_test(zeroed_clears_a_reused_block),
        domain_test(a_tensor_lives_until_the_last_of_its_limit_of_handles),
        sandbox_test(hundreds_of_peers_with_a_hundred_thousand_tensors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
