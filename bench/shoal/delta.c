/* Saving a table of which 1% of the rows have changed, as a delta and in full. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "bench/embeddings.h"
#include "bench/shoal/common.h"
#include "bench/state.h"
#include "shm/base/clock.h"
#include "shm/base/hash.h"

#define WIDTH 64
#define DELTAS (SHOAL_MAX_CHAIN - 1)

static shoal_domain *domain;
static shoal_table *table;
static uint64_t step, drawn;

static uint64_t key_count(void)
{
    return state_bytes() / (WIDTH * sizeof(float));
}

static void write_rows(uint64_t count, bool at_random)
{
    static float rows[TABLE_BATCH][WIDTH];
    int64_t keys[TABLE_BATCH];

    for (uint64_t first = 0, size; first < count; first += size) {
        size = min_u64(count - first, TABLE_BATCH);
        for (uint64_t i = 0; i < size; i++)
            keys[i] = (int64_t)(at_random ? hash_mix(++drawn) % key_count() : first + i);
        state_fill(rows, sizeof(rows), first + drawn);
        check(shoal_table_scatter(table, SHOAL_SCATTER_SET, keys, size, rows[0], size * WIDTH));
    }
}

static uint64_t timed_save(bool incremental, shoal_save_result *result)
{
    uint64_t began = clock_now();

    *result = (shoal_save_result){.size = sizeof(*result)};
    check(shoal_checkpoint_save(
        domain, disk_folder(), incremental ? ++step : 0,
        SHOAL_OPTIONS(save, .incremental = incremental, .max_deltas = DELTAS), result));
    return clock_now() - began;
}

static void setup(struct worker *worker)
{
    if (worker->rank != 0)
        return;
    domain = open_domain();
    check(shoal_table_open(domain, "table", SHOAL_OPTIONS(table, .ndim = 1, .shape = {WIDTH}),
                           &table));
    write_rows(key_count(), false);
}

static void save_deltas(struct worker *worker, uint64_t saves)
{
    shoal_save_result result;
    uint64_t total = 0;

    /* The full save that starts each chain is not counted. */
    while (worker->rank == 0 && saves) {
        uint64_t took;

        write_rows(key_count() / 100, true);
        took = timed_save(true, &result);
        total += result.deltas ? took : 0;
        saves -= result.deltas != 0;
    }
    round_took(worker, total);
}

static void save_whole(struct worker *worker, uint64_t saves)
{
    shoal_save_result result;
    uint64_t total = 0;
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/step-0000000000.safetensors", disk_folder());
    while (worker->rank == 0 && saves--) {
        write_rows(key_count() / 100, true);
        total += timed_save(false, &result);
        /* Or the next save would pay for removing it. */
        must(unlink(path), path);
        sync();
    }
    round_took(worker, total);
}

const struct contender save_delta = {
    .setup = setup, .run = save_deltas, .launch = disk_launch, .sweep = disk_sweep};
const struct contender save_in_full = {
    .setup = setup, .run = save_whole, .launch = disk_launch, .sweep = disk_sweep};
