/* What a restore makes of the additions that a later Shoal may write without raising the format. */
#include "ipc/checkpoint/file/reader.h"
#include "ipc/checkpoint/file/write.h"
#include "tests/ipc/checkpoint/fixture.h"

static void make_objects(shoal_domain *domain)
{
    const shoal_optimizer optimizer = {.kind = SHOAL_ADAGRAD};
    shoal_workqueue *queue;
    shoal_variable *variable;
    shoal_table *table;

    assert_ok(shoal_variable_open(domain, "v",
                                  SHOAL_OPTIONS(variable, .ndim = 1, .shape = {4},
                                                .partitioner = {SHOAL_PARTITION_FIXED, .shards = 2},
                                                .optimizer = optimizer),
                                  &variable));
    assert_ok(shoal_table_open(
        domain, "t", SHOAL_OPTIONS(table, .ndim = 1, .shape = {4}, .optimizer = optimizer),
        &table));
    assert_ok(shoal_workqueue_open(domain, "q", SHOAL_OPTIONS(workqueue, .count = 3), &queue));
    shoal_variable_close(variable);
    shoal_table_close(table);
    shoal_workqueue_close(queue);
    assert_ok(save_step(domain, 1));
}

/* Step 1, in memory, with room for one more number in each part. */
static shoal_checkpoint *load(void)
{
    shoal_checkpoint *checkpoint = NULL;

    assert_ok(shoal_checkpoint_open(FOLDER, 1, &checkpoint));
    for (size_t i = 0; i < checkpoint->entry_count; i++) {
        struct part *part = (struct part *)checkpoint->entries[i].part;

        part->tensor.info.data = part->copy = calloc(1, part->tensor.info.bytes + 8);
        assert_ok(checkpoint_read(checkpoint, &part->tensor, part->copy));
    }
    return checkpoint;
}

static shoal_tensor_info *info_of(shoal_checkpoint *checkpoint, const char *name, const char *part)
{
    return (shoal_tensor_info *)&record_find(checkpoint_find(checkpoint, name), part)->info;
}

/* Writes it as step 2, closes it, and restores the newest that is not damaged into a new domain. */
static int restore_changed(shoal_checkpoint *checkpoint)
{
    shoal_domain *domain = fresh_domain(64 * MiB);
    struct write_result result;
    shoal_restored *restored;
    struct draft draft;
    int rc;

    lay_out(&checkpoint->manifest);
    assert_ok(draft_open(&draft, FOLDER, PATIENCE));
    assert_ok(checkpoint_write(&draft, &checkpoint->manifest, &(struct write_request){.step = 2},
                               &result));
    draft_close(&draft);
    shoal_checkpoint_close(checkpoint);
    if (!(rc = shoal_checkpoint_restore(domain, FOLDER, SHOAL_NEWEST,
                                        SHOAL_OPTIONS(restore, .allow_older = true), &restored))) {
        assert_true(restored->step == 2 && restored->objects == 3);
        shoal_restored_free(restored);
    }
    shoal_domain_close(domain);
    return rc;
}

static void more_parts_and_numbers_are_ignored(void **state)
{
    const char *const lists[][2] = {{"v", "traits"},   {"v", "optimizer"}, {"t", "traits"},
                                    {"t", "settings"}, {"t", "optimizer"}, {"t", "initializer"},
                                    {"q", "state"}};
    static float one = 1;
    shoal_checkpoint *checkpoint;

    make_objects(*state);
    checkpoint = load();
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
        shoal_tensor_info *info = info_of(checkpoint, lists[i][0], lists[i][1]);

        memset((char *)info->data + info->bytes, 0x7f, 8);
        info->bytes += 8;
        info->shape[0]++;
    }
    for (size_t i = 0; i < checkpoint->manifest.record_count; i++)
        record_add_part(&checkpoint->manifest.records[i], "hint")->tensor.info =
            (shoal_tensor_info){&one, sizeof(one), SHOAL_FLOAT32, 1, {1}};
    assert_ok(restore_changed(checkpoint));
}

static void an_unknown_kind_is_not_taken_for_damage(void **state)
{
    const char *const kinds[][2] = {{"v", "optimizer"}, {"t", "optimizer"}, {"t", "initializer"}};
    shoal_checkpoint *checkpoint;

    make_objects(*state);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        checkpoint = load();
        *(double *)info_of(checkpoint, kinds[i][0], kinds[i][1])->data = 99;
        assert_error(restore_changed(checkpoint), SHOAL_ERR_VERSION, kinds[i][1]);
    }
    checkpoint = load();
    ((int64_t *)info_of(checkpoint, "t", "traits")->data)[4] = 99;
    assert_error(restore_changed(checkpoint), SHOAL_ERR_VERSION, "admission");
    checkpoint = load();
    *checkpoint_find(checkpoint, "t")->kind = 'c';
    assert_error(restore_changed(checkpoint), SHOAL_ERR_VERSION, "cable");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(more_parts_and_numbers_are_ignored),
        domain_test(an_unknown_kind_is_not_taken_for_damage),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
