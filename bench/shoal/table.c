#include "bench/embeddings.h"
#include "bench/shoal/common.h"

#define BATCH_FLOATS ((size_t)TABLE_BATCH * ROW_FLOATS)

static shoal_domain *domain;
static shoal_table *table;

static void open_table(void)
{
    domain = domain ? domain : open_domain();
    check(shoal_table_open(domain, "table", SHOAL_OPTIONS(table, .ndim = 1, .shape = {ROW_FLOATS}),
                           &table));
}

static void insert(const int64_t *keys, const float *rows)
{
    check(shoal_table_scatter(table, SHOAL_SCATTER_SET, keys, TABLE_BATCH, rows, BATCH_FLOATS));
}

static void lookup(const int64_t *keys, float *rows)
{
    check(shoal_table_lookup(table, keys, TABLE_BATCH, NULL, BATCH_FLOATS, rows));
}

static uint64_t size(void)
{
    shoal_table_info info = {.size = sizeof(info)};

    check(shoal_table_describe(table, &info));
    return info.keys;
}

static void destroy(void)
{
    shoal_table_close(table);
    check(shoal_domain_delete(domain, "table"));
}

static const struct embeddings embeddings = {open_table, insert, lookup, size, destroy};

static void fill(struct worker *worker)
{
    if (worker->rank == 0)
        embeddings_fill(&embeddings, embeddings_keys());
    else
        open_table();
    embeddings_draw(worker);
}

static void look_up_alone(struct worker *worker, uint64_t batches)
{
    if (worker->rank == 0)
        embeddings_look_up(&embeddings, batches * (uint64_t)worker->match->items / TABLE_BATCH);
}

static void look_up_together(struct worker *worker, uint64_t batches)
{
    (void)worker;
    embeddings_look_up(&embeddings, batches);
}

static void nothing(struct worker *worker)
{
    (void)worker;
}

static void insert_all(struct worker *worker, uint64_t times)
{
    embeddings_insert(&embeddings, worker, times);
}

const struct contender table_lookup = {.setup = fill, .run = look_up_alone};
const struct contender table_scaling = {.setup = fill, .run = look_up_together};
const struct contender table_insert = {.setup = nothing, .run = insert_all};
