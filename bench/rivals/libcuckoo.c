/* The table itself is C++, in libcuckoo_map.cc. One process does the work. */
#include "bench/embeddings.h"

static void fill(struct worker *worker)
{
    if (worker->rank == 0) {
        embeddings_fill(&libcuckoo_embeddings, embeddings_keys());
        embeddings_draw(worker);
    }
}

static void look_up(struct worker *worker, uint64_t batches)
{
    if (worker->rank == 0)
        embeddings_look_up(&libcuckoo_embeddings, batches);
}

static void nothing(struct worker *worker)
{
    (void)worker;
}

static void insert_all(struct worker *worker, uint64_t times)
{
    embeddings_insert(&libcuckoo_embeddings, worker, times);
}

const struct contender libcuckoo_lookup = {.setup = fill, .run = look_up};
const struct contender libcuckoo_insert = {.setup = nothing, .run = insert_all};
