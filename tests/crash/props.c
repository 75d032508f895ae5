#include "tests/crash/props.h"

#include <inttypes.h>

#include "shm/base/hash.h"

#define SQUATTERS 8
#define SQUATTER_STAMP 0x5a0000
#define POST "post"

static shoal_tensor squatters[SQUATTERS];

/* Every word of the first page, and one in each of the others. */
static size_t next_word(size_t i)
{
    return i < 512 ? i + 1 : i + 512;
}

static uint64_t stamp_word(uint64_t number, size_t i)
{
    return i ? hash_mix(number + i) : number;
}

void stamp(void *data, size_t bytes, uint64_t number)
{
    for (size_t i = 0; i < bytes / 8; i = next_word(i))
        ((uint64_t *)data)[i] = stamp_word(number, i);
}

uint64_t read_stamp(const void *data, size_t bytes)
{
    const uint64_t *words = data;

    for (size_t i = 1; i < bytes / 8; i = next_word(i))
        if (words[i] != stamp_word(words[0], i))
            fail_msg("word %zu of item %#" PRIx64 " is damaged\n", i, words[0]);
    return words[0];
}

int try_alloc(shoal_domain *domain, size_t bytes, shoal_tensor *tensor)
{
    return shoal_tensor_alloc(domain, SHOAL_UINT8, 1, &(int64_t){(int64_t)bytes}, NULL, tensor);
}

shoal_tensor stamped_tensor(shoal_domain *domain, size_t bytes, uint64_t number)
{
    shoal_tensor tensor;

    assert_ok(try_alloc(domain, bytes, &tensor));
    stamp_tensor(tensor, number);
    return tensor;
}

void stamp_tensor(shoal_tensor tensor, uint64_t number)
{
    shoal_tensor_info info;

    assert_ok(shoal_tensor_describe(tensor, &info));
    stamp(info.data, info.bytes, number);
}

uint64_t read_tensor(shoal_tensor tensor)
{
    shoal_tensor_info info;

    assert_ok(shoal_tensor_describe(tensor, &info));
    return read_stamp(info.data, info.bytes);
}

void release_stamped(shoal_tensor tensor, uint64_t number)
{
    uint64_t found = read_tensor(tensor);

    if (found != number)
        fail_msg("tensor %#" PRIx64 " was overwritten by %#" PRIx64 "\n", number, found);
    assert_ok(shoal_tensor_release(tensor));
}

void squatters_warm(struct trial *trial)
{
    shoal_tensor tensors[3 * SQUATTERS];

    for (size_t i = 0; i < ARRAY_SIZE(tensors); i++)
        tensors[i] = stamped_tensor(trial->domain, SMALL, SQUATTER_STAMP);
    for (size_t i = 0; i < ARRAY_SIZE(tensors); i++)
        assert_ok(shoal_tensor_release(tensors[i]));
}

void squatters_move_in(struct trial *trial)
{
    squatters_move_out(trial);
    for (size_t i = 0; i < SQUATTERS; i++)
        squatters[i] = stamped_tensor(trial->domain, SMALL, SQUATTER_STAMP + i);
}

void squatters_move_out(struct trial *trial)
{
    (void)trial;
    for (size_t i = 0; i < SQUATTERS && squatters[i].opaque[0]; i++) {
        release_stamped(squatters[i], SQUATTER_STAMP + i);
        squatters[i] = (shoal_tensor){0};
    }
}

static shoal_ring *open_post(struct trial *trial)
{
    shoal_ring *ring;

    assert_ok(shoal_ring_open(trial->domain, POST, SHOAL_OPTIONS(ring, .capacity = 8), &ring));
    return ring;
}

void post(struct trial *trial, shoal_tensor tensor)
{
    shoal_ring *ring = open_post(trial);

    assert_ok(shoal_ring_send(ring, tensor, 0));
    shoal_ring_close(ring);
}

bool try_collect(struct trial *trial, shoal_tensor *tensor)
{
    shoal_ring *ring = open_post(trial);
    int rc = shoal_ring_recv(ring, 0, tensor);

    if (rc != SHOAL_EMPTY)
        assert_ok(rc);
    shoal_ring_close(ring);
    return !rc;
}

shoal_tensor collect(struct trial *trial)
{
    shoal_tensor tensor;

    assert_that(try_collect(trial, &tensor));
    return tensor;
}

void delete_post(struct trial *trial)
{
    assert_ok(shoal_domain_delete(trial->domain, POST));
}
