#include "tests/property/property.h"

#include <inttypes.h>
#include <stdlib.h>

static uint64_t running_seed; /* 0 between cases */
static uint64_t generator;

static void run_case(shoal_domain *domain, uint64_t seed, void (*body)(shoal_domain *domain))
{
    shoal_domain_stats stats;

    running_seed = generator = seed;
    body(domain);
    assert_invariants(domain);
    stats = stats_of(domain);
    assert_int_equal(stats.tensors, 0);
    assert_int_equal(stats.objects, 0);
    running_seed = 0;
}

void for_each_seed(shoal_domain *domain, uint64_t cases, void (*body)(shoal_domain *domain))
{
    const char *only = getenv("SHOAL_TEST_SEED");

    if (only) {
        run_case(domain, strtoull(only, NULL, 10), body);
        return;
    }
    if (getenv("SHOAL_TEST_FULL"))
        cases *= 10;
    for (uint64_t seed = 1; seed <= cases; seed++)
        run_case(domain, seed, body);
    assert_ok(shoal_arena_trim(domain));
    assert_int_equal(stats_of(domain).used_bytes, 0);
}

int property_teardown(void **state)
{
    if (running_seed)
        print_error("failed with SHOAL_TEST_SEED=%" PRIu64 "\n", running_seed);
    running_seed = 0;
    return domain_teardown(state);
}

uint64_t draw(uint64_t bound)
{
    return random_below(&generator, bound);
}

uint64_t draw_size(uint64_t most)
{
    uint64_t bits = draw(65 - (uint64_t)__builtin_clzll(most));

    return 1 + draw(min_u64(most, UINT64_C(1) << bits));
}

void fifo_push(struct fifo *fifo, uint64_t value)
{
    assert_that(fifo->length < ARRAY_SIZE(fifo->values));
    fifo->values[(fifo->first + fifo->length++) % ARRAY_SIZE(fifo->values)] = value;
}

uint64_t fifo_pop(struct fifo *fifo)
{
    assert_that(fifo->length);
    fifo->length--;
    return fifo->values[fifo->first++ % ARRAY_SIZE(fifo->values)];
}

static size_t bytes_of(uint64_t value)
{
    return 8 + value % 300;
}

shoal_tensor tensor_of(shoal_domain *domain, uint64_t value)
{
    return patterned_tensor(domain, bytes_of(value), value);
}

void consume_tensor(shoal_tensor tensor, uint64_t value)
{
    shoal_tensor_info info;

    assert_ok(shoal_tensor_describe(tensor, &info));
    assert_int_equal(info.bytes, bytes_of(value));
    assert_that(tensor_has_pattern(tensor, value));
    assert_ok(shoal_tensor_release(tensor));
}

void assert_stale(shoal_tensor tensor)
{
    shoal_tensor_info info;
    shoal_tensor another;

    assert_status(shoal_tensor_describe(tensor, &info), SHOAL_ERR_STALE);
    assert_status(shoal_tensor_retain(tensor, &another), SHOAL_ERR_STALE);
    assert_status(shoal_tensor_release(tensor), SHOAL_ERR_STALE);
}
