/* Saving, restoring and reading checkpoints. */
#include <stdio.h>

#include "tests/faults/sweep.h"

#define FOLDER sandbox_path("saved")
#define SAVE(...)                                                                           \
    SHOAL_OPTIONS(save, .metadata = &(shoal_metadata){"key", "value"}, .metadata_count = 1, \
                  .tensors = &own, .tensor_count = 1, __VA_ARGS__)

/* The quicker way to the disk, for all but one scenario. */
#define PLAIN_SAVE(...) SAVE(.no_io_uring = true, .no_direct_io = true, __VA_ARGS__)

static const shoal_named_tensor own = {
    "own", {.data = (uint8_t[]){9}, .bytes = 1, .dtype = SHOAL_UINT8, .ndim = 1, .shape = {1}}};

struct model {
    shoal_variable *variable;
    shoal_table *table;
    shoal_workqueue *queue;
};

static struct model open_model(shoal_domain *domain, shoal_open_mode mode)
{
    struct model model;

    assert_ok(shoal_variable_open(domain, "w",
                                  SHOAL_OPTIONS(variable, .mode = mode, .ndim = 1, .shape = {1},
                                                .optimizer = {.kind = SHOAL_ADAGRAD}),
                                  &model.variable));
    assert_ok(
        shoal_table_open(domain, "table",
                         SHOAL_OPTIONS(table, .mode = mode, .ndim = 1, .shape = {1},
                                       .optimizer = {.kind = SHOAL_ADAGRAD},
                                       .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 1}),
                         &model.table));
    assert_ok(
        shoal_workqueue_open(domain, "work",
                             SHOAL_OPTIONS(workqueue, .mode = mode, .count = 3,
                                           .works = SHOAL_NAMES("a", "b", "c"), .max_leases = 4),
                             &model.queue));
    return model;
}

static void close_model(struct model model)
{
    shoal_variable_close(model.variable);
    shoal_table_close(model.table);
    shoal_workqueue_close(model.queue);
}

static void train(shoal_domain *domain, int64_t step)
{
    struct model model = open_model(domain, SHOAL_CREATE_OR_JOIN);
    float value = (float)step;
    shoal_lease lease;

    assert_ok(shoal_variable_write(model.variable, 0, 1, &value));
    assert_ok(shoal_table_scatter(model.table, SHOAL_SCATTER_SET, &step, 1, &value, 1));
    assert_ok(shoal_workqueue_take(model.queue, 0, &lease));
    assert_ok(shoal_workqueue_ack(model.queue, &lease));
    close_model(model);
}

static void assert_trained_to(shoal_domain *domain, int64_t step)
{
    struct model model = open_model(domain, SHOAL_JOIN);
    shoal_workqueue_info queue = {.size = sizeof(queue)};
    shoal_table_info table = {.size = sizeof(table)};
    float value;

    assert_ok(shoal_variable_read(model.variable, 0, 1, &value));
    assert_that(value == (float)step);
    assert_ok(shoal_table_lookup(model.table, &step, 1, NULL, 1, &value));
    assert_that(value == (float)step);
    assert_ok(shoal_table_describe(model.table, &table));
    assert_ok(shoal_workqueue_describe(model.queue, &queue));
    assert_that(table.keys == (uint64_t)step && queue.acknowledged == (uint64_t)step);
    close_model(model);
}

static void assert_restored(shoal_domain *domain, shoal_restored *restored, int64_t step)
{
    assert_that(restored->step == (uint64_t)step && !restored->damage);
    assert_string_equal(shoal_restored_metadata(restored, "key"), "value");
    assert_that(restored->tensor_count == 1 && *(uint8_t *)restored->tensors->info.data == 9);
    shoal_restored_free(restored);
    assert_trained_to(domain, step);
}

static void assert_saved(shoal_domain *domain, int64_t step)
{
    shoal_restored *restored;

    train(domain, step + 1);
    assert_ok(shoal_checkpoint_restore(domain, FOLDER, SHOAL_NEWEST, NULL, &restored));
    assert_restored(domain, restored, step);
}

static int save_in_background(shoal_domain *domain, uint64_t step)
{
    shoal_save *save;
    int rc = shoal_save_start(domain, FOLDER, step, SAVE(.keep = 1), &save);

    if (rc)
        return rc;
    rc = shoal_save_wait(save, PATIENCE, NULL);
    shoal_save_close(save);
    return rc;
}

static void a_save_in_the_background(shoal_domain *domain)
{
    train(domain, 1);
    must(shoal_save_prepare(domain, FOLDER, 4 * KiB));
    must(save_in_background(domain, 1));
    assert_saved(domain, 1);
}

static void a_delta_in_place(shoal_domain *domain)
{
    train(domain, 1);
    assert_ok(shoal_checkpoint_save(domain, FOLDER, 1, PLAIN_SAVE(.incremental = true), NULL));
    train(domain, 2);
    must(shoal_checkpoint_save(domain, FOLDER, 2,
                               PLAIN_SAVE(.incremental = true, .in_place = true, .keep = 1), NULL));
    assert_saved(domain, 2);
}

static void a_save_to_memory(shoal_domain *domain)
{
    shoal_restored *restored;

    train(domain, 1);
    must(shoal_checkpoint_save(domain, NULL, 1, SAVE(.keep_in_memory = true), NULL));
    train(domain, 2);
    must(shoal_checkpoint_restore(domain, NULL, SHOAL_NEWEST, NULL, &restored));
    assert_restored(domain, restored, 1);
}

/* A shortage is no damage: it must not send the job back to the older checkpoint. */
static void a_restore_that_creates_the_objects(shoal_domain *domain)
{
    shoal_restored *restored;

    for (int step = 1; step <= 2; step++) {
        train(domain, step);
        assert_ok(
            shoal_checkpoint_save(domain, FOLDER, step, PLAIN_SAVE(.incremental = true), NULL));
    }
    for (const char *const *name = SHOAL_NAMES("w", "table", "work"); *name; name++)
        assert_ok(shoal_domain_delete(domain, *name));
    assert_ok(shoal_save_trim(domain));
    assert_ok(shoal_arena_trim(domain));
    must(shoal_checkpoint_restore(domain, FOLDER, SHOAL_NEWEST,
                                  SHOAL_OPTIONS(restore, .allow_older = true), &restored));
    assert_restored(domain, restored, 2);
}

static void write_file(const char *name, const void *bytes, size_t size)
{
    FILE *file = fopen(sandbox_path(name), "w");

    assert_that(file && fwrite(bytes, size, 1, file) == 1 && !fclose(file));
}

static void importing_a_sharded_set(shoal_domain *domain)
{
    static const char index[] = "{\"weight_map\": {\"w\": \"shard.safetensors\"}}";
    static const char shard[] =
        "\x35\0\0\0\0\0\0\0"
        "{\"w\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}\x09";
    shoal_checkpoint *checkpoint;
    shoal_variable *variable;
    uint8_t value = 0;

    write_file("model.safetensors.index.json", index, sizeof(index) - 1);
    write_file("shard.safetensors", shard, sizeof(shard) - 1);
    must(shoal_checkpoint_open_file(sandbox_path(""), &checkpoint));
    must(shoal_checkpoint_verify(checkpoint));
    must(shoal_checkpoint_import(domain, checkpoint, SHOAL_OPTIONS(import, .prefix = "in/")));
    shoal_checkpoint_close(checkpoint);
    assert_ok(shoal_variable_open(domain, "in/w", NULL, &variable));
    assert_ok(shoal_variable_read(variable, 0, 1, &value));
    assert_int_equal(value, 9);
    shoal_variable_close(variable);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fault_test(a_save_in_the_background), fault_test(a_delta_in_place),
        fault_test(a_save_to_memory),         fault_test(a_restore_that_creates_the_objects),
        fault_test(importing_a_sharded_set),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
