/* Lookups and updates on the caller's threads, against a twin table that has none. */
#include <pthread.h>

#include "shm/base/hash.h"
#include "tests/ipc/store/table/fixture.h"

#define THREADS 3
#define WIDTH 3
#define MOST_KEYS 40000 /* a few waves */

struct range {
    size_t begin, end;
    void (*work)(size_t begin, size_t end, void *context);
    void *context;
};

static size_t keys_on_threads;

static void *do_range(void *argument)
{
    const struct range *range = argument;

    range->work(range->begin, range->end, range->context);
    return NULL;
}

static void run_on_threads(size_t count, void (*work)(size_t begin, size_t end, void *context),
                           void *context)
{
    struct range ranges[THREADS];
    pthread_t threads[THREADS];

    for (size_t i = 0; i < THREADS; i++) {
        ranges[i] = (struct range){count * i / THREADS, count * (i + 1) / THREADS, work, context};
        assert_int_equal(pthread_create(&threads[i], NULL, do_range, &ranges[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    keys_on_threads += count;
}

/* First rows depend on the table's name, so the twins are in a domain each. */
static void compare(shoal_domain *domain, const shoal_table_options *options)
{
    static const size_t counts[] = {5000, MOST_KEYS, 100, 2048, 16385, 5000};
    static float rows[2][MOST_KEYS * WIDTH];
    static int64_t keys[MOST_KEYS];
    shoal_table *twins[2];
    shoal_domain *other;

    assert_ok(shoal_domain_open(NULL, NULL, &other));
    twins[0] = open_table(other, "t", options);
    twins[1] = open_table(domain, "t", options);
    assert_ok(shoal_table_set_threads(twins[1], run_on_threads));
    keys_on_threads = 0;
    for (uint64_t step = 1; step <= ARRAY_SIZE(counts); step++) {
        size_t count = counts[step - 1], length = count * WIDTH;

        for (size_t i = 0; i < count; i++)
            keys[i] = (int64_t)(hash_mix(step << 32 | i) % 60000);
        for (int twin = 0; twin < 2; twin++)
            assert_ok(shoal_table_lookup(twins[twin], keys, count,
                                         SHOAL_OPTIONS(lookup, .step = step), length, rows[twin]));
        assert_memory_equal(rows[0], rows[1], length * sizeof(float));
        for (size_t i = 0; i < count; i += 7)
            keys[i] += 30000; /* so that updates add keys too */
        for (int twin = 0; twin < 2; twin++) {
            assert_ok(shoal_table_apply(twins[twin], keys, count, rows[0], length, 0));
            assert_ok(shoal_table_evict(twins[twin], NULL, step, NULL));
        }
        assert_int_equal(info_of(twins[0]).keys, info_of(twins[1]).keys);
        assert_int_equal(info_of(twins[1]).updates, step);
    }
    assert_true(keys_on_threads > (options->atomic ? 1 : 2) * (size_t)MOST_KEYS);

    assert_ok(shoal_table_set_threads(twins[1], NULL));
    keys_on_threads = 0;
    for (int twin = 0; twin < 2; twin++) {
        assert_ok(shoal_table_lookup(twins[twin], keys, MOST_KEYS, READ_ONLY, ARRAY_SIZE(rows[0]),
                                     rows[twin]));
        shoal_table_close(twins[twin]);
    }
    assert_memory_equal(rows[0], rows[1], sizeof(rows[0]));
    assert_int_equal(keys_on_threads, 0);
    shoal_domain_close(other);
}

#define TRAINED(...) \
    ROWS_OF(WIDTH, .optimizer = {.kind = SHOAL_ADAM}, .eviction = {.steps_to_live = 2}, __VA_ARGS__)

static void threads_change_no_result(void **state)
{
    compare(*state, TRAINED(.atomic = false));
}

static void nor_in_an_atomic_table(void **state)
{
    compare(*state, TRAINED(.atomic = true));
}

static void nor_which_lookup_admits_a_key(void **state)
{
    compare(*state, TRAINED(.admission = {.kind = SHOAL_ADMIT_BLOOM, 2}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(threads_change_no_result),
        domain_test(nor_in_an_atomic_table),
        domain_test(nor_which_lookup_admits_a_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
