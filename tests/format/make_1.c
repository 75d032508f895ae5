/* How the files in 1/ were made, as `make_format_1 FOLDER`. See contents_1.h: never do it again. */
#include <unistd.h>

#include "tests/format/contents_1.h"

static shoal_domain *domain;
static shoal_table *opened[ARRAY_SIZE(tables)];
static float drawn[ARRAY_SIZE(tables)][ELEMENTS];
static uint64_t orders[ARRAY_SIZE(queues)][ORDERED];
static const float zeros[ELEMENTS];

static void make_plain(size_t number)
{
    shoal_variable_options options = plains[number].options;
    uint8_t bytes[MOST_BYTES];
    shoal_variable *variable;

    plain_bytes(number, bytes);
    options.size = sizeof(options);
    options.value = bytes;
    options.value_bytes = plains[number].bytes;
    assert_ok(shoal_variable_open(domain, plains[number].name, &options, &variable));
    shoal_variable_close(variable);
}

static void make_trained(size_t number)
{
    const struct trained *trained = &traineds[number];
    shoal_variable_info info = {.size = sizeof(info)};
    shoal_variable *variable, *slot;
    float values[ELEMENTS];

    assert_ok(shoal_variable_open(
        domain, trained->name,
        SHOAL_OPTIONS(variable, .ndim = 2, .shape = {2, 3}, .optimizer = trained->optimizer),
        &variable));
    for (size_t update = 0; update <= number; update++)
        assert_ok(shoal_variable_apply(variable, zeros, ELEMENTS, 0));
    values_of(number, 0, 0, values);
    assert_ok(shoal_variable_write(variable, 0, ELEMENTS, values));
    for (size_t i = 0; trained->slots[i]; i++) {
        assert_ok(shoal_variable_slot(variable, trained->slots[i], &slot));
        assert_ok(shoal_variable_describe(slot, &info));
        values_of(number, i + 1, 0, values);
        assert_ok(shoal_variable_write(slot, 0, info.elements, values));
        shoal_variable_close(slot);
    }
    shoal_variable_close(variable);
}

static void look_up(size_t number, int64_t key, uint64_t count, uint64_t step, float *row)
{
    assert_ok(shoal_table_lookup(
        opened[number], &key, 1,
        SHOAL_OPTIONS(lookup, .counts = &(uint32_t){(uint32_t)count}, .step = step),
        tables[number].width, row));
}

static void make_table(size_t number)
{
    shoal_table_options options = tables[number].options;
    size_t width = tables[number].width;
    const int64_t key = DRAWN_KEY;

    options.size = sizeof(options);
    assert_ok(shoal_table_open(domain, tables[number].name, &options, &opened[number]));
    assert_ok(shoal_table_scatter(opened[number], SHOAL_SCATTER_ADD, &key, 1, zeros, width));
    look_up(number, key, 1, 1, drawn[number]);
    if (options.optimizer.kind)
        assert_ok(shoal_table_apply(opened[number], &key, 1, zeros, width, 1));
    assert_ok(shoal_table_erase(opened[number], &key, 1, NULL));
}

static void write_row(size_t number, int64_t key, size_t version)
{
    const struct table *table = &tables[number];
    float row[ELEMENTS];
    shoal_table *slot;

    values_of(number, 0, version, row);
    assert_ok(shoal_table_scatter(opened[number], SHOAL_SCATTER_SET, &key, 1, row, table->width));
    for (size_t i = 0; table->slots[i]; i++) {
        assert_ok(shoal_table_slot(opened[number], table->slots[i], NULL, &slot));
        values_of(number, i + 1, version, row);
        assert_ok(shoal_table_scatter(slot, SHOAL_SCATTER_SET, &key, 1, row, table->width));
        shoal_table_close(slot);
    }
    look_up(number, key, 1, version, row);
}

static void change_table(size_t number, int save)
{
    uint64_t threshold = tables[number].options.admission.threshold;
    float row[ELEMENTS];

    for (size_t key = 0; key < KEYS; key++)
        if (written[save][key] == GONE)
            assert_ok(shoal_table_erase(opened[number], &keys[key], 1, NULL));
        else if (written[save][key] == save)
            write_row(number, keys[key], version_of(save, key));
    if (threshold && save < 2)
        look_up(number, NEARLY_IN, save ? 1 : threshold - 2, 0, row);
    if (threshold && !save)
        look_up(number, FURTHER_OFF, threshold - 2, 0, row);
}

static shoal_lease take(shoal_workqueue *queue)
{
    shoal_lease lease;

    assert_ok(shoal_workqueue_take(queue, 0, &lease));
    return lease;
}

static void make_queue(size_t number)
{
    shoal_workqueue_options options = queues[number].options;
    shoal_workqueue *queue;
    shoal_lease leases[5];

    options.size = sizeof(options);
    assert_ok(shoal_workqueue_open(domain, queues[number].name, &options, &queue));
    for (size_t i = 0; i < ARRAY_SIZE(leases); i++)
        leases[i] = take(queue);
    assert_ok(shoal_workqueue_ack_burst(queue, leases, 2));
    assert_ok(shoal_workqueue_ack(queue, &leases[3]));
    assert_ok(shoal_workqueue_release(queue, &leases[4]));
    shoal_workqueue_close(queue);
    for (uint64_t i = 0; i < ORDERED; i++)
        orders[number][i] = shoal_workqueue_shuffle(options.seed, i / options.count, options.count,
                                                    i % options.count);
}

static void make_files(void)
{
    shoal_workqueue *queue;
    shoal_lease leases[7];

    assert_ok(shoal_workqueue_open(domain, "work/files", &files_options, &queue));
    assert_ok(shoal_workqueue_append(queue, "x", 1, 0));
    assert_ok(shoal_workqueue_append(queue, "y\0y", 3, 0));
    assert_ok(shoal_workqueue_append(queue, "zz", 2, 0));
    assert_ok(shoal_workqueue_seal(queue));
    for (size_t i = 0; i < ARRAY_SIZE(leases); i++)
        leases[i] = take(queue);
    for (uint32_t attempt = 1; attempt < files_options.max_attempts; attempt++) {
        assert_ok(shoal_workqueue_release(queue, &leases[1]));
        leases[1] = take(queue);
    }
    assert_ok(shoal_workqueue_release(queue, &leases[1]));
    assert_ok(shoal_workqueue_release(queue, &leases[3]));
    assert_ok(shoal_workqueue_ack_burst(
        queue, (shoal_lease[]){leases[0], leases[2], leases[4], leases[5]}, 4));
    shoal_workqueue_close(queue);
}

static void make_the_rest(shoal_save_options *options)
{
    static const shoal_named_tensor tensors[] = {
        {"drawn", {drawn, sizeof(drawn), SHOAL_FLOAT32, 2, {ARRAY_SIZE(tables), ELEMENTS}}},
        {"odd", {(void *)odd_tensor, sizeof(odd_tensor), SHOAL_UINT8, 1, {sizeof(odd_tensor)}}},
        {"orders", {orders, sizeof(orders), SHOAL_UINT64, 2, {ARRAY_SIZE(queues), ORDERED}}},
    };

    for (size_t i = 0; i < ARRAY_SIZE(plains); i++)
        make_plain(i);
    for (size_t i = 0; i < ARRAY_SIZE(traineds); i++)
        make_trained(i);
    for (size_t i = 0; i < ARRAY_SIZE(queues); i++)
        make_queue(i);
    make_files();
    options->tensors = tensors;
    options->tensor_count = ARRAY_SIZE(tensors);
    options->metadata = metadata;
    options->metadata_count = ARRAY_SIZE(metadata);
}

int main(int count, char **arguments)
{
    shoal_save_options options = {.size = sizeof(options), .incremental = true};

    if (count != 2 || !access(arguments[1], F_OK)) {
        fputs("usage: make_format_1 NEW_FOLDER\n", stderr);
        return 2;
    }
    assert_ok(shoal_domain_open(NULL, NULL, &domain));
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        make_table(i);
    for (int save = 0; save < SAVES; save++) {
        for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
            change_table(i, save);
        if (save == SAVES - 1)
            make_the_rest(&options);
        assert_ok(shoal_checkpoint_save(domain, arguments[1], FIRST_STEP + save, &options, NULL));
    }
    assert_ok(shoal_checkpoint_save(domain, arguments[1], FIRST_STEP,
                                    SHOAL_OPTIONS(save, .scope = plains[0].name), NULL));
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        shoal_table_close(opened[i]);
    shoal_domain_close(domain);
    return 0;
}
