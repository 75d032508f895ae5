/* Records through both kinds of ring. */
#include <stdio.h>
#include <string.h>

#include "shm/base/compiler.h"
#include "tests/support/support.h"

static const uint32_t sizes[] = {1, 5, 8, 9, 16, 32, 64, 100};

static shoal_ring *open_ring(shoal_domain *domain, shoal_ring_kind kind, uint32_t capacity,
                             uint32_t size)
{
    shoal_ring *ring;

    assert_ok(shoal_ring_open(
        domain, "ring",
        SHOAL_OPTIONS(ring, .kind = kind, .capacity = capacity, .record_size = size), &ring));
    return ring;
}

static void remove_ring(shoal_domain *domain, shoal_ring *ring)
{
    assert_invariants(domain);
    shoal_ring_close(ring);
    assert_ok(shoal_domain_delete(domain, "ring"));
}

static shoal_ring_info info_of(shoal_ring *ring)
{
    shoal_ring_info info = {.size = sizeof(info)};

    assert_ok(shoal_ring_describe(ring, &info));
    return info;
}

/* The stream is one run of bytes, whatever the size of its records. */
static void fill(uint8_t *bytes, size_t size, uint64_t offset)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)((offset + i) % 251);
}

#define STREAM 20000
#define BURST 13

static void produce(void *unused)
{
    shoal_ring *ring = open_ring(join_test_domain(), 0, 0, 0);
    size_t size = info_of(ring).record_size, moved;
    uint8_t records[BURST * 100];
    uint64_t seed = 1;

    (void)unused;
    for (uint64_t sent = 0; sent < STREAM; sent += moved) {
        size_t count = min_u64(random_below(&seed, BURST) + 1, STREAM - sent);

        fill(records, count * size, sent * size);
        moved = 1;
        assert_ok(count % 2 ? shoal_ring_push_burst(ring, records, size, count, PATIENCE, &moved)
                            : shoal_ring_push(ring, records, size, PATIENCE));
    }
}

static void consume(shoal_ring *ring, size_t size)
{
    uint8_t records[BURST * 100], expected[BURST * 100];
    uint64_t seed = 2;
    size_t moved;

    for (uint64_t received = 0; received < STREAM; received += moved) {
        size_t count = random_below(&seed, BURST) + 1;

        moved = 1;
        assert_ok(count % 2 ? shoal_ring_pop_burst(ring, size, count, PATIENCE, records, &moved)
                            : shoal_ring_pop(ring, size, PATIENCE, records));
        assert_in_range(moved, 1, count);
        fill(expected, moved * size, received * size);
        assert_memory_equal(records, expected, moved * size);
    }
}

static void streams_of_every_size_arrive_in_order(void **state)
{
    for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
        shoal_ring *ring =
            open_ring(*state, i % 2 ? SHOAL_RING_SPSC : SHOAL_RING_MPMC, 64, sizes[i / 2]);
        pid_t child = child_start(produce, NULL);

        consume(ring, sizes[i / 2]);
        child_join(child);
        remove_ring(*state, ring);
    }
}

#define CROWD 3
#define EACH 20000

struct crowd {
    _Atomic uint8_t seen[CROWD][EACH];
    _Atomic uint32_t producers, claimed;
};

static void produce_in_a_crowd(void *argument)
{
    shoal_ring *ring = open_ring(join_test_domain(), 0, 0, 0);
    uint32_t record[6] = {((struct crowd *)argument)->producers++};
    size_t size = info_of(ring).record_size;

    for (uint32_t i = 0; i < EACH; i++) {
        record[1] = record[5] = i;
        assert_ok(shoal_ring_push(ring, record, size, PATIENCE));
    }
}

static void consume_in_a_crowd(void *argument)
{
    shoal_ring *ring = open_ring(join_test_domain(), 0, 0, 0);
    size_t size = info_of(ring).record_size;
    uint32_t record[6], next[CROWD] = {0};
    struct crowd *crowd = argument;

    while (crowd->claimed++ < CROWD * EACH) {
        assert_ok(shoal_ring_pop(ring, size, PATIENCE, record));
        assert_that(record[1] >= next[record[0]] && (size == 8 || record[5] == record[1]));
        next[record[0]] = record[1] + 1;
        assert_that(!crowd->seen[record[0]][record[1]]++);
    }
}

static void a_crowd_gets_each_record_once_and_in_order(void **state)
{
    for (uint32_t size = 8; size <= 24; size += 16) {
        shoal_ring *ring = open_ring(*state, SHOAL_RING_MPMC, 32, size);
        struct crowd *crowd = shared_memory(sizeof(*crowd));
        pid_t children[2 * CROWD];

        for (size_t i = 0; i < ARRAY_SIZE(children); i++)
            children[i] = child_start(i % 2 ? produce_in_a_crowd : consume_in_a_crowd, crowd);
        for (size_t i = 0; i < ARRAY_SIZE(children); i++)
            child_join(children[i]);
        assert_int_equal(info_of(ring).length, 0);
        remove_ring(*state, ring);
    }
}

static void a_ring_holds_exactly_its_capacity(void **state)
{
    uint8_t record[100] = {0};

    for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
        uint32_t size = sizes[i / 2];
        shoal_ring *ring = open_ring(*state, i % 2 ? SHOAL_RING_SPSC : SHOAL_RING_MPMC, 100, size);

        assert_int_equal(info_of(ring).capacity, 128);
        for (int lap = 0; lap < 3; lap++) {
            for (uint32_t length = 0; length < 128; length++) {
                assert_int_equal(info_of(ring).length, length);
                assert_ok(shoal_ring_push(ring, record, size, 0));
            }
            assert_status(shoal_ring_push(ring, record, size, 0), SHOAL_FULL);
            for (uint32_t length = 128; length; length--) {
                assert_int_equal(info_of(ring).length, length);
                assert_ok(shoal_ring_pop(ring, size, 0, record));
            }
            assert_status(shoal_ring_pop(ring, size, 0, record), SHOAL_EMPTY);
        }
        remove_ring(*state, ring);
    }
}

static void records_in_place(void **state)
{
    shoal_ring *ring = open_ring(*state, SHOAL_RING_SPSC, 2, 64);
    const void *readable;
    void *slot, *again;

    assert_error(shoal_ring_end_push(ring), SHOAL_ERR_INVALID, "begin_push");
    for (int i = 0; i < 5; i++) {
        assert_ok(shoal_ring_begin_push(ring, 0, &slot));
        assert_ok(shoal_ring_begin_push(ring, 0, &again));
        assert_true(slot == again && (uintptr_t)slot % 64 == 0);
        *(int *)slot = i;
        assert_status(shoal_ring_begin_pop(ring, 0, &readable), SHOAL_EMPTY);
        assert_ok(shoal_ring_end_push(ring));
        assert_ok(shoal_ring_begin_pop(ring, 0, &readable));
        assert_true(readable == slot && *(const int *)readable == i && info_of(ring).length == 1);
        assert_ok(shoal_ring_end_pop(ring));
        assert_status(shoal_ring_end_pop(ring), SHOAL_ERR_INVALID);
    }
    remove_ring(*state, ring);
    ring = open_ring(*state, SHOAL_RING_MPMC, 2, 64);
    assert_status(shoal_ring_begin_push(ring, 0, &slot), SHOAL_ERR_KIND);
    shoal_ring_close(ring);
}

static void push_one_and_park(void *turn)
{
    assert_ok(shoal_ring_push(open_ring(join_test_domain(), 0, 0, 0), &(uint64_t){1}, 8, 0));
    turn_pass(turn, 1);
    child_park();
}

static void an_spsc_end_passes_on_at_a_death_or_a_close(void **state)
{
    shoal_ring *ring = open_ring(*state, SHOAL_RING_SPSC, 4, 8), *next = open_ring(*state, 0, 0, 0);
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(push_one_and_park, turn);
    uint64_t record = 2;
    char pid[32];

    turn_await(turn, 1);
    child_stop(child);
    (void)snprintf(pid, sizeof(pid), "pid %d", child);
    assert_error(shoal_ring_push(ring, &record, 8, 0), SHOAL_ERR_BUSY, pid);
    assert_ok(shoal_ring_pop(next, 8, 0, &record));
    assert_error(shoal_ring_pop(next, 8, 1000, &record), SHOAL_TIMED_OUT, pid);
    child_kill(child);
    assert_ok(shoal_ring_push(ring, &(uint64_t){2}, 8, 0));
    assert_status(shoal_ring_push(next, &record, 8, 0), SHOAL_ERR_BUSY);
    shoal_ring_close(ring);
    assert_ok(shoal_ring_push(next, &(uint64_t){3}, 8, 0));
    for (uint64_t expected = 2; expected <= 3; expected++) {
        assert_ok(shoal_ring_pop(next, 8, 0, &record));
        assert_int_equal(record, expected);
    }
    shoal_ring_close(next);
}

static void wrong_arguments_are_named(void **state)
{
    shoal_ring *ring = open_ring(*state, SHOAL_RING_SPSC, 4, 8), *other;
    uint64_t record = 0;
    shoal_tensor tensor;

    assert_error(shoal_ring_push(ring, &record, 4, 0), SHOAL_ERR_MISMATCH, "8 bytes, not 4");
    assert_status(shoal_ring_push(ring, NULL, 8, 0), SHOAL_ERR_INVALID);
    assert_status(shoal_ring_push(NULL, &record, 8, 0), SHOAL_ERR_INVALID);
    assert_error(shoal_ring_recv(ring, 0, &tensor), SHOAL_ERR_KIND, "carries records");
    assert_error(shoal_ring_open(*state, "ring", SHOAL_OPTIONS(ring, .capacity = 8), &other),
                 SHOAL_ERR_MISMATCH, "capacity 4, not 8");
    assert_error(
        shoal_ring_open(*state, "ring", SHOAL_OPTIONS(ring, .kind = SHOAL_RING_MPMC), &other),
        SHOAL_ERR_MISMATCH, "SPSC, not MPMC");
    assert_status(shoal_ring_open(*state, "x", SHOAL_OPTIONS(ring, .capacity = UINT32_MAX), &other),
                  SHOAL_ERR_LIMIT);
    assert_status(shoal_ring_open(*state, "x", SHOAL_OPTIONS(ring, .record_size = 1 << 21), &other),
                  SHOAL_ERR_LIMIT);
    assert_ok(shoal_ring_open(*state, "x", NULL, &other));
    assert_error(shoal_ring_push(other, &record, 0, 0), SHOAL_ERR_KIND, "carries tensors");
    shoal_ring_close(other);
    shoal_ring_close(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(streams_of_every_size_arrive_in_order),
        domain_test(a_crowd_gets_each_record_once_and_in_order),
        domain_test(a_ring_holds_exactly_its_capacity),
        domain_test(records_in_place),
        domain_test(an_spsc_end_passes_on_at_a_death_or_a_close),
        domain_test(wrong_arguments_are_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
