/* Rings of each kind and payload: singly, in bursts and in place. They are small, to wrap often. */

#include "tests/soak/flow.h"

#define WIDEST 100
#define MAY_SEND (MAY(SHOAL_FULL) | MAY_WAIT | MAY(SHOAL_ERR_BUSY))
#define MAY_RECEIVE (MAY(SHOAL_EMPTY) | MAY_WAIT | MAY(SHOAL_ERR_BUSY))

static struct ring_flow {
    struct flow flow;
    shoal_ring_kind kind;
    uint32_t record_size;
    shoal_ring *ring;
} rings[] = {
    {{.name = "spsc-narrow", .capacity = 16}, SHOAL_RING_SPSC, 8, NULL},
    {{.name = "spsc-wide", .capacity = 4}, SHOAL_RING_SPSC, WIDEST, NULL},
    {{.name = "spsc-tensors", .capacity = 8}, SHOAL_RING_SPSC, 0, NULL},
    {{.name = "mpmc-narrow", .capacity = 16}, SHOAL_RING_MPMC, 8, NULL},
    {{.name = "mpmc-narrow-2", .capacity = 2}, SHOAL_RING_MPMC, 8, NULL},
    {{.name = "mpmc-wide", .capacity = 16}, SHOAL_RING_MPMC, WIDEST, NULL},
    {{.name = "mpmc-wide-2", .capacity = 2}, SHOAL_RING_MPMC, 24, NULL},
    {{.name = "mpmc-tensors", .capacity = 16}, SHOAL_RING_MPMC, 0, NULL},
    {{.name = "mpmc-tensors-2", .capacity = 2}, SHOAL_RING_MPMC, 0, NULL},
};

static bool open_ring(struct ring_flow *r)
{
    /* With few spare buffers, one that a death has leaked soon shows as lost room. */
    const shoal_ring_options *options =
        SHOAL_OPTIONS(ring, .kind = r->kind, .capacity = r->flow.capacity,
                      .record_size = r->record_size, .writers = r->record_size > 8 ? 2 : 0,
                      .wait = one_in(2) ? SHOAL_WAIT_SLEEP : SHOAL_WAIT_ADAPTIVE);

    return r->ring ||
           !CALL(shoal_ring_open(self.domain, r->flow.name, options, &r->ring), MAY_ALLOCATE);
}

static void close_ring(struct ring_flow *r)
{
    CALL_VOID(shoal_ring_close(r->ring));
    r->ring = NULL;
}

static bool push_in_place(struct ring_flow *r, uint64_t item)
{
    void *slot;

    if (CALL(shoal_ring_begin_push(r->ring, draw_timeout(), &slot), MAY_SEND))
        return false;
    payload_write(slot, r->record_size, item);
    return !CALL(shoal_ring_end_push(r->ring), 0);
}

static bool pop_in_place(struct ring_flow *r, uint64_t *item)
{
    const void *slot;

    if (CALL(shoal_ring_begin_pop(r->ring, draw_timeout(), &slot), MAY_RECEIVE))
        return false;
    *item = payload_read(slot, r->record_size, r->flow.name);
    return !CALL(shoal_ring_end_pop(r->ring), 0);
}

static size_t push_records(struct flow *flow, const uint64_t *items, size_t count)
{
    struct ring_flow *r = (struct ring_flow *)flow;
    size_t size = r->record_size, pushed = 0;
    uint8_t records[MAX_BURST * WIDEST];

    if (count == 1 && r->kind == SHOAL_RING_SPSC && one_in(2))
        return push_in_place(r, items[0]);
    for (size_t i = 0; i < count; i++)
        payload_write(records + i * size, size, items[i]);
    if (count == 1)
        return !CALL(shoal_ring_push(r->ring, records, size, draw_timeout()), MAY_SEND);
    CALL(shoal_ring_push_burst(r->ring, records, size, count, draw_timeout(), &pushed), MAY_SEND);
    return pushed;
}

static size_t pop_records(struct flow *flow, size_t count, uint64_t *items)
{
    struct ring_flow *r = (struct ring_flow *)flow;
    size_t size = r->record_size, popped = 0;
    uint8_t records[MAX_BURST * WIDEST];

    if (count == 1 && r->kind == SHOAL_RING_SPSC && one_in(2))
        return pop_in_place(r, items);
    if (count == 1)
        popped = !CALL(shoal_ring_pop(r->ring, size, draw_timeout(), records), MAY_RECEIVE);
    else
        CALL(shoal_ring_pop_burst(r->ring, size, count, draw_timeout(), records, &popped),
             MAY_RECEIVE);
    for (size_t i = 0; i < popped; i++)
        items[i] = payload_read(records + i * size, size, flow->name);
    return popped;
}

static size_t send_tensors(struct flow *flow, const uint64_t *items, size_t count)
{
    shoal_ring *ring = ((struct ring_flow *)flow)->ring;
    shoal_tensor tensors[MAX_BURST];
    size_t made = 0, sent = 0;

    while (made < count && !item_to_shared_tensor(items[made], &tensors[made]))
        made++;
    if (made == 1)
        sent = !CALL(shoal_ring_send(ring, tensors[0], draw_timeout()), MAY_SEND);
    else if (made)
        CALL(shoal_ring_send_burst(ring, tensors, made, draw_timeout(), &sent), MAY_SEND);
    for (size_t i = sent; i < made; i++)
        CALL(shoal_tensor_release(tensors[i]), 0);
    return sent;
}

static size_t receive_tensors(struct flow *flow, size_t count, uint64_t *items)
{
    shoal_ring *ring = ((struct ring_flow *)flow)->ring;
    shoal_tensor tensors[MAX_BURST];
    size_t received = 0;

    if (count == 1)
        received = !CALL(shoal_ring_recv(ring, draw_timeout(), tensors), MAY_RECEIVE);
    else
        CALL(shoal_ring_recv_burst(ring, count, draw_timeout(), tensors, &received), MAY_RECEIVE);
    for (size_t i = 0; i < received; i++) {
        items[i] = item_from_tensor(tensors[i], flow->name);
        pocket_keep(tensors[i], items[i]);
    }
    return received;
}

static void setup(void)
{
    for (struct ring_flow *r = rings; r < rings + ARRAY_SIZE(rings); r++) {
        r->flow.burst = MAX_BURST;
        r->flow.send = r->record_size ? push_records : send_tensors;
        r->flow.receive = r->record_size ? pop_records : receive_tensors;
        flow_register(&r->flow);
    }
}

static bool step(void)
{
    static struct ring_flow *r;

    if (!r || one_in(32)) {
        /* An SPSC ring's ends pass to others when it is closed, as well as by death. */
        if (r && one_in(r->kind == SHOAL_RING_SPSC ? 2 : 8))
            close_ring(r);
        r = &rings[draw(ARRAY_SIZE(rings))];
    }
    return open_ring(r) && flow_step(&r->flow);
}

static void rest(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(rings); i++)
        close_ring(&rings[i]);
}

static void audit(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(rings); i++) {
        assert_that(open_ring(&rings[i]));
        flow_drain(&rings[i].flow);
        flow_check_room(&rings[i].flow);
    }
}

static void remove_rings(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(rings); i++)
        delete_object(rings[i].flow.name);
}

const struct activity ring_activity = {"rings", 10, setup, step, rest, audit, remove_rings};
