/* The arithmetic of shoal bench, on known samples and a made-up clock. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/bench/samples.h"
#include "shm/base/compiler.h"
#include "tests/support/support.h"

static struct samples samples;
static uint64_t time_now, trips, usual_time, stalled_trip, stall_time;

static uint64_t tail(double one_in)
{
    double time = samples_tail(&samples, one_in);

    assert_false(isnan(time));
    return (uint64_t)time;
}

static int clear(void **state)
{
    (void)state;
    memset(&samples, 0, sizeof(samples));
    time_now = 123456789;
    trips = 0;
    stalled_trip = UINT64_MAX;
    return 0;
}

static void percentiles_are_by_nearest_rank(void **state)
{
    (void)state;
    for (uint64_t time = 1000; time > 0; time--)
        samples_add(&samples, time);
    assert_int_equal(tail(1), 1);
    assert_int_equal(tail(2), 500);
    assert_int_equal(tail(10), 900);
    assert_int_equal(tail(100), 990);
    assert_int_equal(tail(1000), 999);
    assert_true(isnan(samples_tail(&samples, 10000)));
    assert_int_equal(samples.max, 1000);
    assert_int_equal(samples.sum, 500500);
}

static void few_samples_have_only_a_median(void **state)
{
    (void)state;
    assert_true(isnan(samples_tail(&samples, 2)));
    samples_add(&samples, 1000003);
    assert_int_equal(tail(2), 1000003);
    assert_true(isnan(samples_tail(&samples, 10)));
    samples_add(&samples, 0);
    samples_add(&samples, UINT64_MAX);
    assert_int_equal(tail(1), 0);
    assert_in_range(tail(2), 1000003, 1000003 + 1000003 / 1024);
    assert_int_equal(samples.max, UINT64_MAX);
}

static int ascending(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

static void long_times_are_rounded_up_by_a_thousandth_at_most(void **state)
{
    static uint64_t times[100000];
    size_t count = ARRAY_SIZE(times);
    uint64_t seed = 1;

    (void)state;
    for (size_t i = 0; i < count; i++)
        samples_add(&samples, times[i] = random_below(&seed, 2ULL << random_below(&seed, 40)));
    qsort(times, count, sizeof(*times), ascending);
    for (size_t one_in = 2; one_in <= count; one_in += one_in / 4 + 1) {
        uint64_t exact = times[count - count / one_in - 1];

        assert_in_range(tail((double)one_in), exact, exact + exact / 1024);
    }
}

static uint64_t now(void)
{
    return time_now;
}

static void wait_until(uint64_t time)
{
    assert_true(time > time_now);
    time_now = time;
}

static void trip(void *context)
{
    (void)context;
    time_now += trips++ == stalled_trip ? stall_time : usual_time;
}

static const struct sampler sampler = {now, wait_until, trip, NULL};

static void back_to_back_a_stall_is_one_sample(void **state)
{
    (void)state;
    usual_time = 10, stalled_trip = 100, stall_time = 2000;
    samples_take(&samples, &sampler, 20000, 0);
    assert_int_equal(samples.count, 1801);
    assert_int_equal(samples.sum, 20000);
    assert_int_equal(tail(1000), 10);
    assert_int_equal(samples.max, 2000);
}

/* One is due every 20 ns, so the trips behind the stall take 1990, 1980, and so on down to 10. */
static void at_a_fixed_rate_a_stall_counts_against_all_that_it_held_up(void **state)
{
    (void)state;
    usual_time = 10, stalled_trip = 100, stall_time = 2000;
    samples_take(&samples, &sampler, 20000, 5e7);
    assert_int_equal(trips, 1000);
    assert_int_equal(samples.count, 1000);
    assert_int_equal(samples.unsent, 0);
    assert_int_equal(samples.max, 2000);
    assert_int_equal(tail(1000), 1990);
    assert_int_equal(tail(100), 1900);
    assert_int_equal(tail(10), 1000);
    assert_int_equal(tail(2), 10);
    assert_int_equal(samples.sum, 200 * (2000 + 10) / 2 + 800 * 10);
}

/* The stall ends at 2000, and what was due at 910, 920 ... 990 has waited until then. */
static void trips_that_were_never_sent_are_not_omitted(void **state)
{
    (void)state;
    usual_time = 1, stalled_trip = 90, stall_time = 1100;
    samples_take(&samples, &sampler, 1000, 1e8);
    assert_int_equal(trips, 91);
    assert_int_equal(samples.count, 100);
    assert_int_equal(samples.unsent, 9);
    assert_int_equal(tail(100), 1090);
    assert_int_equal(samples.sum, 90 + 10 * (1100 + 1010) / 2);
}

static void a_rate_that_does_not_divide_a_second_does_not_drift(void **state)
{
    (void)state;
    usual_time = 1;
    samples_take(&samples, &sampler, 1000000, 3e7);
    assert_int_equal(samples.count, 30000);
    assert_int_equal(samples.max, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(percentiles_are_by_nearest_rank, clear),
        cmocka_unit_test_setup(few_samples_have_only_a_median, clear),
        cmocka_unit_test_setup(long_times_are_rounded_up_by_a_thousandth_at_most, clear),
        cmocka_unit_test_setup(back_to_back_a_stall_is_one_sample, clear),
        cmocka_unit_test_setup(at_a_fixed_rate_a_stall_counts_against_all_that_it_held_up, clear),
        cmocka_unit_test_setup(trips_that_were_never_sent_are_not_omitted, clear),
        cmocka_unit_test_setup(a_rate_that_does_not_divide_a_second_does_not_drift, clear),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
