#include <string.h>

#include "tests/threads/threads.h"

#define ITEMS 6000 /* from each producer */
#define MOST_BURST 6
#define WIDE_WORDS 5

static struct {
    shoal_ring *ring;
    bool spsc;
    size_t words;   /* in a record; 0 for tensors */
    unsigned pairs; /* of a producer and a consumer */
    _Atomic uint64_t arrivals[MOST_THREADS * ITEMS];
} run;

static size_t record_size(void)
{
    return run.words * sizeof(uint64_t);
}

static size_t push(struct thread *thread, uint64_t first, size_t count)
{
    uint64_t records[MOST_BURST * WIDE_WORDS];
    void *slot;

    for (size_t i = 0; i < count * run.words; i++)
        records[i] = first + i / run.words;
    if (count > 1) {
        assert_ok(shoal_ring_push_burst(run.ring, records, record_size(), count, PATIENCE, &count));
    } else if (run.spsc && one_in(thread, 2)) {
        assert_ok(shoal_ring_begin_push(run.ring, PATIENCE, &slot));
        memcpy(slot, records, record_size());
        assert_ok(shoal_ring_end_push(run.ring));
    } else {
        assert_ok(shoal_ring_push(run.ring, records, record_size(), PATIENCE));
    }
    return count;
}

static size_t pop(struct thread *thread, size_t count, uint64_t *values)
{
    uint64_t records[MOST_BURST * WIDE_WORDS];
    const void *slot;

    if (count > 1) {
        assert_ok(shoal_ring_pop_burst(run.ring, record_size(), count, PATIENCE, records, &count));
    } else if (run.spsc && one_in(thread, 2)) {
        assert_ok(shoal_ring_begin_pop(run.ring, PATIENCE, &slot));
        memcpy(records, slot, record_size());
        assert_ok(shoal_ring_end_pop(run.ring));
    } else {
        assert_ok(shoal_ring_pop(run.ring, record_size(), PATIENCE, records));
    }
    for (size_t i = 0; i < count; i++) {
        values[i] = records[i * run.words];
        for (size_t word = 1; word < run.words; word++)
            assert_that(records[i * run.words + word] == values[i]);
    }
    return count;
}

static size_t send_tensors(struct thread *thread, uint64_t first, size_t count)
{
    shoal_tensor tensors[MOST_BURST] = {0};
    size_t sent = 1;

    for (size_t i = 0; i < count; i++)
        tensors[i] = tensor_saying(thread->domain, first + i);
    if (count > 1)
        assert_ok(shoal_ring_send_burst(run.ring, tensors, count, PATIENCE, &sent));
    else
        assert_ok(shoal_ring_send(run.ring, tensors[0], PATIENCE));
    for (size_t i = sent; i < count; i++)
        consume_tensor(tensors[i]);
    return sent;
}

static size_t receive_tensors(size_t count, uint64_t *values)
{
    shoal_tensor tensors[MOST_BURST];

    if (count > 1)
        assert_ok(shoal_ring_recv_burst(run.ring, count, PATIENCE, tensors, &count));
    else
        assert_ok(shoal_ring_recv(run.ring, PATIENCE, tensors));
    for (size_t i = 0; i < count; i++)
        values[i] = consume_tensor(tensors[i]);
    return count;
}

static size_t draw_count(struct thread *thread, size_t done)
{
    return min_u64(one_in(thread, 2) ? 1 : 1 + draw(thread, MOST_BURST), ITEMS - done);
}

static void produce(struct thread *thread)
{
    for (size_t done = 0; done < ITEMS;)
        done += (run.words ? push : send_tensors)(thread, (size_t)thread->index * ITEMS + done,
                                                  draw_count(thread, done));
}

static void consume(struct thread *thread)
{
    uint64_t least[MOST_THREADS] = {0};

    for (size_t done = 0; done < ITEMS;) {
        uint64_t values[MOST_BURST];
        size_t count = draw_count(thread, done);

        count = run.words ? pop(thread, count, values) : receive_tensors(count, values);
        for (size_t i = 0; i < count; i++, done++) {
            assert_that(values[i] / ITEMS < run.pairs && values[i] >= least[values[i] / ITEMS]);
            assert_that(count_up(&run.arrivals[values[i]], 1) == 0);
            least[values[i] / ITEMS] = values[i] + 1;
        }
        if (one_in(thread, 500))
            assert_invariants(thread->domain);
    }
}

static void produce_or_consume(struct thread *thread)
{
    (thread->index < run.pairs ? produce : consume)(thread);
}

/* As many arrive as were sent and none twice, so none is lost. */
static void hammer(shoal_domain *domain, shoal_ring_kind kind, size_t words)
{
    static const struct {
        uint32_t capacity;
        shoal_wait_mode wait;
    } settings[] = {{2, SHOAL_WAIT_SLEEP}, {64, SHOAL_WAIT_ADAPTIVE}};

    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        memset(&run, 0, sizeof(run));
        run.spsc = kind == SHOAL_RING_SPSC;
        run.words = words;
        run.pairs = run.spsc ? 1 : 3;
        assert_ok(shoal_ring_open(
            domain, "ring",
            SHOAL_OPTIONS(ring, .kind = kind, .capacity = settings[i].capacity,
                          .record_size = (uint32_t)record_size(), .wait = settings[i].wait),
            &run.ring));
        run_threads(domain, 2 * run.pairs, produce_or_consume);
        assert_int_equal(stats_of(domain).tensors, 0);
        shoal_ring_close(run.ring);
        assert_ok(shoal_domain_delete(domain, "ring"));
    }
}

static void spsc_records(void **state)
{
    hammer(*state, SHOAL_RING_SPSC, 1);
    hammer(*state, SHOAL_RING_SPSC, WIDE_WORDS);
}

static void spsc_tensors(void **state)
{
    hammer(*state, SHOAL_RING_SPSC, 0);
}

static void mpmc_records(void **state)
{
    hammer(*state, SHOAL_RING_MPMC, 1);
    hammer(*state, SHOAL_RING_MPMC, WIDE_WORDS);
}

static void mpmc_tensors(void **state)
{
    hammer(*state, SHOAL_RING_MPMC, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(spsc_records),
        domain_test(spsc_tensors),
        domain_test(mpmc_records),
        domain_test(mpmc_tensors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
