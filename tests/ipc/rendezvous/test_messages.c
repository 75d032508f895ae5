/* Sending and receiving. The first cases follow the tests of TensorFlow's rendezvous. */
#include <malloc.h>

#include "alloc/heap.h"
#include "shm/lock.h"
#include "tests/ipc/rendezvous/fixture.h"

#define IN_ORDER 10000

static void a_message_arrives_uncopied_with_its_tag_and_sender(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    shoal_message sent = make_message(*state, 123), got;
    void *data = shoal_tensor_data(sent.tensor);

    assert_ok(shoal_rendezvous_send(rv, KEY("k"), &sent, 0));
    assert_status(shoal_tensor_release(sent.tensor), SHOAL_ERR_STALE);
    assert_ok(shoal_rendezvous_recv(rv, KEY("k"), 0, &got));
    assert_that(shoal_tensor_data(got.tensor) == data && got.sender == shoal_domain_self(*state));
    assert_int_equal(consume(&got), 123);
    assert_status(try_receive(rv, "k"), SHOAL_EMPTY);
    shoal_rendezvous_close(rv);
}

static void receive_in_order(void *unused)
{
    shoal_rendezvous *rv = open_rendezvous(join_test_domain(), 0, 0);

    (void)unused;
    for (uint64_t i = 0; i < IN_ORDER; i++)
        assert_that(receive_value(rv, "k") == i);
}

static void a_waiting_receiver_gets_one_keys_messages_in_order(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 4, 5);
    pid_t child = child_start(receive_in_order, NULL);

    child_await_sleep(child);
    for (uint64_t i = 0; i < IN_ORDER; i++)
        send_value(*state, rv, "k", i);
    child_join(child);
    shoal_rendezvous_close(rv);
}

static void a_dead_tensor_takes_one_place(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    shoal_message message = {.is_dead = true};

    assert_ok(shoal_rendezvous_send(rv, KEY("k"), &message, 0));
    send_value(*state, rv, "k", 7);
    assert_ok(shoal_rendezvous_recv(rv, KEY("k"), 0, &message));
    assert_that(message.is_dead && !message.tensor.opaque[0]);
    assert_int_equal(receive_value(rv, "k"), 7);
    shoal_rendezvous_close(rv);
}

static void a_receive_that_timed_out_swallows_nothing(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    shoal_message message;

    assert_error(shoal_rendezvous_recv(rv, KEY("k"), SHOAL_MILLISECONDS(10), &message),
                 SHOAL_TIMED_OUT, "rendezvous 'rv': timed out waiting for a message");
    send_value(*state, rv, "k", 7);
    assert_int_equal(receive_value(rv, "k"), 7);
    shoal_rendezvous_close(rv);
}

static void keys_are_compared_as_whole_bytes(void **state)
{
    static const char zeros[SHOAL_MAX_KEY + 1];
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    shoal_message message;

    for (uint64_t size = 0; size <= SHOAL_MAX_KEY; size++)
        assert_ok(shoal_rendezvous_send(rv, zeros, size, &(shoal_message){.tag = size}, 0));
    for (uint64_t size = SHOAL_MAX_KEY + 1; size--;) {
        assert_ok(shoal_rendezvous_recv(rv, zeros, size, 0, &message));
        assert_int_equal(message.tag, size);
    }
    assert_error(shoal_rendezvous_send(rv, zeros, sizeof(zeros), &message, 0), SHOAL_ERR_LIMIT,
                 "at most 256 bytes");
    assert_ok(try_send_bare(rv, "/cpu:0;1;/cpu:0;e;0:0"));
    assert_status(try_receive(rv, "/CPU:0;1;/cpu:0;e;0:0"), SHOAL_EMPTY);
    shoal_rendezvous_close(rv);
}

static void the_depth_is_exact_on_every_lap(void **state)
{
    for (uint32_t depth = 1; depth <= 9; depth++) {
        shoal_rendezvous *rv = open_rendezvous(*state, 1, depth);
        shoal_message message = make_message(*state, 5);

        for (uint32_t i = 0; i < depth; i++)
            assert_ok(try_send_bare(rv, "k"));
        for (int step = 0; step < 40; step++) {
            assert_status(shoal_rendezvous_send(rv, KEY("k"), &message, 0), SHOAL_FULL);
            assert_ok(try_receive(rv, "k"));
            assert_ok(try_send_bare(rv, "k"));
        }
        assert_error(shoal_rendezvous_send(rv, KEY("k"), &message, MILLISECOND), SHOAL_TIMED_OUT,
                     "room on the key");
        assert_error(shoal_rendezvous_send(rv, KEY("j"), &message, MILLISECOND), SHOAL_TIMED_OUT,
                     "a free channel");
        consume(&message);
        assert_invariants(*state);
        shoal_rendezvous_close(rv);
        assert_ok(shoal_domain_delete(*state, "rv"));
    }
}

static void a_channel_can_have_a_smaller_depth(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 8);
    shoal_channel *channel = resolve(rv, "k");
    const shoal_message bare = {0};

    assert_error(shoal_channel_set_depth(channel, 9), SHOAL_ERR_LIMIT, "depth of 8");
    assert_ok(shoal_channel_set_depth(channel, 2));
    assert_ok(shoal_channel_send(channel, &bare, 0));
    assert_ok(shoal_channel_send(channel, &bare, 0));
    assert_status(shoal_channel_send(channel, &bare, 0), SHOAL_FULL);
    assert_ok(try_send_bare(rv, "k"));
    assert_ok(try_receive(rv, "k"));
    assert_status(shoal_channel_send(channel, &bare, 0), SHOAL_FULL);
    assert_ok(shoal_channel_set_depth(channel, 0));
    assert_ok(shoal_channel_send(channel, &bare, 0));
    shoal_channel_close(channel);
    shoal_rendezvous_close(rv);
}

static void hold_the_arenas_lock(void *turn)
{
    shoal_domain *domain = join_test_domain();

    assert_ok(lock_acquire(domain, &heap_of(domain)->header->lock, "the lock", PATIENCE));
    turn_pass(turn, 1);
    child_park();
}

static void messages_without_a_tensor_take_no_lock_up_to_their_limit(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 1, 2 * SHOAL_MAX_HOLDS);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(hold_the_arenas_lock, turn);

    turn_await(turn, 1);
    for (int i = 0; i < 65535; i++)
        assert_ok(try_send_bare(rv, "k"));
    assert_error(try_send_bare(rv, "k"), SHOAL_ERR_LIMIT, "no more messages without a tensor");
    assert_ok(try_receive(rv, "k"));
    assert_ok(try_send_bare(rv, "k"));
    child_kill(child);
    shoal_rendezvous_close(rv);
}

static void a_receive_that_names_a_node_gets_a_copy_there(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    int node = shoal_numa_current_node(), found;
    const shoal_recv_options *on_node = SHOAL_OPTIONS(recv, .placement = {SHOAL_PLACE_NODE, node});
    shoal_message message = {.tag = 9}, got;
    shoal_tensor_info source, copy;
    shoal_tensor kept;

    assert_ok(shoal_tensor_alloc(*state, SHOAL_FLOAT32, 3, (int64_t[]){3, 5, 70}, NULL, &kept));
    assert_ok(shoal_tensor_describe(kept, &source));
    for (size_t i = 0; i < source.bytes; i++)
        ((uint8_t *)source.data)[i] = (uint8_t)(i % 251);
    for (int dead = 0; dead < 2; dead++) {
        message.is_dead = dead;
        assert_ok(shoal_tensor_retain(kept, &message.tensor));
        assert_ok(shoal_rendezvous_send(rv, KEY("k"), &message, 0));
        assert_ok(shoal_rendezvous_recv_with(rv, KEY("k"), on_node, 0, &got));
        assert_ok(shoal_tensor_describe(got.tensor, &copy));
        assert_that((copy.data == source.data) == dead && got.tag == 9);
        assert_that(copy.dtype == SHOAL_FLOAT32 && copy.ndim == 3 && copy.bytes == source.bytes);
        assert_memory_equal(copy.shape, source.shape, sizeof(copy.shape));
        assert_memory_equal(copy.data, source.data, source.bytes);
        if (!dead && !shoal_numa_node_of(copy.data, &found))
            assert_int_equal(found, node);
        assert_ok(shoal_tensor_release(got.tensor));
    }
    assert_ok(try_send_bare(rv, "k"));
    assert_ok(shoal_rendezvous_recv_with(rv, KEY("k"), on_node, 0, &got));
    assert_that(!got.tensor.opaque[0]);
    assert_ok(shoal_tensor_release(kept));
    assert_int_equal(stats_of(*state).tensors, 0);
    shoal_rendezvous_close(rv);
}

static void a_copy_that_fails_consumes_nothing(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, 0, 0);
    shoal_message message = {0};

    assert_ok(
        shoal_tensor_alloc(*state, SHOAL_UINT8, 1, &(int64_t){130 * MiB}, NULL, &message.tensor));
    assert_ok(shoal_rendezvous_send(rv, KEY("k"), &message, 0));
    assert_status(
        shoal_rendezvous_recv_with(rv, KEY("k"), SHOAL_OPTIONS(recv, .copy = true), 0, &message),
        SHOAL_ERR_NO_MEMORY);
    assert_error(
        shoal_rendezvous_recv_with(
            rv, KEY("k"), SHOAL_OPTIONS(recv, .placement = {SHOAL_PLACE_NODE, -1}), 0, &message),
        SHOAL_ERR_INVALID, "node");
    assert_ok(shoal_rendezvous_recv(rv, KEY("k"), 0, &message));
    assert_ok(shoal_tensor_release(message.tensor));
    shoal_rendezvous_close(rv);
}

#define WARM_STEPS 100000
#define STEPS_AHEAD 100

static uint64_t fresh_steps(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    return 3 * WARM_STEPS;
#else
    return 10000000;
#endif
}

/* Runs at most STEPS_AHEAD in front, as there are no more channels. */
static void send_on_fresh_keys(void *unused)
{
    shoal_domain *domain = join_test_domain();
    shoal_rendezvous *rv = open_rendezvous(domain, 0, 0);

    (void)unused;
    for (uint64_t step = 0; step < fresh_steps() + STEPS_AHEAD; step++) {
        shoal_message message = {.tag = step};

        assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT64, 0, NULL, NULL, &message.tensor));
        *(uint64_t *)shoal_tensor_data(message.tensor) = step;
        assert_ok(shoal_rendezvous_send(rv, &step, sizeof(step), &message, PATIENCE));
    }
    child_park();
}

static void ten_million_fresh_keys_take_constant_memory(void **state)
{
    shoal_rendezvous *rv = open_rendezvous(*state, STEPS_AHEAD, 4);
    pid_t child = child_start(send_on_fresh_keys, NULL);
    shoal_domain_stats warm = {0}, end;
    size_t heap_bytes = 0;

    for (uint64_t step = 0; step < fresh_steps(); step++) {
        shoal_message message;

        assert_ok(shoal_rendezvous_recv(rv, &step, sizeof(step), PATIENCE, &message));
        assert_that(message.tag == step && *(uint64_t *)shoal_tensor_data(message.tensor) == step);
        assert_ok(shoal_tensor_release(message.tensor));
        if (step == WARM_STEPS) {
            warm = stats_of(*state);
            heap_bytes = mallinfo2().uordblks;
        }
    }
    end = stats_of(*state);
    assert_int_equal(end.used_bytes, warm.used_bytes);
    assert_int_equal(end.resident_bytes, warm.resident_bytes);
    assert_int_equal(mallinfo2().uordblks, heap_bytes);
    child_kill(child);
    shoal_rendezvous_close(rv);
}

#define CROWD 3
#define EACH 20000

static void send_and_receive_on_own_key(void *argument)
{
    shoal_rendezvous *rv = open_rendezvous(join_test_domain(), 0, 0);
    shoal_message message;

    for (uint64_t i = 0; i < EACH; i++) {
        assert_ok(shoal_rendezvous_send(rv, argument, 1, &(shoal_message){.tag = i}, PATIENCE));
        assert_ok(shoal_rendezvous_recv(rv, argument, 1, 0, &message));
        assert_that(message.tag == i);
    }
}

static void senders_of_different_keys_share_one_channel(void **state)
{
    static char keys[CROWD] = {'a', 'b', 'c'};
    shoal_rendezvous *rv = open_rendezvous(*state, 1, 1);
    pid_t children[CROWD];

    for (size_t i = 0; i < CROWD; i++)
        children[i] = child_start(send_and_receive_on_own_key, &keys[i]);
    for (size_t i = 0; i < CROWD; i++)
        child_join(children[i]);
    shoal_rendezvous_close(rv);
}

static void count_what_arrives(void *argument)
{
    shoal_rendezvous *rv = open_rendezvous(join_test_domain(), 0, 0);
    _Atomic uint8_t *counts = argument;

    for (uint64_t i = 0; i < EACH; i++)
        atomic_fetch_add(&counts[receive_value(rv, "k")], 1);
}

static void each_message_goes_to_exactly_one_process(void **state)
{
    const size_t total = (size_t)CROWD * EACH;
    shoal_rendezvous *rv = open_rendezvous(*state, 2, 50);
    _Atomic uint8_t *counts = shared_memory(total);
    pid_t children[CROWD];

    for (size_t i = 0; i < CROWD; i++)
        children[i] = child_start(count_what_arrives, (void *)counts);
    for (uint64_t i = 0; i < total; i++)
        send_value(*state, rv, "k", i);
    for (size_t i = 0; i < CROWD; i++)
        child_join(children[i]);
    for (uint64_t i = 0; i < total; i++)
        assert_int_equal(counts[i], 1);
    shoal_rendezvous_close(rv);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_message_arrives_uncopied_with_its_tag_and_sender),
        domain_test(a_waiting_receiver_gets_one_keys_messages_in_order),
        domain_test(a_dead_tensor_takes_one_place),
        domain_test(a_receive_that_timed_out_swallows_nothing),
        domain_test(keys_are_compared_as_whole_bytes),
        domain_test(the_depth_is_exact_on_every_lap),
        domain_test(a_channel_can_have_a_smaller_depth),
        domain_test(messages_without_a_tensor_take_no_lock_up_to_their_limit),
        domain_test(a_receive_that_names_a_node_gets_a_copy_there),
        domain_test(a_copy_that_fails_consumes_nothing),
        domain_test(ten_million_fresh_keys_take_constant_memory),
        domain_test(senders_of_different_keys_share_one_channel),
        domain_test(each_message_goes_to_exactly_one_process),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
