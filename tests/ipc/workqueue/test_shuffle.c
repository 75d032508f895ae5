/* The shuffle is a permutation, is uniform, and never changes. */
#include "tests/ipc/workqueue/fixture.h"

static void every_count_gets_a_permutation(void **state)
{
    static const uint64_t large[] = {1023, 1024, 1025, 65537, 300000};

    (void)state;
    for (uint64_t i = 0; i < 300 + ARRAY_SIZE(large); i++) {
        uint64_t count = i < 300 ? i + 1 : large[i - 300];
        bool *seen = calloc(count, sizeof(*seen));

        assert_non_null(seen);
        for (uint64_t position = 0; position < count; position++) {
            uint64_t item = shoal_workqueue_shuffle(i, i % 3, count, position);

            assert_that(item < count && !seen[item]);
            seen[item] = true;
        }
        free(seen);
    }
}

static void checkpoints_can_rely_on_the_order(void **state)
{
    static const struct {
        uint64_t seed, epoch, count, first[4];
    } known[] = {
        {0, 0, 10, {1, 7, 0, 9}},
        {1, 0, 10, {2, 6, 5, 9}},
        {1, 1, 10, {0, 8, 1, 7}},
        {7, 2, 32, {19, 23, 10, 7}},
        {7, 2, 33, {32, 20, 14, 27}},
        {42, 99, 1000000000, {912404823, 686574978, 843038243, 802310688}},
        {UINT64_MAX,
         3,
         140737488355328,
         {129739403780308, 7311615198535, 19916076421524, 87865893976196}},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(known); i++)
        for (uint64_t position = 0; position < 4; position++)
            assert_int_equal(
                shoal_workqueue_shuffle(known[i].seed, known[i].epoch, known[i].count, position),
                known[i].first[position]);
}

/*
 * Pearson's statistic, over the `cells` that can be hit, has the mean `expected` and about twice
 * that variance. It must lie within five deviations: too even is no more random than too uneven.
 */
static void assert_uniform(const char *what, const uint32_t *hits, size_t size, size_t cells,
                           size_t expected)
{
    double sum = 0, squares = 0, mean, excess;

    for (size_t i = 0; i < size; i++) {
        sum += hits[i];
        squares += (double)hits[i] * hits[i];
    }
    mean = sum / (double)cells;
    excess = squares / mean - sum - (double)expected;
    if (excess * excess > 25 * 2 * (double)expected)
        fail_msg("%s: chi-square is off by %.0f over %zu cells\n", what, excess, cells);
}

/* Even trials run through the epochs of one seed, and odd ones through the seeds of one epoch. */
static uint64_t shuffle_in(uint64_t trial, uint64_t count, uint64_t position)
{
    return trial % 2 ? shoal_workqueue_shuffle(1 + trial / 2, 0, count, position)
                     : shoal_workqueue_shuffle(0, trial / 2, count, position);
}

static void all_orders_of_a_few_are_equally_likely(void **state)
{
    (void)state;
    for (uint64_t count = 2, orders = 2; count <= 7; orders *= ++count) {
        uint32_t hits[5040] = {0};

        for (uint64_t trial = 0; trial < max_u64(40 * orders, 20000); trial++) {
            uint64_t rank = 0, used = 0;

            for (uint64_t position = 0; position < count; position++) {
                uint64_t bit = UINT64_C(1) << shuffle_in(trial, count, position);

                rank =
                    rank * (count - position) + (uint64_t)__builtin_popcountll(~used & (bit - 1));
                used |= bit;
            }
            hits[rank]++;
        }
        assert_uniform("orders", hits, orders, orders, orders - 1);
    }
}

static void positions_and_adjacent_pairs_are_uniform(void **state)
{
    static const uint64_t counts[] = {12, 32, 33, 64, 65, 100, 257};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        uint64_t count = counts[i];
        uint32_t *places = calloc(2 * count * count, sizeof(*places)), *pairs;

        assert_non_null(places);
        pairs = places + count * count;
        for (uint64_t trial = 0; trial < 8000; trial++) {
            for (uint64_t position = 0, last = 0; position < count; position++) {
                uint64_t item = shuffle_in(trial, count, position);

                places[position * count + item]++;
                pairs[last * count + item] += position > 0;
                last = item;
            }
        }
        /* An order hits each cell with a chance of 1 / count, so each adds 1 - 1 / count. */
        assert_uniform("positions", places, count * count, count * count, count * (count - 1));
        assert_uniform("pairs", pairs, count * count, count * (count - 1),
                       (count - 1) * (count - 1));
        free(places);
    }
}

static void neighbours_among_a_billion_are_unrelated(void **state)
{
    const uint64_t count = 1000000000;
    uint32_t high[32 * 32] = {0}, low[32 * 32] = {0}, epochs[32 * 32] = {0};

    (void)state;
    for (uint64_t position = 0; position < 400000; position += 2) {
        uint64_t item = shoal_workqueue_shuffle(1, 0, count, position);
        uint64_t next = shoal_workqueue_shuffle(1, 0, count, position + 1);

        high[item * 32 / count * 32 + next * 32 / count]++;
        low[item % 32 * 32 + next % 32]++;
        epochs[item % 32 * 32 + shoal_workqueue_shuffle(1, 1, count, position) % 32]++;
    }
    assert_uniform("high bits", high, 1024, 1024, 1023);
    assert_uniform("low bits", low, 1024, 1024, 1023);
    assert_uniform("epochs", epochs, 1024, 1024, 1023);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_count_gets_a_permutation),
        cmocka_unit_test(checkpoints_can_rely_on_the_order),
        cmocka_unit_test(all_orders_of_a_few_are_equally_likely),
        cmocka_unit_test(positions_and_adjacent_pairs_are_uniform),
        cmocka_unit_test(neighbours_among_a_billion_are_unrelated),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
