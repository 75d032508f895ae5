/* Broadcast rings: who gets what, who holds whom back, and when tensors are freed. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shm/base/clock.h"
#include "shm/base/hash.h"
#include "tests/support/support.h"

#define BROADCAST(...) SHOAL_OPTIONS(ring, .kind = SHOAL_RING_BROADCAST, __VA_ARGS__)
#define WORDS 64
#define READERS 3

static shoal_ring *open_ring(shoal_domain *domain, const shoal_ring_options *options)
{
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, "steps", options, &ring));
    return ring;
}

static shoal_ring *open_reader(shoal_domain *domain)
{
    shoal_ring *ring = open_ring(domain, NULL);

    assert_ok(shoal_ring_subscribe(ring));
    return ring;
}

static shoal_ring_info info_of(shoal_ring *ring)
{
    shoal_ring_info info = {0};

    assert_ok(shoal_ring_describe(ring, &info));
    return info;
}

static uint64_t lost_by(shoal_ring *ring)
{
    uint64_t lost;

    assert_ok(shoal_ring_lost(ring, &lost));
    return lost;
}

static int push(shoal_ring *ring, uint64_t value, uint64_t timeout)
{
    return shoal_ring_push(ring, &value, sizeof(value), timeout);
}

static void push_range(shoal_ring *ring, uint64_t from, uint64_t to)
{
    for (; from < to; from++)
        assert_ok(push(ring, from, 0));
}

static void drain_range(shoal_ring *ring, uint64_t from, uint64_t to)
{
    uint64_t value;

    for (; from < to; from++) {
        assert_ok(shoal_ring_pop(ring, sizeof(value), 0, &value));
        assert_int_equal(value, from);
    }
    assert_status(shoal_ring_pop(ring, sizeof(value), 0, &value), SHOAL_EMPTY);
}

static void receive_pattern(shoal_ring *ring, uint64_t seed)
{
    shoal_tensor tensor;

    assert_ok(shoal_ring_recv(ring, PATIENCE, &tensor));
    assert_that(tensor_has_pattern(tensor, seed));
    assert_ok(shoal_tensor_release(tensor));
}

static void subscribe_and_park(void *turn)
{
    open_reader(join_test_domain());
    turn_pass(turn, 1);
    child_park();
}

static pid_t start_idle_reader(void)
{
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(subscribe_and_park, turn);

    turn_await(turn, 1);
    return child;
}

static void a_reader_gets_what_is_pushed_while_it_is_subscribed(void **state)
{
    shoal_ring *writer = open_ring(*state, BROADCAST(.capacity = 4, .record_size = 8));
    shoal_ring *early, *late = open_ring(*state, NULL);

    push_range(writer, 0, 21);
    early = open_reader(*state);
    push_range(writer, 21, 23);
    drain_range(late, 0, 0); /* the first pop subscribes */
    push_range(writer, 23, 25);
    assert_ok(shoal_ring_subscribe(early));
    assert_status(push(writer, 25, 0), SHOAL_FULL);
    assert_int_equal(info_of(writer).length, 4);
    assert_int_equal(info_of(writer).subscribers, 2);
    drain_range(early, 21, 25);
    push_range(writer, 25, 27);
    assert_status(push(writer, 27, 0), SHOAL_FULL);

    assert_ok(shoal_ring_unsubscribe(late));
    assert_ok(shoal_ring_unsubscribe(late));
    push_range(writer, 27, 28);
    assert_ok(shoal_ring_subscribe(late));
    push_range(writer, 28, 29);
    drain_range(late, 28, 29);
    drain_range(early, 25, 29);
    assert_int_equal(lost_by(early), 0);
    shoal_ring_close(early);
    shoal_ring_close(late);
    assert_int_equal(info_of(writer).subscribers, 0);
    shoal_ring_close(writer);
}

static void bursts_and_slots_wrap_at_any_record_size(void **state)
{
    for (uint32_t size = 1; size <= 70; size++) {
        shoal_ring *ring = open_ring(*state, BROADCAST(.capacity = 4, .record_size = size));
        uint8_t sent[6 * 70], got[6 * 70];
        const void *read;
        void *written;
        size_t count;

        assert_ok(shoal_ring_subscribe(ring));
        for (uint64_t round = 0; round < 6; round++) {
            for (size_t i = 0; i < sizeof(sent); i++)
                sent[i] = (uint8_t)hash_mix(round << 16 | i);
            assert_ok(shoal_ring_begin_push(ring, 0, &written));
            memcpy(written, sent, size);
            assert_ok(shoal_ring_end_push(ring));
            assert_ok(shoal_ring_push_burst(ring, sent + size, size, 5, 0, &count));
            assert_int_equal(count, 3);
            assert_ok(shoal_ring_begin_pop(ring, 0, &read));
            memcpy(got, read, size);
            assert_status(shoal_ring_begin_push(ring, 0, &written), SHOAL_FULL);
            assert_ok(shoal_ring_end_pop(ring));
            assert_error(shoal_ring_end_pop(ring), SHOAL_ERR_INVALID, "begin_pop");
            assert_ok(shoal_ring_pop_burst(ring, size, 5, 0, got + size, &count));
            assert_int_equal(count, 3);
            assert_memory_equal(got, sent, (size_t)4 * size);
        }
        shoal_ring_close(ring);
        assert_ok(shoal_domain_delete(*state, "steps"));
    }
}

/* Items that show whether they are whole, on a ring of wide records, of any length or of tensors.
 */
static struct stream {
    shoal_ring_info info;
    uint64_t count;
    turn_t joined;
} * stream;

static size_t words_in(uint64_t item)
{
    return stream->info.variable_length ? 1 + item % WORDS : WORDS;
}

static void put(shoal_domain *domain, shoal_ring *ring, uint64_t item)
{
    uint64_t words[WORDS];
    shoal_tensor tensor;

    for (size_t i = 0; i < WORDS; i++)
        words[i] = item + i;
    if (stream->info.variable_length) {
        assert_ok(shoal_ring_push_bytes(ring, words, words_in(item) * 8, PATIENCE));
    } else if (stream->info.record_size) {
        assert_ok(shoal_ring_push(ring, words, sizeof(words), PATIENCE));
    } else {
        assert_ok(shoal_tensor_alloc(domain, SHOAL_UINT64, 1, &(int64_t){WORDS}, NULL, &tensor));
        memcpy(shoal_tensor_data(tensor), words, sizeof(words));
        assert_ok(shoal_ring_send(ring, tensor, PATIENCE));
    }
}

/* Returns how many it got. */
static size_t get(shoal_ring *ring, size_t most, uint64_t (*items)[WORDS])
{
    shoal_tensor tensors[READERS];
    size_t count = 1, size;

    if (stream->info.variable_length) {
        assert_ok(shoal_ring_pop_bytes(ring, sizeof(*items), PATIENCE, items, &size));
        assert_that(size == words_in(items[0][0]) * 8);
    } else if (stream->info.record_size) {
        assert_ok(shoal_ring_pop_burst(ring, sizeof(*items), most, PATIENCE, items, &count));
    } else {
        assert_ok(shoal_ring_recv_burst(ring, most, PATIENCE, tensors, &count));
        for (size_t i = 0; i < count; i++) {
            memcpy(items[i], shoal_tensor_data(tensors[i]), sizeof(*items));
            assert_ok(shoal_tensor_release(tensors[i]));
        }
    }
    return count;
}

static void read_stream(void *most)
{
    shoal_ring *ring = open_reader(join_test_domain());
    uint64_t items[READERS][WORDS];

    atomic_fetch_add(&stream->joined, 1);
    for (uint64_t next = 0; next < stream->count;) {
        size_t count = get(ring, *(size_t *)most, items);
        uint64_t lost = lost_by(ring);

        assert_that(!lost || stream->info.lossy);
        next += lost;
        for (size_t i = 0; i < count; i++, next++)
            for (size_t word = 0; word < words_in(next); word++)
                assert_that(items[i][word] == next + word);
    }
    shoal_ring_close(ring);
}

static void run_stream(shoal_domain *domain, const shoal_ring_options *options, uint64_t count)
{
    shoal_ring *ring = open_ring(domain, options);
    pid_t readers[READERS];

    stream = shared_memory(sizeof(*stream));
    *stream = (struct stream){info_of(ring), count, 0};
    for (size_t i = 0; i < READERS; i++)
        readers[i] = child_start(read_stream, &(size_t){i + 1});
    turn_await(&stream->joined, READERS);
    for (uint64_t item = 0; item < count; item++)
        put(domain, ring, item);
    for (size_t i = 0; i < READERS; i++)
        child_join(readers[i]);
    assert_ok(shoal_domain_recover(domain));
    assert_int_equal(stats_of(domain).tensors, 0);
    assert_invariants(domain);
    shoal_ring_close(ring);
    assert_ok(shoal_domain_delete(domain, "steps"));
    assert_ok(shoal_arena_trim(domain));
    assert_int_equal(stats_of(domain).used_bytes, 0);
}

static void every_reader_gets_the_whole_stream(void **state)
{
    run_stream(*state, BROADCAST(.capacity = 64, .record_size = WORDS * 8), 20000);
    run_stream(*state, BROADCAST(.capacity = 64, .variable_length = true), 20000);
    run_stream(*state, BROADCAST(.capacity = 64), 20000);
}

static void overtaken_readers_get_whole_items_and_exact_counts(void **state)
{
    for (uint32_t capacity = 1; capacity <= 16; capacity *= 4) {
        run_stream(*state, BROADCAST(.lossy = true, .capacity = capacity, .record_size = WORDS * 8),
                   300000);
        run_stream(*state, BROADCAST(.lossy = true, .capacity = capacity, .variable_length = true),
                   100000);
        run_stream(*state, BROADCAST(.lossy = true, .capacity = capacity), 100000);
    }
}

static void come_and_go(void *argument)
{
    shoal_ring *ring = open_ring(join_test_domain(), NULL);
    uint64_t first[1][WORDS] = {0}, second[1][WORDS] = {0};

    (void)argument;
    for (int visit = 0; visit < 300; visit++) {
        get(ring, 1, first);
        get(ring, 1, second);
        assert_that(second[0][0] == first[0][0] + 1 &&
                    first[0][WORDS - 1] == first[0][0] + WORDS - 1);
        assert_ok(shoal_ring_unsubscribe(ring));
    }
    atomic_fetch_add(&stream->joined, 1);
}

static void readers_come_and_go_beside_a_busy_writer(void **state)
{
    shoal_ring *ring = open_ring(*state, BROADCAST(.capacity = 2));
    uint64_t deadline = clock_now() + PATIENCE;
    pid_t readers[READERS];

    stream = shared_memory(sizeof(*stream));
    for (size_t i = 0; i < READERS; i++)
        readers[i] = child_start(come_and_go, NULL);
    for (uint64_t item = 0; stream->joined < READERS && clock_now() < deadline; item++)
        put(*state, ring, item);
    assert_int_equal(stats_of(*state).tensors, 0);
    for (size_t i = 0; i < READERS; i++)
        child_join(readers[i]);
    shoal_ring_close(ring);
}

static void a_lossy_ring_keeps_the_newest_and_counts_the_rest(void **state)
{
    shoal_ring *ring = open_ring(*state, BROADCAST(.capacity = 4, .record_size = 8, .lossy = true));
    uint64_t values[10] = {100, 101, 102, 103, 104, 105, 106, 107, 108, 109};
    const void *slot;
    size_t count;

    assert_ok(shoal_ring_subscribe(ring));
    push_range(ring, 0, 4);
    drain_range(ring, 0, 4);
    assert_int_equal(lost_by(ring), 0);
    push_range(ring, 4, 9);
    drain_range(ring, 5, 9);
    push_range(ring, 9, 100);
    assert_ok(shoal_ring_push_burst(ring, values, 8, 10, 0, &count));
    assert_int_equal(count, 10);
    assert_int_equal(info_of(ring).length, 4);
    drain_range(ring, 106, 110);
    assert_int_equal(lost_by(ring), 1 + 97);
    assert_int_equal(lost_by(ring), 0);
    assert_error(shoal_ring_begin_pop(ring, 0, &slot), SHOAL_ERR_KIND, "lossy");
    shoal_ring_close(ring);
}

static void a_stopped_reader_is_named_and_a_dead_one_evicted(void **state)
{
    shoal_ring *writer = open_ring(*state, BROADCAST(.capacity = 2, .record_size = 8));
    shoal_ring *prompt = open_reader(*state);
    pid_t slow = start_idle_reader();
    char pid[32];

    child_stop(slow);
    push_range(writer, 0, 2);
    drain_range(prompt, 0, 2);
    (void)snprintf(pid, sizeof(pid), "pid %d", slow);
    assert_error(push(writer, 2, SHOAL_MILLISECONDS(300)), SHOAL_TIMED_OUT, pid);
    assert_int_equal(info_of(writer).subscribers, 2);

    /* Even a writer that only tries, and so does no chores, must notice. */
    child_kill(slow);
    usleep(10000);
    assert_ok(push(writer, 2, 0));
    assert_int_equal(info_of(writer).subscribers, 1);
    drain_range(prompt, 2, 3);
    shoal_ring_close(prompt);
    shoal_ring_close(writer);
}

static void a_dead_reader_that_is_in_nobodys_way_is_evicted_too(void **state)
{
    for (int lossy = 0; lossy < 2; lossy++) {
        shoal_ring *writer = open_ring(*state, BROADCAST(.capacity = 64, .lossy = lossy));

        child_kill(start_idle_reader());
        for (uint64_t i = 0; i < 4; i++) {
            assert_ok(shoal_ring_send(writer, patterned_tensor(*state, 64, i), 0));
            usleep(4000);
        }
        assert_int_equal(info_of(writer).subscribers, 0);
        assert_int_equal(stats_of(*state).tensors, 0);
        shoal_ring_close(writer);
        assert_ok(shoal_domain_delete(*state, "steps"));
    }
}

static void the_readers_are_limited_to_the_living(void **state)
{
    shoal_ring *first = open_ring(*state, BROADCAST(.readers = 2, .record_size = 8));
    shoal_ring *third = open_ring(*state, NULL);
    pid_t second = start_idle_reader();
    uint64_t value;

    assert_ok(shoal_ring_subscribe(first));
    assert_error(shoal_ring_subscribe(third), SHOAL_ERR_LIMIT, "limit of 2 readers");
    assert_status(shoal_ring_pop(third, 8, PATIENCE, &value), SHOAL_ERR_LIMIT);
    child_kill(second);
    assert_ok(shoal_ring_subscribe(third));
    shoal_ring_close(first);
    shoal_ring_close(third);
}

static void send_two_and_park(void *turn)
{
    shoal_domain *domain = join_test_domain();
    shoal_ring *ring = open_ring(domain, NULL);

    for (uint64_t i = 0; i < 2; i++)
        assert_ok(shoal_ring_send(ring, patterned_tensor(domain, 64, i), 0));
    turn_pass(turn, 1);
    child_park();
}

static void a_dead_writer_is_succeeded_and_its_tensors_stay(void **state)
{
    shoal_ring *ring = open_ring(*state, BROADCAST(.capacity = 4));
    shoal_tensor third = patterned_tensor(*state, 64, 2);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t writer;

    assert_ok(shoal_ring_subscribe(ring));
    writer = child_start(send_two_and_park, turn);
    turn_await(turn, 1);
    assert_error(shoal_ring_send(ring, third, 0), SHOAL_ERR_BUSY, "already has a writer");
    child_kill(writer);
    assert_ok(shoal_ring_send(ring, third, 0));
    assert_invariants(*state);
    for (uint64_t i = 0; i < 3; i++)
        receive_pattern(ring, i);
    assert_int_equal(stats_of(*state).tensors, 0);
    shoal_ring_close(ring);
}

static void a_tensor_is_shared_and_goes_with_its_last_reader(void **state)
{
    shoal_ring *writer = open_ring(*state, BROADCAST(.capacity = 64)), *a, *b;
    shoal_tensor sent = patterned_tensor(*state, 4096, 1), for_a, for_b;
    void *data = shoal_tensor_data(sent);

    assert_ok(shoal_ring_send(writer, patterned_tensor(*state, 64, 0), 0));
    assert_int_equal(stats_of(*state).tensors, 1);
    a = open_reader(*state);
    b = open_reader(*state);
    assert_ok(shoal_ring_send(writer, sent, 0));
    assert_status(shoal_ring_send(writer, sent, 0), SHOAL_ERR_STALE);
    assert_ok(shoal_ring_recv(a, 0, &for_a));
    assert_ptr_equal(shoal_tensor_data(for_a), data);
    assert_ok(shoal_tensor_release(for_a));
    assert_int_equal(stats_of(*state).tensors, 1);
    assert_ok(shoal_ring_recv(b, 0, &for_b));
    assert_ptr_equal(shoal_tensor_data(for_b), data);
    assert_ok(shoal_tensor_release(for_b));
    assert_int_equal(stats_of(*state).tensors, 0);

    assert_ok(shoal_ring_send(writer, patterned_tensor(*state, 64, 2), 0));
    receive_pattern(a, 2);
    shoal_ring_close(b);
    assert_int_equal(stats_of(*state).tensors, 0);

    assert_ok(shoal_ring_send(writer, patterned_tensor(*state, 64, 3), 0));
    assert_ok(shoal_domain_delete(*state, "steps"));
    assert_int_equal(stats_of(*state).tensors, 0);
    assert_error(shoal_ring_recv(a, PATIENCE, &for_a), SHOAL_ERR_NOT_FOUND, "deleted");
    assert_error(shoal_ring_subscribe(writer), SHOAL_ERR_NOT_FOUND, "deleted");
    shoal_ring_close(a);
    shoal_ring_close(writer);
}

static void a_lossy_ring_frees_the_tensors_that_it_drops(void **state)
{
    shoal_ring *ring = open_ring(*state, BROADCAST(.capacity = 4, .lossy = true));

    assert_ok(shoal_ring_subscribe(ring));
    for (uint64_t i = 0; i < 11; i++)
        assert_ok(shoal_ring_send(ring, patterned_tensor(*state, 64, i), 0));
    assert_int_equal(stats_of(*state).tensors, 4);
    receive_pattern(ring, 7);
    assert_int_equal(lost_by(ring), 7);
    assert_int_equal(stats_of(*state).tensors, 3);
    shoal_ring_close(ring);
    assert_int_equal(stats_of(*state).tensors, 0);
}

static unsigned readiness(shoal_poller *poller, uint64_t timeout)
{
    shoal_poll_event event = {0};
    size_t count;
    int rc = shoal_poll(poller, timeout, 1, &event, &count);

    assert_that(!rc || rc == SHOAL_EMPTY);
    return event.ready;
}

static void push_once_asleep(void *poller)
{
    shoal_ring *ring = open_ring(join_test_domain(), NULL);

    child_await_sleep(*(pid_t *)poller);
    assert_ok(shoal_ring_push_bytes(ring, "longer than a cell", 18, 0));
}

static void a_poller_follows_its_own_reader(void **state)
{
    shoal_ring *ring =
        open_ring(*state, BROADCAST(.capacity = 1, .record_size = 8, .variable_length = true));
    shoal_ring *slow = open_reader(*state);
    shoal_poller *poller;
    char record[18];
    pid_t writer;
    size_t size;

    assert_ok(shoal_poller_open(*state, NULL, &poller));
    assert_ok(shoal_poller_add_ring(poller, ring, SHOAL_READABLE, NULL));
    assert_int_equal(readiness(poller, 0), 0);
    writer = child_start(push_once_asleep, &(pid_t){getpid()});
    assert_int_equal(readiness(poller, PATIENCE), SHOAL_READABLE);
    child_join(writer);
    assert_ok(shoal_ring_pop_bytes(ring, sizeof(record), 0, record, &size));
    assert_ok(shoal_poller_add_ring(poller, ring, SHOAL_READABLE | SHOAL_WRITABLE, NULL));
    assert_int_equal(readiness(poller, 0), 0);
    shoal_ring_close(slow);
    assert_int_equal(readiness(poller, 0), SHOAL_WRITABLE);

    assert_ok(shoal_ring_unsubscribe(ring));
    assert_ok(shoal_ring_push_bytes(ring, "", 0, 0));
    assert_int_equal(readiness(poller, 0), SHOAL_WRITABLE);
    shoal_poller_close(poller);
    shoal_ring_close(ring);
}

static void a_poller_evicts_a_dead_reader(void **state)
{
    shoal_ring *ring = open_ring(*state, BROADCAST(.capacity = 1, .record_size = 8));
    pid_t reader = start_idle_reader();
    shoal_poller *poller;

    assert_ok(push(ring, 0, 0));
    assert_ok(shoal_poller_open(*state, NULL, &poller));
    assert_ok(shoal_poller_add_ring(poller, ring, SHOAL_WRITABLE, NULL));
    /* This also does the domain's chores, which are then not due for a while. */
    assert_int_equal(readiness(poller, 0), 0);
    child_kill(reader);
    usleep(4000);
    assert_int_equal(readiness(poller, 0), SHOAL_WRITABLE);
    assert_ok(push(ring, 1, 0));
    shoal_poller_close(poller);
    shoal_ring_close(ring);
}

static void bad_options_and_calls_are_refused(void **state)
{
    shoal_ring *ring = open_ring(*state, BROADCAST(.readers = 3)), *other;

    assert_error(shoal_ring_open(*state, "x", BROADCAST(.readers = 1025), &other), SHOAL_ERR_LIMIT,
                 "at most 1024 readers");
    assert_error(shoal_ring_open(*state, "x", SHOAL_OPTIONS(ring, .lossy = true), &other),
                 SHOAL_ERR_INVALID, "SHOAL_RING_BROADCAST");
    assert_error(shoal_ring_open(*state, "steps", BROADCAST(.lossy = true), &other),
                 SHOAL_ERR_MISMATCH, "lossy");
    assert_error(shoal_ring_open(*state, "steps", BROADCAST(.readers = 4), &other),
                 SHOAL_ERR_MISMATCH, "readers 3, not 4");
    assert_error(
        shoal_ring_open(*state, "steps", SHOAL_OPTIONS(ring, .kind = SHOAL_RING_SPSC), &other),
        SHOAL_ERR_MISMATCH, "broadcast, not SPSC");
    assert_error(push(ring, 1, 0), SHOAL_ERR_KIND, "carries tensors");
    assert_status(shoal_ring_lost(ring, NULL), SHOAL_ERR_INVALID);
    assert_status(shoal_ring_subscribe(NULL), SHOAL_ERR_INVALID);
    assert_ok(shoal_ring_open(*state, "x", NULL, &other));
    assert_error(shoal_ring_subscribe(other), SHOAL_ERR_KIND, "not a broadcast ring");
    shoal_ring_close(other);
    shoal_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_reader_gets_what_is_pushed_while_it_is_subscribed),
        domain_test(bursts_and_slots_wrap_at_any_record_size),
        domain_test(every_reader_gets_the_whole_stream),
        domain_test(overtaken_readers_get_whole_items_and_exact_counts),
        domain_test(readers_come_and_go_beside_a_busy_writer),
        domain_test(a_lossy_ring_keeps_the_newest_and_counts_the_rest),
        domain_test(a_stopped_reader_is_named_and_a_dead_one_evicted),
        domain_test(a_dead_reader_that_is_in_nobodys_way_is_evicted_too),
        domain_test(the_readers_are_limited_to_the_living),
        domain_test(a_dead_writer_is_succeeded_and_its_tensors_stay),
        domain_test(a_tensor_is_shared_and_goes_with_its_last_reader),
        domain_test(a_lossy_ring_frees_the_tensors_that_it_drops),
        domain_test(a_poller_follows_its_own_reader),
        domain_test(a_poller_evicts_a_dead_reader),
        domain_test(bad_options_and_calls_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
