/* Records that vary in length, on SPSC and MPMC rings. About half of them spill. */

#include "tests/soak/bytes.h"
#include "tests/soak/flow.h"

#define INLINE 100

static struct byte_flow {
    struct flow flow;
    shoal_ring_kind kind;
    shoal_ring *ring;
} rings[] = {
    {{.name = "spsc-bytes", .capacity = 4}, SHOAL_RING_SPSC, NULL},
    {{.name = "mpmc-bytes", .capacity = 16}, SHOAL_RING_MPMC, NULL},
    {{.name = "mpmc-bytes-2", .capacity = 2}, SHOAL_RING_MPMC, NULL},
};

static bool open_ring(struct byte_flow *r)
{
    const shoal_ring_options *options =
        SHOAL_OPTIONS(ring, .kind = r->kind, .capacity = r->flow.capacity, .record_size = INLINE,
                      .writers = 2, .variable_length = true);

    return r->ring ||
           !CALL(shoal_ring_open(self.domain, r->flow.name, options, &r->ring), MAY_ALLOCATE);
}

static size_t push(struct flow *flow, const uint64_t *items, size_t count)
{
    (void)count;
    return item_push_bytes(((struct byte_flow *)flow)->ring, items[0]);
}

static size_t pop(struct flow *flow, size_t count, uint64_t *items)
{
    (void)count;
    return !item_pop_bytes(((struct byte_flow *)flow)->ring, flow->name, items);
}

static void setup(void)
{
    for (struct byte_flow *r = rings; r < rings + ARRAY_SIZE(rings); r++) {
        r->flow.burst = 1;
        r->flow.send = push;
        r->flow.receive = pop;
        flow_register(&r->flow);
    }
}

static void rest(void)
{
    for (struct byte_flow *r = rings; r < rings + ARRAY_SIZE(rings); r++) {
        CALL_VOID(shoal_ring_close(r->ring));
        r->ring = NULL;
    }
}

static bool step(void)
{
    struct byte_flow *r = &rings[draw(ARRAY_SIZE(rings))];

    if (one_in(128))
        rest();
    return open_ring(r) && flow_step(&r->flow);
}

static void audit(void)
{
    for (struct byte_flow *r = rings; r < rings + ARRAY_SIZE(rings); r++) {
        assert_that(open_ring(r));
        flow_drain(&r->flow);
        flow_check_room(&r->flow);
    }
}

static void remove_rings(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(rings); i++)
        delete_object(rings[i].flow.name);
}

const struct activity varying_activity = {"varying", 3, setup, step, rest, audit, remove_rings};
