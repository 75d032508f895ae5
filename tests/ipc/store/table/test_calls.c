/* Each call on a table. The cases with figures follow those of DeepRec's hash tables. */
#include "tests/ipc/store/table/fixture.h"

static void every_key_is_legal(void **state)
{
    shoal_table *table = open_table(*state, "t", ROWS_OF(1, ZEROS));

    assert_ok(shoal_table_scatter(table, SHOAL_SCATTER_SET,
                                  KEYS(0, -1, INT64_MAX, INT64_MIN, 1L << 52),
                                  FLOATS(1, 2, 3, 4, 5)));
    assert_rows(table, NULL, KEYS(INT64_MIN, INT64_MAX, -1, 0, 1L << 52, 7),
                FLOATS(4, 3, 2, 1, 5, 0));
    assert_int_equal(info_of(table).keys, 6);
    assert_rows(table, READ_ONLY, KEYS(8), FLOATS(0));
    assert_false(has_key(table, 8));
    assert_ok(shoal_table_lookup(table, NULL, 0, NULL, 0, NULL));
    shoal_table_close(table);
}

static void scatters_apply_repeats_in_turn(void **state)
{
    for (int i = 0; i < 6; i++) {
        shoal_dtype dtype = (shoal_dtype[]){SHOAL_FLOAT32, SHOAL_FLOAT16, SHOAL_BFLOAT16}[i / 2];
        shoal_table *table =
            open_table(*state, "t", ROWS_OF(2, ZEROS, .dtype = dtype, .atomic = i % 2));

        assert_ok(
            shoal_table_scatter(table, SHOAL_SCATTER_SET, KEYS(0, 1, 5), FLOATS(0, 0, 1, 1, 5, 5)));
        assert_ok(shoal_table_scatter(table, SHOAL_SCATTER_ADD, KEYS(0, 1, 5),
                                      FLOATS(1, 1, -1, -1, 5, -5)));
        assert_rows(table, NULL, KEYS(0, 1, 2, 5), FLOATS(1, 1, 0, 0, 0, 0, 10, 0));
        assert_ok(shoal_table_scatter(table, SHOAL_SCATTER_SET, KEYS(9, 9), FLOATS(1, 1, 8, 6)));
        assert_ok(
            shoal_table_scatter(table, SHOAL_SCATTER_MULTIPLY, KEYS(9, 9), FLOATS(2, 3, 2, 1)));
        assert_ok(shoal_table_scatter(table, SHOAL_SCATTER_DIVIDE, KEYS(9), FLOATS(4, 2)));
        assert_ok(shoal_table_scatter(table, SHOAL_SCATTER_SUBTRACT, KEYS(9, 7, 7),
                                      FLOATS(1, 2, 1, 2, 3, 4)));
        assert_rows(table, NULL, KEYS(9, 7), FLOATS(7, 7, -4, -6));
        assert_ok(shoal_domain_delete(*state, "t"));
        shoal_table_close(table);
    }
}

static void first_rows_depend_on_seed_name_and_key_alone(void **state)
{
    float first[3 * 16], again[3 * 16];
    shoal_table *table = open_table(*state, "t", ROWS_OF(16, .initializer = {.seed = 0}));
    double squares = 0;

    assert_ok(shoal_table_lookup(table, KEYS(1, 2, 3), NULL, 48, first));
    shoal_table_close(table);
    assert_ok(shoal_domain_delete(*state, "t"));
    table = open_table(*state, "t",
                       ROWS_OF(16, .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 5}));
    assert_ok(shoal_table_lookup(table, KEYS(3, 9, 2), NULL, 48, again));
    assert_ok(shoal_table_lookup(table, KEYS(1, 2, 3), NULL, 48, again));
    assert_memory_equal(first, again, sizeof(first));
    assert_memory_not_equal(first, first + 16, 16 * sizeof(float));
    for (int64_t key = 0; key < 4096; key++) {
        assert_ok(shoal_table_lookup(table, &key, 1, NULL, 16, again));
        for (int i = 0; i < 16; i++) {
            assert_true(fabsf(again[i]) <= 2);
            squares += again[i] * again[i];
        }
    }
    assert_true(fabs(sqrt(squares / 65536) - 0.879626) < 0.01);
    shoal_table_close(table);
    table = open_table(*state, "u", ROWS_OF(16, .mode = SHOAL_CREATE));
    assert_ok(shoal_table_lookup(table, KEYS(1, 2, 3), NULL, 48, again));
    assert_memory_not_equal(first, again, sizeof(first));
    shoal_table_close(table);
}

static void joining_names_both_sides_of_a_mismatch(void **state)
{
    shoal_table *table = open_table(*state, "t", ROWS_OF(4, .optimizer = {.kind = SHOAL_ADAM})),
                *other;
    shoal_variable *variable;

#define REFUSED(name, options, status, words) \
    assert_error(shoal_table_open(*state, name, options, &other), status, words)
    REFUSED("t", ROWS_OF(4, .mode = SHOAL_CREATE), SHOAL_ERR_EXISTS, "'t'");
    REFUSED("t", ROWS_OF(5, ZEROS), SHOAL_ERR_SHAPE,
            "table 't' has rows of shape [4], but the caller asks for [5]");
    REFUSED("t", ROWS_OF(4, .dtype = SHOAL_FLOAT16), SHOAL_ERR_DTYPE,
            "float32, but the caller asks for float16");
    REFUSED("t", ROWS_OF(4, .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 3}),
            SHOAL_ERR_MISMATCH, "partitions 16, not 3");
    REFUSED("t", ROWS_OF(4, .optimizer = {.kind = SHOAL_SGD}), SHOAL_ERR_MISMATCH, "table 't'");
    REFUSED("t", ROWS_OF(4, .atomic = true), SHOAL_ERR_MISMATCH, "atomic");
    REFUSED("u", ROWS_OF(4, .mode = SHOAL_JOIN), SHOAL_ERR_NOT_FOUND, "'u'");
    REFUSED("u", NULL, SHOAL_ERR_INVALID, "shape");
    REFUSED("u", ROWS_OF(0, ZEROS), SHOAL_ERR_SHAPE, "[0]");
    REFUSED("u", ROWS_OF(SHOAL_MAX_ROW + 1, ZEROS), SHOAL_ERR_LIMIT, "8192");
    REFUSED("u", ROWS_OF(4, .dtype = SHOAL_INT32), SHOAL_ERR_DTYPE, "int32");
    REFUSED("u", ROWS_OF(4, .eviction = {.steps_to_live = 1, 1}), SHOAL_ERR_INVALID, "not both");
    REFUSED("u", ROWS_OF(4, .admission = {.kind = SHOAL_ADMIT_BLOOM, 1UL << 32}), SHOAL_ERR_INVALID,
            "threshold");
    REFUSED("u", ROWS_OF(4, .admission = {.threshold = 3}), SHOAL_ERR_INVALID, "threshold");
    REFUSED("u", ROWS_OF(4, .not_trainable = true, .optimizer = {.kind = SHOAL_SGD}),
            SHOAL_ERR_INVALID, "not trainable");
    assert_error(shoal_variable_open(*state, "t", NULL, &variable), SHOAL_ERR_KIND, "is a table");
    assert_ok(
        shoal_variable_open(*state, "v", SHOAL_OPTIONS(variable, .ndim = SHOAL_SCALAR), &variable));
    REFUSED("v", ROWS_OF(4, ZEROS), SHOAL_ERR_KIND, "is a variable");
    shoal_variable_close(variable);
    shoal_table_close(open_table(*state, "t", NULL));
    shoal_table_close(
        open_table(*state, "t", ROWS_OF(SHOAL_ANY_SIZE, .optimizer = {.kind = SHOAL_ADAM})));

    assert_error(shoal_table_scatter(table, SHOAL_SCATTER_SET, KEYS(1, 2), FLOATS(1, 2, 3)),
                 SHOAL_ERR_SHAPE,
                 "table 't': 2 keys with rows of [4] take 8 floats, but there are 3");
    assert_error(shoal_table_apply(table, KEYS(1), FLOATS(1), 0), SHOAL_ERR_INVALID, "take 4");
    assert_error(shoal_table_evict(table, NULL, 0, NULL), SHOAL_ERR_INVALID, "no rule");
    assert_error(shoal_table_evict(table, &(shoal_eviction){.steps_to_live = 1}, 0, NULL),
                 SHOAL_ERR_INVALID, "does not record");
    assert_int_equal(info_of(table).keys, 0);
    shoal_table_close(table);
}

static void count_table(const shoal_table_info *info, void *keys)
{
    *(uint64_t *)keys += 100 + info->keys;
}

static void scopes_and_children_name_tables(void **state)
{
    shoal_scope scope = {
        sizeof(scope), "model", SHOAL_CREATE,
        SHOAL_FLOAT16, ONES,    .partitioner = {.kind = SHOAL_PARTITION_MIN_MAX, .shards = 7}};
    shoal_table *table = open_table(*state, "t",
                                    ROWS_OF(1, .scope = &scope, .optimizer = {.kind = SHOAL_SGD})),
                *child;
    uint64_t seen = 0;

    assert_status(shoal_table_open(*state, "t", ROWS_OF(1, .scope = &scope), &child),
                  SHOAL_ERR_EXISTS);
    assert_status(shoal_table_child(table, "users", SHOAL_JOIN, &child), SHOAL_ERR_NOT_FOUND);
    assert_ok(shoal_table_child(table, "users", SHOAL_CREATE, &child));
    assert_string_equal(info_of(child).name, "model/t/users");
    assert_int_equal(info_of(child).dtype, SHOAL_FLOAT16);
    assert_int_equal(info_of(child).partitions, 7);
    assert_int_equal(info_of(child).optimizer.kind, SHOAL_SGD);
    assert_rows(child, NULL, KEYS(5, 5 + (1L << 60)), FLOATS(1, 1));
    assert_rows(table, NULL, KEYS(5), FLOATS(1));
    assert_ok(shoal_table_list(*state, "model/t", count_table, &seen));
    assert_int_equal(seen, 102);
    assert_ok(shoal_table_clear(child));
    assert_ok(shoal_table_list(*state, NULL, count_table, &seen));
    assert_int_equal(seen, 102 + 201);
    shoal_table_close(child);
    shoal_table_close(table);
}

static void slots_follow_their_keys(void **state)
{
    shoal_table *table = open_table(*state, "t", ROWS_OF(2, ZEROS)), *slot, *other;

    set_numbered(table, 0, 3000);
    assert_ok(shoal_table_slot(
        table, "seen", SHOAL_OPTIONS(slot, .ndim = SHOAL_SCALAR, .dtype = SHOAL_FLOAT16, ONES),
        &slot));
    assert_ok(shoal_table_scatter(slot, SHOAL_SCATTER_ADD, KEYS(7, 5000), FLOATS(2, 3)));
    assert_rows(slot, NULL, KEYS(7, 2999, 5000, 6000), FLOATS(3, 1, 4, 1));
    assert_rows(table, READ_ONLY, KEYS(7, 5000), FLOATS(7, 7, 0, 0));
    assert_int_equal(erase_numbered(table, 7, 1), 1);
    assert_rows(slot, NULL, KEYS(7), FLOATS(1));
    assert_error(shoal_table_apply(slot, KEYS(7), FLOATS(1), 0), SHOAL_ERR_INVALID, "slot");

    assert_error(
        shoal_table_slot(table, "seen", SHOAL_OPTIONS(slot, .ndim = 1, .shape = {3}), &other),
        SHOAL_ERR_SHAPE, "slot seen of shape []");
    assert_error(shoal_table_slot(table, "no", SHOAL_OPTIONS(slot, .mode = SHOAL_JOIN), &other),
                 SHOAL_ERR_NOT_FOUND, "'no'");
    assert_error(shoal_table_slot(table, NULL, NULL, &other), SHOAL_ERR_INVALID, "name");
    assert_ok(shoal_table_slot(table, "seen", NULL, &other));
    assert_rows(other, NULL, KEYS(5000), FLOATS(4));
    shoal_table_close(other);
    for (int i = 1; i < SHOAL_MAX_SLOTS; i++) {
        assert_ok(
            shoal_table_slot(table, "seen", SHOAL_OPTIONS(slot, .mode = SHOAL_CREATE), &other));
        assert_string_equal(info_of(other).slot,
                            ((char[]){'s', 'e', 'e', 'n', '_', (char)('0' + i), 0}));
        assert_rows(other, NULL, KEYS(9), FLOATS(0, 0));
        shoal_table_close(other);
    }
    assert_status(shoal_table_slot(table, "more", NULL, &other), SHOAL_ERR_LIMIT);
    shoal_table_close(table);
    shoal_table_close(slot);
}

static void counting_admits_on_the_lookup_that_reaches_the_threshold(void **state)
{
    for (shoal_admission_kind kind = SHOAL_ADMIT_EXACT; kind <= SHOAL_ADMIT_BLOOM; kind++) {
        shoal_table *table =
            open_table(*state, "t",
                       ROWS_OF(1, ONES, .admission = {.kind = kind, 10},
                               .optimizer = {.kind = SHOAL_SGD, .learning_rate = 1}));

        assert_rows(table, SHOAL_OPTIONS(lookup, .counts = (uint32_t[]){6, 10, 2, 2, 3}),
                    KEYS(0, 1, 2, -10000, 50000), FLOATS(0, 1, 0, 0, 0));
        assert_int_equal(info_of(table).waiting_keys, kind == SHOAL_ADMIT_EXACT ? 4 : 0);
        assert_rows(table, SHOAL_OPTIONS(lookup, .counts = (uint32_t[]){8, 10000, 7}),
                    KEYS(2, 0, -10000), FLOATS(1, 1, 0));
        assert_ok(shoal_table_apply(table, KEYS(1, -10000), FLOATS(3, 3), 0));
        assert_rows(table, READ_ONLY, KEYS(1, -10000, -10000), FLOATS(-2, 0, 0));
        assert_rows(table, SHOAL_OPTIONS(lookup, .counts = (uint32_t[]){0}), KEYS(-10000),
                    FLOATS(0));
        assert_rows(table, NULL, KEYS(-10000), FLOATS(1));
        assert_rows(table, SHOAL_OPTIONS(lookup, .counts = (uint32_t[]){8, 1, 1, 1}),
                    KEYS(4, 4, 4, 4), FLOATS(0, 0, 1, 1));
        assert_ok(shoal_table_scatter(table, SHOAL_SCATTER_ADD, KEYS(50000), FLOATS(1)));
        assert_int_equal(info_of(table).keys, 6);
        assert_int_equal(info_of(table).waiting_keys, 0);
        assert_rows(table, SHOAL_OPTIONS(lookup, .counts = (uint32_t[]){9}), KEYS(77), FLOATS(0));
        assert_ok(shoal_table_clear(table));
        assert_rows(table, NULL, KEYS(77, 1), FLOATS(0, 0));
        shoal_table_close(table);
        assert_ok(shoal_domain_delete(*state, "t"));
    }
}

static void a_bloom_filter_has_its_stated_size_and_error(void **state)
{
    shoal_table *table =
        open_table(*state, "t", ROWS_OF(1, .admission = {.kind = SHOAL_ADMIT_BLOOM, 70000}));
    float row;

    assert_int_equal(info_of(table).bloom_hashes, 7);
    assert_int_equal(info_of(table).bloom_counters, 10050679);
    for (int i = 1; i <= 3; i++) {
        assert_ok(shoal_table_lookup(
            table, KEYS(1), SHOAL_OPTIONS(lookup, .counts = (uint32_t[]){30000}), 1, &row));
        assert_int_equal(info_of(table).keys, i == 3);
    }
    shoal_table_close(table);
    table = open_table(*state, "u", ROWS_OF(1, .admission = {.kind = SHOAL_ADMIT_BLOOM, 2, 20000}));
    for (int64_t key = 0; key < 20000; key++)
        assert_ok(shoal_table_lookup(table, &key, 1, NULL, 1, &row));
    assert_in_range(info_of(table).keys, 1, 200);
    shoal_table_close(table);
}

static void refused_keys_read_as_the_default(void **state)
{
    shoal_table *table = open_table(
        *state, "t",
        ROWS_OF(1, ONES, .default_value = 9, .optimizer = {.kind = SHOAL_SGD, .learning_rate = 1},
                .admission = {.kind = SHOAL_ADMIT_UNLISTED,
                              .black_list = (int64_t[]){5, INT64_MIN, -3},
                              .black_list_count = 3}));

    assert_rows(table, NULL, KEYS(5, 6, -3, INT64_MIN), FLOATS(9, 1, 9, 9));
    assert_ok(shoal_table_apply(table, KEYS(5, 7), FLOATS(2, 3), 0));
    assert_rows(table, READ_ONLY, KEYS(5, 7), FLOATS(9, -2));
    shoal_table_close(table);
    table = open_table(*state, "u", ROWS_OF(1, ONES, .admission = {.kind = SHOAL_ADMIT_NONE}));
    set_numbered(table, 4, 1);
    assert_rows(table, NULL, KEYS(3, 4), FLOATS(0, 4));
    assert_int_equal(info_of(table).keys, 1);
    shoal_table_close(table);
}

static void eviction_follows_its_rule(void **state)
{
    shoal_table *table = open_table(*state, "t", ROWS_OF(4, ONES, .eviction = {.l2_threshold = 1}));
    uint64_t erased;

    set_numbered(table, 0, 3);
    assert_ok(shoal_table_evict(table, NULL, 0, &erased));
    assert_true(erased == 1 && !has_key(table, 0) && has_key(table, 1) && has_key(table, 2));
    assert_rows(table, NULL, KEYS(0), FLOATS(1, 1, 1, 1));
    shoal_table_close(table);

    table = open_table(*state, "u",
                       ROWS_OF(1, ONES, .eviction = {.steps_to_live = 5},
                               .admission = {.kind = SHOAL_ADMIT_EXACT, 2},
                               .optimizer = {.kind = SHOAL_SGD}));
    assert_rows(table, SHOAL_OPTIONS(lookup, .step = 10), KEYS(1, 1, 2, 2, 3, 3, 4),
                FLOATS(0, 1, 0, 1, 0, 1, 0));
    assert_ok(shoal_table_apply(table, KEYS(2), FLOATS(0), 11));
    assert_rows(table, SHOAL_OPTIONS(lookup, .step = 12), KEYS(3), FLOATS(1));
    assert_rows(table, SHOAL_OPTIONS(lookup, .step = 14, .read_only = true), KEYS(1), FLOATS(1));
    assert_int_equal(info_of(table).step, 12);
    for (uint64_t step = 15; step <= 18; step++) {
        assert_ok(shoal_table_evict(table, NULL, step, &erased));
        assert_int_equal(erased, step > 15);
        assert_int_equal(has_key(table, 3), step < 18);
        assert_int_equal(info_of(table).waiting_keys, step == 15);
    }
    assert_rows(table, NULL, KEYS(1, 4), FLOATS(0, 0));
    shoal_table_close(table);
}

#define BAGS(...)                                                                  \
    &(shoal_bags)                                                                  \
    {                                                                              \
        sizeof(shoal_bags), KEYS(1, 2, 3, 1), (int64_t[]){0, 2, 2}, 3, __VA_ARGS__ \
    }

static void assert_pooled(shoal_table *table, const shoal_bags *bags, const float *wanted,
                          size_t length)
{
    float rows[16];

    assert_ok(shoal_table_pool(table, bags, NULL, length, rows));
    assert_floats(rows, wanted, length);
}

static void bags_pool_and_take_gradients(void **state)
{
    shoal_table *table =
        open_table(*state, "t", ROWS_OF(1, .optimizer = {.kind = SHOAL_SGD, .learning_rate = 1}));
    const float weights[] = {3, 4, 1, 1};
    float rows[4];

    set_numbered(table, 1, 3);
    assert_pooled(table, BAGS(.combiner = SHOAL_POOL_MEAN), FLOATS(1.5F, 0, 2));
    assert_pooled(table, BAGS(weights, .combiner = SHOAL_POOL_SUM), FLOATS(11, 0, 4));
    assert_pooled(table, BAGS(weights, .combiner = SHOAL_POOL_MEAN), FLOATS(11.0F / 7, 0, 2));
    assert_pooled(table, BAGS(weights, .combiner = SHOAL_POOL_SQRTN), FLOATS(2.2F, 0, 2.828427F));
    assert_pooled(table, BAGS(NULL, SHOAL_POOL_TILE, 3), FLOATS(1, 2, 0, 0, 0, 0, 3, 1, 0));
    assert_ok(shoal_table_apply_pooled(table, BAGS(weights, .combiner = SHOAL_POOL_MEAN),
                                       FLOATS(7, 100, 2), 0));
    assert_rows(table, NULL, KEYS(1, 2, 3), FLOATS(1 - 3 - 1, 2 - 4, 3 - 1));
    assert_ok(shoal_table_apply_pooled(table, BAGS(NULL, SHOAL_POOL_TILE, 2),
                                       FLOATS(1, 2, 9, 9, 3, 4), 0));
    assert_rows(table, NULL, KEYS(1, 2, 3), FLOATS(-8, -4, -1));

    assert_error(shoal_table_pool(table, BAGS(NULL, SHOAL_POOL_TILE, 1), NULL, 3, rows),
                 SHOAL_ERR_SHAPE, "bag 0 has 2 keys");
    assert_error(shoal_table_pool(table, BAGS(.combiner = SHOAL_POOL_SUM), NULL, 4, rows),
                 SHOAL_ERR_SHAPE, "[3, 1]");
    for (int64_t offset = -1; offset < 4; offset += 4)
        assert_error(shoal_table_pool(table,
                                      &(shoal_bags){sizeof(shoal_bags), KEYS(1, 2),
                                                    (int64_t[]){0, offset}, .count = 2},
                                      NULL, 2, rows),
                     SHOAL_ERR_INVALID, "bag 0");
    shoal_table_close(table);
}

static void a_long_bag_spans_blocks(void **state)
{
    shoal_table *table = open_table(
        *state, "t", ROWS_OF(SHOAL_MAX_ROW / 2, ONES, .admission = {.kind = SHOAL_ADMIT_EXACT, 2}));
    const shoal_bags bags = {sizeof(bags), KEYS(1, 2, 3, 4, 5), (int64_t[]){0}, 1,
                             .combiner = SHOAL_POOL_SUM};
    static float row[SHOAL_MAX_ROW / 2];

    assert_ok(shoal_table_pool(table, &bags,
                               SHOAL_OPTIONS(lookup, .counts = (uint32_t[]){1, 1, 2, 2, 2}),
                               ARRAY_SIZE(row), row));
    assert_true(row[0] == 3 && row[ARRAY_SIZE(row) - 1] == 3);
    shoal_table_close(table);
}

static void a_snapshot_has_each_key_once(void **state)
{
    shoal_table *table = open_table(*state, "t", ROWS_OF(2, ZEROS));
    uint8_t seen[5000] = {0};
    uint64_t cursor = 0;
    int64_t keys[77];
    float rows[77][2];
    size_t count;
    int rc;

    set_numbered(table, 0, 5000);
    assert_int_equal(erase_numbered(table, 4000, 2000), 1000);
    while (!(rc = shoal_table_snapshot(table, &cursor, 77, keys, rows[0], &count)))
        for (size_t i = 0; i < count; i++)
            assert_true(!seen[keys[i]]++ && rows[i][1] == (float)keys[i]);
    assert_status(rc, SHOAL_END);
    for (int key = 0; key < 5000; key++)
        assert_int_equal(seen[key], key < 4000);
    shoal_table_close(table);
}

/* Variables are checked against a reference in double precision, and tables against variables. */
static void optimizers_match_those_of_variables(void **state)
{
    enum {
        IDS = 50,
        WIDTH = 19,
        BATCH = 40
    };
    static float gradients[BATCH][WIDTH], dense[IDS][WIDTH], rows[IDS][WIDTH];
    uint64_t seed = 1;

    for (int i = 0; i < 2 * SHOAL_GROUP_FTRL; i++) {
        shoal_optimizer optimizer = {.kind = SHOAL_SGD + i / 2, .atomic = i % 2};
        shoal_table *table = open_table(*state, "t", ROWS_OF(WIDTH, ONES));
        shoal_variable *variable;
        int64_t ids[IDS];

        optimizer.decay_steps = optimizer.kind == SHOAL_ADAGRAD_DECAY ? 20 : 0;
        optimizer.l1 = optimizer.kind >= SHOAL_FTRL ? 0.5 : 0;
        if (optimizer.atomic)
            assert_ok(shoal_domain_delete(*state, "t"));
        else /* it gets its optimizer when it already has keys */
            assert_ok(shoal_table_lookup(table, KEYS(1), NULL, WIDTH, rows[0]));
        shoal_table_close(table);
        table = open_table(*state, "t", ROWS_OF(WIDTH, ONES, .optimizer = optimizer));
        assert_ok(shoal_variable_open(
            *state, "v",
            SHOAL_OPTIONS(variable, .ndim = 2, .shape = {IDS, WIDTH}, ONES, .optimizer = optimizer),
            &variable));
        for (uint64_t step = 1; step <= 200; step++) {
            for (int n = 0; n < BATCH; n++) {
                ids[n] = (int64_t)random_below(&seed, IDS);
                for (int column = 0; column < WIDTH; column++)
                    gradients[n][column] = (float)random_below(&seed, 2001) / 1000 - 1;
            }
            if (step == 100) {
                assert_ok(shoal_table_set_learning_rate(table, 0.05));
                assert_ok(shoal_variable_set_learning_rate(variable, 0.05));
            }
            assert_ok(
                shoal_table_apply(table, ids, BATCH, gradients[0], (size_t)BATCH * WIDTH, step));
            assert_ok(shoal_variable_apply_rows(variable, ids, BATCH, gradients[0], step));
        }
        for (int id = 0; id < IDS; id++)
            ids[id] = id;
        assert_ok(shoal_table_lookup(table, ids, IDS, READ_ONLY, (size_t)IDS * WIDTH, rows[0]));
        assert_ok(shoal_variable_gather(variable, ids, IDS, dense));
        assert_memory_equal(rows, dense, sizeof(rows));
        assert_true(rows[3][3] != 1 && info_of(table).updates == 200);
        shoal_table_close(table);
        shoal_variable_close(variable);
        assert_ok(shoal_domain_delete(*state, "t"));
        assert_ok(shoal_domain_delete(*state, "v"));
    }
}

static void repeated_keys_are_summed_first(void **state)
{
    shoal_table *table = open_table(
                    *state, "t",
                    ROWS_OF(1, ONES, .optimizer = {.kind = SHOAL_ADAGRAD, .learning_rate = 0.1})),
                *slot;

    assert_ok(shoal_table_apply(table, KEYS(1, 2, 1), FLOATS(0.5F, 2, 1.5F), 0));
    assert_rows(table, NULL, KEYS(1, 2, 3), FLOATS(0.901227F, 0.901227F, 1));
    assert_ok(shoal_table_apply(table, KEYS(1), FLOATS(2), 0));
    assert_rows(table, NULL, KEYS(1), FLOATS(0.830954F));
    assert_ok(shoal_table_slot(table, info_of(table).slots[0], NULL, &slot));
    assert_rows(slot, NULL, KEYS(1, 2, 3), FLOATS(8.1F, 4.1F, 0.1F));
    shoal_table_close(slot);
    shoal_table_close(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(every_key_is_legal),
        domain_test(scatters_apply_repeats_in_turn),
        domain_test(first_rows_depend_on_seed_name_and_key_alone),
        domain_test(joining_names_both_sides_of_a_mismatch),
        domain_test(scopes_and_children_name_tables),
        domain_test(slots_follow_their_keys),
        domain_test(counting_admits_on_the_lookup_that_reaches_the_threshold),
        domain_test(a_bloom_filter_has_its_stated_size_and_error),
        domain_test(refused_keys_read_as_the_default),
        domain_test(eviction_follows_its_rule),
        domain_test(bags_pool_and_take_gradients),
        domain_test(a_long_bag_spans_blocks),
        domain_test(a_snapshot_has_each_key_once),
        domain_test(optimizers_match_those_of_variables),
        domain_test(repeated_keys_are_summed_first),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
