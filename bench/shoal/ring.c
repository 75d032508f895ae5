#include "bench/shoal/common.h"

#define ROUND_TRIP_CELLS 1024
#define STREAM_CELLS 16384
#define BURST 32

static shoal_domain *domain;
static shoal_ring *outgoing, *incoming;
static int64_t tensor_bytes;

static shoal_ring *open_ring(const char *name, shoal_ring_kind kind, uint32_t cells,
                             uint32_t record_size)
{
    shoal_ring *ring;

    check(shoal_ring_open(
        domain, name,
        SHOAL_OPTIONS(ring, .kind = kind, .capacity = cells, .record_size = record_size), &ring));
    return ring;
}

static void open_both_ways(const struct worker *worker, uint32_t record_size)
{
    domain = open_domain();
    outgoing = open_ring(name_from(worker->rank), SHOAL_RING_SPSC, ROUND_TRIP_CELLS, record_size);
    incoming = open_ring(name_from(!worker->rank), SHOAL_RING_SPSC, ROUND_TRIP_CELLS, record_size);
}

static void open_stream(const struct worker *worker, shoal_ring_kind kind)
{
    domain = open_domain();
    outgoing = incoming = open_ring("stream", kind, STREAM_CELLS, worker->match->bytes);
}

HOT_INLINE void push(uint64_t number)
{
    check(shoal_ring_push(outgoing, &number, sizeof(number), SHOAL_FOREVER));
}

HOT_INLINE uint64_t pop(void)
{
    uint64_t number;

    check(shoal_ring_pop(incoming, sizeof(number), SHOAL_FOREVER, &number));
    return number;
}

static uint64_t pop_answer(uint64_t expected)
{
    (void)expected;
    return pop();
}

static void setup_ring_rtt(struct worker *worker)
{
    open_both_ways(worker, sizeof(uint64_t));
}

static void run_ring_rtt(struct worker *worker, uint64_t trips)
{
    ping_pong(worker, trips, push, pop_answer);
}

static void setup_tensor_rtt(struct worker *worker)
{
    open_both_ways(worker, 0);
    tensor_bytes = (int64_t)worker->match->bytes;
}

static void send_tensor(uint64_t number)
{
    check(shoal_ring_send(outgoing, wrap_number(domain, tensor_bytes, number), SHOAL_FOREVER));
}

static uint64_t receive_tensor(uint64_t expected)
{
    shoal_tensor tensor;

    (void)expected;
    check(shoal_ring_recv(incoming, SHOAL_FOREVER, &tensor));
    return unwrap_number(tensor);
}

static void run_tensor_rtt(struct worker *worker, uint64_t trips)
{
    ping_pong(worker, trips, send_tensor, receive_tensor);
}

static void setup_spsc(struct worker *worker)
{
    open_stream(worker, SHOAL_RING_SPSC);
}

HOT_INLINE void stream_singly(const struct worker *worker, uint64_t records, size_t words)
{
    alignas(CACHE_LINE) uint64_t record[MAX_RECORD_WORDS];
    size_t size = words * sizeof(uint64_t);
    uint64_t end = worker->done + records;

    if (worker->rank == 0) {
        for (uint64_t sequence = worker->done; sequence < end; sequence++) {
            record_write(record, words, sequence);
            check(shoal_ring_push(outgoing, record, size, SHOAL_FOREVER));
        }
    } else {
        for (uint64_t sequence = worker->done; sequence < end; sequence++) {
            check(shoal_ring_pop(incoming, size, SHOAL_FOREVER, record));
            record_check(record, words, sequence);
        }
    }
}

static void run_spsc(struct worker *worker, uint64_t records)
{
    with_record_words(worker, records, stream_singly);
}

HOT_INLINE void stream_in_bursts(const struct worker *worker, uint64_t records, size_t words)
{
    alignas(CACHE_LINE) uint64_t burst[BURST * MAX_RECORD_WORDS];
    size_t size = words * sizeof(uint64_t), moved;
    uint64_t end = worker->done + records;

    for (uint64_t sequence = worker->done; sequence < end; sequence += moved) {
        size_t count = min_u64(BURST, end - sequence);

        if (worker->rank == 0) {
            for (size_t i = 0; i < count; i++)
                record_write(burst + i * words, words, sequence + i);
            check(shoal_ring_push_burst(outgoing, burst, size, count, SHOAL_FOREVER, &moved));
        } else {
            check(shoal_ring_pop_burst(incoming, size, count, SHOAL_FOREVER, burst, &moved));
            for (size_t i = 0; i < moved; i++)
                record_check(burst + i * words, words, sequence + i);
        }
    }
}

static void run_spsc_burst(struct worker *worker, uint64_t records)
{
    with_record_words(worker, records, stream_in_bursts);
}

static void setup_mpmc(struct worker *worker)
{
    open_stream(worker, SHOAL_RING_MPMC);
}

static void run_mpmc(struct worker *worker, uint64_t records)
{
    many_to_many(worker, records, true, push, pop);
}

const struct contender ring_rtt = {.setup = setup_ring_rtt, .run = run_ring_rtt};
const struct contender tensor_rtt = {.setup = setup_tensor_rtt, .run = run_tensor_rtt};
const struct contender spsc = {.setup = setup_spsc, .run = run_spsc};
const struct contender spsc_burst = {.setup = setup_spsc, .run = run_spsc_burst};
const struct contender mpmc = {.setup = setup_mpmc, .run = run_mpmc};
