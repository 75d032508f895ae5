/* Records that vary in length, on every kind of ring. */
#include <stdlib.h>
#include <string.h>

#include "alloc/hold.h"
#include "shm/base/hash.h"
#include "tests/support/support.h"

#define INLINE 20
#define LONGEST (3 * MiB)

static uint8_t buffer[LONGEST], wanted[LONGEST];

/* The handle can read. */
static shoal_ring *create(shoal_domain *domain, shoal_ring_kind kind, uint32_t capacity)
{
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, "lines",
                              SHOAL_OPTIONS(ring, .kind = kind, .capacity = capacity,
                                            .record_size = INLINE, .variable_length = true),
                              &ring));
    if (kind == SHOAL_RING_BROADCAST)
        assert_ok(shoal_ring_subscribe(ring));
    return ring;
}

static shoal_ring *join(shoal_domain *domain)
{
    shoal_ring *ring;

    assert_ok(shoal_ring_open(domain, "lines", SHOAL_OPTIONS(ring, .mode = SHOAL_JOIN), &ring));
    return ring;
}

static void destroy(shoal_domain *domain, shoal_ring *ring)
{
    assert_invariants(domain);
    shoal_ring_close(ring);
    assert_ok(shoal_domain_delete(domain, "lines"));
    assert_ok(shoal_arena_trim(domain));
    assert_int_equal(stats_of(domain).used_bytes, 0);
}

/* The blocks in use, less the ring's body. */
static uint64_t spilled(shoal_domain *domain)
{
    struct heap *heap = heap_of(domain);
    uint64_t count = 0;

    for_each_descriptor(heap, number)
        count += !block_is_idle(descriptor_at(heap, number), hold_at(heap, number)->word);
    return count - stats_of(domain).objects;
}

static void fill(uint8_t *record, size_t size, uint64_t seed)
{
    for (size_t i = 0; i < size; i++)
        record[i] = (uint8_t)hash_mix(seed << 32 | i);
}

static int push(shoal_ring *ring, size_t size, uint64_t seed, uint64_t timeout)
{
    fill(buffer, size, seed);
    return shoal_ring_push_bytes(ring, buffer, size, timeout);
}

/* With just enough room, and nothing may be written beyond it. */
static void pop(shoal_ring *ring, size_t size, uint64_t seed)
{
    size_t got;

    buffer[size] = 0xa5;
    assert_ok(shoal_ring_pop_bytes(ring, size, PATIENCE, buffer, &got));
    fill(wanted, size, seed);
    assert_that(got == size && !memcmp(buffer, wanted, size) && buffer[size] == 0xa5);
}

static size_t size_of(uint64_t i)
{
    return i % 1000 == 499 ? LONGEST - 1 : i % 3 ? i % (2 * (size_t)INLINE) : i * 37 % 3000;
}

struct sender {
    uint64_t count;
    turn_t *park; /* NULL: leave by closing */
};

static void send_lines(void *argument)
{
    const struct sender *sender = argument;
    shoal_domain *domain = join_test_domain();
    shoal_ring *ring = join(domain);

    for (uint64_t i = 0; i < sender->count; i++)
        assert_ok(push(ring, size_of(i), i, PATIENCE));
    if (sender->park) {
        turn_pass(sender->park, 1);
        child_park();
    }
    shoal_ring_close(ring);
    shoal_domain_close(domain);
}

static void short_and_long_records_keep_their_order(void **state)
{
    for (shoal_ring_kind kind = SHOAL_RING_MPMC; kind <= SHOAL_RING_BROADCAST; kind++) {
        shoal_ring *ring = create(*state, kind, 32);
        pid_t child = child_start(send_lines, &(struct sender){4000, NULL});

        for (uint64_t i = 0; i < 4000; i++)
            pop(ring, size_of(i), i);
        child_join(child);
        assert_int_equal(spilled(*state), 0);
        destroy(*state, ring);
    }
}

static void spilled_records_outlive_their_sender(void **state)
{
    for (shoal_ring_kind kind = SHOAL_RING_MPMC; kind <= SHOAL_RING_BROADCAST; kind++) {
        shoal_ring *ring = create(*state, kind, 512);
        turn_t *park = shared_memory(sizeof(*park));
        pid_t child = child_start(send_lines, &(struct sender){500, park});

        turn_await(park, 1);
        child_kill(child);
        assert_ok(shoal_domain_recover(*state));
        assert_invariants(*state);
        /* This would land on the records, had recovery freed them. */
        assert_ok(shoal_tensor_release(patterned_tensor(*state, 8 * MiB, 1)));
        for (uint64_t i = 0; i < 500; i++)
            pop(ring, size_of(i), i);
        assert_int_equal(spilled(*state), 0);
        destroy(*state, ring);
    }
}

static void too_small_a_buffer_learns_the_size_and_consumes_nothing(void **state)
{
    static const size_t sizes[] = {1, INLINE, INLINE + 1, 5000};

    for (shoal_ring_kind kind = SHOAL_RING_MPMC; kind <= SHOAL_RING_BROADCAST; kind++) {
        shoal_ring *ring = create(*state, kind, 4);
        size_t size;

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
            assert_ok(push(ring, sizes[i], i, 0));
        assert_status(push(ring, 5000, 9, 0), SHOAL_FULL);
        assert_status(push(ring, 5000, 9, 1000), SHOAL_TIMED_OUT);
        assert_int_equal(spilled(*state), 2);
        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
            assert_status(shoal_ring_pop_bytes(ring, 0, 0, NULL, &size), SHOAL_ERR_MISMATCH);
            assert_int_equal(size, sizes[i]);
            assert_error(shoal_ring_pop_bytes(ring, sizes[i] - 1, PATIENCE, buffer, &size),
                         SHOAL_ERR_MISMATCH, "needs");
            pop(ring, sizes[i], i);
        }
        assert_ok(shoal_ring_push_bytes(ring, NULL, 0, 0));
        assert_ok(shoal_ring_pop_bytes(ring, 0, 0, NULL, &size));
        assert_int_equal(size, 0);
        assert_status(shoal_ring_pop_bytes(ring, 0, 0, NULL, &size), SHOAL_EMPTY);
        destroy(*state, ring);
    }
}

static void spilled_records_die_with_their_ring(void **state)
{
    for (shoal_ring_kind kind = SHOAL_RING_MPMC; kind <= SHOAL_RING_BROADCAST; kind++) {
        shoal_ring *ring = create(*state, kind, 4);
        size_t size;

        assert_ok(push(ring, LONGEST, 1, 0));
        assert_ok(push(ring, 1, 2, 0));
        assert_ok(shoal_domain_delete(*state, "lines"));
        assert_int_equal(spilled(*state), 1); /* the body, which the handle keeps */
        assert_error(shoal_ring_pop_bytes(ring, LONGEST, 0, buffer, &size), SHOAL_ERR_NOT_FOUND,
                     "deleted");
        assert_ok(push(ring, LONGEST, 3, 0));
        shoal_ring_close(ring);
        assert_ok(shoal_arena_trim(*state));
        assert_int_equal(stats_of(*state).used_bytes, 0);
    }
}

#define PARTIES 2
#define EACH 20000

static _Atomic uint8_t (*arrived)[EACH];

static size_t numbered_size(uint64_t number)
{
    return 8 + number % 29;
}

static void push_numbers(void *party)
{
    shoal_ring *ring = join(join_test_domain());

    for (uint64_t i = 0; i < EACH; i++) {
        uint64_t number = *(uint64_t *)party * EACH + i;

        fill(buffer, numbered_size(number), number);
        memcpy(buffer, &number, 8);
        assert_ok(shoal_ring_push_bytes(ring, buffer, numbered_size(number), PATIENCE));
    }
}

/* Starts each pop with too little room, while the other may take the record. */
static void pop_numbers(void *argument)
{
    shoal_ring *ring = join(join_test_domain());
    uint64_t floor[PARTIES] = {0}, number;

    (void)argument;
    for (uint64_t i = 0; i < EACH; i++) {
        size_t size = 8;
        int rc;

        while ((rc = shoal_ring_pop_bytes(ring, size, PATIENCE, buffer, &size)))
            assert_that(rc == SHOAL_ERR_MISMATCH && size < 8 + 29);
        memcpy(&number, buffer, 8);
        assert_that(number / EACH < PARTIES && number >= floor[number / EACH]);
        floor[number / EACH] = number + 1;
        fill(wanted, size, number);
        assert_that(size == numbered_size(number) && !memcmp(buffer + 8, wanted + 8, size - 8));
        assert_that(!atomic_fetch_add(&arrived[number / EACH][number % EACH], 1));
    }
}

static void many_push_and_many_pop(void **state)
{
    shoal_ring *ring = create(*state, SHOAL_RING_MPMC, 16);
    pid_t pushers[PARTIES], poppers[PARTIES];

    arrived = shared_memory(PARTIES * sizeof(*arrived));
    for (uint64_t i = 0; i < PARTIES; i++) {
        pushers[i] = child_start(push_numbers, &i);
        poppers[i] = child_start(pop_numbers, NULL);
    }
    for (size_t i = 0; i < PARTIES; i++) {
        child_join(pushers[i]);
        child_join(poppers[i]);
    }
    assert_ok(shoal_domain_recover(*state));
    assert_int_equal(spilled(*state), 0);
    destroy(*state, ring);
}

static void bad_calls_are_refused_and_harm_nothing(void **state)
{
    void *huge = calloc(1, 512 * MiB), *slot;
    shoal_tensor tensor;
    shoal_ring *ring;
    size_t size;

    for (shoal_ring_kind kind = SHOAL_RING_MPMC; kind <= SHOAL_RING_BROADCAST; kind++) {
        ring = create(*state, kind, 4);
        assert_error(shoal_ring_push_bytes(ring, huge, 512 * MiB, 0), SHOAL_ERR_NO_MEMORY,
                     "ring 'lines' cannot spill");
        assert_error(shoal_ring_push_bytes(ring, huge, SIZE_MAX, 0), SHOAL_ERR_LIMIT, "at most");
        assert_status(shoal_ring_push_bytes(ring, NULL, 1, 0), SHOAL_ERR_INVALID);
        assert_status(shoal_ring_pop_bytes(ring, 1, 0, NULL, &size), SHOAL_ERR_INVALID);
        assert_status(shoal_ring_pop_bytes(ring, 1, 0, buffer, NULL), SHOAL_ERR_INVALID);
        assert_error(shoal_ring_push(ring, buffer, INLINE, 0), SHOAL_ERR_KIND, "push_bytes");
        assert_error(shoal_ring_pop(ring, 0, 0, buffer), SHOAL_ERR_KIND, "pop_bytes");
        assert_status(shoal_ring_recv(ring, 0, &tensor), SHOAL_ERR_KIND);
        assert_status(shoal_ring_begin_push(ring, 0, &slot), SHOAL_ERR_KIND);
        assert_ok(push(ring, 100, 1, 0));
        assert_status(shoal_ring_end_push(ring), SHOAL_ERR_INVALID);
        pop(ring, 100, 1);
        destroy(*state, ring);
    }
    free(huge);
    assert_ok(shoal_ring_open(*state, "fixed", SHOAL_OPTIONS(ring, .record_size = 8), &ring));
    assert_error(push(ring, 8, 0, 0), SHOAL_ERR_KIND, "variable_length");
    shoal_ring_close(ring);
    assert_error(
        shoal_ring_open(*state, "fixed", SHOAL_OPTIONS(ring, .variable_length = true), &ring),
        SHOAL_ERR_MISMATCH, "variable_length");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(short_and_long_records_keep_their_order),
        domain_test(spilled_records_outlive_their_sender),
        domain_test(too_small_a_buffer_learns_the_size_and_consumes_nothing),
        domain_test(spilled_records_die_with_their_ring),
        domain_test(many_push_and_many_pop),
        domain_test(bad_calls_are_refused_and_harm_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
