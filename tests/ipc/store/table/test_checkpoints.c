/* Tables through checkpoints, whole and incremental. */
#include "tests/ipc/store/table/fixture.h"

#define KEY_RANGE 30000
#define WIDTH 3
#define BATCH 700
#define DIRECTORY sandbox_path("checkpoints")

static const shoal_table_options everything = {
    .size = sizeof(everything),
    .ndim = 1,
    .shape = {WIDTH},
    .dtype = SHOAL_BFLOAT16,
    .initializer = {.kind = SHOAL_INIT_NORMAL, .seed = UINT64_MAX - 6, .stddev = 0.5},
    .optimizer = {.kind = SHOAL_ADAM, .learning_rate = 0.05},
    .admission = {.kind = SHOAL_ADMIT_EXACT, 2},
    .eviction = {.steps_to_live = 25},
    .default_value = -7};

static uint64_t save(shoal_domain *domain, uint64_t step, const shoal_save_options *options)
{
    shoal_save_result result = {.size = sizeof(result)};

    assert_ok(shoal_checkpoint_save(domain, DIRECTORY, step, options, &result));
    return result.bytes;
}

static shoal_domain *restore_elsewhere(uint64_t step, const shoal_table_options *existing)
{
    shoal_domain *domain;

    assert_ok(shoal_domain_open(NULL, NULL, &domain));
    if (existing)
        shoal_table_close(open_table(domain, "t", existing));
    assert_ok(shoal_checkpoint_restore(domain, DIRECTORY, step, NULL, NULL));
    return domain;
}

/* A step of everything that changes a table, which depends only on the step and the table. */
static void train(shoal_table *table, uint64_t step)
{
    static float rows[BATCH * WIDTH];
    int64_t keys[BATCH];
    uint64_t seed = step;

    for (size_t i = 0; i < BATCH; i++)
        keys[i] = (int64_t)random_below(&seed, KEY_RANGE) - KEY_RANGE / 2;
    assert_ok(shoal_table_lookup(table, keys, BATCH, SHOAL_OPTIONS(lookup, .step = step),
                                 ARRAY_SIZE(rows), rows));
    assert_ok(shoal_table_apply(table, keys, BATCH / 2, rows, ARRAY_SIZE(rows) / 2, step));
    assert_ok(shoal_table_erase(table, keys + 300, 60, NULL));
    assert_ok(
        shoal_table_scatter(table, SHOAL_SCATTER_ADD, keys + 340, 40, rows, (size_t)40 * WIDTH));
    if (step % 4 == 0)
        assert_ok(shoal_table_evict(table, NULL, 0, NULL));
}

static void read_all(shoal_table *table, const char *slot_name, float *rows)
{
    static int64_t keys[KEY_RANGE];
    shoal_table *slot = NULL;

    for (int64_t i = 0; i < KEY_RANGE; i++)
        keys[i] = i - KEY_RANGE / 2;
    if (*slot_name)
        assert_ok(
            shoal_table_slot(table, slot_name, SHOAL_OPTIONS(slot, .mode = SHOAL_JOIN), &slot));
    assert_ok(shoal_table_lookup(slot ? slot : table, keys, KEY_RANGE, READ_ONLY,
                                 (size_t)KEY_RANGE * WIDTH, rows));
    shoal_table_close(slot);
}

static void assert_same(shoal_table *a, shoal_table *b)
{
    static float rows[2][KEY_RANGE * WIDTH];
    shoal_table_info one = info_of(a), other = info_of(b);

    assert_int_equal(one.keys, other.keys);
    assert_int_equal(one.waiting_keys, other.waiting_keys);
    assert_int_equal(one.step, other.step);
    assert_int_equal(one.updates, other.updates);
    assert_int_equal(one.slot_count, other.slot_count);
    for (int slot = -1; slot < one.slot_count; slot++) {
        read_all(a, slot < 0 ? "" : one.slots[slot], rows[0]);
        read_all(b, slot < 0 ? "" : one.slots[slot], rows[1]);
        assert_true(!memcmp((void *)rows[0], (void *)rows[1], sizeof(rows[0])));
    }
}

/* Going on alike shows that counts, last uses and the initializer came back too. */
static void assert_resumes(shoal_table *table, uint64_t step, const shoal_table_options *existing)
{
    shoal_domain *domain = restore_elsewhere(step, existing);
    shoal_table *copy = open_table(domain, "t", NULL);

    assert_same(table, copy);
    train(table, step + 1);
    train(copy, step + 1);
    assert_same(table, copy);
    assert_invariants(domain);
    shoal_table_close(copy);
    shoal_domain_close(domain);
}

static void a_chain_of_deltas_resumes_exactly(void **state)
{
    shoal_table *table = open_table(*state, "t", &everything), *slot;
    shoal_table_options regrouped = everything;
    uint64_t whole = 0;

    regrouped.partitioner = (shoal_partitioner){SHOAL_PARTITION_FIXED, .shards = 3};
    assert_ok(shoal_table_slot(
        table, "a#b%", SHOAL_OPTIONS(slot, .initializer = {.kind = SHOAL_INIT_UNIFORM}), &slot));
    shoal_table_close(slot);
    for (uint64_t step = 1; step <= 40; step++)
        train(table, step);
    for (uint64_t step = 40; step < 52; step++) {
        uint64_t bytes =
            save(*state, step,
                 SHOAL_OPTIONS(save, .incremental = true, .keep = 1, .in_place = step % 3 == 0));

        if (step == 40 || step == 49)
            whole = bytes;
        assert_true(step == 40 || step == 49 ? bytes > 200000 : bytes < whole / 4);
        assert_resumes(table, step, step % 2 ? &regrouped : NULL);
    }
    shoal_table_close(table);
}

static void a_table_is_saved_whole_when_a_delta_would_miss_something(void **state)
{
    const shoal_save_options *incremental =
        SHOAL_OPTIONS(save, .incremental = true, .max_deltas = 20);
    shoal_table *table = open_table(*state, "t", &everything), *slot;
    uint64_t step = 30;

    for (uint64_t before = 1; before <= step; before++)
        train(table, before);
    save(*state, step, incremental);
    for (int cause = 0; cause < 5; cause++) {
        train(table, ++step);
        if (cause == 0) {
            assert_ok(shoal_checkpoint_save(*state, sandbox_path("elsewhere"), step, NULL, NULL));
        } else if (cause == 1) {
            assert_ok(shoal_table_slot(table, "late", SHOAL_OPTIONS(slot, ONES), &slot));
            shoal_table_close(slot);
        } else if (cause == 2) {
            assert_ok(shoal_checkpoint_restore(*state, DIRECTORY, 30,
                                               SHOAL_OPTIONS(restore, .roll_back = true), NULL));
        } else if (cause == 3) {
            assert_ok(shoal_table_clear(table));
        } else {
            shoal_table_close(table);
            assert_ok(shoal_domain_delete(*state, "t"));
            table = open_table(*state, "t", &everything);
        }
        save(*state, step, incremental);
        assert_resumes(table, step++, NULL);
    }
    shoal_table_close(table);
}

static void marks_may_wrap_round(void **state)
{
    shoal_table *table = open_table(*state, "t", &everything);

    train(table, 1);
    for (int i = 0; i < 252; i++)
        assert_ok(shoal_checkpoint_save(*state, NULL, 1, NULL, NULL));
    for (uint64_t step = 1; step < 7; step++) {
        save(*state, step, SHOAL_OPTIONS(save, .incremental = true));
        assert_resumes(table, step, NULL);
    }
    shoal_table_close(table);
}

static void filters_and_large_tables_come_back(void **state)
{
    shoal_table *big = open_table(
        *state, "big", ROWS_OF(40, .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 2}));
    shoal_table *bloom = open_table(
        *state, "bloom", ROWS_OF(1, ONES, .admission = {.kind = SHOAL_ADMIT_BLOOM, 300, 1000}));
    shoal_table *listed = open_table(*state, "listed",
                                     ROWS_OF(1, ONES,
                                             .admission = {.kind = SHOAL_ADMIT_UNLISTED,
                                                           .black_list = (int64_t[]){9, 2},
                                                           .black_list_count = 2}));
    shoal_domain *domain;
    float row[40];

    set_numbered(big, 0, 60000);
    erase_numbered(big, 20000, 17000);
    assert_rows(bloom, SHOAL_OPTIONS(lookup, .counts = (uint32_t[]){299}), KEYS(5), FLOATS(0));
    save(*state, 1, NULL);
    shoal_table_close(big);
    shoal_table_close(bloom);
    shoal_table_close(listed);

    domain = restore_elsewhere(1, NULL);
    big = open_table(domain, "big", NULL);
    for (int64_t key = 0; key < 60000; key++) {
        assert_ok(shoal_table_lookup(big, &key, 1, READ_ONLY, 40, row));
        assert_true(row[39] == (key >= 20000 && key < 37000 ? 0 : (float)key));
    }
    assert_int_equal(info_of(big).partitions, 2);
    assert_rows(bloom = open_table(domain, "bloom", NULL), NULL, KEYS(5, 6), FLOATS(1, 0));
    assert_rows(listed = open_table(domain, "listed", NULL), NULL, KEYS(2, 3, 9), FLOATS(0, 1, 0));
    shoal_table_close(big);
    shoal_table_close(bloom);
    shoal_table_close(listed);
    shoal_domain_close(domain);
}

static void options_choose_what_is_saved_and_kept(void **state)
{
    shoal_table *table = open_table(*state, "t",
                                    ROWS_OF(1, .optimizer = {.kind = SHOAL_ADAGRAD},
                                            .eviction = {.l2_threshold = 0.1})),
                *child;

    assert_ok(shoal_table_child(table, "c", SHOAL_CREATE, &child));
    set_numbered(table, 0, 4);
    set_numbered(child, 1, 2);
    save(*state, 1, SHOAL_OPTIONS(save, .evict = true, .incremental = true));
    assert_false(has_key(table, 0));
    erase_numbered(table, 3, 1);
    save(*state, 2, SHOAL_OPTIONS(save, .incremental = true, .keep_in_memory = true));
    assert_ok(try_numbered(table, 2, 3, 10));
    assert_ok(try_numbered(child, 2, 3, 10));

    assert_ok(shoal_checkpoint_restore(*state, DIRECTORY, 2, SHOAL_OPTIONS(restore, .scope = "t/c"),
                                       NULL));
    assert_rows(child, READ_ONLY, KEYS(1, 2, 3), FLOATS(1, 2, 0));
    assert_rows(table, READ_ONLY, KEYS(2), FLOATS(12));
    assert_ok(shoal_checkpoint_restore(
        *state, DIRECTORY, 2, SHOAL_OPTIONS(restore, .merge = true, .roll_back = true), NULL));
    assert_rows(table, READ_ONLY, KEYS(1, 2, 3, 4), FLOATS(1, 2, 13, 14));
    assert_ok(shoal_checkpoint_restore(*state, DIRECTORY, 2,
                                       SHOAL_OPTIONS(restore, .roll_back = true), NULL));
    assert_rows(table, READ_ONLY, KEYS(1, 2, 3, 4), FLOATS(1, 2, 0, 0));
    shoal_table_close(child);
    shoal_table_close(table);

    assert_ok(shoal_domain_delete(*state, "t"));
    assert_ok(shoal_checkpoint_restore(
        *state, DIRECTORY, 2, SHOAL_OPTIONS(restore, .roll_back = true, .weights_only = true),
        NULL));
    table = open_table(*state, "t", NULL);
    assert_true(info_of(table).keys == 2 && !info_of(table).slot_count &&
                !info_of(table).optimizer.kind);
    shoal_table_close(table);

    assert_ok(shoal_domain_delete(*state, "t"));
    table = open_table(*state, "t", ROWS_OF(2, ZEROS));
    set_numbered(table, 7, 1);
    assert_error(shoal_checkpoint_restore(*state, DIRECTORY, 2,
                                          SHOAL_OPTIONS(restore, .roll_back = true), NULL),
                 SHOAL_ERR_SHAPE, "has rows of shape [2], but the checkpoint asks for [1]");
    assert_true(has_key(table, 7));
    shoal_table_close(table);
}

static void a_slot_that_does_not_fit_stops_neither_updates_nor_saves(void **state)
{
    const shoal_save_options *options = SHOAL_OPTIONS(save, .incremental = true, .in_place = true);
    shoal_table *table = open_table(*state, "t", &everything), *slot;
    shoal_tensor ballast = patterned_tensor(*state, 240 * MiB, 0);
    const shoal_slot_options *wide = SHOAL_OPTIONS(slot, .ndim = 1, .shape = {2048});
    shoal_domain *domain;
    float row[WIDTH];

    set_numbered(table, 0, 3000);
    assert_status(shoal_table_slot(table, "wide", wide, &slot), SHOAL_ERR_NO_MEMORY);
    assert_ok(shoal_table_apply(table, KEYS(7), FLOATS(1, 1, 1), 1));
    assert_ok(shoal_table_set_learning_rate(table, 0.01));
    assert_ok(shoal_table_lookup(table, KEYS(7), READ_ONLY, WIDTH, row));
    save(*state, 1, options);

    /* The next save cannot be a delta, since the first lacks the slot. */
    assert_ok(shoal_tensor_release(ballast));
    assert_ok(shoal_table_slot(table, "wide", wide, &slot));
    shoal_table_close(slot);
    shoal_table_close(table);
    save(*state, 2, options);
    for (int step = 1; step <= 2; step++) {
        table = open_table(domain = restore_elsewhere((uint64_t)step, NULL), "t", NULL);
        assert_int_equal(info_of(table).slot_count, 1 + step);
        assert_rows(table, READ_ONLY, KEYS(7), row, WIDTH);
        shoal_table_close(table);
        shoal_domain_close(domain);
    }
}

static void an_optimizer_that_does_not_fit_is_not_saved(void **state)
{
    const shoal_table_options *adam = SHOAL_OPTIONS(table, .optimizer = {.kind = SHOAL_ADAM});
    shoal_table *table = open_table(*state, "t", ROWS_OF(1024, .dtype = SHOAL_FLOAT16)), *other;
    shoal_tensor ballast = patterned_tensor(*state, 240 * MiB, 0);
    shoal_domain *domain;

    set_numbered(table, 0, 2000);
    for (int attempt = 0; attempt < 2; attempt++)
        assert_status(shoal_table_open(*state, "t", adam, &other), SHOAL_ERR_NO_MEMORY);
    save(*state, 1, SHOAL_OPTIONS(save, .in_place = true));
    assert_ok(shoal_tensor_release(ballast));
    shoal_table_close(table);

    table = open_table(domain = restore_elsewhere(1, NULL), "t", NULL);
    assert_true(info_of(table).keys == 2000 && !info_of(table).optimizer.kind);
    shoal_table_close(table);
    shoal_domain_close(domain);
}

static void last_uses_go_with_the_count_of_updates_that_they_are_in(void **state)
{
    shoal_table *table = open_table(
        *state, "t",
        ROWS_OF(1, ZEROS, .optimizer = {.kind = SHOAL_SGD}, .eviction = {.steps_to_live = 3}));
    uint64_t erased;

    set_numbered(table, 0, 5);
    save(*state, 1, NULL);
    for (int round = 0; round < 2; round++) {
        for (int update = 0; update < 10; update++)
            assert_ok(shoal_table_apply(table, KEYS(0), FLOATS(1), 0));
        if (!round)
            assert_ok(shoal_checkpoint_restore(
                *state, DIRECTORY, 1,
                SHOAL_OPTIONS(restore, .roll_back = true, .weights_only = true), NULL));
        assert_ok(shoal_table_evict(table, NULL, 0, &erased));
        assert_int_equal(erased, round ? 4 : 0);
    }
    shoal_table_close(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_chain_of_deltas_resumes_exactly),
        domain_test(a_table_is_saved_whole_when_a_delta_would_miss_something),
        domain_test(marks_may_wrap_round),
        domain_test(filters_and_large_tables_come_back),
        domain_test(options_choose_what_is_saved_and_kept),
        domain_test(a_slot_that_does_not_fit_stops_neither_updates_nor_saves),
        domain_test(an_optimizer_that_does_not_fit_is_not_saved),
        domain_test(last_uses_go_with_the_count_of_updates_that_they_are_in),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
