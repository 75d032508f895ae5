/* Checkpoints of format 1 restore for ever. See contents_1.h: never regenerate the files. */
#include <stdlib.h>

#include "tests/format/contents_1.h"

static shoal_restored *restore(shoal_domain *domain, uint64_t step)
{
    shoal_restored *restored = NULL;

    assert_ok(shoal_checkpoint_restore(domain, FORMAT_1, step,
                                       SHOAL_OPTIONS(restore, .roll_back = true), &restored));
    return restored;
}

static void assert_shape(int ndim, const int64_t *shape, int wanted_ndim, const int64_t *wanted)
{
    assert_int_equal(ndim, wanted_ndim == SHOAL_SCALAR ? 0 : wanted_ndim);
    assert_memory_equal(shape, wanted, (size_t)ndim * sizeof(*shape));
}

static void assert_optimizer(const shoal_optimizer *got, const shoal_optimizer *wanted)
{
    assert_true(got->kind == wanted->kind && got->atomic == wanted->atomic &&
                got->nesterov == wanted->nesterov && got->rmsprop == wanted->rmsprop);
    assert_memory_equal(&got->learning_rate, &wanted->learning_rate,
                        sizeof(*got) - offsetof(shoal_optimizer, learning_rate));
}

static void check_plain(shoal_domain *domain, size_t number)
{
    const shoal_variable_options *wanted = &plains[number].options;
    shoal_variable_info info = {.size = sizeof(info)};
    uint8_t got[MOST_BYTES], bytes[MOST_BYTES];
    shoal_variable *variable;

    assert_ok(shoal_variable_open(domain, plains[number].name, NULL, &variable));
    assert_ok(shoal_variable_describe(variable, &info));
    assert_int_equal(info.dtype, wanted->dtype);
    assert_shape(info.ndim, info.shape, wanted->ndim, wanted->shape);
    assert_true(info.trainable == !wanted->not_trainable && !info.optimizer.kind);
    assert_true(info.partitioner.shards == wanted->partitioner.shards &&
                info.partitioner.axis == wanted->partitioner.axis &&
                info.partitioner.by_mod == wanted->partitioner.by_mod &&
                info.partitioner.same_node == wanted->partitioner.same_node);
    assert_ok(shoal_variable_read(variable, 0, info.elements, got));
    plain_bytes(number, bytes);
    assert_memory_equal(got, bytes, plains[number].bytes);
    shoal_variable_close(variable);
}

static void check_plane(shoal_variable *variable, size_t number, size_t plane, uint64_t elements)
{
    float got[ELEMENTS], values[ELEMENTS];

    assert_ok(shoal_variable_read(variable, 0, elements, got));
    values_of(number, plane, 0, values);
    assert_memory_equal(got, values, elements * sizeof(float));
}

static void check_trained(shoal_domain *domain, size_t number)
{
    const struct trained *wanted = &traineds[number];
    shoal_variable_info info = {.size = sizeof(info)};
    shoal_variable *variable, *slot;

    assert_ok(shoal_variable_open(domain, wanted->name, NULL, &variable));
    assert_ok(shoal_variable_describe(variable, &info));
    assert_optimizer(&info.optimizer, &wanted->optimizer);
    assert_int_equal(info.updates, number + 1);
    check_plane(variable, number, 0, ELEMENTS);
    for (size_t i = 0; wanted->slots[i]; i++) {
        assert_ok(shoal_variable_slot(variable, wanted->slots[i], &slot));
        check_plane(slot, number, i + 1, strcmp(wanted->slots[i], "decays") ? ELEMENTS : 2);
        shoal_variable_close(slot);
    }
    assert_ok(shoal_variable_apply(variable, (float[ELEMENTS]){1, 2, 3, 4, 5, 6}, ELEMENTS, 0));
    shoal_variable_close(variable);
}

/* In this test and the next ones, the first round creates objects and the second overwrites. */
static void variables_come_back(void **state)
{
    for (int round = 0; round < 2; round++) {
        shoal_restored_free(restore(*state, SHOAL_NEWEST));
        for (size_t i = 0; i < ARRAY_SIZE(plains); i++)
            check_plain(*state, i);
        for (size_t i = 0; i < ARRAY_SIZE(traineds); i++)
            check_trained(*state, i);
    }
}

static void check_options(shoal_table *table, const struct table *wanted, int save)
{
    const shoal_table_options *options = &wanted->options;
    shoal_table_info info = {.size = sizeof(info)};

    assert_ok(shoal_table_describe(table, &info));
    assert_int_equal(info.dtype, options->dtype);
    assert_shape(info.ndim, info.shape, options->ndim, options->shape);
    assert_optimizer(&info.optimizer, &options->optimizer);
    assert_int_equal(info.updates, !!options->optimizer.kind);
    assert_int_equal(info.partitions, options->partitioner.shards ? 3 : 16);
    assert_true(info.admission.kind == options->admission.kind &&
                info.admission.threshold == options->admission.threshold &&
                info.admission.expected_keys == options->admission.expected_keys &&
                info.admission.error_rate == options->admission.error_rate);
    assert_true(info.eviction.steps_to_live == options->eviction.steps_to_live &&
                info.eviction.l2_threshold == options->eviction.l2_threshold);
    assert_true(info.atomic == options->atomic && info.trainable == !options->not_trainable &&
                info.default_value == options->default_value);
    assert_int_equal(info.keys, 5);
    assert_int_equal(info.waiting_keys, options->admission.kind == SHOAL_ADMIT_EXACT ? 2 : 0);
    if (options->eviction.steps_to_live)
        assert_int_equal(info.step, save == 1 ? version_of(1, 6) : version_of(2, 2));
}

static bool has(shoal_table *table, int64_t key)
{
    bool present = false;

    assert_ok(shoal_table_contains(table, &key, 1, &present));
    return present;
}

static void check_rows(shoal_table *table, size_t number, size_t plane, int save)
{
    float got[ELEMENTS], values[ELEMENTS];

    for (size_t key = 0; key < KEYS; key++) {
        assert_int_equal(has(table, keys[key]), written[save][key] != GONE);
        if (written[save][key] == GONE)
            continue;
        assert_ok(shoal_table_lookup(table, &keys[key], 1, SHOAL_OPTIONS(lookup, .read_only = true),
                                     tables[number].width, got));
        values_of(number, plane, version_of(written[save][key], key), values);
        assert_memory_equal(got, values, tables[number].width * sizeof(float));
    }
}

static bool admits(shoal_table *table, const struct table *wanted, int64_t key)
{
    float row[ELEMENTS];

    assert_ok(shoal_table_lookup(table, &key, 1, NULL, wanted->width, row));
    return has(table, key);
}

static void check_admission(shoal_table *table, const struct table *wanted)
{
    const shoal_admission *admission = &wanted->options.admission;

    assert_int_equal(admits(table, wanted, NEARLY_IN), admission->kind != SHOAL_ADMIT_NONE);
    if (admission->threshold) {
        assert_false(admits(table, wanted, FURTHER_OFF));
        assert_true(admits(table, wanted, FURTHER_OFF));
    }
    for (size_t i = 0; i < admission->black_list_count; i++)
        assert_false(admits(table, wanted, admission->black_list[i]));
}

static void check_last_uses(shoal_table *table, uint64_t steps_to_live, int save)
{
    for (uint64_t oldest = 1; oldest <= version_of(SAVES, 0); oldest++) {
        assert_ok(shoal_table_evict(table, NULL, oldest + steps_to_live, NULL));
        for (size_t key = 0; key < KEYS; key++)
            assert_int_equal(has(table, keys[key]),
                             written[save][key] != GONE &&
                                 version_of(written[save][key], key) >= oldest);
    }
}

static void check_table(shoal_domain *domain, size_t number, int save, const float *drawn)
{
    const struct table *wanted = &tables[number];
    const int64_t key = DRAWN_KEY;
    float row[ELEMENTS] = {0};
    shoal_table *table, *slot;

    assert_ok(shoal_table_open(domain, wanted->name, NULL, &table));
    check_options(table, wanted, save);
    check_rows(table, number, 0, save);
    for (size_t i = 0; wanted->slots[i]; i++) {
        assert_ok(shoal_table_slot(table, wanted->slots[i], SHOAL_OPTIONS(slot, .mode = SHOAL_JOIN),
                                   &slot));
        check_rows(slot, number, i + 1, save);
        shoal_table_close(slot);
    }
    check_admission(table, wanted);
    assert_ok(shoal_table_scatter(table, SHOAL_SCATTER_ADD, &key, 1, row, wanted->width));
    assert_ok(shoal_table_lookup(table, &key, 1, NULL, wanted->width, row));
    assert_true(row[0] != 0);
    if (drawn)
        assert_memory_equal(row, drawn + number * ELEMENTS, sizeof(row));
    if (wanted->options.eviction.steps_to_live)
        check_last_uses(table, wanted->options.eviction.steps_to_live, save);
    shoal_table_close(table);
}

static void tables_come_back_through_their_deltas(void **state)
{
    for (int save = SAVES - 1; save > 0; save--) {
        shoal_restored *restored = restore(*state, FIRST_STEP + (uint64_t)save);

        for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
            check_table(*state, i, save, save == SAVES - 1 ? restored->tensors[0].info.data : NULL);
        shoal_restored_free(restored);
    }
}

static void check_queue(shoal_domain *domain, size_t number, const uint64_t *order)
{
    shoal_workqueue_options options = queues[number].options;
    shoal_workqueue_info info = {.size = sizeof(info)};
    shoal_workqueue *queue;
    shoal_lease lease;

    /* Joining compares the options. */
    options.size = sizeof(options);
    options.mode = SHOAL_JOIN;
    assert_ok(shoal_workqueue_open(domain, queues[number].name, &options, &queue));
    assert_ok(shoal_workqueue_describe(queue, &info));
    assert_true(info.acknowledged == 3 && !info.leased);
    for (uint64_t at = 2; at < ORDERED; at += at == 2 ? 2 : 1) {
        assert_ok(shoal_workqueue_take(queue, 0, &lease));
        assert_int_equal(lease.epoch * options.count + lease.position, at);
        assert_int_equal(lease.item, order[at]);
        assert_int_equal(lease.attempt, at == 4 ? 2 : 1);
        assert_ok(shoal_workqueue_ack(queue, &lease));
    }
    assert_status(shoal_workqueue_take(queue, 0, &lease),
                  options.num_epochs == SHOAL_ENDLESS ? SHOAL_OK : SHOAL_END);
    shoal_workqueue_close(queue);
}

#define assert_reads(queue, lease, text) check_text(queue, lease, text, sizeof(text) - 1)

static void check_text(shoal_workqueue *queue, const shoal_lease *lease, const char *wanted,
                       size_t size)
{
    char text[128];
    size_t length;

    assert_ok(shoal_workqueue_read(queue, lease, sizeof(text), text, &length));
    assert_int_equal(length, size);
    assert_memory_equal(text, wanted, size);
    assert_ok(shoal_workqueue_ack(queue, lease));
}

static void check_files(shoal_domain *domain)
{
    shoal_workqueue_options options = files_options;
    shoal_workqueue_info info = {.size = sizeof(info)};
    shoal_workqueue *queue;
    shoal_lease leases[3], aside;
    size_t count;

    options.mode = SHOAL_JOIN;
    assert_ok(shoal_workqueue_open(domain, "work/files", &options, &queue));
    assert_ok(shoal_workqueue_describe(queue, &info));
    assert_true(info.count == 5 && info.appended == 3 && info.acknowledged == 4 && info.sealed);
    for (size_t i = 0; i < ARRAY_SIZE(leases); i++) {
        assert_ok(shoal_workqueue_take(queue, 0, &leases[i]));
        assert_int_equal(leases[i].attempt, i ? 1 : 2);
    }
    assert_reads(queue, &leases[0], "in/c?start=0&end=2");
    assert_reads(queue, &leases[1], "in/y\0y");
    assert_reads(queue, &leases[2], "in/zz");
    assert_status(shoal_workqueue_take(queue, 0, leases), SHOAL_END);
    assert_ok(shoal_workqueue_list_set_aside(queue, 1, &aside, &count));
    assert_int_equal(count, 1);
    assert_reads(queue, &aside, "in/a\0b?start=5&end=10");
    shoal_workqueue_close(queue);
}

static void work_queues_go_on_where_they_were(void **state)
{
    for (int round = 0; round < 2; round++) {
        shoal_restored *restored = restore(*state, SHOAL_NEWEST);

        for (size_t i = 0; i < ARRAY_SIZE(queues); i++)
            check_queue(*state, i, (const uint64_t *)restored->tensors[2].info.data + i * ORDERED);
        check_files(*state);
        shoal_restored_free(restored);
    }
}

static void steps_tensors_and_metadata_come_back(void **state)
{
    shoal_restored *restored = restore(*state, FIRST_STEP);

    assert_true(restored->objects == 1 && !restored->tensor_count && !restored->metadata_count);
    check_plain(*state, 0);
    shoal_restored_free(restored);

    restored = restore(*state, SHOAL_NEWEST);
    assert_int_equal(restored->step, 12);
    assert_int_equal(restored->objects, 45);
    assert_int_equal(restored->tensor_count, 3);
    assert_string_equal(restored->tensors[1].name, "odd");
    assert_int_equal(restored->tensors[1].info.bytes, sizeof(odd_tensor));
    assert_memory_equal(restored->tensors[1].info.data, odd_tensor, sizeof(odd_tensor));
    assert_int_equal(restored->metadata_count, ARRAY_SIZE(metadata));
    for (size_t i = 0; i < ARRAY_SIZE(metadata); i++) {
        assert_string_equal(restored->metadata[i].key, metadata[i].key);
        assert_string_equal(restored->metadata[i].value, metadata[i].value);
    }
    shoal_restored_free(restored);
}

/* If this fails, bring the files back from the history. */
static void the_files_are_those_that_were_released(void **state)
{
    const uint64_t ids[] = {0xb991e0f240b0c6ae, 0x34ed42ad91447541, 0xd7b78de57f851830};
    shoal_checkpoint_info info = {.size = sizeof(info)};
    shoal_checkpoint *newest;

    (void)state;
    assert_ok(shoal_checkpoint_open(FORMAT_1, SHOAL_NEWEST, &newest));
    assert_ok(shoal_checkpoint_verify(newest));
    info.base = newest;
    for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
        assert_ok(shoal_checkpoint_describe(info.base, &info));
        assert_int_equal(info.id, ids[i]);
    }
    assert_null(info.base);
    shoal_checkpoint_close(newest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_files_are_those_that_were_released),
        domain_test(variables_come_back),
        domain_test(tables_come_back_through_their_deltas),
        domain_test(work_queues_go_on_where_they_were),
        domain_test(steps_tensors_and_metadata_come_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
