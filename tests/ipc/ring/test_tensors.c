/* Tensors through both kinds of ring, between processes. */
#include "tests/support/support.h"

static const shoal_ring_kind kinds[] = {SHOAL_RING_SPSC, SHOAL_RING_MPMC};

static shoal_ring *open_ring(shoal_domain *domain, shoal_ring_kind kind, uint32_t capacity)
{
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, kind == SHOAL_RING_SPSC ? "spsc" : "mpmc",
                              SHOAL_OPTIONS(ring, .kind = kind, .capacity = capacity), &ring));
    return ring;
}

static size_t size_of(uint64_t i)
{
    return i % 500 == 499 ? 3 << 20 : i * 37 % 9000;
}

struct sender {
    shoal_ring_kind kind;
    uint64_t count;
    turn_t *park; /* NULL: leave by closing */
};

static void send_patterns(void *argument)
{
    const struct sender *sender = argument;
    shoal_domain *domain = join_test_domain();
    shoal_ring *ring = open_ring(domain, sender->kind, 0);

    for (uint64_t i = 0; i < sender->count; i++)
        assert_ok(shoal_ring_send(ring, patterned_tensor(domain, size_of(i), i), PATIENCE));
    if (sender->park) {
        turn_pass(sender->park, 1);
        child_park();
    }
    shoal_ring_close(ring);
    shoal_domain_close(domain);
}

static void receive_patterns(shoal_ring *ring, uint64_t count)
{
    shoal_tensor_info info;
    shoal_tensor tensor;

    for (uint64_t i = 0; i < count; i++) {
        assert_ok(shoal_ring_recv(ring, PATIENCE, &tensor));
        assert_ok(shoal_tensor_describe(tensor, &info));
        assert_int_equal(info.bytes, size_of(i));
        assert_true(tensor_has_pattern(tensor, i));
        assert_ok(shoal_tensor_release(tensor));
    }
    assert_status(shoal_ring_recv(ring, 0, &tensor), SHOAL_EMPTY);
}

static void a_stream_arrives_whole_and_in_order(void **state)
{
    for (size_t k = 0; k < 2; k++) {
        shoal_ring *ring = open_ring(*state, kinds[k], 8);
        pid_t child = child_start(send_patterns, &(struct sender){kinds[k], 3000, NULL});

        receive_patterns(ring, 3000);
        child_join(child);
        shoal_ring_close(ring);
    }
    assert_int_equal(stats_of(*state).tensors, 0);
}

static void queued_tensors_outlive_their_sender(void **state)
{
    for (size_t round = 0; round < 4; round++) {
        shoal_ring *ring = open_ring(*state, kinds[round % 2], 512);
        uint64_t before = stats_of(*state).used_bytes;
        turn_t *park = round < 2 ? shared_memory(sizeof(*park)) : NULL;
        pid_t child = child_start(send_patterns, &(struct sender){kinds[round % 2], 500, park});

        if (park) {
            turn_await(park, 1);
            child_kill(child);
        } else {
            child_join(child);
        }
        assert_ok(shoal_domain_recover(*state));
        assert_invariants(*state);
        assert_int_equal(stats_of(*state).tensors, 500);
        /* These would land on the queued tensors, had recovery freed them. */
        assert_ok(shoal_tensor_release(patterned_tensor(*state, 8 << 20, 1234)));
        receive_patterns(ring, 500);
        assert_ok(shoal_arena_trim(*state));
        assert_int_equal(stats_of(*state).used_bytes, before);
        shoal_ring_close(ring);
    }
}

static void a_send_consumes_the_handle_only_if_it_succeeds(void **state)
{
    for (size_t k = 0; k < 2; k++) {
        shoal_ring *ring = open_ring(*state, kinds[k], 1);
        shoal_tensor first = patterned_tensor(*state, 100, 1),
                     second = patterned_tensor(*state, 9, 2);
        shoal_tensor received;
        void *data = shoal_tensor_data(first);

        assert_ok(shoal_ring_send(ring, first, 0));
        assert_error(shoal_tensor_release(first), SHOAL_ERR_STALE, "released or sent");
        assert_status(shoal_ring_send(ring, first, PATIENCE), SHOAL_ERR_STALE);
        assert_status(shoal_ring_send(ring, second, 0), SHOAL_FULL);
        assert_error(shoal_ring_send(ring, second, 1000), SHOAL_TIMED_OUT, "room");
        assert_true(tensor_has_pattern(second, 2));

        assert_ok(shoal_ring_recv(ring, 0, &received));
        assert_ptr_equal(shoal_tensor_data(received), data);
        assert_null(shoal_tensor_data(first));
        assert_ok(shoal_tensor_release(received));
        assert_ok(shoal_tensor_release(second));
        shoal_ring_close(ring);
    }
}

static void a_burst_stops_at_a_stale_handle_or_a_full_ring(void **state)
{
    for (size_t k = 0; k < 2; k++) {
        shoal_ring *ring = open_ring(*state, kinds[k], 4);
        shoal_tensor tensors[7], received[7];
        size_t count;

        for (size_t i = 0; i < 7; i++)
            tensors[i] = patterned_tensor(*state, 64, i);
        assert_ok(shoal_tensor_release(tensors[2]));
        assert_ok(shoal_ring_send_burst(ring, tensors, 7, 0, &count));
        assert_int_equal(count, 2);
        assert_status(shoal_ring_send_burst(ring, tensors + 2, 5, 0, &count), SHOAL_ERR_STALE);
        assert_ok(shoal_ring_send_burst(ring, tensors + 3, 4, 0, &count));
        assert_int_equal(count, 2);
        assert_ok(shoal_tensor_release(tensors[5]));
        assert_ok(shoal_tensor_release(tensors[6]));

        assert_ok(shoal_ring_recv_burst(ring, 7, 0, received, &count));
        assert_int_equal(count, 4);
        for (size_t i = 0; i < count; i++) {
            assert_true(tensor_has_pattern(received[i], i < 2 ? i : i + 1));
            assert_ok(shoal_tensor_release(received[i]));
        }
        shoal_ring_close(ring);
    }
}

static void a_tensor_of_another_domain_is_refused(void **state)
{
    shoal_ring *ring = open_ring(*state, SHOAL_RING_MPMC, 0);
    shoal_domain *other;
    shoal_tensor tensor;

    assert_ok(shoal_domain_open("other", NULL, &other));
    tensor = patterned_tensor(other, 64, 1);
    assert_error(shoal_ring_send(ring, tensor, 0), SHOAL_ERR_INVALID, "in domain 'other'");
    assert_ok(shoal_tensor_release(tensor));
    shoal_domain_close(other);
    shoal_ring_close(ring);
}

static void deleting_a_ring_frees_what_it_holds(void **state)
{
    for (size_t k = 0; k < 2; k++) {
        shoal_ring *ring = open_ring(*state, kinds[k], 8);
        shoal_tensor tensor;

        assert_ok(shoal_ring_send(ring, patterned_tensor(*state, 64, 1), 0));
        assert_ok(shoal_domain_delete(*state, kinds[k] == SHOAL_RING_SPSC ? "spsc" : "mpmc"));
        assert_int_equal(stats_of(*state).tensors, 0);
        assert_error(shoal_ring_recv(ring, PATIENCE, &tensor), SHOAL_ERR_NOT_FOUND, "deleted");
        assert_ok(shoal_ring_send(ring, patterned_tensor(*state, 64, 2), 0));
        shoal_ring_close(ring);
        assert_ok(shoal_arena_trim(*state));
        assert_int_equal(stats_of(*state).used_bytes, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_stream_arrives_whole_and_in_order),
        domain_test(queued_tensors_outlive_their_sender),
        domain_test(a_send_consumes_the_handle_only_if_it_succeeds),
        domain_test(a_burst_stops_at_a_stale_handle_or_a_full_ring),
        domain_test(a_tensor_of_another_domain_is_refused),
        domain_test(deleting_a_ring_frees_what_it_holds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
