/* A table's memory, and processes that use it while it grows and is churned. */
#include "ipc/store/table/table.h"
#include "tests/ipc/store/table/fixture.h"

#define ONE_PARTITION .partitioner = {.kind = SHOAL_PARTITION_NONE}
#define BATCH 512

static void a_key_costs_at_most_40_bytes_beyond_its_row(void **state)
{
    shoal_table *table = open_table(*state, "t", ROWS_OF(6, .optimizer = {.kind = SHOAL_ADAGRAD}));
    uint64_t before = stats_of(*state).resident_bytes;

    assert_true(info_of(table).bytes < 128 * KiB);
    for (int64_t keys = 0; keys < 2500000;) {
        set_numbered(table, keys, 50000);
        if ((keys += 50000) >= 1500000)
            assert_in_range((stats_of(*state).resident_bytes - before) / keys, 48, 48 + 40);
    }
    shoal_table_close(table);
}

static void churn_leaves_the_size_steady(void **state)
{
    shoal_table *table = open_table(*state, "t",
                                    ROWS_OF(8, ONE_PARTITION, .eviction = {.steps_to_live = 3},
                                            .admission = {.kind = SHOAL_ADMIT_EXACT, 2}));
    static float rows[4000][8];
    uint64_t bytes = 0;
    int64_t keys[4000];

    for (int64_t step = 1; step <= 300; step++) {
        for (int i = 0; i < 4000; i++)
            keys[i] = step * 4000 + i % 3000;
        assert_ok(shoal_table_lookup(table, keys, 4000, SHOAL_OPTIONS(lookup, .step = step), 32000,
                                     rows[0]));
        assert_ok(shoal_table_evict(table, NULL, 0, NULL));
        if (step == 100)
            bytes = info_of(table).bytes;
    }
    assert_int_equal(info_of(table).keys, 4 * 1000);
    assert_int_equal(info_of(table).waiting_keys, 4 * 2000);
    assert_true(info_of(table).bytes <= bytes + bytes / 20);
    shoal_table_close(table);
}

static void a_full_domain_fails_the_call_and_leaves_the_table_whole(void **state)
{
    shoal_tensor ballast = patterned_tensor(*state, 240 * MiB, 0);
    shoal_table *table = open_table(*state, "t", ROWS_OF(64, ZEROS)), *slot;
    int64_t keys = 0;
    float row[64];
    int rc;

    while (!(rc = try_numbered(table, keys, BATCH, 0)))
        keys += BATCH;
    assert_error(rc, SHOAL_ERR_NO_MEMORY, "table 't' cannot grow");
    assert_error(shoal_table_slot(table, "s", NULL, &slot), SHOAL_ERR_NO_MEMORY, "slot 's'");
    assert_invariants(*state);
    assert_in_range(info_of(table).keys, keys, keys + BATCH - 1);
    assert_ok(shoal_tensor_release(ballast));
    set_numbered(table, keys, BATCH);
    assert_ok(shoal_table_slot(table, "s", NULL, &slot));
    for (int64_t key = 0; key < keys + BATCH; key++) {
        assert_ok(shoal_table_lookup(table, &key, 1, READ_ONLY, 64, row));
        assert_true(row[0] == (float)key && row[63] == (float)key);
        assert_ok(shoal_table_lookup(slot, &key, 1, READ_ONLY, 64, row));
        assert_true(row[0] == 0);
    }
    shoal_table_close(slot);
    shoal_table_close(table);
}

static uint64_t used_bytes(shoal_domain *domain)
{
    assert_ok(shoal_arena_trim(domain));
    return stats_of(domain).used_bytes;
}

static void hold_open(void *turn)
{
    open_table(join_test_domain(), "t", NULL);
    turn_pass(turn, 1);
    child_park();
}

static void deletion_waits_for_the_last_handle(void **state)
{
    uint64_t empty = used_bytes(*state);
    shoal_table *table = open_table(*state, "t", ROWS_OF(64, ZEROS));
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(hold_open, turn);

    set_numbered(table, 0, 50000);
    turn_await(turn, 1);
    assert_ok(shoal_domain_delete(*state, "t"));
    assert_error(try_numbered(table, 0, 1, 0), SHOAL_ERR_NOT_FOUND, "deleted");
    shoal_table_close(table);
    assert_true(used_bytes(*state) > empty + 12 * MiB);
    assert_invariants(*state);
    table = open_table(*state, "t", ROWS_OF(1, .mode = SHOAL_CREATE));
    shoal_table_close(table);
    assert_ok(shoal_domain_delete(*state, "t"));
    child_kill(child);
    assert_ok(shoal_domain_recover(*state));
    assert_true(used_bytes(*state) <= empty + 2 * MiB);
}

#define LASTING 1000

/* Keys below LASTING are always there. The others come and go, and so change rows. */
static void read_and_add(void *done)
{
    shoal_table *table = open_table(join_test_domain(), "t", NULL);
    static float rows[BATCH][16], zeros[BATCH][16];
    uint64_t seed = 5;
    int64_t keys[BATCH];

    turn_pass(done, 1);
    while (*(turn_t *)done < 2) {
        for (int i = 0; i < BATCH; i++)
            keys[i] = (int64_t)random_below(&seed, i % 2 ? LASTING : 6 * LASTING);
        assert_ok(shoal_table_lookup(table, keys, BATCH, READ_ONLY, (size_t)BATCH * 16, rows[0]));
        for (int i = 0; i < BATCH; i++)
            for (int column = 0; column < 16; column++)
                assert_that(rows[i][column] == (float)keys[i] ||
                            (keys[i] >= LASTING && rows[i][column] == -1));
        /* It reads each row and writes it back, which would show in another key's. */
        assert_ok(shoal_table_apply(table, keys, BATCH, zeros[0], (size_t)BATCH * 16, 0));
    }
}

static void readers_see_only_their_keys_rows(void **state)
{
    shoal_table *table =
        open_table(*state, "t",
                   ROWS_OF(16, ONE_PARTITION, .default_value = -1, .optimizer = {.kind = SHOAL_SGD},
                           .admission = {.kind = SHOAL_ADMIT_NONE}));
    turn_t *done = shared_memory(sizeof(*done));
    pid_t child;

    set_numbered(table, 0, LASTING);
    child = child_start(read_and_add, done);
    turn_await(done, 1);
    for (int64_t round = 0; round < 1500; round++) {
        set_numbered(table, (1 + round % 5) * LASTING, LASTING);
        erase_numbered(table, (1 + (round + 3) % 5) * LASTING, LASTING);
        set_numbered(table, 10000 + round * 100, 100);
    }
    turn_pass(done, 2);
    child_join(child);
    shoal_table_close(table);
}

static void sit_down(void *turn)
{
    shoal_table *table = open_table(join_test_domain(), "t", NULL);
    _Atomic uint64_t *seat;

    assert_ok(
        writer_sit(&table->object, &((struct table_body *)table->object.body)->writers, &seat));
    turn_pass(turn, 1);
    child_park();
}

static void a_row_is_not_reused_under_a_writer(void **state)
{
    shoal_table *table = open_table(*state, "t", ROWS_OF(16, ONE_PARTITION));
    const struct keyset *set = &((struct table_body *)table->object.body)->partitions[0].keys;
    turn_t *turn = shared_memory(sizeof(*turn));
    pid_t child = child_start(sit_down, turn);

    set_numbered(table, 0, 1000);
    turn_await(turn, 1);
    erase_numbered(table, 0, 1000);
    set_numbered(table, 1000, 1000);
    assert_int_equal(set->last_row, 2000);
    /* Nobody recovers it: the table asks after it rather than grow. */
    child_kill(child);
    set_numbered(table, 2000, 1000);
    assert_int_equal(set->last_row, column_capacity(set->values) - 1);
    assert_true(set->last_row < 2100);
    shoal_table_close(table);
}

#define ADDS 3000

static void add_ones(void *unused)
{
    shoal_table *table = open_table(join_test_domain(), "t", NULL);
    float ones[2][64], rows[2][64];

    (void)unused;
    for (int i = 0; i < 128; i++)
        ones[i / 64][i % 64] = 1;
    for (int i = 0; i < ADDS; i++) {
        assert_ok(shoal_table_scatter(table, SHOAL_SCATTER_ADD, KEYS(1, 2), ones[0], 128));
        assert_ok(shoal_table_apply(table, KEYS(2, 2), ones[0], 128, 0));
        assert_ok(shoal_table_lookup(table, KEYS(1, 2), READ_ONLY, 128, rows[0]));
        assert_that(rows[0][0] == rows[0][63] && rows[1][0] == rows[1][63]);
    }
}

static void atomic_updates_are_neither_lost_nor_torn(void **state)
{
    shoal_table *table = open_table(
        *state, "t",
        ROWS_OF(64, ZEROS, .optimizer = {.kind = SHOAL_SGD, .atomic = true, .learning_rate = 1}));
    pid_t children[4];
    float rows[2][64];

    for (int i = 0; i < 4; i++)
        children[i] = child_start(add_ones, NULL);
    for (int i = 0; i < 4; i++)
        child_join(children[i]);
    assert_ok(shoal_table_lookup(table, KEYS(1, 2), NULL, 128, rows[0]));
    assert_true(rows[0][9] == 4 * ADDS && rows[1][9] == -4 * ADDS);
    shoal_table_close(table);
}

static void note_violation(const char *violation, void *wanted)
{
    if (strstr(violation, *(const char **)wanted))
        *(const char **)wanted = "";
}

#define assert_damage_is_found(word, flip, words)                                              \
    do {                                                                                       \
        const char *wanted = (words);                                                          \
        *(word) ^= (flip);                                                                     \
        assert_status(shoal_domain_check(*state, note_violation, &wanted), SHOAL_ERR_CORRUPT); \
        assert_string_equal(wanted, "");                                                       \
        *(word) ^= (flip);                                                                     \
    } while (0)

static void the_checker_finds_damage(void **state)
{
    shoal_table *table = open_table(*state, "t", ROWS_OF(1, ONE_PARTITION));
    struct keyset *set = &((struct table_body *)table->object.body)->partitions[0].keys;
    uint8_t *data = table->object.heap->data;

    set_numbered(table, 0, 500);
    erase_numbered(table, 0, 1);
    assert_damage_is_found(&set->keys, 1, "miscounted");
    assert_damage_is_found(&set->first_free, 1, "lost a row");
    assert_damage_is_found(&entry_at(data, &set->index, 9)->key, 1 << 20, "no search would find");
    assert_damage_is_found(&entry_at(data, &set->index, 9)->state, ENTRY_STAGED,
                           "nobody will finish");
    assert_damage_is_found(mark_at(data, set, 1), 1, "misjudge");
    assert_damage_is_found(&bucket_at(data, &set->index, 3)->next, 1 << 30, "broken chain");
    shoal_table_close(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_key_costs_at_most_40_bytes_beyond_its_row),
        domain_test(churn_leaves_the_size_steady),
        domain_test(a_full_domain_fails_the_call_and_leaves_the_table_whole),
        domain_test(deletion_waits_for_the_last_handle),
        domain_test(readers_see_only_their_keys_rows),
        domain_test(a_row_is_not_reused_under_a_writer),
        domain_test(atomic_updates_are_neither_lost_nor_torn),
        domain_test(the_checker_finds_damage),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
