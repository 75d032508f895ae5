/* A ring is a bounded FIFO, and each end of an SPSC ring belongs to the first handle to use it. */
#include <string.h>

#include "tests/property/property.h"

#define HANDLES 3
#define NOBODY HANDLES
#define MOST_BURST 12
#define WIDEST 300

static struct model {
    shoal_domain *domain;
    shoal_ring_kind kind;
    uint32_t capacity, record_size;
    shoal_ring *handles[HANDLES];
    size_t producer, consumer;
    struct fifo queued;
} model;

static void fill_record(uint8_t *record, uint64_t value)
{
    for (size_t i = 0; i < model.record_size; i++)
        record[i] = (uint8_t)random_below(&value, 256);
}

static void expect_record(const uint8_t *record)
{
    uint8_t expected[WIDEST];

    fill_record(expected, fifo_pop(&model.queued));
    assert_memory_equal(record, expected, model.record_size);
}

/* What a call that wants `count` items, with `ready` to be had, should give. */
static int predict(size_t *end, size_t handle, size_t ready, int shortage, size_t *count)
{
    if (*end == NOBODY)
        *end = handle;
    if (model.kind == SHOAL_RING_SPSC && *end != handle) {
        *count = 0;
        return SHOAL_ERR_BUSY;
    }
    *count = min_u64(*count, ready);
    return ready ? SHOAL_OK : shortage;
}

static int push_in_place(shoal_ring *ring, const uint8_t *record)
{
    void *slot, *again;
    int rc = shoal_ring_begin_push(ring, 0, &slot);

    if (rc)
        return rc;
    assert_ok(shoal_ring_begin_push(ring, 0, &again));
    assert_ptr_equal(slot, again);
    memcpy(slot, record, model.record_size);
    return shoal_ring_end_push(ring);
}

static int pop_in_place(shoal_ring *ring, uint8_t *record)
{
    const void *slot;
    int rc = shoal_ring_begin_pop(ring, 0, &slot);

    if (rc)
        return rc;
    memcpy(record, slot, model.record_size);
    return shoal_ring_end_pop(ring);
}

static int push_records(shoal_ring *ring, const uint64_t *values, size_t count, size_t *pushed)
{
    uint8_t records[MOST_BURST * WIDEST];

    for (size_t i = 0; i < count; i++)
        fill_record(records + i * model.record_size, values[i]);
    if (count > 1 || one_in(4))
        return shoal_ring_push_burst(ring, records, model.record_size, count, 0, pushed);
    if (model.kind == SHOAL_RING_SPSC && one_in(2))
        return push_in_place(ring, records);
    return shoal_ring_push(ring, records, model.record_size, 0);
}

static int send_tensors(shoal_ring *ring, const uint64_t *values, size_t count, size_t *sent)
{
    shoal_tensor tensors[MOST_BURST] = {0};
    int rc;

    for (size_t i = 0; i < count; i++)
        tensors[i] = tensor_of(model.domain, values[i]);
    if (count > 1 || one_in(4))
        rc = shoal_ring_send_burst(ring, tensors, count, 0, sent);
    else
        rc = shoal_ring_send(ring, tensors[0], 0);
    for (size_t i = 0; i < count; i++) {
        if (!rc && i < *sent)
            assert_stale(tensors[i]);
        else
            consume_tensor(tensors[i], values[i]);
    }
    return rc;
}

static void produce(size_t handle, size_t count)
{
    size_t expected = count, moved = 1;
    int status = predict(&model.producer, handle, model.capacity - model.queued.length, SHOAL_FULL,
                         &expected);
    uint64_t values[MOST_BURST] = {0};

    for (size_t i = 0; i < count; i++)
        values[i] = draw(UINT64_MAX);
    assert_status((model.record_size ? push_records : send_tensors)(model.handles[handle], values,
                                                                    count, &moved),
                  status);
    assert_int_equal(status ? 0 : moved, expected);
    for (size_t i = 0; i < expected; i++)
        fifo_push(&model.queued, values[i]);
}

static int pop_records(shoal_ring *ring, size_t count, size_t *popped)
{
    uint8_t records[MOST_BURST * WIDEST];
    int rc;

    if (count > 1 || one_in(4))
        rc = shoal_ring_pop_burst(ring, model.record_size, count, 0, records, popped);
    else if (model.kind == SHOAL_RING_SPSC && one_in(2))
        rc = pop_in_place(ring, records);
    else
        rc = shoal_ring_pop(ring, model.record_size, 0, records);
    for (size_t i = 0; !rc && i < *popped; i++)
        expect_record(records + i * model.record_size);
    return rc;
}

static int receive_tensors(shoal_ring *ring, size_t count, size_t *received)
{
    shoal_tensor tensors[MOST_BURST];
    int rc = count > 1 || one_in(4) ? shoal_ring_recv_burst(ring, count, 0, tensors, received)
                                    : shoal_ring_recv(ring, 0, tensors);

    for (size_t i = 0; !rc && i < *received; i++)
        consume_tensor(tensors[i], fifo_pop(&model.queued));
    return rc;
}

static void consume(size_t handle, size_t count)
{
    size_t expected = count, moved = 1;
    int status = predict(&model.consumer, handle, model.queued.length, SHOAL_EMPTY, &expected);

    assert_status(
        (model.record_size ? pop_records : receive_tensors)(model.handles[handle], count, &moved),
        status);
    assert_int_equal(status ? 0 : moved, expected);
}

static void reopen(size_t handle)
{
    shoal_ring_close(model.handles[handle]);
    assert_ok(shoal_ring_open(model.domain, "ring", SHOAL_OPTIONS(ring, .mode = SHOAL_JOIN),
                              &model.handles[handle]));
    if (model.producer == handle)
        model.producer = NOBODY;
    if (model.consumer == handle)
        model.consumer = NOBODY;
}

static void compare_description(void)
{
    shoal_ring_info info = {.size = sizeof(info)};

    assert_ok(shoal_ring_describe(model.handles[draw(HANDLES)], &info));
    assert_int_equal(info.kind, model.kind);
    assert_int_equal(info.capacity, model.capacity);
    assert_int_equal(info.record_size, model.record_size);
    assert_int_equal(info.length, model.queued.length);
}

static size_t draw_handle(size_t owner)
{
    return model.kind == SHOAL_RING_SPSC && owner != NOBODY && !one_in(8) ? owner : draw(HANDLES);
}

static void exercise(shoal_domain *domain, shoal_ring_kind kind, uint32_t record_size)
{
    uint32_t asked = (uint32_t)draw_size(100);
    uint64_t tide = 5;

    model = (struct model){
        .domain = domain,
        .kind = kind,
        .capacity = (uint32_t)next_power_of_two(asked),
        .record_size = record_size,
        .producer = NOBODY,
        .consumer = NOBODY,
    };
    assert_ok(shoal_ring_open(domain, "ring",
                              SHOAL_OPTIONS(ring, .kind = kind, .capacity = asked,
                                            .record_size = record_size,
                                            .writers = record_size > 8 ? (uint32_t)draw(3) : 0),
                              &model.handles[0]));
    for (size_t handle = 1; handle < HANDLES; handle++)
        reopen(handle);
    for (int step = 0; step < 2000; step++) {
        size_t count = one_in(3) ? 1 + draw(MOST_BURST) : 1;

        if (one_in(100))
            tide = 2 + draw(7);
        if (one_in(50))
            reopen(draw(HANDLES));
        else if (draw(10) < tide)
            produce(draw_handle(model.producer), count);
        else
            consume(draw_handle(model.consumer), count);
        compare_description();
    }
    assert_int_equal(stats_of(domain).tensors, record_size ? 0 : model.queued.length);
    assert_ok(shoal_domain_delete(domain, "ring"));
    for (size_t handle = 0; handle < HANDLES; handle++)
        shoal_ring_close(model.handles[handle]);
}

static void narrow_records(shoal_domain *domain)
{
    exercise(domain, SHOAL_RING_SPSC, 1 + (uint32_t)draw(8));
    exercise(domain, SHOAL_RING_MPMC, 1 + (uint32_t)draw(8));
}

static void wide_records(shoal_domain *domain)
{
    uint32_t size = one_in(3) ? 16U << draw(3) : 8 + (uint32_t)draw_size(WIDEST - 8);

    exercise(domain, SHOAL_RING_SPSC, size);
    exercise(domain, SHOAL_RING_MPMC, size);
}

static void tensors(shoal_domain *domain)
{
    exercise(domain, SHOAL_RING_SPSC, 0);
    exercise(domain, SHOAL_RING_MPMC, 0);
}

static void narrow_records_match_the_model(void **state)
{
    for_each_seed(*state, 60, narrow_records);
}

static void wide_records_match_the_model(void **state)
{
    for_each_seed(*state, 60, wide_records);
}

static void tensors_match_the_model(void **state)
{
    for_each_seed(*state, 30, tensors);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        property_test(narrow_records_match_the_model),
        property_test(wide_records_match_the_model),
        property_test(tensors_match_the_model),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
