/*
 * A tensor lives exactly while some handle or ring has it. Live tensors never overlap, and keep
 * their shapes and contents. Two peers take part, and one of them comes and goes.
 */
#include <string.h>

#include "tests/property/property.h"

#define PEERS 2
#define MOST_HANDLES 64
#define RING_CAPACITY 8
#define MOST_BLOCKS (MOST_HANDLES + RING_CAPACITY + 1)
#define EDGE 512 /* bytes at each end of a tensor that are filled and checked */

struct block {
    shoal_tensor_info info;
    uint64_t holds;
    uint8_t fill;
};

struct handle {
    shoal_tensor tensor;
    struct block *block; /* NULL once the handle is stale */
    size_t peer;
};

static struct {
    shoal_domain *domains[PEERS];
    shoal_ring *rings[PEERS];
    struct block blocks[MOST_BLOCKS];
    struct handle handles[MOST_HANDLES];
    struct fifo queued; /* indices of blocks */
} model;

static size_t next_sample(size_t index, size_t bytes)
{
    if (index < EDGE || index + EDGE >= bytes)
        return index + 1;
    return min_u64(index + 4093, bytes - EDGE);
}

static void expect_filled(const shoal_tensor_info *info, uint8_t fill)
{
    for (size_t i = 0; i < info->bytes; i = next_sample(i, info->bytes))
        assert_that(((uint8_t *)info->data)[i] == fill);
}

static shoal_tensor_info inspect(const struct handle *handle)
{
    const shoal_tensor_info *expected = &handle->block->info;
    shoal_tensor_info info;

    assert_ok(shoal_tensor_describe(handle->tensor, &info));
    assert_int_equal(info.bytes, expected->bytes);
    assert_int_equal(info.dtype, expected->dtype);
    assert_int_equal(info.ndim, expected->ndim);
    assert_memory_equal(info.shape, expected->shape, (size_t)info.ndim * sizeof(int64_t));
    assert_int_equal((uintptr_t)info.data % 64, 0);
    return info;
}

/* Each peer has its own mapping; between peers it is the contents that show an overlap. */
static void expect_no_overlap(const struct handle *handle)
{
    shoal_tensor_info a = inspect(handle);

    for (struct handle *other = model.handles; other < model.handles + MOST_HANDLES; other++) {
        shoal_tensor_info b;

        if (!other->block || other->peer != handle->peer)
            continue;
        b = inspect(other);
        if (other->block == handle->block)
            assert_ptr_equal(a.data, b.data);
        else if (a.bytes && b.bytes)
            assert_that((uintptr_t)a.data + a.bytes <= (uintptr_t)b.data ||
                        (uintptr_t)b.data + b.bytes <= (uintptr_t)a.data);
    }
}

static shoal_tensor_info draw_shape(void)
{
    shoal_tensor_info info = {.dtype = (shoal_dtype)(1 + draw(SHOAL_FLOAT8_E5M2))};
    uint64_t room = (one_in(16) ? 6 * MiB : 256 * KiB) / shoal_dtype_size(info.dtype);

    info.bytes = shoal_dtype_size(info.dtype);
    info.ndim = (int)draw(one_in(4) ? SHOAL_MAX_DIMS + 1 : 3);
    for (int i = 0; i < info.ndim; i++) {
        uint64_t length = one_in(3) ? 1 + draw(room) : draw_size(room);

        room /= length;
        info.shape[i] = one_in(64) ? 0 : (int64_t)length;
        info.bytes *= (size_t)info.shape[i];
    }
    return info;
}

static void allocate(struct handle *handle)
{
    struct block *block = model.blocks;
    bool zeroed = one_in(4);
    shoal_tensor_info info;

    while (block->holds)
        block++;
    *block = (struct block){draw_shape(), 1, (uint8_t)(1 + block - model.blocks)};
    *handle = (struct handle){.block = block, .peer = draw(PEERS)};
    assert_ok(shoal_tensor_alloc(model.domains[handle->peer], block->info.dtype, block->info.ndim,
                                 block->info.shape, SHOAL_OPTIONS(tensor, .zeroed = zeroed),
                                 &handle->tensor));
    info = inspect(handle);
    if (zeroed)
        expect_filled(&info, 0);
    for (size_t i = 0; i < info.bytes; i = next_sample(i, info.bytes))
        ((uint8_t *)info.data)[i] = block->fill;
}

static void retain(struct handle *handle, const struct handle *source)
{
    *handle = *source;
    assert_ok(shoal_tensor_retain(source->tensor, &handle->tensor));
    handle->block->holds++;
}

static void receive(struct handle *handle)
{
    *handle = (struct handle){.block = &model.blocks[fifo_pop(&model.queued)], .peer = draw(PEERS)};
    assert_ok(shoal_ring_recv(model.rings[handle->peer], 0, &handle->tensor));
}

static void acquire(struct handle *handle)
{
    const struct handle *source = &model.handles[draw(MOST_HANDLES)];

    if (handle->tensor.opaque[0])
        assert_stale(handle->tensor);
    if (source->block && one_in(2))
        retain(handle, source);
    else if (model.queued.length && one_in(3))
        receive(handle);
    else
        allocate(handle);
    expect_no_overlap(handle);
}

static void give_up(struct handle *handle, bool send)
{
    shoal_tensor_info info = inspect(handle);

    expect_filled(&info, handle->block->fill);
    if (send) {
        assert_ok(shoal_ring_send(model.rings[handle->peer], handle->tensor, 0));
        fifo_push(&model.queued, (uint64_t)(handle->block - model.blocks));
    } else {
        assert_ok(shoal_tensor_release(handle->tensor));
        handle->block->holds--;
    }
    handle->block = NULL;
}

static void join(size_t peer)
{
    uint64_t warm_bytes = one_in(2) ? 2 * MiB : 0;

    assert_ok(shoal_domain_open("test", SHOAL_OPTIONS(domain, .warm_bytes = warm_bytes),
                                &model.domains[peer]));
    assert_ok(shoal_ring_open(model.domains[peer], "ring",
                              SHOAL_OPTIONS(ring, .capacity = RING_CAPACITY), &model.rings[peer]));
}

/* What the peer allocated, and the other holds, must outlive it. */
static void leave(size_t peer)
{
    shoal_ring_close(model.rings[peer]);
    shoal_domain_close(model.domains[peer]);
    for (struct handle *handle = model.handles; handle < model.handles + MOST_HANDLES; handle++)
        if (handle->block && handle->peer == peer)
            give_up(handle, false);
}

static void compare_statistics(shoal_domain *domain)
{
    shoal_domain_stats stats = stats_of(domain);
    uint64_t count = 0, bytes = 0;

    for (const struct block *block = model.blocks; block < model.blocks + MOST_BLOCKS; block++) {
        count += block->holds > 0;
        bytes += block->holds ? block->info.bytes : 0;
    }
    assert_int_equal(stats.tensors, count);
    assert_int_equal(stats.tensor_bytes, bytes);
    assert_that(bytes <= stats.used_bytes && stats.used_bytes <= stats.capacity);
}

static void disturb(void)
{
    size_t peer = draw(PEERS);

    if (one_in(3)) {
        leave(peer);
        join(peer);
    } else if (one_in(2)) {
        assert_ok(shoal_arena_trim(model.domains[peer]));
    } else {
        assert_ok(shoal_arena_reserve(model.domains[peer], draw(4 * MiB), NULL));
    }
}

static void exercise(shoal_domain *domain)
{
    memset(&model, 0, sizeof(model));
    join(0);
    join(1);
    for (int step = 0; step < 2000; step++) {
        struct handle *handle = &model.handles[draw(MOST_HANDLES)];

        if (one_in(100))
            disturb();
        else if (handle->block)
            give_up(handle, model.queued.length < RING_CAPACITY && one_in(3));
        else
            acquire(handle);
        compare_statistics(domain);
    }
    assert_invariants(domain);
    leave(0);
    leave(1);
    assert_ok(shoal_domain_delete(domain, "ring"));
}

static void holds_match_the_model(void **state)
{
    for_each_seed(*state, 20, exercise);
}

int main(void)
{
    const struct CMUnitTest tests[] = {property_test(holds_match_the_model)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
