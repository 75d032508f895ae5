/* Bad arguments that no service's own tests give. Each is named, and changes nothing. */
#include "shm/base/compiler.h"
#include "tests/support/support.h"

#define INVALID SHOAL_ERR_INVALID

static void of_domains(void **state)
{
    const shoal_tensor_options *nowhere =
        SHOAL_OPTIONS(tensor, .placement = {SHOAL_PLACE_NODE, SHOAL_MAX_NODES});
    shoal_domain *domain;
    size_t count;

    assert_error(shoal_domain_open("other", NULL, NULL), INVALID, "NULL");
    assert_error(shoal_domain_open("other",
                                   SHOAL_OPTIONS(domain, .observe = true, .mode = SHOAL_CREATE),
                                   &domain),
                 INVALID, "an observer cannot create");
    assert_error(shoal_domain_stat(*state, NULL), INVALID, "NULL");
    assert_error(shoal_domain_list(NULL, NULL), INVALID, "NULL");
    assert_error(shoal_arena_reserve(*state, MiB, nowhere), INVALID, "no NUMA node");
    assert_error(shoal_numa_cpus(SHOAL_MAX_NODES, 0, NULL, &count), INVALID, "no NUMA node");
    assert_error(shoal_numa_cpus(-1, 1, NULL, &count), INVALID, "NULL");
    assert_int_equal(stats_of(*state).used_bytes, 0);
}

static void of_rings(void **state)
{
    shoal_ring *records, *tensors;
    shoal_tensor tensor = {{0}};
    uint64_t record = 0;
    size_t count;

    assert_error(shoal_ring_open(*state, "bad", SHOAL_OPTIONS(ring, .kind = 9), &records), INVALID,
                 "shoal_ring_kind");
    assert_error(shoal_ring_open(*state, "bad", SHOAL_OPTIONS(ring, .wait = 9), &records), INVALID,
                 "shoal_wait_mode");
    assert_error(shoal_ring_open(*state, "bad",
                                 SHOAL_OPTIONS(ring, .record_size = 16, .writers = UINT32_MAX),
                                 &records),
                 SHOAL_ERR_LIMIT, "writers");
    assert_int_equal(stats_of(*state).objects, 0);

    assert_ok(shoal_ring_open(*state, "records", SHOAL_OPTIONS(ring, .record_size = 8), &records));
    assert_ok(shoal_ring_open(*state, "tensors", NULL, &tensors));
    assert_error(shoal_ring_push_burst(tensors, &record, 8, 1, 0, &count), SHOAL_ERR_KIND,
                 "tensors");
    assert_error(shoal_ring_pop_burst(tensors, 8, 1, 0, &record, &count), SHOAL_ERR_KIND,
                 "tensors");
    assert_error(shoal_ring_send_burst(records, &tensor, 1, 0, &count), SHOAL_ERR_KIND, "records");
    assert_error(shoal_ring_recv_burst(records, 1, 0, &tensor, &count), SHOAL_ERR_KIND, "records");
    shoal_ring_close(tensors);
    shoal_ring_close(records);
}

static void of_rendezvous(void **state)
{
    shoal_rendezvous *meeting;
    shoal_channel *channel;
    shoal_message message;

    assert_error(
        shoal_rendezvous_open(
            *state, "bad", SHOAL_OPTIONS(rendezvous, .channels = SHOAL_MAX_CHANNELS + 1), &meeting),
        SHOAL_ERR_LIMIT, "channels");
    assert_error(shoal_rendezvous_open(*state, "bad",
                                       SHOAL_OPTIONS(rendezvous, .depth = UINT32_MAX), &meeting),
                 SHOAL_ERR_LIMIT, "depth");
    assert_ok(shoal_rendezvous_open(*state, "keys", NULL, &meeting));
    assert_error(shoal_rendezvous_resolve(meeting, NULL, 1, &channel), INVALID, "the key is NULL");
    assert_ok(shoal_rendezvous_resolve(meeting, "k", 1, &channel));
    assert_error(shoal_channel_send(channel, NULL, 0), INVALID, "the message is NULL");
    assert_ok(shoal_channel_send(channel, &(shoal_message){.tag = 7}, 0));
    assert_error(shoal_channel_recv_with(channel, NULL, 0, NULL), INVALID, "the output is NULL");
    assert_ok(shoal_channel_recv_with(channel, NULL, 0, &message));
    assert_int_equal(message.tag, 7);
    shoal_channel_close(channel);
    shoal_rendezvous_close(meeting);
}

#define OPEN_TABLE(...)                                                                           \
    shoal_table_open(*state, "table", SHOAL_OPTIONS(table, .ndim = 1, .shape = {1}, __VA_ARGS__), \
                     &table)
#define POOL(...)                                                                                \
    shoal_table_pool(table,                                                                      \
                     &(shoal_bags){sizeof(shoal_bags), .key_count = 2, .count = 1, __VA_ARGS__}, \
                     NULL, 1, rows)

static void of_tables(void **state)
{
    const int64_t keys[] = {1, 2}, starts[] = {0, 1};
    shoal_table_info info = {.size = sizeof(info)};
    shoal_table *table, *slot;
    float rows[2] = {0};

    assert_error(OPEN_TABLE(.dtype = 99), INVALID, "dtype");
    assert_error(OPEN_TABLE(.admission = {.kind = 99}), INVALID, "shoal_admission_kind");
    assert_error(OPEN_TABLE(.admission = {.kind = SHOAL_ADMIT_UNLISTED, .black_list_count = 1}),
                 INVALID, "black_list_count");
    assert_error(
        OPEN_TABLE(.admission = {SHOAL_ADMIT_BLOOM, .threshold = 2, .expected_keys = UINT64_MAX}),
        SHOAL_ERR_LIMIT, "Bloom filter");
    assert_error(OPEN_TABLE(.partitioner = {SHOAL_PARTITION_FIXED, .axis = 1, .shards = 2}),
                 INVALID, "partitioned by the hash");
    assert_ok(OPEN_TABLE(.mode = SHOAL_CREATE));

    assert_error(shoal_table_lookup(table, NULL, 2, NULL, 2, rows), INVALID, "NULL");
    assert_error(shoal_table_scatter(table, 99, keys, 2, rows, 2), INVALID, "shoal_scatter");
    assert_error(shoal_table_apply(table, keys, 2, rows, 2, 0), INVALID, "no optimizer");
    assert_error(shoal_table_slot(table, "", NULL, &slot), INVALID, "name");
    assert_error(POOL(.keys = keys, .offsets = starts, .combiner = 99), INVALID, "shoal_combiner");
    assert_error(POOL(.keys = keys, .offsets = starts, .tiles = 2), INVALID, "tiles");
    assert_error(POOL(.keys = keys), INVALID, "NULL");
    assert_error(POOL(.keys = keys, .offsets = starts + 1), INVALID, "in no bag");
    assert_ok(shoal_table_describe(table, &info));
    assert_that(info.keys == 0 && info.slot_count == 0);
    shoal_table_close(table);
}

static void of_saves(void **state)
{
    const char *folder = sandbox_path("saved");

    assert_error(
        shoal_checkpoint_save(*state, folder, 1,
                              SHOAL_OPTIONS(save, .in_place = true, .keep_in_memory = true), NULL),
        INVALID, "no snapshot to keep");
    assert_error(shoal_checkpoint_save(*state, folder, 1,
                                       SHOAL_OPTIONS(save, .max_deltas = SHOAL_MAX_CHAIN), NULL),
                 SHOAL_ERR_LIMIT, "max_deltas");
    assert_error(shoal_save_wait(NULL, 0, NULL), INVALID, "NULL");
    assert_ok(shoal_checkpoint_save(*state, folder, 1, NULL, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        domain_test(of_domains), domain_test(of_rings), domain_test(of_rendezvous),
        domain_test(of_tables),  domain_test(of_saves),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
