/* Scopes, variables and tables. */
#include "tests/faults/sweep.h"

#define KEYS 600

static void ignore_variable(const shoal_variable_info *info, void *context)
{
    (void)info, (void)context;
}

static void variables(shoal_domain *domain)
{
    const float ones[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    shoal_variable *variable, *slot, *part;
    shoal_scope_stack *stack;
    shoal_scope *scope;
    shoal_tensor tensor;
    uint64_t version;
    float values[8];

    must(shoal_scope_stack_create(&stack));
    must(shoal_scope_enter(stack, SHOAL_OPTIONS(scope, .default_name = "layer"), &scope));
    must(shoal_variable_open(
        domain, "w",
        SHOAL_OPTIONS(variable, .scope = scope, .ndim = 2, .shape = {4, 2},
                      .initializer = {.kind = SHOAL_INIT_ZEROS},
                      .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 2},
                      .optimizer = {.kind = SHOAL_MOMENTUM,
                                    .atomic = true,
                                    .learning_rate = 1,
                                    .momentum = SHOAL_ZERO}),
        &variable));
    shoal_scope_stack_close(stack);
    must(shoal_variable_apply(variable, ones, 8, 0));
    must(shoal_variable_apply_rows(variable, (int64_t[]){3, 0, 3}, 3, ones, 0));
    must(shoal_variable_scatter_add(variable, (int64_t[]){1, 1}, 2, ones));
    must(shoal_variable_read(variable, 0, 8, values));
    assert_memory_equal(values, ((float[]){-2, -2, 1, 1, -1, -1, -3, -3}), sizeof(values));

    for (int i = 0; i < 2; i++)
        must(shoal_variable_publish(variable, NULL));
    must(shoal_variable_latest(variable, 0, 0, &tensor, &version));
    assert_int_equal(version, 2);
    assert_memory_equal(shoal_tensor_data(tensor), values, sizeof(values));
    must(shoal_tensor_release(tensor));

    must(shoal_variable_slot(variable, "momentum", &slot));
    must(shoal_variable_open(domain, "layer/w/part_1", NULL, &part));
    must(shoal_variable_tensor(part, &tensor));
    must(shoal_tensor_release(tensor));
    must(shoal_variable_list(domain, NULL, ignore_variable, NULL));
    exposed(shoal_variable_close(part));
    exposed(shoal_variable_close(slot));
    exposed(shoal_variable_close(variable));
    must(shoal_domain_delete(domain, "layer/w"));
}

static void ignore_table(const shoal_table_info *info, void *context)
{
    (void)info, (void)context;
}

/* A call that fails may have dealt with some of its keys, so these can all be repeated. */
static void use_table(shoal_domain *domain, const shoal_table_options *options)
{
    static const float zeros[KEYS];
    shoal_table_info info = {.size = sizeof(info)};
    const shoal_bags bags = {.size = sizeof(bags),
                             .keys = (int64_t[]){1, 2, 3},
                             .key_count = 3,
                             .offsets = (int64_t[]){0},
                             .count = 1,
                             .combiner = SHOAL_POOL_SUM};
    shoal_table *table, *slot, *child;
    float rows[KEYS], found[KEYS];
    int64_t keys[KEYS];

    for (int i = 0; i < KEYS; i++)
        rows[i] = (float)(keys[i] = i);
    must(shoal_table_open(domain, "table", options, &table));
    must(shoal_table_lookup(table, keys, KEYS / 2, NULL, KEYS / 2, found));
    must(shoal_table_slot(table, "extra", NULL, &slot));
    must(shoal_table_scatter(table, SHOAL_SCATTER_SET, keys, KEYS, rows, KEYS));
    must(shoal_table_apply(table, keys, KEYS, zeros, KEYS, 1));
    must(shoal_table_apply_pooled(table, &bags, zeros, 1, 2));
    must(shoal_table_pool(table, &bags, NULL, 1, found));
    assert_that(found[0] == 6);
    must(shoal_table_lookup(table, keys, KEYS, NULL, KEYS, found));
    assert_memory_equal(found, rows, sizeof(rows));
    must(shoal_table_lookup(slot, keys, KEYS, NULL, KEYS, found));
    assert_memory_equal(found, zeros, sizeof(zeros));

    must(shoal_table_erase(table, keys + KEYS / 2, KEYS / 2, NULL));
    must(shoal_table_evict(table, &(shoal_eviction){.l2_threshold = 0.1}, 0, NULL));
    must(shoal_table_describe(table, &info));
    assert_int_equal(info.keys, KEYS / 2 - 1);
    must(shoal_table_child(table, "child", SHOAL_CREATE, &child));
    must(shoal_table_list(domain, NULL, ignore_table, NULL));
    must(shoal_table_clear(table));
    exposed(shoal_table_close(child));
    exposed(shoal_table_close(slot));
    exposed(shoal_table_close(table));
    must(shoal_domain_delete(domain, "table"));
}

#define TABLE(...)                                                                      \
    SHOAL_OPTIONS(table, .ndim = 1, .shape = {1}, .optimizer = {.kind = SHOAL_ADAGRAD}, \
                  .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 2}, __VA_ARGS__)

static void an_atomic_table_that_counts_its_keys(shoal_domain *domain)
{
    use_table(domain, TABLE(.atomic = true, .eviction = {.steps_to_live = 10},
                            .admission = {.kind = SHOAL_ADMIT_EXACT, .threshold = 2}));
}

static void a_table_with_a_black_list(shoal_domain *domain)
{
    use_table(domain, TABLE(.admission = {.kind = SHOAL_ADMIT_UNLISTED,
                                          .black_list = (int64_t[]){-1, -2},
                                          .black_list_count = 2}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fault_test(variables),
        fault_test(an_atomic_table_that_counts_its_keys),
        fault_test(a_table_with_a_black_list),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
