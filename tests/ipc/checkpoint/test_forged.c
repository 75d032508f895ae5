/*
 * Checkpoints whose checksums match, but of which one tensor is not what Shoal would have written,
 * as after a careless tool has rewritten the file. A restore takes it or refuses it, and stays
 * whole.
 */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/file/reader.h"
#include "ipc/checkpoint/file/write.h"
#include "tests/ipc/checkpoint/folder.h"

#define GOOD sandbox_path("good")
#define FORGED sandbox_path("forged")
#define OBJECTS SHOAL_NAMES("w", "exact", "bloom", "work")

enum forgery {
    MISSING,
    EMPTY,
    FLAT_BYTES,
    ZEROS,
    ONES,
    SMALL_NUMBERS,
    FORGERIES
};

static void fill_table(shoal_domain *domain, const char *name, shoal_admission admission)
{
    const int64_t keys[] = {1, 2, 1, 3};
    shoal_table *table;
    float rows[8];

    assert_ok(shoal_table_open(
        domain, name,
        SHOAL_OPTIONS(table, .ndim = 1, .shape = {2}, .optimizer = {.kind = SHOAL_ADAGRAD},
                      .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 2},
                      .admission = admission, .eviction = {.steps_to_live = 5}),
        &table));
    assert_ok(shoal_table_lookup(table, keys, 4, NULL, 8, rows));
    assert_ok(shoal_table_lookup(table, keys, 1, NULL, 2, rows));
    shoal_table_close(table);
}

static void save_one_of_each(shoal_domain *domain)
{
    shoal_variable *variable;
    shoal_workqueue *queue;
    shoal_lease lease;

    assert_ok(shoal_variable_open(
        domain, "w",
        SHOAL_OPTIONS(variable, .ndim = 2, .shape = {4, 2}, .optimizer = {.kind = SHOAL_ADAM},
                      .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 2}),
        &variable));
    fill_table(domain, "exact", (shoal_admission){.kind = SHOAL_ADMIT_EXACT, .threshold = 2});
    fill_table(domain, "bloom",
               (shoal_admission){.kind = SHOAL_ADMIT_BLOOM, .threshold = 2, .expected_keys = 64});
    assert_ok(shoal_workqueue_open(
        domain, "work",
        SHOAL_OPTIONS(workqueue, .count = 2, .works = SHOAL_NAMES("a", "b"), .num_slices = 2,
                      .record_counts = (uint64_t[]){4, 4}, .appendable = true, .append_capacity = 4,
                      .max_leases = 4),
        &queue));
    assert_ok(shoal_workqueue_append(queue, "c", 1, 0));
    assert_ok(shoal_workqueue_take(queue, 0, &lease));
    assert_ok(shoal_checkpoint_save(domain, GOOD, 1, NULL, NULL));
    shoal_workqueue_close(queue);
    shoal_variable_close(variable);
}

static void forge(shoal_tensor_info *info, enum forgery forgery)
{
    if (forgery == EMPTY || forgery == FLAT_BYTES) {
        info->bytes = forgery == EMPTY ? 0 : info->bytes;
        info->dtype = forgery == EMPTY ? info->dtype : SHOAL_INT8;
        info->ndim = 1;
        info->shape[0] = (int64_t)info->bytes;
        return;
    }
    memset(info->data, forgery == ONES ? 0xff : 0, info->bytes);
    for (size_t i = 0; forgery == SMALL_NUMBERS && i < info->bytes; i += 8)
        ((uint8_t *)info->data)[i] = 3;
}

static void write_forged(shoal_checkpoint *good, const struct part *victim, enum forgery forgery)
{
    struct manifest manifest = {0};
    struct write_result result;
    struct draft draft;

    for (size_t i = 0; i < good->manifest.record_count; i++) {
        const struct record *from = &good->manifest.records[i];
        struct record *record = manifest_add_record(&manifest, from->name, from->kind);

        for (const struct part *old = from->parts; old < from->parts + from->part_count; old++) {
            struct part *part;

            if (old == victim && forgery == MISSING)
                continue;
            assert_that(part = record_add_part(record, old->name));
            part->tensor.info = old->tensor.info;
            part->tensor.info.data = part->copy = malloc(old->tensor.info.bytes + 1);
            assert_ok(checkpoint_read(good, &old->tensor, part->copy));
            if (old == victim)
                forge(&part->tensor.info, forgery);
        }
    }
    lay_out(&manifest);
    assert_ok(draft_open(&draft, FORGED, PATIENCE));
    assert_ok(checkpoint_write(&draft, &manifest, &(struct write_request){.step = 1}, &result));
    draft_close(&draft);
    manifest_free(&manifest);
}

static int restore(shoal_domain *domain, const char *folder)
{
    return shoal_checkpoint_restore(domain, folder, 1, SHOAL_OPTIONS(restore, .roll_back = true),
                                    NULL);
}

static void delete_all(shoal_domain *domain)
{
    for (const char *const *name = OBJECTS; *name; name++)
        shoal_domain_delete(domain, *name);
}

/* Returns whether it was refused. */
static bool try_restore(shoal_domain *domain, const struct entry *victim, enum forgery forgery)
{
    shoal_step_stats stats = {.size = sizeof(stats)};
    int rc = restore(domain, FORGED);

    assert_ok(shoal_step_stat(domain, &stats));
    if (stats.restore_interrupted || (rc && !strstr(shoal_last_error(), victim->record->name)))
        fail_msg("forgery %d of '%s': %s\n", forgery, victim->part->tensor.key, shoal_last_error());
    assert_invariants(domain);
    return rc;
}

static void a_forged_tensor_is_taken_or_refused_whole(void **state)
{
    shoal_checkpoint *good;
    size_t refused = 0;

    save_one_of_each(*state);
    assert_ok(shoal_checkpoint_open(GOOD, 1, &good));
    for (size_t i = 0; i < good->entry_count; i++) {
        for (enum forgery forgery = 0; forgery < FORGERIES; forgery++) {
            write_forged(good, good->entries[i].part, forgery);
            refused += try_restore(*state, &good->entries[i], forgery);
            delete_all(*state);
            try_restore(*state, &good->entries[i], forgery);
            delete_all(*state);
            assert_ok(restore(*state, GOOD));
        }
    }
    assert_in_range(refused, 2 * good->entry_count, (FORGERIES - 1) * good->entry_count);
    shoal_checkpoint_close(good);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(a_forged_tensor_is_taken_or_refused_whole),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
