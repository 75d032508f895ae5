/* The cases follow those of DeepRec's and TensorFlow's partitioned variables. */
#include "ipc/store/dense/layout.h"
#include "tests/ipc/store/variables.h"

static void partitioners_count_shards(void **state)
{
    const struct {
        shoal_partitioner partitioner;
        int ndim;
        int64_t shape[4];
        uint32_t shards;
    } cases[] = {
        {CUT(FIXED, .shards = 5), 2, {10, 10}, 5},
        {CUT(FIXED, .shards = 8), 2, {3, 5}, 3},
        {CUT(FIXED, .shards = 8), 2, {0, 5}, 1},
        {CUT(FIXED, .shards = 8, .axis = 3), 0, {0}, 1},
        {CUT(AXIS_SIZE, .bytes = 131072), 4, {4, 8, 16, 32}, 1},
        {CUT(AXIS_SIZE, .axis = 1, .bytes = 65536), 4, {4, 8, 16, 32}, 1},
        {CUT(AXIS_SIZE, .axis = 2, .bytes = 32768), 4, {4, 8, 16, 32}, 2},
        {CUT(AXIS_SIZE, .axis = 3, .bytes = 2048), 4, {4, 8, 16, 32}, 32},
        {CUT(AXIS_SIZE, .axis = 3, .bytes = 1024), 4, {4, 8, 16, 32}, 32},
        {CUT(AXIS_SIZE, .axis = 3, .bytes = 1024, .shards = 2), 4, {4, 8, 16, 32}, 2},
        {CUT(AXIS_SIZE, .bytes = 1200), 2, {10, 100}, 4},
        {CUT(AXIS_SIZE, .bytes = 1), 2, {10, 0}, 1},
        {CUT(MIN_MAX), 2, {2048, 1024}, 1},
        {CUT(MIN_MAX, .shards = 100), 2, {2048, 1024}, 32},
        {CUT(MIN_MAX, .shards = 16), 2, {2048, 1024}, 16},
        {CUT(MIN_MAX, .shards = 100, .bytes = 128 * KiB), 2, {2048, 1024}, 64},
        {CUT(MIN_MAX, .shards = 100, .bytes = 512 * KiB), 2, {2048, 1024}, 16},
        {CUT(MIN_MAX, .shards = 100, .bytes = 2 * KiB), 1, {2048}, 4},
        {CUT(MIN_MAX, .shards = 100), 3, {16, 128, 1024}, 16},
        {CUT(MIN_MAX, .shards = 100, .axis = 1), 4, {64, 1024, 1, 3}, 3},
        {CUT(MIN_MAX, .shards = 8), 2, {1000, 100}, 2},
    };
    struct layout layout;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_ok(layout_make(SHOAL_FLOAT32, cases[i].ndim, cases[i].shape, &cases[i].partitioner,
                              &layout));
        assert_int_equal(layout.shards, cases[i].shards);
    }
}

static void the_first_shards_are_the_longer(void **state)
{
    const shoal_partitioner cuts[] = {CUT(FIXED, .shards = 4), CUT(AXIS_SIZE, .bytes = 1200)};
    const int64_t rows[] = {3, 3, 2, 2}, offsets[] = {0, 3, 6, 8};

    for (size_t i = 0; i < ARRAY_SIZE(cuts); i++) {
        shoal_variable *variable = open_variable(
            *state, "v", OPTIONS(.ndim = 2, .shape = {10, 100}, .partitioner = cuts[i]));

        for (int s = 0; s < 4; s++) {
            assert_int_equal(shard_of(variable, s).view.shape[0], rows[s]);
            assert_int_equal(shard_of(variable, s).view.bytes, rows[s] * 400);
            assert_int_equal(shard_of(variable, s).first, offsets[s]);
        }
        assert_error(shoal_variable_shard(variable, 4, &(shoal_shard){0}), SHOAL_ERR_INVALID,
                     "0 to 3");
        assert_error(shoal_variable_view(variable, &(shoal_tensor_info){0}), SHOAL_ERR_MISMATCH,
                     "4 shards");
        drop(*state, variable);
    }
}

static void ids_go_by_range_or_by_mod(void **state)
{
    const int64_t ids[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    const int64_t held[2][5][3] = {{{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10}, {11, 12}},
                                   {{0, 5, 10}, {1, 6, 11}, {2, 7, 12}, {3, 8}, {4, 9}}};

    for (int by_mod = 0; by_mod < 2; by_mod++) {
        shoal_variable *variable =
            open_variable(*state, "v",
                          OPTIONS(.dtype = SHOAL_INT64, .ndim = 1, .shape = {13},
                                  .partitioner = CUT(FIXED, .shards = 5, .by_mod = by_mod)));

        assert_ok(shoal_variable_scatter(variable, ids, 13, ids));
        for (int s = 0; s < 5; s++)
            assert_memory_equal(shard_of(variable, s).view.data, held[by_mod][s], s < 3 ? 24 : 16);
        assert_memory_equal(contents_of(variable), ids, sizeof(ids));
        drop(*state, variable);
    }
}

static const int64_t cube[] = {7, 5, 6};
#define CUBE (7 * 5 * 6)

/* Gives each element its index in the whole, from nothing but what the shard says of itself. */
static int number_elements(const shoal_shard *shard, void *context)
{
    const int64_t *shape = shard->view.shape;

    (void)context;
    for (int64_t i = 0; i < shape[0] * shape[1] * shape[2]; i++) {
        int64_t at[] = {i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};

        at[shard->axis] = shard->first + at[shard->axis] * shard->stride;
        ((int16_t *)shard->view.data)[i] += (int16_t)((at[0] * cube[1] + at[1]) * cube[2] + at[2]);
    }
    return 0;
}

static void exercise(shoal_variable *variable, uint64_t *seed)
{
    int16_t model[CUBE], buffer[40 * 30];
    int64_t ids[40];

    for (int i = 0; i < CUBE; i++)
        model[i] = (int16_t)i;
    for (int round = 0; round < 20; round++) {
        uint64_t first = random_below(seed, CUBE), count = random_below(seed, CUBE - first + 1);

        assert_ok(shoal_variable_read(variable, 0, CUBE, buffer));
        assert_memory_equal(buffer, model, sizeof(model));
        for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
            ids[i] = (int64_t)random_below(seed, 7);
        assert_ok(shoal_variable_gather(variable, ids, ARRAY_SIZE(ids), buffer));
        for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
            assert_memory_equal(buffer + i * 30, model + ids[i] * 30, 60);
        for (size_t i = 0; i < CUBE; i++)
            buffer[i] = (int16_t)random_below(seed, 30000);
        assert_ok(shoal_variable_write(variable, first, count, buffer));
        memcpy(model + first, buffer, count * sizeof(*model));
        assert_ok(shoal_variable_scatter(variable, ids, 3, buffer));
        for (size_t i = 0; i < 3; i++)
            memcpy(model + ids[i] * 30, buffer + i * 30, 60);
    }
}

static void every_layout_behaves_as_one_array(void **state)
{
    uint64_t seed = 1;

    for (int axis = 0; axis < 3; axis++)
        for (int choice = 2; choice < 18; choice++) {
            shoal_variable *variable =
                open_variable(*state, "v",
                              OPTIONS(.dtype = SHOAL_INT16, .ndim = 3,
                                      .shape = {cube[0], cube[1], cube[2]}, .fill = number_elements,
                                      .partitioner = CUT(FIXED, .axis = axis, .shards = choice / 2,
                                                         .by_mod = choice % 2)));

            exercise(variable, &seed);
            drop(*state, variable);
        }
    assert_int_equal(stats_of(*state).tensors, 0);
}

static void bad_ids_and_ranges_change_nothing(void **state)
{
    const float values[] = {1, 2, 3, 4};
    shoal_variable *variable =
        open_variable(*state, "v",
                      OPTIONS(.ndim = 1, .shape = {4}, .value = values, .value_bytes = 16,
                              .partitioner = CUT(FIXED, .shards = 2)));
    float buffer[5] = {0};

    assert_error(shoal_variable_scatter(variable, (int64_t[]){0, 4}, 2, buffer), SHOAL_ERR_INVALID,
                 "'v' has 4 rows, but ids[1] is 4");
    assert_error(shoal_variable_scatter_add(variable, (int64_t[]){0, -1}, 2, values),
                 SHOAL_ERR_INVALID, "is -1");
    assert_error(shoal_variable_gather(variable, NULL, 1, buffer), SHOAL_ERR_INVALID, "ids");
    assert_error(shoal_variable_write(variable, 0, 5, buffer), SHOAL_ERR_SHAPE, "4 elements");
    assert_status(shoal_variable_read(variable, UINT64_MAX, 2, buffer), SHOAL_ERR_SHAPE);
    assert_ok(shoal_variable_gather(variable, NULL, 0, NULL));
    assert_ok(shoal_variable_scatter_add(variable, (int64_t[]){3, 0, 3}, 3, values));
    assert_memory_equal(contents_of(variable), ((float[]){3, 2, 3, 8}), 16);
    shoal_variable_close(variable);
}

static void joining_checks_the_shards(void **state)
{
    const shoal_partitioner three = CUT(FIXED, .shards = 3);

    assert_ok(try_open(*state, "cut", OPTIONS(.ndim = 2, .shape = {6, 4}, .partitioner = three)));
    assert_ok(try_open(*state, "whole", OPTIONS(.ndim = 2, .shape = {6, 4})));
    assert_ok(try_open(*state, "cut", NULL));
    assert_ok(try_open(*state, "cut",
                       OPTIONS(.mode = SHOAL_JOIN, .partitioner = CUT(AXIS_SIZE, .bytes = 32))));
    assert_error(try_open(*state, "cut", OPTIONS(.partitioner = CUT(FIXED, .shards = 2))),
                 SHOAL_ERR_MISMATCH,
                 "'cut' has 3 shards along axis 0, but the caller asks for 2 shards along axis 0");
    assert_status(
        try_open(*state, "cut", OPTIONS(.partitioner = CUT(FIXED, .shards = 3, .axis = 1))),
        SHOAL_ERR_MISMATCH);
    assert_status(
        try_open(*state, "cut", OPTIONS(.partitioner = CUT(FIXED, .shards = 3, .by_mod = true))),
        SHOAL_ERR_MISMATCH);
    assert_error(try_open(*state, "cut", OPTIONS(.partitioner = CUT(NONE))), SHOAL_ERR_MISMATCH,
                 "for no shards");

    /* The order of the checks. */
    assert_error(try_open(*state, "whole", OPTIONS(.mode = SHOAL_CREATE, .partitioner = three)),
                 SHOAL_ERR_MISMATCH, "has no shards");
    assert_status(try_open(*state, "whole", OPTIONS(.ndim = 1, .partitioner = three)),
                  SHOAL_ERR_MISMATCH);
    assert_status(try_open(*state, "cut", OPTIONS(.mode = SHOAL_CREATE)), SHOAL_ERR_MISMATCH);
    assert_status(
        try_open(*state, "cut", OPTIONS(.mode = SHOAL_CREATE, .partitioner = CUT(MIN_MAX))),
        SHOAL_ERR_EXISTS);
    assert_status(try_open(*state, "cut", OPTIONS(.ndim = 1, .partitioner = CUT(MIN_MAX))),
                  SHOAL_ERR_SHAPE);
    assert_status(
        try_open(*state, "cut", OPTIONS(.dtype = SHOAL_INT8, .partitioner = CUT(MIN_MAX))),
        SHOAL_ERR_DTYPE);
}

static void a_shard_opens_by_its_name(void **state)
{
    shoal_variable *whole = open_variable(
        *state, "v", OPTIONS(.ndim = 2, .shape = {5, 4}, .partitioner = CUT(FIXED, .shards = 2)));
    shoal_variable *part = open_variable(*state, "v/part_1", OPTIONS(.ndim = 2, .shape = {2, 4}));

    assert_ptr_equal(view_of(part).data, shard_of(whole, 1).view.data);
    assert_error(shoal_variable_publish(part, NULL), SHOAL_ERR_KIND, "'v/part_1' is a shard");
    assert_error(try_open(*state, "v/part_0", OPTIONS(.ndim = 2, .shape = {2, 4})), SHOAL_ERR_SHAPE,
                 "[3, 4]");
    assert_status(try_open(*state, "v/part_0", OPTIONS(.mode = SHOAL_CREATE)), SHOAL_ERR_EXISTS);
    assert_status(try_open(*state, "v/part_2", OPTIONS(.mode = SHOAL_JOIN)), SHOAL_ERR_NOT_FOUND);
    assert_status(try_open(*state, "v/part_01", OPTIONS(.mode = SHOAL_JOIN)), SHOAL_ERR_NOT_FOUND);
    drop(*state, whole);
    assert_int_equal(stats_of(*state).tensors, 1);
    shoal_variable_close(part);

    assert_ok(try_open(*state, "v/part_0", OPTIONS(.ndim = 1)));
    assert_error(try_open(*state, "v", OPTIONS(.ndim = 1)), SHOAL_ERR_MISMATCH,
                 "'v/part_0' is a variable of its own");
}

static void a_creation_that_fails_leaves_no_shard(void **state)
{
    const struct {
        shoal_partitioner partitioner;
        int status;
        const char *words;
    } cases[] = {
        {{.kind = 9}, SHOAL_ERR_INVALID, "9 is not"},
        {{.shards = 2}, SHOAL_ERR_INVALID, "takes no shards"},
        {CUT(FIXED), SHOAL_ERR_INVALID, "number of shards"},
        {CUT(AXIS_SIZE), SHOAL_ERR_INVALID, "bytes"},
        {CUT(AXIS_SIZE, .bytes = 1, .shards = -1), SHOAL_ERR_INVALID, "shards is -1"},
        {CUT(MIN_MAX, .axis = 1), SHOAL_ERR_INVALID, "no axis 1"},
        {CUT(FIXED, .shards = SHOAL_MAX_SHARDS + 1), SHOAL_ERR_LIMIT, "1025 shards"},
        {CUT(FIXED, .shards = 8), SHOAL_ERR_NO_MEMORY, "variable 'v'"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_error(
            try_open(*state, "v",
                     OPTIONS(.ndim = 1, .shape = {100 * MiB}, .partitioner = cases[i].partitioner)),
            cases[i].status, cases[i].words);
        assert_int_equal(stats_of(*state).objects + stats_of(*state).tensors, 0);
    }
    assert_ok(try_open(*state, "v",
                       OPTIONS(.ndim = 1, .shape = {5000}, .optimizer.kind = SHOAL_ADAM,
                               .partitioner = CUT(FIXED, .shards = SHOAL_MAX_SHARDS))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(partitioners_count_shards),
        domain_test(the_first_shards_are_the_longer),
        domain_test(ids_go_by_range_or_by_mod),
        domain_test(every_layout_behaves_as_one_array),
        domain_test(bad_ids_and_ranges_change_nothing),
        domain_test(joining_checks_the_shards),
        domain_test(a_shard_opens_by_its_name),
        domain_test(a_creation_that_fails_leaves_no_shard),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
