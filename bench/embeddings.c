#include "bench/embeddings.h"

#include <math.h>
#include <stdlib.h>

#include "bench/work.h"
#include "shm/base/clock.h"
#include "shm/base/hash.h"

#define DRAWS_PER_KEY 2
#define QUICK_KEYS (TABLE_KEYS / 32)

static int64_t *drawn;
static uint64_t drawn_batches, next_batch;
static alignas(CACHE_LINE) float rows[TABLE_BATCH][ROW_FLOATS];

uint64_t embeddings_keys(void)
{
    return getenv(QUICK_VARIABLE) ? QUICK_KEYS : TABLE_KEYS;
}

static int64_t key_numbered(uint64_t number)
{
    return (int64_t)hash_mix(number + 1);
}

static float value_of(int64_t key)
{
    return (float)(uint16_t)key;
}

void embeddings_fill(const struct embeddings *table, uint64_t keys)
{
    int64_t batch[TABLE_BATCH];

    table->create();
    for (uint64_t first = 0; first < keys; first += TABLE_BATCH) {
        for (size_t i = 0; i < TABLE_BATCH; i++) {
            batch[i] = key_numbered(first + i);
            rows[i][0] = rows[i][ROW_FLOATS - 1] = value_of(batch[i]);
        }
        table->insert(batch, rows[0]);
    }
}

void embeddings_draw(const struct worker *worker)
{
    size_t keys = embeddings_keys(), count = DRAWS_PER_KEY * keys;

    drawn_batches = count / TABLE_BATCH;
    drawn = (int64_t *)private_floats(count * sizeof(*drawn));
    for (size_t i = 0; i < count; i++) {
        double share = (double)(hash_mix(hash_combine(worker->rank, i)) >> 11) * 0x1p-53;
        uint64_t rank = (uint64_t)(worker->match->variant == ZIPF ? pow((double)keys + 1, share) - 1
                                                                  : share * (double)keys);

        /* So that the popular keys are not those that were inserted side by side. */
        drawn[i] = key_numbered(rank * UINT64_C(2654435761) % keys);
    }
}

void embeddings_look_up(const struct embeddings *table, uint64_t batches)
{
    while (batches--) {
        const int64_t *keys = drawn + next_batch++ % drawn_batches * TABLE_BATCH;
        uint64_t wrong = 0;

        table->lookup(keys, rows[0]);
        for (size_t i = 0; i < TABLE_BATCH; i++)
            wrong += (rows[i][0] != value_of(keys[i])) | (rows[i][ROW_FLOATS - 1] != rows[i][0]);
        expect(wrong, 0);
    }
}

void embeddings_insert(const struct embeddings *table, struct worker *worker, uint64_t times)
{
    uint64_t spent = 0, keys = embeddings_keys();

    times *= TABLE_KEYS / keys;
    while (worker->rank == 0 && times--) {
        uint64_t began = clock_now();

        embeddings_fill(table, keys);
        spent += clock_now() - began;
        expect(table->size(), keys);
        table->destroy();
    }
    worker->ended = worker->began + spent;
}
