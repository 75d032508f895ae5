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

static void *do_range(void *argument)
{
    const struct range *range = argument;

    range->work(range->begin, range->end, range->context);
    return NULL;
}

static void run_on_threads(size_t count, void (*work)(size_t begin, size_t end, void *context),
                           void *context, void *keys_on_threads)
{
    struct range ranges[THREADS];
    pthread_t threads[THREADS];

    for (size_t i = 0; i < THREADS; i++) {
        ranges[i] = (struct range){count * i / THREADS, count * (i + 1) / THREADS, work, context};
        assert_int_equal(pthread_create(&threads[i], NULL, do_range, &ranges[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    *(size_t *)keys_on_threads += count;
}

/* First rows depend on the table's name, so the twins are in a domain each. */
static void compare(shoal_domain *domain, const shoal_table_options *options)
{
    static const size_t counts[] = {5000, MOST_KEYS, 100, 2048, 16385, 5000};
    static float rows[2][MOST_KEYS * WIDTH];
    static int64_t keys[MOST_KEYS];
    shoal_table *twins[2];
    size_t keys_on_threads = 0;
    shoal_domain *other;

    assert_ok(shoal_domain_open(NULL, NULL, &other));
    twins[0] = open_table(other, "t", options);
    twins[1] = open_table(domain, "t", options);
    assert_ok(shoal_table_set_threads(twins[1], run_on_threads, &keys_on_threads));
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

    assert_ok(shoal_table_set_threads(twins[1], NULL, NULL));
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

static void nor_which_count_does(void **state)
{
    compare(*state, TRAINED(.admission = {.kind = SHOAL_ADMIT_EXACT, 2}));
}

struct handover {
    shoal_table *table;
    size_t keys;
};

static void run_and_resign(size_t count, void (*work)(size_t begin, size_t end, void *job),
                           void *job, void *context)
{
    struct handover *handover = context;

    assert_ok(shoal_table_set_threads(handover->table, NULL, NULL));
    work(0, 0, job);
    work(0, count, job);
    handover->keys += count;
}

static void a_call_keeps_the_loop_that_it_began_with(void **state)
{
    static float rows[MOST_KEYS * WIDTH];
    static const int64_t keys[MOST_KEYS];
    struct handover handover = {open_table(*state, "t", TRAINED(.atomic = false)), 0};

    assert_ok(shoal_table_set_threads(handover.table, run_and_resign, &handover));
    for (int call = 0; call < 2; call++) {
        assert_ok(
            shoal_table_lookup(handover.table, keys, MOST_KEYS, NULL, ARRAY_SIZE(rows), rows));
        assert_int_equal(handover.keys, MOST_KEYS);
    }
    shoal_table_close(handover.table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(threads_change_no_result),
        domain_test(nor_in_an_atomic_table),
        domain_test(nor_which_lookup_admits_a_key),
        domain_test(nor_which_count_does),
        domain_test(a_call_keeps_the_loop_that_it_began_with),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
